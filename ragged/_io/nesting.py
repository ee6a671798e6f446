"""Walking nested Python lists, to say exactly where they are too deep or uneven."""

import itertools
import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from .._core.base import is_ragged
from .._core.host_data import PYTHON_SCALARS, has_axes, is_frame
from .._core.levels import FEWER_LEVELS, MAX_LEVELS, depths

MAX_AXES = 64  # NumPy's limit on an array's axes, and so on feature axes.
MAX_DEPTH = MAX_LEVELS + MAX_AXES


class Place(NamedTuple):
    """Where a list of rows came from. `name(i)` is the user's expression for row `i`."""

    name: Callable[[int], str] = "rows[{}]".format
    column: str = "rows"  # The user's expression for all these rows together.
    axis: int = 1

    def field(self, key: str) -> "Place":
        return Place(lambda i: self.name(i) + key, self.column + key, self.axis)

    def inside(self, offsets: Int[np.ndarray, " boundaries"]) -> "Place":
        """The place of the items of these rows."""

        def name(i: int) -> str:
            row = int(offsets.searchsorted(offsets.dtype.type(i), "right")) - 1
            return f"{self.name(row)}[{i - offsets[row]}]"

        return Place(name, self.column, self.axis + 1)


def lengths_of(rows: list[Any]) -> Int[np.ndarray, " rows"]:
    return np.fromiter(map(len, rows), np.int64, len(rows))


def offsets_from_lengths(lengths: Int[np.ndarray, " rows"]) -> Int[np.ndarray, " boundaries"]:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def items_of(rows: Iterable[Any]) -> list[Any]:
    return list(itertools.chain.from_iterable(rows))


def holds_objects(x: Any) -> bool:
    return isinstance(x, list | tuple | dict) or (isinstance(x, np.ndarray) and x.dtype == object)


def _children(x: Any) -> Iterable[Any]:
    return x.values() if isinstance(x, dict) else x.flat if isinstance(x, np.ndarray) else x


def holds_containers(kinds: set[type]) -> bool:
    return any(issubclass(kind, list | tuple | dict | np.ndarray) for kind in kinds)


def contents(items: list[Any]) -> list[Any]:
    """All that the lists, dicts and object arrays among these items hold."""
    if (kinds := set(map(type, items))) in ({list}, {dict}):
        return items_of(items if kinds == {list} else map(dict.values, items))
    return items_of(map(_children, filter(holds_objects, items)))


def _distinct(items: list[Any]) -> list[Any]:
    """Each item once, or `[]` if none is a container.

    Without this, a list that holds itself twice would double the work at each depth.
    """
    if not holds_containers(set(map(type, items))):
        return []
    return list(dict(zip(map(id, items), items, strict=True)).values())


def refuse_too_deep(rows: list[Any], place: Place, limit: int = MAX_DEPTH) -> None:
    """Raises if the lists are nested beyond `limit`, as one that holds itself is.

    Call this before anything that would follow them to their end.
    """
    found = [_distinct(rows)]
    while found[-1] and len(found) <= limit:
        found.append(_distinct(contents(found[-1])))
    if not found[-1]:
        return
    # Walk back up from the deepest containers, to name a row that leads to one.
    deep = {id(x) for x in found.pop() if holds_containers({type(x)})}
    for level in reversed(found):
        deep = {id(x) for x in level if not deep.isdisjoint(map(id, contents([x])))}
    row = next(i for i, x in enumerate(rows) if id(x) in deep)
    raise ValueError(
        f"{place.name(row)} holds itself, or is nested deeper than the limit of {MAX_LEVELS} "
        f"ragged axes.\n{FEWER_LEVELS}"
    )


def is_list(x: Any) -> bool:
    """Whether `x` has a length, and gives its items when iterated."""
    if type(x) is list or type(x) in PYTHON_SCALARS:
        return type(x) is list
    if isinstance(x, Sequence):
        return not isinstance(x, str | bytes)
    return has_axes(x) and not is_frame(x) and not is_ragged(x)


def _shape(x: Any) -> tuple[int, ...]:
    """As `np.shape`, going by the first item of each list."""
    return (len(x), *(_shape(next(iter(x))) if len(x) else ())) if is_list(x) else ()


def _suggest_levels(problem: str, place: Place, more: int) -> str:
    field = f" for {place.column}" if place.column != "rows" else ""
    return f"{problem}\nFor rows of rows, pass levels={place.axis + more}{field}."


def refuse_ragged_row(row: Any, name: str, place: Place) -> None:
    if is_ragged(row):
        problem = f"{name} is a Ragged, but a row of the last level must be an array."
        raise TypeError(_suggest_levels(problem, place, max(depths(row))))


def _levels_below(rows: list[Any], place: Place) -> Iterator[tuple[list[Any], np.ndarray, Place]]:
    """For each depth that has lists: the items, which of them are lists, and their place."""
    for _ in range(MAX_DEPTH):
        # The items of an array of numbers are alike, so the first stands for all.
        rows = [x[:1] if hasattr(x, "shape") and not holds_objects(x) else x for x in rows]
        place, items = place.inside(offsets_from_lengths(lengths_of(rows))), items_of(rows)
        if set(map(type, items)).issubset(PYTHON_SCALARS):
            return
        if not (lists := np.fromiter(map(is_list, items), bool, len(items))).any():
            return
        yield items, lists, place
        rows = [x if ok else () for x, ok in zip(items, lists.tolist(), strict=True)]


def _number_among_lists(items: list[Any], lists: np.ndarray, place: Place) -> str | None:
    """The message for a number that stands beside lists, if there is one.

    Nulls and strings are passed over, because they have errors of their own.
    """
    for i in np.flatnonzero(~lists).tolist():
        if isinstance(items[i], numbers.Number) or getattr(items[i], "shape", None) == ():
            return (
                f"The depth of the lists varies: {place.name(int(lists.argmax()))} is a list, but "
                f"{place.name(i)} is not.\nPut every number at the same depth."
            )
    return None


def varying_depth(rows: list[Any], name: str) -> str | None:
    """The error message if a column has numbers at more than one depth, and otherwise None."""
    rows, place = [x if is_list(x) else () for x in rows], Place(lambda i: f"{name}[{i}]")
    return next(filter(None, (_number_among_lists(*x) for x in _levels_below(rows, place))), None)


def refuse_uneven(rows: list[Any], place: Place) -> None:
    """Raises if the items of these innermost rows differ in depth or in length."""
    problem, more = "", 0
    for items, lists, inner in _levels_below(rows, place):
        if message := _number_among_lists(items, lists, inner):
            raise ValueError(message)
        if lists.all() and (differs := lengths_of(items) != len(items[0])).any():
            i, more = int(differs.argmax()), inner.axis - place.axis
            problem = (
                f"All elements must have the same feature shape, but {inner.name(0)} has "
                f"{_shape(items[0])} and {inner.name(i)} has {_shape(items[i])}."
            )
    if problem:
        raise ValueError(
            _suggest_levels(problem, place, more) + " Otherwise pad them to one length."
        )
