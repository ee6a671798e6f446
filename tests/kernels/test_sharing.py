"""Members that share a large array get the results and the gradients that they would alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ragged import Ragged
from ragged._kernels import members

from ..harness import padded_with_nan, portable_in_sweep

RNG = np.random.default_rng(0)


def assert_like_a_loop(f, shared, own):
    """In value, and in the gradient for `shared`."""

    own = jax.tree.map(jnp.asarray, own)

    def both(mapped):
        def loss(x):
            out = mapped(lambda y: f(x, y))
            return jnp.sin(out).sum(), out

        return jax.jit(jax.grad(loss, has_aux=True))(shared)

    found, expected = both(lambda g: jax.vmap(g)(own)), both(lambda g: jax.lax.map(g, own))
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)
        assert np.isfinite(ours).all() and np.any(ours)


@portable_in_sweep
def test_rows_taken_from_one_ragged(backend):
    r = padded_with_nan([RNG.normal(size=(n, 2)) for n in (3, 0, 1, 5)])

    def f(x, rows):
        return r.with_values(x).take_rows(rows, capacity=16).sum()

    assert_like_a_loop(f, r.values, RNG.integers(0, 4, (50, 3), "int32"))


@pytest.mark.sweep
def test_an_array_that_only_the_inner_vmap_shares(backend):
    def f(tables, positions):
        return jax.vmap(lambda x: Ragged(x, np.array([0, 2, 5])).pick(positions, fill=0))(tables)

    assert_like_a_loop(f, RNG.random((3, 5), "float32"), RNG.integers(-1, 4, (7, 2), "int32"))


@pytest.fixture(params=[pytest.param(1, marks=pytest.mark.sweep), 3])
def in_steps(request, monkeypatch):
    """The test data is too small for a loop over members, so it is forced."""
    choose = members.members_per_step
    monkeypatch.setattr(members, "_SMALL", 0)

    def forced(size, copied, needed):
        return request.param if size > 3 and choose(size, copied, 0) else None

    for module in ("kernel", "members"):
        monkeypatch.setattr(f"ragged._kernels.{module}.members_per_step", forced)
    yield
    jax.clear_caches()


def any_offsets(count, capacity):
    return np.sort(RNG.integers(0, capacity + 1, (count, 3), "int32") * np.int32([0, 1, 1]))


@portable_in_sweep
def test_a_few_members_at_a_time(backend, in_steps):
    def f(x, offsets):
        return Ragged(x, offsets).max(initial=0)

    assert_like_a_loop(f, RNG.random(11, "float32"), any_offsets(7, 11))


@portable_in_sweep
def test_the_gradient_for_shared_matrices_is_summed_in_steps(backend, in_steps):
    def f(matrices, own):
        return (Ragged(*own) @ matrices).sum()

    own = RNG.random((7, 5, 3), "float32"), any_offsets(7, 5)
    assert_like_a_loop(f, RNG.random((2, 3, 4), "float32"), own)
