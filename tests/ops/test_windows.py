"""`rolling`, against a loop over windows and against pandas."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

import ragged
from ragged import Ragged

from ..harness import (
    assert_rows,
    layouts,
    padded_with_nan,
    portable_in_sweep,
    raises_at_run_time,
    random_rows,
    rows_with_nan,
    seeds,
)

ROWS, CAPACITY = 5, 60
NAMES = ["sum", "mean", "min", "max", "var", "std", "count"]
some_rows = given(layouts(ROWS, CAPACITY), seeds)


def by_loop(name, row, times, window, keep, min_count):
    def one(i):
        inside = (np.arange(len(row)) <= i) & (times > times[i] - window) & keep
        if inside.sum() < min_count:
            return -5
        with np.errstate(invalid="ignore"):
            return inside.sum() if name == "count" else getattr(np, name)(row[inside])

    return np.array([one(i) for i in range(len(row))])


def draw_times(seed, lengths):
    return [np.cumsum(np.random.default_rng(seed).choice([0, 0, 1, 1, 2, 9], n)) for n in lengths]


def as_times(times, dtype=np.int32):
    return Ragged.from_rows(times, dtype=dtype, capacity=CAPACITY)


@portable_in_sweep
@pytest.mark.parametrize(
    ("window", "timed", "masked", "min_count"),
    [
        (4, False, False, 1),
        (5, True, True, 2),
        pytest.param(1, False, True, 1, marks=pytest.mark.sweep),
        pytest.param(7, False, True, 3, marks=pytest.mark.sweep),
        pytest.param(10**10, False, False, 2, marks=pytest.mark.sweep),
        pytest.param(2.5, True, False, 1, marks=pytest.mark.sweep),
        pytest.param(np.inf, True, False, 1, marks=pytest.mark.sweep),
    ],
)
def test_windows_match_a_loop(window, timed, masked, min_count, backend):
    @jax.jit
    def run(r, times, keep):
        by, where = times if timed else None, keep if masked else None
        windows = r.rolling(window, by=by, where=where, min_count=min_count)
        return [getattr(windows, name)(fill=-5) for name in NAMES]

    @some_rows
    def compare(lengths, seed):
        rows, rng = rows_with_nan(seed, lengths), np.random.default_rng(seed)
        times = draw_times(seed, lengths) if timed else list(map(np.arange, lengths))
        keep = [rng.random(n) < (0.6 if masked else 1) for n in lengths]
        found = run(padded_with_nan(rows, CAPACITY), as_times(times), as_times(keep, bool))
        for name, out in zip(NAMES, found, strict=True):
            triples = zip(rows, times, keep, strict=True)
            assert_rows(out, [by_loop(name, x, t, window, k, min_count) for x, t, k in triples])

    compare()


@portable_in_sweep
def test_the_options_in_the_manual_give_what_pandas_does(backend):
    @jax.jit
    def run(r, times):
        known = abs(r) < np.inf
        full, timed = r.rolling(3, where=known, min_count=3), r.rolling(4, by=times, where=known)
        return [(w.sum(), w.max(), w.std(ddof=1)) for w in (full, timed)]

    @some_rows
    def compare(lengths, seed):
        rows, times = rows_with_nan(seed, lengths), draw_times(seed, lengths)
        series = [
            pd.Series(x, pd.to_datetime(t, unit="s")) for x, t in zip(rows, times, strict=True)
        ]
        found = run(padded_with_nan(rows, CAPACITY), as_times(times, np.float32))
        for window, outs in zip((3, "4s"), found, strict=True):
            for name, out in zip(("sum", "max", "std"), outs, strict=True):
                assert_rows(out, [getattr(x.rolling(window), name)() for x in series])

    compare()


def test_a_huge_value_leaves_no_trace(backend):
    x = 1000 + np.random.default_rng(0).integers(0, 64, 300) / 64
    x[[0, 49, 50, 151]] = 1e15, -1e15, 1e4, 1e12
    x[250:] = 1000.1
    windows = Ragged.from_rows([x], dtype="float32").rolling(25)
    x = x.astype(np.float32).astype(float)
    for name in ("sum", "var"):
        expected = [getattr(np, name)(x[max(0, i - 24) : i + 1]) for i in range(len(x))]
        assert_allclose(getattr(windows, name)().flatten(), expected, rtol=3e-6, atol=1e-20)


@pytest.mark.optimised
def test_a_long_window_does_not_drift(backend, x64):
    for dtype in (np.float32, np.float64):
        r = Ragged.from_lengths(np.full(300_000, 0.1, dtype), [300_000])
        sizes = np.minimum(np.arange(1, 300_001), 200_000)
        found = r.rolling(200_000).sum().flatten()
        assert_allclose(found, sizes * float(dtype(0.1)), rtol=20 * np.finfo(dtype).eps)


@portable_in_sweep
@pytest.mark.parametrize("timed", [False, True])
def test_ties_share_the_gradient_equally(timed, backend):
    def row_gradient(row, times, keep):
        out = np.zeros(len(row))
        for i, t in enumerate(times):
            inside = (np.arange(len(row)) <= i) & (times > t - 4) & keep
            ties = inside & (row == row[inside].min(initial=9))
            out += (i + 1) * ties / max(1, ties.sum())
        return out

    @jax.jit
    @jax.grad
    def slope(values, times):
        r = times.with_values(values)
        lowest = r.rolling(4, by=times if timed else None, where=r != -1).min(fill=0)
        return (lowest * r.with_values(r.positions + 1).astype("float32")).sum(axis=None)

    @some_rows
    def compare(lengths, seed):
        rows = [np.round(x) for x in random_rows(seed, lengths)]
        times = draw_times(seed, lengths) if timed else list(map(np.arange, lengths))
        r = padded_with_nan(rows, CAPACITY)
        expected = [row_gradient(x, t, x != -1) for x, t in zip(rows, times, strict=True)]
        assert_rows(r.with_values(slope(r.values, as_times(times))), expected)

    compare()


@portable_in_sweep
def test_a_nan_that_is_left_out_gives_no_nan_gradient(backend):
    r = padded_with_nan([[1, np.nan, 3, 3, np.inf, 2], [np.nan]])

    def total(values):
        x = r.with_values(values)
        windows = x.rolling(2, where=abs(x) < 9)
        return sum(getattr(windows, name)(fill=0).sum(axis=None) for name in NAMES[:-1])

    assert_array_equal(jax.jit(jax.grad(total))(r.values), [8, 0, 6.5, 6.5, 0, 4, 0, 0, 0, 0])


@portable_in_sweep
def test_times_are_compared_exactly(backend):
    def counts(times, window, dtype):
        by = Ragged.from_rows([times], dtype=dtype)
        out = by.rolling(window, by=by).count()
        traced = jax.jit(lambda by, window: by.rolling(window, by=by).count())
        assert abs(window) > 2**31 or traced(by, window).to_list() == out.to_list()
        return out.to_list()[0]

    top = 2**31 - 1
    assert counts([-top - 1, -top, top - 1, top], 2, "int32") == [1, 2, 1, 2]
    assert counts([-top - 1, -top, top - 1, top], 1.5, "int32") == [1, 2, 1, 2]
    assert counts([-top - 1, -top, top - 1, top], 2**32 - 1, "int32") == [1, 2, 3, 3]
    assert counts([-128, -127, 0, 127], 255, "int8") == [1, 2, 3, 3]
    assert counts([-np.inf, 2**24, 2**24, np.inf], 0.25, "float32") == [1, 1, 2, 1]


def test_a_window_may_be_traced_and_windows_pass_through_jit():
    r = Ragged.from_rows([[1, 2, 3], [], [4]])
    found = jax.vmap(lambda window: r.rolling(window).sum())(jnp.array([1, 2]))
    assert found.to_list() == [r.to_list(), [[1, 3, 5], [], [4]]]
    assert jax.jit(lambda windows: windows.max())(r.rolling(2)).to_list() == r.to_list()


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "uint32", "bfloat16", "complex64"])
def test_each_result_has_the_dtype_of_its_reduction(dtype, backend):
    r = Ragged.from_rows([[1, 0, 1], [], [1]]).astype(dtype)
    for name in [name for name in NAMES if dtype != "complex64" or name not in ("min", "max")]:
        out, whole = getattr(r.rolling(3), name)(), getattr(r, name)()
        assert out.dtype == whole.dtype
        assert_allclose(np.complex64(out.last(fill=0)[::2]), np.complex64(whole[::2]), rtol=1e-6)


def test_min_count_zero_gives_what_an_empty_row_does():
    r = Ragged.from_rows([[1, 2, 3]], dtype="int8")
    windows = r.rolling(1, where=r != 2, min_count=0)
    assert windows.sum().to_list() == [[1, 0, 3]] and windows.max().to_list() == [[1, -128, 3]]
    assert_rows(windows.mean(), [[1, np.nan, 3]])
    assert r.rolling(1, where=r != 2).count().to_list() == [[1, 0, 1]]


def test_a_record_with_features():
    x = Ragged.from_rows([[[1.0, 10.0], [2.0, 20.0]], [[3.0, 30.0]]])
    windows = ragged.zip(x=x, n=x[..., 0].astype(int)).rolling(2, min_count=2)
    sums = windows.sum(fill=dict(x=-1, n=0))
    assert sums["x"].to_list() == [[[-1, -1], [3, 30]], [[-1, -1]]]
    assert sums["n"].to_list() == [[0, 3], [0]] and windows.count(fill=0).to_list() == [[0, 2], [0]]
    assert x.rolling(2).count().to_list() == [[[1, 1], [2, 2]], [[1, 1]]]


@pytest.mark.parametrize(
    ("call", "error", "match"),
    [
        (lambda r: r.rolling(0), ValueError, "must be positive"),
        (lambda r: r.rolling(np.nan, by=r), ValueError, "must be positive"),
        (lambda r: r.rolling(2.5), TypeError, "counts elements"),
        (lambda r: r.rolling("3D", by=r), TypeError, "unit of its times"),
        (lambda r: r.rolling(pd.Timedelta("3D"), by=r), TypeError, "unit of its times"),
        (lambda r: r.rolling([2, 3]), TypeError, "one real number"),
        (lambda r: r.rolling(2, min_count=3), ValueError, "at most 2 elements"),
        (lambda r: r.rolling(2, min_count=2).sum(), ValueError, "would be NaN, which int32"),
        (lambda r: r.rolling(2, min_count=2).count(), ValueError, "would be NaN"),
        (lambda r: r.rolling(2, where=r > 1).max(), ValueError, "would be NaN"),
        (lambda r: r.rolling(2, by="time"), TypeError, "Ragged of times"),
        (lambda r: r.rolling(2, by=r[..., None]), ValueError, "one time per element"),
        (lambda r: r.rolling(2, by=r[:, 1:]), ValueError, "same offsets"),
    ],
)
def test_bad_input_is_refused(call, error, match, unchecked_types):
    with pytest.raises(error, match=match):
        call(Ragged.from_rows([[1, 2], [3]], dtype="int32"))


@pytest.mark.optimised
@pytest.mark.parametrize(("row", "position"), [([1, 3, 2], 2), ([np.nan, 1, 2], 0)])
def test_times_that_fall_or_are_nan_are_refused(row, position, backend):
    times, match = padded_with_nan([[5, 6], [], row]), f"position {position} of row 2"
    with pytest.raises(ValueError, match=match):
        times.rolling(2, by=times)
    for name in ("sum", "count"):
        raises_at_run_time(
            match, lambda t, name=name: getattr(t.rolling(2, by=t), name)().values, times
        )
