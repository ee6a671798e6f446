"""The distribution function of each row, with the same bits wherever the row lies.

A portable sum of floats works in blocks of slots, so its rounding changes when the row moves. That
would change a draw from a long row. Sums of integers are exact in any order.
"""

import jax.numpy as jnp

from ..arrays import Offsets, Slots, masked, take, valid
from .reduce import broadcast, reduce, row_starts

_BASE = 2**24


def draw_weights(offsets: Offsets, x: Slots, *, log: bool) -> Slots:
    """The softmax, times a factor per row that makes the largest weight 1."""
    peak = broadcast(offsets, reduce(offsets, x, op="max"), size=len(x))
    weights = masked(x != -jnp.inf, jnp.exp(masked(x != peak, x - peak)))
    return masked(valid(offsets, len(x)), weights)


def running_weights(
    offsets: Offsets, x: Slots, *, op: str, reverse: bool, exclusive: bool
) -> Slots:
    """The running sums of numbers in `[0, 1]`, added up exactly as integers.

    Each number is cut to two digits after the point, in base `_BASE`. The keywords are unused: they
    are there for the CPU handler of a scan.
    """
    real, starts = valid(offsets, len(x)), row_starts(offsets, len(x))
    x = masked(real, masked(x > 0, x))

    def along_rows(terms: Slots) -> Slots:
        sums = jnp.cumsum(terms, axis=0, dtype=jnp.uint32)  # If it wraps, the difference is right.
        return sums - take(sums - terms, starts)

    out, carry = jnp.zeros_like(x), 0
    for place in (_BASE, 1):
        terms = (x * place % 1 * _BASE).astype(jnp.uint32) + carry
        digit = along_rows(terms) % _BASE
        out, carry = (out + digit.astype(x.dtype)) / _BASE, (digit < terms).astype(jnp.uint32)
    return masked(real, out + along_rows(x.astype(jnp.uint32) + carry).astype(x.dtype))
