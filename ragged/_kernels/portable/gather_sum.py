"""`gather_sum` and its two transposes.

They take the slots a chunk at a time, so that only a small part of the gathered array exists
at once. A GPU needs no chunks, because there XLA fuses the gather into the sum. Weights of length 0
stand for ones.
"""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int32, Shaped

from ..arrays import Offsets, Operand, PerRow, Slots, ceil_div, expand, masked, resize, take, valid
from ..target import on_accelerator, on_gpu
from .by_id import scatter_in_runs
from .reduce import reduce, row_ids
from .shifted_scan import WIDE, Monoid, shifted_scan

Indices = Int32[Operand, " capacity"]
Weights = Shaped[Operand, " _"]
Table = Shaped[Operand, "entries *features"]

_CHUNK_SCALARS = 2**18
_MAX_CHUNKS = 64
_PIECE = 32
_LEAST_BLOCK = 8  # Each block has a total, and with narrower ones those would fill the memory.


def _num_chunks(capacity: int, features: tuple[int, ...]) -> int:
    if on_gpu():
        return 1
    # With as many chunks as features, a gathered chunk is already no larger than the indices.
    width = math.prod(features)
    return max(1, min(capacity * width // _CHUNK_SCALARS, width, _MAX_CHUNKS))


def _into_chunks(x: Shaped[Array, " _"], count: int) -> Shaped[Array, "count _"]:
    size = ceil_div(len(x), count)
    return resize(x, count * size).reshape(count, size)


def _terms(source: Table, sources: Indices, weights: Weights) -> Slots:
    terms = take(source, sources).astype(weights.dtype)
    return terms * expand(weights, terms.ndim) if len(weights) else terms


def _gather_and_scatter(
    offsets: Offsets, source: Table, sources: Indices, weights: Weights, targets: Indices, size: int
) -> Shaped[Array, "{size} *features"]:
    """Adds `weights * source[sources]` at `targets`, and drops the targets out of range."""

    def add(out: Table, chunk: tuple[Indices, Weights, Indices]) -> tuple[Table, None]:
        terms, at = _terms(source, chunk[0], chunk[1]), out.at[chunk[2]]
        return at.add(terms, mode="drop", wrap_negative_indices=False), None

    count = _num_chunks(len(sources), source.shape[1:])
    # Shifted by one, so that the zeros that fill the last chunk are dropped with the padding.
    targets = _into_chunks(masked(valid(offsets, len(sources)), targets + 1), count) - 1
    chunks = _into_chunks(sources, count), _into_chunks(weights, count), targets
    return lax.scan(add, jnp.zeros((size, *source.shape[1:]), weights.dtype), chunks)[0]


def _sum_by_blocks(offsets: Offsets, indices: Indices, table: Table, weights: Weights) -> PerRow:
    """`gather_sum` for a GPU, with no scatter of floats.

    The slots are cut into blocks. Each row adds up its part of the block in which it ends. Its
    earlier parts come from a scan over the blocks' tails, where a tail is the part of a block whose
    row goes on into the next. Each row reads one whole block, so a block is about as wide as a row.
    """
    capacity, first, last = len(indices), offsets[:-1], offsets[1:] - 1
    width = min(max(_LEAST_BLOCK, capacity // len(first)), _PIECE)
    count = max(1, ceil_div(capacity, width))

    def add_up(blocks: Array, low: Array, high: Array) -> Array:
        slots = (blocks * width)[:, None] + jnp.arange(width, dtype=jnp.int32)[None]
        factors = take(weights, slots.ravel()) if len(weights) else weights
        terms = _terms(table, take(indices, slots.ravel()), factors)
        terms = terms.reshape(*slots.shape, *table.shape[1:])
        return masked((low[:, None] <= slots) & (slots <= high[:, None]), terms).sum(1, terms.dtype)

    # For each block, the slot at which its tail's row starts, or -1 if no such row starts in it.
    opens, closes = first // width, last // width
    starts = jnp.full(count, -1, jnp.int32).at[jnp.where(opens < closes, opens, count)]
    starts = starts.set(first, mode="drop", unique_indices=True, wrap_negative_indices=False)
    tails = add_up(jnp.arange(count, dtype=jnp.int32), starts, jnp.full(1, capacity, jnp.int32))
    before = take(shifted_scan(Monoid(lax.add, 0), tails, starts >= 0, WIDE), closes - 1)
    return masked(opens < closes, before) + add_up(closes, first, last)


def gather_sum(offsets: Offsets, indices: Indices, table: Table, weights: Weights) -> PerRow:
    capacity, rows = len(indices), len(offsets) - 1
    if on_gpu() and table.ndim > 1:
        return _sum_by_blocks(offsets, indices, table, weights)
    if _num_chunks(capacity, table.shape[1:]) == 1:
        return reduce(offsets, _terms(table, indices, weights), op="sum")
    # A scatter would drift on a long row. So it adds short pieces, which are then reduced.
    piece_ids = row_ids(offsets, capacity) + jnp.arange(capacity, dtype=jnp.int32) // _PIECE
    num_pieces = rows + capacity // _PIECE
    pieces = _gather_and_scatter(offsets, table, indices, weights, piece_ids, num_pieces)
    bounds = jnp.arange(rows + 1, dtype=jnp.int32) + offsets // _PIECE
    return reduce(bounds, pieces, op="sum")


def gather_dot(offsets: Offsets, indices: Indices, table: Table, per_row: PerRow) -> Weights:
    def dot(chunk: tuple[Indices, Indices]) -> Weights:
        products = take(table, chunk[0]).astype(per_row.dtype) * take(per_row, chunk[1])
        return products.sum(tuple(range(1, table.ndim)), dtype=per_row.dtype)

    capacity, count = len(indices), _num_chunks(len(indices), table.shape[1:])
    chunks = _into_chunks(indices, count), _into_chunks(row_ids(offsets, capacity), count)
    out = lax.map(dot, chunks)
    return masked(valid(offsets, capacity), out.ravel()[:capacity])


def scatter_sum(
    offsets: Offsets, indices: Indices, weights: Weights, per_row: PerRow, *, size: int
) -> Table:
    scatter = functools.partial(
        _gather_and_scatter, offsets, per_row, row_ids(offsets, len(indices)), weights
    )
    return scatter_in_runs(scatter, offsets, indices, size)


def index_range(offsets: Offsets, indices: Indices) -> tuple[Int32[Array, ""], Int32[Array, ""]]:
    real, limits = valid(offsets, len(indices)), (np.int32(2**31 - 1), np.int32(-(2**31)))
    if not on_accelerator():
        lowest = indices.min(where=real, initial=limits[0])
        return lowest, indices.max(where=real, initial=limits[1])
    # One reduction finds both limits, which saves a launch. Each slot reads the last offset for
    # itself, which saves another.
    slots = jnp.arange(len(indices), dtype=jnp.int32)
    real = slots < take(offsets, jnp.maximum(slots, len(offsets) - 1))
    both = tuple(masked(real, indices, limit) for limit in limits)
    return lax.reduce(both, limits, lambda a, b: (lax.min(a[0], b[0]), lax.max(a[1], b[1])), [0])
