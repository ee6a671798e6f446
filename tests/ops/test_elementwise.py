import operator

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import ragged
from ragged import Ragged

from ..harness import assert_rows, padded_with_nan, rows_of

ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
OTHERS = ["and_", "or_", "xor", "lshift", "rshift", "lt", "le", "gt", "ge", "eq", "ne"]
ROWS = [[1, 2], [], [3, 4, 5]]


@pytest.mark.parametrize("name", ARITHMETIC + OTHERS)
def test_operators_with_each_kind_of_operand(name):
    op, r, per_row = getattr(operator, name), Ragged.from_rows(ROWS), np.array([[2], [9], [3]])
    rows = rows_of(r)
    for other, others in [
        (r + 1, [x + 1 for x in rows]),
        (3, [3] * 3),
        (per_row, per_row),
        (jnp.asarray(per_row), per_row),
    ]:
        assert_rows(op(r, other), list(map(op, rows, others)))
        assert_rows(op(other, r), list(map(op, others, rows)))


@pytest.mark.parametrize("op", [operator.neg, operator.pos, operator.abs, operator.invert])
def test_unary_operators(op):
    r = Ragged.from_rows([[1, -2], [], [0]])
    assert_rows(op(r), list(map(op, rows_of(r))))


@pytest.mark.parametrize("shape", [(), (1,), (2,), (1, 2), (3, 1, 1), (3, 1, 2), (1, 1, 2)])
def test_arrays_broadcast_as_in_numpy(shape):
    r = padded_with_nan([np.arange(2.0 * n).reshape(n, 2) for n in (2, 0, 3)])
    x = np.random.default_rng(0).normal(size=shape).astype("f4")
    per_row = np.broadcast_to(x, (3, 1, 2))
    assert_rows(r * x, [a * b for a, b in zip(rows_of(r), per_row, strict=True)])


@pytest.mark.parametrize("name", ARITHMETIC)
@pytest.mark.parametrize("shape", [(), (3, 1)])
def test_padding_reaches_no_operand_gradient(name, shape):
    op, r, w = getattr(operator, name), padded_with_nan(ROWS), jnp.full(shape, 1.7, "float32")

    def loop(w):
        pairs = zip(rows_of(r), jnp.broadcast_to(w, (3, 1)), strict=True)
        return sum((op(x, v) + op(v, x)).sum() for x, v in pairs)

    ours = jax.hessian(lambda w: (op(r, w) + op(w, r)).sum(axis=None))
    assert_allclose(jax.jit(ours)(w), jax.jit(jax.hessian(loop))(w), rtol=1e-5, atol=1e-5)


def test_padding_reaches_no_matrix_gradient():
    r = padded_with_nan([[[1, 2], [3, 4]]])
    assert jax.grad(lambda w: (r @ w).sum()[0])(jnp.ones(2, "float32")).tolist() == [4, 6]


def test_weak_types_do_not_promote():
    r = Ragged.from_rows(ROWS, dtype=jnp.bfloat16)
    for weak in (2, 2.0, jnp.asarray(2.0), jnp.full((3, 1), 2.0)):
        assert (r * weak).dtype == ragged.where(r > 1, r, weak).dtype == jnp.bfloat16
    assert (Ragged.from_rows(ROWS, dtype=np.uint32) & 0xFFFFFFFF).to_list() == ROWS
    assert (r * 2**40).to_list()[0] == [2**40, 2**41]


def test_map_takes_a_module_for_each_row(backend):
    make = eqx.filter_vmap(lambda key: eqx.nn.MLP("scalar", 2, 4, 1, use_bias=False, key=key))
    models, r = make(jax.random.split(jax.random.key(0), 3)), Ragged.from_rows(ROWS, dtype=float)

    def member(i):
        return jax.tree.map(lambda x: x[i] if eqx.is_array(x) else x, models)

    expected = [jax.vmap(member(i))(x) for i, x in enumerate(r)]
    assert_rows(r.map(lambda x, model: model(x), models), expected)


def test_map_is_not_run_on_the_arguments_of_an_empty_row(backend):
    r = padded_with_nan([[], [1, 2], []])

    @jax.jit
    def slopes(r, w, scales):
        def loss(w, scales):
            return r.map(lambda x, scale: w * x / scale, scales).sum(axis=None)

        return jax.grad(loss, (0, 1))(w, scales)

    dw, dscales = slopes(r, np.float32(1), np.array([0, 2, np.nan], "float32"))
    assert (dw, dscales.tolist()) == (1.5, [0, -0.75, 0])


def test_debug_nans_stays_quiet(backend):
    r = Ragged.from_rows(ROWS, dtype=float, capacity=9)

    def loss(values):
        x = r.with_values(values)
        x = (x / x + x.map(jnp.log)).log_softmax().cumlogsumexp()
        return (x.std(fill=0) + x.mean(fill=0) + jnp.exp(x.logsumexp())).sum()

    with jax.debug_nans():
        assert np.isfinite(jax.grad(loss)(r.values)).all()


def _halvings(w, x):
    """Never returns for an x of zero."""
    count = jax.lax.while_loop(lambda s: s[0] < 1, lambda s: (2 * s[0], s[1] + 1.0), (x, 0.0))[1]
    return w * jax.lax.stop_gradient(count).astype(x.dtype)


@pytest.mark.parametrize("f", [lambda w, x: w * jnp.log(x - 1), _halvings], ids=["nan", "loop"])
def test_map_is_harmless_when_traced_rows_are_all_empty(f):
    r = Ragged(jnp.zeros(4, "float32"), [0, 0, 0])
    loss = jax.value_and_grad(lambda w, r: r.map(lambda x: f(w, x)).sum(axis=None))
    assert jax.jit(loss)(2.0, r) == (0, 0)


def test_a_linear_map_can_be_transposed():
    def product(matrix, x):
        values = matrix["value"].map(jnp.multiply, x)  # A per-row argument, then mapped values.
        closed_over = matrix.map(lambda entry: entry["value"] * x[entry["column"]])
        return closed_over.sum() + values.map(jnp.negative).sum()

    matrix = ragged.zip(
        value=Ragged.from_rows([[4, 1], [], [2]], dtype=float, capacity=5),
        column=Ragged.from_rows([[0, 2], [], [1]]),
    )
    transposed = jax.jit(lambda m, y: jax.linear_transpose(lambda x: product(m, x), y)(y)[0])
    assert transposed(matrix, jnp.array([1.0, 10.0, 100.0])).tolist() == [-1, 200, -199]
