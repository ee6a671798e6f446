"""Runs an operation under each transform, and compares it with a loop over rows."""

import functools
import itertools
import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import strategies as st
from jax import lax
from jax.experimental import checkify
from jax.sharding import PartitionSpec as P

import ragged
from ragged import Ragged

ROOT = Path(__file__).parents[1]
portable_in_sweep = pytest.mark.parametrize(
    "backend", ["native", pytest.param("portable", marks=pytest.mark.sweep)], indirect=True
)


def run_script(script, *args, cwd):
    """The output of a script, which must succeed."""
    command = [sys.executable, ROOT / script, *args]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def python(code, **env):
    """The words that this code prints, in a new process."""
    environment = {k: v for k, v in os.environ.items() if k != "RAGGED_BACKEND"} | env
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def padded_with_nan(rows, capacity=None, dtype=np.float32):
    """Built without the library's constructors, which zero the padding."""
    flat = np.concatenate([np.asarray(row, dtype) for row in rows])
    values = np.full(
        (len(flat) + 3 if capacity is None else capacity, *flat.shape[1:]), np.nan, dtype
    )
    values[: len(flat)] = flat
    return Ragged(jnp.asarray(values), np.cumsum([0, *map(len, rows)]))


def rows_of(r):
    values = np.asarray(r.values)
    return [values[a:b] for a, b in itertools.pairwise(np.asarray(r.offsets))]


def assert_rows(actual, expected, rtol=1e-5, atol=1e-5):
    """`actual` is a Ragged or an array, and `expected` has one item a row."""
    actual = rows_of(actual) if isinstance(actual, Ragged) else np.asarray(actual)
    assert len(actual) == len(expected)
    for i, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        assert np.shape(ours) == np.shape(theirs), f"row {i}"
        np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=atol, err_msg=f"row {i}")


def raises_at_run_time(match, function, *args):
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=match):
        # Compiled first, so that an error while tracing does not pass for one at run time.
        compiled = _compile_or_fail(function, args)
        jax.block_until_ready(compiled(*args))


def _compile_or_fail(function, args):
    try:
        return jax.jit(function).lower(*args).compile()
    except Exception as error:
        pytest.fail(f"Raised before run time: {error!r}")


@st.composite
def layouts(draw, num_rows, capacity):
    """Lengths that fit. Few buffer shapes and many layouts keep compilations few."""
    ends = st.one_of(st.integers(0, capacity), st.sampled_from([0, 1, capacity]))
    return np.diff([0, *sorted(draw(st.lists(ends, min_size=num_rows, max_size=num_rows)))])


seeds = st.integers(0, 2**32 - 1)


def random_rows(seed, lengths, features=()):
    """Float64 rows that float32 holds exactly. Coarse, so that ties and zeros are common."""
    rng = np.random.default_rng(seed)
    return [rng.integers(-12, 13, (n, *features)) / 8 for n in lengths]


def rows_with_nan(seed, lengths, features=()):
    """As `random_rows`, with some NaN and infinities."""
    special = {1.5: np.inf, -1.5: -np.inf, 0.125: np.nan, 0.25: np.nan}
    rows = random_rows(seed, lengths, features)
    return [np.select([x == k for k in special], list(special.values()), x) for x in rows]


def _stack(members):
    return jax.tree.map(lambda *xs: jnp.stack(xs), *members)


def _unstack(tree):
    return [jax.tree.map(lambda x, i=i: np.asarray(x)[i], tree) for i in range(2)]


def _replace(r, values, offsets):
    return jax.tree.unflatten(jax.tree.structure(r), [*jax.tree.leaves(values), offsets])


def innermost_values(r):
    return jax.tree.leaves(r)[0]


def with_innermost(r, values):
    (_, *offsets), structure = jax.tree.flatten(r)
    return structure.unflatten([values, *offsets])


# Each transform takes f, and returns a function from two inputs to (input, output) pairs.


def _each(wrap):
    def transform(f):
        g = wrap(f)
        return lambda *inputs: [(r, g(r)) for r in inputs]

    return transform


def _stacked(wrap):
    def transform(f):
        g = jax.jit(wrap(f))
        return lambda *inputs: zip(inputs, _unstack(g(_stack(inputs))), strict=True)

    return transform


def _vmap_values(f):
    def axes(r):
        return Ragged.axes(values=axes(r.values) if isinstance(r.values, Ragged) else 1)

    g = jax.jit(lambda both: jax.vmap(f, in_axes=(axes(both),))(both))

    def run(a, b):
        x = innermost_values(a)
        inputs = [a, with_innermost(a, 0.5 - x)]
        both = with_innermost(a, jnp.stack([x, 0.5 - x], axis=1))
        return zip(inputs, _unstack(g(both)), strict=True)

    return run


def _vmap_offsets(f):
    g = jax.jit(jax.vmap(f, in_axes=(Ragged.axes(values=None, offsets=0),)))

    def run(a, b):
        values = (a if a.total > b.total else b).values
        inputs = [_replace(r, values, r.offsets) for r in (a, b)]
        both = _replace(a, values, jnp.stack([a.offsets, b.offsets]))
        return zip(inputs, _unstack(g(both)), strict=True)

    return run


def _control_flow(f):
    """`checkpoint` in `cond` in `while_loop`: one compilation for the three."""

    def run(r):
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(f, r))

        def body(state):
            i, out = state
            return i + 1, lax.cond(i == 1, lambda: jax.checkpoint(f)(r), lambda: out)

        return lax.while_loop(lambda state: state[0] < 3, body, (0, zeros))[1]

    return jax.jit(run)


def mesh():
    return jax.make_mesh((2,), ("d",), (jax.sharding.AxisType.Auto,), devices=jax.devices("cpu"))


def _shard_map(f):
    def local(stack):
        return jax.tree.map(lambda x: x[None], f(jax.tree.map(lambda x: x[0], stack)))

    return jax.shard_map(local, mesh=mesh(), in_specs=P("d"), out_specs=P("d"))


def _export(f):
    @functools.cache
    def exported(structure, *avals):
        with ragged.options(checks=False):
            return jax.jit(jax.export.export(jax.jit(f))(structure.unflatten(avals)).call)

    def run(r):
        leaves, structure = jax.tree.flatten(r)
        return exported(structure, *(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves))(r)

    return run


def _checkified(f):
    g = jax.jit(checkify.checkify(f, checkify.index_checks | checkify.user_checks))

    def run(r):
        error, out = g(r)
        error.throw()
        return out

    return run


def _donated(f):
    """Donates two results at once. The operand must survive that."""
    consume = jax.jit(lambda *outs: jax.tree.map(jnp.copy, outs), donate_argnums=(0, 1))

    def run(r):
        # As with arrays, a result may hold its operand's values. Each gets values of its own.
        return consume(f(r.with_values(jax.tree.map(jnp.copy, r.values))), f(r * 1))[0]

    return run


TRANSFORMS = {
    "eager": _each(lambda f: f),
    "jit": _each(jax.jit),
    "vmap": _stacked(jax.vmap),
    "vmap values": _vmap_values,
    "vmap offsets": _vmap_offsets,
    "scan": _stacked(lambda f: lambda xs: lax.scan(lambda c, r: (c, f(r)), None, xs)[1]),
    "control flow": _each(_control_flow),
    "shard_map": _stacked(_shard_map),
    "export": _each(_export),
    "checkify": _each(_checkified),
    "donate": _each(_donated),
}
