"""Whatever adds many numbers into one, forwards or backwards, stays accurate over millions.

The terms are all 0.1. Added one by one in float32, two million of them are off by 4%.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ragged
from ragged import Ragged, ops

N, TERM = 2**21, float(np.float32(0.1))
TOTAL = N * TERM


def long_row(values):
    """Between a short row and an empty one."""
    return Ragged(jnp.concatenate([values[:3], values]), jnp.array([0, 3, 3 + N, 3 + N]))


def zeros(x):
    """Integers that are 0, which the compiler cannot know."""
    return (x > 1).astype("int32")


def one_bin(x):
    edges = Ragged.from_padded(jnp.arange(65_537, dtype="float32")[None])
    r = Ragged(x, jnp.array([0, N]))
    return r.histogram(edges, r).values[0]


def by_ids(reduce, **options):
    return lambda x: reduce(x, zeros(x) + 7, 65_536, **options)[7]


def bag(features):
    def f(x):
        table = jnp.ones((5, features), x.dtype)
        return ragged.gather_sum(table, long_row(zeros(x)), long_row(x))[1]

    return f


def attend(q, v):
    """With equal scores, each result is the mean of `v`. Both are vectors."""
    q, v = (Ragged(x[:, None], jnp.array([0, len(x)])) for x in (q, v))
    return ragged.attention(q, 0 * v, v).values


# A function of N terms, and its value.
FORWARDS = {
    "sum": (lambda x: long_row(x).sum()[1], TOTAL),
    "sum of all": (lambda x: long_row(x).sum(axis=None), TOTAL + 3 * TERM),
    "sum with where": (lambda x: long_row(x).sum(where=long_row(x) > 0)[1], TOTAL),
    "sum of features": (lambda x: Ragged(x[None], jnp.array([0, 1])).sum(axis=2).values, TOTAL),
    "mean": (lambda x: long_row(x).mean()[1], TERM),
    "var": (lambda x: long_row(x.at[::2].multiply(-1)).var()[1], TERM**2),
    "logsumexp": (lambda x: long_row(x).logsumexp()[1], TERM + np.log(N)),
    "softmax": (lambda x: long_row(x.at[0].set(0)).softmax().values[-1], 1 / N),
    "cumsum": (lambda x: long_row(x).cumsum().values[-1], TOTAL),
    "cumlogsumexp": (lambda x: long_row(x).cumlogsumexp().values[-1], TERM + np.log(N)),
    "reduce": (lambda x: long_row(x).reduce(jnp.add, 0)[1], TOTAL),
    "associative_scan": (lambda x: long_row(x).associative_scan(jnp.add).values[-1], TOTAL),
    "histogram": (one_bin, TOTAL),
    "gather_sum": (bag(1), TOTAL),
    "gather_sum with features": (bag(4), TOTAL),
    "outer_sum": (lambda x: ragged.outer_sum(*[long_row(x[:, None])] * 2)[1], TOTAL * TERM),
    "attention": (lambda x: attend(x[:1], x), TERM),
    "segment_sum": (by_ids(ops.segment_sum), TOTAL),
    "segment_sum in order": (by_ids(ops.segment_sum, indices_are_sorted=True), TOTAL),
    "segment_mean": (by_ids(ops.segment_mean), TERM),
    "segment_logsumexp": (by_ids(ops.segment_logsumexp), TERM + np.log(N)),
    "scatter_reduce": (
        lambda x: ops.scatter_reduce(jnp.add, jnp.zeros(3, x.dtype), zeros(x), x)[0],
        TOTAL,
    ),
}


def single(w):
    """One row, of one element."""
    return Ragged(w, jnp.array([0, 1]))


def one_row(x):
    return Ragged(x, jnp.array([0, N]))


def per_slot(x):
    return Ragged(x, jnp.arange(N + 1))


def in_a_large_table(w):
    return jnp.pad(w, (0, 2 * N))


# A function that copies the one number in `w` to N places. `x` is any N numbers.
BACKWARDS = {
    "positions": lambda w, x: single(w)[one_row(zeros(x))].values,
    "positions with features": lambda w, x: (
        single(jnp.tile(w, (1, 4)))[one_row(zeros(x))].values / 4
    ),
    "take_rows": lambda w, x: single(w).take_rows(zeros(x), capacity=N).values,
    "vmap of pick": lambda w, x: jax.vmap(single(w).pick)(zeros(x)),
    "cartesian, left": lambda w, x: ragged.cartesian(single(w), one_row(x), capacity=N)[0].values,
    "cartesian, right": lambda w, x: ragged.cartesian(one_row(x), single(w), capacity=N)[1].values,
    "gather_sum": lambda w, x: ragged.gather_sum(in_a_large_table(w), per_slot(zeros(x))),
    "gather_sum with features": lambda w, x: (
        ragged.gather_sum(jnp.tile(w, (3, 8)), per_slot(zeros(x))) / 8
    ),
    "vmap of gather_sum": lambda w, x: jax.vmap(lambda i: ragged.gather_sum(w, single(i)))(
        zeros(x)[:, None]
    ),
    "take": lambda w, x: ragged.take(in_a_large_table(w), one_row(zeros(x))).values,
    "take with features": lambda w, x: (
        ragged.take(jnp.tile(w, (3, 4)), one_row(zeros(x))).values / 4
    ),
    "vmap of take": lambda w, x: jax.vmap(lambda i: ragged.take(w, single(i)).values)(
        zeros(x)[:, None]
    ),
    "fill of take": lambda w, x: ragged.take(x, one_row(zeros(x) - 1), fill=w[0]).values,
    "broadcast": lambda w, x: long_row(x).broadcast(jnp.pad(w, 1)).values,
    "operators": lambda w, x: (long_row(x) + jnp.pad(w, 1)[:, None]).values,
    "map": lambda w, x: long_row(x).map(jnp.add, jnp.pad(w, 1)).values,
    "map with a closure": lambda w, x: one_row(x).map(lambda y: y + w[0]).values,
    "map with large arguments": lambda w, x: (
        long_row(x)
        .map(lambda y, v: y + v @ jnp.ones_like(v), jnp.pad(w[None], ((1, 1), (0, 255))))
        .values
    ),
    "matmul": lambda w, x: (
        (long_row(jnp.ones_like(x)[:, None]) @ jnp.pad(w, 1)[:, None, None]).values
    ),
    "attention": lambda w, x: attend(x, w),
    "cumsum": lambda w, x: one_row(x.at[:1].set(w)).cumsum().values,
    "cummax": lambda w, x: one_row(x.at[:1].set(w)).cummax().values,
    "cumlogsumexp": lambda w, x: one_row((x - 99).at[:1].set(w)).cumlogsumexp().values,
    "fill": lambda w, x: Ragged(x, jnp.zeros(N + 1, "int32")).first(fill=w[0]),
    "bucketed": lambda w, x: single(w).bucketed(ragged.BucketPlan([N], [1])).buckets[0].values,
}


def each(table, always):
    """CI always runs the cases that once drifted, and a share of the others."""
    marks = {name: pytest.mark.slow if name in always else pytest.mark.sweep for name in table}
    return pytest.mark.parametrize("name", [pytest.param(k, marks=v) for k, v in marks.items()])


def terms():
    return jnp.full(N, TERM, "float32")


@each(FORWARDS, ["histogram"])
def test_a_sum_of_millions(name, backend):
    f, expected = FORWARDS[name]
    assert_allclose(jax.jit(f)(terms()), expected, rtol=3e-6)


@each(BACKWARDS, ["positions", "gather_sum"])
def test_the_gradient_for_a_number_that_is_used_millions_of_times(name, backend):
    @jax.jit
    def gradient(w, x):
        out, pull = jax.vjp(lambda w: BACKWARDS[name](w, x), w)
        return pull(jnp.full_like(out, x[0]))[0]

    # With large arguments, `map` adds the sums of its tiles one by one.
    rtol = 1e-5 if name == "map with large arguments" else 3e-6
    assert_allclose(gradient(jnp.ones(1, "float32"), terms()), TOTAL, rtol=rtol)


@pytest.mark.sweep
def test_the_gradient_for_the_copies_that_pad_a_row_of_any_length(backend):
    r = one_row(terms())[:, : N // 2 + 1]

    def loss(x, offsets):
        return Ragged(x, offsets).map_rows(lambda row, mask: (TERM * row).sum(), max_length=N)[0]

    assert_allclose(jax.jit(jax.grad(loss))(r.values, r.offsets)[N // 2], TOTAL / 2, rtol=3e-6)


@pytest.mark.sweep
def test_the_gradient_for_an_element_in_many_combinations(backend):
    def loss(x):
        return TERM * Ragged(x, np.array([0, 2048])).combinations(2)[0].sum()[0]

    found = jax.jit(jax.grad(loss))(jnp.ones(2048, "float32"))
    assert_allclose(found, TERM * np.arange(2047, -1, -1), rtol=3e-6)


@pytest.mark.parametrize(
    ("rise", "reverse"),
    [
        pytest.param(0, False, marks=pytest.mark.slow),
        pytest.param(20, False, marks=pytest.mark.sweep),
        pytest.param(20, True, marks=pytest.mark.sweep),
    ],
)
def test_the_gradient_of_the_last_cumlogsumexp_is_the_softmax(rise, reverse, backend):
    def last(x):
        return one_row(x).cumlogsumexp(reverse=reverse).values[0 if reverse else -1]

    x = np.linspace(0, rise, N, dtype="float32")
    weights = np.exp(x.astype("float64"))
    assert_allclose(jax.jit(jax.grad(last))(x), weights / weights.sum(), rtol=5e-6)


@pytest.mark.sweep
def test_draws_from_a_long_row_stay_when_another_row_grows(backend):
    logits = np.random.default_rng(0).normal(size=100_000).astype("float32")
    keys = jax.random.split(jax.random.key(0), 400)
    draw = jax.jit(jax.vmap(Ragged.categorical, (None, 0)))
    short, long = (
        draw(Ragged(np.pad(logits, (n, 20 - n)), np.array([0, n, n + len(logits)])), keys)[:, 1]
        for n in (3, 20)
    )
    assert_array_equal(short, long)
    # Each draw inverts the distribution function at its own random number.
    levels = jax.vmap(lambda key: jax.random.uniform(key, (2,), "float32")[1])(keys)
    running = np.cumsum(np.exp(logits.astype("float64")))
    assert_allclose(short, np.searchsorted(running / running[-1], levels), atol=1)
