"""Failing at run time, on one device or on all of them together."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AbstractMesh, AxisType, PartitionSpec
from jaxtyping import Array, Bool, Int32


def report(
    bad: Bool[np.ndarray, " *batch"],
    numbers: Int32[np.ndarray, "*batch count"],
    *,
    messages: Sequence[str],
) -> None:
    """Runs on the host, and raises the earliest of the bad members' messages.

    A member's first number is the index of its message.
    """
    found = min(numbers[bad], key=lambda x: x[0])
    raise ValueError(messages[int(found[0])].format(*found))


def check(
    fail: Callable[[Array, Array], Array],
    bad: Bool[Array, " *batch"],
    numbers: Int32[Array, "*batch count"],
) -> Bool[Array, ""]:
    # A GPU waits for the host to choose the branch, but a passing check calls no Python.
    return lax.cond(jnp.any(bad), fail, lambda *_: jnp.array(True), bad, numbers)


def fail_together(
    axes: tuple[Any, ...],
    devices: int,
    check: Callable[[Array, Array], Array],
    bad: Bool[Array, " *batch"],
    numbers: Int32[Array, "*batch count"],
) -> Bool[Array, ""]:
    """Runs `check` on every device, if any device has a bad member.

    A device that failed alone would leave the others waiting in their next collective. While all
    is well, the devices exchange only one integer. Otherwise `check` gets the numbers of one bad
    member: the one whose numbers come first in lexicographic order.
    """
    largest = jnp.iinfo(jnp.int32).max

    def least(x: Array, where: Array) -> Array:
        x = jnp.min(x, where=where, initial=largest)
        return lax.pmin(x, axes) if axes else x

    def fail() -> Array:
        chosen, found = bad, []
        for column in jnp.unstack(numbers, axis=-1):  # All must come from one member.
            found.append(least(column, chosen))
            chosen &= column == found[-1]
        everywhere = functools.partial(check, jnp.array(True))
        if devices > 1:  # Otherwise a host callback would run on the first device alone.
            mesh = jax.sharding.get_abstract_mesh()
            mesh = AbstractMesh((devices,), ("ragged",), (AxisType.Auto,)) if mesh.empty else mesh
            everywhere = jax.shard_map(
                everywhere,
                mesh=mesh,
                axis_names=set(mesh.auto_axes),
                in_specs=PartitionSpec(),
                out_specs=PartitionSpec(),
                check_vma=False,
            )
        return everywhere(jnp.stack(found))

    passed = least(jnp.zeros(bad.shape, jnp.int32), bad) == largest
    return lax.cond(passed, lambda: jnp.array(True), fail)
