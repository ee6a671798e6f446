"""Running a user's function only where it has real input.

`lax.cond` alone is not enough. Under `vmap` it runs both sides for every member, and in `shard_map`
it can hold a `psum` or a check that only some devices reach.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, PyTree

from .arrays import Offsets, is_traced, masked, masked_tree, zeros_like_result
from .borrow import borrow, for_any_member
from .casts import hoist_casts, may_have_gradient, varied
from .deferred_checks import defer_checks
from .harmless import is_harmless
from .partition import on_one_device, vary_tree, varying_axes
from .primitives import linear_stop_gradient
from .target import by_platform
from .traces import Traced, trace

Function = Callable[..., PyTree]


def _trace_with_casts_outside(needed: Any, f: Function, operands: Any) -> tuple[Traced | None, Any]:
    """The trace and its operands. It is None if every device of a `shard_map` must run `f`."""
    if not (axes := varying_axes(needed)):
        return trace(f, *operands), operands
    operands = vary_tree(operands, axes)
    safe = hoist_casts(f, axes, *operands)
    return safe and trace(safe, *operands), operands


def _run_in_branch(needed: Any, f: Traced, operands: Any) -> PyTree[Array]:
    """`f(*operands)` in a branch of its own. Unless `needed`, the result is unspecified."""
    f, finish = defer_checks(f, *operands) if varying_axes(needed) else (f, lambda out: out)
    inputs = f.consts, operands
    # Members on several devices would have to send each other data, so they do only if they must.
    if on_one_device([needed]) or not is_harmless(f.jaxpr):
        inputs, needed = borrow(needed, inputs), for_any_member(needed)

    def run(consts: list[Any], operands: Any) -> PyTree[Array]:
        return f._replace(consts=consts)(*operands)

    return finish(lax.cond(needed, run, lambda *xs: zeros_like_result(run, *xs), *inputs))


def _run_without_branch(needed: Any, f: Traced, operands: Any) -> PyTree[Array]:
    """`f(*operands)`, for a harmless `f`. Unless `needed`, what it closes over gets no gradient."""

    def gate(x: Any) -> Any:
        return masked(needed, x, linear_stop_gradient(x)) if may_have_gradient(x) else x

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
    """As `skip_unless`, but a CPU too runs a harmless `f` in any case.

    XLA fuses nothing across a branch, and stores every intermediate of `f` for the gradient. That
    takes several times as long.
    """
    traced, operands = _trace_with_casts_outside(needed, f, operands)
    if traced is None:
        return f(*operands)
    return (_run_without_branch if is_harmless(traced.jaxpr) else _run_in_branch)(needed, traced, operands)


def run_if_any(offsets: Offsets, f: Function, *operands: Any) -> PyTree[Array]:
    """As `run_if`, where `f` is needed if there is any element."""
    if is_traced(offsets):
        return run_if(offsets[-1] > 0, f, *operands)
    return f(*operands) if np.asarray(offsets)[-1] > 0 else zeros_like_result(f, *operands)


def in_own_case(chosen: Bool[Array, ""], f: Function, *operands: Any) -> PyTree[Array]:
    """`f(*operands)`, for a case of `lax.switch`, all of which run under `vmap`.

    The casts of `shard_map` must already lie outside the switch.
    """
    traced = trace(f, *operands)
    return traced(*operands) if is_harmless(traced.jaxpr) else _run_in_branch(chosen, traced, operands)
