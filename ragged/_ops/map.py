"""Running a user's function on each element."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PyTree

from .. import _kernels as kernels
from .._core import layout
from .._core.arguments import (
    as_per_row,
    as_size,
    as_values,
    as_vector,
    on_device,
)
from .._core.base import Ragged, build, offsets_of, same_rows
from .._core.checks import Checks
from .._core.fields import values_of
from .._core.offsets import check_fits, checked_offsets
from .._core.run_if import run_if
from .._core.user_function import as_result, require_function, sort_arguments
from .._kernels import Offsets, PerRow, Slots, SlotTree

_broadcast = jax.jit(kernels.broadcast, static_argnums=2)


def broadcast(self: Ragged, per_row: Any) -> Ragged:
    """Repeat one value a row, `[num_rows, ...]` or a record of such, over the row's elements.

    >>> Ragged.from_rows([[0, 0], [], [0]]).broadcast(jnp.array([7, 8, 9])).to_list()
    [[7, 7], [], [9]]
    """
    offsets, capacity = offsets_of(self), layout.capacity(self)
    per_row = as_values(per_row, "per_row", ndim=0, derived=True)
    per_row = jax.tree.map(lambda x: as_per_row(x, len(self), "per_row"), per_row)
    return same_rows(self, jax.tree.map(lambda x: _broadcast(offsets, x, capacity), per_row))


@jax.jit
def _pad_with_first(offsets: Offsets, slots: SlotTree) -> SlotTree:
    """Fills the padding with a real element, on which the function is known to be defined.

    With a constant there, the function's parameters could get a gradient of 0 * NaN.
    """

    def pad(x: Slots) -> Slots:
        return kernels.masked(
            kernels.valid(offsets, len(x)), x, kernels.linear_stop_gradient(x[:1])
        )

    return jax.tree.map(pad, slots)


@functools.partial(jax.jit, static_argnums=2)
def _repeat_with_first(offsets: Offsets, per_row: PerRow, capacity: int) -> Slots:
    """The padding gets the first element's row, to go with `_pad_with_first`."""
    # Reading that from the repeated array would stop XLA from reusing its buffer.
    row = jnp.sum(lax.optimization_barrier(offsets)[1:] == 0, dtype=jnp.int32)
    first = kernels.linear_stop_gradient(kernels.take(per_row, row[None]))
    slots = kernels.broadcast(offsets, per_row, capacity)
    return kernels.masked(kernels.valid(offsets, capacity), slots, first)


@jax.jit
def _pad_with_zeros(offsets: Offsets, slots: SlotTree) -> SlotTree:
    return jax.tree.map(lambda x: kernels.masked(kernels.valid(offsets, len(x)), x), slots)


def map(self: Ragged, f: Callable[..., Any], *args: Any) -> Ragged:
    """Call `f(element, *args)` on each element. It returns an array or a record.

    Each of `args` is a `Ragged` with the same rows (one value an element), or a pytree of
    `[num_rows, ...]` arrays (one value a row). `f` need not be defined on the padding.

    >>> r = Ragged.from_rows([[1, 2], [], [3]])
    >>> r.map(lambda x, scale: scale * x, jnp.array([10, 20, 30])).to_list()
    [[10, 20], [], [90]]
    """
    offsets, checks = offsets_of(self), Checks()
    require_function(f, "map")
    per_slot, per_row, rebuild = sort_arguments(self, args, checks)
    capacity = layout.capacity(self)
    arrays = (
        *_pad_with_first(offsets, (values_of(self), per_slot)),
        {i: _repeat_with_first(offsets, x, capacity) for i, x in per_row.items()},
    )

    def on_element(element: PyTree[Array], *others: dict[int, Any]) -> PyTree[Array]:
        return as_result(f(element, *rebuild(*others)), "The function")

    def run(arrays: SlotTree) -> SlotTree:
        return jax.vmap(on_element)(*arrays)

    if kernels.is_traced(offsets):
        out = run_if(offsets[-1] > 0, run, arrays)
    elif np.asarray(offsets)[-1] > 0:
        out = run(arrays)
    else:  # With no element to copy, f must not run.
        out = kernels.zeros_like_result(run, arrays)
    values = _pad_with_zeros(offsets, out)
    return checks.guard(same_rows(self, values))


def tabulate(
    cls: type[Ragged],
    f: Callable[[Array, Array], Any],
    lengths: Any,
    *,
    capacity: int | None = None,
) -> Ragged:
    """Rows of these lengths, whose elements are `f(row, position)`.

    `capacity` is static. It defaults to the total if the lengths are concrete.

    >>> Ragged.tabulate(lambda row, position: 10 * row + position, [2, 0, 1]).to_list()
    [[0, 1], [], [20]]
    """
    checks = Checks()
    offsets = checked_offsets(as_vector(lengths, "lengths"), checks)
    if capacity is None and kernels.is_traced(offsets):
        raise ValueError(
            "tabulate cannot size its result, because the lengths are traced.\n"
            "Pass capacity=, a Python int that is at least their sum in every call."
        )
    size = as_size(offsets[-1] if capacity is None else capacity, "capacity")
    check_fits(offsets[-1], size, checks)
    offsets = on_device(offsets)
    indices = layout.slot_rows(offsets, size), layout.slot_positions(offsets, size)
    return checks.guard(map(build(cls, indices, offsets), lambda index: f(*index)))
