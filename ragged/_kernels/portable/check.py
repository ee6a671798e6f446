"""Failing at run time, through a call to the host."""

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
    """Raises the earliest message of any bad member. A member's first number says which it has."""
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
    """Runs `check` on every device if any has a bad member. Until then they share one integer.

    It gets the numbers of the bad member that come first in a dictionary's order.
    A device that failed alone would leave the others waiting in their next collective.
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
