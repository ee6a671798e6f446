"""Reading the `window` and `by` of `rolling`, and finding how many elements each window holds."""

import datetime
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int32, Shaped

from ... import _kernels as kernels
from ..._core import dtypes, layout
from ..._core.alignment import aligned_values
from ..._core.arguments import as_integers, as_numbers, require_real_scalar
from ..._core.base import INT32_MAX, Ragged, is_ragged, offsets_of
from ..._core.checks import Checks, numpy_if_concrete
from ..._core.fields import plain_values
from ..._kernels import AnyArray, Offsets, is_traced

Sizes = Int32[Array, " capacity"]


def _as_window(window: Any, checks: Checks) -> Any:
    """A positive scalar: a Python number, unless it is traced."""
    if isinstance(window, str | datetime.timedelta | np.timedelta64):
        raise TypeError(
            f"window must be a number, but it is {window!r}, and a Ragged does not remember the "
            "unit of its times.\nPass a number in the unit of by=, such as 3600 for an hour of "
            "seconds."
        )
    x = require_real_scalar(as_numbers(window, "window"), "window")
    x = x if is_traced(x) else x.item()
    checks.fail_if(
        ~(x > 0) if is_traced(x) else not x > 0,
        ValueError,
        "window must be positive, because it holds the element itself.\n"
        "To leave that element out, shift the result.",
    )
    return x


def window_length(
    r: Ragged, window: Any, min_count: int, checks: Checks
) -> tuple[int, Sizes | None]:
    """Reads a `window` that counts elements.

    A static one gives `(length, None)`. A traced one gives no limit on the length, and in place of
    None the size of each element's window.
    """
    window = _as_window(window, checks)
    if not jnp.issubdtype(getattr(window, "dtype", type(window)), jnp.integer):
        raise TypeError(
            "window must be an integer, because it counts elements.\n"
            "For a span of time, pass the times as by=."
        )
    length = as_integers(window, "window", saturate=True)
    checks.fail_if(
        length < min_count,
        ValueError,
        "min_count is {min_count}, but a window holds at most {length} elements.\n"
        "Pass a smaller min_count, or a larger window.",
        min_count=min_count,
        length=length,
    )
    if not is_traced(length):
        return int(length), None
    return INT32_MAX, jnp.minimum(layout.positions(r) + 1, jnp.maximum(length, 1))


def _largest_gap(window: Any, dtype: np.dtype) -> Shaped[AnyArray, ""]:
    """The largest difference of two times, in `dtype`, that is less than `window`."""
    if dtype.kind == "f":
        window = jnp.asarray(window if is_traced(window) else float(window)).astype(dtype)
        return jnp.nextafter(lax.stop_gradient(window), jnp.zeros((), dtype))
    most = int(np.iinfo(dtype).max)
    if not is_traced(window):
        return np.array(most if window > most else math.ceil(window) - 1, dtype)
    if jnp.issubdtype(window.dtype, jnp.integer):
        if window.dtype.itemsize > dtype.itemsize:
            window = jnp.minimum(window, most + 1)
        return (window - 1).astype(dtype)
    whole = jnp.ceil(lax.stop_gradient(window).astype(kernels.wide_dtype(window.dtype)))
    return jnp.where(whole > float(most - 1), np.array(most, dtype), whole.astype(dtype) - 1)


def _check_times(offsets: Offsets, times: Shaped[Array, " capacity"], checks: Checks) -> None:
    xp, bounds, t = numpy_if_concrete(
        offsets, lax.stop_gradient(times) if is_traced(times) else times
    )
    if xp is np:
        before = np.roll(t, 1)
        starts = bounds[bounds < len(t)]
        before[starts] = t[starts]
    else:
        lowest = kernels.identity("max", t.dtype)
        before = kernels.shift(bounds, t, 1, lowest)
    slots = xp.arange(len(t), dtype="int32")
    with np.errstate(invalid="ignore"):
        bad = ~(t >= before) & (slots < bounds[-1])
    # The message needs the row and position of the first bad slot only. That costs less than
    # finding them for every slot.
    first = xp.argmax(bad).astype("int32") if len(t) else np.int32(0)
    row = xp.sum(bounds[1:] <= first, dtype="int32")
    checks.fail_if(
        xp.any(bad),
        ValueError,
        "The times in by= must never fall or be NaN, but they do at position {position} of row "
        "{row}.\nSort each row by time first, with r.sort(by=times) and times.sort(), or with "
        "the sort_by= of group_by.",
        position=first - xp.max(xp.where(bounds <= first, bounds, 0)),
        row=row,
    )


@jax.jit
def _count_by_time(
    offsets: Offsets, times: Shaped[Array, " capacity"], limit: Shaped[Array, ""]
) -> Sizes:
    times = kernels.cast(offsets, lax.stop_gradient(times), limit.dtype)
    return kernels.window_sizes(offsets, times, limit)


def sizes_by_time(r: Ragged, window: Any, by: Any, checks: Checks) -> Sizes:
    """For each element, at the time `t`, how many up to it have a time in `(t - window, t]`."""
    if not is_ragged(by):
        raise TypeError(
            f"by must be a Ragged of times, but it has type {type(by).__name__}.\n"
            "For a field of a record, pass by=r['time']."
        )
    if (times := plain_values(by, "by")).ndim > 1:
        raise ValueError(
            f"by needs one time per element, but it has feature shape {times.shape[1:]}.\n"
            "Take one feature with by[..., k]."
        )
    # Integer times become unsigned, so that a difference that wraps is still the right number.
    kind = "float" if jnp.issubdtype(dtypes.of_max(times.dtype), jnp.floating) else "uint"
    dtype = np.dtype(f"{kind}{max(32, 8 * times.dtype.itemsize)}")
    limit = _largest_gap(_as_window(window, checks), dtype)
    offsets, aligned = offsets_of(r), aligned_values(r, by, checks)
    _check_times(offsets_of(by), times, checks)
    return _count_by_time(offsets, aligned, limit)
