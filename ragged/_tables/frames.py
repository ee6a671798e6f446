"""Finding the frames and the columns in an argument that may be a record of them."""

from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import PyTree

from .._core.arguments import field_name, is_array_data
from .._core.host_data import (
    columns_of_frame,
    has_axes,
    holds_floats,
    is_frame,
    library_of,
    refuse_struct,
    to_numpy,
)
from .columns import as_column


def _is_one_array(x: Any) -> bool:
    """Like `is_array_data`, which would mistake a tuple of columns for one array with two axes."""
    several = type(x) in (list, tuple) and x and (has_axes(x[0]) or is_frame(x[0]))
    return is_array_data(x) and not several


def map_columns(f: Callable[[Any, str], Any], table: Any, name: str) -> PyTree:
    """`table` with `f(column, name)` in place of each column of pandas, Polars or Arrow.

    A frame becomes a dict, since NumPy would convert all its columns to one dtype. A column of
    floats goes to NumPy and not to `f`, so that a null becomes NaN, as it does in pandas.
    """

    def read(path: Any, x: Any) -> Any:
        called = field_name(name, path)
        if is_frame(x):
            return map_columns(f, columns_of_frame(x, called), called)
        refuse_struct(x, called)
        if not (library_of(x) and has_axes(x)):
            return x
        return to_numpy(x) if holds_floats(x) else f(as_column(x), called)

    return jax.tree.map_with_path(read, table, is_leaf=_is_one_array)
