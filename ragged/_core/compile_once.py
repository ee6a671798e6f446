"""Compiling an eager call once for each function that a user passes to it."""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
from jax.extend import core
from jaxtyping import Array, PyTree

from .._kernels import AnyArray, is_traced
from .user_function import item_type, nested_jaxprs


@dataclasses.dataclass(frozen=True, eq=False)
class _Trace:
    """A function as it is now. Its identity alone would miss a change in what it closes over."""

    source: weakref.ref[Callable[..., Any]]
    text: str
    jaxpr: Any
    structure: Any

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Trace) or self.source() is None:
            return self is other
        return self.source() is other.source() and self.text == other.text


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _replay(
    worker: Callable[..., Any], option: Hashable, trace: _Trace, constants: list[Array], *args: Any
) -> Any:
    def function(*operands: PyTree[Array]) -> Any:
        out = jax.core.eval_jaxpr(trace.jaxpr, constants, *jax.tree.leaves(operands))
        return trace.structure.unflatten(out)

    return worker(function, option, *args)


def _hides_data(jaxpr: Any) -> bool:
    """Whether its text leaves something out: an inner function's constants, or a callback."""

    def hides(eqn: Any) -> bool:
        return (
            "callback" in eqn.primitive.name
            or any(isinstance(x, core.Literal) and jnp.ndim(x.val) for x in eqn.invars)
            or any(
                len(getattr(x, "consts", ())) for x in jax.tree.leaves(list(eqn.params.values()))
            )
        )

    return any(hides(eqn) for inner in nested_jaxprs(jaxpr) for eqn in inner.eqns)


def compile_once(
    worker: Callable[..., Any], f: Callable[..., Any], option: Hashable, *operands: PyTree[AnyArray]
) -> Callable[..., Any]:
    """`partial(worker, f, option)`, where the worker calls `f` on one item of each of `operands`.

    Outside `jit`, the worker's loops would be compiled again in each call. Here they are compiled
    once for each `f`, whose closed-over arrays become arguments.
    """
    direct = functools.partial(worker, f, option)
    if is_traced(*jax.tree.leaves(operands)):
        return direct
    try:
        source = weakref.ref(f)
    except TypeError:
        return direct
    # A new lambda, because JAX would reuse its last trace of `f`.
    closed, out = jax.make_jaxpr(lambda *xs: f(*xs), return_shape=True)(*item_type(operands))
    if is_traced(*closed.consts) or _hides_data(closed.jaxpr):
        return direct
    trace = _Trace(source, str(closed.jaxpr), closed.jaxpr, jax.tree.structure(out))
    replay = functools.partial(_replay, worker, option, trace, closed.consts)
    # The trace has no casts between mesh axes, which operands in shard_map would need.
    return lambda *args: (direct if is_traced(*jax.tree.leaves(args)) else replay)(*args)
