"""Setting the padding to zero, unless the kernel that made the array has just done so."""

from typing import Any

import jax.numpy as jnp

from ..arrays import Offsets, Slots
from ..kernel import OFFSETS, SLOTS, Kernel, Result
from ..portable import reduce as portable
from ..provenance import has_zero_padding


def zero_padding(offsets: Offsets, x: Slots) -> Slots:
    """`x` with zeros in the padding. Its gradient has zeros there too."""
    if jnp.issubdtype(x.dtype, jnp.floating):
        return _zero_padding(offsets, x)
    return portable.zero_padding(offsets, x)


def _shortcut(offsets: Any, x: Any) -> Any:
    return (lambda offsets, x: x) if has_zero_padding(offsets, x) else portable.zero_padding


_zero_padding = Kernel(
    portable.zero_padding,
    arguments=dict(offsets=OFFSETS, x=SLOTS),
    results=[Result("slots", padding=0, like="x")],
    shortcut=_shortcut,
    tangent=lambda out, offsets, x, dx: _zero_padding(offsets, dx),
    transpose=lambda cotangent, offsets, x: dict(x=_zero_padding(offsets, cotangent)),
)
