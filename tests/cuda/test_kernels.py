"""The CUDA kernels against float64 loops over rows, on a GPU or in the emulator."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose, assert_array_equal

from ragged import _kernels as kernels

from ..kernels import fuzz
from .rows import layouts, per_row, per_slot, spoil_padding, tile_sizes
from .test_backend import WITH_CUDA_FORMS

pytestmark = pytest.mark.usefixtures("cuda")

EPS = np.finfo("float32").eps
UFUNCS = dict(sum=np.add, prod=np.multiply, max=np.maximum, min=np.minimum, logsumexp=np.logaddexp)
IDENTITIES = dict(sum=0, prod=1, max=-np.inf, min=np.inf, logsumexp=-np.inf)
OPS = ["sum", "prod", "max", "min"]
FEATURES = [(), (3,), (5, 7)]


def each(names, *choices, always=4):
    """Every combination. Outside the sweep, each choice advances at a pace of its own."""
    quick = {
        tuple(c[(i + k * (i // len(c))) % len(c)] for k, c in enumerate(choices))
        for i in range(always)
    }
    marks = {False: pytest.mark.sweep, True: ()}
    cases = [pytest.param(*x, marks=marks[x in quick]) for x in itertools.product(*choices)]
    return pytest.mark.parametrize(names, cases, ids=str)


def numbers(op, dtype, *shape, seed=0):
    """Numbers on which `op` is exact, so that one element out of place shows in a long row."""
    rng = np.random.default_rng(seed)
    if op == "prod":
        return rng.choice([-1, 1], shape).astype(jnp.dtype(dtype))
    limit = 9 if op == "sum" else 10**6
    return rng.integers(-limit, limit + 1, shape).astype(jnp.dtype(dtype))


def normal(*shape, seed=0, dtype="float32"):
    return np.random.default_rng(seed).normal(size=shape).astype(jnp.dtype(dtype))


def identity(op, dtype):
    limits = (-(2**31), 2**31 - 1) if dtype == "int32" else (-np.inf, np.inf)
    return np.clip(IDENTITIES[op], *limits)


def rounded(x, dtype):
    return x.astype(jnp.dtype(dtype)).astype("float64")


def as_float64(x):
    return np.asarray(x).astype("float64")


def softmax(x):
    weights = np.exp(x - x.max(0))
    return weights / weights.sum(0)


def logsumexp(x):
    return np.logaddexp.reduce(x, 0, initial=-np.inf)


def running(op, reverse, exclusive, first):
    def on_row(x):
        out = UFUNCS[op].accumulate(x[::-1] if reverse else x)
        out = np.concatenate([np.full_like(x[:1], first), out[:-1]]) if exclusive else out
        return out[::-1] if reverse else out

    return on_row


@each("op, dtype, features", OPS, ["float32", "bfloat16", "int32"], FEATURES)
def test_reductions(op, dtype, features):
    capacity, all_offsets = layouts(features)
    x = numbers(op, dtype, capacity, *features)
    flags = [normal(capacity, *shape) > 0 for shape in ((), features)]
    wide, first = "int32" if dtype == "int32" else "float32", identity(op, dtype)

    @jax.jit
    def run(offsets, x, flags):
        return [kernels.reduce(offsets, x, op, wide, where) for where in (None, *flags)]

    for offsets in all_offsets:
        found = run(offsets, spoil_padding(x, offsets), flags)
        for out, keep in zip(found, [np.ones(capacity, bool), *flags], strict=True):
            kept = np.where(keep.T, as_float64(x).T, first).T
            expected = per_row(lambda row: UFUNCS[op].reduce(row, 0, initial=first), offsets, kept)
            assert_array_equal(out, expected)


@pytest.mark.parametrize(("dtype", "wide"), [("bool", "int32"), ("int32", "float32")])
def test_a_sum_converts_as_it_reads(dtype, wide):
    capacity, all_offsets = layouts()
    x, offsets = numbers("sum", "int32", capacity).clip(0).astype(dtype), all_offsets[4]
    found = kernels.reduce(offsets, spoil_padding(x, offsets), dtype=wide)
    assert_array_equal(found, per_row(np.sum, offsets, x))


@each(
    "op, dtype, features, reverse, exclusive",
    OPS,
    ["float32", "bfloat16", "int32"],
    FEATURES,
    [False, True],
    [False, True],
    always=6,
)
def test_scans(op, dtype, features, reverse, exclusive):
    capacity, all_offsets = layouts(features)
    x = numbers(op, dtype, capacity, *features)
    run = jax.jit(lambda *xs: kernels.scan(*xs, op, reverse, exclusive))
    for offsets in all_offsets:
        expected = per_slot(running(op, reverse, exclusive, identity(op, dtype)), offsets, x)
        found = run(offsets, spoil_padding(x, offsets))
        assert_array_equal(as_float64(found), rounded(expected, dtype))


@each("features, reverse, exclusive", FEATURES, [False, True], [False, True], always=2)
def test_cumlogsumexp(features, reverse, exclusive):
    capacity, all_offsets = layouts(features)
    x, on_row = normal(capacity, *features), running("logsumexp", reverse, exclusive, -np.inf)
    run = jax.jit(lambda *xs: kernels.scan(*xs, "logsumexp", reverse, exclusive))
    for offsets in all_offsets:
        found = run(offsets, spoil_padding(x, offsets))
        assert_allclose(found, per_slot(on_row, offsets, x), rtol=16 * EPS, atol=4 * EPS)


@each("features, reverse, exclusive", FEATURES, [False, True], [False, True], always=3)
def test_recurrence(features, reverse, exclusive):
    def on_row(inputs, decay):
        # With decays of 1 and -1, each state is a signed sum of the inputs so far.
        inputs, decay = (x[::-1] if reverse else x for x in (inputs, decay))
        signs = np.cumprod(np.concatenate([np.ones_like(decay[:1]), decay[1:]]), 0)
        states = signs * np.cumsum(signs * inputs, 0)
        states = np.concatenate([0 * states[:1], states[:-1]]) if exclusive else states
        return states[::-1] if reverse else states

    capacity, all_offsets = layouts(features)
    inputs, decay = (numbers(op, "float32", capacity, *features) for op in ("sum", "prod"))
    run = jax.jit(functools.partial(kernels.recurrence, reverse=reverse, exclusive=exclusive))
    for offsets in all_offsets:
        unused, filled = spoil_padding(decay, offsets), np.diff(offsets) > 0
        unused[(offsets[1:] - 1 if reverse else offsets[:-1])[filled]] = np.nan
        found = run(offsets, unused, spoil_padding(inputs, offsets))
        assert_array_equal(found, per_slot(on_row, offsets, inputs, decay))


def test_decays_whose_product_leaves_the_range():
    n, offsets = 9000, np.int32([0, 9000, 18000])
    decay, inputs = np.repeat(np.float32([0.5, 2]), n), np.zeros(2 * n, "float32")
    inputs[0] = np.inf
    found = kernels.recurrence(offsets, decay, inputs, reverse=False, exclusive=False)
    assert_array_equal(found, np.repeat([np.inf, 0], n))


@each("dtype, features", ["float32", "bfloat16"], FEATURES, always=3)
def test_softmax_and_logsumexp(dtype, features):
    capacity, all_offsets = layouts(features)
    x, rtol = normal(capacity, *features, dtype=dtype), 16 * EPS

    @jax.jit
    def run(*arrays):
        weights = [kernels.softmax(*arrays, log) for log in (False, True)]
        return kernels.logsumexp(*arrays, jnp.dtype("float32")), *weights

    for offsets in all_offsets:
        total, shares, logs = run(offsets, spoil_padding(x, offsets))
        assert_allclose(total, per_row(logsumexp, offsets, x), rtol, 4 * EPS)
        within = rtol + (2**-8 if dtype == "bfloat16" else 0)  # Rounded once, to the nearest.
        assert_allclose(as_float64(shares), per_slot(softmax, offsets, x), within)
        expected = per_slot(lambda row: row - logsumexp(row), offsets, x)
        assert_allclose(as_float64(logs), expected, within, 4 * EPS)


@each("features", FEATURES, always=2)
def test_derivatives_of_softmax_and_logsumexp(features):
    capacity, all_offsets = layouts(features)
    x, y = (normal(capacity, *features, seed=seed) for seed in (0, 1))

    @jax.jit
    def run(offsets, x, y):
        def logs(x):
            return kernels.softmax(offsets, x, log=True)

        totals, pull = jax.vjp(lambda x: kernels.logsumexp(offsets, x, x.dtype), x)
        backwards = jax.vjp(logs, x)[1](y)
        return totals, *pull(jnp.ones_like(totals)), *jax.jvp(logs, (x,), (y,)), *backwards

    on_rows = [
        lambda x, y: softmax(x),
        lambda x, y: x - logsumexp(x),
        lambda x, y: y - (softmax(x) * y).sum(0),
        lambda x, y: y - softmax(x) * y.sum(0),
    ]
    for offsets in all_offsets:
        totals, *found = run(offsets, spoil_padding(x, offsets), spoil_padding(y, offsets))
        assert_allclose(totals, per_row(logsumexp, offsets, x), 16 * EPS, 4 * EPS)
        for out, on_row in zip(found, on_rows, strict=True):
            assert_allclose(out, per_slot(on_row, offsets, x, y), 16 * EPS, 16 * EPS)


@each("dtype", ["float32", "bfloat16"], always=2)
def test_gradients_of_scans(dtype):
    capacity, all_offsets = layouts()
    x = np.random.default_rng(0).permutation(capacity).astype("float32")
    y = numbers("sum", dtype, capacity)

    @jax.jit
    def run(offsets, x, y):
        def pull(op, x, y):
            return jax.vjp(lambda x: kernels.scan(offsets, x, op), x)[1](y)[0]

        return pull("sum", y, y), pull("max", x, y.astype("float32"))

    def to_the_leaders(x, y):
        leads = x == np.maximum.accumulate(x)
        return np.bincount(np.maximum.accumulate(leads * np.arange(len(x))), y, len(x))

    for offsets in all_offsets[1:8]:
        of_sum, of_max = run(offsets, spoil_padding(x, offsets), spoil_padding(y, offsets))
        expected = per_slot(running("sum", True, False, 0), offsets, y)
        assert_array_equal(as_float64(of_sum), rounded(expected, dtype))
        assert_array_equal(of_max, per_slot(to_the_leaders, offsets, x, y))


@pytest.mark.parametrize("n", [4, 9000])
def test_special_rows(n):
    inf, nan = np.inf, np.nan
    x = np.zeros((6, n), "float32")
    x[0], x[1, [0, -1]], x[2, n // 2], x[3, [0, -1]], x[4] = -inf, inf, nan, [inf, nan], -inf
    x[4, 1] = -3e38
    offsets, x = np.arange(7, dtype="int32") * n, x.ravel()
    shares = np.zeros((6, n))
    shares[1, [0, -1]], shares[2:4], shares[4, 1], shares[5] = 0.5, nan, 1, 1 / n
    assert_allclose(kernels.softmax(offsets, x), shares.ravel(), 4 * EPS)
    with np.errstate(divide="ignore"):
        assert_allclose(kernels.softmax(offsets, x, True), np.log(shares.ravel()), 4 * EPS)
    totals = kernels.logsumexp(offsets, x, x.dtype)
    assert_allclose(totals, [-inf, inf, nan, nan, -3e38, np.log(n)], 4 * EPS)
    for op in ("sum", "max", "min"):
        expected = per_row(functools.partial(UFUNCS[op].reduce, initial=IDENTITIES[op]), offsets, x)
        assert_array_equal(kernels.reduce(offsets, x, op), expected)
    for op in ("sum", "max", "min", "logsumexp"):
        expected = per_slot(UFUNCS[op].accumulate, offsets, x)
        assert_allclose(kernels.scan(offsets, x, op), expected, 16 * EPS)


def test_a_product_is_taken_in_order():
    x, offsets = np.tile(np.float32([2.0**60, 2.0**-60]), 6000), np.int32([0, 12_000])
    assert kernels.reduce(offsets, x, "prod").tolist() == [1]
    assert kernels.scan(offsets, x, "prod").tolist() == [2**60, 1] * 6000


def test_every_bfloat16_is_read_and_written_exactly():
    x = np.arange(2**16, dtype=np.uint16).view(jnp.bfloat16)
    with np.errstate(invalid="ignore"):
        x = x[~((x != 0) & (abs(x.astype("f4")) < np.finfo("f4").tiny))]  # A CPU flushes these.
        found = kernels.scan(np.arange(len(x) + 1, dtype="int32"), x, "max")
        assert_array_equal(as_float64(found), as_float64(x))


@each("dtype, features", ["float32", "bool", "int16", "bfloat16"], FEATURES)
def test_broadcast(dtype, features):
    capacity, all_offsets = layouts(features)
    values = numbers("sum", dtype, all_offsets.shape[1] - 1, *features)
    run = jax.jit(lambda *xs: [kernels.broadcast(*xs, capacity, pad) for pad in (False, True)])
    for offsets in all_offsets:
        expected = np.zeros((capacity, *features))
        expected[: offsets[-1]] = np.repeat(as_float64(values), np.diff(offsets), 0)
        plain, padded = run(offsets, values)
        assert_array_equal(as_float64(plain), expected)
        expected[offsets[-1] :] = expected[0]
        assert_array_equal(as_float64(padded), expected)


@each("dtype, features, weighted", ["float32", "bfloat16"], [*FEATURES, (70,)], [True, False])
def test_gather_sum_and_its_gradients(dtype, features, weighted):
    capacity, all_offsets = layouts(features)
    indices = np.random.default_rng(0).geometric(0.1, capacity).clip(0, 49).astype("int32")
    table, weights = numbers("sum", dtype, 50, *features), numbers("prod", "float32", capacity) * 2
    slopes = numbers("sum", "float32", all_offsets.shape[1] - 1, *features, seed=1)
    factors = weights.reshape(-1, *[1] * len(features)) if weighted else 1

    @jax.jit
    def run(offsets, indices, table, weights):
        def f(table, weights):
            return kernels.gather_sum(offsets, indices, table, weights if weighted else None)

        out, pull = jax.vjp(f, table, weights)
        return out, *pull(slopes)

    for offsets in all_offsets:
        spoilt = [spoil_padding(x, offsets) for x in (indices, weights)]
        out, of_table, of_weights = run(offsets, spoilt[0], table, spoilt[1])
        entries, repeated = as_float64(table)[indices], np.zeros((capacity, *features))
        assert_array_equal(out, per_row(lambda row: row.sum(0), offsets, entries * factors))
        repeated[: offsets[-1]] = np.repeat(slopes, np.diff(offsets), 0)
        expected = np.zeros(table.shape)
        np.add.at(expected, indices, repeated * factors)
        assert_array_equal(as_float64(of_table), rounded(expected, dtype))
        assert_array_equal(of_weights, (entries * repeated).reshape(capacity, -1).sum(1) * weighted)


def test_gather_sum_of_integers_wraps():
    offsets, indices = np.int32([0, 1, 9001]), np.arange(9001, dtype="int32") % 2
    table, weights = np.int32([2**30 + 1, 7]), np.arange(9001, dtype="int32")
    terms = table[indices] * weights
    found = kernels.gather_sum(offsets, indices, table, weights)
    assert_array_equal(found, [terms[0], terms[1:].sum(dtype="int32")])


def test_sums_by_id_leave_out_padding_and_ids_out_of_range():
    ids, x = np.arange(9000, dtype="int32") % 13 - 2, numbers("sum", "float32", 9000, 3)
    offsets = np.int32([0, 5, 8000])
    found = kernels.sum_by_id(offsets, ids, spoil_padding(x, offsets), size=9)
    assert_array_equal(found, [x[:8000][ids[:8000] == i].sum(0) for i in range(9)])


def several(offsets, x):
    total = kernels.reduce(offsets, x)
    spread = kernels.broadcast(offsets, total, len(x))
    return total, spread, kernels.scan(offsets, x, reverse=True), kernels.softmax(offsets, x)


def check_several(found, offsets, x):
    assert_array_equal(found[0], per_row(lambda row: row.sum(0), offsets, x))
    assert_array_equal(found[1], per_slot(lambda row: row.sum(0), offsets, x))
    assert_array_equal(found[2], per_slot(running("sum", True, False, 0), offsets, x))
    assert_allclose(found[3], per_slot(softmax, offsets, x), 16 * EPS)


@each("features", [(17,), ()], always=1)
def test_rows_that_cross_several_groups_of_tiles(features):
    offsets = np.cumsum([0, 3, 530, 0, 20, 1], dtype="int32") * (tile_sizes(features)[2] + 1)
    x = numbers("sum", "float32", offsets[-1] + 999, *features)
    check_several(jax.jit(several)(offsets, spoil_padding(x, offsets)), offsets, x)


@pytest.mark.sweep
def test_a_row_that_crosses_more_groups_than_a_block_has_threads():
    n = 258 * 256 * tile_sizes((17,))[2]
    found = kernels.reduce(np.int32([0, 5, n]), jnp.ones((n, 17), bool), dtype="int32")
    assert found.tolist() == [[5] * 17, [n - 5] * 17]


def test_millions_of_terms_stay_accurate():
    n, term = 2**20, float(np.float32(0.1))
    offsets, x = np.int32([0, 3, 3 + n]), np.full(3 + n, term, "float32")
    assert_allclose(kernels.reduce(offsets, x)[1], n * term, 8 * EPS)
    assert_allclose(kernels.scan(offsets, x)[3:], np.arange(1, n + 1) * term, 8 * EPS)


@each("mapped", [(0, 0, 0), (0, None, 0), (None, 0, None), (None, None, None)], always=3)
def test_a_batch_may_share_its_offsets(mapped):
    capacity, all_offsets = layouts((9,))
    x = numbers("sum", "float32", 2, 3, 2, capacity, 9)
    offsets = all_offsets[1:13].reshape(2, 3, 2, -1)[
        tuple(0 if m is None else np.s_[:] for m in mapped)
    ]
    f = several
    for axis in reversed(mapped):
        f = jax.vmap(f, (axis, 0))
    found = [np.asarray(out) for out in jax.jit(f)(offsets, x)]
    for i in np.ndindex(2, 3, 2):
        own = offsets[tuple(k for k, axis in zip(i, mapped, strict=True) if axis == 0)]
        check_several([out[i] for out in found], own, x[i])


@each("axes", [(None, 0, None, 0), (0, None, 0, None)], always=2)
def test_a_batch_may_share_any_argument_of_gather_sum(axes):
    capacity, all_offsets = layouts((9,))
    indices = numbers("sum", "int32", 2, capacity) + 9
    table, weights = numbers("sum", "float32", 2, 19, 9), numbers("sum", "float32", 2, capacity)
    arrays = all_offsets[[2, 4]], indices, table, weights
    given = [x if axis == 0 else x[0] for x, axis in zip(arrays, axes, strict=True)]
    for i, out in enumerate(jax.jit(jax.vmap(kernels.gather_sum, axes))(*given)):
        offsets, at, entries, factors = (x[i * (a == 0)] for x, a in zip(arrays, axes, strict=True))
        terms = entries[at] * factors[:, None]
        assert_array_equal(out, per_row(lambda row: row.sum(0), offsets, terms))


def test_a_batch_is_split_among_devices_with_its_scratch():
    capacity, all_offsets = layouts()
    devices = jax.devices()[:2]
    sharding = NamedSharding(jax.sharding.Mesh(np.array(devices), "d"), P("d"))
    x, offsets = numbers("sum", "float32", 4, capacity), all_offsets[4]
    f, split = jax.jit(jax.vmap(several, (None, 0))), jax.device_put(x, sharding)
    assert "all-gather" not in f.lower(offsets, split).compile().as_text()
    found = [np.asarray(out) for out in f(offsets, split)]
    for i in range(4):
        check_several([out[i] for out in found], offsets, x[i])


@pytest.mark.parametrize(("rows", "shape"), [(0, (0,)), (0, (5,)), (9000, (0,)), (2, (5, 0))])
def test_empty_arrays(rows, shape):
    offsets, x = np.zeros(rows + 1, "int32"), np.full(shape, np.nan, "float32")

    def lookups(table, weights):
        return kernels.gather_sum(offsets, np.ones(len(x), "int32"), table, weights)

    @jax.jit
    def run(offsets, x):
        out, pull = jax.vjp(lookups, x[:0], jnp.ones(len(x), x.dtype))
        return *several(offsets, x), out, *pull(out)

    found, sums = run(offsets, x), (rows, *shape[1:])
    shapes = [sums, shape, shape, shape, sums, (0, *shape[1:]), shape[:1]]
    assert [out.shape for out in found] == shapes and not any(map(np.any, found))


def test_results_repeat_exactly():
    capacity, all_offsets = layouts()
    x, indices = normal(capacity), numbers("sum", "int32", capacity) + 9

    @jax.jit
    def run(offsets, x):
        out, pull = jax.vjp(lambda table: kernels.gather_sum(offsets, indices, table, x), x[:19])
        return *several(offsets, x), out, *pull(out)

    def bits(offsets):
        return b"".join(np.asarray(out).tobytes() for out in run(offsets, x))

    # Each run finds the scratch as the one before it left it.
    assert len({bits(all_offsets[i]) for i in (4, 6, 4, 2, 4, 0, 4)}) == 4


def test_hostile_offsets_leave_the_next_call_unharmed():
    capacity, all_offsets = layouts()
    x, run = numbers("sum", "float32", capacity), jax.jit(several)
    rng = np.random.default_rng(0)
    for limit in [5, capacity, 2 * capacity, 2**31 - 1]:
        jax.block_until_ready(
            run(rng.integers(-limit // 4, limit, all_offsets.shape[1], "int32"), x)
        )
        check_several(run(all_offsets[4], x), all_offsets[4], x)


@pytest.mark.sweep
@pytest.mark.parametrize("name", WITH_CUDA_FORMS)
def test_arbitrary_offsets_and_indices_do_not_crash(name):
    with jax.enable_x64():
        assert sum(fuzz.run(name, seed) for seed in range(4)) > 0
