"""The place of each element in the order of its row."""

from typing import get_args

import jax

from ... import _kernels as kernels
from ..._core import dtypes
from ..._core.base import Ragged, offsets_of, same_rows
from ..._core.fields import fields_of, map_fields
from ..._core.operation import operation
from ..._kernels import RankMethod

_rank = jax.jit(kernels.rank, static_argnums=(2, 3))


@operation
def rank(self: Ragged, method: RankMethod = "average", *, descending: bool = False) -> Ragged:
    """The rank of each element in its row, counted from 1, as in `scipy.stats.rankdata`.

    A NaN gets the rank NaN, and does not affect the other ranks. Each feature, and each field of a
    record, is ranked on its own. Ranks have no gradient.

    The rows must not be nested.

    Args:
        method: What equal elements get. `"average"`, `"min"` and `"max"` give them the mean, the
            lowest or the highest of the ranks that they span. `"dense"` is like `"min"`, but the
            next larger element gets the next whole rank. `"ordinal"` ranks them in the order in
            which they stand. It is static.
        descending: Whether the largest element gets the rank 1. It is static.

    Returns:
        A `Ragged` with the same rows and features, in float32, or in float64 for 64-bit elements.
        An empty row stays empty.

    Example:
        >>> r = Ragged.from_rows([[30.0, 10.0, 30.0], [], [jnp.nan, 5.0]])
        >>> r.rank().to_list()
        [[2.5, 1.0, 2.5], [], [nan, 1.0]]
        >>> r.rank("dense", descending=True).to_list()
        [[1.0, 2.0, 1.0], [], [nan, 1.0]]
    """
    offsets = offsets_of(self)
    if not isinstance(method, str) or method not in get_args(RankMethod):
        raise ValueError(
            f"method must be one of {get_args(RankMethod)}, in lower case, but it is {method!r}.\n"
            "What pandas calls 'first' is method='ordinal'. To rank the largest first, pass "
            "descending=True."
        )
    for x in fields_of(self):
        dtypes.of_max(x.dtype)  # Refuses a dtype that has no order.
    return same_rows(self, map_fields(lambda x: _rank(offsets, x, method, bool(descending)), self))
