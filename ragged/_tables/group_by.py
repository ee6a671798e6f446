"""Finding the lines of a table that share each key."""

from collections.abc import Sized
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int32, Shaped

from .. import _kernels as kernels
from .._core import dtypes
from .._core.arguments import as_integers, as_numbers, as_size
from .._core.base import build, is_ragged
from .._core.checks import Checks
from .._core.fields import gather
from .._core.host_data import (
    columns_of_frame,
    has_axes,
    is_frame,
    library_of,
    refuse_struct,
    to_numpy,
)
from .._core.offsets import to_offsets
from .._core.operation import operation
from .._core.table_indices import outside_range
from .._core.transfer import on_device
from .._kernels import AnyArray, Indices, Offsets, is_traced
from .._ragged import Ragged
from .columns import as_column, ranks_of, values_at
from .host_sort import (
    Integers,
    dense_ranks,
    group_offsets,
    range_bits,
    ranks_of_repeats,
    stable_order,
)


def _read_column(x: Any, name: str) -> Any:
    if is_ragged(x):
        raise TypeError(
            f"{name} is a Ragged, but group_by takes the columns of a flat table.\n"
            "To group all of its elements, pass r.flatten()."
        )
    if isinstance(x, list) and x and has_axes(x[0]):
        raise TypeError(
            f"{name} is a list of columns, but a list stands for one column.\n"
            "For several columns, pass a tuple, as in tuple(columns)."
        )
    refuse_struct(x, name)
    column = as_numbers(x, name) if _is_of_jax(x) else as_column(x)
    # An array of Arrow has a length but no shape.
    is_arrow = library_of(column) == "pyarrow" and isinstance(column, Sized)
    shape = (len(column),) if is_arrow else getattr(column, "shape", ())
    if len(shape) != 1:
        raise ValueError(
            f"{name} must be a column with one axis, but it has type {type(x).__name__} and shape "
            f"{shape}.\nPass the column itself, as in df['a'] or x.ravel(), or several in a tuple, "
            "as in (df['a'], df['b']). A tuple always stands for several columns."
        )
    return column


def _is_of_jax(x: Any) -> bool:
    if isinstance(x, list):
        return any(issubclass(kind, jax.core.Tracer) for kind in set(map(type, x)))
    return isinstance(x, jax.Array)


def _read(x: Any, name: str) -> dict[str, Any]:
    """The columns of an argument, by the names that errors give them."""
    if is_frame(x):
        named = {f"{name}[{key!r}]": column for key, column in columns_of_frame(x, name).items()}
    elif isinstance(x, tuple):
        named = {f"{name}[{i}]": column for i, column in enumerate(x)}
    else:
        named = {name: x}
    return {name: _read_column(column, name) for name, column in named.items()}


def _check_lengths(columns: dict[str, Any]) -> None:
    lengths = {name: as_size(len(x), f"The length of {name}") for name, x in columns.items()}
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise ValueError(
            f"The columns must have the same length, but {found}.\nTake them from the same table."
        )


def _key_ranks(column: Any, name: str) -> Integers:
    if is_traced(column):
        raise ValueError(
            f"{name} is traced, so group_by cannot count the groups.\n"
            "Pass num_rows=, a Python int, and integer keys below it. Or group outside jit."
        )
    ranks, missing = ranks_of(column, name)
    if missing is not None and (bad := ranks == missing).any():
        raise ValueError(
            f"{name} has a missing value at place {bad.argmax()}, which belongs to no group.\n"
            "Drop those lines of the table, or give them a key of their own, as with "
            ".fillna(value) or .fill_null(value)."
        )
    return ranks


def _group_by_labels(keys: dict[str, Any], sort_ranks: list[Integers]) -> tuple[Integers, Any]:
    """The order and its offsets, with one row for each distinct key."""
    ranks = [_key_ranks(column, name) for name, column in keys.items()]
    # Wide ids would need several passes of the sort. Replacing them by small ranks is quicker.
    ranks = [ranks_of_repeats(x) if range_bits(x) + len(x).bit_length() > 64 else x for x in ranks]
    order = stable_order(ranks + sort_ranks)
    return order, group_offsets(ranks, order).astype(np.int32)


def _as_row_numbers(keys: Any, num_rows: int, checks: Checks) -> Int32[AnyArray, " size"]:
    numbers = keys
    if len(keys) == 0:  # An empty column may have any dtype.
        numbers = np.zeros(0, np.int32)
    elif not is_traced(keys):
        _key_ranks(keys, "keys")  # Refuses a null, which would make floats of the integers.
        numbers = to_numpy(keys)
    if not jnp.issubdtype(numbers.dtype, jnp.integer):
        raise TypeError(
            f"With num_rows, keys must be integers, but the dtype is {numbers.dtype}.\n"
            "Leave num_rows out to group by any other keys, or convert them with .astype(int)."
        )
    one_row = on_device(np.array([0, len(numbers)], np.int32))
    bad, extremes = outside_range(one_row, numbers, num_rows)
    checks.fail_if(
        bad,
        ValueError,
        "The key {key} is out of range for num_rows={num_rows}.\n"
        "Each key is the number of its row, from 0. To leave some lines out, add one more row and "
        "send them there.",
        key=extremes,
        num_rows=num_rows,
    )
    return as_integers(numbers, "keys", saturate=True)


@jax.jit(static_argnums=1)
def _group_traced(keys: Indices, num_rows: int) -> tuple[Indices, Offsets]:
    # As one long row, the keys get the radix sort of the native backend.
    order = kernels.order(jnp.array([0, len(keys)], jnp.int32), keys)
    counts = kernels.out_of_range_ok(lambda: jnp.bincount(keys, length=num_rows))
    return order, to_offsets(counts.astype(jnp.int32))


@jax.jit
def _sort_rows(offsets: Offsets, order: Indices, columns: list[Shaped[Array, " capacity"]]) -> Any:
    offsets, order, columns = jax.lax.optimization_barrier((offsets, order, columns))
    for column in reversed(columns):
        order = gather(offsets, order, kernels.order(offsets, gather(offsets, column, order)))
    return order


def _for_device(column: Any, name: str) -> Array:
    """A sort column on the device. A host column goes as ranks, since 32 bits may not hold it."""
    if isinstance(column, jax.Array):
        dtypes.of_max(column.dtype)  # Raises for a dtype that has no order.
        return jax.lax.stop_gradient(column)
    return on_device(dense_ranks(ranks_of(column, name).ranks))


@operation
def group_by(keys: Any, *, num_rows: int | None = None, sort_by: Any = None) -> tuple[Ragged, Any]:
    """Group the lines of a table by a key, and return the line numbers of each group as one row.

    Then read any column into those rows with `ragged.take(column, order)`, and put a result back
    in the table's order with `ragged.ungroup(result, order)`.

    Args:
        keys: A column of anything that sorts, such as strings, 64-bit ids, dates or categories. It
            may be a list, or come from NumPy, JAX, pandas, Polars or Arrow. To group by several
            columns, pass a tuple of them or a data frame.
        num_rows: The static number of groups, which you need for traced keys. With it, `keys` must
            be one column of integers in `[0, num_rows)`, and key `i` goes to row `i`. Without it,
            each distinct key gets a row.
        sort_by: A column, a tuple of columns or a data frame by which to sort each row. It may be
            traced. A column that is not a JAX array is compared at its full precision. Missing
            values come last. Ties keep the table's order, as all lines do without `sort_by`.

    Returns:
        `(order, labels)`. `order` is an int32 `Ragged` of shape `(groups, None)`. It holds line
        numbers, which count from 0 whatever a frame's index says. `labels` is a NumPy array with
        the key of each row, in ascending order or in a categorical column's own order. Several key
        columns give a tuple of such arrays. With `num_rows`, `labels` is `jnp.arange(num_rows)`,
        and a key that never occurs gets an empty row. Without it, no row is empty.

    Raises:
        ValueError: If a key is missing (such as `None` or NaN) or outside `[0, num_rows)`, if the
            columns differ in length, or if the keys are traced and `num_rows` is not given.

    Example:
        >>> order, labels = ragged.group_by(["b", "a", "b"], sort_by=[9.0, 5.0, 7.0])
        >>> order.to_list(), labels.tolist()
        ([[1], [2, 0]], ['a', 'b'])
        >>> ragged.group_by(jnp.array([2, 0, 2]), num_rows=3)[0].to_list()
        [[1], [], [0, 2]]
    """
    columns, checks = _read(keys, "keys"), Checks()
    sorters = {} if sort_by is None else _read(sort_by, "sort_by")
    several = "keys" not in columns
    if not columns:
        raise ValueError("keys has no columns.\nPass at least one.")
    if several and num_rows is not None:
        raise TypeError(
            "With num_rows, keys must be one column of integers, not several.\n"
            "Leave num_rows out, or combine the columns into one, as in a * num_b + b."
        )
    _check_lengths(columns | sorters)
    on_host = not is_traced(*columns.values(), *sorters.values())
    sort_ranks = [ranks_of(x, name).ranks for name, x in sorters.items() if on_host]

    if num_rows is None:
        order, offsets = _group_by_labels(columns, sort_ranks)
        labels = tuple(values_at(x, order[offsets[:-1]]) for x in columns.values())
        labels = labels if several else labels[0]
    else:
        num_rows = as_size(num_rows, "num_rows")
        rows = _as_row_numbers(columns["keys"], num_rows, checks)
        if isinstance(rows, np.ndarray):
            order = stable_order([rows, *sort_ranks])
            offsets = to_offsets(np.bincount(rows, minlength=num_rows))
        else:
            order, offsets = _group_traced(rows, num_rows)
        labels = jnp.arange(num_rows)

    order, offsets = on_device(order), on_device(offsets)
    if sorters and not on_host:
        order = _sort_rows(offsets, order, [_for_device(x, name) for name, x in sorters.items()])
    return checks.guard(build(Ragged, order, offsets)), labels
