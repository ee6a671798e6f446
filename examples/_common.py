"""What the examples share: their command line, their figures and two stopwatches."""

import argparse
import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure


def make_parser(description: str | None) -> argparse.ArgumentParser:
    """A parser with the option `--plot`, whose default is named after the script."""
    parser = argparse.ArgumentParser(description=description)
    default = f"{Path(sys.argv[0]).stem}.png"
    parser.add_argument("--plot", default=default, help="where to save the plot")
    return parser


@contextlib.contextmanager
def figure(path: str, size: tuple[float, float] = (7, 3.5), **grid: Any) -> Iterator[Any]:
    """Yields the axes of a new figure, and then saves it. `grid` goes to `Figure.subplots`."""
    drawing = Figure(figsize=size, layout="constrained")
    yield drawing.subplots(**grid)
    drawing.savefig(path, dpi=100)
    print(f"Saved {path}")


def run_ms(function: Callable[..., Any], *args: Any, repeats: int = 3) -> float:
    """The median time of a call. The first call may compile, so it is not counted."""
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
