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
    """Add up the entries that have the same segment id, as accurately as `jnp.sum` does.

    Args:
        data: An array with one entry per id along its first axis, or a record of such arrays.
        segment_ids: The integer id of each entry's segment, in any order. An entry whose id is
            outside `[0, num_segments)` is left out.
        num_segments: The static number of segments. It defaults to one more than the largest id,
            and is required if the ids are traced.
        indices_are_sorted: A static promise that traced ids are sorted, which saves time. It is
            checked at run time. Concrete ids need no promise.
        unique_indices: Accepted for compatibility with `jax.ops`, and ignored.
        bucket_size: Accepted for compatibility with `jax.ops`, and ignored. The result is accurate
            without it.
        mode: Static. With `"clip"`, an entry whose id is out of range goes to the nearest segment,
            and is not left out.
        out_sharding: The sharding of the result, on a mesh with explicit axes.

    Returns:
        An array of shape `[num_segments, *features]` with the dtype that `jnp.sum` gives, or a
        record of such arrays. An empty segment gives 0.

    Example:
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
    """Multiply the entries that have the same segment id. This is differentiable even at zeros.

    Args:
        data: An array with one entry per id along its first axis, or a record of such arrays.
        segment_ids: The integer id of each entry's segment, in any order. An entry whose id is
            outside `[0, num_segments)` is left out.
        num_segments: The static number of segments. It defaults to one more than the largest id,
            and is required if the ids are traced.
        indices_are_sorted: A static promise that traced ids are sorted, which saves time. It is
            checked at run time. Concrete ids need no promise.
        unique_indices: Accepted for compatibility with `jax.ops`, and ignored.
        bucket_size: Accepted for compatibility with `jax.ops`, and ignored. The result is accurate
            without it.
        mode: Static. With `"clip"`, an entry whose id is out of range goes to the nearest segment,
            and is not left out.
        out_sharding: The sharding of the result, on a mesh with explicit axes.

    Returns:
        An array of shape `[num_segments, *features]` with the dtype that `jnp.prod` gives, or a
        record of such arrays. An empty segment gives 1.

    Example:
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
    """Find the largest of the entries that have the same segment id. Ties share the gradient.

    Args:
        data: An array with one entry per id along its first axis, or a record of such arrays.
        segment_ids: The integer id of each entry's segment, in any order. An entry whose id is
            outside `[0, num_segments)` is left out.
        num_segments: The static number of segments. It defaults to one more than the largest id,
            and is required if the ids are traced.
        indices_are_sorted: A static promise that traced ids are sorted, which saves time. It is
            checked at run time. Concrete ids need no promise.
        unique_indices: Accepted for compatibility with `jax.ops`, and ignored.
        bucket_size: Accepted for compatibility with `jax.ops`, and ignored. The result is accurate
            without it.
        mode: Static. With `"clip"`, an entry whose id is out of range goes to the nearest segment,
            and is not left out.
        out_sharding: The sharding of the result, on a mesh with explicit axes.

    Returns:
        An array of shape `[num_segments, *features]` with the dtype of `data`, or a record of such
        arrays. An empty segment gives -inf, or the lowest value of an integer dtype.

    Example:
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
    """Find the smallest of the entries that have the same segment id. Ties share the gradient.

    Args:
        data: An array with one entry per id along its first axis, or a record of such arrays.
        segment_ids: The integer id of each entry's segment, in any order. An entry whose id is
            outside `[0, num_segments)` is left out.
        num_segments: The static number of segments. It defaults to one more than the largest id,
            and is required if the ids are traced.
        indices_are_sorted: A static promise that traced ids are sorted, which saves time. It is
            checked at run time. Concrete ids need no promise.
        unique_indices: Accepted for compatibility with `jax.ops`, and ignored.
        bucket_size: Accepted for compatibility with `jax.ops`, and ignored. The result is accurate
            without it.
        mode: Static. With `"clip"`, an entry whose id is out of range goes to the nearest segment,
            and is not left out.
        out_sharding: The sharding of the result, on a mesh with explicit axes.

    Returns:
        An array of shape `[num_segments, *features]` with the dtype of `data`, or a record of such
        arrays. An empty segment gives +inf, or the highest value of an integer dtype.

    Example:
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
    """Average the entries that have the same segment id.

    Args:
        data: An array with one entry per id along its first axis, or a record of such arrays.
        segment_ids: The integer id of each entry's segment, in any order. An entry whose id is
            outside `[0, num_segments)` is left out.
        num_segments: The static number of segments. It defaults to one more than the largest id,
            and is required if the ids are traced.
        indices_are_sorted: A static promise that traced ids are sorted, which saves time. It is
            checked at run time. Concrete ids need no promise.
        unique_indices: Accepted for compatibility with `jax.ops`, and ignored.
        bucket_size: Accepted for compatibility with `jax.ops`, and ignored. The result is accurate
            without it.
        mode: Static. With `"clip"`, an entry whose id is out of range goes to the nearest segment,
            and is not left out.
        out_sharding: The sharding of the result, on a mesh with explicit axes.

    Returns:
        An array of shape `[num_segments, *features]` with the dtype that `jnp.mean` gives, or a
        record of such arrays. An empty segment gives NaN, with a gradient of 0.

    Example:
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
    """Compute `log(sum(exp(x)))` over the entries with the same segment id, without overflow.

    Args:
        data: An array with one entry per id along its first axis, or a record of such arrays.
        segment_ids: The integer id of each entry's segment, in any order. An entry whose id is
            outside `[0, num_segments)` is left out.
        num_segments: The static number of segments. It defaults to one more than the largest id,
            and is required if the ids are traced.
        indices_are_sorted: A static promise that traced ids are sorted, which saves time. It is
            checked at run time. Concrete ids need no promise.
        unique_indices: Accepted for compatibility with `jax.ops`, and ignored.
        bucket_size: Accepted for compatibility with `jax.ops`, and ignored. The result is accurate
            without it.
        mode: Static. With `"clip"`, an entry whose id is out of range goes to the nearest segment,
            and is not left out.
        out_sharding: The sharding of the result, on a mesh with explicit axes.

    Returns:
        An array of shape `[num_segments, *features]`, or a record of such arrays. Floats keep their
        dtype, and integers become floats. An empty segment gives -inf, as does one of only -inf.

    Example:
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
    """Compute `exp(x) / sum(exp(x))`, where the sum is over the entries with the same segment id.

    Args:
        data: An array with one entry per id along its first axis, or a record of such arrays.
        segment_ids: The integer id of each entry's segment, in any order. An entry whose id is
            outside `[0, num_segments)` is left out.
        num_segments: The static number of segments. It defaults to one more than the largest id,
            and is required if the ids are traced.
        indices_are_sorted: A static promise that traced ids are sorted, which saves time. It is
            checked at run time. Concrete ids need no promise.
        unique_indices: Accepted for compatibility with `jax.ops`, and ignored.
        bucket_size: Accepted for compatibility with `jax.ops`, and ignored. The result is accurate
            without it.
        mode: Static. With `"clip"`, an entry whose id is out of range goes to the nearest segment,
            and is not left out.
        out_sharding: The sharding of the result, on a mesh with explicit axes.

    Returns:
        An array with the shape and the order of `data`, or a record of such arrays. Floats keep
        their dtype, and integers become floats. An entry that is left out gives 0. An empty segment
        has no entries, so it does not show in the result.

    Example:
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
    """Combine the entries that have the same segment id, with any associative operation.

    Args:
        op: An associative function that combines two entries, arrays or records, into one of the
            same shape and dtype. It need not commute, because entries are combined in the order of
            `data`. It may close over parameters.
        identity: The result for an empty segment. It is never passed to `op`. For a record, pass
            one value, or a record with one per field.
        data: An array with one entry per id along its first axis, or a record of such arrays.
        segment_ids: The integer id of each entry's segment, in any order. An entry whose id is
            outside `[0, num_segments)` is left out.
        num_segments: The static number of segments. It defaults to one more than the largest id,
            and is required if the ids are traced.
        indices_are_sorted: A static promise that traced ids are sorted, which saves time. It is
            checked at run time. Concrete ids need no promise.
        mode: Static. With `"clip"`, an entry whose id is out of range goes to the nearest segment,
            and is not left out.

    Returns:
        An array of shape `[num_segments, *features]` with the dtype of `data`, or a record of such
        arrays. An empty segment gives `identity`.

    Example:
        >>> ragged.ops.segment_reduce(jnp.gcd, 0, jnp.array([12, 5, 18]), jnp.array([2, 0, 2]), 3)
        Array([5, 0, 6], dtype=int32)
    """
    require_function(op, "segment_reduce")
    checks = Checks()
    rows = as_segments(data, segment_ids, num_segments, indices_are_sorted, mode, checks)
    return checks.guard(rows.reduce(op, identity))
