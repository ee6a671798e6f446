"""Whole rows, custom reductions, differences, and `ragged.ops`."""

import jax.numpy as jnp
import numpy as np

import ragged
from ragged import ops

from . import Operation, or_fill
from .core import backwards, log_softmax, logsumexp


def any_lengths(r):
    """A plan for any lengths within the capacity: only one row can take over half of it."""
    return ragged.BucketPlan([r.capacity // 2 + 1, r.capacity + 2], [len(r), 1])


def inside(mask, x):
    return jnp.where(mask.reshape(-1, *[1] * (x.ndim - 1)), x, 0)


def first_and_last(row, mask):
    return row[0] * row[-1]


def summary(row, mask, other, total):
    return inside(mask, row * other).sum(0) + jnp.sin(row[-1]) * total


def centred(row, mask):
    return jnp.cumsum(row, axis=0) - inside(mask, row**2).sum(0, keepdims=True) / 8


def recur(carry, x):
    return jnp.sin(carry) + x, carry * x


def scanned(r):
    last, ys = r.scan_rows(recur, r.sum(), reverse=True, plan=any_lengths(r))
    return ys + last[:, None]


def scanned_row(x):
    carry, ys = x.sum(0), np.zeros_like(x)
    for i in reversed(range(len(x))):
        carry, ys[i] = np.sin(carry) + x[i], carry * x[i]
    return ys + carry


def compose(f, g):
    """Of two affine maps, which do not commute."""
    return f[0] * g[0], f[1] * g[0] + g[1]


def affine(r):
    return r.map(lambda x: (jnp.cos(x), x))


def composed_prefixes(x):
    out = np.zeros((len(x) + 1, *x.shape[1:]))
    for i, element in enumerate(x):
        out[i + 1] = out[i] * np.cos(element) + element
    return out


def composed_from_the_end(r):
    return r.with_values(affine(r).associative_scan(compose, reverse=True).values[1])


def by_unsorted_ids(r):
    x, ids = backwards(r.values), r.row_ids[::-1]
    shares = ops.segment_softmax(x, ids, len(r))[::-1]
    both = ops.segment_sum(x, ids, len(r)) + ops.segment_logsumexp(x, ids, len(r))
    return r.with_values(shares) + (both + ops.segment_max(x, ids, len(r)))[:, None]


def in_order(r):
    arguments = r.values, r.row_ids, len(r), True
    least = jnp.minimum(ops.segment_min(*arguments), 2)
    return ops.segment_prod(*arguments) + least + ops.segment_reduce(jnp.add, 0, *arguments)


def scattered(r):
    start = jnp.ones((len(r), *r.shape[2:]), r.dtype)
    return ops.scatter_reduce(compose, (start, 0 * start), r.row_ids, affine(r).values)[1]


TABLE = {
    "map_rows": Operation(
        lambda r: r.map_rows(first_and_last, plan=ragged.BucketPlan([r.capacity + 1], [len(r)])),
        lambda x: x[:1].sum(0) * x[-1:].sum(0),
    ),
    "diff": Operation(ragged.Ragged.diff, lambda x: np.diff(x, axis=0)),
    "map_rows with fill": Operation(
        lambda r: r.map_rows(summary, r, r.sum(), plan=any_lengths(r), fill=3),
        lambda x: (x * x).sum(0) + np.sin(x[-1]) * x.sum(0) if len(x) else x.sum(0) + 3,
    ),
    "unwrap": Operation(lambda r: r.unwrap(1.3), lambda x: np.unwrap(x, period=1.3, axis=0)),
    "bucketed": Operation(lambda r: r.bucketed(any_lengths(r)).to_ragged(), np.copy),
    "transform_rows with max_length": Operation(
        lambda r: r.transform_rows(centred, max_length=r.capacity),
        lambda x: x.cumsum(0) - (x**2).sum(0) / 8,
    ),
    "scan_rows": Operation(scanned, scanned_row),
    "associative_scan": Operation(
        composed_from_the_end, lambda x: composed_prefixes(x[::-1])[:0:-1]
    ),
    "reduce with where": Operation(
        lambda r: r.reduce(jnp.logaddexp, -jnp.inf, where=r > -0.7),
        lambda x: logsumexp(x[x > -0.7]),
        takes_features=False,
    ),
    "segments in order": Operation(in_order, lambda x: x.prod(0) + x.min(0, initial=2) + x.sum(0)),
    "segments in any order": Operation(
        by_unsorted_ids,
        lambda x: np.exp(log_softmax(x)) + x.sum(0) + logsumexp(x) + x.max(0, initial=-np.inf),
    ),
    "segment_mean": Operation(
        lambda r: ops.segment_mean(r.values, r.row_ids, len(r)),
        or_fill(lambda x: x.mean(0), np.nan),
    ),
    "scatter_reduce": Operation(scattered, lambda x: composed_prefixes(x)[-1]),
}
