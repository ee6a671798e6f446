"""Where an operand comes from, as seen in the program while it is lowered.

XLA fuses nothing into a kernel or out of it. A kernel's `shortcut` asks these questions to learn
when plain JAX would be fused with its neighbours, which saves a pass over memory.
"""

from typing import Any

import jax
from jax.extend.mlir import ir

# For `jax.jit(inline=...)`. A kernel sees where its operands come from only if the jitted function
# around it is inlined while it is traced. In recent versions of JAX, `True` inlines it later.
INLINE_EARLY: Any = getattr(getattr(jax, "Inline", None), "JAX_EARLY", True)

# If each operand of one of these is a repeated scalar, then so is its result.
_ELEMENTWISE = ("add", "broadcast_in_dim", "convert", "divide", "multiply", "negate", "reshape")
_DEEPEST = 8  # How many operations `is_uniform` looks back through.

# The handlers whose results all run along slots, with zeros in the padding. `Kernel` fills this.
LEAVE_ZEROS: set[str] = set()


def _maker(x: Any) -> tuple[str, list[Any]]:
    """The operation that made `x`, and its operands. The name is empty for an argument."""
    if isinstance(x.owner, ir.Block):
        return "", []
    return x.owner.operation.name.removeprefix("stablehlo."), list(x.owner.operands)


def is_uniform(x: Any, depth: int = 0) -> bool:
    """Whether `x` is one scalar repeated, as the gradient of a sum or of a mean is."""
    if not x.type.shape:
        return True
    name, operands = _maker(x)
    return (
        name in _ELEMENTWISE
        and depth < _DEEPEST
        and all(is_uniform(operand, depth + 1) for operand in operands)
    )


def is_stored(x: Any) -> bool:
    """Whether XLA must store `x` however it fuses. It must for an argument or a kernel's result."""
    name, operands = _maker(x)
    return is_stored(operands[0]) if name == "reshape" else name in ("", "custom_call")


def has_zero_padding(offsets: Any, x: Any) -> bool:
    """Whether a kernel wrote `x` for these very offsets, and left zeros in the padding."""
    name, operands = _maker(x)
    return (
        name == "custom_call"
        and x.owner.attributes["call_target_name"].value in LEAVE_ZEROS
        and operands[0] == offsets
    )
