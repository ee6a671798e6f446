"""What the conversions to and from other libraries share, their errors above all."""

import collections
import importlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.core
import numpy as np
from jaxtyping import Bool, Int, Int32, PyTree

from .._core.arguments import as_array, as_size, field_name, private_copy
from .._core.base import Ragged, build, is_record
from .._core.checks import Checks
from .._core.construct import assemble
from .._core.offsets import check_fits, check_order
from .._core.records import named_fields
from .._kernels import is_key
from .lists import concrete_fields
from .missing import HostOffsets, resolve_nulls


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


class Column(NamedTuple):
    """Rows on the host. `name` is the user's expression for them."""

    name: str
    values: PyTree  # Of NumPy arrays, or `Incomplete` ones.
    offsets: HostOffsets


def offsets_from_lengths(lengths: Int[np.ndarray, " rows"]) -> HostOffsets:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def check_offsets(offsets: HostOffsets, name: str) -> None:
    """Call this before copying any element."""
    if np.count_nonzero(offsets[1:] < offsets[:-1]):  # Arrow does not check its own.
        check_order(offsets, Checks())
    as_size(offsets[-1], f"The number of elements in {name}")


def check_nulls_option(nulls: object) -> None:
    if nulls not in ("error", "empty"):
        raise ValueError(f"nulls must be 'error' or 'empty', but it is {nulls!r}.")


def refuse_null_rows(missing: Bool[np.ndarray, " rows"], name: str) -> None:
    Checks().fail_if(
        missing,
        ValueError,
        "{name} has a null in place of row {index}, and a Ragged has no missing rows.\n"
        "Pass nulls='empty' to read such rows as empty, or drop them first.",
        name=name,
    )


def not_rows(name: str, found: object) -> TypeError:
    return TypeError(
        f"{name} must hold one list a row, but its type is {found}.\n"
        "Choose the list columns with fields=[...]. A column of one number per row makes a plain "
        "array, and strings must be encoded as lists of integers."
    )


def nested(name: str, found: object, remedy: str) -> TypeError:
    return TypeError(
        f"{name} has elements of type {found}: nested lists of any length, but a Ragged has one "
        f"ragged axis.\nIf they all have one length, {remedy}. Otherwise flatten one level, "
        "or choose the other fields with fields=[...]."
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


def zip_columns(name: str, columns: dict[str, Column] | tuple[Column, ...]) -> Column:
    """A record of columns, which must have equal offsets."""
    first, *others = columns.values() if isinstance(columns, dict) else columns
    for other in others:
        if not np.array_equal(first.offsets, other.offsets):
            ours, theirs = np.diff(first.offsets), np.diff(other.offsets)
            row = np.argmax(ours != theirs)
            raise ValueError(
                f"The columns of a record must have equal offsets, but row {row} has length "
                f"{ours[row]} in {first.name} and {theirs[row]} in {other.name}.\n"
                "Choose the columns that belong together with fields=[...], and make a Ragged of "
                "each group."
            )
    values = jax.tree.map(
        lambda column: column.values, columns, is_leaf=lambda x: isinstance(x, Column)
    )
    return Column(name, values, first.offsets)


def from_column(cls: type[Ragged], column: Column, capacity: int | None, missing: Any) -> Ragged:
    name = column.name
    values, offsets = resolve_nulls(*column, missing)
    values = jax.tree.map_with_path(
        lambda path, x: as_array(x, field_name(name, path), times=True), values
    )
    offsets = offsets.astype(np.int32, copy=False)
    if capacity is None:
        # Even a read-only buffer of Arrow may be a view of a NumPy array that the user writes to.
        fields = jax.tree.map(private_copy, (values, offsets))
        with jax.core.eval_context():  # As `on_device`, in one call: on a CPU it is all the cost.
            return build(cls, *jax.device_put(fields))
    capacity = as_size(capacity, "capacity")
    check_fits(offsets[-1], capacity, Checks())
    return assemble(cls, values, offsets, capacity, Checks())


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
    """For empty rows of unknown type, which may have been meant to hold records."""
    return np.zeros(0) if fields is None else {name: np.zeros(0) for name in fields}


def _choose_fields(values: PyTree, fields: list[str]) -> Any:
    """A record of these fields, which keeps their order where a dict would not."""
    if not is_record(values):
        refuse_fields(fields, "this Ragged")
    found = named_fields(values)
    field_places(list(found), fields, "this Ragged")
    return collections.OrderedDict((name, found[name]) for name in fields)


def to_host(
    r: Ragged, what: str, kinds: str, fields: Sequence[str] | None = None
) -> tuple[PyTree[np.ndarray], Int32[np.ndarray, " boundaries"]]:
    """The elements and the offsets, for a library that takes these kinds of NumPy dtype."""
    values, offsets = concrete_fields(r, what)
    if names := as_field_names(fields):
        values = _choose_fields(values, names)

    def elements(path: Any, x: Any) -> np.ndarray:
        # The narrow floats of ml_dtypes are not built in, and one of them claims the kind "f".
        if is_key(x.dtype) or x.dtype.kind not in kinds or x.dtype.isbuiltin == 2:
            raise TypeError(
                f"{what} cannot convert {field_name('values', path)}, because the other library "
                f"has no dtype {x.dtype}.\nConvert it first, with r.astype or r.map."
            )
        return np.asarray(x)[: offsets[-1]]

    return jax.tree.map_with_path(elements, values), offsets
