"""Visiting the pairs of a query and a key in each row, a few tiles at a time.

One side, either the queries or the keys, is cut into tiles, which never span two rows. Each tile
then loops over the part of the other side that it sees, one tile's width per step. Tiles that need
a similar number of steps run side by side. So the work is proportional to the number of pairs, the
memory is proportional to the number of elements, and no scatter has to add.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int32, PyTree

from ..arrays import Offsets, Operand, ceil_div, is_static, masked, running_totals, take, wide_dtype
from ..target import on_accelerator
from .reduce import row_ids
from .tiles import num_tiles

Heads = Float[Operand, "_ _ _"]  # Slots, heads and depth.

_NARROWEST, _WIDEST = 8, 128
# A step holds at most this many scores. On a GPU each step waits for the host, so there are fewer.
_SCORES, _ACCELERATOR_SCORES = 2**19, 2**25
# Groups of this many tiles or fewer waste too little to justify compiling a loop for single tiles.
_FEW = 4


class Side(NamedTuple):
    """The queries or the keys.

    Line up the ends of a row's queries and keys. An element then sees the other side from `before`
    places before its own to `after` places after it.
    """

    offsets: Offsets
    arrays: Sequence[Heads]
    before: int
    after: int


class _Tiles(NamedTuple):
    """Each tile's own slots, and the slots of the other side that it sees.

    `opposite` is the slot of the other side that lines up with the tile's first slot.
    """

    first: Int32[Array, " tiles"]
    size: Int32[Array, " tiles"]
    first_seen: Int32[Array, " tiles"]
    num_seen: Int32[Array, " tiles"]
    opposite: Int32[Array, " tiles"]


def _tile_width(side: Side) -> int:
    """About the mean length. Wider tiles are quicker, but each row leaves part of one unused."""
    capacity = len(side.arrays[0])
    mean = max(1, capacity // (len(side.offsets) - 1))
    return min(max(1 << (mean.bit_length() - 1), _NARROWEST), _WIDEST, capacity)


def _cut_into_tiles(own: Side, other: Side, width: int, count: int) -> _Tiles:
    """The tiles of `own`, sorted so that those that see the most slots come first."""
    bounds, other_bounds = (jnp.clip(x.offsets, 0, len(x.arrays[0])) for x in (own, other))
    firsts = running_totals(ceil_div(jnp.diff(bounds), width))
    rows = row_ids(firsts, count)
    first = take(bounds, rows) + width * (jnp.arange(count, dtype="int32") - take(firsts, rows))
    left = take(bounds, rows + 1) - first
    size = jnp.clip(left, 0, width)
    start, end = take(other_bounds, rows), take(other_bounds, rows + 1)
    # Written so that a window of 2**31 - 1 does not overflow.
    opposite = end - left
    first_seen = jnp.maximum(jnp.maximum(opposite, own.before) - own.before, start)
    end_seen = opposite + size + jnp.minimum(own.after, left - size)
    num_seen = masked(size > 0, jnp.clip(end_seen, first_seen, end) - first_seen)
    order = jnp.argsort(-num_seen)
    return _Tiles(*(take(x, order) for x in (first, size, first_seen, num_seen, opposite)))


def _take(x: Heads, slots: Array) -> Array:
    """`take`, which reads bfloat16 as integers. On a CPU, XLA would keep a float32 copy of `x`."""
    if x.dtype != jnp.bfloat16:
        return take(x, slots)
    return lax.bitcast_convert_type(take(lax.bitcast_convert_type(x, jnp.uint16), slots), x.dtype)


def _read_tiles(
    x: Heads, first: Array, size: Array, width: int, heads: int
) -> Float[Array, "_ _ _ _"]:
    """The tiles of `x`, as [tiles, heads, width * group, depth], with zeros in the spare places.

    `group` is how many heads of `x` share each of the `heads`.
    """
    places = jnp.arange(width, dtype="int32")[None]
    tiles = masked(places < size[:, None], _take(x, first[:, None] + places))
    group, depth = tiles.shape[2] // heads, tiles.shape[3]
    tiles = tiles.reshape(len(first), width, heads, group, depth).swapaxes(1, 2)
    return tiles.reshape(len(first), heads, width * group, depth).astype(wide_dtype(tiles.dtype))


def _write_tiles(out: Array, tiles: Array, first: Array, size: Array, width: int) -> Array:
    """The inverse of `_read_tiles`."""
    places = jnp.arange(width, dtype="int32")[None]
    slots = masked(places < size[:, None], first[:, None] + places, len(out))
    count, heads, _, depth = tiles.shape
    tiles = tiles.reshape(count, heads, width, out.shape[1] // heads, depth).swapaxes(1, 2)
    return out.at[slots].set(tiles.reshape(count, width, *out.shape[1:]), mode="drop")


def fold_pairs(
    own: Side,
    other: Side,
    like: Sequence[jax.ShapeDtypeStruct],
    start: Callable[[list[Array]], PyTree[Array]],
    step: Callable[[Any, list[Array], list[Array], Array], PyTree[Array]],
    finish: Callable[[Any], Sequence[Array]],
) -> list[Array]:
    """Folds each tile of `own` over the tiles of `other` that it sees.

    The three functions work on matrices. A matrix is one tile of one array, for one head of the
    keys. If several heads of the queries share that head, they count as more queries.

    Args:
        own: The side that gets the results.
        other: The side that is looped over.
        like: The type of each result. It has one entry per slot of `own`, and 0 in the padding.
        start: `start(zeros)` gives the first state, from zeros shaped like one tile's results.
        step: `step(state, own, other, sees)` gives the next state. `sees` flags the visible pairs.
        finish: `finish(state)` gives the tile's results. They must be 0 for an element that saw
            nothing.
    """
    outs = [jnp.zeros(x.shape, x.dtype) for x in like]
    (capacity, own_heads), (other_capacity, other_heads) = (
        x.arrays[0].shape[:2] for x in (own, other)
    )
    if 0 in (len(own.offsets) - 1, capacity, other_capacity, own_heads, other_heads):
        return outs
    width, other_width, heads = _tile_width(own), _tile_width(other), min(own_heads, other_heads)
    count = num_tiles(len(own.offsets) - 1, capacity, width)
    scores = max(own_heads, other_heads) * width * other_width
    size = own.arrays[0].size + other.arrays[0].size
    most = _ACCELERATOR_SCORES if on_accelerator() else _SCORES
    budget = min(most, size // 4) if is_static(size) else most
    at_once = max(1, min(budget // scores, count // 8))
    groups = ceil_div(count, at_once)
    tiles = _cut_into_tiles(own, other, width, groups * at_once)

    # For each row of a matrix, the position of its element within the tile.
    mine = (jnp.arange(width * own_heads // heads, dtype="int32") // (own_heads // heads))[:, None]
    theirs = jnp.arange(other_width * other_heads // heads, dtype="int32") // (other_heads // heads)

    def sees(size: Array, other_size: Array, shift: Array) -> Array:
        distance = shift + theirs[None] - mine
        real = (mine < size) & (theirs[None] < other_size)
        return real & (distance >= -own.before) & (distance <= own.after)

    def on_group(outs: list[Array], group: _Tiles) -> tuple[list[Array], None]:
        def read(arrays: Sequence[Heads]) -> list[Array]:
            return [_read_tiles(x, group.first, group.size, width, heads) for x in arrays]

        own_tiles = read(own.arrays)

        def meet(i: Array, state: Any) -> Any:
            first, size = group.first_seen + i * other_width, group.num_seen - i * other_width
            other_tiles = [_read_tiles(x, first, size, other_width, heads) for x in other.arrays]
            mask = jax.vmap(sees)(group.size, size, first - group.opposite)
            return jax.vmap(jax.vmap(step, (0, 0, 0, None)))(state, own_tiles, other_tiles, mask)

        zeros = [jnp.zeros_like(x) for x in read(outs)]
        steps = ceil_div(group.num_seen[0], other_width)
        state = lax.fori_loop(jnp.int32(0), steps, meet, jax.vmap(jax.vmap(start))(zeros))
        found = zip(outs, jax.vmap(jax.vmap(finish))(state), strict=True)
        return [_write_tiles(out, x, group.first, group.size, width) for out, x in found], None

    if at_once > _FEW:
        # Every tile in a group takes as many steps as the group's longest. So a tile runs alone if
        # a group led by it would cost more steps than all the tiles need together.
        steps = ceil_div(tiles.num_seen, other_width).astype("float32")
        alone = jnp.sum(steps * at_once > steps.sum(), dtype="int32")

        def on_tile(i: Array, outs: list[Array]) -> list[Array]:
            return on_group(outs, _Tiles(*(take(x, i[None]) for x in tiles)))[0]

        outs = lax.fori_loop(jnp.int32(0), alone, on_tile, outs)
        rest = alone + jnp.arange(groups * at_once, dtype="int32")
        tiles = _Tiles(*(masked(rest < len(rest), take(x, rest)) for x in tiles))
    return lax.scan(on_group, outs, _Tiles(*(x.reshape(groups, at_once) for x in tiles)))[0]


class Total(NamedTuple):
    """A running sum that keeps its own rounding error, and so does not drift (Kahan's method)."""

    value: Array
    error: Array

    def plus(self, term: Array) -> "Total":
        term = term - self.error
        value = self.value + term
        return Total(value, masked(jnp.isfinite(value), (value - self.value) - term))

    def times(self, factor: Array) -> "Total":
        return Total(self.value * factor, self.error * factor)
