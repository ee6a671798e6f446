"""The median and the quantiles, which sort each row and interpolate between two elements."""

from typing import Any, NamedTuple, Unpack, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int32, Shaped

from .. import _kernels as kernels
from .._core import dtypes
from .._core.arguments import as_array, as_numbers
from .._core.base import ArrayOrRecord, Ragged, is_ragged
from .._core.checks import Checks, numpy_if_concrete
from .._core.operation import operation
from .._kernels import AnyArray, PerRow, Slots, expand, masked, resize, wide_dtype
from .axes import Axes, FeatureAxes, FillOptions, RowAxes
from .groups import Groups, reduction, worker_arguments


def _interpolate(low: PerRow, high: PerRow, fraction: Float[Array, "rows ..."]) -> PerRow:
    """The point at `fraction` of the way from `low` to `high`.

    It is exact at both ends and between equal values. An infinity with no weight is ignored.
    """
    low = jnp.where((fraction == 1) & ~jnp.isfinite(low), high, low)
    high = jnp.where((fraction == 0) & ~jnp.isfinite(high), low, high)
    finite = jnp.isfinite(low) & jnp.isfinite(high)
    unbounded = (masked(~finite, low) + masked(~finite, high)) / 2
    low, high = masked(finite, low), masked(finite, high)
    # Prefer a step from the nearer end, which cannot leave the interval. Use the weighted mean in
    # two cases: across zero, where the step could overflow or cancel, and exactly halfway, where
    # the mean is rounded only once.
    steps, early = ((low > 0) | (high < 0)) & (fraction != 0.5), fraction < 0.5
    gap = masked(steps, high) - masked(steps, low)
    stepped = jnp.where(early, low, high) + jnp.where(early, fraction, fraction - 1) * gap
    out = jnp.where(steps, stepped, (1 - fraction) * low + fraction * high)
    return jnp.where(finite, out, unbounded)


class _Quantile(NamedTuple):
    """`q` as `value + rest`. If `q` was narrowed to float32, `rest` holds the digits it lost."""

    value: Shaped[AnyArray, "..."]
    rest: Shaped[AnyArray, "..."] | None


def _exact_product(
    q: Float[Array, ""], rest: Float[Array, ""], last: Int32[Array, "rows ..."]
) -> tuple[Int32[Array, "rows ..."], Float[Array, "rows ..."]]:
    """`(q + rest) * last` as an integer plus a small float, using no 64-bit type.

    A float32 product could miss by whole positions in a long row.
    """
    scaled = jnp.floor(q * 2.0**31)
    a, b = scaled.astype(jnp.uint32), 2 * last.astype(jnp.uint32)
    # a * b / 2**32, by long multiplication in halves of 16 bits.
    middle = (a >> 16) * (b & 0xFFFF) + ((a & 0xFFFF) * (b & 0xFFFF) >> 16)
    other = (a & 0xFFFF) * (b >> 16) + (middle & 0xFFFF)
    whole = (a >> 16) * (b >> 16) + (middle >> 16) + (other >> 16) + (a * b >> 31)
    small = lax.bitcast_convert_type(a * b, jnp.int32).astype(q.dtype) * 2.0**-32
    return whole.astype(jnp.int32), small + (q - scaled * 2.0**-31 + rest) * last.astype(q.dtype)


def _locate(
    last: Int32[Array, "rows ..."], q: _Quantile | None, dtype: Any
) -> tuple[Int32[Array, "rows ..."], Float[Array, "rows ..."]]:
    """Splits `q * last` into a position and the fraction of the way to the next one.

    `last` is each row's last position. `q=None` stands for the median.
    """
    if q is None:
        return last // 2, (last % 2).astype(dtype) / 2
    wide = jnp.dtype(jax.dtypes.canonicalize_dtype(jnp.float64))
    value, size = jnp.asarray(q.value, wide), last.astype(wide)
    fixed = lax.stop_gradient(value)
    if wide == jnp.float64:
        whole, small = 0, fixed * size
    else:
        whole, small = _exact_product(
            fixed, jnp.asarray(0 if q.rest is None else q.rest, wide), last
        )
    nearest = jnp.round(small)
    whole, small = whole + nearest.astype(jnp.int32), small - nearest
    if q.value.dtype != jnp.float64:
        # A q that misses an element only by its own rounding means that element. Otherwise the
        # next one would get a tiny weight, which matters if it is huge.
        rounding = 2.0**-24 if q.rest is None else 2.0**-46
        exact = fixed * 2**10 % 1 == 0  # Such as 0.5, which was not rounded.
        small = masked(exact | (jnp.abs(small) > rounding * fixed * size), small)
    position = jnp.clip(whole - (small < 0).astype(jnp.int32), 0, jnp.maximum(last - 1, 0))
    fraction = jnp.clip((whole - position).astype(wide) + small, 0, 1)
    return position, (fraction + (value - fixed) * size).astype(dtype)


def _quantile(groups: Groups, x: Slots, fill: Array, q: _Quantile | None) -> PerRow:
    dtype = dtypes.of_real_mean(x.dtype)
    x = groups.cast(x, wide_dtype(dtype))
    if groups.where is not None:
        x = masked(groups.members(), x, jnp.inf)  # Sorts after the numbers, and before NaN.
    offsets = lax.optimization_barrier(groups.offsets)
    x = resize(kernels.sort(offsets, x), max(1, len(x)))

    def read(slots: Int32[Array, "rows ..."]) -> PerRow:
        slots = jnp.broadcast_to(jnp.clip(slots, 0, len(x) - 1), (len(slots), *x.shape[1:]))
        return masked(count > 0, jnp.take_along_axis(x, slots, axis=0, mode="clip"))

    count, starts = groups.count(x.ndim), expand(offsets[:-1], x.ndim)
    last = jnp.maximum(count - 1, 0)
    position, fraction = _locate(last, q, x.dtype)
    low, high = read(starts + position), read(starts + jnp.minimum(position + 1, last))
    end = read(expand(offsets[1:] - 1, x.ndim))  # If the row holds NaN, it has sorted to here.
    out = jnp.where(jnp.isnan(end), end, _interpolate(low, high, fraction))
    return masked(count > 0, out.astype(dtype), fill)


def _reduce(
    r: Ragged, q: _Quantile | None, axis: Axes, where: Ragged | None, keepdims: bool, fill: Any
) -> Any:
    arguments = worker_arguments(r, fill, "fill", dtypes.of_real_mean, q)
    return reduction(r, _quantile, axis, where, keepdims, arguments)


@overload
def median(self: Ragged, axis: RowAxes = 1, **options: Unpack[FillOptions]) -> ArrayOrRecord: ...
@overload
def median(self: Ragged, axis: FeatureAxes, **options: Unpack[FillOptions]) -> Ragged: ...
@overload
def median(self: Ragged, axis: Axes, **options: Unpack[FillOptions]) -> ArrayOrRecord | Ragged: ...
@operation
def median(
    self: Ragged,
    axis: Axes = 1,
    *,
    where: Ragged | None = None,
    keepdims: bool = False,
    fill: Any = jnp.nan,
) -> ArrayOrRecord | Ragged:
    """The median of each row.

    A row of even length gives the mean of its two middle elements, which share the gradient. A row
    that holds NaN gives NaN.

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
        >>> Ragged.from_rows([[9.0, 1.0, 2.0, 4.0], [], [5.0]]).median().tolist()
        [3.0, nan, 5.0]
    """
    return _reduce(self, None, axis, where, keepdims, fill)


@overload
def quantile(
    self: Ragged, q: Any, axis: RowAxes = 1, **options: Unpack[FillOptions]
) -> ArrayOrRecord: ...
@overload
def quantile(self: Ragged, q: Any, axis: FeatureAxes, **options: Unpack[FillOptions]) -> Ragged: ...
@overload
def quantile(
    self: Ragged, q: Any, axis: Axes, **options: Unpack[FillOptions]
) -> ArrayOrRecord | Ragged: ...
@operation
def quantile(
    self: Ragged,
    q: Any,
    axis: Axes = 1,
    *,
    where: Ragged | None = None,
    keepdims: bool = False,
    fill: Any = jnp.nan,
) -> ArrayOrRecord | Ragged:
    """The quantile `q` of each row.

    As in `np.quantile`, the result is interpolated linearly between the two nearest elements. A row
    that holds NaN gives NaN.

    In float32, a `q` such as 0.3 is slightly off. If only that rounding makes `q` miss an element,
    the result is exactly that element.

    Args:
        q: A fraction in `[0, 1]`, or a vector of them. It may be traced, and has a gradient. A
            vector adds a first axis to the result, and the rows are still sorted only once.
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
        By default, an array of shape `[num_rows, *features]`, or `[len(q), num_rows, *features]`
        for a vector. Floats keep their dtype, and integers give floats. An empty row gives `fill`,
        which is NaN by default. If `axis` leaves out axis 1, the result is a `Ragged`. A record
        gives a record of results.

    Raises:
        ValueError: If `q` is outside `[0, 1]`, or if it is a vector and the result would be a
            `Ragged`.

    Example:
        >>> r = Ragged.from_rows([[0.0, 8.0, 4.0], [], [5.0]])
        >>> r.quantile(0.25).tolist()
        [2.0, nan, 5.0]
        >>> r.quantile([0.25, 1.0], fill=0).tolist()
        [[2.0, 0.0, 5.0], [8.0, 0.0, 5.0]]
    """
    given, checks = as_numbers(q, "q"), Checks()
    q = as_array(given, "q")
    if q.ndim > 1 or not any(jnp.issubdtype(q.dtype, t) for t in (jnp.floating, jnp.integer)):
        raise ValueError(
            f"q must be a real number or a vector of them, but it has shape {q.shape} and dtype "
            f"{q.dtype}.\nPass fractions, such as 0.5 or [0.25, 0.75]."
        )
    xp, levels = numpy_if_concrete(q)
    checks.fail_if(
        xp.ravel(~((levels >= 0) & (levels <= 1))),
        ValueError,
        "q must lie in [0, 1], but {which} does not.\nFor a percentile, divide by 100.",
        which=str(levels) if xp is not jnp else "this traced q",
    )
    narrowed = given.dtype == np.float64 and q.dtype == np.float32
    level = _Quantile(q, np.asarray(given - q, np.float32) if narrowed else None)
    if q.ndim == 0:
        return checks.guard(_reduce(self, level, axis, where, keepdims, fill))
    out = jax.vmap(lambda level: _reduce(self, level, axis, where, keepdims, fill))(level)
    if is_ragged(out):
        raise ValueError(
            f"With axis={axis} the result is a Ragged, which cannot have a first axis for "
            "q.\nPass one q at a time."
        )
    return checks.guard(out)
