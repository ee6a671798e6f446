"""Sorting, quantiles and gather_sum."""

import jax.numpy as jnp
import numpy as np

import ragged

from . import Operation, or_fill


def own_elements(r):
    return ragged.gather_sum(r.values, r.with_values(jnp.arange(r.capacity)), r)


TABLE = {
    "unique then top_k": Operation(
        lambda r: (distinct := r.unique()).top_k(3, by=distinct.argsort()),
        lambda x: np.unique(x)[::-1][:3],
        takes_features=False,
    ),
    "quantile": Operation(
        lambda r: r.quantile(0.3), or_fill(lambda x: np.quantile(x, 0.3, axis=0), np.nan)
    ),
    "gather_sum": Operation(own_elements, lambda x: (x * x).sum(0)),
}
