"""The scripts in examples/ that docs/rows.md lists. Each checks its own answers."""

import pytest

from ..harness import run_script


@pytest.mark.parametrize(
    ("name", "arguments", "says", "plots"),
    [
        ("constant_groups", ["--groups=20"], "trivial program", False),
        ("custom_scatter", ["--updates=1000"], "scatter_reduce", False),
        ("mixture_sampling", ["--draws=30", "--components=6"], "gradients are right", True),
        ("mixture_fitting", ["--points=3000", "--components=3"], "of the true one", True),
        ("phase_unwrapping", ["--samples=3000"], "Hessian", True),
        ("binned_likelihood", ["--histograms=20"], "slopes", False),
    ],
)
@pytest.mark.slow
def test_runs_at_a_small_size(name, arguments, says, plots, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    assert says in run_script(f"examples/{name}.py", *arguments, cwd=tmp_path)
    assert (tmp_path / f"{name}.png").exists() == plots
