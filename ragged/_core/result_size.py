"""Offsets for results whose rows are counted from the data. Concrete counts stay concrete."""

from typing import Any

import numpy as np
from jaxtyping import Int32

from .. import _kernels as kernels
from .._kernels import Offsets
from . import offsets as _offsets
from .arguments import AnyArray, as_size, on_device
from .checks import Checks

TOO_MANY = -(2**31)  # 2**31, as int32 wraps it.


def per_slot(offsets: AnyArray, per_row: Int32[AnyArray, " rows"], capacity: int) -> Any:
    """Each row's integer in each of its slots, and 0 in the padding."""
    if kernels.is_traced(offsets, per_row):
        return kernels.broadcast(on_device(offsets), on_device(per_row), capacity)
    return np.repeat(np.pad(per_row, (0, 1)), np.diff(offsets, append=capacity))


def sized(
    name: str, counts: Int32[AnyArray, " rows"], capacity: int | None, checks: Checks
) -> tuple[Offsets, int]:
    """The offsets and the capacity of a result. A count beyond int32 must be `TOO_MANY`."""
    offsets = _offsets.accumulate(counts)
    # No count is above 2**31, so the first sum to wrap is negative.
    checks.fail_if(
        (offsets < 0).any(),
        OverflowError,
        "The result of {name} has 2**31 elements or more, which int32 offsets "
        "cannot index.\nFilter the rows first, or split the data into batches.",
        name=name,
    )
    if capacity is None and kernels.is_traced(offsets):
        raise ValueError(
            f"{name} cannot size its result, which depends on traced data.\n"
            "Pass capacity=, a Python int that is at least its total in every call."
        )
    size = as_size(offsets[-1] if capacity is None else capacity, "capacity")
    checks.fail_if(
        offsets[-1] > size,
        ValueError,
        "The result of {name} has {total} elements, but its capacity is {capacity}.\n"
        "Pass capacity={total} or more.",
        name=name,
        total=offsets[-1],
        capacity=size,
    )
    return on_device(offsets), size
