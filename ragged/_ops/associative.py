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
from .nested_axes import read_axes, reduce_levels
from .select import compact

Operation = Callable[[Any, Any], Any]


def _checked(op: Operation) -> Operation:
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
    """Combine each row's elements in order with an associative `op`. An empty row gives `identity`.

    `op` takes two single elements, arrays or records, and returns one of the same type. It need
    not commute, and may close over parameters. `axis`, `where` and `keepdims` are those of `sum`,
    but an element stays whole: there is no feature axis to choose, and one flag an element.

    >>> Ragged.from_rows([[12, 18], [], [5]]).reduce(jnp.gcd, 0).tolist()
    [6, 0, 5]
    """
    if is_nested(self):
        innermost(self, "reduce")
        return reduce_levels(
            self,
            read_axes(self, axis),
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
                "\nPass one flag an element."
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
    """The running results of an associative `op` along each row. `op` is as for `reduce`.

    `reverse` is static. As in `lax.associative_scan`, it starts from the end of the row, and
    the later elements are then the first operand.

    >>> fill_forward = lambda a, b: jnp.where(b == 0, a, b)
    >>> Ragged.from_rows([[7, 0, 0, 3], [], [0, 1]]).associative_scan(fill_forward).to_list()
    [[7, 7, 7, 3], [], [0, 1]]
    """
    offsets, values = offsets_of(self), values_of(self)
    require_function(op, "associative_scan")
    return same_rows(
        self, compile_once(_scan_rows, op, bool(reverse), values, values)(offsets, values)
    )
