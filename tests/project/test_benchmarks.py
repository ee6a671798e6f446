"""Each benchmark runs, and its contenders agree. No time is asserted."""

import importlib

import jax
import pytest

from benchmarks.__main__ import SUITES, line
from benchmarks.timing import Race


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
