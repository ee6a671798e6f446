"""Applying an operation of one level to an inner level, or to all the levels as one."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from .. import _kernels as kernels
from .._kernels import AnyArray, Offsets
from . import layout
from .arguments import on_device
from .base import Ragged, build, is_ragged, offsets_of, parts_of, same_rows
from .checks import Checks, numpy_if_concrete
from .copies import original
from .levels import emptied_after, is_nested, shared_levels, slots_of


@contextlib.contextmanager
def on_inner_rows() -> Iterator[None]:
    """Goes one axis down, as far as error messages are concerned."""
    token = layout.current_axis.set(layout.current_axis.get() + 1)
    try:
        yield
    except (ValueError, IndexError) as error:
        said = "".join([str(error), *getattr(error, "__notes__", ())])
        if re.search(r"row \d", said) and layout.NUMBERING not in said:
            error.add_note(f"This is about axis {layout.current_axis.get()}. {layout.NUMBERING}")
        raise
    finally:
        layout.current_axis.reset(token)


def _require_inner_rows(values: PyTree) -> None:
    if not all(map(is_ragged, parts_of(values))):
        raise ValueError(
            "The operation reaches a ragged axis that this Ragged, or one of its fields, does not "
            "have.\nOf a record, take a nested field with r['name'], or cut it in place with "
            "r.with_fields(name=r['name'][keep]). To get one value per inner "
            "row from a mask or a key, reduce it, as with keep.any(axis=2)."
        )


def _comparable(outer: Ragged, ours: Ragged, others: list[Any]) -> list[Any]:
    """`ours` and `others`, which are its slots. Rebuilding a pytree can leave elements in the
    padding, and those must not count as a difference.
    """
    parts = [ours, *others]
    if len({id(original(x.offsets)) for x in parts if is_ragged(x)}) == 1:
        return parts
    return [
        build(type(x), x.values, emptied_after(x.offsets, outer.offsets)) if is_ragged(x) else x
        for x in parts
    ]


def aligned_slots(r: Ragged, other: Any, checks: Checks) -> Any:
    """The values of a `Ragged` that has the outermost rows of `r`. Anything else stays as it is."""
    return layout.aligned_values(r, other, checks, nested_ok=True) if is_ragged(other) else other


def map_inner(r: Ragged, f: Callable[..., Any], *operands: Any) -> Ragged:
    """`r` with `f(inner, *operands)` in place of each inner `Ragged`, in order.

    An operand that is a `Ragged` must have the outermost rows of `r`, and `f` gets its values.
    Of a record with the same fields, it gets the matching one.
    """
    values, checks = slots_of(r), Checks()
    _require_inner_rows(values)
    others = [aligned_slots(r, x, checks) for x in operands]
    parts, structure = jax.tree.flatten(values, is_leaf=is_ragged)

    def on_part(i: int) -> Any:
        own = [parts_of(x)[i] if paired else x for x, paired in zip(others, alike, strict=True)]
        return f(*_comparable(r, parts[i], own))

    alike = [jax.tree.structure(x, is_leaf=is_ragged) == structure for x in others]
    with on_inner_rows():
        return checks.guard_rows(r, structure.unflatten(map(on_part, range(len(parts)))))


def at_level(r: Ragged, level: int, f: Callable[..., Any], *operands: Any) -> Any:
    """As `map_inner`, for the rows whose ragged axis is `level`."""
    if level == 1:
        return f(r, *operands)
    return map_inner(r, lambda inner, *rest: at_level(inner, level - 1, f, *rest), *operands)


@jax.jit
def _look_up(bounds: Offsets, places: Any) -> Any:
    # Plain JAX, so that nothing is computed if only the last entry is used.
    bounds, places = jax.lax.optimization_barrier((bounds, places))
    return kernels.take(kernels.mapped_like(bounds, places), places)


def joined_offsets(outer: AnyArray, inner: AnyArray) -> Any:
    """The offsets of outer rows whose inner rows are joined."""
    if kernels.is_traced(outer, inner):
        return _look_up(inner, outer)
    _, outer, inner = numpy_if_concrete(outer, inner)
    return on_device(np.asarray(inner[outer]))


def aligned_level(r: Ragged, other: Ragged, level: int, checks: Checks) -> Any:
    """The slots of `other` at `level`. Down to there, it must have the rows of `r`."""
    values = aligned_slots(r, other, checks)
    if level == 1:
        return values
    inner, theirs = _comparable(r, r.values, [values])
    with on_inner_rows():
        return aligned_level(inner, theirs, level - 1, checks)


def joined_below(r: Ragged, level: int) -> Ragged:
    """One row per slot of `level`, or per row of `r` for level 0, that holds all below it."""
    offsets_of(r, nested_ok=True)
    levels = shared_levels(r)
    offsets = levels[0].offsets
    for inner in levels[1 : level + 1]:
        offsets = emptied_after(inner.offsets, offsets)
    for inner in levels[level + 1 :]:
        offsets = joined_offsets(offsets, inner.offsets)
    return build(type(r), levels[-1].values, offsets)


def spread(r: Ragged, x: AnyArray, start: int, stop: int) -> Any:
    """From one value per slot of level `start`, or per row for 0, to one per slot of `stop`."""
    if start == stop:
        return x
    first, *rest = levels = shared_levels(r)[start:stop]
    offsets = first.offsets
    for inner in rest:
        offsets = joined_offsets(offsets, inner.offsets)
    return layout.over_slots(offsets, x, layout.capacity(levels[-1]))


def per_inner_row(r: Ragged, x: AnyArray) -> Any:
    """One integer per inner row, from one per row. A single one stays as it is."""
    return x if x.ndim == 0 else layout.repeat_per_row(r.offsets, x, layout.capacity(r))


def with_elements(r: Ragged, values: PyTree, checks: Checks) -> Ragged:
    """The levels of `r` around these values, which take the slots of its innermost."""
    for level in shared_levels(r)[:0:-1]:
        values = same_rows(level, values)
    return checks.guard_rows(r, values)


def outer_levels(r: Ragged, level: int) -> Ragged:
    """The levels of `r` down to this one, whose elements say whether they are real."""
    levels = shared_levels(r)[:level]
    out: Any = layout.valid(levels[-1])
    for outer in reversed(levels):
        out = same_rows(outer, out)
    return out


def innermost(r: Ragged, what: str) -> Ragged:
    """The level that holds the elements, for an operation that takes each of them whole."""
    offsets_of(r, nested_ok=True)
    if is_nested(last := shared_levels(r)[-1]):
        raise TypeError(
            f"{what} takes whole elements, but the fields of this record have inner rows of their "
            "own.\nTake a field with r['name'], or several with r[['a', 'b']]. To join nested "
            "fields that have the same inner rows, use ragged.zip."
        )
    return last


def count_levels(r: Ragged, what: str) -> int:
    """The number of levels, for an operation that takes each element whole."""
    innermost(r, what)
    return len(shared_levels(r))


def on_joined_rows(r: Ragged, f: Callable[[Ragged], Ragged]) -> Ragged:
    """`f` of each outermost row's elements, put back in the levels of `r`. `f` keeps its rows."""
    return with_elements(r, f(joined_below(r, 0)).values, Checks())
