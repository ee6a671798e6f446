"""To and from Apache Arrow, and through it Parquet, Polars and pandas."""

import math
import sys
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from jaxtyping import PyTree

from .._core.arguments import as_numbers
from .._core.base import Ragged
from .._core.host_data import count_time, is_time
from . import columns
from .columns import Column, HostOffsets

# Below, `pa` is the pyarrow module, and each `array` is a ChunkedArray unless it is a `chunk`.


def _tidy_row(row: Any, name: str) -> Any:
    """Arrow would drop an array's mask, refuse its byte order, and heed an empty one's dtype."""
    if not isinstance(row, np.ndarray) or row.dtype == object:
        return row
    return np.asarray(as_numbers(row, f"A row of {name}", times=True)) if row.size else []


def _in_one_unit(rows: list[Any]) -> list[Any]:
    """Arrow would read all times in the unit of the first row, and has no unit above seconds."""
    if not (units := {row.dtype for row in rows if is_time(row)}):
        return rows
    common = np.result_type(*units)
    coarse = np.datetime_data(common)[0] not in ("s", "ms", "us", "ns")
    rows = [row.astype(common) if is_time(row) else row for row in rows]
    return [count_time(row, "A row") if coarse and is_time(row) else row for row in rows]


def _from_pandas(pa: Any, series: Any, name: str) -> Any:
    try:
        if series.dtype != object:
            return pa.array(series)
        rows = series.to_numpy()
        if any(isinstance(row, np.ndarray) and row.size for row in rows):
            rows = _in_one_unit([_tidy_row(row, name) for row in rows])
        # By default Arrow would take each NaN inside a list for a null.
        return pa.array(rows, mask=series.isna().to_numpy(), from_pandas=False)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
        null = sys.modules["pandas"].NA
        for i, row in enumerate(series):
            if np.iterable(row) and any(x is null for x in row):
                if any(isinstance(x, str) for x in row):
                    raise columns.not_numbers(name, "string") from None
                raise columns.null_element(name, i) from None
        raise TypeError(
            f"{name} does not convert to Arrow: {error}.\nGive every row the same type. For rows "
            "that are arrays with feature axes, use Ragged.from_rows."
        ) from error


def _read(pa: Any, data: Any, name: str) -> Any:
    """A ChunkedArray, or for a table its names and its columns."""
    if isinstance(data, pa.ChunkedArray):
        return data
    if isinstance(data, pa.Array):
        return pa.chunked_array([data])
    if isinstance(data, pa.Table | pa.RecordBatch | pa.RecordBatchReader):
        table = data.read_all() if isinstance(data, pa.RecordBatchReader) else data
        # A file that pandas wrote holds its index as columns.
        index = (table.schema.pandas_metadata or {}).get("index_columns", [])
        return [x for x in zip(table.schema.names, table.columns, strict=True) if x[0] not in index]
    if pandas := sys.modules.get("pandas"):
        if isinstance(data, pandas.DataFrame):
            return [(str(key), series) for key, series in data.items()]
        if isinstance(data, pandas.Series):
            return _read(pa, _from_pandas(pa, data, name), name)
    if hasattr(data, "__arrow_c_stream__"):
        return pa.chunked_array(data)
    if hasattr(data, "__arrow_c_array__"):
        return pa.chunked_array([pa.array(data)])
    raise TypeError(
        "from_arrow needs an Arrow array or table, or an object with the Arrow PyCapsule "
        f"interface, but got {type(data).__name__}.\nFor Python lists use Ragged.from_rows, and "
        "for a Parquet file pyarrow.parquet.read_table."
    )


def _plain(pa: Any, array: Any) -> Any:
    """Without extension types and dictionary encoding, and with a map as a list of structs."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType) and kind.extension_name == "arrow.bool8":
        chunks, kind = [chunk.storage.cast(pa.bool_()) for chunk in array.chunks], pa.bool_()
    elif isinstance(kind, pa.BaseExtensionType):
        chunks, kind = [chunk.storage for chunk in array.chunks], kind.storage_type
    elif isinstance(kind, pa.MapType):
        kind = pa.list_(pa.struct([("key", kind.key_type), ("value", kind.item_type)]))
        chunks = [chunk.view(kind) for chunk in array.chunks]
    elif isinstance(kind, pa.DictionaryType) and not pa.types.is_string_view(kind.value_type):
        chunks, kind = [chunk.dictionary_decode() for chunk in array.chunks], kind.value_type
    else:
        return array
    return _plain(pa, pa.chunked_array(chunks, kind))


def _has_offsets(pa: Any, kind: Any) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind)


def _has_sizes(pa: Any, kind: Any) -> bool:
    return pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind)


def _fields(array: Any) -> list[tuple[str, Any]]:
    """A null struct gives a null in each of its fields."""
    return list(zip((field.name for field in array.type), array.flatten(), strict=True))


def _flatten(pa: Any, array: Any) -> Any:
    # Unlike `values`, `flatten` heeds a slice, and leaves out what null rows own.
    chunks = [chunk.flatten() for chunk in array.chunks if len(chunk)]
    return pa.chunked_array(chunks, None if chunks else array.type.value_type)


def _offsets(pa: Any, array: Any) -> HostOffsets:
    kind, chunks = array.type, [chunk for chunk in array.chunks if len(chunk)]
    if _has_offsets(pa, kind) and len(chunks) == 1 and not array.null_count:
        offsets = chunks[0].offsets.to_numpy()
        return offsets - offsets[0] if offsets[0] else offsets

    def lengths(chunk: Any) -> np.ndarray:
        if _has_offsets(pa, kind):
            return np.diff(chunk.offsets.to_numpy())
        if _has_sizes(pa, kind):
            return chunk.sizes.to_numpy()
        return np.full(len(chunk), kind.list_size)

    found = np.concatenate([np.zeros(0, np.int64), *map(lengths, chunks)])
    if array.null_count:
        found[array.is_null().to_numpy()] = 0
    return columns.offsets_from_lengths(found)


def _to_numpy(array: Any) -> np.ndarray:
    return array.chunk(0).to_numpy(False) if array.num_chunks == 1 else array.to_numpy()


def _times(pa: Any, array: Any) -> np.ndarray:
    """Counts of the type's own unit. Those that may not fit in int32 stay marked as times."""
    if array.type.bit_width == 32:
        return _to_numpy(array.cast(pa.int32()))
    unit = getattr(array.type, "unit", "ms")  # date64 has none to choose.
    return _to_numpy(array.cast(pa.int64())).view(f"timedelta64[{unit}]")


def _elements(pa: Any, array: Any, offsets: HostOffsets, name: str) -> PyTree[np.ndarray]:
    given, array = array.type, _plain(pa, array)
    kind, types = array.type, pa.types
    is_number = types.is_floating(kind) or types.is_integer(kind) or types.is_boolean(kind)
    is_time = types.is_temporal(kind) and not types.is_interval(kind)
    # The type comes first: filling its nulls would not help.
    if _has_offsets(pa, kind) or _has_sizes(pa, kind):
        raise columns.nested(name, kind, "cast them to a fixed-size list")
    others = types.is_null, types.is_struct, types.is_fixed_size_list
    if not (is_number or is_time or any(test(kind) for test in others)):
        raise columns.not_numbers(name, kind)
    if array.null_count and not types.is_struct(kind):  # Its fields have its nulls.
        columns.refuse_null_elements(array.is_null().to_numpy(), offsets, name)
    if is_number:
        return _to_numpy(array)
    if is_time:
        return _times(pa, array)
    if types.is_null(kind):  # The type of empty lists, which Python's share.
        return np.zeros(0)
    if types.is_struct(kind):
        columns.check_field_names([field.name for field in kind], name)
        return {key: _elements(pa, x, offsets, f"{name}[{key!r}]") for key, x in _fields(array)}
    flat = _elements(pa, _flatten(pa, array), np.int64(kind.list_size) * offsets, name)
    if not isinstance(given, pa.FixedShapeTensorType):
        return columns.with_features(flat, len(array), [kind.list_size])
    order = given.permutation or range(len(given.shape))
    return flat.reshape(len(array), *given.shape).transpose(0, *(i + 1 for i in order))


def _column(pa: Any, data: Any, name: str, nulls: str) -> Column:
    array = _read(pa, data, name)
    if not isinstance(array, list):
        if isinstance(array.type, pa.FixedShapeTensorType):
            raise columns.not_rows(name, array.type)
        array = _plain(pa, array)
        array = _fields(array) if pa.types.is_struct(array.type) else array
    if isinstance(array, list):
        columns.check_field_names([key for key, _ in array], name)
        fields = {key: _column(pa, x, f"{name}[{key!r}]", nulls) for key, x in array}
        return columns.zip_columns(name, fields)
    if pa.types.is_null(array.type):  # No row says what the type is.
        array = pa.chunked_array([pa.nulls(len(array), pa.list_(pa.null()))])
    kind = array.type
    if not (_has_offsets(pa, kind) or _has_sizes(pa, kind) or pa.types.is_fixed_size_list(kind)):
        raise columns.not_rows(name, kind)
    offsets = _offsets(pa, array)
    columns.check_offsets(offsets, name)
    elements = _elements(pa, _flatten(pa, array), offsets, name)
    if array.null_count and nulls == "error":
        columns.refuse_null_rows(array.is_null().to_numpy(), name)
    return Column(name, elements, offsets)


def from_arrow(
    cls: type[Ragged],
    data: Any,
    *,
    nulls: Literal["error", "empty"] = "error",
    capacity: int | None = None,
) -> Ragged:
    """Read a list column, or a table of them, from Arrow, Polars or pandas.

    Structs and tables become records, and fixed-size lists inside the rows become features.
    A map is a record of `key` and `value`. Times and dates become integers in their own unit.
    A null row raises, or with `nulls="empty"` is empty. A null element always raises.
    `capacity` is static, and defaults to the total.

    >>> import pyarrow as pa
    >>> Ragged.from_arrow(pa.array([[1.0, 2.0], None, [3.0]]), nulls="empty")
    Ragged([[1., 2.], [], [3.]], dtype=float32, capacity=3)
    """
    pa = columns.require("pyarrow", "arrow", "from_arrow")
    columns.check_nulls_option(nulls)
    return columns.from_column(cls, _column(pa, data, "data", nulls), capacity)


def _to_elements(pa: Any, values: PyTree[np.ndarray]) -> Any:
    if not isinstance(values, np.ndarray):
        fields = columns.named_fields(values)
        arrays = [_to_elements(pa, x) for x in fields.values()]
        return pa.StructArray.from_arrays(arrays, list(fields))
    array = pa.array(values.ravel())
    for axis in reversed(range(1, values.ndim)):
        # `from_arrays` would divide by the size, which may be zero.
        kind, count = pa.list_(array.type, values.shape[axis]), math.prod(values.shape[:axis])
        array = pa.Array.from_buffers(kind, count, [None], children=[array])
    return array


def to_arrow(self: Ragged, fields: Sequence[str] | None = None) -> Any:
    """A `pyarrow.ListArray` of the rows, without the padding. Host only.

    A record gives lists of structs, and each feature axis a fixed-size list. `fields` chooses a
    record's fields and their order. Without it, those of a dict are sorted by name.

    >>> Ragged.from_rows([[1, 2], [], [3]], capacity=8).to_arrow().to_pylist()
    [[1, 2], [], [3]]
    """
    pa = columns.require("pyarrow", "arrow", "to_arrow")
    values, offsets = columns.to_host(self, "to_arrow", "biuf", fields)
    return pa.ListArray.from_arrays(offsets, _to_elements(pa, values))


def arrow_c_array(self: Ragged, requested_schema: Any = None) -> tuple[Any, Any]:
    """Arrow's PyCapsule interface, through which `pa.array(r)` and `pl.Series(r)` read the rows."""
    return to_arrow(self).__arrow_c_array__(requested_schema)
