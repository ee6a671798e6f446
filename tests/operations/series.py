"""Lags, windows, ranks and discounted sums."""

import numpy as np
import scipy.stats

from . import Operation


def each_window(reduce, size):
    return lambda x: np.reshape(
        [reduce(x[max(0, i + 1 - size) : i + 1], axis=0) for i in range(len(x))], x.shape
    )


def spread_by_time(r):
    times = r.with_values(r.positions // 2)
    return r.rolling(2, by=times, where=r > -1).var(fill=0)


def row_spread_by_time(x):
    def spread(i):
        window = x[max(0, i // 2 * 2 - 2) : i + 1]
        return np.ma.masked_array(window, window <= -1).var(axis=0, keepdims=True).filled(0)

    return np.reshape([spread(i) for i in range(len(x))], x.shape)


def row_lags(x):
    out = np.full_like(x, 2)
    for i in range(1, len(x)):
        out[i] = np.where(x[i - 1] > 0, x[i - 1], out[i - 1])
    return out


def row_discounted(x):
    out = x.copy()
    for i in range(1, len(x)):
        out[i] += x[i] / 2 * out[i - 1]
    return out


TABLE = {
    "rolling max and mean": Operation(
        lambda r: r.rolling(3).max() + r.rolling(4).mean(),
        lambda x: each_window(np.max, 3)(x) + each_window(np.mean, 4)(x),
    ),
    "rolling var by time": Operation(spread_by_time, row_spread_by_time),
    "shift and fill_forward": Operation(
        lambda r: r.fill_forward(where=r > 0, fill=2).shift(fill=2), row_lags
    ),
    "discounted_cumsum": Operation(lambda r: r.discounted_cumsum(r / 2), row_discounted),
    "rank": Operation(
        lambda r: r.rank(), lambda x: scipy.stats.rankdata(x, axis=0), differentiable=False
    ),
}
