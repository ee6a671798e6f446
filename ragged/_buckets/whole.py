"""Arguments of the whole-row functions that have lengths of their own.

Each row of every operand is first stretched to the longest of them. They then share their offsets,
so buckets and chunks need to know nothing about them.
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

    In its place, `f` gets the pair `(row, mask)`. Both rows are padded to one width, so a plan or
    `max_length` must hold the longer of the two. An empty row of `other` gives zeros with no mask
    set. `f` still runs there, because `fill` is only for an empty row of the first `Ragged`.

    Args:
        other: A `Ragged` with as many rows as the first. It may be a record.

    Returns:
        A pytree that holds `other`, so it can be an argument of `jax.jit`.

    >>> def count_shared(row, mask, other):
    ...     items, real = other
    ...     return jnp.sum(mask & jnp.any(row[:, None] == items[None], axis=1, where=real[None]))
    >>> a, b = Ragged.from_rows([[1, 2, 3], [4], [0]]), Ragged.from_rows([[3, 1], [5, 4, 6], []])
    >>> a.map_rows(count_shared, ragged.whole(b)).tolist()
    [2, 1, 0]
    """
    return Whole(require_ragged(other, "The argument of whole"))


def longest_rows(r: Ragged, others: Sequence[Ragged]) -> tuple[AnyOffsets, AnyOffsets]:
    """Offsets for the longest length in each row, and others that leave `r`'s empty rows empty."""
    for other in others:
        require_same_num_rows(r, other, "A Ragged and each whole argument")
    xp, *bounds = numpy_if_concrete(*map(offsets_of, (r, *others)))
    longest = functools.reduce(xp.maximum, map(xp.diff, bounds))
    return to_offsets(longest), to_offsets(xp.where(xp.diff(bounds[0]) > 0, longest, 0))


@functools.partial(jax.jit, static_argnums=3)
def stretch(
    offsets: Offsets, values: PyTree[Array], longer: Int32[Array, " _"], capacity: int
) -> tuple[SlotTree, Int32[Array, " rows"]]:
    """The values in the rows of `longer`, padded as a bucket's are, and their own lengths."""
    offsets, longer = lax.optimization_barrier((offsets, longer))
    rows, positions = layout.slot_rows(longer, capacity), layout.slot_positions(longer, capacity)
    return read_rows(offsets, values, rows, positions)[0], jnp.diff(offsets)
