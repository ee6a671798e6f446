"""Cutting rows into tiles of one width, so that a row's parameters are copied once per tile."""

import jax.numpy as jnp
from jaxtyping import Array, Shaped

from ..arrays import Offsets, Operand, masked, take, valid
from .reduce import row_ids


def num_tiles(rows: int, capacity: int, width: int) -> int:
    """Enough tiles for rows of any lengths. Each row wastes at most `width - 1` slots."""
    return (capacity + min(rows, capacity) * (width - 1)) // width


def resize_rows(
    offsets: Offsets,
    bounds: Offsets,
    x: Shaped[Operand, "_ *features"],
    *,
    size: int,
    repeat: bool,
) -> Shaped[Array, "{size} *features"]:
    rows = row_ids(offsets, size)
    start, end = take(bounds, rows), take(bounds, rows + 1)
    sources = start + (jnp.arange(size, dtype=jnp.int32) - take(offsets, rows))
    found = (start if repeat else sources) < end
    return masked(found & valid(offsets, size), take(x, jnp.minimum(sources, end - 1)))
