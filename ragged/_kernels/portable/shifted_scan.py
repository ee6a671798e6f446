"""The accelerator's scan along rows, which has no loop and adds nothing in a scatter.

Within a block, each slot combines with the one 1, 2, 4 and so on places before it. XLA fuses those
steps into one or two launches. The totals of the blocks are scanned in the same way, and carried
into the blocks that follow. A reduction is this scan, read at the end of each row.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, PyTree, Shaped

from ..arrays import Offsets, RowTree, SlotTree, ceil_div, expand, masked_tree, resize, take_tree

Starts = Bool[Array, "capacity ..."]  # Whether a row starts at each slot.

# A fused step computes its inputs again, so the work per slot grows with the width of a block. The
# elements therefore get narrow blocks. The far fewer totals get wide ones, which save launches.
_NARROW, WIDE = 8, 32


class Monoid(NamedTuple):
    """An associative function `combine(earlier, later)` of pytrees, and its identity."""

    combine: Callable[[PyTree[Array], PyTree[Array]], PyTree[Array]]
    identity: PyTree


def mark_starts(offsets: Offsets, marks: Any, capacity: int) -> Shaped[Array, " {capacity}"]:
    """Zeros, with each row's mark at its first slot. The padding counts as one more row."""
    # Empty rows write nothing, so no two writes meet and none needs to be atomic.
    ends = lax.pad(offsets, np.int32(-1), [(-1, 1, 0)])
    places = jnp.where(offsets != ends, offsets, capacity)
    slots = jnp.zeros(capacity, jnp.result_type(marks)).at[places]
    return slots.set(marks, mode="drop", unique_indices=True, wrap_negative_indices=False)


def _delay(xs: PyTree[Array], fills: PyTree, steps: int, axis: int) -> PyTree[Array]:
    """`xs` moved `steps` places later along an axis, with `fills` in the first places."""

    def move(x: Array, fill: Any) -> Array:
        padding = [(steps, -steps, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)]
        return lax.pad(x, np.asarray(fill, x.dtype), padding)

    return jax.tree.map(move, xs, fills)


def _scan_blocks(
    op: Monoid, xs: SlotTree, starts: Starts, width: int
) -> tuple[PyTree[Array], Array, PyTree[Array] | None]:
    """Cuts the slots into blocks, and gives three things.

    They are the scan of each block by itself, whether each slot's row starts within its block, and
    the running result at the end of the previous block. The last is None if there is one block.
    """
    shape = jax.tree.leaves(xs)[0].shape
    width = shape[0] if shape[0] <= WIDE else width
    blocks = ceil_div(shape[0], width)
    # Flags with the shape of the values can be computed in the same launch.
    xs, complete = jax.tree.map(
        lambda x: resize(x, blocks * width).reshape(blocks, width, *shape[1:]),
        (xs, jnp.broadcast_to(expand(starts, len(shape)), shape)),
    )
    for steps in (2**k for k in range((width - 1).bit_length())):
        xs = masked_tree(complete, xs, op.combine(_delay(xs, op.identity, steps, 1), xs))
        complete |= _delay(complete, False, steps, 1)
    if blocks == 1:
        return xs, complete, None
    totals = shifted_scan(op, jax.tree.map(lambda x: x[:, -1], xs), complete[:, -1], WIDE)
    return xs, complete, _delay(totals, op.identity, 1, 0)


def shifted_scan(op: Monoid, xs: SlotTree, starts: Starts, width: int = _NARROW) -> SlotTree:
    """The running results, which start again at each flagged slot. The capacity must not be 0."""
    out, complete, before = _scan_blocks(op, xs, starts, width)
    if before is not None:
        before = jax.tree.map(lambda x: jnp.broadcast_to(x[:, None], complete.shape), before)
        out = masked_tree(complete, out, op.combine(before, out))
    return jax.tree.map(lambda x: lax.collapse(x, 0, 2)[: len(starts)], out)


def reduce_rows(op: Monoid, offsets: Offsets, xs: SlotTree, starts: Starts) -> RowTree:
    """Combines each row's elements. An empty row gives the identity. The capacity must not be 0."""
    partial, _, before = _scan_blocks(op, xs, starts, _NARROW)
    first, last = offsets[:-1], offsets[1:] - 1
    out = take_tree(jax.tree.map(lambda x: lax.collapse(x, 0, 2), partial), last)
    if before is not None:
        block = lax.div(last, np.int32(_NARROW))
        out = masked_tree(first >= block * _NARROW, out, op.combine(take_tree(before, block), out))
    return masked_tree(first <= last, out, op.identity)
