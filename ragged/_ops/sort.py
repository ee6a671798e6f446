"""Ordering the elements inside each row."""

import functools
from typing import Any

import jax

from .. import _kernels as kernels
from .._core import dtypes, layout
from .._core.alignment import aligned_values
from .._core.arguments import as_integers
from .._core.base import Ragged, build, is_ragged, is_record, offsets_of, same_rows
from .._core.checks import Checks, numpy_if_concrete
from .._core.descend import at_level, map_inner, outer_levels, per_inner_row
from .._core.fields import copy_runs, gather, plain_elements, plain_values, values_of
from .._core.inner_rows import concretely, move_rows, rows_from
from .._core.levels import elements_of, is_nested, shared_levels, slots_of
from .._core.offsets import to_offsets
from .._core.operation import operation
from .._core.transfer import on_device
from .._kernels import Offsets, Slots, SlotTree
from .select import compact


def _as_sort_key(r: Ragged, by: Any, name: str) -> Ragged | None:
    """The `Ragged` that `r` is ordered by, or None for its own elements."""
    if by is None:
        if is_record(elements_of(r)):
            raise TypeError(
                f"{name} needs to know what to order a record by.\n"
                "Pass by='name' for a field, or give by= a Ragged with one key per element."
            )
        return None
    keys = r[by] if isinstance(by, str) else by
    if not is_ragged(keys):
        hint = " To reverse the order, pass descending=True." * isinstance(by, bool)
        raise TypeError(
            f"by must be a Ragged or the name of a field, but it has type {type(by).__name__}.\n"
            "Make the keys with r.map(f) or r.with_values(keys). For several keys, sort by each "
            "in turn, the most important last." + hint
        )
    if features := plain_elements(keys, "by").shape[1:]:
        raise ValueError(
            f"by needs one key per element, but it has feature shape {features}.\n"
            "Take one feature with r[..., k], or reduce the features."
        )
    return keys


def _key_values(r: Ragged, by: Ragged | None, checks: Checks) -> Slots:
    """The array of keys that `r` is ordered by, with one key per slot of `r`."""
    keys = values_of(r) if by is None else aligned_values(r, by, checks, nested_ok=True)
    dtypes.of_max(keys.dtype)  # Refuses a dtype that has no order.
    return keys


def _key_level(r: Ragged, by: Ragged | None) -> int:
    """The ragged axis to sort along, which is the innermost one of the keys."""
    return len(shared_levels(r if by is None else by))


_sort_values = jax.jit(kernels.sort, static_argnums=2)
_order = jax.jit(kernels.order, static_argnums=2)


@operation
def sort(self: Ragged, by: Ragged | str | None = None, descending: bool = False) -> Ragged:
    """Sort each row.

    In both directions, equal elements keep their order and NaN comes last. So to sort by several
    keys, sort by each in turn, the most important last.

    Nested rows are sorted along the innermost ragged axis of `by`. Without `by`, their own
    innermost rows are sorted.

    Args:
        by: The keys to sort by: a `Ragged` with the same rows and one number per element, or the
            name of a field. A record needs it. With `by`, whole elements move, with all their
            fields and features. Without it, each feature is sorted on its own.
        descending: Whether to put the largest first. It is static.

    Returns:
        A `Ragged` with the same rows, features and dtype. An empty row stays empty.

    Raises:
        TypeError: If this is a record and there is no `by`, or if the keys are complex.

    Example:
        >>> r = Ragged.from_rows([[3.0, jnp.nan, 5.0], [], [1.0]])
        >>> r.sort(descending=True).to_list()
        [[5.0, 3.0, nan], [], [1.0]]
        >>> r.sort(by=Ragged.from_rows([[2, 0, 1], [], [0]])).to_list()
        [[nan, 5.0, 3.0], [], [1.0]]
    """
    by = _as_sort_key(self, by, "sort")
    if (level := _key_level(self, by)) > 1:
        return at_level(self, level, sort, by, descending)
    offsets, checks = offsets_of(self, nested_ok=True), Checks()
    keys = _key_values(self, by, checks)
    if by is None:
        return same_rows(self, _sort_values(offsets, keys, bool(descending)))
    if is_nested(self):
        with concretely(offsets, keys):
            sources = same_rows(self, _order(offsets, keys, bool(descending)))
        return checks.guard_rows(self, slots_of(rows_from(slots_of(self), sources)))
    sources = _order(offsets, keys, bool(descending))
    return checks.guard_rows(self, gather(offsets, values_of(self), sources))


@functools.partial(jax.jit, static_argnums=2)
def _positions(offsets: Offsets, keys: Slots, descending: bool) -> Slots:
    return kernels.order(offsets, keys, descending, positions=True).astype(int)


@operation
def argsort(self: Ragged, by: Ragged | str | None = None, descending: bool = False) -> Ragged:
    """The positions that would sort each row.

    In both directions, equal elements keep their order and NaN comes last.

    Nested rows are sorted along the innermost ragged axis of `by`. Without `by`, their own
    innermost rows are sorted.

    Args:
        by: The keys to sort by: a `Ragged` with the same rows and one number per element, or the
            name of a field. A record needs it. Without it, the elements are their own keys, and
            each feature is sorted on its own.
        descending: Whether to put the largest first. It is static.

    Returns:
        A `Ragged` of integers with the rows and features of the keys. Each row lists its positions,
        counted from the start of that row, in sorted order. An empty row stays empty.

    Raises:
        TypeError: If this is a record and there is no `by`, or if the keys are complex.

    Example:
        >>> r = Ragged.from_rows([[30, 10, 20], [], [5]])
        >>> r.argsort().to_list()
        [[1, 2, 0], [], [0]]
        >>> r[r.argsort()].to_list()
        [[10, 20, 30], [], [5]]
    """
    by = _as_sort_key(self, by, "argsort")
    if (level := _key_level(self, by)) > 1:
        rows = self if by is None else outer_levels(self, level)
        return at_level(rows, level, argsort, by, descending)
    offsets, checks = offsets_of(self, nested_ok=True), Checks()
    keys = _key_values(self, by, checks)
    return checks.guard_rows(self, _positions(offsets, keys, bool(descending)))


@functools.partial(jax.jit, static_argnums=4)
def _largest(
    offsets: Offsets, kept: Offsets, keys: Slots, values: SlotTree, by_keys: bool
) -> SlotTree:
    """The start of each row in descending order, cut to the lengths of the offsets `kept`."""
    starts, capacity = jax.lax.optimization_barrier(offsets)[:-1], len(keys)
    if by_keys:
        return gather(
            kept, values, copy_runs(kept, kernels.order(offsets, keys, True), starts, capacity)
        )
    return copy_runs(kept, kernels.sort(offsets, keys, True), starts, capacity)


@operation
def top_k(self: Ragged, k: Any, by: Ragged | str | None = None) -> Ragged:
    """The `k` largest elements of each row, largest first.

    Equal elements keep their order, and any number is chosen before NaN.

    Nested rows are sorted along the innermost ragged axis of `by`. Without `by`, their own
    innermost rows are sorted.

    Args:
        k: How many elements to keep: one integer, or one per row with the shape `[num_rows]`. It
            may be traced.
        by: The keys to sort by: a `Ragged` with the same rows and one number per element, or the
            name of a field. A record needs it. With `by`, whole elements are chosen, with all their
            fields and features. Without it, each feature is chosen on its own.

    Returns:
        A `Ragged` with the same number of rows, capacity, features and dtype. A row shorter than
        `k` keeps all its elements, so an empty row stays empty.

    Raises:
        TypeError: If this is a record and there is no `by`, or if the keys are complex.
        ValueError: If `k` is negative.

    Example:
        >>> r = Ragged.from_rows([[3, 9, 5], [], [1]])
        >>> r.top_k(2).to_list()
        [[9, 5], [], [1]]
        >>> r.top_k(1, by=-r).to_list()
        [[3], [], [1]]
    """
    by, rows, k = _as_sort_key(self, by, "top_k"), len(self), as_integers(k, "k")
    if k.shape not in ((), (rows,)):
        raise ValueError(
            f"k must be one integer, or one per row with shape ({rows},), but got shape {k.shape}."
        )
    checks = Checks()
    checks.fail_if(
        k < 0,
        ValueError,
        "k must not be negative, but it is {k}.\nFor the k smallest, use r.sort()[:, :k].",
        k=k,
    )
    if _key_level(self, by) > 1:
        return checks.guard(map_inner(self, top_k, per_inner_row(self, k), by))
    if is_nested(self):
        return move_rows(self, top_k, k, by)
    offsets, keys = offsets_of(self), _key_values(self, by, checks)
    xp, bounds, k = numpy_if_concrete(offsets, k)
    kept = on_device(to_offsets(xp.minimum(xp.diff(bounds), k)))
    values = _largest(offsets, kept, keys, values_of(self), by is not None)
    return checks.guard(build(type(self), values, kept))


@jax.jit
def _unique(offsets: Offsets, x: Slots) -> tuple[Slots, Offsets]:
    x = kernels.sort(offsets, x)
    new = kernels.differs_from_previous(offsets, x) | (layout.slot_positions(offsets, len(x)) == 0)
    return compact(offsets, x, new)


@operation
def unique(self: Ragged) -> Ragged:
    """The distinct elements of each row, in ascending order.

    Among equal elements, the first is kept and gets the gradient. All NaNs count as equal, and come
    last. The elements must be single real numbers: features, records and nested rows are refused.

    Returns:
        A `Ragged` with the same number of rows, capacity and dtype. An empty row stays empty.

    Example:
        >>> Ragged.from_rows([[3, 1, 3], [], [3]]).unique().to_list()
        [[1, 3], [], [3]]
    """
    values = plain_values(self, "unique")
    if values.ndim > 1:
        raise ValueError(
            f"unique needs scalar elements, but these have feature shape {values.shape[1:]}.\n"
            "Take one feature with r[..., k], or make one key per element with r.map."
        )
    dtypes.of_max(values.dtype)  # Refuses a dtype that has no order.
    return build(type(self), *_unique(self.offsets, values))
