"""The steps and the errors that the conversions for Arrow, Awkward and SciPy share."""

import collections
import importlib
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.core
import numpy as np
from jaxtyping import PyTree

from .._core.arguments import as_array, as_size, field_name
from .._core.base import Ragged, build, is_ragged, is_record
from .._core.checks import Checks
from .._core.construct import Capacity, assemble
from .._core.levels import FEWER_LEVELS, MAX_LEVELS, slots_of
from .._core.offsets import check_order
from .._core.records import named_fields
from .._core.to_host import on_host
from .._core.transfer import private_copy
from .._kernels import is_key
from .missing import (
    Above,
    Column,
    HostOffsets,
    check_null_rows,
    inner_columns,
    resolve_nulls,
    row_name,
    with_features,
)
from .nesting import MAX_DEPTH


def require(module: str, extra: str, what: str) -> Any:
    """Imports an optional library."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ModuleNotFoundError(
            f"{what} needs {module}, which could not be imported: {error}.\n"
            f"Install ragged with its {extra!r} extra, ragged-jax[{extra}].",
            name=module,
        ) from error


def check_offsets(offsets: HostOffsets, name: str) -> None:
    """Raises if offsets fall, or end beyond int32. Call this before copying any element."""
    if np.count_nonzero(offsets[1:] < offsets[:-1]):  # Arrow does not check its own.
        check_order(offsets, Checks())
    as_size(offsets[-1], f"The number of elements in {name}")


def of_fixed_size(flat: PyTree, count: int, size: int, name: str) -> PyTree:
    """Splits `flat` into `count` lists of `size` items each.

    They normally become a feature axis. But features must come last, so if the items hold inner
    rows, the lists become a ragged level.
    """
    if not inner_columns(flat):
        return with_features(flat, count, [size])
    check_offsets(offsets := size * np.arange(count + 1), name)
    return Column(name, flat, offsets)


def check_nulls_option(nulls: object) -> None:
    if nulls not in ("error", "empty"):
        raise ValueError(f"nulls must be 'error' or 'empty', but it is {nulls!r}.")


def check_nesting(depth: int, name: str) -> None:
    """Stops a reader that has gone too deep.

    `depth` counts records and features as well as ragged axes, so the limit leaves room for those.
    """
    if depth > MAX_DEPTH:
        raise ValueError(
            f"{name} is nested deeper than the limit of {MAX_LEVELS} ragged axes.\n{FEWER_LEVELS}"
        )


def not_rows(name: str, found: object) -> TypeError:
    return TypeError(
        f"{name} must hold one list per row, but its type is {found}.\n"
        "Choose the list columns with fields=[...]. A column of one number per row makes a plain "
        "array, and strings must be encoded as lists of integers."
    )


def not_numbers(name: str, found: object) -> TypeError:
    return TypeError(
        f"{name} has elements of type {found}, but JAX arrays hold numbers only.\n"
        "Choose the other fields with fields=[...], which applies to the outermost record: for one "
        "inside a column, pass that column alone. Or convert it first: encode strings as integers, "
        "and decimals as floats."
    )


def check_field_names(names: Sequence[str], name: str) -> None:
    if not names or len(set(names)) < len(names):
        raise ValueError(
            f"{name} has the fields {list(names)}, but a record needs at least one, each with a "
            "name of its own.\nSelect or rename them first."
        )


def zip_columns(
    name: str,
    columns: dict[str, Column] | tuple[Column, ...],
    nulls: str,
    above: Above = (),
) -> Column:
    """A record at the deepest level that all the columns have. Their offsets must be equal."""
    first, *others = parts = list(columns.values() if isinstance(columns, dict) else columns)
    for column in parts:
        check_null_rows(column, nulls, above)
    for other in others:
        if not np.array_equal(first.offsets, other.offsets):
            ours, theirs = np.diff(first.offsets), np.diff(other.offsets)
            row = np.argmax(ours != theirs)
            raise ValueError(
                f"The columns of a record must have equal offsets, but row {row_name(row, above)} "
                f"has length {ours[row]} in {first.name} and {theirs[row]} in {other.name}.\n"
                "Choose the columns that belong together with fields=[...], and make a Ragged of "
                "each group."
            )
    values = jax.tree.map(lambda column: column.slots, columns)
    if all(isinstance(column.slots, Column) for column in parts):
        values = zip_columns(name, values, nulls, [*above, first.offsets])
    return Column(name, values, first.offsets)


def _as_ragged(cls: type[Ragged], column: Column) -> Ragged:
    """A `Ragged` of NumPy arrays, in the dtypes that JAX keeps. The column must have no nulls."""

    def on_part(path: Any, x: Any) -> Any:
        if isinstance(x, Column):
            return _as_ragged(cls, x)
        return as_array(x, field_name(column.name, path), times=True)

    values = jax.tree.map_with_path(on_part, column.slots)
    return build(cls, values, column.offsets.astype(np.int32, copy=False))


def from_column(
    cls: type[Ragged], column: Column, capacity: Capacity, nulls: str, missing: Any
) -> Ragged:
    """Applies `nulls=` and `missing=` to a column, and moves it to the device."""
    r = _as_ragged(cls, resolve_nulls(column, nulls, missing))
    if capacity is None:
        # Even a read-only buffer of Arrow may be a view of a NumPy array that the user writes to.
        r = jax.tree.map(private_copy, r)
        # Like `on_device`, but with one call for all arrays. On a CPU, the calls are the main cost.
        with jax.core.eval_context():
            return jax.device_put(r)
    return assemble(cls, slots_of(r), r.offsets, capacity, Checks())


def as_field_names(fields: Iterable[str] | None) -> list[str] | None:
    if fields is None:
        return None
    if isinstance(fields, str):
        raise TypeError(f"fields must be a list of names, not one. Pass fields=[{fields!r}].")
    check_field_names(names := list(map(str, fields)), "The chosen record")
    return names


def field_places(names: Sequence[str], fields: Sequence[str] | None, name: str) -> list[int]:
    """Where each of `fields` is among the `names` of a record. None chooses them all."""
    if unknown := [field for field in fields or () if field not in names]:
        raise KeyError(f"There is no field {unknown[0]!r} in {name}. Choose from {list(names)}.")
    places = [i for i, key in enumerate(names) if fields is None or key in fields]
    check_field_names([names[i] for i in places], name)
    return places


def refuse_fields(fields: Sequence[str] | None, name: str) -> None:
    if fields is not None:
        raise TypeError(f"fields= chooses from a record, but {name} is not a record. Leave it out.")


def no_elements(fields: Sequence[str] | None) -> PyTree[np.ndarray]:
    """Values for empty rows of unknown type: a record if the user named `fields`, or an array."""
    return np.zeros(0) if fields is None else {name: np.zeros(0) for name in fields}


def _choose_fields(values: PyTree, fields: list[str]) -> Any:
    """Keeps these fields of the outermost record, in an OrderedDict, which JAX does not sort."""
    if is_ragged(values):
        return build(type(values), _choose_fields(slots_of(values), fields), values.offsets)
    if not is_record(values):
        refuse_fields(fields, "this Ragged")
    found = named_fields(values)
    field_places(list(found), fields, "this Ragged")
    return collections.OrderedDict((name, found[name]) for name in fields)


def _check_dtypes(values: PyTree, name: str, what: str, kinds: str) -> None:
    for path, x in jax.tree.leaves_with_path(values, is_leaf=is_ragged):
        if is_ragged(x):
            _check_dtypes(slots_of(x), field_name(name, path), what, kinds)
        # The narrow floats of ml_dtypes are not built in, and one of them claims the kind "f".
        elif is_key(x.dtype) or x.dtype.kind not in kinds or x.dtype.isbuiltin == 2:
            raise TypeError(
                f"{what} cannot convert {field_name(name, path)}, because the other library "
                f"has no dtype {x.dtype}.\nConvert it first, with r.astype or r.map."
            )


def to_host(r: Ragged, what: str, kinds: str, fields: Sequence[str] | None = None) -> Ragged:
    """`r` in NumPy with no padding. `kinds` lists the library's dtype kinds, such as "biuf"."""
    r = on_host(r, what)
    if names := as_field_names(fields):
        r = _choose_fields(r, names)
    _check_dtypes(slots_of(r), "values", what, kinds)
    return r
