"""The loops, branches and calls around an operation while it is lowered.

JAX lowers each of those separately, and tells a lowering rule nothing about what lies around it. So
this module reads the Python stack. If a later JAX lowers in another way, the search finds nothing,
and the functions report no while loop and no enclosing calls.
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
    """Whether the operation lies in a while loop, here or in another call of the same function.

    A scan does not count, because its number of steps is known.
    """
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
    """The axes of the enclosing `shard_map`, if only `_CALLS` lie between it and the operation.

    JAX lowers a function once for all its calls, so this must hold for every one of them.
    """
    axes: set[frozenset[Any]] = set()
    if found := _being_lowered():
        for path in _paths(found[-1][0], found[0][1]):
            around = next((eqn for eqn in path if eqn.primitive.name not in _CALLS), None)
            params = around.params if around and around.primitive.name == "shard_map" else {}
            axes.add(frozenset(params.get("newly_manual_axes", params.get("manual_axes", ()))))
    return axes.pop() if len(axes) == 1 else frozenset()


def axes_in_step(ctx: Any) -> tuple[Any, ...]:
    """The axes of `shard_map` along which every device is sure to reach this operation.

    All devices reach the body of the `shard_map`, and the calls and scans in it. A branch or a
    while loop may run on some devices only.
    """
    context = ctx.module_context.axis_context
    if not getattr(context, "manual_axes", None):
        return ()
    here: Any = ir.InsertionPoint.current
    parent, axes = here.block.owner, [a for a, n in context.mesh.shape.items() if n > 1]
    if parent.operation.name == "sdy.manual_computation":
        return tuple(a for a in axes if f'"{a}"' in str(parent.attributes["manual_axes"]))
    return tuple(filter(_axes_through_calls().__contains__, axes))
