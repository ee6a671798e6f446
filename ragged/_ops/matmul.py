"""Matrix products: with one matrix for all rows, with one per row, and of two `Ragged`s."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Shaped

from .. import _kernels as kernels
from .._core.alignment import aligned_values
from .._core.arguments import as_array
from .._core.base import Ragged, is_ragged, offsets_of, require_ragged, same_rows
from .._core.checks import Checks
from .._core.descend import on_joined_rows
from .._core.fields import plain_values
from .._core.levels import is_nested
from .._core.operation import operation
from .._kernels import Offsets, Slots

# A shared matrix of up to this many entries uses our kernel. XLA's product needs the padding
# masked first, which for so small a matrix costs as much as the product itself.
_MAX_KERNEL_MATRIX_SIZE = 1024


def _working_dtype(dtype: Any) -> Any:
    return jnp.dtype("int32") if dtype == jnp.bool_ else kernels.wide_dtype(dtype)


@jax.jit
def _by_own_matrix(
    offsets: Offsets, x: Shaped[Array, "capacity d"], matrices: Shaped[Array, "rows d f"]
) -> Shaped[Array, "capacity f"]:
    dtype = jnp.result_type(x, matrices)
    x = kernels.cast(offsets, x, _working_dtype(dtype))
    return kernels.matmul(offsets, x, matrices.astype(x.dtype), transposed=False).astype(dtype)


def _suits_kernel(x: Slots, matrix: Array) -> bool:
    """False for large matrices, where XLA is as quick, and for types that only XLA preserves.

    Those are weak types and explicit shardings.
    """
    types = jax.typeof(x), jax.typeof(matrix)
    if all(t.weak_type for t in types) or any(any(t.sharding.spec) for t in types):
        return False
    return x.ndim == 2 and kernels.is_static(matrix.size) and matrix.size <= _MAX_KERNEL_MATRIX_SIZE


@jax.jit
def _by_shared_matrix(offsets: Offsets, x: Slots, matrix: Array) -> Shaped[Array, "capacity ..."]:
    if _suits_kernel(x, matrix):
        one_row, matrices = jnp.stack([offsets[0], offsets[-1]]), kernels.expand(matrix, 2)[None]
        return _by_own_matrix(one_row, x, matrices).reshape(len(x), *matrix.shape[1:])
    real = kernels.valid(offsets, len(x))
    return kernels.masked(real, jnp.tensordot(kernels.masked(real, x), matrix, axes=1))


@operation
def matmul(self: Ragged, matrix: Any) -> Ragged:
    """`r @ matrix`: multiply each element by a vector, a matrix, or its own row's matrix.

    The product runs over the last feature axis, whose size is called `d` below. A record is
    refused.

    Args:
        matrix: An array. All rows share a vector of shape `[d]` or a matrix of shape `[d, f]`. With
            the shape `[num_rows, d, f]`, each row has its own matrix, which is not copied for each
            element. The elements must then have exactly one feature axis.

    Returns:
        A `Ragged` with the same rows, in the dtype that JAX promotes the operands to. Its last
        feature axis has size `f`, or is removed if `matrix` is a vector. An empty row stays empty.

    Example:
        >>> r = Ragged.from_rows([[[1, 2], [3, 4]], [], [[5, 6]]])
        >>> (r @ jnp.array([1, 10])).to_list()
        [[21, 43], [], [65]]
        >>> matrices = jnp.array([[[1], [0]], [[0], [0]], [[0], [10]]])
        >>> (r @ matrices).to_list()
        [[[1], [3]], [], [[60]]]
    """
    if is_nested(self):
        return on_joined_rows(self, lambda rows: matmul(rows, matrix))
    x, offsets = plain_values(self, "@"), offsets_of(self)
    if is_ragged(matrix):
        raise ValueError(
            f"r @ matrix takes an array on the right, but got a Ragged of shape {matrix.shape}.\n"
            "For one matrix per element, use r.map(jnp.matmul, matrices). For each row's sum of "
            "outer products, use ragged.outer_sum(a, b)."
        )
    matrix = as_array(matrix, "matrix")
    shapes = f"the shapes are {self.shape} and {matrix.shape}"
    if matrix.ndim == 3:
        if x.ndim != 2 or matrix.shape[:2] != (len(self), x.shape[1]):
            raise ValueError(
                "With one matrix per row, r @ matrices needs the shapes (num_rows, None, d) and "
                f"(num_rows, d, f), but {shapes}.\nIf the matrices are (num_rows, f, d), pass "
                "matrices.mT. For other shapes, use r.map(jnp.matmul, matrices)."
            )
        return same_rows(self, _by_own_matrix(offsets, x, matrix))
    if x.ndim == 1 or matrix.ndim not in (1, 2) or matrix.shape[0] != x.shape[-1]:
        raise ValueError(
            "r @ matrix contracts the last feature axis of r with the first axis of a matrix or "
            f"vector, but {shapes}.\nFor one matrix per row, pass the shape (num_rows, d, f). For "
            "one vector per row, use r.map(jnp.matmul, vectors)."
        )
    return same_rows(self, _by_shared_matrix(offsets, x, matrix))


@jax.jit
def _outer_sum(
    offsets: Offsets, a: Shaped[Array, "capacity d"], b: Shaped[Array, "capacity f"]
) -> Shaped[Array, "rows d f"]:
    dtype = jnp.result_type(a, b)
    a, b = (kernels.cast(offsets, x, _working_dtype(dtype)) for x in (a, b))
    return kernels.outer_sum(offsets, a, b).astype(dtype)


@operation
def outer_sum(a: Ragged, b: Ragged) -> Shaped[Array, "rows d f"]:
    """Sum the outer products of the elements in each row: `a[i].T @ b[i]` for row `i`.

    Use it for covariances and normal equations. It never holds one matrix per element in memory.

    Args:
        a: A `Ragged` of vectors, with the shape `(num_rows, None, d)`.
        b: A `Ragged` of vectors in the same rows as `a`, with the shape `(num_rows, None, f)`.

    Returns:
        An array of shape `[num_rows, d, f]`, in the dtype that JAX promotes `a` and `b` to. An
        empty row gives zeros.

    Raises:
        ValueError: If `a` and `b` have different rows, or do not each have exactly one feature
            axis.

    Example:
        >>> a = Ragged.from_rows([[[1, 2], [3, 4]], [], [[5, 6]]])
        >>> ragged.outer_sum(a, a).tolist()
        [[[10, 14], [14, 20]], [[0, 0], [0, 0]], [[25, 30], [30, 36]]]
    """
    for name, r in dict(a=a, b=b).items():
        if plain_values(require_ragged(r, name), "outer_sum").ndim != 2:
            raise ValueError(
                f"outer_sum needs exactly one feature axis, but {name} has shape {r.shape}.\n"
                f"Add one with {name}[..., None], or join several with {name}.map(jnp.ravel)."
            )
    checks = Checks()
    x, y = plain_values(a, "outer_sum"), aligned_values(a, b, checks)
    return checks.guard(_outer_sum(offsets_of(a), x, y))
