"""Joining the rows of several `Ragged`."""

import itertools
from collections.abc import Iterable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from .._core import layout
from .._core.alignment import current_axis
from .._core.arguments import as_array, as_numbers, as_size, for_each_field, is_array_data
from .._core.base import Ragged, build, is_ragged, same_rows
from .._core.checks import numpy_if_concrete
from .._core.convert import convert
from .._core.descend import map_inner
from .._core.fields import copy_runs, fields_of, map_fields, record_like, values_of
from .._core.inner_rows import concretely, rows_from, slot_numbers
from .._core.join import common_dtype, concatenate, require_alike, require_one_form, sharded_alike
from .._core.levels import depths, empty_padding_of, is_nested, map_each_array, map_parts, slots_of
from .._core.offsets import to_offsets
from .._core.operation import operation
from .._core.transfer import on_device
from .._kernels import AnyArray, is_static, masked
from .nested_axes import as_level, count_axes, from_start


def _as_axis(axis: Any, r: Ragged) -> int:
    for choice in (0, 1):
        if axis == choice or all(axis == choice - 1 - x.ndim for x in fields_of(r)):
            return choice
    raise ValueError(
        f"concat takes axis=0 (append rows) or axis=1 (join row by row), but got {axis!r}. "
        "A negative axis counts from the last feature axis.\n"
        "To join features, use a.map(lambda x, y: jnp.concatenate([x, y]), b)."
    )


def _as_block(part: Any, field: Any, rows: int, name: str) -> AnyArray:
    """A scalar or an array as `[rows, k, *features]`, for joining with this field."""
    if type(part) in (bool, int, float, complex):  # It has no dtype of its own.
        dtype = common_dtype([field, type(part)], "concat")
        advice = "Pass another number, or first convert the rows with .astype."
        part = convert(as_numbers(part, name), dtype, name, advice, exact=True)
    x, features = as_array(part, name), field.shape[1:]
    if x.ndim == 0:
        return (np if isinstance(x, np.ndarray) and is_static(*features) else jnp).broadcast_to(
            x, (rows, 1, *features)
        )
    if x.ndim != 2 + len(features) or len(x) != rows or x.shape[2:] != features:
        needed = ", ".join(map(str, [rows, "k", *features]))
        count = x.shape[-1 - len(features)] if x.ndim > len(features) else 1
        raise ValueError(
            f"{name} has shape {x.shape}, but an array that adds k elements to each row needs "
            f"the shape ({needed}).\nFor one element per row, pass x[:, None]. For elements "
            f"that all rows share, pass jnp.broadcast_to(x, {(rows, count, *features)})."
        )
    return x


def _as_equal_rows(part: Any, like: Ragged, name: str) -> Ragged:
    """A scalar, an array or a record of those, as a `Ragged` whose rows all have one length."""
    rows = len(like)
    pairs = zip(for_each_field(part, values_of(like), name), fields_of(like), strict=True)
    blocks = [_as_block(x, field, rows, name) for x, field in pairs]
    width, *rest = widths = sorted({x.shape[1] for x in blocks})
    if rest:
        raise ValueError(
            f"The fields of {name} add different numbers of elements to each row: {widths}.\n"
            "Give them the same second axis. A scalar adds one element."
        )
    size = as_size(rows * width, f"The size of {name}")
    values = record_like(like, (on_device(x.reshape(size, *x.shape[2:])) for x in blocks))
    return build(type(like), values, on_device(width * np.arange(rows + 1, dtype=np.int32)))


def _as_parts(parts: Any, axis: Any) -> tuple[list[Ragged], int]:
    """Each part as a `Ragged`, and the axis as 0 or 1."""
    like = next(filter(is_ragged, parts), None) if isinstance(parts, list) else None
    if like is None:
        return require_alike(cast(Any, parts), "concat"), axis  # Always raises here.
    axis, rows = _as_axis(axis, like), []
    for i, part in enumerate(parts):
        name = f"Item {i} given to concat"
        if axis == 0 and not is_ragged(part):
            raise TypeError(
                f"{name} must be a Ragged on axis 0, but it has type {type(part).__name__}.\n"
                "To add it to each row, pass axis=1. To append rows, use Ragged.from_rows first."
            )
        rows.append(part if is_ragged(part) else _as_equal_rows(part, like, name))
    return require_alike(rows, "concat"), axis


def _join_slots(*parts: Ragged) -> Any:
    """The slots of the parts end to end, with their padding."""
    bounds = [r.offsets for r in parts]
    return map_parts(
        lambda *xs: concat(xs) if is_ragged(xs[0]) else concatenate(bounds, xs, "concat"),
        *map(slots_of, parts),
    )


def _check_inner_part(part: Any, like: Ragged, level: int, name: str) -> None:
    """Refuses a part that cannot be joined on an inner axis.

    That includes any array, which would have to line up with the slots of the level above. A user
    does not see those slots.
    """
    if not is_ragged(part):
        fits = not any(map(np.ndim, jax.tree.leaves(part, is_leaf=is_array_data)))
    else:
        fits = min(depths(part)) >= level - 1 and count_axes(part) == count_axes(like)
    if not fits:
        raise TypeError(
            f"{name} does not fit axis {level}, where a part must be a scalar, or a Ragged with as "
            "many axes as the others.\nFor one element per inner row, pass a Ragged x with the "
            f"outer rows as x[{':, ' * level}None]."
        )


def _zeros_in_padding(r: Ragged) -> Ragged:
    """For a part whose slots are joined as a plain array. Then its padding too is converted to the
    dtype of the result, and must not hold a number that the conversion refuses.
    """
    return same_rows(r, map_fields(lambda x: masked(layout.valid(r), x), r))


def _concat_nested(parts: list[Any], axis: Any) -> Ragged:
    """`concat`, where a part is nested. The first of the deepest parts sets the form."""
    deepest = max(
        range(len(parts)), key=lambda i: min(depths(parts[i])) if is_nested(parts[i]) else 0
    )
    like, others = parts[deepest], parts[:deepest] + parts[deepest + 1 :]
    level = 0 if from_start(like, axis) == 0 else as_level(like, axis, "concat")

    def join(inner: Ragged, *rest: Any) -> Ragged:
        return concat([*rest[:deepest], inner, *rest[deepest:]], level - 1)

    if level > 1:
        for i, part in enumerate(parts):
            _check_inner_part(part, like, level, f"Item {i} given to concat")
        rows = {i: x for i, x in enumerate(parts) if is_ragged(x) and min(depths(x)) >= level}
        require_one_form(rows, "concat")
        others = [
            map_each_array(_zeros_in_padding, x) if is_ragged(x) and min(depths(x)) < level else x
            for x in others
        ]
        # A scalar is also added to the inner rows that lie in the padding, which must stay empty.
        return empty_padding_of(map_inner(like, join, *others))
    for i, part in enumerate(parts):
        if not is_ragged(part) or max(depths(part)) != max(depths(like)):
            above = current_axis.get() - 1
            raise TypeError(
                f"On axis {above + level}, each part must have as many ragged axes as item "
                f"{deepest} given to concat, but item {i} does not.\nTo add elements to the "
                f"innermost rows, pass axis={above + min(depths(like))}."
            )
    parts = require_alike(parts, "concat")
    starts = itertools.accumulate(map(layout.capacity, parts), initial=0)
    with concretely([r.offsets for r in parts]):
        sources = concat([slot_numbers(*x) for x in zip(parts, starts, strict=False)], level)
    return rows_from(_join_slots(*parts), sources)


@operation
def concat(parts: Iterable[Any], axis: int = 0) -> Ragged:
    """Join several `Ragged`s, by appending their rows or by joining them row by row.

    Dtypes are promoted as in `jnp.concatenate`, except that an integer that would wrap or round
    raises an error.

    Args:
        parts: The `Ragged`s to join. They must have the same fields and feature shapes. On axis 1,
            a part may also be a scalar, which adds one element to each row, or an array of shape
            `[num_rows, k, *features]`, which adds `k`. If the other parts are records, it may be
            a record of scalars or of such arrays.
        axis: 0 puts the rows of each part after those of the part before. 1 joins row `i` of all
            the parts into one row. Nested rows can be joined on any ragged axis. A negative axis
            counts back from the last feature axis.

    Returns:
        A `Ragged` whose capacity is the sum of the parts' capacities. On axis 0, an empty row stays
        as an empty row. On axis 1, it adds nothing to the joined row.

    Raises:
        ValueError: If `axis` is 1 and the parts have different numbers of rows.

    Example:
        >>> a, b = Ragged.from_rows([[1, 2], []]), Ragged.from_rows([[3], [4]])
        >>> ragged.concat([a, b]).to_list()
        [[1, 2], [], [3], [4]]
        >>> ragged.concat([a, b], axis=1).to_list()
        [[1, 2, 3], [4]]
        >>> ragged.concat([101, a, 102], axis=1).to_list()
        [[101, 1, 2, 102], [101, 102]]
    """
    parts = parts if is_ragged(parts) else list(parts)
    if isinstance(parts, list) and any(map(is_nested, parts)):
        return _concat_nested(parts, axis)
    parts, axis = _as_parts(parts, axis)
    counts = [layout.num_rows(r) for r in parts]
    if axis == 1 and len(set(counts)) > 1:
        raise ValueError(
            f"concat with axis=1 needs the same number of rows throughout, but got {counts}.\n"
            "To append rows, pass axis=0."
        )
    capacity = as_size(sum(map(layout.capacity, parts)), "The summed capacity")

    # With the parts' buffers end to end, each row of each part is one run of slots. Both axes copy
    # the same runs: axis 0 takes them part by part, and axis 1 row by row.
    xp, *all_offsets = numpy_if_concrete(*(r.offsets for r in parts))
    all_offsets, starts, base = sharded_alike(all_offsets), [], 0
    for r, offsets in zip(parts, all_offsets, strict=True):
        starts.append(offsets[:-1] + base)
        base += layout.capacity(r)

    def in_order(runs: list[Any]) -> Any:
        return xp.concatenate(runs) if axis == 0 else xp.stack(runs, axis=1).ravel()

    runs = to_offsets(in_order([xp.diff(offsets) for offsets in all_offsets]))
    offsets = on_device(runs if axis == 0 else runs[:: len(parts)].copy())
    joined = _join_slots(*parts)
    return build(type(parts[0]), copy_runs(runs, joined, in_order(starts), capacity), offsets)
