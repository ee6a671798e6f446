"""Operations on the steps between neighbouring elements."""

import functools
import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Shaped

from ... import _kernels as kernels
from ..._core import dtypes
from ..._core.arguments import as_array, require_real_scalar
from ..._core.base import Ragged, build, offsets_of, same_rows
from ..._core.checks import Checks, numpy_if_concrete
from ..._core.compare import compare
from ..._core.convert import convert
from ..._core.fields import map_fields, values_of
from ..._core.layout import slot_positions
from ..._core.offsets import one_shorter
from ..._core.operation import operation
from ..._core.per_row import for_each_row
from ..._core.user_function import fills_like
from ..._kernels import Offsets, Slots, masked


@jax.jit
def _diff(offsets: Offsets, shorter: Offsets, x: Slots) -> Slots:
    dtypes.of_sum(x.dtype)  # Refuses random keys.
    sources = kernels.run_sources(shorter, lax.optimization_barrier(offsets)[:-1], len(x))
    earlier, later = (kernels.copy_slots(shorter, x, s) for s in (sources, sources + 1))
    return later != earlier if x.dtype == bool else later - earlier


@jax.jit
def _diff_with_prepend(offsets: Offsets, x: Slots, prepend: Shaped[Array, "..."]) -> Slots:
    dtypes.of_sum(x.dtype)  # Refuses random keys.
    real = kernels.valid(offsets, len(x))
    first = for_each_row(prepend, (len(offsets) - 1, *x.shape[1:]), "prepend")
    x, first = masked(real, x), kernels.broadcast(offsets, first, len(x))
    earlier = masked(slot_positions(offsets, len(x)) > 0, jnp.roll(x, 1, axis=0), first)
    return x != earlier if x.dtype == bool else x - earlier


@operation
def diff(self: Ragged, *, prepend: Any = None) -> Ragged:
    """The difference between each element and the one before it in its row, as in `np.diff`.

    For booleans, the result is whether the two differ.

    The rows must not be nested.

    Args:
        prepend: An element to put in front of each row first, so that the rows keep their lengths.
            The dtype of the elements must be able to hold it. Pass a scalar, or an array that
            broadcasts to `[num_rows, *features]`. A record takes one for all fields, or one per
            field.

    Returns:
        A `Ragged` with the same number of rows, capacity, features and dtype. Without `prepend`,
        each row is one element shorter. An empty row stays empty. A record gives a record of
        results.

    Example:
        >>> r = Ragged.from_rows([[1, 4, 9], [], [5]])
        >>> r.diff().to_list()
        [[3, 5], [], []]
        >>> r.diff(prepend=r.first(fill=0)).to_list()
        [[0, 3, 5], [], [0]]
    """
    offsets = offsets_of(self)
    if prepend is not None:
        firsts = jax.tree.leaves(fills_like(prepend, values_of(self), "prepend"))
        on_field = functools.partial(_diff_with_prepend, offsets)
        return same_rows(self, map_fields(on_field, self, firsts))
    shorter = one_shorter(offsets)
    return build(type(self), map_fields(lambda x: _diff(offsets, shorter, x), self), shorter)


def _turns(step: Array, period: Array) -> Array:
    """`step / period` rounded to a whole number, with ties rounded down. `step` is not negative."""
    if jnp.issubdtype(step.dtype, jnp.integer):
        return step // period + (step % period > period // 2).astype(step.dtype)
    # The quotient may round either way at a tie, so the remainder decides.
    turns = jnp.floor(step / period)
    turns += (step - turns * period > period / 2).astype(step.dtype)
    return masked(jnp.isfinite(step), turns, jnp.nan)


def _unwrapped_dtype(dtype: Any, period: Any) -> np.dtype:
    if not (jnp.issubdtype(dtype, jnp.integer) and jnp.issubdtype(period, jnp.integer)):
        return dtypes.of_real_mean(dtype)
    if dtype.itemsize < 4:  # Too narrow for the steps, and for the result.
        return np.dtype(np.int32)
    if jnp.issubdtype(dtype, jnp.unsignedinteger):
        raise TypeError(
            f"unwrap can give negative numbers, which {dtype} cannot hold.\n"
            "Convert to a signed dtype with r.astype first."
        )
    return dtype


@jax.jit
def _unwrap(offsets: Offsets, x: Slots, period: Array, discont: Array | None) -> Slots:
    dtype = _unwrapped_dtype(x.dtype, period.dtype)
    real = kernels.valid(offsets, len(x))
    x = masked(real, x).astype(period.dtype)
    steps = lax.stop_gradient(x - jnp.roll(x, 1, axis=0))
    turns = jnp.sign(steps) * _turns(abs(steps), lax.stop_gradient(period))
    if discont is not None:
        turns = masked(~compare(operator.lt, abs(steps), discont), turns)
    # Count whole turns, which add up exactly. NumPy adds up float corrections, which drift.
    # The first element of each row has no step before it, so its turns are set to 0.
    turns = kernels.scan(
        offsets, kernels.out_of_range_ok(lambda: turns.at[offsets].set(0, mode="drop"))
    )
    return (x - period * masked(real, turns)).astype(dtype)


def _as_scalar(x: Any, name: str) -> Any:
    return require_real_scalar(as_array(x, name), name)


@operation
def unwrap(
    self: Ragged, period: ArrayLike = 2 * math.pi, *, discont: ArrayLike | None = None
) -> Ragged:
    """Remove the jumps from each row of angles, as in `np.unwrap`.

    It adds whole periods to the elements, so that no step along a row is larger than half a period.

    The rows must not be nested.

    Args:
        period: The length of one full turn, by default 2π. It is one positive number, and may be
            traced.
        discont: Steps smaller than this number are left as they are. It matters only if it is more
            than half a period.

    Returns:
        A `Ragged` with the same rows and features. It holds integers if both the elements and
        `period` are integers, and otherwise floats. An empty row stays empty. A record gives a
        record of results.

    Raises:
        ValueError: If `period` is not positive.
        TypeError: If `period` is an integer and the elements are uint32 or uint64, which could not
            hold a negative result.

    Example:
        >>> Ragged.from_rows([[350, 10, 30], [], [10, 350]]).unwrap(360).to_list()
        [[350, 370, 390], [], [10, -10]]
    """
    offsets, checks, size = offsets_of(self), Checks(), _as_scalar(period, "period")
    positive = numpy_if_concrete(size)[1] > 0
    checks.fail_if(~positive, ValueError, "period must be positive.\nPass the length of one turn.")
    least = None if discont is None else _as_scalar(discont, "discont")

    def on_field(x: Slots) -> Slots:
        dtype = kernels.wide_dtype(_unwrapped_dtype(x.dtype, size.dtype))
        return _unwrap(offsets, x, convert(size, dtype, "period", "Pass it as a float."), least)

    return checks.guard_rows(self, map_fields(on_field, self))
