"""Searching, counting and drawing, against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from jax.experimental import checkify
from numpy.testing import assert_allclose, assert_array_equal

import ragged
from ragged import Ragged

from ..harness import assert_rows, layouts, padded_with_nan, random_rows, seeds
from .test_index import portable_in_sweep

NAN, INF = np.nan, np.inf


@jax.jit
def search_and_count(edges, x, weights):
    found = [edges.searchsorted(x, side) for side in ("left", "right")]
    return (
        found,
        edges.searchsorted(x.first(fill=0)),
        x.histogram(edges),
        x.histogram(edges, weights),
    )


@portable_in_sweep
@given(m=layouts(4, 20), n=layouts(4, 200), seed=seeds)
def test_each_row_is_numpys(backend, m, n, seed):
    rng = np.random.default_rng(seed)
    edges = [np.sort(np.where(abs(e) > 1.4, np.copysign(INF, e), e)) for e in random_rows(seed, m)]
    xs = [rng.choice([NAN, INF, -INF, -0.0, *np.arange(-12, 13) / 8], k) for k in n]
    weights = random_rows(seed, n)
    inputs = padded_with_nan(edges, 20), padded_with_nan(xs, 200), padded_with_nan(weights, 210)
    found, first, counts, sums = search_and_count(*inputs)
    rows = list(zip(edges, xs, weights, strict=True))
    for side, out in zip(("left", "right"), found, strict=True):
        assert_rows(out, [np.searchsorted(e, x, side) for e, x, _ in rows])
    assert_rows(first, [np.searchsorted(e, [*x, 0][0]) for e, x, _ in rows])
    assert_rows(counts, [np.histogram(x, e)[0] if len(e) else [] for e, x, _ in rows])
    assert_rows(sums, [np.histogram(x, e, weights=w)[0] if len(e) else [] for e, x, w in rows])
    assert (counts.capacity, counts.dtype) == (20, jnp.sum(True).dtype)


def test_searchsorted_takes_each_form_and_puts_nan_last():
    edges = Ragged.from_rows([[1, 3, NAN], [], [2, 2]])
    assert edges.searchsorted(2).tolist() == [1, 0, 0]
    assert edges.searchsorted(NAN).tolist() == [2, 0, 2]
    assert edges.searchsorted([[NAN, 1], [0, 0], [2, 1]], "right").tolist() == [
        [3, 1],
        [0, 0],
        [2, 0],
    ]
    x = Ragged.from_rows([[[0, 4]], [], [[3, 2]]])
    assert edges.searchsorted(x).to_list() == [[[0, 2]], [], [[2, 0]]]


def test_edges_of_capacity_zero():
    x, edges = Ragged.from_rows([[1.0], [2.0]]), Ragged.from_rows([[], []])
    found, _, counts, sums = search_and_count(edges, x, x)
    assert (found[0].to_list(), counts.to_list(), sums.to_list()) == (
        [[0], [0]],
        [[], []],
        [[], []],
    )


def test_values_are_compared_without_rounding():
    assert Ragged.from_rows([[2048, 2049, 2050]]).searchsorted(np.float16(2050)).tolist() == [2]
    assert Ragged.from_rows([[2**30, 2**30 + 1]]).searchsorted(2**30 + 1).tolist() == [1]
    assert Ragged.from_rows([[0, 200]], dtype="uint8").searchsorted(np.int8(-1)).tolist() == [0]
    assert Ragged.from_rows([[False, True]]).searchsorted(True).tolist() == [1]
    edges = Ragged.from_rows([[0, 1, 2]], dtype="bfloat16")
    assert Ragged.from_rows([[0.9999, 2.0001]]).histogram(edges).to_list() == [[1, 0]]


@portable_in_sweep
@pytest.mark.parametrize(
    ("weight", "count", "total"),
    [(np.float32(0.3), 10**6, 300_000), (np.float16(1), 3000, 3000), (np.int8(100), 3000, 300_000)],
)
@pytest.mark.optimised
def test_a_full_bin_neither_drifts_nor_wraps(backend, weight, count, total):
    weights = Ragged.from_lengths(np.full(count, weight), [count])
    out = weights.histogram(Ragged.from_rows([[-1, 0, 200]]), weights)
    assert_allclose(out.flatten(), [0, total], rtol=1e-6)
    assert out.dtype == jnp.sum(weight).dtype


@portable_in_sweep
def test_weights_may_be_records_and_get_gradients(backend):
    x, edges = Ragged.from_rows([[0.5, 9, 1.5, 0], [NAN]]), Ragged.from_rows([[0, 1, 2], [0, 1]])

    def squares(w, values):
        w = x.with_values(w)
        out = x.with_values(values).histogram(
            edges, ragged.zip(w=w, both=w[..., None] * np.ones(2, "f4"))
        )
        return (out["w"] ** 2).sum(None), out

    weights = jnp.float32([1, NAN, 3, 4, INF])
    (dw, dx), out = jax.jit(jax.grad(squares, (0, 1), has_aux=True))(weights, x.values)
    assert out["both"].to_list() == [[[5, 5], [3, 3]], [[0, 0]]]
    assert (dw.tolist(), dx.tolist()) == ([10, 0, 6, 10, 0], [0] * 5)


@portable_in_sweep
def test_draws_follow_the_softmax(backend):
    shares, count = np.float32([0, 0.1, 0.6, 0, 0.3, 0]), 20_000
    with np.errstate(divide="ignore"):
        columns = [np.log(shares) - 500, np.where(shares > 0.2, INF, 0)]
    r = Ragged.from_padded(np.tile(np.stack(columns, 1).astype("f4"), (count, 1, 1)))
    draws = np.asarray(r.categorical(jax.random.key(0)))
    joint = np.histogram2d(*draws.T, bins=np.arange(7))[0]
    expected = count * np.outer(shares, (shares > 0.2) / 2)
    assert np.all(abs(joint - expected) <= 4 * np.sqrt(expected))


@portable_in_sweep
def test_a_draw_depends_on_its_own_row_alone(backend):
    keys = jax.random.split(jax.random.PRNGKey(0), 200)
    draw = jax.jit(jax.vmap(Ragged.categorical, (None, 0)))
    a = draw(padded_with_nan([[1, NAN], [0, 0, 0], [-INF], []], dtype=np.float16), keys)
    b = draw(padded_with_nan([np.arange(40), [0, 0, 0]]), keys)
    assert_array_equal(a[:, 1], b[:, 1])
    assert set(a[:, 1].tolist()) == {0, 1, 2}
    assert_array_equal(a[:, [0, 2, 3]], -1)


def test_integers_with_no_common_dtype_are_refused():
    with jax.enable_x64(False), pytest.raises(TypeError, match=r"(?s)holds both.*astype"):
        Ragged.from_rows([[2**31]], dtype="uint32").searchsorted(-1)


def test_mixed_dtypes_compare_exactly_or_raise(x64):
    assert Ragged.from_rows([[0.1, 0.2]], dtype="f4").searchsorted(0.1, "right")[0] == 1
    assert Ragged.from_rows([[1, 9]], dtype="uint64").searchsorted(5)[0] == 1
    with pytest.raises(TypeError, match="no integer dtype"):
        Ragged.from_rows([[2**60 + 2]], dtype="uint64").histogram(Ragged.from_rows([[0, 2**60]]))


def test_checkify_of_a_stack_works_through_lax_map():
    edges = Ragged.from_rows([[0.0, 2, 5], [0, 1]])
    stack = ragged.stack([Ragged.from_rows(x) for x in ([[1.0, 3], [0.5]], [[4.0], []])])
    checked = checkify.checkify(lambda r: r.histogram(edges), checkify.index_checks)
    error, counts = jax.lax.map(checked, stack)
    assert error.get() is None
    assert counts.to_list() == [[[1, 1], [1]], [[0, 1], [0]]]
