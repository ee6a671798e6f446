"""Moving the elements along each row. The transpose moves them back."""

import jax.numpy as jnp
from jaxtyping import ArrayLike

from ..arrays import Offsets, Slots, through_key_data
from ..cpu.loader import Handler, is_one_word
from ..kernel import OFFSETS, SLOTS, Argument, Kernel, Result
from ..portable import lags as portable


def shift(offsets: Offsets, x: Slots, n: ArrayLike, fill: ArrayLike = 0) -> Slots:
    """Each element moves `n` places later. `fill` is a scalar, which gets no gradient."""
    n = jnp.asarray(n, jnp.int32)
    return through_key_data(lambda x: _shift(offsets, x, jnp.asarray(fill, x.dtype), n), x)


_shift = Kernel(
    portable.shift,
    arguments=dict(offsets=OFFSETS, x=SLOTS, fill=Argument("other"), n=Argument("other")),
    results=[Result("slots", padding=0, like="x")],
    tuned=dict(cpu=Handler("ragged_shift", x=is_one_word)),
    tangent=lambda out, offsets, x, fill, n, dx, *_: None if dx is None else shift(offsets, dx, n),
    transpose=lambda cotangent, offsets, x, fill, n: dict(x=shift(offsets, cotangent, -n)),
)
