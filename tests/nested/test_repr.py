"""How rows of rows print."""

import equinox as eqx
import jax
import numpy as np
import pytest

import ragged
from ragged import Ragged

from .random_lists import KINDS, build

R = build([[[1.0, 2.0], []], [], [[3.0]]], KINDS["two"])


def test_rows_print_as_nested_lists_without_their_padding():
    assert repr(R) == "Ragged([[[1., 2.], []], [], [[3.]]], dtype=float32, capacity=(4, 5))"


def test_rows_that_cannot_be_read_print_as_a_shape():
    shape, found = "Ragged(float32[3, None, None], capacity=(4, 5))", []
    jax.make_jaxpr(lambda r: found.append(repr(r)))(R)
    jax.make_jaxpr(lambda x: found.append(repr(R.with_values(x))))(R.values)
    assert [*found, repr(jax.eval_shape(lambda r: r, R))] == [shape] * 3
    assert repr(ragged.stack([R, R])) == shape.replace("cap", "batch_shape=(2,), cap")
    for part in eqx.partition(R, eqx.is_inexact_array):
        assert repr(part).startswith("Ragged(values=")


def test_each_field_of_a_record_has_its_own_levels():
    item = dict(a=[1.0, 2.0], b=[dict(c=[3.0], d=4.0)], w=[5.0, 6.0])
    r = build([[], [item]], KINDS["record"])
    assert repr(r) == (
        "Ragged(a=[[], [[1., 2.]]], b.c=[[], [[[3.]]]], b.d=[[], [[4.]]], w=[[], [[5., 6.]]], "
        "capacity=(2, 4|3, 4))"
    )
    assert repr(jax.eval_shape(lambda r: r, r)) == (
        "Ragged(a=float32[2, None, None], b.c=float32[2, None, None, None], "
        "b.d=float32[2, None, None], w=float32[2, None, 2], capacity=(2, 4|3, 4))"
    )


def test_long_levels_show_their_ends():
    r = Ragged.from_lengths(Ragged.from_lengths(np.int32(range(7)), [1] * 7), [7])
    assert repr(r) == "Ragged([[[0], [1], [2], ..., [4], [5], [6]]], dtype=int32, capacity=(7, 7))"


@pytest.mark.parametrize(("levels", "length"), [(2, 100), (5, 10), (19, 2), (32, 1)])
def test_length_and_work_are_bounded(levels, length, monkeypatch):
    r, calls, array2string = np.zeros(length ** (levels + 1), np.int8), [], np.array2string
    for level in range(levels, 0, -1):
        r = Ragged.from_lengths(r, np.full(length**level, length))
    monkeypatch.setattr(
        np, "array2string", lambda *a, **k: calls.append(1) or array2string(*a, **k)
    )
    assert len(repr(r)) <= 360 and 0 < len(calls) < 400
