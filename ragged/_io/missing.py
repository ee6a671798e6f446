"""Null elements: keeping track of them while a column is read, and then applying `missing=`."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import ArrayLike, Bool, Int, PyTree

from .._core.arguments import as_numbers, field_name
from .._core.convert import convert
from .._core.host_data import is_time

Missing = Literal["error", "drop"] | ArrayLike | Mapping[str, Any]
HostOffsets = Int[np.ndarray, " boundaries"]


@dataclasses.dataclass(frozen=True)
class Incomplete:
    """Stands in a record for an array that has nulls."""

    numbers: np.ndarray
    known: Bool[np.ndarray, "..."]  # For each number.
    whole: Bool[np.ndarray, " n"]  # For each element, which may have no numbers.


def _as_incomplete(x: np.ndarray | Incomplete) -> Incomplete:
    if isinstance(x, Incomplete):
        return x
    return Incomplete(x, np.ones(x.shape, bool), np.ones(len(x), bool))


def with_nulls(present: PyTree, is_null: Bool[np.ndarray, " n"]) -> PyTree:
    """All `n` elements, given those that are not null."""

    def spread(x: np.ndarray) -> np.ndarray:
        out = np.zeros((len(is_null), *x.shape[1:]), x.dtype)
        out[~is_null] = x
        return out

    def on_field(x: np.ndarray | Incomplete) -> Incomplete:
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
    """The `missing` of each leaf of `values`, as a string or a NumPy scalar."""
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


def _without_nat(x: np.ndarray | Incomplete) -> np.ndarray | Incomplete:
    """NumPy's times have a null of their own."""
    values = x.numbers if isinstance(x, Incomplete) else x
    if not is_time(values) or not np.isnat(values).any():
        return x
    x, real = _as_incomplete(x), ~np.isnat(values)
    return Incomplete(values, x.known & real, x.whole & real.all(axis=tuple(range(1, real.ndim))))


def resolve_nulls(
    name: str, values: PyTree, offsets: HostOffsets, missing: Any
) -> tuple[PyTree[np.ndarray], HostOffsets]:
    """The elements and the offsets, once each null has been replaced, dropped or reported."""
    fields, structure = jax.tree.flatten_with_path(values)
    arrays, keep = [], []
    for (path, x), choice in zip(fields, list(_choices(missing, values, name)), strict=True):
        if not isinstance(x := _without_nat(x), Incomplete):
            arrays.append(x)
        elif not isinstance(choice, str):
            arrays.append(_filled(x, choice, field_name(name, path)))
        elif choice == "drop":
            arrays.append(x.numbers)
            keep.append(x.whole)
        else:
            row = np.searchsorted(offsets, x.whole.argmin(), side="right") - 1
            raise ValueError(
                f"{field_name(name, path)} has a null element in row {row}, and a Ragged has no "
                "missing values.\nPass missing='drop' to leave such elements out, or a number to "
                "put in their place, as in missing=0."
            )
    if keep:
        kept = np.logical_and.reduce(keep)
        arrays, offsets = [x[kept] for x in arrays], np.pad(np.cumsum(kept), (1, 0))[offsets]
    return structure.unflatten(arrays), offsets
