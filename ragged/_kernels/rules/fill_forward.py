"""Repeating each kept element over those that follow it."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool

from ..arrays import Offsets, Slots, expand, masked, through_key_data, valid, wide_dtype
from ..cpu.loader import Handler, is_one_word
from ..kernel import OFFSETS, SLOTS, Argument, Kernel, Result, Unknown
from ..portable import lags as portable
from ..portable.lags import Flags, Scalar
from .recurrence import recurrence


def fill_forward(
    offsets: Offsets,
    x: Slots,
    keep: Bool[Array, "capacity ..."],
    fill: ArrayLike = 0,
    reverse: bool = False,
) -> Slots:
    """Gives each slot the latest element of its row, up to and including it, that `keep` flags.

    The slots before a row's first such element get `fill`, which has no gradient.
    """

    def run(x: Array) -> Array:
        flags = jnp.broadcast_to(expand(keep, x.ndim), x.shape)
        return _fill_forward(offsets, x, jnp.asarray(fill, x.dtype), flags, reverse=reverse)

    return through_key_data(run, x)


def _tangent(
    out: Slots,
    offsets: Offsets,
    x: Slots,
    fill: Scalar,
    keep: Flags,
    dx: Any,
    *_: Any,
    reverse: bool,
) -> Slots | None:
    return None if dx is None else fill_forward(offsets, dx, keep, 0, reverse)


def _transpose(
    cotangent: Slots, offsets: Offsets, x: Unknown, fill: Scalar, keep: Flags, *, reverse: bool
) -> dict[str, Slots]:
    terms = cotangent.astype(wide_dtype(cotangent.dtype))
    gaps = (~keep).astype(terms.dtype)
    copies = recurrence(offsets, gaps, masked(~keep, terms), reverse=not reverse, exclusive=True)
    real = valid(offsets, len(keep))
    return dict(x=masked(real, masked(keep, terms + copies)).astype(cotangent.dtype))


_fill_forward = Kernel(
    portable.fill_forward,
    arguments=dict(offsets=OFFSETS, x=SLOTS, fill=Argument("other"), keep=SLOTS),
    results=[Result("slots", padding=0, like="x")],
    tuned=dict(cpu=Handler("ragged_fill_forward", ["reverse"], x=is_one_word)),
    tangent=_tangent,
    transpose=_transpose,
)
