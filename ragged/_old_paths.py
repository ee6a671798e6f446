"""Keeps old pickles opening.

A pickle names a class or a function by the private module that held it when it was saved. This
file registers those modules again. If you move a public function, add its old module here.
"""

import sys
import types
from typing import Any

# Each old module, and the names that it held. `old=new` means that `old` is now the method `new`.
_NAMES = {
    "_arrow": "to_arrow",
    "_associative": "associative_scan reduce",
    "_awkward": "to_awkward",
    "_batches": "batches",
    "_bins": "histogram searchsorted",
    "_buckets": "Bucket Bucketed bucketed",
    "_construct": "astype with_capacity with_values",
    "_csr": "to_csr",
    "_differences": "diff unwrap",
    "_elementwise": "where matmul=__matmul__ refuse_array=__array__ refuse_bool=__bool__",
    "_gather_sum": "gather_sum",
    "_index": "getitem=__getitem__",
    "_layout": (
        "batch_shape capacity dtype length=__len__ lengths ndim num_rows positions row_ids shape "
        "total valid"
    ),
    "_map": "broadcast map",
    "_padded": "to_padded",
    "_pairs": "cartesian combinations",
    "_plan": "BucketPlan plan_buckets",
    "_quantile": "median quantile",
    "_records": "zip",
    "_reduce": "all any argmax argmin logsumexp max mean min prod std sum var",
    "_repr": "describe=__repr__",
    "_restructure": "concat pick",
    "_rows": "flatten iterate=__iter__ to_list",
    "_sample": "categorical",
    "_scan": "cumlogsumexp cummax cummin cumprod cumsum log_softmax softmax",
    "_scatter": "scatter_reduce",
    "_segments": (
        "segment_logsumexp segment_max segment_mean segment_min segment_prod segment_reduce "
        "segment_softmax segment_sum"
    ),
    "_select": "filter first flip last take_rows",
    "_shard": "shard",
    "_sort": "argsort sort top_k unique",
    "_stack": "stack unstack",
    "_whole_rows": "map_rows scan_rows transform_rows",
}


def register(*owners: Any) -> None:
    """Makes each old path importable. Each name comes from the first of `owners` that has it."""
    for module, names in _NAMES.items():
        path = f"{__package__}.{module}"
        found = sys.modules.setdefault(path, types.ModuleType(path))
        for entry in names.split():
            old, _, new = entry.partition("=")
            value = next(getattr(x, new or old) for x in owners if hasattr(x, new or old))
            setattr(found, old, getattr(value, "fget", value))
