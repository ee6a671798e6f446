"""Packing rows into batches of one shape."""

import itertools
import tracemalloc
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import ragged
from ragged import NO_ROW, Ragged

from ..harness import padded_with_nan, rows_of

KEY = jax.random.key(0)


def numbered(lengths):
    """Each element is 1000 times its row, plus its position."""
    return [1000 * i + np.arange(n) for i, n in enumerate(lengths)]


def order_of(batches):
    return [i for _, rows in batches for i in rows.tolist() if i != NO_ROW]


def in_items(rows, size):
    return (Ragged.from_rows(rows[i : i + size]) for i in range(0, len(rows), size))


@settings(max_examples=60)
@given(
    lengths=st.lists(st.sampled_from([0, 0, 1, 2, 3, 7]), max_size=90),
    num_rows=st.integers(1, 5),
    item_size=st.sampled_from([None, 1, 4, 50]),
    key=st.sampled_from([None, KEY]),
)
def test_every_row_comes_once_in_one_shape(lengths, num_rows, item_size, key):
    rows = numbered(lengths)
    source = Ragged.from_rows(rows) if item_size is None else in_items(rows, item_size)
    if item_size:  # Empty rows alone would not say that the values are integers.
        source = itertools.chain([Ragged.from_lengths(np.zeros(0, int), [])], source)
    found = list(ragged.batches(source, num_rows=num_rows, capacity=7, key=key))
    for batch, ids in found:
        assert (batch.num_rows, batch.capacity, ids.shape) == (num_rows, 7, (num_rows,))
        assert ids.dtype == "int32" and ids[0] != NO_ROW
        for row, i in zip(rows_of(batch), ids.tolist(), strict=True):
            assert_array_equal(row, [] if i == NO_ROW else rows[i])
    order = order_of(found)
    assert (order if key is None else sorted(order)) == list(range(len(rows)))


@pytest.mark.parametrize("item_size", [None, 7, 900])
@pytest.mark.parametrize("key", [None, KEY], ids=["in order", "shuffled"])
def test_batches_are_full_and_compile_once(item_size, key):
    rows = numbered(np.random.default_rng(0).integers(1, 101, 2000))
    source = Ragged.from_rows(rows) if item_size is None else in_items(rows, item_size)
    traces, totals, sums = [], [], jnp.zeros(2000, int)

    @jax.jit
    def step(sums, batch, ids):
        traces.append(batch)
        return sums.at[ids].set(batch.sum())

    for batch, ids in ragged.batches(source, num_rows=64, capacity=1024, key=key):
        sums = step(sums, batch, ids)
        totals.append(int(batch.total))
    assert len(traces) == 1
    assert min(totals[:-1]) > 0.9 * 1024
    assert_array_equal(sums, [row.sum() for row in rows])


@pytest.mark.parametrize("item_size", [1, 300])
def test_the_key_alone_sets_the_order(item_size):
    def order(key):
        items = in_items(numbered([1] * 300), item_size)
        return order_of(ragged.batches(items, num_rows=4, capacity=4, key=key))

    assert order(KEY) == order(jax.random.PRNGKey(0)) != order(jax.random.key(1))
    assert np.mean(np.diff(order(KEY)) == 1) < 0.1


def test_records_keep_their_features_and_dtypes():
    keys = jax.random.split(KEY, 3)
    values = {"key": keys, "x": np.arange(6).reshape(3, 2).astype(jnp.bfloat16)}
    r = Ragged.from_lengths(values, [2, 1])
    _, (batch, _) = ragged.batches(r, num_rows=1, capacity=2)
    assert batch.values["key"][0] == keys[2]
    assert (batch["x"].dtype, batch["x"].to_list()) == (jnp.bfloat16, [[[4, 5]]])


def test_items_may_have_padding_or_no_type():
    items = [Ragged.from_rows([[]]), padded_with_nan([[[1, 2]]]), Ragged.from_rows([[]])]
    ((batch, _),) = ragged.batches(items + items, num_rows=6, capacity=2)
    assert batch.to_list() == [[], [[1, 2]], []] * 2
    ((batch, ids),) = ragged.batches(items[0], num_rows=2, capacity=0)
    assert (batch.to_list(), ids.tolist()) == ([[], []], [0, NO_ROW])


def bytes_held():
    """By NumPy, Arrow and the package's own objects. The rest of the heap is left out: Python now
    and then rebuilds a global table, such as its interned strings, which looks like megabytes more.
    """
    ours = [
        tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain),
        tracemalloc.Filter(True, str(Path(ragged.__file__).with_name("*"))),
    ]
    traces = tracemalloc.take_snapshot().filter_traces(ours).traces
    return sum(trace.size for trace in traces) + pa.total_allocated_bytes()


@pytest.mark.parametrize("key", [None, KEY], ids=["in order", "shuffled"])
@pytest.mark.slow
def test_memory_does_not_grow_with_the_file(tmp_path, key):
    group = pa.table({"x": Ragged.from_lengths(np.ones(50_000), [50] * 1000).to_arrow()})

    def peak(groups):
        with pq.ParquetWriter(tmp_path / "x.parquet", group.schema) as writer:
            for _ in range(groups):
                writer.write_table(group)
        with pq.ParquetFile(tmp_path / "x.parquet") as file:
            source = (Ragged.from_arrow(file.read_row_group(i)) for i in range(groups))
            tracemalloc.start()
            epoch = ragged.batches(source, num_rows=256, capacity=8000, key=key)
            most = max(bytes_held() for _ in epoch)
            tracemalloc.stop()
        return most

    assert peak(80) < 1.5 * peak(8)


def test_errors_name_the_cause(unchecked_types):
    r, shape = Ragged.from_rows([[1], [2, 3, 4]]), {"num_rows": 2, "capacity": 3}
    with pytest.raises(ValueError, match=r"(?s)row 1 has 3 elements.*capacity=3"):
        ragged.batches(r, num_rows=2, capacity=2)
    with pytest.raises(ValueError, match="row 3 has 4 elements"):
        list(ragged.batches([r, Ragged.from_rows([[], [1] * 4])], **shape))
    with pytest.raises(ValueError, match=r"item 1 holds float\d+\[\] after int\d+\[\]"):
        list(ragged.batches([r, r.astype(float)], **shape))
    with pytest.raises(TypeError, match="item 0 has type list"):
        list(ragged.batches([[1, 2]], **shape))
    with pytest.raises(TypeError, match="iterable"):
        ragged.batches(3, **shape)
    with pytest.raises(ValueError, match="at least 1"):
        ragged.batches(r, num_rows=0, capacity=3)
    with pytest.raises(ValueError, match=r"jax\.vmap"):
        ragged.batches(ragged.stack([r]), **shape)
    with pytest.raises(TypeError, match="concrete"):
        jax.jit(lambda r: ragged.batches(r, **shape))(r)
    for key in (0, jax.random.split(KEY), np.random.default_rng(0)):
        with pytest.raises(TypeError, match="random key"):
            ragged.batches(r, **shape, key=key)


def test_leading_empty_rows_have_no_say_in_the_type():
    source = [Ragged.from_rows([[], [], []]), Ragged.from_rows([[1, 2]])]
    found = [batch for batch, _ in ragged.batches(source, num_rows=2, capacity=4)]
    assert [x.to_list() for x in found] == [[[], []], [[], [1, 2]]]
    assert found[0].dtype == found[1].dtype == source[1].dtype


def fits(lengths, plan):
    """Whether the plan holds these rows: the longest in the widest place, and so on."""
    places = np.repeat(plan.widths, plan.counts)[::-1]
    return len(lengths) <= len(places) and all(np.sort(lengths)[::-1] <= places[: len(lengths)])


@settings(max_examples=60)
@given(
    lengths=st.lists(st.tuples(*[st.sampled_from([0, 1, 2, 5])] * 2), min_size=1, max_size=60),
    item_size=st.sampled_from([None, 1, 7]),
    key=st.sampled_from([None, KEY]),
    plan=st.sampled_from([None, ragged.BucketPlan([1, 2, 5, 9], [2, 1, 1, 0])]),
)
def test_a_dict_is_batched_together_until_a_budget_is_full(lengths, item_size, key, plan):
    lengths = np.array(lengths)
    x, y, labels = numbered(lengths[:, 0]), numbered(lengths[:, 1]), 7 + np.arange(len(lengths))

    def item(part):
        rows = (Ragged.from_rows(rows[part], dtype="int32") for rows in (y, x))
        return dict(zip("yx", rows, strict=True), label=labels[part])

    source = item(slice(None))
    if item_size:
        source = (item(slice(i, i + item_size)) for i in range(0, len(x), item_size))
    options = dict(num_rows=4, capacity=dict(x=6, y=11), key=key, plan=plan and dict(y=plan))
    found = list(ragged.batches(source, **options))
    order, done = order_of(found), 0
    assert (order if key is None else sorted(order)) == list(range(len(x)))

    def allowed(ids):
        first, second = lengths[ids].T
        within = len(ids) <= 4 and first.sum() <= 6 and second.sum() <= 11
        return within and (plan is None or fits(second, plan))

    for batch, ids in found:
        ids = [i for i in ids.tolist() if i != NO_ROW]
        assert list(batch) == ["y", "x", "label"]
        assert (batch["x"].capacity, batch["y"].capacity) == (6, 11)
        for name, rows in dict(x=x, y=y).items():
            assert batch[name].to_list() == [rows[i].tolist() for i in ids] + [[]] * (4 - len(ids))
        assert_array_equal(batch["label"], labels[ids + ids[:1] * (4 - len(ids))])
        done += len(ids)
        assert allowed(ids)
        assert key is not None or done == len(x) or not allowed([*ids, done])


def test_every_batch_fits_the_plan_and_compiles_once():
    r = Ragged.from_rows(numbered(np.random.default_rng(0).geometric(0.2, 300)))
    plan, traces, sums = ragged.BucketPlan([4, 64], [13, 3]), [], jnp.zeros(300, int)

    @jax.jit
    def step(sums, batch, ids):
        traces.append(batch)
        return sums.at[ids].set(batch.map_rows(lambda x, mask: x.sum(where=mask), plan=plan))

    for batch, ids in ragged.batches(r, num_rows=16, capacity=200, plan=plan, key=KEY):
        sums = step(sums, batch, ids)
    assert len(traces) == 1
    assert_array_equal(sums, r.sum())


def test_a_dict_may_hold_records_lists_series_and_keys():
    keys = jax.random.split(KEY, 3)
    source = dict(
        x=ragged.zip(a=Ragged.from_rows([[1], [], [2, 3]])),
        image=np.arange(12.0).reshape(3, 2, 2),
        about=dict(flag=[True, False, True], key=keys),
        label=pd.Series([5, 6, 7], index=[2, 0, 1]),
    )
    _, (batch, _) = ragged.batches(source, num_rows=2, capacity=2)
    assert batch["x"]["a"].to_list() == [[2, 3], []] and batch["label"].tolist() == [7, 7]
    assert_array_equal(batch["image"], source["image"][[2, 2]])
    assert batch["about"]["flag"].tolist() == [True, True] and batch["about"]["key"][1] == keys[2]


def test_a_source_may_reuse_its_buffer_and_reorder_its_keys():
    def source():
        label, x = np.zeros(1, "int32"), Ragged.from_rows([[1]])
        for label[0] in range(4):
            yield dict(x=x, y=label) if label[0] % 2 else dict(y=label, x=x)

    ((batch, _),) = ragged.batches(source(), num_rows=4, capacity=4)
    assert batch["y"].tolist() == [0, 1, 2, 3]


def test_an_entry_that_stays_empty_does_not_hold_up_an_endless_source():
    item = dict(x=Ragged.from_rows([[1]] * 500), empty=Ragged.from_rows([[]] * 500))
    source = itertools.repeat(item, 100)
    batch, _ = next(ragged.batches(source, num_rows=2, capacity=2))
    assert batch["empty"].to_list() == [[], []] and len(list(source)) > 80


R = Ragged.from_rows([[1], [2, 3, 4]])
BOTH, NARROW = dict(a=R[:, :1], b=R), ragged.BucketPlan([2, 3], [2, 0])


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        (BOTH, dict(capacity=2), ValueError, "capacity for 'b' is 2, but row 1 has 3"),
        (BOTH, dict(plan=NARROW), ValueError, "plan for 'b' holds 2 elements, but row 1 has 3"),
        ([R[:1], R], dict(plan=NARROW), ValueError, "plan holds 2 elements, but row 2 has 3"),
        (R, dict(plan=NARROW, num_rows=3), ValueError, "places for 2 rows, but each batch has 3"),
        (R, dict(plan=[3]), TypeError, "must be a BucketPlan"),
        (R, dict(capacity=dict(a=3)), TypeError, "holds no dict"),
        (BOTH, dict(capacity=dict(a=3)), ValueError, r"keys \['a'\].*under \['a', 'b'\]"),
        (BOTH, dict(plan=dict(c=NARROW)), ValueError, r"plan has the keys \['c'\]"),
        (dict(a=R, y=[1, 2, 3]), {}, ValueError, "same number of rows.*'a': 2, 'y': 3"),
        (dict(a=R, y=1), {}, ValueError, r"entry 'y' has shape \(\)"),
        (dict(a=R, y=["p", "q"]), {}, TypeError, "entry 'y'"),
        (dict(a=BOTH), {}, TypeError, "entry 'a' is a dict that holds a Ragged"),
        (BOTH, dict(capacity=dict(a=3, b=-1)), ValueError, "capacity for 'b' must not be negative"),
        (dict(y=[1, 2]), {}, TypeError, "at least one Ragged"),
        ((R, [1, 2]), {}, TypeError, r"(?s)item 1 has type list.*dict\(x=r"),
        ([BOTH, dict(a=R)], {}, ValueError, r"item 1 is a dict with the keys \['a'\] after"),
        ([BOTH, R], {}, ValueError, "item 1 is a Ragged after a dict"),
        ([BOTH, dict(a=[1, 2], b=R)], {}, ValueError, "type for 'a'.*holds a plain array"),
        ([dict(a=R, y=[1, 2]), dict(a=R, y=[0.5, 2])], {}, ValueError, "type for 'y'"),
    ],
)
def test_errors_of_dicts_and_plans_name_the_cause(source, options, error, message, unchecked_types):
    with pytest.raises(error, match=message):
        list(ragged.batches(source, **dict(num_rows=2, capacity=3) | options))
