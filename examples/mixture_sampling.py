"""Samples a Gaussian mixture under `jit`, with each component's count known only at run time.

Each component is a row, so one compilation serves any counts, zeros included. The usual way
draws the largest possible count from every component, and masks most of the draws.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from _common import figure, make_parser, run_ms
from jaxtyping import Array, Float, Int, PRNGKeyArray

import ragged
from ragged import Ragged

Mixture = tuple[Float[Array, "components 2"], Float[Array, "components 2 2"]]
Counts = Int[Array, " components"]


def noise(key: PRNGKeyArray, component: Array, draw: Array) -> Float[Array, " 2"]:
    """Each draw has its own key, so a component's draws do not depend on the other counts."""
    return jax.random.normal(jax.random.fold_in(jax.random.fold_in(key, component), draw), (2,))


def sample(mixture: Mixture, counts: Counts, key: PRNGKeyArray, capacity: int) -> Ragged:
    z = Ragged.tabulate(functools.partial(noise, key), counts, capacity=capacity)
    return z.map(lambda z, mean, factor: mean + factor @ z, *mixture)


def plain_sample(mixture: Mixture, counts: Counts, key: PRNGKeyArray, capacity: int) -> Array:
    means, factors = mixture
    z = jax.random.normal(key, (len(counts), capacity, 2))
    draws = means[:, None] + jnp.einsum("kij,knj->kni", factors, z)
    return jnp.where((jnp.arange(capacity)[None] < counts[:, None])[..., None], draws, 0)


def check(
    mixture: Mixture, counts: Int[Array, "sets components"], keys: PRNGKeyArray, size: int
) -> Ragged:
    """Checks each set's draws and gradients, under `vmap` and `scan`. Returns the first set."""

    def one_set(item: tuple[Counts, PRNGKeyArray]) -> tuple[Ragged, Mixture]:
        def total(mixture: Mixture) -> tuple[Array, Ragged]:
            draws = sample(mixture, *item, size)
            return draws.sum(axis=None), draws

        return jax.grad(total, has_aux=True)(mixture)[::-1]

    mapped, (d_means, d_factors) = jax.jit(jax.vmap(one_set))((counts, keys))
    _, scanned = jax.lax.scan(
        lambda _, item: (None, sample(mixture, *item, size)), None, (counts, keys)
    )
    np.testing.assert_array_equal(mapped.lengths, counts)
    np.testing.assert_allclose(mapped.values, scanned.values, atol=1e-5)

    # Undoing each component's transform must leave distinct standard normals.
    sets, (means, factors), all_z = ragged.unstack(mapped), jax.device_get(mixture), []
    for i, draws in enumerate(sets):
        for k, row in enumerate(draws):
            z = np.linalg.solve(factors[k], (np.asarray(row) - means[k]).T).T
            np.testing.assert_array_equal(np.asarray(d_means)[i, k], [len(z)] * 2)
            np.testing.assert_allclose(
                np.asarray(d_factors)[i, k], [z.sum(0)] * 2, atol=1e-4 * size
            )
            all_z.append(z)
    z = np.concatenate(all_z)
    assert len(np.unique(z, axis=0)) == len(z)
    np.testing.assert_allclose(z.T @ z / len(z), np.eye(2), atol=6 / np.sqrt(len(z)))
    return sets[0]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--draws", type=int, default=50_000)
    parser.add_argument("--components", type=int, default=50)
    args = parser.parse_args()

    rng, k, size = np.random.default_rng(0), args.components, args.draws
    factors = np.tril(rng.normal(0, 0.4, (k, 2, 2)), -1) + rng.uniform(
        0.2, 0.7, (k, 2, 1)
    ) * np.eye(2)
    mixture = jnp.asarray(rng.uniform(-10, 10, (k, 2))), jnp.asarray(factors)
    counts = np.stack([rng.multinomial(size, rng.dirichlet(np.full(k, 0.3))) for _ in range(4)])
    keys = jax.random.split(jax.random.key(0), len(counts))
    draws = check(mixture, jnp.asarray(counts), keys, size)
    print(f"{len(counts)} sets of {size:,} draws; {np.sum(counts == 0)} of the counts are zero.")
    print("vmap and scan agree, the draws are distinct, and the gradients are right.\n")
    for name, f in (("ragged", sample), ("plain JAX", plain_sample)):
        compiled = jax.jit(functools.partial(f, capacity=size))
        print(f"{name:10}{run_ms(compiled, mixture, counts[0], keys[0]):8.1f} ms a set")

    print()
    with figure(args.plot, (5, 5)) as ax:
        ax.scatter(*draws.flatten().T, c=draws.row_ids % 20, cmap="tab20", s=1, linewidths=0)
        ax.set(title=f"{size:,} draws from {k} components", aspect="equal")


if __name__ == "__main__":
    main()
