"""Running an elementwise operation on nested rows, by joining their levels into one."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from ..._core.arguments import as_array
from ..._core.base import Ragged, is_ragged, same_rows
from ..._core.checks import Checks
from ..._core.descend import aligned_level, joined_below, spread, with_elements
from ..._core.fields import plain_elements, values_of
from ..._core.host_data import PYTHON_SCALARS
from ..._core.levels import shared_levels

OPERATION = "An elementwise operation"  # The subject of error messages.


def _levels(r: Ragged) -> int:
    """The number of ragged axes. A record is refused."""
    plain_elements(r, OPERATION)
    return len(shared_levels(r))


def _require_broadcastable(r: Ragged, x: Ragged) -> None:
    own, levels = _levels(x), _levels(r)
    if x.ndim == r.ndim and all(n == 1 for n in x.shape[own + 1 : levels + 1]):
        return
    problem = f"A Ragged of shape {x.shape} does not broadcast against one of shape {r.shape}.\n"
    if own == levels or x.ndim > r.ndim:
        raise ValueError(problem + "Add a feature axis with r[..., None].")
    index = ", ".join([":"] * (own + 1) + ["None"] * (levels - own))
    raise ValueError(
        f"{problem}It needs an axis of size 1 for each ragged axis that it lacks. Use x[{index}], "
        "or keepdims=True in the reduction that made it."
    )


def _without_inner_axes(r: Ragged, x: Any) -> Any:
    """An array operand without the axes of size 1 that stand for the inner levels of `r`.

    The result is a scalar, or has the shape `[num_rows or 1, 1, *features]`.
    """
    x, levels = as_array(x, "The operand"), _levels(r)
    shape = (1,) * (r.ndim - x.ndim) + x.shape
    if x.ndim > r.ndim or shape[0] not in (1, len(r)) or any(n != 1 for n in shape[1 : levels + 1]):
        index = ", ".join([":"] + ["None"] * levels)
        raise ValueError(
            f"An operand of shape {x.shape} does not broadcast against a nested Ragged of shape "
            f"{r.shape}.\nFor one value per row, use x[{index}]. For one per inner row, pass a "
            "Ragged with the outer rows, such as r.sum(axis=2, keepdims=True)."
        )
    return x if x.ndim == 0 else x.reshape(shape[0], *shape[levels:])


def on_one_level(operation: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """`operation(*operands)`, where some operands are nested and the operation takes one level.

    Levels are joined until one is left. Its rows are the slots of the deepest operand that has
    fewer levels than the result, or the outermost rows if there is no such operand. Each operand
    then has one value per row or one per element.
    """
    depths = [_levels(x) if is_ragged(x) else 0 for x in operands]
    levels, checks = max(depths), Checks()
    r, level = operands[depths.index(levels)], max(n for n in [0, *depths] if n < levels)
    flat = joined_below(r, level)

    def on_flat_rows(x: Any, own: int) -> Any:
        if type(x) in PYTHON_SCALARS:
            return x
        if not is_ragged(x):
            x = _without_inner_axes(r, x)
            return x if x.ndim == 0 or len(x) == 1 else spread(r, x, 0, level)
        _require_broadcastable(r, x)
        values = aligned_level(r, x, own, checks)
        if own == levels:
            return same_rows(flat, values)
        per_slot = values.reshape(len(values), *values.shape[levels - own :])
        return spread(r, per_slot, own, level)

    out = operation(*map(on_flat_rows, operands, depths))
    return jax.tree.map(lambda x: with_elements(r, values_of(x), checks), out, is_leaf=is_ragged)
