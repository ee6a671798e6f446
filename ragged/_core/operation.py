"""Joining the run-time checks of one public call, so that a GPU waits for the host only once.

An operation may convert its arguments and call other operations, each with checks of its own.
"""

import contextvars
import dataclasses
import functools
import types
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
from jax.extend.core import get_opaque_trace_state

from .._kernels import CheckGroup, is_staging, is_traced
from .conditions import Condition, both, guarded, require_none
from .copies import note_copy, original

_Function = TypeVar("_Function", bound=Callable[..., Any])
_LAZY = (types.GeneratorType, map)


@dataclasses.dataclass
class Call:
    """The outermost public call in a trace, and what has been checked in it so far."""

    trace: Any
    group: CheckGroup = dataclasses.field(default_factory=CheckGroup)
    conditions: list[Condition] = dataclasses.field(default_factory=list)
    # For each check, the result of the checks that must run before it, or True.
    earlier: list[Any] = dataclasses.field(default_factory=list)

    def keep_checks(self) -> None:
        """Excludes the checks so far from the joint check, which would run only at the end."""
        self.group, self.earlier = CheckGroup(), []


_call = contextvars.ContextVar[Call | None]("call", default=None)


def current_call() -> Call | None:
    """The public call that is running, if any.

    It is None inside an inner trace, such as that of a user's function. Values cannot leave such a
    trace, so its checks cannot join those of the call.
    """
    call = _call.get()
    return call if call is not None and call.trace == get_opaque_trace_state() else None


def _join_checks(call: Call, operands: Any, result: Any) -> Any:
    """`result`, made to depend on one check of all the conditions."""
    leaves, structure = jax.tree.flatten(result)
    # Only new traced arrays can depend on a check, so leave concrete ones and operands alone.
    given = set(map(id, jax.tree.leaves(operands)))
    made = {id(x): x for x in leaves if is_traced(x) and id(x) not in given}
    call.group.joined = True
    ok = require_none(functools.reduce(both, call.earlier), call.conditions, is_joint=True)
    copies = dict(zip(made, guarded(ok, list(made.values())), strict=True))
    for key, x in made.items():
        if original(x) is not x:
            note_copy(copies[key], x)
    return structure.unflatten(copies.get(id(x), x) for x in leaves)


def operation(function: _Function) -> _Function:
    """Marks a public function that may check traced data, and joins its checks into one.

    The function's result must be a pytree.
    """

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        if current_call() is not None:
            return function(*args, **kwargs)
        # A generator runs the user's own code, whose checks are not part of this call.
        args = tuple(list(x) if isinstance(x, _LAZY) else x for x in args)
        token = _call.set(call := Call(get_opaque_trace_state()))
        try:
            result = function(*args, **kwargs)
        finally:
            _call.reset(token)
        # Outside `jit` the checks have run already.
        several = len(call.earlier) > 1 and is_staging()
        return _join_checks(call, (args, kwargs), result) if several else result

    return cast(_Function, run)
