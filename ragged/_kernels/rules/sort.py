"""Stable sorting and ranking inside rows, with NaN last. Each feature is sorted on its own."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool

from ..arrays import Offsets, Slots, cast, wide_dtype
from ..cpu.loader import Handler
from ..kernel import OFFSETS, SLOTS, Kernel, Result
from ..portable import sort as portable
from ..portable.sort import RankMethod, SlotIndices


def _widened(offsets: Offsets, x: Slots) -> Slots:
    """`x` with at least 32 bits. The compiled kernels take every such dtype."""
    dtype: Any = wide_dtype(x.dtype)
    return cast(offsets, x, dtype if dtype.itemsize >= 4 else jnp.int32)


def sort(offsets: Offsets, x: Slots, descending: bool = False) -> Slots:
    out = _sort(offsets, _widened(offsets, x), descending=descending)
    return out if out.dtype == x.dtype else out.astype(x.dtype)  # Keeps a weak type.


def _sort_tangent(out: Slots, offsets: Offsets, x: Slots, dx: Slots, *, descending: bool) -> Slots:
    return portable.take_slots(offsets, dx, order(offsets, x, descending))


_sort = Kernel(
    portable.sort,
    arguments=dict(offsets=OFFSETS, x=SLOTS),
    results=[Result("slots", padding=0, like="x")],
    tuned=dict(cpu=Handler("ragged_sort", ["descending"])),
    tangent=_sort_tangent,
)


def order(
    offsets: Offsets, x: Slots, descending: bool = False, positions: bool = False
) -> SlotIndices:
    """The slot that each element of `sort` comes from, or with `positions` its place in the row."""
    keys = _widened(offsets, lax.stop_gradient(x))
    return _order(offsets, keys, descending=descending, positions=positions)


_order = Kernel(
    portable.order,
    arguments=dict(offsets=OFFSETS, x=SLOTS),
    results=[Result("slots", padding=0, like="x", type=lambda _, x, **__: (x.shape, jnp.int32))],
    tuned=dict(cpu=Handler("ragged_order", ["descending", "positions"])),
)


def rank(offsets: Offsets, x: Slots, method: RankMethod, descending: bool) -> Array:
    """The rank of each element in its row, from 1, as a float. NaN has the rank NaN."""
    keys = _widened(offsets, lax.stop_gradient(x))
    return _rank(offsets, keys, descending=descending, method=method)


_rank = Kernel(
    portable.rank,
    arguments=dict(offsets=OFFSETS, x=SLOTS),
    results=[
        Result(
            "slots", padding=0, like="x", type=lambda _, x, **__: (x.shape, portable.rank_dtype(x))
        )
    ],
    tuned=dict(cpu=Handler("ragged_rank", ["descending", "method"])),
)


def differs_from_previous(offsets: Offsets, x: Slots) -> Bool[Array, "capacity *features"]:
    """Whether each slot differs from the one before it. NaNs are equal here, as in a sort.

    This ignores the rows, and compares the first slot with the last.
    """
    keys = portable.integer_keys(_widened(offsets, lax.stop_gradient(x)))
    return keys != jnp.roll(keys, 1, axis=0)
