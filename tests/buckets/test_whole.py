"""Arguments of the whole-row functions that have their own lengths."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import ragged
from ragged import Ragged

from ..harness import assert_rows, padded_with_nan, raises_at_run_time

A = [[1, 2, 3], [], [4], [5, 6], []]
B = [[7], [8, 9], [1, 2, 3, 4, 5], [], []]
PLAN = ragged.plan_buckets([3, 2, 5, 2, 0], max_buckets=2)
WAYS = [
    pytest.param({}, id="concrete", marks=pytest.mark.sweep),
    pytest.param(dict(plan=PLAN), id="plan"),
    pytest.param(dict(max_length=5), id="max_length", marks=pytest.mark.sweep),
]


def run(f, how):
    return (jax.jit(f) if how else f)(padded_with_nan(A), ragged.whole(padded_with_nan(B)))


def describe(row, mask, other):
    return jnp.stack([row[-1], row.sum(where=mask), other[0][-1], other[0].sum(where=other[1])])


@pytest.mark.parametrize("how", WAYS)
def test_each_side_is_padded_with_its_last_element_or_zeros(how):
    def both(r, other):
        return [r.map_rows(describe, other, fill=fill, **how) for fill in (None, -1)]

    plain, filled = run(both, how)
    expected = [[sum(a[-1:]), sum(a), sum(b[-1:]), sum(b)] for a, b in zip(A, B, strict=True)]
    assert plain.tolist() == expected
    assert filled.tolist() == [x if a else [-1] * 4 for x, a in zip(expected, A, strict=True)]


@pytest.mark.parametrize("how", WAYS[1:])
def test_transform_rows_and_its_gradients(how):
    def shifted(row, mask, other, scale):
        items, real = other
        return jnp.log(scale * row) + jnp.sum(items**2, where=real)

    def slopes(r, other):
        def loss(x, y, scale):
            whole = ragged.whole(other.rows.with_values(y))
            out = r.with_values(x).transform_rows(lambda *xs: shifted(*xs, scale), whole, **how)
            return out.sum().sum(), out

        return jax.grad(loss, (0, 1, 2), has_aux=True)(r.values, other.rows.values, 1.0)

    (dx, dy, dscale), out = run(slopes, how)
    assert_rows(out, [np.log(a) + np.sum(np.square(b)) for a, b in zip(A, B, strict=True)])
    assert_allclose(dx, [*1 / np.arange(1, 7), 0, 0, 0], rtol=1e-6)
    assert dy.tolist() == [42, 0, 0, 2, 4, 6, 8, 10, 0, 0, 0]
    assert_allclose(dscale, 6, rtol=1e-6)


@pytest.mark.sweep
def test_several_records_and_other_arguments():
    r, other = padded_with_nan(A), padded_with_nan(B)

    def f(row, mask, pair, same, named, key):
        (record, real), (_, shorter) = pair, named["tail"]
        total = record["b"].sum(where=real) + same.sum(where=mask) + named["bias"]
        return total, shorter.sum()

    named = dict(tail=ragged.whole(other[:, 1:]), bias=np.arange(5, dtype="float32"))
    record = ragged.whole(ragged.zip(a=other, b=-other))
    total, count = r.map_rows(f, record, r, named, key=jax.random.key(0))
    assert total.tolist() == [-1, -16, -9, 14, 4] and count.tolist() == [0, 1, 4, 0, 0]


@pytest.mark.parametrize("how", [dict(max_length=3), dict(plan=ragged.BucketPlan([3], [5]))])
def test_the_bound_must_hold_the_longer_row(how):
    with pytest.raises(ValueError, match=r"(?s)has 5 elements.*the longer of the two rows"):
        padded_with_nan(A).map_rows(describe, ragged.whole(padded_with_nan(B)), **how)


@pytest.mark.sweep
@pytest.mark.parametrize("how", [dict(max_length=3), dict(plan=ragged.BucketPlan([3], [5]))])
def test_the_bound_is_checked_at_run_time(how):
    def f(r, other):
        return r.transform_rows(lambda row, *_: row, ragged.whole(other), **how)

    raises_at_run_time("the longer of the two rows", f, padded_with_nan(A), padded_with_nan(B))


def test_bad_input_is_refused(unchecked_types):
    r, other = Ragged.from_rows(A), Ragged.from_rows(B)
    with pytest.raises(TypeError, match="one element at a time"):
        r.map(lambda x, y: x, ragged.whole(other))
    with pytest.raises(TypeError, match="one element at a time"):
        r.scan_rows(lambda c, x, y: (c, x), 0, ragged.whole(other))
    with pytest.raises(ValueError, match=r"pass ragged\.whole\(other\)"):
        r.map_rows(describe, other)
    with pytest.raises(ValueError, match="same number of rows"):
        r.map_rows(describe, ragged.whole(other[:2]))
    with pytest.raises(TypeError, match="must be a Ragged"):
        ragged.whole(np.zeros(5))
