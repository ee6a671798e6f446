"""Two ways to run a function on every padded row: by the buckets of a plan, and in chunks.

A place that has no row to work on repeats a real row, on which the function is known to be
defined. With a constant there, the function's parameters could get a gradient of 0 * NaN.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int32, PyTree

from ._buckets import RowVector, deal, join_places, pad_rows, read_rows, sort_rows, unpad
from ._checks import numpy_if_concrete
from ._convert import as_size
from ._kernels import Offsets, is_traced, masked, resize, take
from ._kernels.associative import ceil_div
from ._plan import BucketPlan, buckets_of

# A full buffer makes about this many chunks. Fewer waste more work in the last chunk of each
# width. More cost more steps, each of which adds to the gradient of every parameter.
_CHUNKS = 64
# Each chunk has room for this share of the rows, in the arrays that hold one value a row.
_ROW_SHARE = 16


class Data(NamedTuple):
    """A function's operands or results: some with one value a slot, some with one a row."""

    per_slot: PyTree[Array]
    per_row: PyTree[Array]


# From `[count, width, ...]` and `[count, ...]` arrays and their mask, to the same two forms.
Function = Callable[[Data, Bool[Array, "count width"]], Data]


def _mute(live: Bool[Array, "..."], tree: PyTree[Array]) -> PyTree[Array]:
    """Keeps a repeated row's gradient from the row that it repeats."""
    return jax.tree.map(lambda x: masked(live, x, lax.stop_gradient(x)), tree)


def _read(per_row: PyTree[Array], places: Int32[Array, "..."]) -> PyTree[Array]:
    return jax.tree.map(lambda x: take(x, places), per_row)


def _zeros(function: Callable[..., Data], *operands: PyTree[Array]) -> Data:
    return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *operands))


def _trim(plan: BucketPlan, rows: int) -> BucketPlan:
    """Without the places that no row reaches. They are the narrowest, whatever the lengths."""
    kept = []
    for width, count in reversed(buckets_of(plan)):
        if used := min(count, rows):
            kept.append((width, used))
            rows -= used
    return BucketPlan(*zip(*kept[::-1] or [(max(plan.widths, default=1), 0)], strict=True))


@functools.partial(jax.jit, static_argnums=(2, 3))
def _fill_buckets(
    offsets: Offsets, data: Data, plan: BucketPlan, skip_empty: bool
) -> tuple[list[tuple[Data, Array]], RowVector]:
    """The buckets, widest first, and the place of each row among them."""
    offsets = lax.optimization_barrier(offsets)
    sorting, buckets = sort_rows(offsets, plan.widths), []
    for rows, width in zip(deal(sorting.order, plan), plan.widths, strict=True):
        live = take(jnp.diff(offsets), rows) > 0
        if skip_empty:  # They come last, so if the bucket has another row, its first is one.
            rows = jnp.where(live, rows, rows[:1])
        per_slot, mask = pad_rows(offsets, data.per_slot, rows, width)
        bucket = Data(per_slot, _read(data.per_row, rows))
        buckets.append((_mute(live, bucket) if skip_empty else bucket, mask))
    return buckets[::-1], sorting.ranks


@functools.partial(jax.jit, static_argnums=(3, 4))
def _empty_buckets(
    offsets: Offsets, results: list[Data], places: RowVector, plan: BucketPlan, capacity: int
) -> Data:
    starts, before = jnp.zeros_like(places), 0
    for width, count in reversed(buckets_of(plan)):
        starts += width * jnp.clip(places - before, 0, count)
        before += count
    per_slot = join_places([result.per_slot for result in results], 2)
    per_row = join_places([result.per_row for result in results], 1)
    return Data(unpad(offsets, per_slot, starts, capacity), _read(per_row, places))


def by_plan(
    function: Function, offsets: Offsets, data: Data, plan: BucketPlan, skip_empty: bool
) -> Data:
    """With `skip_empty`, an empty row needs no place, and the caller must mask its result."""
    plan = _trim(plan, len(offsets) - 1)
    buckets, places = _fill_buckets(offsets, data, plan, skip_empty)
    xp, bounds = numpy_if_concrete(offsets)
    busy = xp.count_nonzero(xp.diff(bounds)) if skip_empty else len(offsets) - 1
    results, before, skip = [], 0, functools.partial(_zeros, function)
    for bucket, mask in buckets:
        if is_traced(busy) and len(mask):
            results.append(lax.cond(busy > before, function, skip, bucket, mask))
        else:
            results.append((function if len(mask) and busy > before else skip)(bucket, mask))
        before += len(mask)
    capacity = len(jax.tree.leaves(data.per_slot)[0])
    return _empty_buckets(offsets, results, places, plan, capacity)


class _Chunking(NamedTuple):
    """A chunk holds rows of one kind: `counts[kind]` of them, `strides[kind]` slots apart."""

    strides: tuple[int, ...]  # Powers of two, falling.
    counts: tuple[int, ...]
    slots: int
    chunks: int  # Enough for any lengths.


def _chunking(rows: int, capacity: int, max_length: int) -> _Chunking:
    strides = tuple(2**k for k in reversed(range((max_length - 1).bit_length() + 1)))
    slots = strides[0] * max(1, ceil_div(capacity, _CHUNKS * strides[0]))
    places = min(slots, ceil_div(rows, _ROW_SHARE))
    # A row takes one place, or under twice its length in slots. Each kind has one partial chunk.
    chunks = min(rows, ceil_div(rows, places) + ceil_div(2 * capacity, slots) + len(strides))
    as_size(chunks * slots, "With max_length alone, the number of padded slots")
    return _Chunking(strides, tuple(min(places, slots // s) for s in strides), slots, chunks)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _fill_chunks(
    offsets: Offsets, data: Data, chunking: _Chunking, skip_empty: bool
) -> tuple[tuple[Array, Data, Array], RowVector, RowVector]:
    """Each chunk's kind, data and mask, and then each row's place and first slot among them."""
    strides, counts = (jnp.array(x, jnp.int32) for x in (chunking.strides, chunking.counts))
    row_kinds, sizes, ranks, order = sort_rows(offsets, chunking.strides[::-1])
    sizes = sizes[:-1] if skip_empty else sizes[:-1].at[-1].add(sizes[-1])
    needed = ceil_div(sizes, counts)
    rank_ends, chunk_ends = (jnp.cumsum(x, dtype=jnp.int32) for x in (sizes, needed))
    first_rank, first_chunk = rank_ends - sizes, chunk_ends - needed

    chunks = jnp.arange(chunking.chunks, dtype=jnp.int32)[:, None]
    kinds = jnp.sum(chunks >= chunk_ends[None], axis=1, dtype=jnp.int32, keepdims=True)
    first = take(first_rank, kinds) + (chunks - take(first_chunk, kinds)) * take(counts, kinds)
    used = jnp.minimum(take(rank_ends, kinds) - first, take(counts, kinds))

    def rows_at(places: Array) -> Array:
        return take(order, first + jnp.where(places < used, places, 0))

    places = jnp.arange(chunking.counts[-1], dtype=jnp.int32)[None]
    per_row = _mute(places < used, _read(data.per_row, rows_at(places)))
    slots = jnp.arange(chunking.slots, dtype=jnp.int32)[None]
    bits = jnp.maximum(len(strides) - 1 - kinds, 0)
    places, positions = slots >> bits, slots & ((1 << bits) - 1)
    per_slot, mask = read_rows(offsets, data.per_slot, rows_at(places), positions)
    filled = kinds[:, 0], Data(_mute(places < used, per_slot), per_row), mask

    chunk, place = jnp.divmod(ranks - take(first_rank, row_kinds), take(counts, row_kinds))
    chunk += take(first_chunk, row_kinds)
    starts = chunk * chunking.slots + place * take(strides, row_kinds)
    return filled, chunk * chunking.counts[-1] + place, starts


def in_chunks(
    function: Function, offsets: Offsets, data: Data, max_length: int, skip_empty: bool
) -> Data:
    """As `by_plan`, for any lengths up to `max_length`.

    Buckets sized for the worst case would hold many times the data. Here all widths share one
    buffer of chunks, and a loop picks the width of each chunk at run time, or skips it.
    """
    rows, capacity = len(offsets) - 1, len(jax.tree.leaves(data.per_slot)[0])
    max_length = max(1, min(max_length, capacity))
    if rows == 0:
        return by_plan(function, offsets, data, BucketPlan([], []), skip_empty)
    chunking = _chunking(rows, capacity, max_length)
    filled, places, starts = _fill_chunks(offsets, data, chunking, skip_empty)

    def run(stride: int, count: int, chunk: Data, mask: Array) -> Data:
        width = min(stride, max_length)

        def split(x: Array) -> Array:
            return x[: count * stride].reshape(count, stride, *x.shape[1:])[:, :width]

        def join(x: Array) -> Array:
            x = jax.vmap(lambda row: resize(row, stride))(x)
            return resize(lax.collapse(x, 0, 2), chunking.slots)

        per_row = jax.tree.map(lambda x: x[:count], chunk.per_row)
        out = function(Data(jax.tree.map(split, chunk.per_slot), per_row), split(mask))
        per_row = jax.tree.map(lambda x: resize(x, chunking.counts[-1]), out.per_row)
        return Data(jax.tree.map(join, out.per_slot), per_row)

    # Without the inner checkpoints, each step would fill in residuals for every width. Without
    # the outer one, the loop would store a copy of the function's parameters for each step.
    checkpoint = functools.partial(jax.checkpoint, prevent_cse=False)
    kinds = zip(chunking.strides, chunking.counts, strict=True)
    branches = [checkpoint(functools.partial(run, *kind)) for kind in kinds]
    skip = functools.partial(_zeros, branches[0])

    @checkpoint
    def step(chunk: tuple[Array, Data, Array]) -> Data:
        return lax.switch(chunk[0], [*branches, skip], *chunk[1:])

    out = join_places([lax.map(step, filled)], 2)
    return Data(unpad(offsets, out.per_slot, starts, capacity), _read(out.per_row, places))
