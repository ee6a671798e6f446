"""`pick` with a `Ragged` of positions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import ragged
from ragged import Ragged

from ..harness import padded_with_nan, raises_at_run_time

ROWS = [[10, 11], [], [30]]


def positions(values, dtype="int32"):
    """Rows of 3, 1 and 1, and padding that is out of range."""
    return Ragged(np.array([*values, 99], dtype), [0, 3, 4, 5])


@pytest.mark.parametrize(
    "dtype",
    ["uint32", *(pytest.param(x, marks=pytest.mark.sweep) for x in ("i1", "u1", "i8", "u8"))],
)
def test_any_position_outside_the_row_gives_fill(dtype, x64):
    limits = np.iinfo(dtype)
    wanted = positions([1, limits.max, limits.min or 2, 0, 0], dtype)
    for wrap in (lambda f: f, jax.jit):
        out = wrap(lambda r, p: r.pick(p, fill=-7))(padded_with_nan(ROWS), wanted)
        assert out.to_list() == [[11, -7, -7], [-7], [30]]


def test_records_and_a_fill_per_row():
    r = padded_with_nan(ROWS)
    record = ragged.zip(a=r, b=r.map(lambda x: jnp.stack([x, -x])))
    out = record.pick(positions([1, -1, 1, -1, 1]), fill={"a": [1, 2, 3], "b": [4, 5]})
    assert out["a"].to_list() == [[11, 1, 11], [2], [3]]
    assert out["b"].to_list() == [[[11, -11], [4, 5], [11, -11]], [[4, 5]], [[4, 5]]]


def test_without_fill_a_bad_position_raises():
    r, bad = padded_with_nan(ROWS), positions([1, -1, 1, 0, 0])
    assert r.pick(Ragged(np.int32([1, 0, 0, 99]), [0, 2, 2, 3])).to_list() == [[11, 10], [], [30]]
    with pytest.raises(IndexError, match="Position -1 is out of range for row 0"):
        r.pick(bad)
    raises_at_run_time("Position -1 is out of range for row 0", Ragged.pick, r, bad)


def test_positions_that_are_all_empty_need_no_dtype():
    assert padded_with_nan(ROWS).pick(Ragged.from_rows([[], [], []])).to_list() == [[], [], []]


@pytest.mark.parametrize(
    ("wanted", "fill", "error", "message"),
    [
        (lambda p: p.astype(float), 0, TypeError, "must be integers"),
        (lambda p: p > 0, 0, TypeError, "must be integers"),
        (lambda p: p[..., None], 0, ValueError, "no feature axes"),
        (lambda p: p[:2], 0, ValueError, "same number of rows"),
        (lambda p: p, np.zeros(6), ValueError, "does not broadcast"),
    ],
)
def test_bad_input_is_refused(wanted, fill, error, message):
    with pytest.raises(error, match=message):
        padded_with_nan(ROWS).pick(wanted(positions([0] * 5)), fill=fill)


@pytest.mark.sweep
def test_repeats_and_a_shared_fill_have_accurate_gradients(backend):
    wanted = Ragged(np.tile(np.int32([0, -1]), 2**20), [0, 2**21])

    def loss(x, fill):
        return (0.1 * Ragged(x, [0, 1]).pick(wanted, fill=fill)).sum()[0]

    dx, dfill = jax.grad(loss, (0, 1))(jnp.ones(1, "float32"), jnp.float32(0))
    assert_allclose([dx[0], dfill], 0.1 * 2**20, rtol=1e-5)
