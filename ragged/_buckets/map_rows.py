"""Running a user's function on each whole row."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, PRNGKeyArray, PyTree

from .._core import layout
from .._core.arguments import as_size
from .._core.base import ArrayOrRecord, Ragged, offsets_of
from .._core.checks import Checks
from .._core.compile_once import compile_once
from .._core.fields import copy_runs, values_of
from .._core.join import sharded_alike
from .._core.keys import row_keys, taking_key_last
from .._core.mirror import mirrored
from .._core.offsets import AnyOffsets, check_longest
from .._core.operation import operation
from .._core.transfer import on_device
from .._core.user_function import (
    as_result,
    describe,
    item_type,
    require_function,
    row_fills,
    sort_arguments,
)
from .._kernels import Offsets, RowTree, is_staging, is_static, is_traced, masked_tree
from .._kernels.serial import without_blocking
from .by_max_length import by_max_length
from .by_plan import BucketFunction, RowData, by_plan
from .carry import first_carries, scan_bucket
from .plan import BucketPlan, check_plan, check_size, default_plan
from .whole import longest_rows, stretch

_Result = TypeVar("_Result")
# One row and its mask for each argument that is a `ragged.whole`, by the argument's position.
_Wholes = dict[int, tuple[Any, Array]]

_LONGER_ROW = (
    "\nWith ragged.whole, the longer of the two rows counts. The lengths to plan for are "
    "np.maximum(r.lengths, other.lengths)."
)


def _check_bounds(
    name: str,
    offsets: AnyOffsets,
    plan: BucketPlan | None,
    max_length: int | None,
    checks: Checks,
    note: str = "",
) -> None:
    """Fails unless the rows fit the `plan` and `max_length`. `note` ends each message."""
    if max_length is not None:
        check_longest(offsets, as_size(max_length, "max_length"), checks, note)
    if plan is not None:
        check_plan(plan, offsets, checks, note)
    elif max_length is None and is_traced(offsets):
        raise ValueError(
            f"{name} cannot choose the widths, because the offsets are traced.\n"
            "Pass plan=ragged.plan_buckets(lengths), made outside jit, or max_length=, a Python "
            "int that is large enough for every call." + note
        )


def _run(
    function: BucketFunction,
    offsets: Offsets,
    data: RowData,
    plan: BucketPlan | None,
    max_length: int | None,
    skip_empty: bool,
) -> RowData:
    """Runs `function` by buckets or by chunks. `_check_bounds` must have been called first."""
    arrays, structure = jax.tree.flatten(data.per_row)
    data = data._replace(per_row=structure.unflatten(sharded_alike([offsets, *arrays])[1:]))
    if plan is None and is_traced(offsets):
        return by_max_length(function, offsets, data, as_size(max_length, "max_length"), skip_empty)
    if plan is None:
        scalars = sum(
            x.size for x in jax.tree.leaves(item_type(data.per_slot)) if is_static(x.size)
        )
        lengths = np.diff(np.asarray(offsets))
        plan = default_plan(lengths[lengths > 0] if skip_empty else lengths, scalars)
        check_size(plan)
    return by_plan(function, offsets, data, plan, skip_empty)


def _mask_problem(f: Callable[..., Any]) -> str | None:
    """Why the signature of `f` shows that its second parameter is not a mask, or else None."""
    with contextlib.suppress(TypeError, ValueError):  # Not every function has a signature.
        parameters = inspect.signature(f).parameters.values()
        names = [p.name for p in parameters if p.kind < p.KEYWORD_ONLY]
        if len(names) < 2 and not any(p.kind == p.VAR_POSITIONAL for p in parameters):
            return "this f has no parameter for the mask"
        if names[1:2] in (["axis"], ["ord"], ["n"], ["key"]):
            return f"this f takes the mask for its parameter {names[1]!r}"
    return None


def _prepare(
    name: str, r: Ragged, f: Callable[..., Any], args: tuple[Any, ...], key: Any, checks: Checks
) -> tuple[RowData, dict[int, Ragged], Callable[[RowData, Array, _Wholes], PyTree[Array]]]:
    """Sorts the arguments of `f`.

    Returns the arrays among them, the `ragged.whole` ones, and a function that calls `f` on one
    row of each.
    """
    require_function(f, name)
    args = args if key is None else (*args, row_keys(r, key))
    per_slot, per_row, wholes, rebuild = sort_arguments(r, args, checks, takes_whole=True)
    mirror = mirrored(f if key is None else taking_key_last(f, key))

    def call(row: RowData, mask: Bool[Array, " width"], wholes: _Wholes) -> PyTree[Array]:
        values, others = row.per_slot
        try:
            return as_result(mirror(values, mask, *rebuild(others, row.per_row, wholes)), "f")
        except (TypeError, ValueError) as error:
            if not (problem := _mask_problem(f)):
                raise
            raise TypeError(
                f"{name} calls f(row, mask), but {problem}.\nPass a function of both, such as "
                "lambda row, mask: jnp.sum(row, where=mask)."
            ) from error

    return RowData((values_of(r), per_slot), per_row), wholes, call


def _run_on_rows(
    name: str,
    on_row: Callable[[RowData, Array, _Wholes], RowData],
    r: Ragged,
    data: RowData,
    wholes: dict[int, Ragged],
    plan: BucketPlan | None,
    max_length: int | None,
    checks: Checks,
    skip_empty: bool,
) -> RowData:
    """Runs `on_row` on each row of `data` and of the `wholes`. `data` has the rows of `r`."""
    offsets = offsets_of(r)
    if not wholes:
        _check_bounds(name, offsets, plan, max_length, checks)
        function = _on_each_row(lambda row, mask: on_row(row, mask, {}))
        return _run(function, offsets, data, plan, max_length, skip_empty)

    capacity = sum(map(layout.capacity, (r, *wholes.values())))
    capacity = as_size(capacity, "The sum of the operands' capacities")
    longest, without_empty = longest_rows(r, list(wholes.values()))
    _check_bounds(name, longest, plan, max_length, checks, _LONGER_ROW)
    longest = on_device(without_empty if skip_empty else longest)
    own, length = stretch(offsets, data.per_slot, longest, capacity)
    values, lengths = {}, {}
    for i, other in wholes.items():
        values[i], lengths[i] = stretch(offsets_of(other), values_of(other), longest, capacity)

    def on_stretched(row: RowData, mask: Bool[Array, " width"]) -> RowData:
        (own, values), (per_row, length, lengths) = row
        positions = jnp.arange(len(mask), dtype=jnp.int32)
        pairs = {i: (x, positions < lengths[i]) for i, x in values.items()}
        return on_row(RowData(own, per_row), positions < length, pairs)

    data = RowData((own, values), (data.per_row, length, lengths))
    out = _run(_on_each_row(on_stretched), longest, data, plan, max_length, skip_empty)
    per_slot = copy_runs(offsets, out.per_slot, longest[:-1], layout.capacity(r))
    return RowData(per_slot, out.per_row)


def _on_each_row(on_row: Callable[[RowData, Array], RowData]) -> BucketFunction:
    def on_bucket(bucket: RowData, mask: Array) -> RowData:
        # `without_blocking` traces the function. Outside jit it may need concrete values, and its
        # operations run one at a time, so they cannot block each other.
        f = jax.vmap(on_row)
        return (without_blocking(f) if is_staging() else f)(bucket, mask)

    return on_bucket


class _SameAtEachWidth:
    """Compares what a function returns at each width with what it returned at the first."""

    def __init__(self, advice: str) -> None:
        self._advice = advice
        self._first: tuple[int, str] | None = None

    def check(self, width: int, result: PyTree[Array | jax.ShapeDtypeStruct]) -> None:
        self._first = self._first or (width, describe(result))
        if describe(result) != self._first[1]:
            raise ValueError(
                f"f's result must not depend on the width, but it is {self._first[1]} at width "
                f"{self._first[0]} and {describe(result)} at width {width}.\n{self._advice}"
            )


@jax.jit
def _unless_empty(offsets: Offsets, results: RowTree, fills: PyTree[Array]) -> RowTree:
    filled = jnp.diff(lax.optimization_barrier(offsets)) > 0
    return masked_tree(filled, results, fills)


@operation
def map_rows(
    self: Ragged,
    f: Callable[..., _Result],
    *args: Any,
    plan: BucketPlan | None = None,
    max_length: int | None = None,
    fill: Any = None,
    key: PRNGKeyArray | None = None,
) -> _Result:
    """Compute one result per row, with any function of the whole row.

    Rows of similar length are padded to one width, and `f` runs under `jax.vmap` once per width.
    The padding repeats the last element, so `row.max()` is right without the mask. A sum or a mean
    is wrong without it. If the offsets are traced, pass `plan` or `max_length`. The rows must not
    be nested.

    Args:
        f: A function `f(row, mask, *args)`. `row` has the shape `[width, *features]`, and `mask` is
            a boolean vector that is true at its real elements. `f` returns an array or a record,
            whose shape must not depend on the width. Let it close over what all rows share.
        *args: Further arguments for `f`. A `Ragged` with the same rows is padded as `row` is. An
            array of shape `[num_rows, ...]`, or a pytree of them, gives one value per row.
            `ragged.whole(other)` gives a pair `(row, mask)`, from rows with their own lengths.
        plan: The static widths to pad to, from `ragged.plan_buckets`.
        max_length: A static bound on the lengths. One compilation then serves any lengths up to
            it. With traced offsets and no `plan`, `f` must accept every width from 1 up.
        fill: The result for an empty row, on which `f` then does not run. For a record, pass one
            value, or a record with one per field.
        key: A random key. `f` then also gets `key=`, which for row `i` is
            `jax.random.fold_in(key, i)`.

    Returns:
        The results of `f`, stacked along a new first axis of size `num_rows`. An empty row gives
        `fill`. Without `fill`, `f` runs on it, and gets zeros and a mask that is all false.

    Raises:
        ValueError: If the rows do not fit `plan` or `max_length`. No row is ever cut short.

    Example:
        >>> r = Ragged.from_rows([[1, 5, 2], [], [4]])
        >>> r.map_rows(lambda row, mask: row.max() - row.min(), fill=-1).tolist()
        [4, -1, 0]
        >>> r.map_rows(lambda row, mask: jnp.sum(row * row, where=mask)).tolist()
        [30, 0, 16]
    """
    offsets, checks = offsets_of(self), Checks()
    data, wholes, call = _prepare("map_rows", self, f, args, key, checks)
    same = _SameAtEachWidth("For one result per element, use transform_rows.")

    def on_row(row: RowData, mask: Bool[Array, " width"], others: _Wholes) -> RowData:
        same.check(len(mask), out := call(row, mask, others))
        return RowData(None, out)

    skip = fill is not None
    _, out = _run_on_rows("map_rows", on_row, self, data, wholes, plan, max_length, checks, skip)
    return checks.guard(_unless_empty(offsets, out, row_fills(fill, out, "fill")) if skip else out)


@operation
def transform_rows(
    self: Ragged,
    f: Callable[..., Any],
    *args: Any,
    plan: BucketPlan | None = None,
    max_length: int | None = None,
    key: PRNGKeyArray | None = None,
) -> Ragged:
    """Compute a new value for each element, with any function of its whole row.

    Rows of similar length are padded to one width, and `f` runs under `jax.vmap` once per width.
    The padding repeats the last element, so `row.max()` is right without the mask. A sum or a mean
    is wrong without it. If the offsets are traced, pass `plan` or `max_length`. The rows must not
    be nested.

    Args:
        f: A function `f(row, mask, *args)`. `row` has the shape `[width, *features]`, and `mask` is
            a boolean vector that is true at its real elements. `f` returns an array of shape
            `[width, ...]`, or a record of such arrays. Let it close over what all rows share.
        *args: Further arguments for `f`. A `Ragged` with the same rows is padded as `row` is. An
            array of shape `[num_rows, ...]`, or a pytree of them, gives one value per row.
            `ragged.whole(other)` gives a pair `(row, mask)`, from rows with their own lengths.
        plan: The static widths to pad to, from `ragged.plan_buckets`.
        max_length: A static bound on the lengths. One compilation then serves any lengths up to
            it. With traced offsets and no `plan`, `f` must accept every width from 1 up.
        key: A random key. `f` then also gets `key=`, which for row `i` is
            `jax.random.fold_in(key, i)`.

    Returns:
        A `Ragged` with the same rows and capacity, and the features and dtype that `f` returns.
        What `f` returns for the padding is dropped. An empty row stays empty, and `f` does not run
        on it.

    Raises:
        ValueError: If the rows do not fit `plan` or `max_length`. No row is ever cut short.

    Example:
        >>> r = Ragged.from_rows([[1, 5, 2], [], [4]])
        >>> r.transform_rows(lambda row, mask: row - row[0]).to_list()
        [[0, 4, 1], [], [0]]
    """
    checks = Checks()
    data, wholes, call = _prepare("transform_rows", self, f, args, key, checks)
    same = _SameAtEachWidth("Only the first axis of each result may have the size of the width.")

    def on_row(row: RowData, mask: Bool[Array, " width"], others: _Wholes) -> RowData:
        out = call(row, mask, others)
        if any(x.shape[:1] != mask.shape for x in jax.tree.leaves(out)):
            raise ValueError(
                f"f must return one value per element, so a first axis of width {len(mask)}, but "
                f"it returned {describe(out)}.\nFor one result per row, use map_rows."
            )
        same.check(len(mask), item_type(out))
        return RowData(out, None)

    out = _run_on_rows(
        "transform_rows", on_row, self, data, wholes, plan, max_length, checks, skip_empty=True
    )
    return checks.guard_rows(self, out.per_slot)


@operation
def scan_rows(
    self: Ragged,
    step: Callable[..., tuple[Any, Any]],
    init: Any,
    *args: Any,
    reverse: bool = False,
    plan: BucketPlan | None = None,
    max_length: int | None = None,
) -> tuple[ArrayOrRecord, Any]:
    """Carry a state along each row, as `jax.lax.scan` does along an array.

    If the offsets are traced, pass `plan` or `max_length`. The rows must not be nested.

    Args:
        step: A function `step(carry, element, *args)` that returns `(carry, y)`. The new carry must
            have the shape and dtype of the old one. `y` is an array, a record or None.
        init: The first carry: an array with one entry per row, or a record of such arrays. All rows
            share a scalar, whether alone or as a field. A Python number takes the dtype that `step`
            gives it. A plain tuple or list of numbers means one value per row, and not a record.
        *args: Further arguments for `step`. A `Ragged` with the same rows gives one value per
            element. An array of shape `[num_rows, ...]`, or a pytree of them, gives one per row.
        reverse: Whether to run from the end of each row to its start. It is static.
        plan: The static widths to pad the rows to, from `ragged.plan_buckets`.
        max_length: A static bound on the lengths. One compilation then serves any lengths up to it.

    Returns:
        A pair `(last, ys)`. `last` holds each row's final carry, along a first axis of size
        `num_rows`. `ys` is a `Ragged` with the same rows that holds each `y`, or is None if `y` is.
        An empty row keeps its `init`, and is empty in `ys`.

    Raises:
        ValueError: If the rows do not fit `plan` or `max_length`. No row is ever cut short.

    Example:
        >>> def read_digit(n, digit, base):
        ...     return base * n + digit, n
        >>> r = Ragged.from_rows([[1, 2, 3], [], [1, 0, 1]])
        >>> last, before = r.scan_rows(read_digit, 0, jnp.array([10, 10, 2]))
        >>> last.tolist(), before.to_list()
        ([123, 0, 5], [[0, 1, 12], [], [0, 1, 2]])
    """
    offsets, checks = offsets_of(self), Checks()
    require_function(step, "scan_rows")
    per_slot, per_row, _, rebuild = sort_arguments(self, args, checks)
    slots = values_of(self), per_slot

    def on_slot(carry: Any, slot: tuple[Any, Any], of_row: dict[int, Any]) -> Any:
        return step(carry, slot[0], *rebuild(slot[1], of_row))

    init = first_carries(init, on_slot, RowData(slots, per_row), len(self))
    function = compile_once(scan_bucket, on_slot, bool(reverse), init, slots, per_row, owner=step)
    _check_bounds("scan_rows", offsets, plan, max_length, checks)
    data = RowData(slots, (init, per_row))
    ys, last = _run(function, offsets, data, plan, max_length, skip_empty=True)
    last = checks.guard(_unless_empty(offsets, last, init))
    return last, None if ys is None else checks.guard_rows(self, ys)
