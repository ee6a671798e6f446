"""Arrow, data frames, Awkward, sparse matrices and NumPy, as their data really arrives."""

import re
import sys
from typing import NamedTuple

import awkward as ak
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from jax.experimental import sparse
from numpy.testing import assert_array_equal

import ragged
from ragged import Ragged

from ..harness import ROOT, padded_with_nan

ROWS = [[1.0, 2.0], [], [3.0, 4.0, 5.0]]
MORE = [[9.0], *ROWS, [8.0, 7.0]]
RECORDS = [{"a": row, "b": [int(-x) for x in row]} for row in ROWS]
COLUMNS = {key: [row[key] for row in RECORDS] for key in "ba"}
STRUCTS = [[{"b": int(-x), "a": x} for x in row] for row in ROWS]
VECTORS = [[[x, -x] for x in row] for row in ROWS]
F32 = pa.float32()
LISTS = [pa.list_, pa.large_list, pa.list_view, pa.large_list_view]


class Capsule:
    """Has one method of the PyCapsule interface, and nothing else."""

    def __init__(self, data, method):
        setattr(self, method, getattr(data, method))


def same(r, rows):
    assert r.to_list() == rows
    assert r.capacity == r.total and r.offsets.dtype == "int32"
    assert all(isinstance(x, jax.Array) for x in jax.tree.leaves(r))


@pytest.mark.parametrize("kind", LISTS)
def test_arrow_lists_sliced_chunked_and_empty(kind):
    array = pa.array(MORE, kind(F32))
    same(Ragged.from_arrow(array[1:4]), ROWS)
    same(Ragged.from_arrow(pa.chunked_array([array[1:2], array[:0], array[2:4]])), ROWS)
    same(Ragged.from_arrow(array[2:3]), [[]])
    vectors = kind(pa.list_(pa.int8(), 3))
    for empty in (pa.array([], vectors), pa.chunked_array([], vectors)):
        r = Ragged.from_arrow(empty)
        assert (r.shape, r.dtype) == ((0, None, 3), "int8")
    with_null = pa.array([None, *ROWS, None], kind(F32))
    same(Ragged.from_arrow(with_null[1:4]), ROWS)
    same(Ragged.from_arrow(with_null[1:], nulls="empty"), [*ROWS, []])


ARROW = {
    "views that overlap": (
        pa.ListViewArray.from_arrays([2, 0, 0], [2, 0, 3], [3.0, 4.0, 5.0, 6.0]),
        [[5, 6], [], [3, 4, 5]],
    ),
    "fixed size": (pa.array([[9, 9], [1, 2], [3, 4]], pa.list_(F32, 2))[1:], [[1, 2], [3, 4]]),
    "sliced values": (pa.ListArray.from_arrays([1, 3], pa.array([None, 9, 1, 2])[1:]), [[1, 2]]),
    "booleans": (pa.array([[True] * 3, [False, True]])[1:], [[False, True]]),
    "no type": (pa.array([[], []]), [[], []]),
    "no rows and no type": (pa.array([]), []),
    "dictionary": (
        pa.ListArray.from_arrays([0, 3], pa.array([7, 5, 7]).dictionary_encode()),
        [[7, 5, 7]],
    ),
    "structs": (pa.array([[{"b": 0, "a": None}], *STRUCTS])[1:], RECORDS),
    "features": (pa.array([[[0, 0]], *VECTORS], pa.list_(pa.list_(F32, 2)))[1:], VECTORS),
    "structs under features": (
        pa.array([[[{"a": 1}, {"a": 2}]]], pa.list_(pa.list_(pa.struct({"a": F32}), 2))),
        [{"a": [[1, 2]]}],
    ),
    "table": (pa.table(COLUMNS), RECORDS),
    "table chunked unevenly": (
        pa.table({"a": pa.chunked_array([ROWS[:1], ROWS[1:]]), "b": COLUMNS["b"]}),
        RECORDS,
    ),
    "record batch": (pa.record_batch(COLUMNS), RECORDS),
    "struct of lists": (pa.array(RECORDS), RECORDS),
    "array capsule": (Capsule(pa.array(MORE)[1:4], "__arrow_c_array__"), ROWS),
    "stream capsule": (Capsule(pa.table(COLUMNS), "__arrow_c_stream__"), RECORDS),
    "from awkward": (ak.to_arrow(ak.Array(STRUCTS)), RECORDS),
    "polars": (pl.Series(MORE)[1:4], ROWS),
    "polars in chunks": (pl.concat([pl.Series(ROWS), pl.Series(ROWS)], rechunk=False), ROWS * 2),
    "polars arrays": (pl.Series(VECTORS, dtype=pl.List(pl.Array(pl.Float32, 2))), VECTORS),
    "polars frame": (pl.DataFrame(COLUMNS), RECORDS),
    "pandas": (pd.Series(ROWS, index=[5, 0, 5]), ROWS),
    "pandas of arrays": (pd.Series(map(np.array, MORE), index=list("vwxyz"))[1:4], ROWS),
    "pandas on Arrow": (pd.Series(MORE, dtype=pd.ArrowDtype(pa.list_(F32))).iloc[1:4], ROWS),
    "pandas frame": (pd.DataFrame(COLUMNS, index=[(1, "x"), 2.5, None]), RECORDS),
    "table with an index": (pa.table(pd.DataFrame(COLUMNS, index=list("xyz"))), RECORDS),
}


@pytest.mark.parametrize("name", ARROW)
def test_from_arrow(name):
    data, rows = ARROW[name]
    same(Ragged.from_arrow(data), rows)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_arrow_tensors_are_features(order):
    values = np.arange(48, dtype="f4").reshape(2, 2, 3, 4)
    kind = pa.fixed_shape_tensor(F32, [2, 3, 4], permutation=[i - 1 for i in order[1:]])
    storage = pa.FixedSizeListArray.from_arrays(values.ravel(), 24)
    tensors = pa.ExtensionArray.from_storage(kind, storage)
    r = Ragged.from_arrow(pa.ListArray.from_arrays([0, 2], tensors))
    assert_array_equal(r.values, values.transpose(order))


def test_a_sliced_arrow_list():
    assert Ragged.from_arrow(pa.array([[10, 20], [1, 2], [3]])[1:]).sum().tolist() == [3, 3]


def test_a_null_arrow_row_that_owns_values():
    mask = pa.array([False, True, False])
    array = pa.ListArray.from_arrays([0, 2, 4, 5], [1, 2, 50, 60, 3], mask=mask)
    assert len(array.values) == 5
    with pytest.raises(ValueError, match=r"(?s)row 1\b.*nulls='empty'"):
        Ragged.from_arrow(array)
    assert Ragged.from_arrow(array, nulls="empty").sum().tolist() == [3, 0, 3]


@pytest.mark.parametrize(
    "data, rows",
    [
        (pa.array([[1, 2], None], pa.list_(F32, 2)), [[1, 2], []]),
        (pa.array([None, None]), [[], []]),
        (pa.array([{"a": [1]}, None]), [{"a": [1]}, {"a": []}]),
        (pd.Series([[1], np.nan, None]), [[1], [], []]),
        (pl.Series([[1], None]), [[1], []]),
    ],
)
def test_null_rows_can_be_empty(data, rows):
    same(Ragged.from_arrow(data, nulls="empty"), rows)
    with pytest.raises(ValueError, match="null in place of row"):
        Ragged.from_arrow(data)


def test_nan_is_no_null():
    for data in (pd.Series([[1, np.nan]]), pd.DataFrame({"a": [np.array([1, np.nan])]})):
        assert_array_equal(*jax.tree.leaves(Ragged.from_arrow(data).values), [1, np.nan])


HUGE = pa.LargeListArray.from_arrays([0, 2**31], pa.nulls(2**31))
REFUSED_ARROW = [
    (pa.chunked_array([[[1], []], [[2, None]]]), ValueError, "null element in row 2"),
    (pa.array([[{"a": 1}], [{"a": None}]]), ValueError, r"data\['a'\] has a null .* row 1"),
    (pa.array([[{"a": 1}], [None]]), ValueError, "null element in row 1"),
    (pa.array([[[1, 2]], [[None, 4]], []], pa.list_(pa.list_(F32, 2))), ValueError, "in row 1"),
    (pa.array([[None]]), ValueError, "null element in row 0"),
    (pa.array([["a"]]), TypeError, "string"),
    (pl.Series([["a"]]), TypeError, "string"),
    (pa.array(["a"]), TypeError, "one list per row.*string"),
    (pa.array([[1]], pa.list_(pa.decimal128(3))), TypeError, "decimal"),
    (pa.table({"a": ROWS, "id": [1, 2, 3]}), TypeError, r"data\['id'\] must hold one list"),
    (pa.table({"a": [[1], [2]], "b": [[1], []]}), ValueError, "row 1 has length 1 .* and 0 in"),
    (pa.table([[[1]], [[2]]], names=["a", "a"]), ValueError, "name of its own"),
    (pa.table({}), ValueError, "at least one"),
    (pa.array([[2**40]]), OverflowError, "does not fit in int32"),
    (pa.ListArray.from_arrays([0, 2, 1, 2], [1, 2]), ValueError, "never fall"),
    (HUGE, OverflowError, r"below 2\*\*31"),
    (pd.Series([np.ones((2, 2))]), TypeError, "from_rows"),
    (ROWS, TypeError, "from_rows"),
]


@pytest.mark.parametrize("case", range(len(REFUSED_ARROW)))
def test_from_arrow_names_the_cause(case):
    data, error, match = REFUSED_ARROW[case]
    with pytest.raises(error, match=match), jax.enable_x64(False):
        Ragged.from_arrow(data, nulls="empty")


JAGGED = ak.Array(MORE)
AWKWARD = {
    "sliced": (JAGGED[1:4], ROWS),
    "indexed": (JAGGED[[3, 1, 3]], [ROWS[2], ROWS[0], ROWS[2]]),
    "masked": (JAGGED[JAGGED < 6][1:4], ROWS),
    "sliced inside": (JAGGED[:, 1:], [row[1:] for row in MORE]),
    "optional rows": (ak.Array([None, *ROWS])[1:], ROWS),
    "optional elements": (JAGGED.mask[JAGGED < 6][1:4], ROWS),
    "from Arrow": (ak.from_arrow(pa.array(STRUCTS)), RECORDS),
    "regular": (ak.Array(np.arange(4).reshape(2, 2).T), [[0, 2], [1, 3]]),
    "features": (ak.to_regular(ak.Array(VECTORS), axis=2)[::-1], VECTORS[::-1]),
    "optional features": (
        ak.to_regular(ak.Array([[None], *VECTORS])[1:], axis=2),
        VECTORS,
    ),
    "record of lists": (ak.Array(COLUMNS), RECORDS),
    "pairs": (ak.combinations(JAGGED[1:3], 2), [([1], [2]), ([], [])]),
    "no type": (ak.Array([[], []]), [[], []]),
    "no rows": (ak.Array([]), []),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_from_awkward(name):
    array, rows = AWKWARD[name]
    same(Ragged.from_awkward(array), rows)


@pytest.mark.parametrize(
    "data, error, match",
    [
        ([[1], None], ValueError, "null in place of row 1"),
        ([[1], [], [None, 2]], ValueError, "null element in row 2"),
        ([[{"a": 1}], [{"a": None}]], ValueError, r"array\['a'\] has a null element in row 1"),
        ([["ab", "cd"]], TypeError, "string"),
        (["ab"], TypeError, "one list per row"),
        ([1, 2], TypeError, "one list per row"),
        ([[1, [2]]], TypeError, "union"),
        ({"a": [[1]], "b": [[]]}, ValueError, "equal offsets"),
    ],
)
def test_from_awkward_names_the_cause(data, error, match):
    with pytest.raises(error, match=match):
        Ragged.from_awkward(ak.Array(data))


def test_missing_awkward_rows_can_be_empty():
    keep = np.array([False, True, True, True, False])
    same(Ragged.from_awkward(JAGGED.mask[keep], nulls="empty"), [[], *ROWS, []])
    regular = ak.mask(np.ones((2, 2)), keep[:2])
    same(Ragged.from_awkward(regular, nulls="empty"), [[], [1, 1]])


@pytest.mark.parametrize(
    "read, data", [(Ragged.from_arrow, pa.array(ROWS)), (Ragged.from_awkward, ak.Array(ROWS))]
)
def test_options(read, data, unchecked_types):
    assert (read(data, capacity=9).capacity, read(data, capacity=9).to_list()) == (9, ROWS)
    assert jax.jit(lambda: read(data).flatten())().tolist() == [1, 2, 3, 4, 5]
    with pytest.raises(ValueError, match="capacity=5 or more"):
        read(data, capacity=4)
    with pytest.raises(ValueError, match="'error' or 'empty'"):
        read(data, nulls="drop")


class Pair(NamedTuple):
    a: jax.Array
    b: jax.Array


@pytest.mark.parametrize("way", ["arrow", "parquet", "awkward"])
def test_round_trips(way, tmp_path, x64):
    def there_and_back(r):
        if way == "awkward":
            return Ragged.from_awkward(r.to_awkward())
        array = r.to_arrow()
        array.validate(full=True)
        if way == "parquet":
            pq.write_table(pa.table({"r": array}), tmp_path / "r.parquet", row_group_size=2)
            array = pq.read_table(tmp_path / "r.parquet")["r"]
        return Ragged.from_arrow(array)

    def make(values, lengths=(2, 0, 3)):
        return Ragged.from_lengths(values, lengths)

    x = np.arange(30).reshape(5, 2, 3)
    fields = {name: x[:, 0, 0].astype(name) for name in ("bool", "u1", "i8", "f2", "f4", "f8")}
    cases = [make({"x": x, "inner": fields}), make(x[:0], [0, 0]), make(x[:0], [])]
    cases += [make(x[:, :0])] * (way != "parquet")
    for r in cases:
        assert eqx.tree_equal(there_and_back(r.with_capacity(7)), r)
    same(there_and_back(padded_with_nan(ROWS)), ROWS)
    assert eqx.tree_equal(there_and_back(make(Pair(x, -x))), make({"a": x, "b": -x}))


@pytest.mark.parametrize("leave", [Ragged.to_arrow, Ragged.to_awkward, lambda r: r.to_csr(9)])
def test_leaving_names_the_cause(leave):
    r = Ragged.from_rows(ROWS)
    with pytest.raises(ValueError, match=r"jax\.vmap"):
        leave(ragged.stack([r]))
    with pytest.raises(TypeError, match="concrete offsets"):
        jax.jit(leave)(r)
    with pytest.raises(TypeError, match="concrete values"):
        jax.jit(lambda x: leave(r.with_values(x)))(r.values)
    keys = jax.random.split(jax.random.key(0), 5)
    for values in (np.ones(5, jnp.bfloat16), np.ones(5, jnp.float8_e5m2), keys):
        with pytest.raises(TypeError, match="has no dtype"):
            leave(r.with_values(values))


DENSE = np.array([[0, 7, 8, 0], [0, 0, 0, 0], [5, 0, 0, 0]], "f4")
ENTRIES = [
    {"column": [1, 2], "value": [7, 8]},
    {"column": [], "value": []},
    {"column": [0], "value": [5]},
]


@pytest.mark.parametrize(
    "make",
    [
        scipy.sparse.csr_array,
        scipy.sparse.csr_matrix,
        scipy.sparse.csc_array,
        scipy.sparse.coo_array,
        lambda x: sparse.BCSR.fromdense(x, nse=5),
        lambda x: sparse.CSR.fromdense(x, nse=5),
        lambda x: sparse.BCOO.fromdense(x, nse=5),
    ],
)
def test_sparse_matrices(make):
    r = Ragged.from_csr(make(DENSE))
    assert r.to_list() == ENTRIES
    back = Ragged.from_csr(make(DENSE), capacity=8).to_csr(4)
    assert isinstance(back, scipy.sparse.csr_array) and back.nnz == 3
    back.data *= 2  # It owns its buffers.
    assert_array_equal(back.toarray(), 2 * DENSE)


def test_a_traced_sparse_matrix():
    matrix = sparse.BCSR.fromdense(DENSE, nse=5)
    assert jax.jit(lambda m: Ragged.from_csr(m)["value"].sum())(matrix).tolist() == [15, 0, 5]


def test_sparse_errors():
    r = Ragged.from_rows(ENTRIES)
    with pytest.raises(IndexError, match="Row 0 has column 2, but num_columns is 2"):
        r.to_csr(2)
    for other in (r["value"], ragged.zip(column=r["column"], value=r["value"][..., None])):
        with pytest.raises(TypeError, match="record of 'column' and 'value'"):
            other.to_csr(4)
    with pytest.raises(TypeError, match="must be integers"):
        r.astype(float).to_csr(4)
    with pytest.raises(TypeError, match="sparse matrix"):
        Ragged.from_csr(DENSE)
    with pytest.raises(TypeError, match="got CSC"):
        Ragged.from_csr(sparse.CSC.fromdense(DENSE))
    with pytest.raises(ValueError, match=r"jax\.vmap"):
        Ragged.from_csr(sparse.BCSR.fromdense(DENSE[None], n_batch=1))
    with pytest.raises(OverflowError):
        Ragged.from_csr(scipy.sparse.csr_array(([1], ([0], [2**32])), shape=(1, 2**33)))


@pytest.mark.parametrize(
    "module, extra, name",
    [
        ("pyarrow", "arrow", "arrow"),
        ("awkward", "awkward", "awkward"),
        ("scipy.sparse", "scipy", "csr"),
    ],
)
def test_a_missing_library_names_its_extra(module, extra, name, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    r = Ragged.from_rows(ENTRIES)
    with pytest.raises(ImportError, match=rf"ragged-jax\[{extra}\]"):
        getattr(Ragged, f"from_{name}")(None)
    with pytest.raises(ImportError, match=rf"ragged-jax\[{extra}\]"):
        getattr(r, f"to_{name}")(*[4] * (name == "csr"))
    assert f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text()


def test_numpy_as_it_arrives():
    frozen = np.arange(1.0, 6.0)
    frozen.flags.writeable = False
    strided = np.repeat(frozen[::-1], 2)[::-2]
    for values in (frozen, strided, frozen.astype(">f4"), np.ma.array(frozen), pd.Series(frozen)):
        same(Ragged.from_lengths(values, pd.Series([2, 0, 3], index=[2, 1, 0], dtype="u8")), ROWS)
        same(Ragged.from_rows([values[:2], [], values[2:]]), ROWS)
    same(Ragged.from_lengths(frozen, range(2, 4)), [[1, 2], [3, 4, 5]])
    for empty in ([], np.array([]), np.zeros((0, 7))):
        r = Ragged.from_rows([empty, np.ones((1, 2), "i1")])
        assert (r.dtype, r.to_list()) == ("int8", [[], [[1, 1]]])


MASKED = np.ma.array([1, 2], mask=[0, 1])


@pytest.mark.parametrize(
    "make",
    [
        lambda: Ragged.from_rows([[MASKED, MASKED]]),
        lambda: Ragged.from_rows([list(MASKED)]),
        lambda: Ragged.from_rows(np.ma.stack([MASKED])),
        lambda: Ragged.from_rows([{"a": MASKED}]),
        lambda: Ragged.from_lengths({"a": MASKED}, [2]),
        lambda: Ragged.from_lengths([1, 2, 3], MASKED),
        lambda: Ragged.from_lengths(pa.array([1.0, None]), [2]),
        lambda: Ragged.from_lengths(pl.Series([1.0, None]), [2]),
        lambda: Ragged.from_padded([[1, 2], MASKED]),
        lambda: Ragged.from_rows([[[1, 2]]]) * MASKED,
    ],
)
def test_a_mask_is_never_lost(make):
    with pytest.raises(ValueError, match="mask would be lost"):
        make()


@pytest.mark.parametrize("library", ["torch", "tensorflow", "jraph"])
@pytest.mark.filterwarnings("ignore")  # These libraries warn as they are imported.
def test_the_manual_on_other_frameworks(library):
    pytest.importorskip(library)
    blocks = re.findall(r"```py\n(.*?)```", (ROOT / "docs/data.md").read_text(), re.DOTALL)
    (code,) = (block for block in blocks if block.startswith(f"import {library}"))
    names = {"np": np, "Ragged": Ragged, "r": Ragged.from_rows(VECTORS, capacity=9)}
    exec(code, names)
    same(names["back"], VECTORS)


def test_pandas_rows_that_are_untidy_arrays(x64):
    rows = [np.array([]), np.array([2**53 + 1, 2], ">i8")]
    assert Ragged.from_arrow(pd.Series(rows)).to_list() == [[], [2**53 + 1, 2]]
    with pytest.raises(ValueError, match="mask would be lost"):
        Ragged.from_arrow(pd.Series([np.ma.array([1.0, 99.0], mask=[0, 1]), np.ones(1)]))
    with pytest.raises(TypeError, match="numbers only"):
        Ragged.from_arrow(pl.Series([["a"]], dtype=pl.List(pl.Categorical)))


def test_later_writes_to_an_awkward_array_do_not_show():
    for shift in range(16):
        x = np.zeros(5000, np.float32)[shift : shift + 4096]
        r = Ragged.from_awkward(ak.unflatten(x, [len(x)]))
        x[:] = 1
        assert r.sum()[0] == 0


def test_the_padding_of_a_jax_matrix_is_no_element():
    from jax.experimental.sparse import BCOO, BCSR

    matrix = BCOO((jnp.arange(4), jnp.int16([[1, 2], [-1, 0], [0, -1], [2, 0]])), shape=(2, 2))
    for r in (Ragged.from_csr(matrix), jax.jit(Ragged.from_csr)(matrix)):
        assert r.to_csr(2).toarray().tolist() == [[0, 2], [1, 0]]
    matrix = BCSR((jnp.arange(3), jnp.array([2, -1, 0]), jnp.array([0, 2, 3])), shape=(2, 2))
    for r in (Ragged.from_csr(matrix), jax.jit(Ragged.from_csr)(matrix)):
        assert r["column"].to_list() == [[1], [0]]
