"""`fields=` and `missing=`, in `from_arrow` and `from_awkward`."""

import datetime

import awkward as ak
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from ragged import Ragged

ROWS = [[1, None, 3], [], [None], [4]]
ARROW = pa.array(ROWS)


def read(data, **options):
    reader = Ragged.from_awkward if isinstance(data, ak.Array) else Ragged.from_arrow
    return reader(data, **options)


def in_rows(elements):
    return pa.ListArray.from_arrays([0, 3, 3, 4, 5], elements)


def both(array):
    return [array, ak.from_arrow(array)]


def times(unit):
    return [np.array(["NaT" if x is None else x for x in row], f"m8[{unit}]") for row in ROWS]


SOURCES = {
    "chunked": pa.chunked_array([ARROW[:1], ARROW[1:1], ARROW[1:]]),
    "sliced": pa.array([[None, 9], *ROWS, [None]])[1:5],
    "view": pa.array(ROWS, pa.large_list_view(pa.int8())),
    "float16": in_rows(ARROW.values.cast(pa.float16())),
    "dictionary": in_rows(ARROW.values.dictionary_encode()),
    "null in the dictionary": in_rows(ARROW.values.dictionary_encode("encode")),
    "huge under the null": in_rows(pa.array([1, 2**60, 3, 2**60, 4], mask=np.arange(5) % 2 == 1)),
    "dates": pa.array(ROWS, pa.list_(pa.date32())),
    "timestamps": pa.array(ROWS, pa.list_(pa.timestamp("ms", "UTC"))),
    "polars": pl.Series(ROWS),
    "pandas": pd.Series(ROWS),
    "pandas NA": pd.Series([[pd.NA if x is None else x for x in row] for row in ROWS]),
    "pandas nullable rows": pd.Series([pd.array(row, "Int64") for row in ROWS]),
    "pandas on Arrow": pd.Series(ROWS, dtype=pd.ArrowDtype(ARROW.type)),
    "pandas seconds": pd.Series(times("s")),
    "pandas days": pd.Series(times("D")),
    "awkward": ak.Array(ROWS),
    "awkward bit mask": ak.from_arrow(ARROW),
    "awkward byte mask": (x := ak.fill_none(ak.Array(ROWS), 0)).mask[x > 0],
    "awkward NaT": ak.unflatten(np.concatenate(times("s")), [3, 0, 1, 1]),
}


@pytest.mark.parametrize("name", SOURCES)
def test_a_null_element_is_replaced_dropped_or_reported(name):
    assert read(SOURCES[name], missing=7).to_list() == [[1, 7, 3], [], [7], [4]]
    dropped = read(SOURCES[name], missing="drop")
    assert dropped.to_list() == [[1, 3], [], [], [4]] and dropped.capacity == 3
    with pytest.raises(ValueError, match=r"(?s)null element in row 0.*missing='drop'"):
        read(SOURCES[name])


def test_nat_in_a_pandas_list_is_a_null():
    series = pd.Series([[datetime.timedelta(seconds=1), pd.NaT]])
    assert read(series, missing=0).to_list() == [[10**6, 0]]


@pytest.mark.parametrize("data", both(pa.array([[None], [], [None, None]])))
def test_a_column_of_nothing_but_nulls(data):
    assert read(data, missing=0.5).to_list() == [[0.5], [], [0.5, 0.5]]
    assert read(data, missing="drop").to_list() == [[], [], []]


def test_large_integers_beside_a_null_stay_exact(x64):
    for data in both(pa.array([[2**62 + 1, None]])):
        assert read(data, missing=-(2**62) - 1).to_list() == [[2**62 + 1, -(2**62) - 1]]


@pytest.mark.parametrize(
    ("kind", "missing", "error"),
    [
        (pa.int32(), np.nan, ValueError),
        (pa.int32(), 0.5, ValueError),
        (pa.uint8(), -1, OverflowError),
        (pa.bool_(), 2, ValueError),
        (pa.bool_(), np.nan, ValueError),
        (pa.float32(), 2**24 + 1, ValueError),
        (pa.timestamp("s"), np.nan, ValueError),
    ],
)
def test_a_number_that_the_column_cannot_hold_is_refused(kind, missing, error):
    with pytest.raises(error, match=r"(?s)missing holds.*nulls of data\['x'\]"):
        read(pa.table({"x": pa.array([[None]], pa.list_(kind))}), missing=missing)


@pytest.mark.parametrize("missing", ["empty", None, [0, 1], {}])
def test_a_bad_option_is_refused_even_if_nothing_is_null(missing, unchecked_types):
    with pytest.raises(ValueError, match="missing must be"):
        read(pa.array([[1]]), missing=missing)


COLUMNS = {"id": ["a", "b"], "n": [[1, 2, 3], [4]], "x": [[0.5, None, 1.5], [2.5]]}
COLUMNS["flag"] = [[True, False, False], [None]]
TABLES = [
    pa.table(COLUMNS),
    pa.table(COLUMNS).to_struct_array(),
    pl.DataFrame(COLUMNS).with_columns(wide=pl.Series([1, 2], dtype=pl.Int128)),
    pd.DataFrame(COLUMNS | {"junk": [object(), 1]}, index=[7, 3]),
    ak.Array(COLUMNS),
]


@pytest.mark.parametrize("table", TABLES, ids=lambda table: type(table).__module__)
def test_columns_of_a_table(table):
    with pytest.raises(TypeError, match="fields="):
        read(table, missing=0)
    r = read(table, fields=["x", "n", "flag"], missing="drop")
    assert r["n"].to_list() == [[1, 3], []] and r["flag"].to_list() == [[True, False], []]
    r = read(table, fields=["x", "n"], missing=np.nan)
    assert r["n"].dtype.kind == "i" and np.isnan(r["x"].to_list()[0][1])
    r = read(table, fields=["x", "flag"], missing={"x": 9, "flag": "drop"})
    assert r["x"].to_list() == [[0.5, 9, 1.5], []]
    with pytest.raises(ValueError, match=r"\['flag'\] has a null element in row 1"):
        read(table, fields=["x", "flag"], missing={"x": 9})
    with pytest.raises(KeyError, match="missing names 'y'"):
        read(table, fields=["x"], missing={"y": 9})


STRUCTS = [[{"a": 1, "s": "x", "b": None}, None], [{"a": 2, "s": None, "b": 3}]]


@pytest.mark.parametrize(
    "data",
    [
        *both(pa.array(STRUCTS)),
        pa.array([[None], *STRUCTS])[1:],
        pl.from_arrow(pa.array(STRUCTS)),
        pd.Series([[{"a": 1, "s": "x", "b": pd.NA}, pd.NA], [{"a": 2, "s": 5, "b": 3}]]),
    ],
    ids=lambda data: type(data).__module__,
)
def test_fields_of_structs_inside_the_lists(data):
    filled = [{"a": [1, 0], "b": [0, 0]}, {"a": [2], "b": [3]}]
    assert read(data, fields=("b", "a"), missing=0).to_list() == filled
    assert read(data, fields=["a", "b"], missing="drop")["a"].to_list() == [[], [2]]
    assert read(data, fields=["a"], missing="drop").to_list() == [{"a": [1]}, {"a": [2]}]


def test_the_values_of_a_map_with_string_keys():
    maps = pa.array([[("a", 1), ("b", None)], None], pa.map_(pa.string(), pa.int32()))
    assert read(maps, fields=["value"], missing=5, nulls="empty")["value"].to_list() == [[1, 5], []]


def test_nulls_in_and_of_fixed_size_lists():
    kind = pa.list_(pa.list_(pa.int32(), 2))
    for data in both(pa.array([[[None, 0]], [[1, None], None], [[2, 3]]], kind)):
        assert read(data[1:], missing=9).to_list() == [[[1, 9], [9, 9]], [[2, 3]]]
        assert read(data[1:], missing="drop").to_list() == [[], [[2, 3]]]
    no_numbers = pa.array([[[], None]], pa.list_(pa.list_(pa.int32(), 0)))
    assert read(no_numbers, missing="drop").lengths.tolist() == [1]


def test_nulls_in_a_permuted_tensor():
    kind = pa.fixed_shape_tensor(pa.int32(), [2, 2], permutation=[1, 0])
    tensors = kind.wrap_array(pa.array([[1, None, 3, 4], None], kind.storage_type))
    r = read(pa.ListArray.from_arrays([0, 2], tensors), missing=0)
    assert r.to_list() == [[[[1, 3], [0, 4]], [[0, 0], [0, 0]]]]


def test_fields_of_a_column_with_no_elements():
    for data in (pd.Series([[], []]), ak.Array([[], []])):
        assert read(data, fields=["a"])["a"].to_list() == [[], []]
    assert read(pa.chunked_array([], pa.array(STRUCTS).type), fields=["a"])["a"].to_list() == []


@pytest.mark.parametrize(
    ("rows", "fields", "error", "message"),
    [
        (STRUCTS, ["c"], KeyError, "no field 'c'.*'a'"),
        (STRUCTS, "a", TypeError, "a list of names"),
        (STRUCTS, [], ValueError, "at least one"),
        (STRUCTS, ["a", "a"], ValueError, "a name of its own"),
        (ROWS, ["a"], TypeError, "not a record"),
    ],
)
def test_bad_fields_are_refused(rows, fields, error, message):
    for data in both(pa.array(rows)):
        with pytest.raises(error, match=message):
            read(data, fields=fields)


def test_missing_names_the_fields_of_a_tuple():
    pairs = ak.Array([[(1, None), (2, 3)]])
    assert Ragged.from_awkward(pairs, missing={"1": 9}).to_list() == [([1, 2], [9, 3])]
