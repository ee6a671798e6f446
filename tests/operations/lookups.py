"""Operations that read a second `Ragged` with its own lengths, and options of the scans."""

import jax.numpy as jnp
import numpy as np

import ragged

from . import Operation
from .rows import any_lengths, inside


def picked(r):
    tail = r[:, 1:]
    return r.pick(tail.with_values(tail.positions // 2 * 3 - 1), fill=r.sum())


def picked_row(x):
    wanted = np.arange(len(x[1:])) // 2 * 3 - 1
    return np.reshape([x[i] if 0 <= i < len(x) else x.sum(0) for i in wanted], x[1:].shape)


def interpolated(r):
    tail = r[:, 1:]
    return ragged.interp(3 * tail + 2.1, r.with_values(r.positions), r)


def with_tail(row, mask, other):
    return row * inside(other[1], other[0]).sum(0, keepdims=True) + other[0][-1:]


TABLE = {
    "pick with Ragged positions": Operation(picked, picked_row),
    "interp": Operation(
        interpolated,
        lambda x: np.interp(3 * x[1:] + 2.1, np.arange(len(x)), x) if len(x) else x,
        takes_features=False,
    ),
    "transform_rows with whole": Operation(
        lambda r: r[:, :2].transform_rows(with_tail, ragged.whole(r[:, 1:]), plan=any_lengths(r)),
        lambda x: x[:2] * x[1:].sum(0) + x[1:][-1:].sum(0),
    ),
    "diff with prepend, and cumsum with where": Operation(
        lambda r: r.diff(prepend=r.sum()).cumsum(where=r.map(jnp.cos) > 0.6),
        lambda x: np.where(np.cos(x) > 0.6, np.diff(x, axis=0, prepend=x.sum(0)[None]), 0).cumsum(
            0
        ),
    ),
}
