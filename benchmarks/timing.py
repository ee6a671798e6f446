"""Test data and a fair stopwatch."""

import platform
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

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


def median_seconds(contenders: dict[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """Takes the contenders in turn, so that a noisy moment falls on all of them.

    Each timed call follows an untimed one. Otherwise it would pay for the cache lines and
    the memory that the previous contender gave back.
    """
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            jax.block_until_ready(run())
            start = time.perf_counter()
            jax.block_until_ready(run())
            times[name].append(time.perf_counter() - start)
    return {name: float(np.median(seconds)) for name, seconds in times.items()}


def hardware() -> str:
    device = jax.devices()[0]
    if device.platform != "cpu":
        return device.device_kind
    info = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    return f"{models[0]}, {len(models)} cores" if models else platform.machine()
