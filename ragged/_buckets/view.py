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
    """Rows of similar length, padded to one width. `Ragged.bucketed` makes these.

    A bucket has `count` places, each of which holds one row or is unused.

    Attributes:
        values: The rows, as an array of shape `[count, width, *features]` or a record of such
            arrays. A row is padded with copies of its last element. An empty row holds zeros, as
            does an unused place.
        mask: Booleans of shape `[count, width]`, which are true at the real elements.
        rows: The int32 index of the row in each place, of shape `[count]`. An unused place has
            `ragged.NO_ROW`, which a scatter drops.

    Example:
        >>> plan = ragged.BucketPlan(widths=[3], counts=[3])
        >>> (bucket,) = Ragged.from_rows([[1, 2], []]).bucketed(plan).buckets
        >>> bucket.values.tolist()
        [[1, 2, 2], [0, 0, 0], [0, 0, 0]]
        >>> bucket.mask[0].tolist()
        [True, True, False]
        >>> bucket.rows.tolist() == [0, 1, ragged.NO_ROW]
        True
    """

    values: PyTree[Shaped[Array, "count width ..."]]
    mask: Bool[Array, "count width"]
    rows: Int32[Array, " count"]


Bucket.__module__ = "ragged"  # The public path, for pickles. A NamedTuple's body cannot set it.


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
    """The rows of a `Ragged`, grouped by length into a few padded arrays.

    `Ragged.bucketed` makes one. It is a pytree, so `eqx.tree_at` can replace the values in its
    buckets. `to_ragged` then reads them back into rows.

    Attributes:
        buckets: One `Bucket` for each width of the plan, narrowest first. Every row has a place in
            one of them, even an empty row.

    Example:
        >>> view = Ragged.from_rows([[1, 2, 3], [], [4]]).bucketed()
        >>> [bucket.values.shape for bucket in view.buckets]
        [(2, 1), (1, 3)]
    """

    __module__ = "ragged"  # Pickles name the class by this, so it must be the public path.

    buckets: tuple[Bucket, ...]
    _offsets: Offsets
    _capacity: int = eqx.field(static=True)
    _type: type[Ragged] = eqx.field(static=True)

    def to_ragged(self) -> Ragged:
        """Read the values that the buckets now hold back into a `Ragged`.

        The values may have been replaced by others, of any dtype and features. Their first two axes
        must still be `[count, width]`.

        Returns:
            A `Ragged` with the row order, lengths and capacity of the original, and the dtype and
            features of the buckets' values. Padding is dropped, so an empty row stays empty.

        Example:
            >>> import equinox as eqx
            >>> view = Ragged.from_rows([[1, 2, 3], [], [4]]).bucketed()
            >>> doubled = tuple(b._replace(values=2 * b.values) for b in view.buckets)
            >>> eqx.tree_at(lambda v: v.buckets, view, doubled).to_ragged().to_list()
            [[2, 4, 6], [], [8]]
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
    """Group the rows by length, and pad each group into one rectangular array.

    Use this to work on the padded arrays yourself. To run a function on each row, `map_rows` and
    `transform_rows` are simpler. The rows must not be nested.

    Args:
        plan: The static widths to pad to, from `ragged.plan_buckets`. It defaults to a plan for
            these rows, and is required if the offsets are traced.

    Returns:
        A `Bucketed`, whose `buckets` has one `Bucket(values, mask, rows)` per width. `values` has
        the shape `[count, width, *features]` and the same dtype. A row is padded with copies of its
        last element. An empty row has a place of its own and holds zeros, as an unused place does.

    Raises:
        ValueError: If the rows do not fit the plan.

    Example:
        >>> narrow, wide = Ragged.from_rows([[1, 2, 3], [], [4]]).bucketed().buckets
        >>> narrow.values.tolist(), narrow.mask.tolist(), narrow.rows.tolist()
        ([[4], [0]], [[True], [False]], [2, 1])
        >>> wide.values.tolist()
        [[1, 2, 3]]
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
