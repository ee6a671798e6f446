"""Reading and checking a `Ragged` of indices, such as those into a flat table."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int32, Integer, Shaped

from .. import _kernels as kernels
from .._kernels import AnyArray, Indices, Offsets, checks_enabled, is_traced
from .._kernels.arrays import Operand
from .arguments import as_integers, not_integers
from .base import Ragged, same_rows
from .checks import Checks, numpy_if_concrete
from .fields import plain_values, values_of
from .transfer import on_device


def empty_as_integers(r: Ragged, message: str, checks: Checks) -> Ragged:
    """Converts `r` to int32 if it has no elements, and otherwise fails with `message`.

    Rows that are all empty are float by default, and must still serve as indices.
    """
    x = values_of(r)
    if x.size:
        # With traced offsets, only a run-time check can tell whether there are elements. That is
        # worth it for the default floats. Any other dtype is surely a mistake, so raise now.
        can_wait = checks_enabled() and x.dtype in (np.float32, np.float64)
        if is_traced(r.offsets) and not can_wait:
            raise TypeError(message)
        checks.fail_if(numpy_if_concrete(r.offsets)[1][-1] > 0, TypeError, message)
    return same_rows(r, on_device(np.zeros(x.shape, np.int32)))


def integer_values(r: Ragged, name: str, checks: Checks) -> Integer[Operand, "capacity ..."]:
    slots = plain_values(r, name)
    if jnp.issubdtype(slots.dtype, jnp.integer):
        return slots
    return values_of(empty_as_integers(r, not_integers(name, slots.dtype), checks))


def as_int32(offsets: Offsets, indices: Integer[Array, " capacity"]) -> Indices:
    """Converts indices to int32 inside `jit`. An index that is too large stays out of range."""
    if indices.dtype == jnp.int32:
        return indices
    elements = kernels.masked(kernels.valid(offsets, len(indices)), indices)
    return jnp.asarray(as_integers(elements, "indices"))


@jax.jit
def _traced_range(offsets: Offsets, indices: Integer[Array, " capacity"]) -> Int32[Array, " 2"]:
    return jnp.stack(kernels.index_range(offsets, as_int32(offsets, indices)))


def outside_range(
    offsets: Offsets, indices: Shaped[AnyArray, " capacity"], entries: int
) -> tuple[Any, Any]:
    """Two pairs: whether the lowest and the highest index are out of range, and those two indices.

    The range is `[0, entries)`. Finding only the extremes costs far less than reading the table.
    """
    if is_traced(offsets, indices):
        found = _traced_range(offsets, indices)
        return jnp.stack([found[0] < 0, found[1] >= entries]), found
    elements = np.asarray(indices)[: np.asarray(offsets)[-1]]
    found = np.array([int(elements.min()), int(elements.max())] if len(elements) else [], object)
    return (found < 0) | (found >= entries), found
