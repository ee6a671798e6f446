"""Keeps a user's function from doing harm when it has no real input to run on."""

from collections.abc import Callable
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
from jax import lax
from jax.extend import core
from jaxtyping import Array, Bool, PyTree

from ._kernels import branch, is_traced, varying_axes

# Parts of the names of the primitives that may hang or raise on made-up input.
_RISKY = ("while", "callback", "ffi", "check")


def _is_harmless(jaxpr: core.Jaxpr) -> bool:
    return not jaxpr.effects and all(
        not any(word in eqn.primitive.name for word in _RISKY)
        and all(map(_is_harmless, core.jaxprs_in_params(eqn.params)))
        for eqn in jaxpr.eqns
    )


def run_if(needed: Bool[Array, ""], f: Callable[[Any], Any], x: PyTree[Array]) -> PyTree[Array]:
    """`f(x)`. Unless `needed`, the result is unspecified, and what `f` closes over gets no
    gradient. The caller masks the result, and the gradient of `x`.

    `lax.cond` alone would do, but XLA fuses nothing across it, and it stores every
    intermediate of `f` for the gradient. That takes several times as long.
    """

    def skip(x: PyTree[Array]) -> PyTree[Array]:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(f, x))

    def gate(c: Any) -> Any:
        differentiable = is_traced(c) and jnp.issubdtype(c.dtype, jnp.inexact)
        return jnp.where(needed, c, lax.stop_gradient(c)) if differentiable else c

    # In shard_map, a gate would change the type that the function was traced for.
    if not varying_axes(needed):
        traced, shapes = jax.make_jaxpr(f, return_shape=True)(x)
        if _is_harmless(traced.jaxpr):
            consts = map(gate, traced.consts)
            out = jax.core.eval_jaxpr(traced.jaxpr, list(consts), *jax.tree.leaves(x))
            return jax.tree.unflatten(jax.tree.structure(shapes), out)
    return branch.cond(needed, f, skip, x)
