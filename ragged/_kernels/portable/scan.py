"""Running results along each row."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree, Shaped

from ..arrays import Offsets, Op, Slots, masked, masked_tree, valid
from .blocked_scan import MIN_WIDTH, blocked_scan
from .reduce import COMBINE, identity


def _scan_rows(
    combine: Callable[[PyTree, PyTree], PyTree],
    offsets: Offsets,
    xs: tuple[Slots, ...],
    reverse: bool,
    first: Shaped[np.ndarray, ""] | None,
) -> Slots:
    """The scan's last component. With `first` it is exclusive, and each row begins with that."""
    capacity = len(xs[0])
    if reverse:
        xs = tuple(x[::-1] for x in xs)
    starts = jnp.zeros(capacity, bool).at[capacity - offsets if reverse else offsets]
    flags = starts.set(True, mode="drop").at[0].set(True)

    def extend(before: PyTree, x: PyTree, alone: Array) -> PyTree:
        return masked_tree(alone, x, combine(before, x))

    out = blocked_scan(extend, xs, flags, MIN_WIDTH)[-1]
    if first is not None:
        out = masked(~flags, jnp.roll(out, 1, axis=0), first)
    return masked(valid(offsets, capacity), out[::-1] if reverse else out)


def scan(offsets: Offsets, x: Slots, *, op: Op, reverse: bool, exclusive: bool) -> Slots:
    if len(offsets) == 2 and x.dtype == jnp.int32 and op == "sum" and not (reverse or exclusive):
        return masked(valid(offsets, len(x)), jnp.cumsum(x, axis=0, dtype=x.dtype))
    first = identity(op, x.dtype) if exclusive else None
    return _scan_rows(lambda a, b: (COMBINE[op](*a, *b),), offsets, (x,), reverse, first)


def _compose(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    """Two steps of a recurrence as one. Each is a decay and an input."""
    decay, carried = a[0] * b[0], a[1] * b[0]
    if jnp.issubdtype(decay.dtype, jnp.floating):
        # A product of many decays may leave the range, and must not turn 0 or inf into NaN.
        least = jnp.sign(a[0]) * jnp.sign(b[0]) * jnp.finfo(decay.dtype).tiny
        decay = masked(decay != 0, decay, least)
        carried = masked((a[1] != 0) | ~jnp.isinf(b[0]), carried)
    return decay, carried + b[1]


def recurrence(
    offsets: Offsets, decay: Slots, inputs: Slots, *, reverse: bool, exclusive: bool
) -> Slots:
    first = identity("sum", inputs.dtype) if exclusive else None
    return _scan_rows(_compose, offsets, (decay, inputs), reverse, first)
