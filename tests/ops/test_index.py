"""Indexing and selection, against Python lists, NumPy and Awkward."""

import itertools

import awkward as ak
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import ragged
from ragged import Ragged

from ..harness import layouts, padded_with_nan, portable_in_sweep, random_rows, seeds

ROWS = [[1, 2, 3], [], [4], [5, 6, 7, 8, 9], [10, 11]]
BOUNDS = [None, -(2**70), -(2**31), -6, -5, -3, -1, 0, 1, 2, 5, 6, 2**31]
STEPS = [None, 2, 3, -1, -2, 2**31, -(2**70)]

# For tests that are slow to compile. The contract's tests cover both backends in every run.


@pytest.fixture
def r():
    return padded_with_nan(ROWS)


@pytest.mark.parametrize("step", STEPS)
def test_every_slice_is_pythons(r, step):
    for start, stop in itertools.product(BOUNDS, repeat=2):
        cut = slice(start, stop, step)
        assert r[:, cut].to_list() == [row[cut] for row in ROWS], cut
        assert r[cut].to_list() == ROWS[cut], cut
        assert r[cut].capacity == r[:, cut].capacity == r.capacity
    assert r[3, -(2**70) :: step].tolist() == ROWS[3][-(2**70) :: step]


@portable_in_sweep
@pytest.mark.parametrize("step", [1, -1, 3, -(2**31)])
def test_slices_of_traced_rows_with_traced_bounds(backend, r, step):
    cuts = jax.jit(lambda r, a, b: [r[:, a:b:step], r[:, :b:step], r[3:0:step, a::step]])
    for a, b in itertools.product([-(2**31), *range(-6, 7), 2**31 - 1], repeat=2):
        assert [x.to_list() for x in cuts(r, np.int32(a), np.int32(b))] == [
            [row[a:b:step] for row in ROWS],
            [row[:b:step] for row in ROWS],
            [row[a::step] for row in ROWS[3:0:step]],
        ]


def test_every_form_of_index_is_numpys_on_a_rectangle():
    x = np.arange(3 * 4 * 2 * 3, dtype=np.float32).reshape(3, 4, 2, 3)
    r = padded_with_nan(x)
    rows = [1, np.int8(-3), jnp.array(2), slice(None), slice(2, 0, -1), [2, -3], x[:, 0, 0, 0] > 0]
    positions = [-4, slice(None), slice(1, None, 2)]
    features = [(), (1,), (..., -1), (None, slice(1, None))]
    indices = [(a, b, *c) for a, b, c in itertools.product(rows, positions, features)]
    indices += [..., (), (1, ...), (1, ..., 0), (..., None), (..., [2, 0]), (..., 1, slice(2))]
    for index in [*indices, range(2), [], np.s_[:, :, [True, False]], np.s_[1:, 2, ::-1, 0]]:
        out = r[index]
        if isinstance(out, Ragged):
            assert out.to_list() == x[index].tolist(), index
        else:
            assert_array_equal(out, x[index], strict=True, err_msg=str(index))


@jax.jit
def selections(r, positions, rows):
    return [r[r > 0], r[positions], r.take_rows(rows, capacity=60), r.flip(), r[1:, -2:]]


@portable_in_sweep
@given(
    lengths=layouts(5, 20), seed=seeds, rows=st.lists(st.integers(-5, 4), min_size=3, max_size=3)
)
def test_selections_are_awkwards(backend, lengths, seed, rows):
    lists, rng = random_rows(seed, lengths), np.random.default_rng(seed)
    places = [rng.integers(0, n, rng.integers(4)) if n else np.zeros(0, int) for n in lengths]
    x, p = (ak.unflatten(np.concatenate(a), [*map(len, a)]) for a in (lists, places))
    inputs = padded_with_nan(lists, 20), Ragged.from_rows(places, capacity=15), np.array(rows)
    expected = [y.to_list() for y in (x[x > 0], x[p], x[rows], x[:, ::-1], x[1:, -2:])]
    assert [y.to_list() for y in selections(*inputs)] == expected
    assert inputs[0][rows].to_list() == expected[2]
    assert inputs[0].first(fill=9).tolist() == ak.fill_none(ak.firsts(x), 9).to_list()
    assert inputs[0].last(fill=9).tolist() == ak.fill_none(ak.firsts(x[:, -1:]), 9).to_list()


@portable_in_sweep
def test_records_of_any_dtype(backend, x64):
    keys = jax.random.split(jax.random.key(0), 11)
    x = np.arange(1, 12)
    dtypes = ["bool", "int4", "uint8", "bfloat16", "float64", "complex128"]
    values = {name: (x % 7).astype(jnp.dtype(name)) for name in dtypes}
    values |= {"x": x, "wide": np.outer(x, [1, 2, 3]), "none": np.zeros((11, 0)), "key": keys}

    @jax.jit
    def select(r):
        r = r[r["x"] != 2][::-1, :3].flip()
        return r.combinations(2, capacity=6), r[:2, -1], ragged.cartesian(r, r, capacity=18)

    pairs, last, product = select(Ragged.from_lengths(values, [*map(len, ROWS)]))
    assert [r["x"].to_list() for r in pairs] == [
        [[11], [7, 7, 6], [], [], [3]],
        [[10], [6, 5, 5], [], [], [1]],
    ]
    assert last["x"].tolist() == [10, 5]
    for found in [last, *(r.flatten() for r in (*pairs, *product))]:
        places = np.asarray(found["x"]) - 1
        assert (found.pop("key") == keys[places]).all()
        for name, field in found.items():
            assert_array_equal(field, values[name][places], strict=True)


def test_offsets_stay_concrete_inside_jit(r):
    keep, positions = r > 2, Ragged.from_rows([[1, 1], [], [], [0], []])

    @jax.jit
    def f(x):
        kept = r.with_values(x)[keep][[3, 0, 3]][::-1, 1:4].flip()
        return kept.flatten(), kept[0], kept[-1, -1], r.with_values(x)[positions].flatten()

    assert [x.tolist() for x in f(r.values)] == [[8, 7, 6] * 2, [8, 7, 6], 6, [2, 2, 5]]
    assert "check" not in str(jax.make_jaxpr(f)(r.values))


def test_the_padding_of_an_index_is_invisible(backend, x64, r):
    positions = Ragged(np.array([2, 0, -1, 2**40]), [0, 1, 1, 2, 2, 2])
    keep = Ragged(np.arange(20) % 4 > 1, r.offsets)
    for get in (Ragged.__getitem__, jax.jit(Ragged.__getitem__)):
        assert get(r, positions).to_list() == [[3], [], [4], [], []]
        assert get(r, keep).to_list() == [[3], [], [4], [7, 8], [11]]
        assert get(r, keep).capacity == r.capacity


@portable_in_sweep
def test_gradient_reaches_the_selected_elements(backend, r):
    def total(x):
        s = r.with_values(x)
        return s[s > 8].sum(None) + s[[0, 0], -1].sum() + s[3, 1]

    assert jax.grad(total)(r.values).tolist() == [0, 0, 2, 0, 0, 1, 0, 0, 1, 1, 1, 0, 0, 0]


def test_an_eager_gradient_needs_no_capacity(r):
    def total(x):
        s = r.with_values(x)
        a, b = s[s > 7].combinations(2)
        return (a * b)[[3]].sum(None)

    assert jax.grad(total)(r.values).tolist() == [0] * 7 + [9, 8] + [0] * 5


def test_gradient_for_capacity_zero(backend):
    def total(x):
        return Ragged(x, [0, 0]).take_rows([0], capacity=3).sum(None)

    assert jax.grad(total)(jnp.zeros(0)).shape == (0,)


def test_repeats_of_half_floats_have_a_wide_gradient(backend):
    def total(x):
        return Ragged(x, [0, 1]).take_rows(np.zeros(3000, int)).sum(None)

    assert jax.jit(jax.grad(total))(jnp.ones(1, "float16")).tolist() == [3000]


@portable_in_sweep
def test_many_rows_and_a_long_one(backend):
    rng = np.random.default_rng(0)
    lengths = [*rng.poisson(2, 100_000), 1_000_000, 0]
    values = rng.normal(size=sum(lengths)).astype("f4")
    r, x = Ragged.from_lengths(values, lengths), ak.unflatten(values, lengths)

    def select(r):
        return r[r > 0][::-1, -2::-1]

    out = jax.jit(select)(r)
    assert_array_equal(out.lengths, ak.num(select(x)).to_numpy())
    assert_array_equal(out.flatten(), ak.flatten(select(x)).to_numpy())


@portable_in_sweep
@pytest.mark.parametrize("step", [None, -1, pytest.param(2, marks=pytest.mark.sweep), -2])
def test_slices_with_one_bound_per_row(backend, r, step):
    def cuts(r, a, b):
        return [r[:, a:b:step], r[:, a::step], r[:, 1:b:step]]

    rng, jitted = np.random.default_rng(0), jax.jit(cuts)
    for a, b in rng.choice([-(2**31), *range(-6, 7), 2**31 - 1], (30, 2, 5)).astype("int32"):
        expected = [
            [row[i:j:step] for row, i, j in zip(ROWS, starts, stops, strict=True)]
            for starts, stops in [(a, b), (a, [None] * 5), ([1] * 5, b)]
        ]
        for run in (cuts, jitted):
            assert [x.to_list() for x in run(r, a, b)] == expected


def test_bounds_per_row_may_have_any_integer_type(r):
    expected = [[1], [], [], [5, 6, 7, 8, 9], [10, 11]]
    for stops in ([1, 0, 0, 2**40, 2], np.uint8([1, 0, 0, 255, 2]), np.uint64([1, 0, 0, 2**63, 2])):
        assert r[:, :stops].to_list() == expected
    unsigned = np.uint32([1, 0, 0, 2**32 - 1, 2])
    assert jax.jit(lambda n: r[..., None][:, :n, 0])(unsigned).to_list() == expected
    assert r[:0][:, : np.zeros(0, int)].to_list() == []
