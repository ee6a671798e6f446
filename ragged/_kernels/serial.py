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

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from . import primitives
from .arrays import ceil_div, is_static
from .wrapped import Call, unwrapped, wrap, wrapped_p

# jaxlib uses several threads from this many operations of LAPACK, or this many scalars of an FFT.
_LAPACK_WORK, _FFT_SIZE = 200_000, 2**15
# For a matrix of m by n with m >= n, jaxlib counts at most `cost * m * n * n` operations.
_CHEAP = dict.fromkeys(["cholesky", "lu", "triangular_solve"], 1)
_COSTLY = "eig eigh geqp3 geqrf hessenberg householder_product ormqr qr schur svd tridiagonal"
_COSTS = _CHEAP | dict.fromkeys(_COSTLY.split(), 20)
# Lineax's primitive, and what Equinox makes of it under vmap. A trace does not show the LAPACK
# calls inside them, so they are wrapped whole, and opened when they are lowered.
_SOLVES = ("linear_solve", "vprim")
_LAPACK: list[str] = [*_SOLVES, *_COSTS] if jax.__version_info__ < (0, 11, 2) else []
_BLOCKING = frozenset(["fft", *_LAPACK])


def without_blocking(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, a function of arrays, with the same results and no call that blocks a thread."""
    return wrap(_BLOCKING, f)


def _largest_batch(types: Sequence[Any], call: Call) -> tuple[int, int]:
    """The number of batch axes, and the largest batch that jaxlib runs on the calling thread."""
    if call.primitive.name == "fft":
        lengths = dict(call.params)["fft_lengths"]
        return types[0].ndim - len(lengths), (_FFT_SIZE - 1) // max(1, math.prod(lengths))
    rank = types[0].ndim - 2
    matrices = [x.shape[rank:] for x in types if x.ndim == rank + 2]
    work = max(m * n for m, n in matrices) * min(matrices[0])
    if call.primitive.name == "triangular_solve":
        work = math.prod(matrices[1]) * matrices[0][0]
    work *= _COSTS[call.primitive.name] * (
        3 if jnp.issubdtype(types[0].dtype, jnp.complexfloating) else 1
    )
    return rank, (_LAPACK_WORK - 1) // max(1, work)


def _in_small_batches(*operands: Array, call: Call) -> list[Array]:
    if call.primitive.name in _SOLVES:
        return list(
            without_blocking(functools.partial(call.primitive.impl, **dict(call.params)))(*operands)
        )
    rank, most = _largest_batch(operands, call)
    batch = operands[0].shape[:rank]
    if (size := math.prod(batch)) <= max(1, most):
        return unwrapped(*operands, call=call)
    steps = ceil_div(size, max(1, most))
    spare = -size % steps

    def split(x: Array) -> Array:
        x = lax.collapse(x, 0, rank)
        return jnp.concatenate([x, x[:spare]]).reshape(steps, (size + spare) // steps, *x.shape[1:])

    out = lax.map(lambda xs: unwrapped(*xs, call=call), list(map(split, operands)))
    return [lax.collapse(x, 0, 2)[:size].reshape(*batch, *x.shape[2:]) for x in out]


def _lower_on_cpu(ctx: Any, *operands: Any, call: Call) -> Any:
    loops = call.names == _BLOCKING and all(is_static(*x.shape) for x in ctx.avals_in)
    run = functools.partial(_in_small_batches if loops else unwrapped, call=call)
    return primitives.lower_function(run, ctx, *operands)


primitives.def_lowering(wrapped_p, _lower_on_cpu, platform="cpu")
