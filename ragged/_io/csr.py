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
    """Read the stored entries of a sparse matrix, row by row.

    Args:
        matrix: A SciPy sparse matrix in any format, or a `BCSR`, `CSR` or `BCOO` matrix from
            `jax.experimental.sparse`. JAX's may be traced.
        capacity: The static number of slots. It defaults to the number of stored entries.

    Returns:
        A record with one row per row of the matrix, and two fields. `column` is int32, and `value`
        has the matrix's dtype, in 32 bits unless `jax_enable_x64` is set. A row with no stored
        entry is empty.

    Raises:
        TypeError: If the matrix is dense. Use `Ragged.from_padded` with a mask.
        ValueError: If the entries do not fit in `capacity`.

    Example:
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
    """Convert a record of `column` and `value` to a SciPy sparse matrix.

    The record must have only those two fields, one ragged axis and no features. The entries keep
    their order. If two in a row have the same column, SciPy treats them as their sum.

    Args:
        num_columns: The width of the matrix.

    Returns:
        A `scipy.sparse.csr_array` of shape `(num_rows, num_columns)`, with the dtype of `value`.
        An empty row gives a row of zeros.

    Raises:
        IndexError: If a column is outside `[0, num_columns)`.
        TypeError: If the data is traced, is not such a record, or has a dtype that SciPy lacks.
        ModuleNotFoundError: If `scipy` is not installed.

    Example:
        >>> r = Ragged.from_lengths({"column": [2, 0], "value": [7, 8]}, [2, 0])
        >>> r.to_csr(3).toarray().tolist()
        [[8, 0, 7], [0, 0, 0]]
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
