"""Turns what users pass into arrays and sizes, or raises an error that says why it cannot."""

import contextlib
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int32, PyTree

from .._kernels import AnyArray, is_key, is_traced
from .base import INT32_MAX, is_ragged, is_record, offsets_of
from .convert import convert, warn_if_whole_numbers_changed
from .host_data import (
    count_time,
    has_missing,
    holds_strings,
    is_arrow_bool8,
    is_time,
    not_numbers,
    to_numpy,
)
from .transfer import on_host_if_possible


def as_numbers(x: Any, name: str, times: bool = False) -> AnyArray:
    """Leaves a JAX array as it is, and turns anything else into a NumPy array of numbers.

    `times` also allows dates and durations. Set it only for elements: a fill or an operand might
    count time in a different unit from the elements that it meets.
    """
    if isinstance(x, jax.Array):
        return x
    if is_ragged(x):
        raise TypeError(
            f"{name} is a Ragged, where an array is needed.\n"
            "Pass x.flatten() for its elements, or x.values for its slots, padding included. To "
            "join several into a record, use ragged.zip."
        )
    if has_missing(x):
        if not isinstance(x, list | tuple) and holds_strings(array := np.asarray(x)):
            raise not_numbers(array, name)
        raise ValueError(
            f"{name} is or holds a masked array, or one with nulls, and its mask would be lost.\n"
            "Fill it first, as with .filled(value), .fillna(value) or .fill_null(value), or leave "
            "the masked entries out with Ragged.from_padded(x.data, mask=~x.mask)."
        )
    try:
        array = to_numpy(x)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(x)
    except ValueError as error:
        raise ValueError(
            f"{name} is not rectangular: its items differ in shape.\n"
            "For a list of unequal rows, use Ragged.from_rows. Elements must share one shape."
        ) from error
    if is_arrow_bool8(x):
        return array.view(np.int8) != 0  # Any byte but 0 is true, and a sum would add the bytes.
    kind = array.dtype.kind
    if kind in "biufc" or (kind == "V" and not array.dtype.names) or (times and is_time(array)):
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    raise not_numbers(array, name)


def as_array(x: Any, name: str, times: bool = False) -> AnyArray:
    """As `as_numbers`, in a dtype that JAX keeps. Times become integers."""
    x = as_numbers(x, name, times)
    if isinstance(x, jax.Array):
        return x
    if is_time(x):
        return count_time(x, name)
    advice = "JAX keeps 64-bit numbers, such as int64 and float64, only with jax_enable_x64."
    out = np.asarray(convert(x, jax.dtypes.canonicalize_dtype(x.dtype), name, advice))
    if x.ndim and x.dtype == np.float64 and out is not x:  # A scalar is a constant, such as 1e12.
        warn_if_whole_numbers_changed(x, out, name)
    return out


def is_array_data(x: Any) -> bool:
    """Whether a node of the user's pytree stands for one array, and is not a record.

    Nested lists of numbers are one array. A list or tuple of arrays is a pytree, as it is in JAX.
    """
    if type(x) not in (list, tuple):
        return x is None or is_ragged(x) or not is_record(x)
    while type(x) in (list, tuple) and x:
        x = x[0]
    return type(x) in (list, tuple) or x is None or not (is_record(x) or getattr(x, "ndim", 0))


def field_name(name: str, path: Any) -> str:
    """The user's expression for one leaf of an argument, such as `values['x']`."""
    return name + jax.tree_util.keystr(path)


def slot_shape(part: Any) -> tuple[int, ...]:
    """The shape of an array. For an inner `Ragged`, its batch shape and then its number of rows."""
    if not is_ragged(part):
        return part.shape
    *batch, bounds = offsets_of(part, stack_ok=True, nested_ok=True).shape
    return (*batch, bounds - 1)


def as_values(
    values: Any, name: str = "values", ndim: int = 1, derived: bool = False, nested_ok: bool = False
) -> PyTree:
    """Reads an array, or a record of arrays that agree on their first `ndim` axes.

    Set `derived` if `values` may have been computed from an existing record. It allows None, which
    a gradient has for integer fields, and a list of arrays, which a mapped function may return.
    With `nested_ok`, a `Ragged` may stand in place of an array.
    """

    def read(path: Any, x: Any) -> Any:
        if is_ragged(x) and nested_ok:
            offsets_of(x, stack_ok=ndim > 1, nested_ok=True)
            return x
        return x if x is None and derived else as_array(x, field_name(name, path), True)

    if type(values) is list and not is_array_data(values) and not derived:
        raise TypeError(
            f"{name} is a list of arrays or records, which has more than one meaning.\n"
            "For one array, use np.stack, or jnp.stack if they are traced. "
            "For a record, use a dict or a tuple of arrays. For "
            "unequal rows, use Ragged.from_rows."
        )
    values = jax.tree.map_with_path(read, values, is_leaf=is_array_data)
    parts = jax.tree.leaves_with_path(values, is_leaf=is_ragged)
    shapes = {field_name(name, path): slot_shape(x) for path, x in parts}
    if not shapes:
        raise TypeError(f"{name} is {values!r}, which holds no array. Pass at least one.")
    for field, shape in shapes.items():
        if len(shape) < ndim:
            raise ValueError(
                f"{field} has shape {shape}, but it needs at least {ndim} "
                f"{'axis' if ndim == 1 else 'axes'}.\nPass an array with one entry per element."
            )
    if len({shape[:ndim] for shape in shapes.values()}) > 1:
        sizes = ", ".join(f"{field} has shape {shape}" for field, shape in shapes.items())
        raise ValueError(
            f"The fields of a record must have the same length, but {sizes}.\n"
            "Put fields with other lengths in a Ragged of their own. For a list of rows, use "
            "Ragged.from_rows."
        )
    return values


def require_real_scalar(x: AnyArray, name: str) -> AnyArray:
    if x.ndim or x.dtype == bool or jnp.iscomplexobj(x):
        raise TypeError(f"{name} must be one real number, but it is {x.dtype}{list(x.shape)}.")
    return x


def as_per_row(x: Any, rows: int, name: str) -> AnyArray:
    x = as_array(x, name)
    if x.shape[:1] != (rows,):
        raise ValueError(
            f"{name} must have one value per row, so its first axis must have size {rows}, but its "
            f"shape is {x.shape}.\nFor a column of a table that was grouped, use "
            "ragged.take(x, order). For one value per slot, in the order of the rows, use "
            "r.with_values(x). A value that all rows share can be closed over, or used as an "
            "operand."
        )
    return x


def not_integers(name: str, dtype: Any) -> str:
    """The message for an argument that must hold integers, and has this dtype."""
    return (
        f"{name} must be integers, but the dtype is {dtype}.\n"
        "If they are whole numbers, convert them with .astype(int)."
    )


def as_integers(x: Any, name: str, saturate: bool = False) -> Int32[AnyArray, "..."]:
    """Reads integers as int32. The result is a new NumPy array, unless `x` is traced.

    A concrete integer that does not fit in int32 raises. With `saturate` it is clipped instead,
    which suits ids that may be out of range. A traced one is always clipped.
    """
    x = as_numbers(x, name)
    if x.size and not jnp.issubdtype(x.dtype, jnp.integer):
        raise TypeError(not_integers(name, x.dtype))
    if not is_traced(x):
        x = np.array(x)
    if x.size and (saturate or is_traced(x)) and jnp.iinfo(x.dtype).max > INT32_MAX:
        # A clipped value stays out of range, whereas a wrapped one might look valid.
        low, high = np.array([max(jnp.iinfo(x.dtype).min, -INT32_MAX), INT32_MAX], x.dtype)
        x = jnp.clip(x, low, high) if is_traced(x) else np.asarray(np.clip(x, low, high))
    elif not is_traced(x):
        return convert(x, np.int32, name, "Lengths, offsets and positions must fit in int32.")
    return x.astype(np.int32, copy=False)


def as_vector(x: Any, name: str, saturate: bool = False) -> Int32[AnyArray, " size"]:
    x = as_integers(x, name, saturate)
    if x.ndim != 1:
        raise ValueError(
            f"{name} must have one axis, but the shape is {x.shape}.\n"
            "Pass a list or a vector. To build several Ragged at once, use jax.vmap."
        )
    return x


def as_size(n: Any, name: str) -> int:
    """A static size that int32 can index."""
    if is_traced(n):
        raise TypeError(
            f"{name} sets an array's shape, so it cannot be traced.\n"
            "Pass a Python int that is large enough for every call."
        )
    try:
        size = operator.index(n)
    except TypeError:
        raise TypeError(f"{name} must be an integer, but it is {n!r}.") from None
    if size < 0:
        raise ValueError(f"{name} must not be negative, but it is {size}.")
    if size > INT32_MAX:
        raise OverflowError(
            f"{name} is {size}, but int32 offsets need it to be below 2**31.\n"
            "Split the data into batches."
        )
    return size


def _as_fill(fill: Any, dtype: Any, name: str) -> AnyArray:
    """`fill` in `dtype`, which must be able to hold it."""
    fill = as_numbers(fill, name)
    if is_key(dtype):
        return fill if is_key(fill.dtype) else jnp.zeros((), dtype)
    advice = (
        f"Pass another {name} (for a record, one for each field), or first convert the values to "
        "a dtype that holds it, as with .astype(float)."
    )
    floats = jnp.issubdtype(fill.dtype, jnp.inexact)
    if is_traced(fill) and floats and not jnp.issubdtype(dtype, jnp.inexact):
        raise ValueError(
            f"{name} is a traced {fill.dtype}, which {dtype} values cannot hold.\n{advice}"
        )
    return convert(on_host_if_possible(fill), dtype, name, advice)


def for_each_field(argument: Any, values: PyTree, name: str) -> list[Any]:
    """One `argument` per array of `values`, from one for all or from a record of the same form."""
    structure = jax.tree.structure(values)
    if is_record(values) and isinstance(argument, tuple | list):
        with contextlib.suppress(ValueError):  # If `values` is a tuple, (1, 0) is one per field.
            return structure.flatten_up_to(argument)
    if is_array_data(argument):
        return [argument] * structure.num_leaves
    try:
        return structure.flatten_up_to(argument)
    except ValueError as error:
        raise ValueError(
            f"{name} must be one value, or a record with the same fields as the Ragged, which has "
            f"{structure}, but it has {jax.tree.structure(argument)}."
        ) from error


def as_fills(
    fill: Any, values: PyTree, name: str = "fill", dtype: Callable[[Any], Any] = lambda dtype: dtype
) -> list[AnyArray | None]:
    """One fill per array of `values`, or None where the user gave none.

    `dtype` maps an array's dtype to that of its result, to which the fill is converted.
    """
    pairs = zip(for_each_field(fill, values, name), jax.tree.leaves(values), strict=True)
    return [None if f is None else _as_fill(f, dtype(x.dtype), name) for f, x in pairs]
