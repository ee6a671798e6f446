"""Handing Arrow a pandas column of Python lists or NumPy arrays, so that it changes nothing."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.arguments import as_numbers
from .._core.host_data import count_time, is_time


def _tidy_row(row: Any, name: str) -> Any:
    """Arrow would drop an array's mask, refuse its byte order, and heed an empty one's dtype."""
    if not isinstance(row, np.ndarray) or row.dtype == object:
        return row
    return np.asarray(as_numbers(row, f"A row of {name}", times=True)) if row.size else []


def _counted(times: np.ndarray) -> Any:
    nulls = np.isnat(times)
    counts = count_time(np.where(nulls, np.zeros_like(times), times), "A row")
    return np.where(nulls, np.array(None), counts) if nulls.any() else counts


def _in_one_unit(rows: list[Any]) -> list[Any]:
    """Arrow would read all times in the unit of the first row, and has no unit above seconds."""
    if not (units := {row.dtype for row in rows if is_time(row)}):
        return rows
    common = np.result_type(*units)
    coarse = np.datetime_data(common)[0] not in ("s", "ms", "us", "ns")
    rows = [row.astype(common) if is_time(row) else row for row in rows]
    return [_counted(row) if coarse and is_time(row) else row for row in rows]


def _in_plain_python(x: Any, fields: Sequence[str] | None) -> Any:
    """With None for each null of pandas, and for each outermost field that is not wanted."""
    pandas = sys.modules["pandas"]
    if isinstance(x, dict):
        wanted = x if fields is None else fields
        return {k: _in_plain_python(v, None) if k in wanted else None for k, v in x.items()}
    of_objects = isinstance(x, np.ndarray) and x.dtype == object
    if of_objects or isinstance(x, list | tuple | pandas.api.extensions.ExtensionArray):
        return [_in_plain_python(item, fields) for item in x]
    return None if x is pandas.NA or x is pandas.NaT else x


def from_pandas(pa: Any, series: Any, name: str, fields: Sequence[str] | None) -> Any:
    """An Arrow array of a Series. `pa` is the pyarrow module."""
    refusals = ValueError, TypeError, pa.ArrowNotImplementedError
    rows = series.to_numpy() if series.dtype == object else []
    if any(isinstance(row, np.ndarray) and row.size for row in rows):
        rows = _in_one_unit([_tidy_row(row, name) for row in rows])
    try:
        if series.dtype != object:
            return pa.array(series)
        # By default Arrow would take each NaN inside a list for a null.
        options = dict(mask=series.isna().to_numpy(), from_pandas=False)
        try:
            return pa.array(rows, **options)
        except refusals:  # Only now, because this visits each element in Python.
            return pa.array([_in_plain_python(row, fields) for row in rows], **options)
    except refusals as error:
        raise TypeError(
            f"{name} does not convert to Arrow: {error}.\nGive every row the same type. For rows "
            "that are arrays with feature axes, use Ragged.from_rows."
        ) from error
