"""Giving each element the value of an earlier or a later one in its row."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int32

from ... import _kernels as kernels
from ..._core.arguments import as_integers
from ..._core.base import INT32_MAX, Ragged, offsets_of, same_rows
from ..._core.checks import Checks
from ..._core.fields import fields_of, map_fields
from ..._core.operation import operation
from ..._kernels import AnyArray, Offsets, Slots
from ..axes import as_where
from .fills import fills_for, put_fill


def _is_constant(fill: AnyArray | None) -> bool:
    """Whether a kernel can write this fill itself, which saves two passes over the data."""
    return isinstance(fill, np.ndarray) and fill.ndim == 0


@functools.partial(jax.jit, static_argnums=4)
def _shift(offsets: Offsets, x: Slots, n: Int32[Array, ""], fill: Array, constant: bool) -> Slots:
    n = jnp.maximum(n, -INT32_MAX)  # The gradient shifts by -n, which must fit in int32.
    if constant:
        return kernels.shift(offsets, x, n, fill)
    moved = kernels.shift(offsets, jnp.ones(len(x), bool), n)
    return put_fill(offsets, kernels.shift(offsets, x, n), moved, fill)


@operation
def shift(self: Ragged, n: Any = 1, *, fill: Any = jnp.nan) -> Ragged:
    """Give each element the value from `n` positions earlier in its row, as pandas' `shift` does.

    The rows must not be nested.

    Args:
        n: One integer, which may be traced. A negative `n` takes the value from later in the row.
        fill: The result where that position is outside the row: a scalar, or an array that
            broadcasts to `[num_rows, *features]`. A record takes one for all fields, or one per
            field. The default is NaN, so integers and booleans need another.

    Returns:
        A `Ragged` with the same rows, features and dtype. An empty row stays empty. A record is
        shifted field by field.

    Raises:
        ValueError: If the dtype of the elements cannot hold `fill`.

    Example:
        >>> r = Ragged.from_rows([[1.0, 2.0, 3.0], [], [4.0]])
        >>> r.shift().to_list()
        [[nan, 1.0, 2.0], [], [nan]]
        >>> r.shift(-1, fill=0).to_list()
        [[2.0, 3.0, 0.0], [], [0.0]]
    """
    offsets, n = offsets_of(self), as_integers(n, "n", saturate=True)
    if n.ndim:
        raise ValueError(
            f"n must be one integer, but it has shape {n.shape}.\n"
            "For several lags, shift once for each."
        )
    dtypes = [x.dtype for x in fields_of(self)]
    fills = fills_for(self, fill, dtypes, "An element with no neighbour to take")
    return same_rows(
        self, map_fields(lambda x, f: _shift(offsets, x, n, f, _is_constant(f)), self, fills)
    )


@functools.partial(jax.jit, static_argnums=(4, 5))
def _fill_forward(
    offsets: Offsets,
    x: Slots,
    where: Bool[Array, "capacity ..."] | None,
    fill: Array,
    constant: bool,
    reverse: bool,
) -> Slots:
    keep = ~jnp.isnan(jax.lax.optimization_barrier(x)) if where is None else where
    if constant:
        return kernels.fill_forward(offsets, x, keep, fill, reverse)
    found = kernels.fill_forward(offsets, keep, keep, False, reverse)
    return put_fill(offsets, kernels.fill_forward(offsets, x, keep, 0, reverse), found, fill)


@operation
def fill_forward(
    self: Ragged, *, where: Ragged | None = None, fill: Any = jnp.nan, reverse: bool = False
) -> Ragged:
    """Replace each missing value with the last value before it in its row that is not missing.

    The rows must not be nested.

    Args:
        where: A boolean `Ragged` with the same rows, true for the elements to keep and false for
            the missing ones. By default the NaNs are missing, in each feature on its own.
        fill: The result where there is no value to carry forward: a scalar, or an array that
            broadcasts to `[num_rows, *features]`. A record takes one for all fields, or one per
            field. The default is NaN, so with `where`, integers and booleans need another.
        reverse: Whether to take the next value in place of the last, as pandas' `bfill` does. It is
            static.

    Returns:
        A `Ragged` with the same rows, features and dtype. An empty row stays empty. A record is
        filled field by field.

    Example:
        >>> r = Ragged.from_rows([[jnp.nan, 1.0, jnp.nan, 2.0], [], [jnp.nan]])
        >>> r.fill_forward(fill=0).to_list()
        [[0.0, 1.0, 1.0, 2.0], [], [0.0]]
        >>> r.fill_forward(reverse=True).to_list()
        [[1.0, 1.0, 2.0, 2.0], [], [nan]]
    """
    offsets, checks = offsets_of(self), Checks()
    flags = as_where(self, where, checks)
    dtypes = [
        x.dtype if flags is not None or jnp.issubdtype(x.dtype, jnp.inexact) else None
        for x in fields_of(self)
    ]

    def on_field(x: Slots, fill: AnyArray | None) -> Slots:
        if fill is None:  # Without `where`, a field that cannot hold NaN has no gaps.
            return x
        return _fill_forward(offsets, x, flags, fill, _is_constant(fill), bool(reverse))

    fills = fills_for(self, fill, dtypes, "A gap at the start of a row")
    return checks.guard_rows(self, map_fields(on_field, self, fills))
