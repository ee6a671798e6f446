"""Rows of rows to and from rectangular arrays."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given
from jax.test_util import check_grads
from numpy.testing import assert_array_equal

from ragged import Ragged

from ..harness import TRANSFORMS, innermost_values, raises_at_run_time, seeds, with_innermost
from ..kernels.test_backends import is_folded
from .random_lists import KINDS, build, capacities, draw_rows
from .rows import SIZES, assert_padding_is_empty, lists_of, nested_layouts, nested_with_nan

ROWS = [[[1.0, 2.0], []], [], [[], [3.0], [4.0, 5.0, 6.0]]]
R = build(ROWS, KINDS["two"])


def pad(rows, widths, features=(), side="right"):
    """With -9, which no element equals. Longer rows are cut."""
    out = np.full((len(rows), *widths, *features), -9.0)
    for place, row in zip(out, rows, strict=True):
        row = row[: widths[0]]
        start = widths[0] - len(row) if side == "left" else 0
        if row:
            place[start : start + len(row)] = (
                pad(row, widths[1:], features, side) if widths[1:] else row
            )
    return out


def pad_lengths(rows, widths):
    """The lengths of each level, with junk where there is no row."""

    def lengths(x, depth):
        return [lengths(y, depth - 1) for y in x] if depth else len(x)

    inner = (pad(lengths(rows, k + 1), widths[:k]) for k in range(1, len(widths)))
    return np.int32(lengths(rows, 1)), *(np.int32(np.where(x < 0, 99, x)) for x in inner)


def without_empty(row, levels):
    if levels == 1:
        return row
    return [x for x in (without_empty(y, levels - 1) for y in row) if x]


def ways(*quick):
    every = itertools.product(TRANSFORMS, (2, 3), ("native", "portable"))
    cases = [pytest.param(*x, marks=() if x in quick else pytest.mark.sweep) for x in every]
    return pytest.mark.parametrize(("transform", "levels", "backend"), cases, indirect=["backend"])


def for_all_layouts(transform, levels, f, check):
    sizes, run = SIZES[levels], TRANSFORMS[transform](f)
    full = [[0] * (rows - 1) + [slots] for rows, slots in itertools.pairwise(sizes)]

    @given(nested_layouts(sizes), nested_layouts(sizes), seeds)
    @example([[0] * rows for rows in sizes[:-1]], full, 0)
    def compare(a, b, seed):
        for r, out in run(*(nested_with_nan(n, sizes[-1], seed) for n in (a, b))):
            check(lists_of(r), out)

    compare()


@ways(("vmap offsets", 3, "native"))
def test_to_padded_cuts_and_fills_every_level(transform, levels, backend):
    widths, sides = (3, 2, 4)[:levels], ("left", "right")

    def check(rows, out):
        for side, (padded, mask) in zip(sides, out, strict=True):
            assert_array_equal(padded, pad(rows, widths, side=side))
            assert_array_equal(mask, pad(rows, widths, side=side) != -9)

    def f(r):
        return [r.to_padded(widths, fill=-9, truncate=True, side=side) for side in sides]

    for_all_layouts(transform, levels, f, check)


@ways(("jit", 3, "native"), ("vmap", 2, "portable"))
def test_lengths_give_a_round_trip_and_a_mask_drops_empty_rows(transform, levels, backend):
    sizes = SIZES[levels][1:]

    def f(r):
        right, _ = r.to_padded(sizes, fill=jnp.nan)
        left, mask = r.to_padded(sizes, fill=jnp.nan, side="left")
        exact = Ragged.from_padded(right, r.count(axis=levels), capacity=sizes)
        return exact, Ragged.from_padded(left, mask=mask, capacity=sizes)

    def check(rows, out):
        assert list(map(lists_of, out)) == [rows, [without_empty(x, levels) for x in rows]]
        for r in out:
            assert_padding_is_empty(r)
            assert capacities(r) == set(enumerate(sizes, 1))

    for_all_layouts(transform, levels, f, check)


@pytest.mark.parametrize(
    "from_padded",
    [Ragged.from_padded, pytest.param(jax.jit(Ragged.from_padded), marks=pytest.mark.sweep)],
    ids=["eager", "jit"],
)
@given(seed=seeds)
def test_lengths_may_be_arrays_with_junk_in_their_padding(from_padded, seed):
    rows, widths = draw_rows(seed, KINDS["three"], 3), (3, 4, 3)
    padded = pad(rows, widths, (2,))
    r = from_padded(dict(x=padded, y=-padded[..., 0]), pad_lengths(rows, widths))
    assert lists_of(r["x"]) == rows and lists_of(r["y"]) == lists_of(-r["x"][..., 0])
    assert capacities(r) == {(1, 9), (2, 36), (3, 108)}
    assert_padding_is_empty(r)


def test_a_tuple_of_numbers_is_still_one_length_per_row():
    padded = np.arange(8).reshape(2, 2, 2)
    for lengths in [(1, 0), (np.int32(1), jnp.int32(0)), ([1, 0],)]:
        r = Ragged.from_padded(padded, lengths)
        assert (r.shape, lists_of(r)) == ((2, None, 2), [[[0, 1]], []])


def test_lengths_per_level_may_be_in_a_list_or_have_no_type():
    assert lists_of(Ragged.from_padded(X, [OUTER, INNER])) == [[[1]], [[1, 1], [1, 1, 1]]]
    assert lists_of(Ragged.from_padded(X, Ragged.from_rows([[], []]))) == [[], []]


def test_a_missing_width_is_the_longest_real_row():
    cut = jax.tree.structure(R).unflatten([*jax.tree.leaves(R)[:2], jnp.int32([0, 2, 2, 4])])
    for width, shape in [(None, (2, 2)), (3, (3, 2)), ((None, 3), (2, 3)), ((2, 2), (2, 2))]:
        assert_array_equal(cut.to_padded(width, fill=-9)[0], pad(lists_of(cut), shape))
    found = jax.jit(lambda r: r.to_padded((2, 2), fill=-9)[0])(cut)
    assert_array_equal(found, pad(lists_of(cut), (2, 2)))


@pytest.mark.sweep
def test_concrete_lengths_stay_concrete_inside_jit():
    counts, (padded, mask) = R.count(axis=2), R.to_padded()

    @jax.jit
    def f(x):
        ways = dict(lengths=counts), dict(lengths=pad_lengths(ROWS, (3, 3))), dict(mask=mask)
        return [Ragged.from_padded(x, **way).to_padded()[0] for way in ways]

    a, b, c = f(padded)
    assert a.tolist() == b.tolist() == padded.tolist() and c.shape == (3, 2, 3)


def test_each_field_of_a_record_gets_its_own_shape_and_mask():
    rows = draw_rows(1, KINDS["record"], 4)
    fill = dict(a=-9, b=dict(c=-9, d=None), w=-9)
    padded, mask = build(rows, KINDS["record"]).to_padded((3, 4, 5), fill=fill)

    def field(f):
        return [[f(x) for x in row] for row in rows]

    expected = dict(
        a=pad(field(lambda x: x["a"]), (3, 4)),
        b=dict(
            c=pad(field(lambda x: [y["c"] for y in x["b"]]), (3, 4, 5)),
            d=pad(field(lambda x: [y["d"] for y in x["b"]]), (3, 4)),
        ),
        w=pad(field(lambda x: x["w"]), (3,), (2,)),
    )
    real = jax.tree.map(lambda x: x != -9, expected | dict(w=expected["w"][..., 0]))
    assert all(x.any() for x in jax.tree.leaves(real))
    expected["b"]["d"] = np.maximum(expected["b"]["d"], 0)
    jax.tree.map(assert_array_equal, (padded, mask), (expected, real))


def test_fields_of_the_innermost_elements_share_one_mask():
    padded, mask = R.map(lambda x: dict(a=x, b=-x)).to_padded()
    assert_array_equal(mask, pad(ROWS, (3, 3)) != -9)
    assert_array_equal(padded["b"], -np.maximum(pad(ROWS, (3, 3)), 0))


@pytest.mark.sweep
@pytest.mark.parametrize("shape", [(0, 0, 0), (0, 2, 3), (2, 0, 3), (2, 3, 0)])
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_empty_is_ordinary(shape, wrap, backend):
    @wrap
    def f(r):
        padded, mask = r.to_padded(shape[1:])
        back = Ragged.from_padded(padded, r.count(axis=2)), Ragged.from_padded(padded, mask=mask)
        return padded, mask, back, Ragged.from_padded(padded, mask=mask, capacity=(0, 0))

    padded, mask, back, tight = f(nested_with_nan([[0] * n for n in shape[:2]], shape[2]))
    assert padded.shape == mask.shape == shape and not (padded.any() or mask.any())
    assert [lists_of(r) for r in (*back, tight)] == [[[]] * shape[0]] * 3
    assert lists_of(Ragged.from_padded(np.zeros((0, 2, 3)), ([], []))) == []


@pytest.mark.parametrize(
    "backend", ["native", pytest.param("portable", marks=pytest.mark.sweep)], indirect=True
)
def test_padding_gets_no_gradient(backend):
    @jax.jit
    @jax.grad
    def slope(values, r):
        padded, _ = with_innermost(r, values).to_padded((4, 4), fill=jnp.nan)
        back = Ragged.from_padded(padded, r.count(axis=2))
        return (back * back).sum(axis=None)

    assert slope(innermost_values(R), R).tolist() == [2, 4, 6, 8, 10, 12, 0, 0]


@pytest.mark.sweep
def test_derivatives_to_second_order(backend, x64):
    r = nested_with_nan([[2, 0, 3], [3, 2, 1, 0, 4, 2]], 13, dtype=np.float64)

    @jax.jit
    def f(values, fill):
        padded, mask = with_innermost(r, values).to_padded((3, 4), fill=fill, side="left")
        return jnp.sin(padded), (Ragged.from_padded(padded, mask=mask) ** 2).sum(axis=(1, 2))

    with jax.numpy_dtype_promotion("standard"):
        check_grads(f, [innermost_values(r), jnp.float64(0.5)], 2, eps=1e-6)


@pytest.mark.sweep
def test_closed_over_rows_are_not_folded(backend):
    def f(inner):
        r = Ragged.from_lengths(inner, [9, 0, 9], capacity=20)
        return Ragged.from_padded(r.to_padded((10, 60))[0], r.count(axis=2))

    assert not is_folded(f)


X, OUTER, INNER = np.ones((2, 2, 3), np.float32), np.int32([1, 2]), np.int32([[1, 9], [2, 3]])
TOO_SMALL = [
    (lambda r: r.to_padded((2, 3)), R, r"(?s)axis 1 has 3 .*width=\(3, 3\)"),
    (lambda r: r.to_padded((4, 2)), R, r"(?s)axis 2 has 3 .*width=\(4, 3\)"),
    (lambda n: Ragged.from_padded(X, (OUTER, n)), INNER + 1, "Row 1 .* length 4.*3 on axis 2"),
    (lambda n: Ragged.from_padded(X, (OUTER, n)), INNER - 2, "Row 0 .* length -1"),
    (lambda n: Ragged.from_padded(X, (n, INNER % 9)), OUTER + 1, "Row 1 has length 3"),
    (lambda n: Ragged.from_padded(X, (n, INNER)), OUTER - 2, "row 0 has length -1"),
    (lambda r: Ragged.from_padded(np.ones((3, 2, 3)), r.count(axis=2)), R, "Row 2 has length 3"),
    (lambda n: Ragged.from_padded(X, (n, INNER), capacity=(3, 5)), OUTER, r"6 or more for axis 2"),
    (lambda m: Ragged.from_padded(X, mask=m, capacity=3), X > 0, "capacity=4"),
]


@pytest.mark.parametrize(("f", "argument", "message"), TOO_SMALL)
def test_nothing_is_lost_silently(f, argument, message):
    with pytest.raises(ValueError, match=message):
        f(argument)


@pytest.mark.sweep
@pytest.mark.parametrize(("f", "argument", "message"), TOO_SMALL)
def test_nothing_is_lost_silently_at_run_time(f, argument, message, backend):
    raises_at_run_time(message, lambda x: jax.tree.leaves(f(x))[0], argument)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: R.to_padded((1, 2, 3)), ValueError, "number of ragged axes is 2"),
        (lambda: jax.jit(lambda r: r.to_padded(3))(R), ValueError, "(?s)axis 2.*tuple"),
        (lambda: R.to_padded((2**16, 2**16)), OverflowError, "num_rows . width"),
        (lambda: R.filled(0), TypeError, "nested"),
        (lambda: R.by_position(), TypeError, "nested"),
        (lambda: Ragged.from_padded(X[0], (OUTER, INNER)), ValueError, "describes 2 ragged axes"),
        (lambda: Ragged.from_padded((X, X[..., :1]), mask=X > 0), ValueError, "same 3 axes"),
        (lambda: Ragged.from_padded(X, mask=X[..., :1] > 0), ValueError, r"= \(2, 2, 3\)"),
        (lambda: Ragged.from_padded(X, mask=dict(a=X > 0)), TypeError, "mask is a record"),
        (lambda: Ragged.from_padded((X, X), mask=(X > 0, X > 0)), TypeError, "mask is a record"),
        (lambda: Ragged.from_padded(X, (OUTER, OUTER)), ValueError, r"shape \(2, 2\)"),
        (lambda: Ragged.from_padded(X, (OUTER, INNER / 1)), TypeError, "must be integers"),
        (lambda: Ragged.from_padded(X, R.count(axis=2)), ValueError, "3 lengths for 2 rows"),
        (lambda: Ragged.from_padded(X, capacity=(4, 9)), ValueError, "ragged axes is 1"),
        (
            lambda: Ragged.from_padded(z := np.ones((1,) * 34, int), mask=z > 0),
            ValueError,
            "than 32",
        ),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
