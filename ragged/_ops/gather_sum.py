"""Summing entries of a table, row by row."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Integer, Shaped

from .. import _kernels as kernels
from .._core import dtypes
from .._core.alignment import aligned_values
from .._core.arguments import as_values
from .._core.base import ArrayOrRecord, Ragged, is_ragged, require_ragged, same_rows
from .._core.checks import Checks
from .._core.descend import aligned_level, count_levels, joined_below, outer_levels, with_elements
from .._core.fields import num_slots, plain_values
from .._core.levels import is_nested
from .._core.operation import operation
from .._core.table_indices import as_int32, integer_values, outside_range
from .._kernels import Indices, Offsets, Table

# The features of the weights and the sums may differ from the table's, because they broadcast.
_Weights = Shaped[Array, "capacity ..."]
_Sums = Shaped[Array, "rows ..."]


def _weighted(offsets: Offsets, indices: Indices, table: Table, weights: _Weights) -> _Sums:
    """The kernel takes one weight per element, so this vmaps it over each axis that has more."""
    axis = next((a for a in range(1, weights.ndim) if weights.shape[a] != 1), None)
    if axis is None:
        return kernels.gather_sum(offsets, indices, table, weights.reshape(len(indices)))
    shared = table.shape[axis] == 1
    member = functools.partial(_weighted, offsets, indices)
    mapped = jax.vmap(member, (None if shared else axis, axis), axis)
    return mapped(table.squeeze(axis) if shared else table, weights)


@jax.jit
def _sum_field(
    offsets: Offsets, indices: Integer[Array, " capacity"], table: Table, weights: _Weights | None
) -> _Sums:
    dtype = dtypes.of_sum(table.dtype if weights is None else jnp.result_type(table, weights))
    wide, indices = kernels.wide_dtype(dtype), as_int32(offsets, indices)
    # The kernel reads half precision as it is, and sums it in float32.
    if table.dtype != wide and not (table.dtype in kernels.HALVES and wide == jnp.float32):
        table = jax.lax.optimization_barrier(table).astype(wide)
    if weights is None:
        return kernels.gather_sum(offsets, indices, table, None).astype(dtype)
    return _weighted(offsets, indices, table, kernels.cast(offsets, weights, wide)).astype(dtype)


def _check_weights(weights: tuple[int, ...], features: tuple[int, ...]) -> None:
    fits = len(weights) == len(features) and all(
        m == n or 1 in (m, n) for m, n in zip(weights, features, strict=True)
    )
    if weights and not fits:
        raise ValueError(
            f"weights has feature shape {weights}, which does not broadcast against the table's "
            f"{features}.\nPass one weight per element, or add axes with weights[..., None] until "
            "the two shapes have the same length."
        )


def _sum_inner_rows(table: Any, indices: Ragged, weights: Ragged | None) -> Any:
    levels, checks = count_levels(indices, "gather_sum"), Checks()
    rows = joined_below(indices, levels - 1)
    if weights is not None:
        if count_levels(require_ragged(weights, "weights", nested_ok=True), "gather_sum") != levels:
            raise ValueError(
                f"weights must have {levels} ragged axes, as indices does.\n"
                "To weight whole rows, multiply the result."
            )
        weights = same_rows(rows, aligned_level(indices, weights, levels, checks))
    return with_elements(
        outer_levels(indices, levels - 1), gather_sum(table, rows, weights), checks
    )


@operation
def gather_sum(table: Any, indices: Ragged, weights: Ragged | None = None) -> ArrayOrRecord:
    """Each row's sum of `weights * table[indices]`.

    This is a sparse matrix product, an embedding bag, or a round of message passing. The gathered
    array `table[indices]` is never held in memory.

    Args:
        table: An array of shape `[entries, *features]`, or a record of such arrays.
        indices: A `Ragged` with one integer per element, each in `[0, entries)`.
        weights: A `Ragged` with the same rows as `indices`. It has one number per element, or
            features that broadcast against the table's, such as `(heads, 1)` against `(heads, d)`.
            By default, every weight is 1.

    Returns:
        An array of shape `[num_rows, *features]`, in the dtype that `jnp.sum` gives for the
        products. An empty row gives 0. A record of tables gives a record. Nested indices are summed
        over their innermost rows, and so give a `Ragged`.

    Raises:
        IndexError: If an index is outside `[0, entries)`. Negative indices do not count from the
            end.

    Example:
        >>> table = jnp.array([1.0, 10.0, 100.0])
        >>> neighbours = Ragged.from_rows([[1, 2], [], [0]])
        >>> ragged.gather_sum(table, neighbours).tolist()
        [110.0, 0.0, 1.0]
        >>> weights = Ragged.from_rows([[2.0, 0.5], [], [3.0]])
        >>> ragged.gather_sum(table, neighbours, weights).tolist()
        [70.0, 0.0, 3.0]
    """
    if is_ragged(table):
        raise TypeError(
            "table is a Ragged, but gather_sum looks up one flat table for all rows.\n"
            "For positions in each row, sum table.pick(indices). For indices into all elements, "
            "pass table.flatten()."
        )
    if is_nested(indices):
        return _sum_inner_rows(table, indices, weights)
    offsets, checks = require_ragged(indices, "indices").offsets, Checks()
    slots = integer_values(indices, "indices", checks)
    table = as_values(table, "table")
    if slots.ndim > 1:
        raise ValueError(
            f"indices needs one integer per element, but it has feature shape {slots.shape[1:]}.\n"
            "Take one feature with indices[..., k]."
        )
    factors = None
    if weights is not None:
        features = plain_values(require_ragged(weights, "weights"), "weights").shape[1:]
        for field in jax.tree.leaves(table):
            _check_weights(features, field.shape[1:])
        factors = aligned_values(indices, weights, checks)
    bad, extremes = outside_range(offsets, slots, num_slots(table))
    checks.fail_if(
        bad,
        IndexError,
        "Index {value} is out of range for a table of length {entries}.\n"
        "Negative indices do not wrap. To leave elements out, filter the indices first.",
        value=extremes,
        entries=num_slots(table),
    )
    # Guarding the offsets saves a pass over the result, and reaches the gradients too.
    offsets = checks.guard(offsets)
    return jax.tree.map(lambda field: _sum_field(offsets, slots, field, factors), table)
