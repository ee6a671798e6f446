"""Offsets and capacity for a result whose lengths depend on the data, as in `take_rows`."""

from jaxtyping import Int32

from .. import _kernels as kernels
from .._kernels import AnyArray, Offsets
from .arguments import as_size
from .checks import Checks
from .offsets import check_fits, to_offsets
from .transfer import on_device

TOO_MANY = -(2**31)  # 2**31, as int32 wraps it.


def size_result(
    name: str, counts: Int32[AnyArray, " rows"], capacity: int | None, checks: Checks, axis: int = 1
) -> tuple[Offsets, int]:
    """The offsets and the capacity of a result whose rows have these lengths.

    Concrete counts give concrete offsets. The caller must pass `TOO_MANY` for a count that does not
    fit in int32. `axis` says which level of the result these rows are.
    """
    offsets = to_offsets(counts)
    # No count is above 2**31, so the first sum to wrap is negative.
    checks.fail_if(
        (offsets < 0).any(),
        OverflowError,
        "The result of {name} has 2**31 elements or more, which int32 offsets "
        "cannot index.\nFilter the rows first, or split the data into batches.",
        name=name,
    )
    if axis > 1 and capacity is None and kernels.is_traced(offsets):
        raise ValueError(
            f"{name} cannot size axis {axis} of its result, which depends on traced data.\n"
            "Pass capacity= as a tuple with one Python int per level, outermost first."
        )
    if capacity is None and kernels.is_traced(offsets):
        raise ValueError(
            f"{name} cannot size its result, which depends on traced data.\n"
            "Pass capacity=, a Python int that is at least its total in every call."
        )
    size = as_size(offsets[-1] if capacity is None else capacity, "capacity")
    if axis > 1:
        check_fits(offsets[-1], size, checks, axis)
        return on_device(offsets), size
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
