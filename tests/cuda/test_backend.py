"""Choosing the CUDA backend: what it lowers to, and what it says when it cannot run."""

import functools
import re
import shutil
import tomllib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ragged
from ragged import Ragged
from ragged._kernels.cuda import loader

from ..conftest import skip_outside_ci
from ..harness import ROOT, python
from ..kernels.test_declarations import DECLARED
from .emulation import cuda_available, emulated_library, has_gpu

WITH_CUDA_FORMS = [name for name, kernel in DECLARED.items() if "cuda" in kernel.tuned]
OFFSETS, INDICES = np.int32([0, 2, 2, 5]), np.int32([4, 0, 0, 1, 3, 2])


def rows(x):
    return Ragged(x, OFFSETS)


def lowered(f, dtype="float32"):
    with ragged.options(checks=False):
        return jax.jit(f).lower(jnp.ones(6, dtype)).compile().as_text()


def handlers(text):
    return set(re.findall(r'custom_call_target="ragged_(\w+)"', text))


def gradient(f):
    return jax.grad(lambda x: jnp.sin(f(x)).sum())


# A function, the handlers that it calls, and those that its gradient calls.
CALLS = {
    "sum": (lambda x: rows(x).sum(), "reduce", "reduce broadcast"),
    "max": (lambda x: rows(x).max(), "reduce", "reduce broadcast"),
    "min": (lambda x: rows(x).min(), "reduce", "reduce broadcast"),
    "prod": (lambda x: rows(x).prod(), "reduce", "reduce scan broadcast"),
    "logsumexp": (lambda x: rows(x).logsumexp(), "logsumexp", "logsumexp_and_shares broadcast"),
    "cumsum": (lambda x: rows(x).cumsum().values, "scan", "scan"),
    "cummax": (lambda x: rows(x).cummax().values, "scan", "scan recurrence"),
    "cumprod": (lambda x: rows(x).cumprod().values, "scan", "scan recurrence"),
    "cumlogsumexp": (lambda x: rows(x).cumlogsumexp().values, "scan", "scan recurrence"),
    "softmax": (lambda x: rows(x).softmax().values, "softmax", "softmax centre"),
    "log_softmax": (
        lambda x: rows(x).log_softmax().values,
        "softmax",
        "log_softmax_and_shares centre",
    ),
    "broadcast": (lambda x: rows(x).broadcast(x[:3]).values, "broadcast", "broadcast reduce"),
    "gather_sum": (
        lambda x: ragged.gather_sum(x, rows(INDICES), rows(x)),
        "gather_sum",
        "gather_sum gather_dot broadcast",
    ),
}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", CALLS)
def test_an_operation_and_its_gradient_call_the_cuda_handlers(cuda, name, dtype):
    f, *expected = CALLS[name]
    for g, names in zip((f, gradient(f)), expected, strict=True):
        text = lowered(g, dtype)
        assert handlers(text) == {f"cuda_{x}" for x in names.split()}
        assert not re.search(r"= b?f\d+\S* scatter\(", text)


def test_the_other_handlers_are_called(cuda):
    assert handlers(lowered(lambda x: rows(x).sum(where=rows(x) > 0))) == {"cuda_reduce_where"}
    found = handlers(lowered(lambda x: rows(x).map(jnp.add, x[:3]).values))
    assert found == {"cuda_broadcast_over_padding"}
    assert handlers(lowered(CALLS["cumsum"][0], "int32")) == {"cuda_scan"}


@pytest.mark.parametrize("name", ["sum", "logsumexp", "cumsum", "softmax", "log_softmax"])
def test_bfloat16_is_read_with_no_float32_copy(cuda, name):
    assert "f32[6]" not in lowered(CALLS[name][0], "bfloat16")


def test_other_dtypes_and_kernels_use_the_portable_form(cuda):
    with jax.enable_x64():
        assert not handlers(lowered(CALLS["sum"][0], "float64"))
        assert not handlers(lowered(CALLS["sum"][0], "int32"))  # Its result is int64.
        assert rows(np.arange(6.0)).sum().tolist() == [1, 0, 9]
    assert rows(np.float32(INDICES)).sort().to_list() == [[0, 4], [], [0, 1, 3]]


def test_only_the_option_chooses_them(cuda):
    assert ragged.backend() == "cuda"
    for backend in ("auto", "native", "portable"):
        with ragged.options(backend=backend):
            assert ragged.backend() != "cuda"
            assert not handlers(lowered(gradient(CALLS["gather_sum"][0])))


def test_work_on_a_cpu_runs_as_under_auto():
    def choices(backend):
        with ragged.options(backend=backend), jax.default_device(jax.devices("cpu")[0]):
            texts = (
                lowered(CALLS["softmax"][0], "bfloat16"),
                lowered(gradient(CALLS["gather_sum"][0])),
            )
            return ragged.backend(), [(handlers(x), "sort(" in x) for x in texts]

    with cuda_available():
        assert choices("cuda") == choices("auto")


@pytest.mark.parametrize("name", ["cumsum", "gather_sum"])
def test_an_export_is_portable_and_needs_no_gpu(name):
    with ragged.options(backend="cuda", checks=False):
        export = jax.export.export(jax.jit(gradient(CALLS[name][0])), platforms=["cpu", "cuda"])
        exported = export(jnp.ones(6, "bfloat16"))
    assert "custom_call @ragged" not in exported.mlir_module()


@pytest.fixture
def fresh_loader(monkeypatch):
    for name in ("_library", "_register_all"):
        monkeypatch.setattr(loader, name, functools.cache(getattr(loader, name).__wrapped__))
    jax.clear_caches()


def assert_refused(cause, fix):
    r, message = rows(np.arange(6, dtype="float32")), f"(?s){cause}.*{fix}.*or use backend='auto'"
    with ragged.options(backend="cuda"), jax.default_device(jax.devices("cpu")[0]):
        for attempt in (ragged.backend, r.sum, r.sort):
            with pytest.raises(RuntimeError, match=message):
                attempt()
    with ragged.options(backend="auto"):
        assert r.sum().tolist() == [1, 0, 9]


def test_kernels_that_were_not_built_raise(fresh_loader, monkeypatch):
    monkeypatch.setattr(loader, "_find", lambda: None)
    assert_refused("not built", "RAGGED_CUDA=1")


@pytest.mark.parametrize(("changed", "installed"), [("scan.cu", True), ("tile.cuh", False)])
def test_stale_kernels_raise(fresh_loader, monkeypatch, tmp_path, changed, installed):
    path = loader._find() if has_gpu() else emulated_library()
    monkeypatch.setattr(loader, "_FROM_MAKE_CUDA", tmp_path if installed else path)
    monkeypatch.setattr(loader, "_find", lambda: path)
    monkeypatch.setattr(loader, "SOURCES", shutil.copytree(loader.SOURCES, tmp_path / "csrc"))
    with (loader.SOURCES / changed).open("a") as file:
        file.write("// A change.\n")
    assert_refused("another version", "RAGGED_CUDA=1" if installed else "Delete build/cuda")


def test_kernels_without_a_gpu_raise(fresh_loader, monkeypatch):
    if has_gpu():
        pytest.skip("JAX has an NVIDIA GPU.")
    monkeypatch.setattr(loader, "_find", emulated_library)
    assert_refused("JAX has no NVIDIA GPU", "CUDA plugin")


def test_the_library_from_nvcc_loads_and_has_each_handler(fresh_loader):
    if loader._find() is None:
        skip_outside_ci("The CUDA kernels were not built. Run `make cuda`.")
    symbols = {DECLARED[name].tuned["cuda"].symbol for name in WITH_CUDA_FORMS}
    assert len(symbols) > 10 and all(hasattr(loader._library(), x) for x in symbols)


def test_only_an_install_with_the_switch_needs_the_compiler():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    (override,) = (x for x in project["tool"]["scikit-build"]["overrides"] if "build" in x)
    assert override["if"] == dict(env=dict(RAGGED_CUDA=True))
    assert override["build"]["requires"] == project["dependency-groups"]["cuda"]
    assert "nvidia" not in repr([project["build-system"], project["project"]])


@pytest.mark.slow
def test_the_environment_chooses_them_and_import_starts_no_backend():
    code = """
import jax, ragged
jax.config.update("jax_num_cpu_devices", 3)  # Refused once a backend has started.
try:
    ragged.backend()
except RuntimeError as error:
    print("CUDA kernels are unavailable" in str(error))
"""
    assert python(code, RAGGED_BACKEND="cuda", JAX_PLATFORMS="cpu") == ["True"]
