"""The run-time check. It has no rows and no derivative, so it is a bare primitive.

One check may have several messages. The compiled CPU handler takes them one by one. Everywhere else
they share one branch, because a GPU waits for the host at each branch.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn
from jaxtyping import Array, Bool, Int32

from .. import config, partition, primitives, surroundings, target
from ..cpu.loader import Handler
from ..handler_call import lower_call
from ..portable import check as portable

_HANDLER = Handler("ragged_check", ["message"])


@dataclasses.dataclass
class CheckGroup:
    """Links the checks of one operation, which learns only at its end whether it made several.

    If it did, the operation sets `joined`, and adds a joint check of all their conditions. Lowering
    keeps the separate checks for the compiled CPU handler, and the joint check everywhere else.
    """

    joined: bool = False

    def __hash__(self) -> int:  # It is a parameter in a trace, so its hash must not change.
        return 0


def runtime_check(
    bad: Bool[Array, ""],
    numbers: Int32[Array, " count"],
    messages: tuple[str, ...],
    *,
    exportable: bool = False,
    group: CheckGroup | None = None,
    is_joint: bool = False,
) -> Bool[Array, ""]:
    """True, or a run-time error with `messages[numbers[0]].format(*numbers)` if `bad`.

    The check runs only if something depends on its result. `jax.export` cannot hold a check, so
    it leaves out one that is `exportable`, and refuses any other.
    """
    params = dict(exportable=exportable, group=group, is_joint=is_joint)
    ok = run_check(bad, numbers, messages=messages, backend=config.requested_backend(), **params)
    # A joint check guards all the results, even those that the members of a `vmap` or the devices
    # of a `shard_map` share. Those must stay shared, so it gives one True for all of them.
    return _for_all_p.bind(ok)[0] if is_joint else ok


def is_check(eqn: JaxprEqn) -> bool:
    return eqn.primitive is _check_p


def run_check(
    bad: Bool[Array, " *batch"], numbers: Int32[Array, "*batch count"], **params: Any
) -> Bool[Array, " *batch"]:
    """Binds the check's primitive. `params` are those of its equation in a trace."""
    return primitives.bind(_check_p, bad, numbers, **params)[0]


def _like_bad(bad: Any, numbers: Any, **params: Any) -> list[Any]:
    return [bad.update(weak_type=False)]


def _one_by_one(
    together: Callable[..., Array] | None, messages: tuple[str, ...], bad: Array, numbers: Array
) -> Array:
    def call_handler(message: str, *arrays: Array) -> Array:
        return _handler_p.bind(*arrays, message=message)[0]

    ok: Any = True
    for i, message in enumerate(messages):
        check = functools.partial(call_handler, message)
        # The messages run in order, so if several members fail, the earliest message is reported.
        operands = bad & (numbers[..., 0] == i) & ok if len(messages) > 1 else bad, numbers
        ok = together(check, *operands) if together else check(*operands)
    return ok


def _in_one_branch(
    together: Callable[..., Array] | None, messages: tuple[str, ...], bad: Array, numbers: Array
) -> Array:
    fail = functools.partial(_host_p.bind, messages=messages)
    return (together or portable.check)(lambda *xs: fail(*xs)[0], bad, numbers)


def _lower_check(
    ctx: Any,
    /,
    *operands: Any,
    messages: tuple[str, ...],
    backend: config.Backend,
    exportable: bool,
    group: CheckGroup | None,
    is_joint: bool,
) -> Any:
    shape, exporting = ctx.avals_out[0].shape, primitives.is_exporting(ctx)
    if exporting and not (exportable or is_joint):
        raise ValueError(
            "This function checks traced data at run time, which jax.export cannot serialise.\n"
            "Export it inside `with ragged.options(checks=False):`. The check reads: " + messages[0]
        )
    on_cpu = primitives.only_platform(ctx) == "cpu" and not target.on_accelerator()
    native = on_cpu and not exporting and _HANDLER.can_run({}, backend)
    # Drop the joint check or its parts. The CPU handler keeps the parts: they cost it no wait, and
    # the joint check would cost a pass over the result.
    if exporting or (is_joint if native else group is not None and group.joined):
        return primitives.lower_function(lambda *_: [jnp.ones(shape, bool)], ctx, *operands)

    axes, devices = surroundings.axes_in_step(ctx), partition.automatic_devices(ctx)
    together = functools.partial(portable.fail_together, axes, devices)
    check = functools.partial(
        _one_by_one if native else _in_one_branch,
        together if axes or devices > 1 else None,
        messages,
    )
    pinned = surroundings.is_in_while_loop()

    def run(bad: Array, numbers: Array) -> list[Array]:
        # XLA would move a check out of a while loop, even one that takes no step. It leaves the
        # check in place if that depends on a random number.
        bad = bad & (lax.rng_uniform(0.0, 1.0, ()) < 2) if pinned else bad
        return [jnp.broadcast_to(check(bad, numbers), shape)]

    return primitives.lower_function(run, ctx, *operands)


def _lower_host(ctx: Any, *operands: Any, messages: tuple[str, ...]) -> Any:
    """Avoids `jax.pure_callback`, which needs a CPU device. `JAX_PLATFORMS=cuda` leaves none."""
    report = functools.partial(portable.report, messages=messages)
    return primitives.lower_host_call(report, ctx, *operands)


def _lower_pure_callback(ctx: Any, *operands: Any, messages: tuple[str, ...]) -> Any:
    """A TPU's call to the host must say which devices take part, and only JAX can write that."""

    def report(*arrays: Any) -> None:
        portable.report(*map(np.asarray, arrays), messages=messages)

    result = jax.ShapeDtypeStruct((), bool)
    return primitives.lower_function(
        lambda *arrays: [jax.pure_callback(report, result, *arrays)], ctx, *operands
    )


def _new_check_primitive(name: str, result_types: Callable[..., Any]) -> Any:
    return primitives.new_primitive(name, result_types, shared=[False, False])


# These two are bound only while a check is lowered.
_handler_p = _new_check_primitive("handler_check", _like_bad)
_host_p = _new_check_primitive("host_check", lambda bad, numbers, **_: [jax.typeof(np.True_)])
_check_p = _new_check_primitive("check", _like_bad)

# JAX must not cache these lowerings. On a TPU each host callback needs a channel of its own, and
# whether the devices can fail together depends on the check's place in the program.
_def_uncached_lowering = functools.partial(primitives.def_lowering, cacheable=False)
_def_uncached_lowering(_handler_p, functools.partial(lower_call, _HANDLER.symbol))
_def_uncached_lowering(_host_p, _lower_host)
_def_uncached_lowering(_host_p, _lower_pure_callback, platform="tpu")
_def_uncached_lowering(_check_p, _lower_check)

_for_all_p = primitives.new_plain_primitive(
    "for_all",
    lambda ok: [jax.core.ShapedArray((), ok.dtype, sharding=ok.sharding)],
    lambda ok: [ok],
    lambda axis, operands, dims: (_for_all_p.bind(operands[0].all()), [None]),
)
