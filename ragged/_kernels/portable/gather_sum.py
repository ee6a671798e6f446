"""`gather_sum` and its two transposes.

They take the slots a chunk at a time, so that only a small part of the gathered array exists
at once. Empty weights stand for ones.
"""

import functools
import math

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int32, Shaped

from ..arrays import Offsets, Operand, PerRow, Slots, ceil_div, expand, masked, resize, take, valid
from .by_id import scatter_in_runs
from .reduce import reduce, row_ids

Indices = Int32[Operand, " capacity"]
Weights = Shaped[Operand, " _"]
Table = Shaped[Operand, "entries *features"]

_CHUNK_SCALARS = 2**18
_MAX_CHUNKS = 64
_PIECE = 32


def _num_chunks(capacity: int, features: tuple[int, ...]) -> int:
    # With one chunk a feature, a chunk is already no larger than the indices.
    width = math.prod(features)
    return max(1, min(capacity * width // _CHUNK_SCALARS, width, _MAX_CHUNKS))


def _split(x: Shaped[Array, " _"], count: int) -> Shaped[Array, "count _"]:
    size = ceil_div(len(x), count)
    return resize(x, count * size).reshape(count, size)


def _terms(source: Table, sources: Indices, weights: Weights) -> Slots:
    terms = take(source, sources).astype(weights.dtype)
    return terms * expand(weights, terms.ndim) if len(weights) else terms


def _transfer(
    offsets: Offsets, source: Table, sources: Indices, weights: Weights, targets: Indices, size: int
) -> Shaped[Array, "{size} *features"]:
    """Adds `weights * source[sources]` at `targets`, and drops the targets out of range."""

    def add(out: Table, chunk: tuple[Indices, Weights, Indices]) -> tuple[Table, None]:
        terms, at = _terms(source, chunk[0], chunk[1]), out.at[chunk[2]]
        return at.add(terms, mode="drop", wrap_negative_indices=False), None

    count = _num_chunks(len(sources), source.shape[1:])
    # Shifted by one, so that the zeros that fill the last chunk are dropped with the padding.
    targets = _split(masked(valid(offsets, len(sources)), targets + 1), count) - 1
    chunks = _split(sources, count), _split(weights, count), targets
    return lax.scan(add, jnp.zeros((size, *source.shape[1:]), weights.dtype), chunks)[0]


def gather_sum(offsets: Offsets, indices: Indices, table: Table, weights: Weights) -> PerRow:
    capacity, rows = len(indices), len(offsets) - 1
    if _num_chunks(capacity, table.shape[1:]) == 1:
        return reduce(offsets, _terms(table, indices, weights), op="sum")
    # A scatter would drift on a long row. So it adds short pieces, which are then reduced.
    piece_ids = row_ids(offsets, capacity) + jnp.arange(capacity, dtype=jnp.int32) // _PIECE
    pieces = _transfer(offsets, table, indices, weights, piece_ids, rows + capacity // _PIECE)
    bounds = jnp.arange(rows + 1, dtype=jnp.int32) + offsets // _PIECE
    return reduce(bounds, pieces, op="sum")


def gather_dot(offsets: Offsets, indices: Indices, table: Table, per_row: PerRow) -> Weights:
    def dot(chunk: tuple[Indices, Indices]) -> Weights:
        products = take(table, chunk[0]).astype(per_row.dtype) * take(per_row, chunk[1])
        return products.sum(tuple(range(1, table.ndim)), dtype=per_row.dtype)

    capacity, count = len(indices), _num_chunks(len(indices), table.shape[1:])
    out = lax.map(dot, (_split(indices, count), _split(row_ids(offsets, capacity), count)))
    return masked(valid(offsets, capacity), out.ravel()[:capacity])


def scatter_sum(
    offsets: Offsets, indices: Indices, weights: Weights, per_row: PerRow, *, size: int
) -> Table:
    scatter = functools.partial(
        _transfer, offsets, per_row, row_ids(offsets, len(indices)), weights
    )
    return scatter_in_runs(scatter, offsets, indices, size)


def index_range(offsets: Offsets, indices: Indices) -> tuple[Int32[Array, ""], Int32[Array, ""]]:
    real, limits = valid(offsets, len(indices)), jnp.iinfo(jnp.int32)
    lowest = indices.min(where=real, initial=limits.max)
    return lowest, indices.max(where=real, initial=limits.min)
