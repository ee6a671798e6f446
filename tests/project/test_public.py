"""The public surface. Programs depend on it, so public.txt may only grow."""

import ast
import inspect
import json
import re
import subprocess
import sys
import typing
from pathlib import Path

import equinox as eqx
import jaxtyping
import pytest

import ragged

from ..conftest import CHECKS_TYPES
from ..harness import ROOT


def describe(name, value):
    if not callable(value):
        return name
    signature = inspect.signature(value)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return f"{name}{signature.replace(parameters=bare, return_annotation=signature.empty)}"


def members(name, cls):
    inherited = {*dir(eqx.Module), *(dir(tuple) if issubclass(cls, tuple) else ())}
    for member in sorted({*dir(cls), *cls.__annotations__} - inherited):
        if not member.startswith("_"):
            yield describe(f"{name}.{member}", getattr(cls, member, None))


def surface():
    for prefix, module in (("ragged", ragged), ("ragged.ops", ragged.ops)):
        for name in module.__all__:
            value = getattr(module, name)
            yield describe(f"{prefix}.{name}", value)
            if isinstance(value, type):
                yield from members(f"{prefix}.{name}", value)
    # Its class has no public name, but its methods are public.
    yield from members("rolling", type(ragged.Ragged([], [0]).rolling(1)))


def extends(new, old):
    return new == old or new.startswith(old.removesuffix(")") + ", ")


def test_names_and_signatures_are_pinned():
    """A function that gains arguments gains a line, which must extend the line before it."""
    latest = {}
    for line in (ROOT / "tests/public.txt").read_text().splitlines():
        name = line.partition("(")[0]
        # Arguments that follow `*args` are keywords, as after a bare `*`.
        extended = line.replace("*args,", "*,") if "*args" not in latest.get(name, "") else line
        assert name not in latest or extends(extended, latest[name])
        latest[name] = line
    assert list(surface()) == list(latest.values())


def test_nothing_else_is_public():
    for module in (ragged, ragged.ops):
        names = {name for name in dir(module) if not name.startswith("_")}
        assert names - {"jaxtyping"} == set(module.__all__)  # Checking the types imports that.


def test_type_hints_can_be_read():
    values = [getattr(m, name) for m in (ragged, ragged.ops) for name in m.__all__]
    members = [x for cls in values if isinstance(cls, type) for x in vars(cls).values()]
    functions = [getattr(x, "fget", getattr(x, "__func__", x)) for x in values + members]
    ours = [
        f
        for f in functions
        if callable(f) and (getattr(f, "__module__", "") or "").startswith("ragged")
    ]
    hints = {f: typing.get_type_hints(f) for f in ours}
    assert hints[ragged.Ragged.cumsum]["axis"] is int and "values" in hints[ragged.Ragged]
    assert isinstance(ragged.Ragged([], [0]), hints[ragged.concat]["return"])
    assert len(hints) > 120


@pytest.mark.skipif(not CHECKS_TYPES, reason="This run does not check annotations.")
def test_the_suite_checks_annotations():
    with pytest.raises(jaxtyping.TypeCheckError, match="parameter 'axis'"):
        ragged.Ragged([], [0]).cumsum("1")


def test_the_functions_of_ops_are_plain():
    for name in ragged.ops.__all__:
        function = inspect.unwrap(getattr(ragged.ops, name))
        (source,) = ast.parse(inspect.getsource(function)).body
        assert function.__code__.co_name == name
        assert inspect.getdoc(function) == ast.get_docstring(source)


def test_the_reference_lists_exactly_the_public_names():
    listed = re.findall(r"^::: ragged\.(?!_)(\S+)", (ROOT / "docs/reference.md").read_text(), re.M)
    assert sorted(listed) == sorted(ragged.__all__)


def test_import_loads_no_optional_library():
    code = "import sys, ragged; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "jax" in loaded
    assert not {"pyarrow", "awkward", "scipy", "pandas", "polars", "matplotlib"} & set(loaded)


USER = """
from typing import assert_type
import jax
import jax.numpy as jnp
import ragged
from jaxtyping import Float
from ragged import Ragged

def leading(r: Float[Ragged, "rows _"]) -> jax.Array:
    return r.filter(r > 0).sort(descending=True).cumsum().first(fill=0)

r = Ragged.from_lengths(jnp.ones(3), [2, 1])
assert_type((2 * r).map(jnp.exp).softmax().top_k(2).with_capacity(9), Ragged)
assert_type(r[:, 1:][r > 0].flip(), Ragged)
assert_type(ragged.concat([r, -r]).combinations(2)[0].num_rows, int)
for per_row in r.sum(), r.max(initial=0), r.var(1, ddof=1), r.any(axis=None), r.quantile(0.5):
    assert_type(per_row, jax.Array)
for array in r[0], r[0, 1:], r[:, -1], r[:, 0, 1], r.last(), r.flatten(), r.to_padded()[0]:
    assert_type(array, jax.Array)
for array in r.searchsorted(0.5), r.reduce(jnp.add, 0), ragged.ops.segment_sum(r.lengths, [0, 0]):
    assert_type(array, jax.Array)
for rows in r[..., 0], r[...], r[:, :, None], r[[1, 0]], r[r.lengths > 1], r["pt"], r[1:, :2]:
    assert_type(rows, Ragged)
for rows in r.sum(axis=2), r.median(3, keepdims=True), r.searchsorted(r):
    assert_type(rows, Ragged)
assert_type(r.mean(axis=-1), jax.Array | Ragged)
leading(r).sum()
r.map_rows(lambda row, mask: row.sum()).max()
r.softmax().cumsun()
"""


def test_a_users_file_passes_the_type_checker(tmp_path):
    (tmp_path / "user.py").write_text(USER)
    config = {"extraPaths": [str(Path(ragged.__file__).parents[1])]}
    (tmp_path / "pyrightconfig.json").write_text(json.dumps(config))
    command = [sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", sys.executable]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    found = [d["message"] for d in json.loads(report)["generalDiagnostics"]]
    # The one misspelt method shows that the chains are followed.
    assert len(found) == 1 and "cumsun" in found[0], found
