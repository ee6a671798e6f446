"""Nulls: keeping track of them while a column is read, then applying `nulls=` and `missing=`."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import ArrayLike, Bool, Int, PyTree

from .._core.arguments import as_numbers, field_name
from .._core.convert import convert
from .._core.host_data import is_time
from .._core.levels import check_depth
from .nesting import offsets_from_lengths

Missing = Literal["error", "drop"] | ArrayLike | Mapping[str, Any]
HostOffsets = Int[np.ndarray, " boundaries"]
Above = Sequence[Int[np.ndarray, " _"]]  # The offsets of each level above, outermost first.


@dataclasses.dataclass(frozen=True)
class Incomplete:
    """An array that has nulls, until `resolve_nulls` deals with them."""

    numbers: np.ndarray
    known: Bool[np.ndarray, "..."]  # Whether each number is not null.
    # Whether each element has no null. `known` cannot say so if a feature axis has size 0.
    whole: Bool[np.ndarray, " n"]


@dataclasses.dataclass(frozen=True)
class Column:
    """Rows on the host. `name` is the user's expression for them. A null row is empty."""

    name: str
    slots: PyTree  # Each leaf is a NumPy array, an `Incomplete`, or the `Column` of an inner level.
    offsets: HostOffsets
    is_null: Bool[np.ndarray, " rows"] | None = None

    @functools.cached_property
    def levels(self) -> int:
        return 1 + max((x.levels for x in inner_columns(self.slots)), default=0)

    def __post_init__(self) -> None:
        check_depth(self.levels, self.name)


def inner_columns(values: PyTree) -> list[Column]:
    return [x for x in jax.tree.leaves(values) if isinstance(x, Column)]


def row_name(row: Any, above: Above) -> str:
    """How an error names a row: `3`, or `[3][1]` for an inner one."""
    path = ""
    for offsets in reversed(above):
        outer = np.searchsorted(offsets, row, side="right") - 1
        row, path = outer, f"[{row - offsets[outer]}]{path}"
    return f"[{row}]{path}" if path else str(row)


def _as_incomplete(x: np.ndarray | Incomplete) -> Incomplete:
    if isinstance(x, Incomplete):
        return x
    return Incomplete(x, np.ones(x.shape, bool), np.ones(len(x), bool))


def with_nulls(present: PyTree, is_null: Bool[np.ndarray, " n"]) -> PyTree:
    """Puts the nulls back among `present`, which holds only the elements that are not null."""

    def spread(x: np.ndarray) -> np.ndarray:
        out = np.zeros((len(is_null), *x.shape[1:]), x.dtype)
        out[~is_null] = x
        return out

    def on_field(x: np.ndarray | Incomplete | Column) -> Incomplete | Column:
        if isinstance(x, Column):
            nulls = is_null if x.is_null is None else is_null | spread(x.is_null)
            return Column(x.name, x.slots, offsets_from_lengths(spread(np.diff(x.offsets))), nulls)
        x = _as_incomplete(x)
        return Incomplete(spread(x.numbers), spread(x.known), spread(x.whole))

    return jax.tree.map(on_field, present) if is_null.any() else present


def with_features(
    values: PyTree, count: int, shape: Sequence[int], order: Sequence[int] | None = None
) -> PyTree:
    """Splits the first axis into `count` elements of this shape, with their axes in `order`."""

    def split(x: np.ndarray) -> np.ndarray:
        x = x.reshape(count, *shape, *x.shape[1:])
        return x.transpose(0, *(i + 1 for i in order)) if order else x

    def on_field(x: np.ndarray | Incomplete) -> np.ndarray | Incomplete:
        if isinstance(x, np.ndarray):
            return split(x)
        whole = np.asarray(split(x.whole).all(axis=tuple(range(1, len(shape) + 1))))
        return Incomplete(split(x.numbers), split(x.known), whole)

    return jax.tree.map(on_field, values)


def _choices(missing: Any, values: PyTree, name: str) -> Iterator[Any]:
    """The user's `missing=` for each leaf of `values`.

    An array gets "error", "drop" or a NumPy scalar. An inner `Column` gets its part unread.
    """
    if isinstance(values, Column):
        yield missing
        return
    if isinstance(missing, Mapping):
        fields = values if isinstance(values, dict) else {}
        fields = {str(i): x for i, x in enumerate(values)} if isinstance(values, tuple) else fields
        if unknown := [key for key in missing if key not in fields]:
            raise KeyError(f"missing names {unknown[0]!r}, but {name} has fields {list(fields)}.")
        if fields:
            for key in sorted(fields) if isinstance(values, dict) else fields:  # JAX's order.
                yield from _choices(missing.get(key, "error"), fields[key], f"{name}[{key!r}]")
            return
    if not (isinstance(missing, str) and missing in ("error", "drop")):
        if missing is None or isinstance(missing, str | Mapping) or np.ndim(missing):
            raise ValueError(f"missing must be 'error', 'drop' or a number, but it is {missing!r}.")
        missing = np.asarray(as_numbers(missing, "missing"))
    yield from [missing] * len(jax.tree.leaves(values))


def _filled(x: Incomplete, number: np.ndarray, name: str) -> np.ndarray:
    advice = (
        f"It would replace the nulls of {name}. Cast that to a dtype that holds it, or pass "
        "another number, as in missing=0. For a record, a dict gives each field its own."
    )
    dtype = np.dtype(np.int64) if is_time(x.numbers) else x.numbers.dtype
    held = convert(number, jax.dtypes.canonicalize_dtype(dtype), "missing", advice, exact=True)
    return np.where(x.known, x.numbers, np.asarray(held, dtype).view(x.numbers.dtype))


def _mark_nat(x: np.ndarray | Incomplete) -> np.ndarray | Incomplete:
    """Marks each NaT, which is NumPy's own null for times, as a null."""
    values = x.numbers if isinstance(x, Incomplete) else x
    if not is_time(values) or not np.isnat(values).any():
        return x
    x, real = _as_incomplete(x), ~np.isnat(values)
    return Incomplete(values, x.known & real, x.whole & real.all(axis=tuple(range(1, real.ndim))))


def check_null_rows(
    column: Column, nulls: str, above: Above, wanted: np.ndarray | None = None
) -> None:
    if nulls == "empty" or column.is_null is None:
        return
    if (bad := column.is_null if wanted is None else column.is_null & wanted).any():
        raise ValueError(
            f"{column.name} has a null in place of row {row_name(bad.argmax(), above)}, and a "
            "Ragged has no missing rows.\nPass nulls='empty' to read such rows as empty, or drop "
            "them first."
        )


def resolve_nulls(
    column: Column,
    nulls: str,
    missing: Any,
    above: Above = (),
    wanted: Bool[np.ndarray, " rows"] | None = None,
) -> Column:
    """The column, once each null has been replaced, dropped or reported.

    For an inner level, `wanted` is false for the rows of outer elements that were dropped. Those
    rows are removed, and a null in them is not an error.
    """
    name, offsets, levels = column.name, column.offsets, [*above, column.offsets]
    check_null_rows(column, nulls, above, wanted)
    fields, structure = jax.tree.flatten_with_path(column.slots)
    choices = list(_choices(missing, column.slots, name))
    present = None if wanted is None else np.repeat(wanted, np.diff(offsets))
    parts, kept = [], present
    for (path, x), choice in zip(fields, choices, strict=True):
        if isinstance(x, Column) or not isinstance(x := _mark_nat(x), Incomplete):
            parts.append(x)
            continue
        if not isinstance(choice, str):
            parts.append(_filled(x, choice, field_name(name, path)))
            continue
        parts.append(x.numbers)
        if choice == "drop":
            kept = x.whole if kept is None else kept & x.whole
        elif (bad := ~x.whole if present is None else present & ~x.whole).any():
            row = row_name(np.searchsorted(offsets, bad.argmax(), side="right") - 1, above)
            raise ValueError(
                f"{field_name(name, path)} has a null element in row {row}, and a Ragged has no "
                "missing values.\nPass missing='drop' to leave such elements out, or a number to "
                "put in their place, as in missing=0."
            )

    def finish(x: Any, choice: Any) -> Any:
        if isinstance(x, Column):
            return resolve_nulls(x, nulls, choice, levels, kept)
        return x if kept is None else x[kept]

    if kept is not None:
        offsets = np.pad(np.cumsum(kept), (1, 0))[offsets]
    if wanted is not None:
        offsets = offsets[np.append(wanted, True)]
    return Column(name, structure.unflatten(map(finish, parts, choices)), offsets)
