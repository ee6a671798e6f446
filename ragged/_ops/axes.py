"""Presents any reduction axis, with its `where=`, as rows for the kernels."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypedDict

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, Int32

from .. import _kernels as kernels
from .._core import layout
from .._core.arguments import as_size
from .._core.base import INT32_MAX, Ragged, is_ragged, offsets_of
from .._core.checks import Checks
from .._core.fields import fields_of, map_fields, plain_values, values_of
from .._core.levels import is_nested
from .._kernels import Offsets, Op, PerRow, Slots
from .nested_axes import read_axes, reduce_levels, require_shared


@dataclasses.dataclass(frozen=True)
class Groups:
    """The sets of slots that are combined, less those that `where` leaves out."""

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
        return kernels.broadcast(self.offsets, per_group, self.capacity)

    def cast(self, x: Slots, dtype: Any) -> Slots:
        return kernels.cast(self.offsets, x, dtype)

    def members(self) -> Bool[Array, "capacity ..."]:
        """Whether each slot is in a group."""
        real = kernels.valid(self.offsets, self.capacity)
        return real if self.where is None else kernels.masked(real, self.where)

    def count(self, ndim: int) -> Int32[Array, "rows ..."]:
        if self.where is None:
            return kernels.expand(jnp.diff(jax.lax.optimization_barrier(self.offsets)), ndim)
        every_slot = dataclasses.replace(self, where=None)
        return kernels.expand(every_slot.reduce(self.where, "sum", jnp.int32), ndim)


class _FeatureGroup(Groups):
    """One group, whose slots are feature axes. XLA fuses a dense sum with its neighbours."""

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

Axes = int | tuple[int, ...] | None
# For the overloads of the reductions. A negative axis may be either, depending on the features.
RowAxis = Literal[1] | None
FeatureAxis = Literal[2, 3, 4, 5, 6, 7, 8]
RowAxes = RowAxis | tuple[Literal[0], Literal[1]] | tuple[Literal[1], FeatureAxis]
FeatureAxes = FeatureAxis | tuple[FeatureAxis, ...]


class Options(TypedDict, total=False):
    where: Ragged | None
    keepdims: bool


class FillOptions(Options, total=False):
    fill: Any


def _merge(x: Array, axes: tuple[int, ...]) -> Array:
    """`x` with these axes, in this order, as one first axis."""
    x = jnp.moveaxis(x, axes, range(len(axes)))
    return x.reshape(math.prod(x.shape[: len(axes)]), *x.shape[len(axes) :])


# Inline, so that a kernel can see where its operands come from.
@functools.partial(jax.jit, static_argnums=(0, 1, 2), inline=kernels.INLINE_EARLY)
def _run(
    worker: Worker,
    axes: tuple[int, ...],
    keepdims: bool,
    offsets: Offsets,
    x: Slots,
    where: Array | None,
    arguments: tuple[Any, ...],
) -> Array:
    merged = tuple(axis - 1 for axis in axes if axis > 0)  # As axes of `x`.
    if where is not None and merged != (0,):
        where = jnp.broadcast_to(kernels.expand(where, x.ndim), x.shape)
    if 1 not in axes:
        real = kernels.valid(offsets, len(x))
        x, where = jax.tree.map(lambda a: _merge(a, merged), (kernels.masked(real, x), where))
        size = x.shape[0]  # Under jax.export it may be a symbol, which len refuses.
        group = _FeatureGroup(jnp.array([0, size], jnp.int32), size, where)
        out = kernels.masked(real, worker(group, x, *arguments)[0])
        return jnp.expand_dims(out, merged) if keepdims else out
    if 0 in axes:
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


_CHOICES = "axis=1 for one result per row, axis=None for one in all, or a feature axis"


def _from_start(axis: Any, ndim: int, expected: str) -> int:
    try:
        axis = operator.index(axis)
    except TypeError:
        raise TypeError(f"axis must be {expected}, not {axis!r}.\nUse {_CHOICES}.") from None
    if not -ndim <= axis < ndim:
        raise ValueError(
            f"axis={axis} is out of range for a Ragged with ndim={ndim}.\nUse {_CHOICES}."
        )
    return axis % ndim


def normalise_axis(axis: Any, ndim: int) -> int | None:
    """One axis, counted from the start, for an operation that cannot take several."""
    if axis is None:
        return None
    if (found := _from_start(axis, ndim, "one static integer or None")) == 0:
        raise ValueError(
            f"axis={axis} runs across the rows, but their elements do not line up.\n"
            "Use axis=1 to work along each row. To work on the elements at each position, call "
            "the method on r.by_position()."
        )
    return found


def normalise_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """The axes of a reduction, counted from the start and in order."""
    if axis is None:
        return tuple(range(ndim))
    given = axis if isinstance(axis, tuple) else (axis,)
    axes = sorted(_from_start(x, ndim, "a static integer, a tuple of them or None") for x in given)
    if len(set(axes)) < len(axes):
        raise ValueError(
            f"axis={axis} names an axis twice, for a Ragged with ndim={ndim}.\nName each one once."
        )
    if 0 in axes and 1 not in axes:
        raise ValueError(
            f"axis={axis} would combine the rows, but their elements do not line up.\n"
            "Use axis=1 for one result per row, or axis=(0, 1) for one over all elements. For one "
            "result per position, reduce r.by_position(), as in r.by_position().sum()."
        )
    return tuple(axes)


def as_where(r: Ragged, where: Ragged | None, checks: Checks) -> Bool[Array, "capacity ..."] | None:
    """The values of `where`: one flag an element, or flags that broadcast against the features."""
    if where is None:
        return None
    if is_nested(where):
        raise ValueError(
            "where= has more ragged axes than the operation reaches.\nName the innermost axis "
            "too, as in axis=(1, 2), or get one flag per inner row with where.any(axis=2)."
        )
    if not is_ragged(where) or plain_values(where, "where=").dtype != bool:
        found = f"dtype {where.dtype}" if is_ragged(where) else f"type {type(where).__name__}"
        raise TypeError(
            f"where= must be a boolean Ragged, but it has {found}.\n"
            "Pass a comparison such as r > 0. For one flag per slot, pass r.with_values(mask), "
            "and for one per row, r.broadcast(mask)."
        )
    flags = values_of(where).shape[1:]
    for x in fields_of(r):
        features = x.shape[1:]
        fits = len(flags) == len(features) and all(
            m in (1, n) for m, n in zip(flags, features, strict=True)
        )
        if flags and not fits:
            raise ValueError(
                f"where= has feature shape {flags}, which does not broadcast to {features}.\n"
                "Pass one flag an element, or one a feature."
            )
    return layout.aligned_values(r, where, checks)


def _nested_reduction(
    r: Ragged,
    worker: Worker,
    axis: Axes,
    where: Ragged | None,
    keepdims: bool,
    arguments: Sequence[tuple[Any, ...]] | None,
) -> Any:
    axes, remaining = read_axes(r, axis), iter(arguments or ())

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
    """Runs `worker(groups, x, *arguments[i])` on each field `x`."""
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
        return _run(worker, axes, bool(keepdims), offsets, x, flags, extra)

    out = map_fields(on_field, r, axes, arguments or [()] * len(axes))
    return checks.guard_rows(r, out) if keeps_rows.pop() else checks.guard(out)
