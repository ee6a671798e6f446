"""Logsumexp and softmax, alone and together. XLA drops the results that a kernel leaves out."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int32

from ..arrays import Offsets, PerRow, Slots, masked, resize, take, valid
from ..target import on_accelerator
from .reduce import broadcast, reduce, reduce_by_ids, row_ids
from .shifted_scan import Monoid, mark_starts, reduce_rows, shifted_scan


def _gap(x: Array, peak: Array) -> Array:
    """`x - peak`, which is 0 at an infinite peak too."""
    return masked(x != peak, x - peak)


def _merge(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    """Joins two parts of a row. Each is its largest element `peak`, and `sum(exp(x - peak))`."""
    shrink = jnp.exp(-abs(_gap(a[0], b[0])))
    total = jnp.where(a[0] < b[0], a[1] * shrink + b[1], a[1] + b[1] * shrink)
    return lax.max(a[0], b[0]), total


def _peaks_and_totals(offsets: Offsets, x: Slots) -> tuple[Int32[Array, " _"], PerRow, PerRow]:
    """The row of each slot, each row's peak, and its sum of `exp(x - peak)`."""
    rows = len(offsets) - 1
    if not on_accelerator():
        ids = row_ids(offsets, len(x))
        peak = reduce_by_ids(x, ids, rows, "max")
        return ids, peak, reduce_by_ids(jnp.exp(_gap(x, take(peak, ids))), ids, rows, "sum")
    # All three come from scans with the same flags, so XLA gives them the same launches.
    marks = mark_starts(offsets, jnp.arange(1, rows + 2, dtype=jnp.int32), len(x))
    ids = shifted_scan(Monoid(lax.max, 0), marks, marks > 0) - 1
    runs = x, (~jnp.isnan(x)).astype(x.dtype)  # XLA would fold plain ones into a large constant.
    return ids, *reduce_rows(Monoid(_merge, (-jnp.inf, 0)), offsets, runs, marks > 0)


def _all_results(offsets: Offsets, x: Slots) -> tuple[PerRow, Slots, Slots]:
    """The logsumexp, the log_softmax and the softmax."""
    capacity = len(x)
    x = resize(x, max(1, capacity))  # So that the result depends on the offsets and their checks.
    ids, peak, total = _peaks_and_totals(offsets, x)
    below, scale = _gap(x, take(peak, ids)), (peak != -jnp.inf).astype(x.dtype) / total
    logs, shares = below + take(jnp.log(scale), ids), jnp.exp(below) * take(scale, ids)
    real = ids[:capacity] < len(peak)
    return peak + jnp.log(total), masked(real, logs[:capacity]), masked(real, shares[:capacity])


def logsumexp(offsets: Offsets, x: Slots, *, dtype: Any) -> PerRow:
    return _all_results(offsets, x.astype(dtype))[0]


def softmax(offsets: Offsets, x: Slots, *, log: bool) -> Slots:
    return _all_results(offsets, x)[1 if log else 2]


def logsumexp_and_shares(offsets: Offsets, x: Slots) -> tuple[PerRow, Slots]:
    out, _, shares = _all_results(offsets, x)
    return out, shares


def log_softmax_and_shares(offsets: Offsets, x: Slots) -> tuple[Slots, Slots]:
    return _all_results(offsets, x)[1:]


def centre(offsets: Offsets, shares: Slots, y: Slots, *, transposed: bool) -> Slots:
    sums = broadcast(offsets, reduce(offsets, y if transposed else shares * y), size=len(y))
    return masked(valid(offsets, len(y)), y - (shares * sums if transposed else sums))
