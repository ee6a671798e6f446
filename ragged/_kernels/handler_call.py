"""Lowering the call of a compiled handler, such that XLA can split a batch among devices."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.core
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from .partition import automatic_devices


def _sharding_rule(shapes: Sequence[Sequence[int]], num_operands: int, num_batch_axes: int) -> Any:
    """Tells Shardy, XLA's partitioner, that the arrays have only their batch axes in common.

    `shapes` lists the operands and then the results.
    """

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


def _type_with_shape(x: Any, shape: Sequence[int]) -> Any:
    return ir.RankedTensorType.get(list(shape), x.type.element_type)


def lower_call(target: str, ctx: Any, /, *operands: Any, **attributes: Any) -> Any:
    """Calls the handler named `target`. Each device runs its own members, and gathers nothing.

    XLA splits all operands alike, so a shared one, of size 1, would reach only the first device.
    Each batch axis therefore becomes two. XLA may split the outer one, which has no more entries
    than there are devices. A shared operand is copied along the outer axis, and keeps size 1 on
    the inner one.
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
        x = stablehlo.reshape(_type_with_shape(x, [*pairs, *shape[n:]]), x)
        order = [*range(0, 2 * n, 2), *range(1, 2 * n, 2), *range(2 * n, len(wanted))]
        x = stablehlo.transpose(x, order)
        return stablehlo.broadcast_in_dim(_type_with_shape(x, wanted), x, list(range(len(wanted))))

    def from_split(x: Any, aval: Any) -> Any:
        order = [*(axis for i in range(n) for axis in (i, n + i)), *range(2 * n, n + aval.ndim)]
        return stablehlo.reshape(_type_with_shape(x, aval.shape), stablehlo.transpose(x, order))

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
