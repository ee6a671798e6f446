"""The levels of a nested `Ragged`, whose values are or hold another.

The rows of an inner `Ragged` are the slots of the outer one. Level 1 is the outermost, so level
`k` is axis `k`. A *part* of the values is an array or an inner `Ragged`.

The fields of a record may differ in depth, so "how many levels" has several answers. For
`ragged.zip(a=flat, b=nested)`, `depths` gives `[1, 2]`, `depth` raises, and `shared_levels` has one
entry, because only the outer level lies above the record.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from .. import _kernels as kernels
from .arguments import as_size
from .base import Ragged, build, is_ragged, offsets_of, parts_of, same_rows
from .checks import numpy_if_concrete
from .copies import original
from .transfer import on_device

MAX_LEVELS = 32
FEWER_LEVELS = "Join some of the levels, or store a deep tree as the index of each node's parent."


def slots_of(r: Ragged) -> Any:
    """As `values_of`, for an operation that can take nested rows."""
    offsets_of(r, nested_ok=True)
    return r.values


def is_nested(r: Any) -> bool:
    """Whether this is a `Ragged` that holds another."""
    return is_ragged(r) and any(map(is_ragged, parts_of(r.values)))


def map_parts(f: Callable[..., Any], values: PyTree, *others: PyTree) -> PyTree:
    return jax.tree.map(f, values, *others, is_leaf=is_ragged)


def shared_levels(r: Ragged) -> list[Ragged]:
    """`r` and each `Ragged` directly inside it, down to the first array or record."""
    return [r, *shared_levels(r.values)] if is_ragged(r.values) else [r]


def _depths(values: PyTree) -> list[int]:
    return [1 + n for x in parts_of(values) for n in (_depths(x.values) if is_ragged(x) else [0])]


def depths(r: Ragged) -> list[int]:
    """The number of levels above each array."""
    return _depths(r.values)


def checked_depth(values: PyTree) -> int:
    """The most levels that a `Ragged` of these values would have. Raises if they are too many."""
    check_depth(levels := max(_depths(values)), "A Ragged of these values")
    return levels


def depth(r: Ragged, what: str) -> int:
    """The number of levels, for an operation that needs the same number in every field."""
    offsets_of(r, nested_ok=True)
    least, *more = found = sorted(set(depths(r)))
    if more:
        raise TypeError(
            f"{what} needs the same number of ragged axes in every field, but this record has "
            f"fields with {found}.\nTake a field with r['name'], or several with r[['a', 'b']]."
        )
    return least


def elements_of(r: Ragged) -> PyTree:
    """The innermost arrays, in the records that hold them."""
    values = slots_of(r)
    return (
        map_parts(lambda x: elements_of(x) if is_ragged(x) else x, values)
        if is_nested(r)
        else values
    )


def map_each_array(f: Callable[[Ragged], Ragged], r: Ragged) -> Ragged:
    """Calls `f` on each innermost level of `r`, as a `Ragged` that is not nested.

    `f` must keep the lengths of the rows. Its results take the place of those levels.
    """
    if not is_nested(r):
        return f(r)

    def on_part(x: Any) -> Any:
        return map_each_array(f, x) if is_ragged(x) else f(build(type(r), x, r.offsets)).values

    return same_rows(r, map_parts(on_part, slots_of(r)))


def check_depth(levels: int, name: str) -> None:
    if levels > MAX_LEVELS:
        raise ValueError(
            f"{name} has more than {MAX_LEVELS} ragged axes, which is the limit.\n{FEWER_LEVELS}"
        )


def as_sizes(sizes: Any, levels: int, name: str = "capacity") -> tuple[int | None, ...]:
    """One static size or None per level, outermost first. A single size is the outermost."""
    given = tuple(sizes) if isinstance(sizes, tuple | list) else (sizes,)
    if len(given) > levels:
        raise ValueError(
            f"{name} is {sizes}, but the number of ragged axes is {levels}.\n"
            "Pass one size per ragged axis, outermost first."
        )
    found = tuple(None if n is None else as_size(n, name) for n in given)
    return found + (None,) * (levels - len(found))


def resize_slots(part: Any, size: int) -> Any:
    """Cuts a part to this many slots, or pads it with zeros or empty rows."""
    if not is_ragged(part):
        return kernels.resize(part, size)
    if len(part.offsets) == size + 1:
        return part
    xp, offsets = numpy_if_concrete(part.offsets)
    offsets = xp.pad(offsets[: size + 1], (0, max(0, size + 1 - len(offsets))), mode="edge")
    return empty_padding_of(build(type(part), part.values, on_device(offsets)))


@jax.jit
def _cut_off(offsets: Any, count: Any) -> Any:
    """`minimum(offsets, offsets[count])`, along the last axis."""
    # It uses a masked maximum, because indexing is awkward in a stack or on an explicit mesh.
    offsets, count = jax.lax.optimization_barrier((offsets, count))
    kept = jax.lax.broadcasted_iota(jnp.int32, offsets.shape, offsets.ndim - 1) <= count
    return jnp.minimum(offsets, kernels.masked(kept, offsets).max(-1, keepdims=True))


def emptied_after(offsets: Any, outer: Any) -> Any:
    """Inner offsets, with no elements in the rows that lie in the padding of `outer`.

    Those rows come last, so their elements become the start of the inner padding.
    """
    if offsets.ndim > 1 or kernels.is_traced(offsets, outer):
        return _cut_off(offsets, kernels.hide_constant(outer)[..., -1:])
    bounds = np.asarray(offsets)
    end = bounds[min(np.asarray(outer)[-1], len(bounds) - 1)]
    return offsets if end == bounds[-1] else on_device(np.minimum(bounds, end))


def empty_padding_of(r: Ragged, like: Ragged | None = None) -> Ragged:
    """`r`, with every inner row that lies in an outer padding emptied, at every level.

    `like` is an optional `Ragged` with the outer rows of `r`, whose padding is empty already. Inner
    offsets that `r` shares with it are left alone, and so stay the same objects.
    """
    known = [x for x in parts_of(like.values) if is_ragged(x)] if like is not None else []

    def on_part(x: Any) -> Any:
        if not is_ragged(x):
            return x
        same = next((y for y in known if original(y.offsets) is original(x.offsets)), None)
        offsets = emptied_after(x.offsets, r.offsets) if same is None else x.offsets
        return empty_padding_of(build(type(x), x.values, offsets), same)

    return build(type(r), map_parts(on_part, r.values), r.offsets) if is_nested(r) else r
