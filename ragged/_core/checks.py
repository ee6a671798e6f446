"""Checks that raise at once on concrete data, and at run time on traced data."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._kernels import checks_enabled, hide_constant, is_traced
from .base import Ragged, is_ragged, parts_of, same_rows
from .conditions import Condition, both, guarded, require_none
from .copies import note_copy
from .operation import current_call

_Tree = TypeVar("_Tree")


def numpy_if_concrete(*arrays: Any) -> tuple[Any, ...]:
    """`(np, *host_arrays)` if none is traced, or else `(jnp, *arrays)`.

    Inside `jit`, `jnp` would turn even concrete offsets into tracers.
    """
    if is_traced(*arrays):
        return jnp, *map(hide_constant, arrays)
    return np, *map(np.asarray, arrays)


def _note_inner_copies(copies: Any, sources: Any) -> None:
    for copy, source in zip(parts_of(copies), parts_of(sources), strict=True):
        if is_ragged(copy):
            note_copy(copy.offsets, source.offsets)
            _note_inner_copies(copy.values, source.values)


class Checks:
    """Collects the checks of one operation, which must pass its result through `guard`.

    `jax.export` cannot serialise a run-time check, so it normally refuses the function. If the
    checks are `exportable`, it leaves them out instead, and the user needs no `checks=False`.
    """

    def __init__(self, *, exportable: bool = False) -> None:
        self._ok: Any = True  # True, or a traced flag that exists only once the checks have passed.
        self._pending: list[Condition] = []
        self._earlier: Any = True  # The result of the checks that run before the pending ones.
        self._exportable = exportable

    def fail_if(self, bad: Any, error: type[Exception], message: str, **numbers: Any) -> None:
        """Raises `error` if any of `bad`, a scalar or a vector, is true.

        If `bad` is traced, JAX raises at run time instead. `message` is a format string. It may
        use `{index}`, the first place where `bad` is true, and any of `numbers`. A vector among
        those is read at that place.
        """
        if not is_traced(bad):
            if np.any(bad):
                index = int(np.argmax(bad))
                found = {k: x[index] if np.ndim(x) else x for k, x in numbers.items()}
                raise error(message.format(index=index, **found))
        elif checks_enabled() and bad.size:
            arrays = {k: x for k, x in numbers.items() if not isinstance(x, int | str)}
            fields = {k: f"{{{i}}}" for i, k in enumerate(["index", *arrays], start=1)}
            condition = Condition(bad, list(arrays.values()), message.format(**(numbers | fields)))
            self._pending.append(condition)
            self._earlier, self._ok = both(self._earlier, self._ok), True
            if call := current_call():
                call.conditions.append(condition)

    def _run_pending(self) -> None:
        if call := current_call():
            call.earlier.append(self._earlier)
        options = dict(exportable=self._exportable, group=call and call.group)
        self._ok = both(self._ok, require_none(self._earlier, self._pending, **options))
        self._pending, self._earlier = [], True

    def inherit(self, offsets: Any) -> None:
        """Makes the result also wait for any checks that these offsets have been guarded by."""
        if is_traced(offsets):
            self._ok = self._ok & (lax.optimization_barrier(offsets[-1]) >= 0)

    def guard(self, result: _Tree) -> _Tree:
        """Makes each array of `result` depend on the run-time checks, or XLA would remove them."""
        if self._pending:
            self._run_pending()
        if self._ok is True:
            return result
        leaves, structure = jax.tree.flatten(result)  # A record's static fields may not hash.
        return structure.unflatten(guarded(self._ok, leaves))

    def guard_rows(self, r: Ragged, values: Any) -> Ragged:
        """`guard`, for a result that has these values in the rows of `r`."""
        out = self.guard(same_rows(r, values))
        if self._ok is not True:
            note_copy(out.offsets, r.offsets)
            _note_inner_copies(out.values, values)
        return out
