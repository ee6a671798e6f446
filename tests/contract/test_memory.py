"""Under `vmap` and `grad`, temporaries stay within a small multiple of the input plus the output.

Nothing here runs. The compiler reports the sizes.
"""

import itertools

import jax
import jax.numpy as jnp
import pytest

import ragged
from ragged import Ragged

from ..operations import OPERATIONS, cases

ROWS, CAPACITY, MEMBERS = 256, 2**18, 256


def array(*shape, dtype="float32"):
    return jax.ShapeDtypeStruct(shape, dtype)


def ints(*shape):
    return array(*shape, dtype="int32")


def rows(values, num_rows=ROWS):
    structure = jax.tree.structure(Ragged.from_rows([[1.0]]))
    return structure.unflatten([values, ints(num_rows + 1)])


def stacked(tree, members=MEMBERS):
    return jax.tree.map(lambda x: array(members, *x.shape, dtype=x.dtype), tree)


def excess(f, *args):
    """The temporaries, as a multiple of the input plus the output."""
    sizes = jax.jit(f, keep_unused=True).lower(*args).compile().memory_analysis()
    return sizes.temp_size_in_bytes / (sizes.argument_size_in_bytes + sizes.output_size_in_bytes)


def with_gradient(f):
    """`f`, and its gradient for the first argument. Each result is its own cotangent."""

    def floats(*args):
        return [x for x in jax.tree.leaves(f(*args)) if jnp.issubdtype(x.dtype, jnp.floating)]

    def run(x, *rest):
        out, pull = jax.vjp(lambda x: floats(x, *rest), x)
        return out, [g for g in jax.tree.leaves(pull(out)) if g.dtype != jax.dtypes.float0]

    return run


def over_members(f):
    return jax.vmap(f, (None, 0))


WAYS = {
    "vmap": over_members,
    "grad of vmap": lambda f: with_gradient(over_members(f)),
    "vmap of grad": lambda f: over_members(with_gradient(f)),
}
LARGE, FEW = rows(array(CAPACITY)), rows(ints(2 * ROWS))


def split(name, **options):
    """Reduces one buffer, which each member cuts into rows in its own way."""
    return lambda x, offsets: getattr(Ragged(x, offsets), name)(**options)


# A function of a large argument that all members share, and of a small one per member.
SHARED = {
    "take_rows": (lambda r, i: r.take_rows(i, capacity=512), LARGE, ints(4)),
    "pick": (lambda r, i: r.pick(i, fill=0), LARGE, ints(ROWS)),
    "one position": (lambda r, i: r[:, i], LARGE, ints()),
    "positions": (lambda r, i: r[i], LARGE, FEW),
    "searchsorted": (Ragged.searchsorted, LARGE, array(ROWS)),
    "searchsorted of rows": (Ragged.searchsorted, LARGE, rows(array(512))),
    "histogram": (lambda r, x: x.histogram(r, x), LARGE, rows(array(512))),
    "cartesian, left": (lambda r, x: ragged.cartesian(r, x, capacity=512), LARGE, FEW),
    "cartesian, right": (lambda r, x: ragged.cartesian(x, r, capacity=512), LARGE, FEW),
    "categorical": (lambda r, seed: r.categorical(jax.random.key(seed)), LARGE, ints()),
    "top_k": (Ragged.top_k, LARGE, ints()),
    "slice": (lambda r, i: r[:, i : i + 2], LARGE, ints()),
    "quantile": (Ragged.quantile, LARGE, array()),
    "where": (lambda r, m: r.sum(where=r.with_values(m)), LARGE, array(CAPACITY, dtype=bool)),
    "gather_sum, table": (ragged.gather_sum, array(CAPACITY), FEW),
    "gather_sum, indices": (lambda i, t: ragged.gather_sum(t, i), rows(ints(CAPACITY)), array(9)),
    "take": (ragged.take, array(CAPACITY), FEW),
    "take with fill": (lambda t, i: ragged.take(t, i, fill=0), array(CAPACITY // 8, 8), FEW),
    "matmul": (lambda w, x: x @ w, array(ROWS, 64, 64), rows(array(64, 64))),
    "outer_sum": (
        lambda r, x: ragged.outer_sum(r, r.with_values(x)),
        rows(array(CAPACITY // 64, 64), 4),
        array(CAPACITY // 64, 1),
    ),
    "attention": (
        lambda k, q: ragged.attention(q, k, k),
        rows(array(CAPACITY // 16, 16)),
        rows(array(64, 16)),
    ),
    "to_padded": (split("to_padded", width=2, truncate=True), array(CAPACITY), ints(ROWS + 1)),
    **{
        f"{name} of any rows": (split(name), array(CAPACITY), ints(ROWS + 1))
        for name in ("sum", "max", "argmax", "var", "logsumexp", "prod")
    },
}
# The results are integers, or the shared argument is.
NO_GRADIENT = {
    "categorical",
    "searchsorted",
    "searchsorted of rows",
    "gather_sum, indices",
    "argmax of any rows",
}
IN_EVERY_RUN = {"take_rows", "searchsorted", "sum of any rows"}


@pytest.mark.parametrize(
    ("name", "way", "backend"),
    [
        pytest.param(
            name,
            way,
            backend,
            marks=[]
            if name in IN_EVERY_RUN and backend == "native" and way != "vmap of grad"
            else pytest.mark.sweep,
        )
        for name, way, backend in itertools.product(SHARED, WAYS, ("native", "portable"))
        if way == "vmap" or name not in NO_GRADIENT
    ],
    indirect=["backend"],
)
def test_a_shared_argument_is_not_copied_for_each_member(name, way, backend):
    f, shared, own = SHARED[name]
    # A copy for each member would give over 100.
    assert excess(WAYS[way](f), shared, stacked(own)) < dict(native=5, portable=12)[backend]


# These cases pad each row to the whole capacity, so they get only two rows.
PADDED = {
    "from_padded",
    "map_rows",
    "map_rows with fill",
    "bucketed",
    "scan_rows",
    "transform_rows with max_length",
    "transform_rows with whole",
}
# Their portable gradients keep 20 to 26 times the input plus the output, in many small arrays.
OVER_THE_BOUND = ("rolling var by time", "transform_rows with whole")


def excess_of(name, capacity=4096, members=64):
    op = OPERATIONS[name]
    f = with_gradient(jax.vmap(op.ours)) if op.differentiable else jax.vmap(op.ours)
    return excess(f, stacked(rows(array(capacity), 2 if name in PADDED else 64), members))


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "backend"), cases(("native",), ("portable",)), indirect=["backend"]
)
def test_each_operation_under_vmap_and_grad(name, backend, request):
    if backend == "portable" and name in OVER_THE_BOUND:
        request.applymarker(
            pytest.mark.xfail(strict=True, raises=AssertionError, reason="It needs more memory.")
        )
    # scatter_reduce sorts its updates and joins them with the operand, before it reduces them.
    assert excess_of(name) < (40 if name == "scatter_reduce" else 16)


@pytest.mark.sweep
@pytest.mark.parametrize("backend", ["portable"], indirect=True)
@pytest.mark.parametrize("name", OVER_THE_BOUND)
def test_memory_over_the_bound_still_grows_only_as_the_input_does(name, backend):
    assert excess_of(name, capacity=16384, members=256) < 1.25 * excess_of(name)
