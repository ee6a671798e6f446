"""Tuples of axes in the reductions, and `count`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import ragged
from ragged import Ragged

from ..harness import assert_rows, padded_with_nan, random_rows
from ..operations import or_fill

# Each is a function of the flat float64 numbers that are combined.
DEFINITIONS = {
    "count": len,
    "sum": np.sum,
    "prod": np.prod,
    "any": np.any,
    "all": np.all,
    "max": lambda x: x.max(initial=-np.inf),
    "min": lambda x: x.min(initial=np.inf),
    "logsumexp": np.logaddexp.reduce,
    **{name: or_fill(getattr(np, name), np.nan) for name in ("mean", "var", "std", "median")},
    "quantile": or_fill(lambda x: np.quantile(x, 0.3), np.nan),
}
AXES = [(0, 1), (1, 2), (-1, 1), (3, 2), (0, 1, -1), (2, 1, 0, 3), (1,), (2,), ()]
ROWS = random_rows(0, [2, 0, 3, 1], (2, 3))


def reduced(f, x, keep, axes):
    """`f` over these axes of an array, where `keep`. They stay, with size 1."""
    out = np.zeros([1 if i in axes else n for i, n in enumerate(x.shape)])
    for index in np.ndindex(out.shape):
        cut = tuple(slice(None) if i in axes else j for i, j in enumerate(index))
        out[index] = f(np.ravel(x[cut])[np.ravel(keep(x)[cut])])
    return out


@pytest.mark.parametrize(
    ("name", "axis", "backend"),
    [
        pytest.param(name, axis, backend, marks=[] if j == i < 10 else pytest.mark.sweep)
        for i, name in enumerate(DEFINITIONS)
        for j, (axis, backend) in enumerate((a, b) for a in AXES for b in ("native", "portable"))
    ],
    indirect=["backend"],
    ids=str,
)
def test_a_tuple_of_axes_with_where_and_keepdims(name, axis, backend):
    @jax.jit
    def run(r):
        def call(**options):
            return getattr(r, name)(*[0.3] * (name == "quantile"), axis=axis, **options)

        per_element = r[..., 0, 0] < 0.5
        return call(), call(where=r < 0.5, keepdims=True), call(where=per_element, keepdims=True)

    masks = [
        lambda x: x == x,
        lambda x: x < 0.5,
        lambda x: np.broadcast_to(x[:, :1, :1] < 0.5, x.shape),
    ]
    axes = {a % 4 for a in axis}
    of_row = tuple(a - 1 for a in axes if a)
    for i, (found, keep) in enumerate(zip(run(padded_with_nan(ROWS)), masks, strict=True)):
        groups = [np.concatenate(ROWS)] if 0 in axes else ROWS
        expected = [reduced(DEFINITIONS[name], x, keep, of_row) for x in groups]
        if i == 0:
            expected = [x.squeeze(of_row) for x in expected]
            found = found[None] if 0 in axes else found
        assert isinstance(found, Ragged) == (1 not in axes)
        assert_rows(found, expected)


def test_statistics_per_feature_work_as_operands():
    def standardise(r):
        return (r - r.mean((0, 1), keepdims=True)) / r.std((0, 1), keepdims=True)

    flat = np.concatenate(ROWS)
    expected = [(x - flat.mean(0)) / flat.std(0) for x in ROWS]
    assert_rows(jax.jit(standardise)(padded_with_nan(ROWS)), expected)


@pytest.mark.parametrize("offsets", [[0], [0, 0, 0]])
@pytest.mark.parametrize("capacity", [0, pytest.param(3, marks=pytest.mark.sweep)])
def test_no_elements_give_one_empty_result_per_feature(offsets, capacity):
    def run(r):
        return r.count((0, 1)), r.mean((0, 1), fill=7), r.median((0, 1), fill=8), r.max((1, 2))

    found = jax.jit(run)(Ragged(jnp.full((capacity, 2), jnp.nan), offsets))
    assert [x.tolist() for x in found] == [[0, 0], [7, 7], [8, 8], [-np.inf] * (len(offsets) - 1)]


@pytest.mark.sweep
def test_several_quantiles_and_a_record_take_a_tuple():
    r, flat = padded_with_nan(ROWS), np.concatenate(ROWS)
    assert_allclose(r.quantile([0.2, 1], (0, 1)), np.quantile(flat, [0.2, 1], 0), rtol=1e-5)
    sums = ragged.zip(a=r, b=r[..., 0, 0]).sum((0, 1))
    assert (sums["a"].tolist(), sums["b"]) == (flat.sum(0).tolist(), flat[:, 0, 0].sum())


def test_reduce_takes_the_tuples_that_keep_an_element_whole():
    r, flat = padded_with_nan(ROWS), np.concatenate(ROWS)
    assert r.reduce(jnp.add, 0, (0, 1)).tolist() == flat.sum(0).tolist()
    assert r.reduce(jnp.add, 0, (1, 0), keepdims=True).shape == (1, 1, 2, 3)


def test_count_has_the_shape_of_the_sum_and_counts_nan():
    r = padded_with_nan([[[1, np.nan]], np.zeros((0, 2)), [[3, 4], [5, 6]]])
    assert r.count().tolist() == [[1, 1], [0, 0], [2, 2]]
    assert r.count(where=r == r, keepdims=True).tolist() == [[[1, 0]], [[0, 0]], [[2, 2]]]
    assert r.count(None) == 6 and r.count().dtype == (r > 0).sum().dtype
    assert r.count(-1).to_list() == [[2], [], [2, 2]]


def test_a_record_counts_each_element_once():
    r = padded_with_nan(ROWS)
    record = ragged.zip(a=r, key=r.map(lambda x: jax.random.key(0)))
    assert record.count().tolist() == record["key"].count().tolist() == [2, 0, 3, 1]
    assert record.count(None) == record.count((0, 1)) == 6
    kept = record.count(where=r[..., 0, 0] < 0.5, keepdims=True)
    assert kept.tolist() == [[(x[:, 0, 0] < 0.5).sum()] for x in ROWS]


@pytest.mark.parametrize("name", ["mean", "std", "median"])
def test_a_fill_of_none_for_one_field_is_refused(name):
    r = Ragged.from_rows([[1.0], []])
    with pytest.raises(TypeError, match="fill must be a number"):
        getattr(ragged.zip(a=r, b=r), name)(fill=dict(a=None, b=1))


def test_over_a_feature_axis_all_rows_share_the_fill():
    # There are as many slots as rows, so a value per row would broadcast to the wrong elements.
    r = Ragged.from_rows([[[1.0, 9.0], [3.0, 2.0]], [], [[5.0, 0.0]]])
    per_row = np.float32([70, 80, 90])
    with pytest.raises(ValueError, match="all rows share one fill"):
        r.max(axis=2, initial=per_row)
    with pytest.raises(ValueError, match="all rows share one fill"):
        r.mean(axis=2, where=r > 4, fill=per_row)
    assert r.max(axis=2, initial=np.float32([4])).to_list() == [[9, 4], [], [5]]
    per_feature = r[..., None].max(axis=3, initial=np.float32([4, 1]))
    assert per_feature.to_list() == [[[4, 9], [4, 2]], [], [[5, 1]]]
