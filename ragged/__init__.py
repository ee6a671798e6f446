"""Rows of unequal length for JAX."""

from . import ops
from ._base import NO_ROW
from ._buckets import Bucket, Bucketed
from ._elementwise import where
from ._kernels import backend, options
from ._plan import BucketPlan, plan_buckets
from ._ragged import Ragged
from ._records import zip
from ._restructure import concat
from ._stack import stack, unstack

__all__ = [
    "NO_ROW",
    "Bucket",
    "BucketPlan",
    "Bucketed",
    "Ragged",
    "backend",
    "concat",
    "ops",
    "options",
    "plan_buckets",
    "stack",
    "unstack",
    "where",
    "zip",
]
