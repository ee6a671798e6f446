"""Tracing a user's function, looking inside the trace, and running it again."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.core
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxprs_in_params

from .arrays import is_key

# The primitives that `jax.custom_jvp` and `jax.custom_vjp` leave in a trace.
CUSTOM_DERIVATIVES = frozenset(["custom_jvp_call", "custom_vjp_call"])


class Traced(NamedTuple):
    """A traced function, which can be called on operands of the types that it was traced with.

    `consts` are the arrays that it closes over, and `structure` is the pytree of its result.
    """

    jaxpr: Jaxpr
    consts: list[Any]
    structure: Any

    def __call__(self, *operands: Any) -> Any:
        out = jax.core.eval_jaxpr(self.jaxpr, self.consts, *jax.tree.leaves(operands))
        return self.structure.unflatten(out)


def trace(f: Callable[..., Any], *operands: Any) -> Traced:
    # A new lambda, because JAX would reuse its last trace of `f`, and miss a changed closure.
    closed, shapes = jax.make_jaxpr(lambda *xs: f(*xs), return_shape=True)(*operands)
    return Traced(closed.jaxpr, list(closed.consts), jax.tree.structure(shapes))


def checkpoint(f: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.checkpoint`, for a step of a loop. Without the `jit`, `checkify` fails on a gather."""
    return jax.checkpoint(jax.jit(f), prevent_cse=False)


def nested_jaxprs(jaxpr: Jaxpr) -> Iterator[Jaxpr]:
    """A function's trace, and those of its loops, branches and inner calls at any depth."""
    yield jaxpr
    for eqn in jaxpr.eqns:
        for inner in jaxprs_in_params(eqn.params):
            yield from nested_jaxprs(inner)


def nested_equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    return (eqn for inner in nested_jaxprs(jaxpr) for eqn in inner.eqns)


def apply(eqn: JaxprEqn, *operands: Any) -> list[Any]:
    """Runs one equation of a trace on these operands."""
    with eqn.ctx.manager:
        out = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))
    return out if eqn.primitive.multiple_results else [out]


def interpret(
    jaxpr: Jaxpr, inputs: Sequence[Any], steps: Sequence[Callable[..., Sequence[Any]]]
) -> list[Any]:
    """Runs one of `steps` in place of each equation. `inputs` start with the constants."""
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

    def read(variables: Sequence[Any]) -> list[Any]:
        return [v.val if isinstance(v, Literal) else values[v] for v in variables]

    for eqn, step in zip(jaxpr.eqns, steps, strict=True):
        values.update(zip(eqn.outvars, step(*read(eqn.invars)), strict=True))
    return read(jaxpr.outvars)


def _contents(x: Any) -> Hashable:
    if is_key(jax.typeof(x).dtype):
        return x.dtype, _contents(jax.random.key_data(x))
    return jax.typeof(x), np.asarray(x).tobytes()


def fingerprint(x: Any, with_consts: bool = True) -> Hashable:
    """A key for a cache of traces. Traces with equal keys give equal results for equal inputs.

    Their custom derivatives may still differ. The text of a trace would not do as a key, because it
    leaves out arrays and the functions of callbacks.
    """
    if isinstance(x, tuple):
        return tuple(map(fingerprint, x))
    if not isinstance(x, Jaxpr | ClosedJaxpr):
        return type(x), x
    jaxpr, numbers = getattr(x, "jaxpr", x), {}

    def name(variables: Sequence[Any]) -> Hashable:
        return tuple(
            _contents(v.val)
            if isinstance(v, Literal)
            else (numbers.setdefault(v, len(numbers)), v.aval)
            for v in variables
        )

    def step(eqn: JaxprEqn) -> Hashable:
        # A custom derivative's rules are new objects in each trace.
        custom = eqn.primitive.name in CUSTOM_DERIVATIVES
        params = eqn.params["call_jaxpr"] if custom else tuple(eqn.params.items())
        return eqn.primitive, fingerprint(params), name(eqn.invars), name(eqn.outvars)

    inputs = name([*jaxpr.constvars, *jaxpr.invars])
    consts = tuple(map(_contents, getattr(x, "consts", ()))) if with_consts else ()
    return inputs, consts, tuple(map(step, jaxpr.eqns)), name(jaxpr.outvars)
