"""LAPACK and FFT calls in a function of whole rows."""

import itertools
import os
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import lineax
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose

import ragged
from ragged._kernels import serial

from ..harness import ROOT

ALWAYS = [("cholesky", "default"), ("lu", "vmap")]
CASES = itertools.product(
    ["cholesky", "lu", "lineax", "qr", "eigh", "fft"], ["default", "plan", "max_length", "vmap"]
)


@pytest.mark.parametrize(
    ("name", "way"),
    [pytest.param(*x, marks=pytest.mark.slow if x in ALWAYS else pytest.mark.sweep) for x in CASES],
)
def test_a_gaussian_process_does_not_deadlock(name, way):
    command = [sys.executable, ROOT / "tests/buckets/deadlock_worker.py", name, way]
    defaults = {k: v for k, v in os.environ.items() if k not in ("XLA_FLAGS", "JAX_ENABLE_X64")}
    defaults["OPENBLAS_NUM_THREADS"] = "1"  # Its own threads would spin beside other tests.
    done = subprocess.run(command, env=defaults, capture_output=True, text=True, timeout=300)
    assert done.stdout == f"{name} {way}\n", done.stderr


@jax.custom_vjp
def own_inverse(k):
    return jnp.linalg.inv(k)


own_inverse.defvjp(
    lambda k: (jnp.linalg.inv(k), k),
    lambda k, cotangent: (-jnp.linalg.solve(k.T, jnp.linalg.solve(k, cotangent.T).T),),
)


@jax.custom_vjp
def solves_backwards(k):
    return k


solves_backwards.defvjp(lambda k: (k, k), lambda k, cotangent: (jnp.linalg.solve(k, cotangent),))

FUNCTIONS = {
    "backward rule": solves_backwards,
    "lineax": lambda k: (
        lineax.linear_solve(lineax.MatrixLinearOperator(k), k[1] ** 2, lineax.QR()).value
    ),
    "cholesky": jnp.linalg.cholesky,
    "slogdet": lambda k: jnp.linalg.slogdet(k)[1],
    "solve in a scan": lambda k: lax.scan(lambda c, x: (jnp.linalg.solve(k, c + x), c), k[0], k)[0],
    "custom_vjp": own_inverse,
    "qr": lambda k: jnp.linalg.qr(k[:, :2])[0],
    "svd": lambda k: jnp.linalg.svd(k[:2], compute_uv=False),
    "rfft": lambda k: jnp.fft.irfft(jnp.fft.rfft(k) ** 2),
}


@pytest.mark.parametrize(
    "name", [pytest.param(k, marks=[] if k == "slogdet" else pytest.mark.sweep) for k in FUNCTIONS]
)
def test_small_batches_give_the_same_derivatives(name, monkeypatch):
    monkeypatch.setattr(serial, "_LAPACK_WORK", 100)
    monkeypatch.setattr(serial, "_FFT_SIZE", 16)
    a = np.random.default_rng(0).normal(size=(11, 4, 4)).astype(np.float32)
    matrices = a @ a.mT + 4 * np.eye(4, dtype=np.float32)

    def slopes(wrap):
        return jax.value_and_grad(lambda k: jnp.sin(wrap(jax.vmap(FUNCTIONS[name]))(k)).sum())

    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        lowered = jax.jit(slopes(serial.without_blocking)).lower(matrices)
        found, expected = lowered.compile()(matrices), jax.jit(slopes(lambda f: f))(matrices)
    calls = re.findall(r"(?:@lapack_|stablehlo.fft).*? : \(?tensor<(\d+)x", lowered.as_text())
    if jax.__version_info__ < (0, 11, 2):
        assert calls and max(map(int, calls)) < len(matrices)
    jax.tree.map(lambda x, y: assert_allclose(x, y, rtol=1e-4, atol=1e-5), found, expected)


def test_only_a_cpu_gets_a_loop():
    r = ragged.Ragged.from_lengths(np.ones(2**16, np.float32), [256] * 256)

    def loops(f, platform):
        traced = jax.jit(lambda x: r.with_values(x).map_rows(lambda row, mask: f(row))).trace(
            r.values
        )
        return traced.lower(lowering_platforms=(platform,)).as_text().count("stablehlo.while")

    assert loops(jnp.fft.rfft, "cpu") == loops(jnp.cos, "cpu") + 1
    assert loops(jnp.fft.rfft, "cuda") == loops(jnp.cos, "cuda")
