"""Kernels that find the source of each slot of a result, and one that copies from there."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int32, PyTree

from ..arrays import Offsets, Slots, masked, take, valid, wide
from ..cpu import loader as native
from ..portable import reduce as portable
from ..primitives import Kernel

Sources = Int32[Array, "lists capacity"]


@functools.partial(
    Kernel, output=lambda offsets, keep: (keep.shape, jnp.int32), is_native=native.is_whole_bytes
)
def kept_slots(offsets: Offsets, keep: Bool[Array, " capacity"]) -> Int32[Array, " capacity"]:
    """The slots of the elements that `keep` flags, in order, and then zeros."""
    keep &= valid(offsets, len(keep))
    places = jnp.where(keep, jnp.cumsum(keep, dtype=jnp.int32) - 1, len(keep))
    slots = jnp.arange(len(keep), dtype=jnp.int32)
    return jnp.zeros_like(slots).at[places].set(slots, mode="drop")


@functools.partial(Kernel, output=lambda offsets, bounds, size: (size, jnp.int32))
def combination_slots(offsets: Offsets, bounds: Offsets, *, size: tuple[int, int]) -> Sources:
    """Row `i` lists the combinations of `n` slots from `range(bounds[i], bounds[i + 1])`.

    `size` is `(n, capacity)`, and `offsets` must give each row room for exactly those.
    """
    n, capacity = size
    slots = jnp.arange(capacity, dtype=jnp.int32)
    # Prefixes grow by one member at a time, from one empty prefix a row. They grow only in
    # ways that can be completed, so each level fits in the capacity.
    newest, ends, levels = bounds[:-1] - 1, bounds[1:], []
    for missing in range(n, 0, -1):
        runs = jnp.pad(jnp.cumsum(jnp.maximum(ends - newest - missing, 0), dtype=jnp.int32), (1, 0))
        inherited = jnp.arange(len(ends), dtype=jnp.int32), newest + 1 - runs[:-1], ends
        prefixes, shifts, ends = portable.broadcast(runs, jnp.stack(inherited, 1), size=capacity).T
        newest = masked(valid(runs, capacity), shifts + slots)
        levels.append((newest, prefixes))
    members, chosen = [], slots
    for newest, prefixes in reversed(levels):
        members.insert(0, take(newest, chosen))
        chosen = take(prefixes, chosen)
    return jnp.where(valid(offsets, capacity)[None], jnp.stack(members), 0)


@functools.partial(
    Kernel,
    output=lambda offsets, sources, x, which: ((sources.shape[1], *x.shape[1:]), x.dtype),
    is_native=native.is_whole_bytes,
)
def copy_slots(offsets: Offsets, sources: Sources, x: Slots, *, which: int) -> Slots:
    """Chooses among the lists itself, because XLA would copy a slice that it passes on."""
    return masked(valid(offsets, sources.shape[1]), take(x, sources[which]))


@functools.partial(jax.jit, static_argnums=3)
def gather(
    offsets: Offsets, values: PyTree, sources: Int32[Array, "*lists capacity"], which: int = 0
) -> PyTree[Slots]:
    """`x[sources]`, or `x[sources[which]]`, for each leaf `x`. Sources may repeat."""

    def field(x: Slots) -> Slots:
        if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
            return jax.random.wrap_key_data(
                field(jax.random.key_data(x)), impl=jax.random.key_impl(x)
            )
        return copy_slots(offsets, jnp.atleast_2d(sources), x, which=which)

    return jax.tree.map(field, values)


def look_up(x: Slots, indices: Int32[Array, "..."]) -> Array:
    """As `take`. On an explicit mesh, that refuses a shared `x` beside sharded indices."""
    out = gather(jnp.array([0, indices.size], jnp.int32), x, indices.ravel())
    return out.reshape(indices.shape + x.shape[1:])


@copy_slots.def_tangent
def _copy_tangent(
    offsets: Offsets, out: Slots, sources: Sources, x: Slots, _: None, dx: Slots, *, which: int
) -> Slots:
    return gather(offsets, dx, sources, which)


@copy_slots.def_transpose
def _copy_transpose(
    offsets: Offsets, sources: Sources, x: None, cotangent: Slots, *, input_size: int, which: int
) -> Slots:
    targets = jnp.where(valid(offsets, len(cotangent)), sources[which], input_size)
    sums = jnp.zeros((input_size, *cotangent.shape[1:]), wide(cotangent.dtype))
    return sums.at[targets].add(cotangent.astype(sums.dtype), mode="drop").astype(cotangent.dtype)
