"""Arrays with rows of unequal length, for JAX.

Start with `Ragged.from_rows([[1, 2], [], [3]])`, or with `ragged.group_by` for a data frame.
Most operations are methods of `Ragged`. `ragged.ops` works on flat data with segment ids.
"""

import sys as _sys

from . import _old_paths, ops
from ._buckets.plan import BucketPlan, plan_buckets
from ._buckets.view import Bucket, Bucketed
from ._buckets.whole import whole
from ._core.base import NO_ROW
from ._core.records import zip
from ._core.stack import stack, unstack
from ._feed.batches import batches
from ._feed.shard import shard
from ._kernels import backend, options
from ._ops.attention import attention
from ._ops.concat import concat
from ._ops.elementwise.operators import where
from ._ops.gather_sum import gather_sum
from ._ops.matmul import outer_sum
from ._ops.pairs import cartesian
from ._ops.series.interp import interp
from ._ragged import Ragged
from ._tables.group_by import group_by
from ._tables.take import take
from ._tables.ungroup import ungroup

__all__ = [
    "NO_ROW",
    "Bucket",
    "BucketPlan",
    "Bucketed",
    "Ragged",
    "attention",
    "backend",
    "batches",
    "cartesian",
    "concat",
    "gather_sum",
    "group_by",
    "interp",
    "ops",
    "options",
    "outer_sum",
    "plan_buckets",
    "shard",
    "stack",
    "take",
    "ungroup",
    "unstack",
    "where",
    "whole",
    "zip",
]

_old_paths.register(Ragged, ops, _sys.modules[__name__])
