"""The type of a column apart from its rows, so that every batch can be given the same type."""

from typing import Any, NamedTuple

import jax
import numpy as np

from .._core.base import Ragged, build
from .._kernels import is_key


class Element(NamedTuple):
    """The type of one array. On the host a random key is held as bits, of the shape `bits`."""

    dtype: Any
    features: tuple[int, ...]
    bits: tuple[int, ...]

    def describe(self) -> str:
        return f"{self.dtype}{list(self.features)}"

    def empty(self) -> np.ndarray:
        return np.zeros((0, *self.features, *self.bits), np.uint32 if self.bits else self.dtype)

    def build(self, x: Any) -> Any:
        return jax.random.wrap_key_data(x, dtype=self.dtype) if is_key(self.dtype) else x


class Form(NamedTuple):
    """The type of one level. For plain arrays, `cls` is None."""

    cls: type[Ragged] | None
    structure: Any
    parts: list[Any]  # An `Element` for each array, and a `Form` for each inner `Ragged`.
    # Whether the level has an element. If not, its type may be just a default, as for `[[], []]`.
    filled: bool

    def describe(self) -> str:
        types = self.structure.unflatten(
            f"rows of {x.describe()}" if isinstance(x, Form) else x.describe() for x in self.parts
        )
        return str(types) if self.cls else f"a plain array of {types}"

    def build(self, rows: Any) -> Any:
        """The `Ragged`, or the plain arrays, of `HostRows` that have been moved to a device."""
        pairs = zip(self.parts, rows.fields, strict=True)
        values = self.structure.unflatten(part.build(x) for part, x in pairs)
        return values if self.cls is None else build(self.cls, values, rows.offsets)

    def axes(self, axis: int = 1) -> list[int]:
        """The axis of this level, and then of each below it, depth first."""
        return [axis, *(n for x in self.parts if isinstance(x, Form) for n in x.axes(axis + 1))]

    def has_elements(self) -> list[bool]:
        """For each array, whether it has had an element, and so has a type of its own."""
        return [
            flag
            for x in self.parts
            for flag in (x.has_elements() if isinstance(x, Form) else [self.filled])
        ]


def merged(known: Any, new: Any, fixed: bool) -> Any:
    """The type that holds both, or None if they conflict.

    A level with no element takes the type of the other. But if `known` is `fixed`, because batches
    have been made with it, it can no longer change.
    """
    if not (isinstance(known, Form) and isinstance(new, Form)):
        return known if type(known) is type(new) and known == new else None
    if (known.cls is None) != (new.cls is None):
        return None
    if not new.filled:
        return known
    if not (known.filled or fixed):
        return new
    if (known.cls, known.structure) != (new.cls, new.structure):
        return None
    parts = [merged(a, b, fixed) for a, b in zip(known.parts, new.parts, strict=True)]
    return None if None in parts else Form(known.cls, known.structure, parts, True)
