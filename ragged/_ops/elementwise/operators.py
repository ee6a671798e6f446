"""Python's operators, `where` and `clip`."""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ... import _kernels as kernels
from ..._core.arguments import as_numbers, for_each_field
from ..._core.base import Ragged, is_ragged, is_record
from ..._core.checks import Checks
from ..._core.compare import Split, split_on_host
from ..._core.descend import innermost, outer_levels, with_elements
from ..._core.fields import plain_elements, values_of
from ..._core.levels import elements_of, shared_levels
from ..._core.operation import operation
from .nested import OPERATION
from .operands import COMPARISONS, ExactComparison, apply, int_like_elements

# These give the same result even if promotion wraps an operand, so they need no check.
_MODULAR = (operator.and_, operator.or_, operator.xor, operator.add, operator.sub, operator.mul)
# These convert each operand to a float or a bool, so it need not fit the dtype of the other.
_CONVERTING = (
    operator.truediv,
    jnp.arctan2,
    jnp.copysign,
    jnp.float_power,
    jnp.heaviside,
    jnp.hypot,
    jnp.ldexp,
    jnp.logaddexp,
    jnp.logaddexp2,
    jnp.logical_and,
    jnp.logical_or,
    jnp.logical_xor,
    jnp.nextafter,
)
# The comparison that gives the same result with its operands swapped.
_SWAPPED = {
    operator.lt: operator.gt,
    operator.le: operator.ge,
    operator.gt: operator.lt,
    operator.ge: operator.le,
}


@dataclasses.dataclass(frozen=True)
class _IntegerPower:
    """A static exponent becomes multiplications, which are faster and have all derivatives at 0."""

    exponent: int

    def __call__(self, x: Array) -> Array:
        return x**self.exponent


def _compares_plainly(x: int | float, dtype: Any) -> bool:
    """Whether JAX's own comparison is right for this Python number, as it is for most."""
    if jnp.issubdtype(dtype, jnp.inexact):
        # It is rounded as the elements were, so `r == -9999` finds that marker in any float dtype.
        return True
    # JAX compares integers with a float in float32. That is safe if the float is small, and is
    # either whole or too far from an integer to be rounded to it.
    return type(x) is int or (abs(x) < 2**16 and (x % 1 == 0 or 0.01 < x % 1 < 0.99))


def _split_operand(x: Any, r: Ragged) -> Split | None:
    """A host operand as a `Split`, if comparing it with `r` might round either side. Else None."""
    if is_ragged(x):
        return None
    dtype = plain_elements(r, OPERATION).dtype
    if type(x) in (int, float) and _compares_plainly(x, dtype):
        return None
    return split_on_host(x if type(x) is int else as_numbers(x, "The operand"), dtype)


def _compare(op: Callable[[Any, Any], Any], r: Ragged, x: Any) -> Ragged:
    if parts := _split_operand(x, r):
        return apply(ExactComparison(op), r, *parts)
    # The result is exact and boolean, so strict promotion has nothing to guard.
    with jax.numpy_dtype_promotion("standard"):
        return apply(op, r, int_like_elements(x, r))


def combine(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """`function(a, b)`, where one or both are a `Ragged`. No integer wraps to fit the other."""
    if function in COMPARISONS:
        if is_ragged(a):
            return _compare(function, a, b)
        return _compare(_SWAPPED.get(function, function), b, a)
    if function is operator.pow and type(b) is int:
        return apply(_IntegerPower(b), a)
    if function in _CONVERTING:
        a, b = (float(x) if type(x) is int and x.bit_length() > 31 else x for x in (a, b))
        return apply(function, a, b)
    a, b = int_like_elements(a, b), int_like_elements(b, a)
    return apply(function, a, b, can_wrap=function not in _MODULAR)


def unary(function: Callable[[Any], Any]) -> Callable[[Ragged], Ragged]:
    """The method for an operator with one operand, such as `-r`."""

    @operation
    def method(self: Ragged) -> Ragged:
        return apply(function, self)

    return method


def binary(
    function: Callable[[Any, Any], Any], *, reflected: bool = False
) -> Callable[[Ragged, Any], Ragged]:
    """The method for an operator with two operands. If `reflected`, `self` is the right one."""

    @operation
    def method(self: Ragged, other: Any) -> Any:
        if function in (operator.eq, operator.ne) and (other is None or isinstance(other, str)):
            return NotImplemented
        return combine(function, other, self) if reflected else combine(function, self, other)

    return method


def _holds_record(x: Any) -> bool:
    return is_ragged(x) and is_record(elements_of(x))


def _where_records(condition: Any, x: Any, y: Any) -> Ragged:
    """`where`, field by field, if `x` or `y` is a `Ragged` of records."""
    record = max(filter(_holds_record, (x, y)), key=lambda r: len(shared_levels(r)))
    values = values_of(innermost(record, "where"))
    likes, structure = jax.tree.flatten(values)

    def fields(operand: Any) -> list[Any]:
        if not is_ragged(operand):
            return for_each_field(operand, values, "An operand of where")
        arrays, found = jax.tree.flatten(values_of(innermost(operand, "where")))
        if found != structure:
            raise ValueError(
                f"where needs records with the same fields, but got {structure} and "
                f"{found}.\nChoose between single fields instead."
            )
        return [with_elements(operand, field, Checks()) for field in arrays]

    # The condition chooses whole elements, so it needs one flag per element and no feature axes.
    levels = len(shared_levels(record))
    if not is_ragged(condition) or len(shared_levels(condition)) < levels:
        condition = apply(jnp.logical_and, outer_levels(record, levels), condition)
    if plain_elements(condition, "The condition").ndim != 1:
        raise ValueError(
            "To choose between records, the condition must have no feature axes, but its shape is "
            f"{condition.shape}.\nPass one flag per element, or choose between single fields."
        )
    # If the condition has more levels than the record, the first feature axes of each field stand
    # for those levels. The condition then needs that many fewer axes added.
    chosen, lacking = [], len(shared_levels(condition)) - levels
    for like, a, b in zip(likes, fields(x), fields(y), strict=True):
        expanded = kernels.expand(elements_of(condition), max(1, like.ndim - lacking))
        chosen.append(where(with_elements(condition, expanded, Checks()), a, b))
    return with_elements(chosen[0], structure.unflatten(map(elements_of, chosen)), Checks())


@operation
def where(condition: Any, x: Any, y: Any) -> Ragged:
    """Choose each element from `x` where `condition` is true, and from `y` elsewhere.

    At least one argument must be a `Ragged`. Each of the others is a scalar, a `Ragged` with the
    same rows and `ndim`, or an array that broadcasts against `(num_rows, None, *features)`. So one
    number per row has the shape `[num_rows, 1]`, as a reduction with `keepdims=True` gives it.

    Args:
        condition: Which side to take, such as `r > 0`. To choose between records, it must have no
            feature axes.
        x: The values to take where `condition` is true. They may be records.
        y: The values to take where `condition` is false. If both sides are records, they need the
            same fields.

    Returns:
        A `Ragged` with the rows of the `Ragged` arguments, and the dtype that JAX promotes `x` and
        `y` to. An empty row stays empty.

    Example:
        >>> r = Ragged.from_rows([[1, -2], [], [-3]])
        >>> ragged.where(r > 0, r, 0).to_list()
        [[1, 0], [], [0]]
    """
    if not any(map(is_ragged, (condition, x, y))):
        raise TypeError("ragged.where needs at least one Ragged. For arrays, use jnp.where.")
    if any(_holds_record(r) for r in (x, y)):
        return _where_records(condition, x, y)
    x, y = int_like_elements(x, y), int_like_elements(y, x)
    return apply(jnp.where, condition, x, y, can_wrap=True)


@operation
def clip(self: Ragged, min: Any = None, max: Any = None) -> Ragged:
    """Limit each element to the range from `min` to `max`.

    Each bound is a scalar, a `Ragged` with the same rows and `ndim`, or an array that broadcasts
    against `(num_rows, None, *features)`. So one bound per row has the shape `[num_rows, 1]`.

    Args:
        min: The lower bound, or None for no lower bound.
        max: The upper bound, or None for no upper bound. It is applied last, so it wins if it is
            below `min`.

    Returns:
        A `Ragged` with the same rows, and the dtype that JAX promotes the elements and the bounds
        to. NaN stays NaN, and an empty row stays empty.

    Example:
        >>> Ragged.from_rows([[1, 5], [], [9]]).clip(2, 6).to_list()
        [[2, 5], [], [6]]
    """
    if min is None and max is None:
        return with_elements(self, plain_elements(self, OPERATION), Checks())
    out = self
    for function, bound in (jnp.maximum, min), (jnp.minimum, max):
        if bound is not None:
            out = combine(function, out, bound)
    return out
