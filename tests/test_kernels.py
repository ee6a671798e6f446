"""Sizes at which the kernels change strategy, and offsets that they must not trust."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ragged
from ragged import Ragged

from .harness import padded_with_nan, rows_of
from .operations.core import REDUCTIONS, log_softmax

UFUNCS = dict(sum=np.add, prod=np.multiply, max=np.maximum, min=np.minimum, logsumexp=np.logaddexp)
# Around a vector, an unrolled loop, a leaf of the pairwise tree, and a thread's piece.
EDGES = [*range(42), 63, 64, 65, 255, 256, 257, 513, 1023, 1025, 65536, 0, 65537, 140001]


@pytest.mark.parametrize(
    ("dtype", "features"), [("f4", ()), ("f8", ()), ("f4", (2,)), ("f4", (9,)), ("f8", (5,))]
)
def test_rows_of_every_size(backend, x64, dtype, features):
    rng = np.random.default_rng(0)
    lengths = [*EDGES, *rng.poisson(2, 300)]
    r = padded_with_nan([rng.normal(1, 0.01, (n, *features)) for n in lengths], dtype=dtype)
    rows = [x.astype(np.longdouble) for x in rows_of(r)]

    def check(found, expected, name):
        # A product's rounding errors add up along the row, in any order.
        rtol = np.finfo(dtype).eps * (2000 if name == "prod" else 16)
        found = found.flatten() if isinstance(found, Ragged) else found
        assert_allclose(found, np.concatenate(expected), rtol=rtol, err_msg=name)

    for name, ufunc in UFUNCS.items():
        check(getattr(r, name)(), [REDUCTIONS[name](x)[None] for x in rows], name)
        scan = getattr(r, f"cum{name}")
        check(scan(reverse=True), [ufunc.accumulate(x[::-1])[::-1] for x in rows], name)
    check(r.cumsum(exclusive=True), [np.cumsum(x, axis=0) - x for x in rows], "exclusive")
    check(r.softmax(), [np.exp(log_softmax(x)) for x in rows], "softmax")
    check(r.log_softmax() - 1, [log_softmax(x) - 1 for x in rows], "log_softmax")


def test_many_short_and_empty_rows(backend):
    rng = np.random.default_rng(0)
    lengths = np.concatenate([rng.poisson(3, 50_000), np.zeros(150_000, int), [70_000, 1]])
    values = rng.integers(-100, 100, lengths.sum(), np.int32)
    r, ids = Ragged.from_lengths(values, lengths), np.repeat(np.arange(len(lengths)), lengths)
    assert_array_equal(r.row_ids, ids)
    assert_array_equal(r.sum(), np.bincount(ids, values))
    with np.errstate(divide="ignore"):
        expected = np.log(np.bincount(ids, np.exp(values.astype(float))))
    assert_allclose(r.logsumexp(), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_exp_and_log_over_their_whole_range(native, x64, dtype):
    info = np.finfo(dtype)
    gaps = -np.geomspace(1e-9, -0.999 * np.log(info.tiny), 5000).astype(dtype)
    r = Ragged.from_padded(np.stack([0 * gaps, gaps], axis=1))
    weights = np.exp(gaps.astype(np.longdouble))
    assert_allclose(r.softmax().values[1::2], weights / (1 + weights), rtol=3 * info.eps)
    assert_allclose(r.cumlogsumexp().values[1::2], np.log1p(weights), rtol=4 * info.eps)


@pytest.mark.parametrize("dtype", ["bool", "int8", "int16", "f4", "f8", "complex128", "int4"])
@pytest.mark.parametrize("width", [0, 1, 3, 19])
def test_broadcast_of_any_element(native, x64, dtype, width):
    lengths = [3, 0, 17, 1]
    per_row = (np.arange(4 * width).reshape(4, width) % 7).astype(jnp.dtype(dtype))
    r = Ragged.from_lengths(np.zeros(21), lengths, capacity=25)
    assert_array_equal(r.broadcast(per_row).flatten(), np.repeat(per_row, lengths, axis=0))


@pytest.mark.parametrize("outer", [Ragged.axes(0, 0), Ragged.axes(0, None)])
@pytest.mark.parametrize("inner", [Ragged.axes(0, 0), Ragged.axes(0, None)])
def test_nested_vmap_is_one_call(backend, outer, inner):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2, 3, 9)).astype("f4")
    shape = (2,) * (outer.offsets == 0) + (3,) * (inner.offsets == 0)
    offsets = np.sort(rng.integers(0, 10, (*shape, 4), np.int32)) * np.int32([0, 1, 1, 1])
    r = jax.tree.unflatten(jax.tree.structure(Ragged([0], [0])), [values, offsets])
    f = jax.jit(jax.vmap(jax.vmap(Ragged.sum, (inner,)), (outer,)))
    batch = (2 if outer.offsets == 0 else 1, 3 if inner.offsets == 0 else 1)
    every, out = np.broadcast_to(offsets.reshape(*batch, 4), (2, 3, 4)), np.asarray(f(r))
    for i in np.ndindex(2, 3):
        assert_allclose(out[i], [x.sum() for x in rows_of(Ragged(values[i], every[i]))], atol=1e-6)
    assert f.lower(r).as_text().count("custom_call @ragged_reduce") == (backend == "native")


def test_hostile_offsets_read_only_the_buffer(native):
    @jax.jit
    def run(offsets):
        r = Ragged(jnp.ones(1000, "f4"), offsets)
        slope = jax.grad(lambda x: r.with_values(x).cummax().sum(None))(r.values)
        return r.sum(), r.cumsum().values, r.softmax().values, slope

    rng = np.random.default_rng(0)
    for limit in [5, 2000, 2**31 - 1] * 20:
        sums, running, weights, slope = run(rng.integers(-limit, limit, 50, np.int32))
        assert sums.min() >= 0 and sums.sum() <= 1000
        assert 0 <= running.min() <= running.max() <= 1000
        assert 0 <= weights.min() <= weights.max() <= 1 and np.isfinite(slope).all()


DIGEST = """
import hashlib, os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
import numpy as np, ragged
rng = np.random.default_rng(0)
lengths = [300_000, *rng.integers(0, 100, 9000), *rng.poisson(2, 90_000), 70_000]
r = ragged.Ragged.from_lengths(rng.normal(size=sum(lengths)).astype("f4"), lengths)
tiny = r.with_values(np.asarray(r.values) * np.float32(1e-38))
parts = r.sum(), r.logsumexp(), r.cumsum().values, r.softmax().values, tiny.sum()
print(hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in parts)).hexdigest())
"""


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="Needs Linux to limit the cores.")
def test_same_bits_on_any_number_of_threads(native):
    env = os.environ | {"RAGGED_BACKEND": "native"}
    one, many = (subprocess.check_output([sys.executable, "-c", DIGEST, n], env=env) for n in "18")
    assert one == many


def test_portable_has_no_loop_over_elements():
    def steps(jaxpr):
        return sum(
            eqn.params.get("length", 1) * max(1, sum(map(steps, inner)))
            for eqn in jaxpr.eqns
            for inner in [list(jax.extend.core.jaxprs_in_params(eqn.params))]
        )

    def cost(size):
        x, offsets = jnp.zeros(size), jnp.zeros(9, "int32")
        scan = ragged._kernels.portable.scan
        traced = jax.make_jaxpr(lambda: scan(offsets, x, op="sum", reverse=False, exclusive=False))
        return steps(traced().jaxpr)

    assert cost(1_000_000) < 3 * cost(1_000)
