"""Rows of rows, on a million events of about 3 jets.

"3 x 15" means about 3 jets per event and 15 particles per jet. In query 7, the second number is
the leptons per event, and each jet is paired with each lepton before the cuts.

Each cut on jets or particles keeps about half of them. Awkward alone moves only indices. "Packed"
adds `ak.to_packed`, which moves the particles, as we do. Query 7 has room for the pairs that pass
its cuts, and a tenth more. Its second line has room for all pairs, which needs no measuring but
leaves more padding.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import awkward as ak
import numpy as np
from jaxtyping import Array, Float, Int

import ragged
from ragged import Ragged

from ..timing import Call, Race, Result, compiled

Lengths = Int[np.ndarray, " _"]
Goal = float | None
MEAN_PT = 10  # Of a particle. Each cut below keeps about half of what it cuts.


def draw(rng: np.random.Generator, mean_pt: float, *levels: Lengths) -> tuple[Ragged, ak.Array]:
    """The same records for both libraries. The lengths of the outermost level come first."""
    size = levels[-1].sum()
    # Whole numbers add up exactly in any order, so both libraries cut and sort the same jets.
    ours = {
        "pt": np.ceil(mean_pt * rng.standard_exponential(size, np.float32)),
        "eta": 4.8 * (rng.random(size, np.float32) - 0.5),
        "phi": 2 * np.pi * (rng.random(size, np.float32) - 0.5),
    }
    theirs = ak.zip(ours)
    for lengths in reversed(levels):
        ours, theirs = Ragged.from_lengths(ours, lengths), ak.unflatten(theirs, lengths)
    return ours, theirs


def same_array(ours: Any, theirs: Any) -> None:
    assert np.array_equal(ours, theirs)  # Many times as fast as np.testing.


def same_rows(ours: Any, theirs: ak.Array) -> None:
    while theirs.ndim > 1:
        same_array(ours.lengths, ak.to_numpy(ak.num(theirs)))
        ours, theirs = ours.flatten(), ak.flatten(theirs)
    for a, b in [(ours[k], theirs[k]) for k in theirs.fields] or [(ours, theirs)]:
        same_array(a, ak.to_numpy(b))


def same_events(ours: Any, theirs: ak.Array) -> None:
    # In float32, a distance within rounding of the cut may fall on either side.
    assert np.mean(np.asarray(ours) != ak.to_numpy(theirs)) < 1e-5


def reductions(
    race: Race, data: str, ours: Ragged, theirs: ak.Array, goal: Goal
) -> Iterator[Result]:
    per_jet = compiled(lambda r: r.sum(axis=2), ours)
    peers = {"Awkward": lambda: ak.sum(theirs, axis=2)}
    yield race("sum per jet", data, per_jet, peers, goal, same_rows)

    # The same cost, within the noise of a timing.
    peers = {"ragged, one level": compiled(Ragged.sum, ours.flatten())}
    yield race("sum per jet", data, per_jet, peers, 0.9, lambda a, b: same_array(a.flatten(), b))

    per_event = compiled(lambda r: r.sum(axis=(1, 2)), ours)
    peers = {"Awkward": lambda: ak.sum(ak.flatten(theirs, axis=2), axis=1)}
    yield race("sum per event", data, per_event, peers, goal, same_rows)


def selections(
    race: Race, data: str, ours: Ragged, theirs: ak.Array, least: float, goal: Goal
) -> Iterator[Result]:
    """`least` is the total pt that a jet needs to pass the outer cut."""

    def pt(events: Any) -> Any:
        return events["pt"] if events.fields else events

    def inner_cut(events: Any) -> Any:
        return events[pt(events) > 0.7 * MEAN_PT]

    peers = {"Awkward": lambda: inner_cut(theirs)}
    yield race("inner cut", data, compiled(inner_cut, ours), peers, goal, same_rows)

    moves: dict[str, tuple[Callable[[Ragged], Ragged], Call]] = {
        "outer cut": (
            lambda r: r[pt(r).sum(axis=2) > least],
            lambda: theirs[ak.sum(pt(theirs), axis=2) > least],
        ),
        "sort by total": (
            lambda r: r.sort(by=pt(r).sum(axis=2), descending=True),
            lambda: theirs[ak.argsort(ak.sum(pt(theirs), axis=2), axis=1, ascending=False)],
        ),
    }
    for name, (move, lazy) in moves.items():
        # Awkward alone moves only the jets' indices. Packing moves the particles too, as we do.
        call, packed = compiled(move, ours), lambda lazy=lazy: ak.to_packed(lazy())
        yield race(name, data, call, {"Awkward, packed": packed}, goal, same_rows)
        yield race(name, data, call, {"Awkward alone": lazy}, agree=same_rows)


def is_near(eta: Any, phi: Any) -> Any:
    """Whether these differences are within 0.4. NumPy's `%` and `hypot` would be slower."""
    phi = abs(phi)
    return eta**2 + np.minimum(phi, 2 * np.pi - phi) ** 2 < 0.4**2


def hard(jets: Any, leptons: Any) -> tuple[Any, Any]:
    return jets[jets["pt"] > 30], leptons[leptons["pt"] > 10]


def query_7(jets: Ragged, leptons: Ragged, pairs: int) -> Float[Array, " events"]:
    """The summed pt of the hard jets that are near no hard lepton."""
    jets, leptons = hard(jets, leptons)
    jet, lepton = ragged.cartesian(jets, leptons, nested=True, capacity=pairs)
    near = is_near(jet["eta"] - lepton["eta"], jet["phi"] - lepton["phi"])
    return jets["pt"].sum(where=~near.any(axis=2))


def awkward_query_7(jets: ak.Array, leptons: ak.Array) -> ak.Array:
    """One product of records is faster than one per field, and than broadcasting."""
    jets, leptons = hard(jets, leptons)
    jet, lepton = ak.unzip(ak.cartesian([jets, leptons], nested=True))
    near = is_near(jet.eta - lepton.eta, jet.phi - lepton.phi)
    return ak.sum(jets.pt * ~ak.any(near, axis=2), axis=1)


def queries(
    race: Race,
    data: str,
    jets: tuple[Ragged, ak.Array],
    leptons: tuple[Ragged, ak.Array],
    goal: Goal,
) -> Iterator[Result]:
    ours, theirs = zip(jets, leptons, strict=True)
    peers = {"Awkward": lambda: awkward_query_7(*theirs)}

    def call(jets: Ragged, leptons: Ragged, spare: float) -> Call:
        pairs = math.ceil(spare * np.sum(np.asarray(jets.lengths) * np.asarray(leptons.lengths)))
        return compiled(functools.partial(query_7, pairs=pairs), *ours)

    # The capacity is static, and padding costs time. A user measures the pairs that pass the cuts
    # and leaves a tenth to spare, or takes the bound that needs no measuring.
    yield race("query 7", data, call(*hard(*ours), 1.1), peers, goal, same_events)
    yield race("query 7, room for all pairs", data, call(*ours, 1), peers, agree=same_events)


def run(race: Race) -> Iterator[Result]:
    rng, events = np.random.default_rng(0), race.size(1_000_000)
    num_jets = rng.poisson(3, events)
    for mean, goal in ((3, 3), (15, None)):
        data, least = f"3 x {mean}", mean * MEAN_PT
        ours, theirs = draw(rng, MEAN_PT, num_jets, rng.poisson(mean, num_jets.sum()))
        yield from reductions(race, data, ours["pt"], theirs["pt"], goal)
        if mean == 3:  # With 15 as well, the suite would take too long.
            yield from selections(race, data, ours["pt"], theirs["pt"], least, goal)
        yield from selections(race, f"{data}, 3 fields", ours, theirs, least, goal)
        jets, leptons = draw(rng, 50, num_jets), draw(rng, 25, rng.poisson(mean, events))
        yield from queries(race, data, jets, leptons, goal)
