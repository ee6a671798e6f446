"""The carry of `scan_rows`: its first value in each row, and the loop that advances it."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, PyTree

from .._core.arguments import as_array, as_per_row, field_name, is_array_data
from .._core.base import is_record
from .._core.convert import convert
from .._core.mirror import mirrored
from .._core.per_row import for_each_row
from .._core.user_function import as_result, require_same_type
from .._kernels import AnyArray, linear_stop_gradient, take, take_tree, wide_dtype
from .._kernels.casts import cast_before_loop
from .._kernels.serial import without_blocking
from .by_plan import RowData

# Takes the carry, the values of one slot and the arguments of its row. Returns `(carry, y)`.
Step = Callable[[Any, Any, Any], Any]


def _is_number(x: Any) -> bool:
    return x is not None and not is_record(x) and np.ndim(x) == 0


def _is_one_array(x: Any) -> bool:
    """As `is_array_data`, but a mix of numbers and other things, such as `(0, h)`, is a record."""
    mixed = type(x) in (list, tuple) and x and _is_number(x[0]) and not all(map(_is_number, x))
    return is_array_data(x) and not mixed


def _is_weak(x: Any) -> bool:
    return type(x) in (int, float, complex) or (getattr(x, "weak_type", False) and x.ndim == 0)


def _as_pair(out: Any) -> Any:
    if not isinstance(out, tuple | list) or len(out) != 2:
        raise TypeError(f"step must return a pair (carry, y), but it returned {out!r}.")
    return out


def _as_field(x: Any, rows: int, name: str) -> AnyArray:
    """A scalar, or an array with one entry per row."""
    array = as_array(x, name, times=True)
    if type(x) in (list, tuple) and array.ndim == 1 and len(x) != rows:
        raise ValueError(
            f"{name} is a {type(x).__name__} of numbers, so it must have one value per row, but it "
            f"has {len(x)} for {rows} rows.\nFor a carry of several scalars that all rows share, "
            "pass a record with names, such as dict(mean=0.0, count=0)."
        )
    return as_per_row(array, rows, name) if array.ndim else array


def _gives_way(weak: Any, other: Any) -> bool:
    """Whether a Python number of dtype `weak` takes the dtype `other`, as 0 does beside a float."""
    with jax.numpy_dtype_promotion("standard"):
        is_number = jnp.issubdtype(other, jnp.number)
        return is_number and jnp.result_type(np.zeros((), weak).item(), other) == other


def _next_carry(step: Step, init: PyTree, data: RowData) -> PyTree[jax.ShapeDtypeStruct]:
    """The type of the carry after one step."""

    def one_step(init: PyTree[Array], data: RowData) -> PyTree[Array]:
        first = jnp.zeros((), jnp.int32)
        carry = jax.tree.map(lambda x: take(x, first) if x.ndim else x, init)
        return as_result(_as_pair(step(carry, *take_tree(data, first)))[0], "For the carry, step")

    return jax.eval_shape(one_step, init, data)


def _settled_dtypes(
    step: Step, init: PyTree[AnyArray], weak: list[int], data: RowData
) -> dict[int, Any]:
    """The dtype that `step` gives each of the `weak` fields, as `lax.scan` finds it."""
    (fields, structure), step = jax.tree.flatten(init), mirrored(step)
    types = {i: jax.ShapeDtypeStruct((), fields[i].dtype, weak_type=True) for i in weak}
    before = None
    # One field may take its dtype from another, so this repeats until none changes.
    while types != before and any(x.weak_type for x in types.values()):
        before = dict(types)
        carry = structure.unflatten(types.get(i, x) for i, x in enumerate(fields))
        found, form = jax.tree.flatten(_next_carry(step, carry, data))
        if form != structure:  # `_scan_row` raises the error for that.
            break
        for i in weak:
            if types[i].weak_type and _gives_way(types[i].dtype, found[i].dtype):
                types[i] = jax.ShapeDtypeStruct((), found[i].dtype, weak_type=found[i].weak_type)
    return {i: x.dtype for i, x in types.items()}


def first_carries(init: Any, step: Step, data: RowData, rows: int) -> PyTree[AnyArray]:
    """`init` with one entry per row in each field. `data` holds the other operands of `step`."""
    given, structure = jax.tree.flatten_with_path(init, is_leaf=_is_one_array)
    init = structure.unflatten(
        None if x is None else _as_field(x, rows, field_name("init", path)) for path, x in given
    )
    fields, structure = jax.tree.flatten(init)
    if not fields:
        raise TypeError(f"init is {init!r}, which holds no array. Pass at least one.")
    given = [(field_name("init", path), x) for path, x in given if x is not None]
    weak = [i for i, (_, x) in enumerate(given) if _is_weak(x)]
    for i, dtype in _settled_dtypes(step, init, weak, data).items():
        fields[i] = convert(fields[i], dtype, given[i][0], "Pass a number that the carry can hold.")
    return structure.unflatten(x if x.ndim else for_each_row(x, (rows,), "init") for x in fields)


def _scan_row(step: Step, reverse: bool, row: RowData, mask: Bool[Array, " width"]) -> RowData:
    init, arguments = row.per_row
    # In the padding, `step` runs on the inputs of the first real step, and its result is dropped.
    # Going on from the last carry could take `step` where it is undefined, and so give its
    # parameters a gradient of 0 * NaN.
    first = jax.tree.map(lambda x: x[-1 if reverse else 0], row.per_slot)
    repeat = jax.tree.map(linear_stop_gradient, (init, first))
    step = cast_before_loop(step, *repeat, arguments)
    # Each step adds to the gradient of the row's arguments, which needs the wide dtype.
    wide = jax.tree.map(lambda x: x.astype(wide_dtype(x.dtype)), arguments)

    def choose(real: Array, a: PyTree[Array], b: PyTree[Array]) -> PyTree[Array]:
        return jax.tree.map(lambda x, y: jnp.where(real, x, y), a, b)

    def advance(carry: PyTree[Array], slot: tuple[PyTree[Array], Array]) -> tuple[Any, Any]:
        element, real = slot
        narrow = jax.tree.map(lambda x, like: x.astype(like.dtype), wide, arguments)
        given, element = choose(real, (carry, element), repeat)
        new, y = _as_pair(step(given, element, narrow))
        new = require_same_type(
            new, carry, "For the carry, step", "Give init the type of its result."
        )
        return choose(real, new, carry), None if y is None else as_result(y, "step")

    last, ys = lax.scan(advance, init, (row.per_slot, mask), reverse=reverse)
    return RowData(ys, last)


def scan_bucket(step: Step, reverse: bool, bucket: RowData, mask: Array) -> RowData:
    """Scans each row of a bucket, whose `per_row` is the pair `(first carries, arguments)`."""
    return without_blocking(jax.vmap(functools.partial(_scan_row, step, reverse)))(bucket, mask)
