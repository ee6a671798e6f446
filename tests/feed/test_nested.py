"""Batches and shards of rows of rows."""

import itertools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.sharding import PartitionSpec as P

import ragged
from ragged import NO_ROW, Ragged

from ..harness import mesh, seeds
from ..nested.random_lists import KINDS, build, capacities, draw_rows, totals
from ..nested.rows import assert_padding_is_empty, lists_of

KEY = jax.random.key(0)
DOCUMENTS = [[[1.0, 2.0], []], [], [[3.0], [4.0, 5.0, 6.0], []]]


def documents(rows=DOCUMENTS):
    return build(rows, KINDS["two"])


@pytest.mark.parametrize("name", ["two", pytest.param("three", marks=pytest.mark.sweep), "record"])
@settings(max_examples=15)
@given(
    seed=seeds,
    count=st.integers(1, 60),
    item_size=st.sampled_from([None, 1, 7]),
    key=st.sampled_from([None, KEY]),
    slack=st.tuples(*[st.sampled_from([0, 2, 50])] * 3),
)
def test_a_batch_ends_when_any_level_is_full(name, seed, count, item_size, key, slack):
    kind = KINDS[name]
    rows = draw_rows(seed, kind, count)
    each = [pair for row in rows for pair in totals([row], kind)]
    levels = max(axis for axis, _ in each)
    budget = tuple(max(n for a, n in each if a == k + 1) + slack[k] for k in range(levels))

    def item(part):
        return dict(x=build(rows[part], kind), label=np.arange(count)[part])

    source = item(slice(None))
    if item_size:
        source = (item(slice(i, i + item_size)) for i in range(0, count, item_size))

    def fits(ids):
        used = totals([rows[i] for i in ids], kind)
        return len(ids) <= 5 and all(n <= budget[axis - 1] for axis, n in used)

    order = []
    for batch, ids in ragged.batches(source, num_rows=5, capacity=budget, key=key):
        ids = [i for i in ids.tolist() if i != NO_ROW]
        order += ids
        assert lists_of(batch["x"]) == [rows[i] for i in ids] + [[]] * (5 - len(ids))
        assert batch["label"].tolist()[: len(ids)] == ids
        assert capacities(batch["x"]) == set(enumerate(budget, 1))
        assert_padding_is_empty(batch["x"])
        assert key is not None or len(order) == count or not fits([*ids, len(order)])
    assert (order if key is None else sorted(order)) == list(range(count))


def test_an_epoch_compiles_once():
    rows, traces, sums = draw_rows(0, KINDS["two"], 200), [], np.zeros(200, np.float32)

    @jax.jit
    def step(sums, batch, ids):
        traces.append(batch)
        return sums.at[ids].set(batch.sum(axis=(1, 2)))

    for batch, ids in ragged.batches(documents(rows), num_rows=16, capacity=(20, 24), key=KEY):
        sums = step(sums, batch, ids)
    assert len(traces) == 1
    assert sums.tolist() == [sum(map(sum, row)) for row in rows]


@pytest.mark.parametrize("capacity", [(5, 6), dict(x=(5, 6), y=5), dict(x=[5, 6], y=(5,))])
def test_entries_of_a_dict_may_differ_in_depth(capacity):
    source = dict(x=documents(), y=Ragged.from_rows([[1], [2], [3]]))
    ((batch, _),) = ragged.batches(source, num_rows=3, capacity=capacity)
    assert (lists_of(batch["x"]), lists_of(batch["y"])) == (DOCUMENTS, [[1], [2], [3]])
    assert capacities(batch) == {(1, 5), (2, 6)}


def test_an_empty_level_has_no_say_in_the_type():
    def wrap(inner):
        return Ragged.from_lengths(inner, [len(inner)])

    keys = jax.random.split(KEY, 2)
    typed = wrap(Ragged.from_lengths(dict(key=keys, x=np.ones((2, 3), "int8")), [2]))
    blank = [Ragged.from_rows([[]]), wrap(Ragged.from_rows([[], []]))]
    found = [x for x, _ in ragged.batches([*blank, typed, *blank], num_rows=1, capacity=(2, 2))]
    assert [lists_of(x["x"]) for x in found] == [
        [[]],
        [[[], []]],
        [[[[1] * 3] * 2]],
        [[]],
        [[[], []]],
    ]
    assert len({str(jax.tree.map(jax.typeof, jax.tree.leaves(x))) for x in found}) == 1
    assert found[2].values.values["key"][1] == keys[1]


def test_a_field_that_stays_empty_does_not_hold_up_an_endless_source():
    values = dict(a=np.ones(500), b=Ragged.from_rows([[]] * 500))
    source = itertools.repeat(Ragged.from_lengths(values, [1] * 500), 100)
    batch, _ = next(ragged.batches(source, num_rows=2, capacity=(2, 0)))
    assert lists_of(batch) == [[dict(a=1, b=[])]] * 2 and len(list(source)) > 80


def test_a_full_inner_level_lets_a_batch_out_of_a_stream():
    source = itertools.repeat(documents(DOCUMENTS[2:]), 100)
    next(ragged.batches(source, num_rows=1000, capacity=(1000, 8)))
    assert len(list(source)) == 97


def test_a_plan_bounds_the_outermost_rows():
    plan = ragged.BucketPlan([2, 3], [5, 1])
    found = ragged.batches(documents(DOCUMENTS * 2), num_rows=6, capacity=(99, 99), plan=plan)
    assert [x.lengths.tolist() for x, _ in found] == [[2, 0, 3, 2, 0, 0], [3, 0, 0, 0, 0, 0]]


@pytest.mark.parametrize(
    ("source", "capacity", "error", "message"),
    [
        ("r", 10, ValueError, r"(?s)2 ragged axes.*capacity=\(10, 12\)"),
        ("dict(x=r)", dict(x=3), ValueError, "rows for 'x' have 2 ragged axes"),
        ("r", (2, 3), ValueError, r"(?s)2 on axis 1, but row 2 has 3 .*capacity=\(3, 4\)"),
        ("[r[:2], r]", (3, 3), ValueError, "3 on axis 2, but row 4 has 4 elements"),
        ("dict(x=r)", (3, 3), ValueError, "capacity for 'x' is 3 on axis 2"),
        ("r", (9, 9, 9), ValueError, "number of ragged axes is 2"),
        ("dict(x=r, y=flat)", dict(x=(9, 9), y=(9, 9)), ValueError, "capacity for 'y' is"),
        ("r", (9, None), TypeError, r"capacity\[1\] must be an integer"),
        ("r", (), TypeError, "capacity must be an integer"),
        ("[r, r.astype('int32')]", (9, 9), ValueError, r"rows of int32\[\] after rows of float32"),
        ("[dict(x=r, y=r), dict(x=r, y=flat)]", (9, 9), ValueError, "one type for 'y'"),
    ],
)
def test_errors_name_the_row_and_the_level(source, capacity, error, message, unchecked_types):
    source = eval(source, dict(r=documents(), flat=Ragged.from_rows([[1.0]] * 3)))
    with pytest.raises(error, match=message):
        list(ragged.batches(source, num_rows=2, capacity=capacity))


def test_traced_inner_rows_are_refused():
    def call(inner):
        return ragged.batches(Ragged.from_lengths(inner, [2]), num_rows=1, capacity=(2, 2))

    with pytest.raises(TypeError, match="batches needs concrete"):
        jax.jit(call)(Ragged.from_rows([[1], [2]]))


def members_of(stack):
    return [jax.tree.map(lambda x, i=i: np.asarray(x)[i], stack) for i in range(2)]


@pytest.mark.parametrize("name", KINDS)
@given(seed=seeds, count=st.integers(0, 30), local=st.booleans())
def test_shard_deals_each_row_once_and_balances_all_levels(name, seed, count, local):
    kind = KINDS[name]
    rows = draw_rows(seed, kind, count)
    stack, ids = ragged.shard(build(rows, kind), mesh(), "d", local=local)
    assert all(x.sharding.spec == P("d") for x in jax.tree.leaves(stack))
    dealt = [[[] if i == NO_ROW else rows[i] for i in own] for own in ids.tolist()]
    assert list(map(lists_of, members_of(stack))) == dealt
    assert sorted(i for own in ids.tolist() for i in own if i != NO_ROW) == list(range(count))

    def weight(rows):
        return sum(n for _, n in totals(rows, kind))

    assert abs(weight(dealt[0]) - weight(dealt[1])) <= max([0, *(weight([x]) for x in rows)])


def test_shard_takes_a_capacity_for_each_level():
    r = documents()
    for given_sizes, sizes in [((8, 9), (8, 9)), (8, (8, 4)), ((None, 9), (3, 9))]:
        stack, _ = ragged.shard(r, mesh(), "d", capacity=given_sizes)
        assert capacities(stack) == set(enumerate(sizes, 1))
    with pytest.raises(ValueError, match=r"(?s)3 on axis 2.*needs 4.*capacity=\(None, 4\)"):
        ragged.shard(r, mesh(), "d", capacity=(None, 3))
    with pytest.raises(ValueError, match="number of ragged axes is 2"):
        ragged.shard(r, mesh(), "d", capacity=(9, 9, 9))
