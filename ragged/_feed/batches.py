"""Packing whole rows into batches of one shape."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, overload

import jax
import numpy as np
from jaxtyping import Array, Int, Int32, PRNGKeyArray

from .._buckets.plan import BucketPlan
from .._core.arguments import as_size
from .._core.base import Ragged, is_ragged
from .._core.keys import is_one_key
from .._core.transfer import on_device
from .._kernels import is_traced
from . import packing
from .budgets import Budgets
from .form import merged
from .packing import HostRows
from .source import Column, Item, for_column, read_items

_Ids = Int32[Array, " rows"]
_Capacity = int | tuple[int, ...]

# Rows from an iterable are shuffled once there are more than this many batches of them.
_SHUFFLE_BATCHES = 16
# A column whose rows have all been empty has no known dtype, so batching waits for an element.
# After this many rows, it waits only until some column has one.
_ROWS_TO_WAIT = 4096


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
        self._where, self._budget, self._form = where, first.budget, first.form
        self._parts: list[HostRows] = []
        self._type_is_final = False  # Whether batches of this form may have been emitted.
        self._totals: dict[int, int] = {}

    def add(self, column: Column, item: int) -> None:
        if (form := merged(self._form, column.form, self._type_is_final)) is None:
            advice = "Bring them to one form with r.astype or r.map."
            if merged(self._form, column.form, False) is not None:
                advice = (
                    "The earlier rows were all empty, and so float by default. Give them their "
                    "type, as in Ragged.from_rows(rows, dtype=int)."
                )
            raise ValueError(
                f"Batches need one type{self._where} throughout, but item {item} holds "
                f"{column.form.describe()} after {self._form.describe()}.\n{advice}"
            )
        self._form = form
        self._hold(column.form.axes(), column.rows)

    def _hold(self, axes: list[int], rows: HostRows) -> None:
        self._parts.append(rows)
        # If several fields share a level, sorting makes the dict keep the largest total.
        for axis, total in dict(sorted(zip(axes, packing.totals(rows), strict=True))).items():
            self._totals[axis] = self._totals.get(axis, 0) + total

    def types_known(self) -> list[bool]:
        """For each array, whether its type is known."""
        return [True] if self._type_is_final else self._form.has_elements()

    def exceeds(self, batches: int) -> bool:
        """Whether the waiting rows have more elements than this many batches can hold."""
        sizes = enumerate(self._budget.capacity, 1) if self._budget else ()
        return any(self._totals.get(axis, 0) > batches * size for axis, size in sizes)

    def join(self, order: Int[np.ndarray, " rows"]) -> None:
        """Joins the waiting rows into one part, ready to be emitted in this order."""
        self._parts, self._type_is_final = [packing.join(self._form, self._parts)], True
        self._loads = [x[order] for x in packing.loads(self._parts[0])]

    def rows_that_fit(self, start: int, end: int) -> int:
        if self._budget is None:
            return end - start
        return self._budget.rows_that_fit(self._form, [x[start:end] for x in self._loads])

    def pack(self, chosen: Int[np.ndarray, " n"], num_rows: int) -> Any:
        """This column's part of a batch."""
        sizes = [num_rows] if self._budget is None else self._budget.capacities(self._form)
        rows = packing.pack(self._parts[0], chosen, num_rows, sizes)
        # In a plain array, fillers repeat a real entry, because a loss may be undefined on 0.
        if self._budget is None:
            for x in rows.fields:
                x[len(chosen) :] = x[0]
        return self._form.build(jax.tree.map(on_device, rows))

    def keep(self, order: Int[np.ndarray, " rows"], start: int) -> None:
        """Drops the rows that have been emitted, which are `order[:start]`, and keeps the rest."""
        sizes = [int(x[start:].sum()) for x in self._loads]
        rows = packing.pack(self._parts[0], order[start:], len(order) - start, sizes)
        self._parts, self._totals, self._loads = [], {}, []
        self._hold(self._form.axes(), rows)


class _Packer:
    """Holds one `_Queue` per column, and cuts them all into batches at the same rows."""

    def __init__(self, first: Item, num_rows: int, rng: np.random.Generator | None) -> None:
        self._names, self._num_rows, self._rng = first.names, num_rows, rng
        self._queues = [_Queue(x, for_column(first.names, i)) for i, x in enumerate(first.columns)]
        self._ids: list[np.ndarray] = []
        self._count = 0

    def add(self, item: Item, number: int) -> None:
        for queue, column in zip(self._queues, item.columns, strict=True):
            queue.add(column, number)
        self._ids.append(item.ids)
        self._count += len(item.ids)

    def is_ready(self) -> bool:
        """Whether the types are known, and enough rows are waiting to shuffle and emit."""
        known = [flag for queue in self._queues for flag in queue.types_known()]
        if not (any(known) if self._count > _ROWS_TO_WAIT else all(known)):
            return False
        window = 1 if self._rng is None else _SHUFFLE_BATCHES
        return self._count > window * self._num_rows or any(x.exceeds(window) for x in self._queues)

    def emit(self, last: bool) -> Iterator[tuple[Any, _Ids]]:
        """Yields the waiting rows in batches.

        Unless this is the `last` call, it holds the final batch back for later rows to fill.
        """
        count, start = self._count, 0
        order = np.arange(count) if self._rng is None else self._rng.permutation(count)
        ids = np.concatenate(self._ids)[order]
        for queue in self._queues:
            queue.join(order)
        while start < count:
            end = start + self._num_rows
            for queue in self._queues:
                end = start + queue.rows_that_fit(start, end)
            if end == count and not last:
                break
            parts = [queue.pack(order[start:end], self._num_rows) for queue in self._queues]
            batch = parts[0] if self._names is None else dict(zip(self._names, parts, strict=True))
            yield batch, on_device(packing.with_fillers(ids[start:end], self._num_rows))
            start = end
        for queue in self._queues:
            queue.keep(order, start)
        self._ids, self._count = [ids[start:].copy()], count - start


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
    capacity: _Capacity | Mapping[str, _Capacity],
    key: PRNGKeyArray | None = None,
    plan: BucketPlan | Mapping[str, BucketPlan] | None = None,
) -> Iterator[tuple[dict[str, Any], _Ids]]: ...
@overload
def batches(
    source: Ragged | Iterable[Ragged],
    *,
    num_rows: int,
    capacity: _Capacity,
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
    """Pack whole rows into batches that all have one shape, so that a training step compiles once.

    A batch ends when it has `num_rows` rows, or when the next row would not fit. It is then
    completed with *filler rows*. Every row of the source comes exactly once, even an empty one.
    This function runs on the host, so call it outside `jit`.

    Args:
        source: A `Ragged`, or a dict of `Ragged` and `[rows, ...]` arrays whose rows belong
            together, such as inputs and labels. It may also be an iterable of either kind, which
            is read only as the batches are needed.
        num_rows: The number of rows in each batch, fillers included.
        capacity: The number of slots in each batch. For a dict, pass one number for every `Ragged`
            or a dict with one for each. The batch ends when any of them is full. Nested rows need
            a tuple with one size per level, outermost first, which applies to every field there.
        key: A JAX random key that shuffles the rows. Without it, they keep their order. A `Ragged`
            or a dict is shuffled as a whole. An iterable is shuffled in pieces of one item or 16
            batches, whichever is larger.
        plan: A `BucketPlan` that each batch must also fit, for a model that passes that plan to
            `map_rows`. For a dict, it may be a dict of plans for some of the `Ragged`. A plan needs
            at least `num_rows` places, because fillers take places too. For nested rows, it limits
            only the outermost level.

    Returns:
        An iterator of `(batch, rows)`. `batch` is a `Ragged` or a dict, like the source and with
        its dtypes. `rows` is `int32[num_rows]`, and holds each row's index in the source. A filler
        row is empty, and has the index `ragged.NO_ROW`. In a plain array, it repeats the batch's
        first row. Leave fillers out of a loss with `where=rows != ragged.NO_ROW`.

    Raises:
        ValueError: If a single row does not fit in `capacity` or `plan`, or if the items of an
            iterable differ in their keys, fields, features or dtypes.

    Example:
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
