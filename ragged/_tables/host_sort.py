"""Sorting on the host. `np.sort` of integers is many times as quick as a stable `np.argsort`."""

import numpy as np
from jaxtyping import Bool, Integer, Shaped

Integers = Integer[np.ndarray, " size"]

_GOLDEN = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio. Its multiples spread evenly.


def spread(column: Integers) -> int:
    """The number of bits in the difference between the extremes."""
    return (int(column.max()) - int(column.min())).bit_length() if len(column) else 0


def stable_order(columns: list[Integers]) -> Integers:
    """As `np.lexsort`, but the first column is the most important.

    It is a radix sort with large digits. Each pass sorts words that hold a digit above a place.
    """
    order = places = np.arange(len(columns[0]), dtype=np.uint32)
    place_bits = len(places).bit_length()
    for column in reversed(columns):
        if order is places and np.all(column[1:] >= column[:-1]):  # Times often come in order.
            continue
        for shift in range(0, spread(column), 64 - place_bits):
            words = (column if order is places else column[order]).astype(np.uint64)
            words -= column.min().astype(np.uint64)
            words >>= shift
            words <<= place_bits
            words |= places
            words.sort()
            words &= (1 << place_bits) - 1
            order = words.astype(np.uint32) if order is places else order[words.view(np.int64)]
    return order.view(np.int32)


def starts_of_runs(columns: list[Integers], order: Integers) -> Bool[np.ndarray, " size"]:
    """Whether each place in `order` differs, in any column, from the place before it."""
    starts = np.zeros(len(order), bool)
    starts[:1] = True
    for column in columns:
        ordered = column[order]
        starts[1:] |= ordered[1:] != ordered[:-1]
    return starts


def dense_ranks(column: Integers) -> Integers:
    """Integers from 0 with the same order and the same ties."""
    order, ranks = stable_order([column]), np.empty(len(column), np.int32)
    ranks[order] = np.cumsum(starts_of_runs([column], order)) - 1
    return ranks


def ranks_of_repeats(x: Shaped[np.ndarray, " size"]) -> Integers:
    """As `dense_ranks`, for strings of a fixed width or 64-bit ids, most of which repeat.

    A hash table finds most of the repeats, so that few values are left to sort.
    """
    words = np.ascontiguousarray(x)[:, None].view(f"u{np.gcd(x.itemsize, 8)}")
    factors = np.cumprod(np.full(words.shape[1], _GOLDEN, np.uint64))
    slots = np.einsum("ij,j->i", words, factors)
    bits = len(x).bit_length()
    slots >>= 64 - bits
    slots = slots.view(np.int64)
    places, table = np.arange(len(x), dtype=np.int32), np.empty(1 << bits, np.int32)
    table[slots] = places
    twins = table[slots]
    collided = np.flatnonzero(x.take(twins) != x)
    twins[collided] = collided
    kept = np.flatnonzero(twins == places)
    places[kept] = np.unique(x[kept], return_inverse=True)[1]
    return places[twins]
