"""Writes results into the manual: one table per suite, and the headline table of whole models."""

import itertools
import re
from pathlib import Path

from .timing import Result

# For each model, its race against the best plain JAX and its race against equal rows.
Headline = dict[str, tuple[Result, Result]]

HEADER = (
    "| Operation | Data | Best peer | Peer | ragged | Ratio | Goal |\n|---|---|---|--:|--:|--:|--:|"
)


def _rounded(x: float, digits: int) -> str:
    return f"{float(f'{x:.{digits}g}'):g}"


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _goal(result: Result) -> str:
    if result.goal is None:
        return ""
    return f"{round(result.goal, 2):g}" + (", missed" if result.ratio < result.goal else "")


def line(result: Result) -> str:
    costs = [f"{_rounded(x, 3)} {result.unit}" for x in (result.theirs, result.ours)]
    ratio = _rounded(result.ratio, 2)
    return _row(result.operation, result.data, result.peer, *costs, ratio, _goal(result))


def headline_of(results: list[Result]) -> Headline:
    """The whole models at their first size."""
    models: Headline = {}
    for plain, dense in itertools.pairwise(results):
        if dense.peer == "equal rows" and plain.peer in ("padded", "segment ops"):
            size = re.search(r", \d+ dimensions", plain.data)
            name = plain.operation[0].upper() + plain.operation[1:] + (size[0] if size else "")
            models.setdefault(name, (plain, dense))
    return models


def headline_table(models: Headline, with_details: bool) -> str:
    """The details are our time and the goals."""
    titles = ["Model", "Data", "Against the best plain JAX", "Against equal rows"]
    titles += ["Our time", "Goal, plain JAX", "Goal, equal rows"] if with_details else []
    rows = [_row(*titles), "|---|---|" + "--:|" * (len(titles) - 2)]
    for name, (plain, dense) in models.items():
        cells = [name, re.sub(r", \d+ dimensions", "", plain.data)]
        cells += [f"{_rounded(plain.ratio, 2)} ({plain.peer})", _rounded(dense.ratio, 2)]
        if with_details:
            cells += [f"{_rounded(plain.ours, 3)} ms", _goal(plain), _goal(dense)]
        rows.append(_row(*cells))
    return "\n".join(rows)


def section(docstring: str, method: str, results: list[Result]) -> str:
    title, _, introduction = docstring.strip().partition("\n\n")
    table = "\n".join([HEADER, *map(line, results)])
    return "\n\n".join(filter(None, [f"## {title.rstrip('.')}", introduction, table, method]))


def replace_part(page: Path, name: str, text: str) -> None:
    """Rewrites what lies between the page's two comments that carry this name."""
    start, end, old = f"<!-- start {name} -->", f"<!-- end {name} -->", page.read_text()
    if start not in old or end not in old:
        raise ValueError(f"{page} has no place for {name}. Add the lines {start} and {end}.")
    before, after = old.partition(start)[0], old.partition(end)[2]
    page.write_text(f"{before}{start}\n\n{text}\n\n{end}{after}")
