"""Turns a column of NumPy, pandas, Polars or Arrow into ranks: integers that sort as it does."""

import itertools
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Integer, Shaped

from .._core.host_data import arrow_inside, has_missing, library_of, to_numpy
from .host_sort import Integers, dense_ranks, drop_repeats, ranks_of_repeats

# Arrow's `take` does not support the view types, so they are cast to these.
_VIEWS = {"string_view": "large_string", "binary_view": "large_binary"}


class Ranks(NamedTuple):
    """Equal values have equal ranks. A missing value has the rank `missing`, above all others."""

    ranks: Integer[np.ndarray, " size"]
    missing: int | None = None


def _without_views(column: Any) -> Any:
    pa, kind = sys.modules["pyarrow"], column.type
    if pa.types.is_dictionary(kind) and (plain := _VIEWS.get(str(kind.value_type))):
        return column.cast(pa.dictionary(kind.index_type, plain, kind.ordered))
    return column.cast(_VIEWS[str(kind)]) if str(kind) in _VIEWS else column


def as_column(x: Any) -> Any:
    """A column of pandas, Polars or Arrow, or else a NumPy array."""
    if library_of(x := arrow_inside(x)) == "pyarrow":
        return _without_views(x)
    if library_of(x):
        return x
    if not isinstance(x, list):
        return np.asanyarray(x)
    # NumPy would turn [1, "a"] into strings, and [2**63 + 1, -1] into floats.
    objects, types = np.array(x, object), set(map(type, x))
    if all(issubclass(t, int | np.integer) for t in types):
        array = np.asarray(x)
        return objects if array.dtype.kind == "f" else array
    alike = objects.ndim == 1 and len(types) == 1 and not isinstance(x[0], Sequence)
    return np.asarray(x) if alike else objects


def values_at(column: Any, places: Integers) -> Shaped[np.ndarray, " size"]:
    column = as_column(column)
    if library_of(column) != "polars":
        return to_numpy(column.take(places))
    values = column.gather(places)
    return np.array(values.to_list(), object) if "Int128" in str(values.dtype) else to_numpy(values)


def _by_codes(codes: Integers, distinct: Ranks) -> Ranks:
    """The ranks of a column that is given as `codes`, which index its `distinct` values.

    A code of -1 stands for a missing value.
    """
    missing = len(distinct.ranks)
    table = dense_ranks(distinct.ranks)
    table[distinct.ranks == distinct.missing] = missing
    return Ranks(np.append(table, np.int32(missing))[codes], missing)


def _is_null(item: Any) -> bool:
    """None, or a value that is not equal to itself: NaN, NaT and pd.NA."""
    same = item == item
    return item is None or not (same is True or same is np.True_)


def _of_objects(x: Shaped[np.ndarray, " size"], name: str) -> Ranks:
    items = x.tolist()
    try:
        ascending = sorted(itertools.filterfalse(_is_null, set(items)))
    except TypeError as error:
        raise TypeError(
            f"{name} holds values that cannot be sorted: {error}.\n"
            "Convert them to one type, such as strings or integers."
        ) from None
    ranks, missing = dict(zip(ascending, itertools.count())), len(ascending)
    found = map(ranks.get, items, itertools.repeat(missing))
    return Ranks(np.fromiter(found, np.int32, len(items)), missing)


def _of_many_objects(x: Shaped[np.ndarray, " size"], name: str) -> Ranks:
    """Like `_of_objects`, but quicker if most values repeat."""
    try:
        codes, places = drop_repeats(x, np.fromiter(map(hash, x), np.int64, len(x)))
    except TypeError:  # pd.NA cannot say whether it equals anything.
        return _of_objects(x, name)
    return _by_codes(codes, _of_objects(x[places], name))


def _of_floats(x: Shaped[np.ndarray, " size"]) -> Ranks:
    """A float's bits sort as its magnitude does, so the rank is those bits with its sign."""
    bits = x.astype(f"f{max(x.itemsize, 4)}")
    bits = bits.view(f"i{bits.itemsize}")
    highest = int(np.iinfo(bits.dtype).max)
    ranks = (bits & highest) * np.sign(bits)
    ranks[np.isnan(x)] = highest
    return Ranks(ranks, highest)


def _of_numpy(x: Shaped[np.ndarray, " size"], name: str) -> Ranks:
    if np.ma.is_masked(x):
        mask = np.ma.getmaskarray(x)
        codes = np.where(mask, -1, np.cumsum(~mask) - 1)
        return _by_codes(codes, _of_numpy(np.asarray(x)[~mask], name))
    x = np.asarray(x)
    if x.dtype.kind in "iub":
        return Ranks(x.astype(np.uint8) if x.dtype == bool else x)
    if x.dtype.kind in "mM":  # NaT is the lowest int64, so subtracting 1 makes it the highest.
        return Ranks(x.astype(np.int64) - 1, 2**63 - 1)
    if x.dtype.kind in "SU":
        return Ranks(ranks_of_repeats(x))
    if jnp.issubdtype(x.dtype, jnp.floating) and x.itemsize <= 8:
        return _of_floats(x)
    return _of_many_objects(x.astype(object, copy=False), name)


def _of_pandas(column: Any, name: str) -> Ranks:
    if column.dtype.name == "category":
        codes = getattr(column, "array", column).codes
        return _by_codes(codes, Ranks(np.arange(len(column.dtype.categories))))
    if not isinstance(column.dtype, np.dtype) and (column.dtype.kind == "O" or has_missing(column)):
        codes, distinct = column.factorize()
        return _by_codes(codes, _of_objects(np.asarray(distinct, object), name))
    return _of_numpy(to_numpy(column), name)


def _of_polars(column: Any, name: str) -> Ranks:
    import polars as pl

    kind = column.dtype
    if kind.is_float() or kind in (pl.Date, pl.Datetime, pl.Duration, pl.Time, pl.Object):
        return _of_numpy(to_numpy(column), name)  # A null becomes NaN, NaT or None.
    if kind.is_integer() and kind not in (pl.Int128, pl.UInt128) and not column.has_nulls():
        return Ranks(to_numpy(column))
    # Polars compares a null with nothing, so nulls get their code afterwards.
    present = to_numpy(column.is_not_null())
    values, codes = column.drop_nulls(), np.full(len(column), -1, np.int32)
    codes[present], places = drop_repeats(values, to_numpy(values.hash()), pl.Series.gather)
    return _by_codes(codes, Ranks(to_numpy(values.gather(places).rank("dense"))))


def _of_arrow(column: Any, name: str) -> Ranks:
    import pyarrow as pa

    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):  # Such as a UUID.
        return _of_arrow(column.cast(kind.storage_type), name)
    if pa.types.is_integer(kind) and not column.null_count:
        return Ranks(to_numpy(column))
    if pa.types.is_floating(kind) or pa.types.is_temporal(kind):
        return _of_numpy(to_numpy(column), name)  # A null becomes NaN or NaT.
    encoded = column.dictionary_encode()
    encoded = encoded.combine_chunks() if isinstance(encoded, pa.ChunkedArray) else encoded
    codes, distinct = to_numpy(encoded.indices.cast("int32").fill_null(-1)), encoded.dictionary
    # The order of a dictionary means nothing, unless its type says so.
    if encoded.type.ordered:
        places = np.ma.array(np.arange(len(distinct)), mask=to_numpy(distinct.is_null()))
        return _by_codes(codes, _of_numpy(places, name))
    if pa.types.is_dictionary(kind):
        return _by_codes(codes, _of_arrow(distinct, name))
    return _by_codes(codes, _of_objects(np.asarray(distinct, object), name))


def ranks_of(column: Any, name: str) -> Ranks:
    """The ranks of a concrete column with one axis."""
    if len(column := as_column(column)) == 0:
        return Ranks(np.zeros(0, np.int32))
    readers = {"pandas": _of_pandas, "polars": _of_polars, "pyarrow": _of_arrow, None: _of_numpy}
    return readers[library_of(column)](column, name)
