"""Each row times its own matrix, and each row's sum of outer products.

Both are one batched product of tiles. A tile is at most half as wide as the mean row, so the
work is at most one and a half times that of a single matrix, however many rows there are.
"""

import jax.numpy as jnp
from jaxtyping import Array, Shaped

from ..arrays import Offsets, Operand, ceil_div, is_static, masked, running_totals, valid
from .reduce import broadcast, reduce
from .tiles import num_tiles, resize_rows

Left = Shaped[Operand, "capacity d"]
Right = Shaped[Operand, "capacity f"]
Matrices = Shaped[Operand, "rows _ _"]

# A matrix product may add the terms of a tile one at a time, and drift, so a tile is no wider than
# this. Large matrices get wider tiles, or one matrix per tile would outweigh the elements.
_WIDEST = 256


def _tiles(
    offsets: Offsets, x: Shaped[Operand, "_ _"], d: int, f: int
) -> tuple[Offsets, Shaped[Array, "_ _ _"]]:
    """Each row's first tile, and the tiles, for matrices of `d` by `f`."""
    rows = len(offsets) - 1
    widest = max(_WIDEST, min(d, f)) if is_static(d, f) else _WIDEST
    width = min(max(1, len(x) // max(1, 2 * rows)), widest)
    count = num_tiles(rows, len(x), width)
    firsts = running_totals(ceil_div(jnp.diff(offsets), width))
    slots = resize_rows(firsts * width, offsets, x, size=count * width, repeat=False)
    return firsts, slots.reshape(count, width, x.shape[1])


def matmul(offsets: Offsets, x: Left, matrices: Matrices, *, transposed: bool) -> Right:
    matrices = matrices.swapaxes(1, 2) if transposed else matrices
    if len(matrices) == 1:
        return masked(valid(offsets, len(x)), x @ matrices[0])
    firsts, tiles = _tiles(offsets, x, *matrices.shape[1:])
    count, width, _ = tiles.shape
    out = (tiles @ broadcast(firsts, matrices, size=count)).reshape(
        count * width, matrices.shape[2]
    )
    return resize_rows(offsets, firsts * width, out, size=len(x), repeat=False)


def outer_sum(offsets: Offsets, a: Left, b: Right) -> Shaped[Array, "rows d f"]:
    (firsts, a_tiles), (_, b_tiles) = (_tiles(offsets, x, a.shape[1], b.shape[1]) for x in (a, b))
    return reduce(firsts, jnp.einsum("twd,twf->tdf", a_tiles, b_tiles))
