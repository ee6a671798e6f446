"""Reading a table into rows, and putting rows back."""

import jax
import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_array_equal

import ragged
from ragged import Ragged

from ..harness import assert_rows, layouts, portable_in_sweep, raises_at_run_time, rows_of, seeds

TABLE = np.float32([10, 20, 30, 40])
eager_and_jit = pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
sweep = pytest.mark.sweep


def places(*flat, dtype="int32"):
    """Rows of lengths 3, 0 and 1. The padding is out of range, and repeats a place."""
    return Ragged(np.array([*flat, 99, flat[0]], dtype), [0, 3, 3, 4])


ORDER = places(2, 0, 3, 1)
ROWS = ORDER.with_values(np.float32([30, 10, 40, 20, np.nan, np.nan]))


@jax.jit
def there_and_back(table, order):
    rows = ragged.take(table, order)
    return rows, ragged.ungroup(rows, order, size=12, fill={"x": -1, "id": 7})


@portable_in_sweep
@given(layouts(3, 9), seeds)
def test_records_with_features_match_numpy(backend, lengths, seed):
    rng = np.random.default_rng(seed)
    table = {"x": rng.normal(size=(12, 2)).astype("float32"), "id": np.arange(12, dtype="int8")}
    named = rng.permutation(12)[: sum(lengths)]
    slots = np.append(named, rng.integers(-20, 20, 9 - len(named))).astype("int32")
    order = Ragged(slots, np.cumsum([0, *lengths]))
    rows, back = there_and_back(table, order)
    for name, fill in {"x": -1, "id": 7}.items():
        assert_rows(rows[name], [table[name][row] for row in rows_of(order)], 0, 0)
        expected = np.full_like(table[name], fill)
        expected[named] = table[name][named]
        assert_array_equal(back[name], expected, strict=True)


@eager_and_jit
@pytest.mark.parametrize(
    ("index", "dtype"),
    [
        (2**32, "int64"),
        (-(2**32), "int64"),
        pytest.param(-1, "int8", marks=sweep),
        pytest.param(4, "int32", marks=sweep),
        pytest.param(2**32 - 1, "uint32", marks=sweep),
    ],
)
def test_an_index_outside_gives_the_fill_or_raises(index, dtype, wrap, x64):
    indices = places(2, index, 3, 2, dtype=dtype)
    out = wrap(lambda i: ragged.take(TABLE, i, fill=5))(indices)
    assert out.to_list() == [[30, 5, 40], [], [30]]
    if wrap is jax.jit:
        raises_at_run_time("out of range", lambda i: ragged.take(TABLE, i).sum(), indices)
        raises_at_run_time("out of range", lambda i: ragged.ungroup(i, i, size=4), indices)
        return
    with pytest.raises(IndexError, match=f"Index {index} is out of range for a table of length 4"):
        ragged.take(TABLE, indices)
    with pytest.raises(IndexError, match=f"place {index}, which is out of range"):
        ragged.ungroup(ROWS, indices, size=4)


def test_the_check_reaches_the_gradient():
    slope = jax.grad(lambda table, i: ragged.take(table, i).sum(axis=None))
    raises_at_run_time("Index 4 is out of range", slope, TABLE, places(2, 4, 3, 2))


@portable_in_sweep
def test_gradients_reach_the_table_and_the_fill(backend):
    def loss(table, fill, indices):
        return (ragged.take(table, indices, fill=fill) ** 2).sum(axis=None)

    table = np.float32([np.nan, 20, 30, np.nan])  # No index names the ends.
    slopes = jax.jit(jax.grad(loss, (0, 1)))(table, np.float32(5), places(2, -1, 4, 2))
    assert [x.tolist() for x in slopes] == [[0, 0, 120, 0], 20]


@eager_and_jit
def test_indices_may_have_features(wrap):
    pairs = Ragged(np.int32([[0, 1], [3, -1], [9, 9]]), [0, 0, 2])
    out = wrap(lambda i: ragged.take(np.stack([TABLE, -TABLE], 1), i, fill=[1, 2]))(pairs)
    assert out.to_list() == [[], [[[10, -10], [20, -20]], [[40, -40], [1, 2]]]]
    assert wrap(ragged.take)(TABLE, pairs[:, :1]).to_list() == [[], [[10, 20]]]


def test_empty_tables_and_indices():
    assert ragged.take(TABLE[:0], ORDER, fill=1).to_list() == [[1, 1, 1], [], [1]]
    nothing = Ragged.from_rows([[], []])  # Its dtype is float.
    assert ragged.take(TABLE[:0], nothing).to_list() == [[], []]
    assert ragged.ungroup(nothing, nothing, size=2, fill=1).tolist() == [1, 1]


@sweep
def test_random_keys_make_the_round_trip():
    keys = jax.random.split(jax.random.key(0), 4)
    assert (ragged.ungroup(ragged.take(keys, ORDER), ORDER, size=4) == keys).all()


def test_a_later_write_to_the_table_does_not_show():
    table = TABLE.copy()
    out = ragged.take(table, ORDER)
    table[:] = 0
    assert out.to_list() == ROWS.to_list()


def test_ungroup_after_choosing_elements_or_rows():
    order, _ = ragged.group_by(["b", "c", "b", "b"], sort_by=[2, 0, 1, 3])
    y, old = ragged.take(TABLE, order), np.float32([1, 2, 3, 4])
    assert ragged.ungroup(y.diff(), order[:, 1:], fill=0).tolist() == [-20, 0, 0, 30]
    assert ragged.ungroup(y[y > 25], order[y > 25], fill=old).tolist() == [1, 2, 30, 40]
    assert ragged.ungroup(y[1:], order[1:], size=4, fill=0).tolist() == [0, 20, 0, 0]
    assert ragged.ungroup(y.with_capacity(9), order).tolist() == TABLE.tolist()


@pytest.mark.parametrize(
    ("order", "options", "says"),
    [
        (places(2, 0, 2, 1), dict(size=4), "twice or more: its 4 elements name only 3"),
        (places(2, 0, 2, 1), dict(fill=0), "twice"),
        (ORDER, {}, "does not name place 4, and the result has size 6"),
        (ORDER[:, 1:], dict(fill=0), "row 0 has length 2 in one and 3 in another"),
    ],
)
@portable_in_sweep
def test_ungroup_loses_nothing_silently(order, options, says, backend):
    with pytest.raises(ValueError, match=says):
        ragged.ungroup(ROWS, order, **options)
    raises_at_run_time(says, lambda r, order: ragged.ungroup(r, order, **options), ROWS, order)


@pytest.mark.usefixtures("unchecked_types")
@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda: ragged.take(ORDER, TABLE), TypeError, "indices must be a Ragged"),
        (lambda: ragged.take(TABLE, ROWS), TypeError, "must be integers"),
        (lambda: ragged.take(TABLE, ORDER > 0), TypeError, "must be integers"),
        (lambda: ragged.take(1.0, ORDER), ValueError, "at least 1 axis"),
        (lambda: ragged.take([1, 2], ORDER, fill=np.nan), ValueError, "cannot hold"),
        (lambda: ragged.take(TABLE, ORDER, fill=np.ones(6)), ValueError, "does not broadcast"),
        (lambda: ragged.take(dict(a=TABLE, b=TABLE[1:]), ORDER), ValueError, "same length"),
        (lambda: ragged.ungroup(ORDER, ROWS), TypeError, "order must be integers"),
        (lambda: ragged.ungroup(ROWS, ORDER[..., None]), ValueError, "one place per element"),
        (lambda: ragged.ungroup(ROWS, ORDER, fill=TABLE), ValueError, "does not broadcast"),
        (lambda: ragged.ungroup(ROWS, ORDER, size=-1), ValueError, "must not be negative"),
    ],
)
def test_bad_arguments(call, error, says):
    with pytest.raises(error, match=says):
        call()
