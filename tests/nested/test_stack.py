"""Stacks of rows of rows."""

import jax
import numpy as np
import pytest
from hypothesis import given
from jax import lax
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

import ragged
from ragged import Ragged

from ..harness import innermost_values, raises_at_run_time, seeds, with_innermost
from .random_lists import KINDS, build, capacities, draw_rows
from .rows import assert_padding_is_empty, lists_of

FIRST, SECOND = [[[1.0, 2.0], []], [[3.0]]], [[], [[4.0, 5.0, 6.0, 7.0]]]
A, B = (build(rows, KINDS["two"]) for rows in (FIRST, SECOND))
SUMS = [[3, 3], [0, 22]]


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("traced", [False, pytest.param(True, marks=pytest.mark.sweep)])
def test_members_of_any_size_come_back(name, traced):
    kind, levels = KINDS[name], 2 if name == "two" else 3
    sizes = (8, 20, 50)[:levels]

    def round_trip(*members):
        return ragged.unstack(ragged.stack(members, num_rows=3, capacity=sizes))

    run = jax.jit(round_trip) if traced else round_trip

    @given(seeds)
    def compare(seed):
        a, b = draw_rows(seed, kind, 2), draw_rows(seed + 1, kind, 1)
        found = run(build(a, kind, (7, 21, 60)), build(b, kind, (9, 15, 40)))
        assert list(map(lists_of, found)) == [[*a, []], [*b, [], []]]
        for r in found:
            assert capacities(r) == set(enumerate(sizes, 1))
            assert_padding_is_empty(r)

    compare()


def test_each_capacity_defaults_to_the_largest():
    for capacity, sizes in [(None, (4, 6)), (3, (3, 6)), ((None, 4), (4, 4))]:
        stack = ragged.stack([A, B], capacity=capacity)
        assert capacities(stack) == set(enumerate(sizes, 1))
        assert stack.to_list() == [FIRST, SECOND] and stack.batch_shape == (2,)


@pytest.mark.parametrize(
    ("capacity", "message"),
    [(2, "capacity=3"), ((3, 3), r"(?s)axis 2.*with_capacity\(\(None, 4\)\)")],
)
def test_a_level_that_does_not_fit_raises(capacity, message):
    def f(*members):
        return innermost_values(ragged.stack(members, capacity=capacity))

    with pytest.raises(ValueError, match=message):
        f(A, B)
    raises_at_run_time(message, f, A, B)


def test_members_need_the_same_levels():
    with pytest.raises(ValueError, match="same levels"):
        ragged.stack([A, A.flatten(axis=2)])
    with pytest.raises(ValueError, match="number of ragged axes is 2"):
        ragged.stack([A, B], capacity=(9, 9, 9))


def test_only_real_integers_must_survive_promotion():
    def integers(outer):
        inner = Ragged.from_lengths(np.int32([1, 2**24 + 1]), [1, 1])
        return jax.tree.structure(A).unflatten([*jax.tree.leaves(inner), np.int32(outer)])

    with jax.numpy_dtype_promotion("standard"):
        assert ragged.stack([A, integers([0, 1, 1])]).to_list() == [FIRST, [[[1.0]], []]]
        with pytest.raises((ValueError, OverflowError), match="16777217"):
            ragged.stack([A, integers([0, 1, 2])])


def total(r):
    return r.sum(axis=(1, 2))


def test_transforms_run_over_a_stack():
    stack = ragged.stack([A, B])
    assert jax.jit(jax.vmap(total))(stack).tolist() == SUMS
    assert lax.scan(lambda c, r: (c, total(r)), None, stack)[1].tolist() == SUMS


@pytest.mark.sweep
def test_stacks_made_by_vmap_come_apart():
    scales = np.float32([[1, 2], [3, 4]])
    stack = jax.vmap(jax.vmap(lambda w: A * w))(scales)
    found = [list(map(lists_of, ragged.unstack(x))) for x in ragged.unstack(stack)]
    assert found == [[jax.tree.map(lambda x, w=w: x * w, FIRST) for w in ws] for ws in scales]
    both = jax.vmap(lambda r: ragged.stack([r, B]))(ragged.stack([A, B]))
    assert both.to_list() == [[FIRST, SECOND], [SECOND, SECOND]]


@pytest.mark.sweep
def test_the_gradient_of_a_stack_skips_the_padding(backend):
    def loss(values):
        stack = ragged.stack([with_innermost(A, values), B], capacity=(3, 4))
        return jax.vmap(lambda r: total(r * r))(stack).sum()

    assert jax.jit(jax.grad(loss))(innermost_values(A)).tolist() == [2, 4, 6, 0, 0]


@pytest.mark.parametrize(
    "kind", [AxisType.Explicit, pytest.param(AxisType.Auto, marks=pytest.mark.sweep)], ids=str
)
def test_devices_work_on_their_own_members(kind):
    mesh = jax.make_mesh((2,), ("d",), (kind,), devices=jax.devices("cpu"))
    stack, ids = ragged.shard(build(FIRST + SECOND, KINDS["two"]), mesh, "d", num_rows=2)
    expected = np.ravel(SUMS)[np.asarray(ids)].tolist()

    @jax.shard_map(mesh=mesh, in_specs=P("d"), out_specs=P("d"))
    def on_each(stack):
        (r,) = ragged.unstack(stack)
        return total(r)[None], ragged.stack([r])

    def padded_total(r):
        return total(Ragged.from_padded(r.to_padded((2, 4))[0], r.count(axis=2)))

    sums, again = jax.jit(on_each)(stack)
    assert sums.tolist() == expected and again.to_list() == stack.to_list()
    with jax.set_mesh(mesh):
        assert jax.jit(jax.vmap(padded_total))(stack).tolist() == expected
