"""Each model's value and gradient as one hand-fused Numba loop, which reads its data once.

The arguments are the leaves of the parameters and of the elements, and then the offsets.
"""

from typing import Any

import numba
import numpy as np
from numba import prange

Array = np.ndarray
_fused = numba.njit(parallel=True, fastmath=True, error_model="numpy")
_PARTS = 16  # Of the rows, for the threads to share. Each has its own totals.
_ZERO, _ONE, _TWO = np.float32([0, 1, 2])


@_fused
def multinomial(p: Array, count: Array, x: Array, offsets: Array) -> Any:
    rows, totals = len(offsets) - 1, np.zeros((_PARTS, 16))
    position, inverse, height, slope = p[0], _ONE / p[1], p[2], p[3]
    for part in prange(_PARTS):
        weights = np.empty(128, np.float32)
        for row in range(rows * part // _PARTS, rows * (part + 1) // _PARTS):
            xs, counts = x[offsets[row] : offsets[row + 1]], count[offsets[row] : offsets[row + 1]]
            peak, total, entries, value = np.float32(-1e30), _ZERO, _ZERO, _ZERO
            for i in range(len(xs)):
                z = (xs[i] - position) * inverse
                weights[i] = height / (_ONE + z * z) - slope * xs[i]
                peak = max(peak, weights[i])
                entries += counts[i]
                value += counts[i] * weights[i]
            for i in range(len(xs)):
                weights[i] = np.exp(weights[i] - peak)
                total += weights[i]
            a, b, c, d = _ZERO, _ZERO, _ZERO, _ZERO
            for i in range(len(xs)):
                z, excess = (xs[i] - position) * inverse, entries / total * weights[i] - counts[i]
                bump = _ONE / (_ONE + z * z)
                shift = excess * _TWO * height * bump * bump * z * inverse
                a, b, c, d = a + shift, b + shift * z, c + excess * bump, d - excess * xs[i]
            for k, term in enumerate((entries * (peak + np.log(total)) - value, a, b, c, d)):
                totals[part, k] += term
    means = totals.sum(axis=0) / rows
    return means[0], means[1:5]


@_fused
def poisson(rates: Array, count: Array, x: Array, offsets: Array) -> Any:
    value, gradient = 0.0, np.empty_like(rates)
    for row in prange(len(rates)):
        logs, entries, exposure = _ZERO, _ZERO, _ZERO
        for i in range(np.uint32(offsets[row]), np.uint32(offsets[row + 1])):
            logs += count[i] * np.log(rates[row] * x[i])
            entries += count[i]
            exposure += x[i]
        value += logs - rates[row] * exposure
        gradient[row] = entries / rates[row] - exposure
    return value, gradient


@_fused
def logit(beta: Array, x: Array, offsets: Array, chosen: Array) -> Any:
    rows, totals = len(chosen), np.zeros((_PARTS, 16))
    for part in prange(_PARTS):
        weights = np.empty(8, np.float32)
        for row in range(rows * part // _PARTS, rows * (part + 1) // _PARTS):
            xs, peak, total = x[offsets[row] : offsets[row + 1]], np.float32(-1e30), _ZERO
            for i in range(len(xs)):
                utility = _ZERO
                for k in range(4):
                    utility += xs[i, k] * beta[k]
                weights[i], peak = utility, max(peak, utility)
            picked = weights[chosen[row]]
            for i in range(len(xs)):
                weights[i] = np.exp(weights[i] - peak)
                total += weights[i]
            totals[part, 4] += picked - peak - np.log(total)
            for k in range(4):
                mean = _ZERO
                for i in range(len(xs)):
                    mean += weights[i] * xs[i, k]
                totals[part, k] += xs[chosen[row], k] - mean / total
    sums = totals.sum(axis=0)
    return sums[4], sums[:4]


_BLOCK = 256  # Elements that stay in the cache between the two matrix products.


@_fused
def mixture(means: Array, factors: Array, z: Array, offsets: Array) -> Any:
    value, d_means, d_factors = 0.0, np.zeros_like(means), np.zeros_like(factors)
    ones = np.ones(_BLOCK, np.float32)
    for row in prange(len(means)):
        for start in range(offsets[row], offsets[row + 1], _BLOCK):
            block = z[start : min(start + _BLOCK, offsets[row + 1])]
            draws = factors[row] @ block.T
            for k in range(len(draws)):
                for i in range(len(block)):
                    draws[k, i] += means[row, k]
            value += np.dot(draws.ravel(), draws.ravel())
            d_means[row] += _TWO * (draws @ ones[: len(block)])
            d_factors[row] += _TWO * (draws @ block)
    return value, (d_means, d_factors)


@_fused
def experts(matrices: Array, x: Array, offsets: Array) -> Any:
    value, gradient = 0.0, np.zeros_like(matrices)
    for row in prange(len(matrices)):
        for start in range(offsets[row], offsets[row + 1], _BLOCK):
            block = x[start : min(start + _BLOCK, offsets[row + 1])]
            y = block @ matrices[row]
            value += np.dot(y.ravel(), y.ravel())
            gradient[row] += _TWO * (block.T @ y)
    return value, gradient


@_fused
def shuffled_sums(x: Array, ids: Array, segments: int) -> Any:
    halves, gradient = np.zeros((2, segments), np.float32), np.empty_like(x)
    for half in prange(2):
        for i in range(len(x) * half // 2, len(x) * (half + 1) // 2):
            halves[half, np.uint32(ids[i])] += x[i]
    sums = halves[0] + halves[1]
    for i in prange(len(x)):
        gradient[i] = _TWO * sums[np.uint32(ids[i])]
    return np.dot(sums, sums), gradient
