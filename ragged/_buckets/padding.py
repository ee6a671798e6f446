"""Sorting rows by the width that they need, and padding them to it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int32, PyTree

from .. import _kernels as kernels
from .._core.base import NO_ROW
from .._core.fields import FEW_READS
from .._kernels import Offsets, Slots, SlotTree, masked, out_of_range_ok, take
from .plan import BucketPlan

RowVector = Int32[Array, " rows"]


class RowOrder(NamedTuple):
    """The rows, sorted by the narrowest width that holds them: widest first, empty rows last."""

    kinds: RowVector  # Each row's width: 0 for the widest, up to `len(widths)` for an empty row.
    sizes: Int32[Array, " widths+1"]  # The number of rows of each kind.
    ranks: RowVector  # Where each row comes in the sorted order.
    order: RowVector  # The row at each rank.


def sort_rows(offsets: Offsets, widths: tuple[int, ...]) -> RowOrder:
    """`widths` must be rising. A row that is too long for all of them counts as the widest kind."""
    lengths, floors = jnp.diff(offsets), np.array((0, *widths)[:-1], np.int32)
    kinds = jnp.sum(lengths[None] <= floors[:, None], axis=0, dtype=jnp.int32)
    # These indices are in range, but checkify fails on the vmap of any scatter.
    sizes = out_of_range_ok(lambda: jnp.zeros(len(widths) + 1, jnp.int32).at[kinds].add(1))
    rows, bits = jnp.arange(len(kinds), dtype=jnp.int32), len(kinds).bit_length()
    if bits + len(widths).bit_length() < 32:  # XLA sorts one array much faster than two.
        order = lax.sort(kinds << bits | rows, is_stable=False) & (2**bits - 1)
    else:
        order = jnp.argsort(kinds).astype(jnp.int32)
    ranks = out_of_range_ok(lambda: jnp.zeros_like(order).at[order].set(rows))
    return RowOrder(kinds, sizes, ranks, order)


def rows_by_bucket(order: RowVector, plan: BucketPlan) -> list[Int32[Array, " _"]]:
    """The rows of each bucket, with `NO_ROW` in its unused places.

    The widest bucket fills first. So a row may get a wider place than it needs, but never a
    narrower one.
    """
    unused = max(0, sum(plan.counts) - len(order))
    order = jnp.pad(order, (0, unused), constant_values=NO_ROW)
    starts = np.cumsum([0, *plan.counts[::-1]])[-2::-1]
    return [order[start : start + n] for start, n in zip(starts, plan.counts, strict=True)]


def read_rows(
    offsets: Offsets,
    values: SlotTree,
    rows: Int32[Array, "..."],
    positions: Int32[Array, "..."],
    width: int | None = None,
) -> tuple[PyTree[Array], Bool[Array, "..."]]:
    """The elements at these positions of these rows, and a mask of the positions that exist.

    Past its end, a row repeats its last element. An empty row, or `NO_ROW`, gives zeros. All
    positions must be below `width`, which defaults to the size of the last axis of `positions`.
    """
    starts = take(offsets, rows)
    lengths = take(offsets[1:], rows) - starts
    sources = starts + jnp.minimum(positions, lengths - 1)

    def read(x: Slots) -> Array:
        # The gradient of a last element is a sum over all its copies, which must stay accurate.
        wide = kernels.cast(offsets, x, kernels.wide_dtype(x.dtype))
        if (width or positions.shape[-1]) <= FEW_READS:
            out = take(wide, sources)
        elif rows.shape[-1] == 1:  # The copies are a broadcast, whose gradient is an accurate sum.
            out = masked(positions < lengths, take(wide, sources), take(wide, starts + lengths - 1))
        else:
            out = kernels.look_up(wide, sources, repeats=True)
        return masked(lengths > 0, out).astype(x.dtype)

    return jax.tree.map(read, values), positions < lengths


def pad_rows(
    offsets: Offsets, values: SlotTree, rows: Int32[Array, " count"], width: int
) -> tuple[PyTree[Array], Bool[Array, "count width"]]:
    return read_rows(offsets, values, rows[:, None], jnp.arange(width, dtype=jnp.int32)[None])


def join_places(parts: list[PyTree[Array]], axes: int) -> PyTree[Array]:
    """Flattens the first `axes` axes of each part, and concatenates them."""
    return jax.tree.map(lambda *xs: jnp.concatenate([lax.collapse(x, 0, axes) for x in xs]), *parts)
