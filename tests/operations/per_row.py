"""Large parameters per row: matrix products, and `map` in tiles."""

from unittest import mock

import jax.numpy as jnp
import numpy as np

import ragged
from ragged import _kernels as kernels
from ragged._ops import map as mapping
from ragged._ops.tiling import Tiling

from . import Operation


def pairs(r):
    return r.map(lambda x: jnp.stack([x, jnp.cos(x)]))


def pairs_on_row(x):
    return np.stack([x, np.cos(x)], axis=1)


def own_matrices(r):
    """A 2 by 3 matrix for each row, which depends on the row."""
    return (
        pairs(r).sum()[:, :, None]
        + jnp.arange(3, dtype=r.dtype)[None, None] * r.sum()[:, None, None]
    )


def in_tiles(steps):
    """The test data is too small for tiles, so they are forced."""

    def choose(f, rows, per_slot, per_row):
        count = kernels.num_tiles(rows, len(per_slot[0]), 4)
        return Tiling(4, -(-count // steps) * steps, steps) if rows and count else None

    def ours(r):
        others = r * r, r.sum()
        with mock.patch.object(mapping, "choose_tiling", choose):
            # It is not defined at zero.
            return (r + 9).map(lambda x, y, s: jnp.log(x) * y + s / x, *others)

    return Operation(ours, lambda x: np.log(x + 9) * x * x + x.sum(0) / (x + 9))


TABLE = {
    "matmul by each row's matrix": Operation(
        lambda r: pairs(r) @ own_matrices(r),
        lambda x: pairs_on_row(x) @ (pairs_on_row(x).sum(0)[:, None] + np.arange(3) * x.sum()),
        takes_features=False,
    ),
    "matmul by a vector": Operation(
        lambda r: pairs(r) @ jnp.array([1.0, -2.0], r.dtype),
        lambda x: x - 2 * np.cos(x),
        takes_features=False,
    ),
    "outer_sum": Operation(
        lambda r: ragged.outer_sum(pairs(r), r[..., None] * jnp.array([1, 2, -3], r.dtype)),
        lambda x: pairs_on_row(x).T @ (x[:, None] * [1, 2, -3]),
        takes_features=False,
    ),
    "map in tiles": in_tiles(steps=1),
    "map in a loop over tiles": in_tiles(steps=3),
}
