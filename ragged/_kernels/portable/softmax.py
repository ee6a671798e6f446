"""Logsumexp and softmax, alone and together. XLA drops the results that a kernel leaves out."""

from typing import Any

import jax.numpy as jnp

from ..arrays import Offsets, PerRow, Slots, masked, resize, take, valid
from .reduce import broadcast, reduce, reduce_by_ids, row_ids


def _weigh(offsets: Offsets, x: Slots) -> tuple[PerRow, Slots, Slots]:
    """The logsumexp, the log_softmax and the softmax."""
    capacity, rows = len(x), len(offsets) - 1
    x = resize(x, max(1, capacity))  # So that the result depends on the offsets and their checks.
    ids = row_ids(offsets, len(x))
    peak = reduce_by_ids(x, ids, rows, "max")
    shift = take(peak, ids)
    below = masked(x != shift, x - shift)  # It is 0 at an infinite peak too.
    weights = jnp.exp(below)
    total = reduce_by_ids(weights, ids, rows, "sum")
    scale = (peak != -jnp.inf).astype(x.dtype) / total
    logs, shares = below + take(jnp.log(scale), ids), weights * take(scale, ids)
    real = valid(offsets, capacity)
    return peak + jnp.log(total), masked(real, logs[:capacity]), masked(real, shares[:capacity])


def logsumexp(offsets: Offsets, x: Slots, *, dtype: Any) -> PerRow:
    return _weigh(offsets, x.astype(dtype))[0]


def softmax(offsets: Offsets, x: Slots, *, log: bool) -> Slots:
    return _weigh(offsets, x)[1 if log else 2]


def logsumexp_and_shares(offsets: Offsets, x: Slots) -> tuple[PerRow, Slots]:
    out, _, shares = _weigh(offsets, x)
    return out, shares


def log_softmax_and_shares(offsets: Offsets, x: Slots) -> tuple[Slots, Slots]:
    return _weigh(offsets, x)[1:]


def centre(offsets: Offsets, shares: Slots, y: Slots, *, transposed: bool) -> Slots:
    sums = broadcast(offsets, reduce(offsets, y if transposed else shares * y), size=len(y))
    return masked(valid(offsets, len(y)), y - (shares * sums if transposed else sums))
