"""Each kernel keeps the conventions that it declares, and a new kernel needs only a declaration."""

import functools
import importlib
import math
import pkgutil
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import jaxprs_in_params
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from jax.test_util import check_grads
from numpy.testing import assert_allclose, assert_array_equal

from ragged import _kernels as kernels
from ragged._kernels import libraries, rules
from ragged._kernels.cpu import loader
from ragged._kernels.kernel import OFFSETS, PER_ROW, SLOTS, Kernel, Result

from ..harness import mesh
from . import fuzz

DECLARED = {
    value.name: value
    for found in pkgutil.iter_modules(rules.__path__, f"{rules.__name__}.")
    for value in vars(importlib.import_module(found.name)).values()
    if isinstance(value, Kernel)
}
each_kernel = pytest.mark.parametrize("name", DECLARED)
TOTAL = 9


class Valid(fuzz.Case):
    """Rows that hold `TOTAL` elements."""

    def __init__(self, capacity, features, variant=0):
        super().__init__(seed=0, variant=3 * variant)
        self.features, self.batch, self.rows, self.table = features, (), 5, 7
        self.capacity = capacity

    def weights(self, dtype):
        return self.array(dtype, self.capacity)

    def moderate(self, dtype, *shape):
        # Terms cancel in these kernels, so in float32 the order of a sum would show.
        return super().moderate("float64", *shape)

    def offsets(self):
        return np.int32([0, 2, 2, 5 + self.variant // 3, TOTAL, TOTAL])


def example(name, *options):
    """The kernel as a function of arrays that gives a list, and such arrays."""
    case = Valid(*options)
    arrays, params = fuzz.KERNELS[name][1](case)
    return lambda *xs: jax.tree.leaves(DECLARED[name](*xs, **params)), [case.offsets(), *arrays]


def padding_of(x, axis):
    return np.moveaxis(x, axis, 0)[TOTAL:]


@each_kernel
def test_padding_is_ignored_and_left_as_declared(name, backend, x64):
    kernel, (f, arrays) = DECLARED[name], example(name, 12, (2,))
    spoilt = [x.copy() for x in arrays]
    for x, other, argument in zip(arrays, spoilt, kernel.arguments.values(), strict=True):
        if argument.along == "slots":
            assert x.shape[argument.axis] == 12
            padding_of(x, argument.axis)[:] = 0
            padding_of(other, argument.axis)[:] = np.nan if x.dtype.kind in "fV" else 127
    f = jax.jit(f)
    for clean, found, result in zip(f(*arrays), f(*spoilt), kernel.results, strict=True):
        assert_array_equal(found, clean)
        if result.along != "other":
            assert found.shape[result.axis] == dict(slots=12, rows=5)[result.along]
        if result.along == "slots":
            assert_array_equal(padding_of(np.asarray(found), result.axis), result.padding)


@each_kernel
def test_vmap_shares_what_is_declared_shared(name, backend, x64):
    (f, first), (_, second) = example(name, 12, (2,), 0), example(name, 12, (2,), 1)
    shared = [argument.shared for argument in DECLARED[name].arguments.values()]
    alone = jax.jit(f)
    for i in range(len(first)):
        mapped = jax.vmap(f, [0 if k == i else None for k in range(len(first))])
        both = [np.stack([x, second[k]]) if k == i else x for k, x in enumerate(first)]
        traced = jax.jit(mapped).trace(*both)
        (call,) = (x for x in traced.jaxpr.eqns if x.primitive.name == f"ragged_{name}")
        sizes = [1 if share and k != i else 2 for k, share in enumerate(shared)]
        assert [x.aval.shape[0] for x in call.invars] == sizes
        members = [alone(*first), alone(*first[:i], second[i], *first[i + 1 :])]
        for found, *expected in zip(traced.lower().compile()(*both), *members, strict=True):
            assert_allclose(found, np.stack(expected), rtol=1e-5)


def sequential_steps(jaxpr):
    """A `while` has no known bound, so it may take a step for each element."""

    def of(eqn):
        inner = max(1, sum(map(sequential_steps, jaxprs_in_params(eqn.params))))
        return math.inf if eqn.primitive.name == "while" else eqn.params.get("length", 1) * inner

    return sum(map(of, jaxpr.eqns))


# Attention must loop, because all pairs at once would take quadratic memory.
@pytest.mark.parametrize("name", [name for name in DECLARED if "attention" not in name])
def test_a_portable_form_has_no_loop_over_elements(name, x64):
    def steps(capacity):
        case = Valid(capacity, ())
        arrays, params = fuzz.KERNELS[name][1](case)
        form = functools.partial(DECLARED[name].portable, **params)
        return sequential_steps(jax.make_jaxpr(form)(case.offsets(), *arrays).jaxpr)

    assert steps(1_000_000) < 4 * steps(1_000) < math.inf


def test_a_loop_over_elements_is_noticed():
    def by_while(x):
        return lax.while_loop(lambda i: i < len(x), lambda i: i + 1, 0)

    by_scan = jax.jit(functools.partial(lax.map, jnp.sin))
    for f in (by_while, by_scan):
        assert sequential_steps(jax.make_jaxpr(f)(jnp.zeros(1000)).jaxpr) >= 1000


def test_the_library_has_each_declared_handler(native):
    symbols = [kernel.tuned["cpu"].symbol for kernel in DECLARED.values() if "cpu" in kernel.tuned]
    assert len(symbols) > 10 and all(map(loader._register, symbols))


class OnGpu(libraries.Handler):
    def can_run(self, dtypes, backend):
        return backend == "native" and dtypes["x"] == "float32"


def mixed(offsets, x, y, *, factor):
    real = kernels.valid(offsets, len(x))
    return jnp.diff(offsets), jnp.where(real, x - y, 0), factor * jnp.sum(x + y, where=real)


def mixed_tangent(lengths, difference, total, offsets, x, y, dx, dy, *, factor):
    dx, dy = (jnp.zeros_like(x) if d is None else d for d in (dx, dy))
    return None, *MIXED(offsets, dx, dy, factor=factor)[1:]


def mixed_transpose(lengths, difference, total, offsets, x, y, *, factor):
    assert lengths is None
    real = kernels.valid(offsets, x.shape[0])
    difference, total = (0.0 if c is None else c for c in (difference, total))
    return dict(
        x=jnp.where(real, factor * total + difference, 0),
        y=jnp.where(real, factor * total - difference, 0),
    )


# Three results, one of them an integer. It is linear in two arguments at once.
MIXED = Kernel(
    mixed,
    arguments=dict(offsets=OFFSETS, x=SLOTS, y=SLOTS),
    results=[
        Result("rows", like="offsets"),
        Result("slots", padding=0, like="x"),
        Result("other", type=lambda offsets, x, y, factor: ((), x.dtype)),
    ],
    tuned=dict(cpu=loader.Handler("ragged_not_written_yet"), cuda=OnGpu("on_gpu", ["factor"])),
    tangent=mixed_tangent,
    transpose=mixed_transpose,
)
BOUNDS = np.int32([0, 2, 2, 3])


def test_several_results_under_vmap_on_two_devices(backend):
    x = jax.device_put(jnp.arange(8.0).reshape(2, 4), NamedSharding(mesh(), P("d")))
    f = jax.vmap(lambda x: MIXED(BOUNDS, x, jnp.ones_like(x), factor=2))
    for g in (f, jax.shard_map(f, mesh=mesh(), in_specs=P("d"), out_specs=P("d"))):
        lengths, difference, total = jax.jit(g)(x)
        assert lengths.tolist() == [[2, 0, 1]] * 2 and total.tolist() == [12, 36]
        assert difference.tolist() == [[-1, 0, 1, 0], [3, 4, 5, 0]]


@pytest.mark.parametrize("used", [(1,), (2,), (1, 2)])
def test_several_results_have_derivatives(used, x64):
    @jax.jit
    @jax.vmap
    def f(x, y):
        out = MIXED(BOUNDS, jnp.sin(x), y * y, factor=3)
        return [jnp.cos(out[i]) for i in used]

    check_grads(f, tuple(np.random.default_rng(0).normal(size=(2, 2, 4))), 2, eps=1e-6)


def test_a_missing_tuned_form_falls_back_for_that_kernel_alone(native):
    f = jax.jit(lambda x: kernels.reduce(BOUNDS, MIXED(BOUNDS, x, 2 * x, factor=1)[1]))

    def calls(platform, dtype):
        text = f.trace(jnp.ones(4, dtype)).lower(lowering_platforms=(platform,)).as_text()
        return re.findall(r"custom_call @(\w+)", text)

    assert calls("cpu", "float32") == ["ragged_reduce"]
    assert calls("cuda", "float32") == ["on_gpu"]
    assert calls("cuda", "float16") == calls("tpu", "float32") == []
    assert f(jnp.ones(4)).tolist() == [-2, 0, -1]


def test_a_result_must_state_its_conventions():
    with pytest.raises(TypeError, match="padding"):
        Result("slots", like="x")
    with pytest.raises(TypeError, match="like= or type="):
        Result("rows")
    with pytest.raises(TypeError, match="needs type="):
        Kernel(
            mixed,
            arguments=dict(offsets=OFFSETS, y=PER_ROW),
            results=[Result("slots", padding=0, like="y")],
        )


def test_static_parameters_may_have_any_name():
    def scaled(offsets, x, **factors):
        return kernels.masked(kernels.valid(offsets, len(x)), x * math.prod(factors.values()))

    kernel = Kernel(
        scaled,
        arguments=dict(offsets=OFFSETS, x=SLOTS),
        results=[Result("slots", padding=0, like="x")],
        tangent=lambda out, offsets, x, dx, **factors: kernel(offsets, dx, **factors),
        transpose=lambda ct, offsets, x, **factors: dict(x=kernel(offsets, ct, **factors)),
    )
    factors = dict(axis=2, dims=1, linear=1, rule=3, form=1, operands=1)
    slope = jax.vmap(jax.grad(lambda x: kernel(BOUNDS, x, **factors).sum()))
    assert slope(jnp.ones((2, 4))).tolist() == [[6, 6, 6, 0]] * 2
