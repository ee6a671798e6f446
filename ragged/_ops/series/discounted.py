"""A running sum in which earlier elements fade."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ... import _kernels as kernels
from ..._core import dtypes
from ..._core.arguments import as_array, for_each_field
from ..._core.base import Ragged, is_ragged, is_record, offsets_of, same_rows
from ..._core.checks import Checks
from ..._core.fields import map_fields, plain_values, values_of
from ..._core.host_data import PYTHON_SCALARS
from ..._core.operation import operation
from ..._kernels import Offsets, Slots


@functools.partial(jax.jit, static_argnums=(3, 4))
def _discounted_sum(offsets: Offsets, x: Array, decay: Slots, dtype: Any, reverse: bool) -> Slots:
    x = jnp.broadcast_to(kernels.cast(offsets, x, decay.dtype), decay.shape)
    return kernels.recurrence(offsets, decay, x, reverse=reverse, exclusive=False).astype(dtype)


def _decays(r: Ragged, decay: Any) -> list[Any]:
    """The decay for each field of `r`. A `Ragged` record of decays is split into its fields."""
    if is_ragged(decay) and is_record(values_of(decay)) and is_record(values_of(r)):
        decay = map_fields(lambda x: same_rows(decay, x), decay)
    return for_each_field(decay, values_of(r), "decay")


@operation
def discounted_cumsum(self: Ragged, decay: Any, *, reverse: bool = False) -> Ragged:
    """A running sum along each row in which earlier elements fade.

    A row `x` gives `y[0] = x[0]`, and then `y[i] = x[i] + decay[i] * y[i - 1]`. Use it for
    exponential moving averages, discounted returns and linear state-space layers.

    A row's first decay is not used, so it may be NaN. A decay of 0 restarts the sum, provided that
    the sum so far is finite.

    The rows must not be nested.

    Args:
        decay: A scalar, a `Ragged` with the same rows, or an array that broadcasts against
            `(num_rows, None, *features)`, as in `r * decay`. A record takes one for all fields, or
            one per field.
        reverse: Whether to run from the end of each row, with `y[i + 1]` in place of `y[i - 1]`. It
            is static. The decay that is not used is then the row's last.

    Returns:
        A `Ragged` with the same rows, in the dtype that `jnp.sum` gives for `r * decay`. An empty
        row stays empty. A record gives a record of results.

    Example:
        >>> r = Ragged.from_rows([[4.0, 2.0, 1.0], [], [8.0]])
        >>> r.discounted_cumsum(0.5).to_list()
        [[4.0, 4.0, 3.0], [], [8.0]]
        >>> r.discounted_cumsum(0.5, reverse=True).to_list()
        [[5.25, 2.5, 1.0], [], [8.0]]
    """
    offsets, checks = offsets_of(self), Checks()

    def on_field(x: Slots, decay: Any) -> Array:
        dtypes.of_sum(x.dtype)  # Refuses random keys.
        if not is_ragged(decay) and type(decay) not in PYTHON_SCALARS:
            decay = as_array(decay, "decay")
        kind = plain_values(decay, "decay") if is_ragged(decay) else decay
        dtype = dtypes.of_sum(jnp.result_type(x, kind))
        # Multiplying ones by the decay broadcasts it to every slot, by the rules of `*`. The ones
        # are at least float32, because bfloat16 would round a decay of 0.999 to 1.
        with jax.numpy_dtype_promotion("standard"):
            each = same_rows(self, jnp.ones(x.shape, kernels.wide_dtype(dtype))) * decay
        if is_ragged(decay):
            checks.inherit(each.offsets)
        return _discounted_sum(offsets, x, values_of(each), dtype, bool(reverse))

    return checks.guard_rows(self, map_fields(on_field, self, _decays(self, decay)))
