"""Grouping on the host and under transforms, against pandas."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import ragged
from ragged import Ragged

from ..harness import portable_in_sweep, raises_at_run_time, rows_of, seeds

# Each draws `n` values, of which some are close together and some far apart.
KINDS = {
    "dense": lambda rng, n: rng.integers(0, n, n),
    "negative": lambda rng, n: rng.integers(-(2**31), 2**31, n).astype("int32"),
    "ids": lambda rng, n: rng.integers(0, 2**64, n, "uint64"),
    "shards": lambda rng, n: (rng.integers(-2, 2, n) << 61) + rng.integers(0, n, n),
    "floats": lambda rng, n: np.append(rng.normal(size=n), [np.inf, -np.inf, 0.0, -0.0]),
    "times": lambda rng, n: ((rng.integers(0, 2, n) << 60) + rng.integers(0, 9, n)).view("M8[ns]"),
    "strings": lambda rng, n: np.array(
        ["".join(rng.choice(list("aBé😀"), i % 7)) for i in range(n)]
    ),
    "objects": lambda rng, n: rng.integers(0, 10 * n, n).astype(str).astype(object),
}
kinds = st.sampled_from(list(KINDS))


def by_pandas(df, keys, sort_by):
    """The rows and the labels. The frame's index must count from 0."""
    ordered = df.sort_values(sort_by, kind="stable") if sort_by else df
    places = pd.Series(ordered.index, ordered.index).groupby([ordered[k] for k in keys]).agg(list)
    return places.tolist(), [places.index.get_level_values(k) for k in keys]


@settings(max_examples=60)
@given(
    st.lists(kinds, min_size=1, max_size=3),
    st.lists(kinds, max_size=2),
    st.sampled_from([1, 2, 64, 500]),
    st.sampled_from([1, 3, 300]),
    seeds,
)
def test_matches_pandas(key_kinds, sort_kinds, size, distinct, seed):
    rng = np.random.default_rng(seed)
    keys = {f"k{i}": rng.choice(KINDS[k](rng, distinct), size) for i, k in enumerate(key_kinds)}
    within = {f"s{i}": rng.choice(KINDS[k](rng, 30), size) for i, k in enumerate(sort_kinds)}
    for x in within.values():
        if x.dtype.kind in "fMO":
            x[rng.random(size) < 0.2] = None
    rows, expected = by_pandas(pd.DataFrame(keys | within), list(keys), list(within))

    order, labels = ragged.group_by(tuple(keys.values()), sort_by=tuple(within.values()))
    assert [row.tolist() for row in rows_of(order)] == rows
    for ours, theirs, given_keys in zip(labels, expected, keys.values(), strict=True):
        assert_array_equal(ours, theirs.to_numpy())
        assert ours.dtype == given_keys.dtype


SIZE, ROWS = 300, 5


@jax.jit
def traced(keys, first, second):
    return ragged.group_by(keys, num_rows=ROWS, sort_by=(first, second))


@portable_in_sweep
@given(seeds)
def test_traced_keys_match_pandas(backend, seed):
    rng = np.random.default_rng(seed)
    df = pd.DataFrame(
        {
            "key": rng.choice(rng.integers(0, ROWS, 3), SIZE).astype("uint8"),
            "a": rng.choice(np.float32([np.nan, -np.inf, np.inf, 0.0, -0.0, 1.5]), SIZE),
            "b": rng.integers(-3, 3, SIZE).astype("int32"),
        }
    )
    rows, (present,) = by_pandas(df, ["key"], ["a", "b"])
    expected = [dict(zip(present, rows, strict=True)).get(key, []) for key in range(ROWS)]
    columns = [df[name].to_numpy() for name in df]
    for order, labels in (traced(*columns), traced.__wrapped__(*columns)):
        assert order.to_list() == expected and order.dtype == "int32"
        assert labels.tolist() == list(range(ROWS))


@given(seeds)
def test_the_round_trip_matches_pandas(seed):
    rng = np.random.default_rng(seed)
    df = pd.DataFrame(
        {
            "id": rng.permutation(np.append(list("abcd"), rng.choice(list("abcd"), 36))),
            "t": pd.to_datetime(rng.integers(0, 20, 40) + 2**60, utc=True),
            "y": rng.normal(size=40),
        },
        index=rng.permutation(40),
    )
    order, _ = ragged.group_by(df["id"], sort_by=df["t"])
    df["ours"] = ragged.ungroup(ragged.take(df["y"], order).cumsum(), order)
    df["theirs"] = df.sort_values("t", kind="stable").groupby("id")["y"].cumsum()
    assert_allclose(df["ours"], df["theirs"], atol=1e-5)


@pytest.mark.sweep
def test_vmap_gives_each_member_its_own_groups(backend):
    keys = jnp.array([[2, 0, 2, 2], [1, 1, 0, 1]])
    orders = jax.vmap(lambda k: ragged.group_by(k, num_rows=3, sort_by=[9, 8, 7, 7])[0])(keys)
    assert [r.to_list() for r in ragged.unstack(orders)] == [
        [[1], [], [2, 3, 0]],
        [[2], [3, 1, 0], []],
    ]


@pytest.mark.sweep
def test_host_keys_go_with_a_traced_sort_by():
    @jax.jit
    @jax.grad
    def slope(x):
        order, labels = ragged.group_by(["b", "a", "b", "b"], sort_by=x)
        assert labels.tolist() == ["a", "b"] and order.lengths.tolist() == [1, 3]
        return ragged.take(x, order).first().sum()

    assert slope(jnp.array([5.0, 6.0, 4.0, 7.0])).tolist() == [0, 1, 1, 0]


@pytest.mark.sweep
def test_concrete_keys_need_no_check_inside_jit():
    def running(x):
        order, _ = ragged.group_by(keys, num_rows=3)
        return ragged.ungroup(ragged.take(x, order).cumsum(), order)

    keys, x = jnp.array([2, 0, 2, 2]), jnp.arange(1.0, 5.0)
    assert jax.export.export(jax.jit(running))(x).call(x).tolist() == [1, 2, 4, 8]


@pytest.mark.parametrize(("size", "num_rows"), [(0, 0), (0, 2)])
@pytest.mark.sweep
def test_no_traced_keys(size, num_rows, backend):
    f = jax.jit(lambda k: ragged.group_by(k, num_rows=num_rows, sort_by=k)[0])
    assert f(jnp.zeros(size, "int32")).to_list() == [[]] * num_rows


@pytest.mark.parametrize("key", [-1, 3, 2**32, -(2**32)])
def test_a_key_out_of_range_raises(key, x64):
    keys = np.array([0, key])
    with pytest.raises(ValueError, match=f"The key {key} is out of range for num_rows=3"):
        ragged.group_by(keys, num_rows=3)
    raises_at_run_time("out of range", lambda k: ragged.group_by(k, num_rows=3)[0].lengths, keys)


@pytest.mark.parametrize(
    ("keys", "options", "error", "says"),
    [
        ([1, 2], dict(sort_by=[1]), ValueError, "keys has 2, sort_by has 1"),
        (([1, 2], [1]), {}, ValueError, r"keys\[0\] has 2, keys\[1\] has 1"),
        ((), {}, ValueError, "no columns"),
        (("a", "b"), {}, ValueError, "A tuple always stands for several"),
        ([1, 2], dict(sort_by="time"), ValueError, "sort_by must be a column"),
        (np.zeros((2, 2)), {}, ValueError, "one axis"),
        ([[1, 2], [3, 4]], {}, ValueError, "one axis"),
        ([[1, 2], [3]], {}, TypeError, "cannot be sorted"),
        ([np.zeros(2)] * 2, {}, TypeError, "list of columns"),
        ([1, "a"], {}, TypeError, "cannot be sorted"),
        (np.array([1j, 2j]), {}, TypeError, "cannot be sorted"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {}, ValueError, "two columns of the same"),
        (Ragged.from_rows([[1]]), {}, TypeError, "is a Ragged"),
        (["a"], dict(num_rows=1), TypeError, "must be integers"),
        ([0.0], dict(num_rows=1), TypeError, "must be integers"),
        (([0], [0]), dict(num_rows=1), TypeError, "one column"),
        ([0], dict(num_rows=-1), ValueError, "must not be negative"),
        ([0], dict(num_rows=0), ValueError, "out of range"),
    ],
)
def test_bad_arguments(keys, options, error, says):
    with pytest.raises(error, match=says):
        ragged.group_by(keys, **options)
