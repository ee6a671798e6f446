"""Reductions and scans along rows with any associative function, in plain JAX.

JAX differentiates these as they stand. So that no derivative meets 0 * NaN, the function sees
only neighbouring runs of one row: a lane with nothing to combine repeats one real pair.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int32, PyTree

from . import branch
from .arrays import Offsets, PerRow, Slots, masked, resize, take, valid

Combine = Callable[[PyTree[Array], PyTree[Array]], PyTree[Array]]
# `extend(before, x, alone)` is `x` where `alone`, and `combine(before, x)` elsewhere.
_Extend = Callable[[PyTree[Array], PyTree[Array], Array], PyTree[Array]]
_Size = TypeVar("_Size", int, Array)

_MIN_WIDTH = 32
# Each level is one loop to compile. Blocks grow with the data, so that the program does not.
_LEVELS = 3


def ceil_div(a: _Size, b: _Size) -> _Size:
    return -(-a // b)


def _take(xs: PyTree[Array], indices: Int32[Array, "..."]) -> PyTree[Array]:
    return jax.tree.map(lambda x: take(x, indices), xs)


def _choose(keep: Bool[Array, "..."], xs: PyTree[Array], others: PyTree[Array]) -> PyTree[Array]:
    return jax.tree.map(lambda x, other: masked(keep, x, other), xs, others)


class _Blocks(NamedTuple):
    """Blocks of slots that have been scanned one by one, with the position in a block first."""

    partial: PyTree[Array]  # [width, blocks, ...]
    complete: Bool[Array, "width blocks"]  # Whether the slot's row starts within its block.
    before: PyTree[Array] | None  # [blocks, ...]: the result at the end of the previous block.


def _scan_blocks(
    extend: _Extend, xs: PyTree[Slots], starts: Bool[Array, " capacity"], width: int
) -> _Blocks:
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
        return _Blocks(partial, complete, None)
    totals = _scan(extend, last[0], last[1], width)
    return _Blocks(partial, complete, jax.tree.map(lambda x: jnp.roll(x, 1, axis=0), totals))


def _scan(
    extend: _Extend, xs: PyTree[Slots], starts: Bool[Array, " capacity"], width: int
) -> PyTree[Slots]:
    out, complete, before = _scan_blocks(extend, xs, starts, width)
    if before is not None:
        out = jax.vmap(extend, in_axes=(None, 0, 0))(before, out, complete)
    return jax.tree.map(lambda x: lax.collapse(x.swapaxes(0, 1), 0, 2)[: len(starts)], out)


def _with_pair(
    combine: Combine,
    offsets: Offsets,
    xs: PyTree[Slots],
    reverse: bool,
    run: Callable[[_Extend, PyTree[Slots], Array, int], PyTree[Array]],
    trivial: Callable[[PyTree[Slots]], PyTree[Array]],
) -> PyTree[Array]:
    """`run(extend, xs, starts, width)`, or `trivial(xs)` if no row has two elements."""
    capacity = len(jax.tree.leaves(xs)[0])
    real = valid(offsets, capacity)
    # The zeros have the result's type, which in shard_map may vary over more axes than `xs`.
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(jax.vmap(combine), xs, xs))
    xs = _choose(real, xs, zeros)
    if capacity < 2:
        return trivial(xs)
    starts = (~real).at[offsets - int(reverse)].set(True, mode="drop", wrap_negative_indices=False)
    if reverse:
        xs, starts = jax.tree.map(lambda x: x[::-1], (xs, starts))
    second = jnp.argmin(starts)

    def combine_rows(xs: PyTree[Slots]) -> PyTree[Array]:
        pair = lax.stop_gradient((_take(xs, second - 1), _take(xs, second)))
        safe = branch.for_loops(combine, *pair)

        def extend(before: PyTree[Array], x: PyTree[Array], alone: Array) -> PyTree[Array]:
            return _choose(alone, x, jax.vmap(safe)(*_choose(~alone, (before, x), pair)))

        width = max(_MIN_WIDTH, math.floor(capacity ** (1 / _LEVELS)) + 1)
        return run(extend, xs, starts, width)

    return branch.cond(~starts[second], combine_rows, trivial, xs)


def scan(combine: Combine, offsets: Offsets, xs: PyTree[Slots], reverse: bool) -> PyTree[Slots]:
    """The running results along each row. `combine` takes and returns single elements."""
    offsets = lax.optimization_barrier(offsets)
    out = _with_pair(combine, offsets, xs, reverse, _scan, lambda xs: xs)
    return jax.tree.map(lambda x: x[::-1], out) if reverse else out


def reduce(
    combine: Combine, offsets: Offsets, xs: PyTree[Slots], empty: PyTree[Array]
) -> PyTree[PerRow]:
    """Combines the elements of each row in order. A row with none gives `empty`."""
    offsets = lax.optimization_barrier(offsets)
    ends, filled = jnp.maximum(offsets[1:] - 1, 0), jnp.diff(offsets) > 0

    def at_ends(extend: _Extend, xs: PyTree[Slots], starts: Array, width: int) -> PyTree[PerRow]:
        partial, complete, before = _scan_blocks(extend, xs, starts, width)
        block, position = jnp.divmod(ends, len(complete))
        flat = jax.tree.map(lambda x: lax.collapse(x, 0, 2), (partial, complete))
        last, done = _take(flat, position * complete.shape[1] + block)
        # An empty row ends where its neighbour does, and must not add to that row's gradient.
        return last if before is None else extend(_take(before, block), last, done | ~filled)

    out = _with_pair(combine, offsets, xs, False, at_ends, lambda xs: _take(xs, ends))
    return _choose(filled, out, empty)
