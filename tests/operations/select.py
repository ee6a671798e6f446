"""Indexing, pairs, bins and draws."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

import ragged
from ragged import Ragged

from . import Operation, or_fill

EDGES = np.float32([-1.0, -0.25, 0.25, 0.25, 1.0])


def cut(r):
    flags = r > 0.2
    while flags.ndim > 2:
        flags = flags[..., 0]
    return r[flags]


def rows_there_and_back(r):
    order = np.roll(np.arange(len(r)), 1)
    twice = r[::-1].take_rows(np.concatenate([order, order]) - len(r), capacity=2 * r.capacity)
    return twice.take_rows(len(r) + np.argsort(order)[::-1], capacity=r.capacity)


def halved_positions(r):
    return r[r.with_values(r.positions // 2)]


def triples(r):
    a, b, c = r[:, :5].combinations(3, capacity=10 * len(r))
    return a + 2 * b * c + c


def row_triples(x):
    found = [a + 2 * b * c + c for a, b, c in itertools.combinations(x[:5], 3)]
    return np.reshape(found, (-1, *x.shape[1:]))


def products(r):
    a, b = ragged.cartesian(r, r[:, :2], capacity=2 * r.capacity)
    return a * b + a


def row_products(x):
    return np.reshape([a * b + a for a, b in itertools.product(x, x[:2])], (-1, *x.shape[1:]))


def per_element(r):
    a, b = ragged.cartesian(r, cut(r)[:, :2], capacity=2 * r.capacity, per_element=True)
    return r.with_values((a * b).sum())


def row_cut(x):
    return x[x[:, *[0] * (x.ndim - 1)] > 0.2]


def weighted_histogram(r):
    edges = Ragged.from_padded(np.tile(EDGES.astype(r.dtype), (len(r), 1)))
    return r.histogram(edges, r * r)


def certain_draw(r):
    is_best = r.with_values(r.positions) == r.argmax(keepdims=True).astype("int32")
    return ragged.where(is_best, r, -jnp.inf).categorical(jax.random.key(0))


TABLE = {
    "filter": Operation(cut, row_cut),
    "take_rows": Operation(rows_there_and_back, np.copy),
    "slice and flip": Operation(lambda r: r[:, -2:0:-2].flip(), lambda x: x[-2:0:-2][::-1]),
    "index by positions": Operation(halved_positions, lambda x: x[np.arange(len(x)) // 2]),
    "first and last": Operation(
        lambda r: r.first(fill=1) * r.last(fill=5), or_fill(lambda x: x[0] * x[-1], 5)
    ),
    "combinations": Operation(triples, row_triples),
    "cartesian": Operation(products, row_products),
    "cartesian per element": Operation(per_element, lambda x: x * row_cut(x)[:2].sum(0)),
    "searchsorted": Operation(
        lambda r: r.cummax().searchsorted(r[:, 1:], "right"),
        lambda x: np.searchsorted(np.maximum.accumulate(x), x[1:], "right"),
        differentiable=False,
        takes_features=False,
    ),
    "histogram": Operation(
        weighted_histogram,
        lambda x: np.histogram(x, EDGES, weights=x * x)[0],
        takes_features=False,
    ),
    "categorical": Operation(
        certain_draw, or_fill(np.argmax, -1), differentiable=False, takes_features=False
    ),
}
