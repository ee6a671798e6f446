"""Matrix products: with one matrix for all rows, with one per row, and of two `Ragged`s."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Shaped

from .. import _kernels as kernels
from .._core import layout
from .._core.arguments import as_array
from .._core.base import Ragged, is_ragged, offsets_of, require_ragged, same_rows
from .._core.checks import Checks
from .._core.descend import on_joined_rows
from .._core.fields import plain_values
from .._core.levels import is_nested
from .._core.operation import operation
from .._kernels import Offsets, Slots

# Up to this many entries in a shared matrix, masking the padding would cost as much as the product.
_SMALL = 1024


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
    """XLA's own product is as quick for a large matrix, and keeps weak types and shardings."""
    types = jax.typeof(x), jax.typeof(matrix)
    if all(t.weak_type for t in types) or any(any(t.sharding.spec) for t in types):
        return False
    return x.ndim == 2 and kernels.is_static(matrix.size) and matrix.size <= _SMALL


@jax.jit
def _by_shared_matrix(offsets: Offsets, x: Slots, matrix: Array) -> Shaped[Array, "capacity ..."]:
    if _suits_kernel(x, matrix):
        one_row, matrices = jnp.stack([offsets[0], offsets[-1]]), kernels.expand(matrix, 2)[None]
        return _by_own_matrix(one_row, x, matrices).reshape(len(x), *matrix.shape[1:])
    real = kernels.valid(offsets, len(x))
    return kernels.masked(real, jnp.tensordot(kernels.masked(real, x), matrix, axes=1))


@operation
def matmul(self: Ragged, matrix: Any) -> Ragged:
    """Contracts the last feature axis with a vector, a matrix, or one matrix per row.

    With `matrix` of shape `[num_rows, d, f]`, the elements must be vectors of size `d`. Each is
    multiplied by the matrix of its own row, which is never copied for it.

    >>> r = Ragged.from_rows([[[1, 2], [3, 4]], [[5, 6]]])
    >>> (r @ jnp.array([[[1], [0]], [[0], [10]]])).to_list()
    [[[1], [3]], [[60]]]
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
    """Each row's sum of the outer products of its elements: `a[i].T @ b[i]` for each row `i`.

    This gives covariances and normal equations. It never holds one matrix per element.

    Args:
        a: Vectors of size `d`, so of shape `(num_rows, None, d)`.
        b: Vectors of size `f`, in the same rows as `a`.

    Returns:
        An array of shape `[num_rows, d, f]`. An empty row gives zeros.

    >>> a = Ragged.from_rows([[[1, 2], [3, 4]], [[5, 6]]])
    >>> ragged.outer_sum(a, a).tolist()
    [[[10, 14], [14, 20]], [[25, 30], [30, 36]]]
    """
    for name, r in dict(a=a, b=b).items():
        if plain_values(require_ragged(r, name), "outer_sum").ndim != 2:
            raise ValueError(
                f"outer_sum needs exactly one feature axis, but {name} has shape {r.shape}.\n"
                f"Add one with {name}[..., None], or join several with {name}.map(jnp.ravel)."
            )
    checks = Checks()
    x, y = plain_values(a, "outer_sum"), layout.aligned_values(a, b, checks)
    return checks.guard(_outer_sum(offsets_of(a), x, y))
