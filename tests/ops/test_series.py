"""Shifts, fills, ranks and discounted sums, against pandas, SciPy and loops."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from hypothesis import given
from jax.test_util import check_grads

import ragged
from ragged import Ragged

from ..harness import assert_rows, layouts, padded_with_nan, rows_with_nan, seeds

ROWS, CAPACITY = 5, 60
some_rows = given(layouts(ROWS, CAPACITY), seeds)


def test_shift_matches_pandas(backend):
    @some_rows
    def compare(lengths, seed):
        rows = rows_with_nan(seed, lengths)
        r = padded_with_nan(rows, CAPACITY)
        for n in (0, 1, -1, 3, -7, 100):
            assert_rows(r.shift(n), [pd.Series(row).shift(n) for row in rows])

    compare()


def test_shift_by_a_traced_or_a_huge_number(backend):
    r = Ragged.from_rows([[1, 2, 3], [], [4]])
    found = jax.vmap(lambda n: r.shift(n, fill=0))(jnp.array([1, -2, 2**31 - 1, -(2**31)]))
    nothing = [[0, 0, 0], [], [0]]
    assert found.to_list() == [[[0, 1, 2], [], [0]], [[3, 0, 0], [], [0]], nothing, nothing]
    assert r.shift(2**32 + 1, fill=0).to_list() == nothing


def test_a_fill_may_differ_by_row_feature_and_field(backend):
    r = Ragged.from_rows([[[1, 2], [3, 4]], [[5, 6]]], capacity=4)
    assert r.shift(fill=np.array([8, 9])).to_list() == [[[8, 9], [1, 2]], [[8, 9]]]
    assert r.shift(fill=r.last()).to_list() == [[[3, 4], [1, 2]], [[5, 6]]]
    filled = r.fill_forward(where=r % 3 == 0, fill=-r.first())
    assert filled.to_list() == [[[-1, -2], [3, -2]], [[-5, 6]]]
    both = ragged.zip(n=r[..., 0], flag=r[..., 0] > 0).shift(fill=dict(n=-1, flag=False))
    assert both.to_list() == [dict(n=[-1, 1], flag=[False, True]), dict(n=[-1], flag=[False])]


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", ["int8", "uint32", "bfloat16", "complex64", "int4"])
def test_lags_keep_any_dtype(dtype, backend):
    r = Ragged.from_rows([[1, 2, 3], [], [4]])
    out = r.astype(dtype).fill_forward(where=r != 2, fill=0).shift(fill=7)
    assert out.dtype == dtype and out.to_list() == [[7, 1, 1], [], [7]]


def test_a_traced_fill_gets_its_gradient(backend, x64):
    r = padded_with_nan([[0.5, np.nan, 2.0], [], [np.nan, np.nan, 4.0]], dtype=np.float64)

    def total(fill):
        return (r.fill_forward(fill=fill).shift(fill=2 * fill) ** 2).sum(axis=None)

    assert jax.grad(total)(1.0) == 2 * 8 + 2 * 2
    np.testing.assert_array_equal(jax.grad(total)(jnp.ones(3)), [8, 0, 12])


def test_fill_forward_matches_pandas(backend):
    @some_rows
    def compare(lengths, seed):
        rows = rows_with_nan(seed, lengths, (2,))
        r, frames = padded_with_nan(rows, CAPACITY), list(map(pd.DataFrame, rows))
        assert_rows(r.fill_forward(), [x.ffill() for x in frames])
        assert_rows(r.fill_forward(reverse=True, fill=9), [x.bfill().fillna(9) for x in frames])

    compare()


def test_fill_forward_keeps_a_nan_that_is_not_a_gap_and_leaves_integers_alone():
    r = Ragged.from_rows([[1.0, np.nan, 3.0, np.nan]])
    counts = Ragged.from_rows([[1, 1, 0, 0]])
    assert_rows(r.fill_forward(where=counts > 0), [[1, np.nan, np.nan, np.nan]])
    assert ragged.zip(x=r, n=counts).fill_forward().to_list() == [
        dict(x=[1, 1, 3, 3], n=[1, 1, 0, 0])
    ]


@pytest.mark.parametrize("method", ["average", "min", "max", "dense", "ordinal"])
def test_rank_matches_scipy(method, backend):
    def ranks(row):
        known = ~np.isnan(row)
        out = np.full(len(row), np.nan)
        out[known] = scipy.stats.rankdata(row[known], method)
        return out

    @some_rows
    def compare(lengths, seed):
        rows = rows_with_nan(seed, lengths)
        r = padded_with_nan(rows, CAPACITY)
        assert_rows(r.rank(method), list(map(ranks, rows)), 0, 0)
        assert_rows(r.rank(method, descending=True), [ranks(-row) for row in rows], 0, 0)

    compare()


def test_rank_tells_large_integers_apart_and_is_never_narrow(backend):
    top = 2**31 - 1
    assert Ragged.from_rows([[top, top - 1, -top - 1]]).rank().to_list() == [[3, 2, 1]]
    ranks = Ragged.from_lengths(jnp.zeros(600, jnp.bfloat16), [600]).rank("ordinal")
    assert ranks.dtype == jnp.float32 and ranks.to_list() == [list(range(1, 601))]


def discounted(row, decay, reverse):
    out, step = row.copy(), -1 if reverse else 1
    with np.errstate(invalid="ignore"):
        for i in range(len(row))[::step][1:]:
            out[i] += decay[i] * out[i - step]
    return out


@pytest.mark.parametrize("reverse", [False, True])
def test_discounted_cumsum_matches_a_loop(reverse, backend):
    @some_rows
    def compare(lengths, seed):
        rows = rows_with_nan(seed, lengths)
        decays = [np.random.default_rng(seed).integers(0, 5, n) / 4 for n in lengths]
        r, decay = padded_with_nan(rows, CAPACITY), padded_with_nan(decays, CAPACITY + 2)
        expected = [discounted(*pair, reverse) for pair in zip(rows, decays, strict=True)]
        assert_rows(r.discounted_cumsum(decay, reverse=reverse), expected)

    compare()


def test_a_decay_is_any_operand():
    r = Ragged.from_rows([[[4.0, 4.0], [0.0, 0.0]], [[8.0, 8.0], [0.0, 0.0]]])
    two = np.float32([0.5, 0.25])
    assert r.discounted_cumsum(two).last().tolist() == [[2, 1], [4, 2]]
    assert r.discounted_cumsum(two[:, None, None]).last().tolist() == [[2, 2], [2, 2]]
    assert r[..., :1].discounted_cumsum(two).last().tolist() == [[2, 1], [4, 2]]
    both = ragged.zip(a=r, b=r).discounted_cumsum(dict(a=0.5, b=1.0)).last()
    assert both["a"].tolist() == [[2, 2], [4, 4]] and both["b"].tolist() == [[4, 4], [8, 8]]
    assert Ragged.from_rows([[1, 2, 3]]).discounted_cumsum(10).to_list() == [[1, 12, 123]]


def test_the_first_decay_is_never_used(backend, x64):
    r = Ragged.from_rows([[1.0, 2.0, 3.0], [4.0]])

    def total(decay):
        return r.discounted_cumsum(r.with_values(decay)).sum(axis=None)

    decay = jnp.array([np.nan, 0.5, 0.5, np.inf])
    assert total(decay) == 1 + 2.5 + 4.25 + 4
    assert jax.grad(total)(decay).tolist() == [0, 1.5, 2.5, 0]
    assert jax.jvp(total, (decay,), (decay,))[1] == 2


@pytest.mark.sweep
def test_reversed_series_have_derivatives(backend, x64):
    r = padded_with_nan([[0.5, -1.0, 2.0, 0.3], [], [-0.7, 0.9]], dtype=np.float64)

    def f(values):
        x = r.with_values(values)
        x = x.fill_forward(where=x > 0, fill=1, reverse=True) * x.shift(-2, fill=1)
        return x.discounted_cumsum(x, reverse=True).sum()

    check_grads(jax.jit(f), [r.values], 2, eps=1e-6)


def test_long_runs_of_decays_make_no_nan(backend):
    n = 2000
    r = Ragged.from_rows([np.zeros(n), np.r_[np.inf, np.zeros(n - 1)]], dtype="float32")
    assert r.discounted_cumsum(np.float32([[2], [0.5]])).last().tolist() == [0, np.inf]


def test_half_precision_neither_rounds_the_decay_nor_drifts(backend):
    r = Ragged.from_lengths(jnp.ones(2000, jnp.bfloat16), [2000])
    out = r.discounted_cumsum(0.999).last()
    assert out.dtype == jnp.bfloat16
    np.testing.assert_allclose(out.astype("float32"), (1 - 0.999**2000) / 0.001, rtol=2**-8)


@pytest.mark.parametrize(
    ("call", "error", "match"),
    [
        (lambda r: r.shift(), ValueError, "would be NaN, which int32"),
        (lambda r: r.shift(1.5, fill=0), TypeError, "n must be integers"),
        (lambda r: r.shift([1, 2], fill=0), ValueError, "n must be one integer"),
        (lambda r: r.shift(fill=0.5), ValueError, "cannot hold"),
        (lambda r: r.shift(fill=None), TypeError, "it is None"),
        (lambda r: r.shift(fill=[1, 2, 3]), ValueError, "does not broadcast"),
        (lambda r: r.fill_forward(where=r > 1), ValueError, "would be NaN"),
        (lambda r: r.rank("first"), ValueError, "'ordinal'"),
        (lambda r: r.astype("complex64").rank(), TypeError, "has no order"),
        (lambda r: r.discounted_cumsum(r[:, 1:]), ValueError, "same offsets"),
    ],
)
def test_bad_input_is_refused(call, error, match, unchecked_types):
    with pytest.raises(error, match=match):
        call(Ragged.from_rows([[1, 2], [3]], dtype="int32"))
