"""Columns from every library give what clean NumPy arrays give."""

import datetime
import decimal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import ragged
from ragged import Ragged

PICKS = [3, 0, 4, 3, 1, 2, 0, 3, 5, 1, 4, 0]
# Each list ascends. Neighbours differ by less than a float, or another encoding, would notice.
CLEAN = {
    "strings": np.array(["", "Z", "a", "é", "\uffff", "😀"]),
    "bytes": np.array([b"", b"A", b"a", b"ab", b"\x80", b"\xff"]),
    "int8": np.int8([-128, -1, 0, 1, 2, 127]),
    "int64": np.int64([-(2**63), -1, 2**53, 2**53 + 1, 2**63 - 2, 2**63 - 1]),
    "uint64": np.uint64([0, 1, 2**63, 2**63 + 1, 2**64 - 2, 2**64 - 1]),
    "float64": np.array([-np.inf, -1e-320, 0, 1, 1 + 2e-16, np.inf]),
    "float32": np.float32([-np.inf, -2, -1, 0, 1e-44, 3]),
    "bool": np.array([False, False, False, True, True, True]),
    "times": np.int64([-5, 0, 2**60, 2**60 + 1, 2**60 + 2, 2**61]).view("M8[ns]"),
    "dates": np.int64([-400, -1, 0, 1, 19_000, 19_001]).view("M8[D]"),
    "durations": np.int64([-5, 0, 2**60, 2**60 + 1, 2**60 + 2, 2**61]).view("m8[ns]"),
}
NUMBERS = ["int8", "int64", "uint64", "float64", "float32", "bool"]


def shuffled(x):
    return pd.Series(x).set_axis(np.random.default_rng(0).permutation(len(x)))


def chunked(x):
    return pa.chunked_array([x[:5], x[:0], x[5:]])


def sliced(x):
    return pa.concat_arrays([x[3:], x, x[:2]])[len(x[3:]) :][: len(x)]


def arrow_backed(x):
    return shuffled(pd.arrays.ArrowExtensionArray(chunked(x)))


def zoned(x):
    return shuffled(x).dt.tz_localize("UTC").dt.tz_convert("America/New_York")


def categorical(x, ordered=False):
    return shuffled(pd.Categorical(x, ordered=ordered))


# A function of the clean array, and the kinds of data that it takes.
FORMS = {
    "NumPy": (np.copy, CLEAN),
    "NumPy, strided": (lambda x: np.repeat(x, 2)[::2], CLEAN),
    "NumPy, swapped bytes": (lambda x: x.astype(x.dtype.newbyteorder()), CLEAN),
    "NumPy, masked": (np.ma.array, CLEAN),
    "NumPy, objects": (lambda x: x.astype(object), ["strings", "bytes", *NUMBERS]),
    "NumPy, StringDType": (lambda x: x.astype("T"), ["strings"]),
    "list": (np.ndarray.tolist, ["strings", "bytes", *NUMBERS]),
    "list of NumPy scalars": (list, CLEAN),
    "JAX": (jnp.asarray, ["int8", "float32", "bool"]),
    "pandas": (shuffled, CLEAN),
    "pandas, objects": (lambda x: shuffled(x).astype(object), ["strings", *NUMBERS]),
    "pandas, Python strings": (lambda x: shuffled(x).astype("string[python]"), ["strings"]),
    "pandas, Python dates": (lambda x: shuffled(x.astype(object)), ["dates"]),
    "pandas, Index": (pd.Index, CLEAN.keys() - {"bytes"}),
    "pandas, nullable": (lambda x: shuffled(pd.array(x)), ["strings", *NUMBERS]),
    "pandas, bare array": (pd.array, ["strings", "times", *NUMBERS]),
    "pandas, categories": (categorical, ["strings", "int64", "uint64", "times"]),
    "pandas, Categorical": (lambda x: pd.Categorical(x, ordered=True), ["strings", "int64"]),
    "pandas, zone": (zoned, ["times"]),
    "pandas, zone and categories": (lambda x: zoned(x).astype("category"), ["times"]),
    "pandas, Arrow": (lambda x: arrow_backed(pa.array(x)), CLEAN),
    "pandas, Arrow and zone": (lambda x: arrow_backed(pa.array(zoned(x))), ["times"]),
    "pandas, dictionary": (lambda x: arrow_backed(pa.array(x).dictionary_encode()), ["strings"]),
    "Polars": (pl.Series, CLEAN),
    "Polars, chunked": (lambda x: pl.Series(x[:5]).append(pl.Series(x[5:])), CLEAN),
    "Polars, Categorical": (lambda x: pl.Series(x).cast(pl.Categorical), ["strings"]),
    "Polars, Enum": (lambda x: pl.Series(x).cast(pl.Enum(CLEAN["strings"])), ["strings"]),
    "Polars, zone": (lambda x: pl.Series(zoned(x)), ["times"]),
    "Arrow": (pa.array, CLEAN),
    "Arrow, chunked": (lambda x: chunked(pa.array(x)), CLEAN),
    "Arrow, sliced": (lambda x: sliced(pa.array(x)), CLEAN),
    "Arrow, dictionary": (lambda x: sliced(pa.array(x).dictionary_encode()), CLEAN),
    "Arrow, dictionaries": (
        lambda x: pa.chunked_array([pa.array(y).dictionary_encode() for y in (x[:5], x[5:])]),
        ["strings", "int64", "times"],
    ),
    "Arrow, large_string": (lambda x: pa.array(x).cast(pa.large_string()), ["strings"]),
    "Arrow, string_view": (lambda x: chunked(pa.array(x).cast(pa.string_view())), ["strings"]),
    "Arrow, from Polars categories": (
        lambda x: pa.chunked_array(pl.Series(x).cast(pl.Categorical)),
        ["strings"],
    ),
    "Arrow, zone": (lambda x: pa.array(zoned(x)), ["times"]),
}


def forms(*kinds):
    """Outside the sweep, each form gets only the kinds of data that most often go wrong."""
    cases = [
        pytest.param(
            form, kind, marks=[] if kind in ("strings", "uint64", "times") else pytest.mark.sweep
        )
        for form in FORMS
        for kind in kinds or CLEAN
        if kind in FORMS[form][1]
    ]
    return pytest.mark.parametrize(("form", "kind"), cases)


@forms()
def test_keys_and_sort_by(form, kind):
    clean = CLEAN[kind][PICKS]
    column, distinct = FORMS[form][0](clean), np.unique(clean)
    rows = [np.flatnonzero(clean == key).tolist() for key in distinct]
    order, labels = ragged.group_by(column)
    assert order.to_list() == rows and order.dtype == "int32"
    assert type(labels) is np.ndarray
    assert (labels.dtype.kind in "mM") == (clean.dtype.kind in "mM")
    assert_array_equal(labels, distinct)

    in_order = [[place for row in rows for place in row]]
    assert ragged.group_by([0] * 12, sort_by=column)[0].to_list() == in_order
    assert ragged.group_by([0] * 12, num_rows=1, sort_by=column)[0].to_list() == in_order


@pytest.mark.sweep
@forms()
def test_an_empty_column(form, kind):
    column = FORMS[form][0](CLEAN[kind][:0])
    order, labels = ragged.group_by(column, sort_by=column)
    assert (len(order), order.capacity, labels.shape) == (0, 0, (0,))
    assert ragged.group_by(column, num_rows=2)[0].to_list() == [[], []]


@forms("int8", "float32", "bool", "times", "dates", "durations")
def test_take(form, kind):
    clean = CLEAN[kind][PICKS]
    if kind in ("times", "durations"):  # These counts must fit in int32.
        clean = (clean.view("int64") % 1000).view(clean.dtype)
    column = FORMS[form][0](clean)
    indices = Ragged.from_rows([[4, 0, 4], [], [11]])
    if "objects" in form:
        with pytest.raises(TypeError, match="dtype is object"):
            ragged.take(column, indices)
        return
    if kind == "dates" and form in ("pandas", "pandas, Index"):
        clean = clean.astype("M8[s]")  # pandas has no coarser unit.
    numbers = clean.view("int64") if clean.dtype.kind in "mM" else clean
    expected = [numbers[[4, 0, 4]].tolist(), [], numbers[[11]].tolist()]
    assert ragged.take(column, indices).to_list() == expected


OWN_ORDER = ["low", "unused", "mid", "high"]
LEVELS = ["high", "low", "mid", "low"]


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical(LEVELS, OWN_ORDER),
        shuffled(pd.Categorical(LEVELS, OWN_ORDER, ordered=True)),
        pd.CategoricalIndex(LEVELS, OWN_ORDER),
        pl.Series(LEVELS, dtype=pl.Enum(OWN_ORDER)),
        pa.chunked_array(pl.Series(LEVELS, dtype=pl.Enum(OWN_ORDER))),
        pa.array(pd.Categorical(LEVELS, OWN_ORDER, ordered=True)),
    ],
    ids=lambda column: type(column).__name__,
)
def test_categories_keep_their_own_order_and_unused_ones_get_no_row(column):
    order, labels = ragged.group_by(column)
    assert order.to_list() == [[1, 3], [2], [0]] and labels.tolist() == ["low", "mid", "high"]
    assert ragged.group_by([0] * 4, sort_by=column)[0].to_list() == [[1, 3, 2, 0]]


BIG, DAY = 2**62, datetime.date(2020, 1, 1)
# The second and the fourth value are missing, and the third is lower than the first.
GAPS = {
    "strings": ["b", None, "a", None],
    "ids": [BIG + 1, None, BIG, None],
    "floats": [np.inf, None, 1.0, np.nan],
    "bools": [True, None, False, None],
    "dates": [DAY.replace(day=2), None, DAY, None],
    "decimals": [decimal.Decimal("1.000000000000000000001"), None, decimal.Decimal(1), None],
}
LIBRARIES = {
    "list": list,
    "pandas": pd.array,
    "pandas, Arrow": lambda x: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(x))),
    "Polars": pl.Series,
    "Arrow": lambda x: pa.chunked_array([x]),
    "Arrow, dictionary": lambda x: pa.array(x).dictionary_encode(),
    "Arrow, null in a dictionary": lambda x: pa.array(x).dictionary_encode(null_encoding="encode"),
}
WITH_GAPS = {
    f"{kind}, {name}": f(x) for kind, x in GAPS.items() for name, f in LIBRARIES.items()
} | {
    "NaN": np.array([np.inf, np.nan, 1, -np.nan]),
    "NaN among strings": ["b", np.nan, "a", float("nan")],
    "NaT": np.array([2, "NaT", 1, "NaT"], "M8[ns]"),
    "NaT, zone": zoned(np.array([2, "NaT", 1, "NaT"], "M8[ns]")),
    "pd.NA and pd.NaT": np.array(["b", pd.NA, "a", pd.NaT], object),
    "masked": np.ma.array([2, 0, 1, -1], mask=[0, 1, 0, 1]),
    "StringDType": np.array(GAPS["strings"], np.dtypes.StringDType(na_object=None)),
    "categories": pd.Categorical(GAPS["strings"]),
    "Enum": pl.Series(GAPS["strings"], dtype=pl.Enum(["a", "b"])),
    "Polars categories": pl.Series(GAPS["strings"], dtype=pl.Categorical),
    "Polars times of day": pl.Series([2, None, 1, None]).cast(pl.Time),
    "Arrow times of day": pa.array([2, None, 1, None], pa.time64("ns")),
    "UUIDs": pa.array([b"b" * 16, None, b"a" * 16, None], pa.uuid()),
    "Int128": pl.Series([2**100 + 1, None, 2**100, None], dtype=pl.Int128),
}


@pytest.mark.parametrize("name", WITH_GAPS)
def test_a_missing_key_raises_and_a_missing_sort_by_comes_last(name):
    column = WITH_GAPS[name]
    for num_rows in (None, 3):
        with pytest.raises(ValueError, match="keys has a missing value at place 1"):
            ragged.group_by(column, num_rows=num_rows)
    assert ragged.group_by([0] * 4, sort_by=column)[0].to_list() == [[2, 0, 1, 3]]
    assert ragged.group_by([0] * 4, sort_by=(column, [0, 1, 0, 0]))[0].to_list() == [[2, 0, 3, 1]]


@pytest.mark.parametrize("kind", ["int64", "float64", "times", "strings"])
def test_a_host_sort_by_keeps_its_precision_beside_traced_keys(kind):
    column = shuffled(CLEAN[kind][PICKS])
    order = jax.jit(lambda keys: ragged.group_by(keys, num_rows=1, sort_by=column)[0])
    assert order(jnp.zeros(12, "int32")).to_list() == [np.argsort(PICKS, stable=True).tolist()]


@pytest.mark.parametrize(
    ("keys", "labels"),
    [
        ([2**63 + 1, -1, 2**63], [-1, 2**63, 2**63 + 1]),
        ([2**80 + 1, 0.5, 2**80], [0.5, 2**80, 2**80 + 1]),
        (["a\0", "", "a"], ["", "a", "a\0"]),
        (np.array(["a\0c", "a\0a", "a\0b"], "T"), ["a\0a", "a\0b", "a\0c"]),
        (jnp.array([2, -1, 1], "bfloat16"), [-1, 1, 2]),
        (pd.MultiIndex.from_arrays([["b", "a", "b"], [2, 9, 1]]), [("a", 9), ("b", 1), ("b", 2)]),
    ],
)
def test_no_conversion_merges_keys(keys, labels):
    order, found = ragged.group_by(keys)
    assert order.to_list() == [[1], [2], [0]] and found.tolist() == labels


def test_the_two_zeros_are_one_key():
    assert ragged.group_by(np.array([0.0, -0.0, 0.0]))[0].to_list() == [[0, 1, 2]]


FRAMES = pytest.mark.parametrize(
    "frame",
    [
        lambda x: pd.DataFrame(x).set_axis(np.arange(len(x["a"]))[::-1]),
        pl.DataFrame,
        pa.table,
        pa.record_batch,
    ],
    ids=["pandas", "Polars", "Arrow", "RecordBatch"],
)


@FRAMES
def test_a_frame_is_several_keys_or_a_record(frame):
    table = frame({"b": [2, 1, 2, 1], "a": [0.5, 4.0, 0.5, 3.0]})
    order, (b, a) = ragged.group_by(table)
    assert order.to_list() == [[3], [1], [0, 2]]
    assert (b.tolist(), a.tolist()) == ([1, 1, 2], [3, 4, 0.5])
    rows = ragged.take(table, order)
    assert rows["a"].to_list() == [[3], [4], [0.5, 0.5]]
    assert rows["b"].to_list() == [[1], [1], [2, 2]] and rows["b"].dtype.kind == "i"
    with pytest.raises(TypeError, match=r"table\['id'\] is or holds a string"):
        ragged.take(frame({"a": [1], "id": ["x"]}), order[:0])


@FRAMES
def test_an_empty_frame_makes_the_round_trip(frame):
    table = frame({"a": np.zeros(0), "id": np.zeros(0, "U1")})
    order, _ = ragged.group_by(table["id"], sort_by=table["a"])
    assert ragged.ungroup(ragged.take(table["a"], order).cumsum(), order).shape == (0,)


def test_a_result_becomes_a_column():
    data = {"id": ["b", "a", "b", "a"], "t": [4, 3, 2, 1], "y": [1.0, 10.0, 2.0, 20.0]}

    def running(df):
        order, _ = ragged.group_by(df["id"], sort_by=df["t"])
        return ragged.ungroup(ragged.take(df["y"], order).cumsum(), order)

    df = pd.DataFrame(data, index=[2, 0, 3, 1])
    df["c"] = running(df)
    assert df["c"].tolist() == [3, 30, 2, 20] and df["c"].dtype.kind == "f"
    df.loc[2, "c"] = 7  # The column is the frame's own, and so can be written to.
    df = pl.DataFrame(data)
    assert df.with_columns(c=np.asarray(running(df)))["c"].to_list() == [3, 30, 2, 20]


@pytest.mark.parametrize("column", [pd.array([1, None]), pl.Series([1, None]), pa.array([1, None])])
def test_take_refuses_a_null_integer(column):
    with pytest.raises(ValueError, match="one with nulls"):
        ragged.take(column, Ragged.from_rows([[0]]))


def test_take_refuses_what_32_bits_cannot_hold():
    indices = Ragged.from_rows([[0]])
    with jax.enable_x64(False):
        with pytest.raises(OverflowError, match="Subtract an origin"):
            ragged.take(zoned(CLEAN["times"]), indices)
        with pytest.raises(OverflowError, match="jax_enable_x64"):
            ragged.take(pl.Series(CLEAN["int64"]), indices)
    with pytest.raises(ValueError, match="holds NaT"):
        ragged.take(WITH_GAPS["NaT, zone"], indices)


def test_take_keeps_64_bits_with_x64(x64):
    indices = Ragged.from_rows([[3]])
    assert ragged.take(zoned(CLEAN["times"]), indices).to_list() == [[2**60 + 1]]
    assert ragged.take(pd.array(CLEAN["uint64"]), indices).to_list() == [[2**63 + 1]]


@pytest.mark.parametrize("column", [pd.Series, pl.Series, pa.array])
def test_columns_of_each_library_make_a_record_and_bound_a_slice(column):
    indices = Ragged.from_rows([[0, 2], [1]])
    both = ragged.take((column([1, 2, 3]), column([4, 5, 6])), indices)
    assert both.to_list() == [([1, 3], [4, 6]), ([2], [5])]
    assert indices[:, : column([1, 0])].to_list() == [[0], []]
    assert ragged.take(column([]), ragged.group_by(column([]))[0]).to_list() == []


@pytest.mark.parametrize("column", [pl.Series, pa.array])
def test_a_column_of_structs_is_refused(column):
    structs = column([{"id": 2**24 + 1, "w": 2.5}])
    with pytest.raises(TypeError, match=r"table\['s'\] is a column of structs"):
        ragged.take({"s": structs}, Ragged.from_rows([[0]]))
    with pytest.raises(TypeError, match="column of structs"):
        ragged.group_by(structs)


FRAMES = [pd.DataFrame, pl.DataFrame, pa.table]


@pytest.mark.parametrize("frame", FRAMES)
def test_a_frame_inside_a_record_keeps_the_dtype_of_each_column(frame):
    inner, index = frame({"id": [2**24 + 1], "w": [2.5]}), Ragged.from_rows([[0]])
    expected = {"id": [2**24 + 1], "w": [2.5]}
    assert ragged.take({"s": inner}, index).to_list() == [{"s": expected}]
    assert ragged.take((inner, inner), index).to_list() == [(expected, expected)]


def test_structs_inside_a_polars_array_are_refused():
    kind = pl.Array(pl.Struct({"id": pl.Int64, "w": pl.Float64}), 1)
    with pytest.raises(TypeError, match="column of structs"):
        ragged.take(pl.Series([[{"id": 2**24 + 1, "w": 2.5}]], dtype=kind), Ragged([0], [0, 1]))


def test_a_stored_index_without_a_name_is_no_column():
    table = pa.Table.from_pandas(pd.DataFrame({"k": [5, 6, 5]}, index=[2, 0, 1]))
    order, _ = ragged.group_by(table)
    assert ragged.take(table, order).to_list() == [{"k": [5, 5]}, {"k": [6]}]


def test_a_stored_index_with_a_name_is_a_column():
    frame = pd.DataFrame({"k": [5, 6, 5], "t": [9, 3, 2], "x": [0, 0, 0]})
    table = pa.Table.from_pandas(frame.set_index(["k", "t"]))
    order, _ = ragged.group_by(table.select(["k", "x"]), sort_by=table.select(["t"]))
    assert order.to_list() == [[2, 0], [1]]
    assert ragged.take(table, order)["t"].to_list() == [[2, 9], [3]]


@pytest.mark.parametrize("column", [pd.Series, pl.Series, pa.array])
def test_string_labels_are_whole_and_have_no_fixed_width(column):
    keys = ["a", "a\0", "b" * 1000]
    labels = ragged.group_by(column(keys))[1]
    assert labels.tolist() == keys and labels.dtype == object


@pytest.mark.parametrize("column", [np.array, lambda x: np.array(x, object), pl.Series])
def test_many_repeated_strings(column):
    numbers = np.random.default_rng(0).zipf(1.5, 40_000) % 5000  # More than two blocks.
    order, labels = ragged.group_by(column([f"{n:04}" for n in numbers]))
    distinct, counts = np.unique(numbers, return_counts=True)
    assert_array_equal(order.flatten(), np.argsort(numbers, stable=True))
    assert_array_equal(order.lengths, counts)
    assert_array_equal(labels.astype(int), distinct)


def test_a_polars_categorical_that_went_through_arrow():
    chunked = pa.table(pl.DataFrame({"k": ["b", "a", "b"]}, schema={"k": pl.Categorical}))["k"]
    for column in chunked, chunked.chunk(0):
        order, labels = ragged.group_by(column)
        assert (order.to_list(), labels.tolist()) == ([[1], [0, 2]], ["a", "b"])
        with pytest.raises(TypeError, match="holds a string"):
            ragged.take(column, order)


def test_a_null_that_a_dictionary_does_not_use():
    def encode(*numbers):
        encoded = pa.array([*numbers, None]).dictionary_encode(null_encoding="encode")
        return pa.chunked_array([encoded])[:-1]

    order, labels = ragged.group_by(encode(2**60, 2**60 + 1))
    assert labels.tolist() == [2**60, 2**60 + 1]
    assert ragged.take(encode(2**24 + 1, 3), order).to_list() == [[2**24 + 1], [3]]


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([None, 1.5], dtype="Float64"),
        pl.Series([None, 1.5]),
        pa.array([None, 1.5]),
        pa.array([None, 1.5]).dictionary_encode(),
        pl.Series([[None], [1.5]], dtype=pl.Array(pl.Float32, 1)),
        pl.Series([None, [1.5]], dtype=pl.Array(pl.Float32, 1)),
    ],
)
def test_a_null_float_is_nan_in_a_table_and_in_a_fill(column):
    order = Ragged.from_rows([[0, 1]])
    taken = ragged.take(column, order)
    assert_array_equal(taken[0].ravel(), [np.nan, 1.5])
    filled = ragged.ungroup(2 * taken[:, 1:], order[:, 1:], fill=column)
    assert_array_equal(filled.ravel(), [np.nan, 3])


@pytest.mark.parametrize("frame", FRAMES)
def test_a_frame_fills_each_field_from_its_column(frame):
    table, order = frame({"a": [1, 2], "b": [0.5, 1.5]}), Ragged.from_rows([[1]])
    negated = ragged.take(table, order).map(lambda x: jax.tree.map(jnp.negative, x))
    out = ragged.ungroup(negated, order, size=2, fill=table)
    assert (out["a"].tolist(), out["b"].tolist()) == ([1, -2], [0.5, -1.5])
    with pytest.raises(ValueError, match=r"which has .*'a': \*}.*but it has .*'b'"):
        ragged.ungroup(negated[["a"]], order, size=2, fill=table)


@pytest.mark.parametrize("frame", FRAMES)
def test_a_frame_fills_the_features_of_one_array(frame):
    table, order = frame({"a": [1.0, 2.0], "b": [0.5, 1.5]}), Ragged.from_rows([[1]])
    out = ragged.ungroup(Ragged.from_rows([[[7.0, 8.0]]]), order, size=2, fill=table)
    assert out.tolist() == [[1, 0.5], [7, 8]]


def test_times_of_day_keep_their_nanoseconds():
    times = pa.array([1001, 1, 1001], pa.time64("ns"))
    for column in (times, pl.Series(times), arrow_backed(times)):
        order, labels = ragged.group_by(column)
        assert_array_equal(labels, np.array([1, 1001], "m8[ns]"))
        assert ragged.take(column, order).to_list() == [[1], [1001, 1001]]


def test_less_usual_keys_and_names():
    stamps = list(pd.to_datetime([2, 1], unit="ns"))
    assert ragged.group_by([0, 0], sort_by=stamps)[0].to_list() == [[1, 0]]
    assert ragged.group_by(pl.Series([2**100, 1], dtype=pl.Int128))[1].tolist() == [1, 2**100]
    order = jax.jit(lambda key: ragged.group_by([1, key], num_rows=2)[0])(0)
    assert order.to_list() == [[1], [0]]
    assert ragged.take(pd.DataFrame({0: [1, 2], "a": [3, 4]}), order).fields == ["0", "a"]


@pytest.mark.parametrize("convert", [lambda df: df, pl.from_pandas, pa.Table.from_pandas])
def test_a_null_float_is_nan_in_every_library(convert):
    frame = convert(pd.DataFrame({"x": pd.array([1.5, None], "Float64")}))
    for table in (frame, {"x": frame["x"]}):
        assert_array_equal(ragged.take(table, Ragged.from_rows([[1, 0]]))["x"][0], [np.nan, 1.5])
