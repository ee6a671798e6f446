"""Joining rows, and picking elements from them."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int32, PyTree

from .. import _kernels as kernels
from .._core import layout as _layout
from .._core import offsets as _offsets
from .._core.arguments import as_fills, as_integers, as_size, on_device
from .._core.base import build, offsets_of, require_alike
from .._core.checks import Checks, numpy_if_concrete
from .._kernels import Offsets, PerRow, Slots
from .._kernels.rules.sources import gather, look_up

if TYPE_CHECKING:
    from .._ragged import Ragged


@functools.partial(jax.jit, static_argnums=2)
def run_sources(
    offsets: Offsets, starts: Int32[Array, " rows"], capacity: int
) -> Int32[Array, " capacity"]:
    """The source of each slot, if row `i` copies consecutive slots from `starts[i]` on."""
    shifts = kernels.broadcast(offsets, starts - offsets[:-1], capacity)
    return jnp.arange(capacity, dtype=jnp.int32) + shifts


def concat(parts: Iterable[Ragged], axis: int = 0) -> Ragged:
    """Append rows (`axis=0`), or join the parts row by row (`axis=1`). Capacities add.

    >>> a, b = Ragged.from_rows([[1, 2], []]), Ragged.from_rows([[3], [4]])
    >>> ragged.concat([a, b]).to_list()
    [[1, 2], [], [3], [4]]
    >>> ragged.concat([a, b], axis=1).to_list()
    [[1, 2, 3], [4]]
    """
    parts = require_alike(parts, "concat")
    if axis not in (0, 1):
        raise ValueError(
            f"concat takes axis=0 (append rows) or axis=1 (join row by row), but got {axis!r}.\n"
            "To join features, use a.map(lambda x, y: jnp.concatenate([x, y]), b)."
        )
    counts = [_layout.num_rows(r) for r in parts]
    if axis == 1 and len(set(counts)) > 1:
        raise ValueError(
            f"concat with axis=1 needs the same number of rows throughout, but got {counts}.\n"
            "To append rows, pass axis=0."
        )
    capacity = as_size(sum(map(_layout.capacity, parts)), "The summed capacity")

    # Each row of each part is one run of the joined buffers. Only their order differs by axis.
    xp, *all_offsets = numpy_if_concrete(*(r.offsets for r in parts))
    starts, base = [], 0
    for r, offsets in zip(parts, all_offsets, strict=True):
        starts.append(offsets[:-1] + base)
        base += _layout.capacity(r)

    def in_order(runs: list[Any]) -> Any:
        return xp.concatenate(runs) if axis == 0 else xp.stack(runs, axis=1).ravel()

    runs = _offsets.accumulate(in_order([xp.diff(offsets) for offsets in all_offsets]))
    offsets = on_device(runs if axis == 0 else runs[:: len(parts)].copy())
    joined = jax.tree.map(
        lambda *xs: jnp.concatenate([kernels.opaque(x) for x in xs]), *(r.values for r in parts)
    )
    sources = run_sources(runs, in_order(starts), capacity)
    return build(type(parts[0]), gather(offsets, joined, sources), offsets)


@jax.jit
def _pick(offsets: Offsets, x: Slots, positions: Int32[Array, " rows"], fill: Any) -> PerRow:
    offsets = jax.lax.optimization_barrier(offsets)
    inside = (positions >= 0) & (positions < jnp.diff(offsets))
    return kernels.masked(inside, look_up(x, offsets[:-1] + positions), fill)


def pick(self: Ragged, positions: Any, *, fill: Any = None) -> PyTree[PerRow]:
    """One element a row, at `positions[i]` in row `i`, or at one position in all.

    A position outside `[0, length)`, such as the -1 that `argmax` gives an empty row, gives
    `fill`, or raises without it.

    >>> r = Ragged.from_rows([[1, 7], [], [3]])
    >>> r.pick(r.argmax(), fill=0)
    Array([7, 0, 3], dtype=int32)
    """
    offsets, rows, checks = offsets_of(self), _layout.num_rows(self), Checks()
    positions = as_integers(positions, "positions")
    if positions.shape not in ((), (rows,)):
        raise ValueError(
            f"pick needs one position a row, shape ({rows},), but got shape {positions.shape}."
        )
    fields, structure = jax.tree.flatten(self.values)
    fills = as_fills(fill, self.values)
    if any(f is None for f in fills):
        xp, bounds, wanted = numpy_if_concrete(offsets, positions)
        checks.fail_if(
            (wanted < 0) | (wanted >= xp.diff(bounds)),
            IndexError,
            "Position {position} is out of range for row {index}, which has length {length}.\n"
            "Pass fill= to give such rows a value.",
            position=wanted,
            length=xp.diff(bounds),
        )
    picked = [_pick(offsets, x, positions, f) for x, f in zip(fields, fills, strict=True)]
    return checks.guard(structure.unflatten(picked))
