"""Handing the elements over with a fill: padded to one width, or flat up to the capacity."""

import functools
import math
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PyTree

from .. import _kernels as kernels
from .._core.arguments import as_fills, as_size
from .._core.base import ArrayOrRecord, Ragged, is_ragged, offsets_of
from .._core.checks import Checks, numpy_if_concrete
from .._core.fields import map_fields, values_of
from .._core.levels import as_sizes, depths, elements_of, empty_padding_of, slots_of
from .._core.operation import operation
from .._core.per_row import check_broadcasts
from .._kernels import Offsets, Slots


@functools.partial(jax.jit, static_argnums=(3, 4))
def _pad(
    levels: list[Array],
    fields: list[Array],
    fills: list[Array | None],
    widths: tuple[int, ...],
    in_front: bool,
) -> tuple[list[Array], Bool[Array, "rows ..."]]:
    """The padded fields and their mask. `levels` has each level's offsets, outermost first."""
    slots: Any = None
    mask: Any = None
    for offsets, width in zip(jax.lax.optimization_barrier(levels), widths, strict=True):
        starts, lengths = offsets[:-1], jnp.diff(offsets)
        if slots is not None:
            starts, lengths = kernels.take_tree((starts, lengths), slots)
            lengths = kernels.masked(mask, lengths)
        positions = jax.lax.expand_dims(jnp.arange(width, dtype=jnp.int32), range(lengths.ndim))
        if in_front:
            positions -= jnp.maximum(width - lengths[..., None], 0)
        mask = positions >= 0 if in_front else positions < lengths[..., None]
        slots = starts[..., None] + positions
    pairs = zip(fields, fills, strict=True)
    return [kernels.masked(mask, kernels.take(x, slots), fill) for x, fill in pairs], mask


def width_and_longest(offsets: Any, width: Any, name: str, axis: int = 1) -> tuple[int, Any]:
    xp, offsets = numpy_if_concrete(offsets)
    longest = xp.max(xp.diff(offsets), initial=0)
    if width is None and kernels.is_traced(offsets):
        if axis > 1:
            raise ValueError(
                f"{name} cannot find the longest row on axis {axis}, because the offsets are "
                "traced.\nPass width= as a tuple with one Python int per level, outermost first."
            )
        raise ValueError(
            f"{name} cannot find the longest row, because the offsets are traced.\n"
            "Pass width=, a Python int that is large enough for every call."
        )
    return as_size(longest if width is None else width, "width"), longest


def _check_width(longest: Any, widths: tuple[Any, ...], axis: int, checks: Checks) -> None:
    one_level = (
        "The longest row has {longest} elements, but the width is {width}.\n"
        "Pass width={longest} or more, or truncate=True to drop the rest."
    )
    nested = (
        "The longest row on axis {axis} has {longest} elements, but its width is {width}.\n"
        "Pass width=({before}{longest}{after}) or more, or truncate=True to drop the rest."
    )
    checks.fail_if(
        longest > widths[axis - 1],
        ValueError,
        one_level if len(widths) == 1 else nested,
        axis=axis,
        longest=longest,
        width=widths[axis - 1],
        before="".join(f"{n}, " for n in widths[: axis - 1]),
        after="".join(f", {n}" for n in widths[axis:]),
    )


def _pad_level(
    r: Ragged,
    above: list[Any],
    widths: tuple[Any, ...],
    fills: PyTree,
    in_front: bool,
    checks: Checks | None,
) -> tuple[PyTree, PyTree]:
    """The padded values of `r` and their mask. A record with nested fields gets one per field.

    `above` has the offsets of the levels around `r`. If `checks` is None, a row that is too long
    is cut, and raises no error.
    """
    levels, axis = [*above, r.offsets], len(above) + 1
    width, longest = width_and_longest(r.offsets, widths[axis - 1], "to_padded", axis)
    widths = (*widths[: axis - 1], width, *widths[axis:])
    as_size((len(levels[0]) - 1) * math.prod(widths[:axis]), "num_rows * width")
    if checks is not None:
        _check_width(longest, widths, axis, checks)
    parts, structure = jax.tree.flatten(slots_of(r), is_leaf=is_ragged)
    pairs = list(zip(parts, structure.flatten_up_to(fills), strict=True))
    padded, mask = [], None
    if arrays := [pair for pair in pairs if not is_ragged(pair[0])]:
        padded, mask = _pad(levels, *map(list, zip(*arrays, strict=True)), widths[:axis], in_front)
    if len(arrays) == len(parts):
        return structure.unflatten(padded), mask
    own, found = iter(padded), []
    for x, fill in pairs:
        inner = is_ragged(x) and _pad_level(x, levels, widths, fill, in_front, checks)
        found.append(inner or (next(own), mask))
    if is_ragged(slots_of(r)):
        return found[0]
    values, masks = (structure.unflatten(x) for x in zip(*found, strict=True))
    # Each mask gets a buffer of its own, because JAX cannot donate one buffer twice.
    return values, jax.tree.map(jnp.copy, jax.tree.broadcast(masks, values))


@operation
def to_padded(
    self: Ragged,
    width: int | tuple[int | None, ...] | None = None,
    *,
    fill: Any = 0,
    truncate: bool = False,
    side: Literal["left", "right"] = "right",
) -> tuple[ArrayOrRecord, ArrayOrRecord]:
    """Pad all rows to one width, and return them as a rectangular array with a mask.

    Args:
        width: The static size of the padded axis. It defaults to the length of the longest row,
            and is required if the offsets are traced. For nested rows, it may be a tuple with one
            size or None per level, outermost first.
        fill: The value to pad with, which the dtype must be able to hold. For a record, pass one
            value, or a record with one per field.
        truncate: Whether to cut a row that is longer than `width` down to its first elements.
        side: Where the fill goes. `"right"` puts it after the elements. `"left"` puts it before
            them, as a decoder needs.

    Returns:
        A pair `(padded, mask)`. `padded` has the shape `[num_rows, width, *features]` and the same
        dtype, or is a record of such arrays. `mask` has the shape `[num_rows, width]`, and is true
        at the real elements. An empty row is all `fill`, and its mask is all false.

        Nested rows give `[num_rows, w1, w2, *features]`, and the mask of the innermost elements.
        If a record's fields have inner rows of their own, each field gets its own shape, and
        `mask` is a record too.

    Raises:
        ValueError: If a row is longer than `width`, and `truncate` is false.

    Example:
        >>> r = Ragged.from_rows([[1, 2], [], [3]])
        >>> padded, mask = r.to_padded(fill=-1)
        >>> padded.tolist()
        [[1, 2], [-1, -1], [3, -1]]
        >>> mask.tolist()
        [[True, True], [False, False], [True, False]]
        >>> r.to_padded(side="left")[0].tolist()
        [[1, 2], [0, 0], [0, 3]]
        >>> Ragged.from_rows([[[1, 2], [3]], [[4]]], levels=2).to_padded((2, 3))[0].tolist()
        [[[1, 2, 0], [3, 0, 0]], [[4, 0, 0], [0, 0, 0]]]
    """
    if not isinstance(side, str) or side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', in lower case, but it is {side!r}.")
    elements, checks = elements_of(self), Checks()
    widths = as_sizes(width, max(depths(self)), "width")
    fills = jax.tree.structure(elements).unflatten(as_fills(fill, elements))
    # A long inner row in the padding must neither raise nor set the width.
    r = empty_padding_of(self)
    padded = _pad_level(r, [], widths, fills, side == "left", None if truncate else checks)
    return checks.guard(padded)


@jax.jit
def _fill_padding(offsets: Offsets, x: Slots, fill: Any) -> Slots:
    if fill is None:
        raise TypeError("fill must be a number, but it is None.")
    check_broadcasts(fill, x.shape, "fill", "the flat values")
    return kernels.masked(kernels.valid(offsets, len(x)), x, fill)


@operation
def filled(self: Ragged, fill: Any) -> ArrayOrRecord:
    """Return the elements of all rows end to end, followed by `fill` up to the capacity.

    This is the safe way to hand flat data to another library, because the padding of `r.values`
    may hold anything. Unlike `flatten`, it works under `jit`. The rows must not be nested.

    Args:
        fill: The value for the padding, which the dtype must be able to hold. For a record, pass
            one value, or a record with one per field.

    Returns:
        An array of shape `[capacity, *features]` with the same dtype, or a record of such arrays.
        An empty row adds nothing.

    Example:
        >>> Ragged.from_rows([[1, 2], [], [3]], capacity=5).filled(-1).tolist()
        [1, 2, 3, -1, -1]
    """
    offsets, fills = offsets_of(self), as_fills(fill, values_of(self))
    return map_fields(lambda x, f: _fill_padding(offsets, x, f), self, fills)
