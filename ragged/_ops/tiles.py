"""Running a function on each element, where each row has large arguments of its own.

Copying those for each element could take thousands of times the memory of the data. So each row
is cut into tiles of one width, and the elements of a tile share one copy. If the tiles together
would still take much memory, a loop takes a few at a time.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int32, PyTree, Shaped

from .. import _kernels as kernels
from .._core.arguments import as_size
from .._core.fields import num_slots
from .._kernels import Offsets, RowTree, SlotTree, ceil_div
from .._kernels.branch import run_if_any
from .._kernels.casts import may_have_gradient
from .._kernels.partition import join_mesh, on_one_device
from .._kernels.traces import checkpoint, trace
from .tiling import ElementFunction, Tiling, on_tile

_Tiles: TypeAlias = PyTree[Shaped[Array, "tiles width ..."]]


def _on_tiles(f: ElementFunction, width: int, tiles: _Tiles, per_tile: PyTree[Array]) -> _Tiles:
    """Runs `f` on each element of each tile, with the arguments of that tile's row."""
    if width > 1:
        return jax.vmap(on_tile(f))(tiles, per_tile)
    # Dropping the axis of size 1 gives `f` a single batch axis, as it has without tiles.
    out = jax.vmap(f)(jax.tree.map(lambda x: x[:, 0], tiles), per_tile)
    return jax.tree.map(lambda x: x[:, None], out)


def _cast(x: Any, dtype: Any) -> Any:
    return x if x.dtype == dtype else x.astype(dtype)


def _widen(x: Any) -> Any:
    return _cast(x, kernels.wide_dtype(x.dtype))


def _widen_closure(f: Callable[..., Any], *like: Any) -> Callable[..., Any]:
    """`f`, closed over float32 copies of its half-precision parameters, which it narrows itself.

    A loop that calls it then adds up the gradients of those parameters in float32. `like` has the
    types of its arguments.
    """
    traced = trace(f, *like)
    wide = [_widen(join_mesh(c)) if may_have_gradient(c) else c for c in traced.consts]

    def run(*arrays: Any) -> PyTree[Array]:
        consts = [
            w if w is c else _cast(w, c.dtype) for w, c in zip(wide, traced.consts, strict=True)
        ]
        return traced._replace(consts=consts)(*arrays)

    return run


def _first_tiles(offsets: Offsets, tiling: Tiling) -> Offsets:
    """Offsets into the tiles. The last row that is not empty also takes all the spare tiles."""
    lengths = jnp.diff(lax.optimization_barrier(offsets))
    firsts = kernels.lengths_to_offsets(ceil_div(lengths, tiling.width))
    return jnp.where((firsts == firsts[-1]) & (firsts > 0), tiling.tiles, firsts)


@functools.partial(jax.jit, static_argnums=3)
def _to_tiles(
    offsets: Offsets, per_slot: SlotTree, per_row: RowTree, tiling: Tiling
) -> tuple[Offsets, Any]:
    """Each row's first tile, and the arrays for `_on_tiles`, which runs all tiles at once."""
    (width, count, _), firsts = tiling, _first_tiles(offsets, tiling)

    def cut(x: Array) -> Array:
        slots = kernels.resize_rows(firsts * width, offsets, x, count * width, repeat=True)
        return slots.reshape(count, width, *x.shape[1:])

    repeated = jax.tree.map(lambda x: kernels.broadcast(firsts, x, count), per_row)
    return firsts, (jax.tree.map(cut, per_slot), repeated)


@functools.partial(jax.jit, static_argnums=3)
def _to_steps(
    offsets: Offsets, per_slot: SlotTree, per_row: RowTree, tiling: Tiling
) -> tuple[Offsets, Any]:
    """Each row's first tile, and the arrays for `_in_steps`, which runs a few tiles at a time."""
    (width, count, steps), firsts = tiling, _first_tiles(offsets, tiling)
    rows = kernels.mapped_like(jnp.arange(len(offsets) - 1, dtype=jnp.int32), offsets)
    of_rows = jnp.stack([rows, offsets[:-1] - width * firsts[:-1], offsets[1:]], axis=1)
    places = kernels.broadcast(firsts, of_rows, count).reshape(steps, -1, 3)
    arrays = jax.tree.map(kernels.hide_constant, (per_slot, per_row))
    if not on_one_device([offsets]):
        # Across devices, JAX refuses to index a shared array with each vmap member's own indices.
        # Selecting by the member's own flag gives it an array of its own.
        arrays = kernels.stop_gradient_unless(firsts[-1] > 0, arrays)
    return firsts, (*arrays, places)


def _in_steps(
    f: ElementFunction,
    width: int,
    per_slot: SlotTree,
    per_row: RowTree,
    places: Int32[Array, "steps _ 3"],
) -> _Tiles:
    """Runs `f` in a loop, where each step reads only its own tiles and their rows' arguments.

    `places` has three numbers per tile: its row, the shift from an index into the flattened tiles
    to the slot that it is read from, and the slot where that row ends.
    """
    wide = jax.tree.map(_widen, per_row)  # Their gradient is a sum over the steps.

    def read(current: tuple[Array, Array]) -> tuple[_Tiles, PyTree[Array]]:
        number, (rows, shifts, ends) = current[0], current[1].T
        size = len(rows) * width
        slots = (
            number * size + jnp.arange(size, dtype=jnp.int32).reshape(-1, width) + shifts[:, None]
        )
        tiles = kernels.take_tree(per_slot, jnp.minimum(slots, ends[:, None] - 1))
        own = jax.tree.map(lambda x, like: _cast(kernels.take(x, rows), like.dtype), wide, per_row)
        tiles = kernels.stop_gradient_unless(slots < ends[:, None], tiles)
        # If all rows are empty, the tiles belong to no row, so no row may get a gradient from them.
        return tiles, kernels.stop_gradient_unless(ends > 0, own)

    numbers = jnp.arange(len(places), dtype=jnp.int32)
    run = _widen_closure(functools.partial(_on_tiles, f, width), *read((numbers[0], places[0])))
    # Without the checkpoint, the gradient would keep the copies of every step.
    step = checkpoint(lambda current: run(*read(current)))
    out = lax.map(step, (numbers, places))
    return jax.tree.map(lambda x: lax.collapse(x, 0, 2), out)


@functools.partial(jax.jit, static_argnums=3)
def _from_tiles(offsets: Offsets, firsts: Offsets, tiles: _Tiles, capacity: int) -> SlotTree:
    def join(x: Array) -> Array:
        return kernels.resize_rows(offsets, firsts * x.shape[1], lax.collapse(x, 0, 2), capacity)

    return jax.tree.map(join, tiles)


def map_tiles(
    f: ElementFunction, offsets: Offsets, per_slot: SlotTree, per_row: RowTree, tiling: Tiling
) -> SlotTree:
    """The result of `f` in each slot, and zeros in the padding.

    Each spare place in a tile repeats the last element of its row, on which `f` is defined.
    """
    as_size(tiling.tiles * tiling.width, "The number of slots in the tiles of map")
    if tiling.steps == 1:
        prepare, run = _to_tiles, functools.partial(_on_tiles, f, tiling.width)
    else:
        prepare, run = _to_steps, functools.partial(_in_steps, f, tiling.width)
    firsts, arrays = prepare(offsets, per_slot, per_row, tiling)
    out = run_if_any(offsets, run, *arrays)
    return _from_tiles(offsets, firsts, out, num_slots(per_slot))
