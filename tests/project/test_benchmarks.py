"""Each benchmark runs, and its contenders agree. No time is asserted."""

import importlib

import jax
import pytest

from benchmarks.__main__ import SUITES, line, medians
from benchmarks.timing import Race, Result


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
