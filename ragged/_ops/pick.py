"""Picking elements of each row by their position, with a fill where a row has no such position."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, overload

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int32

from .. import _kernels as kernels
from .._core import layout
from .._core.alignment import current_axis
from .._core.arguments import as_fills, as_integers, as_numbers, for_each_field
from .._core.base import ArrayOrRecord, Ragged, build, is_ragged, offsets_of, parts_of
from .._core.checks import Checks, numpy_if_concrete
from .._core.descend import joined_offsets, map_inner, on_joined_rows, per_inner_row
from .._core.fields import gather, map_fields, plain_elements, plain_values, values_of
from .._core.inner_rows import Repeats, copy_inner_rows, find_sources
from .._core.levels import depths, is_nested, map_parts, shared_levels, slots_of
from .._core.operation import operation
from .._core.per_row import for_each_row
from .._core.table_indices import integer_values
from .._core.transfer import on_device
from .._kernels import AnyArray, Offsets, PerRow, Slots, look_up
from .nested_axes import as_level, require_shared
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


def _as_row_positions(positions: Any, rows: int, saturate: bool = False) -> Int32[AnyArray, "..."]:
    positions = as_integers(positions, "positions", saturate)
    if positions.shape not in ((), (rows,)):
        raise ValueError(
            f"pick needs one position per row, shape ({rows},), but got shape {positions.shape}.\n"
            "Pass one integer, or one per row. For several per row, pass an integer Ragged."
        )
    return positions


class _Level(NamedTuple):
    """The level that is being picked from."""

    axis: int
    real_rows: Any  # Any rows after this many lie in the padding of an outer level.


def _check_positions(
    r: Ragged, positions: Any, level: _Level, from_end: bool, checks: Checks
) -> None:
    xp, bounds, wanted, real = numpy_if_concrete(r.offsets, positions, level.real_rows)
    lengths = xp.diff(bounds)
    outside = (wanted < (-lengths if from_end else 0)) | (wanted >= lengths)
    if level.axis > 1:
        outside &= xp.arange(len(r), dtype="int32") < real
        message = (
            "Position {position} is out of range for inner row {index}, which has length {length}."
            "\nTo give such rows a value, pass axis={axis} and fill= to r.first, r.last or r.pick."
        )
    elif from_end:
        message = (
            "Position {position} is out of range for row {index}, which has length {length}.\n"
            "To give such rows a value, pass fill= to r.first, r.last or r.pick. Unlike an index, "
            "pick does not count from the end. For position -2, use "
            "r.pick(r.lengths - 2, fill=...)."
        )
    else:
        message = (
            "Position {position} is out of range for row {index}, which has length {length}.\n"
            "Pass fill= to give such rows a value."
        )
    checks.fail_if(outside, IndexError, message, position=wanted, length=lengths, axis=level.axis)


def _for_each_part(fill: Any, values: Any) -> list[Any]:
    """One fill for each part of `values`, where a part is an array or an inner `Ragged`."""
    return for_each_field(fill, map_parts(lambda _: 0, values), "fill")


def _fills_of_parts(values: Any, fill: Any) -> list[Any]:
    """As `_for_each_part`, with checks. Any number fills an inner `Ragged` with an empty row."""
    fills = _for_each_part(fill, values)
    for x, f in zip(parts_of(values), fills, strict=True):
        is_empty = isinstance(f, list | tuple) and not f
        if is_ragged(x) and (is_ragged(f) or (np.ndim(f) and not is_empty)):
            raise ValueError(
                "A missing inner row can only be filled with an empty one.\nPass fill=[]."
            )
        if is_empty and not is_ragged(x):
            raise ValueError(
                "fill=[] stands for an empty row, but a field here has no inner rows.\n"
                "Pass a number, such as fill=0. The nested fields then get empty rows."
            )
    return fills


def _read_fills(r: Ragged, fill: Any) -> list[Any]:
    """One fill for each array or inner `Ragged` in the values. None means that there is no fill."""
    return _fills_of_parts(slots_of(r), fill) if is_nested(r) else as_fills(fill, values_of(r))


def _pick_parts(r: Ragged, positions: Any, fills: list[Any]) -> Any:
    """Picks slots of nested rows, with the inner rows in them. The positions have been checked."""
    (parts, structure), checks = jax.tree.flatten(slots_of(r), is_leaf=is_ragged), Checks()
    many = is_ragged(positions)
    found = find_sources(r, functools.partial(pick, fill=layout.capacity(r)), positions)
    offsets = found.offsets if many else on_device(np.array([0, len(r)], np.int32))
    sizes = (None,) * max(depths(r))
    repeats = Repeats("pick", sizes, axis=current_axis.get() + 1) if many else None

    def on_part(x: Any, fill: Any) -> Any:
        if is_ragged(x):
            return copy_inner_rows(x, offsets, values_of(found) if many else found, checks, repeats)
        out = pick(build(type(r), x, r.offsets), positions, fill=0 if fill is None else fill)
        return values_of(out) if many else out

    return checks.guard(structure.unflatten(map(on_part, parts, fills)))


def _pick_each(r: Ragged, positions: Any, fill: Any, level: _Level, from_end: bool = False) -> Any:
    """One element per row. `positions` is an int32 scalar, or has one per row."""
    offsets, checks, fills = offsets_of(r, nested_ok=True), Checks(), _read_fills(r, fill)
    if any(f is None for f in fills):
        _check_positions(r, positions, level, from_end, checks)
    if from_end:
        xp, bounds, positions = numpy_if_concrete(offsets, positions)
        positions = xp.where(positions < 0, positions + xp.diff(bounds), positions)
    if is_nested(r):
        return checks.guard(_pick_parts(r, positions, fills))
    return checks.guard(map_fields(lambda x, f: _pick(offsets, x, positions, f), r, fills))


def _pick_ragged(r: Ragged, positions: Ragged, fill: Any) -> Ragged:
    """Any number of elements per row. The result has the rows of `positions`."""
    require_same_num_rows(r, positions, "A Ragged and its positions")
    offsets, wanted, checks = offsets_of(r, nested_ok=True), offsets_of(positions), Checks()
    places, fills = _as_positions(positions, checks), _read_fills(r, fill)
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
    if is_nested(r):
        return checks.guard_rows(positions, _pick_parts(r, positions, fills))
    values = map_fields(lambda x, f: _pick_many(offsets, x, wanted, places, f), r, fills)
    return checks.guard_rows(positions, values)


def _on_axis(r: Ragged, axis: int, positions: Any, fill: Any, f: Callable[..., Any]) -> Any:
    """Descends to `axis`, and calls `f(inner, positions, fill, level)` on each `Ragged` there."""

    def descend(r: Ragged, positions: Any, fill: Any, level: _Level) -> Any:
        if level.axis == axis:
            if axis > 1:
                _require_shared_fills(r, fill)
            return f(r, positions, fill, level)
        below = _Level(level.axis + 1, joined_offsets(level.real_rows, r.offsets))
        if not is_ragged(positions) and positions is not None:
            positions = per_inner_row(r, positions)
        fills = iter(_for_each_part(fill, slots_of(r)))
        return map_inner(r, lambda x, own: descend(x, own, next(fills), below), positions)

    return descend(r, positions, fill, _Level(1, np.array(len(r), np.int32)))


def _require_shared_fills(r: Ragged, fill: Any) -> None:
    for x, given in zip(parts_of(slots_of(r)), _fills_of_parts(slots_of(r), fill), strict=True):
        if not is_ragged(x) and given is not None:
            require_shared(as_numbers(given, "fill"), x.ndim - 1)


@overload
def pick(
    self: Ragged, positions: Ragged, *, fill: Any = None, axis: int | None = None
) -> Ragged: ...
@overload
def pick(
    self: Ragged, positions: ArrayLike | Sequence[int], *, fill: Any = None, axis: int | None = None
) -> ArrayOrRecord: ...
@operation
def pick(self: Ragged, positions: Any, *, fill: Any = None, axis: int | None = None) -> Any:
    """Take the element at a given position of each row, or at several positions.

    Positions do not count from the end. So the -1 that `argmax` gives an empty row is out of range,
    and cannot be mistaken for the last element.

    Args:
        positions: One integer for all rows, an array with one per row, or an integer `Ragged` with
            any number per row. That `Ragged` may have more levels, as a graph's lists of neighbours
            do. On an inner axis, a `Ragged` that lacks that axis gives one position per inner row,
            as the result of `argmax` does.
        fill: The result for a position outside `[0, length)`. It broadcasts to
            `[num_rows, *features]`, except that on an inner axis all rows share one value. For a
            record, pass one value, or a record with one per field. Where the result is an inner
            row, any number gives an empty one, and so does `[]`.
        axis: The ragged axis to pick along, 1 by default. It is required if the rows are nested
            and `positions` is a `Ragged`.

    Returns:
        An array of shape `[num_rows, *features]` with the same dtype, or a record of such arrays.
        For `Ragged` positions, it is a `Ragged` with their rows and capacity. Of nested rows, the
        other ragged axes remain. Any position in an empty row gives `fill`.

    Raises:
        IndexError: If a position is outside `[0, length)`, and there is no `fill`.

    Example:
        >>> r = Ragged.from_rows([[1, 7], [], [3]])
        >>> r.pick(r.argmax(), fill=0)
        Array([7, 0, 3], dtype=int32)
        >>> r.pick(Ragged.from_rows([[1, -1, 1], [-1], []]), fill=0).to_list()
        [[7, 0, 7], [0], []]
    """
    level = as_level(self, 1 if axis is None else axis, "pick")
    if not is_ragged(positions):
        positions = _as_row_positions(positions, len(self))
    elif axis is None and is_nested(self):
        raise TypeError(
            "On nested rows, Ragged positions could choose inner rows, or one element of each.\n"
            "Pass axis=1 for inner rows, or axis=2 for elements."
        )
    elif level > 1 and plain_elements(positions, "The positions of pick").ndim > 1:
        raise ValueError(
            f"positions must have no feature axes, but the shape is {positions.shape}.\n"
            "Leave out keepdims, or take one feature with positions[..., 0]."
        )
    elif (own := len(shared_levels(positions))) < level - 1:
        raise ValueError(
            f"pick got axis={level}, but the positions have only {own} ragged axes.\n"
            "Pass one position per inner row, or a row of them."
        )

    def on_rows(r: Ragged, places: Any, fill: Any, at: _Level) -> Any:
        if is_nested(places):
            plain_elements(places, "The positions of pick")
            return on_joined_rows(places, lambda flat: _pick_ragged(r, flat, fill))
        if is_ragged(places):
            return _pick_ragged(r, places, fill)
        if level > 1:  # They may come from a Ragged, whose padding can hold numbers beyond int32.
            places = _as_row_positions(places, len(r), saturate=True)
        return _pick_each(r, places, fill, at)

    return _on_axis(self, level, positions, fill, on_rows)


def take_position(r: Ragged, position: Any, level: int = 1) -> Any:
    """`r[:, position]` on a ragged axis, for an int32 scalar that may be negative or traced."""
    return _on_axis(r, level, position, None, functools.partial(_pick_each, from_end=True))


@overload
def first(self: Ragged, *, fill: Any = None, axis: Literal[1] = 1) -> ArrayOrRecord: ...
@overload
def first(self: Ragged, *, fill: Any = None, axis: int) -> Ragged: ...
@operation
def first(self: Ragged, *, fill: Any = None, axis: int = 1) -> Any:
    """Take the first element of each row.

    Args:
        fill: The result for an empty row. It broadcasts to `[num_rows, *features]`, except that on
            an inner axis all rows share one value. For a record, pass one value, or a record with
            one per field. Where the result is an inner row, `[]` gives an empty one.
        axis: The ragged axis to take from. On nested rows, 1 takes the first inner row of each row,
            and 2 takes the first element of each inner row.

    Returns:
        An array of shape `[num_rows, *features]` with the same dtype, or a record of such arrays.
        Nested rows give a `Ragged` with one level fewer. An empty row gives `fill`.

    Raises:
        IndexError: If a row is empty, and there is no `fill`.

    Example:
        >>> Ragged.from_rows([[1, 2], [], [3]]).first(fill=0).tolist()
        [1, 0, 3]
    """
    return pick(self, 0, fill=fill, axis=axis)


@overload
def last(self: Ragged, *, fill: Any = None, axis: Literal[1] = 1) -> ArrayOrRecord: ...
@overload
def last(self: Ragged, *, fill: Any = None, axis: int) -> Ragged: ...
@operation
def last(self: Ragged, *, fill: Any = None, axis: int = 1) -> Any:
    """Take the last element of each row.

    Args:
        fill: The result for an empty row. It broadcasts to `[num_rows, *features]`, except that on
            an inner axis all rows share one value. For a record, pass one value, or a record with
            one per field. Where the result is an inner row, `[]` gives an empty one.
        axis: The ragged axis to take from. On nested rows, 1 takes the last inner row of each row,
            and 2 takes the last element of each inner row.

    Returns:
        An array of shape `[num_rows, *features]` with the same dtype, or a record of such arrays.
        Nested rows give a `Ragged` with one level fewer. An empty row gives `fill`.

    Raises:
        IndexError: If a row is empty, and there is no `fill`.

    Example:
        >>> Ragged.from_rows([[1, 2], [], [3]]).last(fill=0).tolist()
        [2, 0, 3]
    """

    def on_rows(r: Ragged, _: None, fill: Any, level: _Level) -> Any:
        xp, bounds = numpy_if_concrete(r.offsets)
        return _pick_each(r, xp.diff(bounds) - 1, fill, level)

    return _on_axis(self, as_level(self, axis, "last"), None, fill, on_rows)
