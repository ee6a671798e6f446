"""What holds for every operation, on each backend."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given
from jax.experimental import checkify
from jax.test_util import check_grads

import ragged
from ragged import Ragged

from ..harness import TRANSFORMS, assert_rows, layouts, padded_with_nan, random_rows, rows_of, seeds
from ..operations import BACKENDS, OPERATIONS, cases, on_backends


def check(name, transform, num_rows, capacity, features):
    op = OPERATIONS[name]
    run = TRANSFORMS[transform](op.ours)

    @given(layouts(num_rows, capacity), layouts(num_rows, capacity), seeds)
    @example([0] * num_rows, [0] * (num_rows - 1) + [capacity], 0)
    def compare(a, b, seed):
        inputs = [padded_with_nan(random_rows(seed, n, features), capacity) for n in (a, b)]
        for r, out in run(*inputs):
            assert_rows(out, [op.on_row(row.astype(np.float64)) for row in rows_of(r)])

    compare()


@pytest.mark.optimised
@pytest.mark.slow
@pytest.mark.parametrize("name", cases())
def test_matches_a_loop_over_rows_under_jit(name, backend):
    check(name, "jit", num_rows=4, capacity=27, features=())


WAYS = [(how, backend) for backend in BACKENDS for how in TRANSFORMS if how != "jit"]


@pytest.mark.parametrize(("name", "transform", "backend"), cases(*WAYS), indirect=["backend"])
def test_matches_a_loop_over_rows(name, transform, backend):
    check(name, transform, num_rows=4, capacity=27, features=())


@on_backends(lambda op: op.takes_features)
def test_matches_a_loop_over_rows_with_features(name, backend):
    check(name, "vmap", num_rows=3, capacity=70, features=(3, 3))


@on_backends()
def test_empty_is_ordinary(name, backend):
    op = OPERATIONS[name]
    shapes = [(0, 0), (0, 4), (2, 0)]
    inputs = [Ragged(jnp.full(capacity, jnp.nan), [0] * (rows + 1)) for rows, capacity in shapes]
    outs = jax.jit(lambda rs: [op.ours(r) for r in rs])(inputs)
    for r, out in zip(inputs, outs, strict=True):
        assert_rows(out, [op.on_row(np.zeros(0))] * len(r))


def finite_elements(out):
    x, keep = (
        (out.values, out.valid) if isinstance(out, Ragged) else (out, jnp.ones(len(out), bool))
    )
    return jnp.where(jnp.isfinite(x) & keep.reshape(-1, *[1] * (x.ndim - 1)), x, 0)


MODES = itertools.product(("fwd", "rev"), ("fwd", "rev"), BACKENDS)


@pytest.mark.parametrize(
    ("name", "outer", "inner", "backend"),
    cases(*MODES, keep=lambda op: op.differentiable),
    indirect=["backend"],
)
def test_derivatives_to_second_order(name, outer, inner, backend, x64):
    rng = np.random.default_rng(0)
    r = padded_with_nan([rng.normal(size=n) for n in (3, 0, 1, 6, 0)], dtype=np.float64)

    @jax.jit
    def f(values, offsets):
        return finite_elements(OPERATIONS[name].ours(Ragged(values, offsets)))

    g = functools.partial(f, offsets=r.offsets)

    def pushforward(x, dx):
        return jax.jvp(g, (x,), (dx,))

    def pullback(x):
        out, pull = jax.vjp(g, x)
        return pull(out)

    # The padding stays NaN under each perturbation, and would show in any derivative.
    derivative, args = (pushforward, [r.values] * 2) if inner == "fwd" else (pullback, [r.values])
    check_grads(g, [r.values], 1, [inner], eps=1e-6)
    check_grads(jax.jit(derivative), args, 1, [outer], eps=1e-6)


@on_backends(lambda op: op.differentiable)
def test_gradient_ignores_padding_and_other_rows(name, backend):
    def loss(values, offsets):
        out = OPERATIONS[name].ours(Ragged(values, offsets))
        return jnp.sum(jnp.sin(finite_elements(out))), out

    middle, hostile = [0.5, -1.25, 2.0, 0.75], [[np.nan, 1, 2], [np.inf, -np.inf, 3e38]]
    inputs = [
        padded_with_nan([[1, 2, 3], middle, [4, 5, 6]], 13),
        padded_with_nan([hostile[0], middle, hostile[1]], 13),
        padded_with_nan([[], [], []], 13),
    ]
    both = jax.tree.map(lambda *xs: jnp.stack(xs), *inputs)
    grads, outs = jax.jit(jax.vmap(jax.grad(loss, has_aux=True)))(both.values, both.offsets)
    outs = [rows_of(r) for r in ragged.unstack(outs)] if isinstance(outs, Ragged) else outs
    np.testing.assert_array_equal(outs[0][1], outs[1][1])
    np.testing.assert_array_equal(grads[0, 3:7], grads[1, 3:7])
    assert np.isfinite(grads[0]).all() and np.any(grads[0])
    assert not np.any(grads[:2, 10:]) and not np.any(grads[2])


@pytest.mark.sweep
@pytest.mark.parametrize("name", cases(keep=lambda op: op.differentiable))
def test_checkify_finds_no_bad_index_in_a_gradient(name):
    def slope(r):
        return jax.grad(lambda x: finite_elements(op.ours(r.with_values(x))).sum())(r.values)

    op, checked = OPERATIONS[name], jax.jit(checkify.checkify(slope, checkify.index_checks))
    for rows in ([[1, 2, 0.5], [], [3, -1], []], [[], [], [], []], [[], [], [], range(9)]):
        assert checked(padded_with_nan(rows, 9))[0].get() is None


@pytest.mark.sweep
@pytest.mark.parametrize("name", OPERATIONS)
def test_eval_shape_gives_the_type_of_the_result(name):
    r, f = padded_with_nan([[1, 2, 0.5], [], [3, -1]]), OPERATIONS[name].ours
    found, out = jax.tree.leaves(jax.eval_shape(f, r)), jax.tree.leaves(jax.jit(f)(r))
    assert [(x.shape, x.dtype) for x in found] == [(x.shape, x.dtype) for x in out]
