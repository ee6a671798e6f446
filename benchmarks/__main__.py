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

from . import chart, manual, suites
from .timing import Race, Result

_FIRST = ["whole_models", "models", "core"]
ROOT = Path(__file__).parents[1]
SUITES = _FIRST + [m.name for m in pkgutil.iter_modules(suites.__path__) if m.name not in _FIRST]


def hardware() -> str:
    device = jax.devices()[0]
    if device.platform != "cpu":
        return device.device_kind
    info = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    return f"{models[0]}, {len(models)} cores" if models else platform.machine()


def medians(runs: list[Iterable[Result]]) -> Iterator[Result]:
    """Each line from the run in which its ratio is the median. The runs come one after another."""
    for results in zip(*map(list, runs[:-1]), runs[-1], strict=True):
        yield sorted(results, key=lambda result: result.ratio)[(len(runs) - 1) // 2]


def write(root: Path, name: str, docstring: str, method: str, results: list[Result]) -> None:
    """Each line goes on one page of the manual. The README repeats the headline."""
    if name == "whole_models":
        models = manual.headline_of(results)
        chart.draw(models, root / "docs/speed.png")
        for page, with_details in [("docs/performance.md", True), ("README.md", False)]:
            table = manual.headline_table(models, with_details)
            manual.replace_part(root / page, "headline", f"{table}\n\n{method}")
        results = [x for x in results if not any(x in pair for pair in models.values())]
    text = manual.section(docstring, method, results)
    manual.replace_part(root / "docs/benchmarks.md", name, text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"any of {', '.join(SUITES)}")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies each size of data")
    parser.add_argument("--seconds", type=float, default=1.0, help="time for each line")
    parser.add_argument("--runs", type=int, default=1, help="reports the median of this many")
    parser.add_argument("--only", default="", help='a pattern for "operation, data"')
    parser.add_argument("--write", action="store_true", help="puts the results in the manual")
    args = parser.parse_args()
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"no suite named {', '.join(sorted(unknown))}: choose from {SUITES}")
    if args.runs < 1:
        parser.error(f"--runs must be at least 1, but it is {args.runs}")
    if args.write and (args.only or args.scale != 1 or args.seconds < 1):
        parser.error("--write needs whole tables at full size: drop --only, --scale and --seconds")

    race = Race(args.scale, args.seconds, args.only)
    runs = "One run" if args.runs == 1 else f"The median of {args.runs} runs"
    method = (
        f"{runs} on {hardware()}, with JAX {jax.__version__} and the {ragged.backend()} backend."
    )
    print(method)
    for name in args.suites or SUITES:
        suite = importlib.import_module(f"{suites.__name__}.{name}")
        print(f"\n### {suite.__doc__.splitlines()[0].rstrip('.')}\n\n{manual.HEADER}")
        results = []
        for result in medians([suite.run(race) for _ in range(args.runs)]):
            if not math.isnan(result.ours):
                print(manual.line(result), flush=True)
                results.append(result)
        if args.write:
            write(ROOT, name, suite.__doc__, method, results)
        jax.clear_caches()


if __name__ == "__main__":
    main()
