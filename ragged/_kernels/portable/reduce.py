"""The kernels in plain JAX, for one member of a batch. They are never differentiated.

Work is linear in the data, and the number of sequential steps is logarithmic.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int, Int32, PyTree, Shaped

from ..arrays import Offsets, Op, PerRow, Slots, expand, masked, resize, take, valid

_BLOCK = 32

_COMBINE: dict[Op, Callable[[Any, Any], Array]] = {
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


def _row_ids(offsets: Offsets, capacity: int) -> Int32[Array, " capacity"]:
    ends = jnp.zeros(capacity, jnp.int32).at[offsets[1:]].add(1, mode="drop")
    return jnp.cumsum(ends, dtype=jnp.int32)


def _fold(x: Slots, row_ids: Int32[Array, " capacity"], num_rows: int, op: Op) -> PerRow:
    """A scatter alone would add a long row one element at a time, and drift.

    So each block that lies within one row is reduced pairwise and moves up a level. A row
    then receives at most two blocks' worth of terms from each level.
    """
    empty = identity(op, x.dtype)
    levels = []
    while len(x) > 2 * _BLOCK:
        blocks = len(x) // _BLOCK
        end = blocks * _BLOCK
        first, last = row_ids[:end:_BLOCK], row_ids[_BLOCK - 1 : end : _BLOCK]
        # The id num_rows is dropped. Above the first level it also lies between rows.
        whole = (first == last) & (first < num_rows)
        moves_up = jnp.pad(jnp.repeat(whole, _BLOCK), (0, len(x) - end))
        levels.append((x, jnp.where(moves_up, num_rows, row_ids)))
        x = x[:end].reshape(blocks, _BLOCK, *x.shape[1:])
        while x.shape[1] > 1:
            half = x.shape[1] // 2  # Halves are quicker, but could overflow 10 * 0.1 * 10 * ...
            pair = (x[:, ::2], x[:, 1::2]) if op == "prod" else (x[:, :half], x[:, half:])
            x = _COMBINE[op](*pair)
        x = x[:, 0]
        row_ids = jnp.where(whole, first, num_rows)
    out = jnp.full((num_rows, *x.shape[1:]), empty)
    for terms, rows in [*levels, (x, row_ids)]:
        out = getattr(out.at[rows], _SCATTER[op])(terms, mode="drop")
    return out


def _below_peak(
    x: Slots, row_ids: Int32[Array, " capacity"], num_rows: int
) -> tuple[Slots, PerRow, PerRow]:
    """`x - peak`, which is 0 at an infinite peak too, each row's peak, and its sum of `exp`."""
    peak = _fold(x, row_ids, num_rows, "max")
    shift = take(peak, row_ids)
    below = masked(x != shift, x - shift)
    return below, peak, _fold(jnp.exp(below), row_ids, num_rows, "sum")


def reduce(offsets: Offsets, x: Slots, *, op: Op = "sum", dtype: Any = None) -> PerRow:
    x = resize(x, max(1, len(x)))  # So that the result depends on the offsets and their checks.
    x = x.astype(dtype or x.dtype)
    if len(offsets) == 2 and op != "logsumexp":  # One row needs no ids and no scatter.
        empty = identity(op, x.dtype)
        return lax.reduce(masked(valid(offsets, len(x)), x, empty), empty, _COMBINE[op], [0])[None]
    num_rows, row_ids = len(offsets) - 1, _row_ids(offsets, len(x))
    if op != "logsumexp":
        return _fold(x, row_ids, num_rows, op)
    _, peak, total = _below_peak(x, row_ids, num_rows)
    return peak + jnp.log(total)


def broadcast(offsets: Offsets, per_row: PerRow, *, size: int) -> Slots:
    row_ids = jnp.zeros(size, jnp.int32) if len(offsets) == 2 else _row_ids(offsets, size)
    return masked(valid(offsets, size), take(per_row, row_ids))


def deviation(offsets: Offsets, x: Slots, centre: PerRow, *, squared: bool) -> PerRow:
    gap = masked(valid(offsets, len(x)), x).astype(centre.dtype)
    gap -= broadcast(offsets, centre, size=len(x))
    return reduce(offsets, gap * gap if squared else gap)


def position_dtype(like: Any) -> str:
    """As wide as the values, so that a vector holds as many of each."""
    return "int64" if like.dtype.itemsize == 8 else "int32"


def find(offsets: Offsets, x: Slots, target: PerRow) -> Int[Array, "rows *features"]:
    x, dtype = x.astype(target.dtype), position_dtype(target)
    wins = (x == broadcast(offsets, target, size=len(x))) | jnp.isnan(x)
    positions = jnp.arange(len(x), dtype="int32") - broadcast(offsets, offsets[:-1], size=len(x))
    positions = expand(positions.astype(dtype), x.ndim)
    return reduce(offsets, jnp.where(wins, positions, identity("min", dtype)), op="min")


def softmax(offsets: Offsets, x: Slots, *, log: bool) -> Slots:
    row_ids = _row_ids(offsets, len(x))
    below, peak, total = _below_peak(x, row_ids, len(offsets) - 1)
    scale = (peak != -jnp.inf).astype(x.dtype) / total
    out = below + take(jnp.log(scale), row_ids) if log else jnp.exp(below) * take(scale, row_ids)
    return masked(valid(offsets, len(x)), out)


def expectation(offsets: Offsets, x: Slots, y: Slots) -> PerRow:
    return reduce(offsets, softmax(offsets, x, log=False) * y if len(x) else y)


def apportion(offsets: Offsets, x: Slots, per_row: PerRow) -> Slots:
    return softmax(offsets, x, log=False) * broadcast(offsets, per_row, size=len(x))


def _segmented_scan(
    combine: Callable[[PyTree, PyTree], PyTree], xs: PyTree[Slots], starts: Bool[Array, " capacity"]
) -> PyTree[Slots]:
    """Scans all blocks side by side, then scans the blocks' totals and carries them in."""
    size = len(starts)
    width = min(_BLOCK, size)
    blocks = -(-size // width)

    def to_columns(x: Array) -> Array:
        return resize(x, blocks * width).reshape(blocks, width, *x.shape[1:]).swapaxes(0, 1)

    def extend(before: PyTree, x: PyTree, restart: Array) -> PyTree:
        return jax.tree.map(lambda a, b: masked(restart, a, b), x, combine(before, x))

    def step(carry: Any, column: Any) -> tuple[PyTree, PyTree]:
        (total, started), (x, start, first) = carry, column
        carry = extend(total, x, start | first), started | start
        return carry, carry

    columns, starts = jax.tree.map(to_columns, (xs, starts))
    initial = jax.tree.map(lambda x: jnp.zeros_like(x[0]), (columns, starts))
    last, (columns, started) = lax.scan(step, initial, (columns, starts, jnp.arange(width) == 0))
    if blocks > 1:
        before = jax.tree.map(lambda x: jnp.roll(x, 1, axis=0), _segmented_scan(combine, *last))
        columns = jax.vmap(extend, in_axes=(None, 0, 0))(before, columns, started)
    return jax.tree.map(
        lambda x: x.swapaxes(0, 1).reshape(blocks * width, *x.shape[2:])[:size], columns
    )


def _scan_rows(
    combine: Callable[[PyTree, PyTree], PyTree],
    offsets: Offsets,
    xs: tuple[Slots, ...],
    reverse: bool,
    first: Shaped[np.ndarray, ""] | None,
) -> Slots:
    """The scan's last component. With `first` it is exclusive, and each row begins with that."""
    capacity = len(xs[0])
    if reverse:
        xs = tuple(x[::-1] for x in xs)
    starts = jnp.zeros(capacity, bool).at[capacity - offsets if reverse else offsets]
    flags = starts.set(True, mode="drop").at[0].set(True)
    out = _segmented_scan(combine, xs, flags)[-1]
    if first is not None:
        out = masked(~flags, jnp.roll(out, 1, axis=0), first)
    return masked(valid(offsets, capacity), out[::-1] if reverse else out)


def scan(offsets: Offsets, x: Slots, *, op: Op, reverse: bool, exclusive: bool) -> Slots:
    if len(offsets) == 2 and x.dtype == jnp.int32 and op == "sum" and not (reverse or exclusive):
        return masked(valid(offsets, len(x)), jnp.cumsum(x, axis=0, dtype=x.dtype))
    first = identity(op, x.dtype) if exclusive else None
    return _scan_rows(lambda a, b: (_COMBINE[op](*a, *b),), offsets, (x,), reverse, first)


def recurrence(offsets: Offsets, decay: Slots, inputs: Slots, *, reverse: bool) -> Slots:
    def compose(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        return a[0] * b[0], a[1] * b[0] + b[1]

    return _scan_rows(compose, offsets, (decay, inputs), reverse, identity("sum", inputs.dtype))


def check(
    bad: Bool[Array, " *batch"], numbers: Int32[Array, "*batch count"], *, message: str
) -> Bool[Array, " *batch"]:
    def fail(bad: Array, numbers: Array) -> None:
        raise ValueError(message.format(*np.asarray(numbers)[np.asarray(bad)][0]))

    def call_host() -> Array:
        return jax.pure_callback(fail, jax.ShapeDtypeStruct(bad.shape, bool), bad, numbers)

    # The host is called only to fail, so a passing check does not wait for it.
    return lax.cond(jnp.any(bad), call_host, lambda: ~bad)
