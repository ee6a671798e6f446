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
    """Draws one uniform number per row, and finds where the row's running probability passes it."""
    offsets, dtype = lax.optimization_barrier(offsets), dtypes.of_real_mean(logits.dtype)
    logits = kernels.cast(offsets, lax.stop_gradient(logits), kernels.wide_dtype(dtype))
    running = kernels.distribution(offsets, logits)
    top = jnp.maximum(kernels.reduce(offsets, running, "max"), 0)
    level = top * jax.random.uniform(key, top.shape, top.dtype)
    first = kernels.first_slot_above(offsets, running, level)
    return masked(top > 0, first - kernels.expand(offsets[:-1], first.ndim), -1).astype(int)


@operation
def categorical(self: Ragged, key: PRNGKeyArray) -> Int[Array, "rows *features"]:
    """Draw one position from each row, taking the elements as logits.

    The probabilities are `self.softmax()`. A row's draw depends on the key, the row's index and its
    logits, but not on the other rows or the capacity. Each feature is drawn on its own. Records and
    nested rows are refused.

    Args:
        key: One JAX random key, for all the rows.

    Returns:
        Integer positions of shape `[num_rows, *features]`. An empty row gives -1. So does a row
        that holds NaN, or only -inf.

    Example:
        >>> logits = Ragged.from_rows([[-jnp.inf, 0.0], [], [3.0]])
        >>> logits.categorical(jax.random.key(0)).tolist()
        [1, -1, 0]
    """
    return _draw(self.offsets, plain_values(self, "categorical"), key)
