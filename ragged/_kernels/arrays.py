"""Small array helpers that every layer uses."""

from typing import Any, Literal

import jax
import jax.core
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Int, Int32, Shaped

Offsets = Int32[Array, " rows+1"]
Slots = Shaped[Array, "capacity *features"]
PerRow = Shaped[Array, "rows *features"]
Op = Literal["sum", "prod", "max", "min", "logsumexp"]


def is_traced(*arrays: Any) -> bool:
    return any(isinstance(x, jax.core.Tracer) for x in arrays)


def expand(x: Shaped[Array, "..."], ndim: int) -> Shaped[Array, "..."]:
    """Append axes of size 1 until `x` has `ndim`."""
    return x.reshape(x.shape + (1,) * (ndim - x.ndim))


def resize(x: Shaped[Array, "_ *features"], size: int) -> Shaped[Array, "size *features"]:
    """Cut the first axis to `size`, or pad it with zeros."""
    if size <= len(x):
        return x if size == len(x) else x[:size]
    return jnp.concatenate([x, jnp.zeros_like(x, shape=(size - len(x), *x.shape[1:]))])


def take(x: Shaped[Array, "_ *features"], indices: Int[Array, "..."]) -> Shaped[Array, "..."]:
    """`x[indices]`, for a caller that masks the indices out of range. `x` may be empty."""
    return resize(x, max(1, len(x))).at[indices].get(mode="clip", wrap_negative_indices=False)


def valid(offsets: Offsets, capacity: int) -> Bool[Array, " capacity"]:
    # Without the barrier, XLA would fold whatever follows from a closed-over Ragged.
    return jnp.arange(capacity, dtype=jnp.int32) < lax.optimization_barrier(offsets[-1])


def masked(
    keep: Bool[Array, "..."], x: Shaped[Array, "..."], fill: ArrayLike | None = None
) -> Shaped[Array, "..."]:
    """`x` where `keep`, which lines up with its leading axes, and `fill` or zero elsewhere.

    A select drops NaN in both the value and the gradient, which a product would keep.
    """
    if fill is None:
        other = jnp.zeros_like(x)
    elif jnp.ndim(fill) == 0 and not is_traced(fill):
        other = jnp.full_like(x, fill)
    else:
        other = jnp.broadcast_to(fill, x.shape)
    return jnp.where(expand(keep, x.ndim), x, other)


def widen(x: Shaped[Array, "..."]) -> Shaped[Array, "..."]:
    """Floats narrower than float32 become float32, so that they accumulate there."""
    narrow = jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize < 4
    return x.astype(jnp.float32) if narrow else x
