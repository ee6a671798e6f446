"""What holds for every operation that runs a user's function."""

import inspect
from unittest import mock

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose

import ragged
from ragged import Ragged, ops
from ragged._kernels.harmless import is_harmless
from ragged._ops import map as mapping
from ragged._ops.tiling import Tiling

PLAN = ragged.BucketPlan([2, 4], [1, 1])


def in_tiles(steps):
    def run(f, r):
        with mock.patch.object(mapping, "choose_tiling", lambda *_: Tiling(2, 4, steps)):
            return r.map(lambda x, first: f(x) + f(first), r.first(fill=0)).sum()

    return run


def pooled(**how):
    def run(f, r):
        def of_row(row, mask):
            # The second term is not defined on an empty row, even if its elements were.
            return jax.vmap(f)(row).sum(where=mask) + f(mask.sum(dtype=row.dtype))

        return r.map_rows(of_row, fill=0, **how)

    return run


def transformed(**how):
    return lambda f, r: r.transform_rows(lambda row, mask: jax.vmap(f)(row), **how).sum()


def scanned(**how):
    start = np.ones(2, np.float32)
    return lambda f, r: r.scan_rows(lambda total, x: (total + f(x), None), start, **how)[0]


def with_whole(f, r):
    def of_row(row, mask, other):
        return jax.vmap(f)(row * other[0]).sum(where=mask)

    return r.map_rows(of_row, ragged.whole(r), plan=PLAN, fill=0)


def from_a_scalar(f, r):
    def step(total, x, first):
        return total + f(x) + f(first), None

    return r.scan_rows(step, 0, r.first(fill=0), plan=PLAN)[0]


def adding(f):
    return lambda a, b: a + b + f(a) / f(a) * f(jnp.ones_like(b))


def tabulated(f, r):
    def element(row, position):
        return f(r.values[r.offsets[row] + position])

    return Ragged.tabulate(element, r.lengths, capacity=r.capacity).sum()


# Each takes a function of one positive float32, and a Ragged of two rows.
USES = {
    "map": lambda f, r: r.map(f).sum(),
    "map in tiles": in_tiles(1),
    "map in a loop": in_tiles(2),
    "tabulate": tabulated,
    "map_rows by plan": pooled(plan=PLAN),
    "map_rows by max_length": pooled(max_length=4),
    "transform_rows by plan": transformed(plan=PLAN),
    "transform_rows by max_length": transformed(max_length=4),
    "scan_rows by plan": scanned(plan=PLAN),
    "scan_rows by max_length": scanned(max_length=4),
    "map_rows with whole": with_whole,
    "scan_rows from a scalar": from_a_scalar,
    "reduce": lambda f, r: r.reduce(adding(f), 0),
    "associative_scan": lambda f, r: r.associative_scan(adding(f)).sum(),
    "segment_reduce": lambda f, r: ops.segment_reduce(adding(f), 0, r.values, r.row_ids, 2),
    "scatter_reduce": lambda f, r: ops.scatter_reduce(
        adding(f), np.ones(2, np.float32), r.row_ids, r.values
    ),
}


def uses(*quick, slow=(), without=None):
    """`make test` takes the quick ones, and each share of the sweep the slow ones."""
    marks = {name: [] if name in quick else pytest.mark.sweep for name in USES}
    marks |= dict.fromkeys(slow, pytest.mark.slow)
    names = [name for name in USES if not (without and without in name)]
    return pytest.mark.parametrize("name", [pytest.param(k, marks=marks[k]) for k in names])


def test_every_operation_that_takes_a_function_is_listed():
    functions = [
        (name, getattr(owner, name))
        for owner in (ragged, ops, Ragged)
        for name in dir(owner)
        if inspect.isroutine(getattr(owner, name)) and not name.startswith("_")
    ]
    found = {k for k, f in functions if {"f", "op", "step"} & set(inspect.signature(f).parameters)}
    assert found == {name.split()[0] for name in USES}


def rows(*members):
    return ragged.stack([Ragged.from_rows(x, dtype="float32", capacity=4) for x in members])


def only_positive(x):
    """`x`, with a run-time check in place of a loop that would never end."""
    return x + Ragged(np.zeros(1, np.float32), [0, 1]).pick(jnp.where(x > 0, 0, 1))[0]


@uses("map", slow=["map_rows by max_length", "scan_rows by plan", "reduce"])
def test_a_member_with_no_elements_never_runs_the_function(name):
    def loss(w, r):
        return USES[name](lambda x: w * jnp.log(only_positive(x) + 1), r).sum()

    def both(w, r):
        value, (slope, slopes) = jax.value_and_grad(loss, (0, 1), allow_int=True)(w, r)
        return value, slope, slopes.values

    def by_vmap(w, stack):
        shared = jax.grad(lambda w: jax.vmap(loss, (None, 0))(w, stack).sum())(w)
        return *jax.vmap(both, (None, 0))(w, stack), shared

    w, ours, loop = np.float32(2), jax.jit(by_vmap), jax.jit(both)
    for stack in rows([[], []], [[3, 6, 7], []], [[3], [9]]), rows(*[[[], []]] * 3):
        expected = list(zip(*(loop(w, r) for r in ragged.unstack(stack)), strict=True))
        for found, wanted in zip(ours(w, stack), [*expected, sum(expected[1])], strict=True):
            assert_allclose(found, wanted, rtol=1e-5, equal_nan=False)


@uses("map")
def test_members_of_nested_maps_can_be_empty(name):
    def one(w, r):
        return USES[name](lambda x: w * only_positive(x), r)

    empty = [[], []]
    stacks = rows(empty, empty), rows(empty, [[3, 6], [7]])
    both = jax.tree.map(lambda *xs: jnp.stack(xs), *stacks)
    ws = np.float32([[1, 2], [3, 4]])
    expected = jax.jit(lambda *xs: lax.map(lambda x: lax.map(lambda y: one(*y), x), xs))(ws, both)
    assert_allclose(jax.jit(jax.vmap(jax.vmap(one)))(ws, both), expected, rtol=1e-6)


# Under vmap, the switch of max_length copies its operands for each member.
@uses("map", "map_rows by plan", without="max_length")
def test_members_share_one_copy_of_the_parameters(name):
    def loss(w, stack):
        def f(x):
            return (jnp.full(len(w), x) @ w).sum()

        return jax.vmap(lambda r: USES[name](f, r))(stack).sum()

    w, stack = jax.ShapeDtypeStruct((1024, 1024), "float32"), rows(*[[[1, 2], [3]]] * 32)
    memory = jax.jit(jax.value_and_grad(loss)).lower(w, stack).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 12 * 4 * w.size


def halvings(x):
    return lax.while_loop(lambda x: x != 1, lambda x: jnp.ceil(x / 2), x)


@jax.custom_jvp
def loops_forwards(x):
    return x


loops_forwards.defjvp(lambda xs, dxs: (loops_forwards(*xs), halvings(*xs) * dxs[0]))


@jax.custom_vjp
def loops_backwards(x):
    return x


loops_backwards.defvjp(lambda x: (x, x), lambda x, cotangent: (halvings(x) * cotangent,))


@jax.custom_jvp
def loops_at_second_order(x):
    return x


loops_at_second_order.defjvp(lambda xs, dxs: (xs[0], loops_forwards(*xs) * dxs[0]))


def made_alike(slope):
    f = jax.custom_jvp(lambda x: x)
    f.defjvps(lambda dx, out, x: slope(x) * dx)
    return f


@pytest.mark.parametrize(
    ("f", "harmless"),
    [
        (lambda x: jax.nn.gelu(jax.nn.relu(x)) + jnp.logaddexp(x, 1) + jax.nn.softplus(x), True),
        (lambda x: jax.scipy.stats.poisson.logpmf(x, x) + jax.scipy.stats.norm.logcdf(x), True),
        (lambda x: jnp.linalg.solve(x * jnp.eye(2, dtype="f4"), jnp.full(2, x)).sort(), True),
        (lambda x: jax.random.normal(jax.random.fold_in(jax.random.key(0), x.astype("u4"))), True),
        (jax.checkpoint(lambda x: Ragged(jnp.full(2, x), [0, 2]).softmax().max()), True),
        (jax.jit(jax.checkpoint(halvings)), False),
        (loops_forwards, False),
        (jax.jit(loops_backwards), False),
        (loops_at_second_order, False),
        (lambda x: made_alike(halvings)(x) + made_alike(jnp.cos)(x), False),
        (only_positive, False),
        (lambda x: jax.debug.print("{}", x), False),
        (lambda x: jax.random.gamma(jax.random.key(0), x, dtype="f4"), False),
    ],
)
def test_which_functions_may_run_on_made_up_input(f, harmless):
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        assert is_harmless(jax.make_jaxpr(f)(np.float32(1)).jaxpr) == harmless


class Layer(nn.Module):
    """Applies a dense layer through one of `USES`, or through `jax.vmap`."""

    use: str | None

    @nn.compact
    def __call__(self, r):
        dense = nn.Dense(3)

        def f(x):
            return nn.softplus(dense(x[None])).sum()

        return USES[self.use](f, r) if self.use else jax.vmap(f)(r.values)


@uses("map", slow=["transform_rows by max_length"])
def test_flax_makes_its_parameters_as_under_vmap(name):
    (r,), key = ragged.unstack(rows([[3, 6, 7], [1]])), jax.random.key(0)
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        expected, model = jax.jit(Layer(None).init)(key, r), Layer(name)
        out, found = jax.jit(model.init_with_output)(key, r)
        jax.tree.map(np.testing.assert_array_equal, found, expected)
        assert_allclose(jax.jit(model.apply)(found, r), out, rtol=1e-6)
        assert jax.eval_shape(model.init, key, r) == jax.eval_shape(lambda: expected)


@pytest.mark.sweep
@pytest.mark.parametrize("name", USES)
def test_flax_makes_its_parameters_outside_jit(name):
    (r,), key = ragged.unstack(rows([[3, 6, 7], [1]])), jax.random.key(0)
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        found, expected = (Layer(use).init(key, r) for use in (name, None))
    jax.tree.map(np.testing.assert_array_equal, found, expected)


@pytest.mark.parametrize("size", [1, 4096], ids=["copies", "tiles"])
def test_a_flax_layer_can_be_made_inside_the_function_of_map(size):
    class Inline(nn.Module):
        @nn.compact
        def __call__(self, r):
            return r.map(lambda x, w: nn.Dense(3)(x * w), np.ones((2, size), "f4")).sum()

    (r,) = ragged.unstack(rows([[3, 6, 7], [1]]))
    with jax.numpy_dtype_promotion("standard"):
        assert list(jax.eval_shape(Inline().init, jax.random.key(0), r)["params"]) == ["Dense_0"]


@pytest.mark.slow
def test_a_recurrent_flax_cell_makes_its_parameters():
    class Recurrent(nn.Module):
        @nn.compact
        def __call__(self, r):
            return r[..., None].scan_rows(nn.GRUCell(2), jnp.zeros((2, 2), "f4"), plan=PLAN)[0]

    (r,) = ragged.unstack(rows([[3, 6, 7], [1]]))
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        found = jax.jit(Recurrent().init)(jax.random.key(0), r)["params"]["GRUCell_0"]
    kernel = np.asarray(found["hn"]["kernel"])
    assert_allclose(kernel @ kernel.T, np.eye(2), atol=1e-5)


def test_a_flax_layer_that_would_be_made_for_each_width_raises():
    class Inline(nn.Module):
        @nn.compact
        def __call__(self, r):
            return r.map_rows(lambda row, mask: nn.Dense(3)(row[:1]), plan=PLAN)

    (r,) = ragged.unstack(rows([[3, 6, 7], [1]]))
    with jax.numpy_dtype_promotion("standard"), pytest.raises(jax.errors.UnexpectedTracerError):
        jax.jit(Inline().init)(jax.random.key(0), r)


def test_a_function_can_branch_on_what_it_closes_over_under_grad_alone():
    r, w = Ragged.from_rows([[1, 2], [3]], dtype="f4"), jnp.float32(2)

    def total(x):
        f = r.with_values(x).map_rows
        return f(lambda row, mask: row[0] * (w if jax.nn.relu(w) > 0 else 0)).sum()

    assert jax.grad(total)(r.values).tolist() == [2, 0, 2]


@pytest.mark.slow
def test_what_a_function_closes_over_is_not_donated_or_checked_for_nan():
    r, w = Ragged.from_rows([[1, 2], [3]], dtype="f4"), jnp.zeros((), "f4")
    add_one = jax.jit(lambda w: w + 1, donate_argnums=0)
    with jax.debug_nans():
        out = r.reduce(lambda a, b: a + b + add_one(w) + jnp.where(w > 0, w / w, 0), 0)
    assert out.tolist() == [4, 3] and w == 0
