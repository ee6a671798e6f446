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

# Takes one element's share of the arrays that run along slots, and its row's share of the others.
ElementFunction = Callable[[Any, Any], PyTree[Array]]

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
# With these values of `vmap_method`, a callback sees the batch axes.
_VECTORISED = ("expand_dims", "broadcast_all", "legacy_vectorized")


class Tiling(NamedTuple):
    width: int
    tiles: int  # Enough for any lengths, and a multiple of `steps`.
    steps: int


def on_tile(f: ElementFunction) -> ElementFunction:
    return jax.vmap(f, (0, None))


def _bytes(tree: PyTree) -> int:
    return num_bytes(jax.tree.leaves(tree))


def _power_of_two(limit: float) -> int:
    return 1 << max(0, int(limit).bit_length() - 1)


def _probe(f: ElementFunction, per_slot: SlotTree, per_row: RowTree) -> list[JaxprEqn] | None:
    """The equations of a function of one tile, or None if it cannot be traced."""
    tile = jax.tree.map(lambda x: jax.ShapeDtypeStruct((_PROBE, *x.shape[1:]), x.dtype), per_slot)
    try:
        traced = trace(f, tile, item_type(per_row))
    except Exception:  # It may need concrete values. If it is at fault, the real call raises.
        return None
    return list(nested_equations(traced.jaxpr))


def _with_pullback(f: ElementFunction) -> ElementFunction:
    def run(*arrays: Any) -> PyTree[Array]:
        out, pull = eqx.filter_vjp(f, *arrays)
        return pull(eqx.filter(out, eqx.is_inexact_array))

    return run


def _largest_per_slot(equations: list[JaxprEqn]) -> int:
    """The bytes per element of the largest array in a function of `_PROBE` elements."""
    avals: list[Any] = [v.aval for eqn in equations for v in eqn.outvars]
    sized = [x for x in avals if hasattr(x, "shape") and kernels.is_static(x.size)]
    return max([0, *(_bytes(x) // _PROBE for x in sized if x.size % _PROBE == 0)])


def _first_width(rows: int, per_slot: SlotTree, per_row: RowTree) -> int | None:
    """A width from the sizes alone, or None if tiles would not repay their costs."""
    row_bytes = _bytes(item_type(per_row))
    if not kernels.is_static(row_bytes, _bytes(item_type(per_slot))):
        return None
    mean = num_slots(per_slot) / rows if rows else 0
    # Wider tiles need fewer copies, but each row leaves part of its last tile unused.
    width = _power_of_two(min(max(mean / 16, min(mean, 32)), 512))
    repays = max(1, width - 1) * row_bytes >= _SAVED or (mean >= _LONG and row_bytes > 8)
    return width if repays else None


def called_once(
    f: ElementFunction, rows: int, per_slot: SlotTree, per_row: RowTree
) -> ElementFunction:
    """`f`, or its trace if choosing tiles would call it again. Flax makes a new layer per call."""
    arrays = per_slot, per_row
    # On a mesh, an element's type is more than its shape and dtype.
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
    """None if it is better to copy a row's arguments for each element."""
    if (width := _first_width(rows, per_slot, per_row)) is None:
        return None
    capacity, row_bytes = num_slots(per_slot), _bytes(item_type(per_row))
    slot_bytes, mean, steps = _bytes(item_type(per_slot)), capacity / rows if rows else 0, 1

    equations = _probe(on_tile(f), per_slot, per_row)
    names = {eqn.primitive.name for eqn in equations or ()}
    if "io_callback" in names:  # Tiles would repeat its effect, and the loop cannot hold one.
        return None
    # A callback that was written for one batch axis could misread the two that wide tiles have.
    one_axis = any(eqn.params.get("vmap_method") in _VECTORISED for eqn in equations or ())
    # Outside jit, each call would compile its loop again, so only a need for memory justifies one.
    limit = _AT_ONCE * (1 if kernels.is_traced(*jax.tree.leaves((per_slot, per_row))) else 16)
    if equations is None or capacity * (slot_bytes + row_bytes) <= limit:
        return None if one_axis else Tiling(width, kernels.num_tiles(rows, capacity, width), steps)

    if any(name.startswith("custom_vjp") for name in names):
        # A backward pass of the user's own may make larger arrays than the forward pass does.
        equations += _probe(_with_pullback(on_tile(f)), per_slot, per_row) or []
    slot_bytes = max(1, slot_bytes + _largest_per_slot(equations))
    balanced = math.sqrt(mean * min(row_bytes / slot_bytes, _ELEMENTS_PER_COPY))
    widest = 1 if one_axis else min(mean, _LARGEST_STEP / slot_bytes)
    width = _power_of_two(min(max(width, balanced), widest))
    count, tile_bytes = kernels.num_tiles(rows, capacity, width), row_bytes + width * slot_bytes
    if count * tile_bytes > limit:
        steps = ceil_div(count, max(1, min(count // _STEPS, _LARGEST_STEP // tile_bytes)))
    return Tiling(width, ceil_div(count, steps) * steps, steps)
