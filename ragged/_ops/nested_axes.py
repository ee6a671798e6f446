"""What an axis means on nested rows, and how a reduction or a scan reaches it."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from .._core import layout
from .._core.base import Ragged, build, is_ragged, is_record, offsets_of, same_rows
from .._core.checks import Checks
from .._core.descend import (
    aligned_level,
    at_level,
    joined_offsets,
    map_inner,
    outer_levels,
    with_elements,
)
from .._core.fields import plain_elements
from .._core.levels import depth, depths, elements_of, is_nested, map_parts, shared_levels, slots_of
from .elementwise.operands import apply

# An operation for a Ragged that is not nested, called as `f(rows, axis, where)`.
OneLevel = Callable[[Ragged, Any, Ragged | None], Any]


def count_axes(r: Ragged) -> set[int]:
    """The different values of `ndim` among the fields."""
    return {n + x.ndim for n, x in zip(depths(r), jax.tree.leaves(elements_of(r)), strict=True)}


def from_start(r: Ragged, axis: Any) -> int:
    """One axis, counted from the start. It must be the same in every field."""
    ndims = count_axes(r)
    try:
        axis = operator.index(axis)
    except TypeError:
        raise TypeError(
            f"axis must be a static integer, or for a reduction a tuple of them, not {axis!r}."
        ) from None
    if not -min(ndims) <= axis < min(ndims):
        raise ValueError(
            f"axis={axis} is out of range for a Ragged, or a field, with ndim={min(ndims)}.\n"
            "Pass one of its axes. For a record, first take a field with r['name']."
        )
    if axis < 0 and len(ndims) > 1:
        raise ValueError(
            f"axis={axis} means different axes in the fields of this record, whose ndim differs."
            "\nPass a positive axis."
        )
    return axis % min(ndims)


def as_level(r: Ragged, axis: Any, name: str) -> int:
    """`axis`, counted from the start. It must be a ragged axis that all the fields have."""
    if type(axis) is int and axis == 1:
        offsets_of(r, nested_ok=True)
        return 1
    level, levels = from_start(r, axis), min(depths(r))
    if not 1 <= level <= levels:
        found = "only axis 1 is" if levels == 1 else f"axes 1 to {levels} are"
        raise ValueError(
            f"{name} works along a ragged axis, but it got axis={axis}, and {found} ragged in "
            "every field.\nPass one of those. For a record, first take a nested field with "
            "r['name']."
        )
    return level


def join_inner(r: Ragged) -> Ragged:
    """`r` with the inner rows of each row joined end to end, which removes one level."""
    if not is_ragged(inner := slots_of(r)):
        raise TypeError(
            "The fields of this record have inner rows of their own, which cannot be joined as "
            "one.\nTake a field with r['name'] first."
        )
    return build(type(r), slots_of(inner), joined_offsets(r.offsets, inner.offsets))


def _where_at_depth(r: Ragged, where: Any) -> Any:
    """`where`, broadcast like an operand if it has fewer levels than `r`."""
    if not is_ragged(where) or plain_elements(where, "where=").dtype != bool:
        return where  # The operation refuses it, and says why.
    levels = shared_levels(r)
    if len(shared_levels(where)) >= len(levels):
        return where
    shape = (layout.capacity(levels[-1]), *[1] * (where.ndim - len(levels) - 1))
    return apply(jnp.logical_and, with_elements(r, jnp.ones(shape, bool), Checks()), where)


def _require_ragged_where(where: Any) -> None:
    if where is not None and not is_ragged(where):
        raise TypeError(
            "where= must be a boolean Ragged with the same ragged axes as the nested one.\n"
            "Pass a comparison such as r > 0."
        )


def scan_innermost(r: Ragged, axis: Any, where: Ragged | None, f: OneLevel) -> Ragged:
    """Runs the scan `f` on the innermost rows of `r`, which `axis` must name."""
    levels = depth(r, "A scan")
    if from_start(r, axis) != levels:
        raise ValueError(
            f"On nested rows this operation runs along the innermost ragged axis, but it got "
            f"axis={axis}.\nPass axis={levels}. To run through all the elements of each row, first "
            "join the inner rows with r.flatten(axis=2)."
        )
    _require_ragged_where(where)
    return at_level(r, levels, lambda rows, flags: f(rows, 1, flags), _where_at_depth(r, where))


def normalise_nested_axes(r: Ragged, axis: Any) -> tuple[int, ...] | None:
    """The axes of a reduction, counted from the start and in order.

    The ragged ones must be consecutive and include the innermost, as `(1, 2)` does for two levels.
    """
    levels = depth(r, "A reduction")
    if axis is None:
        return None
    axes = sorted(from_start(r, x) for x in (axis if isinstance(axis, tuple) else (axis,)))
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis={axis} names an axis twice.\nName each one once.")
    outer = [x for x in axes if x <= levels]
    if outer and outer != list(range(outer[0], levels + 1)):
        raise ValueError(
            f"axis={axis} would combine inner rows, but their elements do not line up.\n"
            f"Use axis={levels} for one result per innermost row, "
            f"axis={tuple(range(1, levels + 1))} for one per row, or axis=None for one in all."
        )
    return tuple(axes)


def _reduce(
    r: Ragged, axes: tuple[int, ...] | None, where: Any, keepdims: bool, f: OneLevel
) -> Any:
    """Removes one level per call: it descends if axis 1 stays, and else joins axes 1 and 2."""
    if not is_nested(r):
        return f(r, axes, where)
    # The same axes, numbered for a Ragged with one level fewer.
    below = axes and tuple(x - (x > 1) for x in axes if x != 2 or 1 not in axes)
    if axes is not None and 1 not in axes:
        return map_inner(r, lambda inner, flags: _reduce(inner, below, flags, keepdims, f), where)
    checks = Checks()

    def on_part(inner: Ragged) -> Any:
        rows = build(type(r), inner, r.offsets)
        flat, flags = join_inner(rows), None
        if where is not None:
            flags = same_rows(flat, aligned_level(rows, where, 2, checks))
        out = _reduce(flat, below, flags, keepdims, f)
        return jax.tree.map(lambda x: jnp.expand_dims(x, 1), out) if keepdims else out

    return checks.guard(map_parts(on_part, slots_of(r)))


def reduce_levels(
    r: Ragged, axes: tuple[int, ...] | None, where: Ragged | None, keepdims: bool, f: OneLevel
) -> Any:
    """A reduction of nested rows. `f` is called on the innermost rows of each field, in order."""
    _require_ragged_where(where)
    return _reduce(r, axes, _where_at_depth(r, where), keepdims, f)


def require_shared(fill: Any, features: int) -> None:
    """Refuses a fill with more axes than the features.

    Its first axis would line up with the inner rows of all the outer rows, padding included, and
    a user does not see that numbering.
    """
    if fill is not None and fill.ndim > features:
        raise ValueError(
            f"Along this axis, all rows share one fill or initial value, but it has shape "
            f"{fill.shape}.\nPass a scalar or one value per feature. For a value per row, choose "
            "it afterwards with ragged.where."
        )


def what_to_count(r: Ragged, axis: Any) -> tuple[Ragged, Any]:
    """The `Ragged` that `count` reduces, and the axes.

    A record or an inner row must count as one, so each is replaced by a single boolean.
    """
    levels, records = len(shared_levels(r)), is_record(elements_of(r))
    counted = outer_levels(r, levels) if records else r
    if axis is None or not (records or is_nested(r)):
        return counted, axis
    axes = tuple(from_start(r, x) for x in (axis if isinstance(axis, tuple) else (axis,)))
    last = max(axes, default=0)
    if records and last > levels:
        raise ValueError(
            f"count takes each element of a record whole, but axis={axis} lies inside its fields."
            f"\nPass axis={levels}, or first take a field with r['name']."
        )
    counted = outer_levels(r, last) if 0 < last < levels else counted
    return counted, axes if isinstance(axis, tuple) else axes[0]
