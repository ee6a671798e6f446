"""The dtypes of results. They are those of the `jax.numpy` functions of the same names."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def _require_numbers(dtype: Any) -> None:
    if jnp.issubdtype(dtype, jax.dtypes.extended):
        raise TypeError(f"This operation needs numbers, but the dtype is {dtype}. Use r.map first.")


def of_sum(dtype: Any) -> np.dtype:
    _require_numbers(dtype)
    if jnp.issubdtype(dtype, jnp.inexact):
        return dtype
    return jax.eval_shape(jnp.sum, jax.ShapeDtypeStruct((1,), dtype)).dtype


def of_mean(dtype: Any) -> np.dtype:
    _require_numbers(dtype)
    if jnp.issubdtype(dtype, jnp.inexact):
        return dtype
    return np.dtype(np.float64 if dtype.itemsize == 8 else np.float32)


def of_var(dtype: Any) -> np.dtype:
    return jnp.finfo(of_mean(dtype)).dtype


def of_max(dtype: Any) -> np.dtype:
    _require_numbers(dtype)
    if jnp.issubdtype(dtype, jnp.complexfloating):
        raise TypeError(
            f"This operation compares elements, but {dtype} has no order.\n"
            "Take abs(r) or r.map(jnp.real) first."
        )
    return dtype


def of_real_mean(dtype: Any) -> np.dtype:
    """Like `of_mean`, for an operation that compares its elements, as logsumexp and median do."""
    return of_mean(of_max(dtype))
