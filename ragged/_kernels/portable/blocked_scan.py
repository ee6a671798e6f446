"""A scan that restarts at flagged slots, in few sequential steps.

It scans all blocks side by side, scans the totals of the blocks in the same way, and then
carries those totals into the blocks that follow.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, PyTree

from ..arrays import SlotTree, ceil_div, resize

# `extend(before, x, alone)` is `x` where `alone`, and `before` combined with `x` elsewhere.
Extend = Callable[[PyTree[Array], PyTree[Array], Array], PyTree[Array]]

MIN_WIDTH = 32


class Blocks(NamedTuple):
    """The scan of each block by itself. The first axis is the position within a block."""

    partial: PyTree[Array]  # [width, blocks, ...]
    complete: Bool[Array, "width blocks"]  # Whether the slot's row starts within its block.
    before: PyTree[Array] | None  # [blocks, ...]: the result at the end of the previous block.


def scan_each_block(
    extend: Extend, xs: SlotTree, starts: Bool[Array, " capacity"], width: int
) -> Blocks:
    width = min(width, len(starts))
    blocks = ceil_div(len(starts), width)

    def to_columns(x: Array) -> Array:
        return resize(x, blocks * width).reshape(blocks, width, *x.shape[1:]).swapaxes(0, 1)

    def step(carry: Any, column: Any) -> tuple[Any, Any]:
        (total, started), (x, start, first) = carry, column
        carry = extend(total, x, start | first), started | start
        return carry, carry

    # The slots that fill up the last block count as starts, so nothing is combined with them.
    columns, flags = jax.tree.map(to_columns, xs), ~to_columns(~starts)
    initial = jax.tree.map(lambda x: x[0], (columns, flags))
    last, (partial, complete) = lax.scan(step, initial, (columns, flags, jnp.arange(width) == 0))
    if blocks == 1:
        return Blocks(partial, complete, None)
    totals = blocked_scan(extend, last[0], last[1], width)
    return Blocks(partial, complete, jax.tree.map(lambda x: jnp.roll(x, 1, axis=0), totals))


def blocked_scan(
    extend: Extend, xs: SlotTree, starts: Bool[Array, " capacity"], width: int
) -> SlotTree:
    out, complete, before = scan_each_block(extend, xs, starts, width)
    if before is not None:
        out = jax.vmap(extend, in_axes=(None, 0, 0))(before, out, complete)
    return jax.tree.map(lambda x: lax.collapse(x.swapaxes(0, 1), 0, 2)[: len(starts)], out)
