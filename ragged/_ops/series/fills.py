"""The `fill` of an operation that has no value for some elements."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool

from ... import _kernels as kernels
from ..._core.arguments import as_fills, for_each_field
from ..._core.base import Ragged
from ..._core.fields import fields_of, values_of
from ..._core.per_row import for_each_row
from ..._kernels import AnyArray, Offsets, Slots
from ..groups import require_fill


def is_nan(fill: Any) -> bool:
    return isinstance(fill, float) and fill != fill


def fills_for(r: Ragged, fill: Any, dtypes: list[Any], gap: str) -> list[AnyArray | None]:
    """One fill per field, in the dtype of its result. A field whose dtype is None needs none.

    `gap` describes the elements that get the fill, for the error message.
    """

    def read(fill: Any, x: Slots, dtype: Any) -> AnyArray | None:
        if dtype is None:
            return None
        require_fill(fill)
        if is_nan(fill) and not jnp.issubdtype(dtype, jnp.inexact):
            raise ValueError(
                f"{gap} would be NaN, which {dtype} values cannot hold.\n"
                "Pass a number, such as fill=0 (for a record, one for each field), or first "
                "convert the values with .astype(float)."
            )
        return as_fills(fill, x, dtype=lambda _: dtype)[0]

    given = for_each_field(fill, values_of(r), "fill")
    return [read(*items) for items in zip(given, fields_of(r), dtypes, strict=True)]


def put_fill(
    offsets: Offsets, x: Slots, has_value: Bool[Array, "capacity ..."], fill: Array
) -> Slots:
    """`x`, with `fill` in the elements that have no value."""
    if fill.ndim:
        per_row = for_each_row(fill, (len(offsets) - 1, *x.shape[1:]), "fill")
        fill = kernels.broadcast(offsets, per_row, len(x))
    else:  # XLA fuses this with the select.
        fill = kernels.with_wide_gradient(lambda fill: jnp.broadcast_to(fill, x.shape), fill)
    return kernels.masked(kernels.valid(offsets, len(x)), kernels.masked(has_value, x, fill))
