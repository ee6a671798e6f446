"""Running results along each row."""

import jax.numpy as jnp
from jaxtyping import Array, PyTree

from ..arrays import Offsets, Op, Slots, masked, masked_tree, valid
from ..target import on_accelerator
from .blocked_scan import MIN_WIDTH, blocked_scan
from .reduce import COMBINE, identity
from .shifted_scan import Monoid, mark_starts, shifted_scan


def _scan_rows(
    op: Monoid, offsets: Offsets, xs: tuple[Slots, ...], reverse: bool, exclusive: bool
) -> Slots:
    """Scans the tuple `xs` along each row, and gives the last array of the resulting tuple."""
    capacity = len(xs[0])
    if reverse:
        xs = tuple(x[::-1] for x in xs)
    bounds = jnp.append(0, capacity - offsets[::-1]) if reverse else offsets
    flags = mark_starts(bounds, True, capacity)

    def extend(before: PyTree, x: PyTree, alone: Array) -> PyTree:
        return masked_tree(alone, x, op.combine(before, x))

    if on_accelerator():
        out = shifted_scan(op, xs, flags)[-1]
    else:
        out = blocked_scan(extend, xs, flags, MIN_WIDTH)[-1]
    if exclusive:
        out = masked(~flags, jnp.roll(out, 1, axis=0), op.identity[-1])
    return masked(valid(offsets, capacity), out[::-1] if reverse else out)


def scan(offsets: Offsets, x: Slots, *, op: Op, reverse: bool, exclusive: bool) -> Slots:
    if len(offsets) == 2 and x.dtype == jnp.int32 and op == "sum" and not (reverse or exclusive):
        return masked(valid(offsets, len(x)), jnp.cumsum(x, axis=0, dtype=x.dtype))
    monoid = Monoid(lambda a, b: (COMBINE[op](*a, *b),), (identity(op, x.dtype),))
    return _scan_rows(monoid, offsets, (x,), reverse, exclusive)


def _compose(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    """Two steps of a recurrence as one. Each is a decay and an input."""
    decay, carried = a[0] * b[0], a[1] * b[0]
    if jnp.issubdtype(decay.dtype, jnp.floating):
        # A product of many decays may underflow or overflow, and 0 * inf would then give NaN. So
        # a decay never becomes 0 by underflow, and an infinite decay leaves a state of 0 at 0.
        least = jnp.sign(a[0]) * jnp.sign(b[0]) * jnp.finfo(decay.dtype).tiny
        decay = masked(decay != 0, decay, least)
        carried = masked((a[1] != 0) | ~jnp.isinf(b[0]), carried)
    return decay, carried + b[1]


def recurrence(
    offsets: Offsets, decay: Slots, inputs: Slots, *, reverse: bool, exclusive: bool
) -> Slots:
    return _scan_rows(Monoid(_compose, (1, 0)), offsets, (decay, inputs), reverse, exclusive)
