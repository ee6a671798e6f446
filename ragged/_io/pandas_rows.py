"""Converting a pandas column of Python lists or NumPy arrays to Arrow.

`pa.array` alone would lose masks, mix up units of time, and take NaN for a null.
"""

import itertools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.arguments import as_numbers
from .._core.host_data import count_time, is_time
from .nesting import (
    Place,
    contents,
    holds_containers,
    holds_objects,
    items_of,
    refuse_too_deep,
    varying_depth,
)


def _is_filled_array(row: Any) -> bool:
    return isinstance(row, np.ndarray) and row.size > 0


def _tidy_row(row: Any, name: str) -> Any:
    """One row, made safe for Arrow.

    Arrow would drop an array's mask, refuse its byte order, and let an empty one set the dtype.
    """
    if not isinstance(row, np.ndarray) or row.dtype == object:
        return row
    if type(row) is np.ndarray and row.size and row.dtype.kind in "biuf" and row.dtype.isnative:
        return row
    return np.asarray(as_numbers(row, f"A row of {name}", times=True)) if row.size else []


def _as_counts(times: np.ndarray) -> Any:
    """Times as integers in their own unit, with None for NaT."""
    nulls = np.isnat(times)
    counts = count_time(np.where(nulls, np.zeros_like(times), times), "A row")
    return np.where(nulls, np.array(None), counts) if nulls.any() else counts


def _in_one_unit(rows: list[Any]) -> list[Any]:
    """Converts all rows of times to one unit, because Arrow would read all in that of the first.

    Arrow has no unit above seconds, so times in such a unit become plain integers.
    """
    if not (units := {row.dtype for row in rows if is_time(row)}):
        return rows
    common = np.result_type(*units)
    coarse = np.datetime_data(common)[0] not in ("s", "ms", "us", "ns")
    rows = [row.astype(common) if is_time(row) else row for row in rows]
    return [_as_counts(row) if coarse and is_time(row) else row for row in rows]


def _tidy(items: list[Any], name: str, fields: Sequence[str] | None) -> list[Any]:
    """Applies `_tidy_row` to each array at any depth. If there is none, returns `items` itself."""
    kinds, out = set(map(type, items)), items
    if any(issubclass(kind, dict) for kind in kinds):
        records = [x for x in items if isinstance(x, dict)]
        keys = dict.fromkeys(items_of(records)) if fields is None else fields
        found = {key: [x.get(key) for x in records] for key in keys}
        tidied = {key: _tidy(x, f"{name}[{key!r}]", None) for key, x in found.items()}
        if changed := {key: iter(x) for key, x in tidied.items() if x is not found[key]}:
            return [
                x | {key: next(new) for key, new in changed.items()} if isinstance(x, dict) else x
                for x in items
            ]
        return items
    if not holds_containers(kinds):
        return items
    lists = items if kinds == {list} else filter(holds_objects, items)
    if (below := _tidy(inner := items_of(lists), name, fields)) is not inner:
        rest = iter(below)
        out = [list(itertools.islice(rest, len(x))) if holds_objects(x) else x for x in items]
    if any(issubclass(kind, np.ndarray) for kind in kinds) and any(map(_is_filled_array, out)):
        return _in_one_unit([_tidy_row(row, name) for row in out])
    return out


def _is_plain(rows: list[Any]) -> bool:
    """A quick test for the usual case: a few levels of lists and dicts, with no array in them."""
    for _ in range(3):
        if not holds_containers(kinds := set(map(type, rows))):
            return True
        if any(issubclass(kind, np.ndarray) for kind in kinds):
            return False
        rows = contents(rows)
    return False


def _in_plain_python(x: Any, fields: Sequence[str] | None) -> Any:
    """`x` in lists and dicts, with None for each null of pandas and each field outside `fields`."""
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
    rows = series.tolist() if series.dtype == object else []
    if not _is_plain(rows):
        refuse_too_deep(rows, Place(lambda i: f"Row {i} of {name}"))  # Arrow would crash.
        rows = _tidy(rows, name, fields)
    try:
        if series.dtype != object:
            return pa.array(series)
        # By default Arrow would take each NaN inside a list for a null.
        options = dict(mask=series.isna().to_numpy(), from_pandas=False)
        try:
            return pa.array(rows, **options)
        except refusals:  # A last resort, because it visits each element in Python.
            return pa.array([_in_plain_python(row, fields) for row in rows], **options)
    except refusals as error:
        raise TypeError(
            varying_depth(rows, name)
            or f"{name} does not convert to Arrow: {error}.\nGive every row the same type. For "
            "rows that are arrays with feature axes, use Ragged.from_rows."
        ) from error
