"""Packing whole rows into batches of one shape."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, overload

import jax
import numpy as np
from jaxtyping import Array, Int, Int32, PRNGKeyArray

from .._buckets.plan import BucketPlan
from .._core.arguments import as_size, on_device
from .._core.base import Ragged, is_ragged
from .._core.keys import is_one_key
from .._kernels import is_traced
from . import packing
from .budgets import Budgets
from .packing import HostRows
from .source import Column, Item, read_items, under

_Ids = Int32[Array, " rows"]

# Rows from an iterable are shuffled once there are more than this many batches of them.
_SHUFFLE_BATCHES = 16
# Beside columns that have data, one with only empty rows has this many rows to show its type.
_PATIENCE = 4096


def _generator(key: Any) -> np.random.Generator:
    if not is_one_key(key) or is_traced(key):
        raise TypeError(
            f"key must be one concrete JAX random key, but it is {key!r}.\n"
            "Pass jax.random.key(seed), or None to keep the order."
        )
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


class _Queue:
    """The rows of one column that have been read, and not yet emitted."""

    def __init__(self, first: Column, where: str) -> None:
        self._where, self.budget, self.settled = where, first.budget, False
        self._take_type(first)
        self._parts: list[HostRows] = []
        self.total, self._had_elements = 0, False

    def _take_type(self, column: Column) -> None:
        self._form, self._like = column.form, [x[:0].copy() for x in column.rows.fields]

    def add(self, column: Column, item: int) -> None:
        # An item with no element may have no type of its own, as a list of [] has none.
        size, same_kind = len(column.rows.fields[0]), column.budget == self.budget
        if size and same_kind and not self.settled:
            self._take_type(column)
        elif not same_kind or (size and column.form != self._form):
            advice = "Bring them to one form with r.astype or r.map."
            if same_kind and not self._had_elements:
                advice = (
                    "The earlier rows were all empty, and so float by default. Give them their "
                    "type, as in Ragged.from_rows(rows, dtype=int)."
                )
            raise ValueError(
                f"Batches need one type{self._where} throughout, but item {item} holds "
                f"{column.form.describe()} after {self._form.describe()}.\n{advice}"
            )
        self._had_elements |= size > 0
        self.settled |= size > 0
        self._parts.append(column.rows)
        self.total += size

    def join(self) -> Int[np.ndarray, " rows"]:
        """Gets ready to `pack`, and returns the lengths."""

        def concatenate(arrays: Iterable[np.ndarray]) -> np.ndarray:
            first, *others = arrays
            return np.concatenate([first, *others]) if others else first

        filled = [part.fields for part in self._parts if len(part.fields[0])] or [self._like]
        rows = HostRows(
            [concatenate(field) for field in zip(*filled, strict=True)],
            concatenate(part.lengths for part in self._parts),
            concatenate(part.ids for part in self._parts),
        )
        self._parts, self._pack, self.settled = [rows], packing.packer(rows), True
        return rows.lengths

    def pack(self, chosen: Int[np.ndarray, " n"], num_rows: int) -> tuple[Any, np.ndarray]:
        """This column's part of a batch, and the ids of the rows."""
        capacity = num_rows if self.budget is None else self.budget.capacity
        fields, offsets, ids = self._pack(chosen, num_rows, capacity)
        if self.budget is None:  # A loss is defined on a real label, but maybe not on 0.
            for x in fields:
                x[len(chosen) :] = x[0]
        return self._form.build([on_device(x) for x in fields], on_device(offsets)), ids

    def keep(self, chosen: Int[np.ndarray, " n"]) -> None:
        self.total = int(self._parts[0].lengths[chosen].sum())
        fields, offsets, ids = self._pack(chosen, len(chosen), self.total)
        self._parts = [HostRows(fields, np.diff(offsets), ids)]
        del self._pack  # It holds the rows that have been emitted.


class _Packer:
    def __init__(self, first: Item, num_rows: int, rng: np.random.Generator | None) -> None:
        self._names, self._num_rows, self._rng = first.names, num_rows, rng
        self._queues = [_Queue(x, under(first.names, i)) for i, x in enumerate(first.columns)]
        self._count = 0

    def add(self, item: Item, number: int) -> None:
        for queue, column in zip(self._queues, item.columns, strict=True):
            queue.add(column, number)
        self._count += len(item.columns[0].rows.ids)

    def is_ready(self) -> bool:
        settled = [queue.settled for queue in self._queues]
        if not (any(settled) if self._count > _PATIENCE else all(settled)):
            return False
        window = 1 if self._rng is None else _SHUFFLE_BATCHES
        return self._count > window * self._num_rows or any(
            x.budget and x.total > window * x.budget.capacity for x in self._queues
        )

    def emit(self, last: bool) -> Iterator[tuple[Any, _Ids]]:
        """Unless it is the `last`, the final batch is kept, for later rows to fill."""
        count, start = self._count, 0
        order = np.arange(count) if self._rng is None else self._rng.permutation(count)
        columns = [(queue.budget, queue.join()[order]) for queue in self._queues]
        while start < count:
            end = start + self._num_rows
            for budget, lengths in columns:
                end = end if budget is None else start + budget.rows_that_fit(lengths[start:end])
            if end == count and not last:
                break
            packed = [queue.pack(order[start:end], self._num_rows) for queue in self._queues]
            parts, ids = zip(*packed, strict=True)
            batch = parts[0] if self._names is None else dict(zip(self._names, parts, strict=True))
            yield batch, on_device(ids[0])
            start = end
        for queue in self._queues:
            queue.keep(order[start:])
        self._count = count - start


def _run(
    items: Iterable[Item], num_rows: int, rng: np.random.Generator | None
) -> Iterator[tuple[Any, _Ids]]:
    packer = None
    for i, item in enumerate(items):
        packer = packer or _Packer(item, num_rows, rng)
        packer.add(item, i)
        if packer.is_ready():
            yield from packer.emit(last=False)
    if packer:
        yield from packer.emit(last=True)


@overload
def batches(
    source: Mapping[str, Any] | Iterable[Mapping[str, Any]],
    *,
    num_rows: int,
    capacity: int | Mapping[str, int],
    key: PRNGKeyArray | None = None,
    plan: BucketPlan | Mapping[str, BucketPlan] | None = None,
) -> Iterator[tuple[dict[str, Any], _Ids]]: ...
@overload
def batches(
    source: Ragged | Iterable[Ragged],
    *,
    num_rows: int,
    capacity: int,
    key: PRNGKeyArray | None = None,
    plan: BucketPlan | None = None,
) -> Iterator[tuple[Ragged, _Ids]]: ...
def batches(
    source: Any,
    *,
    num_rows: int,
    capacity: Any,
    key: PRNGKeyArray | None = None,
    plan: Any = None,
) -> Iterator[tuple[Any, _Ids]]:
    """Pack whole rows into batches of one shape, so that an epoch compiles once. Host only.

    Yields `(batch, rows)`, where `rows` is each row's index in the source. Every row comes
    once, empty ones too. Filler rows are empty, and have the index `ragged.NO_ROW`. In a plain
    array they repeat the batch's first row, so leave them out of a loss.

    Args:
        source: A `Ragged`, or a dict of `Ragged` and `[num_rows, ...]` arrays whose rows belong
            together. Each batch has the same form. It may also be an iterable of either, which
            is read as the batches are used.
        num_rows: The number of rows in each batch.
        capacity: The capacity of each batch, or a dict with one for each `Ragged`. A batch ends
            when any is full. A longer row raises.
        key: Shuffles the rows: all of a `Ragged` or a dict, and of an iterable one item or 16
            batches at a time, whichever is more.
        plan: A `BucketPlan` that each batch must fit, or a dict of plans for some of the
            `Ragged`. Filler rows need places too, so it must have at least `num_rows`.

    >>> r = Ragged.from_rows([[1, 2], [3], [4, 5, 6]])
    >>> for batch, rows in ragged.batches(r, num_rows=2, capacity=4):
    ...     print(batch.to_list(), rows.tolist())
    [[1, 2], [3]] [0, 1]
    [[4, 5, 6], []] [2, 2147483647]
    >>> for batch, rows in ragged.batches({"x": r, "y": [7, 8, 9]}, num_rows=2, capacity=4):
    ...     print(batch["x"].to_list(), batch["y"].tolist())
    [[1, 2], [3]] [7, 8]
    [[4, 5, 6], []] [9, 9]
    """
    if (num_rows := as_size(num_rows, "num_rows")) == 0:
        raise ValueError("num_rows is 0, so no batch could hold a row. Pass at least 1.")
    budgets, rng = Budgets(capacity, plan, num_rows), None if key is None else _generator(key)
    if is_ragged(source) or (isinstance(source, Mapping) and source):
        return _run(list(read_items([source], budgets)), num_rows, rng)  # Any error comes at once.
    if not isinstance(source, Iterable):
        raise TypeError(
            "batches takes a Ragged, a dict or an iterable of either, but got "
            f"{type(source).__name__}."
        )
    return _run(read_items(source, budgets), num_rows, rng)
