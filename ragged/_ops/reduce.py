"""Reductions. Each is a short worker on `Groups`, so that it serves every axis."""

import functools
from typing import Any, Unpack, overload

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from .._core import dtypes
from .._core.arguments import as_fills
from .._core.base import ArrayOrRecord, Ragged
from .._core.levels import elements_of
from .._core.operation import operation
from .._kernels import Op, PerRow, Slots, masked, wide_dtype
from .axes import (
    Axes,
    FeatureAxes,
    FeatureAxis,
    FillOptions,
    Groups,
    Options,
    RowAxes,
    RowAxis,
    reduction,
)
from .nested_axes import to_count


class _InitialOptions(Options, total=False):
    initial: Any


class _VarianceOptions(FillOptions, total=False):
    ddof: float


def _count(groups: Groups, x: Slots) -> PerRow:
    counts = groups.count(x.ndim).astype(int)
    return jnp.broadcast_to(counts, (len(counts), *x.shape[1:]))


def _accumulate(op: Op, groups: Groups, x: Slots) -> PerRow:
    return groups.reduce(x, op, dtypes.of_sum(x.dtype))


def _truth(op: Op, groups: Groups, x: Slots) -> PerRow:
    return groups.reduce(groups.cast(x, bool), op)


def _extreme(op: Op, groups: Groups, x: Slots, initial: Array | None) -> PerRow:
    out = groups.reduce(x.astype(dtypes.of_max(x.dtype)), op)
    if initial is None:
        return out
    return (lax.max if op == "max" else lax.min)(out, jnp.broadcast_to(initial, out.shape))


def _find(op: Op, groups: Groups, x: Slots) -> PerRow:
    x = lax.stop_gradient(x.astype(dtypes.of_max(x.dtype)))
    return groups.find(x, groups.reduce(x, op))


def _logsumexp(groups: Groups, x: Slots) -> PerRow:
    return groups.reduce(x, "logsumexp", dtypes.of_logsumexp(x.dtype))


def _divide_by_count(groups: Groups, total: PerRow) -> PerRow:
    return total / jnp.maximum(groups.count(total.ndim), 1).astype(total.dtype)


def _mean(groups: Groups, x: Slots, fill: Array) -> PerRow:
    dtype = dtypes.of_mean(x.dtype)
    out = _divide_by_count(groups, groups.reduce(x, dtype=wide_dtype(dtype))).astype(dtype)
    return masked(groups.count(x.ndim) > 0, out, fill)


def _variance(root: bool, groups: Groups, x: Slots, fill: Array, ddof: Array) -> PerRow:
    dtype, fixed = dtypes.of_var(x.dtype), lax.stop_gradient(x)
    # The mean is refined once, which makes it exact on a constant row. Otherwise its rounding
    # error would pass for spread, and give std a gradient of order 1.
    rough = _divide_by_count(
        groups, groups.reduce(fixed, dtype=wide_dtype(dtypes.of_mean(x.dtype)))
    )
    centre = rough + _divide_by_count(groups, groups.deviation(x, rough, squared=False))
    squares = groups.deviation(x, centre, squared=True)
    count = groups.count(x.ndim).astype(squares.dtype)
    freedom = count - jnp.asarray(ddof, squares.dtype)
    defined = (freedom > 0) & (count > 0)
    out = squares / masked(defined, freedom, 1)
    if root:
        out = masked(out != 0, jnp.sqrt(masked(out != 0, out, 1)))
    return masked(defined, out.astype(dtype), fill)


# Made once, because a worker is part of the jit cache key.
_sum, _prod = (functools.partial(_accumulate, op) for op in ("sum", "prod"))
_any, _all = (functools.partial(_truth, op) for op in ("max", "min"))
_max, _min = (functools.partial(_extreme, op) for op in ("max", "min"))
_argmax, _argmin = (functools.partial(_find, op) for op in ("max", "min"))
_var, _std = (functools.partial(_variance, root) for root in (False, True))


def with_fill(r: Ragged, fill: Any, name: str, dtype: Any, *rest: Any) -> list[tuple[Any, ...]]:
    values = elements_of(r)
    if fill is None and name == "fill":
        raise TypeError("fill must be a number, but it is None. Leave it out to get NaN.")
    return [(f, *rest) for f in as_fills(fill, values, name, dtype)]


def _one_axis(axis: Any, name: str) -> Any:
    if isinstance(axis, tuple):
        raise TypeError(
            f"{name} gives a position along one axis, so it cannot take axis={axis}.\n"
            "Use axis=1 for a position in each row, or axis=None for one in the flat elements. "
            "For a position in each row of nested rows, first join them with r.flatten(axis=2)."
        )
    return axis


@overload
def count(self: Ragged, axis: RowAxes = 1, **options: Unpack[Options]) -> Array: ...
@overload
def count(self: Ragged, axis: FeatureAxes, **options: Unpack[Options]) -> Ragged: ...
@overload
def count(self: Ragged, axis: Axes, **options: Unpack[Options]) -> Array | Ragged: ...
@operation
def count(
    self: Ragged, axis: Axes = 1, *, where: Ragged | None = None, keepdims: bool = False
) -> Array | Ragged:
    """How many numbers `sum` would add up, in the shape that it gives. An empty row gives 0.

    NaN counts like any other number. A record counts each element once, whatever its fields hold,
    and gives one array.

    Args:
        axis: Static. 1 counts per row, and `None` in all. It may be a feature axis or a tuple.
            Of nested rows it may be any level, so 1 counts the inner rows of each row.
        where: A boolean `Ragged` with the same rows, true for the elements to count.
        keepdims: Static. Keeps each axis with size 1, so that the result works as an operand.

    >>> r = Ragged.from_rows([[1.0, 3.0], [], [5.0]])
    >>> r.count().tolist(), r.count(where=r > 2).tolist()
    ([2, 0, 1], [1, 0, 1])
    """
    counted, axis = to_count(self, axis)
    return reduction(counted, _count, axis, where, keepdims)


@overload
def sum(self: Ragged, axis: RowAxes = 1, **options: Unpack[Options]) -> ArrayOrRecord: ...
@overload
def sum(self: Ragged, axis: FeatureAxes, **options: Unpack[Options]) -> Ragged: ...
@overload
def sum(self: Ragged, axis: Axes, **options: Unpack[Options]) -> ArrayOrRecord | Ragged: ...
@operation
def sum(
    self: Ragged, axis: Axes = 1, *, where: Ragged | None = None, keepdims: bool = False
) -> ArrayOrRecord | Ragged:
    """The sum of each row. An empty row gives 0.

    Every reduction works on a record field by field, and takes these arguments:

    Args:
        axis: Static. 1 gives one result per row, `None` one result in all, and a feature axis
            a `Ragged`. A tuple combines several axes: `(0, 1)` gives one result per feature. It
            may hold 0 only together with 1. `argmax` and `argmin` take no tuple. Of nested
            rows, name the innermost ragged axis, as in `axis=2`, or a tuple that runs on to it.
        where: A boolean `Ragged` with the same rows, true for the elements to include.
        keepdims: Static. Keeps each axis with size 1, so that the result works as an operand.

    >>> Ragged.from_rows([[1.0, 3.0], [], [5.0]]).sum()
    Array([4., 0., 5.], dtype=float32)
    """
    return reduction(self, _sum, axis, where, keepdims)


@overload
def prod(self: Ragged, axis: RowAxes = 1, **options: Unpack[Options]) -> ArrayOrRecord: ...
@overload
def prod(self: Ragged, axis: FeatureAxes, **options: Unpack[Options]) -> Ragged: ...
@overload
def prod(self: Ragged, axis: Axes, **options: Unpack[Options]) -> ArrayOrRecord | Ragged: ...
@operation
def prod(
    self: Ragged, axis: Axes = 1, *, where: Ragged | None = None, keepdims: bool = False
) -> ArrayOrRecord | Ragged:
    """The product of each row, differentiable at zeros. An empty row gives 1.

    >>> Ragged.from_rows([[1.0, 3.0], [], [5.0]]).prod()
    Array([3., 1., 5.], dtype=float32)
    """
    return reduction(self, _prod, axis, where, keepdims)


@overload
def any(self: Ragged, axis: RowAxes = 1, **options: Unpack[Options]) -> ArrayOrRecord: ...
@overload
def any(self: Ragged, axis: FeatureAxes, **options: Unpack[Options]) -> Ragged: ...
@overload
def any(self: Ragged, axis: Axes, **options: Unpack[Options]) -> ArrayOrRecord | Ragged: ...
@operation
def any(
    self: Ragged, axis: Axes = 1, *, where: Ragged | None = None, keepdims: bool = False
) -> ArrayOrRecord | Ragged:
    """Whether any element of each row is true. An empty row gives False.

    >>> (Ragged.from_rows([[1.0, 3.0], [], [5.0]]) > 4).any().tolist()
    [False, False, True]
    """
    return reduction(self, _any, axis, where, keepdims)


@overload
def all(self: Ragged, axis: RowAxes = 1, **options: Unpack[Options]) -> ArrayOrRecord: ...
@overload
def all(self: Ragged, axis: FeatureAxes, **options: Unpack[Options]) -> Ragged: ...
@overload
def all(self: Ragged, axis: Axes, **options: Unpack[Options]) -> ArrayOrRecord | Ragged: ...
@operation
def all(
    self: Ragged, axis: Axes = 1, *, where: Ragged | None = None, keepdims: bool = False
) -> ArrayOrRecord | Ragged:
    """Whether all elements of each row are true. An empty row gives True.

    >>> (Ragged.from_rows([[1.0, 3.0], [], [5.0]]) > 4).all().tolist()
    [False, True, True]
    """
    return reduction(self, _all, axis, where, keepdims)


@overload
def max(self: Ragged, axis: RowAxes = 1, **options: Unpack[_InitialOptions]) -> ArrayOrRecord: ...
@overload
def max(self: Ragged, axis: FeatureAxes, **options: Unpack[_InitialOptions]) -> Ragged: ...
@overload
def max(self: Ragged, axis: Axes, **options: Unpack[_InitialOptions]) -> ArrayOrRecord | Ragged: ...
@operation
def max(
    self: Ragged,
    axis: Axes = 1,
    *,
    where: Ragged | None = None,
    keepdims: bool = False,
    initial: Any = None,
) -> ArrayOrRecord | Ragged:
    """The largest of each row and `initial`. Ties share the gradient equally.

    An empty row gives `initial`, or else -inf or the dtype's lowest integer.

    >>> Ragged.from_rows([[1.0, 3.0], [], [5.0]]).max().tolist()
    [3.0, -inf, 5.0]
    """
    arguments = with_fill(self, initial, "initial", dtypes.of_max)
    return reduction(self, _max, axis, where, keepdims, arguments)


@overload
def min(self: Ragged, axis: RowAxes = 1, **options: Unpack[_InitialOptions]) -> ArrayOrRecord: ...
@overload
def min(self: Ragged, axis: FeatureAxes, **options: Unpack[_InitialOptions]) -> Ragged: ...
@overload
def min(self: Ragged, axis: Axes, **options: Unpack[_InitialOptions]) -> ArrayOrRecord | Ragged: ...
@operation
def min(
    self: Ragged,
    axis: Axes = 1,
    *,
    where: Ragged | None = None,
    keepdims: bool = False,
    initial: Any = None,
) -> ArrayOrRecord | Ragged:
    """The smallest of each row and `initial`. Ties share the gradient equally.

    An empty row gives `initial`, or else +inf or the dtype's highest integer.

    >>> Ragged.from_rows([[1.0, 3.0], [], [5.0]]).min(initial=4).tolist()
    [1.0, 4.0, 4.0]
    """
    arguments = with_fill(self, initial, "initial", dtypes.of_max)
    return reduction(self, _min, axis, where, keepdims, arguments)


@overload
def argmax(self: Ragged, axis: RowAxis = 1, **options: Unpack[Options]) -> ArrayOrRecord: ...
@overload
def argmax(self: Ragged, axis: FeatureAxis, **options: Unpack[Options]) -> Ragged: ...
@overload
def argmax(self: Ragged, axis: int, **options: Unpack[Options]) -> ArrayOrRecord | Ragged: ...
@operation
def argmax(
    self: Ragged, axis: int | None = 1, *, where: Ragged | None = None, keepdims: bool = False
) -> ArrayOrRecord | Ragged:
    """The position of the first largest element, or NaN, in each row. An empty row gives -1.

    >>> Ragged.from_rows([[1.0, 3.0], [], [5.0]]).argmax().tolist()
    [1, -1, 0]
    """
    return reduction(self, _argmax, _one_axis(axis, "argmax"), where, keepdims)


@overload
def argmin(self: Ragged, axis: RowAxis = 1, **options: Unpack[Options]) -> ArrayOrRecord: ...
@overload
def argmin(self: Ragged, axis: FeatureAxis, **options: Unpack[Options]) -> Ragged: ...
@overload
def argmin(self: Ragged, axis: int, **options: Unpack[Options]) -> ArrayOrRecord | Ragged: ...
@operation
def argmin(
    self: Ragged, axis: int | None = 1, *, where: Ragged | None = None, keepdims: bool = False
) -> ArrayOrRecord | Ragged:
    """The position of the first smallest element, or NaN, in each row. An empty row gives -1.

    >>> Ragged.from_rows([[1.0, 3.0], [], [5.0]]).argmin().tolist()
    [0, -1, 0]
    """
    return reduction(self, _argmin, _one_axis(axis, "argmin"), where, keepdims)


@overload
def mean(self: Ragged, axis: RowAxes = 1, **options: Unpack[FillOptions]) -> ArrayOrRecord: ...
@overload
def mean(self: Ragged, axis: FeatureAxes, **options: Unpack[FillOptions]) -> Ragged: ...
@overload
def mean(self: Ragged, axis: Axes, **options: Unpack[FillOptions]) -> ArrayOrRecord | Ragged: ...
@operation
def mean(
    self: Ragged,
    axis: Axes = 1,
    *,
    where: Ragged | None = None,
    keepdims: bool = False,
    fill: Any = jnp.nan,
) -> ArrayOrRecord | Ragged:
    """The mean of each row. An empty row gives `fill`.

    >>> Ragged.from_rows([[1.0, 3.0], [], [5.0]]).mean(fill=0).tolist()
    [2.0, 0.0, 5.0]
    """
    arguments = with_fill(self, fill, "fill", dtypes.of_mean)
    return reduction(self, _mean, axis, where, keepdims, arguments)


@overload
def var(self: Ragged, axis: RowAxes = 1, **options: Unpack[_VarianceOptions]) -> ArrayOrRecord: ...
@overload
def var(self: Ragged, axis: FeatureAxes, **options: Unpack[_VarianceOptions]) -> Ragged: ...
@overload
def var(
    self: Ragged, axis: Axes, **options: Unpack[_VarianceOptions]
) -> ArrayOrRecord | Ragged: ...
@operation
def var(
    self: Ragged,
    axis: Axes = 1,
    *,
    where: Ragged | None = None,
    keepdims: bool = False,
    ddof: float = 0,
    fill: Any = jnp.nan,
) -> ArrayOrRecord | Ragged:
    """The variance of each row. A row of `ddof` elements or fewer gives `fill`.

    >>> Ragged.from_rows([[1.0, 3.0], [], [5.0]]).var().tolist()
    [1.0, nan, 0.0]
    """
    arguments = with_fill(self, fill, "fill", dtypes.of_var, ddof)
    return reduction(self, _var, axis, where, keepdims, arguments)


@overload
def std(self: Ragged, axis: RowAxes = 1, **options: Unpack[_VarianceOptions]) -> ArrayOrRecord: ...
@overload
def std(self: Ragged, axis: FeatureAxes, **options: Unpack[_VarianceOptions]) -> Ragged: ...
@overload
def std(
    self: Ragged, axis: Axes, **options: Unpack[_VarianceOptions]
) -> ArrayOrRecord | Ragged: ...
@operation
def std(
    self: Ragged,
    axis: Axes = 1,
    *,
    where: Ragged | None = None,
    keepdims: bool = False,
    ddof: float = 0,
    fill: Any = jnp.nan,
) -> ArrayOrRecord | Ragged:
    """The square root of `var`. A constant row has gradient 0.

    >>> Ragged.from_rows([[1.0, 3.0], [], [5.0]]).std().tolist()
    [1.0, nan, 0.0]
    """
    arguments = with_fill(self, fill, "fill", dtypes.of_var, ddof)
    return reduction(self, _std, axis, where, keepdims, arguments)


@overload
def logsumexp(self: Ragged, axis: RowAxes = 1, **options: Unpack[Options]) -> ArrayOrRecord: ...
@overload
def logsumexp(self: Ragged, axis: FeatureAxes, **options: Unpack[Options]) -> Ragged: ...
@overload
def logsumexp(self: Ragged, axis: Axes, **options: Unpack[Options]) -> ArrayOrRecord | Ragged: ...
@operation
def logsumexp(
    self: Ragged, axis: Axes = 1, *, where: Ragged | None = None, keepdims: bool = False
) -> ArrayOrRecord | Ragged:
    """`log(sum(exp(row)))` without overflow. An empty row gives -inf.

    A row of -inf gives -inf and gradient 0. A row with +inf gives +inf.

    >>> Ragged.from_rows([[1000.0, -jnp.inf], []]).logsumexp().tolist()
    [1000.0, -inf]
    """
    return reduction(self, _logsumexp, axis, where, keepdims)
