"""Giving each row its own copy of a value that the rows may share."""

import jax.numpy as jnp
from jaxtyping import Array, Shaped

from .._kernels import AnyArray, hide_constant, with_wide_gradient


def for_each_row(
    x: Shaped[AnyArray, "..."], shape: tuple[int, ...], name: str
) -> Shaped[Array, "rows ..."]:
    """`x` broadcast to `shape`, which is `[num_rows, *features]`, with an accurate gradient."""
    sizes = zip(x.shape[::-1], shape[::-1], strict=False)
    if x.ndim > len(shape) or any(m not in (1, n) for m, n in sizes):
        raise ValueError(
            f"{name} has shape {x.shape}, which does not broadcast to one element per row, of "
            f"shape {shape}.\nPass one value for all rows, or an array of that shape."
        )
    return with_wide_gradient(lambda x: jnp.broadcast_to(x, shape), hide_constant(x))
