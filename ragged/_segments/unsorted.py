"""Reductions over ids in any order, without the sort that would cost many times as much.

A scatter adds a segment's terms one at a time, and drifts. So each segment gets a row of
accumulators, its lanes, in proportion to its size, and the row is then summed accurately.
"""

import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int32

from .. import _kernels as kernels
from .._core import dtypes as _dtypes
from .._core import offsets as _offsets
from .._kernels import PerRow, Slots, expand, masked, take

Ids = Int32[Array, " capacity"]  # Each is at most the number of segments, which stands for none.

_TERMS = 16  # In a lane, on average.
_GOLDEN = 2654435769  # 2**32 over the golden ratio, whose multiples spread evenly at any stride.


class _Lanes:
    def __init__(self, ids: Ids, segments: int) -> None:
        self.counts = jnp.zeros(segments, jnp.int32).at[ids].add(1, mode="drop")
        self._offsets = jnp.asarray(_offsets.accumulate(self.counts // _TERMS + 1))
        self._size = len(ids) // _TERMS + segments
        first, end = take(self._offsets, ids), take(self._offsets, ids + 1)
        phases = jnp.arange(len(ids), dtype=jnp.uint32) * jnp.uint32(_GOLDEN) >> 8
        choice = phases.astype(jnp.float32) * 2.0**-24 * (end - first).astype(jnp.float32)
        lanes = jnp.minimum(first + choice.astype(jnp.int32), end - 1)
        self._lanes = jnp.where(ids < segments, lanes, self._size)

    def sum(self, x: Slots) -> PerRow:
        sums = jnp.zeros_like(x, shape=(self._size, *x.shape[1:]))
        return kernels.reduce(self._offsets, sums.at[self._lanes].add(x, mode="drop"))

    def spread(self, per_segment: PerRow) -> Slots:
        """Goes through the lanes so that its gradient, which is a sum, does too."""
        return take(kernels.broadcast(self._offsets, per_segment, self._size), self._lanes)


def _widen(x: Slots, dtype: jax.typing.DTypeLike) -> Slots:
    return x.astype(kernels.wide(jnp.dtype(dtype)))


def total(x: Slots, ids: Ids, segments: int) -> PerRow:
    dtype = _dtypes.of_sum(x.dtype)
    if jnp.issubdtype(dtype, jnp.integer):  # Exact in any order.
        return jax.ops.segment_sum(x.astype(dtype), ids, segments)
    return _Lanes(ids, segments).sum(_widen(x, dtype)).astype(dtype)


def mean(x: Slots, ids: Ids, segments: int) -> PerRow:
    dtype, lanes = _dtypes.of_mean(x.dtype), _Lanes(ids, segments)
    sums = lanes.sum(_widen(x, dtype))
    means = sums / expand(jnp.maximum(lanes.counts, 1), x.ndim).astype(sums.dtype)
    return masked(lanes.counts > 0, means, jnp.nan).astype(dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 3))
def _scatter_extreme(op: str, x: Slots, ids: Ids, segments: int) -> PerRow:
    return (jax.ops.segment_max if op == "max" else jax.ops.segment_min)(x, ids, segments)


@_scatter_extreme.defjvp
def _share_among_ties(op: str, segments: int, primals: Any, tangents: Any) -> tuple[PerRow, Any]:
    """JAX's own rule counts the initial infinity as a tie, and divides by zero."""
    x, ids = primals
    out = _scatter_extreme(op, x, ids, segments)
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return out, np.zeros(out.shape, jax.dtypes.float0)
    wins = x == take(out, ids)
    ties = jax.ops.segment_sum(wins.astype(jnp.int32), ids, segments)
    shared = jax.ops.segment_sum(masked(wins, tangents[0]), ids, segments)
    return out, shared / jnp.maximum(ties, 1).astype(x.dtype)


def extreme(op: Literal["max", "min"], x: Slots, ids: Ids, segments: int) -> PerRow:
    return _scatter_extreme(op, _widen(x, _dtypes.of_max(x.dtype)), ids, segments).astype(x.dtype)


@jax.custom_jvp
def _below(x: Slots, peak: Slots) -> Slots:
    """`x - peak` for a constant peak. Elements at +inf share the weight, and -inf has none."""
    return masked(x != -jnp.inf, masked(x != peak, x - peak), -jnp.inf)


_below.defjvps(lambda tangent, *_: tangent, None)


def _weigh(x: Slots, ids: Ids, segments: int) -> tuple[_Lanes, PerRow, Slots, PerRow]:
    """The lanes, the peaks, each `exp(x - peak)`, and their sums, or 1 in place of 0."""
    lanes, x = _Lanes(ids, segments), _widen(x, _dtypes.of_logsumexp(x.dtype))
    peak = extreme("max", lax.stop_gradient(x), ids, segments)
    weights = jnp.exp(masked(ids < segments, _below(x, take(peak, ids)), -jnp.inf))
    sums = lanes.sum(weights)
    return lanes, peak, weights, masked(sums != 0, sums, 1)


def logsumexp(x: Slots, ids: Ids, segments: int) -> PerRow:
    _, peak, _, sums = _weigh(x, ids, segments)
    return (peak + jnp.log(sums)).astype(_dtypes.of_logsumexp(x.dtype))


def softmax(x: Slots, ids: Ids, segments: int) -> Slots:
    lanes, _, weights, sums = _weigh(x, ids, segments)
    out = weights / masked(ids < segments, lanes.spread(sums), 1)
    return out.astype(_dtypes.of_logsumexp(x.dtype))
