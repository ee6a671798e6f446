"""Bad input raises an error that names the cause and the fix."""

import operator

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ragged
from ragged import Ragged

from ..harness import raises_at_run_time

ROWS = [[1.0, 2.0], [], [3.0]]
X = np.arange(3.0, dtype=np.float32)
MASKED = np.ma.array([1, 2], mask=[0, 1])


def long(*lengths):
    return Ragged.from_lengths(np.zeros(sum(lengths), bool), lengths)


# Each is a function of Ragged.from_rows(ROWS), the error, and a pattern for its cause and fix.
AT_ONCE = [
    (lambda r: Ragged.from_lengths(X, [1.0, 2.0]), TypeError, "integers.*astype"),
    (lambda r: Ragged.from_lengths(X, [True] * 3), TypeError, "integers.*bool"),
    (lambda r: Ragged.from_lengths(X, [4, -1]), ValueError, "row 1 has length -1.*Use 0"),
    (lambda r: Ragged.from_lengths(X, [1, 1]), ValueError, "up to 2.* 3 values.*capacity=3"),
    (lambda r: Ragged.from_lengths(X, [2, 2], capacity=9), ValueError, "up to 4.* 3 values"),
    (lambda r: Ragged.from_lengths(X, [3], capacity=2), ValueError, "capacity is 2.*capacity=3"),
    (lambda r: Ragged.from_lengths(X, [3], capacity=3.0), TypeError, "capacity must be an int"),
    (lambda r: Ragged.from_lengths(X, [3], capacity=2**31), OverflowError, "below 2"),
    (lambda r: Ragged.from_lengths(X, [[3]]), ValueError, "one axis.*vmap"),
    (lambda r: Ragged.from_lengths(X, None), TypeError, "lengths is or holds None"),
    (lambda r: Ragged.from_lengths(X, [2**70]), OverflowError, "beyond 64 bits"),
    (lambda r: Ragged.from_lengths(None, [0]), TypeError, "values is or holds None"),
    (lambda r: Ragged.from_lengths({"a": X, "b": None}, [3]), TypeError, "'b'.*None"),
    (lambda r: Ragged.from_lengths({"a": X, "b": X[1:]}, [3]), ValueError, r"'b'.*\(2,\).*own"),
    (lambda r: Ragged.from_lengths({}, []), TypeError, "holds no array"),
    (lambda r: Ragged.from_lengths(["a", "b"], [2]), TypeError, "string.*Encode"),
    (lambda r: Ragged.from_lengths(ROWS, [3]), ValueError, "not rectangular.*from_rows"),
    (lambda r: Ragged.from_lengths(1.0, [1]), ValueError, "at least 1 axis"),
    (lambda r: r.broadcast({"a": r}), TypeError, "where an array is needed"),
    (lambda r: Ragged.from_lengths(MASKED, [2]), ValueError, "masked array.*filled"),
    (lambda r: Ragged.from_offsets(X, [1, 3]), ValueError, "start at 0.*offsets - 1"),
    (lambda r: Ragged.from_offsets(X, [0, 2, 1, 3]), ValueError, "row 1 runs from 2 to 1"),
    (lambda r: Ragged.from_offsets(X, []), ValueError, r"empty.*\[0\]"),
    (lambda r: Ragged(X, [0, 4]), ValueError, "end at 4.* 3 values"),
    (lambda r: Ragged(X, [0.0, 3.0]), TypeError, "offsets must be integers"),
    (lambda r: Ragged(np.ones((3, 3)), [[0, 1], [0, 2]]), ValueError, "batch_shape"),
    (lambda r: Ragged.from_rows([[1], None]), TypeError, r"rows\[1\].*None.*\[\]"),
    (lambda r: Ragged.from_rows([[1, None]]), TypeError, r"rows\[0\].*None"),
    (lambda r: Ragged.from_rows([[1], ["a"]]), TypeError, r"rows\[1\].*string"),
    (lambda r: Ragged.from_rows(["ab", "c"]), TypeError, "string"),
    (lambda r: Ragged.from_rows([X, MASKED]), ValueError, "masked array"),
    (lambda r: Ragged.from_rows([1, 2]), ValueError, "scalar.*from_lengths"),
    (lambda r: Ragged.from_rows(None), TypeError, "NoneType"),
    (lambda r: Ragged.from_rows({"a": ROWS}), TypeError, "one record per row"),
    (lambda r: Ragged.from_rows([[{"a": 1}]]), TypeError, "dict.*for each field"),
    (lambda r: Ragged.from_rows([X[None], X[None, 1:]]), ValueError, r"feature.*\(3,\).*\(2,\)"),
    (lambda r: Ragged.from_rows([{"a": X}, {"b": X}]), ValueError, "same fields"),
    (lambda r: Ragged.from_rows([{"a": [1], "b": []}, {"a": [], "b": [1]}]), ValueError, "length"),
    (lambda r: Ragged.from_rows([[300]], dtype=np.int8), OverflowError, "300.*int8"),
    (lambda r: Ragged.from_rows(ROWS, capacity=2), ValueError, "capacity=3"),
    (lambda r: Ragged.from_row_ids(X, [0], 1), ValueError, "1 row_ids for 3 values"),
    (lambda r: Ragged.from_lengths([X, X, X], [3]), TypeError, "list of arrays.*np.stack"),
    (lambda r: Ragged.from_padded(X[None], [4]), ValueError, "length 4.*width 3"),
    (lambda r: Ragged.from_padded(X[None], [1], mask=X[None] > 0), ValueError, "both"),
    (lambda r: Ragged.from_padded(X[None], mask=X[None]), TypeError, "boolean"),
    (lambda r: Ragged.from_padded(X[None], capacity=2), ValueError, "capacity=3"),
    (lambda r: jax.jit(lambda n: Ragged.tabulate(jnp.add, n))(r.lengths), ValueError, "capacity="),
    (lambda r: jax.jit(lambda n: r.with_capacity(n))(5), TypeError, "cannot be traced"),
    (lambda r: r.with_values(X[1:]), ValueError, "2 values.*capacity is 3"),
    (lambda r: r.with_capacity(2), ValueError, "capacity=3"),
    (lambda r: r.to_padded(1), ValueError, "width=2.*truncate"),
    (lambda r: r.astype(int).to_padded(fill=np.nan), ValueError, "nan.*astype"),
    (lambda r: jax.jit(Ragged.to_padded)(r), ValueError, "traced.*width="),
    (lambda r: jax.jit(Ragged.flatten)(r), TypeError, "concrete.*to_padded"),
    (lambda r: r + X, ValueError, r"\(3, 1\).*keepdims"),
    (lambda r: r + r[..., None], ValueError, r"ndim.*\[\.\.\., None\]"),
    (lambda r: r + Ragged.from_lengths(X, [1, 1, 1]), ValueError, "row 0 has length 2.* 1"),
    (lambda r: r + Ragged.from_lengths(X, [3]), ValueError, "3 rows.* 1"),
    (lambda r: r + "a", TypeError, "string"),
    (lambda r: r.astype(np.int8) + 300, OverflowError, "300.*int8"),
    (lambda r: ragged.zip(a=r) + 1, TypeError, "record.*field"),
    (lambda r: r @ X, ValueError, "feature axis"),
    (lambda r: bool(r), TypeError, "ambiguous.*any"),
    (lambda r: np.asarray(r), TypeError, "to_padded"),
    (lambda r: hash(r), TypeError, "unhashable"),
    (lambda r: r.map(jnp.add, X[1:]), ValueError, "one value per row.* 3.*closed over"),
    (lambda r: r.map(lambda x: None), TypeError, "must return an array"),
    (lambda r: r.map_rows(jnp.sum), TypeError, "mask for its parameter 'axis'.*where=mask"),
    (lambda r: r.transform_rows(jnp.sort), TypeError, "mask for its parameter 'axis'"),
    (lambda r: r.map_rows(lambda row: row[0]), TypeError, "no parameter for the mask"),
    (lambda r: r.broadcast(1.0), ValueError, "one value per row"),
    (lambda r: r.sum(axis=0), ValueError, "axis=0.*axis=1.*by_position"),
    (lambda r: r[..., None].sum(axis=(0, 2)), ValueError, "combine the rows.*by_position"),
    (lambda r: r.sum(axis=(1, -1)), ValueError, "twice"),
    (lambda r: r.sum(axis=(1, 2)), ValueError, "axis=2 is out of range"),
    (lambda r: r.sum(axis=[0, 1]), TypeError, "a tuple of them"),
    (lambda r: r.argmax(axis=(0, 1)), TypeError, "argmax.*one axis"),
    (lambda r: r.argmin(axis=(1,)), TypeError, "argmin.*one axis"),
    (lambda r: r[..., None].reduce(jnp.add, 0, (1, 2)), ValueError, "whole elements"),
    (lambda r: r.astype(int).filled(np.nan), ValueError, "nan.*astype"),
    (lambda r: r.by_position(1), ValueError, "width=2"),
    (lambda r: jax.jit(Ragged.by_position)(r), ValueError, "traced.*width="),
    (lambda r: r.sum(axis=2), ValueError, "out of range"),
    (lambda r: r.sum(where=r), TypeError, "boolean Ragged"),
    (lambda r: r.sum(where=X > 0), TypeError, "boolean Ragged.*with_values"),
    (lambda r: r.astype(complex).max(), TypeError, "no order"),
    (lambda r: r.pick(r.argmax()), IndexError, "-1.*row 1.*length 0.*fill="),
    (lambda r: r.pick([0, 0]), ValueError, "one position per row"),
    (lambda r: r[..., None][..., 1], IndexError, "feature shape"),
    (lambda r: r[..., 0], IndexError, r"feature shape.*r\[:, i\]"),
    (lambda r: r[..., None][..., [0, 1]], IndexError, "feature shape"),
    (lambda r: r[..., None, None][..., 0, [0]], TypeError, "slices only.*map"),
    (lambda r: r[..., None][[0], :, [0]], TypeError, "pair.*in steps"),
    (lambda r: jax.jit(lambda k: r[..., None][..., k])(0), TypeError, "static.*map"),
    (lambda r: r[..., 0, ...], IndexError, "one ellipsis"),
    (lambda r: r[3], IndexError, "Row 3.* 3 rows.*below 3"),
    (lambda r: r[-(2**70)], IndexError, "out of range.* 3 rows"),
    (lambda r: r[[0, -4]], IndexError, "Row -4"),
    (lambda r: r[0, 2], IndexError, "Position 2.*row 0.*length 2"),
    (lambda r: r[:, -1], IndexError, "Position -1.*row 1.*length 0.*fill="),
    (lambda r: r[[True, False]], IndexError, "2 flags for 3 rows"),
    (lambda r: r[[0.0]], TypeError, "must be integers"),
    (lambda r: r[[[0]]], ValueError, "one axis"),
    (lambda r: r[True], TypeError, "first index.*True"),
    (lambda r: r[None], TypeError, r"r\[\.\.\., None\]"),
    (lambda r: r[["a", "b"]], TypeError, "not a record.*zip"),
    (lambda r: ragged.zip(a=r)[["a", "b"]], KeyError, r"'b'.*\['a'\]"),
    (lambda r: ragged.zip(a=r)[["a", 0]], TypeError, "list of names"),
    (lambda r: ragged.zip(a=r)[:, ["a"]], TypeError, "whole index"),
    (lambda r: ragged.zip(a=r)["a", "a"], TypeError, "several fields"),
    (lambda r: r.with_fields(a=r), TypeError, "not a record.*zip"),
    (lambda r: r.split_fields(), TypeError, "not a record.*zip"),
    (lambda r: ragged.zip(a=r).with_fields(b=X), ValueError, r"b is.*\(3, 1\).*broadcast"),
    (lambda r: ragged.zip(a=r).with_fields(b=None), TypeError, "b is or holds None"),
    (lambda r: ragged.zip(a=r).with_fields(b="x"), TypeError, "string"),
    (lambda r: ragged.zip(a=r).a, AttributeError, r"r\['a'\]"),
    (lambda r: r.T, AttributeError, "by_position"),
    (lambda r: operator.setitem(ragged.zip(a=r), "e", r), TypeError, r"with_fields\(e="),
    (lambda r: operator.setitem(r, r > 0, 0), TypeError, "immutable.*ragged.where"),
    (lambda r: r[:, [0, 0, 0]], TypeError, "ragged axis.*pick"),
    (lambda r: r[1:, : r.lengths[1:]], TypeError, "single integers.*in steps"),
    (lambda r: r[0, : r.lengths], TypeError, "single integers.*in steps"),
    (lambda r: r[r.lengths :], TypeError, "single integers"),
    (lambda r: r[:, :: r.lengths], TypeError, "single integers"),
    (lambda r: r[:, : r.lengths[1:]], ValueError, r"shape \(2,\).*3 rows"),
    (lambda r: r[:, : r.lengths[:, None]], ValueError, r"shape \(3, 1\).*\(3,\)"),
    (lambda r: r[:, :X], TypeError, "must be integers"),
    (lambda r: r[:, : X > 0], TypeError, "must be integers"),
    (lambda r: r[:, :1.5], TypeError, "single integers.*1.5"),
    (lambda r: r[:, ::0], ValueError, "zero"),
    (lambda r: r[r > 0, 0], TypeError, "whole index.*steps"),
    (lambda r: r[r], TypeError, "dtype float.*comparison"),
    (lambda r: r[r[..., None] > 0], ValueError, "one flag per element.*all"),
    (lambda r: r[r[:, 1:] > 0], ValueError, "same offsets"),
    (lambda r: r[Ragged.from_rows([[0], [], [1]])], IndexError, "Position 1.*row 2.*length 1"),
    (lambda r: r[Ragged.from_rows([[-1], [], []])], IndexError, "Position -1.*from the end"),
    (lambda r: r[Ragged.from_rows([[0]])], ValueError, "number of rows.*3 and 1"),
    (lambda r: jax.jit(lambda r: r[0])(r), TypeError, "concrete.*take_rows"),
    (lambda r: jax.jit(lambda i: r[i])(r.lengths), TypeError, "concrete.*take_rows"),
    (lambda r: jax.jit(lambda n: r[n > 0])(r.lengths), TypeError, "mask.*traced.*filter"),
    (lambda r: jax.jit(lambda i: r[i:])(1), TypeError, "traced.*take_rows"),
    (lambda r: jax.jit(lambda i: r[:, ::i])(1), TypeError, "step.*static"),
    (lambda r: jax.jit(Ragged.take_rows)(r, r.lengths), ValueError, "traced.*capacity="),
    (lambda r: r.take_rows([0, 0], capacity=3), ValueError, "capacity is 3.*capacity=4"),
    (lambda r: long(2**20).take_rows([0] * 4096), OverflowError, "take_rows.*batches"),
    (lambda r: r.filter(X > 0), TypeError, "boolean Ragged.*with_values"),
    (lambda r: r.first(), IndexError, "row 1.*length 0.*fill="),
    (lambda r: r.last(), IndexError, "row 1.*length 0.*fill="),
    (lambda r: r.combinations(0), ValueError, "at least 1"),
    (lambda r: r.combinations(2, capacity=0), ValueError, "capacity=1"),
    (lambda r: jax.jit(lambda r: r.combinations(2))(r), ValueError, "traced.*capacity="),
    (lambda r: long(65536, 65536).combinations(2), OverflowError, "combinations.*batches"),
    (lambda r: ragged.cartesian(r, r, capacity=4), ValueError, "capacity=5"),
    (lambda r: ragged.cartesian(r, r[1:]), ValueError, "number of rows"),
    (lambda r: ragged.cartesian(r, X), TypeError, "b must be a Ragged"),
    (lambda r: ragged.cartesian(long(65536), long(65536)), OverflowError, "cartesian"),
    (lambda r: (-r).searchsorted(r), ValueError, "never fall.*position 1 of row 0.*Sort"),
    (lambda r: r.histogram(ragged.where(r > 1, r, np.nan)), ValueError, "never fall.*NaN last"),
    (lambda r: r.searchsorted(r, "up"), ValueError, "'left' or 'right'"),
    (lambda r: r.searchsorted(X[1:]), ValueError, "one value per row.*Ragged"),
    (lambda r: r.searchsorted(1j), TypeError, "no order"),
    (lambda r: r.histogram(X), TypeError, "edges must be a Ragged.*tile"),
    (lambda r: r.histogram(r[1:]), ValueError, "number of rows"),
    (lambda r: r[..., None].histogram(r), ValueError, "no feature axes"),
    (lambda r: r.histogram(r, r[:, 1:]), ValueError, "same offsets"),
    (lambda r: ragged.zip(a=r).categorical(jax.random.key(0)), TypeError, "record"),
    (lambda r: ragged.stack([r])[0], ValueError, "stack.*vmap"),
    (lambda r: ragged.zip(a=r)["b"], KeyError, r"\['a'\]"),
    (lambda r: ragged.zip(a=r, b=X), TypeError, "'b' must be a Ragged"),
    (lambda r: ragged.concat([]), ValueError, "at least one"),
    (lambda r: ragged.concat([r, r[..., None]]), ValueError, "feature shapes"),
    (lambda r: ragged.concat([r, Ragged.from_rows([X])], 1), ValueError, "number of rows"),
    (lambda r: ragged.stack([r, Ragged.from_rows([X])]), ValueError, "num_rows=3"),
    (lambda r: ragged.stack([r], num_rows=2), ValueError, "num_rows=3"),
    (lambda r: ragged.stack([r], capacity=2), ValueError, "capacity=3"),
    (lambda r: ragged.unstack(r), ValueError, "needs a stack"),
    (lambda r: jax.vmap(Ragged.sum)(r.with_capacity(4)), ValueError, "vmap.*ragged.stack"),
    (lambda r: jax.vmap(Ragged.sum, (Ragged.axes(),))(r), ValueError, "vmap.*ragged.stack"),
    (lambda r: eqx.filter_grad(lambda r: r.sum(None))(r).sum(), ValueError, "with_values"),
    (lambda r: jax.tree.map(lambda x: x.astype(float), r).sum(), TypeError, "tree.map"),
    (lambda r: ragged.options(backend="gpu").__enter__(), ValueError, "'auto', 'native'"),
]


@pytest.mark.parametrize(("call", "error", "match"), AT_ONCE)
def test_bad_concrete_input_raises_at_once(call, error, match, unchecked_types):
    r = Ragged.from_rows(ROWS)
    with pytest.raises(error, match="(?s)" + match):
        call(r)


def lengths(n):
    with ragged.options(checks=False):
        return Ragged.from_lengths(X, n)


# Each is a function of traced integers, good and bad ones, and a pattern.
AT_RUN_TIME = [
    (lambda n: Ragged.from_lengths(X, n), [1, 2], [4, -1], "row 1 has length -1"),
    (lambda n: Ragged.from_lengths(X, n), [1, 2], [1, 1], "last 1 are padding.*capacity=3"),
    (lambda n: Ragged.from_lengths(X, n, capacity=2), [1, 1], [1, 2], "capacity=3"),
    (lambda n: Ragged.from_lengths(X[:0], n).sum(), [0, 0], [1, 2], "there are 0 values"),
    (lambda n: Ragged.from_offsets(X, n), [0, 3], [1, 3], "start at 1"),
    (lambda n: Ragged.from_offsets(X, n), [0, 1, 3], [0, 4, 3], "runs from 4 to 3"),
    (lambda n: Ragged.from_padded(X[None], n), [3], [4], "length 4.*width 3"),
    (lambda n: Ragged.from_padded(X[None], mask=n > 0, capacity=1), [[1, 0, 0]], [[1] * 3], "=3"),
    (lambda n: Ragged.tabulate(jnp.add, n, capacity=4), [2, 2], [2, 3], "capacity=5"),
    (lambda n: Ragged(X, n).with_capacity(2), [0, 2], [0, 3], "capacity=3"),
    (lambda n: ragged.stack([Ragged(X, n)], capacity=2), [0, 2], [0, 3], "capacity=3"),
    (lambda n: lengths(n).to_padded(2), [1, 2], [0, 3], "width=3"),
    (lambda n: lengths(n).by_position(2), [1, 2], [0, 3], "width=3"),
    (lambda n: lengths([1, 2]).pick(n), [0, 1], [0, 2], "Position 2.*row 1"),
    (lambda n: lengths([1, 2]) + lengths(n), [1, 2], [2, 1], "row 0 has length 1.* 2"),
    (lambda n: lengths([1, 2]).map(jnp.add, lengths(n)), [1, 2], [2, 1], "same offsets"),
    (lambda n: lengths([1, 2]).sum(where=lengths(n) > 0), [1, 2], [2, 1], "same offsets"),
    (lambda n: ragged.zip(a=lengths([1, 2]), b=lengths(n)), [1, 2], [2, 1], "same offsets"),
    (lambda n: lengths([1, 2])[lengths(n) > 0], [1, 2], [2, 1], "same offsets"),
    (lambda n: lengths([1, 2])[Ragged(n, [0, 0, 2])], [1, 0], [1, 2], "Position 2.*row 1"),
    (lambda n: lengths(n)[:, -1], [1, 2], [3, 0], "Position -1.*row 1"),
    (lambda n: lengths([1, 2]).take_rows(n, capacity=3), [0, -1], [0, 2], "Row 2"),
    (lambda n: lengths([1, 2]).take_rows(n, capacity=3), [0, -1], [1, 1], "capacity=4"),
    (lambda n: lengths(n).combinations(2, capacity=2), [1, 2], [0, 3], "capacity=3"),
    (lambda n: ragged.cartesian(*[lengths(n)] * 2, capacity=5), [1, 2], [0, 3], "capacity=9"),
    (
        lambda n: Ragged(np.ones(70000), n).combinations(2, capacity=1)[0],
        [0, 2],
        [0, 70000],
        "int32",
    ),
    (lambda n: Ragged(n, [0, 1, 3]).searchsorted(1), [5, 1, 1], [0, 2, 1], "1 of row 1"),
    (lambda n: lengths([3]).histogram(Ragged(n, [0, 2])), [1, 2], [2, 1], "never fall"),
]


@pytest.mark.parametrize(("call", "good", "bad", "match"), AT_RUN_TIME)
@pytest.mark.optimised
@pytest.mark.slow
def test_bad_traced_input_raises_when_any_part_is_used(backend, call, good, bad, match):
    good, bad, match = np.array(good), np.array(bad), "(?s)" + match
    for i, _ in enumerate(jax.tree.leaves(jax.jit(call)(good))):
        raises_at_run_time(match, lambda n, i=i: jax.tree.leaves(call(n))[i], bad)
    raises_at_run_time(match, jax.vmap(call), np.stack([good, bad]))
    with ragged.options(checks=False):
        jax.block_until_ready(jax.jit(call)(bad))


@pytest.mark.optimised
def test_check_fires_when_only_the_gradient_is_used(backend):
    slope = jax.grad(lambda x, n: Ragged.from_lengths(x, n).sum().sum())
    raises_at_run_time("add up to 4", slope, X, np.array([2, 2]))


@pytest.mark.optimised
def test_capacity_of_pairs_is_checked_when_only_the_gradient_is_used(backend):
    slope = jax.grad(lambda x, n: Ragged(x, n).combinations(2, capacity=2)[0].values.sum())
    raises_at_run_time("capacity=3", slope, X, np.array([0, 3]))


@pytest.mark.optimised
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["direct", "nested"])
def test_a_check_in_a_loop_that_never_runs_does_not_fire(backend, wrap):
    first, full = wrap(Ragged.first), Ragged.from_rows([[0.0], [0.0]], dtype="f4")

    def total(r, n):
        # A jitted function is lowered once, for this use and for the one in the loop.
        start = first(jax.lax.optimization_barrier(full))
        return jax.lax.fori_loop(0, n, lambda i, c: c + first(r), start)

    r = Ragged.from_rows([[1.0], []], dtype="f4", capacity=2)
    assert jax.jit(total)(r, 0).tolist() == [0, 0]
    raises_at_run_time("row 1, which has length 0", total, r, 1)


def test_closed_over_offsets_are_checked_while_tracing():
    r = Ragged.from_rows(ROWS)
    with pytest.raises(ValueError, match="width=4"):
        jax.make_jaxpr(lambda: ragged.concat([r, 2 * r], axis=1).to_padded(3))()


def test_vmap_over_the_buffers_names_both():
    # JAX compares the sizes before any code of ours runs.
    with pytest.raises(ValueError, match=r"(?s)inconsistent sizes.*values.*offsets"):
        jax.vmap(Ragged.sum)(Ragged.from_rows(ROWS))
