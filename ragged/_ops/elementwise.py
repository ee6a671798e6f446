"""Operators, and how their operands line up with the rows."""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any, Literal, NoReturn

import jax
import jax.numpy as jnp
from jaxtyping import Array

from .. import _kernels as kernels
from .._core import layout
from .._core.arguments import as_array, as_numbers, for_each_field
from .._core.base import Ragged, is_ragged, is_record, same_rows
from .._core.checks import Checks
from .._core.compare import Split, compare, promotion_can_lose, split_on_host
from .._core.convert import can_lose, convert
from .._core.fields import fields_of, plain_values, values_of
from .._core.host_data import PYTHON_SCALARS
from .._kernels import Offsets, Slots

_Kind = Literal["slots", "rows", "shared", "scalar"]
_COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
# Wrapping an operand first does not change these results, and division converts to float.
_BITWISE = (operator.and_, operator.or_, operator.xor)
_NEVER_WRAP = (*_BITWISE, operator.add, operator.sub, operator.mul, operator.truediv)
_ADVICE = "First convert the values to a dtype that holds it, as with .astype(float)."


@functools.partial(jax.jit, static_argnums=(0, 1))
def _compute(
    function: Callable[..., Array], kinds: tuple[_Kind, ...], offsets: Offsets, *operands: Array
) -> Slots:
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
        # Each operator is defined at 1.
        return kernels.masked(real, x, 1 if jnp.issubdtype(x.dtype, jnp.number) else None)

    return kernels.masked(real, function(*map(spread, kinds, operands)))


def _line_up(x: Any, rows: int, like: Slots) -> tuple[_Kind, Any]:
    """Broadcasts an operand as NumPy would against `(rows, None, *features)`."""
    if type(x) in PYTHON_SCALARS:
        if type(x) is int:
            as_array(x, "The operand")
        return "scalar", x
    x = as_array(x, "The operand")
    target = (rows, None, *like.shape[1:])
    shape = (1,) * (len(target) - x.ndim) + x.shape
    if len(shape) > len(target) or shape[1] != 1 or shape[0] not in (1, rows):
        per_row = (rows, 1, *like.shape[1:])
        raise ValueError(
            f"An operand of shape {x.shape} does not broadcast against a Ragged of shape {target}."
            f"\nFor one value a row it needs shape {per_row}: use x[:, None], keepdims=True or "
            "r.broadcast(x). For one value a slot, use r.with_values(x). To add a feature axis, "
            "use r[..., None]."
        )
    if shape[0] == 1:
        return "shared", x.reshape(shape[2:])
    return "rows", x.reshape(rows, *shape[2:])


@dataclasses.dataclass(frozen=True)
class _Exactly:
    """A comparison that rounds neither side. The second may come as the two parts of a `Split`."""

    op: Callable[[Any, Any], Any]

    def __call__(self, a: Array, *b: Array) -> Array:
        return compare(self.op, a, Split(*b) if len(b) == 2 else b[0])


def _as_used(place: int, *operands: Array) -> Array:
    """One operand in the shape of the result. Of `where`, only the side that is chosen counts."""
    x = jnp.broadcast_arrays(*operands)[place]
    if len(operands) < 3:
        return x
    return jnp.where(operands[0].astype(bool) == (place == -2), x, 0)


_USED = {place: functools.partial(_as_used, place) for place in (-2, -1)}


def _without_wrapping(
    offsets: Offsets, lined_up: list[tuple[_Kind, Any]]
) -> list[tuple[_Kind, Any]]:
    """The operands, such that promoting the last two wraps no integer that the result uses.

    JAX would wrap a uint32 beside an int32, and a weakly typed integer beside a narrower one.
    """
    (kinds, arrays), out = zip(*lined_up, strict=True), list(lined_up)
    if "scalar" in kinds[-2:] or arrays[-2].dtype == arrays[-1].dtype:
        return out
    if all(jnp.issubdtype(x.dtype, jnp.integer) for x in arrays[-2:]):
        dtype = jnp.result_type(*arrays[-2:])
        for place in (i for i in _USED if can_lose(arrays[i].dtype, dtype)):
            used = _compute(_USED[place], kinds, offsets, *arrays)
            out[place] = "slots", convert(used, dtype, "The operand", _ADVICE)
    return out


def _is_weak_integer(kind: _Kind, x: Any) -> bool:
    """A traced Python int. Beside floats it takes their dtype, as a fill does."""
    return kind == "shared" and jax.typeof(x).weak_type and jnp.issubdtype(x.dtype, jnp.integer)


def _needs_exact_comparison(lined_up: list[tuple[_Kind, Any]]) -> bool:
    (_, a), (kind, b) = lined_up
    if kind == "scalar" or (_is_weak_integer(kind, b) and jnp.issubdtype(a.dtype, jnp.inexact)):
        return False
    return promotion_can_lose(a, b)


def _apply(function: Callable[..., Array], *operands: Any) -> Ragged:
    first, checks = next(filter(is_ragged, operands)), Checks()
    like, rows = plain_values(first, "An operator"), layout.num_rows(first)
    lined_up: list[tuple[_Kind, Any]] = []
    for x in operands:
        if not is_ragged(x):
            lined_up.append(_line_up(x, rows, like))
        elif plain_values(x, "An operator").ndim == like.ndim:
            lined_up.append(("slots", layout.aligned_values(first, x, checks)))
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
    if function in _COMPARISONS:
        function = _Exactly(function) if _needs_exact_comparison(lined_up) else function
    elif len(lined_up) > 1 and function not in _NEVER_WRAP and not isinstance(function, _Exactly):
        lined_up = _without_wrapping(first.offsets, lined_up)
    kinds, arrays = zip(*lined_up, strict=True)
    return checks.guard_rows(first, _compute(function, kinds, first.offsets, *arrays))


def _like(x: Any, r: Any) -> Any:
    """A Python int in the dtype of `r`, where JAX would wrap it or refuse a large one."""
    if type(x) is not int or not is_ragged(r):
        return x
    dtype = plain_values(r, "An operator").dtype
    if jnp.issubdtype(dtype, jnp.inexact):
        return float(x)
    if jnp.issubdtype(dtype, jnp.integer):
        return convert(as_numbers(x, "The operand"), dtype, "The operand", _ADVICE)
    return x


@dataclasses.dataclass(frozen=True)
class _IntegerPower:
    """A static exponent becomes multiplications: faster, and smooth at zero to any order."""

    exponent: int

    def __call__(self, x: Array) -> Array:
        return x**self.exponent


def _compares_plainly(x: int | float, dtype: Any) -> bool:
    """Whether JAX's own comparison is right for this Python number, as it is for most."""
    if jnp.issubdtype(dtype, jnp.inexact):
        return True  # It takes their dtype, so a marker such as -9999 still finds itself.
    # In float32, a small fraction stays between the same two integers, unless it is close to one.
    return type(x) is int or (abs(x) < 2**16 and (x % 1 == 0 or 0.01 < x % 1 < 0.99))


def _split_operand(x: Any, r: Ragged) -> Split | None:
    """For a comparison, host numbers that might round, or round the elements of `r`."""
    if is_ragged(x):
        return None
    dtype = plain_values(r, "An operator").dtype
    if type(x) in (int, float) and _compares_plainly(x, dtype):
        return None
    return split_on_host(x if type(x) is int else as_numbers(x, "The operand"), dtype)


def _compare(op: Callable[[Any, Any], Any], r: Ragged, x: Any) -> Ragged:
    if parts := _split_operand(x, r):
        return _apply(_Exactly(op), r, *parts)
    # The result is exact and boolean, so strict promotion has nothing to guard.
    with jax.numpy_dtype_promotion("standard"):
        return _apply(op, r, _like(x, r))


def unary(function: Callable[[Any], Any]) -> Callable[[Ragged], Ragged]:
    def method(self: Ragged) -> Ragged:
        return _apply(function, self)

    return method


def binary(
    function: Callable[[Any, Any], Any], *, reflected: bool = False
) -> Callable[[Ragged, Any], Ragged]:
    def method(self: Ragged, other: Any) -> Ragged:
        if function in (operator.eq, operator.ne) and (other is None or isinstance(other, str)):
            return NotImplemented
        if function in _COMPARISONS:
            return _compare(function, self, other)
        if type(other) is int and function is operator.pow and not reflected:
            return _apply(_IntegerPower(other), self)
        if function is not operator.truediv:  # Division converts to float first.
            other = _like(other, self)
        elif type(other) is int and other.bit_length() > 31:
            other = float(other)
        return _apply(function, other, self) if reflected else _apply(function, self, other)

    return method


def _holds_record(x: Any) -> bool:
    return is_ragged(x) and is_record(values_of(x))


def _where_records(condition: Any, x: Any, y: Any) -> Ragged:
    record = x if _holds_record(x) else y
    structure = jax.tree.structure(values_of(record))
    first, checks = next(filter(is_ragged, (condition, x, y))), Checks()

    def fields(operand: Any) -> list[Any]:
        if not is_ragged(operand):
            return for_each_field(operand, values_of(record), "An operand of where")
        if jax.tree.structure(values_of(operand)) != structure:
            raise ValueError(
                f"where needs records with the same fields, but got {structure} and "
                f"{jax.tree.structure(values_of(operand))}.\nChoose between single fields instead."
            )
        values = layout.aligned_values(first, operand, checks)
        return [same_rows(first, field) for field in jax.tree.leaves(values)]

    # One choice an element, whatever features each field has.
    if not is_ragged(condition):
        condition = _apply(jnp.logical_and, same_rows(first, layout.valid(first)), condition)
    if plain_values(condition, "The condition").ndim != 1:
        raise ValueError("To choose between records, the condition must have no feature axes.")
    chosen = []
    for like, a, b in zip(fields_of(record), fields(x), fields(y), strict=True):
        expanded = same_rows(first, kernels.expand(values_of(condition), like.ndim))
        chosen.append(values_of(where(expanded, a, b)))
    return checks.guard_rows(first, structure.unflatten(chosen))


def where(condition: Any, x: Any, y: Any) -> Ragged:
    """`x` where `condition` holds and `y` elsewhere. They line up as an operator's operands do.

    `x` and `y` may be records, with one condition an element.

    >>> r = Ragged.from_rows([[1, -2], [-3]])
    >>> ragged.where(r > 0, r, 0).to_list()
    [[1, 0], [0]]
    """
    if not any(map(is_ragged, (condition, x, y))):
        raise TypeError("ragged.where needs at least one Ragged. For arrays, use jnp.where.")
    if any(_holds_record(r) for r in (x, y)):
        return _where_records(condition, x, y)
    return _apply(jnp.where, condition, _like(x, y), _like(y, x))


def refuse_bool(self: Ragged) -> NoReturn:
    raise TypeError(
        "The truth value of a Ragged is ambiguous.\n"
        "Use r.any(axis=None) or r.all(axis=None), and & or | in place of `and` or `or`."
    )


def refuse_array(self: Ragged, *args: Any, **kwargs: Any) -> NoReturn:
    raise TypeError(
        "A Ragged cannot become a rectangular array implicitly.\n"
        "Use r.to_padded(), r.flatten() or r.to_list(). To apply a function such as jnp.exp to "
        "the elements, use r.map(jnp.exp)."
    )
