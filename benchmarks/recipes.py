"""The usual ways to work on rows in plain JAX. Ids and flags come precomputed."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

Values = Float[Array, " size"]
Ids = Int[Array, " size"]
Offsets = Int[Array, " rows+1"]
Starts = Bool[Array, " size"]


def segment_sum(x: Values, ids: Ids, rows: int) -> Float[Array, " rows"]:
    return jax.ops.segment_sum(x, ids, rows, indices_are_sorted=True)


def _peak(x: Values, ids: Ids, rows: int) -> Float[Array, " rows"]:
    return segment_max(lax.stop_gradient(x), ids, rows)


def logsumexp(x: Values, ids: Ids, rows: int) -> Float[Array, " rows"]:
    peak = _peak(x, ids, rows)
    return peak + jnp.log(segment_sum(jnp.exp(x - peak[ids]), ids, rows))


def softmax(x: Values, ids: Ids, rows: int) -> Values:
    weights = jnp.exp(x - _peak(x, ids, rows)[ids])
    return weights / segment_sum(weights, ids, rows)[ids]


def segment_max(x: Values, ids: Ids, rows: int) -> Float[Array, " rows"]:
    return jax.ops.segment_max(x, ids, rows, indices_are_sorted=True)


def segment_prod(x: Values, ids: Ids, rows: int) -> Float[Array, " rows"]:
    return jax.ops.segment_prod(x, ids, rows, indices_are_sorted=True)


def argmax(x: Values, ids: Ids, rows: int, offsets: Offsets) -> Int[Array, " rows"]:
    slots = jnp.where(x == segment_max(x, ids, rows)[ids], jnp.arange(len(x)), len(x))
    first = jax.ops.segment_min(slots, ids, rows, indices_are_sorted=True)
    return jnp.where(first < len(x), first - offsets[:-1], -1)


def mean(x: Values, ids: Ids, rows: int, offsets: Offsets) -> Float[Array, " rows"]:
    return segment_sum(x, ids, rows) / jnp.diff(offsets)


def var(x: Values, ids: Ids, rows: int, offsets: Offsets) -> Float[Array, " rows"]:
    return mean((x - mean(x, ids, rows, offsets)[ids]) ** 2, ids, rows, offsets)


def ids_by_repeat(offsets: Offsets, size: int) -> Ids:
    return jnp.repeat(jnp.arange(len(offsets) - 1), jnp.diff(offsets), total_repeat_length=size)


def ids_by_cumsum(offsets: Offsets, size: int) -> Ids:
    return jnp.cumsum(jnp.zeros(size, jnp.int32).at[offsets[1:]].add(1, mode="drop"))


def cumsum_by_difference(x: Values, ids: Ids, rows: int) -> Values:
    """Quick, but each row inherits the rounding errors of all the rows before it."""
    totals = segment_sum(x, ids, rows)
    return jnp.cumsum(x) - (jnp.cumsum(totals) - totals)[ids]


def flagged_scan(x: Values, starts: Starts) -> Values:
    def step(total: Array, element: tuple[Array, Array]) -> tuple[Array, Array]:
        value, start = element
        total = jnp.where(start, value, total + value)
        return total, total

    return lax.scan(step, jnp.zeros((), x.dtype), (x, starts))[1]


def associative_scan(x: Values, starts: Starts) -> Values:
    def combine(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.where(b[1], b[0], a[0] + b[0]), a[1] | b[1]

    return lax.associative_scan(combine, (x, starts))[0]


def _padded_var(x: Array, lengths: Array) -> Array:
    gaps = x - (x.sum(1) / lengths)[:, None]
    return jnp.sum(gaps**2, 1, where=jnp.arange(x.shape[1])[None] < lengths[:, None]) / lengths


# For an array that was padded beforehand: the fill that needs no mask, and a function of the
# array and the lengths.
PADDED: dict[str, tuple[Any, Callable[[Array, Array], Array]]] = {
    "sum": (0, lambda x, lengths: x.sum(1)),
    "prod": (1, lambda x, lengths: x.prod(1)),
    "max": (-jnp.inf, lambda x, lengths: x.max(1)),
    "argmax": (-jnp.inf, lambda x, lengths: x.argmax(1)),
    "mean": (0, lambda x, lengths: x.sum(1) / lengths),
    "var": (0, _padded_var),
    "logsumexp": (-jnp.inf, lambda x, lengths: jax.nn.logsumexp(x, 1)),
    "softmax": (-jnp.inf, lambda x, lengths: jax.nn.softmax(x, 1)),
    "cumsum": (0, lambda x, lengths: x.cumsum(1)),
    "sort": (jnp.inf, lambda x, lengths: x.sort(1)),
}
