"""Reductions and scans along rows with any associative function, in plain JAX.

These are not kernels: JAX differentiates their steps. On made-up input the user's function could
give NaN, and a gradient would then meet 0 * NaN. So the function only ever combines neighbouring
parts of one row. Where a vectorised step has nothing to combine, it gets a copy of one real pair.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PyTree

from . import branch
from .arrays import (
    Offsets,
    Operand,
    RowTree,
    SlotTree,
    masked_tree,
    take_tree,
    valid,
    zeros_like_result,
)
from .casts import cast_before_loop
from .portable.blocked_scan import MIN_WIDTH, Extend, blocked_scan, scan_each_block
from .wrapped import out_of_range_ok

Combine = Callable[[PyTree[Array], PyTree[Array]], PyTree[Array]]

# Each level of blocks is one loop to compile. More data gets wider blocks, and no more levels.
_LEVELS = 3


def _with_real_pair(
    combine: Combine,
    offsets: Offsets,
    xs: SlotTree,
    reverse: bool,
    run: Callable[[Extend, SlotTree, Array, int], PyTree[Array]],
    trivial: Callable[[SlotTree], PyTree[Array]],
) -> PyTree[Array]:
    """`run(extend, xs, starts, width)`, or `trivial(xs)` if no row has two elements.

    `starts` flags the first slot of each row, and all the padding. With `reverse`, both functions
    get the slots in reverse order.
    """
    capacity = len(jax.tree.leaves(xs)[0])
    real = valid(offsets, capacity)
    # The zeros have the result's type, which in shard_map may vary over more axes than `xs`.
    zeros = zeros_like_result(jax.vmap(combine), xs, xs)
    xs = masked_tree(real, xs, zeros)
    if capacity < 2:
        return trivial(xs)
    starts = out_of_range_ok(
        lambda: (
            (~real).at[offsets - int(reverse)].set(True, mode="drop", wrap_negative_indices=False)
        )
    )
    if reverse:
        xs, starts = jax.tree.map(lambda x: x[::-1], (xs, starts))
    second = jnp.argmin(starts)  # This slot and the one before it are the real pair.

    def combine_rows(xs: SlotTree) -> PyTree[Array]:
        pair = lax.stop_gradient((take_tree(xs, second - 1), take_tree(xs, second)))
        safe = cast_before_loop(combine, *pair)

        def extend(before: PyTree[Array], x: PyTree[Array], alone: Array) -> PyTree[Array]:
            return masked_tree(alone, x, jax.vmap(safe)(*masked_tree(~alone, (before, x), pair)))

        width = max(MIN_WIDTH, math.floor(capacity ** (1 / _LEVELS)) + 1)
        return run(extend, xs, starts, width)

    return branch.cond(~starts[second], combine_rows, trivial, xs)


def scan(combine: Combine, offsets: Offsets, xs: SlotTree, reverse: bool) -> SlotTree:
    """The running results along each row. `combine` takes and returns single elements."""
    offsets = lax.optimization_barrier(offsets)
    out = _with_real_pair(combine, offsets, xs, reverse, blocked_scan, lambda xs: xs)
    return jax.tree.map(lambda x: x[::-1], out) if reverse else out


def reduce(combine: Combine, offsets: Offsets, xs: SlotTree, empty: PyTree[Operand]) -> RowTree:
    """Combines the elements of each row in order. A row with none gives `empty`."""
    offsets = lax.optimization_barrier(offsets)
    ends, filled = jnp.maximum(offsets[1:] - 1, 0), jnp.diff(offsets) > 0

    def at_ends(extend: Extend, xs: SlotTree, starts: Array, width: int) -> RowTree:
        partial, complete, before = scan_each_block(extend, xs, starts, width)
        block, position = jnp.divmod(ends, len(complete))
        flat = jax.tree.map(lambda x: lax.collapse(x, 0, 2), (partial, complete))
        last, done = take_tree(flat, position * complete.shape[1] + block)
        # An empty row ends where its neighbour does, and must not add to that row's gradient.
        return last if before is None else extend(take_tree(before, block), last, done | ~filled)

    out = _with_real_pair(combine, offsets, xs, False, at_ends, lambda xs: take_tree(xs, ends))
    return masked_tree(filled, out, empty)
