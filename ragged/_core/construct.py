"""Making a `Ragged` from flat values, and changing the values, capacity or dtype of one."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, PyTree

from .. import _kernels as kernels
from .._kernels import AnyArray
from . import layout
from .arguments import as_integers, as_size, as_values, as_vector, slot_shape
from .base import Ragged, build, is_ragged, offsets_of, parts_of, same_rows
from .checks import Checks, numpy_if_concrete
from .fields import gather, map_fields, num_slots
from .inner_rows import move_rows
from .levels import (
    as_sizes,
    checked_depth,
    depths,
    empty_padding_of,
    is_nested,
    map_each_array,
    map_parts,
    resize_slots,
)
from .offsets import check_count, check_fits, check_order, checked_offsets, to_offsets
from .operation import operation
from .transfer import on_device

# The size of the outermost level, or one per level.
Capacity = int | tuple[int | None, ...] | None


def _to_device(r: Ragged, sizes: tuple[int | None, ...], checks: Checks, axis: int = 1) -> Ragged:
    """`r` on the device, with one of `sizes` as the capacity of each level. The rows must fit."""
    capacity = sizes[0]
    if capacity is not None and capacity < num_slots(r.values):
        check_fits(numpy_if_concrete(r.offsets)[1][-1], capacity, checks, axis)

    def place(x: Any) -> Any:
        if is_ragged(x):
            x = x if capacity is None else resize_slots(x, capacity)
            return _to_device(x, sizes[1:], checks, axis + 1)
        if capacity is None or capacity == len(x):
            return on_device(x)
        if isinstance(x, jax.Array):
            return kernels.resize(x, capacity)
        # Resize on the host, because on the device each new size would cost a compilation.
        spare = np.zeros((max(0, capacity - len(x)), *x.shape[1:]), x.dtype)
        return on_device(np.concatenate([x[:capacity], spare]))

    return build(type(r), map_parts(place, r.values), on_device(r.offsets))


def assemble(
    cls: type[Ragged], values: PyTree, offsets: AnyArray, capacity: Capacity, checks: Checks
) -> Ragged:
    """Moves host arrays to the device, at `capacity` if it is given, and attaches the checks."""
    sizes = as_sizes(capacity, checked_depth(values))
    return checks.guard(_to_device(empty_padding_of(build(cls, values, offsets)), sizes, checks))


@operation
def checked_fields(cls: type[Ragged], values: Any, offsets: Any) -> tuple[PyTree[Array], Array]:
    """The fields of `Ragged(values, offsets)`, which may be those of a stack."""
    given = offsets
    # If a stack is spread over several processes, each can read and check only its own members.
    spread = isinstance(given, jax.Array) and not kernels.is_traced(given)
    spread = spread and given.dtype == jnp.int32 and not given.is_fully_addressable
    offsets = given if spread else as_integers(given, "offsets")
    if offsets.ndim == 0:
        raise ValueError("offsets is a scalar, but needs num_rows + 1 entries, starting at 0.")
    values = as_values(values, ndim=offsets.ndim, nested_ok=True)
    checked_depth(values)
    batch, size = offsets.shape[:-1], num_slots(values, offsets.ndim - 1)
    if (found := slot_shape(parts_of(values)[0]))[: len(batch)] != batch:
        raise ValueError(
            f"offsets of shape {offsets.shape} describe a stack with batch_shape={batch}, but "
            f"values has shape {found}.\nPass offsets with one axis, or use ragged.stack."
        )
    if not kernels.is_traced(offsets) or offsets.size == 0:
        parts = [np.asarray(x.data) for x in given.addressable_shards] if spread else [offsets]
        for member in (part[index] for part in parts for index in np.ndindex(part.shape[:-1])):
            check_order(member, Checks())
            check_count(member[-1], size, False, "offsets end at", Checks())
    if isinstance(given, jax.Array) and given.dtype == jnp.int32:
        offsets = given  # Keep the object, so that operands that share it need no comparing.
    out = empty_padding_of(build(cls, jax.tree.map(on_device, values), on_device(offsets)))
    return out.values, out.offsets


def _from_flat(
    cls: type[Ragged], values: Any, offsets: AnyArray, capacity: Any, claim: str, checks: Checks
) -> Ragged:
    values = as_values(values, nested_ok=True)
    size, (outer, *_) = num_slots(values), as_sizes(capacity, checked_depth(values))
    check_count(offsets[-1], size, outer is None, claim, checks)
    return assemble(cls, values, offsets, capacity, checks)


@operation
def from_lengths(
    cls: type[Ragged], values: Any, lengths: Any, *, capacity: Capacity = None
) -> Ragged:
    """Split flat values into rows of the given lengths.

    Both arguments may be traced. Traced lengths are checked at run time.

    Args:
        values: The elements of all rows end to end: an array `[n, *features]`, or a record (such
            as a dict) of arrays. It may also be or hold a `Ragged`, whose rows then become the
            elements of nested rows.
        lengths: One integer per row. Without `capacity`, they must add up to exactly `n`.
        capacity: The static number of slots in the result, to which `values` is cut or padded.
            With it, the lengths may add up to less than `n`, and the remaining values count as
            padding. For nested rows, a tuple gives one size per level, outermost first.

    Returns:
        A `Ragged` of shape `(len(lengths), None, *features)`, with the dtype of `values`. A length
        of 0 gives an empty row.

    Raises:
        ValueError: If a length is negative, or their sum does not suit `n` or `capacity`.

    Example:
        >>> Ragged.from_lengths(jnp.arange(1.0, 6.0), [2, 0, 3], capacity=8)
        Ragged([[1., 2.], [], [3., 4., 5.]], dtype=float32, capacity=8)
        >>> sentences = Ragged.from_rows([[1, 2], [], [3]])
        >>> Ragged.from_lengths(sentences, [1, 2]).to_list()
        [[[1, 2]], [[], [3]]]
    """
    checks = Checks()
    offsets = checked_offsets(as_vector(lengths, "lengths"), checks)
    return _from_flat(cls, values, offsets, capacity, "lengths add up to", checks)


@operation
def from_offsets(
    cls: type[Ragged], values: Any, offsets: Any, *, capacity: Capacity = None
) -> Ragged:
    """Split flat values into rows, where row `i` is `values[offsets[i]:offsets[i + 1]]`.

    Both arguments may be traced. Traced offsets are checked at run time.

    Args:
        values: The elements of all rows end to end: an array `[n, *features]`, or a record (such
            as a dict) of arrays. It may also be or hold a `Ragged`, whose rows then become the
            elements of nested rows.
        offsets: `num_rows + 1` integers that start at 0 and never fall. Without `capacity`, they
            must end at exactly `n`.
        capacity: The static number of slots in the result, to which `values` is cut or padded.
            With it, the offsets may end before `n`, and the remaining values count as padding.
            For nested rows, a tuple gives one size per level, outermost first.

    Returns:
        A `Ragged` of shape `(num_rows, None, *features)`, with the dtype of `values`. Two equal
        neighbouring offsets give an empty row.

    Raises:
        ValueError: If the offsets break these rules, or the rows do not fit in `capacity`.

    Example:
        >>> Ragged.from_offsets([1, 2, 3], [0, 2, 2, 3])
        Ragged([[1, 2], [], [3]], dtype=int32, capacity=3)
    """
    checks, offsets = Checks(), as_vector(offsets, "offsets")
    check_order(offsets, checks)
    return _from_flat(cls, values, offsets, capacity, "offsets end at", checks)


@operation
def from_row_ids(cls: type[Ragged], values: Any, row_ids: Any, num_rows: int) -> Ragged:
    """Put each value in the row that its id names. The ids may come in any order.

    Within a row, the values keep the order in which they were given.

    Args:
        values: An array `[n, *features]`, or a record (such as a dict) of arrays. It may also be or
            hold a `Ragged` of `n` rows, which then become the elements of nested rows.
        row_ids: `n` integers, which may be traced. A value whose id is outside `[0, num_rows)` is
            left out with no error, as in `jax.ops.segment_sum`. To get an error for it, use
            `ragged.group_by`.
        num_rows: The static number of rows.

    Returns:
        A `Ragged` of shape `(num_rows, None, *features)` and capacity `n`, with the dtype of
        `values`. A row that no id names is empty.

    Example:
        >>> Ragged.from_row_ids([1, 2, 3, 50], [2, 0, 2, -1], num_rows=3)
        Ragged([[2], [], [1, 3]], dtype=int32, capacity=4)
    """
    values, num_rows = as_values(values, nested_ok=True), as_size(num_rows, "num_rows")
    if checked_depth(values) > 1:
        one_row = build(cls, values, on_device(np.array([0, num_slots(values)], np.int32)))
        return move_rows(
            one_row, lambda slots, ids: from_row_ids(cls, slots.values, ids, num_rows), row_ids
        )
    xp, ids = numpy_if_concrete(as_vector(row_ids, "row_ids", saturate=True))
    if len(ids) != num_slots(values):
        raise ValueError(
            f"There are {len(ids)} row_ids for {num_slots(values)} values. Pass one id per value."
        )
    ids = xp.where((ids < 0) | (ids > num_rows), num_rows, ids)
    order = xp.argsort(ids, stable=True).astype("int32")
    if xp is np:
        counts = np.bincount(ids, minlength=num_rows)[:num_rows]
    else:
        counts = kernels.out_of_range_ok(lambda: jnp.bincount(ids, length=num_rows))
    offsets = on_device(to_offsets(counts))
    # Copy NumPy values first: JAX may read them later, when the user has changed them.
    return build(cls, gather(offsets, jax.tree.map(on_device, values), order), offsets)


def _restore_inner_offsets(old: Any, new: Any) -> Any:
    """If `new` is a gradient whose inner levels have no offsets, gives it those of `old`."""
    lost = [
        is_ragged(x) and (x.offsets is None or getattr(x.offsets, "dtype", 0) == jax.dtypes.float0)
        for x in parts_of(new)
    ]
    if not any(lost):
        return new

    def restore(x: Any, y: Any) -> Any:
        if not (is_ragged(x) and is_ragged(y)):
            return y
        return with_values(x, y.values) if jax.tree.leaves(y.values) else None

    return map_parts(restore, old, new)


@operation
def with_values(self: Ragged, values: Any) -> Ragged:
    """Put other flat values into the same rows.

    Args:
        values: One value per slot, padding included: an array `[capacity, *features]` of any dtype
            and features, or a record (such as a dict) of arrays. It may also be or hold a `Ragged`
            with one row per slot, which gives nested rows. Those of its rows that lie in the
            padding are emptied.

    Returns:
        A `Ragged` with the dtype and features of `values`. It has the same lengths and capacity as
        before, so an empty row stays empty.

    Raises:
        ValueError: If the length of `values` is not the capacity.

    Example:
        >>> r = Ragged.from_rows([[1, 2], [], [3]])
        >>> r.with_values(10 * r.positions)
        Ragged([[0, 10], [], [0]], dtype=int32, capacity=3)
    """
    offsets_of(self, nested_ok=True)
    values = _restore_inner_offsets(self.values, values) if is_nested(self) else values
    values = as_values(values, derived=True, nested_ok=True)
    if num_slots(values) != layout.capacity(self):
        raise ValueError(
            f"with_values got {num_slots(values)} values, but the capacity is "
            f"{layout.capacity(self)}.\nPass one value per slot, padding included, or call "
            "with_capacity first. For one value per row, use r.broadcast."
        )
    out = same_rows(self, jax.tree.map(on_device, values))
    return empty_padding_of(out, like=self) if checked_depth(values) > 1 else out


@operation
def with_capacity(self: Ragged, capacity: int | tuple[int | None, ...]) -> Ragged:
    """Keep the same rows, but cut or extend the padding so that there are `capacity` slots.

    Use it to give all inputs of a jitted function one capacity, so that it compiles only once.

    Args:
        capacity: The static number of slots, which must be at least `total`. For nested rows, a
            tuple gives one size per level, outermost first, and `None` leaves a level as it is.

    Returns:
        A `Ragged` with the same rows, shape and dtype. An empty row stays empty.

    Raises:
        ValueError: If the elements do not fit. With traced offsets, the error comes at run time.

    Example:
        >>> Ragged.from_rows([[1, 2], [], [3]]).with_capacity(8)
        Ragged([[1, 2], [], [3]], dtype=int32, capacity=8)
    """
    offsets_of(self, nested_ok=True)
    capacity = capacity if isinstance(capacity, tuple | list) else as_size(capacity, "capacity")
    sizes, checks = as_sizes(capacity, max(depths(self))), Checks()
    r = self if set(sizes[1:]) <= {None} else empty_padding_of(self)
    return checks.guard(_to_device(map_each_array(_with_copied_offsets, r), sizes, checks))


def _with_copied_offsets(r: Ragged) -> Ragged:
    return same_rows(r, r.values)


_cast = jax.jit(kernels.cast, static_argnums=2)


@operation
def astype(self: Ragged, dtype: DTypeLike) -> Ragged:
    """Convert the elements to another dtype.

    As in JAX, a number that the new dtype cannot hold is wrapped, truncated or rounded with no
    error.

    Args:
        dtype: The new dtype. In a record, every field gets it.

    Returns:
        A `Ragged` of that dtype, with the same lengths, shape and capacity. An empty row stays
        empty.

    Example:
        >>> Ragged.from_rows([[1, 2], [], [3]]).astype(float)
        Ragged([[1., 2.], [], [3.]], dtype=float32, capacity=3)
    """
    return map_each_array(
        lambda r: same_rows(r, map_fields(lambda x: _cast(r.offsets, x, dtype), r)), self
    )
