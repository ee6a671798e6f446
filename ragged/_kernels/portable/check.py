"""Failing at run time, through a call to the host."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Int32


def check(
    bad: Bool[Array, " *batch"], numbers: Int32[Array, "*batch count"], *, message: str
) -> Bool[Array, " *batch"]:
    def fail(bad: ArrayLike, numbers: ArrayLike) -> None:
        raise ValueError(message.format(*np.asarray(numbers)[np.asarray(bad)][0]))

    def call_host() -> Array:
        return jax.pure_callback(fail, jax.ShapeDtypeStruct(bad.shape, bool), bad, numbers)

    # The host is called only to fail, so a passing check does not wait for it.
    return lax.cond(jnp.any(bad), call_host, lambda: ~bad)
