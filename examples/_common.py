"""Stopwatches for the examples."""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def run_ms(function: Callable[..., Any], *args: Any, repeats: int = 3) -> float:
    """The median time of a call, after one that may compile."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        jax.block_until_ready(function(*args))
        times.append(time.perf_counter() - start)
    return 1e3 * float(np.median(times[1:]))


def compile_ms(function: Callable[..., Any], *args: Any) -> tuple[Callable[..., Any], float]:
    """The compiled function, and the time to trace, lower and compile it."""
    start = time.perf_counter()
    compiled = jax.jit(function).lower(*args).compile()
    return compiled, 1e3 * (time.perf_counter() - start)
