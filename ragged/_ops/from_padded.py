"""Taking rows, or rows of rows, out of a rectangular array.

Each level is first read as if every place above it were real, with an empty row where none is.
That already puts the elements in their final order, so dropping those rows moves only lengths.
"""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int32, PyTree

from .. import _kernels as kernels
from .._core import layout
from .._core.arguments import (
    as_array,
    as_integers,
    as_numbers,
    as_size,
    as_values,
    as_vector,
    on_device,
)
from .._core.base import Ragged, build, is_ragged, is_record, require_ragged
from .._core.checks import Checks, numpy_if_concrete
from .._core.construct import Capacity
from .._core.fields import copy_runs, gather, plain_elements
from .._core.host_data import has_axes
from .._core.inner_rows import concretely
from .._core.levels import as_sizes, check_depth, shared_levels
from .._core.offsets import check_fits, checked_offsets, to_offsets
from .._core.operation import operation
from .._kernels import Offsets, kept_slots
from .padded import to_padded


class _Level(NamedTuple):
    """One row for each place above this level. With no mask, a row is its first entries."""

    offsets: Offsets
    mask: Any
    width: int
    capacity: int


def _shape(padded: PyTree, levels: int, name: str) -> tuple[int, ...]:
    """The rows, and the width of each level."""
    check_depth(levels, name)
    shape, *others = {x.shape[: levels + 1] for x in jax.tree.leaves(padded)}
    if others or len(shape) <= levels:
        raise ValueError(
            f"{name} describes {levels} ragged axes, so each array of padded must start with the "
            f"same {levels + 1} axes, but the shapes are {jax.tree.map(jnp.shape, padded)}.\n"
            f"Give padded an axis for the rows and one per level, or give {name} fewer levels."
        )
    return shape


def _is_one_per_field(mask: Any, padded: PyTree) -> bool:
    if isinstance(mask, Mapping):
        return True
    # A tuple may also hold the rows of one mask.
    alike = is_record(padded) and type(mask) is type(padded)
    return alike and all(getattr(x, "ndim", 0) > 1 for x in jax.tree.leaves(mask))


def _masks(mask: Any, padded: PyTree) -> tuple[tuple[int, ...], list[Any]]:
    """The shape, and for each level the places that have a true entry at or below them."""
    if _is_one_per_field(mask, padded):
        raise TypeError(
            "mask is a record, but all fields share one mask.\nConvert each field on its own, with "
            "jax.tree.map(lambda x, m: Ragged.from_padded(x, mask=m), padded, mask)."
        )
    mask = as_array(mask, "mask")
    if mask.size and mask.dtype != bool:
        raise TypeError(f"mask must be boolean, but its dtype is {mask.dtype}. Pass mask != 0.")
    if mask.shape != (shape := _shape(padded, max(1, mask.ndim - 1), "mask")):
        axes = "width" if len(shape) == 2 else "*widths"
        raise ValueError(f"mask must have shape (rows, {axes}) = {shape}, but it has {mask.shape}.")
    masks = [mask.astype(bool)]
    while masks[0].ndim > 2:
        masks.insert(0, numpy_if_concrete(masks[0])[1].any(axis=-1))
    return shape, masks


def _outer_lengths(lengths: Any, rows: int, width: int, checks: Checks) -> Any:
    lengths = as_numbers(lengths, "lengths")
    if lengths.shape == (rows, width) or (
        lengths.shape[:2] == (rows, width) and lengths.dtype == bool
    ):
        error = TypeError if lengths.dtype == bool else ValueError
        raise error(
            f"The second argument of from_padded is lengths, one integer per row, but it got "
            f"{lengths.dtype}{list(lengths.shape)}, the shape of a mask.\n"
            "Pass a boolean mask by name: Ragged.from_padded(padded, mask=mask)."
        )
    lengths = as_vector(lengths, "lengths")
    if len(lengths) != rows:
        raise ValueError(f"There are {len(lengths)} lengths for {rows} rows. Pass one a row.")
    checks.fail_if(
        lengths > width,
        ValueError,
        "Row {index} has length {length}, but padded has width {width}.\n"
        "Pass a wider array, or shorten the row.",
        length=lengths,
        width=width,
    )
    return lengths


def _inner_lengths(lengths: Any, above: Any, shape: tuple[int, ...], checks: Checks) -> Any:
    """The lengths on the last axis of `shape`, with 0 in the padding of the level above."""
    (*places, width), axis = shape, len(shape) - 1
    lengths = as_integers(lengths, f"lengths[{axis - 1}]", saturate=True)
    if lengths.shape != tuple(places) and (lengths.size or math.prod(places)):
        raise ValueError(
            f"The lengths on axis {axis} must have shape {tuple(places)}, as padded starts with, "
            f"but they have {lengths.shape}.\nPass one for each inner row, padding included."
        )
    xp, lengths, above = numpy_if_concrete(lengths.reshape(places), above)
    positions = xp.arange(places[-1], dtype="int32").reshape(*[1] * above.ndim, places[-1])
    lengths = xp.where(positions < above[..., None], lengths, 0)
    inner = tuple(range(1, axis))
    least, most = lengths.min(inner, initial=0), lengths.max(inner, initial=0)
    checks.fail_if(
        (least < 0) | (most > width),
        ValueError,
        "Row {index} holds an inner row of length {length}, but padded has width {width} on axis "
        "{axis}.\nPass lengths from 0 to {width}, or a wider array.",
        length=xp.where(least < 0, least, most),
        width=width,
        axis=axis,
    )
    return lengths


def _padded_counts(counts: Ragged, widths: tuple[int, ...]) -> list[Any]:
    """The lengths of each level, from a `Ragged` of the innermost. They are checked later."""
    innermost, levels = plain_elements(counts, "lengths"), shared_levels(counts)
    # Rows that are all empty are float by default.
    found = [*map(layout.lengths, levels), innermost if len(innermost) else np.zeros(0, "int32")]
    with concretely(counts):
        for i in range(1, len(found)):
            for level in reversed(levels[:i]):
                found[i] = build(type(level), found[i], level.offsets)
            found[i] = to_padded(found[i], widths[:i], truncate=True)[0]
    return found


def _count_axes(x: Any) -> int:
    if isinstance(x, list | tuple):
        return 1 + (_count_axes(x[0]) if x else 0)
    return getattr(x, "ndim", int(has_axes(x)))


def _is_one_per_level(lengths: Any) -> bool:
    """A sequence of numbers is one length per row, and a list of vectors may be meant as a mask."""
    if not isinstance(lengths, list | tuple) or _count_axes(lengths) < 2:
        return False
    return isinstance(lengths, tuple) or _count_axes(lengths[-1]) > 1


def _lengths(lengths: Any, padded: PyTree, checks: Checks) -> tuple[tuple[int, ...], list[Any]]:
    """The shape, and the checked lengths of each level."""
    if is_ragged(lengths):
        counts = require_ragged(lengths, "lengths", nested_ok=True)
        shape = _shape(padded, len(shared_levels(counts)) + 1, "lengths")
        first, *rest = _padded_counts(counts, shape[1:])
    else:
        first, *rest = lengths if _is_one_per_level(lengths) else [lengths]
        shape = _shape(padded, 1 + len(rest), "lengths")
    rows, width = shape[:2]
    found = [_outer_lengths([width] * rows if first is None else first, rows, width, checks)]
    for inner in rest:
        found.append(_inner_lengths(inner, found[-1], shape[: len(found) + 2], checks))
    return shape, found


@functools.partial(jax.jit, static_argnums=1)
def _true_places(mask: Bool[Array, "rows ..."], capacity: int) -> Int32[Array, " capacity"]:
    flat = jax.lax.optimization_barrier(mask).ravel()
    return kernels.resize(kept_slots(jnp.array([0, len(flat)], jnp.int32), flat)[0], capacity)


def _select(level: _Level, flat: PyTree) -> PyTree:
    """The slots of a level, from one entry for each of its places."""
    flat = jax.tree.map(on_device, flat)  # JAX may read a NumPy argument after the call returns.
    if level.mask is not None:
        return gather(level.offsets, flat, _true_places(level.mask, level.capacity))
    starts = level.width * jnp.arange(len(level.offsets) - 1, dtype=jnp.int32)
    return copy_runs(level.offsets, flat, starts, level.capacity)


@operation
def from_padded(
    cls: type[Ragged],
    padded: Any,
    lengths: Any = None,
    *,
    mask: Any = None,
    capacity: Capacity = None,
) -> Ragged:
    """Take rows from an array or record of shape `[rows, width, *features]`.

    Row `i` is its first `lengths[i]` entries, or the entries where `mask[i]` is true, or with
    neither all of them. `capacity` is static, and defaults to `rows * width`.

    For rows of rows, `padded` is `[rows, w1, w2, *features]`, and so on. `lengths` is then a tuple
    of arrays with the shapes `[rows]` and `[rows, w1]`, or a `Ragged` such as `r.count(axis=2)`. A
    `mask` of shape `[rows, w1, w2]` serves too, but an inner row with no true entry looks like
    padding, and is left out. `capacity` may be a tuple with one size per level, outermost first.

    >>> Ragged.from_padded([[1, 2, 0], [3, 0, 0]], [2, 1])
    Ragged([[1, 2], [3]], dtype=int32, capacity=6)
    >>> Ragged.from_padded([[[1, 2], [0, 0]], [[3, 0], [0, 0]]], ([2, 1], [[2, 0], [1, 0]]))
    Ragged([[[1, 2], []], [[3]]], dtype=int32, capacity=(4, 8))
    """
    if lengths is not None and mask is not None:
        raise ValueError("from_padded got both lengths and mask. Pass one of them.")
    padded, checks = as_values(padded, "padded", ndim=2), Checks()
    if mask is None:
        shape, counts = _lengths(lengths, padded, checks)
        masks = [None] * len(counts)
    else:
        shape, masks = _masks(mask, padded)
        counts = [numpy_if_concrete(x)[1].sum(axis=-1, dtype="int32") for x in masks]
    counts, levels, size = [x.reshape(-1) for x in counts], [], shape[0]
    for i, given in enumerate(as_sizes(capacity, len(counts))):
        size = as_size(size * shape[i + 1], "rows * width")
        offsets = checked_offsets(counts[i], checks)
        if given is not None and given < size:
            check_fits(offsets[-1], given, checks, i + 1)
        kept = size if given is None else given
        levels.append(_Level(on_device(offsets), masks[i], shape[i + 1], kept))
    flat = jax.tree.map(lambda x: x.reshape(size, *x.shape[len(shape) :]), padded)
    values = _select(levels[-1], flat)
    for above, inner in zip(levels[-2::-1], counts[:0:-1], strict=True):
        with concretely(above, inner):
            values = build(cls, values, on_device(to_offsets(_select(above, inner))))
    return checks.guard(build(cls, values, levels[0].offsets))
