"""Running a function on each element, where each row has large arguments of its own.

Copying those for each element could take thousands of times the memory of the data. So each row
is cut into tiles of one width, and the elements of a tile share one copy. If the tiles together
would still take much memory, a loop takes a few at a time.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Jaxpr, jaxprs_in_params
from jaxtyping import Array, Int32, PyTree, Shaped

from .. import _kernels as kernels
from .._core.arguments import as_size
from .._core.fields import num_slots
from .._core.run_if import run_if_any
from .._core.user_function import item_type
from .._kernels import AnyArray, Offsets, RowTree, SlotTree, ceil_div

# Takes one element's share of the arrays that run along slots, and its row's share of the others.
ElementFunction = Callable[[Any, Any], PyTree[Array]]
_Tiles: TypeAlias = PyTree[Shaped[Array, "tiles width ..."]]

# Tiles repay their fixed costs if each saves copying this many bytes, or else if the rows are this
# long and have more than two scalars of arguments. Both were measured on a CPU.
_SAVED, _LONG = 2**13, 256
# The tiles and their results may take this many bytes at once. Above that, a loop runs.
_AT_ONCE = 2**23
# A step of the loop takes this share of them, up to this many bytes.
_STEPS, _LARGEST_STEP = 16, 2**24
# A product with this many elements takes about as long as copying the matrix does.
_ELEMENTS_PER_COPY = 64
# The width at which a function is traced to size its results. It is prime, so that no other
# axis is likely to be a multiple of it.
_PROBE = 7919


class Tiling(NamedTuple):
    width: int
    tiles: int  # Enough for any lengths, and a multiple of `steps`.
    steps: int


def _bytes(tree: PyTree) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree))


def _power_of_two(limit: float) -> int:
    return 1 << max(0, int(limit).bit_length() - 1)


def _on_tile(f: ElementFunction) -> ElementFunction:
    return jax.vmap(f, (0, None))


def _is_per_slot(aval: Any) -> bool:
    return hasattr(aval, "shape") and kernels.is_static(aval.size) and aval.size % _PROBE == 0


def _largest_per_slot(jaxpr: Jaxpr) -> int:
    """The bytes per element of the largest array in a function of `_PROBE` elements."""
    avals: list[Any] = [v.aval for eqn in jaxpr.eqns for v in eqn.outvars]
    sizes = [_bytes(x) // _PROBE for x in avals if _is_per_slot(x)]
    inner = [_largest_per_slot(j) for eqn in jaxpr.eqns for j in jaxprs_in_params(eqn.params)]
    return max([0, *sizes, *inner])


def _working_bytes(f: ElementFunction, per_slot: SlotTree, per_row: RowTree) -> int | None:
    """None if `f` needs concrete values, so that it cannot run in a loop."""
    tile = jax.tree.map(lambda x: jax.ShapeDtypeStruct((_PROBE, *x.shape[1:]), x.dtype), per_slot)
    try:
        return _largest_per_slot(jax.make_jaxpr(_on_tile(f))(tile, item_type(per_row)).jaxpr)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
        return None


def needs_wide_gradient(x: AnyArray) -> bool:
    """Whether this argument should be copied for each element even beside tiles.

    Within a tile, JAX adds up a half-precision gradient in half precision, except in a matrix
    product. So that is left to the arguments that are too large to copy.
    """
    size = math.prod(x.shape[1:])
    is_small = kernels.is_static(size) and size <= (4096 if x.ndim <= 2 else 64)
    return is_small and kernels.wide_dtype(x.dtype) != x.dtype


def choose_tiling(
    f: ElementFunction, rows: int, per_slot: SlotTree, per_row: RowTree
) -> Tiling | None:
    """None if it is better to copy a row's arguments for each element."""
    capacity, row_bytes = num_slots(per_slot), _bytes(item_type(per_row))
    slot_bytes = _bytes(item_type(per_slot))
    if not kernels.is_static(row_bytes, slot_bytes):
        return None
    mean, steps = capacity / rows if rows else 0, 1
    # Wider tiles need fewer copies, but each row leaves part of its last tile unused.
    width = _power_of_two(min(max(mean / 16, min(mean, 32)), 512))
    if max(1, width - 1) * row_bytes < _SAVED and not (mean >= _LONG and row_bytes > 8):
        return None
    count = kernels.num_tiles(rows, capacity, width)
    # Outside jit, each call would compile its loop again, so only a need for memory justifies one.
    limit = _AT_ONCE * (1 if kernels.is_traced(*jax.tree.leaves((per_slot, per_row))) else 16)
    working = None
    if capacity * (slot_bytes + row_bytes) > limit:
        working = _working_bytes(f, per_slot, per_row)
    if working is None:
        return Tiling(width, count, steps)

    slot_bytes = max(1, slot_bytes + working)
    balanced = math.sqrt(mean * min(row_bytes / slot_bytes, _ELEMENTS_PER_COPY))
    width = _power_of_two(min(max(width, balanced), mean, _LARGEST_STEP / slot_bytes))
    count, tile_bytes = kernels.num_tiles(rows, capacity, width), row_bytes + width * slot_bytes
    if count * tile_bytes > limit:
        steps = ceil_div(count, max(1, min(count // _STEPS, _LARGEST_STEP // tile_bytes)))
    return Tiling(width, ceil_div(count, steps) * steps, steps)


def _first_tiles(offsets: Offsets, tiling: Tiling) -> Offsets:
    """Each row's first tile. The last row that has an element also takes the spare tiles."""
    lengths = jnp.diff(lax.optimization_barrier(offsets))
    firsts = kernels.lengths_to_offsets(ceil_div(lengths, tiling.width))
    return jnp.where((firsts == firsts[-1]) & (firsts > 0), tiling.tiles, firsts)


@functools.partial(jax.jit, static_argnums=3)
def _to_tiles(
    offsets: Offsets, per_slot: SlotTree, per_row: RowTree, tiling: Tiling
) -> tuple[Offsets, Any]:
    """Each row's first tile, and each tile's elements and arguments."""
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
    """Each row's first tile, and the arguments of `_in_steps`."""
    (width, count, steps), firsts = tiling, _first_tiles(offsets, tiling)
    rows = kernels.mapped_like(jnp.arange(len(offsets) - 1, dtype=jnp.int32), offsets)
    of_rows = jnp.stack([rows, offsets[:-1] - width * firsts[:-1], offsets[1:]], axis=1)
    places = kernels.broadcast(firsts, of_rows, count).reshape(steps, -1, 3)
    arrays = jax.tree.map(kernels.hide_constant, (per_slot, per_row))
    # With no element, the tiles belong to no row, and none may get their gradient.
    arrays = kernels.masked_tree(
        firsts[-1] > 0, arrays, jax.tree.map(kernels.linear_stop_gradient, arrays)
    )
    return firsts, (*arrays, places)


def _in_steps(
    f: ElementFunction,
    width: int,
    per_slot: SlotTree,
    per_row: RowTree,
    places: Int32[Array, "steps _ 3"],
) -> _Tiles:
    """`places` has each tile's row, how far that row moved on its way to the tiles, and its end."""

    def cast(x: Array, dtype: Any) -> Array:
        return x if x.dtype == dtype else x.astype(dtype)

    # Their gradient is a sum over the steps.
    wide = jax.tree.map(lambda x: cast(x, kernels.wide_dtype(x.dtype)), per_row)

    def step(current: tuple[Array, Array]) -> _Tiles:
        number, (rows, shifts, ends) = current[0], current[1].T
        size = len(rows) * width
        slots = (
            number * size + jnp.arange(size, dtype=jnp.int32).reshape(-1, width) + shifts[:, None]
        )
        tiles = kernels.take_tree(per_slot, jnp.minimum(slots, ends[:, None] - 1))
        copies = jax.tree.map(kernels.linear_stop_gradient, tiles)
        own = jax.tree.map(lambda x, like: cast(kernels.take(x, rows), like.dtype), wide, per_row)
        return jax.vmap(_on_tile(f))(kernels.masked_tree(slots < ends[:, None], tiles, copies), own)

    # Without the checkpoint, the gradient would keep the copies of every step.
    out = lax.map(
        jax.checkpoint(step, prevent_cse=False), (jnp.arange(len(places), dtype=jnp.int32), places)
    )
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
        prepare, run = _to_tiles, jax.vmap(_on_tile(f))
    else:
        prepare, run = _to_steps, functools.partial(_in_steps, f, tiling.width)
    firsts, arrays = prepare(offsets, per_slot, per_row, tiling)
    out = run_if_any(offsets, lambda arrays: run(*arrays), arrays)
    return _from_tiles(offsets, firsts, out, num_slots(per_slot))
