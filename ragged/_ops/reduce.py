"""Reductions. Each is a short worker on `Groups`, so that it serves every axis."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from .._core import dtypes as _dtypes
from .._core.arguments import as_fills
from .._core.base import offsets_of
from .._kernels import Op, PerRow, Slots, masked, wide
from .axes import Groups, reduction

if TYPE_CHECKING:
    from .._ragged import Ragged


def _accumulate(op: Op, groups: Groups, x: Slots) -> PerRow:
    return groups.reduce(x, op, _dtypes.of_sum(x.dtype))


def _test(op: Op, groups: Groups, x: Slots) -> PerRow:
    return groups.reduce(groups.cast(x, bool), op)


def _extreme(op: Op, groups: Groups, x: Slots, initial: Array | None) -> PerRow:
    out = groups.reduce(x.astype(_dtypes.of_max(x.dtype)), op)
    if initial is None:
        return out
    return (lax.max if op == "max" else lax.min)(out, jnp.broadcast_to(initial, out.shape))


def _find(op: Op, groups: Groups, x: Slots) -> PerRow:
    x = lax.stop_gradient(x.astype(_dtypes.of_max(x.dtype)))
    return groups.find(x, groups.reduce(x, op))


def _logsumexp(groups: Groups, x: Slots) -> PerRow:
    return groups.reduce(x, "logsumexp", _dtypes.of_logsumexp(x.dtype))


def _per_member(groups: Groups, total: PerRow) -> PerRow:
    return total / jnp.maximum(groups.count(total.ndim), 1).astype(total.dtype)


def _mean(groups: Groups, x: Slots, fill: Array) -> PerRow:
    dtype = _dtypes.of_mean(x.dtype)
    out = _per_member(groups, groups.reduce(x, dtype=wide(dtype))).astype(dtype)
    return masked(groups.count(x.ndim) > 0, out, fill)


def _spread(root: bool, groups: Groups, x: Slots, fill: Array, ddof: Array) -> PerRow:
    dtype, fixed = _dtypes.of_var(x.dtype), lax.stop_gradient(x)
    # The mean is refined once, which makes it exact on a constant row. Otherwise its rounding
    # error would pass for spread, and give std a gradient of order 1.
    rough = _per_member(groups, groups.reduce(fixed, dtype=wide(_dtypes.of_mean(x.dtype))))
    centre = rough + _per_member(groups, groups.deviation(x, rough, squared=False))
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
_any, _all = (functools.partial(_test, op) for op in ("max", "min"))
_max, _min = (functools.partial(_extreme, op) for op in ("max", "min"))
_argmax, _argmin = (functools.partial(_find, op) for op in ("max", "min"))
_var, _std = (functools.partial(_spread, root) for root in (False, True))


def with_fill(r: Ragged, fill: Any, name: str, dtype: Any, *rest: Any) -> list[tuple[Any, ...]]:
    offsets_of(r)
    if fill is None and name == "fill":
        raise TypeError("fill must be a number, but it is None. Leave it out to get NaN.")
    return [(f, *rest) for f in as_fills(fill, r.values, name, dtype)]


def sum(
    self: Ragged, axis: int | None = 1, *, where: Ragged | None = None, keepdims: bool = False
) -> Any:
    """The sum of each row. An empty row gives 0.

    Every reduction works on a record field by field, and takes these arguments:

    Args:
        axis: Static. 1 gives one result a row, `None` one result in all, and a feature axis
            a `Ragged`.
        where: A boolean `Ragged` with the same rows, true for the elements to include.
        keepdims: Static. Keeps the axis with size 1, so that the result works as an operand.

    >>> Ragged.from_rows([[1.0, 3.0], [], [5.0]]).sum()
    Array([4., 0., 5.], dtype=float32)
    """
    return reduction(self, _sum, axis, where, keepdims)


def prod(
    self: Ragged, axis: int | None = 1, *, where: Ragged | None = None, keepdims: bool = False
) -> Any:
    """The product of each row, differentiable at zeros. An empty row gives 1.

    >>> Ragged.from_rows([[1.0, 3.0], [], [5.0]]).prod()
    Array([3., 1., 5.], dtype=float32)
    """
    return reduction(self, _prod, axis, where, keepdims)


def any(
    self: Ragged, axis: int | None = 1, *, where: Ragged | None = None, keepdims: bool = False
) -> Any:
    """Whether any element of each row is true. An empty row gives False.

    >>> (Ragged.from_rows([[1.0, 3.0], [], [5.0]]) > 4).any().tolist()
    [False, False, True]
    """
    return reduction(self, _any, axis, where, keepdims)


def all(
    self: Ragged, axis: int | None = 1, *, where: Ragged | None = None, keepdims: bool = False
) -> Any:
    """Whether all elements of each row are true. An empty row gives True.

    >>> (Ragged.from_rows([[1.0, 3.0], [], [5.0]]) > 4).all().tolist()
    [False, True, True]
    """
    return reduction(self, _all, axis, where, keepdims)


def max(
    self: Ragged,
    axis: int | None = 1,
    *,
    where: Ragged | None = None,
    keepdims: bool = False,
    initial: Any = None,
) -> Any:
    """The largest of each row and `initial`. Ties share the gradient equally.

    An empty row gives `initial`, or else -inf or the dtype's lowest integer.

    >>> Ragged.from_rows([[1.0, 3.0], [], [5.0]]).max().tolist()
    [3.0, -inf, 5.0]
    """
    arguments = with_fill(self, initial, "initial", _dtypes.of_max)
    return reduction(self, _max, axis, where, keepdims, arguments)


def min(
    self: Ragged,
    axis: int | None = 1,
    *,
    where: Ragged | None = None,
    keepdims: bool = False,
    initial: Any = None,
) -> Any:
    """The smallest of each row and `initial`. Ties share the gradient equally.

    An empty row gives `initial`, or else +inf or the dtype's highest integer.

    >>> Ragged.from_rows([[1.0, 3.0], [], [5.0]]).min(initial=4).tolist()
    [1.0, 4.0, 4.0]
    """
    arguments = with_fill(self, initial, "initial", _dtypes.of_max)
    return reduction(self, _min, axis, where, keepdims, arguments)


def argmax(
    self: Ragged, axis: int | None = 1, *, where: Ragged | None = None, keepdims: bool = False
) -> Any:
    """The position of the first largest element, or NaN, in each row. An empty row gives -1.

    >>> Ragged.from_rows([[1.0, 3.0], [], [5.0]]).argmax().tolist()
    [1, -1, 0]
    """
    return reduction(self, _argmax, axis, where, keepdims)


def argmin(
    self: Ragged, axis: int | None = 1, *, where: Ragged | None = None, keepdims: bool = False
) -> Any:
    """The position of the first smallest element, or NaN, in each row. An empty row gives -1.

    >>> Ragged.from_rows([[1.0, 3.0], [], [5.0]]).argmin().tolist()
    [0, -1, 0]
    """
    return reduction(self, _argmin, axis, where, keepdims)


def mean(
    self: Ragged,
    axis: int | None = 1,
    *,
    where: Ragged | None = None,
    keepdims: bool = False,
    fill: Any = jnp.nan,
) -> Any:
    """The mean of each row. An empty row gives `fill`.

    >>> Ragged.from_rows([[1.0, 3.0], [], [5.0]]).mean(fill=0).tolist()
    [2.0, 0.0, 5.0]
    """
    arguments = with_fill(self, fill, "fill", _dtypes.of_mean)
    return reduction(self, _mean, axis, where, keepdims, arguments)


def var(
    self: Ragged,
    axis: int | None = 1,
    *,
    where: Ragged | None = None,
    keepdims: bool = False,
    ddof: float = 0,
    fill: Any = jnp.nan,
) -> Any:
    """The variance of each row. A row of `ddof` elements or fewer gives `fill`.

    >>> Ragged.from_rows([[1.0, 3.0], [], [5.0]]).var().tolist()
    [1.0, nan, 0.0]
    """
    arguments = with_fill(self, fill, "fill", _dtypes.of_var, ddof)
    return reduction(self, _var, axis, where, keepdims, arguments)


def std(
    self: Ragged,
    axis: int | None = 1,
    *,
    where: Ragged | None = None,
    keepdims: bool = False,
    ddof: float = 0,
    fill: Any = jnp.nan,
) -> Any:
    """The square root of `var`. A constant row has gradient 0.

    >>> Ragged.from_rows([[1.0, 3.0], [], [5.0]]).std().tolist()
    [1.0, nan, 0.0]
    """
    arguments = with_fill(self, fill, "fill", _dtypes.of_var, ddof)
    return reduction(self, _std, axis, where, keepdims, arguments)


def logsumexp(
    self: Ragged, axis: int | None = 1, *, where: Ragged | None = None, keepdims: bool = False
) -> Any:
    """`log(sum(exp(row)))` without overflow. An empty row gives -inf.

    A row of -inf gives -inf and gradient 0. A row with +inf gives +inf.

    >>> Ragged.from_rows([[1000.0, -jnp.inf], []]).logsumexp().tolist()
    [1000.0, -inf]
    """
    return reduction(self, _logsumexp, axis, where, keepdims)
