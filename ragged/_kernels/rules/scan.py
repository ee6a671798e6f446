"""Running results along each row, and the linear recurrence that gives their derivatives."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int, Int32

from ..arrays import Offsets, Op, Slots, add_all, cast, masked, valid, wide_dtype
from ..cpu.loader import Handler, is_float, is_number
from ..kernel import OFFSETS, SLOTS, Kernel, Result, Unknown
from ..portable import scan as portable


def scan(
    offsets: Offsets, x: Slots, op: Op = "sum", reverse: bool = False, exclusive: bool = False
) -> Slots:
    """The running results along each row."""
    return _scan(
        offsets, cast(offsets, x, wide_dtype(x.dtype)), op=op, reverse=reverse, exclusive=exclusive
    ).astype(x.dtype)


@jax.jit
def lengths_to_offsets(lengths: Int[Array, " rows"]) -> Int32[Array, " rows+1"]:
    # On a CPU, the scan kernel is many times as fast as jnp.cumsum.
    one_row = jnp.array([0, len(lengths) + 1], jnp.int32)
    return scan(one_row, jnp.pad(lengths.astype("int32"), (1, 0)))


def _relative_weights(x: Slots, peak_before: Slots) -> tuple[Slots, Slots]:
    """How much the earlier weights shrink at each element, and its own weight `exp(x - level)`.

    The level is the peak so far, rounded down. So nearly every decay is exactly 1. Decays that were
    just under 1 would each be rounded, and the errors of a long row would multiply.
    """
    old = jnp.floor(lax.stop_gradient(peak_before))
    level = jnp.maximum(old, jnp.floor(lax.stop_gradient(x)))
    finite = ~jnp.isinf(level)
    gap = masked(finite, x) - masked(finite, level)
    weights = masked(finite, jnp.exp(gap), (x == jnp.inf).astype(x.dtype))
    return jnp.exp(masked(old != level, old - level)), weights


def _scan_tangent(
    out: Slots, offsets: Offsets, x: Slots, dx: Slots, *, op: Op, reverse: bool, exclusive: bool
) -> Slots:
    if op == "sum":
        return scan(offsets, dx, "sum", reverse, exclusive)
    real = valid(offsets, len(x))
    x, dx = masked(real, x), masked(real, dx)
    if op == "logsumexp" or not exclusive:
        before = scan(offsets, x, "max" if op == "logsumexp" else op, reverse, exclusive=True)
    else:
        before = out

    def accumulate(decay: Slots, inputs: Slots) -> Slots:
        state = _recurrence(offsets, decay, inputs, reverse=reverse)
        return state if exclusive else masked(real, decay * state + inputs)

    if op == "prod":
        return accumulate(x, before * dx)
    if op == "logsumexp":  # The mean tangent so far, weighted by exp(x).
        decay, weights = _relative_weights(x, before)
        total = accumulate(decay, weights)
        changes = masked(x != -jnp.inf, weights * dx)
        return accumulate(decay, changes) / masked(total != 0, total, 1)
    # The mean tangent of the elements that tie for the extreme so far.
    beats = x > before if op == "max" else x < before
    wins, keeps = beats | (x == before), (~beats).astype(x.dtype)
    ties = accumulate(keeps, wins.astype(x.dtype))
    return accumulate(keeps, masked(wins, dx)) / jnp.maximum(ties, 1)


def _cumsum_transpose(
    cotangent: Slots, offsets: Offsets, x: Unknown, *, op: Op, reverse: bool, exclusive: bool
) -> dict[str, Slots]:
    return dict(x=scan(offsets, cotangent, "sum", not reverse, exclusive))


_scan = Kernel(
    portable.scan,
    arguments=dict(offsets=OFFSETS, x=SLOTS),
    results=[Result("slots", padding=0, like="x")],
    tuned=dict(cpu=Handler("ragged_scan", ["op", "reverse", "exclusive"], x=is_number)),
    tangent=_scan_tangent,
    transpose=_cumsum_transpose,
)


def _recurrence_tangent(
    out: Slots,
    offsets: Offsets,
    decay: Slots,
    inputs: Slots,
    d_decay: Slots | None,
    d_inputs: Slots | None,
    *,
    reverse: bool,
) -> Slots:
    terms = [] if d_decay is None else [d_decay * out]
    terms += [] if d_inputs is None else [d_inputs]
    return _recurrence(offsets, decay, add_all(terms), reverse=reverse)


def _recurrence_transpose(
    cotangent: Slots, offsets: Offsets, decay: Slots, inputs: Unknown, *, reverse: bool
) -> dict[str, Slots]:
    return dict(inputs=_recurrence(offsets, decay, cotangent, reverse=not reverse))


# Along each row: out = state, then state = decay * state + input, from a state of zero.
# Its transpose is itself in reverse, which would not hold if `out` were the new state.
_recurrence = Kernel(
    portable.recurrence,
    arguments=dict(offsets=OFFSETS, decay=SLOTS, inputs=SLOTS),
    results=[Result("slots", padding=0, like="inputs")],
    tuned=dict(cpu=Handler("ragged_recurrence", ["reverse"], inputs=is_float)),
    tangent=_recurrence_tangent,
    transpose=_recurrence_transpose,
)
