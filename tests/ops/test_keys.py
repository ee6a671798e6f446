"""Random keys for the functions of elements and rows, and layers that use them."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from numpy.testing import assert_allclose, assert_array_equal

import ragged
from ragged import Ragged

from ..harness import assert_rows, padded_with_nan, portable_in_sweep, random_rows, rows_of

KEY, LENGTHS = jax.random.key(3), [2, 0, 5, 1]


def zeros(lengths, capacity=None):
    return padded_with_nan([np.zeros(n) for n in lengths], capacity)


def draw(*places):
    key = KEY
    for place in places:
        key = jax.random.fold_in(key, place)
    return float(jax.random.uniform(key, dtype="float32"))


def noisy(x, *_, key):
    return x + jax.random.uniform(key, dtype="float32")


@portable_in_sweep
@pytest.mark.parametrize("key", [KEY, jax.random.PRNGKey(3)], ids=["typed", "raw"])
@pytest.mark.parametrize("args", [(), (np.ones((4, 9000), "f4"),)], ids=["copies", "tiles"])
def test_an_elements_key_follows_from_its_row_and_position(key, args, backend):
    f = jax.jit(lambda r, key: r.map(noisy, *args, key=key))
    for lengths, capacity in [(LENGTHS, 11), ([0, 3, 6, 2], 11), (LENGTHS, 40)]:
        expected = [[draw(i, j) for j in range(n)] for i, n in enumerate(lengths)]
        assert_rows(f(zeros(lengths, capacity), key), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    "widths", [dict(plan=ragged.BucketPlan([2, 6], [3, 2])), dict(max_length=5)], ids=str
)
@pytest.mark.parametrize(
    "key", [KEY, pytest.param(jax.random.PRNGKey(3), marks=pytest.mark.sweep)], ids=["typed", "raw"]
)
def test_a_rows_key_follows_from_its_index(widths, key):
    def both(r, key):
        def first(row, mask, shift, *, key):
            return noisy(row[0], key=key) + shift

        per_row = r.map_rows(first, jnp.ones(4, "float32"), key=key, **widths)
        return per_row, r.transform_rows(noisy, key=key, **widths)

    per_row, per_element = jax.jit(both)(zeros(LENGTHS), key)
    assert_allclose(per_row, [1 + draw(i) for i in range(4)], rtol=1e-6)
    assert_rows(per_element, [[draw(i)] * n for i, n in enumerate(LENGTHS)], rtol=0, atol=0)


def test_each_member_of_a_vmap_may_have_its_own_key():
    r, keys = zeros(LENGTHS), jnp.stack([KEY, jax.random.key(4)])
    first, second = ragged.unstack(jax.vmap(lambda key: r.map(noisy, key=key))(keys))
    assert first.to_list() == r.map(noisy, key=KEY).to_list() != second.to_list()


def test_dropout_drops_the_same_places_in_the_gradient():
    r, dropout = zeros([300, 0, 700]) + 1, eqx.nn.Dropout(0.2)
    out = r.map(dropout, key=KEY).flatten()
    assert set(out.tolist()) == {0, 1.25} and 150 < (out == 0).sum() < 250
    slope = eqx.filter_grad(lambda r: r.map(dropout, key=KEY).sum(axis=None))(r)
    assert_array_equal(slope.values[:1000], out)
    assert r.map(eqx.nn.inference_mode(dropout), key=None).to_list() == r.to_list()


@pytest.mark.parametrize("lengths", [[], [0, 0]])
def test_no_elements(lengths):
    r = Ragged.from_lengths(np.zeros(0, "float32"), np.int32(lengths))
    assert r.map(noisy, key=KEY).to_list() == r.transform_rows(noisy, key=KEY).to_list()
    assert len(r.map(noisy, key=KEY)) == len(lengths)


@pytest.mark.parametrize(
    "key", [0, jax.random.split(KEY, 4), np.zeros(2, "float32")], ids=lambda x: type(x).__name__
)
@pytest.mark.parametrize("name", ["map", "map_rows", "transform_rows"])
def test_only_one_key_is_taken(name, key, unchecked_types):
    with pytest.raises(TypeError, match="key must be one JAX random key"):
        getattr(zeros(LENGTHS), name)(noisy, key=key)


def test_no_key_is_reported_as_reused():
    with jax.debug_key_reuse(True):
        found = (
            zeros([1]).map(noisy, key=jax.random.key(3)),
            zeros([1]).transform_rows(noisy, key=jax.random.key(3)),
        )
    assert [r.to_list() for r in found] == [[[draw(0, 0)]], [[draw(0)]]]


def test_a_function_with_no_place_for_the_key_is_told_so():
    with pytest.raises(TypeError, match="last parameter named key"):
        zeros(LENGTHS).map(lambda x: x, key=KEY)
    with pytest.raises(TypeError, match="takes the mask for its parameter 'key'"):
        zeros(LENGTHS).map_rows(lambda row, key: row[0], key=KEY)


@pytest.fixture
def points():
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield padded_with_nan(random_rows(0, LENGTHS, (3,)))


def assert_same_trees(ours, theirs):
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-4, atol=1e-5), ours, theirs)


def test_a_linen_model_trains_through_map(points):
    class Model(nn.Module):
        @nn.compact
        def __call__(self, x, rate=0.0):
            def layers(x, key=None):
                x = nn.LayerNorm()(nn.Dense(8)(x))
                return nn.Dropout(rate, deterministic=False)(nn.gelu(x), rng=key)

            if isinstance(x, Ragged):
                return x.map(layers, key=self.make_rng("dropout")).flatten()
            return layers(x)

    model, rngs = Model(), dict(dropout=KEY)
    weights = model.init(dict(params=KEY, **rngs), points)
    slope = jax.grad(lambda w, x: (model.apply(w, x, rngs=rngs) ** 2).sum())
    assert_same_trees(slope(weights, points), slope(weights, points.flatten()))
    dropped = np.asarray(model.apply(weights, points, 0.5, rngs=rngs)) == 0
    assert len(np.unique(dropped, axis=0)) > 5


def test_an_nnx_model_trains_through_map(points, nnx):
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(nnx.Linear(3, 8, rngs=rngs), nnx.LayerNorm(8, rngs=rngs), nnx.gelu)
    ours = nnx.jit(nnx.grad(lambda model, r: (r.map(model) ** 2).sum(axis=None)))(model, points)
    assert_same_trees(ours, nnx.grad(lambda model: (model(points.flatten()) ** 2).sum())(model))
    dropout = nnx.Dropout(0.5)
    out = points.map(lambda x, key: dropout(model(x), rngs=key), key=KEY)
    assert len(np.unique(np.concatenate(rows_of(out)) == 0, axis=0)) > 5
