"""A short description of any `Ragged`: its rows if they can be read, or else its shape."""

import re
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import numpy as np

from .._kernels import is_key, is_traced
from . import layout
from .base import Ragged, is_ragged, offsets_of

_LONGEST = 360  # In characters.


def _is_readable(x: Any) -> bool:
    if isinstance(x, jax.Array):
        return not (is_traced(x) or is_key(x.dtype) or x.is_deleted()) and x.is_fully_addressable
    return isinstance(x, np.ndarray)


def _fields(r: Ragged, path: tuple[Any, ...] = ()) -> Iterator[tuple[str, list[Ragged], Any]]:
    """Each array, with its label and the levels above it."""
    for keys, x in jax.tree.leaves_with_path(r.values, is_leaf=is_ragged):
        if is_ragged(x):
            yield from ((name, [r, *levels], y) for name, levels, y in _fields(x, (*path, *keys)))
        else:
            name = jax.tree_util.keystr((*path, *keys), simple=True, separator=".")
            yield name + "=" * bool(path or keys), [r], x


def _rows(x: np.ndarray, levels: list[np.ndarray], edge: int, room: int) -> str:
    """The rows of `levels[0]` as text, with `edge` items shown at each end of a long list.

    It gives up once the text is longer than `room`, because each level at least doubles the work.
    """
    if not levels:
        text = np.array2string(x, separator=",", threshold=2 * edge, edgeitems=edge)
        return re.sub(r"\s+", "", text).replace(",", ", ")
    (offsets, *below), shown = levels, []
    count = len(offsets) - 1
    for i in range(count) if count <= 2 * edge else [*range(edge), -1, *range(count - edge, count)]:
        if room < 0:
            break
        if i < 0:
            shown.append("...")
        elif below:
            inner = below[0][offsets[i] : int(offsets[i + 1]) + 1]
            shown.append(_rows(x, [inner, *below[1:]], edge, room))
        else:
            shown.append(_rows(x[offsets[i] : offsets[i + 1]], [], edge, room))
        room -= len(shown[-1])
    return f"[{', '.join(shown)}]"


def _capacity(fields: list[list[Ragged]]) -> str:
    """The capacity of each level. If the fields differ at a level, it shows all, as in `7|9`."""
    sizes = [
        dict.fromkeys(str(layout.capacity(levels[i])) for levels in fields if i < len(levels))
        for i in range(max(map(len, fields)))
    ]
    text = ", ".join(map("|".join, sizes))
    return f"capacity={text}" if len(sizes) == 1 else f"capacity=({text})"


def describe(self: Ragged) -> str:
    try:
        offsets = offsets_of(self, stack_ok=True, nested_ok=True)
    except (TypeError, ValueError):
        values, bounds = (eqx.tree_pformat(x) for x in (self.values, self.offsets))
        return f"Ragged(values={values}, offsets={bounds})"

    fields, rows = list(_fields(self)), layout.num_rows(self)
    capacity = _capacity([levels for _, levels, _ in fields])
    if all(map(_is_readable, jax.tree.leaves(self))) and all(
        level.offsets.ndim == 1 for _, levels, _ in fields for level in levels
    ):
        for edge in (3, 2, 1):
            shown = [
                name + _rows(np.asarray(x), [np.asarray(r.offsets) for r in levels], edge, _LONGEST)
                for name, levels, x in fields
            ]
            shown += [f"num_rows={rows}"] * (rows > 2 * edge)
            shown += [f"dtype={x.dtype}" for name, _, x in fields if not name]
            if len(text := f"Ragged({', '.join([*shown, capacity])})") <= _LONGEST:
                return text
    shown = [
        f"{name}{x.dtype}{[rows, *[None] * len(levels), *x.shape[levels[-1].offsets.ndim :]]}"
        for name, levels, x in fields
    ]
    shown += [f"batch_shape={offsets.shape[:-1]}"] * (offsets.ndim > 1)
    return f"Ragged({', '.join([*shown, capacity])})"
