"""`gather_sum` with its derivatives, none of which holds the gathered array.

The sum over the slots of `weights[slot] * table[indices[slot]] * per_row[row of slot]` is linear
in each of its three arrays. Each kernel takes two of them and gives the gradient for the third,
so the three kernels are one another's transposes.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jaxtyping import Array

from .. import partition
from ..arrays import Offsets, PerRow, masked, valid, wide
from ..cpu import loader as native
from ..portable import gather_sum as portable_gather
from ..portable.gather_sum import Empty, Indices, Table, Weights
from ..primitives import Kernel

# A table may have these dtypes, and is widened as it is read.
HALVES = ("float16", "bfloat16")


class _Bilinear(Kernel):
    """A kernel of `(offsets, indices, a, b)` that is linear in `a` and in `b`.

    `vmap` copies the last operand of a kernel to each member. An empty array takes that place
    here, so that all four can be shared.
    """

    def __init__(
        self,
        function: Callable[..., Array],
        shape: Callable[..., tuple[int, ...]],
        is_native: Callable[[Any], bool] = lambda dtype: dtype in ("float32", "float64"),
    ) -> None:
        def output(offsets: Any, indices: Any, a: Any, b: Any, like: Any, **params: Any) -> Any:
            return shape(offsets.shape[0] - 1, indices.shape[0], a, b, **params), like.dtype

        def tangent(offsets: Offsets, out: Array, *operands: Any, **params: Any) -> Array:
            indices, a, b, _, _, da, db, _ = operands
            pairs = [(x, y) for x, y in [(da, b), (a, db)] if x is not None and y is not None]
            return functools.reduce(jnp.add, (self(offsets, indices, *p, **params) for p in pairs))

        super().__init__(function, output, is_native=is_native, shared=4)
        self.def_tangent(tangent)

    def __call__(self, offsets: Offsets, *arrays: Array, **params: Any) -> Array:
        return super().__call__(offsets, *arrays, jnp.zeros(0, arrays[-1].dtype), **params)

    def def_table_transpose(self, arrange: Callable[[Array, Array], tuple[Array, Array]]) -> None:
        """Gives a table `a` a gradient in its own dtype, and only one if members share it.

        `arrange(b, cotangent)` gives the weights and the rows to scatter.
        """

        def transpose(
            by_member: Callable[[], Array], table: Any, cotangent: Array, *known: Any
        ) -> Array:
            offsets, indices, _, b, like = known
            batch, shape = like.shape[:-1], table.shape
            if shape[: len(batch)] != batch and _can_join(batch, offsets, indices):
                out = _scatter_shared(batch, shape, offsets, indices, *arrange(b, cotangent))
            else:
                out = by_member()
            return _respread(out.astype(table.dtype), table.sharding.spec)

        self.def_batch_transpose(2, transpose)


_gather_sum = _Bilinear(
    portable_gather.gather_sum,
    lambda rows, capacity, table, weights: (rows, *table.shape[1:]),
    native.is_number,
)
_gather_dot = _Bilinear(
    portable_gather.gather_dot, lambda rows, capacity, table, per_row: (capacity,)
)
_scatter_sum = _Bilinear(
    portable_gather.scatter_sum,
    lambda rows, capacity, weights, per_row, size: (size, *per_row.shape[1:]),
)
# The lowest and the highest index. With no elements, the limits of int32 the other way round.
index_range = Kernel(portable_gather.index_range, lambda offsets, indices: ((2,), jnp.int32))


def gather_sum(offsets: Offsets, indices: Indices, table: Table, weights: Weights | None) -> PerRow:
    """Each row's sum of `weights * table[indices]`.

    The weights and the result have the table's dtype, or float32 if that is one of `HALVES`.
    """
    weights = jnp.zeros(0, wide(table.dtype)) if weights is None else weights
    return _gather_sum(offsets, indices, table, weights)


@_gather_sum.def_transpose
def _gather_sum_transpose(
    offsets: Offsets,
    indices: Indices,
    table: Table | None,
    weights: Any,
    like: Empty,
    cotangent: PerRow,
    *,
    input_size: int,
) -> Array:
    if table is None:
        return _scatter_sum(offsets, indices, weights, cotangent, size=input_size)
    return _gather_dot(offsets, indices, table, cotangent)


@_gather_dot.def_transpose
def _gather_dot_transpose(
    offsets: Offsets,
    indices: Indices,
    table: Table | None,
    per_row: Any,
    like: Empty,
    cotangent: Weights,
    *,
    input_size: int,
) -> Array:
    if table is None:
        return _scatter_sum(offsets, indices, cotangent, per_row, size=input_size)
    return _gather_sum(offsets, indices, table, cotangent)


@_scatter_sum.def_transpose
def _scatter_sum_transpose(
    offsets: Offsets,
    indices: Indices,
    weights: Weights | None,
    per_row: Any,
    like: Empty,
    cotangent: Table,
    **_: int,
) -> Array:
    if weights is None:
        return _gather_dot(offsets, indices, cotangent, per_row)
    return _gather_sum(offsets, indices, cotangent, weights)


_gather_sum.def_table_transpose(lambda weights, cotangent: (weights, cotangent))
_gather_dot.def_table_transpose(lambda per_row, cotangent: (cotangent, per_row))


def _respread(x: Array, spec: PartitionSpec) -> Array:
    """`x`, split as `spec` says if there are explicit mesh axes."""
    sharding = jax.typeof(x).sharding
    if not any((*sharding.spec, *spec)):
        return x
    return jax.sharding.reshard(x, sharding.update(spec=spec))


def _can_join(batch: tuple[int, ...], offsets: Array, indices: Array) -> bool:
    mesh = partition.mesh_of([jax.typeof(offsets), jax.typeof(indices)])
    if any(size > 1 for axis, size in mesh.shape.items() if axis not in mesh.manual_axes):
        return False  # Joining the members would gather them on every device.
    return 0 < math.prod(batch) * max(offsets.shape[-1], indices.shape[-1]) < 2**31


def _scatter_joined(
    size: int, offsets: Array, indices: Array, weights: Array, per_row: Array
) -> Table:
    """One scatter for a batch. Each member's padding becomes a row, whose indices are dropped."""
    members, capacity = indices.shape
    indices = masked(jax.vmap(valid, (0, None))(offsets, capacity), indices, -1)
    starts = offsets + capacity * jnp.arange(members, dtype=jnp.int32)[:, None]
    per_row = jnp.pad(per_row, [(0, 0), (0, 1), *[(0, 0)] * (per_row.ndim - 2)])
    per_row = jax.lax.collapse(per_row, 0, 2)[:-1]
    return _scatter_sum(starts.ravel(), indices.ravel(), weights.ravel(), per_row, size=size)


def _scatter_shared(batch: tuple[int, ...], shape: tuple[int, ...], *arrays: Array) -> Array:
    """The gradient for tables of this shape, which has size 1 on the shared batch axes."""
    rank = len(batch)
    own = [axis for axis in range(rank) if shape[axis] != 1]
    tables = math.prod(shape[:rank])

    def by_table(x: Array) -> Array:
        x = jnp.broadcast_to(x, batch + x.shape[rank:])
        x = jnp.moveaxis(x, own, range(len(own)))
        return x.reshape(tables, math.prod(batch) // tables, *x.shape[rank:])

    scatter = jax.vmap(functools.partial(_scatter_joined, shape[rank]))
    return scatter(*map(by_table, arrays)).reshape(shape)
