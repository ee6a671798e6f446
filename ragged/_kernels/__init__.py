"""Operations on an array of values and its offsets. Nothing here knows about `Ragged`."""

from .arrays import (
    Offsets,
    Op,
    PerRow,
    Slots,
    expand,
    is_traced,
    masked,
    resize,
    take,
    valid,
    widen,
)
from .config import backend, checks_enabled, options
from .operations import broadcast, reduce, scan, softmax
from .portable import identity
from .primitives import runtime_check

__all__ = [
    "Offsets",
    "Op",
    "PerRow",
    "Slots",
    "backend",
    "broadcast",
    "checks_enabled",
    "expand",
    "identity",
    "is_traced",
    "masked",
    "options",
    "reduce",
    "resize",
    "runtime_check",
    "scan",
    "softmax",
    "take",
    "valid",
    "widen",
]
