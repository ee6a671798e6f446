"""Combinations and products, against itertools and Awkward."""

import itertools
import math

import awkward as ak
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_array_equal

import ragged
from ragged import Ragged

from ..harness import layouts, padded_with_nan, portable_in_sweep, random_rows, seeds


def tuples(members):
    rows = zip(*(r.to_list() for r in members), strict=True)
    return [list(zip(*row, strict=True)) for row in rows]


@portable_in_sweep
@pytest.mark.parametrize("n", [1, 2, 3, 5, 17, 19])
def test_combinations_are_those_of_itertools(backend, n):
    lengths = [2, *range(19), 0, 3, 5, 1, 4]
    r = Ragged.from_lengths(np.arange(sum(lengths)), lengths)
    members = r.combinations(n)
    assert tuples(members) == [list(itertools.combinations(row, n)) for row in r.to_list()]
    assert [x.capacity for x in members] == [sum(math.comb(m, n) for m in lengths)] * n


@jax.jit
def all_kinds(a, b):
    return (
        a.combinations(2, capacity=70),
        ragged.cartesian(a, b, capacity=100),
        ragged.cartesian(a, b, capacity=100, per_element=True),
    )


@portable_in_sweep
@given(m=layouts(4, 12), n=layouts(4, 8), seed=seeds)
def test_pairs_are_awkwards(backend, m, n, seed):
    a, b = random_rows(seed, m), random_rows(seed + 1, n)
    x, y = ak.unflatten(np.concatenate(a), m), ak.unflatten(np.concatenate(b), n)
    pairs, product, nested = map(tuples, all_kinds(padded_with_nan(a, 12), padded_with_nan(b, 8)))
    assert pairs == ak.combinations(x, 2).to_list()
    assert product == ak.cartesian([x, y]).to_list()
    assert nested == ak.flatten(ak.cartesian([x, y], nested=True)).to_list() + [[]] * (12 - sum(m))


def test_many_rows_and_a_long_one(native):
    lengths = [*np.random.default_rng(0).poisson(2.4, 100_000), 700, 2]
    slots = np.arange(sum(lengths), dtype=np.int32)
    expected = ak.unzip(ak.combinations(ak.unflatten(slots, lengths), 2))
    members = Ragged.from_lengths(slots, lengths).combinations(2)
    for ours, theirs in zip(members, expected, strict=True):
        assert_array_equal(ours.values, ak.flatten(theirs).to_numpy())


@portable_in_sweep
def test_few_pairs_from_a_large_left_side(backend):
    a, b = [[1, 2], range(90), [], [3, 4, 5]], [[6, 7, 8], [], [9], [10, 11]]
    left, right = jax.jit(ragged.cartesian, static_argnames="capacity")(
        padded_with_nan(a), padded_with_nan(b), capacity=14
    )
    found = [
        list(zip(*row, strict=True)) for row in zip(left.to_list(), right.to_list(), strict=True)
    ]
    assert found == [list(itertools.product(*rows)) for rows in zip(a, b, strict=True)]


def test_members_share_their_offsets():
    @jax.jit
    def shared(r):
        return [a.offsets is b.offsets for a, b in all_kinds.__wrapped__(r, r)]

    assert all(shared(Ragged.from_rows([[1, 2]])))


def test_closed_over_offsets_size_the_result():
    r = Ragged.from_rows([[1, 2, 3], [4]], capacity=5)

    @jax.jit
    def f(x):
        a, b = r.with_values(x).combinations(2)
        c, d = ragged.cartesian(b, r, per_element=True)
        return (a * b).flatten(), (c * d)[1]

    assert [x.tolist() for x in f(r.values)] == [[2, 3, 6], [3, 6, 9]]


@pytest.mark.parametrize(("n", "longest"), [(2, 65536), (3, 2345), (17, 33), (40, 49)])
def test_counts_are_exact_up_to_the_limit_of_int32(n, longest):
    with pytest.raises(ValueError, match=f"has {math.comb(longest, n)} elements"):
        Ragged.from_rows([np.zeros(longest)]).combinations(n, capacity=1)
    with pytest.raises(OverflowError, match="Filter the rows"):
        Ragged.from_rows([np.zeros(n), np.zeros(longest + 1)]).combinations(n)


def test_hostile_offsets_and_positions_read_only_the_buffer(native):
    @jax.jit
    def run(offsets, positions):
        r = Ragged(jnp.ones(1000, "f4"), offsets)
        parts = [r[r > 0], r[r.with_values(positions)], r.take_rows(positions, capacity=99)]
        parts += [*r.combinations(2, capacity=500), *r.combinations(4, capacity=500)]
        return jnp.concatenate([x.values for x in parts])

    rng = np.random.default_rng(0)
    with ragged.options(checks=False):
        for limit in [5, 30, 2000, 2**31 - 1] * 20:
            found = run(*(rng.integers(-limit, limit, n, np.int32) for n in (50, 1000)))
            assert set(np.unique(found)) <= {0, 1}
