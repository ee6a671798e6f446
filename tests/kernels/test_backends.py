"""Choosing a backend, and lowering for others' platforms."""

import os
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ragged
from ragged import Ragged

from ..harness import ROOT, padded_with_nan
from ..operations import OPERATIONS, on_backends


def python(code, **env):
    environment = {k: v for k, v in os.environ.items() if k != "RAGGED_BACKEND"} | env
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_options_are_part_of_the_cache_key(native):
    slope = jax.jit(jax.grad(lambda x, n: Ragged.from_lengths(x, n).logsumexp().sum()))

    def calls():
        text = slope.lower(jnp.ones(3), np.array([1, 2])).as_text()
        return set(re.findall(r"custom_call @ragged_(\w+)", text))

    assert calls() == {"check", "scan", "apportion"}
    with ragged.options(checks=False):
        assert calls() == {"scan", "apportion"}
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


@pytest.mark.parametrize(
    "sabotage",
    ["native._find = lambda name: None", "jax.ffi.pycapsule = lambda f: 'not a capsule'"],
    ids=["not built", "refused"],
)
def test_falls_back_with_one_warning(sabotage):
    code = f"""
import warnings, jax, ragged
from ragged._kernels.cpu import loader as native
{sabotage}
r = ragged.Ragged.from_rows([[1, 2], [3]])
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    print(*r.sum(), *r.cumsum().values, ragged.backend())
print(sum("slower portable" in str(w.message) for w in caught))
try:
    with ragged.options(backend="native"):
        r.sum()
except RuntimeError as error:
    print("C++17" in str(error))
"""
    assert python(code, JAX_PLATFORMS="cpu") == ["3", "3", "1", "3", "3", "portable", "1", "True"]


def test_the_build_without_avx2_agrees(native):
    files = [
        "tests/kernels/test_sizes.py",
        "tests/ops/test_sort.py",
        "tests/ops/test_gather_sum.py",
    ]
    command = [sys.executable, "-m", "pytest", "-qx", "--no-avx2", "-pno:cacheprovider", *files]
    done = subprocess.run(
        [*command, "-k", "not portable and not threads"], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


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


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_every_operation_lowers_for_accelerators(platform):
    everything = jax.jit(lambda r: [op.ours(r) for op in OPERATIONS.values()])
    with ragged.options(checks=False):
        traced = everything.trace(padded_with_nan([[1, 2], []], capacity=100))
    assert "custom_call" not in traced.lower(lowering_platforms=(platform,)).as_text()


def test_exporting_a_check_names_the_option():
    f = jax.jit(lambda n: Ragged.from_lengths(jnp.ones(3), n).sum())
    with pytest.raises(ValueError, match=r"options\(checks=False\)"):
        jax.export.export(f)(np.array([1, 2]))


@on_backends()
def test_a_closed_over_ragged_is_not_folded(backend, name):
    r = padded_with_nan([np.arange(50.0) + i for i in range(20)], capacity=1009)
    text = jax.jit(lambda: OPERATIONS[name].ours(r)).lower().compile().as_text()
    # The values themselves are embedded. Any other large constant was computed from them.
    constants = re.findall(r"(\w+)\[([\d,]+)\]\S* constant\(", text)
    large = {x for x in constants if np.prod(list(map(int, x[1].split(",")))) > 1000}
    assert large <= {("f32", "1009")}
