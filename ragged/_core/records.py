"""Making records, and choosing, adding and taking apart their fields."""

import copy
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from .. import _kernels as kernels
from .._kernels import Offsets, PerRow, Slots
from .arguments import as_array, field_name, is_array_data
from .base import Ragged, is_ragged, is_record, offsets_of, require_ragged
from .checks import Checks
from .descend import aligned_level, aligned_slots, joined_below, map_inner, spread, with_elements
from .layout import capacity
from .levels import shared_levels
from .operation import operation
from .transfer import on_device


@operation
def zip(**fields: Ragged) -> Ragged:
    """Join several `Ragged` into one record, whose elements have named fields.

    A filter, a sort or a slice of the record then moves all its fields together. `r["name"]` takes
    one field back out.

    Args:
        **fields: One `Ragged` per field. All must have the same row lengths, but their dtypes,
            features and capacities may differ. If they are nested, the record is made at the
            deepest level that all of them have, and their lengths must agree down to that level.

    Returns:
        A `Ragged` whose `values` are a dict, with the rows and the capacity of the first field.
        Each field keeps its dtype and features. An empty row is empty in every field.

    Raises:
        ValueError: If the lengths differ. With traced offsets, the error comes at run time.

    Example:
        >>> price = Ragged.from_rows([[30, 20], [], [5]])
        >>> sales = ragged.zip(price=price, units=Ragged.from_rows([[1, 4], [], [2]]))
        >>> sales[price < 25]["units"].to_list()
        [[4], [], [2]]
    """
    if not fields:
        raise TypeError("zip needs at least one field, as in ragged.zip(pt=a, eta=b).")
    first, *rest = [require_ragged(r, f"Field {k!r}", nested_ok=True) for k, r in fields.items()]
    if all(is_ragged(r.values) for r in (first, *rest)):
        return map_inner(first, lambda *xs: zip(**{k: xs[i] for i, k in enumerate(fields)}), *rest)
    checks = Checks()
    values = {name: aligned_slots(first, r, checks) for name, r in fields.items()}
    return checks.guard_rows(first, values)


def _members(values: Any) -> dict[str, Any]:
    """What a container holds, by name, even members that are not arrays, such as static fields."""
    if isinstance(values, Mapping) and type(values) is not dict:
        return {str(key): value for key, value in values.items()}
    if dataclasses.is_dataclass(values):  # It may be registered with JAX without its names.
        return {f.name: getattr(values, f.name) for f in dataclasses.fields(values)}
    if names := getattr(values, "_fields", ()):
        return {name: getattr(values, name) for name in names}
    children = jax.tree.leaves_with_path(values, is_leaf=lambda node: node is not values)
    return {jax.tree_util.keystr(path, simple=True): child for path, child in children if path}


def _holds_arrays(member: Any) -> bool:
    return any(hasattr(x, "shape") for x in jax.tree.leaves(member))


def named_fields(values: Any) -> dict[str, Any]:
    """The fields of the first record at or below these values."""
    if is_ragged(values):
        return named_fields(values.values)
    return {name: value for name, value in _members(values).items() if _holds_arrays(value)}


def _require_record(r: Ragged, problem: str) -> Any:
    """The outermost record in `r`. If there is none, `problem` completes the error."""
    offsets_of(r, nested_ok=True)
    if not is_record(values := shared_levels(r)[-1].values):
        raise TypeError(
            f"This Ragged is not a record, so {problem}.\nMake one with ragged.zip(name=r)."
        )
    return values


def _field_values(r: Ragged, name: str) -> Any:
    found = named_fields(_require_record(r, f"it has no field {name!r}"))
    if name not in found:
        raise KeyError(f"The record has no field {name!r}. Its fields are {list(found)}.")
    return found[name]


def field(r: Ragged, name: str) -> Ragged:
    """`r["pt"]`."""
    return with_elements(r, _field_values(r, name), Checks())


def some_fields(r: Ragged, names: list[str]) -> Ragged:
    """`r[["pt", "eta"]]`."""
    return with_elements(r, {str(name): _field_values(r, name) for name in names}, Checks())


def contains(self: Ragged, item: Any) -> bool:
    """Whether a record has the field `item`, as in `"price" in r`.

    An item that is not a string is sought among the rows, as Python would do by default.
    """
    return item in fields(self) if isinstance(item, str) else item in iter(self)


def fields(self: Ragged) -> list[str]:
    """The names of a record's fields, or an empty list if this is not a record.

    They come in JAX's order, which for a dict is sorted. A tuple's fields are named `"0"`, `"1"`
    and so on. For nested rows, they are the fields of the outermost record.

    Example:
        >>> Ragged.from_rows([{"units": [1, 4], "price": [30, 20]}]).fields
        ['price', 'units']
    """
    offsets_of(self, stack_ok=True, nested_ok=True)
    return list(named_fields(self.values))


@operation
def split_fields(self: Ragged) -> Any:
    """Take a record apart, into one `Ragged` per field.

    A field that is itself a record becomes one `Ragged` of that record. For nested rows, the
    outermost record is split.

    Returns:
        The same kind of container as the record has, such as a dict or a NamedTuple. Each `Ragged`
        in it has its field's dtype and features, and the record's rows, empty ones included.

    Raises:
        TypeError: If this is not a record.

    Example:
        >>> sales = Ragged.from_lengths({"price": [30, 20], "units": [1, 4]}, [2, 0])
        >>> {name: field.to_list() for name, field in sales.split_fields().items()}
        {'price': [[30, 20], []], 'units': [[1, 4], []]}
    """
    values = _require_record(self, "it has no fields to split")
    return jax.tree.map(
        lambda member: with_elements(self, member, Checks()) if _holds_arrays(member) else member,
        values,
        is_leaf=lambda node: node is not values,
    )


@functools.partial(jax.jit, static_argnums=2)
def _repeat(offsets: Offsets, x: PerRow, capacity: int) -> Slots:
    """Repeats `x` over the slots. It has one value per row, or a single one for all rows."""
    bounds = jnp.stack([offsets[0], offsets[-1]]) if len(x) == 1 else offsets
    return kernels.broadcast(bounds, x, capacity)


def _from_outer_level(r: Ragged, value: Ragged, name: str, checks: Checks) -> PyTree:
    """Repeats a new field that has fewer levels than the record over the levels that it lacks."""
    level, levels = len(shared_levels(value)), len(shared_levels(r))
    lacking = levels - level

    def repeat(x: Any) -> Slots:
        if is_ragged(x) or x.shape[1 : 1 + lacking] != (1,) * lacking:
            raise ValueError(
                f"{name} has fewer ragged axes than the record, which has {levels}.\n"
                f"To repeat it over the inner rows, pass x[{':, ' * (level + 1)}"
                f"{', '.join(['None'] * lacking)}]. To keep it beside them, use ragged.zip."
            )
        return spread(r, x.reshape(len(x), *x.shape[1 + lacking :]), level, levels)

    return jax.tree.map(repeat, aligned_level(r, value, level, checks), is_leaf=is_ragged)


def _as_slots(r: Ragged, value: Any, name: str, checks: Checks) -> PyTree:
    """A new field, as one value per slot of the record. `with_fields` says what it may be."""
    levels = len(shared_levels(r))
    if is_ragged(value):
        if len(shared_levels(value)) < levels:
            return _from_outer_level(r, value, name, checks)
        return aligned_level(r, value, levels, checks)
    x, ones = as_array(value, name), (1,) * levels
    if x.ndim and x.shape[: levels + 1] not in ((len(r), *ones), (1, *ones)):
        raise ValueError(
            f"{name} is an array of shape {x.shape}, but a field must be a Ragged, a scalar, or "
            f"an array whose shape starts with {(len(r), *ones)}.\nFor one value per row, pass "
            "r.broadcast(x). For a column of a table that was grouped, pass ragged.take(x, order). "
            "For one value per slot, in the order of the rows, pass r.with_values(x)."
        )
    flat = joined_below(r, 0)
    per_row = x.reshape(len(x), *x.shape[levels + 1 :]) if x.ndim else x[None]
    return _repeat(flat.offsets, on_device(per_row), capacity(flat))


def _updated(values: Any, new: dict[str, Any]) -> Any:
    """The record with the `new` fields. It keeps its class if it has a member of each name."""
    old, members = named_fields(values), _members(values)
    if all(name in old or members.get(name, ...) is None for name in new):
        return eqx.tree_at(
            lambda record: [_members(record)[name] for name in new],
            values,
            list(new.values()),
            is_leaf=lambda node: node is None,
        )
    out = copy.copy(values) if isinstance(values, dict) else old
    out.update(new)
    return out


@operation
def with_fields(self: Ragged, /, **fields: Any) -> Ragged:
    """Add fields to a record, or replace some of them.

    A NamedTuple, a dataclass or a tuple keeps its type if you only replace fields. If you add one,
    the record becomes a dict, and loses the class's methods and static attributes. For nested
    rows, the fields go into the outermost record.

    Args:
        **fields: The new fields. Each may be a `Ragged` with the same row lengths, a scalar that
            every element gets, or one value per row in an array `[num_rows, 1, *features]`, as
            `keepdims=True` gives. A dict of these makes a record within the record.

    Returns:
        A record with the same lengths and capacity, so an empty row stays empty. Each new field
        has the dtype and features that it was given with.

    Raises:
        TypeError: If this is not a record. Make one with `ragged.zip`.
        ValueError: If a field has other lengths, or another shape. A plain vector is refused,
            because it could mean one value per row or one per slot.

    Example:
        >>> sales = ragged.zip(price=Ragged.from_rows([[30, 20], [], [5]]))
        >>> price = sales["price"]
        >>> sales = sales.with_fields(dear=price > 25, bill=price.sum(keepdims=True))
        >>> sales["dear"].to_list(), sales["bill"].to_list()
        ([[True, False], [], [False]], [[50, 50], [], [5]])
    """
    values, checks = _require_record(self, "it cannot take more fields"), Checks()
    new = {
        name: jax.tree.map_with_path(
            lambda path, x, name=name: _as_slots(self, x, field_name(name, path), checks),
            value,
            is_leaf=is_array_data,
        )
        for name, value in fields.items()
    }
    return with_elements(self, _updated(values, new), checks)
