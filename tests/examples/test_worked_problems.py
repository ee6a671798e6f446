"""The scripts in examples/ that check their own answers."""

import pytest

from ..harness import run_script


@pytest.mark.parametrize(
    ("name", "arguments", "says"),
    [
        ("constant_groups", ["--groups=20"], "trivial program"),
        ("custom_scatter", ["--updates=1000"], "scatter_reduce"),
        ("mixture_sampling", ["--draws=30", "--components=6"], "gradients are right"),
        ("mixture_fitting", ["--points=3000", "--components=3"], "of the true one"),
        ("phase_unwrapping", ["--samples=3000"], "Hessian"),
        ("binned_likelihood", ["--histograms=20"], "slopes"),
    ],
)
@pytest.mark.slow
def test_runs_at_a_small_size(name, arguments, says, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    assert says in run_script(f"examples/{name}.py", *arguments, cwd=tmp_path)
    assert (tmp_path / f"{name}.png").stat().st_size > 0
