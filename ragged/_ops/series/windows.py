"""Statistics of the window that ends at each element."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int32

from ... import _kernels as kernels
from ..._core import dtypes, layout
from ..._core.arguments import as_size
from ..._core.base import INT32_MAX, Ragged, is_record, offsets_of, same_rows
from ..._core.checks import Checks
from ..._core.fields import fields_of, map_fields, values_of
from ..._core.operation import operation
from ..._kernels import Offsets, Slots, WindowOp, masked
from ..axes import as_where
from ..reduce import safe_sqrt
from .fills import fills_for, is_nan, put_fill
from .window_sizes import sizes_by_time, window_length

_TOO_FEW = "A window with too few elements"


class _Windows(eqx.Module):
    """Where the windows lie, and which of their elements count."""

    offsets: Offsets
    sizes: Int32[Array, " capacity"] | None  # None if every window has the static `length`.
    where: Bool[Array, "capacity ..."] | None
    length: int = eqx.field(static=True)
    min_count: int = eqx.field(static=True)

    def reduce(self, x: Slots, op: WindowOp) -> Slots:
        # The kernel takes an empty array in place of None, for `keep` and for `sizes`.
        keep = jnp.zeros((0, *x.shape[1:]), bool)
        if self.where is not None:
            keep = jnp.broadcast_to(kernels.expand(self.where, x.ndim), x.shape)
        sizes = jnp.zeros(0, jnp.int32) if self.sizes is None else self.sizes
        return kernels.reduce_windows(self.offsets, x, keep, sizes, op=op, window=self.length)

    def counts(self, like: Slots) -> Int32[Array, "capacity ..."]:
        if self.where is not None:
            counts = self.reduce(jnp.ones(self.where.shape, jnp.int32), "sum")
        elif self.sizes is not None:
            counts = self.sizes
        else:
            counts = jnp.minimum(layout.slot_positions(self.offsets, len(like)) + 1, self.length)
        return kernels.expand(counts, like.ndim)

    def fewest_for(self, op: WindowOp) -> int:
        """How many elements a window needs for a result. A mean or a variance needs one."""
        return max(self.min_count, int(op in ("mean", "var")))

    def can_have_fewer(self, count: int) -> bool:
        """Whether a window can have fewer elements. Without `where`, each has at least one."""
        return count > int(self.where is None)

    def widened(self, x: Slots, dtype: Any) -> Slots:
        """`x` in a dtype of 32 bits or more that holds the results of this `dtype`."""
        wide = kernels.wide_dtype(dtype)
        return kernels.cast(self.offsets, x, wide if wide.itemsize >= 4 else jnp.int32)

    def finish(self, out: Slots, dtype: Any, fill: Array | None, least: int) -> Slots:
        """Converts `out`, and puts `fill` where a window has fewer than `least` elements."""
        out = out.astype(dtype)
        return out if fill is None else put_fill(self.offsets, out, self.counts(out) >= least, fill)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _reduce(op: WindowOp, dtype: Any, w: _Windows, x: Slots, fill: Array | None) -> Slots:
    out = w.reduce(w.widened(x, dtype), op)
    # An empty window gives the limit of int32, which must become that of the narrower dtype.
    if op in ("max", "min") and out.dtype != dtype and out.dtype == jnp.int32:
        out = jnp.clip(out, *(int(kernels.identity(end, dtype)) for end in ("max", "min")))
    return w.finish(out, dtype, fill, w.fewest_for(op))


@functools.partial(jax.jit, static_argnums=0)
def _variance(root: bool, w: _Windows, x: Slots, fill: Array | None, ddof: Any) -> Slots:
    dtype, x = dtypes.of_var(x.dtype), w.widened(x, dtypes.of_mean(x.dtype))
    out = w.reduce(x.real, "var")
    out += w.reduce(x.imag, "var") if jnp.iscomplexobj(x) else 0

    def finish(out: Slots) -> Slots:
        return (safe_sqrt(out) if root else out).astype(dtype)

    if fill is None:  # Every window has a variance, and ddof is 0.
        return finish(out)
    count = w.counts(x).astype(out.dtype)
    freedom = count - jnp.asarray(ddof, out.dtype)
    defined = (freedom > 0) & (w.counts(x) >= w.fewest_for("var"))
    out = masked(defined, out) * (count / masked(defined, freedom, 1))
    return put_fill(w.offsets, finish(out), defined, fill)


@jax.jit
def _count(w: _Windows, like: Slots, fill: Array | None) -> Slots:
    counts = jnp.broadcast_to(w.counts(like), like.shape)
    return w.finish(masked(kernels.valid(w.offsets, len(like)), counts), int, fill, w.min_count)


class Rolling(eqx.Module):
    """The moving windows that `r.rolling` returns, one ending at each element of `r`.

    Call `sum`, `mean`, `min`, `max`, `var`, `std` or `count` on it. Each gives a `Ragged` with the
    rows of `r`, so an empty row stays empty.

    Example:
        >>> windows = Ragged.from_rows([[1, 3, 7], [], [4]]).rolling(2)
        >>> (windows.max() - windows.min()).to_list()
        [[0, 2, 4], [], [0]]
    """

    _rows: Ragged
    _sizes: Int32[Array, " capacity"] | None
    _where: Bool[Array, "capacity ..."] | None
    _length: int = eqx.field(static=True)
    _min_count: int = eqx.field(static=True)

    def _windows(self) -> _Windows:
        offsets = offsets_of(self._rows)
        return _Windows(offsets, self._sizes, self._where, self._length, self._min_count)

    def _each_field(
        self, run: Callable[..., Slots], dtype: Callable[[Any], Any], fill: Any, needs_fill: bool
    ) -> Ragged:
        found = [dtype(x.dtype) for x in fields_of(self._rows)]
        fills = fills_for(self._rows, fill, found if needs_fill else [None] * len(found), _TOO_FEW)
        return same_rows(self._rows, map_fields(run, self._rows, fills))

    def _reduce(self, op: WindowOp, dtype: Callable[[Any], Any], fill: Any) -> Ragged:
        w = self._windows()
        needs_fill = w.can_have_fewer(w.fewest_for(op))
        return self._each_field(
            lambda x, fill: _reduce(op, dtype(x.dtype), w, x, fill), dtype, fill, needs_fill
        )

    def _variance(self, root: bool, ddof: Any, fill: Any) -> Ragged:
        w = self._windows()
        plain = type(ddof) in (int, float) and ddof == 0
        needs_fill = not plain or w.can_have_fewer(w.fewest_for("var"))
        return self._each_field(
            lambda x, fill: _variance(root, w, x, fill, ddof), dtypes.of_var, fill, needs_fill
        )

    @operation
    def sum(self, *, fill: Any = jnp.nan) -> Ragged:
        """The sum of each window.

        Args:
            fill: The result of a window with fewer than `min_count` elements: a scalar, or an array
                that broadcasts to `[num_rows, *features]`. A record takes one for all fields, or
                one per field. The default is NaN, so integers need another if a window can have too
                few elements.

        Returns:
            A `Ragged` with one result per element of the original rows, in the dtype that `jnp.sum`
            gives. An empty row stays empty.

        Example:
            >>> r = Ragged.from_rows([[1.0, 3.0, 7.0], [], [4.0]])
            >>> r.rolling(2).sum().to_list()
            [[1.0, 4.0, 10.0], [], [4.0]]
            >>> r.rolling(2, min_count=2).sum(fill=0).to_list()
            [[0.0, 4.0, 10.0], [], [0.0]]
        """
        return self._reduce("sum", dtypes.of_sum, fill)

    @operation
    def mean(self, *, fill: Any = jnp.nan) -> Ragged:
        """The mean of each window.

        Args:
            fill: The result of a window that is empty, or has fewer than `min_count` elements: a
                scalar, or an array that broadcasts to `[num_rows, *features]`. A record takes one
                for all fields, or one per field.

        Returns:
            A `Ragged` with one result per element of the original rows. Floats keep their dtype,
            and integers give floats. An empty row stays empty.

        Example:
            >>> r = Ragged.from_rows([[1.0, 3.0, 7.0], [], [4.0]])
            >>> r.rolling(2).mean().to_list()
            [[1.0, 2.0, 5.0], [], [4.0]]
        """
        return self._reduce("mean", dtypes.of_mean, fill)

    @operation
    def max(self, *, fill: Any = jnp.nan) -> Ragged:
        """The largest element of each window.

        Elements that tie for a maximum share its gradient equally.

        Args:
            fill: The result of a window with fewer than `min_count` elements: a scalar, or an array
                that broadcasts to `[num_rows, *features]`. A record takes one for all fields, or
                one per field. The default is NaN, so integers need another if a window can have too
                few elements.

        Returns:
            A `Ragged` with one result per element of the original rows, in their dtype. An empty
            row stays empty.

        Example:
            >>> Ragged.from_rows([[5, 1, 2], [], [4]]).rolling(2).max().to_list()
            [[5, 5, 2], [], [4]]
        """
        return self._reduce("max", dtypes.of_max, fill)

    @operation
    def min(self, *, fill: Any = jnp.nan) -> Ragged:
        """The smallest element of each window.

        Elements that tie for a minimum share its gradient equally.

        Args:
            fill: The result of a window with fewer than `min_count` elements: a scalar, or an array
                that broadcasts to `[num_rows, *features]`. A record takes one for all fields, or
                one per field. The default is NaN, so integers need another if a window can have too
                few elements.

        Returns:
            A `Ragged` with one result per element of the original rows, in their dtype. An empty
            row stays empty.

        Example:
            >>> Ragged.from_rows([[5, 1, 2], [], [4]]).rolling(2).min().to_list()
            [[5, 1, 1], [], [4]]
        """
        return self._reduce("min", dtypes.of_max, fill)

    @operation
    def var(self, *, ddof: Any = 0, fill: Any = jnp.nan) -> Ragged:
        """The variance of each window.

        Args:
            ddof: The sum of squares is divided by the number of elements minus `ddof`. Pass 1 for
                the sample variance, which is the default in pandas.
            fill: The result of a window that is empty, has fewer than `min_count` elements, or has
                `ddof` elements or fewer: a scalar, or an array that broadcasts to
                `[num_rows, *features]`. A record takes one for all fields, or one per field.

        Returns:
            A `Ragged` with one real float per element of the original rows. An empty row stays
            empty.

        Example:
            >>> r = Ragged.from_rows([[1.0, 3.0, 7.0], [], [4.0]])
            >>> r.rolling(2).var().to_list()
            [[0.0, 1.0, 4.0], [], [0.0]]
            >>> r.rolling(2).var(ddof=1).to_list()
            [[nan, 2.0, 8.0], [], [nan]]
        """
        return self._variance(False, ddof, fill)

    @operation
    def std(self, *, ddof: Any = 0, fill: Any = jnp.nan) -> Ragged:
        """The standard deviation of each window, which is the square root of its variance.

        A window whose elements are all equal has the gradient 0, not NaN.

        Args:
            ddof: The sum of squares is divided by the number of elements minus `ddof`. Pass 1 for
                the sample variance, which is the default in pandas.
            fill: The result of a window that is empty, has fewer than `min_count` elements, or has
                `ddof` elements or fewer: a scalar, or an array that broadcasts to
                `[num_rows, *features]`. A record takes one for all fields, or one per field.

        Returns:
            A `Ragged` with one real float per element of the original rows. An empty row stays
            empty.

        Example:
            >>> r = Ragged.from_rows([[1.0, 3.0, 7.0], [], [4.0]])
            >>> r.rolling(2).std().to_list()
            [[0.0, 1.0, 2.0], [], [0.0]]
        """
        return self._variance(True, ddof, fill)

    @operation
    def count(self, *, fill: Any = jnp.nan) -> Ragged:
        """The number of elements in each window, apart from those that `where` leaves out.

        NaN counts like any other number. A record counts each element once, whatever its fields
        hold.

        Args:
            fill: The result of a window with fewer than `min_count` elements: an integer, or an
                array that broadcasts to `[num_rows, *features]`. You must pass it if `min_count` is
                above 1. Without it, an empty window gives 0.

        Returns:
            A `Ragged` with one integer per element of the original rows. An empty row stays empty.

        Example:
            >>> r = Ragged.from_rows([[1.0, 3.0, 7.0], [], [4.0]])
            >>> r.rolling(2).count().to_list()
            [[1, 2, 2], [], [1]]
            >>> r.rolling(2, where=r > 2).count().to_list()
            [[0, 1, 2], [], [1]]
        """
        w, rows = self._windows(), self._rows
        like = fields_of(rows)[0]
        if is_record(values_of(rows)):
            like = jnp.zeros(len(like), bool) if w.where is None else w.where
        if w.min_count > 1 and is_nan(fill):
            raise ValueError(
                f"{_TOO_FEW} would be NaN, but a count is an integer.\n"
                "Pass a number, such as fill=0."
            )
        needs_fill = w.can_have_fewer(w.min_count) and not is_nan(fill)
        dtype = jax.dtypes.canonicalize_dtype(int) if needs_fill else None
        (fill,) = fills_for(same_rows(rows, like), fill, [dtype], _TOO_FEW)
        return same_rows(rows, _count(w, like, fill))


@operation
def rolling(
    self: Ragged,
    window: Any,
    *,
    by: Ragged | None = None,
    where: Ragged | None = None,
    min_count: int = 1,
) -> Rolling:
    """Moving windows along each row, one ending at each element.

    Call a method of the result to get a statistic of each window, as in `r.rolling(3).mean()`. A
    NaN affects only the windows that hold it, and the cost does not grow with the window's size.

    The rows must not be nested.

    Args:
        window: How many elements a window holds, including the one at which it ends. Windows at the
            start of a row hold fewer. With `by`, it is a span of time instead, as a number in the
            unit of those times. It may be traced.
        by: The time of each element, as a `Ragged` with the same rows, each in ascending order. The
            window of an element at the time `t` then holds that element, and those before it whose
            time is in `(t - window, t]`.
        where: A boolean `Ragged` with the same rows, true for the elements to include. The others
            still take up a place in the window.
        min_count: The fewest included elements that a window needs for a result. It is static.

    Returns:
        An object with the methods `sum`, `mean`, `min`, `max`, `var`, `std` and `count`. Each gives
        a `Ragged` with the same rows, so an empty row stays empty. Each takes `fill`, NaN by
        default, as the result of a window with too few elements. `var` and `std` also take `ddof`,
        0 by default.

    Raises:
        ValueError: If `window` is not positive, if it counts fewer elements than `min_count`, or if
            the times in a row decrease or hold NaN.

    Example:
        >>> r = Ragged.from_rows([[1.0, 2.0, 6.0], [], [4.0]])
        >>> r.rolling(2).mean().to_list()
        [[1.0, 1.5, 4.0], [], [4.0]]
        >>> day = Ragged.from_rows([[0, 5, 12], [], [3]])
        >>> r.rolling(7, by=day).sum().to_list()
        [[1.0, 3.0, 6.0], [], [4.0]]
    """
    checks, min_count = Checks(), as_size(min_count, "min_count")
    flags = as_where(self, where, checks)
    if by is None:
        length, sizes = window_length(self, window, min_count, checks)
    else:
        length, sizes = INT32_MAX, sizes_by_time(self, window, by, checks)
    # Guarding the offsets alone saves a pass over the values, and every result depends on them.
    rows = same_rows(checks.guard_rows(self, ()), values_of(self))
    return Rolling(rows, sizes, flags, length, min_count)
