"""Attention, on features that are made from each element."""

import jax.numpy as jnp
import numpy as np

import ragged

from . import Operation


def weights_of(q, k, causal=False, window=None, scale=None):
    """[heads, queries, keys], for one row of each."""
    (n, heads, depth), (m, key_heads, _) = q.shape, k.shape
    left, right = window or (np.inf, np.inf)
    distance = np.arange(m) - (np.arange(n) + m - n)[:, None]
    allowed = (distance >= -left) & (distance <= (0 if causal else right))
    scores = q.swapaxes(0, 1) @ np.repeat(k, heads // key_heads, 1).transpose(1, 2, 0)
    scores = np.where(allowed, scores * (depth**-0.5 if scale is None else scale), -np.inf)
    weights = np.exp(scores - scores.max(2, initial=-1e300, keepdims=True))
    return weights / np.maximum(weights.sum(2, keepdims=True), 1)


def attend(q, k, v, **options):
    values = np.repeat(v, q.shape[1] // k.shape[1], 1).swapaxes(0, 1)
    return (weights_of(q, k, **options) @ values).swapaxes(0, 1)


def heads(xp, x):
    """Two heads of depth 2, on the last two axes."""
    return xp.stack([xp.stack([x, xp.cos(x)], -1), xp.stack([xp.sin(x), -x], -1)], -2)


def ours(r):
    q = r.map(lambda x: heads(jnp, x))
    k = q[:, 1:, :1]
    return ragged.attention(q, k, k * k, window=(5, 1))


def on_row(x):
    q = heads(np, x)
    return attend(q, q[1:, :1], q[1:, :1] ** 2, window=(5, 1))


TABLE = {"attention": Operation(ours, on_row, takes_features=False)}
