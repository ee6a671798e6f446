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
    through_key_data,
    valid,
    wide_dtype,
    with_wide_gradient,
)
from ..cpu.loader import Handler, is_number, is_whole_bytes
from ..kernel import OFFSETS, PER_ROW, SLOTS, Kernel, Result, Unknown
from ..portable import reduce as portable
from .scan import scan

# The reductions read these as they are, and widen them a few at a time.
_NARROW = ("bool", "int8", "uint8", "int16", "uint16", "float16", "bfloat16")

# The result of a reduction of `x` that takes the static parameter `dtype`.
REDUCED = Result(
    "rows",
    like="x",
    type=lambda offsets, x, dtype, **_: ((offsets.shape[0] - 1, *x.shape[1:]), dtype),
)


def is_reducible(dtype: Any) -> bool:
    """Whether the compiled reductions can read this dtype."""
    return is_number(dtype) or dtype.name in _NARROW


def _accumulator(dtype: Any) -> Any:
    narrow_integer = dtype.name in _NARROW and not jnp.issubdtype(dtype, jnp.floating)
    return jnp.dtype("int32") if narrow_integer else wide_dtype(dtype)


def readable_as(offsets: Offsets, x: Slots, dtype: Any) -> Slots:
    """`x` in `dtype`, or as it is if a reduction can convert it on the way."""
    if jnp.issubdtype(x.dtype, jnp.floating):
        converts = x.dtype.name in _NARROW and dtype == "float32"
    else:
        converts = x.dtype.name in (*_NARROW, "int32") or (x.dtype, dtype) == ("int64", "float64")
    return x if converts and is_number(jnp.dtype(dtype)) else cast(offsets, x, dtype)


def reduce(offsets: Offsets, x: Slots, op: Op = "sum", dtype: Any = None) -> PerRow:
    """The sum, product, maximum or minimum of each row, as `dtype`, or else the identity."""
    dtype = jnp.dtype(dtype or x.dtype)
    inner = _accumulator(dtype)
    if op in ("sum", "prod") and inner.kind == "u" and x.dtype.name in _NARROW:
        inner = jnp.dtype(f"int{8 * inner.itemsize}")  # The same bits.
    out = _reduce(offsets, readable_as(offsets, x, inner), op=op, dtype=inner.name)
    if op in ("max", "min") and inner != dtype and inner.kind == "i":
        out = jnp.clip(out, *(int(portable.identity(end, dtype)) for end in ("max", "min")))
    return out.astype(dtype)


def _reduce_tangent(
    out: PerRow, offsets: Offsets, x: Slots, dx: Slots, *, op: Op, dtype: str
) -> PerRow:
    dx = cast(offsets, dx, dtype)
    if op == "sum":
        return reduce(offsets, dx)
    x, real = cast(offsets, x, dtype), valid(offsets, len(x))
    if op == "prod":  # The product of the others. Dividing `out` would fail at zeros.
        before = scan(offsets, x, "prod", exclusive=True)
        after = scan(offsets, x, "prod", reverse=True, exclusive=True)
        return reduce(offsets, before * after * masked(real, dx))
    wins = x == broadcast(offsets, out, len(x))
    ties = reduce(offsets, wins, dtype=dtype)
    return reduce(offsets, masked(wins, dx)) / jnp.maximum(ties, 1)


def _sum_transpose(
    cotangent: PerRow, offsets: Offsets, x: Unknown, *, op: Op, dtype: str
) -> dict[str, Slots]:
    if len(cotangent) == 1:  # As for a loss. XLA fuses this with whatever comes next.
        return dict(x=masked(valid(offsets, x.shape[0]), jnp.broadcast_to(cotangent, x.shape)))
    return dict(x=broadcast(offsets, cotangent, x.shape[0]))


_reduce = Kernel(
    portable.reduce,
    arguments=dict(offsets=OFFSETS, x=SLOTS),
    results=[REDUCED],
    tuned=dict(cpu=Handler("ragged_reduce", ["op"], x=is_reducible)),
    tangent=_reduce_tangent,
    transpose=_sum_transpose,
)


def broadcast(offsets: Offsets, per_row: PerRow, capacity: int) -> Slots:
    """Repeats each row's value over its slots."""

    def repeat(x: Array) -> Array:
        return with_wide_gradient(lambda x: _broadcast(offsets, x, size=capacity), x)

    return through_key_data(repeat, per_row)


_broadcast = Kernel(
    portable.broadcast,
    arguments=dict(offsets=OFFSETS, per_row=PER_ROW),
    results=[
        Result(
            "slots",
            padding=0,
            like="per_row",
            type=lambda offsets, per_row, size: ((size, *per_row.shape[1:]), per_row.dtype),
        )
    ],
    tuned=dict(cpu=Handler("ragged_broadcast", per_row=is_whole_bytes)),
    tangent=lambda out, offsets, per_row, d_per_row, size: broadcast(offsets, d_per_row, size),
    transpose=lambda cotangent, offsets, per_row, size: dict(per_row=reduce(offsets, cotangent)),
)


def deviation(offsets: Offsets, x: Slots, centre: PerRow, squared: bool) -> PerRow:
    """Each row's sum of `x - centre`, or of its square, in the real, wide dtype of `centre`."""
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
    """Each row's first position that holds `target` or NaN, or else the highest integer."""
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
