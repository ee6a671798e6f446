"""Attention within each row."""

import functools
import math
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Shaped

from .. import _kernels as kernels
from .._core.alignment import aligned_values
from .._core.arguments import as_numbers, as_size
from .._core.base import INT32_MAX, Ragged, offsets_of, require_ragged
from .._core.checks import Checks
from .._core.fields import plain_values
from .._core.offsets import check_longest
from .._core.operation import operation
from .._kernels import Offsets

_OTHER_ROWS = (
    "k and v must have the same offsets, but {difference}.\n"
    "Compute both from one sequence. Only q may have lengths of its own."
)


def _check_shapes(q: Ragged, k: Ragged, v: Ragged) -> None:
    shapes = f"q has shape {q.shape}, k {k.shape} and v {v.shape}"
    if not q.ndim == k.ndim == v.ndim or q.ndim not in (3, 4):
        raise ValueError(
            f"q, k and v must all have the features (heads, depth), or all (depth,), but {shapes}."
            "\nTo split a vector into heads, use r.map(lambda x: x.reshape(heads, -1))."
        )
    if not len(q) == len(k) == len(v):
        raise ValueError(
            f"q, k and v need the same number of rows, but {shapes}.\n"
            "To repeat or choose rows, use take_rows."
        )
    if q.shape[-1] != k.shape[-1]:
        raise ValueError(
            f"q and k need the same depth, which is their last axis, but {shapes}.\n"
            "Project both to one depth. Only v may have a depth of its own."
        )
    heads, key_heads, value_heads = (math.prod(plain_values(r, "").shape[1:-1]) for r in (q, k, v))
    if not kernels.is_static(heads, key_heads):
        raise TypeError(
            f"The number of heads must be static, but {shapes}.\n"
            "Export one function for each number of heads."
        )
    if key_heads != value_heads or (heads % key_heads if key_heads else heads):
        raise ValueError(
            "k and v need the same number of heads, and it must divide that of q, but "
            f"{shapes}.\nThe features are (heads, depth), in that order."
        )


def _as_window(window: Any, causal: Any) -> tuple[int, int]:
    """How many keys a query sees to its left and right. `causal` is a window with 0 for right."""
    if not isinstance(causal, bool | np.bool_):
        raise TypeError(f"causal must be True or False, and static, but it is {causal!r}.")
    if window is None:
        window = INT32_MAX, INT32_MAX
    if not isinstance(window, tuple | list) or len(window) != 2:
        raise TypeError(
            f"window must be a pair (left, right), but it is {window!r}.\n"
            "For the query's own position and the n before it, pass window=(n, 0)."
        )
    if kernels.is_traced(*window) or any(n is None for n in window):
        raise TypeError(
            f"Each side of window must be a static integer, but it is {window!r}.\n"
            "To leave a side open, pass a number that no row reaches, such as 2**31."
        )
    left, right = (
        as_size(min(int(n), INT32_MAX) if isinstance(n, Integral) else n, "Each side of window")
        for n in window
    )
    return left, 0 if causal else right


def _as_scale(scale: Any, depth: Any) -> float | Array:
    """A Python float, unless it is traced or `jax.export` has made the depth symbolic."""
    if scale is None:
        return max(1, depth) ** -0.5 if kernels.is_static(depth) else jnp.asarray(depth) ** -0.5
    scale = as_numbers(scale, "scale")
    if scale.ndim or jnp.issubdtype(scale.dtype, jnp.complexfloating):
        raise ValueError(
            f"scale must be one real number, but it is {scale.dtype}{list(scale.shape)}.\n"
            "For a scale per head, multiply q by it."
        )
    return jnp.asarray(scale) if kernels.is_traced(scale) else float(np.asarray(scale))


@functools.partial(jax.jit, static_argnames=("window", "scale"))
def _attend(
    offsets: Offsets,
    key_offsets: Offsets,
    arrays: list[Array],
    factor: Shaped[Array, ""] | None,
    window: tuple[int, int],
    scale: float,
) -> Array:
    """The kernel needs a static `scale`. A traced one comes as `factor`, which multiplies `q`."""
    dtype = working = jnp.result_type(*arrays, 1.0)
    if factor is not None:
        working = kernels.wide_dtype(dtype)
    bounds = offsets, key_offsets, key_offsets
    q, k, v = (kernels.cast(b, x, working) for b, x in zip(bounds, arrays, strict=True))
    if factor is not None:
        q = kernels.masked(kernels.valid(offsets, len(q)), q) * factor.astype(working)
    if not (has_heads := q.ndim == 3):
        q, k, v = q[:, None], k[:, None], v[:, None]
    out = kernels.attention(offsets, key_offsets, q, k, v, window, scale).astype(dtype)
    return out if has_heads else out[:, 0]


@operation
def attention(
    q: Ragged,
    k: Ragged,
    v: Ragged,
    *,
    causal: bool = False,
    window: tuple[int | np.integer, int | np.integer] | None = None,
    scale: Any = None,
    max_length: int | None = None,
) -> Ragged:
    """Attention within each row: `softmax(scale * q[i] @ k[i].T) @ v[i]` for row `i`.

    Nothing is padded, and no plan is needed. The memory is linear in the number of elements.

    For `causal` and `window`, the last query of a row lines up with its last key. So in a row with
    `n` queries and `m` keys, query `j` stands at the key position `p = j + m - n`.

    Args:
        q: The queries, a `Ragged` with the features `(heads, depth)`, or `(depth,)` for one head.
        k: The keys, with the number of rows and the depth of `q`. The rows may have other lengths,
            as in cross-attention. There may be fewer heads, if their number divides that of `q`.
            Consecutive heads of `q` then share one head of `k`.
        v: The values, with the rows and the heads of `k`, and any depth.
        causal: Whether each query attends only to the keys up to and including `p`. It is static.
        window: A static pair `(left, right)`. Each query then attends only to the keys from
            `p - left` to `p + right`, both included.
        scale: The number that multiplies the scores, by default `depth ** -0.5`. It may be traced.
        max_length: An optional static limit on the number of keys per row. It is only checked, and
            does not change the work.

    Returns:
        A `Ragged` of floats with the rows and the heads of `q`, and the depth of `v`. An empty row
        of `q` stays empty. A query with no key to attend to, as when its row of `k` is empty, gives
        0.

    Raises:
        ValueError: If the shapes do not fit, if `k` and `v` have different rows, or if a row of `k`
            is longer than `max_length`.

    Example:
        >>> v = Ragged.from_rows([[[2.0], [4.0]], [], [[7.0]]])
        >>> q = k = 0 * v  # The scores are equal, so each result is a mean.
        >>> ragged.attention(q, k, v).to_list()
        [[[3.0], [3.0]], [], [[7.0]]]
        >>> ragged.attention(q, k, v, causal=True).to_list()
        [[[2.0], [3.0]], [], [[7.0]]]
    """
    for name, r in dict(q=q, k=k, v=v).items():
        dtype = plain_values(require_ragged(r, name), f"attention's {name}").dtype
        if kernels.is_key(dtype) or jnp.issubdtype(dtype, jnp.complexfloating):
            raise TypeError(f"attention takes real numbers, but {name} has dtype {dtype}.")
    _check_shapes(q, k, v)
    checks, queries = Checks(), plain_values(q, "q")
    window, scale = _as_window(window, causal), _as_scale(scale, queries.shape[-1])
    arrays = [queries, plain_values(k, "k"), aligned_values(k, v, checks, _OTHER_ROWS)]
    if max_length is not None:
        check_longest(offsets_of(k), as_size(max_length, "max_length"), checks)
    factor, scale = (None, scale) if isinstance(scale, float) else (scale, 1.0)
    return checks.guard_rows(q, _attend(q.offsets, k.offsets, arrays, factor, window, scale))
