"""All pairs, or larger tuples, of the elements in a row."""

import bisect
import functools
import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int32

from .. import _kernels as kernels
from .._core.arguments import as_size
from .._core.base import INT32_MAX, Ragged, build, offsets_of, require_ragged, same_rows
from .._core.checks import Checks, numpy_if_concrete
from .._core.construct import Capacity, with_capacity
from .._core.copies import offsets_for
from .._core.fields import copy_runs, gather, values_of
from .._core.inner_rows import Repeats, concretely, find_sources, rows_from, slot_numbers
from .._core.layout import repeat_per_row, slot_positions
from .._core.levels import as_sizes, check_depth, depths, slots_of
from .._core.offsets import to_offsets
from .._core.operation import operation
from .._core.result_size import TOO_MANY, size_result
from .._core.transfer import on_device
from .._kernels import AnyArray, Offsets, SlotTree, combination_slots
from .select import require_same_num_rows


def _count_combinations(lengths: Int32[AnyArray, " rows"], n: int) -> Int32[AnyArray, " rows"]:
    """`math.comb(length, n)` for each length, or `TOO_MANY` where int32 cannot hold it."""
    xp, lengths = numpy_if_concrete(lengths)
    longest = bisect.bisect(range(INT32_MAX + 1), INT32_MAX, key=lambda m: math.comb(m, n)) - 1
    count = xp.ones_like(lengths)
    for k in range(1, n + 1):
        # This is count * factor // k, split up so that no intermediate product overflows.
        factor = xp.maximum(lengths - n + k, 0)
        count = count // k * factor + count % k * factor // k
    return xp.where(lengths > longest, TOO_MANY, count)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _gather_members(r: Ragged, offsets: Offsets, n: int, capacity: int) -> list[SlotTree]:
    sources = combination_slots(offsets, r.offsets, size=(n, capacity))
    return [gather(offsets, values_of(r), sources, k, repeats=n > 1) for k in range(n)]


@operation
def combinations(self: Ragged, n: int, *, capacity: Capacity = None) -> tuple[Ragged, ...]:
    """List every way to choose `n` elements of each row, as `itertools.combinations` does.

    Args:
        n: The static number of elements in each combination, at least 1. Pass 2 for pairs.
        capacity: The static number of slots in each result, one per combination. It defaults to
            the number of combinations in all rows, and is required if the offsets are traced. For
            nested rows, it may be a tuple with one size per level, outermost first.

    Returns:
        A tuple of `n` `Ragged`s, of which the `k`-th holds the `k`-th member of every combination.
        They have equal offsets, and the features and dtype of the input. A row with fewer than `n`
        elements, such as an empty one, gives an empty row. On nested rows, the members are whole
        inner rows.

    Raises:
        ValueError: If `capacity` is too small.

    Example:
        >>> a, b = Ragged.from_rows([[1, 2, 3], [], [4], [5, 6]]).combinations(2)
        >>> a.to_list(), b.to_list()
        ([[1, 1, 2], [], [], [5]], [[2, 3, 3], [], [], [6]])
    """
    xp, bounds = numpy_if_concrete(offsets_of(self, nested_ok=True))
    capacity, *inner = as_sizes(capacity, max(depths(self)))
    if inner:
        members = find_sources(self, lambda slots: combinations(slots, n, capacity=capacity))
        repeats = Repeats("combinations", tuple(inner), keeps_capacity=False)
        return tuple(rows_from(slots_of(self), sources, repeats) for sources in members)
    n, checks = as_size(n, "n"), Checks()
    if n == 0:
        raise ValueError("combinations needs n of at least 1, but got 0. For pairs, pass 2.")
    counts = _count_combinations(xp.diff(bounds), n)
    offsets, size = size_result("combinations", counts, capacity, checks)
    # The values are computed from the offsets, so it is enough to guard those. Guarding the values
    # would cost a pass over every member.
    offsets = checks.guard(offsets)
    columns = _gather_members(self, offsets, n, size)
    return tuple(build(type(self), x, offsets_for(x, offsets)) for x in columns)


@functools.partial(jax.jit, static_argnums=2)
def _many_pairs(
    a: Ragged, b: Ragged, capacity: int
) -> tuple[SlotTree, SlotTree, Int32[Array, " _"]]:
    """Pairs each slot of `a` with a copy of its row of `b`.

    Returns the two members, and offsets with one row of pairs per slot of `a`.
    """
    theirs = lax.optimization_barrier(b.offsets)
    runs = to_offsets(kernels.broadcast(a.offsets, jnp.diff(theirs), a.capacity))
    starts = kernels.broadcast(a.offsets, theirs[:-1], a.capacity)
    values = lax.optimization_barrier(values_of(a))
    left = jax.tree.map(lambda x: kernels.broadcast(runs, x, capacity), values)
    return left, copy_runs(runs, values_of(b), starts, capacity, repeats=True), runs


@functools.partial(jax.jit, static_argnums=3)
def _few_pairs(a: Ragged, b: Ragged, offsets: Offsets, capacity: int) -> tuple[SlotTree, SlotTree]:
    """The two members, for when `a` has many more slots than there are pairs.

    Each pair finds its own members, so the work does not grow with the capacity of `a`.
    """
    offsets, ours, theirs = lax.optimization_barrier((offsets, a.offsets, b.offsets))
    first, second, lengths = (
        kernels.broadcast(offsets, x, capacity) for x in (ours[:-1], theirs[:-1], jnp.diff(theirs))
    )
    i, j = jnp.divmod(slot_positions(offsets, capacity), jnp.maximum(lengths, 1))
    left = gather(offsets, values_of(a), first + i, repeats=True)
    return left, gather(offsets, values_of(b), second + j, repeats=True)


def _pair_inner_rows(
    a: Ragged, b: Ragged, sizes: tuple[int | None, ...], per_element: bool, axis: int
) -> tuple[Ragged, ...]:
    """The pairs of nested operands. `axis` is where the pairs lie in the result, for errors."""
    with concretely(a.offsets, b.offsets):
        slots = slot_numbers(a), slot_numbers(b)
        members = cartesian(*slots, capacity=sizes[0], per_element=per_element)
    repeats = Repeats("cartesian", sizes[1:], keeps_capacity=False, axis=axis + 1)
    return tuple(rows_from(slots_of(r), x, repeats) for r, x in zip((a, b), members, strict=True))


def _pairs_as_new_level(
    a: Ragged, b: Ragged, capacity: Capacity, levels: int
) -> tuple[Ragged, ...]:
    """`cartesian` with `nested=True`. The deeper operand has `levels` levels."""
    check_depth(levels + 1, "The result of cartesian")
    outer, *sizes = as_sizes(
        capacity if isinstance(capacity, tuple | list) else (None, capacity), levels + 1
    )
    a = a if outer is None else with_capacity(a, outer)
    if levels > 1:
        members = _pair_inner_rows(a, b, tuple(sizes), True, axis=2)
    else:
        members = cartesian(a, b, capacity=sizes[0], per_element=True)
    return tuple(same_rows(a, x) for x in members)


@operation
def cartesian(
    a: Ragged,
    b: Ragged,
    *,
    capacity: Capacity = None,
    per_element: bool = False,
    nested: bool = False,
) -> tuple[Ragged, ...]:
    """Pair each element of a row of `a` with each element of the same row of `b`.

    The pairs come in the order of `itertools.product(a_row, b_row)`.

    Args:
        a: A `Ragged` that gives the first member of each pair. If it is nested, the members are
            whole inner rows.
        b: A `Ragged` that gives the second member. It needs as many rows as `a`, of any lengths.
        capacity: The static number of slots for the pairs. It defaults to the number of pairs in
            all rows, and is required if any offsets are traced. A tuple gives one size per level
            of the result, outermost first.
        per_element: Whether to give one row per slot of `a`, which holds that element's pairs. The
            slots in the padding of `a` get empty rows.
        nested: Whether to give rows of rows. The outer level has the rows of `a`, and each inner
            row holds the pairs of one element of `a`. It cannot be combined with `per_element`.

    Returns:
        Two `Ragged`s with equal offsets, which hold the first and the second member of every pair.
        They have the features and dtypes of `a` and of `b`. By default, row `i` has
        `a.lengths[i] * b.lengths[i]` pairs, so it is empty if either row is empty.

    Raises:
        ValueError: If the numbers of rows differ, or if `capacity` is too small.

    Example:
        >>> a, b = Ragged.from_rows([[1, 5], [], [9]]), Ragged.from_rows([[2, 7], [3], [6]])
        >>> x, y = ragged.cartesian(a, b)
        >>> x.to_list(), y.to_list()
        ([[1, 1, 5, 5], [], [9]], [[2, 7, 2, 7], [], [6]])
        >>> x, y = ragged.cartesian(a, b, nested=True)
        >>> abs(x - y).min(axis=2).to_list()  # From each element of a to the nearest one of b.
        [[1, 2], [], [3]]
    """
    a, b = require_ragged(a, "a", nested_ok=True), require_ragged(b, "b", nested_ok=True)
    require_same_num_rows(a, b, "cartesian's operands")
    levels = max(depths(a) + depths(b))
    if nested and per_element:
        raise ValueError("cartesian got both nested=True and per_element=True. Pass one of them.")
    if nested:
        return _pairs_as_new_level(a, b, capacity, levels)
    capacity, *inner = sizes = as_sizes(capacity, levels)
    if inner:
        return _pair_inner_rows(a, b, sizes, per_element, axis=1)
    xp, ours, theirs = numpy_if_concrete(a.offsets, b.offsets)
    m, n, checks = xp.diff(ours), xp.diff(theirs), Checks()
    counts = xp.where(m > INT32_MAX // xp.maximum(n, 1), TOO_MANY, m * n)
    offsets, size = size_result("cartesian", counts, capacity, checks)
    if 4 * size < a.capacity and not per_element:
        columns, runs = _few_pairs(a, b, offsets, size), offsets
    else:
        *columns, runs = _many_pairs(a, b, size)
    if per_element and xp is not jnp and kernels.is_traced(runs):
        # jit has closed over the rows. Counting on the host keeps the new offsets concrete too.
        runs = on_device(to_offsets(repeat_per_row(ours, n, a.capacity)))
    # One guard for both members leaves them the same offsets, which later need no comparing.
    columns, offsets = checks.guard((columns, runs if per_element else offsets))
    return tuple(build(type(a), x, offsets_for(x, offsets)) for x in columns)
