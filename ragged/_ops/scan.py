"""Running results and the softmax, which give each element a value from the others in its row."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from .. import _kernels as kernels
from .._core import dtypes
from .._core.base import Ragged, offsets_of
from .._core.checks import Checks
from .._core.fields import fields_of, map_fields
from .._core.levels import is_nested
from .._core.operation import operation
from .._kernels import Offsets, Op, Slots, masked
from .axes import as_where, normalise_axis
from .nested_axes import scan_innermost

_RESULT_DTYPE = {
    "sum": dtypes.of_sum,
    "prod": dtypes.of_sum,
    "max": dtypes.of_max,
    "min": dtypes.of_max,
    "logsumexp": dtypes.of_real_mean,
}


@functools.partial(jax.jit, static_argnums=(3, 4, 5))
def _scan_field(
    offsets: Offsets, x: Slots, where: Array | None, op: Op, reverse: bool, exclusive: bool
) -> Slots:
    dtype = _RESULT_DTYPE[op](x.dtype)
    x = kernels.cast(offsets, x, dtype)
    if where is not None:
        wide = kernels.wide_dtype(dtype)  # Some 8-bit floats have no infinity.
        members = masked(kernels.valid(offsets, len(x)), where)
        x = masked(members, x.astype(wide), kernels.identity(op, wide))
    return kernels.scan(offsets, x, op, reverse, exclusive).astype(dtype)


def _require_ragged_axis(r: Ragged, axis: int) -> None:
    if any(normalise_axis(axis, x.ndim + 1) != 1 for x in fields_of(r)):
        raise ValueError(
            f"This operation runs along each row, which is axis=1, but it got axis={axis}.\n"
            "For a feature axis, map the dense function, as in r.map(jax.nn.softmax)."
        )


def _along_rows(
    on_field: Callable[..., Slots], r: Ragged, axis: int, where: Ragged | None
) -> Ragged:
    """Checks `axis` and `where`, and replaces each field `x` by `on_field(offsets, x, flags)`."""
    if is_nested(r):
        return scan_innermost(r, axis, where, functools.partial(_along_rows, on_field))
    _require_ragged_axis(r, axis)
    offsets, checks = offsets_of(r), Checks()
    flags = as_where(r, where, checks)
    return checks.guard_rows(r, map_fields(lambda x: on_field(offsets, x, flags), r))


def _scan(
    r: Ragged, op: Op, axis: int, reverse: bool, exclusive: bool, where: Ragged | None
) -> Ragged:
    options = op, bool(reverse), bool(exclusive)
    return _along_rows(lambda *arrays: _scan_field(*arrays, *options), r, axis, where)


@operation
def cumsum(
    self: Ragged,
    axis: int = 1,
    *,
    reverse: bool = False,
    exclusive: bool = False,
    where: Ragged | None = None,
) -> Ragged:
    """The running sum along each row.

    Args:
        axis: The static axis to run along, which must be the ragged axis, 1. For nested rows, pass
            the innermost ragged axis, such as 2.
        reverse: Whether to run from the end of each row to its start. It is static.
        exclusive: Whether to leave each element out of its own result. It is static. A row's first
            result is then 0.
        where: A boolean `Ragged` with the same rows, true for the elements to include. Any other
            element counts as 0, even if it is NaN, and gets no gradient.

    Returns:
        A `Ragged` with the same rows and features, in the dtype that `jnp.sum` gives. An empty row
        stays empty. A record gives a record of results.

    Example:
        >>> r = Ragged.from_rows([[1, 2, 3], [], [4]])
        >>> r.cumsum().to_list()
        [[1, 3, 6], [], [4]]
        >>> r.cumsum(exclusive=True).to_list()
        [[0, 1, 3], [], [0]]
        >>> r.cumsum(where=r % 2 == 1).to_list()
        [[1, 1, 4], [], [0]]
    """
    return _scan(self, "sum", axis, reverse, exclusive, where)


@operation
def cumprod(
    self: Ragged,
    axis: int = 1,
    *,
    reverse: bool = False,
    exclusive: bool = False,
    where: Ragged | None = None,
) -> Ragged:
    """The running product along each row.

    The gradient is correct even if a row holds zeros.

    Args:
        axis: The static axis to run along, which must be the ragged axis, 1. For nested rows, pass
            the innermost ragged axis, such as 2.
        reverse: Whether to run from the end of each row to its start. It is static.
        exclusive: Whether to leave each element out of its own result. It is static. A row's first
            result is then 1.
        where: A boolean `Ragged` with the same rows, true for the elements to include. Any other
            element counts as 1, even if it is NaN, and gets no gradient.

    Returns:
        A `Ragged` with the same rows and features, in the dtype that `jnp.prod` gives. An empty row
        stays empty. A record gives a record of results.

    Example:
        >>> r = Ragged.from_rows([[2, 3, 4], [], [5]])
        >>> r.cumprod().to_list()
        [[2, 6, 24], [], [5]]
        >>> r.cumprod(exclusive=True).to_list()
        [[1, 2, 6], [], [1]]
    """
    return _scan(self, "prod", axis, reverse, exclusive, where)


@operation
def cummax(
    self: Ragged,
    axis: int = 1,
    *,
    reverse: bool = False,
    exclusive: bool = False,
    where: Ragged | None = None,
) -> Ragged:
    """The running maximum along each row.

    Elements that tie for a maximum share its gradient equally. For integers, the dtype's lowest
    value takes the place of -inf below.

    Args:
        axis: The static axis to run along, which must be the ragged axis, 1. For nested rows, pass
            the innermost ragged axis, such as 2.
        reverse: Whether to run from the end of each row to its start. It is static.
        exclusive: Whether to leave each element out of its own result. It is static. A row's first
            result is then -inf.
        where: A boolean `Ragged` with the same rows, true for the elements to include. Any other
            element counts as -inf, even if it is NaN, and gets no gradient.

    Returns:
        A `Ragged` with the same rows, features and dtype. An empty row stays empty. A record gives
        a record of results.

    Example:
        >>> Ragged.from_rows([[1, 3, 2], [], [0]]).cummax().to_list()
        [[1, 3, 3], [], [0]]
    """
    return _scan(self, "max", axis, reverse, exclusive, where)


@operation
def cummin(
    self: Ragged,
    axis: int = 1,
    *,
    reverse: bool = False,
    exclusive: bool = False,
    where: Ragged | None = None,
) -> Ragged:
    """The running minimum along each row.

    Elements that tie for a minimum share its gradient equally. For integers, the dtype's highest
    value takes the place of +inf below.

    Args:
        axis: The static axis to run along, which must be the ragged axis, 1. For nested rows, pass
            the innermost ragged axis, such as 2.
        reverse: Whether to run from the end of each row to its start. It is static.
        exclusive: Whether to leave each element out of its own result. It is static. A row's first
            result is then +inf.
        where: A boolean `Ragged` with the same rows, true for the elements to include. Any other
            element counts as +inf, even if it is NaN, and gets no gradient.

    Returns:
        A `Ragged` with the same rows, features and dtype. An empty row stays empty. A record gives
        a record of results.

    Example:
        >>> r = Ragged.from_rows([[1, 3, 2], [], [0]])
        >>> r.cummin().to_list()
        [[1, 1, 1], [], [0]]
        >>> r.cummin(reverse=True).to_list()
        [[1, 2, 2], [], [0]]
    """
    return _scan(self, "min", axis, reverse, exclusive, where)


@operation
def cumlogsumexp(
    self: Ragged,
    axis: int = 1,
    *,
    reverse: bool = False,
    exclusive: bool = False,
    where: Ragged | None = None,
) -> Ragged:
    """`log(cumsum(exp(row)))` for each row, computed without overflow.

    Args:
        axis: The static axis to run along, which must be the ragged axis, 1. For nested rows, pass
            the innermost ragged axis, such as 2.
        reverse: Whether to run from the end of each row to its start. It is static.
        exclusive: Whether to leave each element out of its own result. It is static. A row's first
            result is then -inf.
        where: A boolean `Ragged` with the same rows, true for the elements to include. Any other
            element counts as -inf, even if it is NaN, and gets no gradient.

    Returns:
        A `Ragged` with the same rows and features. Floats keep their dtype, and integers give
        floats. An empty row stays empty. A record gives a record of results.

    Example:
        >>> Ragged.from_rows([[-jnp.inf, 1000.0, 0.0], []]).cumlogsumexp().to_list()
        [[-inf, 1000.0, 1000.0], []]
    """
    return _scan(self, "logsumexp", axis, reverse, exclusive, where)


# Inline, so that `map` can see that the gradient has zeros in the padding.
@functools.partial(jax.jit, static_argnums=3, inline=kernels.INLINE_EARLY)
def _softmax_field(offsets: Offsets, x: Slots, where: Array | None, log: bool) -> Slots:
    x = kernels.cast(offsets, x, dtypes.of_real_mean(x.dtype))
    if where is None:
        return kernels.softmax(offsets, x, log)
    real = kernels.valid(offsets, len(x))
    where = masked(real, where)
    out = kernels.softmax(
        offsets, masked(where, x.astype(kernels.wide_dtype(x.dtype)), -jnp.inf), log
    )
    # Masked again, because a NaN among the other elements spreads over the whole row.
    return masked(real, masked(where, out, -jnp.inf if log else 0)).astype(x.dtype)


def _softmax(r: Ragged, axis: int, where: Ragged | None, log: bool) -> Ragged:
    return _along_rows(lambda *arrays: _softmax_field(*arrays, log), r, axis, where)


@operation
def softmax(self: Ragged, axis: int = 1, *, where: Ragged | None = None) -> Ragged:
    """`exp(row) / sum(exp(row))` for each row, computed without overflow.

    A row that holds only -inf gives zeros. If a row holds +inf, the elements at +inf share all the
    weight.

    Args:
        axis: The static axis to run along, which must be the ragged axis, 1. For nested rows, pass
            the innermost ragged axis, such as 2.
        where: A boolean `Ragged` with the same rows, true for the elements to include. Any other
            element gives 0, and does not affect the rest of its row.

    Returns:
        A `Ragged` with the same rows and features. Floats keep their dtype, and integers give
        floats. An empty row stays empty. A record gives a record of results.

    Example:
        >>> r = Ragged.from_rows([[-200.0, -200.0], [], [7.0, jnp.nan]])
        >>> r.softmax(where=r == r).to_list()
        [[0.5, 0.5], [], [1.0, 0.0]]
    """
    return _softmax(self, axis, where, log=False)


@operation
def log_softmax(self: Ragged, axis: int = 1, *, where: Ragged | None = None) -> Ragged:
    """The logarithm of each row's softmax, which is `row - logsumexp(row)`.

    It stays accurate where the softmax itself would round to 0. A row that holds only -inf gives
    -inf throughout.

    Args:
        axis: The static axis to run along, which must be the ragged axis, 1. For nested rows, pass
            the innermost ragged axis, such as 2.
        where: A boolean `Ragged` with the same rows, true for the elements to include. Any other
            element gives -inf, and does not affect the rest of its row.

    Returns:
        A `Ragged` with the same rows and features. Floats keep their dtype, and integers give
        floats. An empty row stays empty. A record gives a record of results.

    Example:
        >>> Ragged.from_rows([[0.0, -1000.0], [], [-jnp.inf]]).log_softmax().to_list()
        [[0.0, -1000.0], [], [-inf]]
    """
    return _softmax(self, axis, where, log=True)
