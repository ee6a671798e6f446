"""Copying a `Ragged` to NumPy, and slicing it there.

On the device, each new length of a slice would cost a compilation.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PyTree

from .._kernels import is_traced
from .base import Ragged, build, is_ragged
from .levels import map_parts
from .offsets import IF_TRACED, host_offsets
from .transfer import on_device, on_host_if_possible

_IF_INNER_TRACED = (
    "The inner rows need concrete offsets too. Call it outside jit, or use "
    "r.take_rows([i], capacity=...)."
)


def without_padding(r: Ragged, what: str, advice: str = IF_TRACED) -> Ragged:
    """`r` in NumPy arrays, with no padding at any level.

    NumPy cannot hold traced values or random keys, so those stay as they are, with their padding.
    Traced offsets raise an error that starts with `what` and ends with `advice`.
    """

    def first_rows(part: Any, count: int) -> Any:
        if not is_ragged(part):
            x = on_host_if_possible(part)
            return x[:count] if isinstance(x, np.ndarray) else x
        offsets = host_offsets(part, what, advice)[: count + 1]
        values = map_parts(lambda x: first_rows(x, int(offsets[-1])), part.values)
        return build(type(part), values, offsets)

    return first_rows(r, len(r))


def on_host(r: Ragged, what: str) -> Ragged:
    """As `without_padding`, but traced values raise too."""
    r = without_padding(r, what)
    if is_traced(*jax.tree.leaves(r)):
        raise TypeError(f"{what} needs concrete values, but these are traced. Call it outside jit.")
    return r


def _slots_between(values: PyTree, start: int, end: int) -> PyTree[Array]:
    def cut(x: Any) -> Any:
        if not is_ragged(x):
            return on_device(x[start:end])
        bounds = x.offsets[start : end + 1]
        inner = _slots_between(x.values, int(bounds[0]), int(bounds[-1]))
        return build(type(x), inner, on_device(bounds - bounds[0]))

    return map_parts(cut, values)


def cut_at(r: Ragged, bounds: list[int]) -> Iterator[PyTree[Array]]:
    """The slots between each pair of neighbouring bounds, on the device.

    The offsets of `r` must be concrete. Inner rows come as a `Ragged`.
    """
    values = without_padding(r, "Taking one row out", _IF_INNER_TRACED).values
    for start, end in itertools.pairwise(bounds):
        yield _slots_between(values, start, end)
