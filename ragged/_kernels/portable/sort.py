"""Sorting inside rows."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int32, Integer

from ..arrays import Offsets, Slots, expand, masked, valid
from .reduce import broadcast, row_ids

SlotIndices = Int32[Array, "capacity *features"]


def integer_keys(x: Slots, descending: bool = False) -> Integer[Array, "capacity *features"]:
    """Integers in the order of `x`, with NaN last. Both zeros tie, and so do all NaNs.

    They are made from the bits, because a comparison of floats may take subnormals for zero.
    """
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return ~x if descending else x
    signed = jnp.dtype(f"int{8 * x.dtype.itemsize}")
    bits, highest = lax.bitcast_convert_type(x, signed), jnp.iinfo(signed).max
    magnitude = bits & highest
    return masked(
        ~jnp.isnan(x), jnp.where((bits < 0) != descending, -magnitude, magnitude), highest
    )


def take_slots(offsets: Offsets, x: Slots, slots: SlotIndices) -> Slots:
    """`x[slots]` feature by feature, and zero in the padding."""
    if x.size == 0:
        return x
    return masked(valid(offsets, len(x)), jnp.take_along_axis(x, slots, axis=0, mode="clip"))


def order(offsets: Offsets, x: Slots, *, descending: bool, positions: bool) -> SlotIndices:
    rows = jnp.broadcast_to(expand(row_ids(offsets, len(x)), x.ndim), x.shape)
    slots = lax.broadcasted_iota(jnp.int32, x.shape, 0)
    *_, slots = lax.sort((rows, integer_keys(x, descending), slots), dimension=0, num_keys=2)
    if positions:
        slots -= expand(broadcast(offsets, offsets[:-1], size=len(x)), x.ndim)
    return masked(valid(offsets, len(x)), slots)


def sort(offsets: Offsets, x: Slots, *, descending: bool) -> Slots:
    return take_slots(offsets, x, order(offsets, x, descending=descending, positions=False))
