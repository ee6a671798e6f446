"""Grouping by a key, looking up a table, and putting results back."""

import jax.numpy as jnp
import numpy as np

import ragged

from . import Operation


def slots(r):
    """Each element's own slot. The padding holds places that are out of range."""
    return r.with_values(jnp.where(r.valid, jnp.arange(r.capacity, dtype="int32"), -7))


def repeated_and_missing(r):
    """The first element of the row twice, then the fill, and so on."""
    indices = slots(r) - r.with_values(r.positions)
    return ragged.take(
        r.values, ragged.where(r.with_values(r.positions % 3 < 2), indices, -1), fill=2
    )


def row_repeated_and_missing(x):
    return np.reshape([x[0] if i % 3 < 2 else 0 * x[0] + 2 for i in range(len(x))], x.shape)


def sums_in_order_of_size(r):
    """The padding is one more group."""
    order, _ = ragged.group_by(r.row_ids, num_rows=len(r) + 1, sort_by=r.values)
    return r.with_values(ragged.ungroup(ragged.take(r.values, order).cumsum(), order))


def row_sums_in_order_of_size(x):
    order = np.argsort(x, kind="stable")
    return np.cumsum(x[order])[np.argsort(order)]


TABLE = {
    "take": Operation(repeated_and_missing, row_repeated_and_missing),
    "ungroup": Operation(
        lambda r: r.with_values(ragged.ungroup(r, slots(r).flip(), fill=0)), lambda x: x[::-1]
    ),
    "group_by": Operation(sums_in_order_of_size, row_sums_in_order_of_size, takes_features=False),
}
