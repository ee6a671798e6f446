"""The run-time check. It has no rows and no derivative, so it is a bare primitive."""

import functools
from typing import Any

from jax import lax
from jax.extend.core import JaxprEqn
from jaxtyping import Array, Bool, Int32

from .. import config, partition, primitives, surroundings
from ..cpu.loader import Handler
from ..portable import check as portable


def runtime_check(
    bad: Bool[Array, ""], numbers: Int32[Array, " count"], message: str, exportable: bool = False
) -> Bool[Array, ""]:
    """True, or a run-time error with `message.format(*numbers)` if `bad`.

    The check runs only if something depends on its result. `jax.export` cannot hold a check, so
    it leaves out one that is `exportable`, and refuses any other.
    """
    backend = config.requested_backend()
    return run_check(bad, numbers, message=message, exportable=exportable, backend=backend)


def is_check(eqn: JaxprEqn) -> bool:
    return eqn.primitive is _joint_check_p


def run_check(
    bad: Bool[Array, " *batch"], numbers: Int32[Array, "*batch count"], **params: Any
) -> Bool[Array, " *batch"]:
    """The check with the operands and the parameters that it has in a trace."""
    return primitives.bind(_joint_check_p, bad, numbers, **params)[0]


def _result_types(bad: Any, numbers: Any, **params: Any) -> list[Any]:
    return [bad.update(weak_type=False)]


def _lower_portable(ctx: Any, *operands: Any, message: str) -> Any:
    if primitives.is_exporting(ctx):
        raise ValueError(
            "This function checks traced data at run time, which jax.export cannot serialise.\n"
            "Export it inside `with ragged.options(checks=False):`. The check reads: " + message
        )
    return primitives.lower_function(
        lambda *arrays: [portable.check(*arrays, message=message)], ctx, *operands
    )


def _lower_joint(ctx: Any, *operands: Any, exportable: bool, **params: Any) -> Any:
    """The check, such that all devices fail together."""
    if exportable and primitives.is_exporting(ctx):
        return primitives.lower_function(lambda bad, _: [bad | True], ctx, *operands)

    def check_alone(*arrays: Any) -> Array:
        return _check_p.bind(*arrays, **params)[0]

    check = check_alone
    axes, devices = surroundings.axes_in_step(ctx), partition.automatic_devices(ctx)
    if axes or devices > 1:
        check = functools.partial(partition.fail_together, check_alone, axes, devices)
    pinned = surroundings.is_in_while_loop()

    def run(bad: Array, numbers: Array) -> list[Array]:
        # XLA would move a check out of a loop that may never run, but not one that has read a
        # random number.
        return [check(bad & (lax.rng_uniform(0.0, 1.0, ()) < 2) if pinned else bad, numbers)]

    return primitives.lower_function(run, ctx, *operands)


# Neither is cacheable: on a TPU each host callback needs a channel of its own, and whether
# the devices can fail together depends on the place in the program.
_check_p = primitives.new_primitive("check", _result_types, shared=[False, False])
primitives.def_lowerings(
    _check_p,
    ["bad", "numbers"],
    _lower_portable,
    tuned=dict(cpu=Handler("ragged_check", ["message"])),
    cacheable=False,
)
_joint_check_p = primitives.new_primitive("joint_check", _result_types, shared=[False, False])
primitives.def_lowering(_joint_check_p, _lower_joint, cacheable=False)
