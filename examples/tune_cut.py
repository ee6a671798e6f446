"""Tunes two cuts by gradient, to keep the most significant excess of Z decays.

Each event is judged by the pair of muons whose mass is nearest the Z's. It passes if that mass
lies in a window around the Z's, and the pt of both muons is above a threshold. A hard cut has no
gradient, so training uses sigmoids and makes them steeper as it goes. A scan over a grid of hard
cuts checks the result.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from _common import figure, make_parser
from dimuon import pair_mass
from jaxtyping import Array, Bool, Float

from ragged import Ragged

Scalar = Float[Array, ""]
Cuts = dict[str, Scalar]

Z_MASS = 91.19
# The generated events are weighted to stand for an experiment with this many of each kind.
SIGNAL_EVENTS, BACKGROUND_EVENTS = 500, 50_000
# The grid of the scan, in GeV.
THRESHOLDS, WINDOWS = range(5, 40, 3), [*range(2, 14), 16, 20, 25, 30]


def generate(events: int) -> tuple[Ragged, Bool[np.ndarray, " events"]]:
    """Each event's muons, and whether it is signal. If so, its first two muons come from a Z."""
    rng = np.random.default_rng(0)
    is_signal = np.arange(events) % 5 == 0
    lengths = np.where(is_signal, 2 + rng.poisson(0.5, events), rng.poisson(2.5, events))
    size = lengths.sum()
    pt, eta = 3 + rng.exponential(14, size), rng.uniform(-2.4, 2.4, size)
    phi, charge = rng.uniform(-np.pi, np.pi, size), rng.choice([-1, 1], size)
    a = (np.cumsum(lengths) - lengths)[is_signal]
    b = a + 1
    pt[a] = pt[b] = rng.normal(Z_MASS, 3, len(a)) / (2 * np.cosh((eta[a] - eta[b]) / 2))
    phi[b], charge[b] = phi[a] + np.pi, -charge[a]
    muons = Ragged.from_lengths({"pt": pt, "eta": eta, "phi": phi, "charge": charge}, lengths)
    return muons, is_signal


def significance(
    cuts: Cuts, softness: float | Scalar, muons: Ragged, is_signal: Array, pairs: int
) -> Scalar:
    """S / sqrt(S + B), for the signal and background that pass. Tiny `softness` gives hard cuts."""
    a, b = muons.combinations(2, capacity=pairs)

    def score(a: Cuts, b: Cuts) -> dict[str, Scalar]:
        distance = abs(pair_mass(a, b) - Z_MASS)
        margins = jnp.array([cuts["window"] - distance, a["pt"] - cuts["pt"], b["pt"] - cuts["pt"]])
        return {"distance": distance, "weight": jax.nn.sigmoid(margins / softness).prod()}

    candidates = a.map(score, b)[a["charge"] != b["charge"]]
    passes = candidates["weight"].pick(candidates["distance"].argmin(), fill=0)
    signal = SIGNAL_EVENTS * passes.mean(where=is_signal)
    background = BACKGROUND_EVENTS * passes.mean(where=~is_signal)
    return signal / jnp.sqrt(signal + background)


def plot(scores: list[float], history: list[Cuts], path: str) -> None:
    grid = np.reshape(scores, (len(THRESHOLDS), len(WINDOWS))).T
    pt, window = np.array([(float(cuts["pt"]), float(cuts["window"])) for cuts in history]).T
    with figure(path, (7, 4)) as ax:
        ax.figure.colorbar(ax.contourf(THRESHOLDS, WINDOWS, grid, 12), label="significance")
        ax.plot(pt, window, "C3", label="path of the gradient steps")
        ax.plot(pt[-1], window[-1], "C3o", label="last step")
        ax.set(xlabel="pt above (GeV)", ylabel="mass window (± GeV)")
        ax.legend()


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--events", type=int, default=50_000)
    parser.add_argument("--steps", type=int, default=200)
    args = parser.parse_args()
    if args.events < 1000 or args.steps < 1:
        parser.error("it takes at least 1000 events and one step")

    data = generate(args.events)
    pairs = data[0].combinations(2)[0].capacity
    objective = jax.jit(functools.partial(significance, pairs=pairs))
    optimiser = optax.adam(optax.cosine_decay_schedule(1.0, args.steps), b2=0.9)

    @jax.jit
    def step(cuts: Cuts, state: optax.OptState, softness: Scalar, *data: Array) -> tuple:
        slope = jax.grad(lambda cuts: -objective(cuts, softness, *data))(cuts)
        updates, state = optimiser.update(slope, state)
        return optax.apply_updates(cuts, updates), state

    start = cuts = {"pt": np.float32(5), "window": np.float32(30)}
    state, history = optimiser.init(cuts), [start]
    for softness in np.geomspace(3, 0.3, args.steps, dtype=np.float32):
        cuts, state = step(cuts, state, softness, *data)
        history.append(cuts)

    def hard(cuts: Cuts) -> float:
        return float(objective(cuts, 1e-6, *data))

    grid = [{"pt": np.float32(pt), "window": np.float32(w)} for pt in THRESHOLDS for w in WINDOWS]
    scores = [hard(point) for point in grid]
    scanned = grid[np.argmax(scores)]
    print(f"{'':10}{'pt above':>10}{'window':>10}{'significance':>14}")
    for name, found in {"start": start, "gradient": cuts, "scan": scanned}.items():
        print(f"{name:10}{found['pt']:10.1f}{found['window']:10.1f}{hard(found):14.2f}")
    plot(scores, history, args.plot)


if __name__ == "__main__":
    main()
