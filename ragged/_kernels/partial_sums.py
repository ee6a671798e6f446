"""Adding many terms into each of several totals, accurately and in any order.

A scatter adds the terms of a total one at a time, and drifts. So each total gets a row of partial
sums, in proportion to its number of terms, and that row is then summed pairwise.
"""

import jax.numpy as jnp
from jaxtyping import Array, Int32

from .arrays import PerRow, Slots, take
from .rules.reduce import broadcast, reduce
from .rules.scan import lengths_to_offsets

_TERMS = 16  # In a partial sum, on average.
_GOLDEN = 2654435769  # 2**32 over the golden ratio, whose multiples spread evenly at any stride.


def num_partial_sums(terms: int, totals: int) -> int:
    """It must fit in int32."""
    return terms // _TERMS + totals


class PartialSums:
    """Assigns each term to one of the partial sums of its total.

    Args:
        targets: The total that each term goes to. `totals` stands for none.
        totals: How many totals there are.
        numbers: Numbers the terms in order. A term's number chooses its partial sum.
    """

    def __init__(
        self, targets: Int32[Array, " capacity"], totals: int, numbers: Int32[Array, " capacity"]
    ) -> None:
        self.counts = jnp.zeros(totals, jnp.int32).at[targets].add(1, mode="drop")
        self._offsets = lengths_to_offsets(self.counts // _TERMS + 1)
        self._size = num_partial_sums(len(targets), totals)
        first, end = take(self._offsets, targets), take(self._offsets, targets + 1)
        phases = numbers.astype(jnp.uint32) * jnp.uint32(_GOLDEN) >> 8
        choice = phases.astype(jnp.float32) * 2.0**-24 * (end - first).astype(jnp.float32)
        places = jnp.minimum(first + choice.astype(jnp.int32), end - 1)
        self._places = jnp.where(targets < totals, places, self._size)

    def sum(self, x: Slots) -> PerRow:
        """Each total's sum of its terms in `x`."""
        sums = jnp.zeros_like(x, shape=(self._size, *x.shape[1:]))
        return reduce(self._offsets, sums.at[self._places].add(x, mode="drop"))

    def spread(self, per_total: PerRow) -> Slots:
        """Each term's entry of `per_total`. The gradient is a sum, and as accurate as `sum`."""
        return take(broadcast(self._offsets, per_total, self._size), self._places)
