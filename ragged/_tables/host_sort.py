"""Sorting on the host. `np.sort` of integers is many times as quick as a stable `np.argsort`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Integer, Shaped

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


def group_offsets(columns: list[Integers], order: Integers) -> Integer[np.ndarray, " boundaries"]:
    """The bounds of the runs in `order` that are equal in all columns. It must sort them."""
    first = columns[0]
    if len(columns) == 1 and len(first) and first.min() >= 0 and first.max() < len(first):
        counts = np.bincount(first.astype(np.intp, copy=False))
        return np.append(0, np.cumsum(counts[counts > 0]))
    starts = np.zeros(len(order) + 1, bool)
    starts[[0, -1]] = True
    for column in columns:
        ordered = column[order]
        starts[1:-1] |= ordered[1:] != ordered[:-1]
    return np.flatnonzero(starts)


def dense_ranks(column: Integers) -> Integers:
    """Integers from 0 with the same order and the same ties."""
    order, ranks = stable_order([column]), np.empty(len(column), np.int32)
    lengths = np.diff(group_offsets([column], order))
    ranks[order] = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    return ranks


def drop_repeats(
    x: Any, hashes: Integers, take: Callable[[Any, Any], Any] = np.take
) -> tuple[Integers, Any]:
    """`(codes, kept)`, such that `take(kept, codes)` is `x`, and `kept` has few repeats.

    Each value is compared with the last one in its slot of a hash table, and is kept if it differs.
    """
    bits = max(1, len(x).bit_length())
    slots = hashes.view(np.uint64) * _GOLDEN
    slots >>= 64 - bits
    slots = slots.view(np.int64)
    table = np.full(1 << bits, -1, np.int32)
    table[slots] = np.arange(len(x), dtype=np.int32)
    used = np.flatnonzero(table >= 0)
    places = table[used]
    table[used] = np.arange(len(used))
    codes = table[slots]
    collided = np.flatnonzero(np.asarray(take(take(x, places), codes) != x))
    codes[collided] = len(places) + np.arange(len(collided))
    return codes, take(x, np.append(places, collided))


def ranks_of_repeats(x: Shaped[np.ndarray, " size"]) -> Integers:
    """As `dense_ranks`, for strings of a fixed width or 64-bit ids, most of which repeat."""
    words = np.ascontiguousarray(x)[:, None].view(f"u{np.gcd(x.itemsize, 8)}")
    factors = np.cumprod(np.full(words.shape[1], _GOLDEN, np.uint64))
    codes, kept = drop_repeats(x, np.einsum("ij,j->i", words, factors))
    return np.unique(kept, return_inverse=True)[1].astype(np.int32)[codes]
