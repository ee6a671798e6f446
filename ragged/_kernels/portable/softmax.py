"""Logsumexp, softmax, and the two products with softmax that derivatives need."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Int32

from ..arrays import Offsets, PerRow, Slots, masked, resize, take, valid
from .reduce import broadcast, reduce, reduce_by_ids, row_ids


def _below_peak(
    x: Slots, ids: Int32[Array, " capacity"], num_rows: int
) -> tuple[Slots, PerRow, PerRow]:
    """`x - peak`, which is 0 at an infinite peak too, each row's peak, and its sum of `exp`."""
    peak = reduce_by_ids(x, ids, num_rows, "max")
    shift = take(peak, ids)
    below = masked(x != shift, x - shift)
    return below, peak, reduce_by_ids(jnp.exp(below), ids, num_rows, "sum")


def logsumexp(offsets: Offsets, x: Slots, *, dtype: Any) -> PerRow:
    x = resize(x, max(1, len(x)))  # So that the result depends on the offsets and their checks.
    _, peak, total = _below_peak(x.astype(dtype), row_ids(offsets, len(x)), len(offsets) - 1)
    return peak + jnp.log(total)


def softmax(offsets: Offsets, x: Slots, *, log: bool) -> Slots:
    ids = row_ids(offsets, len(x))
    below, peak, total = _below_peak(x, ids, len(offsets) - 1)
    scale = (peak != -jnp.inf).astype(x.dtype) / total
    out = below + take(jnp.log(scale), ids) if log else jnp.exp(below) * take(scale, ids)
    return masked(valid(offsets, len(x)), out)


def softmax_dot(offsets: Offsets, x: Slots, y: Slots) -> PerRow:
    return reduce(offsets, softmax(offsets, x, log=False) * y if len(x) else y)


def scaled_softmax(offsets: Offsets, x: Slots, scale: PerRow) -> Slots:
    return softmax(offsets, x, log=False) * broadcast(offsets, scale, size=len(x))
