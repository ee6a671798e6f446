"""Small inputs on which hand-written recipes, and other libraries, go wrong."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import ragged
from ragged import Ragged

from ..harness import assert_rows, mesh, padded_with_nan, raises_at_run_time

pytestmark = [pytest.mark.usefixtures("backend"), pytest.mark.optimised]
INFINITE = [[-inf, -inf], [], [0.5, 1.5], [inf, 1]]


def gradient(f, r):
    return jax.grad(lambda values: f(r.with_values(values)))(r.values)


def test_logsumexp_of_infinite_rows():
    assert_allclose(Ragged.from_rows(INFINITE).logsumexp(), [-inf, -inf, 1.813262, inf], rtol=1e-6)


def test_unused_infinite_rows_have_gradient_zero():
    found = gradient(lambda r: r.logsumexp()[2], Ragged.from_rows(INFINITE))
    assert_allclose(found, [0, 0, 0.268941, 0.731059, 0, 0], atol=1e-6)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "cumlogsumexp", "cummax", "cummin"])
def test_unused_infinite_rows_have_gradient_zero_in_scans(name):
    found = gradient(lambda r: getattr(r, name)().values[3], Ragged.from_rows(INFINITE))
    assert_array_equal(found[np.array([0, 1, 4, 5])], 0)
    assert np.any(found[2:4])


def test_softmax_of_infinite_rows():
    r = Ragged.from_rows([[-inf, -inf], [inf, 1, inf], [-inf, 3], [-inf, nan]])
    assert_rows(r.softmax(), [[0, 0], [0.5, 0, 0.5], [0, 1], [nan, nan]])
    half = np.log(0.5)
    assert_rows(r.log_softmax(), [[-inf, -inf], [half, -inf, half], [-inf, 0], [nan, nan]])
    assert_rows(r.cumlogsumexp(), [[-inf, -inf], [inf, inf, inf], [-inf, 3], [-inf, nan]])
    assert_array_equal(gradient(lambda r: r.logsumexp()[0], r)[:2], 0)


def test_softmax_ignores_padding_and_offset():
    r = Ragged(jnp.array([-200.0, -201.0, 0.0]), [0, 2])
    assert_rows(r.softmax(), [[0.731059, 0.268941]], atol=1e-6)
    assert_rows((r + 1e6).log_softmax(), [np.log([0.731059, 0.268941])], atol=1e-6)


def test_nan_in_padding_does_not_reach_a_parameter():
    r = Ragged(jnp.array([2.0, 3.0, nan]), [0, 2])
    assert jax.grad(lambda w: (w * r).sum()[0])(1.0) == 5


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["concrete", "traced"])
def test_function_undefined_on_padding(wrap):
    slope = wrap(jax.grad(lambda w, r: r.map(lambda x: w * jnp.log(x - 1)).sum(axis=None)))
    assert_allclose(slope(1.0, Ragged.from_rows([[2.0, 3], [5], []], capacity=6)), 2.079442, 1e-6)
    assert slope(1.0, Ragged.from_rows([[], [], []], capacity=6)) == 0


def test_function_undefined_on_padding_with_an_empty_member():
    both = ragged.stack([padded_with_nan([[2, 3], [5]]), padded_with_nan([[], []])])

    def loss(w):
        return jax.vmap(lambda r: r.map(lambda x: w * jnp.log(x - 1)).sum())(both).sum()

    assert_allclose(jax.grad(loss)(1.0), 2.079442, rtol=1e-6)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["concrete", "traced"])
def test_minus_one_is_not_the_last_row(wrap):
    total = wrap(lambda ids: Ragged.from_row_ids([1.0, 2.0, 50.0], ids, 2).sum())
    assert_array_equal(total(np.array([0, 1, -1])), [1, 2])


def test_ties_share_the_gradient():
    r = Ragged.from_rows([[4.0, 4.0, 1.0]])
    assert_array_equal(gradient(lambda r: -r.max()[0], r), [-0.5, -0.5, 0])
    assert_array_equal(gradient(lambda r: -r.cummax().values[2], r), [-0.5, -0.5, 0])


def test_product_through_zero():
    r = Ragged.from_rows([[2.0, 0, 5], [-3, 4]])
    assert_array_equal(r.prod(), [0, -12])
    assert_array_equal(gradient(lambda r: r.prod().sum(), r), [0, 10, 0, 4, -3])
    last = jax.hessian(lambda values: r.with_values(values).cumprod().values[2])(r.values)
    assert_array_equal(last[:3, :3], [[0, 5, 0], [5, 0, 2], [0, 2, 0]])


def test_empty_mean():
    r = Ragged.from_rows([[2.0, 4], [], [9]])
    assert jax.grad(lambda w: jnp.where(r.lengths > 0, w * r.mean(fill=0), 0).sum())(1.0) == 12
    assert_array_equal(gradient(lambda r: jnp.nansum(r.mean()), r), [0.5, 0.5, 1])


def test_variance_does_not_cancel():
    r = Ragged.from_rows([[10000.1, 10000.2, 10000.3]], dtype="float32")
    assert_allclose(r.var(), [0.00668], atol=1e-5)


def test_no_spread_has_gradient_zero():
    r = Ragged.from_rows([[3.0], [2, 2], [1, 5]])
    assert_array_equal(gradient(lambda r: r.std().sum(), r), [0, 0, 0, -0.5, 0.5])
    inexact = Ragged.from_rows([[c] * n for c in (0.1, 0.3, 1e4 / 3) for n in (3, 7, 1001)])
    assert_array_equal(inexact.std(), 0)
    assert_array_equal(gradient(lambda r: r.std().sum(), inexact), 0)


@pytest.mark.parametrize(("dtype", "expected"), [(jnp.float16, 3000), (jnp.bfloat16, 3008)])
def test_half_precision_accumulates_in_float32(dtype, expected):
    r, one = Ragged.from_lengths(jnp.ones(3000, dtype), [3000]), jnp.ones(1, dtype)
    assert r.sum().dtype == dtype
    assert float(r.sum()[0]) == float(r.cumsum().values[-1]) == expected
    assert float(jax.grad(lambda y: r.broadcast(y).sum()[0])(one)[0]) == expected
    assert float(jax.grad(lambda w: (w * r).sum()[0])(one[0])) == expected
    assert float((100 * r).mean()[0]) == 100


def test_long_row_does_not_drift():
    r = Ragged.from_lengths(jnp.full(10**6, 0.3), [10**6])
    assert_allclose(r.sum(), [300000.0], rtol=5e-7)
    assert_allclose(r.cumsum().values, 0.3 * np.arange(1, 10**6 + 1), rtol=2e-6)


def test_narrow_integers_widen():
    r = Ragged.from_rows([[100, 100]], dtype=np.int8)
    assert r.sum().tolist() == [200]
    assert r.cumsum().to_list() == [[100, 200]]
    assert Ragged.from_rows([[True, False, True]]).sum().tolist() == [2]


def test_cumsum_does_not_leak_between_rows():
    assert Ragged.from_rows([[1, inf], [2, 3]]).cumsum().to_list()[1] == [2, 5]
    assert Ragged.from_rows([[1e8], [0.25, 0.5, 1]]).cumsum().to_list()[1] == [0.25, 0.75, 1.75]


def test_last_row_that_is_empty():
    r = Ragged.from_lengths([1.0, 2, 3, 70, 70], [2, 1, 0], capacity=5)
    assert_array_equal(r.sum(), [3, 3, 0])


def test_overflow_under_jit_raises():
    raises_at_run_time(
        "add up to 5, but there are 3",
        lambda n: Ragged.from_lengths(jnp.ones(3), n).sum(),
        np.array([2, 3]),
    )
    raises_at_run_time("width=3", lambda r: r.to_padded(2), Ragged.from_rows([[1, 2, 3]]))


def test_wrapping_integers_raise():
    with jax.enable_x64(False), pytest.raises(OverflowError, match="4294967299"):
        Ragged.from_lengths(np.array([2**32 + 3]), [1])
    with pytest.raises(OverflowError, match="4294967299"):
        Ragged.from_lengths([1, 2, 3], np.array([2**32 + 3]))
    lengths = np.array([2**31 - 1, 2**31 - 1, 5], np.int32)
    with pytest.raises(OverflowError, match="overflow int32"):
        Ragged.from_lengths([1, 2, 3], lengths)
    raises_at_run_time("overflow int32", lambda n: Ragged.from_lengths([1, 2, 3], n), lengths)
    with jax.enable_x64():
        wide = np.array([2**32 + 3])
        raises_at_run_time("there are 3", lambda n: Ragged.from_lengths([1, 2, 3], n), wide)


@pytest.mark.parametrize("add", [lambda a, b: a + b, jax.jit(lambda a, b: a + b)])
def test_equal_offsets_in_two_objects(add):
    a, b = Ragged.from_rows([[1, 2], [3]]), Ragged.from_rows([[10, 20], [30]], capacity=7)
    assert add(a, b).to_list() == add(b, a).to_list() == [[11, 22], [33]]
    assert (add(a, b).capacity, add(b, a).capacity) == (3, 7)


@pytest.mark.parametrize(
    "repeat",
    [
        lambda r, y: r.broadcast(y),
        lambda r, y: r * y[:, None],
        lambda r, y: r.map(lambda x: x * y.sum()) * 0 + r.map(jnp.multiply, y),
    ],
)
def test_replicated_values_in_shard_map(repeat):
    both = ragged.stack([Ragged.from_lengths(np.ones(5, "f4"), n) for n in ([2, 3], [1, 4])])

    @jax.shard_map(mesh=mesh(), in_specs=(P(), P("d")), out_specs=P())
    def total(y, local):
        return jax.lax.psum(repeat(ragged.unstack(local)[0], y).sum().sum(), "d")

    assert_array_equal(jax.jit(jax.grad(total))(jnp.ones(2, "f4"), both), [3, 7])
