"""Running a function on every padded row, when only a bound on the lengths is static.

Buckets that were sized for the worst case would hold many times the data. So rows of all widths
share one buffer, which is cut into *chunks* of equal size. The widths are powers of two, and the
rows in one chunk all have the same width, which is the chunk's *kind*. A loop goes over the chunks.
At run time it switches on each chunk's kind, or skips the chunk if it is unused.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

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
    is_static,
    mapped_like,
    masked_tree,
    resize,
    stop_gradient_unless,
    take,
    take_tree,
    varying_axes,
    zeros_like_result,
)
from .._kernels.casts import hoist_casts
from .._kernels.traces import checkpoint
from .by_plan import BucketFunction, RowData, by_plan
from .padding import RowOrder, RowVector, join_places, read_rows, sort_rows
from .plan import BucketPlan

# The capacity is cut into about this many chunks. With fewer, the last chunk of each width wastes
# more work. With more, the loop takes more steps, and each adds to the gradient of every parameter.
_CHUNKS = 64
# A chunk has places for one in this many of the rows.
_ROW_SHARE = 16
# To save memory, a chunk's places and slots may be halved up to this many times.
_HALVINGS = 6
# The halving stops once the memory is within this factor of the least possible, plus spare bytes.
_MEMORY_FACTOR, _SPARE_BYTES = 1.05, 2**24
# The bytes that the mask and the indices take per slot.
_INDEX_BYTES = 8
# A chunk of this many slots is cheap at any capacity.
_SMALL_CHUNK = 2048


class _Bytes(NamedTuple):
    """The bytes that the function takes and returns, per slot and per row."""

    slot: int
    row: int


class _ChunkLayout(NamedTuple):
    """A chunk of kind `first + k` has places for `counts[k]` rows, `strides[k]` slots apart."""

    first: int
    strides: tuple[int, ...]  # Powers of two, falling.
    counts: tuple[int, ...]
    slots: int  # Per chunk.
    chunks: int  # Enough for any lengths.


def _layout_for(
    first: int, strides: tuple[int, ...], rows: int, capacity: int, places: int, slots: int
) -> _ChunkLayout:
    """The layout whose chunks have about this many `places` and `slots`."""
    slots = strides[0] * min(places, max(1, ceil_div(slots, strides[0])))
    places = min(slots // strides[-1], places)
    if strides[-1] > 1:  # Each row here fills over half its stride, so only so many can exist.
        rows = min(rows, 2 * capacity // strides[-1])
    # A chunk is full when its places or its slots run out. The places alone need `rows / places`
    # chunks. A row takes less than twice its length in slots, and only those beyond the share of
    # one place can fill a chunk early, which adds `by_slots`. Each kind also ends in a partial one.
    widest = places * strides[0]
    by_slots = ceil_div(2 * capacity * max(0, widest - slots), slots * widest)
    chunks = min(rows, ceil_div(rows, places) + by_slots + len(strides))
    return _ChunkLayout(
        first, strides, tuple(min(places, slots // s) for s in strides), slots, chunks
    )


def _choose_layout(
    first: int, strides: tuple[int, ...], rows: int, capacity: int, sizes: _Bytes
) -> _ChunkLayout:
    """The layout with the largest chunks whose unused places do not take too much memory."""

    def memory(layout: _ChunkLayout) -> int:
        return layout.chunks * (layout.slots * sizes.slot + layout.counts[-1] * sizes.row)

    shapes = [
        (ceil_div(rows, _ROW_SHARE << i), ceil_div(capacity, _CHUNKS << j))
        for i in range(_HALVINGS + 1)
        for j in range(i + 1)
    ]
    layouts = [_layout_for(first, strides, rows, capacity, *shape) for shape in shapes]
    enough = _MEMORY_FACTOR * min(map(memory, layouts)) + _SPARE_BYTES
    layout = next(layout for layout in layouts if memory(layout) <= enough)
    as_size(layout.chunks * layout.slots, "With max_length alone, the number of padded slots")
    return layout


def _count_bytes(function: BucketFunction, data: RowData) -> _Bytes:
    def one(tree: Any, ones: int) -> Any:
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((1,) * ones + x.shape[1:], x.dtype), tree
        )

    def count(tree: Any) -> int:
        return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree) if is_static(x.size))

    bucket = RowData(one(data.per_slot, 2), one(data.per_row, 1))
    try:
        out = jax.eval_shape(function, bucket, jax.ShapeDtypeStruct((1, 1), bool))
    except Exception:  # The real call raises, and says at which width.
        out = bucket
    return _Bytes(
        _INDEX_BYTES + count((bucket.per_slot, out.per_slot)), count((bucket.per_row, out.per_row))
    )


@functools.partial(jax.jit, static_argnums=(1, 2))
def _sort(offsets: Offsets, strides: tuple[int, ...], skip_empty: bool) -> RowOrder:
    """Sorts the rows by kind. Empty rows join the narrowest kind, unless they are skipped."""
    sorting = sort_rows(offsets, strides[::-1])
    sizes, empty = sorting.sizes[:-1], sorting.sizes[-1]
    return sorting._replace(sizes=sizes if skip_empty else sizes.at[-1].add(empty))


@functools.partial(jax.jit, static_argnums=3)
def _fill_chunks(
    offsets: Offsets, data: RowData, sorting: RowOrder, layout: _ChunkLayout
) -> tuple[tuple[Array, RowData, Array], RowVector, RowVector]:
    """Pads the rows into chunks.

    Returns `(kinds, data, masks)` with one entry per chunk. Then, for reading the results back, it
    returns each row's place and each row's first slot, both counted over all the chunks.
    """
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
    per_slot, mask = read_rows(
        offsets, data.per_slot, rows_at(places), slots - (places << shift), layout.strides[0]
    )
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
    """Runs `function` on a chunk of this kind. Its result has the same shape for every kind."""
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
    """`function`, made safe to put in a branch.

    In shard_map, each device takes its own branches. The psum of a gradient needs all devices, so
    it must not lie inside one.
    """
    if not (axes := varying_axes(chunks[0])):
        return function
    if safe := hoist_casts(function, axes, *jax.tree.map(lambda x: x[0], chunks[1:])):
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
    sorting, sizes = _sort(offsets, strides, skip_empty), _count_bytes(function, data)

    def run(layout: _ChunkLayout) -> RowData:
        filled, places, starts = _fill_chunks(offsets, data, sorting, layout)

        # Without the inner checkpoints, each step would fill in residuals for every width. Without
        # the outer one, the loop would store a copy of the function's parameters for each step.
        def case(kind: int) -> Callable[..., RowData]:
            f = _skippable(functools.partial(_on_chunk, function, layout, kind, max_length), filled)
            return checkpoint(lambda tag, *chunk: branch.in_own_case(tag == kind + 1, f, *chunk))

        branches = list(map(case, range(len(layout.strides))))
        branches.append(functools.partial(zeros_like_result, branches[0]))
        # The tags start at 1. In a gradient, a case that did not run gets zeros for its operands,
        # and must not take that zero for its own tag.
        step = checkpoint(lambda chunk: lax.switch(chunk[0], branches, chunk[0] + 1, *chunk[1:]))
        per_slot, per_row = join_places([lax.map(step, filled)], 2)
        return RowData(copy_runs(offsets, per_slot, starts, capacity), take_tree(per_row, places))

    # A chunk must hold the longest row. If that would make all chunks large, long rows get a
    # loop of their own, which costs little unless there are any.
    long = sum(stride > max(_SMALL_CHUNK, 2 * capacity // _CHUNKS) for stride in strides)
    if long < 2:
        return run(_choose_layout(0, strides, rows, capacity, sizes))
    out = run(_choose_layout(long, strides[long:], rows, capacity, sizes))

    def add_long_rows() -> RowData:
        per_slot, per_row = run(_choose_layout(0, strides[:long], rows, capacity, sizes))
        chosen = sorting.kinds < long
        slots = broadcast(offsets, chosen, capacity)
        return RowData(
            masked_tree(slots, per_slot, out.per_slot),
            masked_tree(chosen, per_row, out.per_row),
        )

    any_long = jnp.any(sorting.sizes[:long])
    return branch.cond(any_long, add_long_rows, lambda: out, always_branch=True)
