"""`map_rows`, `transform_rows` and `scan_rows`."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given

import ragged
from ragged import BucketPlan, Ragged
from ragged._buckets import by_max_length

from .. import harness
from ..harness import assert_rows, layouts, random_rows, rows_of

LENGTHS = [3, 0, 1, 4]
SPANS = [slice(0, 3), slice(3, 3), slice(3, 4), slice(4, 8)]
PLAN = BucketPlan([2, 5], [3, 2])
HOW = [
    pytest.param({"plan": PLAN}, id="plan"),
    pytest.param({"max_length": 4}, id="max_length", marks=pytest.mark.sweep),
]


def padded_with_nan(rows, capacity=None):
    """In the default dtype, which the models' parameters have too."""
    return harness.padded_with_nan(rows, capacity, jnp.result_type(float))


def assert_same_values_and_gradients(ours, loop, parameters):
    """Both map `(parameters, r)` to a list of arrays. The loop may rely on `SPANS`."""
    r = padded_with_nan(random_rows(0, LENGTHS, (2,)))

    def run(f):
        def loss(inputs):
            out = f(*inputs)
            return sum(jnp.sin(x).sum() for x in out), out

        return jax.tree.leaves(eqx.filter_jit(eqx.filter_grad(loss, has_aux=True))((parameters, r)))

    for a, b in zip(run(ours), run(loop), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5, equal_nan=False)


@pytest.mark.parametrize("how", HOW)
def test_a_gru_matches_a_loop(how):
    def ours(parameters, r):
        cell, init = parameters
        last, states = r.scan_rows(lambda h, x: (cell(x, h),) * 2, init, **how)
        return [last, states.values[:8]]

    def loop(parameters, r):
        (cell, init), last, states = parameters, [], []
        for h, span in zip(init, SPANS, strict=True):
            for x in r.values[span]:
                states.append(h := cell(x, h))
            last.append(h)
        return [jnp.stack(last), jnp.stack(states)]

    cell = eqx.nn.GRUCell(2, 3, key=jax.random.key(0))
    assert_same_values_and_gradients(ours, loop, (cell, jnp.linspace(0, 1, 12).reshape(4, 3)))


@pytest.mark.parametrize("how", HOW)
def test_attention_matches_a_loop(how):
    def ours(attention, r):
        def attend(x, mask):
            return attention(x, x, x, mask=jnp.tile(mask, (len(mask), 1)))

        return [r.transform_rows(attend, **how).values[:8]]

    def loop(attention, r):
        rows = [r.values[span] for span in SPANS]
        return [jnp.concatenate([attention(x, x, x) for x in rows if len(x)])]

    attention = eqx.nn.MultiheadAttention(1, 2, key=jax.random.key(0))
    with jax.numpy_dtype_promotion("standard"):  # For Equinox's own code.
        assert_same_values_and_gradients(ours, loop, attention)


@pytest.mark.parametrize("how", HOW)
def test_a_cholesky_matches_a_loop(how):
    def log_determinant(scale, x, mask, noise):
        kernel = jnp.where(mask[:, None] & mask[None], scale * x @ x.T, 0)
        factor = jnp.linalg.cholesky(kernel + jnp.diag(jnp.where(mask, noise, 1)))
        return 2 * jnp.log(jnp.diag(factor)).sum()

    def ours(parameters, r):
        scale, noise = parameters
        return [r.map_rows(lambda *row: log_determinant(scale, *row), noise, **how)]

    def loop(parameters, r):
        (scale, noise), rows = parameters, [r.values[span] for span in SPANS]
        kernels = [scale * x @ x.T + noise[i] * jnp.eye(len(x)) for i, x in enumerate(rows)]
        return [jnp.stack([2 * jnp.log(jnp.diag(jnp.linalg.cholesky(k))).sum() for k in kernels])]

    assert_same_values_and_gradients(ours, loop, (jnp.array(0.7, float), jnp.arange(1.0, 5.0)))


def test_one_compilation_serves_any_lengths():
    def f(row, mask, index):
        return jnp.where(mask, row * jnp.arange(1.0, len(row) + 1), 0).sum() + row[-1] + index

    run = jax.jit(lambda r: r.map_rows(f, jnp.arange(40.0), max_length=200))

    @given(layouts(40, 200))
    @example([5] * 40)  # The most padding.
    @example([65, 33, 17, 9, 5, 3, 2, 1, 65] + [0] * 31)  # The most partial chunks.
    @example([0] * 39 + [200])
    def compare(lengths):
        rows = random_rows(1, lengths)
        expected = [x @ np.arange(1, len(x) + 1) + x[-1:].sum() + i for i, x in enumerate(rows)]
        assert_rows(run(padded_with_nan(rows, 200)), expected)

    compare()


@pytest.mark.sweep
def test_a_bound_near_the_capacity():
    def loss(w, values, offsets):
        def f(row, mask):
            return w * jnp.log(row) + jnp.where(mask, row, 0).max()

        r = Ragged(values, offsets)
        out = r.transform_rows(f, max_length=9000)
        return out.sum(axis=None), (out, r.map_rows(lambda row, _: row[-1], max_length=9000))

    run = jax.jit(jax.grad(loss, has_aux=True))
    for lengths in ([3, 2049, 0, 2048, 2049, 2049], [1, 0, 2, 3, 0, 7], [0, 8999, 0, 1, 0, 0]):
        rows = [2 + x for x in random_rows(0, lengths)]
        r = padded_with_nan(rows, 9000)
        gradient, (out, last) = run(2.0, r.values, r.offsets)
        assert_rows(out, [2 * np.log(x) + x.max(initial=0) for x in rows])
        assert_rows(last, [x[-1:].sum() for x in rows])
        np.testing.assert_allclose(gradient, np.log(np.concatenate(rows)).sum(), rtol=1e-4)


def test_with_max_length_the_work_follows_the_data():
    seen = []

    def f(row, mask):
        jax.debug.callback(lambda mask: seen.append(len(mask)), mask)
        return row[0]

    r = Ragged.from_lengths(np.arange(9), [1, 5, 3], capacity=1000)
    assert jax.jit(lambda r: r.map_rows(f, max_length=6))(r).tolist() == [0, 1, 6]
    jax.effects_barrier()
    assert sorted(seen) == [1, 4, 6]


@pytest.mark.parametrize("how", [{"plan": BucketPlan([1, 2], [20, 9])}, {"max_length": 2}])
def test_a_function_never_meets_zeros_it_is_undefined_on(how):
    def loss(w, values, scales, offsets):
        def f(row, mask, scale):
            return jnp.where(mask, w * jnp.log(scale * row), 0).sum()

        return Ragged(values, offsets).map_rows(f, scales, fill=0, **how).sum()

    # With 20 rows a chunk has two places, so that one is unused.
    inputs = [padded_with_nan(rows + [[]] * 18, 5) for rows in ([[], [2, 4]], [[], []])]
    both, scales = ragged.stack(inputs), jnp.zeros(20).at[1].set(2)
    gradient = jax.jit(jax.grad(loss, (0, 1, 2)))
    for i, real in enumerate((1, 0)):
        w, values, per_row = gradient(1.0, both.values[i], scales, both.offsets[i])
        np.testing.assert_allclose(w, real * np.log(32), rtol=1e-6)
        np.testing.assert_allclose(values, real * np.array([0.5, 0.25, 0, 0, 0]))
        np.testing.assert_allclose(per_row, real * (np.arange(20) == 1))


@pytest.mark.parametrize("reverse", [False, True])
def test_padded_steps_do_not_leave_the_domain(reverse):
    def loss(w, r):
        def step(stock, x):
            return stock - x, w * jnp.log(stock)

        _, ys = r.scan_rows(step, jnp.array([3.0, 0.0]), reverse=reverse, plan=BucketPlan([4], [2]))
        return ys.sum(axis=None)

    found = jax.jit(jax.grad(loss))(1.0, padded_with_nan([[1, 2], []]))
    np.testing.assert_allclose(found, np.log(3 if reverse else 6), rtol=1e-6)


def test_copies_pass_their_gradient_to_the_last_element_in_float32():
    def loss(r):
        return r.map_rows(lambda row, _: row.sum(), plan=BucketPlan([1025], [1])).sum()

    r = Ragged.from_rows([[1, 1]], dtype=jnp.bfloat16)
    assert eqx.filter_jit(eqx.filter_grad(loss))(r).values.tolist() == [1, 1024]


def test_records_keys_and_several_arguments():
    r = Ragged.from_rows([{"a": [1, 2], "b": [True, False]}, {"a": [], "b": []}])
    other, keys = r["a"].with_capacity(5), jax.random.split(jax.random.key(0))

    def f(row, mask, arguments):
        key, (y, activation) = arguments["key"], arguments["rest"]
        return activation(row["a"] * y).max(), row["b"][0], key

    def run():
        return r.map_rows(f, {"key": keys, "rest": (other, jnp.negative)}, fill=(9, False, 0))

    peak, flag, key = jax.jit(run)()
    assert peak.tolist() == [-1, 9] and flag.tolist() == [True, False] and key[0] == keys[0]


def test_scan_rows_without_outputs_sees_a_change_in_its_closure():
    def step(total, x):
        return total + scale * x, None

    r = Ragged.from_rows([[1, 2], [], [3, 4]])
    for scale in (1, 10):
        last, ys = r.scan_rows(step, [5, 6, 7])
        assert last.tolist() == [5 + 3 * scale, 6, 7 + 7 * scale] and ys is None


@pytest.mark.parametrize("rows", [0, 2])
def test_concrete_offsets_with_no_elements(rows):
    r = Ragged(jnp.zeros((0, 3)), [0] * (rows + 1))
    sums, same = jax.jit(
        lambda: (r.map_rows(lambda x, _: x[0] + 1), r.transform_rows(lambda x, _: x))
    )()
    np.testing.assert_array_equal(sums, np.ones((rows, 3)))
    assert [x.shape for x in rows_of(same)] == [(0, 3)] * rows


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda r: r.map_rows(lambda x, m: x), ValueError, "plan=.*max_length="),
        (lambda r: r.map_rows(3), TypeError, "takes a function first"),
        (lambda r: r.map_rows(lambda x, m: x, plan=PLAN), ValueError, "use transform_rows"),
        (lambda r: r.map_rows(lambda x, m: x, max_length=2), ValueError, "use transform_rows"),
        (lambda r: r.map_rows(lambda x, m: None, plan=PLAN), TypeError, "must return an array"),
        (lambda r: r.map_rows(max, jnp.ones(8)), ValueError, r"args\[0\] must have one value per"),
        (lambda r: r.map_rows(lambda x, m: 1, plan=PLAN, fill=0.5), ValueError, "cannot hold"),
        (lambda r: r.map_rows(lambda x, m: 1, plan=PLAN, fill=[1] * 4), ValueError, "broadcast"),
        (lambda r: r.transform_rows(lambda x, m: x[0], plan=PLAN), ValueError, "use map_rows"),
        (lambda r: r.scan_rows(max, np.ones(2)), ValueError, "init must have one value per row"),
        (lambda r: r.scan_rows(jnp.add, np.ones(4), plan=PLAN), TypeError, "pair"),
        (lambda r: r.scan_rows(lambda c, x: (x, c), [0] * 4, plan=PLAN), TypeError, "Give init"),
        (lambda r: ragged.stack([r]).map_rows(max), ValueError, "jax.vmap"),
    ],
)
def test_bad_input_is_refused(call, error, message, unchecked_types):
    with pytest.raises(error, match=message):
        jax.eval_shape(call, padded_with_nan(random_rows(0, LENGTHS)))


@pytest.mark.parametrize(
    ("lengths", "features", "least", "most"),
    [
        (range(1, 40), (), 1, 1),
        ([3] * 20_000 + [2000], (), 2, 2),
        ([64] + [2] * 999, (), 2, 2),
        ([10] * 5 + [3000], (), 2, 2),
        (list(range(1, 101)) * 100, (), 2, 4),
        (list(range(1, 101)) * 10, (512,), 8, 8),
    ],
)
def test_the_default_plan_adds_a_bucket_only_if_it_repays_compiling(lengths, features, least, most):
    r, widths = Ragged.from_lengths(np.ones((sum(lengths), *features), "f4"), list(lengths)), set()

    def count(row, mask):
        widths.add(len(row))
        return mask.sum()

    assert r.map_rows(count).tolist() == list(lengths)
    assert least <= len(widths) <= most
    assert len(r.bucketed().buckets) == min(8, len(set(lengths)))


@pytest.mark.parametrize(
    "max_length",
    [pytest.param(32, marks=pytest.mark.slow), pytest.param(64, marks=pytest.mark.sweep)],
)
def test_large_values_per_row_take_little_more_memory_with_max_length(max_length):
    lengths = np.full(100_000, 10)
    r = Ragged.from_lengths(np.zeros(lengths.sum(), np.float32), lengths)
    init = jax.ShapeDtypeStruct((len(lengths), 256), np.float32)

    def memory(**how):
        f = jax.jit(lambda r, init: r.scan_rows(lambda h, x: (h + x, None), init, **how)[0])
        return f.lower(r, init).compile().memory_analysis().temp_size_in_bytes

    assert memory(max_length=max_length) < 3 * memory(plan=ragged.plan_buckets(lengths))


@pytest.mark.slow
def test_chunks_with_few_places_hold_every_row(monkeypatch):
    monkeypatch.setattr(by_max_length, "_SPARE_BYTES", 0)
    rng = np.random.default_rng(0)
    init = rng.integers(0, 9, (600, 512)).astype(np.float32)
    f = jax.jit(lambda r: r.scan_rows(lambda h, x: (h + x, None), init, max_length=8)[0])
    for lengths in (rng.integers(0, 9, 600), np.full(600, 5), np.arange(600) % 2):
        r = Ragged.from_lengths(np.ones(lengths.sum(), np.float32), lengths, capacity=3000)
        np.testing.assert_array_equal(f(r), init + lengths[:, None])


LINEAR = {
    "map_rows": lambda r, **how: r.map_rows(lambda x, m: jnp.cumsum(x).sum(where=m), **how),
    "transform_rows": lambda r, **how: r.transform_rows(lambda x, m: jnp.cumsum(x), **how).sum(),
    "scan_rows": lambda r, **how: r.scan_rows(lambda c, x: (c + x, c + x), 0.0, **how)[1].sum(),
}


@pytest.mark.parametrize("how", HOW)
@pytest.mark.parametrize("name", LINEAR)
def test_a_linear_function_can_be_transposed(name, how):
    """JAX's linear solvers do this. Each function here adds up a row's running sums."""

    @jax.jit
    def transposed(r, weights):
        f = jax.linear_transpose(lambda x: LINEAR[name](r.with_values(x), **how), r.values)
        return f(weights)[0]

    r = Ragged.from_lengths(jnp.zeros(9), LENGTHS, capacity=9)
    found = transposed(r, jnp.array([1.0, 7.0, 10.0, 100.0]))
    assert found.tolist() == [3, 2, 1, 10, 400, 300, 200, 100, 0]
