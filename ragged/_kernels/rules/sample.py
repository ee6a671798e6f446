"""The distribution function that a draw inverts. No row's depends on where the row lies.

The compiled softmax and scan have that property already, so they serve on a CPU.
"""

from ..arrays import Offsets, Slots, masked
from ..cpu.loader import Handler, is_float
from ..kernel import OFFSETS, SLOTS, Kernel, Result
from ..portable import sample as portable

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

    An element of weight 0 or NaN gives -1, because rounding may move the running sum there.
    """
    weights = _draw_weights(offsets, logits, log=False)
    running = _running_weights(offsets, weights, op="sum", reverse=False, exclusive=False)
    return masked(weights > 0, running, -1)
