"""Rows of rows, to and from Arrow and Awkward. The oracle is pyarrow's `to_pylist`."""

import awkward as ak
import equinox as eqx
import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ragged import Ragged

from ..conftest import DATA, skip_outside_ci
from .test_nested_lists import ROWS, by_hand, endless

DROPPED = object()
I32 = pa.int32()


def read(data, **options):
    return (Ragged.from_awkward if isinstance(data, ak.Array) else Ragged.from_arrow)(
        data, **options
    )


def both(rows, kind=None):
    array = pa.array(rows, kind)
    return array, ak.from_arrow(array)


def is_list(kind):
    return pa.types.is_nested(kind) and not pa.types.is_struct(kind)


def item_type(kind):
    if pa.types.is_map(kind):
        return pa.struct({"key": kind.key_type, "value": kind.item_type})
    return kind.value_type


def leaf_types(kind, path=()):
    if pa.types.is_struct(kind):
        return {k: v for f in kind for k, v in leaf_types(f.type, (*path, f.name)).items()}
    return leaf_types(item_type(kind), path) if is_list(kind) else {path: kind}


def is_ragged(kind):
    """Whether a list of any length is at or below this type."""
    if pa.types.is_struct(kind):
        return any(is_ragged(field.type) for field in kind)
    return is_ragged(kind.value_type) if pa.types.is_fixed_size_list(kind) else is_list(kind)


def cleaned(x, kind, missing, is_row=False):
    """One item of `to_pylist`, with empty rows for null ones and with `missing` applied."""
    if is_list(kind) and (is_row or is_ragged(kind)):
        items = (cleaned(item, item_type(kind), missing) for item in x or [])
        return [item for item in items if item is not DROPPED]
    if is_list(kind):
        parts = out = [cleaned(y, kind.value_type, missing) for y in x or [None] * kind.list_size]
    elif pa.types.is_struct(kind):
        x = dict(zip(["key", "value"], x, strict=True)) if isinstance(x, tuple) else x or {}
        out = {f.name: cleaned(x.get(f.name), f.type, missing) for f in kind}
        parts = out.values()
    else:
        return x if x is not None else DROPPED if missing == "drop" else missing
    return DROPPED if any(part is DROPPED for part in parts) else out


def project(x, path):
    if isinstance(x, list):
        return [project(item, path) for item in x]
    return project(x[path[0]], path[1:]) if path else x


def assert_reads(data, rows, kind, **options):
    for missing in (-1, "drop"):
        r = read(data, nulls="empty", missing=missing, **options)
        expected = [cleaned(row, kind, missing, is_row=True) for row in rows]
        for path in leaf_types(kind):
            field = r
            for name in path:
                field = field[name]
            assert field.to_list() == project(expected, path), (kind, path, missing)
    return r


def random_array(rng, count, depth, is_row=False):
    """With nulls that own data, slices, and views that overlap and come in any order."""
    skip = int(rng.integers(2))
    count, choice = count + skip, rng.integers(5 if is_row else 7) if depth else 7
    is_null = rng.random(count) < rng.choice([0, 0.2])
    mask = pa.array(is_null) if is_null.any() else None
    if choice < 2:
        offsets = np.cumsum(rng.integers(3, size=count + 1))
        kind = (pa.ListArray, pa.LargeListArray)[choice]
        array = kind.from_arrays(offsets, random_array(rng, offsets[-1] + 1, depth - 1), mask=mask)
    elif choice < 4:
        starts, sizes = rng.integers(5, size=count), rng.integers(3, size=count)
        kind = (pa.ListViewArray, pa.LargeListViewArray)[choice - 2]
        array = kind.from_arrays(starts, sizes, random_array(rng, 7, depth - 1), mask=mask)
    elif choice == 4:
        items = random_array(rng, 2 * count, depth - 1)
        array = pa.FixedSizeListArray.from_arrays(items, 2, mask=mask)
    elif choice < 7:
        fields = [random_array(rng, count, rng.integers(depth)) for _ in "ba"]
        array = pa.StructArray.from_arrays(fields, list("ba"), mask=mask)
    else:
        array = pa.array(rng.integers(99, size=count), I32, mask=is_null)
    return array[skip:]


@pytest.mark.parametrize(
    "seeds", [range(8), pytest.param(range(8, 150), marks=pytest.mark.sweep)], ids=["few", "many"]
)
def test_random_types_read_as_pyarrow_reads_them(seeds):
    for seed in seeds:
        array = random_array(np.random.default_rng(seed), 8, 2 + seed % 4, is_row=True)
        rows, kind = array.to_pylist(), array.type
        assert_reads(array, rows, kind)
        assert_reads(array[:0], [], kind)
        chunks = pa.chunked_array([array[5:], array[:0], array[1:5]])
        r = assert_reads(chunks, rows[5:] + rows[1:5], kind)
        r.to_arrow().validate(full=True)
        assert eqx.tree_equal(read(r.to_arrow()), r) and eqx.tree_equal(read(r.to_awkward()), r)
        if "view" not in str(kind):  # Awkward has none.
            shuffled = ak.from_arrow(pa.array(rows, kind))[[6, 1, 1, 0, 4]]
            assert_reads(shuffled, [rows[i] for i in [6, 1, 1, 0, 4]], kind)


def only(kind, fields):
    """The type with these fields of its outermost struct."""
    if is_list(kind):
        return pa.list_(only(item_type(kind), fields))
    return pa.struct([kind.field(name) for name in fields])


def test_public_files_read_as_pyarrow_reads_them(x64):
    if not (folder := DATA / "files").exists():
        skip_outside_ci(f"The public files are not part of the repository: no {folder}.")
    tables = [pq.read_table(path) for path in folder.glob("*.parquet")]
    tables += [pa.ipc.open_file(path.read_bytes()).read_all() for path in folder.glob("*.arrow_*")]
    checked = nested = 0
    for table in tables:
        while any(pa.types.is_struct(field.type) for field in table.schema):
            table = table.flatten()
        for name, column in zip(table.column_names, table.columns, strict=True):
            if not is_list(kind := column.type):
                continue
            types = leaf_types(kind)
            text = {path for path, x in types.items() if not pa.types.is_primitive(x)}
            fields = None
            if text:
                with pytest.raises(TypeError, match=rf"data\['{name}'\].* numbers only"):
                    read(table, fields=[name], nulls="empty")
                if not (fields := sorted({path[0] for path in types.keys() - text})):
                    continue
                kind = only(kind, fields)
            assert_reads(column, column.to_pylist(), kind, fields=fields)
            checked += 1
            nested += is_ragged(item_type(kind))
    assert checked >= 34 and nested >= 16


SOURCES = {
    "polars": lambda: pl.Series([[[9]], *ROWS])[1:],
    "pandas": lambda: pd.Series(ROWS, index=[5, 0, 5]),
    "pandas of arrays": lambda: pa.array(ROWS).to_pandas(),
    "pandas on Arrow": lambda: pa.array(ROWS).to_pandas(types_mapper=pd.ArrowDtype),
    "a Ragged": lambda: by_hand(capacity=(7, 9)),
    "a Ragged through polars": lambda: pl.Series(by_hand(capacity=(7, 9))),
    "ListArray": lambda: ak.Array([[x[::-1] for x in row] for row in ROWS[::-1]])[::-1, :, ::-1],
    "cut": lambda: ak.Array([[[0, *x] for x in [[9], *row]] for row in ROWS])[:, 1:, 1:],
    "IndexedArray": lambda: ak.unflatten(
        ak.contents.IndexedArray(
            ak.index.Index64(np.array([3, 0, 2, 1, 0])),
            ak.to_layout([[], [4, 5, 6], [3], [1, 2]]),
        ),
        [2, 0, 3],
    ),
}


@pytest.mark.parametrize("name", SOURCES)
def test_sources(name):
    assert eqx.tree_equal(read(SOURCES[name]()), by_hand())


def test_arrays_deep_in_a_pandas_column():
    masked = np.ma.array([1, 2], mask=[0, 1])
    for row in ([masked], [{"a": masked}]):
        with pytest.raises(ValueError, match="mask would be lost"):
            read(pd.Series([row]))
    rows = [[np.array([1], ">i4"), np.zeros(0)], [np.array([2], "i4")]]
    assert (read(pd.Series(rows)).dtype, read(pd.Series(rows)).to_list()[1]) == ("int32", [[2]])
    times = [[np.array([1], "m8[s]")], [np.array([1], "m8[ms]")]]
    assert read(pd.Series(times)).to_list() == [[[1000]], [[1]]]


def test_fixed_sizes_are_features_only_below_the_last_level():
    kind = pa.list_(pa.list_(pa.list_(pa.list_(I32, 2)), 1))
    for data in both([[[[[1, 2]]], [[]]]], kind):
        assert read(data).shape == (1, None, None, None, 2)


@pytest.mark.parametrize("table", [pa.table, pl.DataFrame, pd.DataFrame, ak.Array])
def test_a_table_has_its_record_at_the_deepest_shared_level(table):
    deeper = [[[[x] for x in inner] for inner in row] for row in ROWS]
    other = [[[1], [2]], [], [[3], [4, 5, 6], []]]
    data = table({"a": ROWS, "b": deeper, "c": [[1, 2], [], [3, 4, 5]], "d": other})
    r = read(data, fields=["a", "b"])
    assert r.to_list()[0] == [{"a": [1, 2], "b": [[1], [2]]}, {"a": [], "b": []}]
    assert read(data).to_list()[0] == dict(a=ROWS[0], b=deeper[0], c=[1, 2], d=other[0])
    with pytest.raises(ValueError, match=r"row \[0\]\[0\] has length 2 in .*'a'.* 1 in .*'d'"):
        read(data, fields=["a", "d"])


def test_a_struct_inside_the_lists_stays_there():
    for data in both([[{"a": [1], "b": [2], "s": "x"}]]):
        assert read(data, fields=["a", "b"]).to_list() == [{"a": [[1]], "b": [[2]]}]


def test_nulls_are_named_by_their_place():
    for data in both([[[1]], [], [[], None]]):
        with pytest.raises(ValueError, match=r"(?s)in place of row \[2\]\[1\].*nulls='empty'"):
            read(data, missing="drop")
    for data in both([[{"a": [1]}], [{"a": []}, {"a": [2, None]}]]):
        with pytest.raises(ValueError, match=r"\['a'\] has a null element in row \[1\]\[1\]"):
            read(data, nulls="empty")
    with pytest.raises(ValueError, match=r"data\['b'\] has a null in place of row \[0\]\[0\]"):
        read(pa.table({"a": [[[1], [2]]], "b": [[None, [2]]]}))


@pytest.mark.parametrize("column", [pd.Series, ak.Array])
def test_lists_of_varying_depth_are_named_by_their_place(column):
    with pytest.raises(TypeError, match=r"\[0\]\[0\] is a list, but \w+\[2\]\[1\] is not"):
        read(column([[[1]], None, [None, 2]]), nulls="empty")


def test_a_dropped_element_takes_its_inner_rows_and_their_nulls():
    rows = [[None, {"pt": 1, "hits": [2]}], [{"pt": None, "hits": [None, 3]}]]
    for data in both(rows):
        assert read(data, missing={"pt": "drop"})["hits"].to_list() == [[[2]], []]
        r = read(data, nulls="empty", missing={"pt": 0, "hits": "drop"})
        assert r["hits"].to_list() == [[[], [2]], [[3]]]


def test_fields_and_missing_reach_an_inner_record():
    for data in both([[[{"b": None, "a": 1, "s": "x"}], []]]):
        r = read(data, fields=["b", "a"], missing={"b": 7})
        assert r.to_list() == [[{"a": [1], "b": [7]}, {"a": [], "b": []}]]
        with pytest.raises(TypeError, match=r"\['s'\] has elements of type string"):
            read(data)
    assert r.to_arrow(fields=["b", "a"]).type.value_type.value_type.names == ["b", "a"]
    assert r.to_awkward(fields=["b"]).to_list() == [[[{"b": 7}], []]]


def test_capacities():
    for data in both(ROWS):
        for capacity in (7, (7, 9), (None, 9)):
            assert eqx.tree_equal(read(data, capacity=capacity), by_hand(capacity=capacity))
        for capacity, match in [((4, 9), "capacity=5"), ((5, 5), r"\(None, 6\)")]:
            with pytest.raises(ValueError, match=match):
                read(data, capacity=capacity)


def test_no_buffer_is_shared_with_the_source():
    offsets = np.arange(65, dtype="i4")
    inner = pa.ListArray.from_arrays(offsets, offsets[1:])
    r = read(pa.ListArray.from_arrays([0, 64], inner))
    offsets[:] = 0
    assert r.to_list() == [[[i] for i in range(1, 65)]]


def nest(array, times, wrap):
    for _ in range(times):
        array = wrap(array)
    return array


def test_the_limit_on_depth():
    def in_list(x):
        return pa.ListArray.from_arrays([0, 1], x)

    def in_struct(x):
        return pa.StructArray.from_arrays([x], ["a"])

    one = pa.array([1])
    deepest = read(nest(one, 32, lambda x: in_list(in_struct(x))))
    assert eqx.tree_equal(read(deepest.to_arrow()), deepest)
    assert eqx.tree_equal(read(deepest.to_awkward()), deepest)
    too_deep = [nest(one, 33, in_list), nest(one, 500, in_list), nest(one, 500, in_struct)]
    too_deep.append(nest(in_list(one), 32, lambda x: pa.FixedSizeListArray.from_arrays(x, 1)))
    for array in too_deep:
        with pytest.raises(ValueError, match=r"data\['x'\].* 32 ragged axes"):
            read(pa.table({"x": array}))
    with pytest.raises(ValueError, match="32 ragged axes"):
        read(nest(ak.Array([1]), 40, lambda x: ak.unflatten(x, [1])))
    with pytest.raises(ValueError, match=r"Row 1 of data\['x'\] holds itself"):
        read(pd.DataFrame({"x": pd.Series([[], endless()[0]], dtype=object)}))


def test_leaving_names_the_cause():
    r = Ragged.from_rows([{"column": [[0]], "value": [[1]]}], levels=2)
    with pytest.raises(TypeError, match="one ragged axis"):
        r.to_csr(1)
    narrow = Ragged.from_rows([{"a": [[1]]}], levels={"a": 2}, dtype="bfloat16")
    for leave in (Ragged.to_arrow, Ragged.to_awkward):
        with pytest.raises(TypeError, match=r"values\['a'\].* bfloat16"):
            leave(narrow)
    for leave in (Ragged.to_list, Ragged.to_arrow, Ragged.to_awkward):
        with pytest.raises(TypeError, match="concrete"):
            jax.jit(lambda inner, leave=leave: leave(r.with_values(inner)))(r.values)
