"""Running results along each row. A linear recurrence gives their derivatives."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, Int32

from ..arrays import Offsets, Op, Slots, masked, running_totals, valid
from ..cpu.loader import Handler, is_number
from ..cuda import loader as cuda
from ..kernel import OFFSETS, SLOTS, Kernel, Result, Unknown
from ..portable import scan as portable
from ..target import by_platform
from .bfloat16 import for_bfloat16, in_any_dtype
from .recurrence import recurrence


def scan(
    offsets: Offsets, x: Slots, op: Op = "sum", reverse: bool = False, exclusive: bool = False
) -> Slots:
    """The running results along each row."""
    return in_any_dtype(
        _scan, _scan_bfloat16, offsets, x, op=op, reverse=reverse, exclusive=exclusive
    )


@jax.jit
def lengths_to_offsets(lengths: Int[Array, " rows"]) -> Int32[Array, " rows+1"]:
    def by_kernel() -> Array:  # On a CPU, this is many times as fast as jnp.cumsum.
        one_row = jnp.array([0, len(lengths) + 1], jnp.int32)
        return scan(one_row, jnp.pad(lengths.astype("int32"), (1, 0)))

    return by_platform(cpu=by_kernel, accelerator=lambda: running_totals(lengths))


def _relative_weights(x: Slots, peak_before: Slots) -> tuple[Slots, Slots]:
    """For each element, the factor by which the earlier weights decay there, and its own weight.

    A weight is `exp(x - level)`, where the level is the largest element so far, rounded down to an
    integer. The rounding makes nearly every decay exactly 1. Decays just under 1 would each have a
    rounding error, and along a long row those errors would multiply.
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
        return recurrence(offsets, decay, inputs, reverse=reverse, exclusive=exclusive)

    if op == "prod":
        return accumulate(x, before * dx)
    if op == "logsumexp":  # The mean tangent so far, weighted by exp(x).
        decay, weights = _relative_weights(x, before)
        total = accumulate(decay, weights)
        changes = masked(x != -jnp.inf, weights * dx)
        return accumulate(decay, changes) / masked(total != 0, total, 1)
    ties, total = add_up_ties(offsets, x, dx, before, op, reverse, exclusive)
    return total / jnp.maximum(ties, 1)


def add_up_ties(
    offsets: Offsets,
    x: Slots,
    dx: Slots,
    before: Slots,
    op: Op,
    reverse: bool,
    exclusive: bool = False,
    where: Bool[Array, "capacity ..."] | None = None,
) -> tuple[Slots, Slots]:
    """How many elements tie for the extreme so far, and the sum of their tangents.

    `before` is the exclusive scan of `x`.
    """
    beats = x > before if op == "max" else x < before
    wins, keeps = beats | (x == before), (~beats).astype(x.dtype)
    wins = wins if where is None else masked(where, wins)
    add_up = functools.partial(recurrence, offsets, keeps, reverse=reverse, exclusive=exclusive)
    return add_up(wins.astype(x.dtype)), add_up(masked(wins, dx))


def _cumsum_transpose(
    cotangent: Slots, offsets: Offsets, x: Unknown, *, op: Op, reverse: bool, exclusive: bool
) -> dict[str, Slots]:
    return dict(x=scan(offsets, cotangent, "sum", not reverse, exclusive))


_scan = Kernel(
    portable.scan,
    arguments=dict(offsets=OFFSETS, x=SLOTS),
    results=[Result("slots", padding=0, like="x")],
    tuned=dict(
        cpu=Handler("ragged_scan", ["op", "reverse", "exclusive"], x=is_number),
        cuda=cuda.Handler("ragged_cuda_scan", ["op", "reverse", "exclusive"], x=cuda.is_number),
    ),
    tangent=_scan_tangent,
    transpose=_cumsum_transpose,
)
_scan_bfloat16 = for_bfloat16(_scan, transpose=_cumsum_transpose)
