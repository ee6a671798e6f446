"""Cuts, pairs and bins, on a million events."""

from collections.abc import Iterator
from typing import Any

import awkward as ak
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from ragged import Ragged

from ..timing import Race, Result, compiled


def mass(xp: Any, a: Any, b: Any) -> Any:
    """Of two light particles. Both contenders use this one formula."""
    angles = xp.cosh(a["eta"] - b["eta"]) - xp.cos(a["phi"] - b["phi"])
    return xp.sqrt(2 * a["pt"] * b["pt"] * angles)


def is_z(xp: Any, a: Any, b: Any) -> Any:
    m = mass(xp, a, b)
    return (a["charge"] != b["charge"]) & (m > 60) & (m < 120)


def same_events(ours: Any, theirs: Any) -> None:
    # In float32, a mass within rounding of a cut may fall on either side.
    assert np.mean(np.asarray(ours) != ak.to_numpy(theirs)) < 1e-5


def same_rows(ours: Ragged, theirs: ak.Array) -> None:
    np.testing.assert_array_equal(ours.lengths, ak.to_numpy(ak.num(theirs)))
    for name in theirs.fields:
        np.testing.assert_array_equal(ours[name].flatten(), ak.to_numpy(ak.flatten(theirs[name])))


def run(race: Race) -> Iterator[Result]:
    rng = np.random.default_rng(0)
    lengths = rng.poisson(2.4, race.size(1_000_000))  # The mean of CMS's dimuon open data.
    size, pairs = lengths.sum(), int(np.sum(lengths * (lengths - 1) // 2))
    fields = {
        "pt": 3 + rng.exponential(15, size).astype(np.float32),
        "eta": rng.uniform(-2.4, 2.4, size).astype(np.float32),
        "phi": rng.uniform(-np.pi, np.pi, size).astype(np.float32),
        "charge": rng.choice(np.int32([-1, 1]), size),
    }
    ours, theirs = Ragged.from_lengths(fields, lengths), ak.unflatten(ak.zip(fields), lengths)

    def dimuon(muons: Ragged) -> Bool[Array, " events"]:
        a, b = muons.combinations(2, capacity=pairs)
        return a.map(lambda a, b: is_z(jnp, a, b), b).any()

    def awkward_dimuon() -> ak.Array:
        return ak.any(is_z(np, *ak.unzip(ak.combinations(theirs, 2))), axis=1)

    peers = {"Awkward": awkward_dimuon}
    yield race("dimuon query", "muons", compiled(dimuon, ours), peers, 3, same_events)

    # Awkward selects lazily, so its results are packed as ours are.
    for name, select in {
        "filter": lambda muons: muons[muons["pt"] > 20],
        "r[:, :2]": lambda muons: muons[:, :2],
    }.items():
        peers = {"Awkward": lambda select=select: ak.to_packed(select(theirs))}
        yield race(name, "muons", compiled(select, ours), peers, agree=same_rows)
