"""Turning conditions on traced data into one run-time check."""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int, Int32

from .._kernels import by_platform, find, masked, masked_tree, runtime_check, take

# From this many flags on, a CPU's search kernel is quicker than XLA's minimum.
_MANY = 1024
# Up to this many, plain arithmetic saves a GPU the launch of a reduction.
_FEW = 4


class Condition(NamedTuple):
    """An error to raise if any of `bad` is true.

    In the message, `{1}` stands for the first place where it is, and `{2}` onwards for `numbers`.
    """

    bad: Bool[Array, "..."]
    numbers: list[Any]
    message: str


def _first_by_minimum(bad: Bool[Array, " places"]) -> Int32[Array, ""]:
    """The first true place, or `len(bad)` if there is none."""
    places = jnp.where(bad, jnp.arange(len(bad), dtype=jnp.int32), len(bad))
    return functools.reduce(jnp.minimum, places) if len(bad) <= _FEW else jnp.min(places)


def _first_by_search(bad: Bool[Array, " places"]) -> Int32[Array, ""]:
    if len(bad) < _MANY:
        return _first_by_minimum(bad)
    return find(jnp.array([0, len(bad)], jnp.int32), bad, jnp.ones(1, bool))[0]


def _in_one_pass(flags: list[Bool[Array, " _"]]) -> list[Int32[Array, ""]]:
    """The first true place in each vector, from one reduction, which saves a GPU some launches.

    Only the results up to the first vector that has a true place mean anything.
    """
    *starts, total = itertools.accumulate(map(len, flags), initial=0)
    if total >= 2**31:
        return list(map(_first_by_minimum, flags))
    first = _first_by_minimum(jnp.concatenate(flags))
    return [first - start for start in starts]


@jax.jit
def _summarise(
    ok: Bool[ArrayLike, ""], flags: list[Bool[Array, "..."]], numbers: list[list[Int[Array, "..."]]]
) -> tuple[Bool[Array, ""], Int32[Array, " count"]]:
    """Whether any condition holds, and a report on the first that does.

    The report is a vector of the condition's number, its first bad place, and its `numbers`.
    """
    flags = [x.ravel() for x in flags]
    # On an explicit mesh, a `vmap` must map all the flags or none, so make each depend on all.
    if len(flags) > 1:
        never = functools.reduce(operator.or_, [x[0] & False for x in flags])
        flags = [x | never for x in flags]
    places = by_platform(
        cpu=lambda: list(map(_first_by_search, flags)), accelerator=lambda: _in_one_pass(flags)
    )
    width = max(map(len, numbers))

    def describe(i: int) -> list[Array]:
        bad, first, own = flags[i], places[i], numbers[i]
        row = [jnp.int32(i), first, *own, *[first] * (width - len(own))]
        # The select gives a shared number the sharding of `first`, as an explicit mesh demands.
        row = [take(masked(bad, x), first) if x.ndim else masked(holds[i], x) for x in row]
        return [x.astype(jnp.int32) for x in row]

    holds = [first < len(bad) for first, bad in zip(places, flags, strict=True)]
    row = describe(len(flags) - 1)
    for i in reversed(range(len(flags) - 1)):
        row = masked_tree(holds[i], describe(i), row)
    # Depending on the earlier checks runs them first, so the root cause is the one reported.
    return functools.reduce(operator.or_, holds) & ok, jnp.stack(row)


def both(a: Any, b: Any) -> Any:
    """`a & b`, which adds nothing to the trace if either is simply True."""
    return b if a is True else a if b is True else a & b


def require_none(
    ok: Bool[ArrayLike, ""], conditions: Sequence[Condition], **options: Any
) -> Bool[Array, ""]:
    """Raises at run time for the first condition that holds, and otherwise gives True.

    The check waits for `ok`, which is the result of any earlier checks.
    """
    flags, numbers, messages = zip(*conditions, strict=True)
    failed, reported = _summarise(ok, list(flags), list(numbers))
    # Not jitted: if a `cond` also used the jitted function, devices could not fail together.
    return runtime_check(failed, reported, messages, **options)


@jax.jit
def guarded(ok: Bool[Array, ""], leaves: list[Array]) -> list[Array]:
    """Copies of `leaves` that depend on the check that gave `ok`, so that XLA keeps that check."""
    return [masked(ok, x) for x in leaves]
