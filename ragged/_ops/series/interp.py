"""Linear interpolation, with each row's own points."""

from collections.abc import Sequence
from typing import Any, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Inexact, PyTree

from ... import _kernels as kernels
from ..._core import dtypes
from ..._core.alignment import aligned_values
from ..._core.arguments import as_numbers
from ..._core.base import ArrayOrRecord, Ragged, is_ragged, offsets_of, require_ragged
from ..._core.checks import Checks
from ..._core.compare import Split, float_for, split
from ..._core.fields import plain_values, values_of
from ..._core.operation import operation
from ..._kernels import AnyArray, Offsets, expand, look_up, masked
from ..bins import as_queries, check_edges, queries_per_row, row_of_each_query, search
from ..select import require_same_num_rows

_OTHER_ROWS = (
    "xp and fp must have the same offsets, but {difference}.\n"
    "Pass one value of fp for each point of xp."
)


def _as_split(x: Array | Split, dtype: Any) -> Split:
    return Split(*(a.astype(dtype) for a in x)) if isinstance(x, Split) else split(x, dtype)


def _half_gap(a: Split, b: Split) -> Float[Array, "..."]:
    """`(a - b) / 2`, which cannot overflow. Integers are subtracted before they are rounded."""
    return (a.rounded / 2 - b.rounded / 2) + (a.rest - b.rest) / 2


def _on_line(
    x: Split, x0: Split, x1: Split, f0: Inexact[Array, "..."], f1: Inexact[Array, "..."]
) -> Inexact[Array, "..."]:
    """The value at `x` of the line from `(x0, f0)` to `(x1, f1)`, which may be one point."""
    gaps = _half_gap(x, x0), _half_gap(x1, x), _half_gap(x1, x0)
    after, before, width = (expand(gap, f0.ndim).astype(f0.dtype) for gap in gaps)
    finite = jnp.isfinite(width) & (width != 0) & jnp.isfinite(f0) & jnp.isfinite(f1)
    share = jnp.where(finite, after, 0) / jnp.where(finite, width, 1)
    usual = f0 + share * masked(finite, f1 - f0)

    # If something is infinite, do as NumPy does: extend the line from the left point. If that
    # gives NaN, extend it from the right point. If that does too and f0 == f1, use that value.
    slope = (f1 - f0) / width
    left, right = f0 + lax.stop_gradient(slope * after), f1 - lax.stop_gradient(slope * before)
    special = jnp.where(jnp.isnan(left), right, left)
    at_start = expand((x.rounded == x0.rounded) & (x.rest == x0.rest), f0.ndim)
    level = (width == 0) | (jnp.isnan(special) & (f0 == f1))
    return jnp.where(finite, usual, jnp.where(at_start | level, f0, special))


@jax.jit
def _interp(x: Array | Split, offsets: Offsets | None, xp: Ragged, fp: PyTree) -> PyTree[Array]:
    """`x` has one entry per slot of `offsets`. If `offsets` is None, it has one per row."""
    count = search(xp, x, offsets, True)
    bounds, x = lax.optimization_barrier((offsets_of(xp), x))
    starts, lengths = (expand(a, count.ndim) for a in row_of_each_query(bounds, x, offsets))
    # Outside the points, both neighbours are the nearest one.
    left, right = starts + jnp.maximum(count - 1, 0), starts + jnp.minimum(count, lengths - 1)

    def neighbours(values: Array, dtype: Any) -> list[Array]:
        values = kernels.cast(bounds, values, kernels.wide_dtype(dtype))
        return [look_up(values, i, repeats=True) for i in (left, right)]

    points = neighbours(values_of(xp), xp.dtype)

    def on_field(values: Array) -> Array:
        given = (values, values_of(xp), jax.tree.leaves(x)[0])
        with jax.numpy_dtype_promotion("standard"):
            dtype = jnp.result_type(*(dtypes.of_mean(a.dtype) for a in given))
        real = dtypes.of_var(kernels.wide_dtype(dtype))
        place, x0, x1 = (_as_split(a, real) for a in (x, *points))
        f0, f1 = neighbours(values, dtype)
        # Use x only where it lies between two points. In an empty row, the neighbours belong to
        # other rows, and a NaN in x would reach their gradient.
        between = Split(*(masked(left < right, jnp.broadcast_to(a, left.shape)) for a in place))
        out = masked(left < right, _on_line(between, x0, x1, f0, f1), f0)
        # As in NumPy, a row with one point gives that point's value even if x is NaN.
        known = (lengths == 1) | (lengths > 1) & ~jnp.isnan(place.rounded) & ~jnp.isnan(x0.rounded)
        out = masked(known, out, jnp.nan).astype(dtype)
        return out if offsets is None else masked(kernels.valid(offsets, len(out)), out)

    return jax.tree.map(on_field, fp)


def _as_coordinates(x: Any, dtype: Any) -> AnyArray | Split:
    """As `as_queries`, but a host float keeps its exact fraction if `xp` holds integers.

    A search needs only the float's order among the integers, so `as_queries` drops the fraction.
    """
    given = x if type(x) is int else as_numbers(x, "x")
    if not (isinstance(given, np.ndarray) and given.dtype.kind == "f" and dtype.kind in "iu"):
        return as_queries(x, dtype)
    with np.errstate(all="ignore"):
        rounded = given.astype(float_for(dtype))
        return Split(
            rounded, np.where(np.isfinite(rounded), given - rounded, 0).astype(rounded.dtype)
        )


@overload
def interp(x: Ragged, xp: Ragged, fp: Ragged) -> Ragged: ...
@overload
def interp(x: ArrayLike | Sequence[Any], xp: Ragged, fp: Ragged) -> ArrayOrRecord: ...
@operation
def interp(x: Any, xp: Ragged, fp: Ragged) -> Any:
    """Interpolate linearly between the points `(xp, fp)` of each row, as in `np.interp`.

    Before a row's first point the result is its first value, and after its last point its last
    value. Integers such as timestamps are subtracted before they are rounded to floats, so large
    ones stay accurate. The result is differentiable in all three arguments. Exactly at a point, the
    derivative is the slope to the right of it.

    The rows must not be nested.

    Args:
        x: Where to interpolate. Pass a `Ragged` with the same number of rows as `xp` and any
            lengths, an array of shape `[num_rows, ...]`, or one scalar for all rows.
        xp: The coordinates of the points, as a `Ragged` with no feature axes and each row in
            ascending order. If `x` equals several of them, the last one gives the value.
        fp: The values at the points, as a `Ragged` with the same rows as `xp`. It may have
            features, or be a record.

    Returns:
        Floats, with the features of `fp` as their last axes. They form a `Ragged` with the rows of
        `x`, an array that starts with the shape of `x`, or for a scalar an array with one entry per
        row. An empty row of `xp` gives NaN.

    Raises:
        ValueError: If a row of `xp` is not in ascending order, or if `xp` and `fp` have different
            rows.

    Example:
        >>> xp = Ragged.from_rows([[0, 10], [5], []])
        >>> fp = Ragged.from_rows([[1.0, 3.0], [7.0], []])
        >>> ragged.interp(5, xp, fp).tolist()
        [2.0, 7.0, nan]
        >>> ragged.interp(Ragged.from_rows([[5, 99], [0], [1]]), xp, fp).to_list()
        [[2.0, 3.0], [7.0], [nan]]
    """
    checks = Checks()
    check_edges(require_ragged(xp, "xp"), checks, "The points of xp")
    values = aligned_values(xp, require_ragged(fp, "fp"), checks, _OTHER_ROWS)
    if is_ragged(x):
        require_same_num_rows(x, xp, "x and xp")
        return checks.guard_rows(x, _interp(plain_values(x, "interp"), offsets_of(x), xp, values))
    places = queries_per_row(_as_coordinates(x, xp.dtype), len(xp))
    return checks.guard(_interp(places, None, xp, values))
