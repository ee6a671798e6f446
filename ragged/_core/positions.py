"""Reading a `Ragged` that must hold integers, such as positions or indices."""

import jax.numpy as jnp
import numpy as np

from .._kernels import checks_enabled, is_traced
from .arguments import on_device
from .base import Ragged, same_rows
from .checks import Checks, numpy_if_concrete
from .fields import plain_values


def as_integer_ragged(r: Ragged, name: str, checks: Checks) -> Ragged:
    """`r`, which must hold integers. Rows that are all empty are float by default, and pass."""
    x = plain_values(r, name)
    if jnp.issubdtype(x.dtype, jnp.integer):
        return r
    message = (
        f"{name} must be integers, but the dtype is {x.dtype}.\n"
        "If they are whole numbers, convert them with .astype(int)."
    )
    if x.size:
        # Only a default dtype is worth putting the error off until run time.
        can_wait = checks_enabled() and x.dtype in (np.float32, np.float64)
        if is_traced(r.offsets) and not can_wait:
            raise TypeError(message)
        checks.fail_if(numpy_if_concrete(r.offsets)[1][-1] > 0, TypeError, message)
    return same_rows(r, on_device(np.zeros(x.shape, np.int32)))
