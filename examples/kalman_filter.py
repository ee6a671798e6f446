"""Fits a Kalman filter to irregular time series from a data frame, and writes its state back.

Each patient has a hidden level that drifts, and is drawn back to a common mean: an
Ornstein-Uhlenbeck process. Visits come at irregular times, and measure that level with noise.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from _common import figure, make_parser
from jax.scipy.stats import norm
from jaxtyping import Array, ArrayLike, Float

import ragged
from ragged import BucketPlan, Ragged

Scalar = Float[ArrayLike, ""]


class Model(NamedTuple):
    mean: Scalar
    spread: Scalar  # The standard deviation of the level.
    memory: Scalar  # The days in which a deviation from the mean shrinks by a factor of e.
    noise: Scalar  # The standard deviation of a measurement's error.


class Belief(NamedTuple):
    level: Scalar
    variance: Scalar


TRUTH = Model(mean=5.0, spread=2.0, memory=20.0, noise=0.5)


def simulate(patients: int) -> pd.DataFrame:
    """One line per visit, in no order."""
    rng, visits = np.random.default_rng(0), []
    for patient in range(patients):
        time = pd.Timestamp("2024-01-01", tz="Europe/Paris") + pd.Timedelta(days=rng.integers(365))
        level = rng.normal(TRUTH.mean, TRUTH.spread)
        for days in rng.exponential(7, rng.geometric(1 / 15)):
            kept = np.exp(-days / TRUTH.memory)
            centre = TRUTH.mean + kept * (level - TRUTH.mean)
            level = rng.normal(centre, TRUTH.spread * np.sqrt(1 - kept**2))
            time += pd.Timedelta(seconds=round(days * 86_400))
            visits.append((f"patient-{patient}", time, rng.normal(level, TRUTH.noise), level))
    df = pd.DataFrame(visits, columns=["patient", "time", "measured", "level"])
    return df.sample(frac=1, random_state=0)


def read_visits(df: pd.DataFrame) -> tuple[Ragged, Ragged]:
    """The visits' line numbers in the frame, and the visits. Both have one row per patient."""
    order, _ = ragged.group_by(df["patient"], sort_by=df["time"])
    # int32 holds 68 years of seconds exactly, so the gaps lose nothing.
    seconds = ragged.take((df["time"] - df["time"].min()) // pd.Timedelta(seconds=1), order)
    days = seconds.diff(prepend=seconds.first()).astype(float) / 86_400
    return order, ragged.zip(days=days, measured=ragged.take(df["measured"], order))


def kalman_filter(model: Model, visits: Ragged, plan: BucketPlan) -> Ragged:
    """For each visit, the estimate of the level, and the log-likelihood of the measurement."""

    def step(belief: Belief, visit: dict[str, Array]) -> tuple[Belief, dict[str, Array]]:
        kept = jnp.exp(-visit["days"] / model.memory)
        level = model.mean + kept * (belief.level - model.mean)
        variance = model.spread**2 + kept**2 * (belief.variance - model.spread**2)
        total = variance + model.noise**2
        score = norm.logpdf(visit["measured"], level, jnp.sqrt(total))
        gain = variance / total
        belief = Belief(level + gain * (visit["measured"] - level), (1 - gain) * variance)
        return belief, {"level": belief.level, "log_likelihood": score}

    return visits.scan_rows(step, Belief(model.mean, model.spread**2), plan=plan)[1]


def fit(visits: Ragged, plan: BucketPlan, steps: int) -> Model:
    def as_model(free: Float[Array, "4"]) -> Model:
        """The optimiser works on the logarithms of the parameters that must stay positive."""
        return Model(free[0], *jnp.exp(free[1:]))

    def loss(free: Float[Array, "4"], visits: Ragged) -> Scalar:
        return -kalman_filter(as_model(free), visits, plan)["log_likelihood"].mean(axis=None)

    @jax.jit
    def update(free: Array, state: optax.OptState, visits: Ragged) -> tuple[Array, optax.OptState]:
        change, state = optimiser.update(jax.grad(loss)(free, visits), state)
        return free + change, state

    optimiser = optax.adam(optax.cosine_decay_schedule(0.2, steps))
    free = jnp.zeros(4).at[0].set(visits["measured"].mean(axis=None))
    state = optimiser.init(free)
    for _ in range(steps):
        free, state = update(free, state, visits)
    return as_model(free)


def add_filtered_level(df: pd.DataFrame, steps: int) -> Model:
    """Fits the model, and adds the column "filtered" to the frame."""
    order, visits = read_visits(df)
    plan = ragged.plan_buckets(order.lengths, max_buckets=2)  # Each bucket takes time to compile.
    model = fit(visits, plan, steps)
    df["filtered"] = ragged.ungroup(kalman_filter(model, visits, plan)["level"], order)
    return model


def plot(df: pd.DataFrame, path: str) -> None:
    """Draws the patient whose number of visits is nearest to 30."""
    patient = (df["patient"].value_counts() - 30).abs().idxmin()
    visits = df[df["patient"] == patient].sort_values("time")
    days = (visits["time"] - visits["time"].min()) / pd.Timedelta(days=1)
    with figure(path) as ax:
        ax.plot(days, visits["level"], c="silver", lw=3, label="true level")
        ax.plot(days, visits["filtered"], label="filtered")
        ax.plot(days, visits["measured"], "k.", label="measured")
        ax.set(title=patient, xlabel="days since the first visit", ylabel="level")
        ax.legend()


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--patients", type=int, default=2000)
    parser.add_argument("--steps", type=int, default=300)
    args = parser.parse_args()

    df = simulate(args.patients)
    model = add_filtered_level(df, args.steps)
    print(df.head(), end="\n\n")
    for name, found, true in zip(Model._fields, model, TRUTH, strict=True):
        print(f"{name:8}{found:7.2f}   (true: {true})")
    for name in ("measured", "filtered"):
        print(f"Error of the {name} level: {(df[name] - df['level']).std():.3f}")
    plot(df, args.plot)


if __name__ == "__main__":
    main()
