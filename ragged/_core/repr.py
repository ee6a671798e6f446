"""A short description of any `Ragged`: its rows if they can be read, or else its shape."""

import re
from typing import Any

import equinox as eqx
import jax
import numpy as np

from .._kernels import is_key, is_traced
from . import layout
from .base import Ragged, is_record, offsets_of

_MAX_CHARACTERS = 360


def _is_readable(x: Any) -> bool:
    if isinstance(x, jax.Array):
        return not (is_traced(x) or is_key(x.dtype) or x.is_deleted()) and x.is_fully_addressable
    return isinstance(x, np.ndarray)


def _rows(x: np.ndarray, offsets: np.ndarray, edge: int) -> str:
    def row(i: int) -> str:
        elements = x[offsets[i] : offsets[i + 1]]
        text = np.array2string(elements, separator=",", threshold=2 * edge, edgeitems=edge)
        return re.sub(r"\s+", "", text).replace(",", ", ")

    count = len(offsets) - 1
    if count <= 2 * edge:
        return f"[{', '.join(map(row, range(count)))}]"
    return f"[{', '.join([*map(row, range(edge)), '...', *map(row, range(count - edge, count))])}]"


def describe(self: Ragged) -> str:
    try:
        offsets = offsets_of(self, stack_ok=True)
    except (TypeError, ValueError):
        values, bounds = (eqx.tree_pformat(x) for x in (self.values, self.offsets))
        return f"Ragged(values={values}, offsets={bounds})"

    record, rows = is_record(self.values), layout.num_rows(self)
    fields = {
        jax.tree_util.keystr(path, simple=True, separator=".") + "=" * record: x
        for path, x in jax.tree.leaves_with_path(self.values)
    }
    capacity = f"capacity={layout.capacity(self)}"
    if offsets.ndim == 1 and all(map(_is_readable, (offsets, *fields.values()))):
        for edge in (3, 2, 1):
            shown = [k + _rows(np.asarray(x), np.asarray(offsets), edge) for k, x in fields.items()]
            shown += [f"num_rows={rows}"] * (rows > 2 * edge)
            shown += [] if record else [f"dtype={self.values.dtype}"]
            if len(text := f"Ragged({', '.join([*shown, capacity])})") <= _MAX_CHARACTERS:
                return text
    shown = [
        f"{name}{x.dtype}{[rows, None, *x.shape[offsets.ndim :]]}" for name, x in fields.items()
    ]
    shown += [f"batch_shape={offsets.shape[:-1]}"] * (offsets.ndim > 1)
    return f"Ragged({', '.join([*shown, capacity])})"
