"""The seven rules, for each operation on two and three levels."""

import itertools

import awkward as ak
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given
from jax.test_util import check_grads

from ragged import Ragged

from ..harness import TRANSFORMS, innermost_values, seeds, with_innermost
from ..kernels.test_backends import is_folded
from ..operations import cases
from .operations import OPERATIONS
from .rows import (
    SIZES,
    assert_lists,
    assert_padding_is_empty,
    lists_of,
    nested_layouts,
    nested_with_nan,
)

BACKENDS = ("native", "portable")


def each(*choices, keep=lambda op: True, names="name levels backend"):
    choices = choices or itertools.product((2, 3), BACKENDS)
    return pytest.mark.parametrize(
        names.split(), cases(*choices, keep=keep, table=OPERATIONS), indirect=["backend"]
    )


def expected(name, r, levels):
    array = ak.enforce_type(ak.Array([*lists_of(r), []]), "var * " * levels + "float64")[:-1]
    with np.errstate(all="ignore"):
        return ak.to_list(OPERATIONS[name].awkward(array, levels))


# An order in which the share of each operation runs through all three lists soon.
WAYS = sorted(
    itertools.product(TRANSFORMS, (2, 3), BACKENDS),
    key=lambda way: (list(TRANSFORMS).index(way[0]) + way[1] + 2 * BACKENDS.index(way[2])) % 4,
)


@each(*WAYS, names="name transform levels backend")
def test_matches_awkward(name, transform, levels, backend):
    sizes, run = SIZES[levels], TRANSFORMS[transform](lambda r: OPERATIONS[name].ours(r, levels))
    empty = [[0] * rows for rows in sizes[:-1]]
    one_full = [[0] * (rows - 1) + [slots] for rows, slots in itertools.pairwise(sizes)]

    @given(nested_layouts(sizes), nested_layouts(sizes), seeds)
    @example(empty, one_full, 0)
    def compare(a, b, seed):
        for r, out in run(*(nested_with_nan(n, sizes[-1], seed) for n in (a, b))):
            assert_lists(out, expected(name, r, levels))
            if transform != "vmap offsets":  # That puts real rows in the padding of the input.
                assert_padding_is_empty(out)

    compare()


@pytest.mark.sweep
@each(keep=lambda op: op is not OPERATIONS["take_rows"])
def test_empty_is_ordinary(name, levels, backend):
    shapes = [(0, 0, 0, 0), (0, 2, 0, 3), (2, 0, 2, 0), (2, 3, 0, 0)]
    inputs = [nested_with_nan([[0] * n for n in s[:levels]], s[levels]) for s in shapes]
    outs = jax.jit(lambda rs: [OPERATIONS[name].ours(r, levels) for r in rs])(inputs)
    for r, out in zip(inputs, outs, strict=True):
        assert_lists(out, expected(name, r, levels))


# The last row of each inner level lies in the padding, and holds NaN.
LENGTHS = {
    2: [[2, 0, 3], [3, 2, 1, 0, 4, 2]],
    3: [[2, 0, 2], [2, 1, 0, 2, 1], [3, 2, 1, 0, 4, 2]],
}


def finite_elements(out):
    """The real, finite numbers of a result, with zeros for the rest."""
    if isinstance(out, dict):
        return jnp.concatenate([finite_elements(x) for x in out.values()])
    if not isinstance(out, Ragged):
        return jnp.where(jnp.isfinite(out), out, 0).ravel()
    is_inner = lambda x: isinstance(x, Ragged)  # noqa: E731
    real = lambda x: x if is_inner(x) else jnp.where(out.valid, x, 0)  # noqa: E731
    return finite_elements(jax.tree.map(real, out.values, is_leaf=is_inner))


@pytest.mark.sweep
@each(keep=lambda op: op.differentiable)
def test_derivatives_to_second_order(name, levels, backend, x64):
    draw = np.random.default_rng(0).standard_normal
    r = nested_with_nan(LENGTHS[levels], 13, dtype=np.float64, draw=draw)

    @jax.jit
    def f(values, r):
        return finite_elements(OPERATIONS[name].ours(with_innermost(r, values), levels))

    with jax.numpy_dtype_promotion("standard"):
        check_grads(lambda x: f(x, r), [innermost_values(r)], 2, eps=1e-6)


@each(keep=lambda op: op.differentiable)
def test_gradient_ignores_padding_and_other_rows(name, levels, backend):
    def loss(values, r):
        out = OPERATIONS[name].ours(with_innermost(r, values), levels)
        return jnp.sum(jnp.sin(finite_elements(out)))

    r = nested_with_nan(LENGTHS[levels], 13, draw=np.random.default_rng(1).standard_normal)
    split, slope = 5 if levels == 2 else 6, jax.jit(jax.grad(loss))
    clean = slope(innermost_values(r), r)
    assert np.isfinite(clean).all() and np.any(clean) and not np.any(clean[10:])
    if name != "sum of all":
        hostile = slope(innermost_values(r).at[:2].set(jnp.float32([np.nan, np.inf])), r)
        np.testing.assert_array_equal(hostile[split:], clean[split:])


@pytest.mark.sweep
@each(*itertools.product([2], BACKENDS))
def test_closed_over_rows_are_not_folded(name, levels, backend):
    def f(inner):
        return OPERATIONS[name].ours(Ragged.from_lengths(inner, [9, 0, 9], capacity=20), levels)

    assert not is_folded(f)
