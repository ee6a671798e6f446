"""The kernels with their derivatives. Each rule is written with these same kernels, so
derivatives of any order follow.

A rule masks the padding before it multiplies: a zero cotangent times NaN would be NaN.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from ..arrays import Offsets, Op, PerRow, Slots, cast, masked, through_wide, valid, wide
from ..cpu import loader as native
from ..portable import reduce as portable
from ..primitives import Kernel

# The reductions read these as they are, and widen them a few at a time.
_NARROW = ("bool", "int8", "uint8", "int16", "uint16", "float16", "bfloat16")


def _per_row(offsets: Any, x: Any, *_: Any, dtype: Any = None, **params: Any) -> Any:
    return (offsets.shape[0] - 1, *x.shape[1:]), dtype or x.dtype


_reduce = Kernel(
    portable.reduce, _per_row, is_native=lambda d: native.is_number(d) or d.name in _NARROW
)
_deviation = Kernel(portable.deviation, lambda offsets, x, like, squared: (like.shape, like.dtype))
_find = Kernel(portable.find, lambda offsets, x, like: (like.shape, portable.position_dtype(like)))
_broadcast = Kernel(
    portable.broadcast,
    lambda offsets, x, size: ((size, *x.shape[1:]), x.dtype),
    is_native=native.is_whole_bytes,
)
_scan = Kernel(portable.scan)
_softmax = Kernel(portable.softmax)
# sum(softmax(x) * y), and its transpose softmax(x) * per_row. Neither stores the softmax.
_expectation = Kernel(portable.expectation, _per_row)
_apportion = Kernel(portable.apportion, lambda offsets, x, per_row: (x.shape, x.dtype))
# Along each row: out = state, then state = decay * state + input, from a state of zero.
# Its transpose is itself in reverse, which would not hold if `out` were the new state.
_recurrence = Kernel(portable.recurrence)


def _accumulator(dtype: Any) -> Any:
    narrow_integer = dtype.name in _NARROW and not jnp.issubdtype(dtype, jnp.floating)
    return jnp.dtype("int32") if narrow_integer else wide(dtype)


def _readable(offsets: Offsets, x: Slots, dtype: Any) -> Slots:
    """`x` in `dtype`, or as it is if a reduction can convert it on the way."""
    if jnp.issubdtype(x.dtype, jnp.floating):
        converts = x.dtype.name in _NARROW and dtype == "float32"
    else:
        converts = x.dtype.name in (*_NARROW, "int32") or (x.dtype, dtype) == ("int64", "float64")
    return x if converts and native.is_number(jnp.dtype(dtype)) else cast(offsets, x, dtype)


def reduce(offsets: Offsets, x: Slots, op: Op = "sum", dtype: Any = None) -> PerRow:
    """Combines the elements of each row, as `dtype`. An empty row gives the identity."""
    dtype = jnp.dtype(dtype or x.dtype)
    inner = _accumulator(dtype)
    if op in ("sum", "prod") and inner.kind == "u" and x.dtype.name in _NARROW:
        inner = jnp.dtype(f"int{8 * inner.itemsize}")  # The same bits.
    out = _reduce(offsets, _readable(offsets, x, inner), op=op, dtype=inner.name)
    if op in ("max", "min") and inner != dtype and inner.kind == "i":
        out = jnp.clip(out, *(int(portable.identity(end, dtype)) for end in ("max", "min")))
    return out.astype(dtype)


def deviation(offsets: Offsets, x: Slots, centre: PerRow, squared: bool) -> PerRow:
    """Each row's sum of `x - centre`, or of its square, in the real, wide dtype of `centre`."""
    return _deviation(offsets, _readable(offsets, x, centre.dtype), centre, squared=squared)


def find(offsets: Offsets, x: Slots, target: PerRow) -> Int[Array, "rows *features"]:
    """Each row's first position that holds `target` or NaN, or else the highest integer."""
    x, target = jax.lax.stop_gradient((x, target.astype(_accumulator(target.dtype))))
    return _find(offsets, _readable(offsets, x, target.dtype), target)


def broadcast(offsets: Offsets, per_row: PerRow, capacity: int) -> Slots:
    """Repeats each row's value over its slots."""
    if jnp.issubdtype(per_row.dtype, jax.dtypes.prng_key):
        bits = broadcast(offsets, jax.random.key_data(per_row), capacity)
        return jax.random.wrap_key_data(bits, impl=jax.random.key_impl(per_row))
    return through_wide(lambda x: _broadcast(offsets, x, size=capacity), per_row)


def scan(
    offsets: Offsets, x: Slots, op: Op = "sum", reverse: bool = False, exclusive: bool = False
) -> Slots:
    """The running results along each row."""
    return _scan(
        offsets, cast(offsets, x, wide(x.dtype)), op=op, reverse=reverse, exclusive=exclusive
    ).astype(x.dtype)


def softmax(offsets: Offsets, x: Slots, log: bool = False) -> Slots:
    """Zero in a row of -inf. In a row with +inf, those elements share the weight."""
    return _softmax(offsets, cast(offsets, x, wide(x.dtype)), log=log).astype(x.dtype)


@_reduce.def_tangent
def _reduce_tangent(
    offsets: Offsets, out: PerRow, x: Slots, dx: Slots, *, op: Op, dtype: str
) -> PerRow:
    dx = cast(offsets, dx, dtype)
    if op == "sum":
        return reduce(offsets, dx)
    x = cast(offsets, x, dtype)
    if op == "logsumexp":
        return _expectation(offsets, x, dx)
    real = valid(offsets, len(x))
    if op == "prod":  # The product of the others. Dividing `out` would fail at zeros.
        before = scan(offsets, x, "prod", exclusive=True)
        after = scan(offsets, x, "prod", reverse=True, exclusive=True)
        return reduce(offsets, before * after * masked(real, dx))
    wins = x == broadcast(offsets, out, len(x))
    ties = reduce(offsets, wins, dtype=dtype)
    return reduce(offsets, masked(wins, dx)) / jnp.maximum(ties, 1)


@_reduce.def_transpose
def _reduce_transpose(
    offsets: Offsets, x: None, cotangent: PerRow, *, input_size: int, op: Op, dtype: str
) -> Slots:
    if len(cotangent) == 1:  # As for a loss. XLA fuses this with whatever comes next.
        repeated = jnp.broadcast_to(cotangent, (input_size, *cotangent.shape[1:]))
        return masked(valid(offsets, input_size), repeated)
    return broadcast(offsets, cotangent, input_size)


@_deviation.def_tangent
def _deviation_tangent(
    offsets: Offsets,
    out: PerRow,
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
    change = sum(terms[1:], terms[0])
    if squared:
        change *= 2 * (masked(real, x).astype(out.dtype) - broadcast(offsets, centre, len(x)))
    return reduce(offsets, change)


@_broadcast.def_tangent
def _broadcast_tangent(offsets: Offsets, out: Slots, x: PerRow, dx: PerRow, *, size: int) -> Slots:
    return broadcast(offsets, dx, size)


@_broadcast.def_transpose
def _broadcast_transpose(offsets: Offsets, x: None, cotangent: Slots, **_: int) -> PerRow:
    return reduce(offsets, cotangent)


def _centred(offsets: Offsets, x: Slots, dx: Slots) -> Slots:
    """The tangent of `log_softmax(x)`."""
    mean = broadcast(offsets, _expectation(offsets, x, dx), len(x))
    return masked(valid(offsets, len(x)), dx) - mean


@_softmax.def_tangent
def _softmax_tangent(offsets: Offsets, out: Slots, x: Slots, dx: Slots, *, log: bool) -> Slots:
    if log:
        return _centred(offsets, x, dx)
    weighted = out * masked(valid(offsets, len(x)), dx)
    return weighted - out * broadcast(offsets, reduce(offsets, weighted), len(x))


@_expectation.def_tangent
def _expectation_tangent(
    offsets: Offsets, out: PerRow, x: Slots, y: Slots, dx: Slots | None, dy: Slots | None
) -> PerRow:
    terms = [] if dy is None else [dy]
    if dx is not None:
        terms.append(masked(valid(offsets, len(x)), y) * _centred(offsets, x, dx))
    return _expectation(offsets, x, sum(terms[1:], terms[0]))


@_expectation.def_transpose
def _expectation_transpose(
    offsets: Offsets, x: Slots, y: None, cotangent: PerRow, *, input_size: int
) -> Slots:
    return _apportion(offsets, x, cotangent)


@_apportion.def_tangent
def _apportion_tangent(
    offsets: Offsets, out: Slots, x: Slots, per_row: PerRow, dx: Slots | None, d_row: PerRow | None
) -> Slots:
    terms = [] if d_row is None else [_apportion(offsets, x, d_row)]
    terms += [] if dx is None else [out * _centred(offsets, x, dx)]
    return sum(terms[1:], terms[0])


@_apportion.def_transpose
def _apportion_transpose(
    offsets: Offsets, x: Slots, per_row: None, cotangent: Slots, *, input_size: int
) -> PerRow:
    return _expectation(offsets, x, cotangent)


@_scan.def_tangent
def _scan_tangent(
    offsets: Offsets, out: Slots, x: Slots, dx: Slots, *, op: Op, reverse: bool, exclusive: bool
) -> Slots:
    if op == "sum":
        return scan(offsets, dx, "sum", reverse, exclusive)
    real = valid(offsets, len(x))
    x, dx = masked(real, x), masked(real, dx)
    before = out if exclusive else scan(offsets, x, op, reverse, exclusive=True)

    def accumulate(decay: Slots, inputs: Slots) -> Slots:
        state = _recurrence(offsets, decay, inputs, reverse=reverse)
        return state if exclusive else masked(real, decay * state + inputs)

    if op == "prod":
        return accumulate(x, before * dx)
    if op == "logsumexp":
        defined = jnp.isfinite(x) | (x != before)  # Equal infinities have no difference.
        gap = masked(defined, x) - masked(defined, before)
        return accumulate(jax.nn.sigmoid(-gap), masked(x != -jnp.inf, jax.nn.sigmoid(gap) * dx))
    # The mean tangent of the elements that tie for the extreme so far.
    beats = x > before if op == "max" else x < before
    wins, keeps = beats | (x == before), (~beats).astype(x.dtype)
    ties = accumulate(keeps, wins.astype(x.dtype))
    return accumulate(keeps, masked(wins, dx)) / jnp.maximum(ties, 1)


@_scan.def_transpose
def _scan_transpose(
    offsets: Offsets,
    x: None,
    cotangent: Slots,
    *,
    input_size: int,
    op: Op,
    reverse: bool,
    exclusive: bool,
) -> Slots:
    return scan(offsets, cotangent, "sum", not reverse, exclusive)


@_recurrence.def_tangent
def _recurrence_tangent(
    offsets: Offsets,
    out: Slots,
    decay: Slots,
    inputs: Slots,
    d_decay: Slots | None,
    d_inputs: Slots | None,
    *,
    reverse: bool,
) -> Slots:
    if d_decay is not None:
        d_inputs = d_decay * out if d_inputs is None else d_decay * out + d_inputs
    assert d_inputs is not None
    return _recurrence(offsets, decay, d_inputs, reverse=reverse)


@_recurrence.def_transpose
def _recurrence_transpose(
    offsets: Offsets,
    decay: Slots,
    inputs: None,
    cotangent: Slots,
    *,
    input_size: int,
    reverse: bool,
) -> Slots:
    return _recurrence(offsets, decay, cotangent, reverse=not reverse)
