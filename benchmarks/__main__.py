"""Times ragged beside its peers, and prints Markdown tables."""

import argparse
import importlib
import math
import pkgutil
import platform
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import jax

import ragged

from . import chart, suites
from .timing import Race, Result

_FIRST = ["whole_models", "models", "core"]
SUITES = _FIRST + [m.name for m in pkgutil.iter_modules(suites.__path__) if m.name not in _FIRST]


def hardware() -> str:
    device = jax.devices()[0]
    if device.platform != "cpu":
        return device.device_kind
    info = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    return f"{models[0]}, {len(models)} cores" if models else platform.machine()


def line(result: Result) -> str:
    goal = "" if result.goal is None else f"{round(result.goal, 2):g}"
    missed = result.goal is not None and result.ratio < result.goal
    cells = [result.operation, result.data, result.peer]
    cells += [f"{float(f'{x:.3g}'):g} {result.unit}" for x in (result.theirs, result.ours)]
    cells += [f"{float(f'{result.ratio:.2g}'):g}", goal + (", missed" if missed else "")]
    return f"| {' | '.join(cells)} |"


def medians(runs: list[Iterable[Result]]) -> Iterator[Result]:
    """Each line from the run in which its ratio is the median. The runs come one after another."""
    for results in zip(*map(list, runs[:-1]), runs[-1], strict=True):
        yield sorted(results, key=lambda result: result.ratio)[(len(runs) - 1) // 2]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"any of {', '.join(SUITES)}")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies each size of data")
    parser.add_argument("--seconds", type=float, default=1.0, help="time for each line")
    parser.add_argument("--runs", type=int, default=1, help="reports the median of this many")
    parser.add_argument("--only", default="", help='a pattern for "operation, data"')
    parser.add_argument("--chart", metavar="PATH", help="where to draw the whole models")
    args = parser.parse_args()
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"no suite named {', '.join(sorted(unknown))}: choose from {SUITES}")
    if args.runs < 1:
        parser.error(f"--runs must be at least 1, but it is {args.runs}")

    race = Race(args.scale, args.seconds, args.only)
    print(title := f"{hardware()}; JAX {jax.__version__}; {ragged.backend()} backend")
    for name in args.suites or SUITES:
        suite = importlib.import_module(f"{suites.__name__}.{name}")
        print(f"\n### {suite.__doc__.splitlines()[0].rstrip('.')}\n")
        print("| Operation | Data | Best peer | Peer | ragged | Ratio | Goal |")
        print("|---|---|---|--:|--:|--:|--:|")
        results = []
        for result in medians([suite.run(race) for _ in range(args.runs)]):
            if not math.isnan(result.ours):
                print(line(result), flush=True)
                results.append(result)
        if args.chart and name == "whole_models":
            chart.draw(results, title, args.chart)
        jax.clear_caches()


if __name__ == "__main__":
    main()
