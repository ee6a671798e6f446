"""Adding many terms into each of several totals, accurately and in any order.

A scatter adds the terms of a total one at a time, and drifts. So each total gets a row of partial
sums, in proportion to its number of terms, and that row is then summed pairwise.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int32, Shaped

from ..arrays import Offsets, Operand, Slots, is_static, masked, running_totals, take, valid
from ..target import on_accelerator
from .reduce import reduce, reduce_by_ids, row_starts

Ids = Int32[Operand, " capacity"]

_TERMS = 16  # The mean number of terms per partial sum, in `sum_by_id`.
_RUN = 64  # The same in `scatter_in_runs`, where a total with fewer terms gets no partial sums.
_GOLDEN = 2654435769  # 2**32 over the golden ratio, whose multiples spread evenly at any stride.


def num_partial_sums(terms: int, totals: int) -> int:
    """How many partial sums `sum_by_id` makes room for. Its caller checks that this fits int32."""
    return terms // _TERMS + totals


def _names_a_total(offsets: Offsets, ids: Ids, size: int) -> Array:
    return valid(offsets, len(ids)) & (ids >= 0) & (ids < size)


def _count_terms(inside: Array, ids: Ids, size: int) -> Int32[Array, " {size}"]:
    return jnp.zeros(size, jnp.int32).at[masked(inside, ids, size)].add(1, mode="drop")


def _choose_partial_sum(positions: Ids, choices: Ids) -> Ids:
    """For each position, a number below its `choices`. Each is about equally common."""
    phases = (positions.astype(jnp.uint32) * jnp.uint32(_GOLDEN) >> 8).astype(jnp.float32)
    choice = (phases * 2.0**-24 * choices.astype(jnp.float32)).astype(jnp.int32)
    return jnp.minimum(choice, choices - 1)


def sum_by_id(offsets: Offsets, ids: Ids, x: Slots, *, size: int) -> Shaped[Array, "{size} ..."]:
    inside, parts = _names_a_total(offsets, ids, size), num_partial_sums(len(ids), size)
    bounds = running_totals(_count_terms(inside, ids, size) // _TERMS + 1)
    first, end = take(bounds, ids), take(bounds, ids + 1)
    # A term's position chooses its partial sum, so other rows do not change its rounding.
    positions = jnp.arange(len(ids), dtype=jnp.int32) - row_starts(offsets, len(ids))
    places = masked(inside, first + _choose_partial_sum(positions, end - first), parts)
    sums = jnp.zeros_like(x, shape=(parts, *x.shape[1:]))
    return reduce(bounds, sums.at[places].add(x, mode="drop"))


def scatter_in_runs(
    scatter: Callable[[Ids, int], Array], offsets: Offsets, ids: Ids, size: int
) -> Shaped[Array, "{size} ..."]:
    """The `size` totals by id, accurate even if one of them has many terms.

    `scatter(places, count)` adds each term into one of `count` sums, and drops places out of range.
    A total with few terms gets them directly. One with many also gets partial sums, whose places
    come after those of the totals.
    """
    inside, spare = _names_a_total(offsets, ids, size), len(ids) // _RUN

    def in_place() -> Array:
        return scatter(masked(inside, ids, -1), size)

    def in_runs() -> Array:
        bounds = running_totals(_count_terms(inside, ids, size) // _RUN)
        first, end = take(bounds, ids), take(bounds, ids + 1)
        choice = _choose_partial_sum(jnp.arange(len(ids), dtype=jnp.int32), end - first + 1)
        places = masked(inside, jnp.where(choice == 0, ids, size + first + choice - 1), -1)
        if size > len(ids):  # A second scatter then costs less than a copy of the totals.
            totals, parts = scatter(places, size), scatter(places - size, spare)
        else:
            totals, parts = jnp.split(scatter(places, size + spare), [size])
        if on_accelerator():
            return totals + reduce(bounds, parts)
        owners = jnp.searchsorted(bounds[1:], jnp.arange(spare, dtype=jnp.int32), side="right")
        return reduce_by_ids(parts, owners.astype(jnp.int32), size, "sum", into=totals)

    if not is_static(size, spare) or len(ids) <= _RUN or not 0 < size < 2**31 - 1 - spare:
        return in_place()
    if on_accelerator():  # A branch would wait for the host.
        return in_runs()
    # Usually no total has many terms, so count them first. If the totals far outnumber the terms,
    # several totals share one counter, which can only overestimate.
    counts = min(size, 2 ** len(ids).bit_length())
    most = _count_terms(inside, ids if counts == size else ids & (counts - 1), counts).max()
    return lax.cond(most < _RUN, in_place, in_runs)


def add_by_id(offsets: Offsets, ids: Ids, x: Slots, *, size: int) -> Shaped[Array, "{size} ..."]:
    def scatter(places: Ids, count: int) -> Array:
        sums = jnp.zeros_like(x, shape=(count, *x.shape[1:]))
        return sums.at[places].add(x, mode="drop", wrap_negative_indices=False)

    return scatter_in_runs(scatter, offsets, ids, size)


def take_by_id(offsets: Offsets, ids: Ids, totals: Shaped[Operand, "_ *features"]) -> Slots:
    return masked(_names_a_total(offsets, ids, len(totals)), take(totals, ids))
