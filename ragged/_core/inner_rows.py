"""Moving the inner rows of a nested `Ragged` along with the slots that hold them.

An operation that only moves elements, such as a sort, need not know about nested rows. It runs on a
stand-in whose slots hold 0, 1, 2 and so on. Its result then says which old slot each new one comes
from, and everything below that old slot is copied over.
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
from .base import Ragged, build, is_ragged
from .checks import Checks, numpy_if_concrete
from .fields import copy_runs, gather
from .levels import map_parts, slots_of
from .offsets import to_offsets
from .result_size import size_result
from .transfer import on_device


class Repeats(NamedTuple):
    """How to size the inner levels, for an operation that may take a slot several times."""

    name: str
    # The capacity of each inner level. None means the exact total, if that is concrete.
    sizes: tuple[int | None, ...]
    # For a level with no size and a traced total: True keeps its old capacity, and False raises.
    keeps_capacity: bool = True
    axis: int = 2

    def below(self) -> "Repeats":
        return self._replace(sizes=self.sizes[1:], axis=self.axis + 1)


def concretely(*operands: Any) -> contextlib.AbstractContextManager[Any]:
    """If the operands are concrete, JAX runs the block at once, even inside `jit`."""
    traced = kernels.is_traced(*jax.tree.leaves(operands)) or kernels.in_shard_map()
    return contextlib.nullcontext() if traced else jax.core.eval_context()


def slot_numbers(r: Ragged, start: int = 0) -> Ragged:
    """The rows of `r`, where each slot holds its own number."""
    return build(type(r), start + jnp.arange(layout.capacity(r), dtype=jnp.int32), r.offsets)


def find_sources(r: Ragged, move: Callable[..., Any], *operands: Any) -> Any:
    """Runs `move` on the slot numbers of `r`, to learn where each slot of its result comes from."""
    with concretely(r.offsets, operands):
        return move(slot_numbers(r), *operands)


@jax.jit
def _runs(
    offsets: Offsets, sources: Int32[Array, " capacity"], bounds: Int32[Array, " _"]
) -> tuple[Int32[Array, " capacity"], Int32[Array, " capacity"]]:
    """Where the inner row of each new slot starts, and its length.

    A source that is one past the last inner row stands for an empty row.
    """
    sources, bounds = jax.lax.optimization_barrier((sources, bounds))
    starts = gather(offsets, bounds, sources)
    # Plain JAX, so that it fuses with the arithmetic.
    ends = kernels.take(kernels.mapped_like(bounds, sources), sources + 1)
    return starts, kernels.masked(kernels.valid(offsets, len(sources)), ends - starts)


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

    def copy(x: Any) -> Any:
        if not is_ragged(x):
            return copy_runs(bounds, x, starts, size, repeats=repeats is not None)
        with concretely(bounds, starts):
            below = kernels.run_sources(bounds, starts, size)
        return copy_inner_rows(x, bounds, below, checks, repeats and repeats.below())

    return build(type(inner), map_parts(copy, slots_of(inner)), bounds)


def rows_from(values: PyTree, sources: Ragged, repeats: Repeats | None = None) -> Ragged:
    """The rows of `sources`, with each number replaced by that slot of `values`."""
    offsets, slots, checks = sources.offsets, sources.values, Checks()

    def copy(x: Any) -> Any:
        if is_ragged(x):
            return copy_inner_rows(x, offsets, slots, checks, repeats)
        return gather(offsets, x, kernels.hide_constant(slots), repeats=repeats is not None)

    return checks.guard_rows(sources, map_parts(copy, values))


def move_rows(
    r: Ragged, move: Callable[..., Ragged], *operands: Any, repeats: Repeats | None = None
) -> Ragged:
    """`move(r, *operands)` for a nested `r`, where `move` itself knows only one level."""
    return rows_from(slots_of(r), find_sources(r, move, *operands), repeats)
