"""Giving each element the value of another in its row, or a fill if there is no such element."""

import jax.numpy as jnp
from jaxtyping import Bool, Int32, Shaped

from ..arrays import Offsets, Operand, Slots, expand, masked, take, valid
from .reduce import row_ids
from .scan import scan

Scalar = Shaped[Operand, ""]
Step = Int32[Operand, ""]
Flags = Bool[Operand, "capacity *features"]


def shift(offsets: Offsets, x: Slots, fill: Scalar, n: Step) -> Slots:
    slots, rows = jnp.arange(len(x), dtype=jnp.int32), row_ids(offsets, len(x))
    inside = (n <= slots - take(offsets, rows)) & (n > slots - take(offsets, rows + 1))
    return masked(valid(offsets, len(x)), masked(inside, take(x, slots - n), fill))


def fill_forward(offsets: Offsets, x: Slots, fill: Scalar, keep: Flags, *, reverse: bool) -> Slots:
    slots = expand(jnp.arange(len(x), dtype=jnp.int32), x.ndim)
    nowhere, nearest = (len(x), "min") if reverse else (-1, "max")
    own = jnp.where(keep, slots, nowhere)
    sources = scan(offsets, own, op=nearest, reverse=reverse, exclusive=False)
    found = jnp.take_along_axis(x, sources, axis=0, mode="clip")
    out = masked(sources != nowhere, found, fill)
    return masked(valid(offsets, len(x)), out)
