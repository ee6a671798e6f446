"""Running a user's function on each element."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from .. import _kernels as kernels
from .._core import layout
from .._core.arguments import as_per_row, as_size, as_values, as_vector, field_name
from .._core.base import Ragged, build, is_ragged, offsets_of, same_rows
from .._core.checks import Checks
from .._core.descend import aligned_level, count_levels, joined_below, spread, with_elements
from .._core.fields import num_slots, values_of
from .._core.keys import element_keys, taking_key_last
from .._core.levels import is_nested
from .._core.mirror import mirrored
from .._core.offsets import check_fits, checked_offsets
from .._core.operation import operation
from .._core.transfer import on_device
from .._core.user_function import (
    Whole,
    as_result,
    flatten_arguments,
    require_function,
    sort_arguments,
)
from .._kernels import AnyArray, Offsets, RowTree, SlotTree
from .._kernels.branch import run_if_any
from .tiles import map_tiles
from .tiling import ElementFunction, choose_tiling, trace_if_probed

# It is cheap to give each element a copy of its row's argument if one copy has at most this many
# scalars, or if all the copies together have at most that many.
_CHEAP_PER_COPY, _CHEAP_IN_ALL = 64, 2**23
# A half-precision vector of up to this many scalars is still copied, to keep its gradient accurate.
_LONGEST_COPIED_VECTOR = 4096


@operation
def broadcast(self: Ragged, per_row: Any) -> Ragged:
    """Repeat one value per row over all the elements of that row.

    Only the rows of this `Ragged` are used, and not its values. It must not be nested.

    Args:
        per_row: An array of shape `[num_rows, *features]`, or a record of such arrays.

    Returns:
        A `Ragged` with the same rows and capacity, and with the features and dtype of `per_row`.
        Every element of row `i` is `per_row[i]`. An empty row stays empty.

    Example:
        >>> Ragged.from_rows([[0, 0], [], [0]]).broadcast(jnp.array([7, 8, 9])).to_list()
        [[7, 7], [], [9]]
    """
    if is_nested(self):
        raise TypeError(
            "broadcast takes one ragged axis, but this Ragged is nested.\nAs an operand, one value "
            "per row is x[:, None, None]. To repeat it for each inner row, use "
            "r.count(axis=2).broadcast(x). To repeat one value per slot over that inner row, use "
            "r.with_values(r.values.broadcast(x))."
        )
    offsets, capacity = offsets_of(self), layout.capacity(self)
    per_row = as_values(per_row, "per_row", ndim=0, derived=True)
    per_row = jax.tree.map(lambda x: as_per_row(x, len(self), "per_row"), per_row)
    return same_rows(self, jax.tree.map(lambda x: layout.over_slots(offsets, x, capacity), per_row))


@jax.jit
def _to_slots(offsets: Offsets, slots: SlotTree, per_row: RowTree) -> tuple[SlotTree, SlotTree]:
    """`slots` and `per_row`, each with one value per slot.

    The padding repeats the first element, on which the function is known to be defined. With a
    constant there, the function's parameters could get a gradient of 0 * NaN.
    """
    real = kernels.valid(offsets, num_slots(slots))
    return (
        jax.tree.map(lambda x: kernels.masked(real, x, kernels.linear_stop_gradient(x[:1])), slots),
        jax.tree.map(lambda x: kernels.broadcast(offsets, x, len(real), pad=True), per_row),
    )


def _map_slots(f: ElementFunction, offsets: Offsets, slots: SlotTree, per_row: RowTree) -> SlotTree:
    """Runs `f` without tiles, so each element gets a copy of its row's arguments."""
    arrays = _to_slots(offsets, slots, per_row)
    out = run_if_any(offsets, jax.vmap(f), *arrays)
    return jax.tree.map(lambda x: kernels.zero_padding(offsets, x), out)


def _needs_wide_gradient(x: AnyArray) -> bool:
    """Whether this is a half-precision argument of which each element must get its own copy.

    The gradients of such copies are added up in float32. If the elements of a tile share one copy,
    JAX adds up its gradient in half precision, except in a matrix product. That loss is accepted
    only for an argument that is too large to copy.
    """
    size = math.prod(x.shape[1:])
    limit = _LONGEST_COPIED_VECTOR if x.ndim <= 2 else _CHEAP_PER_COPY
    is_small = kernels.is_static(size) and size <= limit
    return is_small and kernels.wide_dtype(x.dtype) != x.dtype


def _map_nested(r: Ragged, f: Callable[..., Any], args: tuple[Any, ...]) -> Ragged:
    """`map` on nested rows, by joining levels until one is left.

    The joined rows are the slots of the deepest argument that has fewer levels than `r`. That
    argument then has one value per row, and need not be copied for each element.
    """
    (leaves, structure), levels, checks = flatten_arguments(args), count_levels(r, "map"), Checks()
    found = [count_levels(x, "map") for _, x in leaves if is_ragged(x)]
    if max(found, default=0) > levels:
        raise ValueError(
            f"An argument of map has {max(found)} ragged axes, but the Ragged has only {levels}.\n"
            "Map over the deepest one, and pass the others as its arguments."
        )
    level = max((n for n in found if n < levels), default=0)
    flat = joined_below(r, level)

    def on_flat_rows(path: Any, x: Any) -> Any:
        if is_ragged(x):
            own = count_levels(x, "map")
            values = aligned_level(r, x, own, checks)
            if own == levels:
                return same_rows(flat, values)
            return jax.tree.map(lambda field: spread(r, field, own, level), values)
        if x is None or callable(x) or isinstance(x, Whole):
            return x
        return spread(r, as_per_row(x, len(r), field_name("args", path)), 0, level)

    out = map(flat, f, *structure.unflatten(on_flat_rows(*leaf) for leaf in leaves))
    return with_elements(r, values_of(out), checks)


@operation
def map(self: Ragged, f: Callable[..., Any], *args: Any, key: PRNGKeyArray | None = None) -> Ragged:
    """Call a function on each element.

    `f` runs under `jax.vmap`, and need not be defined on the values in the padding. A large
    argument per row, such as a matrix, is not copied for each element.

    Args:
        f: A function `f(element, *args)` that returns an array or a record of arrays. On nested
            rows, it gets the innermost elements. Let it close over anything that all rows share.
        *args: Further arguments for `f`. A `Ragged` with the same rows gives one value per element.
            An array of shape `[num_rows, ...]`, or a pytree of them, gives one value per row. On
            nested rows, a `Ragged` with fewer levels gives each element the value of the inner
            row that holds it.
        key: A random key. `f` then also gets `key=`, as Equinox layers expect. Each element's key
            is made from its row and its position, so other rows and the capacity do not change it.

    Returns:
        A `Ragged` with the same rows and capacity, whose elements have the shape and dtype that `f`
        returns. An empty row stays empty.

    Example:
        >>> r = Ragged.from_rows([[1, 2], [], [3]])
        >>> r.map(lambda x, scale: scale * x, jnp.array([10, 20, 30])).to_list()
        [[10, 20], [], [90]]
    """
    offsets, checks = offsets_of(self, nested_ok=True), Checks()
    require_function(f, "map")
    if key is not None:
        f, args = taking_key_last(f, key), (*args, element_keys(self, key))
    if is_nested(self) or any(is_nested(x) for x in args):
        return _map_nested(self, f, args)
    f = mirrored(f)
    per_slot, per_row, _, rebuild = sort_arguments(self, args, checks)
    capacity, narrow = layout.capacity(self), {}
    # Copy these arguments now if that is cheap. Otherwise widen them, and leave it to `on_element`.
    for i, x in [(i, x) for i, x in per_row.items() if _needs_wide_gradient(x)]:
        if math.prod(x.shape[1:]) <= max(_CHEAP_PER_COPY, _CHEAP_IN_ALL // max(1, capacity)):
            per_slot[i] = layout.over_slots(offsets, per_row.pop(i), capacity)
        else:
            narrow[i], per_row[i] = x.dtype, x.astype(kernels.wide_dtype(x.dtype))
    slots = values_of(self), per_slot, jnp.ones(capacity, bool) if narrow else None

    def on_element(own: tuple[Any, Any, Any], of_row: dict[int, Any]) -> PyTree[Array]:
        element, others, true = own
        # `true` is a flag per element, so selecting by it makes one copy per element. Made here,
        # only the copies for the current tiles exist at once.
        copies = {i: kernels.masked(true, of_row[i]).astype(dtype) for i, dtype in narrow.items()}
        return as_result(f(element, *rebuild(others, of_row | copies)), "The function")

    function = trace_if_probed(on_element, len(self), slots, per_row)
    if tiling := choose_tiling(function, len(self), slots, per_row):
        values = map_tiles(function, offsets, slots, per_row, tiling)
    else:
        values = _map_slots(function, offsets, slots, per_row)
    return checks.guard_rows(self, values)


@operation
def tabulate(
    cls: type[Ragged],
    f: Callable[[Array, Array], Any],
    lengths: Any,
    *,
    capacity: int | None = None,
) -> Ragged:
    """Make rows of the given lengths, and compute each element from its row and its position.

    Args:
        f: A function `f(row, position)` of two int32 scalars. It returns one element, which is an
            array or a record of arrays. It runs under `jax.vmap`.
        lengths: A vector with one integer per row. It may be traced.
        capacity: The static number of slots in the result. It defaults to the sum of `lengths`,
            and is required if they are traced.

    Returns:
        A `Ragged` whose elements have the shape and dtype that `f` returns. A length of 0 gives an
        empty row.

    Raises:
        ValueError: If a length is negative, or if `capacity` is too small.

    Example:
        >>> Ragged.tabulate(lambda row, position: 10 * row + position, [2, 0, 1]).to_list()
        [[0, 1], [], [20]]
    """
    checks = Checks()
    offsets = checked_offsets(as_vector(lengths, "lengths"), checks)
    if capacity is None and kernels.is_traced(offsets):
        raise ValueError(
            "tabulate cannot size its result, because the lengths are traced.\n"
            "Pass capacity=, a Python int that is at least their sum in every call."
        )
    size = as_size(offsets[-1] if capacity is None else capacity, "capacity")
    check_fits(offsets[-1], size, checks)
    offsets = on_device(offsets)
    rows = layout.over_slots(offsets, jnp.arange(len(offsets) - 1, dtype=jnp.int32), size)
    indices = rows, layout.slot_positions(offsets, size)
    return checks.guard(map(build(cls, indices, offsets), lambda index: f(*index)))
