"""Random keys for rows and elements. Each key depends only on its own row and position.

The keys reach the user's function as plain bits. The padding is filled with copies of real
arguments, and if those were typed keys, JAX's check for reused keys would report the copies.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, UInt32

from .. import _kernels as kernels
from .._kernels import Offsets
from .base import Ragged, offsets_of
from .checks import Checks
from .descend import with_elements
from .layout import capacity, slot_positions
from .levels import shared_levels


def is_one_key(key: Any) -> bool:
    """Whether it is one key, from `jax.random.key` or from `jax.random.PRNGKey`."""
    if not isinstance(key, jax.Array | np.ndarray):
        return False
    return key.ndim == 0 if kernels.is_key(key.dtype) else key.ndim == 1 and key.dtype == np.uint32


def _require_key(key: Any) -> None:
    if not is_one_key(key):
        found = f"{key.dtype}{list(key.shape)}" if hasattr(key, "shape") else repr(key)
        raise TypeError(
            f"key must be one JAX random key, but it is {found}.\n"
            "Pass jax.random.key(seed). An array with one key per row goes among the other "
            "arguments."
        )


def _from_bits(bits: Array, like: Any) -> Array:
    """Keys of the kind that the user passed."""
    return jax.random.wrap_key_data(bits, dtype=like.dtype) if kernels.is_key(like.dtype) else bits


@jax.jit
def _per_row(key: PRNGKeyArray, offsets: Offsets) -> UInt32[Array, "rows ..."]:
    # Unlike jax.random.split, this never depends on how many keys are made.
    rows = jnp.arange(len(offsets) - 1, dtype=jnp.uint32)
    return jax.random.key_data(jax.vmap(jax.random.fold_in, (None, 0))(key, rows))


@functools.partial(jax.jit, static_argnums=2)
def _per_slot(
    key: PRNGKeyArray, offsets: Offsets, slots: int, bits: UInt32[Array, "rows ..."]
) -> UInt32[Array, "slots ..."]:
    of_rows = _from_bits(kernels.broadcast(offsets, bits, slots), key)
    keys = jax.vmap(jax.random.fold_in)(of_rows, slot_positions(offsets, slots))
    return jax.random.key_data(keys)


def row_keys(r: Ragged, key: Any) -> UInt32[Array, "rows ..."]:
    """The bits of `fold_in(key, row)` for each row."""
    _require_key(key)
    return _per_row(key, offsets_of(r))


def element_keys(r: Ragged, key: Any) -> Ragged:
    """The bits of `fold_in(fold_in(key, row), position)` for each element.

    Nested rows fold in the position at each level.
    """
    _require_key(key)
    bits = _per_row(key, offsets_of(r, nested_ok=True))
    for level in shared_levels(r):
        bits = _per_slot(key, level.offsets, capacity(level), bits)
    return with_elements(r, bits, Checks())


def taking_key_last(f: Callable[..., Any], like: Any) -> Callable[..., Any]:
    """Wraps `f` to take key bits as a last argument. `f` gets them as `key=`, typed as `like`."""

    def call(*args: Any) -> Any:
        try:
            return f(*args[:-1], key=_from_bits(args[-1], like))
        except TypeError as error:
            if "argument 'key'" in str(error):
                error.add_note("Given a key, the function needs a last parameter named key.")
            raise

    return call
