"""Reading the `axis` and `where` arguments of reductions and scans."""

import operator
from typing import Any, Literal, TypedDict

from jaxtyping import Array, Bool

from .._core.alignment import aligned_values
from .._core.base import Ragged, is_ragged
from .._core.checks import Checks
from .._core.fields import fields_of, plain_values, values_of
from .._core.levels import is_nested

Axes = int | tuple[int, ...] | None
# For the overloads of the reductions: a row axis gives an array, and a feature axis a Ragged.
# Negative axes are in neither, since their meaning depends on the number of feature axes.
RowAxis = Literal[1] | None
FeatureAxis = Literal[2, 3, 4, 5, 6, 7, 8]
RowAxes = RowAxis | tuple[Literal[0], Literal[1]] | tuple[Literal[1], FeatureAxis]
FeatureAxes = FeatureAxis | tuple[FeatureAxis, ...]


class Options(TypedDict, total=False):
    where: Ragged | None
    keepdims: bool


class FillOptions(Options, total=False):
    fill: Any


_CHOICES = "axis=1 for one result per row, axis=None for one in all, or a feature axis"


def _from_start(axis: Any, ndim: int, expected: str) -> int:
    try:
        axis = operator.index(axis)
    except TypeError:
        raise TypeError(f"axis must be {expected}, not {axis!r}.\nUse {_CHOICES}.") from None
    if not -ndim <= axis < ndim:
        raise ValueError(
            f"axis={axis} is out of range for a Ragged with ndim={ndim}.\nUse {_CHOICES}."
        )
    return axis % ndim


def normalise_axis(axis: Any, ndim: int) -> int | None:
    """One axis, counted from the start, for an operation that cannot take several."""
    if axis is None:
        return None
    if (found := _from_start(axis, ndim, "one static integer or None")) == 0:
        raise ValueError(
            f"axis={axis} runs across the rows, but their elements do not line up.\n"
            "Use axis=1 to work along each row. To work on the elements at each position, call "
            "the method on r.by_position()."
        )
    return found


def normalise_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """The axes of a reduction, counted from the start and in order."""
    if axis is None:
        return tuple(range(ndim))
    given = axis if isinstance(axis, tuple) else (axis,)
    axes = sorted(_from_start(x, ndim, "a static integer, a tuple of them or None") for x in given)
    if len(set(axes)) < len(axes):
        raise ValueError(
            f"axis={axis} names an axis twice, for a Ragged with ndim={ndim}.\nName each one once."
        )
    if 0 in axes and 1 not in axes:
        raise ValueError(
            f"axis={axis} would combine the rows, but their elements do not line up.\n"
            "Use axis=1 for one result per row, or axis=(0, 1) for one over all elements. For one "
            "result per position, reduce r.by_position(), as in r.by_position().sum()."
        )
    return tuple(axes)


def as_where(r: Ragged, where: Ragged | None, checks: Checks) -> Bool[Array, "capacity ..."] | None:
    """The flags in `where`, in the slots of `r`. They may have features that broadcast."""
    if where is None:
        return None
    if is_nested(where):
        raise ValueError(
            "where= has more ragged axes than the operation reaches.\nName the innermost axis "
            "too, as in axis=(1, 2), or get one flag per inner row with where.any(axis=2)."
        )
    if not is_ragged(where) or plain_values(where, "where=").dtype != bool:
        found = f"dtype {where.dtype}" if is_ragged(where) else f"type {type(where).__name__}"
        raise TypeError(
            f"where= must be a boolean Ragged, but it has {found}.\n"
            "Pass a comparison such as r > 0. For one flag per slot, pass r.with_values(mask), "
            "and for one per row, r.broadcast(mask)."
        )
    flags = values_of(where).shape[1:]
    for x in fields_of(r):
        features = x.shape[1:]
        fits = len(flags) == len(features) and all(
            m in (1, n) for m, n in zip(flags, features, strict=True)
        )
        if flags and not fits:
            raise ValueError(
                f"where= has feature shape {flags}, which does not broadcast to {features}.\n"
                "Pass one flag per element, or one per feature."
            )
    return aligned_values(r, where, checks)
