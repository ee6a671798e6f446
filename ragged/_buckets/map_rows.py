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
from .._core.arguments import as_per_row, as_size, as_values, field_name
from .._core.base import ArrayOrRecord, Ragged, offsets_of, same_rows
from .._core.checks import Checks
from .._core.compile_once import compile_once
from .._core.fields import values_of
from .._core.join import sharded_alike
from .._core.keys import row_keys, taking_key_last
from .._core.mirror import mirrored
from .._core.offsets import check_longest
from .._core.user_function import (
    as_result,
    describe,
    item_type,
    require_function,
    require_same_type,
    row_fills,
    sort_arguments,
)
from .._kernels import Offsets, RowTree, is_staging, is_static, is_traced, masked_tree
from .._kernels.casts import cast_before_loop
from .._kernels.serial import without_blocking
from .by_max_length import by_max_length
from .by_plan import BucketFunction, RowData, by_plan
from .plan import BucketPlan, check_plan, check_size, default_plan

_Result = TypeVar("_Result")


def _run(
    name: str,
    function: BucketFunction,
    offsets: Offsets,
    data: RowData,
    plan: BucketPlan | None,
    max_length: int | None,
    checks: Checks,
    *,
    skip_empty: bool,
) -> RowData:
    arrays, structure = jax.tree.flatten(data.per_row)
    data = data._replace(per_row=structure.unflatten(sharded_alike([offsets, *arrays])[1:]))
    if max_length is not None:
        check_longest(offsets, max_length := as_size(max_length, "max_length"), checks)
    if plan is not None:
        check_plan(plan, offsets, checks)
    elif not is_traced(offsets):
        scalars = sum(
            x.size for x in jax.tree.leaves(item_type(data.per_slot)) if is_static(x.size)
        )
        lengths = np.diff(np.asarray(offsets))
        plan = default_plan(lengths[lengths > 0] if skip_empty else lengths, scalars)
        check_size(plan)
    elif max_length is not None:
        return by_max_length(function, offsets, data, max_length, skip_empty)
    else:
        raise ValueError(
            f"{name} cannot choose the widths, because the offsets are traced.\n"
            "Pass plan=ragged.plan_buckets(lengths), made outside jit, or max_length=, a Python "
            "int that is large enough for every call."
        )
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
) -> tuple[RowData, Callable[[RowData, Array], PyTree[Array]]]:
    """The arrays among the arguments, and `f` as a function of one row's share of them."""
    require_function(f, name)
    args = args if key is None else (*args, row_keys(r, key))
    per_slot, per_row, rebuild = sort_arguments(r, args, checks)
    mirror = mirrored(f if key is None else taking_key_last(f, key))

    def call(row: RowData, mask: Bool[Array, " width"]) -> PyTree[Array]:
        values, others = row.per_slot
        try:
            return as_result(mirror(values, mask, *rebuild(others, row.per_row)), "f")
        except (TypeError, ValueError) as error:
            if not (problem := _mask_problem(f)):
                raise
            raise TypeError(
                f"{name} calls f(row, mask), but {problem}.\nPass a function of both, such as "
                "lambda row, mask: jnp.sum(row, where=mask)."
            ) from error

    return RowData((values_of(r), per_slot), per_row), call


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
            `[num_rows, ...]` arrays (one value a row).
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
    data, call = _prepare("map_rows", self, f, args, key, checks)
    same = _OneType("For one result an element, use transform_rows.")

    def on_row(row: RowData, mask: Bool[Array, " width"]) -> RowData:
        same.check(len(mask), out := call(row, mask))
        return RowData(None, out)

    skip, function = fill is not None, _on_each_row(on_row)
    out = _run(
        "map_rows", function, offsets, data, plan, max_length, checks, skip_empty=skip
    ).per_row
    return checks.guard(_unless_empty(offsets, out, row_fills(fill, out, "fill")) if skip else out)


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
    offsets, checks = offsets_of(self), Checks()
    data, call = _prepare("transform_rows", self, f, args, key, checks)
    same = _OneType("Only the first axis of each result may have the size of the width.")

    def on_row(row: RowData, mask: Bool[Array, " width"]) -> RowData:
        out = call(row, mask)
        if any(x.shape[:1] != mask.shape for x in jax.tree.leaves(out)):
            raise ValueError(
                f"f must return one value an element, so a first axis of width {len(mask)}, but "
                f"it returned {describe(out)}.\nFor one result a row, use map_rows."
            )
        same.check(len(mask), item_type(out))
        return RowData(out, None)

    function = _on_each_row(on_row)
    out = _run("transform_rows", function, offsets, data, plan, max_length, checks, skip_empty=True)
    return checks.guard_rows(self, out.per_slot)


def _scan_row(
    step: Callable[..., Any], reverse: bool, row: RowData, mask: Bool[Array, " width"]
) -> RowData:
    # A padded step repeats the first real one. Going on from the last carry could leave the
    # domain of `step`, and give its parameters a gradient of 0 * NaN.
    first = jax.tree.map(lambda x: x[-1 if reverse else 0], row.per_slot)
    repeat = lax.stop_gradient((row.per_row, first))
    step = cast_before_loop(step, *repeat)

    def choose(real: Array, a: PyTree[Array], b: PyTree[Array]) -> PyTree[Array]:
        return jax.tree.map(lambda x, y: jnp.where(real, x, y), a, b)

    def advance(carry: PyTree[Array], slot: tuple[PyTree[Array], Array]) -> tuple[Any, Any]:
        element, real = slot
        out = step(*choose(real, (carry, element), repeat))
        if not isinstance(out, tuple | list) or len(out) != 2:
            raise TypeError(f"step must return a pair (carry, y), but it returned {out!r}.")
        new = require_same_type(
            out[0], carry, "For the carry, step", "Give init the type of its result."
        )
        return choose(real, new, carry), None if out[1] is None else as_result(out[1], "step")

    last, ys = lax.scan(advance, row.per_row, (row.per_slot, mask), reverse=reverse)
    return RowData(ys, last)


def _scan_bucket(step: Callable[..., Any], reverse: bool, bucket: RowData, mask: Array) -> RowData:
    return without_blocking(jax.vmap(lambda *row: _scan_row(step, reverse, *row)))(bucket, mask)


def scan_rows(
    self: Ragged,
    step: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    *,
    reverse: bool = False,
    plan: BucketPlan | None = None,
    max_length: int | None = None,
) -> tuple[ArrayOrRecord, Any]:
    """Run `step(carry, element) -> (carry, y)` along each row, from `init[i]` in row `i`.

    Returns the last carries, and a `Ragged` of `y`, or None if `y` is. An empty row keeps its
    `init`. `reverse` is static, and `plan` and `max_length` are those of `map_rows`.

    >>> r = Ragged.from_rows([[1, 2, 3], [], [4]])
    >>> last, before = r.scan_rows(lambda n, digit: (10 * n + digit, n), jnp.zeros(3, int))
    >>> last.tolist(), before.to_list()
    ([123, 0, 4], [[0, 1, 12], [], [0]])
    """
    offsets, checks, rows = offsets_of(self), Checks(), layout.num_rows(self)
    require_function(step, "scan_rows")
    init = jax.tree.map_with_path(
        lambda path, x: as_per_row(x, rows, field_name("init", path)),
        as_values(init, "init", ndim=0, derived=True),
    )
    function = compile_once(_scan_bucket, step, bool(reverse), init, values_of(self))
    data = RowData(values_of(self), init)
    ys, last = _run("scan_rows", function, offsets, data, plan, max_length, checks, skip_empty=True)
    ys = None if ys is None else same_rows(self, ys)
    return checks.guard((_unless_empty(offsets, last, init), ys))
