"""Moves one array between the host and a device."""

import math
from typing import Any

import jax
import jax.core
import numpy as np
from jaxtyping import Array

from .._kernels import AnyArray, is_key, is_traced

_ALIGNMENT = 64


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Like `np.empty`, but aligned, so that a CPU device can use the buffer without copying it."""
    raw = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % _ALIGNMENT)


def private_copy(x: np.ndarray) -> np.ndarray:
    """A copy of the user's array that is safe to put on a device.

    A CPU device uses an aligned buffer in place, so it would see the user's later writes to the
    original. The copy is aligned, so the device does not copy it a second time.
    """
    out = aligned_empty(x.shape, x.dtype)
    np.copyto(out, x)
    return out


def on_device(x: AnyArray) -> Array:
    """Like `jnp.asarray`, but a host array stays concrete inside `jit`."""
    if isinstance(x, jax.Array):
        return x
    with jax.core.eval_context():
        return jax.device_put(private_copy(np.asarray(x)))


def on_host_if_possible(x: AnyArray) -> AnyArray:
    """`x` as a NumPy array, unless it is traced or holds random keys."""
    return x if is_traced(x) or is_key(x.dtype) else np.asarray(x)
