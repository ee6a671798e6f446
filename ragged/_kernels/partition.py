"""Asking how arrays are spread over devices, and changing that."""

import math
from collections.abc import Sequence
from typing import Any

import jax
from jax import lax
from jax.sharding import AbstractMesh, PartitionSpec
from jaxtyping import Array


def varying_axes(x: Any) -> frozenset[Any]:
    """The mesh axes along which `x` may differ between the devices of a `shard_map`."""
    return jax.typeof(x).manual_axis_type.varying


def vary(x: Any, axes: frozenset[Any]) -> Any:
    """`x`, cast so that it may differ between the devices along `axes`."""
    missing = axes - varying_axes(x)
    return lax.pcast(x, tuple(sorted(missing, key=str)), to="varying") if missing else x


def vary_tree(xs: Any, axes: frozenset[Any]) -> Any:
    return jax.tree.map(lambda x: vary(x, axes), xs)


def reshard(x: Array, spec: PartitionSpec) -> Array:
    """`x`, split among the devices as `spec` says. Without explicit mesh axes this does nothing."""
    sharding = jax.typeof(x).sharding
    if not any((*sharding.spec, *spec)):
        return x
    return jax.sharding.reshard(x, sharding.update(spec=spec))


def join_mesh(x: Array) -> Array:
    """`x` on the current explicit mesh. JAX cannot `vmap` a loop over an array that is on none."""
    mesh = jax.sharding.get_abstract_mesh()
    joins = mesh.explicit_axes and jax.typeof(x).sharding.mesh.empty
    return jax.sharding.reshard(x, PartitionSpec()) if joins else x


def automatic_devices(ctx: Any) -> int:
    """Among how many devices XLA may split this operation, apart from the axes of a `shard_map`."""
    context = ctx.module_context.axis_context
    if not hasattr(context, "manual_axes"):
        return getattr(context, "num_devices", 1)
    return math.prod(n for axis, n in context.mesh.shape.items() if axis not in context.manual_axes)


def mesh_of(avals: Sequence[Any]) -> AbstractMesh:
    """The current mesh, or without `jax.set_mesh` that of the operands. It may be empty."""
    meshes = [jax.sharding.get_abstract_mesh(), *(a.sharding.mesh for a in avals)]
    return next((mesh for mesh in meshes if not mesh.empty), meshes[0])


def on_one_device(arrays: Sequence[Any]) -> bool:
    """Whether these arrays lie whole on one device. In `shard_map`, each device's part counts so.

    If not, the members of a `vmap` may lie on different devices, and mixing them would move data.
    """
    mesh = mesh_of([jax.typeof(x) for x in arrays])
    return all(size == 1 or axis in mesh.manual_axes for axis, size in mesh.shape.items())
