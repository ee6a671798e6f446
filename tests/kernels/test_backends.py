"""Choosing a backend, and lowering for others' platforms."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.interpreters import mlir

import ragged
from ragged import Ragged
from ragged._kernels.cpu import fingerprint

from ..harness import ROOT, assert_rows, padded_with_nan, python, rows_of
from ..nested import operations as nested
from ..nested.rows import nested_with_nan
from ..operations import OPERATIONS, cases, on_backends

PLATFORMS = [("cpu", "cuda", "tpu"), ("cuda", "rocm")]


def test_options_are_part_of_the_cache_key(native):
    slope = jax.jit(jax.grad(lambda x, n: Ragged.from_lengths(x, n).logsumexp().sum()))

    def calls():
        text = slope.lower(jnp.ones(3), np.array([1, 2])).as_text()
        return set(re.findall(r"custom_call @ragged_(\w+)", text))

    assert calls() == {"check", "scan", "logsumexp_and_shares"}
    with ragged.options(checks=False):
        assert calls() == {"scan", "logsumexp_and_shares"}
    with ragged.options(backend="portable"), ragged.options(checks=True):
        assert (ragged.backend(), calls()) == ("portable", set())
    assert ragged.backend() == "native"


def test_options_inside_a_function_hold_for_its_gradient():
    def loss(x):
        with ragged.options(backend="portable"):
            return Ragged.from_lengths(x, [3]).logsumexp()[0]

    assert "custom_call @ragged" not in jax.jit(jax.grad(loss)).lower(jnp.ones(3)).as_text()


def test_environment_sets_the_default_and_import_starts_no_backend():
    code = """
import jax, ragged
jax.config.update("jax_num_cpu_devices", 3)  # Refused once a backend has started.
print(ragged.backend())
"""
    assert python(code, RAGGED_BACKEND="portable") == ["portable"]


def assert_falls_back(sabotage, cause):
    code = f"""
import warnings, jax, numpy as np, ragged
from ragged._kernels.cpu import loader
{sabotage}
r = ragged.Ragged.from_rows([[1, 2], [3]])
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    print(*r.sum(), *r.cumsum().values, ragged.backend())
(message,) = (str(w.message) for w in caught if "slower portable" in str(w.message))
try:
    with ragged.options(backend="native"):
        r.sum()
except RuntimeError as error:
    print(*({cause!r} in x and "--force-reinstall" in x for x in (message, str(error))))
"""
    assert python(code, JAX_PLATFORMS="cpu") == [*"33133", "portable", "True", "True"]


@pytest.mark.parametrize(
    ("sabotage", "cause"),
    [
        ("loader._find = lambda name: None", "not built"),
        ("jax.ffi.pycapsule = lambda f: 'not a capsule'", "unavailable"),
        ("loader._find = lambda name: np.random.mtrand.__file__", "another version"),
    ],
    ids=["not built", "refused", "no fingerprint"],
)
@pytest.mark.slow
def test_falls_back_with_one_warning(sabotage, cause):
    assert_falls_back(sabotage, cause)


@pytest.mark.slow
def test_a_library_built_from_other_sources_says_to_reinstall(native, tmp_path):
    copy = shutil.copytree(Path(fingerprint.__file__).with_name("csrc"), tmp_path / "csrc")
    point_at_copy = f"loader.fingerprint.__file__ = {str(tmp_path / 'x')!r}"
    start = "import ragged; from ragged._kernels.cpu import loader"
    assert python(f"{start}; {point_at_copy}; print(ragged.backend())") == ["native"]
    with (copy / "rows.h").open("a") as file:
        file.write("// A change.\n")
    assert_falls_back(point_at_copy, "built for another version")


@pytest.mark.parametrize("minor", [0, 999], ids=["too old", "too new"])
@pytest.mark.slow
def test_kernels_built_on_headers_that_xla_refuses_say_how_to_rebuild(minor, tmp_path):
    headers = shutil.copytree(Path(jax.ffi.include_dir(), "xla/ffi"), tmp_path / "xla/ffi")
    (c_api,) = headers.glob("api/c_api.*")
    text, count = re.subn(r"(?<=#define XLA_FFI_API_MINOR )\d+", str(minor), c_api.read_text())
    assert count == 1
    c_api.write_text(text)
    sources, library = Path(fingerprint.__file__).with_name("csrc"), tmp_path / "kernels.so"
    command = ["c++", "-std=c++17", "-shared", "-fPIC", "-isystem", tmp_path, "-o", library]
    command.append(f'-DRAGGED_FINGERPRINT="{fingerprint.of_sources()}"')
    subprocess.run([*command, sources / "library.cc", sources / "check.cc"], check=True)
    assert_falls_back(f"loader._find = lambda name: {str(library)!r}", "another version of jaxlib")


@pytest.mark.slow
def test_the_build_without_avx2_agrees(native):
    files = [
        "tests/kernels/test_sizes.py",
        "tests/ops/test_sort.py",
        "tests/ops/test_matmul.py",
        "tests/ops/test_gather_sum.py",
    ]
    command = [sys.executable, "-m", "pytest", "-qx", "--no-avx2", "-pno:cacheprovider", *files]
    done = subprocess.run(
        [*command, "-k", "not portable and not threads"], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.slow
def test_checked_programs_enter_the_compilation_cache(native, tmp_path):
    code = f"""
import jax, numpy as np, ragged
jax.config.update("jax_compilation_cache_dir", {str(tmp_path)!r})
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.monitoring.register_event_listener(lambda event, **_: print(event.split("/")[-1]))
f = jax.jit(lambda x, n: ragged.Ragged.from_lengths(x, n).sum())
try:
    f(np.ones(3, "f4"), np.int32([2, 2])).block_until_ready()
except Exception as error:
    print("add up to 4" in str(error))
"""
    first, second = python(code), python(code)
    assert "cache_hits" not in first and first[-1] == "True"
    assert "cache_hits" in second and "cache_misses" not in second and second[-1] == "True"


@pytest.mark.parametrize(
    ("platform", "calls"),
    [("cuda", {"custom_call @xla_ffi_python_gpu_callback"}), ("tpu", {"stablehlo.send"})],
    ids=["cuda", "tpu"],
)
@pytest.mark.slow
def test_every_operation_lowers_for_accelerators(platform, calls, monkeypatch):
    # The lowering of a host callback asks for a client, and there is none for these platforms.
    monkeypatch.setattr(
        mlir.ModuleContext, "get_backend", lambda self, optional=False: self.backend
    )

    @jax.jit
    def everything(r, rows_of_rows):
        one_level = [op.ours(r) for op in OPERATIONS.values()]
        return one_level, [op.ours(rows_of_rows, 2) for op in nested.OPERATIONS.values()]

    traced = everything.trace(
        padded_with_nan([[1, 2], []], capacity=100), nested_with_nan([[2, 0, 1], [3, 0, 1, 2]], 20)
    )
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    # The checks call the host. Nothing else leaves plain XLA.
    assert set(re.findall(r"custom_call @\w+|stablehlo\.send", text)) == calls


@pytest.mark.parametrize(("name", "platforms"), cases(*zip(PLATFORMS)))
@pytest.mark.sweep
def test_every_operation_exports_for_several_platforms(name, platforms):
    r = padded_with_nan([[1, 2], [], [3]])
    with ragged.options(checks=False):
        exported = jax.export.export(jax.jit(OPERATIONS[name].ours), platforms=platforms)(r)
    if "cpu" in platforms:
        assert_rows(exported.call(r), [OPERATIONS[name].on_row(x) for x in rows_of(r)])


@pytest.mark.parametrize("platforms", PLATFORMS)
def test_shortcuts_and_checks_export_for_several_platforms(platforms):
    def f(r, fill):
        return r.map(jnp.abs).sum(where=r.with_values(r.values > 1)), r.filled(fill)

    arguments = Ragged.from_rows([[1, 2], [3]], dtype="int8", capacity=4), jnp.int32(7)
    exported = jax.export.export(jax.jit(f), platforms=platforms)(*arguments)
    assert exported.platforms == platforms
    if "cpu" in platforms:
        assert [x.tolist() for x in exported.call(*arguments)] == [[2, 3], [1, 2, 3, 7]]


def test_exporting_a_check_names_the_option():
    f = jax.jit(lambda n: Ragged.from_lengths(jnp.ones(3), n).sum())
    with pytest.raises(ValueError, match=r"options\(checks=False\)"):
        jax.export.export(f)(np.array([1, 2]))


def is_folded(f):
    """Whether compiling `f` of a closed-over Ragged computes a large constant from it."""
    r = padded_with_nan([np.arange(50.0) + i / 8 for i in range(20)], capacity=1009)
    compiled = jax.jit(lambda: f(r)).lower().compile()
    constants = re.findall(r"(\w+)\[([\d,]+)\]\S* constant\(", compiled.as_text())
    large = {x for x in constants if np.prod(list(map(int, x[1].split(",")))) > 1000}
    if large != {("f32", "1009")}:
        return bool(large)
    # The values themselves are embedded, but a folded result may have their type.
    (module,) = compiled.runtime_executable().hlo_modules()
    embedded = module.as_serialized_hlo_module_proto().count(np.asarray(r.flatten()).tobytes())
    return embedded != constants.count(("f32", "1009"))


@pytest.mark.optimised
@on_backends()
@pytest.mark.slow
def test_a_closed_over_ragged_is_not_folded(backend, name):
    assert not is_folded(OPERATIONS[name].ours)


@pytest.mark.optimised
@pytest.mark.skipif(
    # From JAX 0.12.2 it is always so, and the option is gone.
    getattr(jax.config, "jax_use_simplified_jaxpr_constants", True),
    reason="This JAX passes a large closed-over array as an argument, so XLA cannot fold it.",
)
def test_folding_is_noticed():
    assert is_folded(lambda r: 2 * r.values)
    assert is_folded(lambda r: (r.sum(), jnp.cos(r.values[::-1])))
