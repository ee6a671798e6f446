"""Choosing the tiles for `map`, from the sizes of its arguments and a trace of the function."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
from jax.extend.core import JaxprEqn
from jaxtyping import Array, PyTree

from .. import _kernels as kernels
from .._core.fields import num_slots
from .._core.user_function import item_type
from .._kernels import RowTree, SlotTree, ceil_div
from .._kernels.members import num_bytes
from .._kernels.partition import mesh_of
from .._kernels.traces import nested_equations, trace

# Takes one element's entry of each per-slot array, and its row's entry of each per-row array.
ElementFunction = Callable[[Any, Any], PyTree[Array]]

# Tiles repay their fixed costs if each tile saves copying this many bytes. Measured on a CPU.
_MIN_BYTES_SAVED = 2**13
# They also do if the mean row is this long, and has more than two scalars of arguments.
_LONG_ROW = 256
# The tiles and their results may take this many bytes at once. Above that, a loop runs.
_MAX_BYTES_AT_ONCE = 2**23
# The loop aims for this many steps, and takes more if one step would exceed this many bytes.
_LOOP_STEPS, _MAX_STEP_BYTES = 16, 2**24
# Multiplying this many elements by a matrix takes about as long as copying that matrix once.
_ELEMENTS_PER_COPY = 64
# The width at which a function is traced to size its results. It is prime, so that no other
# axis is likely to be a multiple of it.
_PROBE_WIDTH = 7919
# With these values of `vmap_method`, a callback sees the batch axes.
_VECTORISED_CALLBACKS = ("expand_dims", "broadcast_all", "legacy_vectorized")


class Tiling(NamedTuple):
    width: int  # The number of elements in a tile.
    tiles: int  # Enough for any lengths, and a multiple of `steps`.
    steps: int  # With 1, all tiles run at once and there is no loop.


def on_tile(f: ElementFunction) -> ElementFunction:
    """`f` as a function of one tile, whose elements share the arguments of their row."""
    return jax.vmap(f, (0, None))


def _bytes(tree: PyTree) -> int:
    return num_bytes(jax.tree.leaves(tree))


def _floor_power_of_two(limit: float) -> int:
    return 1 << max(0, int(limit).bit_length() - 1)


def _probe(f: ElementFunction, per_slot: SlotTree, per_row: RowTree) -> list[JaxprEqn] | None:
    """The equations of `f` on a tile of `_PROBE_WIDTH` elements, or None if tracing it fails."""
    tile = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((_PROBE_WIDTH, *x.shape[1:]), x.dtype), per_slot
    )
    try:
        traced = trace(f, tile, item_type(per_row))
    except Exception:  # `f` may need concrete values. If it has a bug, the real call will raise.
        return None
    return list(nested_equations(traced.jaxpr))


def _with_pullback(f: ElementFunction) -> ElementFunction:
    """A function that runs `f` and then its backward pass."""

    def run(*arrays: Any) -> PyTree[Array]:
        out, pull = eqx.filter_vjp(f, *arrays)
        return pull(eqx.filter(out, eqx.is_inexact_array))

    return run


def _largest_per_slot(equations: list[JaxprEqn]) -> int:
    """The bytes per element of the largest array that the equations from `_probe` make."""
    avals: list[Any] = [v.aval for eqn in equations for v in eqn.outvars]
    sized = [x for x in avals if hasattr(x, "shape") and kernels.is_static(x.size)]
    return max([0, *(_bytes(x) // _PROBE_WIDTH for x in sized if x.size % _PROBE_WIDTH == 0)])


def _first_width(rows: int, per_slot: SlotTree, per_row: RowTree) -> int | None:
    """A width from the sizes alone, or None if tiles would not repay their costs."""
    row_bytes = _bytes(item_type(per_row))
    if not kernels.is_static(row_bytes, _bytes(item_type(per_slot))):
        return None
    mean = num_slots(per_slot) / rows if rows else 0
    # Wider tiles need fewer copies, but each row leaves part of its last tile unused.
    width = _floor_power_of_two(min(max(mean / 16, min(mean, 32)), 512))
    saved = max(1, width - 1) * row_bytes
    repays = saved >= _MIN_BYTES_SAVED or (mean >= _LONG_ROW and row_bytes > 8)
    return width if repays else None


def trace_if_probed(
    f: ElementFunction, rows: int, per_slot: SlotTree, per_row: RowTree
) -> ElementFunction:
    """A trace of `f` if `choose_tiling` will probe it, and otherwise `f` itself.

    The user's Python code then runs only once. That matters to Flax, which makes a new layer on
    each call.
    """
    arrays = per_slot, per_row
    # On a mesh, an element's type includes its sharding, which `item` below cannot describe.
    mesh = mesh_of([jax.typeof(x) for x in jax.tree.leaves(arrays)])
    if not mesh.empty or _first_width(rows, *arrays) is None:
        return f

    def item(x: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(x.shape[1:], x.dtype, weak_type=jax.typeof(x).weak_type)

    try:
        return trace(f, *jax.tree.map(item, arrays))
    except Exception:  # As in `_probe`.
        return f


def choose_tiling(
    f: ElementFunction, rows: int, per_slot: SlotTree, per_row: RowTree
) -> Tiling | None:
    """The tiles for `f`, or None if it is better to copy a row's arguments for each element."""
    if (width := _first_width(rows, per_slot, per_row)) is None:
        return None
    capacity, row_bytes = num_slots(per_slot), _bytes(item_type(per_row))
    slot_bytes, mean, steps = _bytes(item_type(per_slot)), capacity / rows if rows else 0, 1

    equations = _probe(on_tile(f), per_slot, per_row)
    names = {eqn.primitive.name for eqn in equations or ()}
    if "io_callback" in names:  # Tiles would repeat its effect, and the loop cannot hold one.
        return None
    # A callback that was written for one batch axis could misread the two that wide tiles have.
    methods = [eqn.params.get("vmap_method") for eqn in equations or ()]
    one_axis = any(method in _VECTORISED_CALLBACKS for method in methods)
    # Outside jit, each call would compile its loop again, so the limit for using one is higher.
    is_traced = kernels.is_traced(*jax.tree.leaves((per_slot, per_row)))
    limit = _MAX_BYTES_AT_ONCE * (1 if is_traced else 16)
    if equations is None or capacity * (slot_bytes + row_bytes) <= limit:
        return None if one_axis else Tiling(width, kernels.num_tiles(rows, capacity, width), steps)

    if any(name.startswith("custom_vjp") for name in names):
        # A backward pass of the user's own may make larger arrays than the forward pass does.
        equations += _probe(_with_pullback(on_tile(f)), per_slot, per_row) or []
    slot_bytes = max(1, slot_bytes + _largest_per_slot(equations))
    # At this width, the copies of the arguments cost about as much as the unused parts of tiles.
    balanced = math.sqrt(mean * min(row_bytes / slot_bytes, _ELEMENTS_PER_COPY))
    widest = 1 if one_axis else min(mean, _MAX_STEP_BYTES / slot_bytes)
    width = _floor_power_of_two(min(max(width, balanced), widest))
    count, tile_bytes = kernels.num_tiles(rows, capacity, width), row_bytes + width * slot_bytes
    if count * tile_bytes > limit:
        steps = ceil_div(count, max(1, min(count // _LOOP_STEPS, _MAX_STEP_BYTES // tile_bytes)))
    return Tiling(width, ceil_div(count, steps) * steps, steps)
