"""Each operation on nested rows beside Awkward's. Both also take `n`, the number of levels."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import awkward as ak
import jax
import jax.numpy as jnp
import numpy as np

import ragged


class Operation(NamedTuple):
    ours: Callable
    awkward: Callable
    differentiable: bool = True


def joined(a, start, stop):
    """Levels `start` to `stop` as one."""
    return functools.reduce(lambda a, _: ak.flatten(a, start + 1), range(stop - start), a)


def axes(start, stop):
    return tuple(range(start, stop + 1))


def totals(a, n, level=1):
    """One number per slot of this level."""
    return ak.sum(joined(a, level + 1, n), -1)


def mean(a):
    return ak.sum(a, -1) / ak.count(a, -1)


def our_totals(r, n, level=1):
    return r.sum(axes(level + 1, n))


def along(axis, index):
    return (*[slice(None)] * axis, index)


def on_rows(f, a, level):
    """`f` of each innermost row as a NumPy array, for what Awkward lacks."""
    if level == 0:
        return np.asarray(f(np.asarray(a, float))).tolist()
    return [on_rows(f, row, level - 1) for row in (a.to_list() if hasattr(a, "to_list") else a)]


def per_row(r, n):
    return np.arange(1, len(r) + 1, dtype="float32").reshape(-1, *[1] * n)


def sizes(r):
    return (r.capacity, *sizes(r.values)) if isinstance(r, ragged.Ragged) else ()


def times(k, r):
    return tuple(k * size for size in sizes(r))


def by_key(a, key):
    return a[ak.argsort(key, ascending=False, stable=True)]


def shifted_exp(a):
    return np.exp(a - ak.max(a, -1, keepdims=True, mask_identity=False))


def other_scans(x):
    running, extremes = (
        np.logaddexp.accumulate(x),
        np.maximum.accumulate(x) * np.minimum.accumulate(x),
    )
    return np.cumprod(x) + extremes + running * (x - running[-1:])


def jets(r, n, zip=ragged.zip, totals=our_totals):
    return zip(pt=totals(r, n), parts=r)


def awkward_jets(a, n):
    return jets(a, n, lambda **fields: ak.zip(fields, depth_limit=2), totals)


def our_nearest(r, n):
    x, y = ragged.cartesian(
        our_totals(r, n),
        r.flatten(2) if n == 2 else r.flatten(2).flatten(2),
        nested=True,
        capacity=r.capacity * sizes(r)[-1],
    )
    return ((x - y) ** 2).sum(2)


def awkward_nearest(a, n):
    x, y = ak.unzip(ak.cartesian([totals(a, n), joined(a, 1, n)], nested=True))
    return ak.sum((x - y) ** 2, 2)


def our_pairs(r, n):
    first, second = r.combinations(2, capacity=times(6, r))
    return ragged.concat([first, 2 * second], 2)


def awkward_pairs(a, n):
    first, second = ak.unzip(ak.combinations(a, 2))
    return ak.concatenate([first, 2 * second], 2)


def our_product(r, n):
    first, second = ragged.cartesian(r, our_totals(r, n), capacity=times(r.capacity, r))
    return first.map(jnp.multiply, second)


def awkward_product(a, n):
    first, second = ak.unzip(ak.cartesian([a, totals(a, n)]))
    return first * second


def our_fields(r, n):
    record = ragged.zip(x=r, y=2 * r).with_fields(z=r.sum(n, keepdims=True), w=per_row(r, n))
    return ragged.where(r > 0, record, 0.5)[["y", "z", "w"]]


def awkward_fields(a, n):
    fields = dict(y=2 * a, z=0 * a + ak.sum(a, -1), w=0 * a + per_row(a, 0))
    return ak.zip({name: ak.where(a > 0, x, 0.5) for name, x in fields.items()})


TABLE = np.linspace(-1, 2, 13, dtype="float32")


def indices(r):
    return (abs(r) * 6).astype("int32") % len(TABLE)


def looked_up(a, n):
    return ak.Array(on_rows(lambda x: TABLE[(abs(x) * 6).astype(int)], a, n))


def our_noise(r, n):
    return r.map(lambda x, key: x * jax.random.uniform(key, dtype="float32"), key=jax.random.key(0))


def with_noise(a, key):
    """An element's key has its place at each level folded in."""
    if not isinstance(a, list):
        return a * float(jax.random.uniform(key, dtype="float32"))
    return [with_noise(x, jax.random.fold_in(key, i)) for i, x in enumerate(a)]


def our_groups(r, n):
    """Each row's inner rows in the opposite row. Those in the padding get the id -1."""
    return ragged.Ragged.from_row_ids(r.values, len(r) - 1 - r.row_ids, len(r))


OPERATIONS = {
    # Building
    "from_row_ids": Operation(our_groups, lambda a, n: a[::-1]),
    "with_capacity": Operation(
        lambda r, n: r.with_capacity(times(2, r)).with_capacity(sizes(r)), lambda a, n: a
    ),
    # Reductions
    "sum": Operation(lambda r, n: r.sum(n), lambda a, n: ak.sum(a, n)),
    "sum where": Operation(lambda r, n: r.sum(-1, where=r > 0), lambda a, n: ak.sum(a[a > 0], n)),
    "sum where per inner row": Operation(
        lambda r, n: r.sum(axes(1, n), where=r.max(n, keepdims=True) > 0.9),
        lambda a, n: ak.sum(joined(a[ak.any(a > 0.9, n)], 1, n), 1),
    ),
    "sum of all": Operation(lambda r, n: r.sum(None)[None], lambda a, n: [ak.sum(a)]),
    "prod": Operation(lambda r, n: r.prod(n), lambda a, n: ak.prod(a, n)),
    "max of two levels": Operation(
        lambda r, n: r.max((n - 1, n), initial=-3),
        lambda a, n: ak.fill_none(ak.max(ak.flatten(a, n), -1), -3),
    ),
    "mean": Operation(lambda r, n: r.mean(n), lambda a, n: mean(a)),
    "var": Operation(
        lambda r, n: r.var(axes(1, n), fill=0),
        lambda a, n: on_rows(lambda x: x.var() if len(x) else 0, joined(a, 1, n), 1),
    ),
    "logsumexp": Operation(lambda r, n: r.logsumexp(n), lambda a, n: np.log(ak.sum(np.exp(a), n))),
    "median": Operation(
        lambda r, n: r.median(n, fill=0),
        lambda a, n: on_rows(lambda x: np.median(x) if len(x) else 0, a, n),
    ),
    "reduce": Operation(lambda r, n: r.reduce(jnp.multiply, 1, n), lambda a, n: ak.prod(a, n)),
    "other reductions": Operation(
        lambda r, n: ragged.where(
            (r > -1).all(n), r.min(n, initial=2), r.std(n, fill=0) + r.quantile(0.25, n, fill=0)
        ),
        lambda a, n: on_rows(
            lambda x: x.min(initial=2) if all(x > -1) else x.std() + np.quantile(x, 0.25), a, n
        ),
    ),
    "any": Operation(lambda r, n: (r > 1).any(n), lambda a, n: ak.any(a > 1, n), False),
    "argmin": Operation(
        lambda r, n: r.argmin(n), lambda a, n: ak.argmin(a, n, mask_identity=False), False
    ),
    "count": Operation(lambda r, n: r.count(n - 1), lambda a, n: ak.num(a, n - 1), False),
    # Scans
    "cumsum": Operation(
        lambda r, n: r.cumsum(n, where=r > 0) - r,
        lambda a, n: on_rows(lambda x: np.cumsum(x * (x > 0)) - x, a, n),
    ),
    "softmax": Operation(
        lambda r, n: r.softmax(-1), lambda a, n: shifted_exp(a) / ak.sum(shifted_exp(a), n)
    ),
    "other scans": Operation(
        lambda r, n: (
            r.cumprod(n) + r.cummax(n) * r.cummin(n) + r.cumlogsumexp(n) * r.log_softmax(n)
        ),
        lambda a, n: on_rows(other_scans, a, n),
    ),
    # Elementwise
    "centre": Operation(
        lambda r, n: (r - r.mean(n, keepdims=True)) * per_row(r, n),
        lambda a, n: (a - mean(a)) * per_row(a, 0),
    ),
    "where": Operation(
        lambda r, n: ragged.where(r > 0, np.exp(r), r.sum(axes(2, n), keepdims=True)).clip(-1, 3),
        lambda a, n: np.maximum(np.minimum(ak.where(a > 0, np.exp(a), totals(a, n)), 3), -1),
    ),
    "map": Operation(
        lambda r, n: r.map(
            lambda x, y, s, w: w * x * y + s, r + 1, our_totals(r, n), per_row(r, 0)
        ),
        lambda a, n: per_row(a, 0) * a * (a + 1) + totals(a, n),
    ),
    "map with a key": Operation(our_noise, lambda a, n: with_noise(a.to_list(), jax.random.key(0))),
    "astype": Operation(
        lambda r, n: (4 * r).astype("int32"), lambda a, n: ak.values_astype(4 * a, "int32"), False
    ),
    "features": Operation(
        lambda r, n: ((r[..., None] * np.float32([1, 2])) @ np.float32([[1], [3]])).sum(-1),
        lambda a, n: 7 * a,
    ),
    "fields": Operation(our_fields, awkward_fields),
    "take": Operation(
        lambda r, n: r * ragged.take(TABLE, indices(r)), lambda a, n: a * looked_up(a, n)
    ),
    "gather_sum": Operation(
        lambda r, n: ragged.gather_sum(TABLE, indices(r), r),
        lambda a, n: ak.sum(a * looked_up(a, n), n),
    ),
    # Cuts and orders
    "inner cut": Operation(lambda r, n: r[r > 0], lambda a, n: a[a > 0]),
    "outer cut": Operation(lambda r, n: r[our_totals(r, n) > 0], lambda a, n: a[totals(a, n) > 0]),
    "cut of inner rows": Operation(
        lambda r, n: r.filter(r.count(n) > 1), lambda a, n: a[ak.num(a, n) > 1]
    ),
    "sort": Operation(lambda r, n: r.sort(), lambda a, n: ak.sort(a)),
    "sort by a field": Operation(
        lambda r, n: jets(r, n).sort("pt", descending=True),
        lambda a, n: by_key(awkward_jets(a, n), totals(a, n)),
    ),
    "two nested fields": Operation(
        lambda r, n: jets(r, n).with_fields(hard=r[r > 0])[:, ::-1][["parts", "hard"]].flip(n),
        lambda a, n: ak.zip(dict(parts=a[..., ::-1], hard=a[a > 0][..., ::-1]), depth_limit=2)[
            :, ::-1
        ],
    ),
    "top_k": Operation(
        lambda r, n: r.top_k(2, by=r.sum(n)).top_k(1),
        lambda a, n: by_key(b := by_key(a, ak.sum(a, n))[along(n - 1, slice(2))], b)[..., :1],
    ),
    "positions": Operation(
        lambda r, n: r[r.argsort(descending=True)][r.argsort(our_totals(r, n), True)],
        lambda a, n: by_key(by_key(a, a), totals(a, n)),
    ),
    # Choosing
    "slices": Operation(lambda r, n: r[1:, ::-1, 1:3], lambda a, n: a[1:, ::-1, 1:3]),
    "one position": Operation(
        lambda r, n: r[r.count(n) > 1][along(n, -2)],
        lambda a, n: a[ak.num(a, n) > 1][along(n, -2)],
    ),
    "first inner row": Operation(
        lambda r, n: r.first(fill=[]), lambda a, n: ak.fill_none(ak.firsts(a), [], axis=0)
    ),
    "last element": Operation(
        lambda r, n: r.last(axis=n, fill=9),
        lambda a, n: ak.fill_none(ak.firsts(a[..., ::-1], axis=n), 9),
    ),
    "pick": Operation(
        lambda r, n: r.pick(r.argmax(n), axis=n, fill=-3),
        lambda a, n: ak.fill_none(ak.max(a, n), -3),
    ),
    "pick with more levels": Operation(
        lambda r, n: our_totals(r, n).pick(indices(r) // 4, fill=5),
        lambda a, n: [
            on_rows(lambda x, t=t: np.array([*t, 5, 5, 5])[(abs(x) * 1.5).astype(int)], row, n - 1)
            for row, t in zip(a, totals(a, n), strict=True)
        ],
    ),
    "flip": Operation(lambda r, n: r.flip(n).flip(n - 1), lambda a, n: a[..., ::-1, ::-1]),
    "take_rows": Operation(
        lambda r, n: r.take_rows(np.array([2, 0, 2]), capacity=times(2, r)),
        lambda a, n: a[[2, 0, 2]],
    ),
    # Joining and pairing
    "flatten": Operation(lambda r, n: r.flatten(n), lambda a, n: ak.flatten(a, n)),
    "concat rows": Operation(
        lambda r, n: ragged.concat([r, ragged.concat([r, -r], 1)]),
        lambda a, n: ak.concatenate([a, ak.concatenate([a, -a], 1)]),
    ),
    "concat elements": Operation(
        lambda r, n: ragged.concat([7.0, r, r[r > 0]], -1),
        lambda a, n: on_rows(lambda x: [7, *x, *x[x > 0]], a, n),
    ),
    "combinations": Operation(our_pairs, awkward_pairs),
    "cartesian": Operation(our_product, awkward_product),
    "cartesian nested": Operation(our_nearest, awkward_nearest),
}
