"""`reduce`, `associative_scan`, `diff` and `unwrap`."""

import functools
import gc
import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given
from jax.sharding import PartitionSpec as P

from ragged import Ragged

from ..harness import assert_rows, layouts, mesh, padded_with_nan, raises_at_run_time
from ..operations.rows import compose


def test_matrix_products_across_three_levels_of_blocks():
    capacity = 2100

    @jax.jit
    def run(r):
        return r.reduce(jnp.matmul, np.eye(2)), r.associative_scan(jnp.matmul, reverse=True)

    # Unsigned products wrap, so they are exact however long the row.
    values = np.random.default_rng(0).integers(0, 2**32, (capacity, 2, 2), np.uint32)
    values = 2 * values + np.eye(2, dtype=np.uint32)

    @given(layouts(5, capacity))
    @example([32, 0, 992, 1024, 1])
    @example([0, capacity, 0, 0, 0])
    @example([1, 1, 0, 1, 0])
    def compare(lengths):
        ends = np.cumsum([0, *lengths])
        rows = [values[a:b] for a, b in itertools.pairwise(ends)]
        products, suffixes = run(Ragged(values, ends))
        eye = np.eye(2, dtype=np.uint32)
        assert_rows(products, [functools.reduce(np.matmul, x, eye) for x in rows], 0, 0)
        expected = [np.reshape([*itertools.accumulate(x[::-1], np.matmul)], x.shape) for x in rows]
        assert_rows(suffixes, [x[::-1] for x in expected], 0, 0)

    compare()


def parallel(w, a, b):
    """Associative, and undefined for zeros, and for `a` and `b` of opposite signs at `w = 0`."""
    return 1 / (1 / a + 1 / b + w)


def test_parameters_get_no_nan_from_padding_or_from_pairs_across_rows():
    def loss(w, r):
        return r.reduce(functools.partial(parallel, w), 0).sum()

    gradient = jax.jit(jax.grad(loss))
    for rows in ([[2] * 40, [-2] * 30, [], [2]], [[2], [-2], [], [0]], [[]] * 4):
        expected = sum(-(len(x) - 1) * (2 / len(x)) ** 2 for x in rows if x)
        np.testing.assert_allclose(gradient(0.0, padded_with_nan(rows, 75)), expected, rtol=1e-5)


@pytest.mark.sweep
def test_second_derivatives_of_a_parameter_across_blocks():
    def loss(w, r):
        return r.associative_scan(functools.partial(parallel, w)).sum(axis=None)

    n = np.arange(1, 41)
    expected = np.sum(2 * (n - 1) ** 2 * (2 / n) ** 3 * np.where(n <= 30, 0, 1))
    found = jax.jit(jax.hessian(loss))(0.0, padded_with_nan([[2] * 40, [-2] * 30]))
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_a_parameter_may_differ_between_devices():
    r = Ragged.from_rows([[1.0, 2.0, 3.0], []])
    run = jax.shard_map(
        lambda w: r.reduce(lambda a, b: a + b + w[0], 0),
        mesh=mesh(),
        in_specs=P("d"),
        out_specs=P("d"),
    )
    assert jax.jit(run)(jnp.array([1.0, 10.0])).tolist() == [8, 0, 26, 0]


@pytest.mark.sweep
@pytest.mark.optimised
def test_a_long_row_stays_accurate():
    r = Ragged.from_rows([np.full(1_000_000, 0.3)])
    np.testing.assert_allclose(r.reduce(jnp.add, 0), 300_000, rtol=3e-6)


def test_a_tuple_of_numbers_is_the_identity_of_a_tuple_record():
    r = Ragged.from_lengths((np.array([2, 3]), np.array([1, 5])), [2, 0])
    scale, shift = r.reduce(compose, (1, 0), keepdims=True)
    assert scale.tolist() == [[6], [1]] and shift.tolist() == [[8], [0]]
    assert r.reduce(compose, (1, 0), axis=None) == (6, 8)


class Shifted(eqx.Module):
    shift: jax.Array

    def op(self, a, b):
        return jax.nn.relu(a + b) + self.shift


def test_eager_calls_with_a_new_function_object_compile_once(caplog):
    r = Ragged.from_rows([[1, 2]], dtype="f4")
    models = [Shifted(jnp.float32(shift)) for shift in range(3)]
    r.reduce(models[0].op, 0)
    with jax.log_compiles():
        assert r.reduce(models[1].op, 0).tolist() == [4]
        assert r.reduce(lambda a, b: models[2].op(a, b), 0).tolist() == [5]
    assert "Compiling" not in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("grad", [False, True])
def test_eager_calls_keep_only_the_latest_program(grad):
    def total(shift):
        return r.reduce(lambda a, b: a + b + shift, 0)[0]

    r, counts = Ragged.from_rows([[1, 2]], dtype="f4"), []
    for shift in (0.0, 1.0, 2.0):
        assert (jax.grad(total)(shift) == 1) if grad else (total(shift) == 3 + shift)
        gc.collect()
        counts.append(len(jax.devices()[0].client.live_executables()))
    assert counts[-1] <= counts[0]


def test_an_eager_call_sees_a_changed_field_name():
    def step(carry, x):
        return carry, {name: x}

    r = Ragged.from_rows([[1, 2]], dtype="f4")
    for name in "ab":
        assert r.scan_rows(step, np.zeros(1, "f4"))[1].to_list() == [{name: [1, 2]}]


def test_eager_calls_compile_once_and_see_changes_in_the_closure(caplog):
    def op(a, b):
        return a + b + offset

    r, offset = Ragged.from_rows([[[1, 1], [2, 2]]], dtype="int32"), np.array([0, 10], np.int32)
    assert r.reduce(op, 0).tolist() == [[3, 13]]
    offset = offset + 1
    with jax.log_compiles():
        assert r.reduce(op, 0).tolist() == [[4, 14]]
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda r: r.reduce(0, jnp.add), TypeError, "takes a function first"),
        (lambda r: r.reduce(jnp.divide, 1), TypeError, r"takes, int32\[2\], .* float32\[2\]"),
        (lambda r: r.associative_scan(jnp.dot), TypeError, r"returned int32\[\]"),
        (lambda r: r.reduce(jnp.maximum, -jnp.inf), ValueError, "cannot hold"),
        (lambda r: r.reduce(jnp.add, None), TypeError, "identity needs a value"),
        (lambda r: r.reduce(jnp.add, [0, 0, 0]), ValueError, "does not broadcast"),
        (lambda r: r.reduce(jnp.add, 0, axis=2), ValueError, "whole elements"),
        (lambda r: r.reduce(jnp.add, 0, where=r > 0), ValueError, "one flag per element"),
        (lambda r: r.unwrap(0), ValueError, "must be positive"),
        (lambda r: r.unwrap([1, 2]), TypeError, "one real number"),
        (lambda r: r.astype("uint32").unwrap(4), TypeError, "signed dtype"),
    ],
)
def test_bad_input_is_refused(call, error, message, unchecked_types):
    with pytest.raises(error, match=message):
        jax.eval_shape(call, Ragged.from_rows([[[1, 2], [3, 4]]], dtype="int32"))


def test_a_traced_period_is_checked():
    raises_at_run_time("must be positive", Ragged.unwrap, Ragged.from_rows([[1.0]]), -1.0)


@pytest.mark.parametrize(
    ("dtype", "period", "discont"),
    [("float32", 360.0, None), ("float32", 360, 400), ("int16", 360, None), ("uint8", 7, None)],
)
def test_unwrap_breaks_ties_as_numpy_does(dtype, period, discont):
    steps = np.random.default_rng(0).integers(-6, 7, 200) * 90
    rows = np.split(steps.cumsum().astype(dtype), [50, 50, 51])
    found = jax.jit(lambda r: r.unwrap(period, discont=discont))(Ragged.from_rows(rows))
    assert_rows(found, [np.unwrap(x.astype(int), discont, period=period) for x in rows], 0, 0)
    assert found.dtype == ("float32" if dtype == "float32" else "int32")


def test_unwrap_keeps_nan_and_infinity_to_the_rest_of_their_row():
    found = padded_with_nan([[0, np.nan, 1], [0, np.inf, 1], [0, 6]]).unwrap()
    assert_rows(found, [[0, np.nan, np.nan]] * 2 + [[0, 6 - 2 * np.pi]])


def test_diff_of_a_record_with_booleans():
    r = Ragged.from_lengths({"a": [1, 4, 9, 7], "b": [True, True, False, True]}, [3, 1])
    assert r.diff().to_list() == [{"a": [3, 5], "b": [False, True]}, {"a": [], "b": []}]


def test_eager_calls_see_the_constants_of_an_inner_jit():
    def op(a, b):
        return inner(a, b)

    for w in (jnp.array([1.0]), jnp.array([100.0])):
        inner = jax.jit(lambda a, b, w=w: a + b + w[0])
        assert Ragged.from_rows([[1.0, 2.0]]).reduce(op, 0)[0] == 3 + w[0]
