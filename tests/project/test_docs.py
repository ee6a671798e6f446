"""The examples in the docstrings, the manual and examples/ run, and print what they say."""

import doctest
import importlib
import inspect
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
WITHOUT_ROWS = {"ragged.backend", "ragged.options"}


def public_objects():
    """Each public function, class, method and property, by name."""
    found = {f"{m.__name__}.{x}": getattr(m, x) for m in (ragged, ragged.ops) for x in m.__all__}
    classes = {name: x for name, x in found.items() if isinstance(x, type)}
    classes["rolling"] = type(ragged.Ragged([], [0]).rolling(1))
    for prefix, cls in classes.items():
        for name in vars(cls):
            if not name.startswith("_") or name in ("__getitem__", "__matmul__"):
                found[f"{prefix}.{name}"] = getattr(cls, name)
    return {name: x for name, x in found.items() if callable(x) or isinstance(x, property)}


PUBLIC = public_objects()


@pytest.fixture(autouse=True)
def _as_a_user():
    with jax.numpy_dtype_promotion("standard"), jax.enable_x64(False):
        yield


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_in_a_docstring(name):
    names = {"jax": jax, "jnp": jnp, "ragged": ragged, "Ragged": ragged.Ragged}
    test = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), names, name, None, 0)
    failed, _ = doctest.DocTestRunner().run(test)
    assert not failed and any(example.want for example in test.examples)


def test_the_examples_in_private_docstrings():
    names = {"jax": jax, "jnp": jnp, "ragged": ragged, "Ragged": ragged.Ragged}
    public = {inspect.getdoc(value) for value in PUBLIC.values()}
    for module in map(importlib.import_module, MODULES):
        for test in doctest.DocTestFinder().find(module, globs=names):
            if inspect.cleandoc(test.docstring) not in public:
                assert not doctest.DocTestRunner().run(test).failed


@pytest.mark.parametrize("name", [k for k, v in PUBLIC.items() if inspect.isroutine(v)])
def test_a_docstring_gives_each_argument_the_result_and_the_empty_case(name):
    text = inspect.getdoc(PUBLIC[name])
    arguments = set(inspect.signature(PUBLIC[name]).parameters) - {"self"}
    section = re.search(r"^Args:\n((?: .*\n|\n)+)", text, re.M)
    assert set(re.findall(r"^    \**(\w+):", section[1] if section else "", re.M)) == arguments
    assert re.search(r"^(Returns|Yields):", text, re.M)
    assert "empty" in text.lower() or name in WITHOUT_ROWS


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_manual(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Some pages save a file.
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    exec(compile(code, page, "exec"), {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # (.*)", code)


def test_demo(tmp_path):
    assert "position" in run_script("examples/histograms.py", "--histograms=300", cwd=tmp_path)
    assert (tmp_path / "histograms.png").stat().st_size > 0
