"""Nulls, times, maps and field orders of other libraries, and who owns a buffer."""

import pickle
import subprocess
import sys

import awkward as ak
import equinox as eqx
import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from jax.experimental import serialize_executable

import ragged
from ragged import BucketPlan, Ragged

R = Ragged.from_rows


def one_row(elements):
    return pa.ListArray.from_arrays([0, len(elements)], elements)


@pytest.mark.parametrize(
    "read",
    [
        lambda x: Ragged.from_arrow(one_row(x)),
        lambda x: Ragged.from_awkward(ak.from_arrow(one_row(x))),
        lambda x: Ragged.from_padded(x[None]),
        lambda x: Ragged.from_row_ids(x, np.zeros(len(x), int), 1),
    ],
)
def test_later_writes_do_not_show(read):
    for shift in range(16):  # One of the shifts aligns it.
        x = np.zeros(50_016, np.float32)[shift : shift + 50_000]
        r = read(x)
        x[:] = 1
        assert not np.any(r.values)


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([1, None], dtype="Int64"),
        pd.array([True, None], dtype="boolean"),
        pd.Index([1, None], dtype="UInt8"),
        pd.Series([1, None], dtype="int64[pyarrow]"),
        pd.Series([1, None], dtype="Int64").astype("category"),
        pd.DataFrame({"a": pd.array([1, None], dtype="Int64")}),
        pl.DataFrame({"a": [1, None]}),
        pa.table({"a": [1, None]}),
    ],
    ids=lambda x: type(x).__name__,
)
def test_a_null_integer_does_not_become_nan(column):
    with pytest.raises(ValueError, match="with nulls"):
        Ragged.from_lengths(column, [2])
    assert Ragged.from_lengths(column[:1], [1]).values.item() == 1


def test_a_null_float_stays_nan_and_other_nulls_can_be_filled():
    for column in (pd.Series([1, None], dtype="Float64"), pl.DataFrame({"a": [1.0, None]})):
        np.testing.assert_array_equal(Ragged.from_lengths(column, [2]).values.ravel(), [1, np.nan])
    for column in (
        pd.Series([1, None], dtype="Int64").fillna(0),
        pl.Series([1, None]).fill_null(0),
        pa.array([1, None]).fill_null(0),
        np.array([1, 0], object).astype(int),
    ):
        assert Ragged.from_lengths(column, [2]).to_list() == [[1, 0]]


@pytest.mark.parametrize(
    ("call", "match"),
    [
        (lambda: R([["a", None]]), "a string"),
        (lambda: Ragged.from_lengths(pa.array(["a", None]), [2]), "a string"),
        (lambda: Ragged.from_arrow(pa.array([["a", None], None])), "type string"),
        (lambda: Ragged.from_arrow(pa.array([[{"a": "x"}, None]])), "type string"),
        (lambda: Ragged.from_awkward(ak.Array([["a", None], None])), "type string"),
        (lambda: Ragged.from_arrow(pd.Series([["a", pd.NA]])), "type string"),
        (lambda: R([[1, pd.NA]]), r"pd\.NA, a null"),
        (lambda: Ragged.from_arrow(pd.Series([[1], [2, pd.NA]])), "null element in row 1"),
        (lambda: R([np.array([1, 2], object)]), "dtype is object"),
        (lambda: R([np.array(["NaT"], "M8[s]")]), "NaT, a null"),
        (lambda: R([np.array([1], "m8[s]"), [1]]), "mixes dates"),
        (lambda: R([[1]]) > np.datetime64(1, "s"), "datetime64"),
        (lambda: R([[1]]).to_arrow(["a"]), "not a record"),
        (lambda: R([{"a": [1]}]).to_arrow("a"), r"fields=\['a'\]"),
        (lambda: R([{"a": [1]}]).to_arrow(["a", "a"]), "name of its own"),
        (lambda: R([{"a": [1]}]).to_awkward(["b"]), "no field 'b'"),
    ],
)
def test_the_message_names_the_real_cause(call, match):
    with pytest.raises((TypeError, ValueError, KeyError), match=match):
        call()


def test_a_mask_in_place_of_lengths():
    padded, mask = R([[1, 2], [3]]).to_padded()
    with pytest.raises(TypeError, match="mask=mask"):
        Ragged.from_padded(padded, mask)
    assert Ragged.from_padded(padded, mask=mask).to_list() == [[1, 2], [3]]


def test_bool8_is_boolean():
    flags = pa.ExtensionArray.from_storage(pa.bool8(), pa.array([1, 0, -1], pa.int8()))
    columns = [Ragged.from_lengths(x, [3]) for x in (flags, pa.chunked_array([flags]))]
    for r in (Ragged.from_arrow(one_row(flags)), *columns):
        assert (r.dtype, r.sum().tolist()) == (bool, [2])


def test_a_map_is_a_record():
    maps = pa.array([[(0, 0)], [(1, 0.5), (2, 1.5)], None], pa.map_(pa.int32(), pa.float32()))
    rows = [{"key": [1, 2], "value": [0.5, 1.5]}, {"key": [], "value": []}]
    assert Ragged.from_arrow(maps[1:], nulls="empty").to_list() == rows


def test_times_are_integers_in_their_own_unit():
    kinds = pa.timestamp("s", "Asia/Tokyo"), pa.duration("us"), pa.date32(), pa.date64()
    for kind in (*kinds, pa.time32("ms"), pa.time64("ns")):
        count = 86_400_000 if kind == pa.date64() else 1001
        assert Ragged.from_arrow(pa.array([[count], []], pa.list_(kind))).to_list() == [[count], []]
    days = np.array([3, 5], "M8[D]")
    for r in (
        R([days, []]),
        Ragged.from_lengths(days, [2, 0]),
        Ragged.from_awkward(ak.unflatten(days, [2, 0])),
    ):
        assert r.to_list() == [[3, 5], []]
    assert R([np.array([1], "m8[s]"), np.array([1], "m8[ms]")]).to_list() == [[1000], [1]]


def test_times_that_do_not_fit():
    start = 1_700_000_000 * 10**9
    times = pa.array([start, start + 5 * 10**9], pa.timestamp("ns"))
    with jax.enable_x64(False):
        for read in (lambda: Ragged.from_arrow(one_row(times)), lambda: R([times.to_numpy()])):
            with pytest.raises(OverflowError, match=r"'ns'.*origin.*x64"):
                read()
        since = pc.subtract(times, times[0]).cast(pa.duration("ms"))
        assert Ragged.from_arrow(one_row(since)).to_list() == [[0, 5000]]
    with jax.enable_x64():
        assert Ragged.from_arrow(one_row(times)).to_list() == [[start, start + 5 * 10**9]]


def test_fields_keep_the_order_given():
    kind = pa.list_(pa.struct([("pt", pa.float32()), ("eta", pa.float32())]))
    source = pa.array([[{"pt": 30, "eta": 1}], []], kind)
    r = Ragged.from_arrow(source)
    assert pa.concat_arrays([source, r.to_arrow(fields=["pt", "eta"])])[2:] == source
    assert [x.to_list() for x in ak.unzip(r.to_awkward(["pt", "eta"]))] == [[[30], []], [[1], []]]
    assert r.to_arrow(fields=["pt"]).to_pylist() == [[{"pt": 30}], []]


def test_arrow_and_polars_read_a_ragged():
    rows = [[1, 2], [], [3]]
    r, wanted = R(rows, capacity=5), pa.large_list(pa.int8())
    assert pa.array(r).to_pylist() == pl.Series(r).to_list() == pl.Series("a", r).to_list() == rows
    assert pa.table({"a": r})["a"].to_pylist() == rows
    assert pa.array(r, wanted) == pa.array(rows, wanted)


@pytest.mark.slow
def test_buckets_and_plans_can_be_exported():
    r, plan = R([[1, 2, 3], [], [4]], capacity=6), BucketPlan([1, 4], [2, 1])

    def saved(f, *args):
        with ragged.options(checks=False):
            return jax.export.deserialize(jax.export.export(jax.jit(f))(*args).serialize()).call

    view = saved(Ragged.bucketed, r, plan)(r, plan)
    assert view.buckets[1].values.tolist() == [[1, 2, 3, 3]]
    assert eqx.tree_equal(saved(ragged.Bucketed.to_ragged, view)(view), r)


LOAD = """
import pickle, sys
from jax.experimental.serialize_executable import deserialize_and_load
import jax, ragged
ragged.backend()
saved, r = pickle.load(sys.stdin.buffer)
print(deserialize_and_load(*saved, execution_devices=jax.devices()[:1])(r).to_list())
"""


@pytest.mark.slow
def test_a_compiled_function_loads_in_a_new_process(native):
    r = R([[1, 2], [3]], dtype="int32")
    saved = serialize_executable.serialize(jax.jit(Ragged.cumsum).lower(r).compile())
    out = subprocess.check_output([sys.executable, "-c", LOAD], input=pickle.dumps((saved, r)))
    assert out.strip() == b"[[1, 3], [3]]"


def test_a_null_integer_is_found_below_the_surface():
    with pytest.raises(ValueError, match="nulls"):
        Ragged.from_padded(pl.Series([[1, None], [2, 3]], dtype=pl.Array(pl.Int32, 2)))
    encoded = pa.array([1, None]).dictionary_encode("encode")
    for column in (encoded, pa.chunked_array([encoded])):
        with pytest.raises(ValueError, match="nulls"):
            Ragged.from_lengths(column, [2])


def test_rows_of_times_in_pandas_get_one_unit():
    def read(*units):
        return Ragged.from_arrow(pd.Series([np.array([1], unit) for unit in units])).to_list()

    assert read("m8[s]", "m8[ms]") == [[1000], [1]]
    assert read("M8[W]", "M8[D]") == [[7], [1]]


def test_bool8_in_pandas_counts_each_true_once():
    flags = pa.ExtensionArray.from_storage(pa.bool8(), pa.array([1, 0, -1], pa.int8()))
    assert Ragged.from_lengths(pd.Series(pd.arrays.ArrowExtensionArray(flags)), [3]).sum() == 2
