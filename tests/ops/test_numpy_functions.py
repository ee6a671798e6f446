"""NumPy's functions on a Ragged, and the programs that its hooks must not change."""

import operator

import awkward as ak
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.special
from numpy.testing import assert_allclose

import ragged
from ragged import Ragged

from ..harness import assert_rows, padded_with_nan, raises_at_run_time, rows_of

ROWS = [[1, 2], [], [3]]
FLOATS = [[0.25, -0.5], [], [1.75, 0.5, -2.5]]
PER_ROW = np.array([[2], [3], [4]], np.int32)


def in_sweep(items, but):
    return [pytest.param(x, marks=[] if x in but else pytest.mark.sweep) for x in items]


# What programs that were written without the hooks rely on.

ARITHMETIC = ["add", "sub", "mul", "floordiv", "mod", "pow", "and_", "or_", "xor", "lshift"]
EVERY = [*ARITHMETIC, "lt", "le", "gt", "ge", "eq", "ne"]
LEFT_OPERANDS = {
    "array": (PER_ROW, EVERY),
    "array with no axes": (np.array(2, np.int32), EVERY),
    "NumPy scalar": (np.int32(2), EVERY),
    "masked array": (np.ma.array(PER_ROW), ARITHMETIC),
    "matrix": (PER_ROW.view(np.matrix), [name for name in EVERY if name != "pow"]),
    "JAX array": (jnp.asarray(PER_ROW), EVERY),
    "list": (PER_ROW.tolist(), EVERY),
    "Awkward array": (ak.Array(PER_ROW), EVERY),
    "pandas Index": (pd.Index([2]), ["lt", "ge", "eq", "lshift"]),
    "pandas Series": (pd.Series([2]), ["lshift"]),
    "Polars Series": (pl.Series([2]), ["lshift"]),
}


@pytest.mark.parametrize("kind", LEFT_OPERANDS)
def test_a_left_operand_leaves_the_operator_to_the_ragged(kind):
    (left, names), r = LEFT_OPERANDS[kind], Ragged.from_rows(ROWS)
    numbers = np.broadcast_to(np.asarray(left), (3, 1)).ravel().tolist()
    for op in (getattr(operator, name) for name in names):
        expected = [[op(n, x) for x in row] for n, row in zip(numbers, ROWS, strict=True)]
        with jax.numpy_dtype_promotion("standard"):
            assert op(left, r).to_list() == expected, op


@pytest.mark.parametrize("scalar", [np.float16(2), np.float64(2), np.int8(2), np.True_])
def test_a_numpy_scalar_keeps_its_dtype_on_the_left(scalar):
    r = Ragged.from_rows(ROWS, dtype=jnp.bfloat16)
    with jax.numpy_dtype_promotion("standard"):
        assert (scalar * r).dtype == (r * scalar).dtype == jnp.result_type(scalar, r.dtype)


def test_an_array_on_the_left_is_compared_exactly_and_does_not_wrap():
    r = Ragged.from_rows([[2**24 + 1]], dtype="int32")
    assert (np.float32(2**24) < r).to_list() == (np.array([2.0**24]) != r).to_list() == [[True]]
    assert (np.str_("a") == r) is False
    with jax.numpy_dtype_promotion("standard"), jax.enable_x64(False), pytest.raises(OverflowError):
        np.uint32([2**31]) // r


@pytest.mark.parametrize(
    ("op", "left", "error"),
    [
        (operator.iadd, PER_ROW.copy(), TypeError),
        (operator.imul, np.ma.array(PER_ROW), TypeError),
        (operator.matmul, PER_ROW, TypeError),
        (operator.mul, np.ma.array([2], mask=[True]), ValueError),
        (operator.lt, np.ma.array([2]), TypeError),
        (operator.mul, pd.Series([2, 3, 4]), ValueError),
        (operator.mul, pl.Series([2, 3, 4]), (TypeError, ValueError)),
    ],
)
def test_a_left_operand_that_has_no_meaning_raises(op, left, error):
    with pytest.raises(error):
        op(left, Ragged.from_rows(ROWS))


def test_numpy_still_reads_a_ragged_as_a_sequence_with_a_shape():
    r = Ragged.from_rows(ROWS, dtype="int32")
    assert (np.ndim(r), np.shape(r), np.size(r, 0)) == (2, (3, None), 3)
    assert np.result_type(r, np.int8) == np.int32 and not np.iscomplexobj(r)
    assert np.concatenate(r).tolist() == np.hstack(r).tolist() == [1, 2, 3]
    assert np.flip(r, 1).to_list() == [[2, 1], [], [3]]
    assert not np.array_equal(np.ones(3), r)


def test_another_librarys_hook_still_gets_its_turn():
    class Other:
        def __array_function__(self, function, types, args, kwargs):
            return function.__name__

    r = Ragged.from_rows(ROWS)
    assert np.concatenate([r, Other()]) == "concatenate"
    assert np.where(r > 1, r, Other()) == "where"


@pytest.mark.parametrize(
    "name", ["sum", "mean", "max", "any", "argmax", "cumsum", "sort", "median"]
)
def test_numpys_reductions_raise(name, unchecked_types):
    # NumPy's default is all elements, and the method's is each row.
    with pytest.raises(TypeError):
        getattr(np, name)(Ragged.from_rows(ROWS))


# The hooks.

UFUNCS = {
    f.__name__: f
    for f in vars(np).values()
    if isinstance(f, np.ufunc) and f.signature is None and f is not np.isnat
}
COMMON = ["exp", "isnan", "maximum", "arctan2", "divmod", "frexp", "gcd", "less", "power"]


@pytest.mark.parametrize("name", in_sweep(UFUNCS, but=COMMON))
def test_every_ufunc_is_numpys_on_each_row(name):
    ufunc = UFUNCS[name]
    if any(types.startswith("f") for types in ufunc.types):
        r = padded_with_nan(FLOATS)
    else:
        r = Ragged.from_rows([[4, 6], [], [9, 1, 2]], dtype="int32", capacity=8)
    operands = [r, PER_ROW.astype("int32" if name == "ldexp" else r.dtype)][: ufunc.nin]
    with np.errstate(all="ignore"):
        expected = [ufunc(*xs) for xs in zip(rows_of(r), *operands[1:], strict=True)]
    with jax.numpy_dtype_promotion("standard"):
        results = ufunc(*operands), jax.jit(lambda *xs: ufunc(*xs))(*operands)
    for found in results:
        for i, part in enumerate(found if ufunc.nout > 1 else [found]):
            assert isinstance(part, Ragged)
            assert_rows(part, [x[i] for x in expected] if ufunc.nout > 1 else expected)


FUNCTIONS = {
    "where": lambda x: np.where(x > 0, x, -1),
    "clip": lambda x: np.clip(x, 0, 1),
    "clip above": lambda x: np.clip(x, None, 1),
    "clip by name": lambda x: np.clip(a=x, a_min=0, a_max=None),
    "clip a number": lambda x: np.clip(0.3, -1, x),
    "clip with crossed bounds": lambda x: x.clip(1, 0),
    "clip method": lambda x: x.clip(max=-x),
    "round": lambda x: np.round(x, 1),
    "around": np.around,
    "nan_to_num": lambda x: np.nan_to_num(np.log(x - 0.25), nan=7, neginf=-9),
    "isclose": lambda x: np.isclose(x, 0.3, atol=0.1),
    "isclose with NaN": lambda x: np.isclose(np.sqrt(x), np.sqrt(x), equal_nan=True),
    "parts": lambda x: np.real(x) + np.imag(x) + np.angle(x, deg=True),
    "flags": lambda x: np.isneginf(np.log(x - 0.25)) | np.isposinf(x) | np.iscomplex(x),
    "special": lambda x: np.sinc(x) + np.i0(x),
    "constants": lambda x: np.zeros_like(x) + np.ones_like(x, dtype="float32"),
    "a number on the left": lambda x: np.where(np.less(0.3, x), np.power(2, x), np.divide(1, x)),
}


@pytest.mark.parametrize(
    "name", in_sweep(FUNCTIONS, but=["clip", "round", "nan_to_num", "isclose"])
)
def test_other_functions_are_numpys_on_each_row(name):
    f, r = FUNCTIONS[name], padded_with_nan(FLOATS)
    with np.errstate(all="ignore"):
        expected = [f(x) for x in rows_of(r)]
    assert_rows(jax.jit(lambda r: f(r))(r), expected)


def test_clip_takes_a_bound_per_row_and_keeps_nan():
    r = padded_with_nan([[1, np.nan, 9], [], [1]])
    low = PER_ROW.astype("float32")
    assert_rows(r.clip(low, low + 1), [[2, np.nan, 3], [], [4]])
    assert_rows(r.clip(), rows_of(r))


SLOPES = {
    "arctanh": lambda x: 1 / (1 - x * x),
    "arcsin": lambda x: (1 - x * x) ** -0.5,
    "arccos": lambda x: -((1 - x * x) ** -0.5),
    "arccosh": lambda x: (x * x - 1) ** -0.5,
    "log": lambda x: 1 / x,
    "sqrt": lambda x: 0.5 * x**-0.5,
}


@pytest.mark.parametrize("name", in_sweep(SLOPES, but=["arctanh", "arccosh"]))
def test_the_padding_makes_no_nan_in_a_gradient(name):
    x = np.float32([0.25, 0.5, 0.75]) + (name == "arccosh")
    r = Ragged.from_lengths(x, [2, 0, 1], capacity=6)

    def total(values):
        return getattr(np, name)(r.with_values(values)).sum(axis=None)

    expected = [*SLOPES[name](x), 0, 0, 0]
    assert_allclose(jax.grad(total)(r.filled(np.nan)), expected, rtol=1e-5)
    with jax.debug_nans(), jax.debug_infs():  # Nor on the way, where a select would drop it.
        assert_allclose(jax.grad(total)(r.values), expected, rtol=1e-5)


def test_the_padding_reaches_no_operands_gradient():
    def total(low, high):
        return np.hypot(np.clip(padded_with_nan(ROWS), low, high), 0).sum(axis=None)

    low, high = jax.grad(total, (0, 1))(np.float32(1.5), jnp.full((3, 1), 2.5, "float32"))
    assert_allclose([low, *high.ravel()], [1, 0, 0, 1], rtol=1e-6)


@pytest.mark.parametrize(
    "call",
    [
        lambda r: np.maximum(r, 300),
        lambda r: np.minimum(-1, r),
        lambda r: np.clip(r, 0, 300),
        lambda r: r.clip(-1),
        lambda r: np.where(r > 1, r, -1),
        lambda r: np.divmod(r, 256),
        lambda r: np.isclose(r, 257),
    ],
)
def test_a_python_integer_does_not_wrap(call):
    with pytest.raises(OverflowError, match="does not fit in uint8"):
        call(Ragged.from_rows(ROWS, dtype="uint8"))


def test_an_integer_array_does_not_wrap():
    large, r = np.uint32([2**31]), Ragged.from_rows(ROWS, dtype="int32")
    with jax.numpy_dtype_promotion("standard"), jax.enable_x64(False):
        for f in (np.maximum, np.fmod, np.isclose, Ragged.clip):
            with pytest.raises(OverflowError, match="does not fit in int32"):
                f(r, large)
        assert np.less(r, large).all(axis=None)
        small = r.astype("uint8")
        raises_at_run_time("does not fit in uint8", lambda r, n: np.maximum(r, n), small, 300)
        # These work in floats, where every integer fits.
        assert_rows(np.hypot(small, 400), [np.hypot(row, 400) for row in ROWS])
        assert_rows(np.arctan2(r, large) * 2**31, ROWS)


@pytest.mark.parametrize(
    ("call", "error", "match"),
    [
        (lambda r: np.exp(r, out=np.zeros(3)), TypeError, "out=.*Assign"),
        (lambda r: np.exp(np.zeros(3), out=r), TypeError, "out="),
        (lambda r: np.exp(r, where=r > 0), TypeError, "where=.*ragged.where"),
        (lambda r: np.exp(r, dtype=float), TypeError, "dtype=.*astype"),
        (lambda r: np.clip(r, 0, 1, r), TypeError, "out="),
        (lambda r: np.clip(r, 0, 1, min=0), ValueError, "both"),
        (lambda r: np.round(r, out=r), TypeError, "out="),
        (lambda r: np.nan_to_num(r, copy=False), TypeError, "copy="),
        (lambda r: np.zeros_like(r, shape=3), TypeError, "shape="),
        (lambda r: np.add.reduce(r), TypeError, "add.reduce.*r.sum"),
        (lambda r: np.add.accumulate(r), TypeError, "add.accumulate.*r.cumsum"),
        (lambda r: np.add.outer(r, r), TypeError, "add.outer.*cartesian"),
        (lambda r: np.add.at(r, 0, 1), TypeError, "add.at"),
        (lambda r: np.matmul(r, r), TypeError, "r @ matrix"),
        (lambda r: np.isnat(r), TypeError, "not in jax.numpy"),
        (lambda r: scipy.special.expm1(r), TypeError, "not in jax.numpy.*r.map"),
        (lambda r: np.where(r > 0), TypeError, "two choices"),
        (lambda r: np.exp(ragged.zip(a=r)), TypeError, "record.*field"),
        (lambda r: ragged.zip(a=r).clip(), TypeError, "record.*field"),
        (lambda r: np.maximum(r, r[::-1]), ValueError, "same offsets"),
        (lambda r: np.maximum(r, np.ones(3)), ValueError, "keepdims"),
    ],
)
def test_what_is_not_elementwise_is_refused(call, error, match):
    with pytest.raises(error, match="(?s)" + match):
        call(Ragged.from_rows(ROWS))
