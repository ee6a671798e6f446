"""Small array helpers that every layer uses."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Bool, Int, Int32, PyTree, Shaped

AnyArray = Array | np.ndarray
# JAX hands a constant to a rule as a NumPy array, which the rule uses like any other array.
if TYPE_CHECKING:
    Operand = Array
else:
    Operand = AnyArray

Offsets = Int32[Operand, " boundaries"]  # There is one more boundary than there are rows.
Slots = Shaped[Operand, "capacity *features"]
PerRow = Shaped[Operand, "rows *features"]
# An array or a record of arrays, each with its own features.
SlotTree: TypeAlias = PyTree[Shaped[Operand, "capacity ..."]]
RowTree: TypeAlias = PyTree[Shaped[Operand, "rows ..."]]
Op = Literal["sum", "prod", "max", "min", "logsumexp"]


def is_traced(*arrays: Any) -> bool:
    return any(isinstance(x, jax.core.Tracer) for x in arrays)


def is_staging() -> bool:
    """Whether operations are being recorded, as under `jit`. Under `grad` alone they just run."""
    return is_traced(lax.optimization_barrier(False))


def in_shard_map() -> bool:
    """Whether this is the body of a `shard_map`.

    JAX cannot run an operation eagerly there, if a mesh is also set for the whole program.
    """
    return bool(jax.sharding.get_abstract_mesh().manual_axes)


def is_key(dtype: Any) -> bool:
    """Whether this is the dtype of a random key."""
    return jnp.issubdtype(dtype, jax.dtypes.prng_key)


def is_static(*sizes: Any) -> bool:
    """Whether these are numbers. Under `jax.export`, the size of a feature axis may be a symbol."""
    return not any(map(jax.export.is_symbolic_dim, sizes))


def ceil_div(a: Any, b: Any) -> Any:
    return -(-a // b)


def running_totals(counts: Int[Operand, " n"]) -> Int32[Array, " n+1"]:
    """The offsets of rows of these lengths: `[2, 0, 3]` gives `[0, 2, 2, 5]`."""
    return jnp.pad(jnp.cumsum(counts, dtype=jnp.int32), (1, 0))


def hide_constant(x: Shaped[ArrayLike, "*shape"]) -> Shaped[Array, "*shape"]:
    """Keeps XLA from computing with a closed-over array while it compiles."""
    hidden: Any = x if is_traced(x) else lax.optimization_barrier(x)
    return hidden


def expand(x: Shaped[Operand, "..."], ndim: int) -> Shaped[Operand, "..."]:
    """Append axes of size 1 until `x` has `ndim`."""
    return x.reshape(x.shape + (1,) * (ndim - x.ndim))


def resize(x: Shaped[Operand, "_ *features"], size: int) -> Shaped[Operand, "size *features"]:
    """Cut the first axis to `size`, or pad it with zeros."""
    if size == len(x):
        return x
    x = hide_constant(x)
    if size < len(x):
        return x[:size]
    return jnp.concatenate([x, jnp.zeros_like(x, shape=(size - len(x), *x.shape[1:]))])


def take(x: Shaped[Operand, "_ *features"], indices: Int[Operand, "..."]) -> Shaped[Operand, "..."]:
    """`x[indices]`, where `x` may be empty.

    An index out of range reads the nearest entry, so the caller must mask that part of the result.
    """
    x = resize(x, max(1, len(x)))
    low, high = np.array([0, len(x) - 1], indices.dtype)
    inside = lax.clamp(low, indices, high)  # With mode="clip", checkify would still report them.
    return x.at[inside].get(mode="promise_in_bounds", wrap_negative_indices=False)


def mapped_like(x: Int[Operand, "..."], other: Int[Operand, "..."]) -> Int[Operand, "..."]:
    """The values of `x`, mapped by every `vmap` that maps `other`.

    Under `vmap` on an explicit mesh, JAX refuses to index a shared array with sharded indices.
    """
    return x + 0 * other.ravel()[:1].sum(dtype=x.dtype)


def valid(offsets: Offsets, capacity: int) -> Bool[Operand, " capacity"]:
    """Whether each slot holds an element, rather than padding."""
    # Without the barrier, XLA would compute on a closed-over Ragged while it compiles.
    return jnp.arange(capacity, dtype=jnp.int32) < lax.optimization_barrier(offsets[-1])


def masked(
    keep: Bool[Operand, "..."], x: Shaped[Operand, "..."], fill: ArrayLike | None = None
) -> Shaped[Operand, "..."]:
    """`x` where `keep` is true, and elsewhere `fill` or zero. `keep` covers the first axes of `x`.

    This is a select, which drops a NaN from both the value and the gradient. A product keeps it.
    """
    if fill is None:
        other = jnp.zeros_like(x)
    elif jnp.ndim(fill) == 0 and not is_traced(fill):
        other = jnp.full_like(x, fill)
    else:
        other = jnp.broadcast_to(fill, x.shape)
    if other.dtype != x.dtype:
        return jnp.where(expand(keep, x.ndim), x, other)
    # jnp.where is a jitted function, which takes several times as long to differentiate and lower.
    return lax.select(*jnp.broadcast_arrays(expand(keep, x.ndim), x, other))


def masked_tree(keep: Bool[Operand, "..."], xs: PyTree, fills: PyTree) -> PyTree[Array]:
    """`masked` for each leaf of `xs`, with the matching leaf of `fills`."""
    return jax.tree.map(lambda x, fill: masked(keep, x, fill), xs, fills)


def take_tree(xs: PyTree, indices: Int[Operand, "..."]) -> PyTree[Array]:
    return jax.tree.map(lambda x: take(x, indices), xs)


def zeros_like_result(function: Callable[..., Any], *operands: Any) -> PyTree[Array]:
    """Zeros of the type that `function(*operands)` has. The function does not run."""
    return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *operands))


def cast(offsets: Offsets, x: Slots, dtype: DTypeLike) -> Slots:
    """`x.astype(dtype)`. A real conversion also masks the padding, to stop constant folding.

    The mask costs nothing, because XLA fuses it with the conversion.
    """
    return (x if x.dtype == dtype else masked(valid(offsets, len(x)), x)).astype(dtype)


def wide_dtype(dtype: Any) -> Any:
    """The dtype to accumulate in: float32 for narrower floats."""
    narrow = jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4
    return jnp.dtype("float32") if narrow else dtype


def with_wide_gradient(repeat: Callable[[Array], Array], x: Operand) -> Array:
    """`repeat(x)`. The gradient of a repeat is a sum, which this makes add up in `wide_dtype`."""
    if wide_dtype(x.dtype) == x.dtype:
        return repeat(x)  # Keeps a weak type.
    return repeat(x.astype(wide_dtype(x.dtype))).astype(x.dtype)


def through_key_data(copy: Callable[[Array], Array], x: Operand) -> Array:
    """`copy(x)`, even if `x` holds random keys. `copy` must only move elements, not compute."""
    if not is_key(x.dtype):
        return copy(x)
    return jax.random.wrap_key_data(copy(jax.random.key_data(x)), impl=jax.random.key_impl(x))


def replaced(operands: Sequence[Any], new: Mapping[int, Any]) -> list[Any]:
    """`operands`, with `new[i]` in place of operand `i`."""
    return [new.get(i, x) for i, x in enumerate(operands)]


def add_all(terms: list[Array]) -> Array:
    """The sum of the terms. Python's `sum` would add them to 0, which JAX could not transpose."""
    return functools.reduce(operator.add, terms)


def bilinear_tangent(
    f: Callable[[Any, Any], Array], a: Operand, b: Operand, da: Operand | None, db: Operand | None
) -> Array:
    """The tangent of `f(a, b)`, which is linear in each. None stands for zero."""
    return add_all([f(x, y) for x, y in [(da, b), (a, db)] if x is not None and y is not None])
