"""Scatters with reductions that `.at[]` does not have, under `vmap` and `grad`.

The first is `logsumexp`. The second adds velocities, called kicks, to the cells of a matrix by the
rule of special relativity. That rule is associative. It depends on the speed of light, which gets
a gradient too.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from _common import figure, make_parser, run_ms
from jaxtyping import Array, Float, Int

from ragged import ops

Scalar = Float[Array, ""]
Updates = Float[Array, " n"]
Ids = Int[Array, " n"]
SHAPE = (20, 30)
CELLS = SHAPE[0] * SHAPE[1]
LIGHT = 3.0  # The speed of light.


def our_logsumexp(x: Updates, ids: Ids) -> Float[Array, " cells"]:
    return ops.segment_logsumexp(x, ids, CELLS)


def plain_logsumexp(x: Updates, ids: Ids) -> Float[Array, " cells"]:
    """The usual recipe. It loses accuracy in a large segment, and gives NaN if all are -inf."""
    peak = jax.ops.segment_max(jax.lax.stop_gradient(x), ids, CELLS)
    return peak + jnp.log(jax.ops.segment_sum(jnp.exp(x - peak[ids]), ids, CELLS))


def add_velocities(c: Scalar, u: Scalar, v: Scalar) -> Scalar:
    return (u + v) / (1 + u * v / c**2)


def our_boosts(kicks: Updates, c: Scalar, cells: tuple[Ids, Ids]) -> Float[Array, "20 30"]:
    start = jnp.full(SHAPE, 0.5)
    return ops.scatter_reduce(lambda u, v: add_velocities(c, u, v), start, cells, kicks)


def plain_boosts(kicks: Updates, c: Scalar, cells: tuple[Ids, Ids]) -> Float[Array, "20 30"]:
    """The usual way to scatter with any operation: one update at a time."""

    def update(grid: Array, item: tuple[tuple[Array, Array], Scalar]) -> tuple[Array, None]:
        cell, kick = item
        return grid.at[cell].set(add_velocities(c, grid[cell], kick)), None

    return jax.lax.scan(update, jnp.full(SHAPE, 0.5), (cells, kicks))[0]


def batched_gradient(f: Callable[..., Array], argnums: tuple[int, ...]) -> Callable[..., Any]:
    """The sum of `f` and its gradients, mapped over a leading axis of the first argument."""
    single = jax.value_and_grad(lambda *args: f(*args).sum(), argnums)
    return jax.jit(lambda batch, *rest: jax.vmap(lambda x: single(x, *rest))(batch))


def compare(name: str, ours: Callable[..., Any], plain: Callable[..., Any], *args: Any) -> None:
    for a, b in zip(jax.tree.leaves(ours(*args)), jax.tree.leaves(plain(*args)), strict=True):
        np.testing.assert_allclose(a, b, rtol=2e-3)
    print(f"{name:20}{run_ms(ours, *args):10.1f}{run_ms(plain, *args):12.1f}")


def plot(c: float, path: str) -> None:
    """Gives each cell ten equal kicks, which are larger from each cell to the next."""
    ids, kick = np.tile(np.arange(CELLS), 10), np.linspace(0, c / 4, CELLS)
    velocities = jax.jit(our_boosts)(kick[ids], c, np.divmod(ids, SHAPE[1]))
    with figure(path) as ax:
        ax.plot(10 * kick, 0.5 + 10 * kick, label="ordinary addition")
        ax.plot(10 * kick, velocities.ravel(), label="relativistic addition, by scatter_reduce")
        ax.axhline(c, c="k", ls=":", label="speed of light")
        ax.set(xlabel="total of a cell's ten kicks", ylabel="the cell's final velocity")
        ax.legend()


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--updates", type=int, default=100_000)
    args = parser.parse_args()
    size = max(args.updates, CELLS)

    rng = np.random.default_rng(0)
    ids = jnp.asarray(rng.permutation(size) % CELLS)
    batch, cells = jnp.asarray(rng.normal(size=(8, size))), jnp.divmod(ids, SHAPE[1])
    print(f"8 sets of {size:,} updates. Milliseconds for the values and gradients, which agree:\n")
    print(f"{'':20}{'ragged':>10}{'plain JAX':>12}")
    both = (batched_gradient(f, (0,)) for f in (our_logsumexp, plain_logsumexp))
    compare("segment_logsumexp", *both, batch, ids)
    both = (batched_gradient(f, (0, 1)) for f in (our_boosts, plain_boosts))
    compare("scatter_reduce", *both, abs(batch) * CELLS / size, jnp.float32(LIGHT), cells)
    plot(LIGHT, args.plot)


if __name__ == "__main__":
    main()
