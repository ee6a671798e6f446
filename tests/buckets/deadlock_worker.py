"""Fits a Gaussian process per row, with XLA's default flags. It prints each case that is right."""

import os
import sys

if hasattr(os, "sched_setaffinity"):  # XLA's pool has one thread per core, and two are the worst.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])

import jax
import jax.numpy as jnp
import lineax
import numpy as np

import ragged
from ragged import Ragged

# Each has a function of a matrix, and the same in float64.
FUNCTIONS = {
    "cholesky": (
        lambda k: 2 * jnp.log(jnp.diag(jnp.linalg.cholesky(k))).sum(),
        lambda k: np.linalg.slogdet(k)[1],
    ),
    "lu": (
        lambda k: jnp.linalg.slogdet(k)[1] + jnp.linalg.solve(k, k[0] - jnp.eye(len(k))[0]).sum(),
        lambda k: np.linalg.slogdet(k)[1] + np.linalg.solve(k, k[0] - np.eye(len(k))[0]).sum(),
    ),
    "lineax": (
        lambda k: lineax.linear_solve(
            lineax.MatrixLinearOperator(k), k[0] - jnp.eye(len(k))[0], lineax.QR()
        ).value.sum(),
        lambda k: np.linalg.solve(k, k[0] - np.eye(len(k))[0]).sum(),
    ),
    "qr": (
        lambda k: jnp.log(abs(jnp.diag(jnp.linalg.qr(k)[1]))).sum(),
        lambda k: np.linalg.slogdet(k)[1],
    ),
    "eigh": (lambda k: jnp.log(jnp.linalg.eigvalsh(k)).sum(), lambda k: np.linalg.slogdet(k)[1]),
    "fft": (
        lambda k: (abs(jnp.fft.fft2(k - jnp.eye(len(k))) + 1e-9) ** 2).mean(),
        lambda k: ((k - np.eye(len(k))) ** 2).sum(),
    ),
}

lengths = np.random.default_rng(0).integers(1, 120, 200)
values = np.random.default_rng(1).normal(size=lengths.sum()).astype(np.float32)
r, plan = Ragged.from_lengths(values, lengths), ragged.plan_buckets(lengths, max_buckets=3)


def covariance(xp, scale, x, mask):
    near = xp.exp(-scale * (x[:, None] - x[None]) ** 2)
    return xp.where(mask[:, None] & mask[None], near, 0) + xp.eye(len(x))


def check(name, way):
    ours, exact = FUNCTIONS[name]

    def loss(scale, traced):
        def of_row(x, mask):
            return ours(covariance(jnp, scale, x, mask))

        how = {"plan": dict(plan=plan), "max_length": dict(max_length=128)}.get(way, {})
        return (traced if how else r).map_rows(of_row, **how).sum()

    def reference(scale):
        rows = np.split(values.astype(np.float64), np.cumsum(lengths)[:-1])
        return sum(exact(covariance(np, scale, x, x == x)) for x in rows)

    f, scale = jax.value_and_grad(loss), np.float32(1)
    if way == "vmap":
        f, scale = jax.vmap(f, (0, None)), np.ones(2, np.float32)
    f, slope = jax.jit(f), (reference(1.001) - reference(0.999)) / 0.002
    for _ in range(3):
        found = np.reshape(f(scale, r), (2, -1))[:, 0]
    np.testing.assert_allclose(found, [reference(1), slope], rtol=1e-3)
    print(name, way)


if __name__ == "__main__":
    check(*sys.argv[1:])
