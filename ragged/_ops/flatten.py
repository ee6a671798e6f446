"""Removing a level, by joining its rows."""

from typing import Any, Literal, overload

from .._core.base import ArrayOrRecord, Ragged, is_ragged
from .._core.descend import at_level, innermost, joined_below
from .._core.levels import map_parts, resize_slots, slots_of
from .._core.offsets import host_offsets
from .._core.operation import operation
from .nested_axes import as_level, join_inner


@overload
def flatten(self: Ragged, axis: Literal[1] | None = 1) -> ArrayOrRecord: ...
@overload
def flatten(self: Ragged, axis: int) -> Ragged: ...
@operation
def flatten(self: Ragged, axis: int | None = 1) -> Any:
    """Put the elements of all rows end to end, without the padding.

    The offsets must be concrete, because they set the size of the result. Under `jit`, use
    `filled`, which keeps the padding.

    Args:
        axis: Which level of nested rows to remove. 1 removes the outermost level, and `None`
            removes every level. 2 joins the inner rows of each row, and so on for deeper axes.
            From 2 up, no element is copied and the offsets may be traced.

    Returns:
        An array of shape `[total, *features]` with the same dtype, or a record of such arrays. An
        empty row adds nothing. If a ragged axis remains, the result is a `Ragged`: for nested rows,
        `axis=1` gives the inner rows, which keep their own capacity.

    Raises:
        TypeError: If `axis` is 1 or `None`, and the offsets are traced.

    Example:
        >>> Ragged.from_rows([[1, 2], [], [3]], capacity=8).flatten()
        Array([1, 2, 3], dtype=int32)
        >>> Ragged.from_rows([[[1, 2], [3]], [[4]]], levels=2).flatten(axis=2).to_list()
        [[1, 2, 3], [4]]
    """
    if axis is None:
        innermost(self, "flatten(axis=None)")
        return flatten(joined_below(self, 0))
    if (level := as_level(self, axis, "flatten")) > 1:
        return at_level(self, level - 1, join_inner)
    total = int(host_offsets(self, "flatten")[-1])
    return map_parts(
        lambda x: resize_slots(x, total) if is_ragged(x) else x[:total], slots_of(self)
    )
