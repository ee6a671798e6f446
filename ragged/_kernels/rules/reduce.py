"""Reducing each row, and repeating a value over each row, which is the transpose of a sum."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from ..arrays import (
    Offsets,
    Op,
    PerRow,
    Slots,
    add_all,
    cast,
    masked,
    resize,
    through_key_data,
    valid,
    wide_dtype,
    with_wide_gradient,
)
from ..cpu.loader import Handler, is_number, is_whole_bytes
from ..cuda import loader as cuda
from ..kernel import OFFSETS, PER_ROW, SLOTS, Kernel, Result, Unknown
from ..portable import reduce as portable
from ..portable.reduce import Flags
from ..provenance import is_stored, is_uniform
from .scan import scan

# The compiled reductions read these dtypes directly, and widen a few elements at a time.
_NARROW = ("bool", "int8", "uint8", "int16", "uint16", "float16", "bfloat16")
_CUDA_READS = cuda.one_of("float32", "bfloat16", "int32", "bool")
_CUDA_COPIES = cuda.one_of("float32", "int32", "uint32", *_NARROW)

# The result of a reduction of `x` that takes the static parameter `dtype`.
REDUCED = Result(
    "rows",
    like="x",
    type=lambda offsets, x, *_, dtype, **__: ((offsets.shape[0] - 1, *x.shape[1:]), dtype),
)


def is_reducible(dtype: Any) -> bool:
    """Whether the compiled reductions can read this dtype."""
    return is_number(dtype) or dtype.name in _NARROW


def _accumulator(dtype: Any) -> Any:
    narrow_integer = dtype.name in _NARROW and not jnp.issubdtype(dtype, jnp.floating)
    return jnp.dtype("int32") if narrow_integer else wide_dtype(dtype)


def readable_as(offsets: Offsets, x: Slots, dtype: Any) -> Slots:
    """`x` cast to `dtype`, unless a compiled reduction can convert it while reading."""
    if jnp.issubdtype(x.dtype, jnp.floating):
        converts = x.dtype.name in _NARROW and dtype == "float32"
    else:
        converts = x.dtype.name in (*_NARROW, "int32") or (x.dtype, dtype) == ("int64", "float64")
    return x if converts and is_number(jnp.dtype(dtype)) else cast(offsets, x, dtype)


def reduce(
    offsets: Offsets, x: Slots, op: Op = "sum", dtype: Any = None, where: Flags | None = None
) -> PerRow:
    """The sum, product, maximum or minimum of each row. An empty row gives the identity of `op`."""
    dtype = jnp.dtype(dtype or x.dtype)
    inner = _accumulator(dtype)
    if op in ("sum", "prod") and inner.kind == "u" and x.dtype.name in _NARROW:
        inner = jnp.dtype(f"int{8 * inner.itemsize}")  # Signed arithmetic gives the same bits.
    x = readable_as(offsets, x, inner)
    if where is None:
        out = _reduce(offsets, x, op=op, dtype=inner.name)
    else:
        where = where if where.ndim == 1 else jnp.broadcast_to(where, x.shape)
        out = _reduce_where(offsets, x, where, op=op, dtype=inner.name)
    if op in ("max", "min") and inner != dtype and inner.kind == "i":
        out = jnp.clip(out, *(int(portable.identity(end, dtype)) for end in ("max", "min")))
    return out.astype(dtype)


def _reduce_tangent(
    out: PerRow, offsets: Offsets, x: Slots, dx: Slots, where: Any = None, *, op: Op, dtype: str
) -> PerRow:
    dx = cast(offsets, dx, dtype)
    if op == "sum":
        return reduce(offsets, dx, where=where)
    x, real = cast(offsets, x, dtype), valid(offsets, len(x))
    if op == "prod":  # A slope is the product of the other elements. `out / x` would fail at zeros.
        x, dx = (x, dx) if where is None else (masked(where, x, 1), masked(where, dx))
        before = scan(offsets, x, "prod", exclusive=True)
        after = scan(offsets, x, "prod", reverse=True, exclusive=True)
        return reduce(offsets, before * after * masked(real, dx))
    wins = x == broadcast(offsets, out, len(x))
    wins = wins if where is None else masked(where, wins)
    ties = reduce(offsets, wins, dtype=dtype)
    return reduce(offsets, masked(wins, dx)) / jnp.maximum(ties, 1)


def _sum_transpose(
    cotangent: PerRow, offsets: Offsets, x: Unknown, where: Any = None, *, op: Op, dtype: str
) -> dict[str, Slots]:
    repeat = _broadcast_one if len(cotangent) == 1 else broadcast
    out = repeat(offsets, cotangent, x.shape[0])
    return dict(x=out if where is None else masked(where, out))


_reduce = Kernel(
    portable.reduce,
    arguments=dict(offsets=OFFSETS, x=SLOTS),
    results=[REDUCED],
    tuned=dict(
        cpu=Handler("ragged_reduce", ["op"], x=is_reducible),
        cuda=cuda.Handler("ragged_cuda_reduce", ["op"], x=_CUDA_READS),
    ),
    tangent=_reduce_tangent,
    transpose=_sum_transpose,
)


def _mask_and_reduce(offsets: Offsets, x: Slots, where: Flags, *, op: Op, dtype: str) -> PerRow:
    x = masked(where, cast(offsets, x, dtype), portable.identity(op, dtype))
    return _reduce(offsets, x, op=op, dtype=dtype)


# Leaves out the elements whose flag is false, without a masked copy of `x`.
_reduce_where = Kernel(
    portable.reduce_where,
    arguments=dict(offsets=OFFSETS, x=SLOTS, where=SLOTS),
    results=[REDUCED],
    tuned=dict(
        cpu=Handler("ragged_reduce_where", ["op"], x=is_reducible),
        cuda=cuda.Handler("ragged_cuda_reduce_where", ["op"], x=_CUDA_READS),
    ),
    # If `x` is not in memory yet, XLA fuses the mask into its computation, which costs nothing.
    shortcut=lambda offsets, x, where: None if is_stored(x) else _mask_and_reduce,
    tangent=lambda out, offsets, x, where, dx, _, **params: _reduce_tangent(
        out, offsets, x, dx, where, **params
    ),
    transpose=_sum_transpose,
)


def _broadcast_one(offsets: Offsets, per_row: PerRow, size: int) -> Slots:
    """`broadcast`, where all rows have the same value. XLA fuses this with whatever comes next."""
    value = resize(per_row, 1)
    return masked(valid(offsets, size), jnp.broadcast_to(value, (size, *value.shape[1:])))


def broadcast(offsets: Offsets, per_row: PerRow, capacity: int, pad: bool = False) -> Slots:
    """Repeats each row's value over its slots.

    With `pad`, the padding holds copies of the first slot, which have no gradient.
    """
    kernel = _broadcast_over_padding if pad else _broadcast

    def repeat(x: Array) -> Array:
        return with_wide_gradient(lambda x: kernel(offsets, x, size=capacity), x)

    return through_key_data(repeat, per_row)


def _repeated_type(offsets: Any, per_row: Any, size: int) -> tuple[tuple[int, ...], Any]:
    return (size, *per_row.shape[1:]), per_row.dtype


def _broadcast_tangent(
    out: Slots, offsets: Offsets, per_row: PerRow, d_per_row: PerRow, *, size: int
) -> Slots:
    return broadcast(offsets, d_per_row, size)


def _broadcast_transpose(
    cotangent: Slots, offsets: Offsets, per_row: Unknown, *, size: int
) -> dict[str, PerRow]:
    return dict(per_row=reduce(offsets, cotangent))


_broadcast = Kernel(
    portable.broadcast,
    arguments=dict(offsets=OFFSETS, per_row=PER_ROW),
    results=[Result("slots", padding=0, like="per_row", type=_repeated_type)],
    tuned=dict(
        cpu=Handler("ragged_broadcast", per_row=is_whole_bytes),
        cuda=cuda.Handler("ragged_cuda_broadcast", slots=2, per_row=_CUDA_COPIES),
    ),
    shortcut=lambda offsets, per_row: _broadcast_one if is_uniform(per_row) else None,
    tangent=_broadcast_tangent,
    transpose=_broadcast_transpose,
)

_broadcast_over_padding = Kernel(
    portable.broadcast_over_padding,
    arguments=dict(offsets=OFFSETS, per_row=PER_ROW),
    results=[Result("other", like="per_row", type=_repeated_type)],
    tuned=dict(
        cpu=Handler("ragged_broadcast_over_padding", per_row=is_whole_bytes),
        cuda=cuda.Handler("ragged_cuda_broadcast_over_padding", slots=2, per_row=_CUDA_COPIES),
    ),
    tangent=_broadcast_tangent,
    transpose=_broadcast_transpose,
)


def deviation(offsets: Offsets, x: Slots, centre: PerRow, squared: bool) -> PerRow:
    """Each row's sum of `x - centre`, or of its square.

    The result has the dtype of `centre`, which must be real and at least as wide as float32.
    """
    return _deviation(offsets, readable_as(offsets, x, centre.dtype), centre, squared=squared)


def _deviation_tangent(
    out: PerRow,
    offsets: Offsets,
    x: Slots,
    centre: PerRow,
    dx: Slots | None,
    d_centre: PerRow | None,
    *,
    squared: bool,
) -> PerRow:
    real = valid(offsets, len(x))
    terms = [] if dx is None else [masked(real, dx).astype(out.dtype)]
    terms += [] if d_centre is None else [broadcast(offsets, -d_centre, len(x))]
    change = add_all(terms)
    if squared:
        change *= 2 * (masked(real, x).astype(out.dtype) - broadcast(offsets, centre, len(x)))
    return reduce(offsets, change)


_deviation = Kernel(
    portable.deviation,
    arguments=dict(offsets=OFFSETS, x=SLOTS, centre=PER_ROW),
    results=[Result("rows", like="centre")],
    tuned=dict(cpu=Handler("ragged_deviation", ["squared"], centre=is_number)),
    tangent=_deviation_tangent,
)


def find(offsets: Offsets, x: Slots, target: PerRow) -> Int[Array, "rows *features"]:
    """Each row's first position that holds `target` or NaN, or the largest integer if none does."""
    x, target = jax.lax.stop_gradient((x, target.astype(_accumulator(target.dtype))))
    return _find(offsets, readable_as(offsets, x, target.dtype), target)


_find = Kernel(
    portable.find,
    arguments=dict(offsets=OFFSETS, x=SLOTS, target=PER_ROW),
    results=[
        Result(
            "rows",
            like="target",
            type=lambda offsets, x, target: (target.shape, portable.position_dtype(target)),
        )
    ],
    tuned=dict(cpu=Handler("ragged_find", target=is_number)),
)
