"""Sorting on the host. `np.sort` of integers is many times as quick as a stable `np.argsort`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Integer, Shaped

Integers = Integer[np.ndarray, " size"]

_GOLDEN = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio. Its multiples spread evenly.
_SAMPLE = 8  # `drop_repeats` first hashes one value in this many.
_BLOCK = 2**14  # A block of this many values stays in the cache from one step to the next.


def range_bits(column: Integers) -> int:
    """The number of bits in the difference between the extremes."""
    return (int(column.max()) - int(column.min())).bit_length() if len(column) else 0


def stable_order(columns: list[Integers]) -> Integers:
    """Like `np.lexsort`, but the first column is the most important.

    It is a radix sort with large digits. Each pass packs a digit into the high bits of a 64-bit
    word and the value's place into the low bits, sorts the words, and reads the places back.
    """
    order = places = np.arange(len(columns[0]), dtype=np.uint32)
    place_bits = len(places).bit_length()
    for column in reversed(columns):
        if order is places and np.all(column[1:] >= column[:-1]):  # Times often come in order.
            continue
        lowest = column.min()
        for shift in range(0, range_bits(column), 64 - place_bits):
            words = (column if order is places else column[order]).astype(np.uint64)
            if lowest:
                words -= lowest.astype(np.uint64)
            if shift:
                words >>= shift
            words <<= place_bits
            words |= places
            words.sort()
            words &= (1 << place_bits) - 1
            order = words.astype(np.uint32) if order is places else order[words.view(np.int64)]
    return order.view(np.int32)


def group_offsets(columns: list[Integers], order: Integers) -> Integer[np.ndarray, " boundaries"]:
    """The offsets of the groups whose values are equal in all columns. `order` must sort them."""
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
    x: Any, hashes: Integers, take: Callable[[Any, Any], Any] = np.take, step: int = _SAMPLE
) -> tuple[Integers, Any]:
    """`(codes, places)`, such that `x[places][codes]` is `x`, and `x[places]` has few repeats.

    One value in every `step` goes into a hash table, and all are compared with the one in their
    slot. Those that differ get a second round, in which they all go into the table.
    """
    bits = (len(x) // step).bit_length() + 1

    def slots(part: slice) -> Integer[np.ndarray, " _"]:
        return (hashes[part].view(np.uint64) * _GOLDEN >> 64 - bits).view(np.int64)

    table = np.zeros(1 << bits, np.int32)
    table[slots(slice(0, None, step))] = np.arange(0, len(x), step, dtype=np.int32)
    used = np.flatnonzero(table)
    places = np.append(np.arange(min(1, len(x))), table[used])  # An unused slot names place 0.
    table[used] = np.arange(1, len(places))
    kept, codes, differs = take(x, places), np.empty(len(x), np.int32), np.empty(len(x), bool)
    for part in (slice(i, i + _BLOCK) for i in range(0, len(x), _BLOCK)):
        codes[part] = found = table.take(slots(part))
        differs[part] = take(kept, found) != x[part]
    rest = np.flatnonzero(differs)
    again = own = np.arange(len(rest))
    if step > 1:
        again, own = drop_repeats(take(x, rest), hashes[rest], take, 1)
    codes[rest] = len(places) + again
    return codes, np.append(places, rest[own])


def ranks_of_repeats(x: Shaped[np.ndarray, " size"]) -> Integers:
    """As `dense_ranks`, for strings of a fixed width or 64-bit ids, most of which repeat."""
    words = np.ascontiguousarray(x)[:, None].view(f"u{np.gcd(x.itemsize, 8)}")
    factors = np.cumprod(np.full(words.shape[1], _GOLDEN, np.uint64))
    hashes = words[:, 0] if x.dtype.kind in "iu" else np.einsum("ij,j->i", words, factors)
    codes, places = drop_repeats(x, hashes)
    return np.unique(x[places], return_inverse=True)[1].astype(np.int32).take(codes)
