"""Finding the window that ends at each element, and the blocks that windows are reduced in."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int32, Shaped

from ..arrays import Offsets, Operand, ceil_div, masked, running_totals, take, valid
from .reduce import broadcast, row_starts

# How many elements each window holds. An array of length 0 means that each holds `window`, or fewer
# near the start of a row.
Sizes = Int32[Operand, " _"]


def window_sizes(
    offsets: Offsets, times: Shaped[Operand, " capacity"], limit: Shaped[Operand, ""]
) -> Int32[Array, " capacity"]:
    """For each element, how many of its row's elements up to it are at most `limit` earlier."""
    slots = jnp.arange(len(times), dtype=jnp.int32)
    positions = slots - row_starts(offsets, len(times))

    def widen(reach: Array, bit: Array) -> tuple[Array, None]:
        wider = reach + bit
        # Two equal infinite times differ by NaN, which `<= limit` would leave out.
        fits = (wider <= positions) & ~(times - take(times, slots - wider) > limit)
        return jnp.where(fits, wider, reach), None

    bits = 1 << jnp.arange(len(times).bit_length(), dtype=jnp.int32)
    reach, _ = lax.scan(widen, jnp.zeros_like(slots), bits, reverse=True)
    return masked(valid(offsets, len(times)), reach + 1)


def most_blocks(offsets: Any, sizes: Any, window: int, capacity: int) -> int:
    return capacity if sizes.size else min(capacity, capacity // window + offsets.size - 1)


def window_blocks(
    offsets: Offsets, sizes: Sizes, *, window: int, capacity: int
) -> Int32[Array, " _"]:
    """The offsets of the blocks.

    A block goes on for as long as each element's window holds the block's first element.
    """
    blocks = jnp.arange(most_blocks(offsets, sizes, window, capacity) + 1, dtype=jnp.int32)
    if not len(sizes):
        firsts = running_totals(ceil_div(jnp.diff(offsets), window))
        # Both terms may wrap in int32, but their sum does not.
        shifts = broadcast(firsts, offsets[:-1] - window * firsts[:-1], size=len(blocks))
        return masked(valid(firsts, len(blocks)), shifts + window * blocks, offsets[-1])

    starts = blocks[:-1] - masked(valid(offsets, capacity), sizes - 1)
    ends = jnp.cumsum(jnp.zeros_like(blocks).at[starts].add(1, mode="drop"), dtype=jnp.int32)

    # A jump goes from the start of a block to its end, so block k starts k jumps after slot 0. Each
    # step doubles the jumps' length, and block k takes the jump if that bit of k is set.
    def double(state: tuple[Array, Array], bit: Array) -> tuple[tuple[Array, Array], None]:
        heads, jumps = state
        return (jnp.where(blocks & bit > 0, take(jumps, heads), heads), take(jumps, jumps)), None

    bits = 1 << jnp.arange(capacity.bit_length(), dtype=jnp.int32)
    (heads, _), _ = lax.scan(double, (jnp.zeros_like(blocks), ends), bits)
    return jnp.minimum(heads, offsets[-1])
