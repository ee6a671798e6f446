"""`r @ matrices` and `outer_sum`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ragged
from ragged import Ragged

from ..harness import assert_rows, padded_with_nan, raises_at_run_time, rows_of


def whole_numbers(rng, *shape):
    """Their products and sums are exact, in any order."""
    return rng.integers(-3, 4, shape).astype(float)


# Around a vector, a panel of columns and a block of terms.
SIZES = [
    (1, 1),
    (4, 1),
    (1, 5),
    (2, 2),
    (19, 1),
    (3, 9),
    (16, 17),
    (9, 33),
    (131, 70),
    (0, 3),
    (3, 0),
]


@pytest.mark.parametrize(
    ("backend", "dtype"),
    [
        ("native", "f4"),
        ("native", "f8"),
        pytest.param("portable", "f4", marks=pytest.mark.sweep),
    ],
    indirect=["backend"],
)
@pytest.mark.parametrize(("d", "f"), SIZES)
def test_every_size_of_row_and_matrix(backend, x64, dtype, d, f):
    rng = np.random.default_rng(0)
    lengths = [*range(15), 0, 127, 129, 700, 0, 17_000 if d * f < 100 else 2000, 1]
    xs, ys = ([whole_numbers(rng, n, size) for n in lengths] for size in (d, f))
    x, y = (padded_with_nan(rows, dtype=dtype) for rows in (xs, ys))
    matrices = whole_numbers(rng, len(lengths), d, f).astype(dtype)

    @jax.jit
    def run(x, y, matrices):
        out, pull = jax.vjp(lambda v, m: (x.with_values(v) @ m).values, x.values, matrices)
        dx, d_matrices = pull(y.values)
        return x.with_values(out), x.with_values(dx), d_matrices, ragged.outer_sum(x, y)

    out, dx, d_matrices, sums = run(x, y, matrices)
    assert_rows(out, [a @ m for a, m in zip(xs, matrices, strict=True)], 0, 0)
    assert_rows(dx, [b @ m.T for b, m in zip(ys, matrices, strict=True)], 0, 0)
    assert not np.any(out.values[-3:]) and not np.any(dx.values[-3:])
    for found in (d_matrices, sums):
        assert_rows(found, [a.T @ b for a, b in zip(xs, ys, strict=True)], 0, 0)


@pytest.mark.parametrize("shape", [(3,), (3, 2), (3, 400)])
def test_a_shared_matrix_gets_no_gradient_from_the_padding(backend, shape):
    rows = [whole_numbers(np.random.default_rng(0), n, 3) for n in (2, 0, 5)]
    r, matrix = padded_with_nan(rows), jnp.ones(shape, "f4")
    assert_rows(r @ matrix, [x @ np.ones(shape) for x in rows])
    gradient = jax.grad(lambda m: (r @ m).sum(axis=None))(matrix)
    assert_array_equal(gradient.T, np.broadcast_to(np.concatenate(rows).sum(0), shape[::-1]))


def test_a_nan_matrix_stays_in_its_row(backend):
    r = padded_with_nan([np.ones((n, 2)) for n in (40, 0, 3, 50)])
    matrices = jnp.ones((4, 2, 2), "f4").at[:2].set(jnp.nan)

    def loss(values, matrices):
        return (r.with_values(values) @ matrices).sum()[2:].sum()

    value, (dx, d_matrices) = jax.value_and_grad(loss, (0, 1))(r.values, matrices)
    assert value == 4 * 53
    assert_array_equal(dx[40:, 0], [2] * 53 + [0] * 3)
    assert_array_equal(d_matrices[:, 0, 0], [0, 0, 3, 50])


@pytest.mark.parametrize(
    ("left", "right"),
    [("bfloat16",) * 2, ("int32", "float32"), ("int8",) * 2, ("bool",) * 2, ("complex64",) * 2],
)
def test_dtypes_are_those_of_matmul(backend, left, right):
    x, matrices = jnp.ones((3000, 2), left), jnp.ones((2, 2, 3), right)
    r = Ragged.from_lengths(x, [3000, 0])
    with jax.numpy_dtype_promotion("standard"):
        for out in (r @ matrices, r @ matrices[0]):
            assert_array_equal(out.flatten(), x @ matrices[0], strict=True)
        assert_array_equal(
            ragged.outer_sum(r, r.astype(right))[0], x.T @ x.astype(right), strict=True
        )


@pytest.mark.optimised
@pytest.mark.parametrize(("d", "f"), [(1, 1), (2, 2)])
def test_outer_sum_does_not_drift(backend, d, f):
    size = 3_000_000
    a, b = (Ragged.from_lengths(jnp.full((size, n), 0.3, "f4"), [size, 0]) for n in (d, f))
    assert_allclose(ragged.outer_sum(a, b)[0], np.full((d, f), 0.09 * size), rtol=1e-5)


def test_vmap_over_matrices_or_over_rows(backend):
    rng = np.random.default_rng(0)
    members = [
        padded_with_nan([whole_numbers(rng, n, 2) for n in ns], 9) for ns in ([2, 5], [0, 3])
    ]
    matrices = whole_numbers(rng, 2, 2, 2, 3).astype("f4")
    shared_rows = ragged.unstack(jax.vmap(lambda m: members[0] @ m)(matrices))
    shared_matrices = ragged.unstack(jax.vmap(lambda r: r @ matrices[0])(ragged.stack(members)))
    for k in range(2):
        assert_rows(shared_rows[k], list(map(np.matmul, rows_of(members[0]), matrices[k])))
        assert_rows(shared_matrices[k], list(map(np.matmul, rows_of(members[k]), matrices[0])))


@pytest.mark.parametrize("shape", [(8, 4), (2, 8, 4)])
def test_matrices_split_over_an_explicit_mesh(backend, shape):
    r = Ragged.from_lengths(np.ones((6, 8), "f4"), [3, 3])
    with jax.set_mesh(jax.make_mesh((2,), ("d",), (jax.sharding.AxisType.Explicit,))):
        matrix = jax.device_put(np.ones(shape, "f4"), jax.P(*[None] * (len(shape) - 1), "d"))
        slope = jax.jit(jax.grad(lambda m, r: (r @ m).values.sum()))(matrix, r)
    assert_array_equal(slope, np.full(shape, 6 if len(shape) == 2 else 3))
    assert slope.sharding.spec == matrix.sharding.spec


def test_a_product_of_weak_types_is_weak():
    r = Ragged.from_lengths(jnp.full((6, 8), 1.0), [2, 4])
    assert ((r @ jnp.full((8, 8), 2.0)) + r.astype("bfloat16")).dtype == "bfloat16"


def lowered_gradient(rows):
    r = Ragged.from_lengths(np.zeros((4096, 64), "f4"), [4096 // rows] * rows)

    def loss(matrices, r):
        return ((r @ matrices) ** 2).sum(axis=None)

    return jax.jit(jax.grad(loss)).lower(np.zeros((rows, 64, 64), "f4"), r)


def test_portable_work_does_not_grow_with_the_rows():
    with ragged.options(backend="portable"):
        flops = [lowered_gradient(rows).compile().cost_analysis()["flops"] for rows in (2, 16, 256)]
    dense = 2 * 2 * 4096 * 64 * 64
    assert dense <= min(flops) and max(flops) < 2 * dense


def test_native_products_read_the_rows_in_place(native):
    r = Ragged.from_lengths(np.zeros((10_000, 8), "f4"), [100] * 100)
    for f in (lambda r: r @ jnp.ones((100, 8, 1), "f4"), lambda r: r @ jnp.ones(8, "f4")):
        use = jax.jit(f).lower(r).compile().memory_analysis()
        assert use.temp_size_in_bytes < r.values.nbytes / 6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: r @ jnp.ones((3, 2, 4)), r"\(2, None, 2\) and \(3, 2, 4\)"),
        (lambda r: r @ jnp.ones((2, 4, 2)), r"matrices\.mT"),
        (lambda r: r[..., None] @ jnp.ones((2, 1, 4)), "one matrix per row"),
        (lambda r: r @ jnp.ones((1, 2, 2, 2)), "last feature axis"),
        (lambda r: r @ r, "outer_sum"),
        (lambda r: ragged.outer_sum(r, r.sum(axis=2)), r"b\[\.\.\., None\]"),
        (lambda r: ragged.outer_sum(r, r[::-1]), "same offsets"),
    ],
)
def test_shapes_that_do_not_fit(call, message):
    with pytest.raises(ValueError, match=message):
        call(Ragged.from_lengths(jnp.ones((3, 2)), [1, 2]))


def test_outer_sum_checks_traced_offsets(backend):
    r = Ragged.from_lengths(jnp.ones((3, 2)), [1, 2])
    raises_at_run_time("same offsets", ragged.outer_sum, r, r[::-1])
