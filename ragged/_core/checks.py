"""Checks that raise at once on concrete data, and at run time on traced data."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Int

from .._kernels import checks_enabled, find, hide_constant, is_traced, masked, runtime_check, take
from .base import Ragged, is_ragged, parts_of, same_rows
from .copies import note_copy

_Tree = TypeVar("_Tree")
# From this many flags on, the search kernel is quicker than XLA's minimum.
_MANY = 1024


def numpy_if_concrete(*arrays: Any) -> tuple[Any, ...]:
    """`(np, *host_arrays)` if none is traced, or else `(jnp, *arrays)`.

    Inside `jit`, `jnp` would turn even concrete offsets into tracers.
    """
    if is_traced(*arrays):
        return jnp, *map(hide_constant, arrays)
    return np, *map(np.asarray, arrays)


@jax.jit
def _first_bad(
    ok: Bool[ArrayLike, ""], bad: Bool[Array, "..."], numbers: list[Int[Array, "..."]]
) -> tuple[Bool[Array, ""], Int[Array, " count"]]:
    bad = bad.ravel()
    if len(bad) < _MANY:
        first = jnp.min(jnp.where(bad, jnp.arange(len(bad), dtype=jnp.int32), len(bad)))
    else:
        first = find(jnp.array([0, len(bad)], jnp.int32), bad, jnp.ones(1, bool))[0]
    # The select gives a shared number the sharding of `first`, as an explicit mesh demands.
    found = [take(masked(bad, x), first) if x.ndim else masked(first >= 0, x) for x in numbers]
    # Depending on the earlier checks runs them first, so the root cause is the one reported.
    return (first < len(bad)) & ok, jnp.stack([first, *found], dtype="int32")


@jax.jit
def _guard(ok: Bool[Array, ""], leaves: list[Array]) -> list[Array]:
    return [masked(ok, x) for x in leaves]


def _note_inner_copies(copies: Any, sources: Any) -> None:
    for copy, source in zip(parts_of(copies), parts_of(sources), strict=True):
        if is_ragged(copy):
            note_copy(copy.offsets, source.offsets)
            _note_inner_copies(copy.values, source.values)


class Checks:
    """The checks of one operation. Its result must go through `guard`.

    `jax.export` refuses a function with a run-time check, but leaves out the `exportable` ones.
    Those are for operations that users can export without `checks=False`.
    """

    def __init__(self, *, exportable: bool = False) -> None:
        self._ok: Any = True
        self._exportable = exportable

    def fail_if(self, bad: Any, error: type[Exception], message: str, **numbers: Any) -> None:
        """Fails if any of `bad`, a scalar or a vector, is true.

        The message may name `{index}`, the first bad place, and any of `numbers`: scalars, or
        vectors that are read at that place.
        """
        if not is_traced(bad):
            if np.any(bad):
                index = int(np.argmax(bad))
                found = {k: x[index] if np.ndim(x) else x for k, x in numbers.items()}
                raise error(message.format(index=index, **found))
        elif checks_enabled() and bad.size:
            arrays = {k: x for k, x in numbers.items() if not isinstance(x, int | str)}
            fields = {k: f"{{{i}}}" for i, k in enumerate(["index", *arrays])}
            message = message.format(**(numbers | fields))
            failed, reported = _first_bad(self._ok, bad, list(arrays.values()))
            # Not jitted: if a branch shared the function, devices could not fail together.
            self._ok = runtime_check(failed, reported, message, self._exportable)

    def inherit(self, offsets: Any) -> None:
        """Also fails if the checks that guard these offsets do."""
        if is_traced(offsets):
            self._ok = self._ok & (lax.optimization_barrier(offsets[-1]) >= 0)

    def guard(self, result: _Tree) -> _Tree:
        """Makes each array depend on the run-time checks, which would otherwise be dead code."""
        if self._ok is True:
            return result
        leaves, structure = jax.tree.flatten(result)  # A record's static fields may not hash.
        return structure.unflatten(_guard(self._ok, leaves))

    def guard_rows(self, r: Ragged, values: Any) -> Ragged:
        """`guard`, for a result that has these values in the rows of `r`."""
        out = self.guard(same_rows(r, values))
        if self._ok is not True:
            note_copy(out.offsets, r.offsets)
            _note_inner_copies(out.values, values)
        return out
