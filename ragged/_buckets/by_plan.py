"""Running a function on every padded row, by the buckets of a plan.

A place that has no row to work on repeats a real row, on which the function is known to be
defined. With a constant there, the function's parameters could get a gradient of 0 * NaN. The
repeat passes no gradient back to the real row.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, PyTree

from .._core.checks import numpy_if_concrete
from .._core.fields import copy_runs, num_slots
from .._kernels import (
    Offsets,
    branch,
    is_traced,
    stop_gradient_unless,
    take,
    take_tree,
    zeros_like_result,
)
from .padding import RowVector, join_places, pad_rows, rows_by_bucket, sort_rows
from .plan import BucketPlan, buckets_of


class RowData(NamedTuple):
    """A function's operands or results, split by whether they have a value per slot or per row."""

    per_slot: PyTree[Array]
    per_row: PyTree[Array]


# Takes one bucket and its mask. In both the bucket and the result, the `per_slot` arrays are
# `[count, width, ...]` and the `per_row` arrays are `[count, ...]`.
BucketFunction = Callable[[RowData, Bool[Array, "count width"]], RowData]


def _trim(plan: BucketPlan, rows: int) -> BucketPlan:
    """The plan with only `rows` places. Wide places fill first, so it drops the narrowest."""
    kept = []
    for width, count in reversed(buckets_of(plan)):
        if used := min(count, rows):
            kept.append((width, used))
            rows -= used
    return BucketPlan(*zip(*kept[::-1] or [(max(plan.widths, default=1), 0)], strict=True))


@functools.partial(jax.jit, static_argnums=(2, 3))
def _fill_buckets(
    offsets: Offsets, data: RowData, plan: BucketPlan, skip_empty: bool
) -> tuple[list[tuple[RowData, Array]], RowVector]:
    """The buckets, widest first, and the place of each row among them."""
    offsets = lax.optimization_barrier(offsets)
    sorting, buckets = sort_rows(offsets, plan.widths), []
    for rows, width in zip(rows_by_bucket(sorting.order, plan), plan.widths, strict=True):
        live = take(jnp.diff(offsets), rows) > 0
        if skip_empty:  # Empty rows sort last, so the first row is not empty unless they all are.
            rows = jnp.where(live, rows, rows[:1])
        per_slot, mask = pad_rows(offsets, data.per_slot, rows, width)
        bucket = RowData(per_slot, take_tree(data.per_row, rows))
        buckets.append((stop_gradient_unless(live, bucket) if skip_empty else bucket, mask))
    return buckets[::-1], sorting.ranks


@functools.partial(jax.jit, static_argnums=(3, 4))
def _read_results(
    offsets: Offsets, results: list[RowData], places: RowVector, plan: BucketPlan, capacity: int
) -> RowData:
    """Copies the buckets' results back into the order of the rows."""
    starts, before = jnp.zeros_like(places), 0
    for width, count in reversed(buckets_of(plan)):
        starts += width * jnp.clip(places - before, 0, count)
        before += count
    per_slot = join_places([result.per_slot for result in results], 2)
    per_row = join_places([result.per_row for result in results], 1)
    return RowData(copy_runs(offsets, per_slot, starts, capacity), take_tree(per_row, places))


def by_plan(
    function: BucketFunction, offsets: Offsets, data: RowData, plan: BucketPlan, skip_empty: bool
) -> RowData:
    """Runs `function` once per bucket, and returns its results in the order of the rows.

    With `skip_empty`, it does not run on an empty row. Such a row then needs no place, and the
    caller must mask its result.
    """
    plan = _trim(plan, len(offsets) - 1)
    buckets, places = _fill_buckets(offsets, data, plan, skip_empty)
    xp, bounds = numpy_if_concrete(offsets)
    rows_to_run = xp.count_nonzero(xp.diff(bounds)) if skip_empty else len(offsets) - 1
    results, before, skip = [], 0, functools.partial(zeros_like_result, function)
    for bucket, mask in buckets:
        if is_traced(rows_to_run) and len(mask):
            results.append(branch.skip_unless(rows_to_run > before, function, bucket, mask))
        else:
            results.append((function if len(mask) and rows_to_run > before else skip)(bucket, mask))
        before += len(mask)
    capacity = num_slots(data.per_slot)
    return _read_results(offsets, results, places, plan, capacity)
