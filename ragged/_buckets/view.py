"""`Ragged.bucketed`: the padded buckets of a plan, for a user to work on directly."""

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
from .._core.base import Ragged, build, offsets_of
from .._core.checks import Checks
from .._core.copies import offsets_for
from .._core.fields import copy_runs, values_of
from .._core.operation import operation
from .._kernels import Offsets, SlotTree, out_of_range_ok
from .padding import join_places, pad_rows, rows_by_bucket, sort_rows
from .plan import BucketPlan, check_plan, plan_buckets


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
        for rows, width in zip(members, plan.widths, strict=True)
    )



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
    if not plan.widths:  # There are no rows, but a bucket must still carry the dtypes and features.
        plan = BucketPlan([1], [0])
    buckets = _to_buckets(offsets, values_of(self), plan)
    offsets = offsets_for(buckets, offsets)
    return checks.guard(Bucketed(buckets, offsets, layout.capacity(self), type(self)))
