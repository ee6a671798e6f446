"""Plots the mass spectrum of muon pairs, from generated events or from a NanoAOD file.

One jitted function filters the muons, pairs them and fills the histogram. Every batch of events
has the same shape, so it compiles once.
"""

import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from _common import figure, make_parser
from jaxtyping import Array, Float, Int

from ragged import Ragged

Muon = dict[str, Float[Array, ""]]

FIELDS = ("pt", "eta", "phi", "charge")
MUON_MASS = 0.10566  # GeV, as are all masses and momenta here.
EDGES = np.geomspace(0.25, 300, 301, dtype=np.float32)
# For each particle: its mass, its width as a detector sees it, and its share of generated events.
RESONANCES = {
    "φ": (1.019, 0.012, 0.02),
    "J/ψ": (3.097, 0.03, 0.2),
    "ψ'": (3.686, 0.035, 0.02),
    "Υ": (9.46, 0.09, 0.06),  # noqa: RUF001
    "Z": (91.19, 1.6, 0.15),
}


def pair_mass(a: Muon, b: Muon) -> Float[Array, ""]:
    """The invariant mass of two muons.

    The usual E**2 - p**2 loses most of its digits in float32, so this adds only positive terms.
    """
    angle = jnp.sinh((a["eta"] - b["eta"]) / 2) ** 2 + jnp.sin((a["phi"] - b["phi"]) / 2) ** 2
    p, q = a["pt"] * jnp.cosh(a["eta"]), b["pt"] * jnp.cosh(b["eta"])
    energies = jnp.hypot(p, MUON_MASS) * jnp.hypot(q, MUON_MASS)
    excess = MUON_MASS**2 * (p**2 + q**2 + MUON_MASS**2) / (energies + p * q)
    return jnp.sqrt(2 * MUON_MASS**2 + 2 * excess + 4 * a["pt"] * b["pt"] * angle)


@functools.partial(jax.jit, static_argnames="pairs")
def spectrum(muons: Ragged, pairs: int) -> tuple[Int[Array, " bins"], Int[Array, ""]]:
    """The histogram of opposite-charge pairs, and how many events have one near the Z."""
    muons = muons[(muons["pt"] > 3) & (abs(muons["eta"]) < 2.4)]
    a, b = muons.combinations(2, capacity=pairs)
    mass = a.map(pair_mass, b)[a["charge"] != b["charge"]]
    one_row = Ragged.from_lengths(mass, [len(mass)]).flatten(axis=2)  # All events, joined.
    counts = one_row.histogram(Ragged.from_rows([EDGES])).flatten()
    return counts, ((mass > 60) & (mass < 120)).any().sum()


def generate(events: int) -> Ragged:
    """Each event has one decay to two muons, and a few stray muons."""
    rng = np.random.default_rng(0)
    peaks, widths, shares = np.array([*RESONANCES.values()]).T
    kind = rng.choice(len(peaks) + 1, events, p=[*shares, 1 - shares.sum()])
    peak = np.append(peaks, 0)[kind] + np.append(widths, 0)[kind] * rng.normal(size=events)
    mass = np.where(kind < len(peaks), peak, 0.3 + rng.lognormal(1, 1.2, events))

    lengths = 2 + rng.poisson(0.4, events)
    size = lengths.sum()
    pt, eta = 3 + rng.exponential(6, size), rng.uniform(-2.4, 2.4, size)
    phi, charge = rng.uniform(-np.pi, np.pi, size), rng.choice([-1, 1], size)

    # The first two muons of an event get the angle that gives their pair its mass.
    a = np.cumsum(lengths) - lengths
    b = a + 1
    pt[a] += mass / 2
    pt[b] += mass / 2
    excess = mass**2 - MUON_MASS**2 * (pt[a] + pt[b]) ** 2 / (pt[a] * pt[b])
    opening = np.sqrt(np.maximum(excess, 0) / (4 * pt[a] * pt[b]))
    turn = rng.uniform(-np.pi, np.pi, events)
    eta[b] = eta[a] + 2 * np.arcsinh(opening * np.cos(turn))
    phi[b] = phi[a] + 2 * np.arcsin(opening * np.sin(turn))
    charge[b] = -charge[a]
    return Ragged.from_lengths({"pt": pt, "eta": eta, "phi": phi, "charge": charge}, lengths)


def read(path: Path) -> Ragged:
    """The `Muon_*` branches of a ROOT file's `Events`, or such columns of a Parquet file."""
    import awkward as ak
    import uproot

    names = [f"Muon_{name}" for name in FIELDS]
    with path.open("rb") as file:
        is_root = file.read(4) == b"root"
    if is_root:
        with uproot.open({path: None}) as file:
            events = file["Events"].arrays(filter_name=names)
    else:
        events = ak.from_parquet(path, columns=names)
    if missing := [name for name in names if name not in events.fields]:
        raise ValueError(f"it has no {', '.join(missing)}")
    muons = ak.zip({name: events[f"Muon_{name}"] for name in FIELDS})  # Checks their lengths.
    values = {name: ak.to_numpy(ak.flatten(muons[name], axis=1)) for name in FIELDS}
    return Ragged.from_lengths(values, ak.to_numpy(ak.num(muons)))


def analyse(muons: Ragged, batch_size: int) -> tuple[Int[np.ndarray, " bins"], int]:
    """Adds up `spectrum` over batches, so that all the pairs need not fit in memory at once."""
    lengths = np.asarray(muons.lengths, np.int64)
    lengths = np.pad(lengths, (0, -len(lengths) % batch_size)).reshape(-1, batch_size)
    # A filter can only remove pairs, so room for all of them is enough.
    pairs = int((lengths * (lengths - 1) // 2).sum(axis=1).max())
    capacity = int(lengths.sum(axis=1).max())
    values, start = jax.tree.map(np.asarray, muons.values), 0
    counts, z_events = np.zeros(len(EDGES) - 1, np.int64), 0
    for batch in lengths:
        rest = {name: x[start:] for name, x in values.items()}
        found, z = spectrum(Ragged.from_lengths(rest, batch, capacity=capacity), pairs)
        counts, z_events, start = counts + np.asarray(found), z_events + int(z), start + batch.sum()
    return counts, z_events


def plot(counts: Int[np.ndarray, " bins"], title: str, path: str) -> None:
    with figure(path, (8, 4.5)) as ax:
        ax.stairs(counts, EDGES)
        for name, (mass, _, _) in RESONANCES.items():
            near = np.searchsorted(EDGES, mass)
            ax.text(mass, 1.2 * max(1, *counts[near - 2 : near + 1]), name, ha="center")
        ax.set_ylim(0.5, 3 * max(1, counts.max()))
        ax.set(xscale="log", yscale="log", xlabel="dimuon mass (GeV)", ylabel="pairs", title=title)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="NanoAOD, as ROOT or Parquet")
    parser.add_argument("--events", type=int, default=1_000_000, help="how many to generate")
    parser.add_argument("--batch-size", type=int, default=250_000, help="events in one call")
    args = parser.parse_args()
    if min(args.events, args.batch_size) < 1:
        parser.error("--events and --batch-size must be at least 1")

    try:
        muons = read(args.file) if args.file else generate(args.events)
    except (OSError, KeyError, ValueError) as error:
        parser.error(f"cannot read {args.file} as NanoAOD: {error}")
    if len(muons) == 0:
        parser.error(f"{args.file} has no events")
    counts, z_events = analyse(muons, min(args.batch_size, len(muons)))
    print(f"{len(muons):,} events, {int(muons.total):,} muons")
    print(f"{counts.sum():,} opposite-charge pairs in the plot")
    print(f"{z_events:,} events have one between 60 and 120 GeV")
    plot(counts, args.file.name if args.file else "Generated events", args.plot)


if __name__ == "__main__":
    main()
