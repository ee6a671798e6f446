"""`ragged.interp` against `np.interp` on each row."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose, assert_array_equal

import ragged
from ragged import Ragged

from ..harness import assert_rows, padded_with_nan, portable_in_sweep, raises_at_run_time

interp = jax.jit(ragged.interp)


def on_row(x, xp, fp):
    return np.interp(x, xp, fp) if len(xp) else np.full(len(x), np.nan)


@portable_in_sweep
def test_matches_numpy_on_ties_infinities_and_nan(backend):
    rng = np.random.default_rng(0)

    def draw(n, *special):
        x = rng.integers(-6, 7, n) / 4
        return np.where(rng.random(n) < 0.2, rng.choice(special, n), x)

    for _ in range(40):
        xp = [np.sort(draw(n, -np.inf, np.inf)) for n in rng.choice([0, 1, 2, 3, 9], 12)]
        fp = [draw(len(row), -np.inf, np.inf, np.nan) for row in xp]
        x = [draw(n, -np.inf, np.inf, np.nan) for n in rng.integers(0, 9, 12)]
        out = interp(*(padded_with_nan(rows, 111) for rows in (x, xp, fp)))
        assert_rows(out, list(map(on_row, x, xp, fp)))


def test_integer_times_are_subtracted_exactly():
    start, fp = 1_700_000_001, Ragged.from_rows([[0.0, 4.0], [0.0, 2.0]])
    xp = Ragged.from_rows([[start, start + 4], [1 - 2**31, 2**31 - 1]])
    assert interp(Ragged.from_rows([[start + 1], [0]]), xp, fp).to_list() == [[1], [1]]
    assert ragged.interp(start + 3, xp, fp)[0] == 3
    assert ragged.interp([start + 0.25, np.inf], xp, fp).tolist() == [0.25, 2]


@pytest.mark.sweep
def test_nanoseconds_and_mixed_widths_with_64_bits(x64):
    start, fp = 1_700_000_000_000_000_001, Ragged.from_rows([[0.0, 1.0]])
    out = interp(Ragged.from_rows([[start + 1]]), Ragged.from_rows([[start, start + 3]]), fp)
    assert_allclose(out.flatten(), [1 / 3], rtol=1e-15)
    x, xp = (Ragged.from_rows(rows, dtype="int32") for rows in ([[1]], [[0, 2**30 + 1]]))
    assert_allclose(interp(x, xp, fp).flatten(), [1 / (2**30 + 1)], rtol=1e-15)


@pytest.mark.sweep
def test_records_features_and_an_array_of_places():
    xp = Ragged.from_rows([[0.0, 2.0], [], [1.0]], dtype="float32")
    fp = xp.with_values({"n": np.int32([0, 10, 7]), "v": np.float32([[0, 1], [2, 5], [8, 9]])})
    out = ragged.interp(np.float32([[0.5, 1], [0, 0], [0, 3]]), xp, fp)
    assert_array_equal(out["n"], [[2.5, 5], [np.nan] * 2, [7, 7]])
    assert_array_equal(out["v"][::2], [[[0.5, 2], [1, 3]], [[8, 9], [8, 9]]])


@pytest.mark.sweep
def test_derivatives_in_all_three_arguments(x64, backend):
    x = padded_with_nan([[-1, 0.3, 1.7, 9], [], [4]], dtype=float)
    xp = padded_with_nan([[0, 1, 3], [], [2]], dtype=float)

    @jax.jit
    def f(a, b, c):
        return ragged.interp(x.with_values(a), xp.with_values(b), xp.with_values(c)).sum()

    check_grads(f, (x.values, xp.values, xp.values**2), 2, eps=1e-6)


@pytest.mark.sweep
def test_gradients_stay_finite_beside_ties_infinities_and_empty_rows():
    x = padded_with_nan([[1, 1.5, np.inf], [3], [0, 5]])
    xp, fp = padded_with_nan([[1, 1, 2], [], [-np.inf, 1, np.inf]]), np.float32([9, 2, 4, 5, 6, 7])

    def loss(a, b, c):
        out = ragged.interp(x.with_values(a), xp.with_values(b), xp.with_values(c))
        return out.sum(where=out == out).sum()

    dx, dxp, dfp = jax.jit(jax.grad(loss, (0, 1, 2)))(x.values, xp.values, np.pad(fp, (0, 3)))
    assert dx.tolist() == [2, 2, 0, 0, 0, 0, 0, 0, 0]
    assert dxp.tolist() == [0, -3, -1, 0, 0, 0, 0, 0, 0]
    assert dfp.tolist() == [0, 1.5, 1.5, 0, 2, 0, 0, 0, 0]


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_point_that_is_read_often_has_an_accurate_gradient(dtype):
    x = Ragged(jnp.full(2**20, 0.1, dtype), [0, 2**20])
    xp = Ragged(jnp.array([0, 1], dtype), [0, 2])

    def loss(fp):
        return ragged.interp(x, xp, xp.with_values(fp)).sum()[0]

    share = float(x.values[0])
    found = jax.grad(loss)(xp.values).astype("float32")
    assert_allclose(found, np.array([1 - share, share]) * 2**20, 8 * float(jnp.finfo(dtype).eps))


def test_bad_input_is_refused(unchecked_types):
    good, falls = Ragged.from_rows([[0.0], [1.0, 2.0]]), Ragged.from_rows([[0.0], [2.0, 1.0]])
    with pytest.raises(ValueError, match=r"xp must never fall.*position 1 of row 1"):
        ragged.interp(good, falls, good)
    raises_at_run_time("xp must never fall", ragged.interp, good, falls, good)
    with pytest.raises(ValueError, match="xp and fp must have the same offsets"):
        ragged.interp(good, good, good[::-1])
    with pytest.raises(ValueError, match="same number of rows"):
        ragged.interp(good[:1], good, good)
    with pytest.raises(TypeError, match="xp must be a Ragged"):
        ragged.interp(good, np.arange(3), good)


@portable_in_sweep
def test_nan_in_the_padding_or_an_empty_row_reaches_no_gradient(backend):
    xp = padded_with_nan([[1, 2], [], [3, 5], []])
    x = padded_with_nan([[1.5], [np.nan, np.inf], [4], [np.nan]])

    def total(places, values):
        return ragged.interp(x, xp.with_values(places), xp.with_values(values)).sum()[::2].sum()

    places, values = jax.jit(jax.grad(total, (0, 1)))(xp.values, 2 * xp.values)
    assert values.tolist() == [0.5] * 4 + [0] * 3 and places.tolist() == [-1] * 4 + [0] * 3
