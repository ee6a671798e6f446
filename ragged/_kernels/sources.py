"""Kernels that find the source of each slot of a result, and one that copies from there."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int32

from . import native, portable
from .arrays import Offsets, Slots, expand, masked, take, valid, wide
from .primitives import Kernel


@functools.partial(
    Kernel, output=lambda offsets, keep: (keep.shape, jnp.int32), is_native=lambda dtype: True
)
def kept_slots(offsets: Offsets, keep: Bool[Array, " capacity"]) -> Int32[Array, " capacity"]:
    """The slots of the elements that `keep` flags, in order, and then zeros."""
    keep &= valid(offsets, len(keep))
    places = jnp.where(keep, jnp.cumsum(keep, dtype=jnp.int32) - 1, len(keep))
    slots = jnp.arange(len(keep), dtype=jnp.int32)
    return jnp.zeros_like(slots).at[places].set(slots, mode="drop")


@functools.partial(Kernel, output=lambda offsets, bounds, size: (size, jnp.int32))
def combination_slots(
    offsets: Offsets, bounds: Offsets, *, size: tuple[int, int]
) -> Int32[Array, "capacity n"]:
    """Row `i` lists the combinations of `n` slots from `range(bounds[i], bounds[i + 1])`.

    `size` is `(capacity, n)`, and `offsets` must give each row room for exactly those.
    """
    capacity, n = size
    slots = jnp.arange(capacity, dtype=jnp.int32)
    # Prefixes grow by one member at a time, from one empty prefix a row. They grow only in
    # ways that can be completed, so each level fits in the capacity.
    newest, ends, levels = bounds[:-1] - 1, bounds[1:], []
    for missing in range(n, 0, -1):
        runs = jnp.pad(jnp.cumsum(jnp.maximum(ends - newest - missing, 0), dtype=jnp.int32), (1, 0))
        inherited = jnp.stack(
            [jnp.arange(len(ends), dtype=jnp.int32), newest + 1 - runs[:-1], ends], axis=1
        )
        prefixes, shifts, ends = portable.broadcast(runs, inherited, size=capacity).T
        newest = shifts + slots
        levels.append((newest, prefixes))
    members, chosen = [], slots
    for newest, prefixes in reversed(levels):
        members.insert(0, take(newest, chosen))
        chosen = take(prefixes, chosen)
    return masked(valid(offsets, capacity), jnp.stack(members, axis=1))


@functools.partial(
    Kernel,
    output=lambda offsets, sources, x, column: ((sources.shape[0], *x.shape[1:]), x.dtype),
    is_native=native.is_whole_bytes,
)
def copy_slots(
    offsets: Offsets, sources: Int32[Array, "capacity n"], x: Slots, *, column: int
) -> Slots:
    return masked(valid(offsets, len(sources)), take(x, sources[:, column]))


def gather(
    offsets: Offsets, x: Slots, sources: Int32[Array, "capacity *n"], column: int = 0
) -> Slots:
    """`x[sources]`, or `x[sources[:, column]]`, with zero in the padding. Sources may repeat."""
    if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
        bits = gather(offsets, jax.random.key_data(x), sources, column)
        return jax.random.wrap_key_data(bits, impl=jax.random.key_impl(x))
    return copy_slots(offsets, expand(sources, 2), x, column=column)


@copy_slots.def_tangent
def _copy_tangent(
    offsets: Offsets, out: Slots, sources: Array, x: Slots, _: None, dx: Slots, *, column: int
) -> Slots:
    return gather(offsets, dx, sources, column)


@copy_slots.def_transpose
def _copy_transpose(
    offsets: Offsets, sources: Array, x: None, cotangent: Slots, *, input_size: int, column: int
) -> Slots:
    targets = jnp.where(valid(offsets, len(sources)), sources[:, column], input_size)
    sums = jnp.zeros((input_size, *cotangent.shape[1:]), wide(cotangent.dtype))
    sums = sums.at[targets].add(cotangent.astype(sums.dtype), mode="drop")
    return sums.astype(cotangent.dtype)
