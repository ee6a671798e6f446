"""NumPy's hooks, through which `np.exp(r)` and `np.where(r > 0, r, 0)` run in `jax.numpy`."""

import dataclasses
import operator
from collections.abc import Callable, Collection
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..._core.base import Ragged, is_ragged
from ..._core.operation import operation
from .operands import apply, int_like_elements
from .operators import clip, combine, where

# NumPy turns `array * r` into `np.multiply(array, r)`. So these ufuncs run as Python's operators,
# and both spellings give the same result.
_OPERATORS = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.power: operator.pow,
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
    np.bitwise_xor: operator.xor,
    np.left_shift: operator.lshift,
    np.right_shift: operator.rshift,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
}


def _refuse_options(name: str, **options: Any) -> None:
    if given := [f"{key}=" for key, value in options.items() if value is not None]:
        raise TypeError(
            f"np.{name} cannot take {' or '.join(given)} with a Ragged. Its result is a new "
            "Ragged, so it cannot be written into an array, as by `array += r`.\nAssign the result "
            "to a name. To change only some elements, use ragged.where(keep, new, r). For another "
            "dtype, use r.astype(dtype)."
        )


@operation
def _array_ufunc(
    self: Ragged, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any
) -> Any:
    name = ufunc.__name__
    if method != "__call__":
        raise TypeError(
            f"{name}.{method} is not elementwise, so it cannot take a Ragged.\nUse a method such "
            "as r.sum() or r.cumsum(), or r.reduce(jnp.add, 0) or r.associative_scan(jnp.add) for "
            "any function. For all pairs within each row, use ragged.cartesian(a, b)."
        )
    if ufunc.signature is not None:
        raise TypeError(
            f"np.{name} is not elementwise, so it cannot take a Ragged.\n"
            "To multiply each element by a matrix, use r @ matrix or r.map(lambda x: matrix @ x)."
        )
    if getattr(np, name, None) is not ufunc or not hasattr(jnp, name):
        raise TypeError(
            f"The ufunc {name} is not in jax.numpy, so it cannot take a Ragged.\n"
            "Map a JAX function instead, as in r.map(jax.scipy.special.erf)."
        )
    _refuse_options(name, **options)
    function = _OPERATORS.get(ufunc) or getattr(jnp, name)
    return combine(function, *inputs) if len(inputs) == 2 else apply(function, *inputs)


class UfuncHook:
    """`__array_ufunc__`: a function on the class, and None on an instance.

    NumPy looks for the hook on the class. Masked arrays and Awkward look on the instance, and
    leave `array * r` to `r.__rmul__` only if they find None.
    """

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return _array_ufunc if instance is None else None


@dataclasses.dataclass(frozen=True)
class _Call:
    """A call of a `jax.numpy` function that can be part of the key of jit's cache.

    The first operands are passed as the keywords in `names`, and the rest by position. `options`
    holds static keywords.
    """

    function: Callable[..., Array]
    names: tuple[str, ...] = ()
    options: tuple[tuple[str, Any], ...] = ()

    def __call__(self, *operands: Array) -> Array:
        named = dict(zip(self.names, operands, strict=False))
        return self.function(*operands[len(named) :], **named, **dict(self.options))


# The functions below copy NumPy's parameter names, because a caller may pass them as keywords.


def _where(condition: Any, *choices: Any) -> Ragged:
    if len(choices) != 2:
        raise TypeError(
            "With a Ragged, np.where needs a condition and two choices.\n"
            "For the positions where a condition holds, use keep.with_values(keep.positions)[keep]."
        )
    return where(condition, *choices)


def _clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
    **options: Any,
) -> Ragged:
    _refuse_options("clip", out=out, **options)
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise ValueError(
            "np.clip got its bounds both as a_min and a_max, and as min and max.\nPass one pair."
        )
    bounds = (a_min, a_max) if min is None and max is None else (min, max)
    if not is_ragged(a):  # Then a bound is a Ragged, so spread `a` over its rows.
        a = where(True, a, next(filter(is_ragged, bounds)))
    return clip(a, *bounds)


def _round(a: Any, decimals: Any = 0, out: Any = None) -> Ragged:
    _refuse_options("round", out=out)
    return apply(_Call(jnp.round, options=(("decimals", operator.index(decimals)),)), a)


def _nan_to_num(
    x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Ragged:
    _refuse_options("nan_to_num", copy=None if copy else False)
    given = {"nan": nan, "posinf": posinf, "neginf": neginf}
    given = {name: int_like_elements(n, x) for name, n in given.items() if n is not None}
    return apply(_Call(jnp.nan_to_num, tuple(given)), *given.values(), x)


def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Ragged:
    function = _Call(jnp.isclose, ("rtol", "atol"), (("equal_nan", bool(equal_nan)),))
    a, b = int_like_elements(a, b), int_like_elements(b, a)
    return apply(function, rtol, atol, a, b, can_wrap=True)


def _angle(z: Any, deg: Any = False) -> Ragged:
    return apply(_Call(jnp.angle, options=(("deg", bool(deg)),)), z)


def _of_one_operand(name: str, function: Callable[..., Array]) -> Callable[..., Ragged]:
    def call(x: Any = None, out: Any = None, *, val: Any = None) -> Ragged:
        _refuse_options(name, out=out)
        return apply(function, val if x is None else x)

    return call


def _constant_like(function: Callable[..., Array]) -> Callable[..., Ragged]:
    def call(a: Any, dtype: Any = None, **options: Any) -> Ragged:
        _refuse_options(function.__name__, **options)
        return apply(_Call(function, options=(("dtype", dtype),)), a)

    return call


# NumPy's elementwise functions that are not ufuncs, by name.
_FUNCTIONS: dict[str, Callable[..., Ragged]] = {
    "where": _where,
    "clip": _clip,
    "round": _round,
    "around": _round,
    "nan_to_num": _nan_to_num,
    "isclose": _isclose,
    "angle": _angle,
    "zeros_like": _constant_like(jnp.zeros_like),
    "ones_like": _constant_like(jnp.ones_like),
    "fix": _of_one_operand("fix", jnp.trunc),
    **{
        name: _of_one_operand(name, getattr(jnp, name))
        for name in ("real", "imag", "sinc", "i0", "isposinf", "isneginf", "isreal", "iscomplex")
    },
}


@operation
def array_function(
    self: Ragged,
    function: Callable[..., Any],
    types: Collection[type],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    """`__array_function__`. Any function not in `_FUNCTIONS` runs as it would without this hook."""
    default = np.ndarray.__array_function__
    if any(cls.__array_function__ not in (default, array_function) for cls in types):
        return NotImplemented  # Another library has a hook for it.
    name = function.__name__
    if name in _FUNCTIONS and function is getattr(np, name):
        return _FUNCTIONS[name](*args, **kwargs)
    try:
        return default(np.empty(0), function, (np.ndarray,), args, kwargs)
    except TypeError as error:
        if callable(getattr(self, name, None)):
            error.add_note(
                f"np.{name} cannot take a Ragged.\n"
                f"Use the method r.{name}, which works on each row by default."
            )
        raise
