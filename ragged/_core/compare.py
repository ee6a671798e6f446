"""Comparing integers with floats, or signed with unsigned, when no dtype can hold both.

Each number is split into the nearest float and the rest: in float32, 2**24 + 1 is 2**24 and 1.
The floats are compared first, and the rests only if the floats are equal.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .convert import can_lose

# With these bits cleared, float32 holds any 32-bit integer exactly, and float64 any 64-bit one.
_LOW_BITS = 2**12 - 1


class Split(NamedTuple):
    rounded: Any
    rest: Any


def _is_integer(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, jnp.integer)


def _is_float(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, jnp.floating)


def float_for(*dtypes: Any) -> np.dtype:
    """The dtype to split numbers of these dtypes in."""
    return np.dtype(np.float64 if any(d.itemsize == 8 for d in dtypes) else np.float32)


def promotion_can_lose(a: Any, b: Any) -> bool:
    """Whether JAX might round or wrap an integer, to compare these two arrays."""
    if a.dtype == b.dtype or not all(_is_integer(x.dtype) or _is_float(x.dtype) for x in (a, b)):
        return False
    with jax.numpy_dtype_promotion("standard"):
        common = jnp.result_type(a, b)
    return any(can_lose(x.dtype, common, True) for x in (a, b))


def split(x: Any, dtype: Any) -> Split:
    rounded = x.astype(dtype)
    if not _is_integer(x.dtype) or not can_lose(x.dtype, dtype, True):
        return Split(rounded, np.zeros((), dtype))
    low = x & _LOW_BITS
    return Split(rounded, ((x - low).astype(dtype) - rounded) + low.astype(dtype))


def split_on_host(x: Any, other: Any) -> Split | None:
    """Splits host numbers before JAX can narrow them to 32 bits.

    `other` is the dtype that they will be compared with. The result is None unless one side holds
    integers and the other floats.
    """
    if isinstance(x, jax.Array):
        return None
    if type(x) is int and _is_float(other):  # It may have more than 64 bits.
        wide, rest = np.array(float(x)), np.array(float(x - int(float(x))))
    elif _is_integer((x := np.asarray(x)).dtype) and _is_float(other):
        wide, rest = split(x, np.dtype(np.float64))
    elif _is_float(x.dtype) and _is_integer(other):
        # 2.001 compares with any integer as 2.5 does, and a half survives the rounding below.
        x = x.astype(np.float64)
        wide, rest = np.where(x == np.floor(x), x, np.floor(x) + 0.5), 0
    else:
        return None
    dtype = float_for(other)
    with np.errstate(all="ignore"):
        rounded = np.asarray(wide).astype(dtype)
        rest = np.where(np.isfinite(wide), (wide - rounded) + rest, 0).astype(dtype)
    return Split(rounded, rest)


def split_both(a: Any, b: Any) -> tuple[Split, Split]:
    """Splits two arrays in one dtype. One of them may be a `Split` already."""
    dtype = float_for(*(x.dtype for x in jax.tree.leaves((a, b))))
    a, b = (x if isinstance(x, Split) else split(x, dtype) for x in (a, b))
    return a, b


def compare(op: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """`op(a, b)` without rounding, for a comparison `op` and arrays that may be split."""
    a, b = split_both(a, b)
    return jnp.where(a.rounded == b.rounded, op(a.rest, b.rest), op(a.rounded, b.rounded))
