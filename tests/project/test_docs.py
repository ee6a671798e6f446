"""The examples in the docstrings, the manual and examples/ run, and print what they say."""

import doctest
import importlib
import pkgutil
import re

import jax
import jax.numpy as jnp
import pytest

import ragged

from ..harness import ROOT, run_script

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
    # A public class names `ragged` as its module, so the search above passes over it.
    for cls in (ragged.Ragged, ragged.BucketPlan, ragged.Bucketed):
        found = doctest.DocTestFinder().find(cls, module=False, globs=names)
        results += map(doctest.DocTestRunner().run, found)
    assert sum(r.failed for r in results) == 0
    assert sum(r.attempted for r in results) > 40


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_manual(page, capsys):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    exec(compile(code, page, "exec"), {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # (.*)", code)


def test_demo(tmp_path):
    assert "position" in run_script("examples/histograms.py", "--histograms=300", cwd=tmp_path)
    assert (tmp_path / "histograms.png").stat().st_size > 0
