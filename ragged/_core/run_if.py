"""Keeps a user's function from doing harm when it has no real input to run on."""

from collections.abc import Callable
from typing import Any

import jax
import jax.core
import numpy as np
from jax import lax
from jax.extend import core
from jaxtyping import Array, Bool, PyTree

from .._kernels import (
    Offsets,
    is_traced,
    linear_stop_gradient,
    masked,
    vary,
    varying_axes,
    zeros_like_result,
)
from .._kernels.branch import hoist_casts, may_have_gradient
from .user_function import nested_jaxprs

# Parts of the names of the primitives that may hang or raise on made-up input.
_RISKY = ("while", "callback", "ffi", "check")


def _is_harmless(jaxpr: core.Jaxpr) -> bool:
    return not any(
        inner.effects or any(word in eqn.primitive.name for eqn in inner.eqns for word in _RISKY)
        for inner in nested_jaxprs(jaxpr)
    )


def run_if(needed: Bool[Array, ""], f: Callable[[Any], Any], x: PyTree[Array]) -> PyTree[Array]:
    """`f(x)`. Unless `needed`, the result is unspecified, and what `f` closes over gets no
    gradient. The caller masks the result, and the gradient of `x`.

    `lax.cond` alone would do, but XLA fuses nothing across it, and it stores every
    intermediate of `f` for the gradient. That takes several times as long.
    """
    if axes := varying_axes(needed):
        x = jax.tree.map(lambda x: vary(x, axes), x)
        if (safe := hoist_casts(f, axes, x)) is None:
            return f(x)  # Every device must reach the psum in its gradient.
        f = safe
    traced, shapes = jax.make_jaxpr(f, return_shape=True)(x)

    def gate(c: Any) -> Any:
        return masked(needed, c, linear_stop_gradient(c)) if may_have_gradient(c) else c

    def run(consts: list[Any]) -> list[Array]:
        return jax.core.eval_jaxpr(traced.jaxpr, consts, *jax.tree.leaves(x))

    def skip(consts: list[Any]) -> list[Array]:
        return zeros_like_result(run, consts)

    if _is_harmless(traced.jaxpr):
        out = run([gate(c) for c in traced.consts])
    else:
        out = lax.cond(needed, run, skip, traced.consts)
    return jax.tree.unflatten(jax.tree.structure(shapes), out)


def run_if_any(offsets: Offsets, f: Callable[[Any], Any], x: PyTree[Array]) -> PyTree[Array]:
    """As `run_if`, where `f` is needed if there is any element."""
    if is_traced(offsets):
        return run_if(offsets[-1] > 0, f, x)
    return f(x) if np.asarray(offsets)[-1] > 0 else zeros_like_result(f, x)
