"""To and from Awkward Array."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from jaxtyping import PyTree

from .._core.base import Ragged
from . import columns
from .columns import Column, HostOffsets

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


def _map_fields(read: Callable[[Any, str], Any], array: Any, name: str) -> Any:
    columns.check_field_names(array.fields, name)
    fields = {key: read(array[key], f"{name}[{key!r}]") for key in array.fields}
    return tuple(fields.values()) if array.is_tuple else fields


def _elements(ak: Any, array: Any, offsets: HostOffsets, name: str) -> PyTree[np.ndarray]:
    kind = _type(ak, array)
    # The type comes first: filling its nulls would not help.
    if _is_text(kind) or isinstance(kind, ak.types.UnionType):
        raise columns.not_numbers(name, kind)
    columns.refuse_null_elements(_missing(ak, array), offsets, name)
    if isinstance(kind, ak.types.UnknownType):  # The type of empty lists.
        return np.zeros(0)
    if isinstance(kind, ak.types.NumpyType):
        return ak.to_numpy(array, allow_missing=False)
    if isinstance(kind, ak.types.RecordType):
        return _map_fields(lambda x, field: _elements(ak, x, offsets, field), array, name)
    if isinstance(kind, ak.types.RegularType):
        flat = _elements(ak, ak.flatten(array, axis=1), kind.size * offsets, name)
        return columns.with_features(flat, len(array), [kind.size])
    raise columns.nested(name, kind, "use ak.to_regular")


def _column(ak: Any, array: Any, name: str, nulls: str) -> Column:
    kind = _type(ak, array)
    if isinstance(kind, ak.types.RecordType):
        fields = _map_fields(lambda x, field: _column(ak, x, field, nulls), array, name)
        return columns.zip_columns(name, fields)
    is_list = isinstance(kind, ak.types.ListType | ak.types.RegularType) and not _is_text(kind)
    if not (is_list or isinstance(kind, ak.types.UnknownType)):
        raise columns.not_rows(name, kind)
    if is_list:
        lengths = ak.to_numpy(ak.fill_none(ak.num(array, axis=1), 0))
        columns.check_offsets(offsets := columns.offsets_from_lengths(lengths), name)
        elements = _elements(ak, ak.flatten(array, axis=1), offsets, name)
    else:  # No row says what the type is.
        elements, offsets = np.zeros(0), np.zeros(len(array) + 1, np.int64)
    if nulls == "error":
        columns.refuse_null_rows(_missing(ak, array), name)
    return Column(name, elements, offsets)


def from_awkward(
    cls: type[Ragged],
    array: Any,
    *,
    nulls: Literal["error", "empty"] = "error",
    capacity: int | None = None,
) -> Ragged:
    """Read an Awkward array of lists, or a record of such with equal offsets.

    Regular axes inside the rows become features. A missing row raises, or with
    `nulls="empty"` is empty. A missing element always raises. `capacity` is static.

    >>> import awkward as ak
    >>> Ragged.from_awkward(ak.Array([[1, 2], [], [3]])[::-1])
    Ragged([[3], [], [1, 2]], dtype=int32, capacity=3)
    """
    ak = columns.require("awkward", "awkward", "from_awkward")
    columns.check_nulls_option(nulls)
    if not isinstance(array, ak.Array | ak.contents.Content):
        raise TypeError(
            f"from_awkward needs an awkward.Array, but got {type(array).__name__}.\n"
            "For Python lists use Ragged.from_rows, and for Arrow data Ragged.from_arrow."
        )
    return columns.from_column(cls, _column(ak, ak.Array(array), "array", nulls), capacity)


def _to_content(ak: Any, values: PyTree[np.ndarray]) -> Any:
    if isinstance(values, np.ndarray):
        return ak.from_numpy(values, regulararray=True, highlevel=False)
    fields = columns.named_fields(values)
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
