"""Reductions over ids in any order, without the sort that would cost many times as much.

Sums go through the kernel `sum_by_id`, because a plain scatter would drift.
"""

import functools
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int32

from .. import _kernels as kernels
from .._core import dtypes
from .._kernels import Offsets, PerRow, Slots, expand, masked, take

FlatIds = Int32[Array, " capacity"]  # An entry whose id is out of range is left out.


def _one_row(ids: FlatIds) -> Offsets:
    return jnp.array([0, len(ids)], jnp.int32)


def _sum(x: Slots, ids: FlatIds, segments: int) -> PerRow:
    return kernels.sum_by_id(_one_row(ids), ids, x, size=segments)


def _scatter(op: Callable[..., Array], x: Slots, ids: FlatIds, segments: int) -> PerRow:
    return kernels.out_of_range_ok(lambda: op(x, ids, segments))


def _inside(ids: FlatIds, segments: int) -> Bool[Array, " capacity"]:
    return (ids >= 0) & (ids < segments)


def _widen(x: Slots, dtype: jax.typing.DTypeLike) -> Slots:
    return x.astype(kernels.wide_dtype(jnp.dtype(dtype)))


def total(x: Slots, ids: FlatIds, segments: int) -> PerRow:
    dtype = dtypes.of_sum(x.dtype)
    if jnp.issubdtype(dtype, jnp.integer):  # Exact in any order.
        return _scatter(jax.ops.segment_sum, x.astype(dtype), ids, segments)
    return _sum(_widen(x, dtype), ids, segments).astype(dtype)


def mean(x: Slots, ids: FlatIds, segments: int) -> PerRow:
    dtype = dtypes.of_mean(x.dtype)
    counts = _scatter(jax.ops.segment_sum, jnp.ones_like(ids), ids, segments)
    sums = _sum(_widen(x, dtype), ids, segments)
    means = sums / expand(jnp.maximum(counts, 1), x.ndim).astype(sums.dtype)
    return masked(counts > 0, means, jnp.nan).astype(dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 3))
def _scatter_extreme(op: str, x: Slots, ids: FlatIds, segments: int) -> PerRow:
    return _scatter(jax.ops.segment_max if op == "max" else jax.ops.segment_min, x, ids, segments)


@_scatter_extreme.defjvp
def _share_among_ties(op: str, segments: int, primals: Any, tangents: Any) -> tuple[PerRow, Any]:
    """Ties share the tangent. JAX's rule counts its initial infinity as a tie, and divides by 0."""
    x, ids = primals
    out = _scatter_extreme(op, x, ids, segments)
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return out, np.zeros(out.shape, jax.dtypes.float0)
    wins = x == take(out, ids)
    ties = _scatter(jax.ops.segment_sum, wins.astype(jnp.int32), ids, segments)
    shared = _sum(masked(wins, tangents[0]), ids, segments)
    return out, shared / jnp.maximum(ties, 1).astype(x.dtype)


def extreme(op: Literal["max", "min"], x: Slots, ids: FlatIds, segments: int) -> PerRow:
    return _scatter_extreme(op, _widen(x, dtypes.of_max(x.dtype)), ids, segments).astype(x.dtype)


@jax.custom_jvp
def _minus_peak(x: Slots, peak: Slots) -> Slots:
    """`x - peak`, where `peak` has no gradient and infinities give no NaN.

    At a peak of +inf, the elements at +inf give 0, so they share the weight. An element at -inf
    always gives -inf, so it has no weight.
    """
    return masked(x != -jnp.inf, masked(x != peak, x - peak), -jnp.inf)


_minus_peak.defjvps(lambda tangent, *_: tangent, None)


def _exp_weights(x: Slots, ids: FlatIds, segments: int) -> tuple[PerRow, Slots, PerRow]:
    """Each segment's maximum, each `exp(x - maximum)`, and each segment's sum of those.

    A sum of 0 becomes 1, so that it is safe to divide by and to take the logarithm of.
    """
    x = _widen(x, dtypes.of_real_mean(x.dtype))
    peak = extreme("max", lax.stop_gradient(x), ids, segments)
    weights = jnp.exp(masked(_inside(ids, segments), _minus_peak(x, take(peak, ids)), -jnp.inf))
    sums = _sum(weights, ids, segments)
    return peak, weights, masked(sums != 0, sums, 1)


def logsumexp(x: Slots, ids: FlatIds, segments: int) -> PerRow:
    peak, _, sums = _exp_weights(x, ids, segments)
    return (peak + jnp.log(sums)).astype(dtypes.of_real_mean(x.dtype))


def softmax(x: Slots, ids: FlatIds, segments: int) -> Slots:
    _, weights, sums = _exp_weights(x, ids, segments)
    out = weights / masked(_inside(ids, segments), kernels.take_by_id(_one_row(ids), ids, sums), 1)
    return out.astype(dtypes.of_real_mean(x.dtype))
