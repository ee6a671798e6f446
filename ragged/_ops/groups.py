"""Runs a reduction on any axes, by laying out the numbers to combine as rows for the kernels.

A *group* is a set of slots that gives one result, such as a row for `axis=1`. A *worker* computes
one reduction, such as the mean, from `Groups`. So each reduction is written once for all axes.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, Int32

from .. import _kernels as kernels
from .._core.arguments import as_fills, as_size
from .._core.base import INT32_MAX, Ragged, offsets_of
from .._core.checks import Checks
from .._core.fields import fields_of, map_fields
from .._core.levels import elements_of, is_nested
from .._kernels import Offsets, Op, PerRow, Slots
from .axes import Axes, as_where, normalise_axes
from .nested_axes import normalise_nested_axes, reduce_levels, require_shared


@dataclasses.dataclass(frozen=True)
class Groups:
    """The groups are the rows of `offsets`. Their members are the slots where `where` is true."""

    offsets: Offsets
    capacity: int
    where: Bool[Array, "capacity ..."] | None

    def reduce(self, x: Slots, op: Op = "sum", dtype: Any = None) -> PerRow:
        """Combines each group's members, as `dtype`."""
        if op != "logsumexp":
            return kernels.reduce(self.offsets, x, op, dtype, self.where)
        if self.where is not None:
            x = self.cast(x, kernels.wide_dtype(dtype))  # Some 8-bit floats have no infinity.
            x = kernels.masked(self.members(), x, -jnp.inf)
        return kernels.logsumexp(self.offsets, x, dtype)

    def deviation(self, x: Slots, centre: PerRow, *, squared: bool) -> PerRow:
        """Each group's sum of `x - centre`, or of its squared magnitude."""
        if self.where is None and not jnp.iscomplexobj(x):
            return kernels.deviation(self.offsets, x, centre, squared)
        gap = kernels.masked(self.members(), self.cast(x, centre.dtype) - self.spread(centre))
        return self.reduce(jnp.real(gap * jnp.conj(gap)) if squared else gap)

    def find(self, x: Slots, target: PerRow) -> Int[Array, "rows ..."]:
        """The position of each group's first member that is `target` or NaN, or else -1."""
        if self.where is not None:
            x = kernels.masked(self.members(), (x == self.spread(target)) | jnp.isnan(x))
            target = jnp.ones_like(target, bool)
        first = kernels.find(self.offsets, x, target)
        return kernels.masked(first < INT32_MAX, first, -1).astype(int)

    def spread(self, per_group: PerRow) -> Slots:
        """Each group's value, repeated in each of its slots."""
        return kernels.broadcast(self.offsets, per_group, self.capacity)

    def cast(self, x: Slots, dtype: Any) -> Slots:
        return kernels.cast(self.offsets, x, dtype)

    def members(self) -> Bool[Array, "capacity ..."]:
        """Whether each slot is in a group."""
        real = kernels.valid(self.offsets, self.capacity)
        return real if self.where is None else kernels.masked(real, self.where)

    def count(self, ndim: int) -> Int32[Array, "rows ..."]:
        """The number of members of each group, with axes of size 1 added until it has `ndim`."""
        if self.where is None:
            return kernels.expand(jnp.diff(jax.lax.optimization_barrier(self.offsets)), ndim)
        every_slot = dataclasses.replace(self, where=None)
        return kernels.expand(every_slot.reduce(self.where, "sum", jnp.int32), ndim)


class _FeatureGroup(Groups):
    """For reducing feature axes alone: they become the slots of a single group.

    Sums use `jnp.sum` and no kernel, because XLA can fuse that with the operations around it.
    """

    def reduce(self, x: Slots, op: Op = "sum", dtype: Any = None) -> PerRow:
        if op != "sum":
            return super().reduce(x, op, dtype)
        dtype = jnp.dtype(dtype or x.dtype)
        x = x.astype(kernels.wide_dtype(dtype))
        x = x if self.where is None else kernels.masked(self.where, x)
        return jnp.sum(x, axis=0, keepdims=True, dtype=x.dtype).astype(dtype)

    def spread(self, per_group: PerRow) -> Slots:
        return jnp.broadcast_to(per_group, (self.capacity, *per_group.shape[1:]))


Worker = Callable[..., PerRow]


def require_fill(fill: Any) -> None:
    if fill is None:
        raise TypeError("fill must be a number, but it is None. Leave it out to get NaN.")


def worker_arguments(
    r: Ragged, fill: Any, name: str, dtype: Any, *rest: Any
) -> list[tuple[Any, ...]]:
    """`(fill, *rest)` for each field, with the fill in the dtype of that field's result.

    `name` is the user's name for the fill. `dtype` maps a field's dtype to that of its result.
    """
    fills = as_fills(fill, elements_of(r), name, dtype)
    if name == "fill":  # The other name is `initial`, whose default is None.
        for f in fills:
            require_fill(f)
    return [(f, *rest) for f in fills]


def _merge(x: Array, axes: tuple[int, ...]) -> Array:
    """Moves these axes to the front, in this order, and flattens them into one."""
    x = jnp.moveaxis(x, axes, range(len(axes)))
    return x.reshape(math.prod(x.shape[: len(axes)]), *x.shape[len(axes) :])


# Inline, so that a kernel can see where its operands come from.
@functools.partial(jax.jit, static_argnums=(0, 1, 2), inline=kernels.INLINE_EARLY)
def _reduce_field(
    worker: Worker,
    axes: tuple[int, ...],
    keepdims: bool,
    offsets: Offsets,
    x: Slots,
    where: Array | None,
    arguments: tuple[Any, ...],
) -> Array:
    # Axis 1 of the Ragged is axis 0 of `x`, which has no axis for the rows.
    merged = tuple(axis - 1 for axis in axes if axis > 0)
    if where is not None and merged != (0,):
        where = jnp.broadcast_to(kernels.expand(where, x.ndim), x.shape)
    if 1 not in axes:  # Only features are reduced, so each element gets a result.
        real = kernels.valid(offsets, len(x))
        x, where = jax.tree.map(lambda a: _merge(a, merged), (kernels.masked(real, x), where))
        size = x.shape[0]  # Under jax.export it may be a symbol, which len refuses.
        group = _FeatureGroup(jnp.array([0, size], jnp.int32), size, where)
        out = kernels.masked(real, worker(group, x, *arguments)[0])
        return jnp.expand_dims(out, merged) if keepdims else out
    if 0 in axes:  # All the rows form one group.
        offsets = jnp.stack([offsets[0], offsets[-1]])
    if len(merged) > 1:  # Each element becomes several slots of its row.
        repeats = math.prod(x.shape[axis] for axis in merged[1:])
        what = "With axis=None, the capacity" if len(axes) > x.ndim else "The capacity"
        as_size(len(x) * repeats, what + " times the number of features")
        x, where = jax.tree.map(lambda a: _merge(a, merged), (x, where))
        offsets = jax.lax.optimization_barrier(offsets) * repeats
    out = worker(Groups(offsets, len(x), where), x, *arguments)
    out = out.reshape(out.shape[1:]) if 0 in axes else out
    return jnp.expand_dims(out, axes) if keepdims else out


def _require_one_for_all_slots(fill: Any, features: int) -> None:
    """Over feature axes there is one result per slot, so a value per row would be misplaced."""
    if fill is not None and any(n != 1 for n in fill.shape[::-1][features:]):
        require_shared(fill, features)


def _nested_reduction(
    r: Ragged,
    worker: Worker,
    axis: Axes,
    where: Ragged | None,
    keepdims: bool,
    arguments: Sequence[tuple[Any, ...]] | None,
) -> Any:
    axes, remaining = normalise_nested_axes(r, axis), iter(arguments or ())

    def on_rows(rows: Ragged, own: Any, flags: Ragged | None) -> Any:
        extras = arguments and [next(remaining) for _ in fields_of(rows)]
        if extras and axes is not None and 1 not in axes:
            for x, (fill, *_) in zip(fields_of(rows), extras, strict=True):
                require_shared(fill, x.ndim - 1 - sum(i > 1 for i in own))
        return reduction(rows, worker, own, flags, keepdims, extras)

    return reduce_levels(r, axes, where, keepdims, on_rows)


def reduction(
    r: Ragged,
    worker: Worker,
    axis: Axes,
    where: Ragged | None,
    keepdims: bool,
    arguments: Sequence[tuple[Any, ...]] | None = None,
) -> Any:
    """Reduces `r` along `axis`. Field `i`, `x`, gives `worker(groups, x, *arguments[i])`."""
    if is_nested(r):
        return _nested_reduction(r, worker, axis, where, keepdims, arguments)
    offsets, checks = offsets_of(r), Checks()
    flags = as_where(r, where, checks)
    axes = [normalise_axes(axis, x.ndim + 1) for x in fields_of(r)]
    keeps_rows = {1 not in of_field for of_field in axes}
    if len(keeps_rows) > 1:
        raise ValueError(
            f"axis={axis} is the ragged axis of some fields and a feature axis of others.\n"
            "Pass a positive axis, or reduce the fields one by one."
        )

    def on_field(x: Slots, axes: tuple[int, ...], extra: tuple[Any, ...]) -> Array:
        if extra and 1 not in axes:
            _require_one_for_all_slots(extra[0], x.ndim - 1 - len(axes))
        return _reduce_field(worker, axes, bool(keepdims), offsets, x, flags, extra)

    out = map_fields(on_field, r, axes, arguments or [()] * len(axes))
    return checks.guard_rows(r, out) if keeps_rows.pop() else checks.guard(out)
