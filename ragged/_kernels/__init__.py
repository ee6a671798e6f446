"""Operations on an array of values and its offsets. Nothing here knows about `Ragged`."""

from .arrays import (
    Offsets,
    Op,
    PerRow,
    Slots,
    cast,
    expand,
    is_traced,
    mapped_like,
    masked,
    opaque,
    resize,
    take,
    through_wide,
    valid,
    wide,
)
from .config import backend, checks_enabled, options
from .portable.reduce import identity
from .primitives import frozen, runtime_check
from .rules.reduce import broadcast, deviation, find, reduce, scan, softmax

__all__ = [
    "Offsets",
    "Op",
    "PerRow",
    "Slots",
    "backend",
    "broadcast",
    "cast",
    "checks_enabled",
    "deviation",
    "expand",
    "find",
    "frozen",
    "identity",
    "is_traced",
    "mapped_like",
    "masked",
    "opaque",
    "options",
    "reduce",
    "resize",
    "runtime_check",
    "scan",
    "softmax",
    "take",
    "through_wide",
    "valid",
    "wide",
]
