"""Fits a peak on a falling background to many histograms, each with its own binning.

All histograms share the model's parameters. The model predicts only what share of a histogram's
entries falls in each bin, so the likelihood is multinomial, with a softmax over each row of bins.
"""

import time
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from _common import figure, make_parser
from jaxtyping import Array, Float, Int
from tqdm import tqdm

import ragged
from ragged import Ragged

Scalar = Float[Array, ""]


class Spectrum(eqx.Module):
    position: Scalar
    width: Scalar
    height: Scalar
    slope: Scalar

    def __init__(self, *parameters: float) -> None:
        self.position, self.width, self.height, self.slope = map(jnp.float32, parameters)

    def __call__(self, x: Scalar) -> Scalar:
        """The log density, up to a constant."""
        return self.height / (1 + ((x - self.position) / self.width) ** 2) - self.slope * x


def loss(model: Spectrum, bins: Ragged) -> Scalar:
    log_shares = bins["centre"].map(model).log_softmax()
    return -(bins["count"] * log_shares).sum().mean()


def plain_loss(model: Spectrum, data: tuple[dict[str, Array], Int[Array, " bins"], int]) -> Scalar:
    """The same loss in plain JAX. `ids` gives the histogram that each bin belongs to."""
    bins, ids, rows = data
    logits = jax.vmap(model)(bins["centre"])
    peak = jax.ops.segment_max(jax.lax.stop_gradient(logits), ids, rows, indices_are_sorted=True)
    shifted = logits - peak[ids]
    total = jax.ops.segment_sum(jnp.exp(shifted), ids, rows, indices_are_sorted=True)
    return -jnp.sum(bins["count"] * (shifted - jnp.log(total)[ids])) / rows


def generate(truth: Spectrum, histograms: int) -> Ragged:
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 101, histograms)
    centres = Ragged.from_rows((np.arange(n) + 0.5) / n for n in lengths)
    expected = centres.map(truth).softmax() * rng.uniform(200, 2000, (histograms, 1))
    counts = centres.with_values(rng.poisson(expected.values)).astype(float)
    return ragged.zip(centre=centres, count=counts)


def fit(
    objective: Callable[..., Scalar], data: Any, steps: int, name: str
) -> tuple[Spectrum, float]:
    """The fitted model, and the median seconds for a step."""
    optimiser = optax.adam(optax.cosine_decay_schedule(0.05, steps))

    @eqx.filter_jit
    def step(model: Any, state: Any, data: Any) -> tuple[Spectrum, Any]:
        updates, state = optimiser.update(eqx.filter_grad(objective)(model, data), state)
        return eqx.apply_updates(model, updates), state

    model = Spectrum(0.5, 0.3, 0.5, 1.0)
    state, seconds = optimiser.init(eqx.filter(model, eqx.is_inexact_array)), []
    for _ in tqdm(range(steps), desc=f"{name:9}"):
        start = time.perf_counter()
        model, state = jax.block_until_ready(step(model, state, data))
        seconds.append(time.perf_counter() - start)
    return model, float(np.median(seconds))


def plot(model: Spectrum, bins: Ragged, path: str) -> None:
    fitted = bins["centre"].map(model).softmax() * bins["count"].sum(keepdims=True)
    rows = list(ragged.zip(centre=bins["centre"], count=bins["count"], fitted=fitted))
    with figure(path, (11, 3.2), ncols=3) as axes:
        for ax, length in zip(axes, (6, 25, 100), strict=True):
            row = rows[np.argmin(abs(bins.lengths - length))]
            counts = row["count"]
            ax.stairs(row["fitted"], np.linspace(0, 1, len(counts) + 1), label="fit", lw=2)
            ax.errorbar(row["centre"], counts, np.sqrt(counts), fmt="k.", lw=0.5, label="data")
            ax.set(title=f"{len(counts)} bins", xlabel="x", ylabel="entries")
        axes[0].legend()


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--histograms", type=int, default=10_000)
    parser.add_argument("--steps", type=int, default=400)
    args = parser.parse_args()

    truth = Spectrum(0.62, 0.08, 1.5, 2.0)
    bins = generate(truth, args.histograms)
    print(f"{len(bins):,} histograms, {int(bins.total):,} bins, {ragged.backend()} backend")
    ours, our_time = fit(loss, bins, args.steps, "ragged")
    flat = bins.values, bins.row_ids, len(bins)
    theirs, their_time = fit(plain_loss, flat, args.steps, "plain JAX")

    print(f"\n{'':12}{'true':>9}{'ragged':>11}{'plain JAX':>11}")
    for name in ("position", "width", "height", "slope"):
        true, a, b = (abs(float(getattr(model, name))) for model in (truth, ours, theirs))
        print(f"{name:12}{true:9.4f}{a:11.4f}{b:11.4f}")
        np.testing.assert_allclose([a, b], true, rtol=0.05, err_msg=f"{name} was not recovered")
    print(f"{'ms a step':21}{1e3 * our_time:11.2f}{1e3 * their_time:11.2f}")
    print(f"\nA training step is {their_time / our_time:.1f} times as fast as in plain JAX.")
    plot(ours, bins, args.plot)


if __name__ == "__main__":
    main()
