"""To and from compressed sparse rows, as a record of `column` and `value`."""

import sys
from typing import Any

import jax
import numpy as np

from .._core.arguments import as_integers, as_size
from .._core.base import Ragged, is_record
from .._core.checks import numpy_if_concrete
from .._core.construct import from_offsets, from_row_ids, with_capacity, with_values
from .._core.fields import values_of
from .._core.records import named_fields
from .._ops import select
from .columns import require, to_host


def _from_jax(cls: type[Ragged], sparse: Any, matrix: Any, capacity: int | None) -> Ragged:
    if getattr(matrix, "n_batch", 0) or getattr(matrix, "n_sparse", 2) != 2:
        raise ValueError(
            f"from_csr needs one matrix with two sparse axes, but got {matrix!r}.\n"
            "For a batch of matrices, use jax.vmap."
        )
    if not isinstance(matrix, sparse.BCOO | sparse.BCSR | sparse.CSR):
        raise TypeError(
            f"from_csr takes JAX's BCSR, CSR and BCOO, but got {type(matrix).__name__}.\n"
            "Convert it to one of them first."
        )
    # As in JAX, a negative index wraps, and an entry out of range is padding.
    xp, indices = numpy_if_concrete(as_integers(matrix.indices, "matrix.indices"))
    height, width = matrix.shape[:2]

    def wrapped(x: Any, size: int) -> Any:
        return xp.where(x < 0, x + size, x)

    columns = wrapped(indices[:, 1] if indices.ndim == 2 else indices, width)
    values, inside = {"column": columns, "value": matrix.data}, (columns >= 0) & (columns < width)
    if indices.ndim == 2:
        r = from_row_ids(cls, values, xp.where(inside, wrapped(indices[:, 0], height), -1), height)
    else:
        r = from_offsets(cls, values, matrix.indptr, capacity=len(columns))
        if xp is not np or not inside.all():
            r = select.filter(r, with_values(r, inside))
    return r if capacity is None else with_capacity(r, capacity)


def from_csr(cls: type[Ragged], matrix: Any, *, capacity: int | None = None) -> Ragged:
    """The stored entries of each row of a sparse matrix, as a record of `column` and `value`.

    The matrix is SciPy's, in any format, or JAX's, which may be traced. `capacity` is static,
    and defaults to the number of stored entries.

    >>> import scipy.sparse
    >>> Ragged.from_csr(scipy.sparse.csr_array([[0, 7, 8], [0, 0, 0]]))
    Ragged(column=[[1, 2], []], value=[[7, 8], []], capacity=2)
    """
    sparse = sys.modules.get("jax.experimental.sparse")
    if sparse and isinstance(matrix, sparse.JAXSparse):
        return _from_jax(cls, sparse, matrix, capacity)
    if not require("scipy.sparse", "scipy", "from_csr").issparse(matrix):
        raise TypeError(
            f"from_csr needs a sparse matrix of SciPy or JAX, but got {type(matrix).__name__}.\n"
            "For a dense one, use Ragged.from_padded with a mask."
        )
    if matrix.ndim != 2:
        raise ValueError(f"from_csr needs a matrix, but the shape is {matrix.shape}. Reshape it.")
    matrix = matrix.tocsr()
    total = as_size(matrix.indptr[-1], "The number of stored entries")
    values = {
        "column": as_integers(matrix.indices[:total], "matrix.indices"),
        "value": matrix.data[:total],
    }
    return from_offsets(cls, values, matrix.indptr, capacity=capacity)


def to_csr(self: Ragged, num_columns: int) -> Any:
    """A `scipy.sparse.csr_array` from a record of `column` and `value`. Host only.

    The entries keep their order. SciPy adds those that share a column.

    >>> r = Ragged.from_rows([{"column": [2, 0], "value": [7, 8]}])
    >>> r.to_csr(3).toarray().tolist()
    [[8, 0, 7]]
    """
    sparse = require("scipy.sparse", "scipy", "to_csr")
    host = to_host(self, "to_csr", "biufc")
    values, offsets = values_of(host), host.offsets
    num_columns = as_size(num_columns, "num_columns")
    fields = named_fields(values) if is_record(values) else {}
    if set(fields) != {"column", "value"} or any(np.ndim(x) != 1 for x in fields.values()):
        raise TypeError(
            "to_csr needs a record of 'column' and 'value' alone, with no feature axes, but the "
            f"feature shapes are {jax.tree.map(lambda x: x.shape[1:], values)}.\n"
            "Make one with ragged.zip(column=..., value=...)."
        )
    columns, data = as_integers(fields["column"], "The field 'column'"), fields["value"]
    if data.dtype == np.float16:
        raise TypeError("SciPy's sparse arrays have no dtype float16. Convert 'value' to float32.")
    outside = np.flatnonzero((columns < 0) | (columns >= num_columns))
    if outside.size:
        row = np.searchsorted(offsets, outside[0], side="right") - 1
        raise IndexError(
            f"Row {row} has column {columns[outside[0]]}, but num_columns is {num_columns}.\n"
            "Columns must lie in [0, num_columns)."
        )
    shape = len(offsets) - 1, num_columns
    return sparse.csr_array((data, columns, offsets), shape=shape, copy=True)
