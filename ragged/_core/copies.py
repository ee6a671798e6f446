"""Remembers which offsets are copies of which, so that equal rows need no comparing.

Offsets are copied when a result needs its own buffer, and when a run-time check guards them.
"""

import weakref
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
from jaxtyping import PyTree

from .._kernels import in_shard_map, is_staging, is_traced

# Maps the id of each live copy to the offsets that it was copied from.
_originals: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_copy = jax.jit(jnp.copy)


def original(offsets: Any) -> Any:
    """The offsets that these were copied from, or these themselves if they are not a copy.

    If it returns the same object for two `Ragged`, they have the same rows.
    """
    found = _originals.get(id(offsets), offsets)
    donated = isinstance(found, jax.Array) and not is_traced(found) and found.is_deleted()
    return offsets if donated else found


def note_copy(copy: Any, source: Any) -> None:
    _originals[id(copy)] = original(source)
    weakref.finalize(copy, _originals.pop, id(copy), None)


def offsets_for(values: PyTree, offsets: Any) -> Any:
    """The offsets to give a new `Ragged` with these values.

    Outside `jit` they are a copy. If two `Ragged` shared a buffer, donating one would delete both.
    """
    if not isinstance(offsets, jax.Array) or is_traced(offsets):
        return offsets
    if (is_traced(*jax.tree.leaves(values)) and is_staging()) or in_shard_map():
        return offsets
    with jax.core.eval_context():
        copy = _copy(offsets)
    note_copy(copy, offsets)
    return copy
