"""Rows grouped by length, and padded to their group's width."""

import functools
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int32, PyTree, Shaped

from .. import _kernels as kernels
from .._core import layout
from .._core.base import NO_ROW, Ragged, build, offsets_of
from .._core.checks import Checks
from .._core.copies import offsets_for
from .._core.fields import FEW_READS, copy_runs, values_of
from .._core.operation import operation
from .._kernels import Offsets, Slots, SlotTree, masked, out_of_range_ok, take
from .plan import BucketPlan, buckets_of, check_plan, plan_buckets

RowVector = Int32[Array, " rows"]


class RowOrder(NamedTuple):
    """Rows by the narrowest width that holds them: the widest first, and empty rows last."""

    kinds: RowVector  # 0 for the widest, up to `len(widths)` for an empty row.
    sizes: Int32[Array, " widths+1"]  # The number of rows of each kind.
    ranks: RowVector
    order: RowVector  # The row at each rank.


def sort_rows(offsets: Offsets, widths: tuple[int, ...]) -> RowOrder:
    """`widths` rise. A row that is too long counts as one of the widest."""
    lengths, floors = jnp.diff(offsets), np.array((0, *widths)[:-1], np.int32)
    kinds = jnp.sum(lengths[None] <= floors[:, None], axis=0, dtype=jnp.int32)
    # These indices are in range, but checkify fails on the vmap of any scatter.
    sizes = out_of_range_ok(lambda: jnp.zeros(len(widths) + 1, jnp.int32).at[kinds].add(1))
    rows, bits = jnp.arange(len(kinds), dtype=jnp.int32), len(kinds).bit_length()
    if bits + len(widths).bit_length() < 32:  # XLA sorts one array much faster than two.
        order = lax.sort(kinds << bits | rows, is_stable=False) & (2**bits - 1)
    else:
        order = jnp.argsort(kinds).astype(jnp.int32)
    ranks = out_of_range_ok(lambda: jnp.zeros_like(order).at[order].set(rows))
    return RowOrder(kinds, sizes, ranks, order)


def rows_by_bucket(order: RowVector, plan: BucketPlan) -> list[Int32[Array, " _"]]:
    """The rows of each bucket. The widest fills first, so a row spills only upwards."""
    unused = max(0, sum(plan.counts) - len(order))
    order = jnp.pad(order, (0, unused), constant_values=NO_ROW)
    starts = np.cumsum([0, *plan.counts[::-1]])[-2::-1]
    return [order[start : start + n] for start, n in zip(starts, plan.counts, strict=True)]


def read_rows(
    offsets: Offsets,
    values: SlotTree,
    rows: Int32[Array, "..."],
    positions: Int32[Array, "..."],
    width: int | None = None,
) -> tuple[PyTree[Array], Bool[Array, "..."]]:
    """The elements at these positions of these rows, and whether there is one.

    Past its end a row repeats its last element. An empty row, or `NO_ROW`, gives zeros. No
    position reaches `width`, which defaults to the size of their last axis.
    """
    starts = take(offsets, rows)
    lengths = take(offsets[1:], rows) - starts
    sources = starts + jnp.minimum(positions, lengths - 1)

    def read(x: Slots) -> Array:
        # The copies' gradients add up, which needs the wide dtype.
        wide = kernels.cast(offsets, x, kernels.wide_dtype(x.dtype))
        if (width or positions.shape[-1]) <= FEW_READS:
            out = take(wide, sources)
        elif rows.shape[-1] == 1:  # The gradient of a broadcast is a sum that does not drift.
            out = masked(positions < lengths, take(wide, sources), take(wide, starts + lengths - 1))
        else:
            out = kernels.look_up(wide, sources, repeats=True)
        return masked(lengths > 0, out).astype(x.dtype)

    return jax.tree.map(read, values), positions < lengths


def pad_rows(
    offsets: Offsets, values: SlotTree, rows: Int32[Array, " count"], width: int
) -> tuple[PyTree[Array], Bool[Array, "count width"]]:
    return read_rows(offsets, values, rows[:, None], jnp.arange(width, dtype=jnp.int32)[None])


def join_places(parts: list[PyTree[Array]], axes: int) -> PyTree[Array]:
    """Flattens the first `axes` axes of each part, and concatenates them."""
    return jax.tree.map(lambda *xs: jnp.concatenate([lax.collapse(x, 0, axes) for x in xs]), *parts)


class Bucket(NamedTuple):
    """Rows padded to one width. `rows` has each one's index, or `NO_ROW` in an unused place."""

    values: PyTree[Shaped[Array, "count width ..."]]
    mask: Bool[Array, "count width"]
    rows: Int32[Array, " count"]


Bucket.__module__ = "ragged"  # As for `Bucketed`. A NamedTuple's body cannot set it.


@functools.partial(jax.jit, static_argnums=2)
def _from_buckets(offsets: Offsets, buckets: tuple[Bucket, ...], capacity: int) -> SlotTree:
    offsets, buckets = lax.optimization_barrier((offsets, buckets))
    starts, base = jnp.zeros_like(offsets[1:]), 0
    for _, mask, rows in buckets:
        places = jnp.arange(len(rows), dtype=jnp.int32)
        put = functools.partial(starts.at[rows].set, base + mask.shape[1] * places, mode="drop")
        starts = out_of_range_ok(put)
        base += mask.size
    return copy_runs(
        offsets, join_places([bucket.values for bucket in buckets], 2), starts, capacity
    )


class Bucketed(eqx.Module):
    """A `Ragged` as one `Bucket` for each width of a plan. `Ragged.bucketed` makes it."""

    __module__ = "ragged"  # Pickles name the class by this, so it must be the public path.

    buckets: tuple[Bucket, ...]
    _offsets: Offsets
    _capacity: int = eqx.field(static=True)
    _type: type[Ragged] = eqx.field(static=True)

    def to_ragged(self) -> Ragged:
        """The rows in their first order and capacity, with the values that the buckets now hold.

        >>> view = Ragged.from_rows([[1, 2, 3], [], [4]]).bucketed()
        >>> view.to_ragged().to_list()
        [[1, 2, 3], [], [4]]
        """
        if self._offsets.ndim != 1:
            raise ValueError("This is a stack of Bucketed. Apply to_ragged with jax.vmap.")
        for i, bucket in enumerate(self.buckets):
            for x in jax.tree.leaves(bucket.values):
                if x.shape[:2] != bucket.mask.shape:
                    raise ValueError(
                        f"Bucket {i} has values of shape {x.shape}, but its (count, width) is "
                        f"{bucket.mask.shape}.\nKeep these axes, or use map_rows."
                    )
        values = _from_buckets(self._offsets, tuple(self.buckets), self._capacity)
        return build(self._type, values, offsets_for(values, self._offsets))


@functools.partial(jax.jit, static_argnums=2)
def _to_buckets(offsets: Offsets, values: SlotTree, plan: BucketPlan) -> tuple[Bucket, ...]:
    offsets = lax.optimization_barrier(offsets)
    members = rows_by_bucket(sort_rows(offsets, plan.widths).order, plan)
    return tuple(
        Bucket(*pad_rows(offsets, values, rows, width), rows)
        for rows, (width, _) in zip(members, buckets_of(plan), strict=True)
    )


def with_a_bucket(plan: BucketPlan) -> BucketPlan:
    """With no rows, one bucket of no places still carries the dtypes and the features."""
    return plan if plan.widths else BucketPlan([1], [0])


@operation
def bucketed(self: Ragged, plan: BucketPlan | None = None) -> Bucketed:
    """The rows as a few padded arrays, one for each width of `plan`, which is static.

    Concrete offsets need no plan. A row is padded with copies of its last element. An empty row
    has a place of its own, and holds zeros, as an unused place does.

    >>> narrow, wide = Ragged.from_rows([[1, 2, 3], [], [4]]).bucketed().buckets
    >>> narrow.values.tolist(), narrow.mask.tolist(), narrow.rows.tolist()
    ([[4], [0]], [[True], [False]], [2, 1])
    """
    offsets, checks = offsets_of(self), Checks()
    if plan is None and kernels.is_traced(offsets):
        raise ValueError(
            "bucketed cannot choose the widths, because the offsets are traced.\n"
            "Pass plan=ragged.plan_buckets(lengths), made outside jit."
        )
    plan = plan_buckets(np.diff(offsets)) if plan is None else plan
    check_plan(plan, offsets, checks)
    buckets = _to_buckets(offsets, values_of(self), with_a_bucket(plan))
    offsets = offsets_for(buckets, offsets)
    return checks.guard(Bucketed(buckets, offsets, layout.capacity(self), type(self)))
