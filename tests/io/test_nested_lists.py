"""Rows of rows, to and from Python lists."""

import collections

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from ragged import Ragged

ROWS = [[[1, 2], []], [], [[3], [4, 5, 6], []]]
Jet = collections.namedtuple("Jet", ["pt", "hits"])


def by_hand(values=(1, 2, 3, 4, 5, 6), **options):
    inner = Ragged.from_lengths(np.array(values), [2, 0, 1, 3, 0])
    return Ragged.from_lengths(inner, [2, 0, 3], **options)


def objects(items):
    out = np.empty(len(items), object)
    for i, item in enumerate(items):
        out[i] = item
    return out


FORMS = {
    "lists": lambda: ROWS,
    "tuples": lambda: (tuple(map(tuple, row)) for row in ROWS),
    "arrays": lambda: [[np.array(x, int) for x in row] for row in ROWS],
    "JAX arrays": lambda: [[jnp.array(x, int) for x in row] for row in ROWS],
    "object arrays": lambda: objects([objects(list(map(objects, row))) for row in ROWS]),
    "pandas": lambda: pd.Series(ROWS, index=[7, 0, 7]),
    "pandas from Arrow": lambda: pa.array(ROWS).to_pandas(),
    "polars": lambda: pl.Series(ROWS),
    "Ragged": lambda: list(by_hand(capacity=(7, 9))),
    "mixed": lambda: [Ragged.from_rows(ROWS[0]), np.zeros(0), ROWS[2]],
}


@pytest.mark.parametrize("form", FORMS)
def test_from_rows_takes(form):
    assert eqx.tree_equal(Ragged.from_rows(FORMS[form](), levels=2), by_hand())


def test_levels_are_never_guessed():
    cube = np.arange(8).reshape(2, 2, 2)
    for rows in (cube, cube.tolist(), list(jnp.asarray(cube))):
        assert Ragged.from_rows(rows).shape == (2, None, 2)
        assert Ragged.from_rows(rows, levels=2).shape == (2, None, None)
        assert Ragged.from_rows(rows, levels=2).to_list() == cube.tolist()
    assert Ragged.from_rows([[[[1, 2]], []]], levels=2).shape == (1, None, None, 2)


def random_values(rng, count, level):
    """Values with `count` slots, and their `levels`. Each inner level has some padding."""
    choice = rng.integers(1 if level > 3 else 4)
    if choice == 0:
        return rng.integers(9, size=(count, *[2] * rng.integers(2))), level
    if choice == 1:
        a, b = random_values(rng, count, level), random_values(rng, count, level)
        return dict(a=a[0], b=b[0]), dict(a=a[1], b=b[1])
    lengths = rng.integers(1, 3, count) * (rng.random(count) < 0.8)
    values, levels = random_values(rng, lengths.sum() + 1, level + 1)
    return Ragged.from_lengths(values, lengths, capacity=int(lengths.sum()) + 1), levels


def slots(values, start, end):
    """What `to_list` gives for a row that holds these slots."""
    if isinstance(values, dict):
        return {key: slots(x, start, end) for key, x in values.items()}
    if not isinstance(values, Ragged):
        return np.asarray(values)[start:end].tolist()
    bounds = np.asarray(values.offsets)
    return [slots(values.values, bounds[i], bounds[i + 1]) for i in range(start, end)]


@pytest.mark.parametrize("seed", range(16))
def test_lists_restore_any_structure(seed):
    values, levels = random_values(np.random.default_rng(seed), 9, 1)
    r = Ragged.from_lengths(values, [3, 0, 5], capacity=9)
    rows = slots(r, 0, 3)
    assert r.to_list() == rows
    for given in (rows, list(r)):
        back = Ragged.from_rows(given, levels=levels)
        assert slots(back, 0, 3) == rows
        assert jax.tree.structure(back) == jax.tree.structure(r)


def test_a_record_stays_where_it_is_written():
    inner = Ragged.from_rows([[{"a": [1, 2]}, {"a": []}], []], levels=2)
    assert inner.values.values["a"].tolist() == [1, 2]
    same = [{"a": row, "b": {"c": row}} for row in ROWS]
    other = [{"a": [[1], []], "b": {"c": [[], [1]]}}]
    for levels in 2, dict(a=2, b=dict(c=2)):
        both = [Ragged.from_rows(rows, levels=levels) for rows in (same, other)]
        assert [r.to_list() for r in both] == [same, other]
        # Chunks of one stream must agree, whatever their lengths.
        assert jax.tree.structure(both[0]) == jax.tree.structure(both[1])


@pytest.mark.parametrize("record", [Jet, lambda *fields: fields])
def test_tuples_are_records_if_levels_is_one(record):
    rows = [record([9, 7], [[1], []]), record([], [])]
    assert Ragged.from_rows(rows, levels=record(1, 2)).to_list() == rows


@pytest.mark.parametrize("rows", [[], [[], []], [[[]], []]])
def test_no_elements(rows):
    r = Ragged.from_rows(rows, levels=3, dtype="int8")
    assert (r.shape, r.dtype, r.to_list()) == ((len(rows), None, None, None), "int8", rows)


def test_with_no_rows_levels_gives_the_fields():
    r = Ragged.from_rows([], levels=dict(pt=1, hits=2))
    assert (r["pt"].shape, r["hits"].shape) == ((0, None), (0, None, None))


@pytest.mark.parametrize("middle, outer", [([], [0, 0]), ([0, 0], [2, 0])])
def test_empty_ragged_rows_keep_their_type(middle, outer):
    inner = Ragged.from_lengths({"x": np.zeros((0, 2), "i1")}, [])
    r = Ragged.from_lengths(Ragged.from_lengths(inner, middle), outer)
    assert eqx.tree_equal(Ragged.from_rows(list(r), levels=3), r)


def test_capacities():
    for capacity in (7, (7,), (7, 9), (None, 9)):
        r = Ragged.from_rows(ROWS, levels=2, capacity=capacity)
        assert eqx.tree_equal(r, by_hand(capacity=capacity)) and r.to_list() == ROWS
    for capacity, match in [(4, "capacity=5"), ((5, 5), r"\(None, 6\)"), ((9,) * 3, "axes is 2")]:
        with pytest.raises(ValueError, match=match):
            Ragged.from_rows(ROWS, levels=2, capacity=capacity)


def test_traced_elements():
    def total(x):
        return Ragged.from_rows([[x[:1], x[:0]], [x]], levels=2).sum(axis=(1, 2))

    assert jax.jit(total)(jnp.array([1.0, 2.0])).tolist() == [1, 3]


def test_to_list_skips_real_rows_in_the_padding():
    r = eqx.tree_at(lambda r: r.offsets, by_hand(), jnp.array([0, 1, 1, 3], "int32"))
    assert r.to_list() == r.to_arrow().to_pylist() == [[[1, 2]], [], [[], [3]]]
    assert r.to_awkward().layout.content.content.length == 3


def wrapped(x, times, copies=1):
    for _ in range(times):
        x = [x] * copies
    return x


def test_the_deepest_rows():
    assert Ragged.from_rows(wrapped(1, 33), levels=32).to_list() == wrapped(1, 33)


def endless():
    rows, record = [[]], {}
    rows += [rows, rows]
    record["a"] = record
    return rows, record


@pytest.mark.parametrize("levels", [1, 2, 32])
def test_endless_rows_are_refused(levels):
    rows, record = endless()
    for row in (rows, (rows,), record, wrapped(1, 5000), wrapped(1, 200, copies=2)):
        for given, place in (([row], 0), ([[], row], 1), ([{"a": []}, {"a": row}], 1)):
            with pytest.raises(ValueError, match=rf"rows\[{place}\].* (limit of 32|is a record)"):
                Ragged.from_rows(given, levels=levels)


BAD = [
    ([[[1]], [[2], [3, 4]]], 1, ValueError, r"rows\[1\]\[1\] has \(2,\).*levels=2"),
    ([[[[1], [2, 3]]]], 1, ValueError, r"rows\[0\]\[0\]\[1\] has \(2,\).*levels=3"),
    ([{"a": [[1], []]}], 1, ValueError, r"levels=2 for rows\['a'\]"),
    (pa.array(ROWS).to_pandas(), 1, ValueError, "levels=2"),
    ([[[1]], [], [[2], 3]], 2, ValueError, r"rows\[2\]\[1\] is a scalar"),
    ([[[1]], 2], 2, ValueError, r"rows\[1\] is a scalar"),
    (
        [[[1]], [[], [[2]]]],
        2,
        ValueError,
        r"rows\[1\]\[1\]\[0\] is a list, but rows\[0\]",
    ),
    ([[1], [2, [3]]], 1, ValueError, r"rows\[1\]\[1\] is a list, but rows\[0\]\[0\] is not"),
    ([[[1]], [None]], 2, TypeError, r"rows\[1\]\[0\] is or holds None"),
    ([[[1]], "ab"], 2, TypeError, r"rows\[1\] is or holds a string"),
    ([np.ma.array([[1], [2]], mask=[[0], [1]])], 2, ValueError, r"rows\[0\]\[1\] .* masked"),
    ([[{"a": [1]}], [{"b": [1]}]], 2, ValueError, r"same fields.* rows\[1\]\[0\] has"),
    ([[], [{"a": [1], "b": []}]], 2, ValueError, r"rows\[1\]\[0\]\['b'\] has 0"),
    ([[[2**70]]], 2, OverflowError, "beyond 64 bits"),
    (ROWS, 33, ValueError, "more than 32"),
    (ROWS, 10**9, ValueError, "more than 32"),
    (ROWS, 0, ValueError, "from 1"),
    (ROWS, 2.0, TypeError, "must be an integer"),
    (ROWS, None, TypeError, "must be an integer"),
    (ROWS, {"a": 2}, ValueError, r"rows\[0\]\[0\] is not one"),
    ([{"a": [1], "b": [1]}], {"a": 1}, ValueError, r"fields \['a'\], but rows\[0\] has"),
]


@pytest.mark.parametrize("case", range(len(BAD)))
def test_errors_say_where(case, unchecked_types):
    rows, levels, error, match = BAD[case]
    with pytest.raises(error, match="(?s)" + match):
        Ragged.from_rows(rows, levels=levels)
