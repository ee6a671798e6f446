"""Making records, and taking their fields."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax

from .base import Ragged, is_record, require_ragged, same_rows
from .checks import Checks
from .layout import aligned_values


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
    return checks.guard_rows(first, values)


def _fields(values: Any) -> Mapping[str, Any]:
    if isinstance(values, Mapping):
        return values
    if dataclasses.is_dataclass(values):
        return {f.name: getattr(values, f.name) for f in dataclasses.fields(values)}
    return {name: getattr(values, name) for name in getattr(values, "_fields", ())}


def field(r: Ragged, name: str) -> Ragged:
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
