"""Follows each muon of a NanoAOD file to the jet that it lies in, and checks against Awkward.

`Muon_jetIdx` is the position of that jet among the jets of the same event, or -1 for none. A muon
from a W boson carries most of its jet's momentum. One from the decay of a b hadron carries little.
"""

from pathlib import Path

import awkward as ak
import jax
import jax.numpy as jnp
import numpy as np
import uproot
from _common import figure, make_parser

import ragged
from ragged import Ragged

MUON = [f"Muon_{name}" for name in ("pt", "eta", "phi", "jetIdx")]
JET = [f"Jet_{name}" for name in ("pt", "eta", "phi")]
LEAST_SHARE = 0.8  # A muon counts as isolated if it has more than this share of its jet's pt.


def read(path: Path) -> ak.Array:
    with uproot.open({path: None}) as file:
        return file["Events"].arrays(MUON + JET)


def collection(events: ak.Array, branches: list[str]) -> Ragged:
    """A record of these branches, named without their prefix."""
    record = Ragged.from_awkward(events, fields=branches)
    return ragged.zip(**{name.partition("_")[2]: record[name] for name in branches})


@jax.jit
def with_jets(muons: Ragged, jets: Ragged) -> Ragged:
    """Adds each muon's share of its jet's pt, its distance from the jet's axis, and `isolated`.

    The share and the distance are NaN for a muon that lies in no jet.
    """
    jet = jets.pick(muons["jetIdx"], fill=jnp.nan)
    turn = (muons["phi"] - jet["phi"] + jnp.pi) % (2 * jnp.pi) - jnp.pi
    share = muons["pt"] / jet["pt"]
    return muons.with_fields(
        share=share,
        distance=turn.map(jnp.hypot, muons["eta"] - jet["eta"]),
        isolated=(muons["jetIdx"] == -1) | (share > LEAST_SHARE),
    )


def by_awkward(events: ak.Array) -> dict[str, ak.Array]:
    """The same fields. Awkward would count -1 from the end, so those indices are masked."""
    index = ak.mask(events.Muon_jetIdx, events.Muon_jetIdx >= 0)
    turn = (events.Muon_phi - events.Jet_phi[index] + np.pi) % (2 * np.pi) - np.pi
    share = events.Muon_pt / events.Jet_pt[index]
    distance = np.hypot(turn, events.Muon_eta - events.Jet_eta[index])
    return {
        "share": ak.fill_none(share, np.nan),
        "distance": ak.fill_none(distance, np.nan),
        "isolated": ak.fill_none(share > LEAST_SHARE, True),
    }


def plot(muons: Ragged, path: str) -> None:
    flat = muons.flatten()
    with figure(path) as ax:
        ax.plot(flat["distance"], flat["share"], "o", label="a muon in a jet")
        ax.axhline(LEAST_SHARE, c="k", ls=":", label="isolated above this line")
        ax.set(xlabel="distance from the jet's axis", ylabel="share of the jet's pt")
        ax.legend()


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("file", type=Path, help="such as nanoAOD_2015_CMS_Open_Data_ttbar.root")
    args = parser.parse_args()
    try:
        events = read(args.file)
    except (OSError, KeyError, ValueError) as error:
        parser.error(f"cannot read {args.file} as NanoAOD: {error}")

    muons = with_jets(collection(events, MUON), collection(events, JET))
    in_jet = muons[muons["jetIdx"] >= 0]
    print(f"{len(muons):,} events, {muons.total:,} muons, {in_jet.total:,} of them in a jet")
    print(f"Mean share of the jet's pt: {in_jet['share'].mean(axis=None):.3f}")
    print(f"Mean distance from the jet's axis: {in_jet['distance'].mean(axis=None):.3f}")
    print(f"{muons['isolated'].any().sum():,} events have an isolated muon")

    for name, expected in by_awkward(events).items():
        found = muons[name].to_awkward()
        if not ak.all(ak.isclose(found, expected, atol=1e-5, equal_nan=True)):
            raise SystemExit(f"Awkward finds another {name}.")
    print("Awkward agrees on every muon")
    plot(in_jet, args.plot)


if __name__ == "__main__":
    main()
