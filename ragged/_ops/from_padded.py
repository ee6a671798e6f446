"""Taking rows, or rows of rows, out of a rectangular array.

A *place* is an index into the leading axes of that array, whether it is real or padding. Each inner
level is first read with one row per place of the level above, and that row is empty if the place is
padding. The elements are then already in their final order. Dropping those empty rows afterwards
moves only lengths, and no elements.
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
from .._core.arguments import as_array, as_integers, as_numbers, as_size, as_values, as_vector
from .._core.base import Ragged, build, is_ragged, is_record, require_ragged
from .._core.checks import Checks, numpy_if_concrete
from .._core.construct import Capacity
from .._core.fields import copy_runs, gather, plain_elements
from .._core.host_data import has_axes
from .._core.inner_rows import concretely
from .._core.levels import as_sizes, check_depth, shared_levels
from .._core.offsets import check_fits, checked_offsets, to_offsets
from .._core.operation import operation
from .._core.transfer import on_device
from .._kernels import Offsets, kept_slots
from .padded import to_padded


class _Level(NamedTuple):
    """A level as it is first read, with one row per place of the level above."""

    offsets: Offsets
    mask: Any  # Which entries each row takes. With None, it takes its first entries.
    width: int
    capacity: int


def _leading_shape(padded: PyTree, levels: int, name: str) -> tuple[int, ...]:
    """The number of rows and then the width of each level, which all fields must share."""
    check_depth(levels, name)
    shape, *others = {x.shape[: levels + 1] for x in jax.tree.leaves(padded)}
    if others or len(shape) <= levels:
        raise ValueError(
            f"{name} describes {levels} ragged axes, so each array of padded must start with the "
            f"same {levels + 1} axes, but the shapes are {jax.tree.map(jnp.shape, padded)}.\n"
            f"Give padded an axis for the rows and one per level, or give {name} fewer levels."
        )
    return shape


def _is_record_of_masks(mask: Any, padded: PyTree) -> bool:
    if isinstance(mask, Mapping):
        return True
    # A tuple could also be the rows of a single mask. Its items then have one axis each.
    alike = is_record(padded) and type(mask) is type(padded)
    return alike and all(getattr(x, "ndim", 0) > 1 for x in jax.tree.leaves(mask))


def _read_mask(mask: Any, padded: PyTree) -> tuple[tuple[int, ...], list[Any]]:
    """The leading shape, and one mask per level. An outer place is real if any entry in it is."""
    if _is_record_of_masks(mask, padded):
        raise TypeError(
            "mask is a record, but all fields share one mask.\nConvert each field on its own, with "
            "jax.tree.map(lambda x, m: Ragged.from_padded(x, mask=m), padded, mask)."
        )
    mask = as_array(mask, "mask")
    if mask.size and mask.dtype != bool:
        raise TypeError(f"mask must be boolean, but its dtype is {mask.dtype}. Pass mask != 0.")
    shape = _leading_shape(padded, max(1, mask.ndim - 1), "mask")
    if mask.shape != shape:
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
        raise ValueError(f"There are {len(lengths)} lengths for {rows} rows. Pass one per row.")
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
    """The checked lengths along the last axis of `shape`.

    `above` has the lengths of the level above. An inner row that lies in its padding gets length 0.
    """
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
    """A rectangular array of lengths per level, from a `Ragged` of the innermost rows' lengths.

    Rows that exceed `widths` are cut here, and the caller's checks then report them.
    """
    innermost, levels = plain_elements(counts, "lengths"), shared_levels(counts)
    # A Ragged with no elements is float by default, but must still serve as lengths.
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
    """Whether `lengths` holds one array of lengths per level.

    A sequence of numbers does not: it has one length per row. Nor does a list of vectors, which is
    more likely a mask that was passed as `lengths`.
    """
    if not isinstance(lengths, list | tuple) or _count_axes(lengths) < 2:
        return False
    return isinstance(lengths, tuple) or _count_axes(lengths[-1]) > 1


def _read_lengths(
    lengths: Any, padded: PyTree, checks: Checks
) -> tuple[tuple[int, ...], list[Any]]:
    """The leading shape, and the checked lengths of each level."""
    if is_ragged(lengths):
        counts = require_ragged(lengths, "lengths", nested_ok=True)
        shape = _leading_shape(padded, len(shared_levels(counts)) + 1, "lengths")
        first, *rest = _padded_counts(counts, shape[1:])
    else:
        first, *rest = lengths if _is_one_per_level(lengths) else [lengths]
        shape = _leading_shape(padded, 1 + len(rest), "lengths")
    rows, width = shape[:2]
    found = [_outer_lengths([width] * rows if first is None else first, rows, width, checks)]
    for inner in rest:
        found.append(_inner_lengths(inner, found[-1], shape[: len(found) + 2], checks))
    return shape, found


@functools.partial(jax.jit, static_argnums=1)
def _true_places(mask: Bool[Array, "rows ..."], capacity: int) -> Int32[Array, " capacity"]:
    flat = jax.lax.optimization_barrier(mask).ravel()
    return kernels.resize(kept_slots(jnp.array([0, len(flat)], jnp.int32), flat)[0], capacity)


def _keep_real(level: _Level, flat: PyTree) -> PyTree:
    """Copies the real entries into the slots of the level. `flat` has one entry per place."""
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
    """Make a `Ragged` from a rectangular array that holds padded rows.

    Say which entries are real with either `lengths` or `mask`. With neither, all of them are.

    Args:
        padded: An array of shape `[rows, width, *features]`, or a record of such arrays. For rows
            of rows, the shape is `[rows, w1, w2, *features]`, and so on for more levels.
        lengths: One integer per row. Row `i` is then the first `lengths[i]` entries. For rows of
            rows, pass a tuple of two arrays with the shapes `[rows]` and `[rows, w1]`, or a
            `Ragged` of the inner rows' lengths, such as `r.count(axis=2)`.
        mask: Booleans of shape `[rows, width]`. Row `i` is then the entries where `mask[i]` is
            true. A mask of shape `[rows, w1, w2]` gives rows of rows. There, an inner row with no
            true entry looks like padding, and is left out.
        capacity: The static number of slots in the result, `rows * width` by default. For rows of
            rows, it may be a tuple with one size per level, outermost first.

    Returns:
        A `Ragged` of shape `(rows, None, *features)`, with the dtype of `padded`. A length of 0, or
        a row of `mask` with no true entry, gives an empty row.

    Raises:
        ValueError: If a length is negative or exceeds the width, or if `capacity` is too small.

    Example:
        >>> Ragged.from_padded([[1, 2, 0], [0, 0, 0], [3, 0, 0]], [2, 0, 1])
        Ragged([[1, 2], [], [3]], dtype=int32, capacity=9)
        >>> Ragged.from_padded([[1, 2], [3, 4]], mask=[[False, True], [True, True]]).to_list()
        [[2], [3, 4]]
        >>> Ragged.from_padded([[[1, 2], [0, 0]], [[3, 0], [0, 0]]], ([2, 1], [[2, 0], [1, 0]]))
        Ragged([[[1, 2], []], [[3]]], dtype=int32, capacity=(4, 8))
    """
    if lengths is not None and mask is not None:
        raise ValueError("from_padded got both lengths and mask. Pass one of them.")
    padded, checks = as_values(padded, "padded", ndim=2), Checks()
    if mask is None:
        shape, counts = _read_lengths(lengths, padded, checks)
        masks = [None] * len(counts)
    else:
        shape, masks = _read_mask(mask, padded)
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
    values = _keep_real(levels[-1], flat)
    # From the inside out, drop the inner rows that lie in the padding of the level above.
    for above, inner in zip(levels[-2::-1], counts[:0:-1], strict=True):
        with concretely(above, inner):
            values = build(cls, values, on_device(to_offsets(_keep_real(above, inner))))
    return checks.guard(build(cls, values, levels[0].offsets))
