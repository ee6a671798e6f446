"""The loops, branches and calls around an operation while it is lowered.

JAX lowers each of those apart, and tells a rule nothing of what lies around it. So this reads the
Python stack. If a later JAX lowers in another way, nothing is found, and the answers are the safe
ones.
"""

import traceback
import weakref
from collections.abc import Iterator
from typing import Any

from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params
from jax.extend.mlir import ir

from .traces import CUSTOM_DERIVATIVES, nested_equations

# Each runs its function equally often on every device.
_CALLS = {"jit", "scan", "checkpoint", "remat2", *CUSTOM_DERIVATIVES}
_loops_by_program: weakref.WeakKeyDictionary[Jaxpr, set[int]] = weakref.WeakKeyDictionary()


def _being_lowered() -> list[tuple[Jaxpr, JaxprEqn]]:
    """Each equation that is being lowered, with its trace, from the innermost outwards."""
    frames = [x for x, _ in traceback.walk_stack(None) if x.f_code.co_name == "jaxpr_subcomp"]
    found = [(x.f_locals.get("jaxpr"), x.f_locals.get("eqn")) for x in frames]
    return [(a, b) for a, b in found if isinstance(a, Jaxpr) and isinstance(b, JaxprEqn)]


def _equations_in_loops(program: Jaxpr) -> set[int]:
    """The ids of the equations that lie in a while loop."""
    if program not in _loops_by_program:
        loops = [eqn for eqn in nested_equations(program) if eqn.primitive.name == "while"]
        bodies = [body for eqn in loops for body in jaxprs_in_params(eqn.params)]
        _loops_by_program[program] = {id(eqn) for body in bodies for eqn in nested_equations(body)}
    return _loops_by_program[program]


def is_in_while_loop() -> bool:
    """Here, or in another use of the function. A scan does not count: it is known to run."""
    found = _being_lowered()
    return any(id(eqn) in _equations_in_loops(found[-1][0]) for _, eqn in found)


def _paths(jaxpr: Jaxpr, target: JaxprEqn) -> Iterator[list[JaxprEqn]]:
    """For each place that holds `target`, the equations around it, from the innermost outwards."""
    for eqn in jaxpr.eqns:
        if eqn is target:
            yield []
        for inner in jaxprs_in_params(eqn.params):
            yield from ([*path, eqn] for path in _paths(inner, target))


def _axes_through_calls() -> frozenset[Any]:
    """JAX lowers a function once for all its uses, so none of them may lie in a branch."""
    axes: set[frozenset[Any]] = set()
    if found := _being_lowered():
        for path in _paths(found[-1][0], found[0][1]):
            around = next((eqn for eqn in path if eqn.primitive.name not in _CALLS), None)
            params = around.params if around and around.primitive.name == "shard_map" else {}
            axes.add(frozenset(params.get("newly_manual_axes", params.get("manual_axes", ()))))
    return axes.pop() if len(axes) == 1 else frozenset()


def axes_in_step(ctx: Any) -> tuple[Any, ...]:
    """The axes of `shard_map` along which every device is sure to reach this operation.

    That holds in its body, and in calls and scans from there. A branch or a while loop may run on
    some devices only.
    """
    context = ctx.module_context.axis_context
    if not getattr(context, "manual_axes", None):
        return ()
    here: Any = ir.InsertionPoint.current
    parent, axes = here.block.owner, [a for a, n in context.mesh.shape.items() if n > 1]
    if parent.operation.name == "sdy.manual_computation":
        return tuple(a for a in axes if f'"{a}"' in str(parent.attributes["manual_axes"]))
    return tuple(filter(_axes_through_calls().__contains__, axes))
