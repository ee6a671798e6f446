"""To and from rectangular arrays, and what else reads the rows as if they were padded."""

import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int32

from .. import _kernels as kernels
from .._core import layout
from .._core.arguments import (
    as_array,
    as_fills,
    as_numbers,
    as_size,
    as_values,
    as_vector,
    on_device,
)
from .._core.base import ArrayOrRecord, Ragged, build, offsets_of
from .._core.checks import Checks, numpy_if_concrete
from .._core.construct import from_row_ids
from .._core.fields import copy_runs, fields_of, gather, map_fields, record_like, values_of
from .._core.offsets import check_fits, checked_offsets, to_offsets
from .._core.per_row import check_broadcasts
from .._kernels import Offsets, Slots, kept_slots


def _as_mask(mask: Any, shape: tuple[int, ...]) -> Any:
    mask = as_array(mask, "mask")
    if mask.size and mask.dtype != bool:
        raise TypeError(f"mask must be boolean, but its dtype is {mask.dtype}. Pass mask != 0.")
    if mask.shape != shape:
        raise ValueError(f"mask must have shape (rows, width) = {shape}, but it has {mask.shape}.")
    return mask.astype(bool)


def _as_lengths(lengths: Any, rows: int, width: int, checks: Checks) -> Any:
    lengths = as_numbers(lengths, "lengths")
    if lengths.shape == (rows, width):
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


@functools.partial(jax.jit, static_argnums=1)
def _true_places(mask: Bool[Array, "rows width"], capacity: int) -> Int32[Array, " capacity"]:
    flat = jax.lax.optimization_barrier(mask).ravel()
    return kernels.resize(kept_slots(jnp.array([0, len(flat)], jnp.int32), flat), capacity)


def from_padded(
    cls: type[Ragged],
    padded: Any,
    lengths: Any = None,
    *,
    mask: Any = None,
    capacity: int | None = None,
) -> Ragged:
    """Take rows from an array or record of shape `[rows, width, *features]`.

    Row `i` is its first `lengths[i]` entries, or the entries where `mask[i]` is true, or with
    neither all of them. `capacity` is static, and defaults to `rows * width`.

    >>> Ragged.from_padded([[1, 2, 0], [3, 0, 0]], [2, 1])
    Ragged([[1, 2], [3]], dtype=int32, capacity=6)
    """
    if lengths is not None and mask is not None:
        raise ValueError("from_padded got both lengths and mask. Pass one of them.")
    padded, checks = as_values(padded, "padded", ndim=2), Checks()
    rows, width = jax.tree.leaves(padded)[0].shape[:2]
    size = as_size(rows * width, "rows * width")
    capacity = size if capacity is None else as_size(capacity, "capacity")
    if mask is None:
        lengths = _as_lengths([width] * rows if lengths is None else lengths, rows, width, checks)
    else:
        mask = _as_mask(mask, (rows, width))
        lengths = numpy_if_concrete(mask)[1].sum(axis=1, dtype="int32")
    offsets = checked_offsets(lengths, checks)
    if capacity < size:
        check_fits(offsets[-1], capacity, checks)
    offsets = on_device(offsets)
    # JAX may read a NumPy argument after the call has returned.
    flat = jax.tree.map(lambda x: on_device(x.reshape(size, *x.shape[2:])), padded)
    if mask is None:
        values = copy_runs(offsets, flat, width * jnp.arange(rows, dtype=jnp.int32), capacity)
    else:
        values = gather(offsets, flat, _true_places(mask, capacity))
    return checks.guard(build(cls, values, offsets))


@functools.partial(jax.jit, static_argnums=(3, 4))
def _pad(
    offsets: Offsets, fields: list[Array], fills: list[Array], width: int, in_front: bool
) -> tuple[list[Array], Bool[Array, "rows width"]]:
    offsets = jax.lax.optimization_barrier(offsets)
    positions, lengths = jnp.arange(width, dtype=jnp.int32)[None], jnp.diff(offsets)[:, None]
    if in_front:
        positions -= jnp.maximum(width - lengths, 0)
    mask = positions >= 0 if in_front else positions < lengths
    slots = offsets[:-1, None] + positions
    pairs = zip(fields, fills, strict=True)
    return [kernels.masked(mask, kernels.take(x, slots), fill) for x, fill in pairs], mask


def _width_and_longest(r: Ragged, width: Any, name: str) -> tuple[int, Any]:
    xp, offsets = numpy_if_concrete(offsets_of(r))
    longest = xp.max(xp.diff(offsets), initial=0)
    if width is None and kernels.is_traced(offsets):
        raise ValueError(
            f"{name} cannot find the longest row, because the offsets are traced.\n"
            "Pass width=, a Python int that is large enough for every call."
        )
    return as_size(longest if width is None else width, "width"), longest


def to_padded(
    self: Ragged,
    width: int | None = None,
    *,
    fill: Any = 0,
    truncate: bool = False,
    side: Literal["left", "right"] = "right",
) -> tuple[ArrayOrRecord, Bool[Array, "rows width"]]:
    """Returns `(padded, mask)`: the rows as `[rows, width, *features]`, and where they are.

    `width` is static, and defaults to the longest row if the offsets are concrete. A longer
    row raises, unless `truncate` is set, which keeps its first elements. `side` is where the `fill`
    goes: `"left"` puts it in front, as a decoder needs.

    >>> padded, mask = Ragged.from_rows([[1, 2], [], [3]]).to_padded(fill=-1)
    >>> padded.tolist()
    [[1, 2], [-1, -1], [3, -1]]
    >>> Ragged.from_rows([[1, 2], [3]]).to_padded(side="left")[0].tolist()
    [[1, 2], [0, 3]]
    """
    if not isinstance(side, str) or side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', in lower case, but it is {side!r}.")
    (width, longest), checks = _width_and_longest(self, width, "to_padded"), Checks()
    as_size(len(self) * width, "num_rows * width")
    if not truncate:
        checks.fail_if(
            longest > width,
            ValueError,
            "The longest row has {longest} elements, but the width is {width}.\n"
            "Pass width={longest} or more, or truncate=True to drop the rest.",
            longest=longest,
            width=width,
        )
    fills = as_fills(fill, values_of(self))
    padded, mask = _pad(self.offsets, fields_of(self), fills, width, side == "left")
    return checks.guard((record_like(self, padded), mask))


@jax.jit
def _fill_padding(offsets: Offsets, x: Slots, fill: Any) -> Slots:
    if fill is None:
        raise TypeError("fill must be a number, but it is None.")
    check_broadcasts(fill, x.shape, "fill", "the flat values")
    return kernels.masked(kernels.valid(offsets, len(x)), x, fill)


def filled(self: Ragged, fill: Any) -> ArrayOrRecord:
    """The flat values, `[capacity, *features]`, with `fill` in the padding.

    The padding of `r.values` may hold anything, so this is the safe way to hand flat data to
    another library. Unlike `flatten`, it works under `jit`. The dtype must be able to hold `fill`.
    For a record, `fill` is one value or a record with one per field.

    >>> Ragged.from_rows([[1, 2], [], [3]], capacity=5).filled(-1).tolist()
    [1, 2, 3, -1, -1]
    """
    offsets, fills = offsets_of(self), as_fills(fill, values_of(self))
    return map_fields(lambda x, f: _fill_padding(offsets, x, f), self, fills)


def by_position(self: Ragged, width: int | None = None) -> Ragged:
    """The transpose: row `j` holds the `j`-th element of each row that has one, in row order.

    A reduction of the result is therefore one over axis 0. The result has `width` rows and the same
    capacity, and its memory does not grow with `num_rows * width`. `width` is static, and defaults
    to the longest row if the offsets are concrete. A longer row raises, and an empty row adds
    nothing.

    >>> r = Ragged.from_rows([[1, 2, 3], [], [5, 6]])
    >>> r.by_position().to_list()
    [[1, 5], [2, 6], [3]]
    >>> r.by_position(4).mean(fill=0).tolist()
    [3.0, 4.0, 3.0, 0.0]
    """
    (width, longest), checks = _width_and_longest(self, width, "by_position"), Checks()
    checks.fail_if(
        longest > width,
        ValueError,
        "The longest row has {longest} elements, but by_position has the width {width}.\n"
        "Pass width={longest} or more, or drop the rest first with r[:, :{width}].",
        longest=longest,
        width=width,
    )
    ids = kernels.masked(layout.valid(self), layout.positions(self), width)
    out = from_row_ids(type(self), tuple(fields_of(self)), ids, width)
    offsets = out.offsets
    if kernels.is_traced(offsets) and not kernels.is_traced(self.offsets):
        # Closed-over rows give concrete offsets, even inside jit.
        up_to = np.bincount(np.diff(self.offsets), minlength=width)[:width].cumsum()
        offsets = on_device(to_offsets(len(self) - up_to))
    return checks.guard(build(type(self), record_like(self, fields_of(out)), offsets))
