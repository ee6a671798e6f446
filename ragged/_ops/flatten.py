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
    """The elements of all rows end to end, without the padding. Needs concrete offsets.

    Args:
        axis: For nested rows. 1 removes the outermost level, and so gives the inner rows as a
            `Ragged`, with their own capacity. 2 joins the inner rows of each row. That and deeper
            axes copy no element, and work under `jit`. `None` removes every level.

    >>> Ragged.from_rows([[1, 2], [3]], capacity=8).flatten()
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
