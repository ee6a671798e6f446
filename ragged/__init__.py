"""Rows of unequal length for JAX."""

from ._elementwise import where
from ._gather_sum import gather_sum
from ._kernels import backend, options
from ._ragged import Ragged
from ._records import zip
from ._restructure import concat
from ._stack import stack, unstack

__all__ = [
    "Ragged",
    "backend",
    "concat",
    "gather_sum",
    "options",
    "stack",
    "unstack",
    "where",
    "zip",
]
