"""Choosing one element from each row."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int32

from .. import _kernels as kernels
from .._core import layout
from .._core.arguments import as_fills, as_integers
from .._core.base import ArrayOrRecord, Ragged, offsets_of
from .._core.checks import Checks, numpy_if_concrete
from .._core.fields import map_fields, values_of
from .._kernels import Offsets, PerRow, Slots, look_up


@jax.jit
def _pick(offsets: Offsets, x: Slots, positions: Int32[Array, "..."], fill: Any) -> PerRow:
    offsets = jax.lax.optimization_barrier(offsets)
    inside = (positions >= 0) & (positions < jnp.diff(offsets))
    return kernels.masked(inside, look_up(x, offsets[:-1] + positions), fill)


def pick(self: Ragged, positions: Any, *, fill: Any = None) -> ArrayOrRecord:
    """One element a row, at `positions[i]` in row `i`, or at one position in all.

    A position outside `[0, length)`, such as the -1 that `argmax` gives an empty row, gives
    `fill`, or raises without it.

    >>> r = Ragged.from_rows([[1, 7], [], [3]])
    >>> r.pick(r.argmax(), fill=0)
    Array([7, 0, 3], dtype=int32)
    """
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
