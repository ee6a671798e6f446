"""Sums, extremes, means and the other reductions. Each is a worker that `groups.py` runs."""

import functools
from typing import Any, Unpack, overload

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Shaped

from .._core import dtypes
from .._core.base import ArrayOrRecord, Ragged
from .._core.operation import operation
from .._kernels import Op, PerRow, Slots, masked, wide_dtype
from .axes import Axes, FeatureAxes, FeatureAxis, FillOptions, Options, RowAxes, RowAxis
from .groups import Groups, reduction, worker_arguments
from .nested_axes import what_to_count


class _InitialOptions(Options, total=False):
    initial: Any


class _VarianceOptions(FillOptions, total=False):
    ddof: float


def _count(groups: Groups, x: Slots) -> PerRow:
    counts = groups.count(x.ndim).astype(int)
    return jnp.broadcast_to(counts, (len(counts), *x.shape[1:]))


def _accumulate(op: Op, groups: Groups, x: Slots) -> PerRow:
    return groups.reduce(x, op, dtypes.of_sum(x.dtype))


def _any_or_all(op: Op, groups: Groups, x: Slots) -> PerRow:
    return groups.reduce(groups.cast(x, bool), op)


def _extreme(op: Op, groups: Groups, x: Slots, initial: Array | None) -> PerRow:
    out = groups.reduce(x.astype(dtypes.of_max(x.dtype)), op)
    if initial is None:
        return out
    return (lax.max if op == "max" else lax.min)(out, jnp.broadcast_to(initial, out.shape))


def _position_of_extreme(op: Op, groups: Groups, x: Slots) -> PerRow:
    x = lax.stop_gradient(x.astype(dtypes.of_max(x.dtype)))
    return groups.find(x, groups.reduce(x, op))


def _logsumexp(groups: Groups, x: Slots) -> PerRow:
    return groups.reduce(x, "logsumexp", dtypes.of_real_mean(x.dtype))


def _divide_by_count(groups: Groups, total: PerRow) -> PerRow:
    return total / jnp.maximum(groups.count(total.ndim), 1).astype(total.dtype)


def _mean(groups: Groups, x: Slots, fill: Array) -> PerRow:
    dtype = dtypes.of_mean(x.dtype)
    out = _divide_by_count(groups, groups.reduce(x, dtype=wide_dtype(dtype))).astype(dtype)
    return masked(groups.count(x.ndim) > 0, out, fill)


def safe_sqrt(x: Shaped[Array, "*shape"]) -> Shaped[Array, "*shape"]:
    """A square root whose gradient at 0 is 0, and not infinite."""
    return masked(x != 0, jnp.sqrt(masked(x != 0, x, 1)))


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
        out = safe_sqrt(out)
    return masked(defined, out.astype(dtype), fill)


# Made once, because a worker is part of the jit cache key.
_sum, _prod = (functools.partial(_accumulate, op) for op in ("sum", "prod"))
_any, _all = (functools.partial(_any_or_all, op) for op in ("max", "min"))
_max, _min = (functools.partial(_extreme, op) for op in ("max", "min"))
_argmax, _argmin = (functools.partial(_position_of_extreme, op) for op in ("max", "min"))
_var, _std = (functools.partial(_variance, root) for root in (False, True))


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
    """The number of elements in each row.

    NaN counts like any other number. To count only the other numbers, pass `where=r == r`.

    Args:
        axis: The static axis to count along, or a tuple of axes. The default, 1, gives a count per
            row. `(0, 1)` gives a count per feature, and `None` a single one. Axis 0 alone is
            refused. For nested rows, it may be any ragged axis: 1 counts the inner rows of each
            row, and 2 counts what each inner row holds.
        where: A boolean `Ragged` with the same rows, true for the elements to count.
        keepdims: Whether to keep each reduced axis with size 1, so that the result broadcasts
            against this `Ragged`. It is static.

    Returns:
        Integers in the shape that `sum` gives, which is `[num_rows, *features]` by default. An
        empty row gives 0. If `axis` leaves out axis 1, the result is a `Ragged`. A record gives one
        result with no feature axes, because each element counts once, whatever its fields hold.

    Example:
        >>> r = Ragged.from_rows([[1.0, 3.0], [], [5.0]])
        >>> r.count().tolist()
        [2, 0, 1]
        >>> r.count(where=r > 2).tolist()
        [1, 0, 1]
    """
    counted, axis = what_to_count(self, axis)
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
    """The sum of each row.

    Args:
        axis: The static axis to reduce, or a tuple of axes. The default, 1, gives a result per row.
            `(0, 1)` gives a result per feature, and `None` a single one. Axis 0 alone is refused.
            For nested rows, pass the innermost ragged axis, such as 2, or a tuple of consecutive
            axes that reaches it, such as `(1, 2)`.
        where: A boolean `Ragged` with the same rows, true for the elements to include.
        keepdims: Whether to keep each reduced axis with size 1, so that the result broadcasts
            against this `Ragged`. It is static.

    Returns:
        By default, an array of shape `[num_rows, *features]`, with the dtype that `jnp.sum` gives.
        An empty row gives 0. If `axis` leaves out axis 1, the result is a `Ragged`. A record gives
        a record of results.

    Example:
        >>> r = Ragged.from_rows([[1.0, 3.0], [], [5.0]])
        >>> r.sum()
        Array([4., 0., 5.], dtype=float32)
        >>> r.sum(where=r > 2).tolist()
        [3.0, 0.0, 5.0]
        >>> r.sum(axis=None).item()
        9.0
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
    """The product of each row.

    The gradient is correct even if a row holds zeros.

    Args:
        axis: The static axis to reduce, or a tuple of axes. The default, 1, gives a result per row.
            `(0, 1)` gives a result per feature, and `None` a single one. Axis 0 alone is refused.
            For nested rows, pass the innermost ragged axis, such as 2, or a tuple of consecutive
            axes that reaches it, such as `(1, 2)`.
        where: A boolean `Ragged` with the same rows, true for the elements to include.
        keepdims: Whether to keep each reduced axis with size 1, so that the result broadcasts
            against this `Ragged`. It is static.

    Returns:
        By default, an array of shape `[num_rows, *features]`, with the dtype that `jnp.prod` gives.
        An empty row gives 1. If `axis` leaves out axis 1, the result is a `Ragged`. A record gives
        a record of results.

    Example:
        >>> Ragged.from_rows([[2.0, 3.0], [], [5.0]]).prod()
        Array([6., 1., 5.], dtype=float32)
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
    """Whether any element of each row is true, or not zero.

    Args:
        axis: The static axis to reduce, or a tuple of axes. The default, 1, gives a result per row.
            `(0, 1)` gives a result per feature, and `None` a single one. Axis 0 alone is refused.
            For nested rows, pass the innermost ragged axis, such as 2, or a tuple of consecutive
            axes that reaches it, such as `(1, 2)`.
        where: A boolean `Ragged` with the same rows, true for the elements to include.
        keepdims: Whether to keep each reduced axis with size 1, so that the result broadcasts
            against this `Ragged`. It is static.

    Returns:
        By default, booleans of shape `[num_rows, *features]`. An empty row gives False. If `axis`
        leaves out axis 1, the result is a `Ragged`. A record gives a record of results.

    Example:
        >>> r = Ragged.from_rows([[1.0, 3.0], [], [5.0]])
        >>> (r > 2).any().tolist()
        [True, False, True]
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
    """Whether all the elements of each row are true, or not zero.

    Args:
        axis: The static axis to reduce, or a tuple of axes. The default, 1, gives a result per row.
            `(0, 1)` gives a result per feature, and `None` a single one. Axis 0 alone is refused.
            For nested rows, pass the innermost ragged axis, such as 2, or a tuple of consecutive
            axes that reaches it, such as `(1, 2)`.
        where: A boolean `Ragged` with the same rows, true for the elements to include.
        keepdims: Whether to keep each reduced axis with size 1, so that the result broadcasts
            against this `Ragged`. It is static.

    Returns:
        By default, booleans of shape `[num_rows, *features]`. An empty row gives True. If `axis`
        leaves out axis 1, the result is a `Ragged`. A record gives a record of results.

    Example:
        >>> r = Ragged.from_rows([[1.0, 3.0], [], [5.0]])
        >>> (r > 2).all().tolist()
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
    """The largest element of each row.

    A row that holds NaN gives NaN. Elements that tie for the maximum share the gradient equally.

    Args:
        axis: The static axis to reduce, or a tuple of axes. The default, 1, gives a result per row.
            `(0, 1)` gives a result per feature, and `None` a single one. Axis 0 alone is refused.
            For nested rows, pass the innermost ragged axis, such as 2, or a tuple of consecutive
            axes that reaches it, such as `(1, 2)`.
        where: A boolean `Ragged` with the same rows, true for the elements to include.
        keepdims: Whether to keep each reduced axis with size 1, so that the result broadcasts
            against this `Ragged`. It is static.
        initial: A lower bound on each result: a scalar, or an array that broadcasts to
            `[num_rows, *features]`. If `axis` leaves out axis 1, all rows must share it. A record
            takes one for all fields, or one per field.

    Returns:
        By default, an array of shape `[num_rows, *features]`, with the dtype of the elements. An
        empty row gives `initial`. Without that, it gives -inf, or the lowest value of an integer
        dtype. If `axis` leaves out axis 1, the result is a `Ragged`. A record gives a record of
        results.

    Raises:
        TypeError: If the elements are complex, since those have no order.

    Example:
        >>> r = Ragged.from_rows([[1.0, 3.0], [], [5.0]])
        >>> r.max().tolist()
        [3.0, -inf, 5.0]
        >>> r.max(initial=4).tolist()
        [4.0, 4.0, 5.0]
    """
    arguments = worker_arguments(self, initial, "initial", dtypes.of_max)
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
    """The smallest element of each row.

    A row that holds NaN gives NaN. Elements that tie for the minimum share the gradient equally.

    Args:
        axis: The static axis to reduce, or a tuple of axes. The default, 1, gives a result per row.
            `(0, 1)` gives a result per feature, and `None` a single one. Axis 0 alone is refused.
            For nested rows, pass the innermost ragged axis, such as 2, or a tuple of consecutive
            axes that reaches it, such as `(1, 2)`.
        where: A boolean `Ragged` with the same rows, true for the elements to include.
        keepdims: Whether to keep each reduced axis with size 1, so that the result broadcasts
            against this `Ragged`. It is static.
        initial: An upper bound on each result: a scalar, or an array that broadcasts to
            `[num_rows, *features]`. If `axis` leaves out axis 1, all rows must share it. A record
            takes one for all fields, or one per field.

    Returns:
        By default, an array of shape `[num_rows, *features]`, with the dtype of the elements. An
        empty row gives `initial`. Without that, it gives +inf, or the highest value of an integer
        dtype. If `axis` leaves out axis 1, the result is a `Ragged`. A record gives a record of
        results.

    Raises:
        TypeError: If the elements are complex, since those have no order.

    Example:
        >>> r = Ragged.from_rows([[1.0, 3.0], [], [5.0]])
        >>> r.min().tolist()
        [1.0, inf, 5.0]
        >>> r.min(initial=4).tolist()
        [1.0, 4.0, 4.0]
    """
    arguments = worker_arguments(self, initial, "initial", dtypes.of_max)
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
    """The position of the largest element in each row.

    If several elements tie, the first wins. In a row that holds NaN, the first NaN wins.

    Args:
        axis: One static axis, or `None`. The default, 1, gives a position in each row. `None` gives
            one position among all the numbers, as if they were flattened. Axis 0 and tuples are
            refused. For nested rows, pass the innermost ragged axis, such as 2.
        where: A boolean `Ragged` with the same rows, true for the elements that may be chosen.
            Positions still count the other elements.
        keepdims: Whether to keep each reduced axis with size 1, so that the result broadcasts
            against this `Ragged`. It is static.

    Returns:
        By default, integers of shape `[num_rows, *features]`. An empty row gives -1. A feature axis
        or an inner ragged axis gives a `Ragged`. A record gives a record of results.

    Raises:
        TypeError: If the elements are complex, since those have no order.

    Example:
        >>> r = Ragged.from_rows([[1.0, 3.0], [], [5.0]])
        >>> r.argmax().tolist()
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
    """The position of the smallest element in each row.

    If several elements tie, the first wins. In a row that holds NaN, the first NaN wins.

    Args:
        axis: One static axis, or `None`. The default, 1, gives a position in each row. `None` gives
            one position among all the numbers, as if they were flattened. Axis 0 and tuples are
            refused. For nested rows, pass the innermost ragged axis, such as 2.
        where: A boolean `Ragged` with the same rows, true for the elements that may be chosen.
            Positions still count the other elements.
        keepdims: Whether to keep each reduced axis with size 1, so that the result broadcasts
            against this `Ragged`. It is static.

    Returns:
        By default, integers of shape `[num_rows, *features]`. An empty row gives -1. A feature axis
        or an inner ragged axis gives a `Ragged`. A record gives a record of results.

    Raises:
        TypeError: If the elements are complex, since those have no order.

    Example:
        >>> r = Ragged.from_rows([[1.0, 3.0], [], [5.0]])
        >>> r.argmin().tolist()
        [0, -1, 0]
        >>> r.argmin(where=r > 2).tolist()
        [1, -1, 0]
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
    """The mean of each row.

    Args:
        axis: The static axis to reduce, or a tuple of axes. The default, 1, gives a result per row.
            `(0, 1)` gives a result per feature, and `None` a single one. Axis 0 alone is refused.
            For nested rows, pass the innermost ragged axis, such as 2, or a tuple of consecutive
            axes that reaches it, such as `(1, 2)`.
        where: A boolean `Ragged` with the same rows, true for the elements to include.
        keepdims: Whether to keep each reduced axis with size 1, so that the result broadcasts
            against this `Ragged`. It is static.
        fill: The result of a row with no element to include: a scalar, or an array that broadcasts
            to `[num_rows, *features]`. If `axis` leaves out axis 1, all rows must share it. A
            record takes one for all fields, or one per field.

    Returns:
        By default, an array of shape `[num_rows, *features]`. Floats keep their dtype, and integers
        give floats. An empty row gives `fill`, which is NaN by default. If `axis` leaves out axis
        1, the result is a `Ragged`. A record gives a record of results.

    Example:
        >>> r = Ragged.from_rows([[1.0, 3.0], [], [5.0]])
        >>> r.mean(fill=0).tolist()
        [2.0, 0.0, 5.0]
        >>> (r - r.mean(keepdims=True)).to_list()
        [[-1.0, 1.0], [], [0.0]]
    """
    arguments = worker_arguments(self, fill, "fill", dtypes.of_mean)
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
    """The variance of each row.

    Args:
        axis: The static axis to reduce, or a tuple of axes. The default, 1, gives a result per row.
            `(0, 1)` gives a result per feature, and `None` a single one. Axis 0 alone is refused.
            For nested rows, pass the innermost ragged axis, such as 2, or a tuple of consecutive
            axes that reaches it, such as `(1, 2)`.
        where: A boolean `Ragged` with the same rows, true for the elements to include.
        keepdims: Whether to keep each reduced axis with size 1, so that the result broadcasts
            against this `Ragged`. It is static.
        ddof: The sum of squares is divided by the number of elements minus `ddof`. Pass 1 for the
            sample variance.
        fill: The result of a row with too few elements: a scalar, or an array that broadcasts to
            `[num_rows, *features]`. If `axis` leaves out axis 1, all rows must share it. A record
            takes one for all fields, or one per field.

    Returns:
        By default, real floats of shape `[num_rows, *features]`. An empty row gives `fill`, which
        is NaN by default, and so does a row of `ddof` elements or fewer. If `axis` leaves out axis
        1, the result is a `Ragged`. A record gives a record of results.

    Example:
        >>> r = Ragged.from_rows([[1.0, 3.0], [], [5.0]])
        >>> r.var().tolist()
        [1.0, nan, 0.0]
        >>> r.var(ddof=1, fill=-1).tolist()
        [2.0, -1.0, -1.0]
    """
    arguments = worker_arguments(self, fill, "fill", dtypes.of_var, ddof)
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
    """The standard deviation of each row, which is the square root of its variance.

    A row whose elements are all equal has the gradient 0, not NaN.

    Args:
        axis: The static axis to reduce, or a tuple of axes. The default, 1, gives a result per row.
            `(0, 1)` gives a result per feature, and `None` a single one. Axis 0 alone is refused.
            For nested rows, pass the innermost ragged axis, such as 2, or a tuple of consecutive
            axes that reaches it, such as `(1, 2)`.
        where: A boolean `Ragged` with the same rows, true for the elements to include.
        keepdims: Whether to keep each reduced axis with size 1, so that the result broadcasts
            against this `Ragged`. It is static.
        ddof: The sum of squares is divided by the number of elements minus `ddof`. Pass 1 for the
            sample variance.
        fill: The result of a row with too few elements: a scalar, or an array that broadcasts to
            `[num_rows, *features]`. If `axis` leaves out axis 1, all rows must share it. A record
            takes one for all fields, or one per field.

    Returns:
        By default, real floats of shape `[num_rows, *features]`. An empty row gives `fill`, which
        is NaN by default, and so does a row of `ddof` elements or fewer. If `axis` leaves out axis
        1, the result is a `Ragged`. A record gives a record of results.

    Example:
        >>> Ragged.from_rows([[1.0, 5.0], [], [5.0]]).std().tolist()
        [2.0, nan, 0.0]
    """
    arguments = worker_arguments(self, fill, "fill", dtypes.of_var, ddof)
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
    """`log(sum(exp(row)))` for each row, computed without overflow.

    A row that holds only -inf gives -inf, with the gradient 0. A row that holds +inf gives +inf.

    Args:
        axis: The static axis to reduce, or a tuple of axes. The default, 1, gives a result per row.
            `(0, 1)` gives a result per feature, and `None` a single one. Axis 0 alone is refused.
            For nested rows, pass the innermost ragged axis, such as 2, or a tuple of consecutive
            axes that reaches it, such as `(1, 2)`.
        where: A boolean `Ragged` with the same rows, true for the elements to include.
        keepdims: Whether to keep each reduced axis with size 1, so that the result broadcasts
            against this `Ragged`. It is static.

    Returns:
        By default, an array of shape `[num_rows, *features]`. Floats keep their dtype, and integers
        give floats. An empty row gives -inf. If `axis` leaves out axis 1, the result is a `Ragged`.
        A record gives a record of results.

    Example:
        >>> Ragged.from_rows([[1000.0, -jnp.inf], []]).logsumexp().tolist()
        [1000.0, -inf]
    """
    return reduction(self, _logsumexp, axis, where, keepdims)
