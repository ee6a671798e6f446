"""Reductions and scans with a user's operation."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from .._core.base import ArrayOrRecord, Ragged, offsets_of, same_rows
from .._core.checks import Checks
from .._core.compile_once import compile_once
from .._core.descend import innermost
from .._core.fields import fields_of, values_of
from .._core.levels import is_nested
from .._core.operation import operation
from .._core.user_function import require_function, require_same_type, row_fills
from .._kernels import AnyArray, Offsets, RowTree, SlotTree, associative
from .axes import Axes, as_where, normalise_axes
from .nested_axes import normalise_nested_axes, reduce_levels
from .select import compact

Operation = Callable[[Any, Any], Any]


def _checked(op: Operation) -> Operation:
    """`op`, made to raise if it returns another type than it takes."""
    advice = "It combines two single elements into one. Convert the elements to that type first."
    return lambda a, b: require_same_type(op(a, b), a, "op", advice)


def _reduce_rows(
    op: Operation, _: None, offsets: Offsets, values: SlotTree, empty: PyTree[AnyArray]
) -> RowTree:
    return associative.reduce(_checked(op), offsets, values, empty)


def _scan_rows(op: Operation, reverse: bool, offsets: Offsets, values: SlotTree) -> SlotTree:
    return associative.scan(_checked(op), offsets, values, reverse)


@operation
def reduce(
    self: Ragged,
    op: Operation,
    identity: Any,
    axis: Axes = 1,
    *,
    where: Ragged | None = None,
    keepdims: bool = False,
) -> ArrayOrRecord:
    """Combine the elements of each row, in order, with your own associative function.

    Args:
        op: A function that combines two single elements, arrays or records, into one of the same
            shape and dtype. It must be associative, so that `op(op(a, b), c)` equals
            `op(a, op(b, c))`. It need not be commutative, and may close over parameters.
        identity: The result of an empty row. It is never passed to `op`. It must broadcast to one
            element. A record takes one for all fields, or one per field.
        axis: The static axis to reduce: 1 for a result per row, or `(0, 1)` for a single result.
            `op` takes whole elements, so a feature axis is refused. For nested rows, pass the
            innermost ragged axis, such as 2, or a tuple of consecutive axes that reaches it, such
            as `(1, 2)`.
        where: A boolean `Ragged` with the same rows and one flag per element, true for the elements
            to include.
        keepdims: Whether to keep each reduced axis with size 1, so that the result broadcasts
            against this `Ragged`. It is static.

    Returns:
        By default, an array of shape `[num_rows, *features]`, with the dtype of the elements. An
        empty row gives `identity`. A record gives a record, and an inner axis of nested rows gives
        a `Ragged`.

    Raises:
        TypeError: If `op` returns another shape, dtype or record than it takes.

    Example:
        >>> Ragged.from_rows([[12, 18], [], [5]]).reduce(jnp.gcd, 0).tolist()
        [6, 0, 5]
    """
    if is_nested(self):
        innermost(self, "reduce")  # Refuses a record whose fields have inner rows of their own.
        return reduce_levels(
            self,
            normalise_nested_axes(self, axis),
            where,
            keepdims,
            lambda rows, axes, w: reduce(rows, op, identity, axes, where=w, keepdims=keepdims),
        )
    offsets, values, checks = offsets_of(self), values_of(self), Checks()
    require_function(op, "reduce")
    axes, *others = {normalise_axes(axis, x.ndim + 1) for x in fields_of(self)}
    if others or axes not in ((1,), (0, 1)):
        raise ValueError(
            f"reduce combines whole elements, so it cannot take axis={axis} here.\n"
            "Use axis=1 for one result per row, or axis=(0, 1) for one in all. To combine the "
            "features of each element, use r.map."
        )
    empty, flags = row_fills(identity, values, "identity"), as_where(self, where, checks)
    if flags is not None:
        if flags.ndim > 1:
            raise ValueError(
                f"reduce combines whole elements, but where= has feature shape {flags.shape[1:]}."
                "\nPass one flag per element."
            )
        values, offsets = compact(offsets, values, flags)
    if 0 in axes:
        offsets = jnp.stack([offsets[0], offsets[-1]])
    out = compile_once(_reduce_rows, op, None, values, values)(offsets, values, empty)
    if keepdims or 0 in axes:
        out = jax.tree.map(lambda x: x[:, None] if keepdims else x[0], out)
    return checks.guard(out)


@operation
def associative_scan(self: Ragged, op: Operation, *, reverse: bool = False) -> Ragged:
    """The running results of your own associative function along each row.

    The row `[a, b, c]` becomes `[a, op(a, b), op(op(a, b), c)]`. Nested rows are refused.

    Args:
        op: A function that combines two single elements, arrays or records, into one of the same
            shape and dtype. It must be associative, so that `op(op(a, b), c)` equals
            `op(a, op(b, c))`. It need not be commutative, and may close over parameters.
        reverse: Whether to run from the end of each row to its start. It is static. As in
            `lax.associative_scan`, the later elements are then the first argument of `op`.

    Returns:
        A `Ragged` with the same rows, features and dtype. An empty row stays empty.

    Raises:
        TypeError: If `op` returns another shape, dtype or record than it takes.

    Example:
        >>> last_nonzero = lambda a, b: jnp.where(b == 0, a, b)
        >>> Ragged.from_rows([[7, 0, 0, 3], [], [0, 1]]).associative_scan(last_nonzero).to_list()
        [[7, 7, 7, 3], [], [0, 1]]
    """
    offsets, values = offsets_of(self), values_of(self)
    require_function(op, "associative_scan")
    return same_rows(
        self, compile_once(_scan_rows, op, bool(reverse), values, values)(offsets, values)
    )
