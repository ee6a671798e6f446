"""The further arguments of `scan_rows`, and the scalars in its `init`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import ragged
from ragged import Ragged

from ..harness import padded_with_nan

ROWS = [[1, 2, 3], [], [4]]


class Pair(NamedTuple):
    a: Any
    b: Any


def add(total, x):
    return total + x, None


@pytest.mark.parametrize(
    "how",
    [
        dict(plan=ragged.BucketPlan([4], [3])),
        pytest.param(dict(max_length=3), marks=pytest.mark.sweep),
    ],
)
def test_arguments_per_element_and_per_row(how):
    def step(total, x, other, row):
        return total + row["f"](x * other) * jnp.log(row["scale"]), total

    def loss(x, scale, start, r):
        row = dict(scale=scale, f=jnp.negative)
        last, before = r.scan_rows(step, start, r.with_values(x), row, **how)
        return last.sum(), before

    r, scale = padded_with_nan(ROWS), np.float32([np.e, 0, np.e**2])
    slopes, before = jax.jit(jax.grad(loss, (0, 1, 2), has_aux=True))(r.values, scale, 1.0, r)
    assert_allclose(before.flatten(), [1, 0, -4, 1], atol=1e-6)
    assert_allclose(slopes[0], [-1, -2, -3, -8, 0, 0, 0], rtol=1e-6)
    assert_allclose(slopes[1], [-14 / np.e, 0, -16 / np.e**2], rtol=1e-6)
    assert slopes[2] == 3


def carry_types(step, init, dtype="float32"):
    r = Ragged.from_rows(ROWS, dtype=dtype)
    last = jax.eval_shape(lambda: r.scan_rows(step, init)[0])
    return [(x.dtype.name, x.shape) for x in jax.tree.leaves(last)]


@pytest.mark.parametrize(
    ("init", "dtype"), [(0, "float32"), (0.5, "bfloat16"), (0, "uint8"), (jnp.asarray(0), "int8")]
)
def test_a_python_number_takes_the_dtype_of_the_carry(init, dtype):
    assert carry_types(add, init, dtype) == [(dtype, (3,))]


def test_a_dtype_passes_from_field_to_field():
    def step(carry, x):
        return Pair(carry.a + x, carry.a + carry.b), None

    last, _ = Ragged.from_rows(ROWS, dtype="float16").scan_rows(step, Pair(1, 0))
    assert last.b.dtype == "float16" and last.b.tolist() == [7, 0, 1]


@pytest.mark.parametrize("order", [1, -1])
def test_a_scalar_beside_an_array_in_a_tuple_is_shared(order):
    init = (np.float32(0), np.zeros((3, 2), "float32"))[::order]
    expected = [("float32", (3,)), ("float32", (3, 2))][::order]
    assert carry_types(lambda carry, x: (carry, x), init) == expected


def test_a_tuple_of_numbers_is_one_value_per_row():
    r = Ragged.from_rows(ROWS)
    assert r.scan_rows(add, (10, 20, 30))[0].tolist() == [16, 20, 34]
    with pytest.raises(ValueError, match="has 2 for 3 rows"):
        r.scan_rows(add, (0, 0))


def test_a_scalar_is_never_changed_to_fit():
    with pytest.raises(OverflowError, match="init holds 300"):
        carry_types(add, 300, "uint8")
    for init in (0.5, np.int32(0)):
        with pytest.raises(TypeError, match="must return the type that it takes"):
            carry_types(lambda carry, x: (x, None), init, "int8")


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_shared_scalar_has_an_accurate_gradient(dtype):
    r = Ragged.from_padded(jnp.full((2**20, 1), 0.1, dtype))
    slope = jax.grad(lambda s: r.scan_rows(lambda c, x: (c * x, None), s)[0].sum())
    assert_allclose(float(slope(jnp.ones((), dtype))), float(r.values[0]) * 2**20, rtol=1e-5)


@pytest.mark.sweep
def test_a_half_precision_argument_sums_its_gradient_in_float32():
    r = Ragged(jnp.ones(1024, "float32"), [0, 1024])

    def loss(scale):
        return r.scan_rows(lambda c, x, s: (c + x * s.astype(x.dtype), None), 0, scale)[0].sum()

    assert jax.grad(loss)(jnp.ones(1, "bfloat16")).tolist() == [1024]
