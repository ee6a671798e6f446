"""Joining the rows of several `Ragged`."""

from collections.abc import Iterable
from typing import Any

import jax

from .._core import layout
from .._core.arguments import as_size, on_device
from .._core.base import Ragged, build, require_alike
from .._core.checks import numpy_if_concrete
from .._core.fields import copy_runs, values_of
from .._core.join import concatenate
from .._core.offsets import to_offsets


def concat(parts: Iterable[Ragged], axis: int = 0) -> Ragged:
    """Append rows (`axis=0`), or join the parts row by row (`axis=1`). Capacities add.

    Dtypes are promoted as in `jnp.concatenate`, but an integer that would wrap or round raises.

    >>> a, b = Ragged.from_rows([[1, 2], []]), Ragged.from_rows([[3], [4]])
    >>> ragged.concat([a, b]).to_list()
    [[1, 2], [], [3], [4]]
    >>> ragged.concat([a, b], axis=1).to_list()
    [[1, 2, 3], [4]]
    """
    parts = require_alike(parts, "concat")
    if axis not in (0, 1):
        raise ValueError(
            f"concat takes axis=0 (append rows) or axis=1 (join row by row), but got {axis!r}.\n"
            "To join features, use a.map(lambda x, y: jnp.concatenate([x, y]), b)."
        )
    counts = [layout.num_rows(r) for r in parts]
    if axis == 1 and len(set(counts)) > 1:
        raise ValueError(
            f"concat with axis=1 needs the same number of rows throughout, but got {counts}.\n"
            "To append rows, pass axis=0."
        )
    capacity = as_size(sum(map(layout.capacity, parts)), "The summed capacity")

    # Each row of each part is one run of the joined buffers. Only their order differs by axis.
    xp, *all_offsets = numpy_if_concrete(*(r.offsets for r in parts))
    starts, base = [], 0
    for r, offsets in zip(parts, all_offsets, strict=True):
        starts.append(offsets[:-1] + base)
        base += layout.capacity(r)

    def in_order(runs: list[Any]) -> Any:
        return xp.concatenate(runs) if axis == 0 else xp.stack(runs, axis=1).ravel()

    runs = to_offsets(in_order([xp.diff(offsets) for offsets in all_offsets]))
    offsets = on_device(runs if axis == 0 else runs[:: len(parts)].copy())
    bounds = [r.offsets for r in parts]
    joined = jax.tree.map(lambda *xs: concatenate(bounds, xs, "concat"), *map(values_of, parts))
    return build(type(parts[0]), copy_runs(runs, joined, in_order(starts), capacity), offsets)
