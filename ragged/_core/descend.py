"""Running an operation that knows one ragged axis on nested rows.

There are two ways: descend to an inner level (`map_inner`, `at_level`), or join several levels into
one (`joined_below`, `on_joined_rows`).
"""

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
from .alignment import NUMBERING, aligned_values, current_axis
from .base import Ragged, build, is_ragged, offsets_of, parts_of, same_rows
from .checks import Checks, numpy_if_concrete
from .copies import original
from .levels import emptied_after, is_nested, shared_levels, slots_of
from .transfer import on_device


@contextlib.contextmanager
def _on_inner_rows() -> Iterator[None]:
    """Within this block, error messages speak of the next axis down."""
    token = current_axis.set(current_axis.get() + 1)
    try:
        yield
    except (ValueError, IndexError) as error:
        said = "".join([str(error), *getattr(error, "__notes__", ())])
        if re.search(r"row \d", said) and NUMBERING not in said:
            error.add_note(f"This is about axis {current_axis.get()}. {NUMBERING}")
        raise
    finally:
        current_axis.reset(token)


def _require_inner_rows(values: PyTree) -> None:
    if not all(map(is_ragged, parts_of(values))):
        raise ValueError(
            "The operation reaches a ragged axis that this Ragged, or one of its fields, does not "
            "have.\nIn a record, take a nested field with r['name'], or cut it in place with "
            "r.with_fields(name=r['name'][keep]). To get one value per inner "
            "row from a mask or a key, reduce it, as with keep.any(axis=2)."
        )


def _with_empty_padding(outer: Ragged, ours: Ragged, others: list[Any]) -> list[Any]:
    """`[ours, *others]`, where each inner row that lies in the padding of `outer` is emptied.

    Rebuilding a pytree can leave elements in those rows. When the operands' rows are compared,
    those elements must not count as a difference.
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
    return aligned_values(r, other, checks, nested_ok=True) if is_ragged(other) else other


def map_inner(r: Ragged, f: Callable[..., Any], *operands: Any) -> Ragged:
    """`r` with each inner `Ragged` replaced by `f(inner, *operands)`.

    An operand that is a `Ragged` must have the outermost rows of `r`, and `f` gets its values. If
    those are a record with the same fields as `r`, `f` gets only the field that matches `inner`.
    """
    values, checks = slots_of(r), Checks()
    _require_inner_rows(values)
    others = [aligned_slots(r, x, checks) for x in operands]
    parts, structure = jax.tree.flatten(values, is_leaf=is_ragged)

    def on_part(i: int) -> Any:
        own = [parts_of(x)[i] if paired else x for x, paired in zip(others, alike, strict=True)]
        return f(*_with_empty_padding(r, parts[i], own))

    alike = [jax.tree.structure(x, is_leaf=is_ragged) == structure for x in others]
    with _on_inner_rows():
        return checks.guard_rows(r, structure.unflatten(map(on_part, range(len(parts)))))


def at_level(r: Ragged, level: int, f: Callable[..., Any], *operands: Any) -> Any:
    """Calls `f` on the `Ragged` whose ragged axis is `level`, and puts the result back into `r`."""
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
    """The values of `other` at `level`. Down to that level, it must have the rows of `r`."""
    values = aligned_slots(r, other, checks)
    if level == 1:
        return values
    inner, theirs = _with_empty_padding(r, r.values, [values])
    with _on_inner_rows():
        return aligned_level(inner, theirs, level - 1, checks)


def joined_below(r: Ragged, level: int) -> Ragged:
    """Joins all the levels below `level` into one, which gives a `Ragged` with one ragged axis.

    It has one row per slot of `level`. With level 0, it has one row per row of `r`.
    """
    offsets_of(r, nested_ok=True)
    levels = shared_levels(r)
    offsets = levels[0].offsets
    for inner in levels[1 : level + 1]:
        offsets = emptied_after(inner.offsets, offsets)
    for inner in levels[level + 1 :]:
        offsets = joined_offsets(offsets, inner.offsets)
    return build(type(r), levels[-1].values, offsets)


def spread(r: Ragged, x: AnyArray, start: int, stop: int) -> Any:
    """Repeats `x`, which has one value per slot of level `start`, over the slots of level `stop`.

    With a `start` of 0, `x` has one value per row.
    """
    if start == stop:
        return x
    first, *rest = levels = shared_levels(r)[start:stop]
    offsets = first.offsets
    for inner in rest:
        offsets = joined_offsets(offsets, inner.offsets)
    return layout.over_slots(offsets, x, layout.capacity(levels[-1]))


def per_inner_row(r: Ragged, x: AnyArray) -> Any:
    """Repeats each row's integer over its inner rows. A scalar stays as it is."""
    return x if x.ndim == 0 else layout.repeat_per_row(r.offsets, x, layout.capacity(r))


def with_elements(r: Ragged, values: PyTree, checks: Checks) -> Ragged:
    """`r` with `values` in place of the values of its innermost level."""
    for level in shared_levels(r)[:0:-1]:
        values = same_rows(level, values)
    return checks.guard_rows(r, values)


def outer_levels(r: Ragged, level: int) -> Ragged:
    """The outer `level` levels of `r`, as a `Ragged` of booleans that is True at every element."""
    levels = shared_levels(r)[:level]
    out: Any = layout.valid(levels[-1])
    for outer in reversed(levels):
        out = same_rows(outer, out)
    return out


def innermost(r: Ragged, what: str) -> Ragged:
    """The innermost level of `r`. Raises if that is a record with a nested field."""
    offsets_of(r, nested_ok=True)
    if is_nested(last := shared_levels(r)[-1]):
        raise TypeError(
            f"{what} takes whole elements, but the fields of this record have inner rows of their "
            "own.\nTake a field with r['name'], or several with r[['a', 'b']]. To join nested "
            "fields that have the same inner rows, use ragged.zip."
        )
    return last


def count_levels(r: Ragged, what: str) -> int:
    """The number of levels. Like `innermost`, it raises for a record with a nested field."""
    innermost(r, what)
    return len(shared_levels(r))


def on_joined_rows(r: Ragged, f: Callable[[Ragged], Ragged]) -> Ragged:
    """Joins all levels of `r` into one, calls `f` on that, and splits the result into them again.

    `f` must keep the lengths of the rows.
    """
    return with_elements(r, f(joined_below(r, 0)).values, Checks())
