"""Copies of offsets, and which offsets they are copies of."""

import weakref
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
from jaxtyping import PyTree

from .._kernels import in_shard_map, is_staging, is_traced

# By the id of each copy that is alive.
_originals: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_copy = jax.jit(jnp.copy)


def original(offsets: Any) -> Any:
    """The offsets that these are a copy of, or else these. If two `Ragged`s have the same object
    here, their rows need no comparing.
    """
    found = _originals.get(id(offsets), offsets)
    donated = isinstance(found, jax.Array) and not is_traced(found) and found.is_deleted()
    return offsets if donated else found


def note_copy(copy: Any, source: Any) -> None:
    _originals[id(copy)] = original(source)
    weakref.finalize(copy, _originals.pop, id(copy), None)


def offsets_for(values: PyTree, offsets: Any) -> Any:
    """These offsets, for a new `Ragged` with these values.

    Outside `jit` it gets a buffer of its own. Donating it would otherwise delete the other's.
    """
    if not isinstance(offsets, jax.Array) or is_traced(offsets):
        return offsets
    if (is_traced(*jax.tree.leaves(values)) and is_staging()) or in_shard_map():
        return offsets
    with jax.core.eval_context():
        copy = _copy(offsets)
    note_copy(copy, offsets)
    return copy
