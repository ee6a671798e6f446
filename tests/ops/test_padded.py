"""`filled` and `by_position`, against lists."""

import jax
import numpy as np
import pytest
from hypothesis import given

import ragged
from ragged import Ragged

from ..harness import assert_rows, layouts, padded_with_nan, random_rows, seeds

by_position = jax.jit(Ragged.by_position, static_argnums=1)


def test_filled_replaces_the_padding_of_each_field():
    r = padded_with_nan([[[1, 2]], [[3, 4]]], capacity=3)
    assert r.filled(0).tolist() == [[1, 2], [3, 4], [0, 0]]
    assert jax.jit(Ragged.filled)(r, np.float32([8, 9])).tolist() == [[1, 2], [3, 4], [8, 9]]
    out = ragged.zip(x=r[..., 0], flag=r[..., 0] > 2).filled({"x": np.inf, "flag": True})
    assert (out["x"].tolist(), out["flag"].tolist()) == ([1, 3, np.inf], [False, True, True])


def test_the_padding_that_is_filled_gets_no_gradient():
    r = padded_with_nan([[1], [], [3]], capacity=3)
    slope = jax.grad(lambda x: (r.with_values(x).filled(5) ** 2).sum())
    assert slope(r.values).tolist() == [2, 6, 0]


@given(lengths=layouts(5, 20), seed=seeds)
def test_by_position_transposes_the_lists(backend, lengths, seed):
    rows = random_rows(seed, lengths, (2,))
    r = padded_with_nan(rows, 20)
    expected = [np.reshape([x[j] for x in rows if j < len(x)], (-1, 2)) for j in range(21)]
    assert_rows(by_position(r, 21), expected)
    assert_rows(r.by_position(21), expected)


def test_by_position_is_as_wide_as_the_longest_row():
    r = Ragged.from_rows([[1, 2], [], [3]], capacity=9)
    assert r.by_position().to_list() == [[1, 3], [2]] and r.by_position().capacity == 9
    assert jax.jit(lambda x: r.with_values(x).by_position().flatten())(r.values).tolist() == [
        1,
        3,
        2,
    ]
    assert Ragged.from_rows([[], []]).by_position().to_list() == []


@pytest.mark.sweep
def test_the_memory_of_by_position_follows_the_capacity(backend):
    size = 100_000
    r = Ragged.from_lengths(np.ones(2 * size, "float32"), [size, *[1] * size])
    compiled = by_position.lower(r, size).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 100 * size
    assert compiled(r).sum()[:3].tolist() == [size + 1, 1, 1]
