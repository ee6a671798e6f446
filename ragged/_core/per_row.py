"""Broadcasting a value, such as a fill, that rows may share."""

import jax.numpy as jnp
from jaxtyping import Array, Shaped

from .._kernels import AnyArray, hide_constant, with_wide_gradient


def check_broadcasts(x: AnyArray | None, shape: tuple[int, ...], name: str, what: str) -> None:
    """Raises unless `x` is None or broadcasts to `shape`. `what` says whose shape that is."""
    if x is None:
        return
    sizes = zip(x.shape[::-1], shape[::-1], strict=False)
    if x.ndim > len(shape) or any(m not in (1, n) for m, n in sizes):
        raise ValueError(
            f"{name} has shape {x.shape}, which does not broadcast to {what}, of shape {shape}.\n"
            "Pass a scalar, or an array of that shape."
        )


def for_each_row(
    x: Shaped[AnyArray, "..."], shape: tuple[int, ...], name: str
) -> Shaped[Array, "rows ..."]:
    """`x` broadcast to `shape`, which is `[num_rows, *features]`, with an accurate gradient."""
    check_broadcasts(x, shape, name, "one element per row")
    return with_wide_gradient(lambda x: jnp.broadcast_to(x, shape), hide_constant(x))
