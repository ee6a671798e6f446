"""Reductions for data that has a segment id per entry, and is not a `Ragged`.

The `segment_*` functions follow the names and the arguments of `jax.ops`.
"""

from ._segments.reduce import (
    segment_logsumexp,
    segment_max,
    segment_mean,
    segment_min,
    segment_prod,
    segment_reduce,
    segment_softmax,
    segment_sum,
)
from ._segments.scatter import scatter_reduce

__all__ = [
    "scatter_reduce",
    "segment_logsumexp",
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_prod",
    "segment_reduce",
    "segment_softmax",
    "segment_sum",
]
