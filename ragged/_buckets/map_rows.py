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
from .._core.arguments import as_size, on_device
from .._core.base import ArrayOrRecord, Ragged, offsets_of
from .._core.checks import Checks
from .._core.compile_once import compile_once
from .._core.fields import copy_runs, values_of
from .._core.join import sharded_alike
from .._core.keys import row_keys, taking_key_last
from .._core.mirror import mirrored
from .._core.offsets import AnyOffsets, check_longest
from .._core.operation import operation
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
# One row and its mask, for each argument that is a `ragged.whole`.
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
    """The bounds must have passed `_check_bounds`."""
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
    """Why `f` cannot have been written to take a mask second, if that is plain to see."""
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
    """The arrays and the wholes among the arguments, and `f` as a function of one row's share."""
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
    """Runs `on_row` on each row of `data`, which has the rows of `r`, and of the `wholes`."""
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
        # Outside jit each step runs alone, and the function may need concrete values.
        f = jax.vmap(on_row)
        return (without_blocking(f) if is_staging() else f)(bucket, mask)

    return on_bucket


class _OneType:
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
    """Call `f(row, mask, *args)` on each row, and stack the results in row order.

    `row` is `[width, ...]`, padded with copies of its last element, and `mask` marks the real
    ones. An empty row runs `f` on zeros with no mask set. Traced offsets need `plan` or
    `max_length`, which are static and raise if they are too small.

    Args:
        args: Each is a `Ragged` with the same rows, which is padded likewise, or a pytree of
            `[num_rows, ...]` arrays (one value per row). For `ragged.whole(other)`, whose rows
            have their own lengths, `f` gets a pair `(row, mask)`.
        plan: The widths to pad to, from `ragged.plan_buckets`.
        max_length: A bound on the lengths. One compilation then serves any lengths within it.
        fill: The result for an empty row, on which `f` then does not run.
        key: A random key. `f` then also gets `key=`, which is `jax.random.fold_in(key, i)` in
            row `i`.

    >>> r = Ragged.from_rows([[1, 5, 2], [], [4]])
    >>> r.map_rows(lambda row, mask: row.max() - row.min(), fill=-1).tolist()
    [4, -1, 0]
    """
    offsets, checks = offsets_of(self), Checks()
    data, wholes, call = _prepare("map_rows", self, f, args, key, checks)
    same = _OneType("For one result an element, use transform_rows.")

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
    """As `map_rows`, where `f` returns `[width, ...]` and the result has the same rows.

    What `f` returns outside the mask is dropped. It does not run on an empty row.

    >>> r = Ragged.from_rows([[1, 5, 2], [], [4]])
    >>> r.transform_rows(lambda row, mask: row - row[0]).to_list()
    [[0, 4, 1], [], [0]]
    """
    checks = Checks()
    data, wholes, call = _prepare("transform_rows", self, f, args, key, checks)
    same = _OneType("Only the first axis of each result may have the size of the width.")

    def on_row(row: RowData, mask: Bool[Array, " width"], others: _Wholes) -> RowData:
        out = call(row, mask, others)
        if any(x.shape[:1] != mask.shape for x in jax.tree.leaves(out)):
            raise ValueError(
                f"f must return one value an element, so a first axis of width {len(mask)}, but "
                f"it returned {describe(out)}.\nFor one result a row, use map_rows."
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
    """Run `step(carry, element, *args) -> (carry, y)` along each row, as `lax.scan` would.

    Traced offsets need `plan` or `max_length`, which are static and raise if they are too small.

    Args:
        init: The first carry: an array with one entry per row, or a record of such. A scalar,
            alone or as a field, is shared by all rows, and a Python number takes the dtype that
            `step` gives it. A plain tuple or list of numbers is one value per row.
        args: Each is a `Ragged` with the same rows (one value per element), or a pytree of
            `[num_rows, ...]` arrays (one value per row).
        reverse: Runs from the end of each row. It is static.
        plan: The widths to pad to, from `ragged.plan_buckets`.
        max_length: A bound on the lengths. One compilation then serves any lengths within it.

    Returns:
        The last carries, and a `Ragged` of `y`, or None if `y` is. An empty row keeps its `init`.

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
