"""Reducing each row, and repeating a value over each row."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int, Int32, Shaped

from ..arrays import Offsets, Op, Operand, PerRow, Slots, expand, masked, resize, take, valid
from ..target import on_accelerator
from .shifted_scan import Monoid, mark_starts, reduce_rows

Flags = Bool[Operand, "capacity ..."]  # One per element, or one per feature of each.

_BLOCK = 32

COMBINE: dict[Op, Callable[[Any, Any], Array]] = {
    "sum": lax.add,
    "prod": lax.mul,
    "max": lax.max,
    "min": lax.min,
    "logsumexp": jnp.logaddexp,
}
_SCATTER = {"sum": "add", "prod": "multiply", "max": "max", "min": "min"}


def identity(op: Op, dtype: Any) -> Shaped[np.ndarray, ""]:
    """The result of `op` on no elements."""
    if op in ("sum", "prod"):
        return np.array(op == "prod", dtype)
    if dtype == jnp.bool_:
        return np.array(op == "min")
    if jnp.issubdtype(dtype, jnp.integer):
        return np.array(jnp.iinfo(dtype).max if op == "min" else jnp.iinfo(dtype).min, dtype)
    return np.array(np.inf if op == "min" else -np.inf, dtype)


def row_ids(offsets: Offsets, capacity: int) -> Int32[Array, " capacity"]:
    """The row of each slot. A slot in the padding gets `num_rows`."""
    if on_accelerator():  # Many empty rows would all add to one slot there, one after another.
        return lax.cummax(mark_starts(offsets, jnp.arange(len(offsets), dtype="int32"), capacity))
    ends = jnp.zeros(capacity, jnp.int32).at[offsets[1:]].add(1, mode="drop")
    return jnp.cumsum(ends, dtype=jnp.int32)


def zero_padding(offsets: Offsets, x: Slots) -> Slots:
    return masked(valid(offsets, len(x)), x)


def reduce_by_ids(
    x: Slots, ids: Int32[Array, " capacity"], num_rows: int, op: Op, into: PerRow | None = None
) -> PerRow:
    """Reduces each row, given the sorted row `ids` of the slots. It starts from `into`, if given.

    A scatter alone would add a long row one element at a time, and drift. So each block of slots
    that lies within one row is reduced pairwise, and becomes one element of the next level. The
    scatters then give a row at most two blocks' worth of terms from each level.
    """
    empty = identity(op, x.dtype)
    levels = []
    while len(x) > 2 * _BLOCK:
        blocks = len(x) // _BLOCK
        end = blocks * _BLOCK
        first, last = ids[:end:_BLOCK], ids[_BLOCK - 1 : end : _BLOCK]
        # The id num_rows is dropped. Above the first level it also lies between rows.
        whole = (first == last) & (first < num_rows)
        moves_up = jnp.pad(jnp.repeat(whole, _BLOCK), (0, len(x) - end))
        levels.append((x, jnp.where(moves_up, num_rows, ids)))
        x = x[:end].reshape(blocks, _BLOCK, *x.shape[1:])
        while x.shape[1] > 1:
            # Pairing the halves is quicker, but a product pairs neighbours. Otherwise
            # 10 * 0.1 * 10 * 0.1 * ... would multiply all the tens together, and overflow.
            half = x.shape[1] // 2
            pair = (x[:, ::2], x[:, 1::2]) if op == "prod" else (x[:, :half], x[:, half:])
            x = COMBINE[op](*pair)
        x = x[:, 0]
        ids = jnp.where(whole, first, num_rows)
    out = jnp.full((num_rows, *x.shape[1:]), empty) if into is None else into
    for terms, rows in [*levels, (x, ids)]:
        out = getattr(out.at[rows], _SCATTER[op])(terms, mode="drop")
    return out


def reduce(offsets: Offsets, x: Slots, *, op: Op = "sum", dtype: Any = None) -> PerRow:
    x = resize(x, max(1, len(x)))  # So that the result depends on the offsets and their checks.
    x = x.astype(dtype or x.dtype)
    empty = identity(op, x.dtype)
    if len(offsets) == 2:  # One row needs no ids and no scatter.
        return lax.reduce(masked(valid(offsets, len(x)), x, empty), empty, COMBINE[op], [0])[None]
    if on_accelerator():
        starts = mark_starts(offsets, True, len(x))
        return reduce_rows(Monoid(COMBINE[op], empty), offsets, x, starts)
    return reduce_by_ids(x, row_ids(offsets, len(x)), len(offsets) - 1, op)


def reduce_where(offsets: Offsets, x: Slots, where: Flags, *, op: Op, dtype: Any) -> PerRow:
    return reduce(offsets, masked(where, x.astype(dtype), identity(op, dtype)), op=op)


def broadcast(offsets: Offsets, per_row: PerRow, *, size: int) -> Slots:
    ids = jnp.zeros(size, jnp.int32) if len(offsets) == 2 else row_ids(offsets, size)
    return masked(valid(offsets, size), take(per_row, ids))


def row_starts(offsets: Offsets, capacity: int) -> Int32[Array, " capacity"]:
    """For each slot, the first slot of its row. The padding holds zeros."""
    return broadcast(offsets, offsets[:-1], size=capacity)


def broadcast_over_padding(offsets: Offsets, per_row: PerRow, *, size: int) -> Slots:
    slots = broadcast(offsets, per_row, size=size)
    return masked(valid(offsets, size), slots, slots[:1])


def deviation(offsets: Offsets, x: Slots, centre: PerRow, *, squared: bool) -> PerRow:
    gap = masked(valid(offsets, len(x)), x).astype(centre.dtype)
    gap -= broadcast(offsets, centre, size=len(x))
    return reduce(offsets, gap * gap if squared else gap)


def position_dtype(like: Any) -> str:
    """An integer as wide as the values, so that a SIMD vector holds equally many of each."""
    return "int64" if like.dtype.itemsize == 8 else "int32"


def find(offsets: Offsets, x: Slots, target: PerRow) -> Int[Array, "rows *features"]:
    x, dtype = x.astype(target.dtype), position_dtype(target)
    wins = (x == broadcast(offsets, target, size=len(x))) | jnp.isnan(x)
    positions = jnp.arange(len(x), dtype="int32") - row_starts(offsets, len(x))
    positions = expand(positions.astype(dtype), x.ndim)
    return reduce(offsets, jnp.where(wins, positions, identity("min", dtype)), op="min")
