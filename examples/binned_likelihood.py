"""A Poisson likelihood over many histograms of 1 to 100 bins, and a `scan` over sets of them.

With a list of arrays, the program grows with the number of histograms, and so does the time
to compile it. A `Ragged` joins the arrays once, before `jit`, so the program never grows.
"""

import jax
import jax.numpy as jnp
import numpy as np
from _common import compile_ms, figure, make_parser, run_ms
from jaxtyping import Array, Float

import ragged
from ragged import Ragged

Scalar = Float[Array, ""]
Histograms = list[dict[str, Float[np.ndarray, " _"]]]


def term(strength: Scalar, cell: dict[str, Array]) -> Array:
    """Minus the log likelihood of a bin, up to a constant."""
    rate = strength * cell["signal"] + cell["background"]
    return rate - cell["observed"] * jnp.log(rate)


def loss(strength: Scalar, bins: Ragged) -> Scalar:
    return bins.map(lambda cell: term(strength, cell)).sum().sum()


def plain_loss(strength: Scalar, histograms: Histograms) -> Scalar:
    """The usual way, which concatenates in every step."""
    return term(strength, jax.tree.map(lambda *xs: jnp.concatenate(xs), *histograms)).sum()


@jax.jit
def slopes(strength: Scalar, sets: Ragged) -> Float[Array, " sets"]:
    """The derivative of the loss, for each set of histograms in a `ragged.stack`."""
    return jax.lax.scan(lambda _, bins: (None, jax.grad(loss)(strength, bins)), None, sets)[1]


def generate(count: int, seed: int) -> Histograms:
    """Histograms whose true signal strength is 2."""
    rng = np.random.default_rng(seed)
    ends = np.cumsum(rng.integers(1, 101, count))
    signal, background = rng.uniform(1, 9, (2, ends[-1]))
    flat = {
        "signal": signal,
        "background": background,
        "observed": rng.poisson(2 * signal + background),
    }
    fields = [np.split(x.astype(np.float32), ends[:-1]) for x in flat.values()]
    return [dict(zip(flat, row, strict=True)) for row in zip(*fields, strict=True)]


def join(histograms: Histograms) -> Ragged:
    return ragged.zip(**{k: Ragged.from_rows([h[k] for h in histograms]) for k in histograms[0]})


def bare_join(histograms: Histograms) -> dict[str, Array]:
    return {k: jax.device_put(np.concatenate([h[k] for h in histograms])) for k in histograms[0]}


def exact_slope(histograms: Histograms) -> float:
    """The derivative of the loss at a strength of 1, by NumPy in float64."""
    s, b, n = (np.concatenate([h[k] for h in histograms], dtype=float) for k in histograms[0])
    return float(np.sum(s - n * s / (s + b)))


def plot(sets: Ragged, path: str) -> None:
    # More histograms pin the strength down better, so the range shrinks with their number.
    strengths = 2 + jnp.linspace(-0.5, 0.5, 11) / sets.num_rows**0.5
    with figure(path) as ax:
        ax.plot(strengths, [slopes(x, sets) for x in strengths], label=["set 1", "set 2", "set 3"])
        ax.axhline(0, c="grey", lw=0.5)
        ax.axvline(2, c="k", ls=":", label="true strength")
        ax.set(xlabel="signal strength", ylabel="slope of the loss")
        ax.set(title="Each set's best fit is where its slope is zero")
        ax.legend()


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--histograms", type=int, default=100_000)
    args = parser.parse_args()
    count = args.histograms

    histograms, one = generate(count, 0), jnp.float32(1)
    few, more = histograms[: min(100, count // 10 + 1)], histograms[: min(1000, count // 3 + 1)]
    print(f"{'':10}{'histograms':>12}{'compile, ms':>13}{'step, ms':>10}{'concatenations':>16}")
    for name, f, data, source in (
        ("ragged", loss, join(few), few),
        ("ragged", loss, join(histograms), histograms),
        ("plain JAX", plain_loss, jax.device_put(few), few),
        ("plain JAX", plain_loss, jax.device_put(more), more),
    ):
        gradient = jax.value_and_grad(f)
        step, compiling = compile_ms(gradient, one, data)
        np.testing.assert_allclose(step(one, data)[1], exact_slope(source), rtol=1e-4)
        joins = str(jax.make_jaxpr(gradient)(one, data)).count("concatenate")
        assert f is plain_loss or joins == 0
        print(
            f"{name:10}{len(source):12,}{compiling:13.0f}{run_ms(step, one, data):10.2f}{joins:16}"
        )

    ours, bare = run_ms(join, histograms), run_ms(bare_join, histograms)
    print(f"\nfrom_rows, once: {ours:.1f} ms. A bare concatenation and transfer: {bare:.1f} ms.")

    sets = [generate(count // 10 + 1, seed) for seed in (1, 2, 3)]
    stack = ragged.stack([join(h) for h in sets])
    found = slopes(one, stack)
    np.testing.assert_allclose(found, [exact_slope(h) for h in sets], rtol=1e-4)
    print(f"One scan over {len(sets)} sets with different binnings gives the slopes {found}.")
    plot(stack, args.plot)


if __name__ == "__main__":
    main()
