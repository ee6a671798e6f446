"""Drawing an element from each row."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int, PRNGKeyArray

from .. import _kernels as kernels
from .._core import dtypes
from .._core.base import Ragged
from .._core.fields import plain_values
from .._core.operation import operation
from .._kernels import Offsets, Slots, masked


@jax.jit
def _draw(offsets: Offsets, logits: Slots, key: PRNGKeyArray) -> Int[Array, "rows *features"]:
    """Inverts each row's distribution function, which takes one random number a row."""
    offsets, dtype = lax.optimization_barrier(offsets), dtypes.of_logsumexp(logits.dtype)
    logits = kernels.cast(offsets, lax.stop_gradient(logits), kernels.wide_dtype(dtype))
    running = kernels.distribution(offsets, logits)
    top = jnp.maximum(kernels.reduce(offsets, running, "max"), 0)
    level = top * jax.random.uniform(key, top.shape, top.dtype)
    first = kernels.first_slot_above(offsets, running, level)
    return masked(top > 0, first - kernels.expand(offsets[:-1], first.ndim), -1).astype(int)


@operation
def categorical(self: Ragged, key: PRNGKeyArray) -> Int[Array, "rows *features"]:
    """One position a row, drawn with the probabilities `self.softmax()`.

    A row that is empty, is all -inf or holds NaN gives -1. A row's draw depends on neither the
    other rows nor the capacity. Each feature draws on its own.

    >>> Ragged.from_rows([[-jnp.inf, 0.0], [], [3.0]]).categorical(jax.random.key(0)).tolist()
    [1, -1, 0]
    """
    return _draw(self.offsets, plain_values(self, "categorical"), key)
