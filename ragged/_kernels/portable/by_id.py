"""Adding many terms into each of several totals, accurately and in any order.

A scatter adds the terms of a total one at a time, and drifts. So each total gets a row of partial
sums, in proportion to its number of terms, and that row is then summed pairwise.
"""

import jax.numpy as jnp
from jaxtyping import Array, Int32, Shaped

from ..arrays import Offsets, Operand, Slots, masked, running_totals, take, valid
from .reduce import broadcast, reduce

Ids = Int32[Operand, " capacity"]

_TERMS = 16  # In a partial sum, on average.
_GOLDEN = 2654435769  # 2**32 over the golden ratio, whose multiples spread evenly at any stride.


def num_partial_sums(terms: int, totals: int) -> int:
    """It must fit in int32."""
    return terms // _TERMS + totals


def _inside(offsets: Offsets, ids: Ids, size: int) -> Array:
    return valid(offsets, len(ids)) & (ids >= 0) & (ids < size)


def sum_by_id(offsets: Offsets, ids: Ids, x: Slots, *, size: int) -> Shaped[Array, "{size} ..."]:
    inside, parts = _inside(offsets, ids, size), num_partial_sums(len(ids), size)
    counts = jnp.zeros(size, jnp.int32).at[masked(inside, ids, size)].add(1, mode="drop")
    bounds = running_totals(counts // _TERMS + 1)
    first, end = take(bounds, ids), take(bounds, ids + 1)
    # A term's position chooses its partial sum, so other rows do not change its rounding.
    starts = broadcast(offsets, offsets[:-1], size=len(ids))
    phases = (jnp.arange(len(ids), dtype=jnp.int32) - starts).astype(jnp.uint32)
    phases = (phases * jnp.uint32(_GOLDEN) >> 8).astype(jnp.float32) * 2.0**-24
    choice = (phases * (end - first).astype(jnp.float32)).astype(jnp.int32)
    places = masked(inside, jnp.minimum(first + choice, end - 1), parts)
    sums = jnp.zeros_like(x, shape=(parts, *x.shape[1:]))
    return reduce(bounds, sums.at[places].add(x, mode="drop"))


def take_by_id(offsets: Offsets, ids: Ids, totals: Shaped[Operand, "_ *features"]) -> Slots:
    return masked(_inside(offsets, ids, len(totals)), take(totals, ids))
