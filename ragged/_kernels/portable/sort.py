"""Sorting and ranking inside rows."""

from typing import Any, Literal

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int32, Integer, UInt

from ..arrays import Offsets, Op, Slots, expand, masked, valid
from ..target import on_accelerator
from .reduce import row_ids, row_starts
from .scan import scan

SlotIndices = Int32[Array, "capacity *features"]
RankMethod = Literal["average", "min", "max", "dense", "ordinal"]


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


def radix_sort(
    keys: UInt[Array, "*shape"], slots: Int32[Array, "*shape"]
) -> tuple[UInt[Array, "*shape"], Int32[Array, "*shape"]]:
    """`keys` and `slots`, both in the stable order of `keys` along the last axis.

    On a GPU, XLA has a radix sort for one unsigned key along that axis, and a slow sort otherwise.
    """
    keys, slots = lax.sort((keys, slots), num_keys=1, is_stable=True)
    return keys, slots


def _sort_in_two_passes(rows: SlotIndices, keys: Slots, slots: SlotIndices) -> SlotIndices:
    """Sorts the slots by key and then by row, because `radix_sort` takes only one key."""

    def by(keys: Array, slots: Array) -> Array:
        unsigned = jnp.dtype(f"uint{8 * keys.dtype.itemsize}")
        if jnp.issubdtype(keys.dtype, jnp.signedinteger):
            keys ^= jnp.iinfo(keys.dtype).min  # Flipping the sign bit keeps the order.
        return radix_sort(keys.astype(unsigned), slots)[1]

    rows, keys, slots = (jnp.moveaxis(x, 0, -1) for x in (rows, keys, slots))
    slots = by(keys, slots)
    return jnp.moveaxis(by(jnp.take_along_axis(rows, slots, -1, mode="clip"), slots), -1, 0)


def order(offsets: Offsets, x: Slots, *, descending: bool, positions: bool) -> SlotIndices:
    rows = jnp.broadcast_to(expand(row_ids(offsets, len(x)), x.ndim), x.shape)
    slots = lax.broadcasted_iota(jnp.int32, x.shape, 0)
    operands = rows, integer_keys(x, descending), slots
    if on_accelerator():
        slots = _sort_in_two_passes(*operands)
    else:
        *_, slots = lax.sort(operands, dimension=0, num_keys=2)
    if positions:
        slots -= expand(row_starts(offsets, len(x)), x.ndim)
    return masked(valid(offsets, len(x)), slots)


def sort(offsets: Offsets, x: Slots, *, descending: bool) -> Slots:
    return take_slots(offsets, x, order(offsets, x, descending=descending, positions=False))


def rank_dtype(x: Any) -> str:
    return "float64" if x.dtype.itemsize == 8 else "float32"


def rank(
    offsets: Offsets, x: Slots, *, descending: bool, method: RankMethod
) -> Float[Array, "capacity *features"]:
    slots = order(offsets, x, descending=descending, positions=False)
    keys = take_slots(offsets, integer_keys(x), slots)
    starts = row_starts(offsets, len(x))
    places = lax.broadcasted_iota(jnp.int32, x.shape, 0) + 1 - expand(starts, x.ndim)
    opens = (keys != jnp.roll(keys, 1, axis=0)) | (places == 1)
    real = valid(offsets, len(x))
    closes = jnp.roll(masked(real, opens, True), -1, axis=0)

    def running(x: Slots, op: Op, reverse: bool = False) -> Slots:
        return scan(offsets, x, op=op, reverse=reverse, exclusive=False).astype(dtype)

    dtype = rank_dtype(x)
    first = running(masked(opens, places), "max")
    last = running(masked(closes, places, len(x)), "min", reverse=True)
    ranks = dict(average=(first + last) / 2, min=first, max=last, ordinal=places.astype(dtype))
    found = running(opens.astype(jnp.int32), "sum") if method == "dense" else ranks[method]
    targets = masked(real, slots, len(x))
    out = jnp.put_along_axis(jnp.zeros_like(found), targets, found, 0, inplace=False, mode="drop")
    return masked(real, masked(~jnp.isnan(x), out, jnp.nan))
