"""Small array helpers that every layer uses."""

from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.core
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Bool, Int, Int32, Shaped

Offsets = Int32[Array, " rows+1"]
Slots = Shaped[Array, "capacity *features"]
PerRow = Shaped[Array, "rows *features"]
Op = Literal["sum", "prod", "max", "min", "logsumexp"]


def is_traced(*arrays: Any) -> bool:
    return any(isinstance(x, jax.core.Tracer) for x in arrays)


def opaque(x: Shaped[Array, "*shape"]) -> Shaped[Array, "*shape"]:
    """Keeps XLA from computing with a closed-over array while it compiles."""
    return x if is_traced(x) else lax.optimization_barrier(x)


def expand(x: Shaped[Array, "..."], ndim: int) -> Shaped[Array, "..."]:
    """Append axes of size 1 until `x` has `ndim`."""
    return x.reshape(x.shape + (1,) * (ndim - x.ndim))


def resize(x: Shaped[Array, "_ *features"], size: int) -> Shaped[Array, "size *features"]:
    """Cut the first axis to `size`, or pad it with zeros."""
    if size == len(x):
        return x
    x = opaque(x)
    if size < len(x):
        return x[:size]
    return jnp.concatenate([x, jnp.zeros_like(x, shape=(size - len(x), *x.shape[1:]))])


def take(x: Shaped[Array, "_ *features"], indices: Int[Array, "..."]) -> Shaped[Array, "..."]:
    """`x[indices]`, for a caller that masks the indices out of range. `x` may be empty."""
    return resize(x, max(1, len(x))).at[indices].get(mode="clip", wrap_negative_indices=False)


def mapped_like(x: Int[Array, "..."], other: Int[Array, "..."]) -> Int[Array, "..."]:
    """`x`, mapped wherever `other` is. Under `vmap` on an explicit mesh, JAX refuses to index a
    shared array with sharded indices.
    """
    return x + 0 * other.ravel()[:1].sum(dtype=x.dtype)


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


def cast(offsets: Offsets, x: Slots, dtype: DTypeLike) -> Slots:
    """`x.astype(dtype)`. The mask costs nothing beside it, and stops constant folding."""
    return (x if x.dtype == dtype else masked(valid(offsets, len(x)), x)).astype(dtype)


def wide(dtype: Any) -> Any:
    """The dtype to accumulate in: float32 for narrower floats."""
    narrow = jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4
    return jnp.dtype("float32") if narrow else dtype


def through_wide(repeat: Callable[[Array], Array], x: Array) -> Array:
    """`repeat(x)`, such that its gradient, which is a sum, accumulates in the wide dtype."""
    if wide(x.dtype) == x.dtype:
        return repeat(x)  # Keeps a weak type.
    return repeat(x.astype(wide(x.dtype))).astype(x.dtype)
