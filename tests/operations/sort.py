"""Sorting, quantiles and gather_sum."""

import jax.numpy as jnp
import numpy as np

import ragged

from . import Operation, or_fill


def top_of_a_record(r):
    return ragged.zip(x=r, key=-abs(r)).top_k(3, by="key")["x"]


def own_elements(r):
    return ragged.gather_sum(r.values, r.with_values(jnp.arange(r.capacity)), r + 1)


TABLE = {
    "sort": Operation(lambda r: r.sort(descending=True), lambda x: np.sort(x, axis=0)[::-1]),
    "argsort": Operation(lambda r: r.argsort(), lambda x: x.argsort(axis=0, kind="stable"), False),
    "top_k": Operation(
        top_of_a_record, lambda x: x[np.argsort(abs(x), kind="stable")[:3]], takes_features=False
    ),
    "unique": Operation(lambda r: r.unique(), np.unique, takes_features=False),
    "median": Operation(lambda r: r.median(), or_fill(lambda x: np.median(x, axis=0), np.nan)),
    "quantile with where": Operation(
        lambda r: r.quantile(0.3, where=r > -0.6, fill=7),
        lambda x: or_fill(lambda kept: np.quantile(kept, 0.3), 7)(x[x > -0.6]),
        takes_features=False,
    ),
    "gather_sum": Operation(own_elements, lambda x: (x * (x + 1)).sum(0)),
}
