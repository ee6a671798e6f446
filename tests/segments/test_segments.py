"""`ragged.ops`."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

from ragged import NO_ROW, Ragged, ops

from ..harness import raises_at_run_time
from ..operations.rows import compose

NAMESAKES = ["segment_sum", "segment_prod", "segment_max", "segment_min"]
INF = np.inf


@pytest.mark.parametrize(("in_order", "mode"), [(False, None), (True, None), (False, "clip")])
def test_namesakes_agree_with_jax(in_order, mode):
    rng = np.random.default_rng(0)
    ids = rng.choice([-7, -1, 0, 1, 3, 4, NO_ROW], (20, 3))
    ids = np.sort(ids, None).reshape(20, 3) if in_order else ids
    data = rng.uniform(0.5, 1.5, (20, 3, 2))

    def run(module, data, ids):
        return [getattr(module, f)(data, ids, 4, in_order, mode=mode) for f in NAMESAKES]

    ours = jax.jit(functools.partial(run, ops))(data, ids)
    theirs = jax.jit(functools.partial(run, jax.ops))(data.reshape(60, 2), ids.ravel())
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)], ids=["sorted", "unsorted"])
def test_infinities_and_dropped_nan_reach_no_other_value_or_gradient(order):
    x = np.array([np.nan, -INF, -INF, 0.5, 1.5, INF, 1, np.nan], np.float32)[order]
    ids = np.array([-1, 0, 0, 2, 2, 3, 3, 4])[order]

    @jax.jit
    def run(x):
        totals, pull = jax.vjp(lambda x: ops.segment_logsumexp(x, ids, 4), x)
        return (
            totals,
            pull(jnp.ones_like(totals))[0],
            ops.segment_softmax(x, ids, 4),
            ops.segment_mean(x, ids, 4),
        )

    totals, gradient, shares, means = run(x)
    np.testing.assert_allclose(totals, [-INF, -INF, 1.813262, INF], rtol=1e-6)
    np.testing.assert_array_equal(means, [-INF, np.nan, 1, INF])
    for found in (gradient, shares):
        np.testing.assert_allclose(found[order], [0, 0, 0, 0.268941, 0.731059, 1, 0, 0], atol=1e-6)


@pytest.mark.parametrize("stride", [2, 16, 89])
@pytest.mark.optimised
def test_unsorted_sums_do_not_drift(stride):
    ids = np.minimum(np.arange(1_000_000) % stride, 1)
    found = ops.segment_sum(np.full(len(ids), 0.3), ids, 1000)[:2]
    np.testing.assert_allclose(found, 0.3 * np.bincount(ids), rtol=1e-6)


@pytest.mark.optimised
@pytest.mark.parametrize(("dtype", "features"), [("f4", ()), ("f8", ()), ("f4", (9,))])
@pytest.mark.parametrize("segments", [3, 40_000])
def test_unsorted_sums_of_many_terms(x64, dtype, features, segments):
    rng = np.random.default_rng(0)
    ids = rng.integers(-1, segments + 1, 300_000)
    x = np.full((len(ids), *features), 0.1, dtype)
    x[(ids < 0) | (ids == segments)], x[np.argmax(ids == 1)] = np.nan, np.inf
    expected = np.bincount(ids + 1, minlength=segments + 2)[1:-1] * float(x.dtype.type(0.1))
    expected[1] = np.inf
    found = jax.jit(ops.segment_sum, static_argnums=2)(x, ids, segments)
    np.testing.assert_allclose(
        found.T, np.broadcast_to(expected, found.T.shape), rtol=16 * np.finfo(dtype).eps
    )


def test_dtypes_are_those_of_jnp_sum():
    data = {t: np.full(6000, 1, t) for t in ("bool", "int8", "float16")}
    found = ops.segment_sum(data, np.arange(6000) % 2)
    assert [(x.dtype, x.tolist()) for x in found.values()] == [
        (t, [3000, 3000]) for t in (jnp.sum(x).dtype for x in map(data.get, sorted(data)))
    ]


def test_a_scalar_counts_and_no_ids_make_no_segments():
    assert ops.segment_sum(1, [2, 0, 2]).tolist() == [1, 0, 2]
    assert ops.segment_max(np.zeros((0, 2)), []).shape == (0, 2)


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "logsumexp", "softmax"])
def test_no_segments_give_no_gradient(name):
    def loss(x):
        return getattr(ops, f"segment_{name}")(x, np.array([1, 0]), 0).sum()

    assert jax.grad(loss)(jnp.ones(2)).tolist() == [0, 0]


def test_out_sharding():
    with jax.set_mesh(jax.make_mesh((2,), ("d",))):
        x, ids = jax.device_put((np.arange(4.0), np.array([1, 0, 1, 0])), P("d"))
        found = jax.jit(lambda x, ids: ops.segment_sum(x, ids, 2, out_sharding=P("d")))(x, ids)
    assert found.tolist() == [4, 2] and found.sharding.spec == P("d")


def test_a_false_promise_of_order_raises():
    f = functools.partial(ops.segment_sum, num_segments=2, indices_are_sorted=True)
    raises_at_run_time("are not sorted", f, jnp.ones(3), jnp.array([0, 1, -1]))


@pytest.mark.parametrize("ids", [[-1, -1, 0, 0, 2], [2, 0, -1, 9, 0]])
def test_segment_reduce_never_combines_what_is_left_out(ids):
    x = np.where(np.isin(ids, (0, 2)), 2.0, 0.0)

    def loss(w):
        return ops.segment_reduce(lambda a, b: 1 / (1 / a + 1 / b + w), 5, x, ids, 3).sum()

    assert jax.jit(jax.value_and_grad(loss))(0.0) == (1 + 5 + 2, -1)


@pytest.mark.parametrize(
    "index",
    [
        np.array([2, 0, -1, 7]),
        (np.array([[0], [0]]), np.array([1, 3, 1])),
        (slice(1, None), None, [0, 0]),
        (..., 2),
        np.array([True, False, True]),
    ],
    ids=["rows", "broadcast", "slice", "ellipsis", "mask"],
)
def test_scatter_reduce_indexes_as_at_does(index):
    def both(x):
        updates = jnp.arange(x[index].size).reshape(x[index].shape)
        return ops.scatter_reduce(jnp.add, x, index, updates), x.at[index].add(updates)

    np.testing.assert_array_equal(*jax.jit(both)(jnp.arange(12).reshape(3, 4)))


@pytest.mark.optimised
def test_closed_over_indices_are_not_folded():
    index = np.random.default_rng(0).integers(-9, 9, 77), 0
    run = jax.jit(lambda x: ops.scatter_reduce(jnp.add, x, index, 1))
    program = run.lower(jnp.zeros((5, 2))).compile().as_text()
    assert len(re.findall(r"\[77(,\d)*\]\S* constant", program)) == 1  # The indices themselves.


def test_scatter_reduce_starts_from_the_operand_and_keeps_the_order():
    operand, updates = (np.array([2, 9]), np.array([3, 9])), (10, np.array([4, 5]))
    scale, shift = jax.jit(lambda i: ops.scatter_reduce(compose, operand, i, updates))(
        np.zeros(2, int)
    )
    assert scale.tolist() == [200, 9] and shift.tolist() == [345, 9]


def test_scatter_reduce_gives_op_whole_matrices_unless_it_needs_scalars():
    def larger(a, b):
        return jax.lax.cond(a > b, lambda: a, lambda: b)

    x, swap = np.arange(8).reshape(2, 2, 2), np.array([[0, 1], [1, 0]])
    run = jax.jit(lambda x, op, update: ops.scatter_reduce(op, x, 0, update), static_argnums=1)
    np.testing.assert_array_equal(run(x, jnp.matmul, swap), [x[0] @ swap, x[1]])
    np.testing.assert_array_equal(run(x, larger, 2), np.maximum(x, 2))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda i: ops.segment_sum(i, i), ValueError, "Pass num_segments="),
        (lambda i: ops.segment_sum(np.ones(2), i, 2), ValueError, r"shape \(3,\), but data"),
        (lambda i: ops.segment_sum(i, np.ones(3), 2), TypeError, "must be integers"),
        (lambda i: ops.segment_sum(i, i, 2**31 - 1), OverflowError, "below 2"),
        (lambda i: ops.scatter_reduce(jnp.add, i, (i, i), 1), IndexError, "name 2 axes"),
        (lambda i: ops.scatter_reduce(jnp.add, i, i, [1, 2]), ValueError, "does not broadcast"),
        (lambda i: ops.scatter_reduce(jnp.add, i, i, 0.5), ValueError, "cannot hold"),
        (lambda i: ops.scatter_reduce(jnp.add, i, [2**32], 1), OverflowError, "does not fit"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(call, jnp.arange(3))


def test_ties_at_minus_infinity_share_the_whole_gradient():
    slope = jax.grad(lambda x: ops.segment_max(x, np.array([1, 1, 0]), 2).sum())
    assert slope(jnp.full(3, -INF)).tolist() == [0.5, 0.5, 1]


@pytest.mark.parametrize("ids", [np.uint32([1, 2**32 - 1, 0]), np.int64([1, -(2**32), 0])])
def test_an_id_beyond_int32_is_out_of_range(ids):
    x = np.int32([1, 20, 3])
    assert ops.segment_sum(x, ids, 2).tolist() == [3, 1]
    assert Ragged.from_row_ids(x, ids, 2).to_list() == [[3], [1]]
    assert ops.scatter_reduce(jnp.add, np.int32([0, 0]), ids, x).tolist() == [3, 1]


def test_data_of_length_one_is_repeated():
    x, ids = np.float32([[1, 2]]), np.array([1, 0, 1])
    np.testing.assert_array_equal(ops.segment_sum(x, ids), jax.ops.segment_sum(x, ids))
