"""All pairs, or larger tuples, of the elements in a row."""

import bisect
import functools
import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int32

from .. import _kernels as kernels
from .._core.arguments import as_size, on_device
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
from .._kernels import AnyArray, Offsets, SlotTree, combination_slots
from .select import require_same_num_rows


def _choose(lengths: Int32[AnyArray, " rows"], n: int) -> Int32[AnyArray, " rows"]:
    """The binomial coefficient of each length, or `TOO_MANY` if it is beyond int32."""
    xp, lengths = numpy_if_concrete(lengths)
    longest = bisect.bisect(range(INT32_MAX + 1), INT32_MAX, key=lambda m: math.comb(m, n)) - 1
    count = xp.ones_like(lengths)
    for k in range(1, n + 1):
        # count * factor // k, in parts that never exceed the final count.
        factor = xp.maximum(lengths - n + k, 0)
        count = count // k * factor + count % k * factor // k
    return xp.where(lengths > longest, TOO_MANY, count)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _combine(r: Ragged, offsets: Offsets, n: int, capacity: int) -> list[SlotTree]:
    sources = combination_slots(offsets, r.offsets, size=(n, capacity))
    return [gather(offsets, values_of(r), sources, k, repeats=n > 1) for k in range(n)]


@operation
def combinations(self: Ragged, n: int, *, capacity: Capacity = None) -> tuple[Ragged, ...]:
    """Each row's `itertools.combinations(row, n)`, as one `Ragged` for each of the `n` members.

    A row shorter than `n` gives an empty row. `n` and `capacity` are static, and `capacity`
    defaults to the total if the offsets are concrete. Nested rows take their inner rows along, and
    a tuple with one capacity per level.

    >>> a, b = Ragged.from_rows([[1, 2, 3], [4], [5, 6]]).combinations(2)
    >>> (10 * a + b).to_list()
    [[12, 13, 23], [], [56]]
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
    offsets, size = size_result("combinations", _choose(xp.diff(bounds), n), capacity, checks)
    # The values depend on the offsets, so guarding those spares a pass over every member.
    offsets = checks.guard(offsets)
    return tuple(
        build(type(self), x, offsets_for(x, offsets)) for x in _combine(self, offsets, n, size)
    )


@functools.partial(jax.jit, static_argnums=2)
def _pair(a: Ragged, b: Ragged, capacity: int) -> tuple[SlotTree, SlotTree, Int32[Array, " _"]]:
    """The two members, and the offsets that give each slot of `a` its run of pairs."""
    theirs = lax.optimization_barrier(b.offsets)
    runs = to_offsets(kernels.broadcast(a.offsets, jnp.diff(theirs), a.capacity))
    starts = kernels.broadcast(a.offsets, theirs[:-1], a.capacity)
    values = lax.optimization_barrier(values_of(a))
    left = jax.tree.map(lambda x: kernels.broadcast(runs, x, capacity), values)
    return left, copy_runs(runs, values_of(b), starts, capacity, repeats=True), runs


@functools.partial(jax.jit, static_argnums=3)
def _few_pairs(a: Ragged, b: Ragged, offsets: Offsets, capacity: int) -> tuple[SlotTree, SlotTree]:
    """The two members, with no work for each slot of `a`."""
    offsets, ours, theirs = lax.optimization_barrier((offsets, a.offsets, b.offsets))
    first, second, lengths = (
        kernels.broadcast(offsets, x, capacity) for x in (ours[:-1], theirs[:-1], jnp.diff(theirs))
    )
    i, j = jnp.divmod(slot_positions(offsets, capacity), jnp.maximum(lengths, 1))
    left = gather(offsets, values_of(a), first + i, repeats=True)
    return left, gather(offsets, values_of(b), second + j, repeats=True)


def _with_inner_rows(
    a: Ragged, b: Ragged, sizes: tuple[int | None, ...], per_element: bool, axis: int
) -> tuple[Ragged, ...]:
    """The pairs of nested operands. `axis` is that of the pairs in the user's result."""
    with concretely(a.offsets, b.offsets):
        slots = slot_numbers(a), slot_numbers(b)
        members = cartesian(*slots, capacity=sizes[0], per_element=per_element)
    repeats = Repeats("cartesian", sizes[1:], keeps_capacity=False, axis=axis + 1)
    return tuple(rows_from(slots_of(r), x, repeats) for r, x in zip((a, b), members, strict=True))


def _nested_pairs(a: Ragged, b: Ragged, capacity: Capacity, levels: int) -> tuple[Ragged, ...]:
    check_depth(levels + 1, "The result of cartesian")
    outer, *sizes = as_sizes(
        capacity if isinstance(capacity, tuple | list) else (None, capacity), levels + 1
    )
    a = a if outer is None else with_capacity(a, outer)
    if levels > 1:
        members = _with_inner_rows(a, b, tuple(sizes), True, axis=2)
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
    """Each row's `itertools.product(a_row, b_row)`, as one `Ragged` for each of the two members.

    Args:
        capacity: The static number of pairs. It defaults to the total if the offsets are concrete.
            A tuple has one size per level of the result, outermost first.
        per_element: Gives one row for each slot of `a`, which is empty in padding.
        nested: Gives two levels: the rows of `a`, and for each of their elements its pairs.

    >>> a, b = Ragged.from_rows([[1, 5], [9]]), Ragged.from_rows([[2, 7], [6]])
    >>> x, y = ragged.cartesian(a, b, nested=True)
    >>> abs(x - y).min(axis=2).to_list()
    [[1, 2], [3]]
    """
    a, b = require_ragged(a, "a", nested_ok=True), require_ragged(b, "b", nested_ok=True)
    require_same_num_rows(a, b, "cartesian's operands")
    levels = max(depths(a) + depths(b))
    if nested and per_element:
        raise ValueError("cartesian got both nested=True and per_element=True. Pass one of them.")
    if nested:
        return _nested_pairs(a, b, capacity, levels)
    capacity, *inner = sizes = as_sizes(capacity, levels)
    if inner:
        return _with_inner_rows(a, b, sizes, per_element, axis=1)
    xp, ours, theirs = numpy_if_concrete(a.offsets, b.offsets)
    m, n, checks = xp.diff(ours), xp.diff(theirs), Checks()
    counts = xp.where(m > INT32_MAX // xp.maximum(n, 1), TOO_MANY, m * n)
    offsets, size = size_result("cartesian", counts, capacity, checks)
    if 4 * size < a.capacity and not per_element:
        columns, runs = _few_pairs(a, b, offsets, size), offsets
    else:
        *columns, runs = _pair(a, b, size)
    if per_element and xp is not jnp and kernels.is_traced(runs):
        runs = on_device(to_offsets(repeat_per_row(ours, n, a.capacity)))
    # Guarded once, so that the members share their offsets and need no comparing.
    columns, offsets = checks.guard((columns, runs if per_element else offsets))
    return tuple(build(type(a), x, offsets_for(x, offsets)) for x in columns)
