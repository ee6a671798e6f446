"""Scattering with a user's operation."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int32, PyTree

from .. import _kernels as kernels
from .._core.arguments import as_integers, as_numbers, as_size, as_values
from .._core.base import NO_ROW, ArrayOrRecord, build
from .._core.operation import operation
from .._core.transfer import on_device
from .._core.user_function import fills_like, item_type, require_function, require_same_type
from .._kernels import AnyArray, Slots, SlotTree, look_up
from .._ops.associative import Operation
from .._ops.concat import concat
from .._ragged import Ragged


def _as_index(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice):
        return item
    # As with `.at`, a Python int beyond int32 raises. In an array, it is only out of range.
    saturate, item = hasattr(item, "dtype"), as_numbers(item, "indices")
    if item.dtype == bool:
        return item
    # XLA would check the bounds of closed-over indices while it compiles, very slowly.
    return kernels.hide_constant(on_device(as_integers(item, "indices", saturate)))


def _axes_indexed(index: tuple[Any, ...], ndim: int) -> int:
    if any(item is ... for item in index):
        return ndim
    return sum(item.ndim if _is_mask(item) else item is not None for item in index)


def _is_mask(item: Any) -> bool:
    return getattr(item, "dtype", None) == np.bool_


def _targets(fields: list[Array], indices: Any) -> tuple[Int32[Array, "..."], int]:
    """Where each update goes, and how many axes of the operand the indices cover.

    Each target is an index into those axes once they are flattened, or `NO_ROW` if out of range.
    """
    index = tuple(map(_as_index, indices if isinstance(indices, tuple) else (indices,)))
    axes = _axes_indexed(index, max(x.ndim for x in fields))
    shapes = {x.shape[:axes] for x in fields}
    if len(shapes) > 1 or len(shape := shapes.pop()) < axes:
        raise IndexError(
            f"The indices name {axes} axes, which each field of operand must have in common, but "
            f"the shapes are {[x.shape for x in fields]}.\nIndex fewer axes, or scatter into each "
            "field on its own."
        )
    size = as_size(math.prod(shape), "The number of places in operand")
    places = lax.optimization_barrier(jnp.arange(size, dtype=jnp.int32)).reshape(shape)
    places = functools.reduce(kernels.mapped_like, filter(kernels.is_traced, index), places)
    # Masks and slices are never out of range, so they skip the bounds check of "fill". XLA would
    # run that check too while it compiles.
    mode = "fill" if any(isinstance(x, jax.Array) and not _is_mask(x) for x in index) else "clip"
    return kernels.out_of_range_ok(lambda: places.at[index].get(mode=mode, fill_value=NO_ROW)), axes


def _per_target(update: AnyArray, targets: Array, features: tuple[int, ...]) -> Slots:
    shape = targets.shape + features
    try:
        return jnp.broadcast_to(update, shape).reshape(targets.size, *features)
    except (TypeError, ValueError):
        raise ValueError(
            f"updates has shape {update.shape}, which does not broadcast to {shape}, the shape of "
            "operand[indices]."
        ) from None


def _mapped_if_scalar(op: Operation, flat: SlotTree) -> Operation:
    """`op`, mapped over the feature axes if it takes only scalars, as one for `lax.scatter` may."""

    def works(op: Operation) -> bool:
        try:
            jax.eval_shape(lambda x: require_same_type(op(x, x), x, "op", ""), item_type(flat))
        except (TypeError, ValueError):
            return False
        return True

    mapped = op
    for _ in range(jax.tree.leaves(flat)[0].ndim - 1):
        mapped = jax.vmap(mapped)
    return mapped if mapped is not op and not works(op) and works(mapped) else op


@jax.jit
def _group_by_target(
    flat: PyTree[Array], targets: Int32[Array, " capacity"], updates: SlotTree
) -> tuple[Ragged, Int32[Array, " capacity"]]:
    """One row for each place that gets an update, and the index of each row's place.

    A row holds the old value of its place, and then the updates in order. The rows that are left
    over are empty, and their place is `NO_ROW`.
    """
    flat, targets, updates = lax.optimization_barrier((flat, targets, updates))
    size, order = len(targets), jnp.argsort(targets, stable=True).astype(jnp.int32)
    targets, slots = targets[order], jnp.arange(size + 1, dtype=jnp.int32)
    hit = targets != NO_ROW
    first = hit & (targets != jnp.pad(targets, (1, 0), constant_values=-1)[:-1])
    rows = jnp.where(first, jnp.cumsum(first, dtype=jnp.int32) - 1, NO_ROW)
    offsets = kernels.out_of_range_ok(
        lambda: (
            jnp.full_like(slots, jnp.sum(hit, dtype=jnp.int32))
            .at[rows]
            .set(slots[:-1], mode="drop")
        )
    )
    places = kernels.out_of_range_ok(
        lambda: jnp.full_like(targets, NO_ROW).at[rows].set(targets, mode="drop")
    )

    def pick(tree: PyTree[Array], indices: Array) -> SlotTree:
        return jax.tree.map(lambda x: look_up(x, indices), tree)

    heads = build(Ragged, pick(flat, places), jnp.minimum(slots, jnp.sum(first, dtype=jnp.int32)))
    return concat([heads, build(Ragged, pick(updates, order), offsets)], axis=1), places


@functools.partial(jax.jit, static_argnums=3)
def _write(operand: Array, places: Int32[Array, " size"], results: Slots, axes: int) -> Array:
    flat = lax.collapse(lax.optimization_barrier(operand), 0, axes)
    return kernels.out_of_range_ok(lambda: flat.at[places].set(results, mode="drop")).reshape(
        operand.shape
    )


@operation
def scatter_reduce(op: Operation, operand: Any, indices: Any, updates: Any) -> ArrayOrRecord:
    """Combine updates into an array, as `operand.at[indices].add(updates)` does, with any `op`.

    Each place in `operand` is combined with its updates in order, so two updates give
    `op(op(old, first), second)`.

    Args:
        op: An associative function that combines two elements into one of the same shape and
            dtype. It need not commute, and may close over parameters. An element spans the trailing
            axes that `indices` does not cover: for a matrix, the index `i` gives `op` whole rows.
            An `op` that works only on scalars is mapped over those axes.
        operand: The array to update, or a record of arrays.
        indices: Any index that `operand.at[...]` takes, such as an integer array or a tuple of
            them. A negative index counts from the end, and an index out of range is dropped.
        updates: Values that broadcast to the shape of `operand[indices]`, and that its dtype can
            hold. For a record, pass one value, or a record with one per field.

    Returns:
        A new array or record with the shape and dtype of `operand`. A place whose list of updates
        is empty keeps its value.

    Example:
        >>> grid, updates = jnp.full((2, 2), 12), jnp.array([8, 6, 9])
        >>> rows, columns = jnp.array([0, 0, 1]), jnp.array([1, 1, 0])
        >>> ragged.ops.scatter_reduce(jnp.gcd, grid, (rows, columns), updates).tolist()
        [[12, 2], [3, 12]]
    """
    require_function(op, "scatter_reduce")
    operand = jax.tree.map(jnp.asarray, as_values(operand, "operand", ndim=0, derived=True))
    if all(x.size == 0 for x in jax.tree.leaves(operand)):  # JAX cannot index an empty axis.
        return operand
    targets, axes = _targets(jax.tree.leaves(operand), indices)
    flat = jax.tree.map(lambda x: lax.collapse(x, 0, axes), operand)
    updates = fills_like(updates, operand, "updates")
    updates = jax.tree.map(lambda u, x: _per_target(u, targets, x.shape[1:]), updates, flat)
    rows, places = _group_by_target(flat, targets.ravel(), updates)
    results = rows.reduce(_mapped_if_scalar(op, flat), 0)  # The empty rows are never written.
    return jax.tree.map(lambda x, result: _write(x, places, result, axes), operand, results)
