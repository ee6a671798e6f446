"""Reductions over segment ids, with the arguments of `jax.ops`."""

from typing import Any

from .._core.base import ArrayOrRecord
from .._core.checks import Checks
from .._core.operation import operation
from .._core.user_function import require_function
from .._ops.associative import Operation
from .grouping import Ids, Mode, as_segments, by_segment


@operation
def segment_sum(
    data: Any,
    segment_ids: Ids,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Mode = None,
    out_sharding: Any = None,
) -> ArrayOrRecord:
    """The sum of each segment, with the accuracy and dtype of `jnp.sum`. An empty one gives 0.

    Args:
        data: An array, or a record of arrays, with one entry for each id along its first axis.
        segment_ids: In any order. An entry whose id is outside `[0, num_segments)` is left out.
        num_segments: Static. With concrete ids it defaults to one more than the largest.
        indices_are_sorted: Static. A promise about traced ids, which is checked, and saves time.
        unique_indices: Has no effect.
        bucket_size: Has no effect. The result is accurate without it.
        mode: Static. `"clip"` moves an id that is out of range to the nearest segment.
        out_sharding: The sharding of the result, on a mesh with explicit axes.

    >>> ragged.ops.segment_sum(jnp.array([1, 2, 3, 50]), jnp.array([2, 0, 2, -1])).tolist()
    [2, 0, 4]
    """
    return by_segment(
        "sum", data, segment_ids, num_segments, indices_are_sorted, mode, out_sharding
    )


@operation
def segment_prod(
    data: Any,
    segment_ids: Ids,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Mode = None,
    out_sharding: Any = None,
) -> ArrayOrRecord:
    """The product of each segment, differentiable at zeros. An empty one gives 1.

    Args:
        data: An array, or a record of arrays, with one entry for each id along its first axis.
        segment_ids: In any order. An entry whose id is outside `[0, num_segments)` is left out.
        num_segments: Static. With concrete ids it defaults to one more than the largest.
        indices_are_sorted: Static. A promise about traced ids, which is checked, and saves time.
        unique_indices: Has no effect.
        bucket_size: Has no effect. The result is accurate without it.
        mode: Static. `"clip"` moves an id that is out of range to the nearest segment.
        out_sharding: The sharding of the result, on a mesh with explicit axes.

    >>> ragged.ops.segment_prod(jnp.array([4, 2, 3]), jnp.array([2, 0, 2])).tolist()
    [2, 1, 12]
    """
    return by_segment(
        "prod", data, segment_ids, num_segments, indices_are_sorted, mode, out_sharding
    )


@operation
def segment_max(
    data: Any,
    segment_ids: Ids,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Mode = None,
    out_sharding: Any = None,
) -> ArrayOrRecord:
    """The largest of each segment. An empty one gives -inf, or the dtype's lowest integer.

    Args:
        data: An array, or a record of arrays, with one entry for each id along its first axis.
        segment_ids: In any order. An entry whose id is outside `[0, num_segments)` is left out.
        num_segments: Static. With concrete ids it defaults to one more than the largest.
        indices_are_sorted: Static. A promise about traced ids, which is checked, and saves time.
        unique_indices: Has no effect.
        bucket_size: Has no effect. The result is accurate without it.
        mode: Static. `"clip"` moves an id that is out of range to the nearest segment.
        out_sharding: The sharding of the result, on a mesh with explicit axes.

    >>> ragged.ops.segment_max(jnp.array([4.0, 2.0, 3.0]), jnp.array([2, 0, 2])).tolist()
    [2.0, -inf, 4.0]
    """
    return by_segment(
        "max", data, segment_ids, num_segments, indices_are_sorted, mode, out_sharding
    )


@operation
def segment_min(
    data: Any,
    segment_ids: Ids,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Mode = None,
    out_sharding: Any = None,
) -> ArrayOrRecord:
    """The smallest of each segment. An empty one gives +inf, or the dtype's highest integer.

    Args:
        data: An array, or a record of arrays, with one entry for each id along its first axis.
        segment_ids: In any order. An entry whose id is outside `[0, num_segments)` is left out.
        num_segments: Static. With concrete ids it defaults to one more than the largest.
        indices_are_sorted: Static. A promise about traced ids, which is checked, and saves time.
        unique_indices: Has no effect.
        bucket_size: Has no effect. The result is accurate without it.
        mode: Static. `"clip"` moves an id that is out of range to the nearest segment.
        out_sharding: The sharding of the result, on a mesh with explicit axes.

    >>> ragged.ops.segment_min(jnp.array([4.0, 2.0, 3.0]), jnp.array([2, 0, 2])).tolist()
    [2.0, inf, 3.0]
    """
    return by_segment(
        "min", data, segment_ids, num_segments, indices_are_sorted, mode, out_sharding
    )


@operation
def segment_mean(
    data: Any,
    segment_ids: Ids,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Mode = None,
    out_sharding: Any = None,
) -> ArrayOrRecord:
    """The mean of each segment. An empty one gives NaN, with gradient 0.

    Args:
        data: An array, or a record of arrays, with one entry for each id along its first axis.
        segment_ids: In any order. An entry whose id is outside `[0, num_segments)` is left out.
        num_segments: Static. With concrete ids it defaults to one more than the largest.
        indices_are_sorted: Static. A promise about traced ids, which is checked, and saves time.
        unique_indices: Has no effect.
        bucket_size: Has no effect. The result is accurate without it.
        mode: Static. `"clip"` moves an id that is out of range to the nearest segment.
        out_sharding: The sharding of the result, on a mesh with explicit axes.

    >>> ragged.ops.segment_mean(jnp.array([4, 2, 3]), jnp.array([2, 0, 2])).tolist()
    [2.0, nan, 3.5]
    """
    return by_segment(
        "mean", data, segment_ids, num_segments, indices_are_sorted, mode, out_sharding
    )


@operation
def segment_logsumexp(
    data: Any,
    segment_ids: Ids,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Mode = None,
    out_sharding: Any = None,
) -> ArrayOrRecord:
    """`log(sum(exp(segment)))` without overflow. An empty segment, or one of -inf, gives -inf.

    Args:
        data: An array, or a record of arrays, with one entry for each id along its first axis.
        segment_ids: In any order. An entry whose id is outside `[0, num_segments)` is left out.
        num_segments: Static. With concrete ids it defaults to one more than the largest.
        indices_are_sorted: Static. A promise about traced ids, which is checked, and saves time.
        unique_indices: Has no effect.
        bucket_size: Has no effect. The result is accurate without it.
        mode: Static. `"clip"` moves an id that is out of range to the nearest segment.
        out_sharding: The sharding of the result, on a mesh with explicit axes.

    >>> ragged.ops.segment_logsumexp(jnp.array([1000.0, 0.0]), jnp.array([1, 1])).tolist()
    [-inf, 1000.0]
    """
    return by_segment(
        "logsumexp", data, segment_ids, num_segments, indices_are_sorted, mode, out_sharding
    )


@operation
def segment_softmax(
    data: Any,
    segment_ids: Ids,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Mode = None,
    out_sharding: Any = None,
) -> ArrayOrRecord:
    """Each entry's share of its segment's `exp`, in the order of `data`. One left out gives 0.

    Args:
        data: An array, or a record of arrays, with one entry for each id along its first axis.
        segment_ids: In any order. An entry whose id is outside `[0, num_segments)` is left out.
        num_segments: Static. With concrete ids it defaults to one more than the largest.
        indices_are_sorted: Static. A promise about traced ids, which is checked, and saves time.
        unique_indices: Has no effect.
        bucket_size: Has no effect. The result is accurate without it.
        mode: Static. `"clip"` moves an id that is out of range to the nearest segment.
        out_sharding: The sharding of the result, on a mesh with explicit axes.

    >>> ragged.ops.segment_softmax(jnp.array([9.0, 2.0, 9.0]), jnp.array([2, 0, 2])).tolist()
    [0.5, 1.0, 0.5]
    """
    return by_segment(
        "softmax", data, segment_ids, num_segments, indices_are_sorted, mode, out_sharding
    )


@operation
def segment_reduce(
    op: Operation,
    identity: Any,
    data: Any,
    segment_ids: Ids,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    *,
    mode: Mode = None,
) -> ArrayOrRecord:
    """Combine each segment's entries, in the order of `data`. An empty one gives `identity`.

    `op` and `identity` are those of `Ragged.reduce`, and the rest those of `segment_sum`.

    >>> ragged.ops.segment_reduce(jnp.gcd, 0, jnp.array([12, 5, 18]), jnp.array([2, 0, 2]), 3)
    Array([5, 0, 6], dtype=int32)
    """
    require_function(op, "segment_reduce")
    checks = Checks()
    rows = as_segments(data, segment_ids, num_segments, indices_are_sorted, mode, checks)
    return checks.guard(rows.reduce(op, identity))
