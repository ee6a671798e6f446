"""Reductions over segment ids, with the arguments of `jax.ops`."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Int32, PyTree

from .._core import offsets as _offsets
from .._core.arguments import AnyArray, as_integers, as_size, as_values
from .._core.base import build
from .._core.checks import Checks, numpy_if_concrete
from .._core.user_function import require_function
from .._kernels import PerRow, Slots, is_traced, masked
from .._ops.associative import Operation
from .._ragged import Ragged
from . import unsorted as _lanes

_Mode = lax.GatherScatterMode | str | None
_UNSORTED: dict[str, Callable[[Slots, _lanes.Ids, int], Array]] = {
    "sum": _lanes.total,
    "mean": _lanes.mean,
    "max": functools.partial(_lanes.extreme, "max"),
    "min": functools.partial(_lanes.extreme, "min"),
    "logsumexp": _lanes.logsumexp,
    "softmax": _lanes.softmax,
}


def _count(ids: Int32[AnyArray, "..."], num_segments: int | None) -> int:
    if num_segments is not None:
        return as_size(num_segments, "num_segments")
    if is_traced(ids):
        raise ValueError(
            "The number of segments cannot be read from segment_ids, because they are traced.\n"
            "Pass num_segments=, a Python int."
        )
    return as_size(int(np.max(ids, initial=-1)) + 1, "num_segments")


def _flatten(data: Any, ids: Int32[AnyArray, "..."]) -> PyTree[Slots]:
    """One element for each id. A scalar stands for equal elements, as in `jax.ops`."""

    def flatten(x: AnyArray) -> AnyArray:
        if x.ndim == 0:
            return jnp.broadcast_to(x, (ids.size,))
        if x.shape[: ids.ndim] != ids.shape:
            raise ValueError(
                f"segment_ids has shape {ids.shape}, but data has shape {x.shape}.\n"
                "Pass one id for each entry along the first axis of data."
            )
        return x.reshape(ids.size, *x.shape[ids.ndim :])

    return jax.tree.map(flatten, as_values(data, "data", ndim=0, derived=True))


def _is_sorted(ids: Int32[AnyArray, " size"], promised: bool, checks: Checks) -> bool:
    if not is_traced(ids):
        return bool(np.all(ids[1:] >= ids[:-1]))
    if promised:
        checks.fail_if(
            jnp.any(ids[1:] < ids[:-1]),
            ValueError,
            "indices_are_sorted is True, but segment_ids are not sorted.\n"
            "Leave it out, or sort the ids. Pad them with num_segments, not with -1.",
        )
    return bool(promised)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _as_rows(
    values: PyTree[Slots], ids: Int32[Array, " size"], segments: int, in_order: bool
) -> Ragged:
    """Segment `i` is row `i + 1`. Row 0 has zeros for the negative ids, which sort first."""
    values, ids = lax.optimization_barrier((values, ids))
    values = jax.tree.map(lambda x: masked(ids >= 0, x), values)
    if not in_order:
        return Ragged.from_row_ids(values, jnp.where(ids < 0, -1, ids + 1), segments + 1)
    explicit = jax.sharding.get_abstract_mesh().explicit_axes  # There, vmap cannot map the search.
    if segments * math.log2(len(ids) + 2) < len(ids) and not explicit:
        ends = jnp.searchsorted(ids, jnp.arange(segments + 1, dtype=jnp.int32))
        return build(Ragged, values, jnp.pad(ends.astype(jnp.int32), (1, 0)))
    rows = jnp.clip(ids, -1, segments) + 1
    lengths = jnp.zeros(segments + 1, jnp.int32).at[rows].add(1, mode="drop")
    return build(Ragged, values, _offsets.accumulate(lengths))


@functools.partial(jax.jit, static_argnums=(2, 3))
def _as_own_rows(
    values: PyTree[Slots], ids: Int32[Array, " size"], segments: int, in_order: bool
) -> Ragged:
    """The segments without row 0, on whose zeros a user's operation may not be defined."""
    r = _as_rows(values, ids, segments, in_order)
    values = jax.tree.map(lambda x: jnp.roll(x, -r.offsets[1], axis=0), r.values)
    return build(Ragged, values, r.offsets[1:] - r.offsets[1])


@functools.partial(jax.jit, static_argnums=(0, 3, 4))
def _reduce(
    name: str, values: PyTree[Slots], ids: Int32[Array, " size"], segments: int, in_order: bool
) -> PyTree[Array]:
    if in_order or name not in _UNSORTED:
        out = getattr(_as_rows(values, ids, segments, in_order), name)()
        if name == "softmax":
            return jax.tree.map(lambda x: masked(ids >= 0, x), out.values)
        return jax.tree.map(lambda x: x[1:], out)
    values, ids = lax.optimization_barrier((values, ids))
    inside = (ids >= 0) & (ids < segments)
    ids = jnp.where(inside, ids, segments)
    return jax.tree.map(lambda x: _UNSORTED[name](masked(inside, x), ids, segments), values)


def _read(
    data: Any,
    segment_ids: Any,
    num_segments: int | None,
    promised: bool,
    mode: _Mode,
    checks: Checks,
) -> tuple[tuple[PyTree[Slots], Any, int, bool], tuple[int, ...]]:
    """The arguments of `_as_rows`, and the shape that the ids came in."""
    given = as_integers(segment_ids, "segment_ids")
    values, segments = _flatten(data, given), _count(given, num_segments)
    as_size(segments + given.size + 1, "The number of segments and elements")
    xp, ids = numpy_if_concrete(given.ravel())
    if lax.GatherScatterMode.from_any(mode) == lax.GatherScatterMode.CLIP:
        ids = xp.clip(ids, 0, max(segments - 1, 0))
    return (values, ids, segments, _is_sorted(ids, promised, checks)), given.shape


class SegmentFunction(Protocol):
    def __call__(
        self,
        data: Any,
        segment_ids: ArrayLike,
        num_segments: int | None = None,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        bucket_size: int | None = None,
        mode: _Mode = None,
        out_sharding: Any = None,
    ) -> Any: ...


_ARGUMENTS = """Args:
    data: An array, or a record of arrays, with one entry for each id along its first axis.
    segment_ids: In any order. An entry whose id is outside `[0, num_segments)` is left out.
    num_segments: Static. With concrete ids it defaults to one more than the largest.
    indices_are_sorted: Static. A promise about traced ids, which is checked, and saves time.
    unique_indices, bucket_size: Have no effect. The result is accurate without them.
    mode: Static. `"clip"` moves an id that is out of range to the nearest segment.
    out_sharding: The sharding of the result, on a mesh with explicit axes."""


def _define(name: str, doc: str) -> SegmentFunction:
    def function(
        data: Any,
        segment_ids: ArrayLike,
        num_segments: int | None = None,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        bucket_size: int | None = None,
        mode: _Mode = None,
        out_sharding: Any = None,
    ) -> Any:
        if out_sharding is not None:
            segments = _count(as_integers(segment_ids, "segment_ids"), num_segments)
            run: Any = jax.sharding.auto_axes(
                lambda x, ids: function(x, ids, segments, indices_are_sorted, mode=mode),
                out_sharding=out_sharding,
            )
            return run(data, segment_ids)
        checks = Checks()
        arguments, shape = _read(data, segment_ids, num_segments, indices_are_sorted, mode, checks)
        out = _reduce(name, *arguments)
        if name == "softmax":
            out = jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), out)
        return checks.guard(out)

    summary, example = inspect.cleandoc(doc).split("\n\n")
    function.__name__ = function.__qualname__ = f"segment_{name}"
    function.__doc__ = "\n\n".join([summary, _ARGUMENTS, example])
    return function


segment_sum = _define(
    "sum",
    """The sum of each segment, with the accuracy and dtype of `jnp.sum`. An empty one gives 0.

    >>> ragged.ops.segment_sum(jnp.array([1, 2, 3, 50]), jnp.array([2, 0, 2, -1])).tolist()
    [2, 0, 4]
    """,
)
segment_prod = _define(
    "prod",
    """The product of each segment, differentiable at zeros. An empty one gives 1.

    >>> ragged.ops.segment_prod(jnp.array([4, 2, 3]), jnp.array([2, 0, 2])).tolist()
    [2, 1, 12]
    """,
)
segment_max = _define(
    "max",
    """The largest of each segment. An empty one gives -inf, or the dtype's lowest integer.

    >>> ragged.ops.segment_max(jnp.array([4.0, 2.0, 3.0]), jnp.array([2, 0, 2])).tolist()
    [2.0, -inf, 4.0]
    """,
)
segment_min = _define(
    "min",
    """The smallest of each segment. An empty one gives +inf, or the dtype's highest integer.

    >>> ragged.ops.segment_min(jnp.array([4.0, 2.0, 3.0]), jnp.array([2, 0, 2])).tolist()
    [2.0, inf, 3.0]
    """,
)
segment_mean = _define(
    "mean",
    """The mean of each segment. An empty one gives NaN, with gradient 0.

    >>> ragged.ops.segment_mean(jnp.array([4, 2, 3]), jnp.array([2, 0, 2])).tolist()
    [2.0, nan, 3.5]
    """,
)
segment_logsumexp = _define(
    "logsumexp",
    """`log(sum(exp(segment)))` without overflow. An empty segment, or one of -inf, gives -inf.

    >>> ragged.ops.segment_logsumexp(jnp.array([1000.0, 0.0]), jnp.array([1, 1])).tolist()
    [-inf, 1000.0]
    """,
)
segment_softmax = _define(
    "softmax",
    """Each entry's share of its segment's `exp`, in the order of `data`. One left out gives 0.

    >>> ragged.ops.segment_softmax(jnp.array([9.0, 2.0, 9.0]), jnp.array([2, 0, 2])).tolist()
    [0.5, 1.0, 0.5]
    """,
)


def segment_reduce(
    op: Operation,
    identity: Any,
    data: Any,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    *,
    mode: _Mode = None,
) -> PyTree[PerRow]:
    """Combine each segment's entries, in the order of `data`. An empty one gives `identity`.

    `op` and `identity` are those of `Ragged.reduce`, and the rest those of `segment_sum`.

    >>> ragged.ops.segment_reduce(jnp.gcd, 0, jnp.array([12, 5, 18]), jnp.array([2, 0, 2]), 3)
    Array([5, 0, 6], dtype=int32)
    """
    require_function(op, "segment_reduce")
    checks = Checks()
    arguments, _ = _read(data, segment_ids, num_segments, indices_are_sorted, mode, checks)
    return checks.guard(_as_own_rows(*arguments).reduce(op, identity))
