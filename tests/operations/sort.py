"""Sorting, quantiles and gather_sum."""

import jax.numpy as jnp
import numpy as np

import ragged

from . import Operation, or_fill


def own_elements(r):
    return ragged.gather_sum(r.values, r.with_values(jnp.arange(r.capacity)), r)


def top_of_a_record(r):
    return ragged.zip(x=r, key=-abs(r)).top_k(3, by="key")["x"]


TABLE = {
    "unique, top_k and median": Operation(
        lambda r: r.unique().top_k(4).median(),
        or_fill(lambda x: np.median(np.unique(x)[-4:]), np.nan),
        takes_features=False,
    ),
    "gather_sum": Operation(own_elements, lambda x: (x * x).sum(0)),
    "sort": Operation(lambda r: r.sort(descending=True), lambda x: np.sort(x, axis=0)[::-1]),
    "argsort": Operation(lambda r: r.argsort(), lambda x: x.argsort(axis=0, kind="stable"), False),
    "top_k": Operation(
        top_of_a_record, lambda x: x[np.argsort(abs(x), kind="stable")[:3]], takes_features=False
    ),
    "unique": Operation(lambda r: r.unique(), np.unique, takes_features=False),
    "quantile": Operation(
        lambda r: r.quantile(0.3), or_fill(lambda x: np.quantile(x, 0.3, axis=0), np.nan)
    ),
}
