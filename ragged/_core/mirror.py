"""Lets a user's function keep what it makes on its first call, as Flax keeps its parameters.

An operation traces the function inside a loop or a branch, and a value from such a trace cannot be
used outside it. Users expect what `jax.vmap` allows: a value may be kept if it does not depend on
the mapped arguments. So each step that does not depend on the arguments runs twice. It runs inside,
for the result, and also where the operation was called, for the function to keep. The compiler
drops whichever copy is unused.

The mirror also notices a step that might hang or raise. The operation's earlier run-time checks
must then run before that step, and not be joined into one check at the end.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.core
from jax.extend.core import Primitive, set_current_trace, take_current_trace

from .._kernels import is_traced
from .._kernels.harmless import is_harmless_call
from .operation import Call, current_call


class _Mirror(jax.core.Trace):
    """Hands each step to the `inner` trace, and repeats it in the `outer` one if it can."""

    def __init__(self, outer: Any, inner: Any, arguments: Sequence[Any], call: Call | None) -> None:
        super().__init__()
        self.requires_low = False  # The inner and outer traces decide that for themselves.
        self._outer: Any = outer
        self._inner, self._call = inner, call
        # The values that exist only inside, and the (outer, inner) pairs of those computed twice.
        # Both dicts are keyed by id, and keep the objects alive so that no id is reused.
        self._inner_only = {id(x): x for x in arguments if is_traced(x)}
        self._twins: dict[int, tuple[Any, Any]] = {}

    def _inside(self, x: Any) -> Any:
        return self._twins[id(x)][1] if id(x) in self._twins else x

    def _keep_inside(self, out: Any) -> Any:
        self._inner_only.update((id(x), x) for x in jax.tree.leaves(out) if is_traced(x))
        return out

    def _run_outside(self, out: Any, repeat: Callable[[], Any]) -> Any:
        """Runs `repeat` in the outer trace. The function gets that copy in place of `out`."""
        if self._outer is None:
            return self._keep_inside(out)
        if not is_traced(*jax.tree.leaves(out)):
            return out
        with set_current_trace(self._outer), jax.debug_nans(False), jax.debug_infs(False):
            copy = repeat()
        pairs = zip(jax.tree.leaves(copy), jax.tree.leaves(out), strict=True)
        self._twins.update((id(a), (a, b)) for a, b in pairs)
        return copy

    def _run_checks_first(self) -> None:
        if self._call:
            self._call.keep_checks()

    def process_primitive(self, primitive: Primitive, operands: Any, params: Any, /) -> Any:
        if self._call and self._call.earlier and not is_harmless_call(primitive, params):
            self._run_checks_first()
        with set_current_trace(self._inner):
            out = primitive.bind(*map(self._inside, operands), **params)
        inner_only = any(id(x) in self._inner_only for x in operands)
        donates = any(params.get("donated_invars", ()))
        if inner_only or donates or not is_harmless_call(primitive, params):
            return self._keep_inside(out)
        return self._run_outside(out, lambda: primitive.bind(*operands, **params))

    def stage_value(self, val: Any) -> Any:
        if is_traced(val):
            return val
        return self._run_outside(self._inner.stage_value(val), lambda: self._outer.stage_value(val))

    # These three take Python functions, which may close over inner values, so they never repeat.

    def process_call(self, *args: Any, **params: Any) -> Any:
        self._run_checks_first()
        return self._keep_inside(self._inner.process_call(*args, **params))

    def process_custom_jvp_call(self, *args: Any, **params: Any) -> Any:
        self._run_checks_first()
        return self._keep_inside(self._inner.process_custom_jvp_call(*args, **params))

    def process_custom_vjp_call(self, *args: Any, **params: Any) -> Any:
        self._run_checks_first()
        return self._keep_inside(self._inner.process_custom_vjp_call(*args, **params))

    def __getattr__(self, name: str) -> Any:
        # The mirror cannot see the results of any other hook, so after one it stops repeating.
        if name.startswith("process_"):
            self._outer = None
        return getattr(self._inner, name)


def mirrored(f: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `f`, so that what it makes without its arguments is valid in the caller's trace.

    That holds for the first call of `f` only. An operation may call it once per bucket width, and
    making new parameters each time would be a mistake. JAX then reports a leaked tracer.
    """
    call = current_call()
    with take_current_trace() as outer:
        done = jax.debug_key_reuse.value  # That check would see each key used twice, so opt out.

    def run(*args: Any) -> Any:
        nonlocal done
        if done:
            return f(*args)
        with take_current_trace() as inner:
            mirror = _Mirror(outer, inner, jax.tree.leaves(args), call)
        with set_current_trace(mirror):
            out = f(*args)
        done = True
        return out

    return run
