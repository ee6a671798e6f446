"""Rows of unequal length for JAX."""

from . import ops
from ._base import NO_ROW
from ._batches import batches
from ._buckets import Bucket, Bucketed
from ._elementwise import where
from ._gather_sum import gather_sum
from ._kernels import backend, options
from ._pairs import cartesian
from ._plan import BucketPlan, plan_buckets
from ._ragged import Ragged
from ._records import zip
from ._restructure import concat
from ._shard import shard
from ._stack import stack, unstack

__all__ = [
    "NO_ROW",
    "Bucket",
    "BucketPlan",
    "Bucketed",
    "Ragged",
    "backend",
    "batches",
    "cartesian",
    "concat",
    "gather_sum",
    "ops",
    "options",
    "plan_buckets",
    "shard",
    "stack",
    "unstack",
    "where",
    "zip",
]
