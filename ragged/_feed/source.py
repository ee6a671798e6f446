"""Reading the source of `batches` as columns: a lone `Ragged`, or the entries of a dict."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._core.base import is_ragged
from . import packing
from .budgets import Budget, Budgets
from .form import Form
from .packing import HostRows


class Column(NamedTuple):
    form: Form
    rows: HostRows
    budget: Budget | None  # A plain array has none.


class Item(NamedTuple):
    """One item of the source. A lone `Ragged` has one column, and no `names`."""

    names: list[Any] | None
    columns: list[Column]
    ids: np.ndarray


def for_column(names: list[Any] | None, column: int) -> str:
    """The words that name a column in a message, such as " for 'x'". A lone `Ragged` needs none."""
    return "" if names is None else f" for {names[column]!r}"


def _kind(names: list[Any] | None) -> str:
    return "a Ragged" if names is None else f"a dict with the keys {names}"


def _read_dict(item: Mapping[Any, Any], names: list[Any], budgets: Budgets) -> list[Column]:
    ragged_names = [name for name in names if is_ragged(item[name])]
    for name in names:
        if isinstance(item[name], Mapping) and any(map(is_ragged, item[name].values())):
            raise TypeError(
                f"The entry {name!r} is a dict that holds a Ragged, but batches looks only one "
                "level deep.\nGive each Ragged a key of its own in the outer dict."
            )
    if not ragged_names:
        raise TypeError(
            f"batches needs at least one Ragged in a dict, but none of {names} is one.\n"
            "Make one with Ragged.from_rows."
        )
    found = {
        name: packing.read(item[name], "batches")
        if name in ragged_names
        else packing.read_array(item[name], f"The entry {name!r}")
        for name in names
    }
    limits = budgets.of([found[name][0] for name in ragged_names], ragged_names)
    by_name = dict(zip(ragged_names, limits, strict=True))
    columns = [Column(*found[name], by_name.get(name)) for name in names]
    counts = {name: len(rows.offsets) - 1 for name, (_, rows) in found.items()}
    if len(set(counts.values())) > 1:
        raise ValueError(
            f"The entries of a dict need the same number of rows, but they have {counts}.\n"
            "A plain array has one entry per row. Leave out what all rows share."
        )
    return columns


def read_items(source: Iterable[Any], budgets: Budgets) -> Iterator[Item]:
    """Reads each item, numbers its rows on from the last item's, and checks that each row fits."""
    names, before = None, 0
    for i, item in enumerate(source):
        if not (is_ragged(item) or isinstance(item, Mapping)):
            raise TypeError(
                f"batches takes a Ragged, a dict or an iterable of either, but item {i} has type "
                f"{type(item).__name__}.\nConvert each one, as in map(Ragged.from_arrow, source). "
                "To batch rows with their labels, pass dict(x=r, y=labels)."
            )
        found = None if is_ragged(item) else list(item)
        if i == 0:
            names = found
        elif (found is None) != (names is None) or set(found or ()) != set(names or ()):
            raise ValueError(
                f"Batches need one form throughout, but item {i} is {_kind(found)} after "
                f"{_kind(names)}.\nGive every item the same keys."
            )
        if isinstance(item, Mapping):
            columns = _read_dict(item, names or [], budgets)
        else:
            form, rows = packing.read(item, "batches")
            columns = [Column(form, rows, *budgets.of([form], None))]
        ids = packing.numbered_from(before, len(columns[0].rows.offsets) - 1)
        for n, x in enumerate(columns):
            if x.budget is not None:
                x.budget.check(x.form, x.rows, ids, for_column(names, n))
        before += len(ids)
        yield Item(names, columns, ids)
