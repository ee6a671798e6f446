"""Running a user's function only where it has real input.

`lax.cond` alone is not enough. Under `vmap` it runs both sides for every member. In `shard_map` it
can hold a `psum` or a check, which the devices that skip the branch never join.

A branch also costs time. So a harmless function (see `harmless.py`) may run without one.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, PyTree

from .arrays import Offsets, is_traced, masked_tree, zeros_like_result
from .borrow import borrow, for_any_member
from .casts import hoist_casts, may_have_gradient, varied
from .deferred_checks import defer_checks
from .harmless import is_harmless
from .partition import on_one_device, vary_tree, varying_axes
from .primitives import stop_gradient_unless
from .target import by_platform
from .traces import Traced, trace

Function = Callable[..., PyTree]


def _trace_with_casts_outside(needed: Any, f: Function, operands: Any) -> tuple[Traced | None, Any]:
    """The trace of `f`, and the operands to call it with.

    The trace is None if the casts of a `shard_map` cannot leave `f`. Every device must then run it.
    """
    if not (axes := varying_axes(needed)):
        return trace(f, *operands), operands
    operands = vary_tree(operands, axes)
    safe = hoist_casts(f, axes, *operands)
    return safe and trace(safe, *operands), operands


def _run_in_branch(needed: Any, f: Traced, operands: Any) -> PyTree[Array]:
    """`f(*operands)` in a branch of its own. Unless `needed`, the result is unspecified."""
    f, finish = defer_checks(f, *operands) if varying_axes(needed) else (f, lambda out: out)
    inputs = f.consts, operands
    # Members on several devices borrow only for a risky function, because that moves data.
    if on_one_device([needed]) or not is_harmless(f.jaxpr):
        inputs, needed = borrow(needed, inputs), for_any_member(needed)

    def run(consts: list[Any], operands: Any) -> PyTree[Array]:
        return f._replace(consts=consts)(*operands)

    return finish(lax.cond(needed, run, lambda *xs: zeros_like_result(run, *xs), *inputs))


def _run_without_branch(needed: Any, f: Traced, operands: Any) -> PyTree[Array]:
    """Runs a harmless `f`, needed or not. If not, the arrays it closes over get no gradient."""

    def gate(x: Any) -> Any:
        return stop_gradient_unless(needed, x) if may_have_gradient(x) else x

    if on_one_device([needed]):
        consts, operands = borrow(needed, f.consts, gate=True), borrow(needed, operands)
    else:
        consts = list(map(gate, f.consts))
    return f._replace(consts=consts)(*operands)


def skip_unless(
    needed: Bool[ArrayLike, ""], f: Function, *operands: Any, always_branch: bool = False
) -> PyTree[Array]:
    """`f(*operands)` if `needed`. Otherwise the result is unspecified, and the caller masks it.

    An accelerator must wait for the host to choose a branch, so it runs a harmless `f` in any case.
    Pass `always_branch` if `f` costs more than that wait.

    In `shard_map`, the casts of replicated parameters cannot always be moved out of `f`. Every
    device then runs `f`, so a NaN in an unneeded result can reach those parameters' gradient.
    """
    traced, operands = _trace_with_casts_outside(needed, f, operands)
    if traced is None:
        return f(*operands)
    skip = functools.partial(_run_in_branch, needed, traced, operands)
    run = functools.partial(_run_without_branch, needed, traced, operands)
    if always_branch or not is_harmless(traced.jaxpr):
        return skip()
    return by_platform(cpu=skip, accelerator=run)


def cond(
    taken: Bool[ArrayLike, ""],
    run: Function,
    skip: Function,
    *operands: Any,
    always_branch: bool = False,
) -> PyTree[Array]:
    """`run(*operands)` if `taken`, and otherwise `skip(*operands)`.

    `run` holds the user's function, and goes through `skip_unless`. `skip` always runs, so it
    must be cheap.
    """
    out = skip_unless(taken, run, *operands, always_branch=always_branch)
    return masked_tree(jnp.asarray(taken), out, varied(skip, varying_axes(taken))(*operands))


def run_if(needed: Bool[Array, ""], f: Function, *operands: Any) -> PyTree[Array]:
    """Like `skip_unless`, but a harmless `f` gets no branch on any platform, not even a CPU.

    XLA fuses nothing across a branch, and stores every intermediate of `f` for the gradient. With
    a branch, `f` can take several times as long.
    """
    traced, operands = _trace_with_casts_outside(needed, f, operands)
    if traced is None:
        return f(*operands)
    run = _run_without_branch if is_harmless(traced.jaxpr) else _run_in_branch
    return run(needed, traced, operands)


def run_if_any(offsets: Offsets, f: Function, *operands: Any) -> PyTree[Array]:
    """`run_if`, for an `f` that is needed only if some row has an element."""
    if is_traced(offsets):
        return run_if(offsets[-1] > 0, f, *operands)
    return f(*operands) if np.asarray(offsets)[-1] > 0 else zeros_like_result(f, *operands)


def in_own_case(chosen: Bool[Array, ""], f: Function, *operands: Any) -> PyTree[Array]:
    """`f(*operands)`, inside one case of a `lax.switch`. `chosen` says whether that case is taken.

    Under `vmap` JAX runs every case, so a risky `f` needs a branch of its own. The caller must
    already have moved the casts of `shard_map` out of the switch.
    """
    traced = trace(f, *operands)
    if is_harmless(traced.jaxpr):
        return traced(*operands)
    return _run_in_branch(chosen, traced, operands)
