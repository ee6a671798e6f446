"""`ragged.whole`: an argument of a whole-row function whose rows have their own lengths.

Row `i` of each operand is first stretched to the length of the longest row `i` among them. The
operands then have the same offsets, so the code for buckets and chunks needs no special case.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int32, PyTree

from .._core import layout
from .._core.base import Ragged, offsets_of, require_ragged
from .._core.checks import numpy_if_concrete
from .._core.offsets import AnyOffsets, to_offsets
from .._core.user_function import Whole
from .._kernels import Offsets, SlotTree
from .._ops.select import require_same_num_rows
from .padding import read_rows


def whole(other: Ragged) -> Whole:
    """Mark an argument of `map_rows` or `transform_rows` whose rows have their own lengths.

    For this argument, the function gets a pair `(row, mask)`. That row and the main one are padded
    to the same width, so a plan or `max_length` must hold the longer of the two.

    Args:
        other: A `Ragged` with as many rows as the one whose method you call. It may be a record.

    Returns:
        A pytree that holds `other`, so it can be an argument of `jax.jit`. For an empty row of
        `other`, the function gets zeros and a mask that is all false. It runs there even with
        `fill=`, which applies only where the main row is empty.

    Example:
        >>> def count_shared(row, mask, other):
        ...     items, real = other
        ...     found = jnp.any(row[:, None] == items[None], axis=1, where=real[None])
        ...     return jnp.sum(mask & found)
        >>> a = Ragged.from_rows([[1, 2, 3], [4], [0]])
        >>> b = Ragged.from_rows([[3, 1], [5, 4, 6], []])
        >>> a.map_rows(count_shared, ragged.whole(b)).tolist()
        [2, 1, 0]
    """
    return Whole(require_ragged(other, "The argument of whole"))


def longest_rows(r: Ragged, others: Sequence[Ragged]) -> tuple[AnyOffsets, AnyOffsets]:
    """Offsets that give each row its greatest length among the operands.

    The second result is the same, except that a row stays empty if it is empty in `r`.
    """
    for other in others:
        require_same_num_rows(r, other, "A Ragged and each whole argument")
    xp, *bounds = numpy_if_concrete(*map(offsets_of, (r, *others)))
    longest = functools.reduce(xp.maximum, map(xp.diff, bounds))
    return to_offsets(longest), to_offsets(xp.where(xp.diff(bounds[0]) > 0, longest, 0))


@functools.partial(jax.jit, static_argnums=3)
def stretch(
    offsets: Offsets, values: PyTree[Array], longer: Int32[Array, " _"], capacity: int
) -> tuple[SlotTree, Int32[Array, " rows"]]:
    """Pads each row to its length in `longer` by repeating its last element.

    Returns the new slots, and the lengths from before.
    """
    offsets, longer = lax.optimization_barrier((offsets, longer))
    rows, positions = layout.slot_rows(longer, capacity), layout.slot_positions(longer, capacity)
    return read_rows(offsets, values, rows, positions)[0], jnp.diff(offsets)
