"""Copies chosen rows into buffers of a fixed shape. It uses NumPy, so no size is ever compiled."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int, Int32

from .._core.arguments import as_values
from .._core.base import NO_ROW, Ragged, is_ragged
from .._core.fields import num_slots
from .._core.levels import slots_of
from .._core.to_host import on_host
from .._kernels import is_key, is_traced
from .form import Element, Form


class HostRows(NamedTuple):
    """One level of rows in NumPy. Only `pack` gives them padding."""

    fields: list[Any]  # An array, or `HostRows` with one row per slot.
    offsets: Any


def _take_apart(cls: type[Ragged] | None, values: Any, offsets: Any) -> tuple[Form, HostRows]:
    """Separates the type of concrete rows from their data. Random keys become their bits."""
    leaves, structure = jax.tree.flatten(values, is_leaf=is_ragged)
    total = int(offsets[-1])

    def read_part(x: Any) -> tuple[Any, Any]:
        if is_ragged(x):
            return _take_apart(type(x), slots_of(x), x.offsets)
        bits = jax.random.key_data(x) if is_key(x.dtype) else x
        return Element(x.dtype, x.shape[1:], bits.shape[x.ndim :]), np.asarray(bits)[:total]

    parts, fields = map(list, zip(*map(read_part, leaves), strict=True))
    return Form(cls, structure, parts, total > 0), HostRows(fields, offsets.astype(np.int64))


def read(r: Ragged, what: str) -> tuple[Form, HostRows]:
    r = on_host(r, what)
    return _take_apart(type(r), slots_of(r), r.offsets)


def read_array(x: Any, name: str) -> tuple[Form, HostRows]:
    """An array with one entry per row, or a record of such, as rows of one element each."""
    values = as_values(x, name)
    if is_traced(*jax.tree.leaves(values)):
        raise TypeError(
            f"{name} is traced, but batches needs concrete values. Call it outside jit."
        )
    # A generator may fill the same buffer again while these rows are still waiting.
    values = jax.tree.map(lambda x: x.copy() if isinstance(x, np.ndarray) else x, values)
    return _take_apart(None, values, np.arange(num_slots(values) + 1))


def numbered_from(first: int, count: int) -> Int[np.ndarray, " rows"]:
    if first + count > NO_ROW:
        raise OverflowError(
            "There are more than 2**31 - 1 rows, which int32 cannot number.\n"
            "Split the data into parts, and pass one at a time."
        )
    return np.arange(first, first + count)


def with_fillers(ids: Int[np.ndarray, " n"], num_rows: int) -> Int32[np.ndarray, " rows"]:
    out = np.full(num_rows, NO_ROW, np.int32)
    out[: len(ids)] = ids
    return out


def loads(rows: HostRows, bounds: np.ndarray | None = None) -> list[np.ndarray]:
    """The *load* of each outermost row: how many slots it takes, at each level of `Form.axes`."""
    found = rows.offsets if bounds is None else rows.offsets[bounds]
    below = (n for x in rows.fields if isinstance(x, HostRows) for n in loads(x, found))
    return [found[1:] - found[:-1], *below]


def totals(rows: HostRows) -> list[int]:
    """The number of elements of each level, in the order of `Form.axes`."""
    below = (n for x in rows.fields if isinstance(x, HostRows) for n in totals(x))
    return [int(rows.offsets[-1]), *below]


def join(form: Any, parts: list[Any]) -> Any:
    """The rows of all the parts, end to end. If `form` is an `Element`, the parts are arrays.

    A level with no element is skipped, so it may have any type.
    """
    if isinstance(form, Element):
        first, *others = parts or [form.empty()]
        return np.concatenate([first, *others]) if others else first
    filled = [part.fields for part in parts if part.offsets[-1]]
    fields = [join(x, [found[i] for found in filled]) for i, x in enumerate(form.parts)]
    lengths = (part.offsets[1:] - part.offsets[:-1] for part in parts)
    return HostRows(fields, np.concatenate([np.zeros(1, np.int64), *lengths]).cumsum())


def pack(
    rows: HostRows, chosen: Int[np.ndarray, " n"], num_rows: int, capacities: Sequence[int]
) -> HostRows:
    """The chosen rows, which must fit. There is one capacity for each entry of `Form.axes`."""
    return _pack(rows, chosen, num_rows, iter(capacities))


def _pack(rows: HostRows, chosen: np.ndarray, num_rows: int, capacities: Iterator[int]) -> HostRows:
    starts, capacity = rows.offsets[chosen], next(capacities)
    lengths = rows.offsets[1:][chosen] - starts
    ends, total = np.cumsum(lengths), lengths.sum()
    offsets = np.full(num_rows + 1, total, np.int32)
    offsets[: len(chosen)] = ends - lengths
    sources = np.repeat(starts - offsets[: len(chosen)], lengths)
    sources += np.arange(total)

    def copy(x: Any) -> Any:
        if isinstance(x, HostRows):
            return _pack(x, sources, capacity, capacities)
        out = np.zeros((capacity, *x.shape[1:]), x.dtype)
        x.take(sources, axis=0, out=out[:total], mode="clip")  # "raise" would copy twice.
        return out

    return HostRows([copy(x) for x in rows.fields], offsets)
