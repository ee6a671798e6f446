"""The layout of a `Ragged`: its sizes, and the row and position of each slot."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, Int32

from .. import _kernels as kernels
from .._kernels import AnyArray, Offsets
from .arguments import slot_shape
from .base import Ragged, offsets_of, parts_of
from .checks import numpy_if_concrete
from .fields import plain_elements
from .levels import shared_levels
from .transfer import on_device


def batch_shape(self: Ragged) -> tuple[int, ...]:
    """The leading axes of a stack, as `ragged.stack` makes. For a single `Ragged` it is `()`.

    Example:
        >>> r = Ragged.from_rows([[1, 2], [], [3]])
        >>> r.batch_shape, ragged.stack([r, r]).batch_shape
        ((), (2,))
    """
    return offsets_of(self, stack_ok=True, nested_ok=True).shape[:-1]


def num_rows(self: Ragged) -> int:
    """The number of rows, empty ones included. It is a Python int, even inside `jit`.

    For a single `Ragged` it equals `len(r)`. For a stack it is the number of rows in each member.

    Example:
        >>> Ragged.from_rows([[1, 2], [], [3]]).num_rows
        3
    """
    return offsets_of(self, stack_ok=True, nested_ok=True).shape[-1] - 1


def length(self: Ragged) -> int:
    """The number of rows, empty ones included."""
    return len(offsets_of(self, nested_ok=True)) - 1


def capacity(self: Ragged) -> int:
    """The number of slots in `values`: the elements, plus the padding after them.

    It is a Python int, even inside `jit`, so a new capacity causes a recompilation. An empty row
    takes no slot. For nested rows, this is the capacity of the outermost level.

    Example:
        >>> r = Ragged.from_rows([[1, 2], [], [3]], capacity=8)
        >>> r.capacity, int(r.total)
        (8, 3)
    """
    axis = len(batch_shape(self))
    return slot_shape(parts_of(self.values)[0])[axis]


def _readable_offsets(r: Ragged) -> Any:
    """NumPy offsets if they are concrete. A stack's may live on many devices, and stay there."""
    offsets = offsets_of(r, stack_ok=True, nested_ok=True)
    return numpy_if_concrete(offsets)[1] if offsets.ndim == 1 else offsets


def lengths(self: Ragged) -> Int32[Array, "*batch rows"]:
    """The number of elements in each row, as `int32[num_rows]`. An empty row has length 0.

    For nested rows, it counts the inner rows in each row. A stack adds its leading axes.

    Example:
        >>> Ragged.from_rows([[1, 2], [], [3]]).lengths
        Array([2, 0, 1], dtype=int32)
    """
    offsets = _readable_offsets(self)
    return on_device(offsets[..., 1:] - offsets[..., :-1])


def total(self: Ragged) -> Int32[Array, " *batch"]:
    """The number of elements in all rows together, as an int32 scalar. Padding does not count.

    It is 0 if every row is empty. For nested rows, it counts the rows of the next level. A stack
    has one total per member.

    Example:
        >>> Ragged.from_rows([[1, 2], [], [3]], capacity=8).total
        Array(3, dtype=int32)
    """
    return on_device(_readable_offsets(self)[..., -1])


def dtype(self: Ragged) -> np.dtype:
    """The dtype of the elements. For nested rows, it is that of the innermost elements.

    Lists that are all empty give floats, unless you pass `dtype=` to `from_rows`. A record has no
    single dtype and raises `TypeError`: ask a field, as in `r["x"].dtype`.

    Example:
        >>> Ragged.from_rows([[1, 2], [], [3]]).dtype
        dtype('int32')
    """
    return plain_elements(self, "dtype").dtype


def shape(self: Ragged) -> tuple[int | None, ...]:
    """The shape `(num_rows, None, *features)`, where `None` stands for the ragged axis.

    `features` is the shape of one element, which is empty for scalars. Nested rows have one `None`
    per level. A record has no single shape and raises `TypeError`: ask a field, as in
    `r["x"].shape`.

    Example:
        >>> Ragged.from_rows([[1, 2], [], [3]]).shape
        (3, None)
        >>> Ragged.from_lengths(jnp.zeros((3, 5)), [2, 0, 1]).shape
        (3, None, 5)
    """
    features = plain_elements(self, "shape").shape[1:]
    return (num_rows(self), *(None for _ in shared_levels(self)), *features)


def ndim(self: Ragged) -> int:
    """The number of axes, which is `len(r.shape)`.

    It counts one axis for the rows, each ragged axis, and each axis of an element. A record
    raises `TypeError`: ask a field, as in `r["x"].ndim`.

    Example:
        >>> Ragged.from_rows([[1, 2], [], [3]]).ndim
        2
    """
    return plain_elements(self, "ndim").ndim + len(shared_levels(self))


@functools.partial(jax.jit, static_argnums=1)
def slot_rows(offsets: Offsets, capacity: int) -> Int32[Array, " capacity"]:
    """The row of each slot. `broadcast` writes 0 in the padding, which the shift makes `rows`."""
    rows = len(offsets) - 1
    return rows + kernels.broadcast(offsets, jnp.arange(-rows, 0, dtype=jnp.int32), capacity)


@functools.partial(jax.jit, static_argnums=1)
def slot_positions(offsets: Offsets, capacity: int) -> Int32[Array, " capacity"]:
    starts = kernels.broadcast(offsets, offsets[:-1], capacity)
    slots = jnp.arange(capacity, dtype=jnp.int32)
    return kernels.masked(kernels.valid(offsets, capacity), slots - starts)


over_slots = jax.jit(kernels.broadcast, static_argnums=2)


def repeat_per_row(offsets: AnyArray, per_row: Int[AnyArray, " rows"], capacity: int) -> Any:
    """Repeats each row's integer over its slots, with 0 in the padding. Concrete data stays so."""
    if kernels.is_traced(offsets, per_row):
        return kernels.broadcast(on_device(offsets), on_device(per_row), capacity)
    return np.repeat(np.pad(per_row, (0, 1)), np.diff(offsets, append=capacity))


def row_ids(self: Ragged) -> Int32[Array, " capacity"]:
    """The row that each slot of `values` belongs to, as `int32[capacity]`.

    The padding gets `num_rows`, which segment functions such as `jax.ops.segment_sum` drop. The id
    of an empty row never occurs. For nested rows, it describes the outermost level.

    Example:
        >>> Ragged.from_rows([[7, 8], [], [9]], capacity=4).row_ids
        Array([0, 0, 2, 3], dtype=int32)
    """
    return slot_rows(offsets_of(self, nested_ok=True), capacity(self))


def positions(self: Ragged) -> Int32[Array, " capacity"]:
    """The position of each slot of `values` within its row, from 0, as `int32[capacity]`.

    The padding gets 0, and an empty row has no slot. For nested rows, it describes the outermost
    level. To get the positions in rows, use `r.with_values(r.positions)`.

    Example:
        >>> Ragged.from_rows([[7, 8], [], [9]], capacity=4).positions
        Array([0, 1, 0, 0], dtype=int32)
    """
    return slot_positions(offsets_of(self, nested_ok=True), capacity(self))


def valid(self: Ragged) -> Bool[Array, " capacity"]:
    """Whether each slot of `values` holds an element and not padding, as `bool[capacity]`.

    An empty row has no slot. For nested rows, it describes the outermost level.

    Example:
        >>> Ragged.from_rows([[7, 8], [], [9]], capacity=4).valid.tolist()
        [True, True, True, False]
    """
    return kernels.valid(offsets_of(self, nested_ok=True), capacity(self))
