"""Sums of a table's entries, their derivatives, and the memory that they use."""

import functools
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.sharding import PartitionSpec as P
from jax.test_util import check_grads
from numpy.testing import assert_allclose, assert_array_equal

import ragged
from ragged import Ragged

from ..harness import mesh, padded_with_nan, raises_at_run_time

sweep = pytest.mark.sweep
# Around a vector, a leaf of either pairwise tree, and a window of lookups.
EDGES = [*range(35), 63, 64, 65, 129, 255, 256, 257, 2047, 2049, 0, 5000, 0, 2]


def problem(lengths, features=(), entries=50, dtype="f4"):
    """A table, indices and weights. The padding is out of range, and NaN."""
    rng = np.random.default_rng(0)
    weights = padded_with_nan([rng.normal(size=n) for n in lengths], dtype=dtype)
    indices = np.append(rng.integers(0, entries, sum(lengths)), [-1, entries, 2**30])
    table = rng.normal(size=(entries, *features)).astype(dtype)
    return table, weights.with_values(indices.astype("i4")), weights


def weighted(indices):
    return lambda table, weights: ragged.gather_sum(table, indices, indices.with_values(weights))


@jax.jit
def with_transposes(table, indices, weights, cotangent):
    out, pull = jax.vjp(weighted(indices), table, weights.values)
    return out, *pull(cotangent)


@pytest.mark.parametrize(
    ("dtype", "features"),
    [
        ("f4", (127,)),
        pytest.param("f4", (), marks=sweep),
        *(
            pytest.param(*x, marks=sweep)
            for x in [("f8", ()), ("f8", (3, 21)), ("f4", (2,)), ("f4", (64,)), ("c8", (70,))]
        ),
    ],
)
def test_rows_of_every_size_match_scipy(backend, x64, dtype, features):
    table, indices, weights = problem(EDGES, features, dtype=dtype)
    cotangent = np.random.default_rng(1).normal(size=(len(EDGES), *features)).astype(dtype)
    found = with_transposes(table, indices, weights, cotangent)

    columns, offsets = np.asarray(indices.values)[:-3], np.asarray(indices.offsets)
    values = np.asarray(weights.values)[:-3].astype(np.clongdouble)
    matrix = scipy.sparse.csr_array((values, columns, offsets), (len(EDGES), len(table)))
    table, cotangent = (x.reshape(len(x), -1).astype(np.clongdouble) for x in (table, cotangent))
    dots = (table[columns] * np.repeat(cotangent, EDGES, axis=0)).sum(1)
    expected = matrix @ table, matrix.T @ cotangent, np.append(dots, [0, 0, 0])
    for ours, theirs in zip(found, expected, strict=True):
        atol = 16 * np.finfo(dtype).eps * abs(theirs).max()
        assert_allclose(np.reshape(ours, theirs.shape), theirs, rtol=0, atol=atol)


@sweep
@pytest.mark.parametrize("features", [(), (9,)])
@pytest.mark.optimised
def test_a_long_row_does_not_drift(backend, features):
    indices = Ragged.from_lengths(np.zeros(1_000_000, "i4"), [1_000_000])
    out = ragged.gather_sum(np.full((1, *features), 0.3, "f4"), indices)
    assert_allclose(out, 300_000, rtol=1e-6)


def test_half_precision_accumulates_in_float32(native):
    indices = Ragged.from_lengths(np.zeros(3000, "i1"), [3000])
    run = jax.jit(jax.value_and_grad(lambda table: ragged.gather_sum(table, indices)[0]))
    out, slope = run(jnp.ones(1, "f2"))
    assert (out.dtype, slope.dtype, out, slope[0]) == ("f2", "f2", 3000, 3000)


@sweep
@pytest.mark.parametrize("features", [(), (13,)])
@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_every_half_is_read_exactly_and_without_a_copy(backend, dtype, features):
    halves = np.arange(2**16, dtype="u2").view(dtype)
    table = np.resize(halves, (2**16, *features))
    indices = Ragged.from_lengths(np.arange(2**16), np.ones(2**16, int))
    with np.errstate(invalid="ignore"):
        expected = table.astype("f4")
        expected[abs(expected) < np.finfo("f4").tiny] = 0  # As XLA's own arithmetic has it.
    with jax.numpy_dtype_promotion("standard"):
        run = jax.jit(lambda table, r: ragged.gather_sum(table, r, r.with_values(jnp.ones(2**16))))
        assert_array_equal(run(table, indices), expected)
        if backend == "native":
            large = jax.ShapeDtypeStruct((10**7, *features), dtype)
            assert temporary_bytes(run, large, indices) < large.size


def test_records_and_integers_sum_as_jnp_does(native):
    table = {"flag": np.array([True, False]), "small": np.int8([[100, -1], [1, 2]])}
    out = ragged.gather_sum(table, Ragged.from_rows([[0, 0, 1], []]))
    assert jax.tree.map(np.ndarray.tolist, jax.device_get(out)) == {
        "flag": [2, 0],
        "small": [[201, 0], [0, 0]],
    }


@pytest.mark.parametrize("shape", [(2, 1, 1), pytest.param((2, 3, 4), marks=sweep)])
def test_weights_broadcast_against_the_features(native, shape):
    table, indices, _ = problem([3, 0, 4], (2, 3, 1))
    weights = np.random.default_rng(1).normal(size=(10, *shape)).astype("f4")
    terms = weights[:7] * table[np.asarray(indices.values)[:7]]
    expected = [x.sum(0) for x in np.split(terms, [3, 3])]
    assert_allclose(weighted(indices)(table, weights), expected, atol=1e-5)


def test_nothing_to_look_up(backend):
    out = ragged.gather_sum(
        np.zeros((0, 2), "f4"), Ragged.from_rows([[], []], capacity=3, dtype=int)
    )
    assert_array_equal(out, np.zeros((2, 2)))


@sweep
def test_derivatives_to_third_order(backend, x64):
    table, indices, weights = problem([3, 0, 4], (2,), entries=4, dtype="f8")
    f = jax.jit(lambda *args: jnp.sin(weighted(indices)(*args)))
    check_grads(f, (table, weights.values), 3, ["rev"], eps=1e-6)


@sweep
@pytest.mark.parametrize("axes", [(None, 0), (0, None)])
def test_second_gradient_of_nested_vmap_matches_plain_jax(backend, axes):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(2, 5, 3)).astype("f4")
    members = [Ragged.from_lengths(rng.integers(0, 5, 6), n, capacity=6) for n in ([1, 3], [6, 0])]
    indices, weights = ragged.stack(members), rng.normal(size=(2, 6)).astype("f4")

    def plain(table, indices, weights):
        slots = jnp.arange(6)[None]
        inside = (indices.offsets[:-1, None] <= slots) & (slots < indices.offsets[1:, None])
        return jnp.where(inside, weights[None], 0) @ table[indices.values]

    def second(f):
        inner = jax.vmap(f, (axes[0], axes[1], axes[1]))
        both = jax.vmap(inner, (axes[1], axes[0], axes[0]))
        first = jax.grad(lambda p: jnp.sin(both(p[0], indices, p[1])).sum())
        return jax.jit(jax.grad(lambda p: sum(jnp.sin(x).sum() for x in first(p))))

    ours = second(lambda table, indices, weights: weighted(indices)(table, weights))
    for a, b in zip(ours((table, weights)), second(plain)((table, weights)), strict=True):
        assert_allclose(a, b, rtol=1e-4, atol=1e-4)


def test_a_replicated_table_gets_every_devices_gradient(backend):
    stack = ragged.stack([Ragged.from_rows([[0], [1, 1]]), Ragged.from_rows([[1], []])])

    @functools.partial(jax.shard_map, mesh=mesh(), in_specs=(P(), P("d")), out_specs=P())
    def total(table, stack):
        return jax.lax.psum(jax.vmap(ragged.gather_sum, (None, 0))(table, stack).sum(), "d")

    assert jax.jit(jax.grad(total))(jnp.ones(3), stack).tolist() == [1, 3, 0]


def test_the_members_or_the_table_may_lie_on_an_explicit_mesh_axis(native):
    indices, table = Ragged.from_rows([[0], [1, 1]]), np.ones(4, "f4")
    stack = ragged.stack([indices, Ragged.from_rows([[1], []])])
    single = jax.jit(jax.grad(lambda table: ragged.gather_sum(table, indices).sum()))
    mapped = jax.jit(jax.grad(lambda *args: jax.vmap(ragged.gather_sum, (None, 0))(*args).sum()))
    explicit = (jax.sharding.AxisType.Explicit,)
    with jax.set_mesh(jax.make_mesh((2,), ("d",), explicit, devices=jax.devices("cpu"))):
        assert single(jax.device_put(table, P("d"))).tolist() == [1, 2, 0, 0]
        assert mapped(table, jax.device_put(stack, P("d"))).tolist() == [1, 3, 0, 0]


def temporary_bytes(f, *args):
    return jax.jit(f).lower(*args).compile().memory_analysis().temp_size_in_bytes


def test_no_derivative_holds_the_gathered_array(backend):
    if backend == "accelerator" and jax.default_backend() == "cpu":
        pytest.skip("It relies on a GPU's fusion. `make counts` checks that.")
    table, indices, weights = problem([1000] * 100, (128,))
    first = jax.grad(lambda p, indices: jnp.sin(weighted(indices)(*p)).sum())
    second = jax.grad(lambda *args: sum(jnp.sin(x).sum() for x in first(*args)))
    with ragged.options(checks=False):
        used = temporary_bytes(second, (table, weights.values), indices)
    assert used < indices.capacity * table[0].nbytes / 3


def test_a_table_shared_under_vmap_is_not_copied(backend):
    table = jax.ShapeDtypeStruct((100_000, 16), "f4")
    stack = ragged.stack([Ragged.from_rows([[i], [1, 2]]) for i in range(32)])

    def loss(table, stack):
        return jnp.sin(jax.vmap(ragged.gather_sum, (None, 0))(table, stack)).sum()

    assert temporary_bytes(jax.value_and_grad(loss), table, stack) < 4 * table.size


@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_out_of_range_raises(native, index):
    table, indices = jnp.ones(3), Ragged.from_rows([[0], [1, index]])
    message = f"Index {index} is out of range for a table of length 3"
    with pytest.raises(IndexError, match=message):
        ragged.gather_sum(table, indices)
    raises_at_run_time(message, jax.grad(lambda *a: ragged.gather_sum(*a).sum()), table, indices)


def test_a_wide_index_does_not_wrap_into_range(native, x64):
    indices = Ragged.from_rows([[0, 2**32]])
    with pytest.raises(IndexError, match="Index 4294967296"):
        ragged.gather_sum(jnp.ones(3), indices)
    raises_at_run_time("out of range", ragged.gather_sum, jnp.ones(3), indices)


INDICES = Ragged.from_rows([[0, 1], [2]])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((np.ones(3), [[0], [1]]), TypeError, "indices must be a Ragged"),
        ((np.ones(3), INDICES.with_values(np.ones(3))), TypeError, "must be integers"),
        ((np.ones(3), INDICES.with_values(np.ones((3, 1), int))), ValueError, "one integer per"),
        ((INDICES, INDICES), TypeError, "table is a Ragged"),
        ((1.0, INDICES), ValueError, "at least 1 axis"),
        ((np.ones(3), INDICES, np.ones(3)), TypeError, "weights must be a Ragged"),
        ((np.ones(3), INDICES, Ragged.from_rows([[1], [2, 3]])), ValueError, "same offsets"),
        ((np.ones((3, 2)), INDICES, INDICES.with_values(np.ones((3, 3)))), ValueError, "broadcast"),
    ],
)
def test_refusals(arguments, error, message, unchecked_types):
    with pytest.raises(error, match=message):
        ragged.gather_sum(*arguments)


@pytest.mark.parametrize("features", [(), (19,)])
def test_hostile_offsets_and_indices_read_only_the_buffers(native, features):
    @jax.jit
    def run(offsets, indices):
        r, ones = Ragged(indices, offsets), functools.partial(jnp.ones, dtype="f4")
        weights = r.with_values(ones(3000))
        return with_transposes(ones((7, *features)), r, weights, ones((49, *features)))

    rng = np.random.default_rng(0)
    for limit in [9, 4000, 2**31 - 1] * 20:
        with ragged.options(checks=False):
            outs = run(*(rng.integers(-limit, limit, n, np.int32) for n in (50, 3000)))
        for out in map(np.asarray, outs):
            assert out.min() >= 0 and out.sum() <= 3000 * np.prod(features)


DIGEST = """
import hashlib, os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
import jax, numpy as np, ragged
rng, digest = np.random.default_rng(0), hashlib.sha256()
lengths = [70_000, *rng.integers(0, 100, 2000), *rng.poisson(2, 20_000)]
indices = ragged.Ragged.from_lengths(rng.integers(0, 999, sum(lengths)), lengths)
weights = rng.normal(size=sum(lengths)).astype("f4")
f = lambda table, weights: ragged.gather_sum(table, indices, indices.with_values(weights))
for shape in [999, (999, 20)]:
    out, pull = jax.vjp(f, rng.normal(size=shape).astype("f4"), weights)
    digest.update(b"".join(np.asarray(x).tobytes() for x in (out, *pull(out))))
print(digest.hexdigest())
"""


@sweep
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="Needs Linux to limit the cores.")
def test_same_bits_on_any_number_of_threads(native):
    env = os.environ | {"RAGGED_BACKEND": "native"}
    one, many = (subprocess.check_output([sys.executable, "-c", DIGEST, n], env=env) for n in "18")
    assert one == many


def test_cora_pagerank_and_median_neighbour_degree(dataset, backend, x64):
    data = dataset("cora")

    @jax.jit
    def analyse(neighbours):
        degree, n = neighbours.lengths.astype(float), len(neighbours)

        def step(_, rank):
            return 0.15 / n + 0.85 * ragged.gather_sum(rank / degree, neighbours)

        rank = jax.lax.fori_loop(0, 200, step, jnp.full(n, 1 / n))
        return rank, neighbours.map(lambda j: degree[j]).median()

    rank, median = analyse(Ragged.from_lengths(data["neighbor"], data["degree"]))
    assert_allclose(rank, data["ref_pagerank"], rtol=1e-8)
    assert_array_equal(median, data["ref_median_neighbor_degree"])
