"""Axes, masks and dtypes. The values of each reduction are in test_contract."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ragged import Ragged

from ..harness import assert_rows, padded_with_nan, random_rows, rows_of
from ..operations import OPERATIONS

REDUCTIONS = [
    "sum",
    "prod",
    "any",
    "all",
    "max",
    "min",
    "argmax",
    "argmin",
    "mean",
    "var",
    "std",
    "logsumexp",
]
SCANS = ["cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp", "softmax", "log_softmax"]
pytestmark = pytest.mark.usefixtures("backend")


def reference(name, x, keep):
    """Reduces a flat float64 array over the places in `keep`."""
    if not keep.any():
        empty = dict(sum=0, prod=1, any=0, all=1, max=-np.inf, min=np.inf, argmax=-1, argmin=-1)
        return (empty | {"logsumexp": -np.inf}).get(name, np.nan)
    found = np.logaddexp.reduce(x[keep]) if name == "logsumexp" else getattr(np, name)(x[keep])
    return np.flatnonzero(keep)[found] if name.startswith("arg") else found


@pytest.mark.parametrize("axis", [1, None, 2, -1])
@pytest.mark.parametrize("name", REDUCTIONS)
def test_axis_where_and_keepdims(name, axis):
    r = padded_with_nan(random_rows(0, [2, 0, 3, 1], (2, 3)))

    @jax.jit
    def both(r):
        return getattr(r, name)(axis, where=r < 0.5, keepdims=True), getattr(r, name)(axis)

    masked, plain = both(r)
    rows = [x.astype(np.float64) for x in rows_of(r)]
    if axis is None:
        x = np.concatenate(rows).ravel()
        assert (masked.shape, plain.shape) == ((1, 1, 1, 1), ())
        assert_allclose(masked, reference(name, x, x < 0.5), rtol=1e-5)
        assert_allclose(plain, reference(name, x, x == x), rtol=1e-5)
        return

    def expected(x, limit):
        x = np.moveaxis(x, axis % 4 - 1, -1)
        found = [reference(name, x[i], x[i] < limit) for i in np.ndindex(x.shape[:-1])]
        return np.reshape(found, x.shape[:-1])

    assert isinstance(plain, Ragged) == (axis != 1)
    assert_rows(plain, [expected(x, np.inf) for x in rows])
    assert_rows(masked, [np.expand_dims(expected(x, 0.5), axis % 4 - 1) for x in rows])


@pytest.mark.parametrize("name", ["sum", "prod", "max", "mean", "std", "logsumexp", "log_softmax"])
def test_elements_left_out_by_where_are_invisible(name):
    r = Ragged.from_rows([[1.0, np.nan, 3.0], [np.inf]], dtype="float32")
    keep, clean = r.map(jnp.isfinite), Ragged.from_rows([[1.0, 3.0]], dtype="float32")

    def first(values, like, **where):
        out = getattr(like.with_values(values), name)(**where)
        return getattr(out, "values", out)[0]

    value, slope = jax.value_and_grad(first)(r.values, r, where=keep)
    expected_value, (a, b) = jax.value_and_grad(first)(clean.values, clean)
    assert_allclose([value, *slope], [expected_value, a, 0, b, 0], rtol=1e-6)


DTYPES = [
    "bool",
    "int8",
    "uint8",
    "int32",
    "uint32",
    "int64",
    "float16",
    "bfloat16",
    "float64",
    "complex64",
]


@pytest.mark.parametrize("dtype", DTYPES)
def test_dtypes_follow_jax_numpy(dtype, x64):
    row = jnp.array([2, 0, 3, 1]).astype(dtype)
    r = Ragged.from_rows([row[:1], row], capacity=6)
    on_row = {name: getattr(jnp, name, None) for name in REDUCTIONS + SCANS}
    widened = row.astype(jnp.sum(row).dtype)
    inexact = row.astype(jnp.mean(row).dtype)
    on_row |= {
        "cumsum": lambda _: jnp.cumsum(widened),
        "cumprod": lambda _: jnp.cumprod(widened),
        "cummax": lambda _: np.maximum.accumulate(row),
        "cummin": lambda _: np.minimum.accumulate(row),
        "cumlogsumexp": lambda _: jax.lax.cumlogsumexp(inexact),
        **{k: lambda _, k=k: getattr(jax.nn, k)(inexact) for k in on_row if "softmax" in k},
        "logsumexp": lambda _: jax.nn.logsumexp(inexact),
    }
    if dtype == "complex64":
        on_row = {k: f for k, f in on_row.items() if not any(s in k for s in ("max", "min", "log"))}
    results = jax.jit(lambda r: {name: getattr(r, name)() for name in on_row})(r)
    for name, out in results.items():
        with jax.numpy_dtype_promotion("standard"):
            expected = np.asarray(on_row[name](row))
        found = rows_of(out)[1] if name in SCANS else np.asarray(out)[1]
        assert found.dtype == expected.dtype, name
        rtol = (
            4 * float(jnp.finfo(found.dtype).eps) if jnp.issubdtype(found.dtype, jnp.inexact) else 0
        )
        assert_allclose(found.astype(complex), expected.astype(complex), rtol=rtol, err_msg=name)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32])
def test_empty_integer_rows_give_the_limits(dtype):
    r, limits = Ragged.from_rows([[], [5]], dtype=dtype), np.iinfo(dtype)
    assert (r.max().tolist(), r.min().tolist()) == ([limits.min, 5], [limits.max, 5])


@pytest.mark.parametrize("name", [n for n in REDUCTIONS + SCANS if n not in ("any", "all", "var")])
def test_nan_propagates_from_any_position(name):
    rows = list(np.where(np.eye(41), np.nan, 1.0))
    with np.errstate(invalid="ignore"):
        expected = [OPERATIONS[name].on_row(x) for x in rows]
    assert_rows(getattr(padded_with_nan(rows), name)(), expected)


def test_product_of_alternating_scales_does_not_overflow():
    r = Ragged.from_rows([[2.0**20, 2.0**-20] * 500], dtype="float32")
    assert_array_equal(r.prod(), [1])


def test_where_on_a_dtype_with_no_infinity():
    r = Ragged.from_rows([[1, 2, 2]])
    narrow, keep = r.astype("float8_e4m3fn"), r > 1
    assert float(narrow.max(where=keep)[0]) == 2 and narrow.argmax(where=keep)[0] == 1
    assert narrow.softmax(where=keep).astype(float).to_list() == [[0, 0.5, 0.5]]


@pytest.mark.parametrize("exclusive", [False, pytest.param(True, marks=pytest.mark.sweep)])
def test_gradient_of_cumlogsumexp_at_extremes(exclusive):
    inf = np.inf
    rows = [[-inf, -inf, 0], [1e9, 1e9, 1e9], [0, inf, inf], [-inf] * 3, [-3e38, 3e38, 0]]
    r = padded_with_nan([row + [0] * exclusive for row in rows])

    def loss(x):
        return r.with_values(x).cumlogsumexp(exclusive=exclusive).last().sum()

    found = rows_of(r.with_values(jax.jit(jax.grad(loss))(r.values)))
    expected = [[0, 0, 1], [1 / 3] * 3, [0, 0.5, 0.5], [0, 0, 0], [0, 1, 0]]
    assert_allclose(found, np.pad(expected, [(0, 0), (0, int(exclusive))]), rtol=1e-6)


def test_scans_take_the_ragged_axis_alone(unchecked_types):
    r = Ragged.from_rows([[1, 2]])
    assert r.cumsum(axis=-1).to_list() == r.cumsum(1).to_list() == [[1, 3]]
    for axis in (-1, None):
        with pytest.raises(ValueError, match="runs along each row"):
            r[..., None].softmax(axis)
