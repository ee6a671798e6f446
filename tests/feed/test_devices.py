"""Stacks on several devices, and in several processes."""

import functools
import json
import os
import re
import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose

import ragged
from ragged import NO_ROW, Ragged
from ragged._kernels import branch

from ..harness import (
    ROOT,
    assert_rows,
    padded_with_nan,
    raises_at_run_time,
    random_rows,
    run_script,
)
from ..operations import OPERATIONS

KINDS = pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)


def make_mesh(kind=AxisType.Explicit):
    return jax.make_mesh((2,), ("d",), (kind,), devices=jax.devices("cpu"))


def spread(tree, mesh):
    return jax.device_put(tree, NamedSharding(mesh, P("d")))


def run_locally(function, *args):
    """The result, and the types that the devices reduce. They may exchange nothing else."""
    compiled = jax.jit(function).lower(*args).compile()
    text = compiled.as_text()
    assert not re.findall("all-gather|all-to-all|collective-permute", text)
    reduced = re.findall(r"= (.*) all-reduce(?:-start)?\(", text)
    return compiled(*args), set(re.findall(r"\w+\[.*?\]", " ".join(reduced)))


@settings(max_examples=40)
@given(st.lists(st.sampled_from([0, 0, 1, 2, 5, 40]), max_size=30))
def test_shard_deals_each_row_once_and_balances(lengths):
    rows = [(100 * i + np.arange(n)).tolist() for i, n in enumerate(lengths)]
    mesh = make_mesh()
    stack, ids = ragged.shard(Ragged.from_rows(rows), mesh, "d")
    for x in (stack.values, stack.offsets, ids):
        assert x.sharding.is_equivalent_to(NamedSharding(mesh, P("d")), x.ndim) and len(x) == 2
    ids = ids.tolist()
    assert stack.to_list() == [[[] if i == NO_ROW else rows[i] for i in own] for own in ids]
    assert sorted(i for own in ids for i in own if i != NO_ROW) == list(range(len(rows)))
    assert np.ptp(np.asarray(stack.offsets)[:, -1]) <= max(lengths, default=0)


def test_shard_balances_elements_and_not_rows():
    r = Ragged.from_lengths(np.ones(200), [1] * 50 + [100] + [1] * 50)
    stack, _ = ragged.shard(r, make_mesh(), "d")
    assert (stack.total.tolist(), stack.capacity, stack.num_rows) == ([100, 100], 100, 100)
    stack, _ = ragged.shard(r, make_mesh(), "d", num_rows=60, capacity=150)
    assert (stack.total.tolist(), stack.capacity, stack.num_rows) == ([140, 60], 150, 60)


def test_shard_takes_records_and_any_axes():
    keys = jax.random.split(jax.random.key(0), 3)
    r = Ragged.from_lengths({"key": keys, "x": np.arange(6).reshape(3, 2)}, [2, 1])
    mesh = jax.make_mesh((1, 2), ("one", "two"), devices=jax.devices("cpu"))
    for name, count in (("one", 1), ("two", 2), (("one", "two"), 2)):
        members = ragged.unstack(ragged.shard(r, mesh, name)[0])
        assert len(members) == count and members[0].values["key"][1] == keys[1]
        assert members[-1]["x"].to_list()[-1] == [[4, 5]]


def test_shard_names_the_cause(unchecked_types):
    r, mesh = Ragged.from_rows([[1, 2, 3], [4], [5]]), make_mesh()
    with pytest.raises(ValueError, match="capacity=3 or more"):
        ragged.shard(r, mesh, "d", capacity=2)
    with pytest.raises(ValueError, match="num_rows=2 or more"):
        ragged.shard(r, mesh, "d", num_rows=1)
    with pytest.raises(ValueError, match=r"has axes \('d',\)"):
        ragged.shard(r, mesh, "data")
    with pytest.raises(TypeError, match="must be a Mesh"):
        ragged.shard(r, jax.devices(), "d")
    with pytest.raises(TypeError, match="concrete"):
        jax.jit(lambda r: ragged.shard(r, mesh, "d"))(r)
    with pytest.raises(ValueError, match=r"jax\.vmap"):
        ragged.shard(ragged.stack([r]), mesh, "d")


QUICK = ["logsumexp", "argmax", "softmax", "cumsum", "map", "pick", "from_padded"]


@KINDS
@pytest.mark.parametrize("way", ["jit", "shard_map"])
@pytest.mark.parametrize(
    "names",
    [QUICK, *(pytest.param([name], marks=pytest.mark.sweep) for name in OPERATIONS)],
    ids=lambda names: names[0] if len(names) == 1 else "some",
)
def test_row_operations_move_no_data(names, way, kind, backend):
    mesh, members = make_mesh(kind), [random_rows(0, [3, 0, 4]), random_rows(1, [1, 20, 2])]
    stack = spread(ragged.stack([padded_with_nan(rows, 27) for rows in members]), mesh)
    f = jax.vmap(lambda r: [OPERATIONS[name].ours(r) for name in names])
    with jax.set_mesh(mesh):
        f = f if way == "jit" else jax.shard_map(f, in_specs=P("d"), out_specs=P("d"))
        outs, reduced = run_locally(f, stack)
    # Whether a check has failed, and whether any member's loop needs another step.
    loops = names in (["searchsorted"], ["histogram"], ["interp"], ["attention"])
    assert reduced <= {"s32[]", *["pred[]"] * loops}
    for name, out in zip(names, outs, strict=True):
        found = ragged.unstack(out) if isinstance(out, Ragged) else np.asarray(out)
        for ours, rows in zip(found, members, strict=True):
            assert_rows(ours, [OPERATIONS[name].on_row(row) for row in rows])


@pytest.mark.parametrize(
    "widths",
    [
        dict(plan=ragged.BucketPlan([3], [2])),
        pytest.param(dict(max_length=3), marks=pytest.mark.sweep),
    ],
    ids=str,
)
def test_the_members_on_an_explicit_mesh_may_share_a_key_and_values_per_row(widths):
    def f(r):
        def noisy(row, mask, shift, key):
            return row + shift + jax.random.uniform(key, dtype="float32")

        return r.transform_rows(noisy, np.float32([1, 2]), key=jax.random.key(0), **widths)

    members = [padded_with_nan(random_rows(0, lengths), 5) for lengths in ([3, 1], [0, 2])]
    with jax.set_mesh(mesh := make_mesh()):
        found = jax.jit(jax.vmap(f))(spread(ragged.stack(members), mesh))
    for ours, r in zip(found.to_list(), members, strict=True):
        assert_rows(f(r), ours)


@KINDS
def test_gradients_and_shared_operands_stay_local(kind, backend):
    mesh = make_mesh(kind)
    values = np.random.default_rng(0).uniform(0.5, 1.5, (4, 3, 6)).astype("f4")
    offsets = np.array([[0, 1, 6], [0, 0, 4], [0, 3, 3], [0, 2, 5]], "i4")
    slope = jax.grad(lambda x, offsets: Ragged(x, offsets).cumprod().logsumexp()[1])

    def everything(values, offsets, shared):
        inner = jax.vmap(slope, (0, None))
        outer = jax.vmap(jax.vmap(slope), (1, None), 1)
        return jax.vmap(inner)(values, offsets), outer(values, offsets), inner(values[:, 0], shared)

    # No jax.set_mesh: the kernels find the mesh on their operands.
    found, reduced = run_locally(everything, *spread((values, offsets), mesh), offsets[0])
    assert not reduced

    def expected(x, bounds):
        _, a, b = bounds
        products = np.cumprod(x[a:b].astype("f8"))
        terms = products * np.exp(products) / np.exp(products).sum()
        return np.pad(np.cumsum(terms[::-1])[::-1] / x[a:b], (a, len(x) - b))

    each = [[expected(x, bounds) for x in xs] for xs, bounds in zip(values, offsets, strict=True)]
    first = [expected(x, offsets[0]) for x in values[:, 0]]
    for ours, theirs in zip(found, (each, each, first), strict=True):
        assert_allclose(ours, theirs, rtol=1e-4)


@KINDS
def test_the_gradient_of_replicated_values(kind, backend):
    mesh = make_mesh(kind)
    members = [Ragged.from_lengths(np.ones(5), lengths) for lengths in ([2, 3], [1, 4])]

    def loss(y, stack):
        return jax.vmap(lambda r: r.broadcast(y).sum())(stack).sum()

    @jax.shard_map(mesh=mesh, in_specs=(P(), P("d")), out_specs=P())
    def manual(y, stack):
        return lax.psum(loss(y, stack), "d")

    for f in (loss, manual):
        with jax.set_mesh(mesh):
            found, _ = run_locally(
                jax.grad(f), np.ones(2, "f4"), spread(ragged.stack(members), mesh)
            )
        assert found.tolist() == [3, 7]


@pytest.mark.parametrize("vmapped", [False, True])
@pytest.mark.parametrize("entangled", [False, True])
def test_a_device_can_skip_a_branch_with_replicated_parameters(entangled, vmapped):
    def term(w, x):
        def run(x):
            if entangled:
                return lax.scan(lambda c, _: (c + w**2 * jnp.log(x), None), 0 * x, length=1)[0]
            return jax.jit(lambda w, x: jax.nn.relu(w) ** 2 * jnp.log(x))(w, x)

        return branch.cond(x > 1, run, jnp.zeros_like, x)

    @jax.shard_map(mesh=make_mesh(), in_specs=(P(), P("d")), out_specs=P())
    def loss(w, x):
        return lax.psum(jax.vmap(term, (None, 0))(w, x)[0] if vmapped else term(w, x[0]), "d")

    x = spread(np.array([0.5 if entangled else 0, np.e], "f4"), make_mesh())
    assert_allclose(jax.jit(jax.value_and_grad(loss))(np.float32(3), x), [9, 6], rtol=1e-6)


@pytest.mark.parametrize("vmapped", [False, True])
def test_map_closes_over_replicated_parameters_on_an_empty_device(vmapped):
    @jax.shard_map(mesh=make_mesh(), in_specs=(P(), P("d")), out_specs=P())
    def loss(w, stack):
        def own(r):
            return r.map(lambda x: jax.nn.relu(w * jnp.log(x))).sum(None)

        return lax.psum(jax.vmap(own)(stack)[0] if vmapped else own(*ragged.unstack(stack)), "d")

    stack, _ = ragged.shard(Ragged.from_rows([[2.0, 3.0]], dtype="f4"), make_mesh(), "d")
    found = jax.jit(jax.value_and_grad(loss))(np.float32(2), stack)
    assert_allclose(found, [np.log(36), np.log(6)], rtol=1e-6)


def _pooled(w, r, **how):
    return r.map_rows(lambda row, mask: jnp.sum(mask * w * jnp.log(row)), fill=0, **how)


def _scanned(w, r, **how):
    return r.scan_rows(lambda h, x: (h + w * jnp.log(x), None), jnp.zeros(len(r), "f4"), **how)[0]


PLAN = ragged.BucketPlan([2, 4], [2, 2])
WITH_PARAMETERS = {
    "map_rows, plan": functools.partial(_pooled, plan=PLAN),
    "map_rows, max_length": functools.partial(_pooled, max_length=4),
    "scan_rows, plan": functools.partial(_scanned, plan=PLAN),
    "scan_rows, max_length": functools.partial(_scanned, max_length=4),
    "reduce": lambda w, r: r.reduce(lambda a, b: a + b + w * jnp.log(a * b) / jnp.log(a * b), 0),
}


@pytest.mark.parametrize("name", WITH_PARAMETERS)
def test_devices_with_different_rows_share_a_users_parameters(name):
    def own(w, r):
        with jax.numpy_dtype_promotion("standard"):
            return WITH_PARAMETERS[name](w, r).sum()

    @jax.jit
    @jax.value_and_grad
    @jax.shard_map(mesh=make_mesh(), in_specs=(P(), P("d")), out_specs=P())
    def loss(w, stack):
        return lax.psum(own(w, *ragged.unstack(stack)), "d")

    # The value is linear in w: a sum of logarithms, or the number of pairs that were combined.
    for other in ([[], [], []], [[7.0], [], []]):
        rows = [[2.0, 3.0, 4.0], [], [5.0]], other
        members = [Ragged.from_rows(x, dtype="f4", capacity=6) for x in rows]
        flat = [x for member in rows for row in member for x in row]
        base, slope = (sum(flat), 2) if name == "reduce" else (0, np.log(flat).sum())
        found = loss(np.float32(2), spread(ragged.stack(members), make_mesh()))
        assert_allclose(found, [base + 2 * slope, slope], rtol=1e-5)


def test_max_length_refuses_a_gradient_that_would_hang():
    @jax.shard_map(mesh=make_mesh(), in_specs=(P(), P("d")), out_specs=P("d"))
    def powers(w, stack):
        def f(row, mask):
            return lax.fori_loop(0, 2, lambda _, x: w * x, row[0])

        return ragged.unstack(stack)[0].map_rows(f, max_length=2)

    stack, _ = ragged.shard(Ragged.from_rows([[1.0], [2.0]], dtype="f4"), make_mesh(), "d")
    with pytest.raises(ValueError, match="Pass plan=, or first convert"):
        jax.jit(powers)(np.float32(2), stack)


@pytest.mark.parametrize("way", ["auto", "explicit", "shard_map", "replicated"])
def test_a_check_that_fails_on_one_device_raises_on_all(way, backend):
    mesh = make_mesh(AxisType.Auto if way == "auto" else AxisType.Explicit)

    def total(stack):
        return jax.vmap(lambda r: r.to_padded(2)[0])(stack).sum()

    f = {
        "shard_map": jax.shard_map(
            lambda s: lax.psum(total(s), "d"), mesh=mesh, in_specs=P("d"), out_specs=P()
        ),
        "replicated": lambda s: total(jax.reshard(s, NamedSharding(mesh, P()))) + s.values.sum(),
    }.get(way, total)
    good, bad = Ragged.from_rows([[1, 2], [3]]), Ragged.from_rows([[], [1, 2, 3]])
    for members in ([good, bad], [bad, good]):
        raises_at_run_time("longest row has 3", f, spread(ragged.stack(members), mesh))
    assert f(spread(ragged.stack([good, good]), mesh)) == 12 * (1 + (way == "replicated"))


def _first(r):
    return r.first().sum()


def _look_up(x):
    return Ragged.from_rows([[1.0, 2.0]], dtype="f4").pick(x.astype("int32"))[0]


# Each gives the sum for good rows too.
NESTED_CHECKS = {
    "checkpoint": (jax.checkpoint(_first), 3),
    "jit in checkpoint": (jax.checkpoint(jax.jit(_first)), 3),
    "scan": (lambda r: lax.map(lambda _: _first(r), np.arange(2)).sum(), 6),
    "map": (lambda r: r.map(_look_up).sum(None), 8),
    "map_rows": (
        lambda r: r.map_rows(lambda x, _: jax.jit(_look_up)(x[0]), plan=PLAN, fill=0).sum(),
        7,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", NESTED_CHECKS)
def test_a_nested_check_raises_on_all_devices(name, backend):
    f, expected = NESTED_CHECKS[name]

    @jax.shard_map(mesh=make_mesh(), in_specs=P("d"), out_specs=P())
    def total(stack):
        return lax.psum(f(*ragged.unstack(stack)), "d")

    def beside(rows):
        members = [Ragged.from_rows(x, dtype="f4") for x in ([[1, 0], [1]], rows)]
        return spread(ragged.stack(members), make_mesh())

    assert jax.jit(total)(beside([[1], [0]])) == expected
    raises_at_run_time("out of range", total, beside([[5], []]))


@pytest.mark.parametrize("wrap", [jax.jit, jax.checkpoint])
def test_a_function_that_is_also_used_in_a_branch_waits_for_no_other_device(wrap):
    first = wrap(_first)

    @jax.shard_map(mesh=make_mesh(), in_specs=P("d"), out_specs=P())
    def total(stack):
        (r,) = ragged.unstack(stack)
        return lax.psum(first(r) + lax.cond(r.total > 1, first, lambda r: r.total, r), "d")

    members = [Ragged.from_rows(x, dtype="int32") for x in ([[7, 8]], [[100]])]
    assert jax.jit(total)(spread(ragged.stack(members), make_mesh())) == 115


@pytest.mark.slow
@pytest.mark.parametrize("way", ["auto", "explicit", "shard_map"])
def test_a_device_with_no_elements_does_not_run_a_loop(way):
    mesh = make_mesh(AxisType.Auto if way == "auto" else AxisType.Explicit)

    def halvings(limit, r):
        def count(x):
            # On 0 it would never end. A check fails after 50 steps, in place of a hang.
            def step(state):
                return state[0] + _look_up(state[0] // 25), state[1] * 2

            return lax.while_loop(lambda state: state[1] < limit, step, (0 * x, x))[0]

        return r.map(count).sum(None)

    def on_device(limit, stack):
        return halvings(limit, *ragged.unstack(stack))[None]

    f = jax.vmap(halvings, (None, 0))
    if way == "shard_map":
        f = jax.shard_map(on_device, mesh=mesh, in_specs=(P(), P("d")), out_specs=P("d"))
    stack = ragged.stack([Ragged.from_rows(x, dtype="f4") for x in ([[]], [[1, 4]])])
    with jax.set_mesh(mesh):
        assert jax.jit(f)(np.float32(8), spread(stack, mesh)).tolist() == [0, 4]


def test_a_check_in_a_branch_waits_for_no_other_device(backend):
    @jax.shard_map(mesh=make_mesh(), in_specs=P("d"), out_specs=P())
    def total(stack):
        (r,) = ragged.unstack(stack)
        return lax.psum(lax.cond(r.total > 0, lambda: r.pick(0)[0], lambda: r.total), "d")

    assert (
        jax.jit(total)(ragged.shard(Ragged.from_rows([[7]], dtype="int32"), make_mesh(), "d")[0])
        == 7
    )


@pytest.mark.slow
def test_two_processes_get_the_loss_and_gradient_of_one(tmp_path):
    rows = random_rows(0, [21, 0, 3, 5, 2, 9, 1, 4, 6])
    pq.write_table(pa.table({"x": rows}), tmp_path / "rows.parquet", row_group_size=5)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    start = functools.partial(
        subprocess.Popen,
        env={k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    script = ROOT / "tests/feed/distributed_worker.py"
    workers = [start([sys.executable, script, str(i), str(port), tmp_path]) for i in range(2)]
    try:
        outputs = [worker.communicate(timeout=300) for worker in workers]
    finally:
        for worker in workers:
            worker.kill()

    def loss(w):
        weights = [np.exp(np.outer(row, w)) for row in rows]
        return sum(i * (x.max(0) / x.sum(0)).sum() for i, x in enumerate(weights, 1) if len(x))

    w = np.array([0.5, -1.0])
    gradient = [(loss(w + step) - loss(w - step)) / 2e-6 for step in 1e-6 * np.eye(2)]
    for worker, (out, errors) in zip(workers, outputs, strict=True):
        assert worker.returncode == 0, errors
        (line,) = (line for line in out.splitlines() if line.startswith("[["))
        for value, slope in json.loads(line):
            assert_allclose([value, *slope], [loss(w), *gradient], rtol=1e-5)


@pytest.mark.slow
def test_the_example_trains_with_one_compilation(tmp_path):
    out = run_script("examples/parquet_sets.py", "--sets=4500", "--epochs=4", cwd=tmp_path)
    assert out.endswith("2 devices; compilations of the step: 1\nSaved parquet_sets.png\n")
    assert float(re.findall(r"epoch 4: 4500 sets, .* accuracy (.*)", out)[0]) > 0.9


@KINDS
def test_members_share_a_closed_over_ragged_and_a_table(kind):
    mesh, edges = make_mesh(kind), Ragged.from_rows([[0, 2, 9]] * 2)
    members = [Ragged.from_rows([[1, 2], [0]]), Ragged.from_rows([[], [2, 2]])]

    def own(r):
        pairs = ragged.cartesian(r, edges, capacity=9)[1]
        return r.histogram(edges), edges.searchsorted(r), edges.pick(r.lengths), pairs.sum()

    def loss(table, stack):
        return jax.vmap(lambda r: ragged.gather_sum(table, r))(stack).sum()

    stack = spread(ragged.stack(members), mesh)
    with jax.set_mesh(mesh):
        (counts, places, picked, sums), _ = run_locally(jax.vmap(own), stack)
        slope, _ = run_locally(jax.grad(loss), np.ones(3, "f4"), stack)
    assert counts.to_list() == [[[1, 1], [1, 0]], [[0, 0], [0, 2]]]
    assert places.to_list() == [[[1, 1], [0]], [[], [1, 1]]]
    assert (picked.tolist(), sums.tolist()) == ([[9, 2], [0, 9]], [[22, 11], [0, 22]])
    assert slope.tolist() == [1, 1, 3]
