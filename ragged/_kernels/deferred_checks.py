"""Moving the run-time checks of a user's function out of the branch that holds it.

In `shard_map`, only some devices may take the branch, so a check inside it fails on its own device
and leaves the others waiting. After the branch, all devices can fail together.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params
from jaxtyping import Array, PyTree

from .arrays import masked
from .primitives import without_dead_code
from .rules.check import is_check, run_check
from .traces import Traced, apply, interpret, nested_equations, trace


def defer_checks(f: Traced, *operands: Any) -> tuple[Traced, Callable[[Any], PyTree[Array]]]:
    """Splits `f` into a part for the branch, and a function to call on its result afterwards.

    The first runs no checks, but also returns their operands. The second runs the checks, and gives
    the result of `f`. A check within a loop or a branch of `f` stays there.
    """
    if not any(map(is_check, nested_equations(f.jaxpr))):
        return f, lambda out: out
    params: list[dict[str, Any]] = []
    found: list[tuple[Array, Array]] = []

    def step(eqn: JaxprEqn, *inputs: Any) -> list[Any]:
        if is_check(eqn):
            params.append(eqn.params)
            found.append((inputs[0], inputs[1]))
            return [inputs[0] | True]
        if eqn.primitive.name in ("jit", "checkpoint", "remat2"):
            (inner,) = jaxprs_in_params(eqn.params)
            if any(map(is_check, nested_equations(inner))):
                return run(inner, *getattr(eqn.params["jaxpr"], "consts", ()), *inputs)
        return apply(eqn, *inputs)

    def run(jaxpr: Jaxpr, *inputs: Any) -> list[Any]:
        return interpret(jaxpr, inputs, [functools.partial(step, eqn) for eqn in jaxpr.eqns])

    def with_checks(*operands: Any) -> Any:
        out = run(without_dead_code(f.jaxpr), *f.consts, *jax.tree.leaves(operands))
        return f.structure.unflatten(out), found

    def finish(results: Any) -> PyTree[Array]:
        (out, checks), ok = results, True
        for (bad, numbers), kept in zip(checks, params, strict=True):
            # Depending on the earlier checks runs them first.
            ok = run_check(bad & ok, numbers, **kept).all()
        return out if ok is True else jax.tree.map(functools.partial(masked, ok), out)

    return trace(with_checks, *operands), finish
