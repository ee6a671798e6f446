"""Making a Ragged, reading it, and using it as a pytree."""

import dataclasses
import pickle
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from beartype import beartype
from jaxtyping import Array, Float, TypeCheckError, jaxtyped
from numpy.testing import assert_array_equal

import ragged
from ragged import Ragged

ROWS = [[1.0, 2.0], [], [3.0, 4.0, 5.0]]


class Pair(NamedTuple):
    a: Array
    b: Array


class PairModule(eqx.Module):
    a: Array
    b: Array


@pytest.fixture
def r():
    return Ragged.from_rows(ROWS, dtype="float32", capacity=7)


def test_two_fields_and_derived_sizes(r):
    assert [f.name for f in dataclasses.fields(r)] == ["values", "offsets"]
    assert (r.shape, r.ndim, r.dtype, len(r), r.capacity) == ((3, None), 2, "float32", 3, 7)
    assert (r.total, r.batch_shape, r.offsets.dtype) == (5, (), "int32")
    assert r.lengths.tolist() == [2, 0, 3]
    assert r.row_ids.tolist() == [0, 0, 2, 2, 2, 3, 3]
    assert r.positions.tolist() == [0, 1, 0, 1, 2, 0, 0]
    assert r.valid.tolist() == [True] * 5 + [False] * 2


def test_leaving(r):
    assert r.to_list() == [row.tolist() for row in r] == ROWS
    assert r.flatten().tolist() == [1, 2, 3, 4, 5]
    padded, mask = r.to_padded(2, fill=-1, truncate=True)
    assert padded.tolist() == [[1, 2], [-1, -1], [3, 4]]
    assert mask.tolist() == [[True, True], [False, False], [True, True]]
    assert Ragged.from_padded(padded).lengths.tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    "lengths",
    [(2, 0, 3), np.array([2, 0, 3], np.uint8), np.array([2, 0, 3], ">i8"), jnp.array([2, 0, 3])],
)
def test_lengths_of_any_integer_form(lengths):
    assert Ragged.from_lengths(np.arange(1, 6, dtype=">f4"), lengths).to_list() == ROWS


def test_narrow_traced_lengths_do_not_wrap():
    total = jax.jit(lambda n: Ragged.from_lengths(jnp.ones(400), n).sum())
    assert total(np.array([200, 200], np.uint8)).tolist() == [200, 200]


def test_offsets_are_copied_from_the_caller():
    offsets = np.array([0, 1, 3], np.int32)
    r = Ragged.from_offsets([1, 2, 3], offsets)
    offsets[1] = 2
    assert r.lengths.tolist() == [1, 2]


def test_from_rows_takes_what_people_have():
    assert Ragged.from_rows(np.array(row) for row in ROWS).to_list() == ROWS
    assert Ragged.from_rows([(1, 2), np.zeros(0), jnp.arange(3, 6)]).to_list() == ROWS
    assert jnp.issubdtype(Ragged.from_rows([[], [1], range(2)]).dtype, jnp.integer)
    assert Ragged.from_rows([[], [np.ones(3), np.ones(3)]]).shape == (2, None, 3)
    assert Ragged.from_rows([[], np.zeros((0, 3), np.int8)]).values.shape == (0, 3)
    assert Ragged.from_rows([]).shape == (0, None)
    slope = jax.jit(jax.grad(lambda x: Ragged.from_rows([x, [], [1.0, x[0]]]).sum(None)))
    assert slope(jnp.ones(2)).tolist() == [2, 1]


@pytest.mark.parametrize("record", [dict, Pair, PairModule])
def test_records(record):
    rows = [record(a=[1, 2], b=[[1.0, 2.0], [3.0, 4.0]]), record(a=[], b=[])]
    r = Ragged.from_rows(rows, capacity=4)
    assert r.to_list() == rows
    assert r["a"].to_list() == [[1, 2], []]
    assert [x.tolist() for x in jax.tree.leaves(r.sum())] == [[3, 0], [[4, 6], [0, 0]]]
    assert r.mean(where=r["a"] > 1, fill=0).__class__ is record
    picked = r.pick(1, fill=record(a=-1, b=np.inf))
    assert [x.tolist() for x in jax.tree.leaves(picked)] == [[2, -1], [[3, 4], [np.inf] * 2]]
    assert ragged.where(r["a"] > 1, r, 0)["b"].to_list() == [[[0, 0], [3, 4]], []]
    assert ragged.where(False, r, r.cumsum())["a"].to_list() == [[1, 3], []]
    assert ragged.concat([r, r], axis=1)["a"].to_list() == [[1, 2, 1, 2], []]


def test_random_keys_are_values_too(backend):
    def draw(lengths):
        def key(row, position):
            return jax.random.fold_in(jax.random.fold_in(jax.random.key(0), row), position)

        return Ragged.tabulate(key, lengths, capacity=8).map(jax.random.normal)

    a, b = (jax.jit(draw)(np.array(n)).to_list() for n in ([1, 3], [5, 2]))
    assert a[1][:2] == b[1] and len(set(b[0] + b[1])) == 7
    keys = jax.random.split(jax.random.key(1), 2)
    per_row = Ragged.from_rows([[0], [0, 0]]).map(lambda _, k: jax.random.bits(k), keys)
    assert per_row.to_list() == [
        [int(jax.random.bits(k))] * n for k, n in zip(keys, (1, 2), strict=True)
    ]


def test_new_lengths_do_not_recompile():
    traces = []
    total = jax.jit(lambda r: traces.append(1) or r.sum())
    assert total(Ragged.from_rows([[1], [2, 3]])).tolist() == [1, 5]
    assert total(Ragged.from_rows([[1, 2, 3], []])).tolist() == [6, 0]
    assert len(traces) == 1


def test_offsets_stay_concrete_inside_jit(r):
    @jax.jit
    def f(x):
        again = Ragged.from_lengths(x, r.lengths, capacity=7).cumsum() * r
        assert Ragged.tabulate(jnp.add, again.lengths).capacity == 5
        return ragged.concat([again, Ragged.from_row_ids(x[:2], np.array([0, 0]), 1)]).flatten()

    assert f(r.values).tolist() == [1, 6, 9, 28, 60, 1, 2]


def test_stacks(r):
    short = Ragged.from_rows([[9.0]], dtype="float32")
    stack = ragged.stack([r, short], num_rows=3, capacity=6)
    assert (stack.batch_shape, stack.capacity, stack.num_rows) == ((2,), 6, 3)
    assert stack.lengths.tolist() == [[2, 0, 3], [1, 0, 0]]
    assert stack.total.tolist() == [5, 1]
    assert stack.to_list() == [x.to_list() for x in ragged.unstack(stack)] == [ROWS, [[9], [], []]]
    assert Ragged(stack.values, stack.offsets).to_list() == stack.to_list()
    for use in (Ragged.sum, len, iter, abs, lambda s: s.shape, lambda s: s.row_ids):
        with pytest.raises(ValueError, match=r"jax\.vmap"):
            use(stack)


def test_repr_shows_rows_and_stays_short(r):
    assert repr(r) == "Ragged([[1., 2.], [], [3., 4., 5.]], dtype=float32, capacity=7)"
    assert repr(ragged.zip(a=r > 4)).startswith("Ragged(a=[[False, False], [], [False, ")
    assert repr(ragged.stack([r, r])) == "Ragged(float32[3, None], batch_shape=(2,), capacity=7)"
    traced = []
    jax.jit(lambda r: traced.append(repr(r)))(r)
    assert traced == [repr(jax.eval_shape(abs, r))] == ["Ragged(float32[3, None], capacity=7)"]
    assert repr(Ragged.axes()) == "Ragged(values=0, offsets=None)"
    noise = np.random.default_rng(0).normal(size=(10**6, 2, 2))
    for lengths in ([10**6], np.ones(10**6, int)):
        assert len(repr(Ragged.from_lengths(noise, lengths))) <= 360


def test_a_model_that_holds_one_prints(r):
    gradient = eqx.filter_grad(lambda r: r.sum(None))(r)
    for held in (r, ragged.zip(a=r), ragged.stack([r]), gradient):
        assert "Ragged(" in repr(PairModule(held, 0))


def test_jaxtyping_annotation(r):
    @jaxtyped(typechecker=beartype)
    def total(x: Float[Ragged, "rows _ d"], scale: Float[Array, " d"]) -> Float[Array, "rows d"]:
        return (x * scale).sum()

    assert jax.jit(total)(r[..., None], jnp.ones(1, "f4")).tolist() == [[3], [0], [12]]
    for x, d in ((r, 1), (r[..., None], 2), (r[..., None].astype(int), 1)):
        with pytest.raises(TypeCheckError):
            total(x, jnp.ones(d))


def test_training_the_values_with_optax(r):
    gradient = eqx.filter_grad(lambda r: (r * r).sum(axis=None))(r)
    assert gradient.offsets is None
    assert r.with_values(gradient.values).to_list() == (2 * r).to_list()
    optimiser = optax.sgd(0.25)
    updates, _ = optimiser.update(gradient, optimiser.init(eqx.filter(r, eqx.is_inexact_array)))
    assert eqx.apply_updates(r, updates).to_list() == (r / 2).to_list()


def test_saving(r, tmp_path):
    saved = pickle.dumps(r)
    assert b"ragged._" not in saved
    assert eqx.tree_equal(pickle.loads(saved), r)
    eqx.tree_serialise_leaves(tmp_path / "r.eqx", r)
    like = Ragged.from_rows([[], [], []], dtype="float32", capacity=7)
    assert_array_equal(eqx.tree_deserialise_leaves(tmp_path / "r.eqx", like).sum(), r.sum())


@pytest.mark.parametrize("shift", range(16))
def test_later_writes_to_a_numpy_array_do_not_show(shift):
    x = np.zeros(5000, np.float32)[shift : shift + 4096]  # One of the shifts aligns it.
    made = Ragged.from_lengths(x, [len(x)]), Ragged(x, [0, len(x)])
    made += (made[0].with_values(x),)
    x[:] = 1
    assert [r.sum()[0] for r in made] == [0, 0, 0]


def test_rows_of_large_unsigned_integers_stay_exact(x64):
    for rows in ([[2**63 + 1], [1]], [np.int64([1]), np.uint64([2**63 + 1])]):
        assert Ragged.from_rows(rows).to_list() == [list(row) for row in rows]
    with pytest.raises(OverflowError, match="holds -1"):
        Ragged.from_rows([[2**63 + 1], [-1]])


def test_symbolic_sizes_are_refused(unchecked_types):
    (size,) = jax.export.symbolic_shape("n")
    spec = Ragged.axes(jax.ShapeDtypeStruct((size,), "f4"), jax.ShapeDtypeStruct((3,), "i4"))
    with pytest.raises(TypeError, match="symbolic"):
        jax.export.export(jax.jit(Ragged.sum))(spec)


@pytest.mark.parametrize(
    "make",
    [
        lambda r: (r * 2, r * 3),
        lambda r: (jax.jit(Ragged.cumsum)(r), r.flip()),
        lambda r: r.combinations(2),
        lambda r: ragged.cartesian(r, r),
        lambda r: (r.with_capacity(9), (view := r.bucketed()).to_ragged(), view),
    ],
)
def test_results_can_be_donated_together(make):
    r = Ragged.from_rows([[1.0, 2.0], [3.0]], dtype="f4")
    kept, donated = make(r), make(r)
    out = jax.jit(lambda xs: jax.tree.map(jnp.copy, xs), donate_argnums=0)(donated)
    jax.tree.map(np.testing.assert_array_equal, out, kept)
    assert r.sum().tolist() == [3, 3]


def test_results_outlive_a_donated_operand():
    r = Ragged.from_rows([[1.0, 2.0], [3.0]], dtype="f4")
    r = Ragged(r.values + 0, r.offsets + 0)
    doubled, other = r * 2, Ragged.from_rows([[1.0, 1.0], [1.0]], dtype="f4")
    r.offsets.delete()
    assert (doubled + other).to_list() == [[3, 5], [7]]
