"""Lining operands up with the rows, and calling a function of arrays on them."""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ... import _kernels as kernels
from ..._core import layout
from ..._core.alignment import aligned_values
from ..._core.arguments import as_array, as_numbers
from ..._core.base import is_ragged
from ..._core.checks import Checks
from ..._core.compare import Split, compare, promotion_can_lose
from ..._core.convert import can_lose, convert
from ..._core.fields import plain_elements, plain_values
from ..._core.host_data import PYTHON_SCALARS
from ..._core.levels import is_nested
from ..._kernels import Offsets, Slots, SlotTree
from .nested import OPERATION, on_one_level

# An operand has one value per slot, one per row or one for all elements, or is a Python scalar.
_Kind = Literal["slots", "rows", "shared", "scalar"]
COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
_ADVICE = "First convert the values to a dtype that holds it, as with .astype(float)."
# A function sees 1 in the padding, because most functions have a finite value and slope there.
# These do not, so they see another number.
_PADDING = {jnp.arcsin: 0, jnp.arccos: 0, jnp.arctanh: 0, jnp.arccosh: 2}


@functools.partial(jax.jit, static_argnums=(0, 1))
def _compute(
    function: Callable[..., Any], kinds: tuple[_Kind, ...], offsets: Offsets, *operands: Array
) -> SlotTree:
    """`function` of the operands, each spread over the slots. The result's padding is zero."""
    capacity = len(operands[kinds.index("slots")])
    real = kernels.valid(offsets, capacity)

    def spread(kind: _Kind, x: Array) -> Array:
        if kind == "scalar":
            return x
        if kind == "rows":
            x = kernels.broadcast(offsets, x, capacity)
        elif kind == "shared":
            x = kernels.with_wide_gradient(lambda x: jnp.broadcast_to(x, (capacity, *x.shape)), x)
        # Masking after the broadcast keeps the padding out of every operand's gradient.
        is_number = jnp.issubdtype(x.dtype, jnp.number)
        return kernels.masked(real, x, _PADDING.get(function, 1) if is_number else None)

    results = function(*map(spread, kinds, operands))
    return jax.tree.map(lambda x: kernels.masked(real, x), results)


def _line_up(x: Any, rows: int, like: Slots) -> tuple[_Kind, Any]:
    """The kind and the values of an operand that is not a `Ragged`.

    It must broadcast against `(rows, None, *features)` by NumPy's rules.
    """
    if type(x) in PYTHON_SCALARS:
        if type(x) is int:
            as_array(x, "The operand")  # Raises if JAX's integers cannot hold it.
        return "scalar", x
    x = as_array(x, "The operand")
    target = (rows, None, *like.shape[1:])
    shape = (1,) * (len(target) - x.ndim) + x.shape
    if len(shape) > len(target) or shape[1] != 1 or shape[0] not in (1, rows):
        per_row = (rows, 1, *like.shape[1:])
        raise ValueError(
            f"An operand of shape {x.shape} does not broadcast against a Ragged of shape {target}."
            f"\nFor one value per row it needs shape {per_row}: use x[:, None], keepdims=True or "
            "r.broadcast(x). For a column of a table that was grouped, use ragged.take(x, order). "
            "For one value per slot, in the order of the rows, use r.with_values(x). To add a "
            "feature axis, use r[..., None]."
        )
    if shape[0] == 1:
        return "shared", x.reshape(shape[2:])
    return "rows", x.reshape(rows, *shape[2:])


@dataclasses.dataclass(frozen=True)
class ExactComparison:
    """A comparison that rounds neither side. The right one may be the two parts of a `Split`."""

    op: Callable[[Any, Any], Any]

    def __call__(self, a: Array, *b: Array) -> Array:
        return compare(self.op, a, Split(*b) if len(b) == 2 else b[0])


def _used_values(place: int, *operands: Array) -> Array:
    """`operands[place]` in the shape of the result, with 0 where `where` chooses the other side."""
    x = jnp.broadcast_arrays(*operands)[place]
    if len(operands) != 3:  # `where` is the only function of three operands that comes here.
        return x
    return jnp.where(operands[0].astype(bool) == (place == -2), x, 0)


# Made once, because each function is part of the key of jit's cache.
_USED_VALUES = {place: functools.partial(_used_values, place) for place in (-2, -1)}


def _without_wrapping(
    offsets: Offsets, lined_up: list[tuple[_Kind, Any]]
) -> list[tuple[_Kind, Any]]:
    """Promotes the last two operands, and fails if that would wrap an integer that is used.

    JAX's own promotion would silently wrap a uint32 beside an int32, and a weakly typed integer
    beside a narrower one.
    """
    (kinds, arrays), out = zip(*lined_up, strict=True), list(lined_up)
    if "scalar" in kinds[-2:] or arrays[-2].dtype == arrays[-1].dtype:
        return out
    if all(jnp.issubdtype(x.dtype, jnp.integer) for x in arrays[-2:]):
        dtype = jnp.result_type(*arrays[-2:])
        for place in (i for i in _USED_VALUES if can_lose(arrays[i].dtype, dtype)):
            used = _compute(_USED_VALUES[place], kinds, offsets, *arrays)
            out[place] = "slots", convert(used, dtype, "The operand", _ADVICE)
    return out


def _is_weak_integer(kind: _Kind, x: Any) -> bool:
    """Whether this is a traced Python int. Beside floats, such an int takes their dtype."""
    return kind == "shared" and jax.typeof(x).weak_type and jnp.issubdtype(x.dtype, jnp.integer)


def _needs_exact_comparison(lined_up: list[tuple[_Kind, Any]]) -> bool:
    (_, a), (kind, b) = lined_up
    if kind == "scalar" or (_is_weak_integer(kind, b) and jnp.issubdtype(a.dtype, jnp.inexact)):
        return False
    return promotion_can_lose(a, b)


def apply(function: Callable[..., Any], *operands: Any, can_wrap: bool = False) -> Any:
    """`function` of the elements, as a `Ragged` or a tuple of them. One operand must be a `Ragged`.

    `function` is part of the key of jit's cache. Set `can_wrap` if it promotes its last two
    operands to one dtype, and an integer that wraps on the way would change its result.
    """
    if any(map(is_nested, operands)):
        return on_one_level(functools.partial(apply, function, can_wrap=can_wrap), operands)
    first, checks = next(filter(is_ragged, operands)), Checks()
    like, rows = plain_values(first, OPERATION), layout.num_rows(first)
    lined_up: list[tuple[_Kind, Any]] = []
    for x in operands:
        if not is_ragged(x):
            lined_up.append(_line_up(x, rows, like))
        elif plain_values(x, OPERATION).ndim == like.ndim:
            lined_up.append(("slots", aligned_values(first, x, checks)))
        else:
            raise ValueError(
                f"Ragged operands must have the same ndim, but the shapes are {first.shape} and "
                f"{x.shape}.\nAdd a feature axis with r[..., None]."
            )
    features = [x.shape[kind != "shared" :] for kind, x in lined_up if kind != "scalar"]
    try:
        jnp.broadcast_shapes(*features)
    except ValueError:
        raise ValueError(
            f"The operands' feature shapes {features} do not broadcast together.\n"
            f"For one number per row, use x.reshape{(rows, *[1] * like.ndim)}."
        ) from None
    if function in COMPARISONS:
        function = ExactComparison(function) if _needs_exact_comparison(lined_up) else function
    elif can_wrap:
        lined_up = _without_wrapping(first.offsets, lined_up)
    kinds, arrays = zip(*lined_up, strict=True)
    results = _compute(function, kinds, first.offsets, *arrays)
    return jax.tree.map(lambda x: checks.guard_rows(first, x), results)


def int_like_elements(x: Any, r: Any) -> Any:
    """`x`, converted to the dtype of `r` if `x` is a Python int and `r` is a `Ragged`.

    Left to JAX, an int that the dtype cannot hold would wrap, and a large one beside floats would
    be refused.
    """
    if type(x) is not int or not is_ragged(r):
        return x
    dtype = plain_elements(r, OPERATION).dtype
    if jnp.issubdtype(dtype, jnp.inexact):
        return float(x)
    if jnp.issubdtype(dtype, jnp.integer):
        return convert(as_numbers(x, "The operand"), dtype, "The operand", _ADVICE)
    return x
