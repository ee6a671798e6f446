"""All pairs, or larger tuples, of the elements in a row."""

from __future__ import annotations

import bisect
import functools
import math
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Int32, PyTree

from .. import _kernels as kernels
from .._core import offsets as _offsets
from .._core import result_size as _counts
from .._core.arguments import AnyArray, as_size, on_device
from .._core.base import INT32_MAX, build, offsets_of, require_ragged
from .._core.checks import Checks, numpy_if_concrete
from .._kernels import Offsets, Slots
from .._kernels.rules.sources import combination_slots, gather
from .concat import run_sources
from .select import require_same_num_rows

if TYPE_CHECKING:
    from .._ragged import Ragged


def _choose(lengths: Int32[AnyArray, " rows"], n: int) -> Int32[AnyArray, " rows"]:
    """The binomial coefficient of each length, or `TOO_MANY` if it is beyond int32."""
    xp, lengths = numpy_if_concrete(lengths)
    longest = bisect.bisect(range(INT32_MAX + 1), INT32_MAX, key=lambda m: math.comb(m, n)) - 1
    count = xp.ones_like(lengths)
    for k in range(1, n + 1):
        # count * factor // k, in parts that never exceed the final count.
        factor = xp.maximum(lengths - n + k, 0)
        count = count // k * factor + count % k * factor // k
    return xp.where(lengths > longest, _counts.TOO_MANY, count)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _combine(r: Ragged, offsets: Offsets, n: int, capacity: int) -> list[PyTree[Slots]]:
    sources = combination_slots(offsets, r.offsets, size=(n, capacity))
    return [gather(offsets, r.values, sources, k) for k in range(n)]


def combinations(self: Ragged, n: int, *, capacity: int | None = None) -> tuple[Ragged, ...]:
    """Each row's `itertools.combinations(row, n)`, as one `Ragged` for each of the `n` members.

    A row shorter than `n` gives an empty row. `n` and `capacity` are static, and `capacity`
    defaults to the total if the offsets are concrete.

    >>> a, b = Ragged.from_rows([[1, 2, 3], [4], [5, 6]]).combinations(2)
    >>> (10 * a + b).to_list()
    [[12, 13, 23], [], [56]]
    """
    xp, bounds = numpy_if_concrete(offsets_of(self))
    n, checks = as_size(n, "n"), Checks()
    if n == 0:
        raise ValueError("combinations needs n of at least 1, but got 0. For pairs, pass 2.")
    offsets, size = _counts.sized("combinations", _choose(xp.diff(bounds), n), capacity, checks)
    # The values depend on the offsets, so guarding those spares a pass over every member.
    offsets = checks.guard(offsets)
    return tuple(build(type(self), x, offsets) for x in _combine(self, offsets, n, size))


@functools.partial(jax.jit, static_argnums=2)
def _pair(a: Ragged, b: Ragged, capacity: int) -> tuple[PyTree[Slots], PyTree[Slots], Offsets]:
    """The two members, and the offsets that give each slot of `a` its run of pairs."""
    theirs = lax.optimization_barrier(b.offsets)
    runs = _offsets.accumulate(kernels.broadcast(a.offsets, jnp.diff(theirs), a.capacity))
    starts = kernels.broadcast(a.offsets, theirs[:-1], a.capacity)
    values = lax.optimization_barrier(a.values)
    left = jax.tree.map(lambda x: kernels.broadcast(runs, x, capacity), values)
    return left, gather(runs, b.values, run_sources(runs, starts, capacity)), runs


def cartesian(
    a: Ragged, b: Ragged, *, capacity: int | None = None, per_element: bool = False
) -> tuple[Ragged, ...]:
    """Each row's `itertools.product(a_row, b_row)`, as one `Ragged` for each of the two members.

    With `per_element`, the result has one row for each slot of `a`, which is empty in padding.
    A reduction of it then goes back through `a.with_values`. Both keywords are static, and
    `capacity` defaults to the total if the offsets are concrete.

    >>> a, b = Ragged.from_rows([[1, 5], [9]]), Ragged.from_rows([[2, 7], [6]])
    >>> x, y = ragged.cartesian(a, b, per_element=True)
    >>> a.with_values(abs(x - y).min()).to_list()
    [[1, 2], [3]]
    """
    require_same_num_rows(require_ragged(a, "a"), require_ragged(b, "b"), "cartesian's operands")
    xp, ours, theirs = numpy_if_concrete(a.offsets, b.offsets)
    m, n, checks = xp.diff(ours), xp.diff(theirs), Checks()
    counts = xp.where(m > INT32_MAX // xp.maximum(n, 1), _counts.TOO_MANY, m * n)
    offsets, size = _counts.sized("cartesian", counts, capacity, checks)
    *columns, runs = _pair(a, b, size)
    if per_element and xp is not jnp and kernels.is_traced(runs):
        runs = on_device(_offsets.accumulate(_counts.per_slot(ours, n, a.capacity)))
    # Guarded once, so that the members share their offsets and need no comparing.
    columns, offsets = checks.guard((columns, runs if per_element else offsets))
    return tuple(build(type(a), x, offsets) for x in columns)
