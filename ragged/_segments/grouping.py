"""Reading segment ids, and grouping data by them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Int32, PyTree

from .._core.arguments import as_integers, as_size, as_values
from .._core.base import build
from .._core.checks import Checks, numpy_if_concrete
from .._core.fields import map_fields
from .._core.offsets import to_offsets
from .._kernels import (
    AnyArray,
    Slots,
    SlotTree,
    is_traced,
    masked,
    out_of_range_ok,
    with_wide_gradient,
)
from .._ragged import Ragged
from . import unsorted

Ids = ArrayLike | Sequence[Any]
Mode = lax.GatherScatterMode | str | None
# The reductions that can take unsorted ids as they are. Any other sorts the data first.
_UNSORTED: dict[str, Callable[[Slots, unsorted.FlatIds, int], Array]] = {
    "sum": unsorted.total,
    "mean": unsorted.mean,
    "max": functools.partial(unsorted.extreme, "max"),
    "min": functools.partial(unsorted.extreme, "min"),
    "logsumexp": unsorted.logsumexp,
    "softmax": unsorted.softmax,
}


def _num_segments(ids: Int32[AnyArray, "..."], num_segments: int | None) -> int:
    if num_segments is not None:
        return as_size(num_segments, "num_segments")
    if is_traced(ids):
        raise ValueError(
            "The number of segments cannot be read from segment_ids, because they are traced.\n"
            "Pass num_segments=, a Python int."
        )
    return as_size(int(np.max(ids, initial=-1)) + 1, "num_segments")


def _one_element_per_id(data: Any, ids: Int32[AnyArray, "..."]) -> SlotTree:
    """`data` with one flat first axis. As in `jax.ops`, a scalar or an axis of size 1 repeats."""

    def flatten(x: Any) -> AnyArray:
        leading, features = x.shape[: ids.ndim], x.shape[ids.ndim :]
        if leading != ids.shape and all(n == 1 for n in leading):
            shape = (ids.size, *features)
            return with_wide_gradient(lambda x: jnp.broadcast_to(x, shape), x.reshape(features))
        if leading != ids.shape:
            raise ValueError(
                f"segment_ids has shape {ids.shape}, but data has shape {x.shape}.\n"
                "Pass one id for each entry along the first axis of data."
            )
        return x.reshape(ids.size, *features)

    return jax.tree.map(flatten, as_values(data, "data", ndim=0, derived=True))


def _is_sorted(ids: Int32[AnyArray, " size"], promised_sorted: bool, checks: Checks) -> bool:
    """Inspects concrete ids. Traced ids count as sorted only if promised, and are then checked."""
    if not is_traced(ids):
        return bool(np.all(ids[1:] >= ids[:-1]))
    if promised_sorted:
        checks.fail_if(
            jnp.any(ids[1:] < ids[:-1]),
            ValueError,
            "indices_are_sorted is True, but segment_ids are not sorted.\n"
            "Leave it out, or sort the ids. Pad them with num_segments, not with -1.",
        )
    return bool(promised_sorted)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _rows_after_negatives(
    values: SlotTree, ids: Int32[Array, " size"], segments: int, in_order: bool
) -> Ragged:
    """The data as rows, where segment `i` is row `i + 1`.

    Negative ids sort first, so row 0 collects their entries, replaced by zeros. Entries whose id
    is too large become padding.
    """
    values, ids = lax.optimization_barrier((values, ids))
    values = jax.tree.map(lambda x: masked(ids >= 0, x), values)
    if not in_order:
        return Ragged.from_row_ids(values, jnp.where(ids < 0, -1, ids + 1), segments + 1)
    # With few segments, searching for their ends is quicker than counting the ids. But on a mesh
    # with explicit axes, vmap cannot map the search.
    explicit = jax.sharding.get_abstract_mesh().explicit_axes
    if segments * math.log2(len(ids) + 2) < len(ids) and not explicit:
        ends = jnp.searchsorted(ids, jnp.arange(segments + 1, dtype=jnp.int32))
        return build(Ragged, values, jnp.pad(ends.astype(jnp.int32), (1, 0)))
    rows = jnp.clip(ids, -1, segments) + 1
    lengths = out_of_range_ok(
        lambda: jnp.zeros(segments + 1, jnp.int32).at[rows].add(1, mode="drop")
    )
    return build(Ragged, values, to_offsets(lengths))


@functools.partial(jax.jit, static_argnums=(2, 3))
def _segment_rows(
    values: SlotTree, ids: Int32[Array, " size"], segments: int, in_order: bool
) -> Ragged:
    """Exactly one row per segment. A user's operation may be undefined on the zeros in row 0."""
    r = _rows_after_negatives(values, ids, segments, in_order)
    values = map_fields(lambda x: jnp.roll(x, -r.offsets[1], axis=0), r)
    return build(Ragged, values, r.offsets[1:] - r.offsets[1])


@functools.partial(jax.jit, static_argnums=(0, 3, 4))
def _reduce(
    name: str, values: SlotTree, ids: Int32[Array, " size"], segments: int, in_order: bool
) -> PyTree[Array]:
    if in_order or name not in _UNSORTED:
        out = getattr(_rows_after_negatives(values, ids, segments, in_order), name)()
        if name == "softmax":
            return map_fields(lambda x: masked(ids >= 0, x), out)
        return jax.tree.map(lambda x: x[1:], out)
    values, ids = lax.optimization_barrier((values, ids))
    return jax.tree.map(lambda x: _UNSORTED[name](x, ids, segments), values)


def _read_arguments(
    data: Any,
    segment_ids: Any,
    num_segments: int | None,
    promised_sorted: bool,
    mode: Mode,
    checks: Checks,
) -> tuple[tuple[SlotTree, Any, int, bool], tuple[int, ...]]:
    """`(values, ids, segments, in_order)` with flat ids, and the shape that the ids came in."""
    given = as_integers(segment_ids, "segment_ids", saturate=True)
    values, segments = _one_element_per_id(data, given), _num_segments(given, num_segments)
    as_size(segments + given.size + 1, "The number of segments and elements")
    xp, ids = numpy_if_concrete(given.ravel())
    if lax.GatherScatterMode.from_any(mode) == lax.GatherScatterMode.CLIP:
        ids = xp.clip(ids, 0, max(segments - 1, 0))
    return (values, ids, segments, _is_sorted(ids, promised_sorted, checks)), given.shape


def as_segments(
    data: Any, ids: Ids, num_segments: int | None, promised_sorted: bool, mode: Mode, checks: Checks
) -> Ragged:
    """The data as a `Ragged` with one row per segment."""
    arguments, _ = _read_arguments(data, ids, num_segments, promised_sorted, mode, checks)
    return _segment_rows(*arguments)


def by_segment(
    name: str,
    data: Any,
    ids: Ids,
    num_segments: int | None,
    promised_sorted: bool,
    mode: Mode,
    out_sharding: Any,
) -> PyTree[Array]:
    """What the method of `Ragged` with this name gives for each segment."""
    if out_sharding is not None:
        segments = _num_segments(as_integers(ids, "segment_ids", saturate=True), num_segments)
        run: Any = jax.sharding.auto_axes(
            lambda data, ids: by_segment(name, data, ids, segments, promised_sorted, mode, None),
            out_sharding=out_sharding,
        )
        return run(data, ids)
    checks = Checks()
    arguments, shape = _read_arguments(data, ids, num_segments, promised_sorted, mode, checks)
    out = _reduce(name, *arguments)
    if name == "softmax":
        out = jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), out)
    return checks.guard(out)
