"""Failing at run time, through a call to the host."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int32


def report(
    bad: Bool[np.ndarray, " *batch"],
    numbers: Int32[np.ndarray, "*batch count"],
    *,
    messages: Sequence[str],
) -> None:
    """Raises the earliest message of any bad member. A member's first number says which it has."""
    found = min(numbers[bad], key=lambda x: x[0])
    raise ValueError(messages[int(found[0])].format(*found))


def check(
    fail: Callable[[Array, Array], Array],
    bad: Bool[Array, " *batch"],
    numbers: Int32[Array, "*batch count"],
) -> Bool[Array, ""]:
    # A GPU waits for the host to choose the branch, but a passing check calls no Python.
    return lax.cond(jnp.any(bad), fail, lambda *_: jnp.array(True), bad, numbers)
