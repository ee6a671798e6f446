"""Carrying inner rows along with the slots that hold them.

An operation that only moves elements runs on the numbers of the slots. Its result says where each
new slot comes from, and everything below that slot is then copied from there.
"""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.core
import jax.numpy as jnp
from jaxtyping import Array, Int32, PyTree

from .. import _kernels as kernels
from .._kernels import Offsets
from . import layout
from .arguments import on_device
from .base import Ragged, build, is_ragged
from .checks import Checks, numpy_if_concrete
from .fields import gather
from .levels import is_nested, map_parts, slots_of
from .offsets import to_offsets
from .result_size import size_result


class Repeats(NamedTuple):
    """How to size the inner levels, for an operation that may take a slot several times."""

    name: str
    # One per inner level. None asks for the total, if it is concrete.
    sizes: tuple[int | None, ...]
    # Whether a level with no size and a traced total keeps its capacity. Otherwise it is refused.
    keeps_capacity: bool = True
    axis: int = 2

    def below(self) -> "Repeats":
        return self._replace(sizes=self.sizes[1:], axis=self.axis + 1)


def concretely(*operands: Any) -> contextlib.AbstractContextManager[Any]:
    """Runs JAX's operations at once if these are concrete, so that offsets stay so inside `jit`."""
    traced = kernels.is_traced(*jax.tree.leaves(operands))
    return contextlib.nullcontext() if traced else jax.core.eval_context()


def slot_numbers(r: Ragged, start: int = 0) -> Ragged:
    """The rows of `r`, where each slot holds its own number."""
    return build(type(r), start + jnp.arange(layout.capacity(r), dtype=jnp.int32), r.offsets)


def find_sources(r: Ragged, move: Callable[..., Any], *operands: Any) -> Any:
    with concretely(r.offsets, operands):
        return move(slot_numbers(r), *operands)


@jax.jit
def _runs(
    offsets: Offsets, sources: Int32[Array, " capacity"], bounds: Int32[Array, " _"]
) -> tuple[Int32[Array, " capacity"], Int32[Array, " capacity"]]:
    """Where the inner row of each new slot starts, and its length. A source of -1 has none."""
    sources, bounds = jax.lax.optimization_barrier((sources, bounds))
    starts, ends = gather(offsets, (bounds[:-1], bounds[1:]), sources)
    return starts, kernels.masked(sources >= 0, ends - starts)


def copy_inner_rows(
    inner: Ragged, offsets: Offsets, sources: Any, checks: Checks, repeats: Repeats | None = None
) -> Ragged:
    """The rows of `inner` at `sources`, as the slots of `offsets`."""
    with concretely(offsets, sources, inner.offsets):
        starts, lengths = _runs(offsets, sources, inner.offsets)
        lengths = numpy_if_concrete(lengths)[1]
        if repeats is None:
            bounds, size = on_device(to_offsets(lengths)), layout.capacity(inner)
        else:
            size = repeats.sizes[0]
            if size is None and repeats.keeps_capacity and kernels.is_traced(lengths):
                size = layout.capacity(inner)
            bounds, size = size_result(repeats.name, lengths, size, checks, repeats.axis)
    # Only further offsets are worth knowing now. The sources of elements would be a large constant.
    with concretely(bounds, starts) if is_nested(inner) else contextlib.nullcontext():
        below = kernels.run_sources(*jax.lax.optimization_barrier((bounds, starts)), size)
    values = copy_slots(slots_of(inner), bounds, below, checks, repeats and repeats.below())
    return build(type(inner), values, bounds)


def copy_slots(
    values: PyTree, offsets: Offsets, sources: Any, checks: Checks, repeats: Repeats | None = None
) -> PyTree:
    """As `gather`, for values that may hold inner rows."""

    def copy(x: Any) -> Any:
        if is_ragged(x):
            return copy_inner_rows(x, offsets, sources, checks, repeats)
        return gather(offsets, x, kernels.hide_constant(sources), repeats=repeats is not None)

    return map_parts(copy, values)


def rows_from(values: PyTree, sources: Ragged, repeats: Repeats | None = None) -> Ragged:
    """The rows of `sources`, with each number replaced by that slot of `values`."""
    checks = Checks()
    values = copy_slots(values, sources.offsets, sources.values, checks, repeats)
    return checks.guard_rows(sources, values)


def move_rows(
    r: Ragged, move: Callable[..., Ragged], *operands: Any, repeats: Repeats | None = None
) -> Ragged:
    """`move(r, *operands)` for a nested `r`, where `move` takes one level."""
    return rows_from(slots_of(r), find_sources(r, move, *operands), repeats)
