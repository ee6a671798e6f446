"""Attention and its derivatives, against float64 loops over rows."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from jax.test_util import check_grads
from numpy.testing import assert_allclose, assert_array_equal

import ragged
from ragged import Ragged
from ragged._kernels.portable.pair_tiles import Side, fold_pairs

from ..harness import (
    assert_rows,
    layouts,
    padded_with_nan,
    portable_in_sweep,
    raises_at_run_time,
    rows_of,
    seeds,
)
from ..operations.attention import attend, weights_of

sweep = functools.partial(pytest.param, marks=pytest.mark.sweep)


def gradients(q, k, v, d_out, scale=None, **options):
    """Of one row, derived by hand."""
    weights, group = weights_of(q, k, scale=scale, **options), q.shape[1] // k.shape[1]
    scale = q.shape[2] ** -0.5 if scale is None else scale
    d_weights = d_out.swapaxes(0, 1) @ np.repeat(v, group, 1).transpose(1, 2, 0)
    d_scores = scale * weights * (d_weights - (weights * d_weights).sum(2, keepdims=True))
    dq = d_scores @ np.repeat(k, group, 1).swapaxes(0, 1)
    dk, dv = (
        (a.mT @ b.swapaxes(0, 1)).reshape(k.shape[1], group, len(k), b.shape[2]).sum(1)
        for a, b in [(d_scores, q), (weights, d_out)]
    )
    return [x.swapaxes(0, 1) for x in (dq, dk, dv)]


def draw(n, m, heads=(2, 2), depths=(4, 4), dtype="float32", capacities=(None, None), seed=0):
    """q, k, v and a cotangent, for rows of `n` queries and `m` keys."""
    rng = np.random.default_rng(seed)
    return [
        padded_with_nan(
            [rng.normal(size=(size, heads[side], depths[own])) for size in (n, m)[side]],
            capacities[side],
            dtype,
        )
        for side, own in [(0, 0), (1, 0), (1, 1), (0, 1)]
    ]


@functools.partial(jax.jit, static_argnames=("causal", "window", "scale"))
def with_gradients(q, k, v, d_out, **options):
    def f(*arrays):
        return ragged.attention(*map(Ragged.with_values, (q, k, v), arrays), **options).values

    out, pull = jax.vjp(f, q.values, k.values, v.values)
    return list(map(Ragged.with_values, (q, q, k, v), (out, *pull(d_out.values))))


def compare(inputs, tolerance=2e-5, **options):
    found = with_gradients(*inputs, **options)
    rows = zip(*([x.astype("float64") for x in rows_of(r)] for r in inputs), strict=True)
    expected = [[attend(*row[:3], **options), *gradients(*row, **options)] for row in rows]
    for ours, theirs in zip(found, zip(*expected, strict=True), strict=True):
        assert ours.dtype == inputs[0].dtype
        values = np.asarray(ours.values, "float64")
        assert not values[int(ours.total) :].any()
        for a, b in zip(rows_of(ours), theirs, strict=True):
            assert_allclose(a.astype("float64"), b, rtol=tolerance, atol=tolerance)


MASKS = [
    {},
    dict(causal=True),
    dict(window=(3, 20), scale=0.7),
    dict(window=(0, 0)),
    dict(causal=True, window=(70, 5)),
    dict(window=(10**12, np.int64(2**40)), scale=-1.0),
]


@pytest.mark.parametrize("options", [*MASKS[1:3], *map(sweep, MASKS[:1] + MASKS[3:])], ids=str)
def test_cross_attention_with_grouped_heads(options, backend):
    @given(layouts(5, 200), layouts(5, 300), seeds)
    def check(n, m, seed):
        compare(draw(n, m, (4, 2), (5, 19), capacities=(200, 300), seed=seed), **options)

    check()


@portable_in_sweep
@pytest.mark.parametrize("options", [*MASKS[:3], *map(sweep, MASKS[3:])], ids=str)
def test_rows_that_threads_share(options, backend):
    compare(draw([3, 1100, 0, 700, 2500], [2, 1300, 9, 520, 40], (2, 1)), 1e-4, **options)


@portable_in_sweep
@pytest.mark.parametrize("depths", [(1, 1), (48, 80), sweep((64, 17)), sweep((300, 130))])
def test_any_depth(depths, backend):
    compare(draw([7, 66], [130, 33], depths=depths))


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float64", 1e-12), (jnp.bfloat16, 2**-8), sweep("float16", 2**-10)]
)
def test_the_only_error_in_other_dtypes_is_the_last_rounding(dtype, tolerance, backend, x64):
    compare(draw([70, 0, 5], [300, 2, 5], depths=(11, 3), dtype=dtype), tolerance, causal=True)


def test_heads_are_grouped_as_in_jax():
    q, k, v, _ = draw([6, 6], [6, 6], heads=(6, 2))
    padded = [r.to_padded()[0] for r in (q, k, v)]
    expected = jax.nn.dot_product_attention(*padded, is_causal=True, local_window_size=(2, 1))
    assert_rows(ragged.attention(q, k, v, causal=True, window=(2, 1)), expected)


def test_integers_with_no_axis_of_heads_and_values_of_another_capacity():
    q, k = Ragged.from_rows([[[0]], [[1]]]), Ragged.from_rows([[[1], [2]], []], dtype=int)
    v = Ragged.from_rows([[[1, 10], [2, 20]], []], capacity=9, dtype=int)
    with jax.numpy_dtype_promotion("standard"):
        assert ragged.attention(q, k, v).to_list() == [[[1.5, 15]], [[0, 0]]]


@pytest.mark.parametrize("bad", range(4), ids=["q", "k", "v", "cotangent"])
def test_a_nan_stays_in_its_row(bad, backend):
    inputs = draw([5, 3, 9], [4, 6, 2])
    clean = with_gradients(*inputs)
    for poison in (np.nan, np.inf):
        r = inputs[bad]
        inputs[bad] = r.with_values(r.values.at[r.offsets[1] : r.offsets[2]].set(poison))
        found = with_gradients(*inputs)
        assert not np.isfinite(rows_of(found[1])[1]).any()
        for ours, theirs in zip(found, clean, strict=True):
            for row in (0, 2):
                assert_array_equal(rows_of(ours)[row], rows_of(theirs)[row])


def test_huge_scores_that_tie_share_the_weight(backend):
    q, k, v, d_out = (
        Ragged.from_rows([[[[x]] for x in row]], dtype="float32")
        for row in ([2**20], [2**20, 2**20, -(2**20)], [1, 3, 50], [1])
    )
    out, _, _, dv = with_gradients(q, k, v, d_out)
    assert_allclose(out.values.ravel(), [2])
    assert_allclose(dv.values.ravel(), [0.5, 0.5, 0], rtol=1e-6)


def test_a_traced_scale_has_a_gradient(x64):
    q, k, v, _ = draw([3, 0, 2], [4, 1, 0], dtype="float64")
    f = jax.jit(lambda scale: ragged.attention(q, k, v, scale=scale).values)
    assert_allclose(f(0.3), ragged.attention(q, k, v, scale=0.3).values, rtol=1e-12)
    check_grads(f, [0.3], 1, ["rev"])


def dense(x):
    """Three queries, and four keys and values, as `attention(causal=True)` takes them."""
    return jax.nn.softmax(x[:3] @ x[3:7].T / 2**0.5, where=np.tri(3, 4, 1, bool)) @ x[7:]


def by_rows(x):
    q, k, v = (Ragged.from_lengths(y, [0, len(y)]) for y in (x[:3], x[3:7], x[7:]))
    return ragged.attention(q, k, v, causal=True).flatten()


FWD, REV = jax.jacfwd, jax.jacrev


@pytest.mark.parametrize(
    "modes",
    [
        (FWD,),
        (REV, FWD),
        *map(sweep, [(FWD, FWD), (FWD, REV), (REV, REV), (REV, REV, REV), (FWD, REV, FWD)]),
    ],
    ids=lambda modes: " then ".join(mode.__name__ for mode in modes),
)
def test_derivatives_of_any_order(modes, x64):
    def derivative(f):
        g = functools.reduce(lambda g, mode: mode(g), modes, lambda x: jnp.sin(f(x)).sum())
        return jax.jit(g)(np.random.default_rng(0).normal(size=(11, 2)))

    assert_allclose(derivative(by_rows), derivative(dense), atol=1e-11)


@portable_in_sweep
@pytest.mark.parametrize("axes", [(0, None, None), sweep((None, 0, 0)), sweep((None, None, 0))])
def test_members_of_a_vmap_may_share_arguments(axes, backend):
    first, second = draw([3, 9], [5, 2])[:3], draw([3, 9], [5, 2], seed=1)[:3]

    def loss(arrays):
        return (ragged.attention(*map(Ragged.with_values, first, arrays)) ** 2).sum(axis=None)

    def together(arrays):
        return jax.vmap(loss, (axes,))(arrays).sum()

    def apart(arrays):
        members = [
            [x if a is None else x[i] for x, a in zip(arrays, axes, strict=True)] for i in (0, 1)
        ]
        return sum(map(loss, members))

    arrays = tuple(
        a.values if axis is None else jnp.stack([a.values, b.values])
        for a, b, axis in zip(first, second, axes, strict=True)
    )
    for ours, theirs in zip(
        *(jax.jit(jax.grad(f))(arrays) for f in (together, apart)), strict=True
    ):
        assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)


@pytest.mark.optimised
@pytest.mark.slow
@pytest.mark.parametrize(
    ("features", "dtype"),
    [((4, 32), "float32"), sweep((1, 16), "float32"), sweep((12, 64), "bfloat16")],
)
def test_the_memory_for_one_long_row(features, dtype, backend, request):
    def loss(arrays, offsets):
        q = Ragged(arrays[0], offsets)
        return ragged.attention(q, *map(q.with_values, arrays[1:])).sum(axis=None)

    x = jax.ShapeDtypeStruct((30_000, *features), dtype)
    lowered = jax.jit(jax.value_and_grad(loss)).lower([x] * 3, np.int32([0, 30_000]))
    sizes = lowered.compile().memory_analysis()
    limit = 15 * x.size * x.dtype.itemsize
    assert sizes.temp_size_in_bytes < limit
    if (backend, dtype) == ("portable", "bfloat16"):
        request.applymarker(pytest.mark.xfail(reason="With the gradients, it is just over."))
    assert sizes.temp_size_in_bytes + sizes.output_size_in_bytes < limit


@pytest.mark.slow
def test_one_row_of_30_000_tokens_and_its_gradient(native):
    """With equal scores, query `i` takes the mean of the first `i + 1` values."""
    size = 30_000
    v = Ragged.from_lengths(np.random.default_rng(0).random((size, 4), "float32"), [size])
    out, _, _, dv = with_gradients(0 * v, v, v, v, causal=True)
    x, counts = np.float64(v.flatten()), np.arange(1, size + 1)[:, None]
    assert_allclose(out.flatten(), x.cumsum(0) / counts, rtol=1e-5)
    assert_allclose(dv.flatten(), (x / counts)[::-1].cumsum(0)[::-1], rtol=1e-5)


@portable_in_sweep
def test_a_few_rows_with_many_keys_among_many_with_few(backend):
    compare(draw([1] * 300, [900, *[2] * 298, 500], depths=(16, 4)))


def test_short_rows_do_not_wait_for_a_long_one_in_the_portable_form():
    def side(lengths):
        offsets = np.int32(np.cumsum([0, *lengths]))
        return Side(offsets, [jnp.zeros((offsets[-1], 1, 32), "float32")], 2**31 - 1, 2**31 - 1)

    def count(state, *_):
        return [state[0] + 1]

    like = [jax.ShapeDtypeStruct((1000, 1, 1), "float32")]
    (steps,) = fold_pairs(side([1] * 1000), side([1] * 999 + [8000]), like, list, count, list)
    assert steps.ravel().tolist() == [1] * 999 + [1000]


@pytest.mark.optimised
@pytest.mark.slow
def test_the_work_of_a_narrow_window_is_linear(backend):
    """With all pairs, this would take hours."""
    size = 1_000_000
    q = Ragged.from_lengths(jnp.zeros((size, 1), "float32"), [size])
    v = q.with_values(jnp.arange(size, dtype="float32")[:, None])
    found = ragged.attention(q, q, v, window=(2, 0)).flatten()
    assert_allclose(found[2:], v.flatten()[1:-1], rtol=1e-6)


@pytest.mark.parametrize(
    ("rows", "capacity", "key_capacity", "features"),
    [(0, 0, 0, (2, 2)), (2, 3, 0, (2, 2)), (2, 0, 3, (2, 2)), (2, 3, 3, (0, 2)), (2, 3, 3, (2, 0))],
)
def test_nothing_to_attend_to(rows, capacity, key_capacity, features, backend):
    q, k = (
        Ragged(jnp.ones((size, *features), "float32"), [0, 0, size][: rows + 1])
        for size in (capacity, key_capacity)
    )
    for found, like in zip(with_gradients(q, k, k, q), (q, q, k, k), strict=True):
        assert_array_equal(found.values, np.zeros(like.values.shape), strict=False)


def ones(*features, lengths=(2, 1)):
    return Ragged.from_lengths(jnp.ones((sum(lengths), *features), "float32"), lengths)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (dict(q=jnp.ones((3, 4, 2))), TypeError, "q must be a Ragged"),
        (dict(k=ragged.zip(a=ones(2, 2))), TypeError, "attention's k needs .* plain arrays"),
        (dict(v=ones(2, 2).astype("complex64")), TypeError, "v has dtype complex64"),
        (dict(q=ones(8)), ValueError, r"features \(heads, depth\).*q has shape \(2, None, 8\)"),
        (dict.fromkeys("qkv", ones()), ValueError, r"features \(heads, depth\)"),
        (dict(q=ones(4, 2, lengths=[3])), ValueError, "same number of rows"),
        (dict(q=ones(4, 3)), ValueError, "same depth"),
        (dict(q=ones(3, 2)), ValueError, "must divide"),
        (dict(v=ones(1, 2)), ValueError, "same number of heads"),
        (dict(v=ones(2, 2, lengths=[1, 2])), ValueError, "k and v .* row 0 has length 2"),
        (dict(window=3), TypeError, "pair"),
        (dict(window=(-1, 2)), ValueError, "window must not be negative"),
        (dict(window=(1.5, 2)), TypeError, "window must be an integer"),
        (dict(window=(None, 2)), TypeError, "To leave a side open"),
        (dict(causal="no"), TypeError, "True or False"),
        (dict(scale=[1, 2]), ValueError, "one real number"),
        (dict(max_length=1), ValueError, "has 2 elements, but max_length is 1"),
    ],
)
def test_bad_arguments(change, error, message, unchecked_types):
    with pytest.raises(error, match=message):
        ragged.attention(**dict(q=ones(4, 2), k=ones(2, 2), v=ones(2, 2)) | change)


def test_traced_rows_are_checked_at_run_time():
    q, other = ones(2), ones(2, lengths=[1, 2])
    raises_at_run_time("k and v must have the same offsets", ragged.attention, q, q, other)
    bounded = functools.partial(ragged.attention, max_length=1)
    raises_at_run_time("max_length is 1", bounded, q, q, q)
    assert_rows(jax.jit(bounded)(q, *[ones(2, lengths=[1, 1])] * 2), rows_of(q))
