"""Keeps the LAPACK and FFT calls of a user's function from deadlocking on a CPU.

jaxlib splits a large batch of such calls among XLA's threads, and blocks the calling thread until
they are done. XLA runs independent calls at once, such as those of two buckets, so every thread can
end up blocked. Here each call becomes a loop over batches too small to be split. Its derivatives
and its `vmap` get the same loop, and other platforms get the plain call.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import linear_util
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Primitive
from jaxtyping import Array

from . import primitives
from .arrays import ceil_div, is_static
from .traces import Traced, nested_equations, trace

# jaxlib splits a batch at this many operations, and an FFT at this many scalars.
_LAPACK_WORK, _FFT_SIZE = 200_000, 2**15
# For a matrix of m by n with m >= n, jaxlib counts no more than this many times m * n * n.
_CHEAP = dict.fromkeys(["cholesky", "lu", "triangular_solve"], 1)
_DEAR = "eig eigh geqp3 geqrf hessenberg householder_product ormqr qr schur svd tridiagonal"
_COSTS = _CHEAP | dict.fromkeys(_DEAR.split(), 20)
_BLOCKING = {"fft", *_COSTS} if jax.__version_info__ < (0, 11, 2) else {"fft"}


def without_blocking(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, a function of arrays, with the same results and no call that blocks a thread."""

    def run(*operands: Any) -> Any:
        traced = trace(f, *operands)
        return Traced(_rewrite(traced.jaxpr), traced.consts, traced.structure)(*operands)

    return run


def _rewrite(x: Any) -> Any:
    """`x`, with each blocking call replaced in the traces that it holds."""

    def on_leaf(x: Any) -> Any:
        if not isinstance(x, Jaxpr | ClosedJaxpr):
            return x
        jaxpr = x if isinstance(x, Jaxpr) else x.jaxpr
        if not any(eqn.primitive.name in _BLOCKING for eqn in nested_equations(jaxpr)):
            return x
        new = jaxpr.replace(eqns=list(map(_rewrite_equation, jaxpr.eqns)))
        return new if x is jaxpr else x.replace(jaxpr=new)

    return jax.tree.map(on_leaf, x)


def _rewrite_equation(eqn: JaxprEqn) -> JaxprEqn:
    if eqn.primitive.name in _BLOCKING:
        return eqn.replace(
            primitive=_serial_p, params=dict(call=(eqn.primitive, tuple(eqn.params.items())))
        )
    holds = {k: x for k, x in eqn.params.items() if isinstance(x, Jaxpr | ClosedJaxpr | tuple)}
    new = {k: y for k, x in holds.items() if _ids(y := _rewrite(x)) != _ids(x)}
    if not new:
        return eqn
    rules = {k: x for k, x in eqn.params.items() if isinstance(x, linear_util.WrappedFun)}
    new |= {k: _rewrite_rule(x, is_backward=k == "bwd") for k, x in rules.items()}
    return eqn.replace(params=eqn.params | new)


def _ids(tree: Any) -> list[int]:
    return list(map(id, jax.tree.leaves(tree)))


def _rewrite_rule(rule: linear_util.WrappedFun, is_backward: bool) -> linear_util.WrappedFun:
    """A custom derivative. A backward rule takes arrays, and the others return a trace."""

    def run(*arguments: Any) -> Any:
        if not is_backward:
            return _rewrite(rule.call_wrapped(*arguments))
        (arrays, rest), others = eqx.partition(arguments, eqx.is_array), []

        def on_arrays(arrays: Any) -> Any:
            out = rule.call_wrapped(*eqx.combine(arrays, rest))
            others.append(eqx.filter(out, eqx.is_array, inverse=True))
            return eqx.filter(out, eqx.is_array)

        return eqx.combine(without_blocking(on_arrays)(arrays), *others)

    return linear_util.wrap_init(run, debug_info=rule.debug_info)


# A blocking primitive and its parameters.
_Call = tuple[Primitive, tuple[tuple[str, Any], ...]]


def _plain(*operands: Any, call: _Call) -> list[Array]:
    out = call[0].bind(*operands, **dict(call[1]))
    return list(out) if call[0].multiple_results else [out]


def _result_types(*operands: Any, call: _Call) -> list[Any]:
    out, _ = call[0].abstract_eval(*operands, **dict(call[1]))
    return list(out) if call[0].multiple_results else [out]


def _of_some(call: _Call, operands: Sequence[Any]) -> Callable[[dict[int, Any]], list[Array]]:
    """The call as a function of some operands, by their places. The others stay fixed."""
    return lambda own: _plain(*(dict(enumerate(operands)) | own).values(), call=call)


def _jvp(operands: Sequence[Any], tangents: Sequence[Any], *, call: _Call) -> Any:
    moving = {i: dx for i, dx in enumerate(tangents) if dx is not None}

    def run(operands: Sequence[Any], moving: dict[int, Any]) -> Any:
        own = {i: operands[i] for i in moving}
        out, found = jax.jvp(_of_some(call, operands), (own,), (moving,))
        return out, [None if dx.dtype == jax.dtypes.float0 else dx for dx in found]

    return without_blocking(run)(list(operands), moving)


def _transpose(cotangents: Any, operands: Any, linear: Sequence[bool], *, call: _Call) -> Any:
    unknown = {i: x for i, x in enumerate(operands) if linear[i]}
    known = [None if i in unknown else x for i, x in enumerate(operands)]

    def run(known: list[Any], cotangents: list[Any]) -> Any:
        return jax.linear_transpose(_of_some(call, known), unknown)(cotangents)[0]

    found = without_blocking(run)(known, list(cotangents))
    return [found.get(i) for i in range(len(operands))]


def _batch(axis: Any, operands: Sequence[Any], dims: Sequence[Any], *, call: _Call) -> Any:
    out = without_blocking(jax.vmap(functools.partial(_plain, call=call), tuple(dims)))(*operands)
    return out, [0] * len(out)


def _largest_batch(types: Sequence[Any], call: _Call) -> tuple[int, int]:
    """The number of batch axes, and how many members jaxlib runs without other threads."""
    if call[0].name == "fft":
        lengths = dict(call[1])["fft_lengths"]
        return types[0].ndim - len(lengths), (_FFT_SIZE - 1) // max(1, math.prod(lengths))
    rank = types[0].ndim - 2
    matrices = [x.shape[rank:] for x in types if x.ndim == rank + 2]
    work = max(m * n for m, n in matrices) * min(matrices[0])
    if call[0].name == "triangular_solve":
        work = math.prod(matrices[1]) * matrices[0][0]
    work *= _COSTS[call[0].name] * (3 if jnp.issubdtype(types[0].dtype, jnp.complexfloating) else 1)
    return rank, (_LAPACK_WORK - 1) // max(1, work)


def _in_small_batches(*operands: Array, call: _Call) -> list[Array]:
    rank, most = _largest_batch(operands, call)
    batch = operands[0].shape[:rank]
    if (size := math.prod(batch)) <= max(1, most):
        return _plain(*operands, call=call)
    steps = ceil_div(size, max(1, most))
    spare = -size % steps

    def split(x: Array) -> Array:
        x = lax.collapse(x, 0, rank)
        return jnp.concatenate([x, x[:spare]]).reshape(steps, (size + spare) // steps, *x.shape[1:])

    out = lax.map(lambda xs: _plain(*xs, call=call), list(map(split, operands)))
    return [lax.collapse(x, 0, 2)[:size].reshape(*batch, *x.shape[2:]) for x in out]


def _lower_on_cpu(ctx: Any, *operands: Any, call: _Call) -> Any:
    loops = all(is_static(*x.shape) for x in ctx.avals_in)
    run = functools.partial(_in_small_batches if loops else _plain, call=call)
    return primitives.lower_function(run, ctx, *operands)


_serial_p = primitives.new_plain_primitive("serial", _result_types, _plain, _batch)
primitives.def_lowering(_serial_p, _lower_on_cpu, platform="cpu")
primitives.def_jvp(_serial_p, _jvp)
primitives.def_transpose(_serial_p, _transpose)
