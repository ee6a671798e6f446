"""Plans, and the bucketed view."""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ragged import NO_ROW, BucketPlan, Ragged, plan_buckets

from ..harness import padded_with_nan, raises_at_run_time


def slots(plan):
    return np.dot(plan.widths, plan.counts)


def holds(plan, lengths):
    places = np.repeat(plan.widths, plan.counts)[::-1]
    return len(places) >= len(lengths) and all(np.sort(lengths)[::-1] <= places[: len(lengths)])


@settings(max_examples=150)
@given(
    st.lists(st.lists(st.integers(0, 14), max_size=25), min_size=1, max_size=3), st.integers(1, 4)
)
def test_no_other_widths_waste_fewer_slots(sets, max_buckets):
    plan = plan_buckets(sets, max_buckets=max_buckets)
    assert len(plan.widths) <= max_buckets and all(plan.counts)
    assert all(holds(plan, lengths) for lengths in sets)
    columns = itertools.zip_longest(*(sorted(x, reverse=True) for x in sets), fillvalue=0)
    needs = np.array([max(1, *column) for column in columns])
    if len(needs):
        choices = itertools.combinations_with_replacement(np.unique(needs), max_buckets - 1)
        widths = [np.array([*choice, needs[0]]) for choice in choices]
        assert slots(plan) == min(w[np.searchsorted(w, needs)].sum() for w in widths)


def test_many_distinct_lengths_get_even_widths():
    plan = plan_buckets(np.arange(1, 80_001))
    assert plan == BucketPlan(range(10_000, 80_001, 10_000), [10_000] * 8)


def test_cora_takes_under_a_quarter_more_slots_than_elements(dataset):
    degree = dataset("cora")["degree"]
    assert holds(plan := plan_buckets(degree), degree)
    assert slots(plan) < 1.25 * degree.sum()


def test_slack_adds_spare_rows():
    assert plan_buckets([2] * 100 + [9], slack=0.07).counts == (107, 2)


def test_a_plan_is_a_static_value():
    plan = plan_buckets(jnp.array([[1, 5], [2, 2]]))
    assert {plan} == {BucketPlan([2, 5], np.array([1, 1]))}
    assert jax.jit(lambda plan: jnp.zeros(plan.widths))(plan).shape == (2, 5)


def test_buckets_hold_each_row_once_and_give_it_back():
    r = padded_with_nan([[1, 2, 3], [], [4], [5, 6]])
    view = jax.jit(Ragged.bucketed)(r, BucketPlan([1, 4], [2, 3]))
    narrow, wide = view.buckets
    assert narrow.rows.tolist() == [1, NO_ROW] and wide.rows.tolist() == [0, 3, 2]
    assert not narrow.mask.any() and not narrow.values.any()
    assert wide.values.tolist() == [[1, 2, 3, 3], [5, 6, 6, 6], [4, 4, 4, 4]]
    assert wide.mask.sum(1).tolist() == [3, 2, 1]
    records = tuple(b._replace(values={"x": -b.values}) for b in view.buckets)
    back = eqx.tree_at(lambda v: v.buckets, view, records).to_ragged()
    assert back["x"].to_list() == [[-1, -2, -3], [], [-4], [-5, -6]] and back.capacity == r.capacity
    with pytest.raises(ValueError, match=r"Bucket 1 has values of shape \(3,\)"):
        eqx.tree_at(lambda v: v.buckets[1].values, view, wide.rows).to_ragged()


def test_closed_over_offsets_stay_concrete():
    r = Ragged.from_rows([[1, 2, 4], [], [7]])
    assert jax.jit(lambda: r.bucketed().to_ragged().diff().flatten())().tolist() == [1, 2]


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"plan": BucketPlan([2], [3])}, "longest row has 3 .* width is 2.\nIt needs .* width 3"),
        ({"plan": BucketPlan([1, 3], [2, 1])}, "1 places .* longer than 1, .* 2 such.*\n.* 1 more"),
        ({"max_length": 2}, "Pass max_length=3 or more"),
    ],
)
def test_too_small_raises_and_says_what_would_fit(how, message):
    def first(r):
        return r.map_rows(lambda row, mask: row[0], **how)

    r = Ragged.from_rows([[1, 2, 3], [], [4, 5]])
    with pytest.raises(ValueError, match=message):
        first(r)
    raises_at_run_time(message, first, r)


R = Ragged.from_rows([[1, 2], []])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: R.bucketed(BucketPlan([2], [1])), ValueError, "places for 1 rows, .* are 2"),
        (lambda: R.bucketed(BucketPlan([2**16], [2**15])), OverflowError, "slots in the plan"),
        (lambda: R.bucketed([2]), TypeError, "must be a BucketPlan"),
        (lambda: jax.jit(Ragged.bucketed)(R), ValueError, "Pass plan="),
        (lambda: jax.jit(plan_buckets)(R.lengths), TypeError, "needs concrete lengths"),
        (lambda: plan_buckets([R, R]), TypeError, "Pass r.lengths"),
        (lambda: plan_buckets([1, -1]), ValueError, "must not be negative"),
        (lambda: plan_buckets([1.5]), TypeError, "must be integers"),
        (lambda: plan_buckets(3), ValueError, "is a scalar"),
        (lambda: plan_buckets([1], max_buckets=0), ValueError, "at least 1"),
        (lambda: plan_buckets([1], slack=-1), ValueError, "slack must be"),
        (lambda: BucketPlan([4, 2], [1, 1]), ValueError, "positive and rising"),
        (lambda: BucketPlan([4], [1, 1]), ValueError, "2 counts for 1 widths"),
    ],
)
def test_bad_input_is_refused(call, error, message, unchecked_types):
    with pytest.raises(error, match=message):
        call()
