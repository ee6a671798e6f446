"""Reading a `Ragged` that must hold integers, such as positions or indices."""

import numpy as np

from .._kernels import checks_enabled, is_traced
from .arguments import on_device
from .base import Ragged, same_rows
from .checks import Checks, numpy_if_concrete
from .fields import values_of


def empty_as_integers(r: Ragged, message: str, checks: Checks) -> Ragged:
    """Integers in place of another dtype, if `r` has no elements. If it has, fails with `message`.

    Rows that are all empty are float by default, and must still serve as indices.
    """
    x = values_of(r)
    if x.size:
        # Only a default dtype is worth putting the error off until run time.
        can_wait = checks_enabled() and x.dtype in (np.float32, np.float64)
        if is_traced(r.offsets) and not can_wait:
            raise TypeError(message)
        checks.fail_if(numpy_if_concrete(r.offsets)[1][-1] > 0, TypeError, message)
    return same_rows(r, on_device(np.zeros(x.shape, np.int32)))
