"""What sequence models need round their rows: end tokens, left padding and filler rows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ragged
from ragged import NO_ROW, Ragged

from ..harness import raises_at_run_time

ROWS = [[5, 6], [], [7]]
R = Ragged(np.int32([5, 6, 7, -1, -1]), [0, 2, 2, 3])
PAIRS = R.map(lambda x: jnp.stack([x, -x]))
eager_and_jit = pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])


@eager_and_jit
@pytest.mark.parametrize(
    "start",
    [1, np.int32(1), jnp.array(1), np.ones((3, 1), "int32")],
    ids=lambda x: type(x).__name__,
)
def test_concat_adds_a_start_and_an_end(start, wrap):
    with jax.numpy_dtype_promotion("standard"):
        found = wrap(lambda r, start: ragged.concat([start, r, 2], axis=-1))(R, start)
    assert found.to_list() == [[1, *row, 2] for row in ROWS]
    assert (found.dtype, found.capacity) == (R.dtype, R.capacity + 6)


def test_concat_takes_arrays_of_any_width_and_scalars_with_features():
    two = np.arange(12, dtype="int32").reshape(3, 2, 2)
    found = ragged.concat(iter([two, PAIRS, two[:, :0], 9]), axis=-2)
    expected = [[*a, *b, [9, 9]] for a, b in zip(two.tolist(), PAIRS.to_list(), strict=True)]
    assert found.to_list() == expected
    assert ragged.concat([PAIRS, PAIRS], axis=-3).to_list() == 2 * PAIRS.to_list()
    assert ragged.concat([0, R[:0]], axis=1).to_list() == []


def test_concat_takes_a_record_beside_records():
    found = ragged.concat([dict(a=1, b=0.5), ragged.zip(a=R, b=R.astype("float32")), 0], axis=1)
    assert found["a"].to_list() == [[1, *row, 0] for row in ROWS]
    assert found["b"].to_list() == [[0.5, *row, 0] for row in ROWS]


@pytest.mark.parametrize(
    ("dtype", "number", "result"),
    [("uint8", 255, "uint8"), ("uint32", 2**32 - 1, "uint32"), ("bfloat16", 0.5, "bfloat16")],
)
def test_a_python_number_takes_the_dtype_of_the_rows(dtype, number, result):
    found = ragged.concat([R.astype(dtype), number], axis=1)
    assert found.dtype == result and found[:, -1].tolist() == [number] * 3


def test_concat_never_changes_a_number():
    small = R.astype("uint8")
    for number in (256, -1, 2**40):
        with pytest.raises(OverflowError, match=f"Item 1 given to concat holds {number}"):
            ragged.concat([small, number], axis=1)
    raises_at_run_time("does not fit", lambda r, x: ragged.concat([r, x], axis=1), small, 256)
    with jax.numpy_dtype_promotion("standard"):
        assert ragged.concat([0.5, R], axis=1).to_list() == [[0.5, *row] for row in ROWS]


@pytest.mark.parametrize(
    ("parts", "axis", "error", "message"),
    [
        ([R, np.ones(3, int)], 1, ValueError, r"shape \(3,\).*\(3, k\)"),
        ([R, np.ones((2, 1), int)], 1, ValueError, r"shape \(2, 1\)"),
        ([PAIRS, np.ones((3, 2), int)], 1, ValueError, r"\(3, k, 2\)"),
        ([ragged.zip(a=R, b=R), dict(a=0, b=np.ones((3, 2), int))], 1, ValueError, r"\[1, 2\]"),
        ([R, 1], 0, TypeError, "axis=1"),
        ([1, 2], 1, TypeError, "must be a Ragged"),
        ([R, "a"], 1, TypeError, "Item 1"),
        ([R, None], 1, TypeError, "Item 1"),
        ([PAIRS, PAIRS], -1, ValueError, "To join features"),
        ([R, R], -3, ValueError, "got -3"),
    ],
)
def test_concat_refuses(parts, axis, error, message, unchecked_types):
    with pytest.raises(error, match=message):
        ragged.concat(parts, axis)


@eager_and_jit
def test_left_padding(wrap):
    padded, mask = wrap(lambda r: r.to_padded(3, fill=-9, side="left"))(R)
    assert padded.tolist() == [[-9, 5, 6], [-9, -9, -9], [-9, -9, 7]]
    assert Ragged.from_padded(padded, mask=mask).to_list() == ROWS
    cut, mask = wrap(lambda r: r.to_padded(1, truncate=True, side="left"))(R)
    assert (cut.tolist(), mask.tolist()) == ([[5], [0], [7]], [[True], [False], [True]])


def test_an_unknown_side_is_refused(unchecked_types):
    with pytest.raises(ValueError, match="'left' or 'right'"):
        R.to_padded(side="Left")


@eager_and_jit
@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64"])
def test_no_row_gives_an_empty_row(dtype, wrap, x64):
    take = wrap(lambda r, rows: r.take_rows(rows, capacity=4))
    assert take(R, np.array([NO_ROW, 2, NO_ROW, 0], dtype)).to_list() == [[], [7], [], [5, 6]]
    assert take(R[:0], np.array([NO_ROW], dtype)).to_list() == [[]]


@pytest.mark.parametrize("row", [np.int32(NO_ROW - 1), np.uint32(NO_ROW + 1), np.int64(2**40)])
def test_any_other_large_row_raises(row, x64):
    rows = np.array([NO_ROW, row], row.dtype)
    with pytest.raises((IndexError, OverflowError), match=str(row)):
        R.take_rows(rows)
    raises_at_run_time("out of range", lambda r, rows: r.take_rows(rows, capacity=4), R, rows)


def test_indexing_refuses_no_row():
    for rows in ([0, NO_ROW], jnp.array([NO_ROW]), NO_ROW):
        with pytest.raises(IndexError, match="out of range"):
            R[rows]
    assert jax.jit(lambda i: R.take_rows(i, capacity=1))(np.int8([-1])).to_list() == [[7]]
