"""Choosing elements of each row by their position, with a fill for those that it lacks."""

from collections.abc import Sequence
from typing import Any, overload

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int32

from .. import _kernels as kernels
from .._core import layout
from .._core.arguments import as_fills, as_integers
from .._core.base import ArrayOrRecord, Ragged, is_ragged, offsets_of
from .._core.checks import Checks, numpy_if_concrete
from .._core.fields import gather, map_fields, plain_values, values_of
from .._core.per_row import for_each_row
from .._core.table_indices import integer_values
from .._kernels import AnyArray, Offsets, PerRow, Slots, look_up
from .select import require_same_num_rows


@jax.jit
def _pick(offsets: Offsets, x: Slots, positions: Int32[Array, "..."], fill: Any) -> PerRow:
    offsets = jax.lax.optimization_barrier(offsets)
    inside = (positions >= 0) & (positions < jnp.diff(offsets))
    return kernels.masked(inside, look_up(x, offsets[:-1] + positions), fill)


@jax.jit
def _pick_many(
    offsets: Offsets, x: Array, wanted: Offsets, positions: Int32[Array, " capacity"], fill: Any
) -> Slots:
    offsets, positions = jax.lax.optimization_barrier((offsets, positions))
    size = len(positions)
    sources = kernels.broadcast(wanted, offsets[:-1], size) + positions
    found = gather(wanted, x, sources, repeats=True)
    if fill is None:  # The positions have been checked.
        return found
    inside = (positions >= 0) & (positions < kernels.broadcast(wanted, jnp.diff(offsets), size))
    fill = for_each_row(fill, (len(offsets) - 1, *x.shape[1:]), "fill")
    return kernels.masked(inside, found, kernels.broadcast(wanted, fill, size))


def _as_positions(positions: Ragged, checks: Checks) -> Int32[AnyArray, " capacity"]:
    if plain_values(positions, "The positions of pick").ndim != 1:
        raise ValueError(
            f"positions must have no feature axes, but the shape is {positions.shape}.\n"
            "Take one feature with r[..., k]."
        )
    return as_integers(integer_values(positions, "positions", checks), "positions", saturate=True)


def _pick_ragged(r: Ragged, positions: Ragged, fill: Any) -> Ragged:
    require_same_num_rows(r, positions, "A Ragged and its positions")
    offsets, wanted, checks = offsets_of(r), offsets_of(positions), Checks()
    places, fills = _as_positions(positions, checks), as_fills(fill, values_of(r))
    if any(f is None for f in fills):
        xp, bounds, ends, given = numpy_if_concrete(offsets, wanted, places)
        lengths = layout.repeat_per_row(ends, xp.diff(bounds), len(given))
        checks.fail_if(
            (xp.arange(len(given), dtype="int32") < ends[-1]) & ((given < 0) | (given >= lengths)),
            IndexError,
            "Position {position} is out of range for row {row}, which has length {length}.\n"
            "Positions do not count from the end. To give the bad ones a value, use "
            "r.pick(positions, fill=...). To drop them, filter the positions first.",
            position=given,
            row=layout.repeat_per_row(ends, xp.arange(len(r), dtype="int32"), len(given)),
            length=lengths,
        )
    values = map_fields(lambda x, f: _pick_many(offsets, x, wanted, places, f), r, fills)
    return checks.guard_rows(positions, values)


@overload
def pick(self: Ragged, positions: Ragged, *, fill: Any = None) -> Ragged: ...
@overload
def pick(
    self: Ragged, positions: ArrayLike | Sequence[int], *, fill: Any = None
) -> ArrayOrRecord: ...
def pick(self: Ragged, positions: Any, *, fill: Any = None) -> Any:
    """The elements at these positions of each row. Positions do not count from the end.

    Args:
        positions: One integer for all rows, an array with one per row, or an integer `Ragged`
            with any number per row.
        fill: The result for a position outside `[0, length)`, such as -1, or any position in an
            empty row. Without it, such a position raises. It broadcasts to
            `[num_rows, *features]`. For a record, pass one value, or one for each field.

    Returns:
        One element per row, or for `Ragged` positions a `Ragged` with their rows.

    >>> r = Ragged.from_rows([[1, 7], [], [3]])
    >>> r.pick(r.argmax(), fill=0)
    Array([7, 0, 3], dtype=int32)
    >>> r.pick(Ragged.from_rows([[1, -1, 1], [-1], []]), fill=0).to_list()
    [[7, 0, 7], [0], []]
    """
    if is_ragged(positions):
        return _pick_ragged(self, positions, fill)
    offsets, rows, checks = offsets_of(self), layout.num_rows(self), Checks()
    positions = as_integers(positions, "positions")
    if positions.shape not in ((), (rows,)):
        raise ValueError(
            f"pick needs one position a row, shape ({rows},), but got shape {positions.shape}."
        )
    fills = as_fills(fill, values_of(self))
    if any(f is None for f in fills):
        xp, bounds, wanted = numpy_if_concrete(offsets, positions)
        checks.fail_if(
            (wanted < 0) | (wanted >= xp.diff(bounds)),
            IndexError,
            "Position {position} is out of range for row {index}, which has length {length}.\n"
            "Pass fill= to give such rows a value.",
            position=wanted,
            length=xp.diff(bounds),
        )
    return checks.guard(map_fields(lambda x, f: _pick(offsets, x, positions, f), self, fills))


def take_position(r: Ragged, position: Any) -> ArrayOrRecord:
    """`r[:, position]`, for an int32 scalar that may be negative or traced."""
    xp, bounds, position = numpy_if_concrete(r.offsets, position)
    lengths, checks = xp.diff(bounds), Checks()
    checks.fail_if(
        (position < -lengths) | (position >= lengths),
        IndexError,
        "Position {position} is out of range for row {index}, which has length {length}.\n"
        "To give such rows a value, pass fill= to r.first, r.last or r.pick. The last of these "
        "does not count from the end: for position -2, use r.pick(r.lengths - 2, fill=...).",
        position=position,
        length=lengths,
    )
    return checks.guard(pick(r, xp.where(position < 0, position + lengths, position), fill=0))


def first(self: Ragged, *, fill: Any = None) -> ArrayOrRecord:
    """The first element of each row. An empty row gives `fill`, or raises without it.

    >>> Ragged.from_rows([[1, 2], [], [3]]).first(fill=0).tolist()
    [1, 0, 3]
    """
    return pick(self, 0, fill=fill)


def last(self: Ragged, *, fill: Any = None) -> ArrayOrRecord:
    """The last element of each row. An empty row gives `fill`, or raises without it.

    >>> Ragged.from_rows([[1, 2], [], [3]]).last(fill=0).tolist()
    [2, 0, 3]
    """
    xp, bounds = numpy_if_concrete(offsets_of(self))
    return pick(self, xp.diff(bounds) - 1, fill=fill)
