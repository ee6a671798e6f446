"""Rows of unequal length for JAX."""

from ._base import NO_ROW
from ._batches import batches
from ._elementwise import where
from ._gather_sum import gather_sum
from ._kernels import backend, options
from ._pairs import cartesian
from ._ragged import Ragged
from ._records import zip
from ._restructure import concat
from ._shard import shard
from ._stack import stack, unstack

__all__ = [
    "NO_ROW",
    "Ragged",
    "backend",
    "batches",
    "cartesian",
    "concat",
    "gather_sum",
    "options",
    "shard",
    "stack",
    "unstack",
    "where",
    "zip",
]
