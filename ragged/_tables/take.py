"""Looking up a table at a `Ragged` of indices."""

import math
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Integer, Shaped

from .. import _kernels as kernels
from .._core.arguments import as_array, as_fills, as_size, as_values
from .._core.base import Ragged, is_ragged, same_rows
from .._core.checks import Checks, numpy_if_concrete
from .._core.descend import on_joined_rows
from .._core.fields import num_slots
from .._core.host_data import to_numpy
from .._core.levels import is_nested
from .._core.operation import operation
from .._core.per_row import check_broadcasts
from .._core.table_indices import as_int32, integer_values, outside_range
from .._core.transfer import on_device
from .._kernels import AnyArray, Offsets, Table
from .frames import map_columns


@jax.jit
def _take(
    offsets: Offsets, indices: Integer[Array, " capacity"], table: Table, fill: Array | None
) -> Shaped[Array, "capacity ..."]:
    indices = as_int32(offsets, kernels.hide_constant(indices))
    out = kernels.copy_slots(offsets, table, indices, repeats=True)
    if fill is None:
        return out
    outside = kernels.valid(offsets, len(indices)) & ((indices < 0) | (indices >= len(table)))
    return kernels.masked(~outside, out, fill)


def _without_features(offsets: Offsets, indices: Integer[Array, "..."]) -> tuple[Any, Any]:
    """Flattens the feature axes of `indices` into longer rows. Returns their offsets and slots."""
    if indices.ndim == 1:
        return offsets, indices
    size, per_slot = as_size(indices.size, "The number of indices"), math.prod(indices.shape[1:])
    flat = numpy_if_concrete(indices)[1].reshape(size)
    return on_device(numpy_if_concrete(offsets)[1] * np.int32(per_slot)), on_device(flat)


def _read_column(column: Any, name: str) -> AnyArray:
    # An empty column may have any dtype.
    is_blank = len(column) == 0 and to_numpy(column).dtype == object
    return as_array(np.zeros(0) if is_blank else column, name, times=True)


@operation
def take(table: Any, indices: Ragged, *, fill: Any = None) -> Ragged:
    """Look up each index of a `Ragged` in one flat table, as `table[indices]` does for arrays.

    Use it to read a column into the rows that `ragged.group_by` gives, or to look up embeddings.

    Args:
        table: An array `[entries, *features]`, a column of pandas, Polars or Arrow, or a record
            (such as a dict) of those. A data frame gives a record with one field per column. Dates
            and times become integers in their own unit, counted in UTC. A null float becomes NaN.
        indices: A `Ragged` of integers, which may repeat and may be nested. They count from 0,
            whatever a frame's index says. Negative indices do not count from the end.
        fill: The result for an index outside `[0, entries)`, such as an index of -1 that means
            "none". For a record, pass one value for all fields or one per field.

    Returns:
        A `Ragged` with the dtype of `table` and the rows of `indices`, so an empty row stays
        empty. Its features are those of `indices`, if it has any, and then those of `table`.

    Raises:
        IndexError: If an index is out of range and `fill` is not given. With traced indices, the
            error comes at run time.

    Example:
        >>> indices = Ragged.from_rows([[2, 0], [], [-1]])
        >>> ragged.take(jnp.array([10, 20, 30]), indices, fill=0).to_list()
        [[30, 10], [], [0]]
    """
    if not is_ragged(indices):
        raise TypeError(
            f"indices must be a Ragged, but it has type {type(indices).__name__}.\n"
            "Pass the table first and the indices second. group_by returns a pair, whose first "
            "item is the indices."
        )
    if is_nested(indices):
        return on_joined_rows(indices, lambda rows: take(table, rows, fill=fill))
    checks = Checks()
    slots = integer_values(indices, "indices", checks)
    if is_ragged(table):
        raise TypeError(
            "table is a Ragged, but take looks up one flat table for all rows.\nFor positions in "
            "each row, use table[indices] or table.pick(indices, fill=...). For places among all "
            "elements, pass table.flatten()."
        )
    table = as_values(map_columns(_read_column, table, "table"), "table")
    (fields, structure), fills = jax.tree.flatten(table), as_fills(fill, table)
    offsets, flat = _without_features(indices.offsets, slots)
    if any(f is None for f in fills):
        bad, extremes = outside_range(offsets, flat, num_slots(table))
        checks.fail_if(
            bad,
            IndexError,
            "Index {value} is out of range for a table of length {entries}.\n"
            "Negative indices do not wrap. Pass fill= to give such indices a value.",
            value=extremes,
            entries=num_slots(table),
        )
    # Guarding the offsets saves a pass over the result, and reaches the gradients too.
    rows, offsets = checks.guard_rows(indices, slots), checks.guard(offsets)

    def look_up(field: AnyArray, fill: AnyArray | None) -> Array:
        check_broadcasts(fill, field.shape[1:], "fill", "one entry of the table")
        out = _take(offsets, flat, on_device(field), None if fill is None else on_device(fill))
        return out.reshape(slots.shape + field.shape[1:])

    return same_rows(rows, structure.unflatten(map(look_up, fields, fills)))
