"""Checks that two operands have the same rows, and lines up their elements."""

import contextvars

from jaxtyping import Array, PyTree

from .base import Ragged, offsets_of
from .checks import Checks, numpy_if_concrete
from .copies import original
from .layout import capacity, num_rows
from .levels import map_parts, resize_slots

_OPERANDS = (
    "The operands must have the same offsets, but {difference}.\n"
    "For one value per row, pass an array, such as other.sum(keepdims=True). For every pair of "
    "their elements, use ragged.cartesian(r, other), and to join their rows, "
    "ragged.concat([r, other], axis=1). To put flat values into the rows of r, use r.with_values. "
    "For differences that keep the rows, use r.diff(prepend=...)."
)
NUMBERING = "Inner rows are numbered through all the outer rows."
_INNER_OPERANDS = (
    "The operands must have the same offsets, but on axis {axis}, {difference}. "
    f"{NUMBERING}\nGive both the same cuts, or make them fields of one record before you cut."
)
# For error messages: the axis of the user's nested Ragged that the operation is now working on.
current_axis = contextvars.ContextVar("current_axis", default=1)


def aligned_values(
    r: Ragged, other: Ragged, checks: Checks, problem: str = _OPERANDS, *, nested_ok: bool = False
) -> PyTree[Array]:
    """The values of `other`, which must have the rows of `r`, at the capacity of `r`.

    `problem` is the error message, in which `{difference}` stands for how the rows differ. With
    `nested_ok` either may be nested, and only their outermost rows are compared.
    """
    ours, theirs = (original(offsets_of(x, nested_ok=nested_ok)) for x in (r, other))
    if ours is not theirs:
        if (axis := current_axis.get()) > 1:
            problem = _INNER_OPERANDS.format(axis=axis, difference="{difference}")
        if num_rows(other) != num_rows(r):
            raise ValueError(
                problem.format(
                    difference=f"one has {num_rows(r)} rows and another has {num_rows(other)}"
                )
            )
        # XLA merges repeated checks of the same two arrays.
        xp, ours, theirs = numpy_if_concrete(ours, theirs)
        checks.fail_if(
            ours[1:] != theirs[1:],
            ValueError,
            problem.format(
                difference="row {index} has length {ours} in one and {theirs} in another"
            ),
            ours=xp.diff(ours),
            theirs=xp.diff(theirs),
        )
    # A copy of the offsets may carry checks that the original lacks.
    if other.offsets is not r.offsets and other.offsets is not original(other.offsets):
        checks.inherit(other.offsets)
    size = capacity(r)
    return map_parts(lambda x: resize_slots(x, size), other.values)
