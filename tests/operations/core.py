"""Constructors, elementwise operations, reductions and scans."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import ragged
from ragged import Ragged

from . import Operation, or_fill


def logsumexp(x):
    return np.logaddexp.reduce(x, axis=0, initial=-np.inf)


def by_prefix(reduce, reverse, exclusive):
    def on_row(x):
        x = x[::-1] if reverse else x
        out = np.array([reduce(x[: i + (not exclusive)]) for i in range(len(x))]).reshape(x.shape)
        return out[::-1] if reverse else out

    return on_row


def log_softmax(x, keep=True):
    x = np.where(keep, x, -np.inf)
    total = logsumexp(x)
    return x - np.where(total == -np.inf, 0, total)


REDUCTIONS = {
    "sum": lambda x: x.sum(0),
    "prod": lambda x: x.prod(0),
    "max": lambda x: x.max(0, initial=-np.inf),
    "min": lambda x: x.min(0, initial=np.inf),
    "logsumexp": logsumexp,
}


def scan_operation(name, reverse, exclusive):
    return Operation(
        lambda r: getattr(r, f"cum{name}")(reverse=reverse, exclusive=exclusive),
        by_prefix(REDUCTIONS[name], reverse, exclusive),
    )


def backwards(x):
    """`x[::-1]`, which XLA would otherwise fold if `x` is a constant."""
    return lax.optimization_barrier(x)[::-1]


def odd_positions(r):
    padded, mask = r.to_padded(r.capacity, fill=jnp.nan)
    return Ragged.from_padded(padded, mask=mask & (jnp.arange(r.capacity) % 2 == 1)[None])


def reversed_by_tabulate(r):
    def element(row, position):
        return r.values[r.offsets[row + 1] - 1 - position]

    if r.capacity == 0 or r.num_rows == 0:  # JAX cannot trace an index into an empty array.
        return r
    return Ragged.tabulate(element, r.lengths, capacity=r.capacity)


def appended(r):
    both = ragged.concat([r, 2 * r]).sum()
    return both[: len(r)] + both[len(r) :]


TABLE = {
    **{name: Operation(getattr(Ragged, name), f) for name, f in REDUCTIONS.items()},
    "any": Operation(lambda r: (r > 1).any(), lambda x: (x > 1).any(0), False),
    "all": Operation(lambda r: (r > -1).all(), lambda x: (x > -1).all(0), False),
    "argmax": Operation(Ragged.argmax, or_fill(lambda x: x.argmax(0), -1), False),
    "argmin": Operation(Ragged.argmin, or_fill(lambda x: x.argmin(0), -1), False),
    "mean": Operation(Ragged.mean, or_fill(lambda x: x.mean(0), np.nan)),
    "var": Operation(lambda r: r.var(ddof=1, fill=7), or_fill(lambda x: x.var(0, ddof=1), 7, 2)),
    "std": Operation(Ragged.std, or_fill(lambda x: x.std(0), np.nan)),
    "max with initial": Operation(lambda r: r.max(initial=0.3), lambda x: x.max(0, initial=0.3)),
    "mean with where": Operation(
        lambda r: r.mean(where=r > 0.2, fill=0),
        lambda x: x.sum(0, where=x > 0.2) / np.maximum((x > 0.2).sum(0), 1),
    ),
    "sum with where": Operation(lambda r: r.sum(where=r > 0.2), lambda x: x.sum(0, where=x > 0.2)),
    "prod with where": Operation(
        lambda r: r.prod(where=r > 0.2), lambda x: x.prod(0, where=x > 0.2)
    ),
    "min with where": Operation(
        lambda r: r.min(where=r > -0.7, initial=3), lambda x: x.min(0, where=x > -0.7, initial=3)
    ),
    "logsumexp of features": Operation(
        lambda r: (r[..., None] * jnp.array([1.0, -2.0], r.dtype)).logsumexp(axis=-1),
        lambda x: np.logaddexp(x, -2 * x),
    ),
    "softmax": Operation(Ragged.softmax, lambda x: np.exp(log_softmax(x))),
    "log_softmax": Operation(Ragged.log_softmax, log_softmax),
    "softmax with where": Operation(
        lambda r: r.softmax(where=r > 0.2), lambda x: np.exp(log_softmax(x, x > 0.2))
    ),
    **{f"cum{name}": scan_operation(name, False, False) for name in REDUCTIONS},
    **{f"cum{name} reverse exclusive": scan_operation(name, True, True) for name in REDUCTIONS},
    "operators": Operation(
        lambda r: (2 * r - r**3) / (1 + abs(-r)) - r.sum(keepdims=True),
        lambda x: (2 * x - x**3) / (1 + abs(x)) - x.sum(0),
    ),
    "where": Operation(
        lambda r: ragged.where(r > 0.2, r * r, -1), lambda x: np.where(x > 0.2, x * x, -1)
    ),
    "matmul": Operation(
        lambda r: r[..., None] @ jnp.array([[1.0, -2.0]], r.dtype), lambda x: x[..., None] * [1, -2]
    ),
    "broadcast": Operation(lambda r: r.broadcast(r.sum()), lambda x: 0 * x + x.sum(0)),
    "map": Operation(
        lambda r: r.map(lambda x, y, s: jnp.log(x + 9) * y + s, r * r, r.sum()),
        lambda x: np.log(x + 9) * x * x + x.sum(0),
    ),
    "zip": Operation(lambda r: ragged.zip(a=r, b=-r).cumsum()["b"], lambda x: -x.cumsum(0)),
    "pick": Operation(
        lambda r: r.pick(r.lengths // 2, fill=5), or_fill(lambda x: x[len(x) // 2], 5)
    ),
    "concat rows": Operation(appended, lambda x: 3 * x.sum(0)),
    "concat with a scalar and an array": Operation(
        lambda r: ragged.concat([2, r, r.sum()[:, None]], axis=1),
        lambda x: np.concatenate([np.full((1, *x.shape[1:]), 2), x, x.sum(0, keepdims=True)]),
    ),
    "to_padded on the left": Operation(
        lambda r: r.to_padded(3, fill=2, truncate=True, side="left")[0],
        lambda x: np.concatenate([np.full((3, *x.shape[1:]), 2), x[:3]])[-3:],
    ),
    "map with a key": Operation(
        lambda r: r.map(
            lambda x, key: jnp.where(jax.random.uniform(key) < 1, x, 0), key=jax.random.key(0)
        ),
        np.copy,
    ),
    "concat row by row": Operation(
        lambda r: ragged.concat([r, -r, r], axis=1), lambda x: np.concatenate([x, -x, x])
    ),
    "positions": Operation(
        lambda r: r.with_values(r.positions), lambda x: np.arange(len(x)), False
    ),
    "astype": Operation(lambda r: r.astype("int32"), np.trunc, False),
    "with_capacity": Operation(
        lambda r: r.with_capacity(r.capacity + 9).with_capacity(r.capacity), np.copy
    ),
    "from_lengths": Operation(
        lambda r: Ragged.from_lengths(r.values, r.lengths, capacity=r.capacity), np.copy
    ),
    "from_offsets": Operation(
        lambda r: Ragged.from_offsets(r.values, r.offsets, capacity=r.capacity + 1), np.copy
    ),
    "from_row_ids": Operation(
        lambda r: Ragged.from_row_ids(backwards(r.values), r.row_ids[::-1], r.num_rows),
        lambda x: x[::-1],
    ),
    "from_padded": Operation(
        lambda r: Ragged.from_padded(
            r.to_padded(r.capacity, fill=jnp.nan)[0], r.lengths, capacity=r.capacity
        ),
        np.copy,
    ),
    "from_padded with a mask": Operation(odd_positions, lambda x: x[1::2]),
    "tabulate": Operation(reversed_by_tabulate, lambda x: x[::-1]),
    "stack": Operation(lambda r: ragged.unstack(ragged.stack([-r, r]))[1], np.copy),
}
