"""Reading columns of NumPy, pandas, Polars and Arrow.

`np.asarray` alone would lose their nulls and times, and would not say why a column is not numbers.
"""

import datetime
import re
import sys
from collections.abc import Sized
from typing import Any

import jax
import numpy as np

from .convert import convert

PYTHON_SCALARS = (bool, int, float, complex)


def library_of(x: Any) -> str | None:
    """The name of the data frame library that `x` comes from, if any."""
    packages = (cls.__module__.partition(".")[0] for cls in type(x).__mro__)
    return next((name for name in packages if name in ("pandas", "polars", "pyarrow")), None)


def has_axes(x: Any) -> bool:
    """Whether `x` is an array or a column, and not a scalar. Polars and Arrow have no `ndim`."""
    is_column = library_of(x) and hasattr(x, "to_numpy") and isinstance(x, Sized)
    return bool(is_column or getattr(x, "ndim", 0))


def is_frame(x: Any) -> bool:
    return library_of(x) is not None and len(getattr(x, "shape", ())) == 2


def columns_of_frame(frame: Any, name: str) -> dict[str, Any]:
    if library_of(frame) == "pyarrow":
        # Skip an unnamed index that pandas has stored. A named one stays, as it may be a key.
        names = [key for key in frame.column_names if not re.fullmatch(r"__index_level_\d+__", key)]
    else:
        names = list(frame.columns)
    if len(set(map(str, names))) < len(names):
        raise ValueError(f"{name} has two columns of the same name, among {names}.\nRename one.")
    return {str(key): frame[key] for key in names}


def _type_name(column: Any) -> str:
    """The column's type in lower case. For a Polars Array or an Arrow dictionary, the values' type
    comes first.
    """
    if not (library := library_of(column)):
        return ""
    name = str(getattr(column, "type" if library == "pyarrow" else "dtype", "")).lower()
    return re.sub(r"^(array\(|dictionary<values=)", "", name)


def holds_floats(column: Any) -> bool:
    return _type_name(column).startswith(("float", "double", "halffloat"))


def refuse_struct(column: Any, name: str) -> None:
    """Refuses a column of structs, whose fields NumPy would give one dtype and no nulls."""
    if _type_name(column).startswith("struct"):
        raise TypeError(
            f"{name} is a column of structs, but each field must be a column of its own.\n"
            "Make a table of the fields first, with column.struct.unnest() in Polars or "
            "pa.Table.from_struct_array(column) in Arrow."
        )


def arrow_inside(x: Any) -> Any:
    """The Arrow array behind a column of pandas that has an Arrow dtype, or else `x`."""
    if hasattr(getattr(x, "dtype", None), "pyarrow_dtype"):
        return getattr(x, "array", x).__arrow_array__()
    return x


def _since_midnight(x: Any) -> Any:
    """Times of day as durations. As Python objects they would lose their nanoseconds."""
    if library_of(x) == "polars" and str(getattr(x, "dtype", None)) == "Time":
        return x.cast(sys.modules["polars"].Duration("ns"))
    if library_of(column := arrow_inside(x)) == "pyarrow" and hasattr(column, "null_count"):
        pa, kind = sys.modules["pyarrow"], column.type
        if pa.types.is_time(kind):
            return column.cast(f"int{kind.bit_width}").cast("int64").cast(pa.duration(kind.unit))
    return x


def _decoded_type(x: Any) -> Any:
    """The type of the values of an Arrow dictionary, or else None."""
    kind: Any = getattr(arrow_inside(x), "type", None)
    return kind.value_type if hasattr(kind, "index_type") else None


def to_numpy(x: Any) -> np.ndarray:
    """Like `np.asarray`, but dates and times from any library become NumPy's, and not objects.

    Times with a zone come in UTC. A time of day becomes the duration since midnight.
    """
    # Decode a dictionary first. If it held a null, even an unused one, NumPy would get floats.
    if value_type := _decoded_type(x):
        x = arrow_inside(x).cast(value_type)
    x = _since_midnight(x)
    dtype: Any = getattr(x, "dtype", None)
    if library_of(x) == "polars" and str(dtype) == "String":
        return x.to_numpy()  # NumPy would give each string the size of the longest.
    dtype = getattr(dtype, "categories", x).dtype if hasattr(dtype, "ordered") else dtype
    if hasattr(dtype, "tz"):
        return np.asarray(x, dtype.base)
    array = np.asarray(arrow_inside(x) if getattr(dtype, "kind", None) in ("m", "M") else x)
    dates = (
        array.dtype == object and array.size and all(type(y) is datetime.date for y in array.flat)
    )
    return array.astype("datetime64[D]") if dates else array


def _loses_pandas_nulls(column: Any) -> bool:
    """Whether NumPy would turn integers with a null into floats. A null float is NaN already."""
    dtype = getattr(column.dtype, "categories", column).dtype
    return dtype.kind in "iub" and bool(np.any(column.isna()))


def has_missing(x: Any) -> bool:
    """Whether `np.asarray` would drop a mask, or turn a null of another library into NaN."""
    if isinstance(x, list | tuple):
        plain = {*PYTHON_SCALARS, np.ndarray}.issuperset(map(type, x))
        return not plain and any(map(has_missing, x))
    if isinstance(x, np.ndarray | np.generic):
        return isinstance(x, np.ma.MaskedArray) and not x.dtype.names and np.ma.is_masked(x)
    if hasattr(type(x), "isna"):  # pandas
        columns = [column for _, column in x.items()] if x.ndim == 2 else [x]
        return any(map(_loses_pandas_nulls, columns))
    if hasattr(type(x), "itercolumns"):  # A table of Arrow.
        return any(c.null_count and _holds_integers(c.drop_null()) for c in x.itercolumns())
    if hasattr(type(x), "iter_columns"):  # A table of Polars.
        return any(c.null_count() and _holds_integers(c.drop_nulls()) for c in x.iter_columns())
    if hasattr(type(x), "chunks") and _decoded_type(x):
        return any(map(has_missing, x.chunks))
    if hasattr(type(x), "dictionary_decode"):  # Arrow may keep the null in the dictionary.
        return has_missing(x.dictionary_decode())
    if hasattr(getattr(x, "dtype", None), "inner") and hasattr(x.dtype, "size"):
        return bool(len(x) and x.dtype.size) and has_missing(x.explode())  # A Polars Array.
    nulls = getattr(x, "null_count", 0)
    nulls = nulls() if callable(nulls) else nulls
    return (isinstance(nulls, int) and nulls > 0) or np.ma.is_masked(x)


def _holds_integers(column: Any) -> bool:
    return np.asarray(column).dtype.kind in "iub"


def is_arrow_bool8(x: Any) -> bool:
    kind = getattr(getattr(x, "dtype", None), "pyarrow_dtype", getattr(x, "type", None))
    return getattr(kind, "extension_name", None) == "arrow.bool8"


def holds_strings(array: np.ndarray) -> bool:
    items = array.flat if array.dtype == object else ()
    return array.dtype.kind in "SUT" or any(isinstance(x, str | bytes) for x in items)


def not_numbers(array: np.ndarray, name: str) -> Exception:
    """The error for an array whose dtype JAX does not have."""
    if holds_strings(array):
        return TypeError(
            f"{name} is or holds a string, but JAX arrays hold numbers only.\n"
            "Encode strings as integers first, or leave that column out."
        )
    items = array.ravel().tolist() if array.dtype == object else []
    pandas = sys.modules.get("pandas")
    nulls = {"None": None} | ({"pd.NA": pandas.NA, "pd.NaT": pandas.NaT} if pandas else {})
    for called, null in nulls.items():
        if any(x is null for x in items):
            return TypeError(
                f"{name} is or holds {called}, a null, and a Ragged has no missing values.\n"
                "Use [] for an empty row, and drop a missing element or replace it with NaN."
            )
    if any(isinstance(x, int) and x.bit_length() > 63 for x in items):
        return OverflowError(f"{name} holds an integer beyond 64 bits. Convert it to a float.")
    others = [type(x).__name__ for x in items if not isinstance(x, (*PYTHON_SCALARS, np.number))]
    if items and not others:
        return TypeError(
            f"{name} must hold numbers of one dtype, but its dtype is object.\n"
            "Convert it with .astype(float) or .astype(int)."
        )
    return TypeError(
        f"{name} must hold numbers, but it holds {others[0] if others else array.dtype}.\n"
        "Pass an array of numbers, or for a record one such array for each field."
    )


def is_time(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind in "mM"


def count_time(x: np.ndarray, name: str) -> np.ndarray:
    """Dates, times or durations as integers in their own unit."""
    if np.isnat(x).any():
        raise ValueError(
            f"{name} holds NaT, a null, and a Ragged has no missing values.\n"
            "Drop such elements first, or replace them with a time."
        )
    advice = (
        f"It counts time in the unit {np.datetime_data(x.dtype)[0]!r}. Subtract an origin first, "
        "and choose a coarser unit if that is not enough. For whole seconds, use "
        "(t - t.min()) // pd.Timedelta(seconds=1) in pandas, or (t - t.min()).dt.total_seconds() "
        "in Polars. Or enable x64, with jax_enable_x64."
    )
    counts = x.astype(np.int64)
    return np.asarray(convert(counts, jax.dtypes.canonicalize_dtype(np.int64), name, advice))
