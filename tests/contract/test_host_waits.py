"""On a GPU, an operation waits for the host at most once, and only if it has a run-time check.

A GPU waits to choose a branch, and to test each step of a loop whose length is not static. These
tests count both in the program that JAX lowers for one, which needs no GPU.
"""

import functools
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend import backend as backends
from jax.interpreters import mlir
from jax.sharding import PartitionSpec as P

import ragged
from ragged import Ragged, ops
from ragged._core import operation

from ..harness import mesh, padded_with_nan, raises_at_run_time
from ..nested import operations as nested
from ..nested.rows import nested_with_nan
from ..operations import OPERATIONS
from .test_errors import AT_RUN_TIME

MANY = float("inf")


@pytest.fixture(autouse=True)
def _without_a_gpu(monkeypatch):
    # The lowering of a host callback asks for a client, and there is none for a GPU.
    get_backend = mlir.ModuleContext.get_backend

    def for_cpu_only(self, optional=False):
        return get_backend(self, optional) if self.platforms[0] == "cpu" else None

    monkeypatch.setattr(mlir.ModuleContext, "get_backend", for_cpu_only)


def is_constant(x):
    return getattr(x.owner, "name", None) == "stablehlo.constant"


def has_static_length(loop):
    *_, test, _ = loop.regions[0].blocks[0].operations
    return "compare LT" in " ".join(str(test).split()) and is_constant(test.operands[1])


def waits(f, *args):
    """How often `f` waits on a GPU. Any wait in a loop makes it `MANY`."""
    module = jax.jit(f).trace(*args).lower(lowering_platforms=("cuda",)).compiler_ir()
    functions = {x.name.value: x for x in module.body.operations if hasattr(x, "sym_visibility")}

    def inside(op):
        return sum(count(x.operation) for part in op.regions for block in part for x in block)

    def count(op):
        if op.name == "func.call":
            return in_function(op.attributes["callee"].value)
        if op.name == "stablehlo.while":
            return 0 if has_static_length(op) and not inside(op) else MANY
        # XLA removes a choice by platform, which has a constant index or only one branch.
        chooses = op.name == "stablehlo.case" and len(op.regions) > 1
        return (chooses and not is_constant(op.operands[0])) + inside(op)

    in_function = functools.cache(lambda name: inside(functions[name]))
    return in_function("main")


def gradient(f):
    def run(*args):
        out, pull = jax.vjp(f, *args)
        return out, pull(jax.tree.map(ones_or_nothing, out))

    def ones_or_nothing(x):
        inexact = jnp.issubdtype(x.dtype, jnp.inexact)
        return jnp.ones_like(x) if inexact else np.zeros(x.shape, jax.dtypes.float0)

    return run


def mapped(f):
    return lambda *args: jax.vmap(f)(*jax.tree.map(lambda x: jnp.stack([x, x]), args))


TRANSFORMS = {"jit": lambda f: f, "grad": gradient, "vmap": mapped}


def each_way(names, share):
    """Outside the sweep, one name in `share` runs, under one of the transforms."""
    ways = list(TRANSFORMS)
    return pytest.mark.parametrize(
        ("name", "way"),
        [
            pytest.param(name, way, marks=[] if i % (3 * share) == j * share else pytest.mark.sweep)
            for i, name in enumerate(names)
            for j, way in enumerate(ways)
        ],
    )


def test_each_kind_of_wait_is_noticed():
    x, n = np.ones(3, np.float32), np.int32([1, 2])
    twice = jax.jit(lambda n: Ragged.from_lengths(x, n).to_padded(2))
    assert waits(twice, n) == 2
    assert waits(lambda n: (twice(n), twice(n + 1)), n) == 4
    assert waits(lambda n: lax.map(twice, n[None]), n) == MANY
    assert waits(lambda n: lax.fori_loop(0, n[0], lambda i, x: x + x, x), n) == MANY
    assert waits(lambda n: lax.fori_loop(0, 5, lambda i, x: x + x, n), n) == 0


# The entries of the tables call several operations, each of which may wait once.


@pytest.fixture
def checked_calls(monkeypatch):
    """Counts the calls that the test itself has made, and that have a check."""
    calls, new_call = [], operation.Call

    class Spy(new_call):
        def __init__(self, trace):
            super().__init__(trace)
            if operation._call.get() is None:
                calls.append(self)

    monkeypatch.setattr(operation, "Call", Spy)
    return lambda: sum(bool(call.conditions) for call in calls)


# It chooses a width for each chunk of rows. Under vmap, JAX runs all widths instead of choosing.
CHOOSES_WIDTHS = "transform_rows with max_length"


def waits_in_a_loop(name, way):
    # Attention takes as many steps as the lengths need. A static number would be quadratic.
    return (name == CHOOSES_WIDTHS and way != "vmap") or "attention" in name


@each_way(OPERATIONS, share=12)
def test_each_operation_waits_only_for_its_checks(name, way, checked_calls):
    r = padded_with_nan([[1, 2], []], capacity=2000)
    found = waits(TRANSFORMS[way](lambda r: OPERATIONS[name].ours(r)), r)
    assert found == MANY if waits_in_a_loop(name, way) else found <= checked_calls()


@each_way(nested.OPERATIONS, share=16)
@pytest.mark.parametrize("levels", [2, pytest.param(3, marks=pytest.mark.sweep)])
def test_each_nested_operation_waits_only_for_its_checks(name, way, levels, checked_calls):
    r = nested_with_nan([[2, 0, 1], [3, 0, 1, 2], [1] * 6][:levels], 20)
    found = waits(TRANSFORMS[way](lambda r: nested.OPERATIONS[name].ours(r, levels)), r)
    assert found <= checked_calls()


@pytest.mark.parametrize(("call", "good"), [x[:2] for x in AT_RUN_TIME])
@pytest.mark.sweep
def test_each_run_time_error_costs_one_wait(call, good, checked_calls):
    assert 1 <= waits(lambda n: call(n), np.array(good)) <= checked_calls()


# Single calls, with as many checks as they can have. All that these names hold is traced, so the
# offsets of any two must be compared.


@functools.cache
def operands():
    def flat(dtype, *features):
        return Ragged(jnp.ones((6, *features), dtype), [0, 2, 2, 5])

    def deep(dtype):
        return Ragged(Ragged(jnp.ones(9, dtype), [0, 1, 3, 3, 6, 8, 8]), [0, 2, 2, 5])

    def record(make):
        return ragged.zip(a=make("int8"), b=make("int16"), c=make("float32"))

    makers = dict(
        r=lambda: flat("float32"),
        ints=lambda: flat("int8"),
        keep=lambda: flat(bool),
        places=lambda: flat("uint32"),
        vectors=lambda: flat("float32", 2),
        record=lambda: record(flat),
        deep=lambda: deep("float32"),
        deep_ints=lambda: deep("int8"),
        deep_keep=lambda: deep(bool),
        deep_places=lambda: deep("uint32"),
        deep_record=lambda: record(deep),
        deeper=lambda: Ragged(deep("float32"), [0, 1, 3]),
        mixed=lambda: ragged.zip(a=deep("int8"), b=deep("int16"), c=flat("int8")),
        x=lambda: jnp.ones(6),
        small=lambda: jnp.ones(6, "int8"),
        n=lambda: jnp.ones(3, "uint32"),
        ids=lambda: jnp.ones(6, "uint32"),
        k=lambda: jnp.uint32(1),
        fill=lambda: jnp.int32(1),
        real=lambda: jnp.float32(1),
        weak=lambda: jnp.asarray(1),
    )
    types = {name: jax.eval_shape(make) for name, make in makers.items()}
    return {name + suffix: x for name, x in types.items() for suffix in ("", "2", "3")}


PLAN = ragged.BucketPlan([2, 4, 8], [1, 1, 1])
HELPERS = dict(
    row_sum=lambda row, mask, *_: row.sum(where=mask),
    same_row=lambda row, mask, *_: row,
    step=lambda carry, x, *_: (jax.tree.map(lambda c: c + x.astype("int8"), carry), x),
    add=lambda a, b: jax.tree.map(jnp.add, a, b),
)
CHECKED = """
    Ragged.from_lengths(x, n)
    Ragged.from_lengths(deep, n, capacity=(2, 4, 5))
    Ragged.from_offsets(x, n, capacity=4)
    Ragged.from_padded(x.reshape(3, 2), n, capacity=4)
    Ragged.from_rows([x, x2], dtype='int8')
    Ragged.tabulate(jnp.add, n, capacity=4)
    mixed.with_capacity((4, 5))
    ragged.stack([deep, deep2], capacity=(4, 5))
    ragged.zip(a=r, b=r2, c=r3)
    ragged.concat([places, r, places2], axis=1)
    ragged.concat([deep, deep2, deep_places], axis=2)
    record.with_fields(d=r, e=r2)
    deep_record.with_fields(d=deep, e=deep2)
    record.to_padded(2, fill=fill)
    mixed.to_padded((2, 2), fill=fill)
    record.filled(fill)
    r + r2
    deeper + deeper2
    deep * r[..., None]
    ints // weak
    ints.clip(weak, weak2)
    r.clip(r2, r3)
    np.clip(deep, deep2, deep3)
    np.hypot(deep, deep2)
    ragged.where(keep, r, r2)
    ragged.where(keep, record, record2)
    ragged.where(deep_keep, deep_record, weak)
    r.map(lambda a, b, c: a + b * c, r2, r3)
    deep.map(lambda a, b, c: a + b * c, deep2, r3)
    record.max(where=keep, initial=fill)
    deep_record.min(axis=2, where=deep_keep, initial=fill)
    deep_record.sum(axis=(1, 2), where=deep_keep)
    deep_record.sum(axis=None, where=deep_keep)
    deep.var(axis=2, where=deep_keep, fill=fill)
    deep.softmax(axis=2, where=deep_keep)
    deep_record.cumsum(axis=2, where=deep_keep)
    record.reduce(add, fill, where=keep)
    r.quantile(real, where=keep)
    deep_record.quantile(real, axis=2, where=deep_keep)
    record.shift(k, fill=fill)
    record.fill_forward(where=keep, fill=fill)
    record.diff(prepend=fill)
    r.unwrap(real)
    r.discounted_cumsum(r2)
    r.rolling(real, by=r2, where=keep)
    record.rolling(2, min_count=2).max(fill=fill)
    ragged.interp(r, r2, r3)
    r.searchsorted(r2)
    r.histogram(r2, r3)
    record.pick(n, fill=fill)
    record.pick(places, fill=fill)
    mixed.pick(places, axis=1)
    deep_record.pick(deep_places, axis=2, fill=fill)
    deep_record.pick(places, axis=2)
    deep_record.first(axis=2, fill=fill)
    mixed.last(fill=fill)
    deep_record[deep_keep]
    deep[:, k, k2]
    deep_record.take_rows(n, capacity=(4, 5))
    deep.combinations(2, capacity=(4, 9))
    ragged.cartesian(deep, deep2, capacity=(4, 9))
    ragged.cartesian(deep, deep2, capacity=(4, 9), per_element=True)
    record.sort(by=r)
    deep_record.sort(by=deep)
    r.top_k(n, by=r2)
    deep.top_k(n, by=deep2)
    ragged.gather_sum(x, places, r)
    ragged.gather_sum(x, deep_places, deep)
    ragged.outer_sum(vectors, vectors2)
    ragged.group_by(ids, num_rows=3, sort_by=x)
    ragged.take(dict(a=small, b=small2), places, fill=fill)
    ragged.take(x, deep_places)
    ragged.ungroup(record, places, fill=fill)
    ragged.ungroup(r, places)
    r.bucketed(PLAN)
    r.map_rows(row_sum, r2, ragged.whole(r3), plan=PLAN, fill=fill)
    r.transform_rows(same_row, r2, r3, plan=PLAN)
    r.scan_rows(step, dict(a=weak, b=weak2), r2, plan=PLAN)
    ops.segment_sum(x, ids, 3, indices_are_sorted=True)
    ops.segment_reduce(add, fill, (small, small2), ids, 3, indices_are_sorted=True)
"""
UNCHECKED = """
    r.map(jnp.sin)
    vectors.map(jnp.dot, x.reshape(3, 2))
    r.reduce(jnp.logaddexp, real)
    record.associative_scan(add)
    r.rolling(3).mean()
    r[:, 1:]
    ops.segment_sum(x, ids, 3)
    ops.segment_reduce(jnp.maximum, real, x, ids, 3)
    ops.scatter_reduce(jnp.maximum, x, ids, x2)
"""
CALLS = {
    code.strip(): count
    for count, table in enumerate([UNCHECKED, CHECKED])
    for code in table.strip().splitlines()
}


def as_function(code):
    """The call as a function of the names that it uses, and their values."""
    compiled = compile(code, code, "eval")
    scope = dict(HELPERS, jnp=jnp, np=np, ops=ops, ragged=ragged, Ragged=Ragged, PLAN=PLAN)
    used = {name: x for name, x in operands().items() if name in compiled.co_names}
    return lambda names: eval(compiled, scope | names), used


@each_way(CALLS, share=5)
def test_a_call_waits_once_for_all_its_checks(name, way):
    f, names = as_function(name)
    with jax.numpy_dtype_promotion("standard"):
        assert waits(TRANSFORMS[way](f), names) == CALLS[name]


def test_no_checks_means_no_wait():
    f, names = as_function("r.map_rows(row_sum, r2, plan=PLAN, fill=fill)")
    with ragged.options(checks=False):
        assert waits(f, names) == 0


def test_a_function_that_loops_keeps_its_guard():
    def count_down(x):
        return lax.while_loop(lambda x: x != 1, lambda x: x - 1, x)  # It never ends from 0.

    text = jax.jit(lambda r: r.map(count_down)).trace(operands()["r"]).jaxpr.pretty_print()
    assert text.index("cond[") < text.index("while[")


# These need concrete data, or compute nothing.
NEVER_CHECK = {
    *("axes", "backend", "batches", "options", "plan_buckets", "shard", "unstack", "whole"),
    "to_list",
    *(f"{way}_{form}" for way in ("from", "to") for form in ("arrow", "awkward", "csr")),
}


def test_every_public_function_joins_its_checks():
    owners = ragged, ops, Ragged, type(ROWS.rolling(1))
    found = [(name, getattr(x, name)) for x in owners for name in vars(x) if name[0] != "_"]
    sources = [(name, inspect.getsource(f)) for name, f in found if inspect.isroutine(f)]
    assert {name for name, text in sources if "@operation" not in text} == NEVER_CHECK


# Joining the checks must lose none of them, and must keep their order.

ROWS = Ragged(dict(a=jnp.ones(3, "int16"), b=jnp.ones(3, "int8")), [0, 1, 3])


def padded(n):
    """Each field converts the fill, and the width is checked apart from both."""
    return Ragged(ROWS.values, jnp.array([0, 1, 3]).at[1].set(n[0])).to_padded(2, fill=n[1])


GOOD = np.int32([1, 5])


@pytest.mark.parametrize(("bad", "match"), [([0, 5], "width=3"), ([1, 300], "300.*int8")])
@pytest.mark.optimised
def test_each_joined_check_fires_with_its_numbers(backend, bad, match):
    bad, match = np.int32(bad), "(?s)" + match
    assert jax.jit(padded)(GOOD)[0]["b"].tolist() == [[1, 5], [1, 1]]
    raises_at_run_time(match, lambda n: padded(n)[0]["b"], bad)
    raises_at_run_time(match, jax.vmap(padded), np.stack([GOOD, bad]))


@pytest.mark.slow
def test_members_on_an_explicit_mesh_may_share_some_conditions(backend):
    def run(stack, fill):
        return jax.vmap(lambda r: r.to_padded(2, fill=fill)[0]["b"])(stack)

    stack = ragged.stack([ROWS, Ragged(ROWS.values, [0, 0, 3])])
    with jax.set_mesh(jax.make_mesh((2,), ("d",), (jax.sharding.AxisType.Explicit,))):
        raises_at_run_time("width=3", run, jax.device_put(stack, P("d")), 5)


def from_lengths(n):
    return Ragged.from_lengths(np.ones(3, np.float32), n).sum()


def on_two_devices(f):
    return jax.shard_map(jax.vmap(f), mesh=mesh(), in_specs=P("d"), out_specs=P("d"))


@pytest.mark.parametrize("wrap", [jax.vmap, on_two_devices])
def test_the_root_cause_is_reported_whichever_member_has_it(backend, wrap):
    # The first has too many elements. So has the second, but it also has a negative length.
    raises_at_run_time("row 1 has length -1", wrap(from_lengths), np.int32([[2, 2], [9, -1]]))


@pytest.mark.sweep
def test_the_first_bad_place_is_found_among_many(backend):
    n = np.zeros(5000, np.int32)
    n[[3000, 4000]] = 2**31 - 1
    raises_at_run_time("by row 4000", from_lengths, n)
    n[[4500, 4700]] = -7, -8
    raises_at_run_time("row 4500 has length -7", from_lengths, n)


@pytest.mark.slow
def test_joined_checks_reach_the_gradient(backend):
    def total(x, n, k):
        return Ragged(Ragged(x, [0, 1, 3]), n).top_k(k, by=Ragged(Ragged(x, [0, 1, 3]), [0, 1, 2]))

    slope = jax.grad(lambda *xs: total(*xs).values.values.sum())
    x, n = np.ones(3, np.float32), np.int32([0, 1, 2])
    raises_at_run_time("same offsets", slope, x, np.int32([0, 2, 2]), 1)
    raises_at_run_time("-1", slope, x, n, -1)


def test_joined_checks_keep_the_check_of_an_operand(backend):
    def call(r, other, fill):
        keep = (r > 0) & (other > 0)  # Its offsets are a copy of those of r, with a check.
        return r.astype("int8").max(where=keep.with_values(r.valid), initial=fill + 1)

    r, other = Ragged(jnp.ones(3), [0, 1, 3]), Ragged(jnp.ones(3), [0, 2, 3])
    raises_at_run_time("same offsets", call, r, other, 1)


@pytest.mark.slow
def test_a_risky_function_never_sees_an_argument_that_fails_its_check(backend):
    seen = []

    def note(carry):
        seen.append(carry)
        return carry

    def last(r, init):
        def step(carry, x):
            return jax.pure_callback(note, x, carry + x, vmap_method="sequential"), None

        return r.scan_rows(step, init, plan=ragged.BucketPlan([2], [2]))[0]

    raises_at_run_time("300.*int8", last, ROWS["b"], 300)
    assert not seen
    # XLA may choose that order by chance. Here the check of init stays apart from that of the plan.
    assert waits(last, ROWS["b"], 3) == 3  # The third is the guard around the step.
    assert jax.jit(last)(ROWS["b"], 3).tolist() == [4, 5] and seen


def test_joining_leaves_the_rows_as_they_were():
    def call(r, fill):
        assert ROWS.shift(fill=fill).offsets is ROWS.offsets
        return r.shift(fill=fill)["a"] + r["a"]

    assert waits(call, ROWS, 1) == 1


@pytest.fixture
def no_cpu_backend():
    """As with `JAX_PLATFORMS=cuda`. The CPU stands in for the GPU, under another name."""

    def rename(old, new):
        known[new] = known.pop(old)
        backends.get_backend.cache_clear()
        jax.local_devices.cache_clear()

    known = backends.backends()
    rename("cpu", "stand-in")
    with ragged.options(backend="portable"):
        yield
    rename("stand-in", "cpu")


@pytest.mark.parametrize("wrap", [jax.vmap, on_two_devices])
def test_a_failing_check_needs_no_cpu_device(wrap, request):
    f, n = wrap(from_lengths), np.int32([[1, 2], [4, -1]])
    request.getfixturevalue("no_cpu_backend")
    raises_at_run_time("find a local CPU", lambda n: jax.pure_callback(np.negative, n, n), n)
    raises_at_run_time("row 1 has length -1", f, n)


def test_a_joint_check_leaves_shared_results_shared(backend):
    r, fills = Ragged.from_rows([[1, 2], [3]], dtype="int16"), jnp.arange(2, dtype="int32")
    filled = jax.vmap(
        lambda r, keep, fill: r.fill_forward(where=keep, fill=fill),
        (None, None, 0),
        Ragged.axes(0, None),
    )
    assert jax.jit(filled)(r, r > 1, fills).values.tolist() == [[0, 2, 3], [1, 2, 3]]
    padded = jax.shard_map(
        lambda r, fill: r.to_padded(2, fill=fill[0]),
        mesh=mesh(),
        in_specs=(P(), P("d")),
        out_specs=(P("d"), P()),
    )
    assert jax.jit(padded)(r, fills)[1].tolist() == [[True, True], [True, False]]
    raises_at_run_time("70000", lambda *xs: filled(*xs).values, r, r > 1, 70000 * fills)
    raises_at_run_time("70000", lambda *xs: padded(*xs)[0], r, 70000 * fills)


def test_a_generator_keeps_its_own_checks(backend):
    def first_part(x, lengths):
        parts = []
        ragged.concat(parts.append(Ragged.from_lengths(x, n)) or parts[-1] for n in lengths)
        return parts[0].sum()

    raises_at_run_time("negative", first_part, jnp.ones(3), np.int32([[4, -1], [1, 2]]))
