"""How code outside `_core` reaches the arrays in the `values` of a `Ragged`.

Operations never read `r.values`, so that only these functions and `offsets_of` decide what an
operation can be given. They refuse nested rows, unless they say otherwise. For nested rows, see
`levels.py`.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
from jax import lax
from jaxtyping import Array, Int32, PyTree

from .. import _kernels as kernels
from .._kernels import Offsets, SlotTree
from .arguments import as_size, slot_shape
from .base import Ragged, is_record, offsets_of, parts_of
from .levels import shared_levels

# If no element is read more often than this, `gather` is accurate without `repeats=True`.
FEW_READS = 64


def values_of(r: Ragged) -> Any:
    """The array, or the record of arrays, that a single `Ragged` holds."""
    offsets_of(r)
    return r.values


def _not_a_record(values: Any, what: str) -> Any:
    if is_record(values):
        raise TypeError(
            f"{what} needs a Ragged of plain arrays, but this one is a record.\n"
            "Take a field with r['name'], or combine fields with r.map."
        )
    return values


def plain_values(r: Ragged, what: str) -> Any:
    """The one array of a `Ragged` that must not be a record."""
    return _not_a_record(values_of(r), what)


def plain_elements(r: Ragged, what: str) -> Any:
    """As `plain_values`, where `r` may be nested. The array is then the innermost one."""
    offsets_of(r, nested_ok=True)
    return _not_a_record(shared_levels(r)[-1].values, what)


def fields_of(r: Ragged) -> list[Any]:
    """The arrays of a record in order, or a list of the one plain array."""
    return jax.tree.leaves(values_of(r))


def record_like(r: Ragged, fields: Iterable[Any]) -> PyTree:
    """The inverse of `fields_of`: these items in the form of the values of `r`."""
    return jax.tree.structure(values_of(r)).unflatten(fields)


def map_fields(f: Callable[..., Any], r: Ragged, *lists: Sequence[Any]) -> PyTree:
    """Calls `f(field, *items)` on each field of `r`, and puts the results in a record like its own.

    Each of `lists` has one item per field.
    """
    fields, structure = jax.tree.flatten(values_of(r))
    return structure.unflatten(f(*items) for items in zip(fields, *lists, strict=True))


def num_slots(values: PyTree, axis: int = 0) -> int:
    return as_size(slot_shape(parts_of(values)[0])[axis], "The number of values")


@functools.partial(jax.jit, static_argnames=("which", "repeats"))
def gather(
    offsets: Offsets,
    values: PyTree,
    sources: Int32[Array, "*lists capacity"],
    which: int = 0,
    repeats: bool = False,
) -> SlotTree:
    """The slots of a new `Ragged` with these offsets, where slot `i` is `values[sources[i]]`.

    If `sources` holds several lists, `which` chooses one. Pass `repeats` if one element may be
    read many times. Its gradient is then a long sum, which would otherwise lose accuracy.
    """
    return jax.tree.map(lambda x: kernels.copy_slots(offsets, x, sources, which, repeats), values)


@functools.partial(jax.jit, static_argnames=("capacity", "step", "repeats"))
def copy_runs(
    offsets: Offsets,
    values: PyTree,
    starts: Int32[Array, " rows"],
    capacity: int,
    step: int = 1,
    repeats: bool = False,
) -> SlotTree:
    """As `gather`, where row `i` copies the slots `starts[i]`, `starts[i] + step` and so on."""
    offsets, starts = lax.optimization_barrier((offsets, starts))
    # Copying blocks pays only if the rows average two slots or more. For shorter ones, it is
    # cheaper to list the sources once for all the fields.
    if step == 1 and capacity >= 2 * len(starts):
        return jax.tree.map(
            lambda x: kernels.copy_runs(offsets, x, starts, capacity, repeats), values
        )
    sources = kernels.run_sources(offsets, starts, capacity, step)
    return gather(offsets, values, sources, repeats=repeats)
