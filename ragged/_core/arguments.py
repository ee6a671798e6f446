"""Turns what users pass into arrays and sizes, or says why it cannot."""

import contextlib
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int32, PyTree

from .._kernels import AnyArray, is_key, is_traced
from .base import INT32_MAX, is_ragged, is_record

PYTHON_SCALARS = (bool, int, float, complex)
_ALIGNMENT = 64


def private_copy(x: np.ndarray) -> np.ndarray:
    """A CPU device shares an aligned buffer, and would see the user's later writes to it.

    This copy is aligned, so that it is the only one.
    """
    raw = np.empty(x.nbytes + _ALIGNMENT, np.uint8)
    out = np.ndarray(x.shape, x.dtype, raw, -raw.ctypes.data % _ALIGNMENT)
    np.copyto(out, x)
    return out


def on_device(x: AnyArray) -> Array:
    """As `jnp.array`, but a host array stays concrete inside `jit`."""
    if isinstance(x, jax.Array):
        return x
    with jax.core.eval_context():
        return jax.device_put(private_copy(np.asarray(x)))


def on_host_if_possible(x: AnyArray) -> AnyArray:
    return x if is_traced(x) or is_key(x.dtype) else np.asarray(x)


def cast_on_host(x: np.ndarray, dtype: Any, name: str) -> np.ndarray:
    """As `astype`, but numbers that an integer dtype cannot hold raise."""
    if x.dtype != dtype and x.size and jnp.issubdtype(dtype, jnp.integer):
        limits = jnp.iinfo(dtype)
        for extreme in (x.min().item(), x.max().item()):
            if not limits.min <= extreme <= limits.max:
                raise OverflowError(
                    f"{name} holds {extreme}, which does not fit in {np.dtype(dtype)}.\n"
                    "Lengths, offsets and positions must fit in int32. Other data can use a "
                    "wider dtype (64-bit integers need jax_enable_x64)."
                )
    return x.astype(dtype, copy=False)


def _has_missing(x: Any) -> bool:
    """Whether `np.asarray` would drop a mask, or turn a null of Arrow or Polars into NaN."""
    if isinstance(x, list | tuple):
        plain = {*PYTHON_SCALARS, np.ndarray}.issuperset(map(type, x))
        return not plain and any(map(_has_missing, x))
    if isinstance(x, np.ndarray | np.generic):
        return isinstance(x, np.ma.MaskedArray) and not x.dtype.names and np.ma.is_masked(x)
    nulls = getattr(x, "null_count", 0)
    nulls = nulls() if callable(nulls) else nulls
    return (isinstance(nulls, int) and nulls > 0) or np.ma.is_masked(x)


def as_numbers(x: Any, name: str) -> AnyArray:
    """A JAX array as it is, or a NumPy array of numbers in its own dtype."""
    if isinstance(x, jax.Array):
        return x
    if is_ragged(x):
        raise TypeError(
            f"{name} is a Ragged, where an array is needed. A Ragged cannot hold another.\n"
            "Pass its `.values`, or join several into a record with ragged.zip."
        )
    if _has_missing(x):
        raise ValueError(
            f"{name} is or holds a masked array, or one with nulls, and its mask would be lost.\n"
            "Fill it first, as with .filled(value), or pass the mask to Ragged.from_padded."
        )
    try:
        array = np.asarray(x)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(x)
    except ValueError as error:
        raise ValueError(
            f"{name} is not rectangular: its items differ in shape.\n"
            "For a list of unequal rows, use Ragged.from_rows. Elements must share one shape."
        ) from error
    if array.dtype.kind in "biufc" or (array.dtype.kind == "V" and not array.dtype.names):
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    raise _not_numbers(array, name)


def _not_numbers(array: np.ndarray, name: str) -> Exception:
    items = array.ravel().tolist() if array.dtype == object else []
    if any(x is None for x in items):
        return TypeError(
            f"{name} is or holds None, and a Ragged has no missing values.\n"
            "Use [] for an empty row, and drop a missing element or replace it with NaN."
        )
    if array.dtype.kind in "SUT" or any(isinstance(x, str | bytes) for x in items):
        return TypeError(
            f"{name} is or holds a string, but JAX arrays hold numbers only.\n"
            "Encode strings as integers first."
        )
    if any(isinstance(x, int) and x.bit_length() > 63 for x in items):
        return OverflowError(f"{name} holds an integer beyond 64 bits. Convert it to a float.")
    found = type(items[0]).__name__ if items else array.dtype
    return TypeError(
        f"{name} must hold numbers, but it holds {found}.\n"
        "Pass an array of numbers, or for a record one such array for each field."
    )


def as_array(x: Any, name: str) -> AnyArray:
    """As `as_numbers`, in a dtype that JAX keeps."""
    x = as_numbers(x, name)
    if isinstance(x, jax.Array):
        return x
    return cast_on_host(x, jax.dtypes.canonicalize_dtype(x.dtype), name)


def is_array_data(x: Any) -> bool:
    """Whether a node of the user's pytree stands for one array.

    Nested lists of numbers do. A list or tuple of arrays is a pytree, as elsewhere in JAX.
    """
    if type(x) not in (list, tuple):
        return x is None or is_ragged(x) or not is_record(x)
    while type(x) in (list, tuple) and x:
        x = x[0]
    return type(x) in (list, tuple) or x is None or not (is_record(x) or getattr(x, "ndim", 0))


def field_name(name: str, path: Any) -> str:
    return name + jax.tree_util.keystr(path)


def as_values(values: Any, name: str = "values", ndim: int = 1, derived: bool = False) -> PyTree:
    """An array, or a record of arrays that agree on their first `ndim` axes.

    `derived` is for what may come from an existing record: a gradient has None for integer
    fields, and a mapped function may return a list.
    """
    if type(values) is list and not is_array_data(values) and not derived:
        raise TypeError(
            f"{name} is a list of arrays or records, which has more than one meaning.\n"
            "For one array, use np.stack. For a record, use a dict or a tuple of arrays. For "
            "unequal rows, use Ragged.from_rows."
        )
    values = jax.tree.map_with_path(
        lambda path, x: x if x is None and derived else as_array(x, field_name(name, path)),
        values,
        is_leaf=is_array_data,
    )
    shapes = {field_name(name, path): x.shape for path, x in jax.tree.leaves_with_path(values)}
    if not shapes:
        raise TypeError(f"{name} is {values!r}, which holds no array. Pass at least one.")
    for field, shape in shapes.items():
        if len(shape) < ndim:
            raise ValueError(
                f"{field} has shape {shape}, but it needs at least {ndim} "
                f"{'axis' if ndim == 1 else 'axes'}.\nPass an array with one entry an element."
            )
    if len({shape[:ndim] for shape in shapes.values()}) > 1:
        sizes = ", ".join(f"{field} has shape {shape}" for field, shape in shapes.items())
        raise ValueError(
            f"The fields of a record must have the same length, but {sizes}.\n"
            "Put fields with other lengths in a Ragged of their own. For a list of rows, use "
            "Ragged.from_rows."
        )
    return values


def as_per_row(x: Any, rows: int, name: str) -> AnyArray:
    x = as_array(x, name)
    if x.shape[:1] != (rows,):
        raise ValueError(
            f"{name} must have one value a row, so a first axis of {rows}, but its shape is "
            f"{x.shape}.\nFor one value a slot, use r.with_values(x). A value that all rows "
            "share can be closed over, or used as an operand."
        )
    return x


def as_integers(x: Any, name: str) -> Int32[AnyArray, "..."]:
    """An int32 array: a new NumPy one, unless it is traced."""
    x = as_numbers(x, name)
    if x.size and not jnp.issubdtype(x.dtype, jnp.integer):
        raise TypeError(
            f"{name} must be integers, but the dtype is {x.dtype}.\n"
            "If they are whole numbers, convert them with .astype(int)."
        )
    if not is_traced(x):
        return cast_on_host(np.array(x), np.int32, name)
    if x.size and jnp.iinfo(x.dtype).max > INT32_MAX:
        # Saturated values stay out of range. Wrapped ones might pass for valid.
        x = jnp.clip(x, max(jnp.iinfo(x.dtype).min, -INT32_MAX), INT32_MAX)
    return x.astype(jnp.int32)


def as_vector(x: Any, name: str) -> Int32[AnyArray, " size"]:
    x = as_integers(x, name)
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
    exact = not jnp.issubdtype(dtype, jnp.inexact)
    if is_traced(fill):
        lossy = exact and jnp.issubdtype(fill.dtype, jnp.inexact)
    else:
        fill = np.asarray(fill)
        whole = np.isfinite(fill) & (fill == np.round(fill))
        lossy = exact and not np.all(np.isin(fill, (0, 1)) if dtype == jnp.bool_ else whole)
    if lossy:
        raise ValueError(
            f"{name} is {fill}, which {np.dtype(dtype)} values cannot hold.\n"
            f"Pass another {name} (for a record, one for each field), or call .astype(float) first."
        )
    return cast_on_host(fill, dtype, name) if isinstance(fill, np.ndarray) else fill.astype(dtype)


def for_each_field(argument: Any, values: PyTree, name: str) -> list[Any]:
    """One `argument` for each leaf of `values`, from a single one or from a like record."""
    structure = jax.tree.structure(values)
    if is_record(values) and isinstance(argument, tuple | list):
        with contextlib.suppress(ValueError):  # Beside a tuple record, (1, 0) is one too.
            return structure.flatten_up_to(argument)
    if is_array_data(argument):
        return [argument] * structure.num_leaves
    try:
        return structure.flatten_up_to(argument)
    except ValueError as error:
        raise ValueError(
            f"{name} must be one value, or a record with the same fields as the Ragged, "
            f"but it is {argument!r}."
        ) from error


def as_fills(
    fill: Any, values: PyTree, name: str = "fill", dtype: Callable[[Any], Any] = lambda dtype: dtype
) -> list[AnyArray | None]:
    """One fill for each leaf of `values`, in the `dtype` of that leaf's result, or None."""
    pairs = zip(for_each_field(fill, values, name), jax.tree.leaves(values), strict=True)
    return [None if f is None else _as_fill(f, dtype(x.dtype), name) for f, x in pairs]
