"""Copies chosen rows into buffers of a fixed shape. On the host, no new size compiles."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int, Int32

from .._core.arguments import as_values
from .._core.base import NO_ROW, Ragged, build
from .._core.fields import num_slots
from .._io.lists import concrete_fields
from .._kernels import is_key, is_traced


class Form(NamedTuple):
    """What a `Ragged` is, apart from its rows. For plain arrays, `cls` is None."""

    cls: type[Ragged] | None
    structure: Any
    dtypes: list[Any]
    features: list[tuple[int, ...]]

    def describe(self) -> str:
        pairs = zip(self.dtypes, self.features, strict=True)
        types = self.structure.unflatten(f"{dtype}{list(shape)}" for dtype, shape in pairs)
        return str(types) if self.cls else f"a plain array of {types}"

    def build(self, fields: list[Array], offsets: Array) -> Any:
        leaves = (
            jax.random.wrap_key_data(x, dtype=dtype) if is_key(dtype) else x
            for x, dtype in zip(fields, self.dtypes, strict=True)
        )
        values = self.structure.unflatten(leaves)
        return values if self.cls is None else build(self.cls, values, offsets)


class HostRows(NamedTuple):
    """Rows with no padding. `ids` numbers them, and random keys are held as their bits."""

    fields: list[np.ndarray]
    lengths: Int[np.ndarray, " rows"]
    ids: Int[np.ndarray, " rows"]


class Packed(NamedTuple):
    fields: list[np.ndarray]
    offsets: Int32[np.ndarray, " boundaries"]
    ids: Int32[np.ndarray, " rows"]


def _to_host(cls: type[Ragged] | None, values: Any, offsets: np.ndarray) -> tuple[Form, HostRows]:
    leaves, structure = jax.tree.flatten(values)
    form = Form(cls, structure, [x.dtype for x in leaves], [x.shape[1:] for x in leaves])
    bits = (jax.random.key_data(x) if is_key(x.dtype) else x for x in leaves)
    fields = [np.asarray(x)[: offsets[-1]] for x in bits]
    return form, HostRows(fields, np.diff(offsets).astype(np.int64), np.arange(len(offsets) - 1))


def read(r: Ragged, what: str) -> tuple[Form, HostRows]:
    return _to_host(type(r), *concrete_fields(r, what))


def read_array(x: Any, name: str) -> tuple[Form, HostRows]:
    """An array with one entry per row, or a record of such, as rows of one element each."""
    values = as_values(x, name)
    if is_traced(*jax.tree.leaves(values)):
        raise TypeError(
            f"batches needs concrete values, but {name} is traced. Call it outside jit."
        )
    # A generator may fill the same buffer again while these rows are still waiting.
    values = jax.tree.map(lambda x: x.copy() if isinstance(x, np.ndarray) else x, values)
    return _to_host(None, values, np.arange(num_slots(values) + 1))


def numbered_from(first: int, rows: HostRows) -> HostRows:
    if first + len(rows.ids) > NO_ROW:
        raise OverflowError(
            "There are more than 2**31 - 1 rows, which int32 cannot number.\n"
            "Split the data into parts, and pass one at a time."
        )
    return rows._replace(ids=rows.ids + first)


def packer(rows: HostRows) -> Callable[[Int[np.ndarray, " n"], int, int], Packed]:
    """A function from `(chosen, num_rows, capacity)` to the chosen rows, which must fit."""
    starts = np.cumsum(rows.lengths) - rows.lengths

    def pack(chosen: Int[np.ndarray, " n"], num_rows: int, capacity: int) -> Packed:
        lengths = rows.lengths[chosen]
        ends, total = np.cumsum(lengths), lengths.sum()
        offsets = np.full(num_rows + 1, total, np.int32)
        offsets[: len(chosen)] = ends - lengths
        ids = np.full(num_rows, NO_ROW, np.int32)
        ids[: len(chosen)] = rows.ids[chosen]
        sources = np.repeat(starts[chosen] - offsets[: len(chosen)], lengths)
        sources += np.arange(total)
        fields = [np.zeros((capacity, *x.shape[1:]), x.dtype) for x in rows.fields]
        for x, out in zip(rows.fields, fields, strict=True):
            x.take(sources, axis=0, out=out[:total], mode="clip")  # "raise" would copy twice.
        return Packed(fields, offsets, ids)

    return pack
