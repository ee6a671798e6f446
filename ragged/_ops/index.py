"""Reads `r[index]`, and hands each axis to the operation for it."""

import operator
from types import EllipsisType
from typing import Any, overload

import jax
import jax.numpy as jnp
import numpy as np

from .._core import records
from .._core.arguments import as_integers, as_numbers
from .._core.base import INT32_MAX, NO_ROW, ArrayOrRecord, Ragged, is_ragged, offsets_of, same_rows
from .._core.checks import Checks
from .._core.descend import at_level, map_inner
from .._core.fields import map_fields, plain_elements
from .._core.host_data import has_axes
from .._core.levels import depth, depths, map_each_array, map_parts, shared_levels
from .._core.operation import operation
from .._core.table_indices import empty_as_integers
from .._core.to_host import cut_at
from .._kernels import hide_constant, is_traced
from . import select
from .pick import pick, take_position

_ALL = slice(None)


def _is_integer(x: Any) -> bool:
    """Whether `x` is one integer, which may be traced. A bool is not."""
    if hasattr(x, "dtype"):
        return x.shape == () and jnp.issubdtype(x.dtype, jnp.integer)
    return isinstance(x, int) and not isinstance(x, bool)


def _is_sequence(x: Any) -> bool:
    return isinstance(x, list | tuple | range) or has_axes(x)


def _is_everything(x: Any) -> bool:
    """Whether `x` is a bare `:`."""
    return isinstance(x, slice) and all(part is None for part in (x.start, x.stop, x.step))


def _is_names(x: Any) -> bool:
    return isinstance(x, list) and bool(x) and all(isinstance(name, str) for name in x)


def _describe(x: Any) -> str:
    is_array = isinstance(x, np.ndarray | jax.Array)
    return f"an array of shape {x.shape} and dtype {x.dtype}" if is_array else f"{x!r:.60}"


def _clamp_to_int32(x: Any) -> Any:
    """A slice's start, stop or step, clamped to int32. No axis is longer, so it cuts the same."""
    if is_traced(x):
        return as_integers(x, "A slice's bound")
    return x if x is None else min(max(operator.index(x), -INT32_MAX), INT32_MAX)


def _read_slice(cut: slice, advice_if_traced: str | None = None) -> slice:
    """The checked slice, whose concrete parts are Python ints.

    Its bounds may be traced, unless `advice_if_traced` is given. That then ends the error message.
    """
    parts = cut.start, cut.stop, cut.step
    for x in parts:
        if x is not None and not _is_integer(x):
            raise TypeError(
                f"This slice takes single integers or None, but it holds {_describe(x)}.\n"
                "Only r[:, starts:stops] takes one bound per row. To choose rows too, index in "
                "steps, as in r[:, starts:stops][rows]."
            )
    if is_traced(cut.step):
        raise TypeError("The step of a slice must be static, but it is traced. Pass a Python int.")
    if advice_if_traced and is_traced(*parts):
        raise TypeError(
            f"This slice sets an array's shape, so it cannot be traced.\n{advice_if_traced}"
        )
    if _clamp_to_int32(cut.step) == 0:
        raise ValueError("The step of a slice cannot be zero.")
    return slice(*map(_clamp_to_int32, parts))


def _read_features(items: tuple[Any, ...]) -> tuple[Any, ...]:
    """The checked indices of the feature axes, all of which must be static."""
    advice = (
        "Index each element on its own: r.map(lambda x: x[..., k]) for its last axis, or "
        "r.map(lambda x: x[k]) for its first."
    )

    def read(x: Any) -> Any:
        if x is None or x is ...:
            return x
        if isinstance(x, slice):
            return _read_slice(
                x,
                "For a static number of features on the last axis, use "
                "r.map(lambda x: x[..., start + jnp.arange(count)]).",
            )
        if is_traced(x) and x.dtype == bool:
            raise TypeError(
                "A mask of features sets the shape of the result, so it must be static.\n"
                "To set the other features of the last axis to zero instead, use "
                "r.map(lambda x: jnp.where(mask, x, 0))."
            )
        if is_traced(*jax.tree.leaves(x)) or not (_is_integer(x) or _is_sequence(x)):
            raise TypeError(f"A feature index must be static, not {_describe(x)}.\n{advice}")
        if _is_integer(x):
            return operator.index(x)
        x = np.asarray(as_numbers(x, "A feature index"))
        return x if x.dtype == bool else as_integers(x, "A feature index")

    items = tuple(map(read, items))
    kinds = [type(x) for x in items if isinstance(x, int | np.ndarray)]
    if np.ndarray in kinds and len(kinds) > 1:  # NumPy might move their axis ahead of the rows.
        raise TypeError(f"An array of feature indices goes with slices only.\n{advice}")
    return items


def _by_features(r: Ragged, index: tuple[Any, ...]) -> Ragged:
    def index_field(x: jax.Array) -> jax.Array:
        try:  # JAX would clamp an index that is out of range.
            np.broadcast_to(0, x.shape[1:])[index]
        except IndexError as error:
            raise IndexError(
                f"The index does not fit the feature shape {x.shape[1:]}: {error}.\n"
                "For one element per row, use r[:, i] or r.pick. An ellipsis never reaches a "
                "ragged axis, so for inner rows use r[:, :, i]."
            ) from None
        return hide_constant(x)[:, *index]

    if all(x is ... for x in index):
        return r
    depth(r, "An index beyond the ragged axes that all fields have")
    return map_each_array(lambda rows: same_rows(rows, map_fields(index_field, rows)), r)


def _by_ragged(r: Ragged, index: Ragged) -> Ragged:
    x, level = plain_elements(index, "An index"), len(shared_levels(index))
    if x.dtype == bool:
        return select.filter(r, index)
    if level > min(depths(r)):
        raise ValueError(
            f"The positions have {level} ragged axes, but the Ragged or one of its fields has only "
            f"{min(depths(r))}.\nTo look them all up in their outermost row, use "
            "r.pick(positions, axis=1)."
        )
    if level > 1:
        return map_inner(r, _by_ragged, index)
    if x.ndim == 1 and jnp.issubdtype(x.dtype, jnp.integer):
        return pick(r, index, axis=1)
    message = (
        "A Ragged index holds one flag or one integer position per element, but this one has "
        f"dtype {x.dtype} and shape {index.shape}.\nPass a comparison such as r > 0, or "
        "convert positions with .astype(int)."
    )
    if x.ndim != 1:
        raise TypeError(message)
    checks = Checks()
    return checks.guard(pick(r, empty_as_integers(index, message, checks), axis=1))


def _by_rows(r: Ragged, rows: Any) -> Ragged:
    if isinstance(rows, slice):
        advice = (
            "For a static number of rows, use r.take_rows(start + jnp.arange(count), "
            "capacity=...). To empty the other rows instead, use r.filter(r.broadcast(mask)), "
            "with one flag per row."
        )
        return select.slice_rows(r, _read_slice(rows, advice))
    names = isinstance(rows, list) and any(isinstance(x, str) for x in rows[:1])
    if names or not _is_sequence(rows):
        raise TypeError(
            "A Ragged takes an integer, a slice, a vector of indices or flags, a Ragged, a "
            f"field name or a list of names as its first index, but got {_describe(rows)}.\n"
            "To add a feature axis, use r[..., None]."
        )
    rows = as_numbers(rows, "rows")
    if rows.dtype != bool:
        _require_concrete("r[rows]", "r.take_rows(rows, capacity=...)", r.offsets, rows)
        if (filler := select.is_filler(rows)) is not None and filler.any():
            raise IndexError(
                f"Row {NO_ROW} is out of range. It is ragged.NO_ROW, the index of a filler row.\n"
                "To get an empty row for each filler, use r.take_rows(rows)."
            )
    elif not is_traced(rows):  # take_rows refuses a traced mask, and says what to use instead.
        _require_concrete("r[mask]", "r.take_rows(mask, capacity=...)", r.offsets)
    return select.take_rows(r, rows)


def _require_concrete(form: str, instead: str, *arrays: Any) -> None:
    if is_traced(*arrays):
        raise TypeError(
            f"{form} needs concrete offsets and a concrete index, because they set the shape of "
            f"its result.\nCall it outside jit, or use {instead}."
        )


def _read_bound(bound: Any, rows: int) -> Any:
    """A bound of `r[:, a:b]`: None, one integer, or one integer per row."""
    if not _is_sequence(bound):
        return _read_slice(slice(bound)).stop
    bound = as_integers(bound, "A slice's bounds", saturate=True)
    if bound.shape != (rows,):
        raise ValueError(
            f"A slice's bound has shape {bound.shape}, but the Ragged has {rows} rows.\n"
            f"Pass one integer, or one per row with the shape ({rows},)."
        )
    return bound


def _by_positions(r: Ragged, positions: Any, *, all_rows: bool) -> Any:
    if not isinstance(positions, slice):
        return take_position(r, as_integers(positions, "The position"))
    if all_rows:
        start, stop = (_read_bound(x, len(r)) for x in (positions.start, positions.stop))
        step = _read_slice(slice(None, None, positions.step)).step
    else:
        cut = _read_slice(positions)
        start, stop, step = cut.start, cut.stop, cut.step
    return select.slice_each_row(r, start, stop, step or 1)


def _require_concrete_row(r: Ragged, row: Any, positions: Any) -> None:
    if not isinstance(positions, slice):
        if is_traced(r.offsets, row, positions):
            raise TypeError(
                "r[i, j] needs concrete offsets and concrete indices.\n"
                "Call it outside jit, or use r.take_rows([i], capacity=...)[:, j], which gives "
                "an array of that one element."
            )
    elif _is_everything(positions):
        instead = "r.take_rows([i], capacity=...), which gives a Ragged of that one row"
        _require_concrete("r[i]", instead, r.offsets, row)
    else:
        instead = "r.take_rows([i], capacity=...)[:, a:b], which gives a Ragged of that one row"
        _require_concrete("r[i, a:b]", instead, r.offsets, row, positions.start, positions.stop)


def _in_one_row(r: Ragged, row: Any, positions: Any, inner: list[Any]) -> Any:
    """`r[row, positions, *inner]` for one integer `row`, which is cut out on the host."""
    _require_concrete_row(r, row, positions)
    row = operator.index(row)
    select.check_rows(row, len(r), Checks())
    start, end = np.asarray(r.offsets)[row % len(r) :][:2].tolist()
    if isinstance(positions, slice):
        positions = _read_slice(positions)
    elif not start - end <= (positions := operator.index(positions)) < end - start:
        raise IndexError(
            f"Position {positions} is out of range for row {row}, which has length {end - start}."
        )
    (elements,) = cut_at(r, [start, end])
    if positions == _ALL and not inner:
        return elements
    return map_parts(lambda x: x[positions, *inner], elements)


def _by_inner_positions(x: Any, axis: int, items: list[Any]) -> Any:
    """Indexes `x`, a `Ragged` or a record of them, from this axis on."""
    if all(map(_is_everything, items)):
        return x
    if not is_ragged(x):
        return map_parts(lambda part: _by_inner_positions(part, axis, items), x)
    item, *rest = items
    if not isinstance(item, slice):
        return _by_inner_positions(
            take_position(x, as_integers(item, "The position"), axis), axis, rest
        )
    cut = _read_slice(item)
    out = at_level(
        x, axis, lambda rows: select.slice_each_row(rows, cut.start, cut.stop, cut.step or 1)
    )
    return _by_inner_positions(out, axis + 1, rest)


def _split_index(items: tuple[Any, ...], levels: int) -> tuple[Any, list[Any], tuple[Any, ...]]:
    """The index of the rows, one index per ragged axis, and the indices of the features."""
    if any(is_ragged(x) or isinstance(x, str) or _is_names(x) for x in items):
        raise TypeError(
            "A field name, a list of names or a Ragged must be the whole index.\n"
            "Index in steps, as in r['pt'][:, 0] or r[keep][..., 0]. For several fields, use "
            "r[['pt', 'eta']]."
        )
    dots = [i for i, x in enumerate(items) if x is ...]
    if len(dots) > 1:
        raise IndexError("An index can have only one ellipsis.")
    # An ellipsis covers all the remaining ragged axes. What follows it therefore indexes features,
    # even in a record whose fields have different numbers of axes.
    count = min([1 + levels, *dots])
    rows, *positions = (*items[:count], *[_ALL] * (1 + levels))[: 1 + levels]
    for x in positions:
        if not isinstance(x, slice) and not _is_integer(x):
            raise TypeError(
                f"The ragged axis takes one integer or a slice, but got {_describe(x)}.\n"
                "For one position per row, use r.pick. For several, index with an integer Ragged. "
                "To add a feature axis, use r[..., None]."
            )
    return rows, positions, _read_features(items[count:])


# For a type checker: an integer on either of the first two axes removes the ragged axis.
_Integer = int | np.integer
_Rows = slice | list[Any] | range | np.ndarray | jax.Array
_Rest = tuple[Any, ...]


@overload
def getitem(self: Ragged, index: tuple[_Rows, _Integer, *_Rest]) -> ArrayOrRecord: ...
@overload
def getitem(self: Ragged, index: _Integer | tuple[_Integer, *_Rest]) -> ArrayOrRecord: ...
@overload
def getitem(self: Ragged, index: tuple[_Rows, slice | EllipsisType, *_Rest]) -> Ragged: ...
@overload
def getitem(self: Ragged, index: EllipsisType | tuple[EllipsisType, *_Rest]) -> Ragged: ...
@overload
def getitem(self: Ragged, index: str | Ragged | _Rows) -> Ragged: ...
@overload
def getitem(self: Ragged, index: object) -> ArrayOrRecord | Ragged: ...
@operation
def getitem(self: Ragged, index: Any) -> ArrayOrRecord | Ragged:
    """Index the rows, the positions within each row and the features, or take a field.

    Negative indices count from the end, except in a `Ragged` of positions. Nested rows take one
    index per ragged axis, as in `r[:, :2, 0]`. A `Ragged` index acts at its own innermost level.

    Args:
        index: One of the following. Indices of different axes combine, as in `r[1:, :2, 0]`.

            - `r[i]` is one row. It needs concrete offsets and a concrete `i`.
            - `r[rows]` is the rows at a vector of indices, or under a boolean mask. It needs
              concrete offsets and concrete `rows`. Under `jit`, use `take_rows`.
            - `r[a:b]` is a slice of the rows, with static bounds.
            - `r[:, a:b]` slices each row as Python slices a list. `a` and `b` may be traced, and
              may be arrays with one bound per row.
            - `r[:, j]` is the element at position `j` of each row.
            - `r[..., k]` indexes the features, with a static `k`.
            - `r["pt"]` is one field of a record, and `r[["pt", "eta"]]` a dict of those fields.
            - `r[keep]`, for a boolean `Ragged`, is the elements where `keep` is true.
            - `r[positions]`, for an integer `Ragged`, is the elements at those positions of each
              row.

    Returns:
        A `Ragged` with the same dtype, unless an integer index removes the ragged axis. `r[i]` is
        an array of shape `[length, *features]` and `r[:, j]` one of shape `[num_rows, *features]`,
        or each is a record of such arrays. A slice of an empty row is an empty row.

    Raises:
        IndexError: If an index is out of range, as `r[:, j]` is for any empty row. To give such
            rows a value, use `pick`, `first` or `last` with `fill=`.

    Example:
        >>> r = Ragged.from_rows([[1, 2, 3], [], [5, 6]])
        >>> r[0].tolist()
        [1, 2, 3]
        >>> r[:, 1:].to_list()
        [[2, 3], [], [6]]
        >>> r[:, : jnp.array([2, 0, -1])].to_list()
        [[1, 2], [], [5]]
        >>> r[[0, 2], -1].tolist()
        [3, 6]
        >>> r[r > 2].to_list()
        [[3], [], [5, 6]]
    """
    offsets_of(self, nested_ok=True)
    items = index if isinstance(index, tuple) else (index,)
    if len(items) == 1 and isinstance(items[0], str):
        return records.field(self, items[0])
    if len(items) == 1 and _is_names(items[0]):
        return records.some_fields(self, items[0])
    if len(items) == 1 and is_ragged(items[0]):
        return _by_ragged(self, items[0])
    rows, (positions, *inner), features = _split_index(items, min(depths(self)))
    if _is_sequence(rows) and any(isinstance(x, np.ndarray) for x in features):
        raise TypeError(
            "NumPy would pair these two index arrays, where you may mean all their combinations."
            "\nIndex in steps, as in r[rows][..., features]."
        )
    r = _by_features(self, features)
    if _is_integer(rows):
        return _in_one_row(r, rows, positions, inner)
    out = _by_positions(_by_rows(r, rows), positions, all_rows=_is_everything(rows))
    return _by_inner_positions(out, 2 if isinstance(positions, slice) else 1, inner)
