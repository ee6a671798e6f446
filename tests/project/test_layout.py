"""The layers of the package, and the files that the project cites."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

import ragged

from ..harness import ROOT

PACKAGE = Path(ragged.__file__).parent
# From the top down. A module may import from its own layer, and from those after it.
LAYERS = [
    "__init__",
    "ops",
    "_old_paths",
    "_segments",
    "_tables",
    "_feed",
    "_ragged",
    "_io",
    "_buckets",
    "_ops",
    "_core",
    "_kernels.__init__",
    "_kernels.associative",
    "_kernels.branch",
    "_kernels.deferred_checks",
    "_kernels.casts",
    "_kernels.borrow",
    "_kernels.serial",
    "_kernels.harmless",
    "_kernels.rules",
    "_kernels.wrapped",
    "_kernels.surroundings",
    "_kernels.traces",
    "_kernels.kernel",
    "_kernels.members",
    "_kernels.primitives",
    "_kernels.handler_call",
    "_kernels.partition",
    "_kernels.provenance",
    "_kernels.config",
    "_kernels.portable",
    "_kernels.cuda",
    "_kernels.cpu",
    "_kernels.libraries",
    "_kernels.target",
    "_kernels.arrays",
]
# Only a type checker follows this one. It gives the lower layers the name of the class.
FOR_TYPE_CHECKERS = ("_core.base", "_ragged")
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): ast.parse(path.read_text())
    for path in PACKAGE.rglob("*.py")
}


def layer_of(module):
    found = [i for i, layer in enumerate(LAYERS) if f"{module}.".startswith(f"{layer}.")]
    assert found, f"Give {module} a place in LAYERS."
    return found[0]


def imports_of(module, tree):
    """The modules of the package that this one imports, at any depth and in any form."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            paths = [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = ["ragged", *module.split(".")][: -node.level] if node.level else []
            start += node.module.split(".") if node.module else []
            paths = [[*start, alias.name] for alias in node.names]
        else:
            continue
        for package, *path in paths:
            if package == "ragged":
                names = [path, [*path, "__init__"], path[:-1], [*path[:-1], "__init__"]]
                yield next(name for name in map(".".join, names) if name in MODULES)


def upward_imports(module, tree):
    return [name for name in imports_of(module, tree) if layer_of(name) < layer_of(module)]


def test_imports_point_downwards():
    found = [(m, name) for m, tree in MODULES.items() for name in upward_imports(m, tree)]
    assert found == [FOR_TYPE_CHECKERS]


@pytest.mark.parametrize(
    ("code", "found"),
    [
        ("from .._io.lists import to_list", "_io.lists"),
        ("def f():\n    from .._buckets import plan", "_buckets.plan"),
        ("from .. import Ragged", "__init__"),
        ("import ragged._feed", "_feed.__init__"),
    ],
)
def test_an_upward_import_is_noticed(code, found):
    assert upward_imports("_ops.sort", ast.parse(code)) == [found]


def test_imports_form_no_circle():
    graph = {m: set(imports_of(m, tree)) for m, tree in MODULES.items()}
    graph[FOR_TYPE_CHECKERS[0]].remove(FOR_TYPE_CHECKERS[1])
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(MODULES)


def test_only_the_core_reads_the_values_field():
    def reads(tree):
        called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and node.attr == "values" and node not in called:
                yield ast.unparse(node)  # The call `values()` is a dict's.

    outside = (m for m in MODULES if not m.startswith(("_core.", "_ragged")))
    found = {(m, text) for m in outside for text in reads(MODULES[m])}
    # These two have a field of the same name, and are not a Ragged.
    assert found == {("_buckets.view", "bucket.values"), ("_io.nesting", "dict.values")}


def test_each_folder_says_what_belongs_in_it():
    folders = {module.rpartition(".")[0] for module in MODULES} - {""}
    assert all(ast.get_docstring(MODULES[f"{folder}.__init__"]) for folder in folders)


def test_cited_files_exist():
    folders = [PACKAGE, *(ROOT / x for x in ("benchmarks", "docs", "examples", "tests", "tools"))]
    files = [*ROOT.glob("*.*"), *(path for folder in folders for path in folder.rglob("*.*"))]
    names = [path.as_posix() for path in files]
    suffixes = ("py", "md", "cc", "h", "cu", "cuh")
    texts = [ROOT / "Makefile", *(x for x in files if x.suffix[1:] in suffixes)]
    citation = rf"(?<![\w/.*-])\w[\w/-]*\.(?:{'|'.join(suffixes)})\b(?!\.\w)"
    missing = {
        cited
        for path in texts
        for cited in re.findall(citation, path.read_text())
        if not any(name.endswith(f"/{cited}") for name in names) and path != Path(__file__)
    }
    headers = {"immintrin.h", "sys/mman.h", "ucontext.h", "xla/ffi/api/ffi.h"}
    written = {"user.py", "build/gpu_report.md"}  # By a test, and by `make gpu`.
    assert missing == headers | written
