"""Random rows of rows as Python lists, and the same rows as a `Ragged` with junk in its padding."""

import jax
import numpy as np

from ragged import Ragged

# A list stands for a ragged axis, a dict for a record, and a tuple for the shape of an element.
KINDS = {
    "two": [[()]],
    "three": [[[(2,)]]],
    "record": [dict(a=[()], b=[dict(c=[()], d=())], w=(2,))],
}


def draw(rng, kind):
    if isinstance(kind, dict):
        return {name: draw(rng, x) for name, x in kind.items()}
    if isinstance(kind, list):
        return [draw(rng, kind[0]) for _ in range(rng.choice([0, 0, 1, 2, 3]))]
    return rng.integers(1, 99, kind).astype(float).tolist()


def draw_rows(seed, kind, count):
    rng = np.random.default_rng(seed)
    return [draw(rng, kind) for _ in range(count)]


def _junk(kind):
    if isinstance(kind, dict):
        return {name: _junk(x) for name, x in kind.items()}
    return [_junk(kind[0])] if isinstance(kind, list) else np.full(kind, np.nan).tolist()


def build(items, kind, sizes=None):
    """Each level has one slot of padding, or else these capacities. As in a rebuilt pytree, the
    first inner row in the padding is not empty: it holds NaN.
    """
    if isinstance(kind, dict):
        return {name: build([x[name] for x in items], kind[name], sizes) for name in kind}
    if isinstance(kind, tuple):
        return jax.device_put(np.array(items, np.float32).reshape(-1, *kind))
    slots = [x for row in items for x in row]
    spare = 1 if sizes is None else sizes[0] - len(slots)
    assert spare > 0
    slots += [_junk(kind[0])] + [_blank(kind[0])] * (spare - 1)
    values = build(slots, kind[0], sizes and sizes[1:])
    offsets = jax.device_put(np.cumsum([0, *map(len, items)], dtype=np.int32))
    return jax.tree.structure(Ragged.axes(0, 0)).unflatten([values, offsets])


def _blank(kind):
    if isinstance(kind, dict):
        return {name: _blank(x) for name, x in kind.items()}
    return [] if isinstance(kind, list) else _junk(kind)


def totals(items, kind, axis=1):
    """`(axis, number of elements)` for each ragged axis of each field."""
    if isinstance(kind, dict):
        return [n for name in kind for n in totals([x[name] for x in items], kind[name], axis)]
    if isinstance(kind, tuple):
        return []
    slots = [x for row in items for x in row]
    return [(axis, len(slots)), *totals(slots, kind[0], axis + 1)]


def capacities(x, axis=1):
    """The set of `(axis, capacity)` over all levels and fields."""
    if isinstance(x, dict):
        return {n for field in x.values() for n in capacities(field, axis)}
    return {(axis, x.capacity)} | capacities(x.values, axis + 1) if isinstance(x, Ragged) else set()
