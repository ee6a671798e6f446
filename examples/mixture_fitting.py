"""Fits a full-covariance Gaussian mixture by hard-assignment EM, and then samples from it.

Each step gives every point to its likeliest component, and then fits each component to its points.
A component is a row that holds those points. The rows change length in every step and in every
sample, yet `fit` and `sample` each compile only once.
"""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from _common import figure, make_parser
from jax.scipy.stats import multivariate_normal
from jaxtyping import Array, Float, Int, PRNGKeyArray

import ragged
from ragged import Ragged

Points = Float[Array, "points d"]


class Mixture(eqx.Module):
    weights: Float[Array, " components"]
    means: Float[Array, "components d"]
    covariances: Float[Array, "components d d"]

    def assign(self, points: Points) -> Int[Array, " points"]:
        """The component that most likely made each point."""
        log_density = jax.vmap(functools.partial(multivariate_normal.logpdf, points))
        scores = log_density(self.means, self.covariances) + jnp.log(self.weights)[:, None]
        return scores.argmax(axis=0)


def estimate(points: Points, labels: Int[Array, " points"], components: int) -> Mixture:
    """The mixture that fits these labels best. A component with no points gets weight 0."""
    members = Ragged.from_row_ids(points, labels, components)
    means = members.mean(fill=0)
    centred = members - means[:, None]
    scatter = ragged.outer_sum(centred, centred) / jnp.maximum(members.lengths, 1)[:, None, None]
    ridge = 1e-4 * jnp.eye(points.shape[1])[None]  # Keeps a nearly empty component invertible.
    return Mixture(members.lengths / len(points), means, scatter + ridge)


def spread_out(points: Points, components: int) -> Int[Array, " points"]:
    """The first labels. Picks centres that lie far apart, and gives each point to the nearest."""
    distances = [jnp.linalg.norm(points - points[:1], axis=1)]
    for _ in range(components - 1):
        farthest = jnp.stack(distances).min(axis=0).argmax()
        distances.append(jnp.linalg.norm(points - points[farthest][None], axis=1))
    return jnp.stack(distances).argmin(axis=0)


@eqx.filter_jit
def fit(points: Points, components: int, steps: int) -> Mixture:
    def step(_: Array, mixture: Mixture) -> Mixture:
        return estimate(points, mixture.assign(points), components)

    first = estimate(points, spread_out(points, components), components)
    return jax.lax.fori_loop(0, steps, step, first)


@eqx.filter_jit
def sample(mixture: Mixture, size: int, key: PRNGKeyArray) -> Ragged:
    """One row of draws for each component, with a random number of draws in each."""
    count_key, noise_key = jax.random.split(key)
    counts = jax.random.multinomial(count_key, size, mixture.weights).astype(int)
    noise = Ragged.from_lengths(
        jax.random.normal(noise_key, (size, mixture.means.shape[1])), counts
    )
    return noise @ jnp.linalg.cholesky(mixture.covariances).mT + mixture.means[:, None]


def make_up(components: int, dimensions: int) -> Mixture:
    rng = np.random.default_rng(0)
    means = rng.normal(size=(components, dimensions))
    angles = 2 * np.pi * np.arange(components) / components
    means[:, :2] = 3 * components * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    factors = rng.normal(0, dimensions**-0.5, (components, dimensions, dimensions))
    covariances = factors @ factors.mT + 0.1 * np.eye(dimensions)
    return Mixture(*map(jnp.asarray, (rng.dirichlet(np.full(components, 3)), means, covariances)))


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--points", type=int, default=50_000)
    parser.add_argument("--components", type=int, default=6)
    parser.add_argument("--dimensions", type=int, default=4, help="2 or more")
    parser.add_argument("--steps", type=int, default=20)
    args = parser.parse_args()

    truth = make_up(args.components, args.dimensions)
    points = sample(truth, args.points, jax.random.key(0)).flatten()
    fitted = fit(points, args.components, args.steps)
    draws = sample(fitted, args.points, jax.random.key(1))

    print("component   weight  fitted   draws   error in the mean, and in the covariance")
    for k, match in enumerate(fitted.assign(truth.means)):
        row = np.asarray(draws[int(match)])
        errors = [
            np.abs(row.mean(axis=0) - truth.means[k]).max(),
            np.abs(np.cov(row.T) - truth.covariances[k]).max(),
        ]
        shares = f"{truth.weights[k]:8.3f}{fitted.weights[match]:8.3f}{len(row):8}"
        print(f"{k:9} {shares}{errors[0]:20.3f}{errors[1]:23.3f}")
        assert max(errors) < 20 / np.sqrt(args.points * truth.weights[k]), f"Component {k} is off."
    print("\nThe draws from the fitted mixture have the means and covariances of the true one.")

    with figure(args.plot, (9, 4.5), ncols=2) as (left, right):
        left.scatter(*points[:, :2].T, c="grey", s=1, linewidths=0)
        for row in draws:
            right.scatter(*row[:, :2].T, s=1, linewidths=0)
        left.set(title="Data", aspect="equal")
        right.set(title="Draws from the fitted mixture", aspect="equal")


if __name__ == "__main__":
    main()
