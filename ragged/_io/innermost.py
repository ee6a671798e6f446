"""The innermost level of `from_rows`: joining rows of numbers into one flat array.

There are two quick ways for common input, which return None if they do not apply, and a slow one.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from .._core.arguments import as_array, as_numbers
from .._core.convert import convert
from .._core.host_data import PYTHON_SCALARS, count_time, is_time
from .._core.join import common_dtype
from .._core.transfer import on_host_if_possible
from .._kernels import AnyArray, is_key, is_traced
from .nesting import (
    MAX_AXES,
    Place,
    is_list,
    items_of,
    lengths_of,
    refuse_ragged_row,
    refuse_too_deep,
    refuse_uneven,
)

_ADVICE = "Pass a dtype= that holds it. To wrap on purpose, call .astype on the result."


def as_row(row: Any, name: str, place: Place) -> AnyArray:
    """One row as an array, which is NumPy's if possible."""
    refuse_ragged_row(row, name, place)
    if place.axis > 1 and isinstance(row, np.ndarray) and row.dtype == object:
        row = row.tolist()  # NumPy makes these of lists of lists that happen to be equally long.
    row = on_host_if_possible(as_numbers(row, name, times=True))
    if row.ndim == 0:
        advice = "Put every number at the same depth, or ask for fewer levels."
        if place.axis == 1:
            advice = "For flat values, use Ragged.from_lengths."
        elif place.column != "rows":
            advice = "Give each field its own number of levels, as in levels={'a': 1, 'b': 2}."
        raise ValueError(f"{name} is a scalar, but each row must be a list or an array.\n{advice}")
    return row


def _join_lists(rows: list[Any], place: Place) -> tuple[np.ndarray, np.ndarray] | None:
    """The quick way for lists of plain numbers, or of equally long lists of them."""
    if not set(map(type, rows)) <= {list, tuple}:
        return None
    items = items_of(rows)
    shape = [len(items)]
    while (kinds := set(map(type, items))) == {list} and len(set(map(len, items))) == 1:
        if len(shape) == 1:
            refuse_too_deep(rows, place, MAX_AXES)
        shape.append(len(items[0]))
        items = items_of(items)
    one_type = len(kinds) == 1 and isinstance(items[0], np.number | np.bool_)
    if not (one_type or kinds.issubset(PYTHON_SCALARS)):
        return None
    values = np.array(items)
    rounded = values.dtype.kind == "f" and int in kinds and float not in kinds
    if rounded or values.dtype.kind not in "biufc":
        return None
    return values.reshape(shape), lengths_of(rows)


def _join_arrays(rows: list[Any]) -> tuple[np.ndarray, np.ndarray] | None:
    """The quick way for NumPy arrays of numbers, and `[]`. It runs no Python code per row."""
    kinds = set(map(type, rows))
    if not kinds <= {np.ndarray, list}:
        return None
    try:
        lengths = lengths_of(rows)
        if not lengths.all():  # Empty rows have no say in the dtype or the features.
            rows = list(filter(len, rows))
        if list in kinds and list in set(map(type, rows)):
            return None
        values = np.concatenate(rows)
    except (TypeError, ValueError):
        return None
    mixed = values.dtype.kind != rows[0].dtype.kind  # It may have rounded large integers.
    return (values, lengths) if values.dtype.kind in "biufc" and not mixed else None


def _join_any(rows: list[AnyArray], place: Place, dtype: DTypeLike | None) -> AnyArray:
    """Joins rows that `as_row` has read, whatever their dtypes, and even if they are traced."""
    # `[]` has no dtype or features of its own, so empty rows count only if all are empty.
    filled = [(i, row) for i, row in enumerate(rows) if len(row)]
    filled = filled or [max(enumerate(rows), key=lambda x: (x[1].ndim, x[1].dtype != float))]
    first, features = filled[0][0], filled[0][1].shape[1:]
    for i, row in filled:
        if row.shape[1:] != features:
            raise ValueError(
                f"All rows must have the same feature shape, but {place.name(first)} has "
                f"{features} and {place.name(i)} has {row.shape[1:]}.\n"
                "Only a row's first axis may vary: pad or flatten the others."
            )
    kinds = {row.dtype.kind if is_time(row) else "" for _, row in filled}
    if len(kinds) > 1:
        raise TypeError(
            f"{place.column} mixes dates, durations and plain numbers.\n"
            "Give every row the same type."
        )
    if all(isinstance(row, np.ndarray) for _, row in filled):
        dtypes = {row.dtype for _, row in filled}
        if np.dtype("uint64") in dtypes and all(x.kind in "biu" for x in dtypes):
            # NumPy would join these with signed integers as floats.
            filled = [
                (i, convert(x, "uint64", place.name(i), "Give every row the same dtype."))
                for i, x in filled
            ]
        return np.concatenate([row for _, row in filled])
    names = [place.name(i) for i, _ in filled]
    parts = [_cast(row, dtype, name) for (_, row), name in zip(filled, names, strict=True)]
    if len({x.dtype for x in parts}) > 1 and not is_key(common := common_dtype(parts, "from_rows")):
        parts = [convert(x, common, name, _ADVICE) for x, name in zip(parts, names, strict=True)]
    return jnp.concatenate(parts)


def _cast(x: AnyArray, dtype: DTypeLike | None, name: str) -> AnyArray:
    if dtype is None or is_key(x.dtype):
        return as_array(x, name, times=True)
    if is_time(x):
        x = count_time(np.asarray(x), name)
    if np.dtype(dtype) == bool:  # Every number has a truth value, so nothing is checked.
        return x.astype(bool)
    if x.dtype == np.dtype(dtype) == np.float64 and isinstance(x, np.ndarray):
        # The user asked for float64, so let `as_array` warn if float32 changes the numbers.
        return as_array(x, name)
    if jnp.issubdtype(x.dtype, jnp.floating) and jnp.issubdtype(dtype, jnp.integer):
        x = (jnp if is_traced(x) else np).trunc(x)  # Drop fractions, as np.array does.
    return convert(x, jax.dtypes.canonicalize_dtype(dtype), name, _ADVICE)


def _join_slowly(
    rows: list[Any], place: Place, dtype: DTypeLike | None
) -> tuple[AnyArray, np.ndarray]:
    refuse_too_deep(rows, place, MAX_AXES)
    # Converting row by row is slow, so look for the likely faults first.
    for i, row in enumerate(rows):
        if row is None or type(row) in PYTHON_SCALARS:
            as_row(row, place.name(i), place)
    if set(map(type, rows)) == {list} and list in set(map(type, items_of(rows))):
        refuse_uneven(rows, place)
    try:
        arrays = [as_row(row, place.name(i), place) for i, row in enumerate(rows)]
        return _join_any(arrays, place, dtype) if rows else np.zeros(0), lengths_of(arrays)
    except (TypeError, ValueError) as error:
        failure = error
    if all(map(is_list, rows)):
        refuse_uneven(rows, place)
    raise failure


def join_rows(
    rows: list[Any], place: Place, dtype: DTypeLike | None
) -> tuple[AnyArray, np.ndarray]:
    """The elements of all rows in one array, and the length of each row."""
    values, lengths = (
        _join_lists(rows, place) or _join_arrays(rows) or _join_slowly(rows, place, dtype)
    )
    return _cast(values, dtype, place.column), lengths
