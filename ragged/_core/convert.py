"""Converting a user's numbers to another dtype. A number that would wrap or truncate raises."""

import functools
import warnings
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Shaped

from .. import _kernels as kernels
from .._kernels import AnyArray, Offsets, Slots, is_traced
from .checks import Checks


@functools.cache
def _is_whole(dtype: Any) -> bool:
    return not jnp.issubdtype(dtype, jnp.inexact)


@functools.cache
def _is_complex(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, jnp.complexfloating)


@functools.cache
def _limits(dtype: Any) -> tuple[int, int]:
    return (0, 1) if dtype == np.bool_ else (int(jnp.iinfo(dtype).min), int(jnp.iinfo(dtype).max))


@functools.cache
def can_lose(source: Any, target: Any, exact: bool = False) -> bool:
    """Whether `convert` would refuse some number of the dtype `source`."""
    if source == target:
        return False
    if not _is_whole(source):
        return _is_whole(target) or (_is_complex(source) and not _is_complex(target))
    low, high = _limits(source)
    if _is_whole(target):
        return low < _limits(target)[0] or high > _limits(target)[1]
    return exact and high > 2 ** (jnp.finfo(target).nmant + 1)


def _outside(x: Any, dtype: Any) -> Any:
    """Where traced numbers lie outside the range of an integer dtype."""
    low, high = _limits(dtype)
    if not _is_whole(x.dtype):
        x = x.astype(kernels.wide_dtype(x.dtype))
        return (x < float(low)) | (x >= float(high + 1))  # A float may not hold `high` itself.
    least, most = _limits(x.dtype)
    return (x < np.array(max(low, least), x.dtype)) | (x > np.array(min(high, most), x.dtype))


def _would_round(xp: Any, x: Any, dtype: Any) -> Any:
    """Which of these integers the float `dtype` cannot hold exactly.

    It counts bits. Converting there and back would not do, because XLA may skip the rounding.
    """
    info, size = jnp.finfo(dtype), xp.abs(x).astype(f"uint{8 * x.dtype.itemsize}")
    largest = np.array(min(int(info.max), _limits(size.dtype)[1]), size.dtype)
    lowest_bit = size & -size
    return (size > largest) | ((size != 0) & (size >> (info.nmant + 1) >= lowest_bit))


def _in_range(x: AnyArray, dtype: Any) -> bool:
    """A quick test for the usual case: host integers that fit."""
    if not (isinstance(x, np.ndarray) and _is_whole(x.dtype) and _is_whole(dtype)):
        return False
    low, high = _limits(dtype)
    return low <= x.item() <= high if x.size == 1 else low <= int(x.min()) and int(x.max()) <= high


def _refuse_losses(x: Any, dtype: Any, name: str, advice: str, checks: Checks) -> None:
    """Fails if `dtype` cannot hold some number in the vector `x`."""
    xp = jnp if is_traced(x) else np

    def fail_if(bad: Any, numbers: Any, error: type[Exception], problem: str) -> None:
        if xp is np and not bad.any():  # Most calls pass, and naming a dtype is slow.
            return
        # A run-time error can show a number only if int32 holds it.
        shown = xp is np or not can_lose(numbers.dtype, np.dtype(np.int32))
        message = f"{{name}} holds {{number}}, which {problem.format(dtype)}.\n{{advice}}"
        number = numbers if shown else "a number"
        checks.fail_if(bad, error, message, name=name, number=number, advice=advice)

    cannot_hold = "{} values cannot hold"
    if _is_complex(x.dtype):
        fail_if(x.imag != 0, x, ValueError, cannot_hold)
        x = x.real
    if not _is_whole(dtype):
        if _is_whole(x.dtype):
            fail_if(_would_round(xp, x, dtype), x, ValueError, f"{cannot_hold} exactly")
        return
    if not _is_whole(x.dtype):
        fail_if(~xp.isfinite(x) | (x != xp.round(x)), x, ValueError, cannot_hold)
    if xp is np:  # Python compares the extremes exactly, and no array of flags is made.
        (low, high), x = _limits(dtype), np.array([x.min().item(), x.max().item()], object)
        bad = (x < low) | (x > high)
    else:
        bad = _outside(x, dtype)
    if dtype == np.bool_:
        fail_if(bad, x, ValueError, cannot_hold)
    else:
        fail_if(bad, x, OverflowError, "does not fit in {}")


def _round_on_host(x: np.ndarray, dtype: Any, name: str, advice: str) -> np.ndarray:
    """Converts to a float dtype, and warns if a finite number becomes infinite."""
    try:
        with np.errstate(over="raise", under="ignore"):
            return x.astype(dtype)
    except FloatingPointError:
        with np.errstate(all="ignore"):
            out = x.astype(dtype)
    number = x.flat[np.argmax(np.isfinite(x) & ~np.isfinite(out))]
    message = f"{name} holds {number}, which overflows {dtype} and becomes infinite.\n{advice}"
    warnings.warn(message, RuntimeWarning, stacklevel=2)
    return out


def convert(
    x: Shaped[AnyArray, "*shape"], dtype: Any, name: str, advice: str, *, exact: bool = False
) -> Shaped[AnyArray, "*shape"]:
    """Like `x.astype(dtype)`, but a number that would wrap or lose a fraction raises.

    Rounding to a float is allowed, except for integers if `exact` is set. For a traced `x`, the
    result carries a run-time check, which `jax.export` leaves out.
    """
    dtype = np.dtype(dtype)
    if x.dtype == dtype and isinstance(x, np.ndarray):
        return x
    checks = Checks(exportable=True)
    if can_lose(x.dtype, dtype, exact):
        x = x if is_traced(x) else np.asarray(x)
        # A symbolic size means jax.export, which leaves this check out anyway.
        if kernels.is_static(*x.shape) and x.size and not _in_range(x, dtype):
            _refuse_losses(x.ravel(), dtype, name, advice, checks)
        x = (jnp if is_traced(x) else np).real(x) if _is_complex(x.dtype) else x
    if isinstance(x, np.ndarray) and not _is_whole(dtype):
        return _round_on_host(x, dtype, name, advice)
    return checks.guard(x.astype(dtype))


def convert_elements(offsets: Offsets, x: Slots, dtype: Any, name: str, advice: str) -> Any:
    """An exact `convert` of the values of a `Ragged`, whose padding may hold anything."""
    if is_traced(offsets, x):
        elements = kernels.masked(kernels.valid(offsets, len(x)), x)
    else:
        elements = np.array(x)
        elements[np.asarray(offsets)[-1] :] = 0
    return convert(elements, dtype, name, advice, exact=True)


def _all_whole(x: np.ndarray) -> bool:
    """Whether the finite numbers are integers that float64 holds exactly."""
    return bool(np.all(~np.isfinite(x) | ((x == np.round(x)) & (abs(x) < 2**53))))


def warn_if_whole_numbers_changed(given: np.ndarray, rounded: np.ndarray, name: str) -> None:
    """Warns if float32 changes whole numbers. They are often ids or times, which it would merge."""
    # Two quick exits: a small sample that has a fraction, and numbers small enough for float32.
    if given.size == 0 or not _all_whole(given.flat[:: max(1, given.size // 16)]):
        return
    if rounded.min() > -(2**24) and rounded.max() < 2**24:
        return
    changed = (given != rounded) & ~np.isnan(given)
    if changed.any() and _all_whole(given):
        first = np.argmax(changed)
        warnings.warn(
            f"{name} holds whole numbers in float64, and float32 changes {given.flat[first]:.0f} "
            f"to {rounded.flat[first]:.0f}.\nConvert ids or times to integers, or set "
            "jax_enable_x64. To accept the rounding, call .astype(np.float32) first.",
            RuntimeWarning,
            stacklevel=2,
        )
