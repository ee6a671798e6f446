"""The portable forms for a GPU, at sizes that reach every level of their scans."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ragged
from ragged import Ragged
from ragged._kernels import target

from ..harness import assert_rows, padded_with_nan, rows_of
from ..operations.core import REDUCTIONS, log_softmax

pytestmark = pytest.mark.parametrize("backend", ["accelerator"], indirect=True)

# Rows that end on, before and after the blocks of 8, 256 and 8,192 slots, among empty ones.
LENGTHS = [0, 0, 8, 7, 1, 9, 0, 231, 256, 1, *[0] * 40, 255, 7424, 8193, *range(20), 0]


def draw(lengths=LENGTHS, features=()):
    rng = np.random.default_rng(0)
    return padded_with_nan([rng.normal(1, 0.5, (n, *features)) for n in lengths])


def in_float64(r):
    return [x.astype(np.float64) for x in rows_of(r)]


@pytest.mark.parametrize(("name", "features"), [("sum", ()), ("max", (2,)), ("logsumexp", ())])
def test_a_reduction(backend, name, features):
    r = draw(features=features)
    assert_rows(getattr(r, name)(), [REDUCTIONS[name](x) for x in in_float64(r)], 1e-6, 1e-6)


def test_scans(backend):
    r, rows = draw(), in_float64(draw())
    assert_rows(r.cumsum(), [x.cumsum() for x in rows], 1e-6, 1e-6)
    after = [np.append(x[:0:-1].cumsum()[::-1], 0)[: len(x)] for x in rows]
    assert_rows(r.cumsum(reverse=True, exclusive=True), after, 1e-6, 1e-6)


def test_softmax_beside_special_rows(backend):
    least, inf = np.finfo("f4").min, np.inf
    special = [[-inf] * 300, [inf, 1, inf] * 100, [np.nan, 1] * 150, [-inf, least] * 150]
    rows = in_float64(draw())
    found = rows_of(padded_with_nan([*special, *rows]).softmax())
    shares = [[0] * 300, [1 / 200, 0, 1 / 200] * 100, [np.nan] * 300, [0, 1 / 150] * 150]
    expected = [*shares, *(np.exp(log_softmax(x)) for x in rows)]
    assert_allclose(np.concatenate(found), np.concatenate(expected), rtol=2e-6)


@pytest.mark.parametrize(
    ("lengths", "device"),
    [(LENGTHS, "gpu"), ([*[0] * 500, 300, 1, 2], "gpu"), ([*LENGTHS, 170_000], "tpu")],
    ids=["long", "sparse", "in chunks"],
)
def test_gather_sum_and_its_gradient(backend, lengths, device):
    rng, weights = np.random.default_rng(1), draw(lengths)
    table, factors = (rng.normal(1, 0.1, (n, 3)).astype("f4") for n in (9, len(lengths)))
    table[8] = np.nan  # Only the padding reads it.
    ids = np.where(np.asarray(weights.valid), rng.integers(0, 8, weights.capacity), 8)
    indices = weights.with_values(ids)
    matrix = np.zeros((len(lengths), 8))
    for row, (places, terms) in enumerate(zip(rows_of(indices), rows_of(weights), strict=True)):
        np.add.at(matrix[row], places, terms)
    with target.accelerator_forms(device):
        out, pull = jax.vjp(lambda table: ragged.gather_sum(table, indices, weights), table)
        (slope,) = pull(factors)
    assert_allclose(out, matrix @ table[:8], rtol=1e-6)
    assert_allclose(slope, [*(matrix.T @ factors), [0] * 3], rtol=2e-6)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "uint32", "bool"])
def test_a_sort_in_two_passes_is_stable(backend, dtype):
    x = np.random.default_rng(0).integers(-4, 4, (60, 2)).astype(jnp.dtype(dtype))
    r = Ragged.from_lengths(x, [20, 0, 1, 39], capacity=64)
    for found, row in zip(rows_of(r.sort()), rows_of(r), strict=True):
        assert_array_equal(found.astype(float), np.sort(row.astype(float), axis=0))
    first = r[..., 0]
    for found, row in zip(rows_of(first.argsort(descending=True)), rows_of(first), strict=True):
        assert_array_equal(found, np.argsort(-row.astype(float), kind="stable"))


def test_these_are_the_forms_that_an_accelerator_gets(backend):
    def steps(platform):
        with ragged.options(backend="portable"):
            traced = jax.jit(lambda r: (r.softmax(), r.cumsum())).trace(draw())
            text = traced.lower(lowering_platforms=(platform,)).as_text()
        return sorted(re.findall(r"stablehlo\.\w+", text))

    here = steps("cpu")
    with target.accelerator_forms("cpu"):
        assert steps("cuda") == steps("tpu") == here != steps("cpu")
    assert "stablehlo.while" not in here
