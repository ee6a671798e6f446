"""Making records, and indexing within an element: fields and features."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ._base import is_record, offsets_of, require_ragged, same_rows
from ._checks import Checks
from ._layout import aligned_values

if TYPE_CHECKING:
    from ._ragged import Ragged


def zip(**fields: Ragged) -> Ragged:
    """A record of these fields, which must have equal offsets. It takes the first's capacity.

    >>> muons = ragged.zip(pt=Ragged.from_rows([[30, 20]]), charge=Ragged.from_rows([[1, -1]]))
    >>> muons["pt"].to_list()
    [[30, 20]]
    """
    if not fields:
        raise TypeError("zip needs at least one field, as in ragged.zip(pt=a, eta=b).")
    first, *_ = [require_ragged(r, f"Field {name!r}") for name, r in fields.items()]
    checks = Checks()
    values = {name: aligned_values(first, r, checks) for name, r in fields.items()}
    return checks.guard(same_rows(first, values))


def _fields(values: Any) -> Mapping[str, Any]:
    if isinstance(values, Mapping):
        return values
    if dataclasses.is_dataclass(values):
        return {field.name: getattr(values, field.name) for field in dataclasses.fields(values)}
    return {name: getattr(values, name) for name in getattr(values, "_fields", ())}


def _field(r: Ragged, name: str) -> Ragged:
    if not is_record(r.values):
        raise TypeError(f"This Ragged is not a record, so it has no field {name!r}.")
    fields = {
        key: value
        for key, value in _fields(r.values).items()
        if any(hasattr(x, "shape") for x in jax.tree.leaves(value))
    }
    if name not in fields:
        raise KeyError(f"The record has no field {name!r}. Its fields are {list(fields)}.")
    return same_rows(r, fields[name])


def _features(r: Ragged, index: tuple[Any, ...]) -> Ragged:
    def select(x: jax.Array) -> jax.Array:
        try:  # JAX would clamp an index that is out of range.
            np.broadcast_to(0, x.shape[1:])[index]
        except IndexError as error:
            raise IndexError(
                f"The index does not fit the feature shape {x.shape[1:]}: {error}.\n"
                "For one element a row, use r.pick."
            ) from None
        return x[:, *index]

    return same_rows(r, jax.tree.map(select, r.values))


def getitem(self: Ragged, index: Any) -> Ragged:
    """`r["name"]` takes a field. `r[..., k]` indexes the features, and `r[..., None]` adds one.

    >>> Ragged.from_rows([[[1, 10], [2, 20]], []])[..., 1].to_list()
    [[10, 20], []]
    """
    offsets_of(self)
    if isinstance(index, str):
        return _field(self, index)
    items = index if isinstance(index, tuple) else (index,)
    if all(
        x is None or x is ... or type(x) in (int, slice) or isinstance(x, np.integer) for x in items
    ):
        if items[:1] == (...,):
            return _features(self, items)
        if items[:2] == (slice(None), slice(None)):
            return _features(self, items[2:])
    raise TypeError(
        "A Ragged takes a field name, or static feature indices as in r[..., 0], as its index.\n"
        "For one element a row, use r.pick. For the rows as arrays, use list(r)."
    )
