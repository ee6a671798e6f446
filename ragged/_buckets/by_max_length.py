"""Running a function on every padded row, when only a bound on the lengths is static.

Buckets sized for the worst case would hold many times the data. Here rows of all widths share
one buffer of equal chunks, and a loop picks each chunk's width at run time, or skips the chunk.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from .._core.arguments import as_size
from .._core.fields import copy_runs, num_slots
from .._kernels import (
    Offsets,
    branch,
    broadcast,
    ceil_div,
    mapped_like,
    masked_tree,
    resize,
    take,
    take_tree,
    varying_axes,
    zeros_like_result,
)
from .by_plan import BucketFunction, RowData, by_plan, stop_gradient_unless
from .plan import BucketPlan
from .view import RowOrder, RowVector, join_places, read_rows, sort_rows

# The capacity is about this many chunks. Fewer waste more work in the last chunk of each width.
# More cost more steps, each of which adds to the gradient of every parameter.
_CHUNKS = 64
# A chunk has places for this share of the rows.
_ROW_SHARE = 16
# A chunk of this many slots is cheap at any capacity.
_SMALL = 2048


class _ChunkLayout(NamedTuple):
    """A chunk of kind `first + k` has places for `counts[k]` rows, `strides[k]` slots apart."""

    first: int
    strides: tuple[int, ...]  # Powers of two, falling.
    counts: tuple[int, ...]
    slots: int
    chunks: int  # Enough for any lengths.


def _chunk_layout(first: int, strides: tuple[int, ...], rows: int, capacity: int) -> _ChunkLayout:
    slots = strides[0] * max(1, ceil_div(capacity, _CHUNKS * strides[0]))
    places = min(slots // strides[-1], ceil_div(rows, _ROW_SHARE))
    if strides[-1] > 1:  # Few rows can be so long.
        rows = min(rows, 2 * capacity // strides[-1])
    # A row takes one place, or under twice its length in slots. Each kind has one partial chunk.
    chunks = min(rows, ceil_div(rows, places) + ceil_div(2 * capacity, slots) + len(strides))
    as_size(chunks * slots, "With max_length alone, the number of padded slots")
    return _ChunkLayout(
        first, strides, tuple(min(places, slots // s) for s in strides), slots, chunks
    )


@functools.partial(jax.jit, static_argnums=(1, 2))
def _sort(offsets: Offsets, strides: tuple[int, ...], skip_empty: bool) -> RowOrder:
    sorting = sort_rows(offsets, strides[::-1])
    sizes, empty = sorting.sizes[:-1], sorting.sizes[-1]
    return sorting._replace(sizes=sizes if skip_empty else sizes.at[-1].add(empty))


@functools.partial(jax.jit, static_argnums=3)
def _fill(
    offsets: Offsets, data: RowData, sorting: RowOrder, layout: _ChunkLayout
) -> tuple[tuple[Array, RowData, Array], RowVector, RowVector]:
    """Each chunk's kind, data and mask, and then each row's place and first slot among them."""
    ours = slice(layout.first, layout.first + len(layout.strides))
    sizes, rank_ends = sorting.sizes[ours], jnp.cumsum(sorting.sizes, dtype=jnp.int32)[ours]
    counts = mapped_like(jnp.array(layout.counts, jnp.int32), offsets)
    shifts = jnp.array([stride.bit_length() - 1 for stride in layout.strides], jnp.int32)
    shifts = mapped_like(shifts, offsets)
    chunk_ends = jnp.cumsum(ceil_div(sizes, counts), dtype=jnp.int32)
    first_rank, first_chunk = rank_ends - sizes, chunk_ends - ceil_div(sizes, counts)

    chunks = jnp.arange(layout.chunks, dtype=jnp.int32)[:, None]
    kinds = jnp.sum(chunks >= chunk_ends[None], axis=1, dtype=jnp.int32, keepdims=True)
    first = take(first_rank, kinds) + (chunks - take(first_chunk, kinds)) * take(counts, kinds)
    used = jnp.minimum(take(rank_ends, kinds) - first, take(counts, kinds))

    def rows_at(places: Array) -> Array:  # An unused place repeats the chunk's first row.
        return take(sorting.order, first + jnp.where(places < used, places, 0))

    places = jnp.arange(layout.counts[-1], dtype=jnp.int32)[None]
    per_row = stop_gradient_unless(places < used, take_tree(data.per_row, rows_at(places)))
    slots, shift = jnp.arange(layout.slots, dtype=jnp.int32)[None], take(shifts, kinds)
    places = slots >> shift
    per_slot, mask = read_rows(offsets, data.per_slot, rows_at(places), slots - (places << shift))
    filled = kinds[:, 0], RowData(stop_gradient_unless(places < used, per_slot), per_row), mask

    kinds = sorting.kinds - layout.first
    chunk, place = jnp.divmod(sorting.ranks - take(first_rank, kinds), take(counts, kinds))
    chunk += take(first_chunk, kinds)
    starts = chunk * layout.slots + (place << take(shifts, kinds))
    return filled, chunk * layout.counts[-1] + place, starts


def _on_chunk(
    function: BucketFunction,
    layout: _ChunkLayout,
    kind: int,
    max_length: int,
    chunk: RowData,
    mask: Array,
) -> RowData:
    stride, count = layout.strides[kind], layout.counts[kind]

    def split(x: Array) -> Array:
        return x[: count * stride].reshape(count, stride, *x.shape[1:])[:, :max_length]

    def join(x: Array) -> Array:
        x = jax.vmap(lambda row: resize(row, stride))(x)
        return resize(lax.collapse(x, 0, 2), layout.slots)

    per_row = jax.tree.map(lambda x: x[:count], chunk.per_row)
    try:
        out = function(RowData(jax.tree.map(split, chunk.per_slot), per_row), split(mask))
    except (IndexError, TypeError, ValueError) as error:
        error.add_note(
            f"The width was {min(stride, max_length)}. With max_length alone, the function must "
            "accept every width from 1 up. To choose the widths, pass plan=."
        )
        raise
    per_row = jax.tree.map(lambda x: resize(x, layout.counts[-1]), out.per_row)
    return RowData(jax.tree.map(join, out.per_slot), per_row)


def _skippable(
    function: Callable[..., RowData], chunks: tuple[Array, RowData, Array]
) -> Callable[..., RowData]:
    """In shard_map each device takes its own branches, so no gradient's psum may lie in one."""
    if not (axes := varying_axes(chunks[0])):
        return function
    if safe := branch.hoist_casts(function, axes, *jax.tree.map(lambda x: x[0], chunks[1:])):
        return safe
    raise ValueError(
        "In shard_map, max_length alone cannot serve a function that uses a replicated array in a "
        "loop, a branch or a custom derivative.\nPass plan=, or first convert the arrays that it "
        f"closes over with jax.lax.pcast(x, {tuple(axes)}, to='varying')."
    )


def by_max_length(
    function: BucketFunction, offsets: Offsets, data: RowData, max_length: int, skip_empty: bool
) -> RowData:
    """As `by_plan`, for any lengths up to `max_length`."""
    rows, capacity = len(offsets) - 1, num_slots(data.per_slot)
    if rows == 0:
        return by_plan(function, offsets, data, BucketPlan([], []), skip_empty)
    max_length = max(1, min(max_length, capacity))
    strides = tuple(2**k for k in reversed(range((max_length - 1).bit_length() + 1)))
    sorting = _sort(offsets, strides, skip_empty)

    def run(layout: _ChunkLayout) -> RowData:
        # Without the inner checkpoints, each step would fill in residuals for every width. Without
        # the outer one, the loop would store a copy of the function's parameters for each step.
        checkpoint = functools.partial(jax.checkpoint, prevent_cse=False)
        filled, places, starts = _fill(offsets, data, sorting, layout)
        branches: list[Callable[..., RowData]] = [
            checkpoint(
                _skippable(functools.partial(_on_chunk, function, layout, kind, max_length), filled)
            )
            for kind in range(len(layout.strides))
        ]
        branches.append(functools.partial(zeros_like_result, branches[0]))
        step = checkpoint(lambda chunk: lax.switch(chunk[0], branches, *chunk[1:]))
        per_slot, per_row = join_places([lax.map(step, filled)], 2)
        return RowData(copy_runs(offsets, per_slot, starts, capacity), take_tree(per_row, places))

    # A chunk must hold the longest row. If that would make all chunks large, long rows get a
    # loop of their own, which costs little unless there are any.
    long = sum(stride > max(_SMALL, 2 * capacity // _CHUNKS) for stride in strides)
    if long < 2:
        return run(_chunk_layout(0, strides, rows, capacity))
    out = run(_chunk_layout(long, strides[long:], rows, capacity))

    def add_long_rows() -> RowData:
        per_slot, per_row = run(_chunk_layout(0, strides[:long], rows, capacity))
        chosen = sorting.kinds < long
        slots = broadcast(offsets, chosen, capacity)
        return RowData(
            masked_tree(slots, per_slot, out.per_slot),
            masked_tree(chosen, per_row, out.per_row),
        )

    return branch.cond(jnp.any(sorting.sizes[:long]), add_long_rows, lambda: out)
