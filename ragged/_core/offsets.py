"""Making and checking offsets. Concrete ones are NumPy arrays here, and stay concrete."""

from typing import Any

import numpy as np
from jaxtyping import Int, Int32

from .._kernels import AnyArray, Offsets, is_traced, lengths_to_offsets
from .base import Ragged, offsets_of
from .checks import Checks, numpy_if_concrete
from .transfer import on_device

AnyOffsets = Int32[AnyArray, " boundaries"]
IF_TRACED = "Call it outside jit, or use r.to_padded(width), or r.values with r.valid."


def to_offsets(lengths: Int[AnyArray, " rows"]) -> Any:
    """The offsets of lengths that are known to be valid."""
    xp, lengths = numpy_if_concrete(lengths)
    if xp is np:
        return np.concatenate([np.zeros(1, "int32"), np.cumsum(lengths, dtype="int32")])
    return lengths_to_offsets(lengths)


def checked_offsets(lengths: Int32[AnyArray, " rows"], checks: Checks) -> AnyOffsets:
    """The offsets of lengths that came from a user."""
    checks.fail_if(
        lengths < 0,
        ValueError,
        "lengths must not be negative, but row {index} has length {length}.\n"
        "Use 0 for an empty row.",
        length=lengths,
    )
    offsets = to_offsets(lengths)
    # Each length is below 2**31, so the first sum to wrap is negative.
    checks.fail_if(
        offsets[1:] < 0,
        OverflowError,
        "lengths overflow int32: by row {index} they add up to 2**31 or more.\n"
        "Split the data into batches.",
    )
    return offsets


def one_shorter(offsets: AnyOffsets) -> Offsets:
    """The offsets of rows that have each lost one element, unless they were empty."""
    xp, offsets = numpy_if_concrete(offsets)
    return on_device(to_offsets(xp.maximum(xp.diff(offsets) - 1, 0)))


def check_order(offsets: AnyOffsets, checks: Checks) -> None:
    if len(offsets) == 0:
        raise ValueError("offsets is empty, but needs num_rows + 1 entries. For no rows, pass [0].")
    checks.fail_if(
        offsets[0] != 0,
        ValueError,
        "offsets must start at 0, but they start at {start}.\n"
        "If they are lengths, use Ragged.from_lengths. If they index a larger buffer, pass "
        "values[{start}:{end}] and offsets - {start}.",
        start=offsets[0],
        end=offsets[-1],
    )
    checks.fail_if(
        offsets[1:] < offsets[:-1],
        ValueError,
        "offsets must never fall, but row {index} runs from {start} to {end}.\n"
        "If they are lengths, use Ragged.from_lengths.",
        start=offsets[:-1],
        end=offsets[1:],
    )


def check_fits(total: Any, capacity: int, checks: Checks, axis: int = 1) -> None:
    """Fails if `total` elements do not fit in `capacity`. The error names `axis` if it is inner."""
    outermost = (
        "The rows hold {total} elements, but the capacity is {capacity}.\n"
        "Pass capacity={total} or more."
    )
    inner = (
        "The rows of axis {axis} hold {total} elements, but their capacity is {capacity}.\n"
        "Pass capacity= as a tuple, outermost first, with {total} or more for axis {axis}. If the "
        "call takes no capacity, first make room with r.with_capacity(({outer}{total}))."
    )
    checks.fail_if(
        total > capacity,
        ValueError,
        outermost if axis == 1 else inner,
        axis=axis,
        outer="None, " * (axis - 1),
        total=total,
        capacity=capacity,
    )


def check_longest(offsets: AnyOffsets, max_length: int, checks: Checks, note: str = "") -> None:
    xp, offsets = numpy_if_concrete(offsets)
    checks.fail_if(
        (longest := xp.max(xp.diff(offsets), initial=0)) > max_length,
        ValueError,
        "The longest row has {longest} elements, but max_length is {max_length}.\n"
        "Pass max_length={longest} or more." + note,
        longest=longest,
        max_length=max_length,
    )


def check_count(total: Any, size: int, exact: bool, claim: str, checks: Checks) -> None:
    """Fails if the rows hold more than `size` elements, or fewer if `exact` is set.

    `claim` starts the message, and says where `total` came from, as in "lengths add up to".
    """
    problem = claim + " {total}, but there are {size} values.\n"
    checks.fail_if(
        total > size,
        ValueError,
        problem + "Pass the {missing} missing values, or shorten the rows.",
        total=total,
        size=size,
        missing=total - size,
    )
    if exact:
        checks.fail_if(
            total < size,
            ValueError,
            problem + "If the last {spare} are padding, pass capacity={size}.",
            total=total,
            size=size,
            spare=size - total,
        )


def host_offsets(r: Ragged, what: str, advice: str = IF_TRACED) -> Int32[np.ndarray, " boundaries"]:
    """The outermost offsets in NumPy. `what` names the operation, in the error for traced ones."""
    offsets = offsets_of(r, nested_ok=True)
    if is_traced(offsets):
        raise TypeError(
            f"{what} needs concrete offsets, because they set the shape of its result, but these "
            f"are traced.\n{advice}"
        )
    return np.asarray(offsets)
