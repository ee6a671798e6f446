"""Choosing rows, and elements within rows.

Each operation computes the new offsets, and then which old slot each new slot is copied from.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int32, Shaped

from .. import _kernels as kernels
from .._core import layout
from .._core.alignment import aligned_values
from .._core.arguments import as_integers, as_numbers
from .._core.base import INT32_MAX, NO_ROW, Ragged, build, is_ragged, offsets_of, same_rows
from .._core.checks import Checks, numpy_if_concrete
from .._core.construct import Capacity
from .._core.descend import at_level
from .._core.fields import FEW_READS, copy_runs, gather, num_slots, plain_elements, values_of
from .._core.inner_rows import Repeats, concretely, move_rows, rows_from
from .._core.levels import as_sizes, depths, is_nested, shared_levels, slots_of
from .._core.offsets import to_offsets
from .._core.operation import operation
from .._core.result_size import size_result
from .._core.transfer import on_device
from .._kernels import AnyArray, Offsets, SlotTree, kept_slots
from .nested_axes import as_level


def _from_runs(r: Ragged, starts: AnyArray, lengths: AnyArray, step: int = 1) -> Ragged:
    """Row `i` is `lengths[i]` slots of `r`, from `starts[i]` on and `step` apart.

    The runs must not overlap, so that the result fits in the capacity of `r`.
    """
    offsets = on_device(to_offsets(lengths))
    return build(
        type(r), copy_runs(offsets, values_of(r), starts, layout.capacity(r), step), offsets
    )


def require_same_num_rows(r: Ragged, other: Ragged, what: str) -> None:
    if len(r) != len(other):
        raise ValueError(
            f"{what} need the same number of rows, but they have {len(r)} and {len(other)}.\n"
            "To repeat or choose rows, use take_rows."
        )


def check_rows(rows: Any, num_rows: int, checks: Checks, unless: Any = None) -> None:
    outside = (rows < -num_rows) | (rows >= num_rows)
    checks.fail_if(
        outside if unless is None else outside & ~unless,
        IndexError,
        "Row {row} is out of range for a Ragged with {num_rows} rows.\n"
        "Pass an index below {num_rows}, or a negative one to count from the end.",
        row=rows,
        num_rows=num_rows,
    )


def is_filler(rows: Shaped[AnyArray, "*shape"]) -> Bool[AnyArray, "*shape"] | None:
    """Where the rows are `NO_ROW`, or None if their dtype cannot hold it."""
    if not jnp.issubdtype(rows.dtype, jnp.integer) or jnp.iinfo(rows.dtype).max < NO_ROW:
        return None
    return rows == NO_ROW if kernels.is_traced(rows) else np.asarray(np.asarray(rows) == NO_ROW)


def _as_row_indices(rows: AnyArray, num_rows: int) -> Int32[AnyArray, " chosen"]:
    if rows.ndim != 1:
        raise ValueError(
            f"rows must have one axis, but the shape is {rows.shape}.\n"
            "Pass a list or a vector of indices, or a boolean mask."
        )
    if rows.dtype != bool:
        return as_integers(rows, "rows")
    if len(rows) != num_rows:
        raise IndexError(
            f"The mask has {len(rows)} flags for {num_rows} rows.\n"
            "Pass one flag per row. For one flag per slot, use r[r.with_values(mask)]."
        )
    if kernels.is_traced(rows):
        raise TypeError(
            "A mask of rows sets the shape of the result, so it cannot be traced.\n"
            "To empty the other rows instead, use r.filter(r.broadcast(mask))."
        )
    return np.flatnonzero(np.asarray(rows)).astype(np.int32)


@operation
def take_rows(self: Ragged, rows: Any, *, capacity: Capacity = None) -> Ragged:
    """Take the rows at the given indices. Unlike `r[rows]`, this works under `jit`.

    Args:
        rows: A vector of row indices, which may repeat and may be traced. A negative index counts
            from the end. A concrete boolean mask with one flag per row also works.
        capacity: The static number of slots in the result. It defaults to the total length of the
            chosen rows, and is required if the offsets or `rows` are traced. For nested rows, it
            may be a tuple with one size per level, outermost first. An inner level with no size
            gets its total if that is concrete, and otherwise keeps its capacity.

    Returns:
        A `Ragged` with one row per index, and the same features and dtype. An empty row stays
        empty. The index `ragged.NO_ROW`, which marks a batch's filler rows, gives an empty row too.

    Raises:
        IndexError: If any other index is out of range.
        ValueError: If `capacity` is too small.

    Example:
        >>> Ragged.from_rows([[1, 2], [], [3]]).take_rows([-1, 0, 1, 0])
        Ragged([[3], [1, 2], [], [1, 2]], dtype=int32, capacity=5)
    """
    num_rows, checks, given = len(self), Checks(), as_numbers(rows, "rows")
    capacity, *inner = as_sizes(capacity, max(depths(self)))
    if inner:
        move = functools.partial(take_rows, capacity=capacity)
        return move_rows(self, move, given, repeats=Repeats("take_rows", tuple(inner)))
    rows = _as_row_indices(given, num_rows)
    # Converting to int32 clamps a larger index to NO_ROW, so look for fillers in the original.
    check_rows(rows, num_rows, checks, unless=is_filler(given))
    xp, bounds, rows = numpy_if_concrete(self.offsets, rows)
    rows = xp.clip(xp.where(rows < 0, rows + num_rows, rows), 0, num_rows)
    starts, ends = bounds[rows], bounds[xp.minimum(rows + 1, num_rows)]
    offsets, size = size_result("take_rows", ends - starts, capacity, checks)
    values = copy_runs(offsets, values_of(self), starts, size, repeats=len(rows) > FEW_READS)
    return checks.guard(build(type(self), values, offsets))


def slice_rows(r: Ragged, rows: slice) -> Ragged:
    """`r[a:b:step]`, with static bounds."""
    if range(len(r))[rows] == range(len(r)):
        return r
    if is_nested(r):
        return move_rows(r, lambda slots: slice_rows(slots, rows))
    xp, bounds = numpy_if_concrete(r.offsets)
    return _from_runs(r, bounds[:-1][rows], xp.diff(bounds)[rows])


def slice_each_row(r: Ragged, start: Any, stop: Any, step: int) -> Ragged:
    """`r[:, start:stop:step]`. Each bound is None, one int32, or one int32 per row."""
    if start is None and stop is None and abs(step) == 1:
        return r if step == 1 else flip(r)
    if is_nested(r):
        return move_rows(r, functools.partial(slice_each_row, step=step), start, stop)
    defaults = (-INT32_MAX - 1, INT32_MAX)[:: 1 if step > 0 else -1]
    ends = [default if i is None else i for i, default in zip((start, stop), defaults, strict=True)]
    ends = [i if kernels.is_traced(i) else np.asarray(i, np.int32) for i in ends]
    xp, bounds, start, stop = numpy_if_concrete(r.offsets, *ends)
    lengths, lowest = xp.diff(bounds), -int(step < 0)
    start, stop = (
        xp.clip(xp.where(i < 0, i + lengths, i), lowest, lengths + lowest) for i in (start, stop)
    )
    span = stop - start if step > 0 else start - stop
    return _from_runs(r, bounds[:-1] + start, xp.maximum((span - 1) // abs(step) + 1, 0), step)


@jax.jit
def _flip(offsets: Offsets, values: SlotTree) -> SlotTree:
    offsets = lax.optimization_barrier(offsets)
    return copy_runs(offsets, values, offsets[1:] - 1, num_slots(values), step=-1)


@operation
def flip(self: Ragged, axis: int = 1) -> Ragged:
    """Reverse the order of the elements in each row.

    Args:
        axis: The ragged axis to reverse. On nested rows, 1 reverses the order of the inner rows in
            each row, and 2 reverses the elements of each inner row.

    Returns:
        A `Ragged` with the same shape, capacity and dtype. An empty row stays empty.

    Example:
        >>> Ragged.from_rows([[1, 2, 3], [], [4, 5]]).flip().to_list()
        [[3, 2, 1], [], [5, 4]]
    """
    if (level := as_level(self, axis, "flip")) > 1:
        return at_level(self, level, flip)
    if is_nested(self):
        return move_rows(self, flip)
    return same_rows(self, _flip(offsets_of(self), values_of(self)))


@jax.jit
def compact(
    offsets: Offsets, values: SlotTree, keep: Bool[Array, " capacity"]
) -> tuple[SlotTree, Offsets]:
    """The kept elements, moved to the front of the slots, and their new offsets."""
    sources, kept = kept_slots(offsets, keep)
    return gather(kept, values, sources), kept


@operation
def filter(self: Ragged, keep: Ragged) -> Ragged:
    """Keep the elements where `keep` is true, and drop the others. `r[keep]` does the same.

    Args:
        keep: A boolean `Ragged` with the same rows and no feature axes, such as `r > 0`. On nested
            rows, it filters at its own innermost level. So with fewer levels than the data, it
            drops whole inner rows.

    Returns:
        A `Ragged` with the same number of rows, capacity, features and dtype. No row is dropped:
        an empty row stays, and a row that loses all its elements becomes empty.

    Example:
        >>> r = Ragged.from_rows([[1, 5, 7], [2], [], [9]])
        >>> r.filter(r > 4)
        Ragged([[5, 7], [], [], [9]], dtype=int32, capacity=5)
    """
    offsets, checks = offsets_of(self, nested_ok=True), Checks()
    if not is_ragged(keep) or plain_elements(keep, "keep").dtype != bool:
        found = f"dtype {keep.dtype}" if is_ragged(keep) else f"type {type(keep).__name__}"
        raise TypeError(
            f"keep must be a boolean Ragged, but it has {found}.\n"
            "Pass a comparison such as r > 0, or r.with_values(mask). To choose rows, use r[rows]."
        )
    if keep.ndim != 1 + (level := len(shared_levels(keep))):
        raise ValueError(
            f"keep needs one flag per element, but its shape is {keep.shape}.\n"
            "Combine the features with keep.all(axis=-1) or keep.any(axis=-1)."
        )
    if level > 1:
        return at_level(self, level, filter, keep)
    if is_nested(self):
        with concretely(offsets, keep):
            flags = aligned_values(self, keep, checks, nested_ok=True)
            sources = build(type(self), *kept_slots(offsets, flags))
        return checks.guard(rows_from(slots_of(self), sources))
    flags = values_of(keep)
    values, kept = compact(offsets, values_of(self), aligned_values(self, keep, checks))
    if kernels.is_traced(kept) and not kernels.is_traced(keep.offsets, flags):
        # jit has closed over the mask. Counting on the host keeps the new offsets concrete too.
        counts = to_offsets(np.asarray(flags, np.int32))
        kept = on_device(counts[np.asarray(keep.offsets)])
    return checks.guard(build(type(self), values, kept))
