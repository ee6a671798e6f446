"""The usual ways to work on rows in plain JAX. Ids and flags come precomputed."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

Values = Float[Array, " size"]
Ids = Int[Array, " size"]
Starts = Bool[Array, " size"]


def segment_sum(x: Values, ids: Ids, rows: int) -> Float[Array, " rows"]:
    return jax.ops.segment_sum(x, ids, rows, indices_are_sorted=True)


def _peak(x: Values, ids: Ids, rows: int) -> Float[Array, " rows"]:
    return jax.ops.segment_max(lax.stop_gradient(x), ids, rows, indices_are_sorted=True)


def logsumexp(x: Values, ids: Ids, rows: int) -> Float[Array, " rows"]:
    peak = _peak(x, ids, rows)
    return peak + jnp.log(segment_sum(jnp.exp(x - peak[ids]), ids, rows))


def softmax(x: Values, ids: Ids, rows: int) -> Values:
    weights = jnp.exp(x - _peak(x, ids, rows)[ids])
    return weights / segment_sum(weights, ids, rows)[ids]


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
