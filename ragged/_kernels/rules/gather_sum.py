"""`gather_sum` with its derivatives, none of which holds the gathered array.

The sum over the slots of `weights[slot] * table[indices[slot]] * per_row[row of slot]` is linear
in each of its three arrays. Each kernel takes two of them and gives the gradient for the third,
so the three kernels are one another's transposes. Weights of length 0 stand for ones.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int32

from ..arrays import Offsets, PerRow, bilinear_tangent, masked, take, valid, wide_dtype
from ..cpu.loader import Handler, is_float, is_number
from ..cuda import loader as cuda
from ..kernel import OFFSETS, SHARED_OTHER, SHARED_PER_ROW, SHARED_SLOTS, Kernel, Result, Unknown
from ..members import can_join, sum_joined
from ..portable import gather_sum as portable
from ..portable.gather_sum import Indices, Table, Weights
from ..portable.sort import radix_sort
from .reduce import broadcast

# A table may have these dtypes, and is widened as it is read.
HALVES = ("float16", "bfloat16")


def gather_sum(offsets: Offsets, indices: Indices, table: Table, weights: Weights | None) -> PerRow:
    """Each row's sum of `weights * table[indices]`.

    The weights and the result have the table's dtype, or float32 if that is one of `HALVES`.
    """
    weights = jnp.zeros(0, wide_dtype(table.dtype)) if weights is None else weights
    return _gather_sum(offsets, indices, table, weights)


def group_by_index(
    offsets: Offsets, indices: Indices, size: int
) -> tuple[Int32[Array, " {size}+1"], Indices]:
    """The offsets and values of `size` rows. Row `i` lists the slots whose index is `i`, in order.

    A gather over these rows replaces a scatter, which on a GPU adds floats in no fixed order.
    """
    keys = masked(valid(offsets, len(indices)) & (indices >= 0), indices, size)
    keys, slots = radix_sort(keys.astype(jnp.uint32), jnp.arange(len(keys), dtype=jnp.int32))
    bounds = jnp.searchsorted(keys, jnp.arange(size + 1, dtype=jnp.uint32), method="scan_unrolled")
    return bounds.astype(jnp.int32), slots


def _scatter_by_sorting(
    offsets: Offsets, indices: Indices, weights: Weights, per_row: PerRow, *, size: int
) -> Table:
    bounds, slots = group_by_index(offsets, indices, size)
    rows = broadcast(offsets, jnp.arange(len(per_row), dtype=jnp.int32), len(indices))
    weights = take(weights, slots) if len(weights) else weights
    return gather_sum(bounds, take(rows, slots), per_row, weights)


def _bilinear_tangent(
    kernel: Kernel, out: Array, offsets: Offsets, indices: Indices, *arrays: Any, **params: Any
) -> Array:
    a, b, _, da, db = arrays
    return bilinear_tangent(functools.partial(kernel, offsets, indices, **params), a, b, da, db)


def _gather_sum_transpose(
    cotangent: PerRow, offsets: Offsets, indices: Indices, table: Table | Unknown, weights: Any
) -> dict[str, Array]:
    if isinstance(table, Unknown):
        return dict(table=_scatter_sum(offsets, indices, weights, cotangent, size=table.shape[0]))
    return dict(weights=_gather_dot(offsets, indices, table, cotangent))


def _gather_dot_transpose(
    cotangent: Weights, offsets: Offsets, indices: Indices, table: Table | Unknown, per_row: Any
) -> dict[str, Array]:
    if isinstance(table, Unknown):
        return dict(table=_scatter_sum(offsets, indices, cotangent, per_row, size=table.shape[0]))
    return dict(per_row=_gather_sum(offsets, indices, table, cotangent))


def _scatter_sum_transpose(
    cotangent: Table,
    offsets: Offsets,
    indices: Indices,
    weights: Weights | Unknown,
    per_row: Any,
    *,
    size: int,
) -> dict[str, Array]:
    if isinstance(weights, Unknown):
        return dict(weights=_gather_dot(offsets, indices, cotangent, per_row))
    return dict(per_row=_gather_sum(offsets, indices, cotangent, weights))


def _table_transpose(
    by_member: Callable[[], dict[str, Array]],
    offsets: Any,
    indices: Any,
    table: Any,
    weights: Any,
    per_row: Any,
) -> dict[str, Array]:
    """The table's gradient, in the table's dtype. Members that share it add into one gradient."""
    if not isinstance(table, jax.core.ShapedArray):  # The other array is the unknown one.
        return by_member()
    rank, arrays = offsets.ndim - 1, (offsets, indices, weights, per_row)
    batch: Any = lax.broadcast_shapes(*(x.shape[:rank] for x in arrays))
    if table.shape[:rank] != batch and can_join(batch, offsets, indices):
        out = sum_joined(
            functools.partial(_scatter_joined, table.shape[rank]), batch, table.shape, *arrays
        )
    else:
        out = by_member()["table"]
    return dict(table=out.astype(table.dtype))


# Each row's sum of weights * table[indices].
_gather_sum = Kernel(
    portable.gather_sum,
    arguments=dict(offsets=OFFSETS, indices=SHARED_SLOTS, table=SHARED_OTHER, weights=SHARED_SLOTS),
    results=[
        Result(
            "rows",
            type=lambda offsets, indices, table, weights: (
                (offsets.shape[0] - 1, *table.shape[1:]),
                weights.dtype,
            ),
        )
    ],
    tuned=dict(
        cpu=Handler("ragged_gather_sum", weights=is_number),
        cuda=cuda.Handler(
            "ragged_cuda_gather_sum",
            features=2,
            table=cuda.one_of("float32", "bfloat16", "int32"),
            weights=cuda.is_number,
        ),
    ),
    tangent=lambda *arrays: _bilinear_tangent(_gather_sum, *arrays),
    transpose=_gather_sum_transpose,
    batch_transpose=lambda by_member, cotangent, offsets, indices, table, weights: _table_transpose(
        by_member, offsets, indices, table, weights, cotangent
    ),
)

# For each slot, the dot product of table[indices] with its row's features.
_gather_dot = Kernel(
    portable.gather_dot,
    arguments=dict(
        offsets=OFFSETS, indices=SHARED_SLOTS, table=SHARED_OTHER, per_row=SHARED_PER_ROW
    ),
    results=[
        Result(
            "slots",
            padding=0,
            type=lambda offsets, indices, table, per_row: (indices.shape, per_row.dtype),
        )
    ],
    tuned=dict(
        cpu=Handler("ragged_gather_dot", per_row=is_float),
        cuda=cuda.Handler(
            "ragged_cuda_gather_dot", features=2, table=cuda.is_float, per_row=cuda.is_float32
        ),
    ),
    tangent=lambda *arrays: _bilinear_tangent(_gather_dot, *arrays),
    transpose=_gather_dot_transpose,
    batch_transpose=lambda by_member, cotangent, offsets, indices, table, per_row: _table_transpose(
        by_member, offsets, indices, table, cotangent, per_row
    ),
)

# A table of `size` entries, to which each slot adds its weight times its row's features.
_scatter_sum = Kernel(
    portable.scatter_sum,
    arguments=dict(
        offsets=OFFSETS, indices=SHARED_SLOTS, weights=SHARED_SLOTS, per_row=SHARED_PER_ROW
    ),
    results=[
        Result(
            "other",
            type=lambda offsets, indices, weights, per_row, size: (
                (size, *per_row.shape[1:]),
                per_row.dtype,
            ),
        )
    ],
    tuned=dict(cpu=Handler("ragged_scatter_sum", per_row=is_float)),
    beside_cuda=_scatter_by_sorting,
    tangent=lambda *arrays, size: _bilinear_tangent(_scatter_sum, *arrays, size=size),
    transpose=_scatter_sum_transpose,
)

# The lowest and the highest index. With no elements, they are 2**31 - 1 and -2**31.
index_range = Kernel(
    portable.index_range,
    arguments=dict(offsets=OFFSETS, indices=SHARED_SLOTS),
    results=[Result("other", type=lambda offsets, indices: ((), jnp.int32))] * 2,
    tuned=dict(cpu=Handler("ragged_index_range")),
)


def _scatter_joined(
    size: int, offsets: Array, indices: Array, weights: Array, per_row: Array
) -> Table:
    """One scatter for a batch. Each member's padding becomes a row, whose indices are dropped."""
    members, capacity = indices.shape
    indices = masked(jax.vmap(valid, (0, None))(offsets, capacity), indices, -1)
    starts = offsets + capacity * jnp.arange(members, dtype=jnp.int32)[:, None]
    per_row = jnp.pad(per_row, [(0, 0), (0, 1), *[(0, 0)] * (per_row.ndim - 2)])
    per_row = lax.collapse(per_row, 0, 2)[:-1]
    return _scatter_sum(starts.ravel(), indices.ravel(), weights.ravel(), per_row, size=size)
