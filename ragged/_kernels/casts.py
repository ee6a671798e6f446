"""Moving the casts of `shard_map` out of a branch that only some devices take.

In `shard_map`, a value is either replicated (the same on all devices) or varying. Where a
replicated parameter first meets a device's own data, JAX casts it to varying, and the gradient of
that cast is a `psum`. If the cast lies in a `lax.cond`, a device that skips the branch never joins
the `psum`, and a `vmap` of that branch fails outright. So the cast must come before the branch.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Literal
from jax.extend.core.primitives import jit_p, while_p
from jaxtyping import Array, PyTree

from .arrays import is_traced
from .partition import vary_tree, varying_axes
from .traces import apply, interpret, trace


class _Early(NamedTuple):
    """A value that can be computed before the branch, and whether a gradient may flow into it."""

    value: Any
    has_gradient: bool


class _CastCannotMove(Exception):
    """A loop, a branch or a custom derivative takes both replicated and varying values."""


def may_have_gradient(x: Any) -> bool:
    return is_traced(x) and jnp.issubdtype(x.dtype, jnp.inexact)


def varied(f: Callable[..., PyTree], axes: frozenset[Any]) -> Callable[..., PyTree[Array]]:
    """`f`, with its results cast to vary along `axes`."""
    return lambda *operands: vary_tree(f(*operands), axes)


def _hoist(
    closed: Any, arguments: Sequence[_Early | None], axes: frozenset[Any]
) -> tuple[list[_Early | None], Callable[..., list[Any]]]:
    """Runs at once each equation of a trace whose inputs are all `_Early`, the casts among them.

    It returns the results that are known early, with None for the others, and a function that
    finishes the work.
    """
    jaxpr = closed.jaxpr
    consts = [
        None if axes <= varying_axes(x) else _Early(x, may_have_gradient(x)) for x in closed.consts
    ]
    early = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *arguments], strict=True))

    def known(variables: Sequence[Any]) -> list[_Early | None]:
        return [_Early(v.val, False) if isinstance(v, Literal) else early.get(v) for v in variables]

    def prepare(eqn: Any) -> Callable[..., list[Any]]:
        given = known(eqn.invars)
        parameters = [x.value for x in given if x and x.has_gradient]
        if all(given) and not eqn.effects:
            outs = apply(eqn, *(x.value for x in given if x))
            early.update(zip(eqn.outvars, (_Early(x, bool(parameters)) for x in outs), strict=True))
            if parameters:
                return lambda *_: outs
        elif eqn.primitive is jit_p and parameters:
            results, step = _hoist(eqn.params["jaxpr"], given, axes)
            early.update(zip(eqn.outvars, results, strict=True))
            return step
        # A while loop has no reverse derivative, so a cast inside it never becomes a psum.
        elif eqn.primitive is not while_p and not all(axes <= varying_axes(x) for x in parameters):
            raise _CastCannotMove
        return functools.partial(apply, eqn)

    steps = [prepare(eqn) for eqn in jaxpr.eqns]
    return known(jaxpr.outvars), lambda *xs: interpret(jaxpr, [*closed.consts, *xs], steps)


def hoist_casts(
    f: Callable[..., PyTree], axes: frozenset[Any], *operands: Any
) -> Callable[..., PyTree[Array]] | None:
    """Casts the parameters that `f` closes over to vary along `axes`, and gives the rest of `f`.

    The new function takes operands of the same types as these, which must vary already. The result
    is None if the casts cannot be moved out of `f`.
    """
    closed = trace(varied(f, axes), *operands)
    try:
        _, resume = _hoist(closed, [None] * len(closed.jaxpr.invars), axes)
    except _CastCannotMove:
        return None
    return lambda *xs: closed.structure.unflatten(resume(*jax.tree.leaves(xs)))


def cast_before_loop(f: Callable[..., PyTree], *operands: Any) -> Callable[..., PyTree]:
    """`f` with its casts done now, for a loop to call on operands of the same types as these.

    Once a cast lies inside a loop, `hoist_casts` can no longer move it.
    """
    if not (axes := frozenset().union(*map(varying_axes, jax.tree.leaves(operands)))):
        return f
    safe = hoist_casts(f, axes, *vary_tree(operands, axes))
    return f if safe is None else lambda *xs: safe(*vary_tree(xs, axes))
