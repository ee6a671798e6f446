"""To and from Awkward Array."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import numpy as np
from jaxtyping import PyTree

from .._core.base import Ragged
from .._core.records import named_fields
from . import columns
from .columns import Column
from .missing import Missing, with_features, with_nulls

# Below, `ak` is the awkward module.


def _type(ak: Any, array: Any) -> Any:
    """The type of one item, whether or not it may be missing."""
    kind = array.type.content
    return kind.content if isinstance(kind, ak.types.OptionType) else kind


def _is_text(kind: Any) -> bool:
    return kind.parameter("__array__") in ("string", "bytestring")


def _missing(ak: Any, array: Any) -> np.ndarray:
    if not array.layout.is_option:
        return np.zeros(0, bool)
    return np.asarray(array.layout.mask_as_bool(valid_when=False))


def _map_fields(
    read: Callable[[Any, str], Any], array: Any, name: str, fields: list[str] | None
) -> Any:
    keys = [array.fields[i] for i in columns.field_places(array.fields, fields, name)]
    found = {key: read(array[key], f"{name}[{key!r}]") for key in keys}
    return tuple(found.values()) if array.is_tuple and fields is None else found


def _present_elements(ak: Any, array: Any, name: str, fields: list[str] | None) -> PyTree:
    """Of an array in which none is missing."""
    kind = _type(ak, array)
    if _is_text(kind) or isinstance(kind, ak.types.UnionType):
        raise columns.not_numbers(name, kind)
    if isinstance(kind, ak.types.RecordType):
        return _map_fields(lambda x, field: _elements(ak, x, field, None), array, name, fields)
    if isinstance(kind, ak.types.RegularType):
        flat = _elements(ak, ak.flatten(array, axis=1), name, fields)
        return with_features(flat, len(array), [kind.size])
    if isinstance(kind, ak.types.ListType):
        raise columns.nested(name, kind, "use ak.to_regular")
    if isinstance(kind, ak.types.UnknownType):  # The type of empty lists.
        return columns.no_elements(fields)
    columns.refuse_fields(fields, name)
    return ak.to_numpy(array, allow_missing=False)


def _elements(ak: Any, array: Any, name: str, fields: list[str] | None) -> PyTree:
    is_null = _missing(ak, array)
    present = array[~is_null] if is_null.any() else array
    return with_nulls(_present_elements(ak, present, name, fields), is_null)


def _column(ak: Any, array: Any, name: str, nulls: str, fields: list[str] | None) -> Column:
    kind = _type(ak, array)
    if isinstance(kind, ak.types.RecordType):
        found = _map_fields(lambda x, key: _column(ak, x, key, nulls, None), array, name, fields)
        return columns.zip_columns(name, found)
    is_list = isinstance(kind, ak.types.ListType | ak.types.RegularType) and not _is_text(kind)
    if not (is_list or isinstance(kind, ak.types.UnknownType)):
        raise columns.not_rows(name, kind)
    if is_list:
        lengths = ak.to_numpy(ak.fill_none(ak.num(array, axis=1), 0))
        columns.check_offsets(offsets := columns.offsets_from_lengths(lengths), name)
        elements = _elements(ak, ak.flatten(array, axis=1), name, fields)
    else:  # No row says what the type is.
        elements, offsets = columns.no_elements(fields), np.zeros(len(array) + 1, np.int64)
    if nulls == "error":
        columns.refuse_null_rows(_missing(ak, array), name)
    return Column(name, elements, offsets)


def from_awkward(
    cls: type[Ragged],
    array: Any,
    *,
    nulls: Literal["error", "empty"] = "error",
    capacity: int | None = None,
    fields: Iterable[str] | None = None,
    missing: Missing = "error",
) -> Ragged:
    """Read an Awkward array of lists, or a record of such with equal offsets.

    Regular axes inside the rows become features.

    Args:
        nulls: For a row that is None. `"error"` raises, and `"empty"` reads it as an empty row.
        capacity: The static number of slots. It defaults to the total.
        fields: The fields of the outermost record to read. The others may have any type.
        missing: For an element that is None. `"error"` raises, and `"drop"` leaves the element
            out of every field. A number takes its place, and raises if the dtype cannot hold it,
            as integers cannot hold NaN. A dict gives each field its own choice.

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
    return columns.from_column(cls, column, capacity, missing)


def _to_content(ak: Any, values: PyTree[np.ndarray]) -> Any:
    if isinstance(values, np.ndarray):
        return ak.from_numpy(values, regulararray=True, highlevel=False)
    fields = named_fields(values)
    names = None if type(values) is tuple else list(fields)
    return ak.contents.RecordArray([_to_content(ak, x) for x in fields.values()], names)


def to_awkward(self: Ragged, fields: Sequence[str] | None = None) -> Any:
    """An `awkward.Array` of the rows, without the padding. Host only.

    `fields` chooses a record's fields and their order. Without it, those of a dict are sorted by
    name.

    >>> print(Ragged.from_rows([[1, 2], [], [3]], capacity=8).to_awkward())
    [[1, 2], [], [3]]
    """
    ak = columns.require("awkward", "awkward", "to_awkward")
    values, offsets = columns.to_host(self, "to_awkward", "biufc", fields)
    index = ak.index.Index64(offsets.astype(np.int64))
    return ak.Array(ak.contents.ListOffsetArray(index, _to_content(ak, values)))
