"""To and from Apache Arrow, and through it Parquet, Polars and pandas."""

import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
from jaxtyping import PyTree

from .._core.base import Ragged, is_ragged
from .._core.construct import Capacity
from .._core.levels import slots_of
from .._core.records import named_fields
from . import columns
from .missing import Column, HostOffsets, Missing, inner_columns, with_features, with_nulls
from .nesting import offsets_from_lengths
from .pandas_rows import from_pandas

_Names = list[str] | None

# In this file, `pa` is the pyarrow module, an `array` is a ChunkedArray, and a `chunk` is an Array.
# `depth` is the number of lists and structs around an array.


def _read(pa: Any, data: Any, name: str, fields: _Names) -> Any:
    """`data` as a ChunkedArray. A table gives a list of `(name, column)` instead."""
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
            return _read(pa, from_pandas(pa, data, name, fields), name, fields)
    # Arrow lacks some types of Polars, so a frame is not converted as a whole.
    if (polars := sys.modules.get("polars")) and isinstance(data, polars.DataFrame):
        return [(series.name, series) for series in data]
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
    """Unwraps extension types, decodes dictionaries, and turns a map into a list of structs."""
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


def _fields(array: Any, fields: _Names, name: str) -> list[tuple[str, Any]]:
    """The chosen fields of structs. A null struct gives a null in each of them."""
    compute = columns.require("pyarrow.compute", "arrow", "from_arrow")
    names = [field.name for field in array.type]
    places = columns.field_places(names, fields, name)
    return [(names[i], compute.struct_field(array, [i])) for i in places]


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
    return offsets_from_lengths(found)


def _to_numpy(array: Any) -> np.ndarray:
    return array.chunk(0).to_numpy(False) if array.num_chunks == 1 else array.to_numpy()


def _times(pa: Any, array: Any) -> np.ndarray:
    """Times as counts of their own unit.

    64-bit counts come as `timedelta64`, so that the error for one beyond int32 can name the unit.
    """
    if array.type.bit_width == 32:
        return _to_numpy(array.cast(pa.int32()))
    unit = getattr(array.type, "unit", "ms")  # date64 has no `unit`, and counts milliseconds.
    return _to_numpy(array.cast(pa.int64())).view(f"timedelta64[{unit}]")


def _nulls(array: Any) -> np.ndarray | None:
    return array.is_null().to_numpy() if array.null_count else None


def _numbers(pa: Any, array: Any, name: str, fields: _Names) -> PyTree:
    """The numbers in `array`, without its nulls."""
    kind, types = array.type, pa.types
    if types.is_null(kind):  # Arrow gives this type to lists that are all empty.
        return columns.no_elements(fields)
    columns.refuse_fields(fields, name)
    is_time = types.is_temporal(kind) and not types.is_interval(kind)
    if not (is_time or types.is_floating(kind) or types.is_integer(kind) or types.is_boolean(kind)):
        raise columns.not_numbers(name, kind)
    present = array.drop_null() if array.null_count else array
    return _times(pa, present) if is_time else _to_numpy(present)


def _rows(pa: Any, array: Any, name: str, fields: _Names, depth: int) -> Column:
    columns.check_offsets(offsets := _offsets(pa, array), name)
    elements = _elements(pa, _flatten(pa, array), name, fields, depth + 1)
    return Column(name, elements, offsets, _nulls(array))


def _elements(pa: Any, array: Any, name: str, fields: _Names, depth: int) -> PyTree:
    """What the lists hold: an array, a dict for structs, or a `Column` for inner lists."""
    columns.check_nesting(depth, name)
    given, array = array.type, _plain(pa, array)
    kind, count = array.type, len(array) - array.null_count
    if pa.types.is_struct(kind):
        chosen = _fields(array, fields, name)
        return {key: _elements(pa, x, f"{name}[{key!r}]", None, depth + 1) for key, x in chosen}
    if _has_offsets(pa, kind) or _has_sizes(pa, kind):
        return _rows(pa, array, name, fields, depth)
    if pa.types.is_fixed_size_list(kind):
        flat = _elements(pa, _flatten(pa, array), name, fields, depth + 1)
        if isinstance(given, pa.FixedShapeTensorType) and not inner_columns(flat):
            present = with_features(flat, count, given.shape, given.permutation)
        else:
            present = columns.of_fixed_size(flat, count, kind.list_size, name)
    else:
        present = _numbers(pa, array, name, fields)
    return present if (is_null := _nulls(array)) is None else with_nulls(present, is_null)


def _table(pa: Any, parts: list[tuple[str, Any]], name: str, nulls: str, depth: int) -> Column:
    found = {key: _column(pa, x, f"{name}[{key!r}]", nulls, None, depth + 1) for key, x in parts}
    return columns.zip_columns(name, found, nulls)


def _column(pa: Any, data: Any, name: str, nulls: str, fields: _Names, depth: int = 0) -> Column:
    """Reads what lies outside all lists: a column of lists, or a table or struct of those."""
    columns.check_nesting(depth, name)
    array = _read(pa, data, name, fields)
    if isinstance(array, list):
        places = columns.field_places([key for key, _ in array], fields, name)
        return _table(pa, [array[i] for i in places], name, nulls, depth)
    if isinstance(array.type, pa.FixedShapeTensorType):
        raise columns.not_rows(name, array.type)
    array = _plain(pa, array)
    if pa.types.is_struct(array.type):
        return _table(pa, _fields(array, fields, name), name, nulls, depth)
    if pa.types.is_null(array.type):  # Every row is null, so Arrow does not know they are lists.
        array = pa.chunked_array([pa.nulls(len(array), pa.list_(pa.null()))])
    kind = array.type
    if not (_has_offsets(pa, kind) or _has_sizes(pa, kind) or pa.types.is_fixed_size_list(kind)):
        raise columns.not_rows(name, kind)
    return _rows(pa, array, name, fields, depth)


def from_arrow(
    cls: type[Ragged],
    data: Any,
    *,
    nulls: Literal["error", "empty"] = "error",
    capacity: Capacity = None,
    fields: Iterable[str] | None = None,
    missing: Missing = "error",
) -> Ragged:
    """Read a column of lists, or a table of such columns, from Arrow, Polars or pandas.

    Each list becomes a row, and lists of lists become nested rows. Fixed-size lists inside the
    innermost lists become features. Structs become records, and a map becomes a record of `key`
    and `value`. Times and dates become integers in their own unit. The data is always copied.

    Args:
        data: An Arrow array, table or record batch, a Series or DataFrame of Polars or pandas, or
            any object with Arrow's PyCapsule interface. A table becomes a record at the deepest
            level that all its columns have, and their lengths must agree down to that level.
        nulls: What to do with a null in place of a row, at any level. `"error"` raises, and
            `"empty"` reads it as an empty row.
        capacity: The static number of slots. It defaults to the number of elements. For nested
            rows, a tuple gives one size per level, outermost first.
        fields: The names to read, among the columns of a table or the fields of the outermost
            struct. By default all are read. Those left out may have any type.
        missing: What to do with a null in place of an element. `"error"` raises, and `"drop"`
            leaves the element out of every field. A number replaces the null, and raises if the
            dtype cannot hold it, as integers cannot hold NaN. A dict gives each field its own
            choice.

    Returns:
        A `Ragged` of shape `(len(data), None, *features)`, or a record of such fields. An empty
        list gives an empty row. Dtypes are kept, except that 64-bit numbers become 32-bit unless
        `jax_enable_x64` is set.

    Raises:
        TypeError: If a chosen column is not a list, or its elements are not numbers or times.
        ValueError: For a null that `nulls` or `missing` refuses, or columns whose lengths differ.
        ModuleNotFoundError: If `pyarrow` is not installed.

    Example:
        >>> import pyarrow as pa
        >>> Ragged.from_arrow(pa.array([[1.0, 2.0], None, [3.0]]), nulls="empty")
        Ragged([[1., 2.], [], [3.]], dtype=float32, capacity=3)
        >>> table = pa.table({"id": ["a", "b"], "x": [[1, None], [3]]})
        >>> Ragged.from_arrow(table, fields=["x"], missing="drop")["x"].to_list()
        [[1], [3]]
    """
    pa = columns.require("pyarrow", "arrow", "from_arrow")
    columns.check_nulls_option(nulls)
    column = _column(pa, data, "data", nulls, columns.as_field_names(fields))
    return columns.from_column(cls, column, capacity, nulls, missing)


def _as_arrow(pa: Any, values: PyTree) -> Any:
    if is_ragged(values):
        return pa.ListArray.from_arrays(values.offsets, _as_arrow(pa, slots_of(values)))
    if not isinstance(values, np.ndarray):
        fields = named_fields(values)
        arrays = [_as_arrow(pa, x) for x in fields.values()]
        return pa.StructArray.from_arrays(arrays, list(fields))
    array = pa.array(values.ravel())
    for axis in reversed(range(1, values.ndim)):
        # `from_arrays` would divide by the size, which may be zero.
        kind, count = pa.list_(array.type, values.shape[axis]), math.prod(values.shape[:axis])
        array = pa.Array.from_buffers(kind, count, [None], children=[array])
    return array


def to_arrow(self: Ragged, fields: Sequence[str] | None = None) -> Any:
    """Convert the rows to a `pyarrow.ListArray`, without the padding.

    Each ragged axis becomes a list, each feature axis a fixed-size list, and a record a struct.

    Args:
        fields: Which fields of the outermost record to write, and in which order. By default all
            are written, and those of a dict are sorted by name.

    Returns:
        A `pyarrow.ListArray` with one list per row, and elements of the same dtype. An empty row
        gives an empty list, not a null.

    Raises:
        TypeError: If the data is traced, or Arrow lacks its dtype, such as bfloat16 or complex64.
        ModuleNotFoundError: If `pyarrow` is not installed.

    Example:
        >>> Ragged.from_rows([[1, 2], [], [3]], capacity=8).to_arrow().to_pylist()
        [[1, 2], [], [3]]
    """
    pa = columns.require("pyarrow", "arrow", "to_arrow")
    return _as_arrow(pa, columns.to_host(self, "to_arrow", "biuf", fields))


def arrow_c_array(self: Ragged, requested_schema: Any = None) -> tuple[Any, Any]:
    """Arrow's PyCapsule interface, through which `pa.array(r)` and `pl.Series(r)` read the rows."""
    return to_arrow(self).__arrow_c_array__(requested_schema)
