"""To and from Awkward Array."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
from jaxtyping import PyTree

from .._core.base import Ragged, is_ragged
from .._core.construct import Capacity
from .._core.levels import slots_of
from .._core.records import named_fields
from . import columns
from .missing import Column, Missing, with_nulls
from .nesting import offsets_from_lengths, varying_depth

# In this file, `ak` is the awkward module. `depth` counts the lists and records around an array.


def _type(ak: Any, array: Any) -> Any:
    """The type of one item, whether or not it may be missing."""
    kind = array.type.content
    return kind.content if isinstance(kind, ak.types.OptionType) else kind


def _is_text(kind: Any) -> bool:
    return kind.parameter("__array__") in ("string", "bytestring")


def _missing(array: Any) -> np.ndarray | None:
    if not array.layout.is_option:
        return None
    is_null = np.asarray(array.layout.mask_as_bool(valid_when=False))
    return is_null if is_null.any() else None


def _fields(array: Any, name: str, fields: list[str] | None) -> list[tuple[str, Any]]:
    keys = [array.fields[i] for i in columns.field_places(array.fields, fields, name)]
    return [(key, array[key]) for key in keys]


def _record(fields: dict[str, Any], is_tuple: bool) -> Any:
    return tuple(fields.values()) if is_tuple else fields


def _rows(ak: Any, array: Any, name: str, fields: list[str] | None, depth: int) -> Column:
    lengths = ak.to_numpy(ak.fill_none(ak.num(array, axis=1), 0))
    columns.check_offsets(offsets := offsets_from_lengths(lengths), name)
    elements = _elements(ak, ak.flatten(array, axis=1), name, fields, depth + 1)
    return Column(name, elements, offsets, _missing(array))


def _elements(ak: Any, array: Any, name: str, fields: list[str] | None, depth: int) -> PyTree:
    """What the lists hold: an array, a record, or a `Column` for inner lists."""
    columns.check_nesting(depth, name)
    kind = _type(ak, array)
    if _is_text(kind) or isinstance(kind, ak.types.UnionType):
        raise columns.not_numbers(name, kind)
    if isinstance(kind, ak.types.ListType):
        return _rows(ak, array, name, fields, depth)
    if (is_null := _missing(array)) is not None:
        array = array[~is_null]
    if isinstance(kind, ak.types.RecordType):
        found = _fields(array, name, fields)
        present = _record(
            {key: _elements(ak, x, f"{name}[{key!r}]", None, depth + 1) for key, x in found},
            array.is_tuple and fields is None,
        )
    elif isinstance(kind, ak.types.RegularType):
        flat = _elements(ak, ak.flatten(array, axis=1), name, fields, depth + 1)
        present = columns.of_fixed_size(flat, len(array), kind.size, name)
    elif isinstance(kind, ak.types.UnknownType):  # The type of empty lists.
        present = columns.no_elements(fields)
    else:
        columns.refuse_fields(fields, name)
        present = ak.to_numpy(array, allow_missing=False)
    return present if is_null is None else with_nulls(present, is_null)


def _column(
    ak: Any, array: Any, name: str, nulls: str, fields: list[str] | None, depth: int = 0
) -> Column:
    """Reads what lies outside all lists: an array of lists, or a record of such arrays."""
    columns.check_nesting(depth, name)
    kind = _type(ak, array)
    if isinstance(kind, ak.types.RecordType):
        found = {
            key: _column(ak, x, f"{name}[{key!r}]", nulls, None, depth + 1)
            for key, x in _fields(array, name, fields)
        }
        return columns.zip_columns(name, _record(found, array.is_tuple and fields is None), nulls)
    if isinstance(kind, ak.types.UnknownType):  # There are no rows, or every row is None.
        offsets = np.zeros(len(array) + 1, np.int64)
        return Column(name, columns.no_elements(fields), offsets, _missing(array))
    if not isinstance(kind, ak.types.ListType | ak.types.RegularType) or _is_text(kind):
        raise columns.not_rows(name, kind)
    try:
        return _rows(ak, array, name, fields, depth)
    except TypeError:
        # Awkward holds lists of varying depth as a union, which does not say where they are.
        if "union[" in str(kind) and (message := varying_depth(array.to_list(), name)):
            raise TypeError(f"{name} holds a union. {message}") from None
        raise


def from_awkward(
    cls: type[Ragged],
    array: Any,
    *,
    nulls: Literal["error", "empty"] = "error",
    capacity: Capacity = None,
    fields: Iterable[str] | None = None,
    missing: Missing = "error",
) -> Ragged:
    """Read an Awkward Array of lists.

    Each list becomes a row, and lists of lists become nested rows. Regular axes inside the
    innermost lists become features. Records stay records. The data is always copied.

    Args:
        array: An `awkward.Array` of lists, in any layout, or one of records whose fields are
            lists. As in `ak.zip`, such a record moves to the deepest level that all its fields
            have, and their lengths must agree down to that level.
        nulls: What to do with `None` in place of a row, at any level. `"error"` raises, and
            `"empty"` reads it as an empty row.
        capacity: The static number of slots. It defaults to the number of elements. For nested
            rows, a tuple gives one size per level, outermost first.
        fields: The names to read, among the fields of the outermost record. By default all are
            read. Those left out may have any type.
        missing: What to do with `None` in place of an element. `"error"` raises, and `"drop"`
            leaves the element out of every field. A number replaces it, and raises if the dtype
            cannot hold it, as integers cannot hold NaN. A dict gives each field its own choice.

    Returns:
        A `Ragged` of shape `(len(array), None, *features)`, or a record of such fields. An empty
        list gives an empty row. Dtypes are kept, except that 64-bit numbers become 32-bit unless
        `jax_enable_x64` is set.

    Raises:
        TypeError: If the array does not hold lists, or they hold strings or unions.
        ValueError: For a `None` that `nulls` or `missing` refuses, or fields whose lengths differ.
        ModuleNotFoundError: If `awkward` is not installed.

    Example:
        >>> import awkward as ak
        >>> Ragged.from_awkward(ak.Array([[1, None], [], [3]]), missing=0)
        Ragged([[1, 0], [], [3]], dtype=int32, capacity=3)
    """
    ak = columns.require("awkward", "awkward", "from_awkward")
    columns.check_nulls_option(nulls)
    if not isinstance(array, ak.Array | ak.contents.Content):
        raise TypeError(
            f"from_awkward needs an awkward.Array, but got {type(array).__name__}.\n"
            "For Python lists use Ragged.from_rows, and for Arrow data Ragged.from_arrow."
        )
    column = _column(ak, ak.Array(array), "array", nulls, columns.as_field_names(fields))
    return columns.from_column(cls, column, capacity, nulls, missing)


def _to_content(ak: Any, values: PyTree) -> Any:
    if is_ragged(values):
        index = ak.index.Index64(values.offsets.astype(np.int64))
        return ak.contents.ListOffsetArray(index, _to_content(ak, slots_of(values)))
    if isinstance(values, np.ndarray):
        return ak.from_numpy(values, regulararray=True, highlevel=False)
    fields = named_fields(values)
    names = None if type(values) is tuple else list(fields)
    return ak.contents.RecordArray([_to_content(ak, x) for x in fields.values()], names)


def to_awkward(self: Ragged, fields: Sequence[str] | None = None) -> Any:
    """Convert the rows to an `awkward.Array`, without the padding.

    Each ragged axis becomes a list of variable length, and each feature axis a regular one.

    Args:
        fields: Which fields of the outermost record to write, and in which order. By default all
            are written, and those of a dict are sorted by name.

    Returns:
        An `awkward.Array` with one list per row, and elements of the same dtype. An empty row
        gives an empty list.

    Raises:
        TypeError: If the data is traced, or Awkward lacks its dtype, such as bfloat16.
        ModuleNotFoundError: If `awkward` is not installed.

    Example:
        >>> print(Ragged.from_rows([[1, 2], [], [3]], capacity=8).to_awkward())
        [[1, 2], [], [3]]
    """
    ak = columns.require("awkward", "awkward", "to_awkward")
    return ak.Array(_to_content(ak, columns.to_host(self, "to_awkward", "biufc", fields)))
