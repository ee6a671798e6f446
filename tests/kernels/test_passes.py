"""A model makes no pass over memory that the same model on equal rows would not make."""

import collections
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ragged import Ragged

from ..harness import raises_at_run_time

pytestmark = [pytest.mark.usefixtures("native"), pytest.mark.optimised]
ROWS = Ragged.from_lengths(np.linspace(-1, 1, 50_000, dtype="f4"), [70, 0, 30] * 500)


def compiled(f, *args):
    return jax.jit(f).lower(*args).compile()


def kernel_calls(f, *args):
    return collections.Counter(re.findall(r'target="ragged_(\w+)"', compiled(f, *args).as_text()))


def of_a_scale(loss):
    return jax.value_and_grad(lambda w, r: loss(w * r, r)), np.float32(2), ROWS


@pytest.mark.parametrize("outer", [jnp.sum, jnp.mean, lambda x: -x.sum() / 3])
def test_the_gradient_of_a_sum_of_row_sums_is_not_written_out(outer):
    f, *args = of_a_scale(lambda x, r: outer((x * r).sum()))
    assert "broadcast" not in kernel_calls(f, *args)
    assert_allclose(jax.jit(f)(*args)[1], outer((ROWS * ROWS).sum()), rtol=1e-5)


def test_a_gradient_that_differs_between_rows_is_still_repeated():
    f, *args = of_a_scale(lambda x, r: ((x * r).sum() * jnp.arange(1500.0, dtype="f4")).sum())
    assert kernel_calls(f, *args)["broadcast"] == 1
    assert_allclose(jax.jit(f)(*args)[1], np.arange(1500) @ np.array((ROWS**2).sum()), rtol=1e-5)


@pytest.mark.parametrize(
    "loss",
    [
        lambda x, r: x.logsumexp()[0],
        lambda x, r: (r * x.softmax()).sum()[0],
        lambda x, r: (r * x.log_softmax()).sum()[0],
    ],
    ids=["logsumexp", "softmax", "log_softmax"],
)
def test_exp_is_computed_once(loss):
    calls = kernel_calls(*of_a_scale(loss))
    assert sum(n for name, n in calls.items() if "softmax" in name or "logsumexp" in name) == 1
    assert "exponential" not in compiled(*of_a_scale(loss)).as_text()


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min", "mean"])
def test_where_makes_no_masked_copy(name):
    def reduce(r):
        return getattr(r, name)(where=r > 0)

    assert compiled(reduce, ROWS).memory_analysis().temp_size_in_bytes < ROWS.values.nbytes / 2
    # Where XLA computes the elements, it masks them on the way.
    assert "reduce_where" not in kernel_calls(lambda r: reduce(-r), ROWS)
    assert_allclose(jax.jit(lambda r: reduce(-r))(-ROWS), jax.jit(reduce)(ROWS), rtol=1e-5)


def test_map_does_not_mask_a_gradient_whose_padding_is_zero_already():
    def slope(r, other):
        def loss(w):
            logits = r.map(lambda x: jnp.sin(w * x))
            return (
                (r if other is None else other).with_values(logits.values).log_softmax().values[0]
            )

        return jax.grad(loss)(np.float32(2))

    same, other = (jax.jit(slope).lower(ROWS, x).as_text() for x in (None, ROWS))
    assert same.count("stablehlo.select") == other.count("stablehlo.select") - 1


def test_the_same_offsets_are_checked_once():
    def model(a, b):
        total = a + b
        return (total * a - b).map(jnp.add, total).sum(where=b > a)

    assert kernel_calls(model, ROWS, ROWS)["check"] <= 2  # Once for each order of a and b.
    assert kernel_calls(lambda a, b: ((a + b) * a / b).sum(), ROWS, ROWS)["check"] == 1
    raises_at_run_time("same offsets", model, ROWS, ROWS[::-1])


def test_a_check_whose_result_is_unused_does_not_excuse_another():
    def model(a, b):
        _ = a + b
        return (a * b).sum()

    raises_at_run_time("same offsets", model, ROWS, ROWS[::-1])


@pytest.mark.parametrize(
    "use",
    [lambda a, both: (a + both).lengths, lambda a, both: (a + both.with_values(a.values)).sum()],
)
def test_a_skipped_comparison_keeps_the_earlier_check(use):
    raises_at_run_time("same offsets", lambda a, b: use(a, a + b), ROWS, ROWS[::-1])


def test_an_element_that_where_leaves_out_takes_no_share_of_a_tie():
    r = Ragged.from_rows([[-np.inf, 5.0]])
    assert_array_equal(jax.grad(lambda x: r.with_values(x).max(where=r < 0)[0])(r.values), [1, 0])
