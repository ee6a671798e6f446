"""Sorting inside rows, and the reductions that read a sorted row."""

import awkward as ak
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

import ragged
from ragged import Ragged

from ..harness import (
    assert_rows,
    layouts,
    padded_with_nan,
    raises_at_run_time,
    random_rows,
    rows_of,
    seeds,
)

sweep = pytest.mark.sweep
inf, nan = np.inf, np.nan
# Around a vector, each group of vectors, each merge, the longest network, and a thread's task.
EDGES = [*range(140), 191, 192, 193, 255, 256, 257, 600, 1025, 4095, 4096, 4097, 0, 70_000, 3]


def stable_order(x, descending=False):
    rank = np.unique(x, return_inverse=True)[1]
    return np.lexsort((-rank if descending else rank, x != x))


def assert_sorts(values, lengths):
    """Compares bits, so the order of the two zeros and of different NaNs counts."""
    r = Ragged.from_lengths(values, lengths, capacity=len(values) + 5)
    starts, rows = np.repeat(r.offsets[:-1], lengths), rows_of(r)
    for descending in (False, True):
        expected = np.concatenate([stable_order(x, descending) for x in rows])
        assert_array_equal(r.argsort(descending=descending).values[:-5], expected)
        found = np.asarray(r.sort(descending=descending).values[:-5])
        assert found.dtype == values.dtype
        assert found.tobytes() == values[starts + expected].tobytes()


def hard_values(rng, dtype, size):
    """Kinds of data that take different paths: spread, tied, clustered and special."""
    bits = np.frombuffer(rng.bytes(size * dtype.itemsize), dtype)
    yield bits
    yield rng.choice(bits[:5], size)
    if dtype.kind == "f":
        yield rng.normal(size=size).astype(dtype)
        special = np.array([0.0, -0.0, nan, -nan, inf, -inf, np.finfo(dtype).smallest_subnormal])
        yield rng.choice(special, size).astype(dtype)
        close = 1 + np.finfo(dtype).eps * rng.integers(0, 2 ** rng.integers(1, 40, size))
        yield np.where(rng.random(size) < 0.05, -inf, close).astype(dtype)
    else:
        limits = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
        small = rng.integers(0, 100, size, dtype)
        yield np.where(rng.random(size) < 0.1, rng.choice(limits, size), small)


@pytest.mark.parametrize(
    "dtype", ["f4", *(pytest.param(t, marks=sweep) for t in ["f8", "i4", "u4", "i8", "u8"])]
)
def test_rows_of_every_size_are_sorted_stably(native, x64, dtype):
    rng = np.random.default_rng(0)
    lengths = [*EDGES, *rng.poisson(3, 200)]
    for values in hard_values(rng, np.dtype(dtype), sum(lengths)):
        assert_sorts(values, lengths)


@pytest.mark.parametrize("dtype", ["f4", *(pytest.param(t, marks=sweep) for t in ["f8", "u4"])])
def test_special_values_are_sorted_stably(backend, x64, dtype):
    for values in hard_values(np.random.default_rng(0), np.dtype(dtype), 60):
        assert_sorts(values, [7, 0, 50, 3])


@sweep
@pytest.mark.parametrize(
    "dtype", ["bool", "int4", "int8", "uint16", "int64", "float16", "bfloat16", "float8_e4m3fn"]
)
def test_dtypes_stay(backend, x64, dtype):
    r = Ragged.from_lengths(np.array([1, 0, 1, 1, 0], jnp.dtype(dtype)), [3, 2])
    outs = jax.jit(lambda r: (r.sort(), r.top_k(1), r.unique()))(r)
    assert [x.to_list() for x in outs] == [[[0, 1, 1], [0, 1]], [[1], [1]], [[0, 1], [0, 1]]]
    assert {x.dtype for x in outs} == {r.dtype}
    assert jax.eval_shape(Ragged.argsort, r).dtype == jax.eval_shape(Ragged.argmax, r).dtype
    assert jax.eval_shape(Ragged.median, r).dtype == jax.eval_shape(Ragged.mean, r).dtype


def test_agrees_with_awkward_and_numpy(backend):
    @jax.jit
    def run(r, q):
        keep = r > -0.6
        return r.sort(), r.argsort(descending=True), r.top_k(2), r.quantile(q, where=keep, fill=7)

    @given(layouts(4, 30), seeds)
    def compare(lengths, seed):
        rows, q = random_rows(seed, lengths), np.float32(seed % 11 / 10)
        theirs = ak.unflatten(np.concatenate(rows), lengths)
        in_order, positions, top, quantile = run(padded_with_nan(rows, 30), q)
        assert in_order.to_list() == ak.sort(theirs).to_list()
        assert positions.to_list() == ak.argsort(theirs, ascending=False).to_list()
        assert top.to_list() == ak.sort(theirs, ascending=False)[:, :2].to_list()
        kept = [x[x > -0.6] for x in rows]
        assert_rows(quantile, [np.quantile(x, q) if len(x) else 7 for x in kept])

    compare()


def test_features_are_sorted_apart_unless_there_is_a_key(native):
    rows = random_rows(0, [3, 0, 20], (2, 2))
    run = jax.jit(lambda r: (r.sort(), r.argsort(), r.sort(by=r[..., 0, 1])))
    apart, positions, whole = run(padded_with_nan(rows))
    assert_rows(apart, [np.sort(x, axis=0) for x in rows])
    assert_rows(positions, [np.argsort(x, axis=0, kind="stable") for x in rows])
    assert_rows(whole, [x[stable_order(x[:, 0, 1])] for x in rows])


def test_records_move_together(native):
    keys = jax.random.split(jax.random.key(0), 4)
    r = Ragged.from_lengths({"pt": jnp.array([1.0, nan, 3, 2]), "key": keys}, [3, 1])
    assert (r.sort("pt", descending=True)["key"].values == keys[np.array([2, 0, 1, 3])]).all()
    top = r.top_k([2, 0], by=r["pt"].with_capacity(9))
    assert (top["pt"].to_list(), top.capacity) == ([[3, 1], []], 4)


def test_offsets_stay_concrete_inside_jit():
    r = Ragged.from_rows([[1, 3, 2], [4]])
    assert jax.eval_shape(lambda: r.sort().top_k(2).flatten()).shape == (3,)


def test_unique_merges_zeros_and_nans_and_credits_the_first(native):
    r = padded_with_nan([[nan, 0.0, 2, -0.0, -nan, 2], [2], [nan]])
    assert_rows(r.unique(), [[0, 2, nan], [2], [nan]])
    slope = jax.jit(jax.grad(lambda x: r.with_values(x).unique().values.sum()))(r.values)
    assert slope.tolist() == [1, 1, 1, 0, 0, 0, 1, 1, 0, 0, 0]


def test_quantiles_of_special_rows(native):
    rows = [[1, 2, inf], [inf, inf], [-inf, 1], [-3e38, 3e38], [1, nan, 2, 3], [0.1] * 4, [5], []]
    r = padded_with_nan(rows)
    lowest, middle, highest = np.asarray(r.quantile([0, 0.5, 1]))
    assert_array_equal(lowest, np.float32([1, inf, -inf, -3e38, nan, 0.1, 5, nan]))
    assert_array_equal(middle, np.float32([2, inf, -inf, 0, nan, 0.1, 5, nan]))
    assert_array_equal(highest, np.float32([inf, inf, 1, 3e38, nan, 0.1, 5, nan]))
    assert_array_equal(r.median(), middle)


@sweep
def test_median_is_rounded_as_numpy_rounds_it(backend):
    pairs = np.random.default_rng(0).normal(size=(1000, 2)).astype("f4")
    assert_array_equal(Ragged.from_padded(pairs).median(), np.median(pairs, axis=1))


@pytest.mark.parametrize("axis", [None, *(pytest.param(a, marks=sweep) for a in (1, 2))])
def test_median_along_any_axis(native, axis):
    rows = random_rows(1, [3, 1, 6], (4,))
    r = padded_with_nan(rows)
    found = jax.jit(lambda r: r.median(axis, where=r < 1, keepdims=True))(r)
    kept = [np.ma.masked_array(x, x >= 1) for x in rows]
    if axis is None:
        assert_array_equal(found, np.full((1, 1, 1), np.ma.median(np.ma.concatenate(kept))))
    else:
        assert_rows(found, [np.ma.median(x, axis - 1, keepdims=True).filled(nan) for x in kept])


def test_quantile_has_a_gradient_for_q_and_fill_and_makes_no_nan(native):
    r = Ragged.from_rows([[0.0, 10, 1, 99], [], [4]], capacity=7)

    @jax.value_and_grad
    def loss(p):
        x = r.with_values(p["x"])
        return x.quantile(p["q"], where=x < 50, fill=p["fill"]).sum()

    with jax.debug_nans():
        value, slope = loss({"x": r.values, "q": 0.75, "fill": 2.0})
    assert (value, slope["q"], slope["fill"]) == (11.5, 18, 1)
    assert slope["x"].tolist() == [0, 0.5, 0.5, 0, 1, 0, 0]


@sweep
def test_quantiles_of_a_row_too_long_for_float32(native):
    r = Ragged.from_lengths(
        np.repeat(np.float32([0, 1, 2, 3]), [2**24 + 2] * 2 + [0, 1]), [2**25 + 5]
    )
    assert (r.median()[0], r.quantile(1.0)[0]) == (1, 3)


@pytest.mark.parametrize("wide", [False, pytest.param(True, marks=sweep)])
def test_a_quantile_that_lands_on_an_element_ignores_a_huge_neighbour(native, wide):
    # Row k has k as its element k, with -1e9 before it and 1e9 after it.
    rows = np.where(np.arange(51) < np.arange(51)[:, None], -1e9, 1e9).astype("float32")
    np.fill_diagonal(rows, np.arange(51))
    levels = np.arange(51) / 50
    with jax.enable_x64(wide):
        r = Ragged.from_padded(rows)
        for found in r.quantile(levels), jax.jit(r.quantile)(levels.astype("float32")):
            assert_allclose(np.diag(found), np.arange(51), atol=1e-5)


def test_a_quantile_keeps_all_digits_of_a_host_number(native):
    rows = [np.float32(np.arange(n) > 0.3 * (n - 1)) for n in (52, 100_002, 300_004)]
    rows.append(np.float32([*range(16), *[1e9] * 35]))
    levels = [0.3, 0.3 + 1e-8]
    expected = np.transpose([np.quantile(row.astype("float64"), levels) for row in rows])
    assert_allclose(Ragged.from_rows(rows).quantile(levels), expected, rtol=1e-6)


def test_hostile_offsets_sort_only_the_buffer(native):
    @jax.jit
    def run(offsets):
        r = Ragged(jnp.arange(6000.0)[::-1], offsets)
        return r.sort().values, r.argsort().values

    rng = np.random.default_rng(0)
    for limit in [5, 9000, 2**31 - 1] * 20:
        for out in map(np.asarray, run(rng.integers(-limit, limit, 50, np.int32))):
            assert 0 <= out.min() <= out.max() < 6000


R = Ragged.from_rows([[1.0, 2.0], [3.0]])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ragged.zip(a=R).sort(), TypeError, "order a record by"),
        (lambda: ragged.zip(a=R).sort("b"), KeyError, "no field 'b'"),
        (lambda: ragged.zip(a=R).unique(), TypeError, "is a record"),
        (lambda: R.sort(True), TypeError, "descending=True"),
        (lambda: R.sort(R.values), TypeError, "by must be a Ragged"),
        (lambda: R.sort(R[..., None]), ValueError, "one key per element"),
        (lambda: R.argsort(Ragged.from_rows([[1], [2, 3]])), ValueError, "same offsets"),
        (lambda: R.astype(complex).sort(), TypeError, "no order"),
        (lambda: R.astype(complex).median(), TypeError, "no order"),
        (lambda: R[..., None].unique(), ValueError, "scalar elements"),
        (lambda: R.top_k(-1), ValueError, "must not be negative, but it is -1"),
        (lambda: R.top_k(1.5), TypeError, "integers"),
        (lambda: R.top_k([1, 2, 3]), ValueError, "one per row"),
        (lambda: R.quantile(50), ValueError, "but 50 does not"),
        (lambda: R.quantile([0.5, nan]), ValueError, "must lie in"),
        (lambda: R.quantile([[0.5]]), ValueError, "vector"),
        (lambda: R[..., None].quantile([0.5], axis=2), ValueError, "one q at a time"),
        (lambda: R.median(axis=0), ValueError, "combine the rows"),
        (lambda: ragged.stack([R, R]).sort(), ValueError, "jax.vmap"),
    ],
)
def test_refusals(call, error, message, unchecked_types):
    with pytest.raises(error, match=message):
        jax.eval_shape(call)


def test_traced_arguments_are_checked(native):
    raises_at_run_time("it is -2", lambda k: R.top_k(k).offsets, -2)
    raises_at_run_time("must lie in", Ragged.quantile, R, 1.5)
    raises_at_run_time("same offsets", Ragged.sort, R, Ragged.from_rows([[1], [2, 3]]))


def test_cms_sorted_pt(dataset, backend):
    data = dataset("cms_dimuon")
    pt = Ragged.from_lengths(data["muon_pt"], data["muon_count"])
    assert_allclose(pt.sort(descending=True).values, data["ref_sorted_pt"], rtol=0)
