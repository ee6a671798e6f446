"""Rows of unequal length for JAX."""

from ._elementwise import where
from ._kernels import backend, options
from ._pairs import cartesian
from ._ragged import Ragged
from ._records import zip
from ._restructure import concat
from ._stack import stack, unstack

__all__ = [
    "Ragged",
    "backend",
    "cartesian",
    "concat",
    "options",
    "stack",
    "unstack",
    "where",
    "zip",
]
