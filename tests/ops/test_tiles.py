"""`map` with large arguments per row."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose, assert_array_equal

import ragged
from ragged import Ragged
from ragged._ops import map as mapping
from ragged._ops import tiles, tiling

from ..harness import assert_rows, mesh, padded_with_nan, portable_in_sweep, rows_of

LENGTHS = [0, 150, 1, 0, 37, 64, 0]


@pytest.fixture(params=["at once", "in a loop"])
def tiled(request, monkeypatch):
    """Small data takes the loop if the limits are small. Each test must use the tiles."""
    monkeypatch.setattr(tiling, "_MIN_BYTES_SAVED", 100)
    if request.param == "in a loop":
        monkeypatch.setattr(tiling, "_MAX_BYTES_AT_ONCE", 100)
        monkeypatch.setattr(tiling, "_LOOP_STEPS", 4)
    steps, run = [], tiles.map_tiles
    monkeypatch.setattr(mapping, "map_tiles", lambda *xs: steps.append(xs[-1].steps) or run(*xs))
    yield
    assert steps and all((n > 1) == (request.param == "in a loop") for n in steps)


def data(lengths=LENGTHS, capacity=300):
    rng = np.random.default_rng(0)
    r = padded_with_nan([rng.uniform(1, 2, (n, 3)) for n in lengths], capacity)
    return r, rng.uniform(1, 2, (len(lengths), 3, 5)).astype("f4")


def layer(x, matrix):
    return jnp.log(x @ matrix)  # It is not defined at zeros.


def slope_on_row(x, matrix):
    return x.T @ (1 / (x @ matrix))


@portable_in_sweep
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_values_and_gradients(tiled, backend, wrap):
    r, matrices = data()
    matrices[[0, 3, 6]] = np.nan  # Those of the empty rows.

    def loss(matrices, scale, values, r):
        out = r.with_values(values).map(lambda x, m: scale * layer(x, m), matrices)
        return out.sum(axis=None), out

    one = np.float32(1)
    (d_matrices, d_scale, dx), out = wrap(jax.grad(loss, (0, 1, 2), has_aux=True))(
        matrices, one, r.values, r
    )
    pairs = list(zip(rows_of(r), matrices.astype(float), strict=True))
    assert_rows(out, [np.log(x @ m) for x, m in pairs])
    assert_rows(d_matrices, [slope_on_row(*pair) for pair in pairs])
    assert_rows(r.with_values(dx), [1 / (x @ m) @ m.T for x, m in pairs])
    assert_allclose(d_scale, sum(np.log(x @ m).sum() for x, m in pairs), rtol=1e-5)
    assert not np.any(dx[sum(LENGTHS) :]) and not np.any(out.values[sum(LENGTHS) :])


def test_a_member_with_no_elements_gives_no_gradient(tiled):
    (r, matrices), (empty, _) = data(), data([0] * len(LENGTHS))

    def loss(matrices, scale, r):
        return r.map(lambda x, m: scale * layer(x, m), matrices).sum(axis=None)

    run = jax.jit(jax.vmap(jax.grad(loss, (0, 1)), (None, None, 0)))
    d_matrices, d_scale = run(matrices, np.float32(1), ragged.stack([r, empty]))
    assert_rows(d_matrices[0], list(map(slope_on_row, rows_of(r), matrices)))
    assert not np.any(d_matrices[1]) and d_scale[1] == 0


@pytest.mark.parametrize("how", ["shard_map", "explicit mesh"])
def test_devices_share_the_matrices(tiled, how):
    (a, matrices), (b, _) = data(), data(LENGTHS[::-1])

    def total(matrices, scale, stack):
        def one(r):
            return r.map(lambda x, m: scale * layer(x, m), matrices).sum(axis=None)

        return jax.vmap(one)(stack).sum()

    def on_devices(matrices, scale, stack):
        return lax.psum(total(matrices, scale, stack), "d")

    stack, devices = ragged.stack([a, b]), mesh()
    if how == "shard_map":
        loss = jax.shard_map(on_devices, mesh=devices, in_specs=(P(), P(), P("d")), out_specs=P())
    else:
        loss, devices = total, jax.make_mesh((2,), ("d",), (jax.sharding.AxisType.Explicit,))
    with jax.set_mesh(devices):
        found = jax.jit(jax.grad(loss))(
            matrices, np.ones(5, "f4"), jax.device_put(stack, NamedSharding(devices, P("d")))
        )
    each = [np.array(list(map(slope_on_row, rows_of(r), matrices))) for r in (a, b)]
    assert_allclose(found, sum(each), rtol=1e-5)


def test_records_keys_and_integers(tiled):
    r = Ragged.from_lengths({"i": np.arange(252) % 40, "x": np.ones(252, "f4")}, LENGTHS)
    tables, keys = np.arange(7 * 40).reshape(7, 40), jax.random.split(jax.random.key(0), 7)

    def f(element, other, own):
        noise = jax.random.uniform(jax.random.fold_in(own["key"], element["i"]))
        return {"entry": own["table"][element["i"]] + other, "noise": noise, "one": 1}

    out = r.map(f, r["i"], {"table": tables, "key": keys, "unused": None})
    assert_rows(out["entry"], [t[i] + i for t, i in zip(tables, rows_of(r["i"]), strict=True)])
    assert out["noise"][4][2] == jax.random.uniform(jax.random.fold_in(keys[4], 153 % 40))
    assert_array_equal(out["one"].sum(), LENGTHS)


def test_half_precision_gradients_accumulate_in_float32(tiled):
    r = Ragged.from_lengths(jnp.full((3000, 16), 0.1, "bfloat16"), [3000])

    def loss(p):
        out = r.map(lambda x, matrix, scale: x @ matrix + x * scale, *p)
        return out.astype("f4").sum(axis=None)

    for slope in jax.grad(loss)((jnp.ones((1, 16, 16), r.dtype), jnp.ones((1, 16), r.dtype))):
        assert_allclose(slope.astype("f4"), 300, rtol=2**-7)


def test_the_loop_sums_a_shared_half_precision_gradient_in_float32(monkeypatch):
    monkeypatch.setattr(tiling, "_MAX_BYTES_AT_ONCE", 100)
    monkeypatch.setattr(tiling, "_LOOP_STEPS", 1024)
    r = Ragged.from_lengths(jnp.ones((2**15, 16), "bfloat16"), [32] * 1024)
    matrices = jnp.tile(jnp.eye(16, dtype=r.dtype), (1024, 1, 1))

    def loss(shared):
        return r.map(lambda x, m: x @ m @ shared, matrices).astype("f4").sum(axis=None)

    assert_array_equal(jax.jit(jax.grad(loss))(jnp.ones((16, 2), r.dtype)).astype("f4"), 2**15)


def test_a_long_half_precision_vector_takes_little_memory_and_does_not_drift():
    def loss(tables, r):
        return r.map(lambda i, table: table[i], tables).astype("f4").sum(axis=None)

    tables = jnp.ones((2, 4096), "bfloat16")
    r = Ragged.from_lengths(np.ones(2**15 + 2**10, "i4"), [2**15, 2**10])
    program = jax.jit(jax.value_and_grad(loss)).lower(tables, r).compile()
    assert program.memory_analysis().temp_size_in_bytes < r.capacity * tables[0].nbytes / 3
    total, slope = program(tables, r)
    assert total == r.capacity and slope[:, 1].tolist() == [2**15, 2**10]
    assert np.count_nonzero(slope) == 2


@pytest.mark.parametrize("at_once", [2**23, 100], ids=["at once", "in a loop"])
def test_a_vectorised_callback_gets_one_batch_axis(monkeypatch, at_once):
    monkeypatch.setattr(tiling, "_MIN_BYTES_SAVED", 100)
    monkeypatch.setattr(tiling, "_MAX_BYTES_AT_ONCE", at_once)

    def host(x, matrices):
        return np.sort(np.einsum("nd,ndf->nf", x, matrices), axis=1)

    def f(x, matrix):
        out = jax.ShapeDtypeStruct((5,), x.dtype)
        return jax.pure_callback(host, out, x, matrix, vmap_method="expand_dims")

    r, matrices = data()
    expected = [np.sort(x @ m) for x, m in zip(rows_of(r), matrices, strict=True)]
    assert_rows(jax.jit(lambda r: r.map(f, matrices))(r), expected)


def test_an_io_callback_runs_once_for_each_slot(monkeypatch):
    monkeypatch.setattr(tiling, "_MIN_BYTES_SAVED", 100)
    monkeypatch.setattr(tiling, "_MAX_BYTES_AT_ONCE", 100)
    (r, matrices), calls = data(capacity=sum(LENGTHS)), []

    def f(x, matrix):
        io_callback(calls.append, None, x)
        return layer(x, matrix)

    slope = jax.grad(lambda m: r.map(f, m).sum(axis=None))(matrices)
    assert_rows(slope, list(map(slope_on_row, rows_of(r), matrices)))
    jax.effects_barrier()
    assert len(calls) == sum(LENGTHS)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, one: x if one > 0 else -x,
        lambda x, one: x[jnp.arange(5) < 9 * one],
        lambda x, one: x * np.asarray(one * one, "f4"),
        lambda x, one: sum(x for _ in range(one * one)),
    ],
)
def test_a_function_that_needs_concrete_values_still_works_outside_jit(monkeypatch, f):
    monkeypatch.setattr(tiling, "_MIN_BYTES_SAVED", 100)
    monkeypatch.setattr(tiling, "_MAX_BYTES_AT_ONCE", 100)
    (r, matrices), one = data(), jnp.ones((), int)
    assert_rows(
        r.map(lambda x, m: f(x @ m, one), matrices), list(map(np.matmul, rows_of(r), matrices))
    )


@jax.custom_vjp
def clipped_product(x, w):
    return x @ w


clipped_product.defvjp(
    lambda x, w: (x @ w, (x, w)),
    lambda saved, g: (saved[1] @ g, jnp.clip(jnp.outer(saved[0], g), -1, 1)),
)


@pytest.mark.optimised
@pytest.mark.parametrize(
    "f",
    [
        lambda x, w: x @ w,
        lambda x, w: jax.nn.gelu(x @ w) @ w.T,
        lambda x, w: jnp.tanh(x[:, None] * w).sum(axis=0),
        lambda x, w: lax.cond(x[0] > 0, jnp.matmul, lambda x, w: w[0] * x[0], x, w),
        clipped_product,
    ],
    ids=["product", "two layers", "a matrix for each element", "branch", "own gradient"],
)
@pytest.mark.slow
def test_memory_does_not_follow_tokens_times_matrix(backend, f):
    def loss(x, matrices, lengths):
        return (Ragged.from_lengths(x, lengths).map(f, matrices) ** 2).sum(axis=None)

    shapes = [((4096, 768), "f4"), ((8, 768, 3072), "f4"), ((8,), "i4")]
    arguments = [jax.ShapeDtypeStruct(*shape) for shape in shapes]
    program = jax.jit(jax.value_and_grad(loss, (0, 1))).lower(*arguments).compile()
    assert program.memory_analysis().temp_size_in_bytes < 500e6
