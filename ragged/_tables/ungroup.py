"""Putting the elements of rows back at their lines of a table. A *place* is a line's number."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int32, Integer, Shaped

from .. import _kernels as kernels
from .._core.alignment import aligned_values
from .._core.arguments import as_fills, as_size
from .._core.base import ArrayOrRecord, Ragged, is_ragged, is_record, require_ragged
from .._core.checks import Checks
from .._core.host_data import is_frame
from .._core.operation import operation
from .._core.per_row import check_broadcasts
from .._core.table_indices import as_int32, integer_values, outside_range
from .._core.transfer import on_device
from .._kernels import AnyArray, Offsets, Slots, is_traced
from .frames import map_columns

_OTHER_ROWS = (
    "r must have the rows of order, but {difference}.\n"
    "Cut order as r was cut, as with order.filter(keep) or order[:, 1:], and pass fill= for the "
    "places that are left out."
)


@jax.jit(static_argnums=2)
def _invert_traced(offsets: Offsets, places: Integer[Array, " capacity"], size: int) -> Any:
    places = kernels.masked(kernels.valid(offsets, len(places)), as_int32(offsets, places), size)
    sources, slots = jnp.full(size, -1, jnp.int32), jnp.arange(len(places), dtype=jnp.int32)
    return kernels.out_of_range_ok(
        lambda: sources.at[places].set(slots, mode="drop", wrap_negative_indices=False)
    )


def _invert(
    offsets: Offsets, places: Integer[Array, " capacity"], size: int, checks: Checks
) -> Int32[AnyArray, " {size}"]:
    """For each place, the slot of `order` that names it, or -1.

    Concrete places give a concrete result, and are checked at once, with no run-time check.
    """
    bad, extremes = outside_range(offsets, places, size)
    checks.fail_if(
        bad,
        IndexError,
        "order names place {place}, which is out of range for a result of size {size}.\n"
        "Pass size=, the length of the table. Negative places do not wrap.",
        place=extremes,
        size=size,
    )
    if is_traced(offsets, places):
        sources, total = _invert_traced(offsets, places, size), kernels.hide_constant(offsets)[-1]
    else:
        sources, total = np.full(size, -1, np.int32), np.asarray(offsets)[-1]
        sources[np.asarray(places)[:total]] = np.arange(total, dtype=np.int32)
    named = (sources >= 0).sum(dtype=np.int32)
    checks.fail_if(
        named < total,
        ValueError,
        "order names a place twice or more: its {total} elements name only {named} places.\n"
        "To add up the elements that share a place, use ragged.ops.segment_sum.",
        total=total,
        named=named,
    )
    return sources


@jax.jit
def _place(x: Slots, sources: Int32[Array, " size"], fill: Array | None) -> Shaped[Array, "..."]:
    sources = kernels.hide_constant(sources)
    out = kernels.look_up(x, sources)
    return out if fill is None else kernels.masked(sources >= 0, out, fill)


@operation
def ungroup(
    r: Ragged, order: Ragged, *, size: int | None = None, fill: Any = None
) -> ArrayOrRecord:
    """Put each element back at its line of a table, as `out[order] = r`. It undoes `ragged.take`.

    Args:
        r: The elements, with the same row lengths as `order`. They may have features, or be a
            record.
        order: The line number of each element, as `ragged.group_by` gives. No line may occur twice.
        size: The static length of the result. It defaults to `order.capacity`. For an `order` from
            `group_by` that is the length of the table, even after `filter` or a slice within rows.
            Pass `size` if you have chosen only some of the rows.
        fill: The value for lines that `order` leaves out. It broadcasts against the result, so it
            may be a whole column. For a record, pass one value for all fields or one per field.

    Returns:
        A JAX array `[size, *features]` with the dtype of `r`, or a record of such arrays. An empty
        row writes nothing. To give the result to Polars, convert it with `np.asarray`.

    Raises:
        IndexError: If a line number is outside `[0, size)`.
        ValueError: If a line occurs twice, if one is left out and `fill` is not given, or if `r`
            and `order` have different lengths. On traced data, these errors come at run time.

    Example:
        >>> order, _ = ragged.group_by(["b", "a", "b"])
        >>> running = ragged.take([1, 10, 2], order).cumsum()
        >>> ragged.ungroup(running, order).tolist()
        [1, 10, 3]
    """
    checks = Checks()
    places = integer_values(require_ragged(order, "order"), "order", checks)
    if places.ndim > 1:
        raise ValueError(
            f"order needs one place per element, but it has feature shape {places.shape[1:]}.\n"
            "Pass the result first, and the order second."
        )
    if not is_ragged(r):
        raise TypeError(
            f"r must be a Ragged with the rows of order, but it has type {type(r).__name__}.\n"
            "For one value per row, such as a mean, pass order.broadcast(x). For several Ragged, "
            "join them with ragged.zip."
        )
    size = len(places) if size is None else as_size(size, "size")
    values = aligned_values(order, r, checks, _OTHER_ROWS)
    if is_record(values) or not is_frame(fill):  # For a plain array, a frame is one 2-D fill.
        fill = map_columns(lambda column, _: column, fill, "fill")
    (fields, structure), fills = jax.tree.flatten(values), as_fills(fill, values)
    sources = _invert(order.offsets, places, size, checks)
    if any(f is None for f in fills):
        checks.fail_if(
            sources < 0,
            ValueError,
            "order does not name place {index}, and the result has size {size}.\n"
            "Pass fill= to give such places a value, or size= if the table is shorter.",
            size=size,
        )
    # Guarding the sources saves a pass over the result, and reaches the gradients too.
    sources = checks.guard(on_device(sources))

    def place(field: Array, fill: AnyArray | None) -> Array:
        check_broadcasts(fill, (size, *field.shape[1:]), "fill", "the result")
        return _place(field, sources, None if fill is None else on_device(fill))

    return structure.unflatten(map(place, fields, fills))
