"""Sizes at which the kernels change strategy, and offsets that they must not trust."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ragged
from ragged import Ragged

from ..harness import padded_with_nan, rows_of
from ..operations.core import REDUCTIONS, log_softmax
from . import fuzz

UFUNCS = dict(sum=np.add, prod=np.multiply, max=np.maximum, min=np.minimum, logsumexp=np.logaddexp)
# Around a vector, an unrolled loop, a leaf of the pairwise tree, and a thread's piece.
EDGES = [*range(42), 63, 64, 65, 255, 256, 257, 513, 1023, 1025, 65536, 0, 65537, 270001]


@pytest.mark.parametrize(
    ("dtype", "features"),
    [("f4", ()), ("f8", ()), ("f4", (9,))]
    + [pytest.param(*case, marks=pytest.mark.sweep) for case in [("f4", (2,)), ("f8", (5,))]],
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


def _layouts():
    """One for each way in which the native kernels walk a batch of rows."""
    rng = np.random.default_rng(0)
    sparse = np.zeros(40_000, int)
    sparse[rng.integers(0, len(sparse), 150)] = rng.integers(1, 30, 150)
    tiny = np.where(rng.random(700) < 0.02, 40, rng.poisson(3, 700))
    return np.concatenate([tiny, rng.integers(1, 129, 400), sparse, [270_001, 0, 2]])


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", "int8", "int64"])
def test_every_walk_gives_the_same_reductions(native, x64, dtype):
    lengths = _layouts()
    x = np.random.default_rng(1).integers(-100, 100, lengths.sum()).astype(dtype)
    r, filled = Ragged.from_lengths(x, lengths), lengths > 0
    rows = [row.astype(float) for row in rows_of(r) if len(row)]
    rtol = {"f2": 1e-3, "f8": 1e-12, "int64": 1e-12}.get(dtype, 1e-5)
    for name in ("sum", "max", "min", "argmax", "argmin", "mean", "var"):
        expected = [getattr(row, name)() for row in rows]
        with np.errstate(over="ignore"):
            found = np.asarray(getattr(r, name)())
            assert_allclose(
                found[filled], np.array(expected).astype(found.dtype), rtol, err_msg=name
            )
    assert not np.any(np.asarray(r.sum())[~filled]) and np.all(
        np.asarray(r.argmax())[~filled] == -1
    )


@pytest.mark.parametrize("features", [(), (3,)])
def test_every_walk_gives_the_same_scans_and_gradients(native, x64, features):
    lengths, rng = _layouts(), np.random.default_rng(1)
    r = Ragged.from_lengths(rng.normal(size=(lengths.sum(), *features)), lengths, capacity=310_000)
    rows, factors = rows_of(r), rng.normal(size=(len(r), *features))
    filled = [(x, factor) for x, factor in zip(rows, factors, strict=True) if len(x)]

    def check(found, on_row):
        expected = np.concatenate([on_row(*row) for row in filled])
        assert_allclose(found[: len(expected)], expected, rtol=1e-10, atol=1e-10)
        assert not np.any(found[len(expected) :])

    check(r.cumsum(exclusive=True).values, lambda x, _: np.cumsum(x, 0) - x)
    check(r.cumsum(reverse=True, exclusive=True).values, lambda x, _: x.sum(0) - np.cumsum(x, 0))
    check(r.broadcast(factors).values, lambda x, factor: np.broadcast_to(factor, x.shape))
    check(r.log_softmax().values, lambda x, _: log_softmax(x))
    _, pull = jax.vjp(lambda x: r.with_values(x).logsumexp(), r.values)
    check(pull(jnp.asarray(factors))[0], lambda x, factor: np.exp(log_softmax(x)) * factor[None])


@pytest.mark.parametrize("features", [(), (3,)])
def test_every_walk_gives_the_same_derivatives_of_log_softmax(native, x64, features):
    lengths, rng = _layouts(), np.random.default_rng(1)
    x, y = (
        padded_with_nan([rng.normal(size=(n, *features)) for n in lengths], dtype="f8")
        for _ in "xy"
    )
    rows = [(log_softmax(a), b) for a, b in zip(rows_of(x), rows_of(y), strict=True) if len(a)]

    def f(values):
        return x.with_values(values).log_softmax().values

    out, forwards = jax.jvp(f, (x.values,), (y.values,))
    (backwards,) = jax.vjp(f, x.values)[1](y.values)
    for found, on_row in [
        (out, lambda logs, b: logs),
        (forwards, lambda logs, b: b - (np.exp(logs) * b).sum(0)),
        (backwards, lambda logs, b: b - np.exp(logs) * b.sum(0)),
    ]:
        expected = np.concatenate([*(on_row(*row) for row in rows), np.zeros((3, *features))])
        assert_allclose(found, expected, rtol=1e-10, atol=1e-10)
    totals = jax.jvp(lambda values: x.with_values(values).logsumexp(), (x.values,), (y.values,))[0]
    assert_allclose(totals, x.logsumexp(), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize(("dtype", "features"), [("f4", ()), ("int8", ()), ("f8", (3,))])
def test_every_walk_leaves_out_the_same_elements(native, x64, dtype, features):
    lengths, rng = _layouts(), np.random.default_rng(1)
    r = Ragged.from_lengths(rng.integers(-9, 9, (lengths.sum(), *features)).astype(dtype), lengths)
    for shape in {(), features}:
        keep = r.with_values(rng.random((r.capacity, *shape)) < 0.5)
        flags = [k.reshape(k.shape + (1,) * (len(features) - len(shape))) for k in rows_of(keep)]
        pairs = list(zip(rows_of(r), flags, strict=True))
        assert_array_equal(r.sum(where=keep), [x.sum(0, where=k) for x, k in pairs])
        found = r.max(where=keep, initial=-20)
        assert_array_equal(found, [x.max(0, where=k, initial=-20) for x, k in pairs])


@pytest.mark.parametrize(("dtype", "features"), [("float32", ()), ("int8", ()), ("int16", (3,))])
def test_filters_and_runs_of_every_size(native, dtype, features):
    rng = np.random.default_rng(0)
    lengths = np.concatenate([EDGES, rng.poisson(3, 50_000), [0] * 500, EDGES[:40]])
    offsets = np.cumsum([0, *lengths])
    x = rng.integers(1, 100, (offsets[-1] + 5, *features)).astype(dtype)
    r, rows = Ragged(x, offsets), np.split(x, offsets[1:])[:-1]
    for share in 0, 0.02, 0.5, 1:
        flags = rng.random(len(x)) < share
        kept = r[r.with_values(flags)]
        assert np.array_equal(kept.offsets, np.cumsum([0, *flags])[offsets])
        assert np.array_equal(kept.flatten(), x[:-5][flags[:-5]])
        assert not np.asarray(kept.values)[kept.total :].any()
    for cut, expected in (r[:, 1:], [row[1:] for row in rows]), (r[::-1], rows[::-1]):
        assert np.array_equal(cut.flatten(), np.concatenate(expected))
        assert not np.asarray(cut.values)[cut.total :].any()


def test_a_slice_can_be_transposed(backend):
    r = Ragged.from_rows([[1.0, 2.0, 3.0], [4.0]], dtype="float32")
    transpose = jax.linear_transpose(lambda x: r.with_values(x)[:, 1:].values, r.values)
    assert transpose(r.values)[0].tolist() == [0, 1, 2, 0]


def test_wide_rows(native):
    lengths = [3, 0, 64, 65, 1, 1500]
    x = np.random.default_rng(0).integers(-99, 99, (sum(lengths), 128)).astype("f4")
    r = Ragged.from_lengths(x, lengths)
    assert_array_equal(r.sum(), [row.sum(0) for row in rows_of(r)])
    assert_array_equal(r.max(), [row.max(0, initial=-np.inf) for row in rows_of(r)])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_half_precision_number_is_read_exactly(native, dtype):
    x = np.arange(2**16, dtype=np.uint16).view(jnp.dtype(dtype))
    with np.errstate(invalid="ignore"):
        x = x[~((x != 0) & (abs(x.astype("f4")) < np.finfo("f4").tiny))]  # XLA flushes these.
        found = np.asarray(Ragged.from_padded(x[:, None]).max())
        assert_array_equal(found.astype("f4"), x.astype("f4"))


@pytest.mark.parametrize("name", ["sum", "logsumexp", "max", "argmax", "mean", "var", "prod"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
def test_a_reduction_makes_no_copy_of_its_input(native, name, dtype):
    r = Ragged.from_lengths(jnp.ones(100_000, dtype), [1000] * 100)
    use = jax.jit(getattr(Ragged, name)).lower(r).compile().memory_analysis()
    assert use.temp_size_in_bytes < r.values.nbytes / 20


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
import jax, numpy as np, ragged
rng = np.random.default_rng(0)
lengths = [300_000, *rng.integers(0, 100, 9000), *rng.poisson(2, 90_000), 70_000]
r = ragged.Ragged.from_lengths(rng.normal(size=sum(lengths)).astype("f4"), lengths)
tiny = r.with_values(np.asarray(r.values) * np.float32(1e-38))
parts = r.sum(), r.logsumexp(), r.cumsum().values, r.softmax().values, tiny.sum()
parts += r.var(), r.sort().values, ragged.gather_sum(r.values, r.argsort(), r)
wide = r.with_values(rng.normal(size=(r.capacity, 9)).astype("f4"))
squares, ids = ragged.outer_sum(wide, wide), rng.integers(0, 50_000, r.capacity)
parts += squares, (wide @ squares).values, r.sum(where=r > 0)
parts += tuple(ragged.ops.segment_sum(x.values, ids % n, n) for x in (r, wide) for n in (9, 50_000))
reads = r.with_values(ids % 999)
parts += jax.vjp(lambda t: ragged.gather_sum(t, reads), wide.values[:999])[1](wide.sum())
q = ragged.Ragged.from_lengths(wide.values[:8000].reshape(-1, 2, 9), [2500, 0, *[30] * 50])
attend = lambda x: ragged.attention(*[q.with_values(x)] * 3).values
parts += attend(q.values), *jax.vjp(attend, q.values)[1](q.values)
print(hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in parts)).hexdigest())
"""


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="Needs Linux to limit the cores.")
@pytest.mark.slow
def test_same_bits_on_any_number_of_threads(native):
    env = os.environ | {"RAGGED_BACKEND": "native"}
    one, many = (subprocess.check_output([sys.executable, "-c", DIGEST, n], env=env) for n in "18")
    assert one == many


def test_same_bits_from_several_python_threads(native):
    lengths = _layouts()
    r = Ragged.from_lengths(
        np.random.default_rng(0).normal(size=lengths.sum()).astype("f4"), lengths
    )

    @jax.jit
    def run(r):
        lookups = ragged.gather_sum(r.values, r.argsort())
        return r.logsumexp(), lookups, r.cumsum().values, r.softmax().values, r.sort().values

    def digest(_):
        with ragged.options(backend="native"):
            return b"".join(np.asarray(x).tobytes() for x in run(r))

    alone = digest(0)
    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(digest, range(24))) == {alone}


def test_arbitrary_offsets_and_indices_do_not_crash(native):
    assert fuzz.run_all(rounds=2, seed=1) > 0
