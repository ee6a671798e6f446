"""Each benchmark runs, and its contenders agree. No time is asserted."""

import importlib
import re
import shutil

import jax
import pytest

from benchmarks.__main__ import SUITES, medians, write
from benchmarks.manual import line
from benchmarks.timing import Race, Result

from ..harness import ROOT


@pytest.mark.sweep
@pytest.mark.parametrize("name", SUITES)
def test_suite_runs_at_a_small_size(name):
    suite = importlib.import_module(f"benchmarks.suites.{name}")
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        lines = [line(result) for result in suite.run(Race(scale=0.001, seconds=0))]
    assert lines and all(text.count("|") == 8 for text in lines)


def test_a_race_refuses_a_peer_with_another_answer():
    with pytest.raises(AssertionError, match="liar disagrees on sum"):
        Race(seconds=0)("sum", "two", lambda: 2.0, {"honest": lambda: 2.0, "liar": lambda: 2.1})


def test_each_line_comes_from_the_run_with_its_median_ratio():
    def run(*ratios):
        return (Result(f"line {i}", "", "", ratio, 1) for i, ratio in enumerate(ratios))

    found = medians([run(1, 9), run(5, 7), run(2, 3)])
    assert [(r.operation, r.ratio) for r in found] == [("line 0", 2), ("line 1", 7)]


def test_the_manual_has_one_table_per_suite():
    found = re.findall(r"<!-- start (\w+) -->\s+## ", (ROOT / "docs/benchmarks.md").read_text())
    assert found == SUITES


def test_writing_puts_each_line_on_one_page_and_keeps_the_rest(tmp_path):
    (tmp_path / "docs").mkdir()
    pages = ["README.md", "docs/performance.md", "docs/benchmarks.md"]
    for page in pages:
        shutil.copy(ROOT / page, tmp_path / page)
    results = [
        Result("toy", data, peer, theirs, 1, goal=8)
        for data, peer, theirs in [
            ("few rows", "padded", 7.7),
            ("few rows", "equal rows", 9.9),
            ("many rows", "padded", 5.5),
            ("many rows", "equal rows", 6.6),
        ]
    ]
    write(tmp_path, "whole_models", "A title.\n\nSome words.", "On a toy.", results)
    readme, short, full = ((tmp_path / page).read_text() for page in pages)
    assert "| Toy | few rows | 7.7 (padded) | 9.9 |\n" in readme
    assert "| Toy | few rows | 7.7 (padded) | 9.9 | 1 ms | 8, missed | 8 |" in short
    assert "## A title\n\nSome words." in full and line(results[2]) in full
    assert "few rows" not in full and "many rows" not in short and "Multinomial" not in short
    old = (ROOT / pages[2]).read_text()
    assert full.endswith(old[old.index("<!-- end whole_models -->") :])
    assert (tmp_path / "docs/speed.png").stat().st_size > 0
