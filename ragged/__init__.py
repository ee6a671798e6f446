"""Rows of unequal length for JAX."""

from ._elementwise import where
from ._kernels import backend, options
from ._ragged import Ragged
from ._records import zip
from ._restructure import concat
from ._stack import stack, unstack

__all__ = ["Ragged", "backend", "concat", "options", "stack", "unstack", "where", "zip"]
