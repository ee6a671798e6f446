"""Seeded rows in the shapes that the benchmarks use."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int

from ragged import Ragged

SHAPES: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "tiny": lambda rng, n: rng.poisson(3, n),
    "hist": lambda rng, n: rng.integers(1, 101, n),
    "long": lambda rng, n: rng.integers(2_000, 18_001, n),
    "skew": lambda rng, n: np.minimum(rng.zipf(1.7, n), 200_000),
}


def draw_lengths(shape: str, size: int) -> Int[np.ndarray, " rows"]:
    """Seeded lengths that add up to `size`. The last row is cut to fit."""
    ends = np.cumsum(SHAPES[shape](np.random.default_rng(0), size))
    return np.diff([0, *ends[ends < size], size])


def lengths_with_mean(
    lengths: Int[np.ndarray, " rows"], mean: int, least: int = 1
) -> Int[np.ndarray, " rows"]:
    """These lengths, some moved by one, so that equal rows of length `mean` hold as much."""
    lengths, most = lengths.copy(), max(mean, lengths.max())
    while excess := lengths.sum() - mean * len(lengths):
        movable = np.flatnonzero(lengths > least if excess > 0 else lengths < most)
        lengths[movable[: abs(excess)]] -= np.sign(excess)
    return lengths


def draw_rows(
    lengths: Int[np.ndarray, " rows"], *features: int, capacity: int | None = None
) -> Float[Ragged, "rows _ ..."]:
    """Seeded float32 between 0.5 and 1.5."""
    values = np.random.default_rng(1).random((lengths.sum(), *features), np.float32)
    return Ragged.from_lengths(values + np.float32(0.5), lengths, capacity=capacity)
