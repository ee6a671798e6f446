"""Packing whole rows into batches of one shape."""

from collections.abc import Generator, Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Int32, PRNGKeyArray

from .._core.arguments import as_size, on_device
from .._core.base import Ragged, is_ragged
from .._core.checks import Checks
from .._kernels import is_key, is_traced
from . import packing
from .packing import Form, HostRows

Batch = tuple[Ragged, Int32[Array, " rows"]]

# Rows from an iterable are shuffled once there are more than this many batches of them.
_SHUFFLE_BATCHES = 16


def _generator(key: Any) -> np.random.Generator:
    dtype, shape = getattr(key, "dtype", None), np.shape(key)
    single = dtype is not None and (shape == () if is_key(dtype) else dtype == np.uint32)
    if not single or len(shape) != (not is_key(dtype)) or is_traced(key):
        raise TypeError(
            f"key must be one concrete JAX random key, but it is {key!r}.\n"
            "Pass jax.random.key(seed), or None to keep the order."
        )
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def _read(source: Iterable[Any], capacity: int) -> Iterator[tuple[Form, HostRows]]:
    first = 0
    for i, r in enumerate(source):
        if not is_ragged(r):
            raise TypeError(
                f"batches takes a Ragged or an iterable of them, but item {i} has type "
                f"{type(r).__name__}.\nConvert each one, as in map(Ragged.from_arrow, source)."
            )
        form, rows = packing.read(r, "batches")
        rows = packing.numbered_from(first, rows)
        Checks().fail_if(
            rows.lengths > capacity,
            ValueError,
            "The capacity is {capacity}, but row {row} has {length} elements, and a batch holds "
            "whole rows.\nPass capacity={longest} or more, or shorten the row.",
            capacity=capacity,
            row=rows.ids,
            length=rows.lengths,
            longest=rows.lengths.max(initial=0),
        )
        first += len(rows.ids)
        yield form, rows


def _join(parts: list[HostRows], like: list[np.ndarray]) -> HostRows:
    def concatenate(arrays: Iterable[np.ndarray]) -> np.ndarray:
        first, *others = arrays
        return np.concatenate([first, *others]) if others else first

    filled = [part.fields for part in parts if len(part.fields[0])] or [like]
    return HostRows(
        [concatenate(field) for field in zip(*filled, strict=True)],
        concatenate(part.lengths for part in parts),
        concatenate(part.ids for part in parts),
    )


class _Packer:
    """Holds the rows that have been read, and not yet emitted."""

    def __init__(self, num_rows: int, capacity: int, rng: np.random.Generator | None) -> None:
        self.num_rows, self.capacity, self.rng = num_rows, capacity, rng

    def run(self, items: Iterable[tuple[Form, HostRows]]) -> Iterator[Batch]:
        window = 1 if self.rng is None else _SHUFFLE_BATCHES
        form, like, settled = None, [], False
        waiting: list[HostRows] = []
        count = total = 0
        for i, (found, rows) in enumerate(items):
            # An item with no element may have no type of its own, as a list of [] has none.
            size = len(rows.fields[0])
            if form is None or (size and not settled):
                form, like = found, [x[:0].copy() for x in rows.fields]
            elif size and found != form:
                raise ValueError(
                    f"Batches need one type throughout, but item {i} holds {found.describe()} "
                    f"after {form.describe()}.\nBring them to one form with r.astype or r.map."
                )
            settled |= size > 0
            waiting.append(rows)
            count, total = count + len(rows.ids), total + size
            if settled and (count > window * self.num_rows or total > window * self.capacity):
                rest = yield from self._emit(form, _join(waiting, like), last=False)
                waiting, count, total = [rest], len(rest.ids), len(rest.fields[0])
        if form is not None and count:
            yield from self._emit(form, _join(waiting, like), last=True)

    def _emit(self, form: Form, rows: HostRows, last: bool) -> Generator[Batch, None, HostRows]:
        """Unless it is the `last`, the final batch is returned, for later rows to fill."""
        count, pack = len(rows.ids), packing.packer(rows)
        order = np.arange(count) if self.rng is None else self.rng.permutation(count)
        offsets, start = np.concatenate([[0], np.cumsum(rows.lengths[order])]), 0
        while start < count:
            fits = np.searchsorted(offsets, offsets[start] + self.capacity, side="right") - 1
            end = min(int(fits), start + self.num_rows)
            if end == count and not last:
                break
            fields, bounds, ids = pack(order[start:end], self.num_rows, self.capacity)
            yield form.build([on_device(x) for x in fields], on_device(bounds)), on_device(ids)
            start = end
        fields, bounds, ids = pack(order[start:], count - start, int(offsets[-1] - offsets[start]))
        return HostRows(fields, np.diff(bounds), ids)


def batches(
    source: Ragged | Iterable[Ragged],
    *,
    num_rows: int,
    capacity: int,
    key: PRNGKeyArray | None = None,
) -> Iterator[Batch]:
    """Pack whole rows into batches of one shape, so that an epoch compiles once. Host only.

    Yields `(batch, rows)`, where `rows` is each row's index in the source. Every row comes
    once, empty ones too. Filler rows are empty, and have the index `ragged.NO_ROW`.

    Args:
        source: A `Ragged`, or an iterable of them, which is read as the batches are used.
        num_rows: The number of rows in each batch.
        capacity: The capacity of each batch. A longer row raises.
        key: Shuffles the rows: all of a `Ragged`, and of an iterable one item or 16 batches
            at a time, whichever is more.

    >>> r = Ragged.from_rows([[1, 2], [3], [4, 5, 6]])
    >>> for batch, rows in ragged.batches(r, num_rows=2, capacity=4):
    ...     print(batch.to_list(), rows.tolist())
    [[1, 2], [3]] [0, 1]
    [[4, 5, 6], []] [2, 2147483647]
    """
    num_rows, capacity = as_size(num_rows, "num_rows"), as_size(capacity, "capacity")
    if num_rows == 0:
        raise ValueError("num_rows is 0, so no batch could hold a row. Pass at least 1.")
    packer = _Packer(num_rows, capacity, None if key is None else _generator(key))
    if is_ragged(source):
        return packer.run(list(_read([source], capacity)))  # Any error comes at once.
    if not isinstance(source, Iterable):
        raise TypeError(
            f"batches takes a Ragged or an iterable of them, but got {type(source).__name__}."
        )
    return packer.run(_read(source, capacity))
