"""Drawing an element from each row, by inverting the row's cumulative distribution.

That distribution must have the same bits wherever the row lies among the slots. The compiled
softmax and scan already ensure this, so on a CPU these kernels use their handlers.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int32

from ..arrays import Offsets, PerRow, Slots, masked
from ..cpu.loader import Handler, is_float
from ..kernel import OFFSETS, PER_ROW, SLOTS, Kernel, Result
from ..portable import sample as portable
from .reduce import broadcast, reduce

_ARGUMENTS, _RESULTS = dict(offsets=OFFSETS, x=SLOTS), [Result("slots", padding=0, like="x")]

_draw_weights = Kernel(
    portable.draw_weights,
    arguments=_ARGUMENTS,
    results=_RESULTS,
    tuned=dict(cpu=Handler("ragged_softmax", ["log"], x=is_float)),
)

_running_weights = Kernel(
    portable.running_weights,
    arguments=_ARGUMENTS,
    results=_RESULTS,
    tuned=dict(cpu=Handler("ragged_scan", ["op", "reverse", "exclusive"], x=is_float)),
)


def distribution(offsets: Offsets, logits: Slots) -> Slots:
    """The running sums of the softmax, times some factor per row. It has no derivative.

    An element of weight 0 or NaN gives -1, so that it is never drawn. Its running sum would not
    do, because rounding may make that rise there.
    """
    weights = _draw_weights(offsets, logits, log=False)
    running = _running_weights(offsets, weights, op="sum", reverse=False, exclusive=False)
    return masked(weights > 0, running, -1)


def slot_above(offsets: Offsets, x: Slots, level: PerRow) -> Int32[Array, "rows *features"]:
    above = x > broadcast(offsets, level, len(x))
    slots = lax.broadcasted_iota(jnp.int32, x.shape, 0)
    return reduce(offsets, masked(above, slots, jnp.iinfo(jnp.int32).max), "min")


# Each row's first slot that exceeds its level. It is a kernel only for its rule under `vmap`: with
# many random keys and one large `x`, the members run a few at a time.
first_slot_above = Kernel(
    slot_above,
    arguments=dict(offsets=OFFSETS, x=SLOTS, level=PER_ROW),
    results=[Result("rows", like="level", type=lambda _, x, level: (level.shape, jnp.int32))],
    shortcut=lambda *_: slot_above,
)
