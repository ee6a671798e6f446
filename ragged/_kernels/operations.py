"""The kernels with their derivatives. Each rule is written with these same kernels, so
derivatives of any order follow.

A rule masks the padding before it multiplies: a zero cotangent times NaN would be NaN.
"""

import jax
import jax.numpy as jnp

from . import native, portable
from .arrays import Offsets, Op, PerRow, Slots, cast, masked, through_wide, valid, wide
from .primitives import Kernel

_reduce = Kernel(
    portable.reduce, lambda offsets, x, op: ((offsets.shape[0] - 1, *x.shape[1:]), x.dtype)
)
_broadcast = Kernel(
    portable.broadcast,
    lambda offsets, x, size: ((size, *x.shape[1:]), x.dtype),
    is_native=native.is_whole_bytes,
)
_scan = Kernel(portable.scan)
_softmax = Kernel(portable.softmax)
# Along each row: out = state, then state = decay * state + input, from a state of zero.
# Its transpose is itself in reverse, which would not hold if `out` were the new state.
_recurrence = Kernel(portable.recurrence)


def reduce(offsets: Offsets, x: Slots, op: Op = "sum") -> PerRow:
    """Combines the elements of each row. An empty row gives the identity."""
    return _reduce(offsets, cast(offsets, x, wide(x.dtype)), op=op).astype(x.dtype)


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
def _reduce_tangent(offsets: Offsets, out: PerRow, x: Slots, dx: Slots, *, op: Op) -> PerRow:
    if op == "sum":
        return reduce(offsets, dx)
    real = valid(offsets, len(x))
    if op == "logsumexp":
        return reduce(offsets, softmax(offsets, x) * masked(real, dx))
    if op == "prod":  # The product of the others. Dividing `out` would fail at zeros.
        before = scan(offsets, x, "prod", exclusive=True)
        after = scan(offsets, x, "prod", reverse=True, exclusive=True)
        return reduce(offsets, before * after * masked(real, dx))
    wins = x == broadcast(offsets, out, len(x))
    ties = reduce(offsets, wins.astype(x.dtype))
    return reduce(offsets, masked(wins, dx)) / jnp.maximum(ties, 1)


@_reduce.def_transpose
def _reduce_transpose(
    offsets: Offsets, x: None, cotangent: PerRow, *, input_size: int, op: Op
) -> Slots:
    return broadcast(offsets, cotangent, input_size)


@_broadcast.def_tangent
def _broadcast_tangent(offsets: Offsets, out: Slots, x: PerRow, dx: PerRow, *, size: int) -> Slots:
    return broadcast(offsets, dx, size)


@_broadcast.def_transpose
def _broadcast_transpose(offsets: Offsets, x: None, cotangent: Slots, **_: int) -> PerRow:
    return reduce(offsets, cotangent)


@_softmax.def_tangent
def _softmax_tangent(offsets: Offsets, out: Slots, x: Slots, dx: Slots, *, log: bool) -> Slots:
    dx = masked(valid(offsets, len(x)), dx)
    weights = softmax(offsets, x) if log else out  # On a CPU, faster than XLA's exp(out).
    centred = dx - broadcast(offsets, reduce(offsets, weights * dx), len(x))
    return centred if log else weights * centred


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
