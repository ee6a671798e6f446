"""The linear recurrence `state = decay * state + input` along each row.

A row's first state is its first input, so its first decay is never used.
"""

import jax.numpy as jnp

from ..arrays import Offsets, Slots, add_all, masked
from ..cpu.loader import Handler, is_float
from ..cuda import loader as cuda
from ..kernel import OFFSETS, SLOTS, Kernel, Result, Unknown
from ..portable import scan as portable
from .shift import shift


def _tangent(
    out: Slots,
    offsets: Offsets,
    decay: Slots,
    inputs: Slots,
    d_decay: Slots | None,
    d_inputs: Slots | None,
    *,
    reverse: bool,
    exclusive: bool,
) -> Slots:
    terms, step = [] if d_inputs is None else [d_inputs], -1 if reverse else 1
    if d_decay is not None and exclusive:
        terms.append(d_decay * out)
    elif d_decay is not None:
        used = shift(offsets, jnp.ones(len(out), bool), step)
        terms.append(masked(used, d_decay) * shift(offsets, out, step))
    return recurrence(offsets, decay, add_all(terms), reverse=reverse, exclusive=exclusive)


def _transpose(
    cotangent: Slots,
    offsets: Offsets,
    decay: Slots,
    inputs: Unknown,
    *,
    reverse: bool,
    exclusive: bool,
) -> dict[str, Slots]:
    if not exclusive:  # A decay links an element to the one before it, which now comes after it.
        decay = shift(offsets, decay, 1 if reverse else -1)
    back = recurrence(offsets, decay, cotangent, reverse=not reverse, exclusive=exclusive)
    return dict(inputs=back)


# Gives the state after each element. With `exclusive` it gives the state before each element, which
# is zero at the start of a row.
recurrence = Kernel(
    portable.recurrence,
    arguments=dict(offsets=OFFSETS, decay=SLOTS, inputs=SLOTS),
    results=[Result("slots", padding=0, like="inputs")],
    tuned=dict(
        cpu=Handler("ragged_recurrence", ["reverse", "exclusive"], inputs=is_float),
        cuda=cuda.Handler(
            "ragged_cuda_recurrence", ["reverse", "exclusive"], inputs=cuda.is_float32
        ),
    ),
    tangent=_tangent,
    transpose=_transpose,
)
