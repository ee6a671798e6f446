"""What a kernel needs in a program for several devices."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
from jax import lax
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.sharding import AbstractMesh, AxisType, PartitionSpec
from jaxtyping import Array, Bool, Int32


def varying_axes(x: Any) -> frozenset[Any]:
    """The mesh axes along which `x` may differ between the devices of a `shard_map`."""
    return jax.typeof(x).manual_axis_type.varying


def vary(x: Any, axes: frozenset[Any]) -> Any:
    """`x`, cast so that it may differ between the devices along `axes`."""
    missing = axes - varying_axes(x)
    return lax.pcast(x, tuple(sorted(missing, key=str)), to="varying") if missing else x


def reshard(x: Array, spec: PartitionSpec) -> Array:
    """`x`, split as `spec` says if there are explicit mesh axes."""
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
    """Among how many devices XLA may split this operation. `shard_map` has split the rest."""
    context = ctx.module_context.axis_context
    if not hasattr(context, "manual_axes"):
        return getattr(context, "num_devices", 1)
    return math.prod(n for axis, n in context.mesh.shape.items() if axis not in context.manual_axes)


def mesh_of(avals: Sequence[Any]) -> AbstractMesh:
    """The current mesh, or without `jax.set_mesh` that of the operands. It may be empty."""
    meshes = [jax.sharding.get_abstract_mesh(), *(a.sharding.mesh for a in avals)]
    return next((mesh for mesh in meshes if not mesh.empty), meshes[0])


def on_one_device(arrays: Sequence[Any]) -> bool:
    """Otherwise the members of a `vmap` may lie on several, and mixing them would move data."""
    mesh = mesh_of([jax.typeof(x) for x in arrays])
    return all(size == 1 or axis in mesh.manual_axes for axis, size in mesh.shape.items())


def _sharding_rule(shapes: Sequence[Sequence[int]], num_operands: int, num_batch_axes: int) -> Any:
    """Shardy's rule for operands, and then results, that have only their batch axes in common."""

    def name(factor: int) -> str:  # Shardy insists on i, j, ..., z, z_1, z_2, ...
        return chr(ord("i") + factor) if factor < 18 else f"z_{factor - 17}"

    sizes, arrays = list(shapes[0][:num_batch_axes]), []
    for shape in shapes:
        own = shape[num_batch_axes:]
        factors = [*range(num_batch_axes), *range(len(sizes), len(sizes) + len(own))]
        arrays.append(f"[{', '.join(map(name, factors))}]")
        sizes += own
    factors = ", ".join(f"{name(i)}={size}" for i, size in enumerate(sizes))
    operands, results = ", ".join(arrays[:num_operands]), ", ".join(arrays[num_operands:])
    rule = f"({operands})->({results}) {{{factors}}}, custom"
    return ir.Attribute.parse(f"#sdy.op_sharding_rule<{rule}>")


def _like(x: Any, shape: Sequence[int]) -> Any:
    return ir.RankedTensorType.get(list(shape), x.type.element_type)


def lower_call(target: str, ctx: Any, /, *operands: Any, **attributes: Any) -> Any:
    """Calls a kernel's handler such that XLA splits its batch axes, and gathers nothing.

    XLA splits all operands alike, and would leave a shared one on the first device alone. So
    each batch axis becomes two: an outer one that XLA may split, with no more entries than
    there are devices, and an inner one along which an operand stays shared.
    """
    devices, n = automatic_devices(ctx), ctx.avals_in[0].ndim - 1
    batch = ctx.avals_out[0].shape[:n]
    if n < 1 or devices == 1 or 0 in batch:
        return jax.ffi.ffi_lowering(target)(ctx, *operands, **attributes)
    outer = [math.gcd(size, devices) for size in batch]

    def split(shape: Sequence[int]) -> list[int]:
        inner = [max(1, size // parts) for size, parts in zip(shape[:n], outer, strict=True)]
        return [*outer, *inner, *shape[n:]]

    def to_split(x: Any) -> Any:
        shape, wanted = x.type.shape, split(x.type.shape)
        pairs = [size for i in range(n) for size in (shape[i] // wanted[n + i], wanted[n + i])]
        x = stablehlo.reshape(_like(x, [*pairs, *shape[n:]]), x)
        order = [*range(0, 2 * n, 2), *range(1, 2 * n, 2), *range(2 * n, len(wanted))]
        x = stablehlo.transpose(x, order)
        return stablehlo.broadcast_in_dim(_like(x, wanted), x, list(range(len(wanted))))

    def from_split(x: Any, aval: Any) -> Any:
        order = [*(axis for i in range(n) for axis in (i, n + i)), *range(2 * n, n + aval.ndim)]
        return stablehlo.reshape(_like(x, aval.shape), stablehlo.transpose(x, order))

    inputs, outputs = (
        [jax.core.ShapedArray(split(a.shape), a.dtype) for a in avals]
        for avals in (ctx.avals_in, ctx.avals_out)
    )
    hints = {
        "mhlo.frontend_attributes": ir.DictAttr.get({"num_batch_dims": ir.StringAttr.get(str(n))}),
        "sdy.sharding_rule": _sharding_rule([a.shape for a in inputs + outputs], len(inputs), n),
    }
    lower: Any = jax.ffi.ffi_lowering(target, extra_attributes=hints)
    split_ctx = ctx.replace(avals_in=inputs, avals_out=outputs)
    results = lower(split_ctx, *map(to_split, operands), **attributes)
    return list(map(from_split, results, ctx.avals_out))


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
