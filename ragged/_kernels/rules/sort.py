"""Stable sorting inside rows, with NaN last. Each feature is sorted on its own."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool

from ..arrays import Offsets, Slots, cast, wide
from ..portable import sort as portable_sort
from ..portable.sort import SlotIndices
from ..primitives import Kernel

# The kernels take every dtype that `_widened` gives.
_sort = Kernel(portable_sort.sort, is_native=lambda dtype: True)
_order = Kernel(
    portable_sort.order, lambda offsets, x, **_: (x.shape, jnp.int32), is_native=lambda dtype: True
)


def _widened(offsets: Offsets, x: Slots) -> Slots:
    dtype: Any = wide(x.dtype)
    return cast(offsets, x, dtype if dtype.itemsize >= 4 else jnp.int32)


def sort(offsets: Offsets, x: Slots, descending: bool = False) -> Slots:
    out = _sort(offsets, _widened(offsets, x), descending=descending)
    return out if out.dtype == x.dtype else out.astype(x.dtype)  # Keeps a weak type.


def order(
    offsets: Offsets, x: Slots, descending: bool = False, positions: bool = False
) -> SlotIndices:
    """The slot that each element of `sort` comes from, or else its position in the row."""
    keys = _widened(offsets, lax.stop_gradient(x))
    return _order(offsets, keys, descending=descending, positions=positions)


def changes(offsets: Offsets, x: Slots) -> Bool[Array, "capacity *features"]:
    """Whether each slot does not tie with the one before it, which for the first is the last."""
    keys = portable_sort.keys(_widened(offsets, lax.stop_gradient(x)))
    return keys != jnp.roll(keys, 1, axis=0)


@_sort.def_tangent
def _sort_tangent(offsets: Offsets, out: Slots, x: Slots, dx: Slots, *, descending: bool) -> Slots:
    return portable_sort.take_slots(offsets, dx, order(offsets, x, descending))
