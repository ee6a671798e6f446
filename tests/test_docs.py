"""The examples in the docstrings, the manual and examples/ run, and print what they say."""

import doctest
import importlib
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import ragged

ROOT = Path(__file__).parents[1]
MODULES = [m.name for m in pkgutil.walk_packages(ragged.__path__, "ragged.")]
PAGES = [
    p for p in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in p.read_text()
]


@pytest.fixture(autouse=True)
def _as_a_user():
    with jax.numpy_dtype_promotion("standard"), jax.enable_x64(False):
        yield


def test_docstrings():
    names = {"jax": jax, "jnp": jnp, "ragged": ragged, "Ragged": ragged.Ragged}
    results = [doctest.testmod(importlib.import_module(m), globs=names) for m in MODULES]
    of_class = doctest.DocTestParser().get_doctest(ragged.Ragged.__doc__, names, "Ragged", None, 0)
    results.append(doctest.DocTestRunner().run(of_class))
    assert sum(r.failed for r in results) == 0
    assert sum(r.attempted for r in results) > 40


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_manual(page, capsys):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    exec(compile(code, page, "exec"), {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # (.*)", code)


def run(script, *args, cwd):
    command = [sys.executable, ROOT / script, *args]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_demo(tmp_path):
    assert "position" in run("examples/histograms.py", "--histograms=300", cwd=tmp_path)
    assert (tmp_path / "histograms.png").stat().st_size > 0


def test_benchmark(tmp_path):
    table = run("benchmarks/run.py", "--size=500", "--rounds=1", "--shapes=hist", cwd=tmp_path)
    assert "| hist | cumsum |" in table
