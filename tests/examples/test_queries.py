"""The ADL benchmark's queries and the examples, on collisions with answers from Awkward."""

import re

import awkward as ak
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import uproot
from numpy.testing import assert_allclose, assert_array_equal

import ragged
from ragged import Ragged

from ..harness import portable_in_sweep, raises_at_run_time, run_script


def pt(p):
    return jnp.hypot(p[..., 1], p[..., 2])


def mass(p):
    return jnp.sqrt(p[0] ** 2 - p[1:] @ p[1:])


def delta_r(p, q):
    eta = jnp.arcsinh(p[3] / pt(p)) - jnp.arcsinh(q[3] / pt(q))
    return jnp.hypot(eta, jnp.angle(jax.lax.complex(p[1], p[2]) / jax.lax.complex(q[1], q[2])))


@jax.jit
def q4(jets):
    return (jets["p"].map(pt) > 40).sum() >= 2


@jax.jit
def q5(muons):
    a, b = muons.combinations(2, capacity=2048)
    m = (a["p"] + b["p"]).map(mass)
    return ((a["charge"] != b["charge"]) & (m > 60) & (m < 120)).any()


@jax.jit
def q6(jets):
    a, b, c = jets.combinations(3, capacity=1024)
    p, btag = a["p"] + b["p"] + c["p"], a["btag"].map(jnp.maximum, b["btag"])
    triples = ragged.zip(pt=p.map(pt), btag=btag.map(jnp.maximum, c["btag"]))
    return triples.pick(abs(p.map(mass) - 172.5).argmin(), fill=jnp.nan)


@jax.jit
def q7(jets, electrons, muons):
    jets, leptons = jets["p"], ragged.concat([electrons, muons], axis=1)["p"]
    hard = leptons[leptons.map(pt) > 10]
    jet, lepton = ragged.cartesian(jets, hard, nested=True, capacity=8192)
    is_near = (jet.map(delta_r, lepton) < 0.4).any(axis=2)
    return jets.map(pt).sum(where=(jets.map(pt) > 30) & ~is_near)


@jax.jit
def q8(electrons, muons, met):
    leptons = ragged.concat([electrons, muons], axis=1)
    index = leptons.with_values(leptons.positions)
    a, b = ragged.zip(p=leptons["p"], code=leptons["code"], i=index).combinations(2, capacity=4096)
    z = abs((a["p"] + b["p"]).map(mass) - 91.2).argmin(where=a["code"] == -b["code"])
    i, j = (x["i"].pick(z, fill=-1)[:, None] for x in (a, b))
    others = leptons["p"][(index != i) & (index != j) & (i >= 0)]
    p = others.pick(others.map(pt).argmax(), fill=jnp.nan)
    return jnp.sqrt(2 * (pt(p) * pt(met) - (p * met).sum(axis=1)))


def particles(data, kind, **fields):
    p = np.stack([data[f"{kind}_{k}"] for k in ("e", "px", "py", "pz")], axis=1, dtype=float)
    return Ragged.from_lengths({"p": p, **fields}, data[f"{kind}_count"])


@portable_in_sweep
def test_adl_queries_4_to_8(backend, x64, dataset):
    data = dataset("hzz")
    jets = particles(data, "jet", btag=data["jet_btag"])
    electrons, muons = (  # The code says both flavour and charge, as in the PDG's numbering.
        particles(data, kind, charge=data[f"{kind}_charge"], code=-n * data[f"{kind}_charge"])
        for kind, n in (("electron", 11), ("muon", 13))
    )
    met = np.pad(np.stack([data["met_px"], data["met_py"]], axis=1, dtype=float), [(0, 0), (1, 1)])
    assert_array_equal(q4(jets), data["ref_q4"])
    assert_array_equal(q5(muons), data["ref_q5"])
    assert_array_equal(jets["btag"].combinations(3)[0].lengths, data["ref_triple_count"])
    assert_allclose(q6(jets)["pt"], data["ref_q6_pt"], rtol=1e-12)
    assert_array_equal(q6(jets)["btag"], data["ref_q6_btag"])
    assert_allclose(q7(jets, electrons, muons), data["ref_q7"], rtol=1e-12)
    assert_allclose(q8(electrons, muons, met), data["ref_q8_mt"], rtol=1e-9)


def four_momentum(m):
    p = m["pt"] * jnp.array([jnp.cos(m["phi"]), jnp.sin(m["phi"]), jnp.sinh(m["eta"])])
    return jnp.array([jnp.sqrt(p @ p + m["mass"] ** 2), *p])


@portable_in_sweep
def test_cms_dimuon(backend, x64, dataset):
    data = dataset("cms_dimuon")
    fields = {k: data[f"muon_{k}"].astype(float) for k in ("pt", "eta", "phi", "mass", "charge")}
    muons = Ragged.from_lengths(fields, data["muon_count"])

    def query(muons, capacity):
        a, b = muons.combinations(2, capacity=capacity)
        m = (a.map(four_momentum) + b.map(four_momentum)).map(mass)
        good = muons[(muons["pt"] > 20) & (abs(muons["eta"]) < 2.4)]
        return ((a["charge"] != b["charge"]) & (m > 60) & (m < 120)).any(), m, good.lengths

    is_z, m, good = jax.jit(query, static_argnums=1)(muons, 2283)
    assert_array_equal(is_z, data["ref_q5"])
    assert is_z.sum() == 137
    assert_array_equal(m.lengths, data["ref_pair_count"])
    assert_allclose(m.flatten(), data["ref_pair_mass"], rtol=1e-8)
    assert_array_equal(good, data["ref_good_count"])
    raises_at_run_time("(?s)is 2048.*capacity=2283", lambda r: query(r, 2048)[0], muons)


def numbers(text):
    return [float(x) for x in re.findall(r"\d[\d.]*", text.replace(",", ""))]


@pytest.mark.slow
def test_dimuon_example_on_generated_events(tmp_path):
    output = run_script("examples/dimuon.py", "--events=4000", cwd=tmp_path)
    events, _, _, z_events = numbers(output)[:4]
    assert events == 4000 and 0.1 < z_events / events < 0.2
    assert (tmp_path / "dimuon.png").stat().st_size > 0


@pytest.mark.parametrize(
    "name", ["muons.root", pytest.param("muons.parquet", marks=pytest.mark.sweep)]
)
@pytest.mark.slow
def test_dimuon_example_on_a_file(tmp_path, dataset, name):
    data = dataset("cms_dimuon")
    fields = {k: data[f"muon_{k}"] for k in ("pt", "eta", "phi", "charge")}
    muons = ak.unflatten(ak.zip(fields), data["muon_count"])
    if name.endswith(".root"):
        with uproot.recreate(tmp_path / name) as file:
            file.mktree("Events", {"Muon": muons.type.content}).extend({"Muon": muons})
    else:
        ak.to_parquet(ak.Array({f"Muon_{k}": muons[k] for k in fields}), tmp_path / name)

    a, b = ak.unzip(ak.combinations(muons, 2))
    good = (a.charge != b.charge) & (np.minimum(a.pt, b.pt) > 3)
    good = good & (np.maximum(abs(a.eta), abs(b.eta)) < 2.4)
    m = ak.unflatten(data["ref_pair_mass"], data["ref_pair_count"])[good]
    expected = ak.sum((m >= 0.25) & (m <= 300)), ak.sum(ak.any((m > 60) & (m < 120), axis=1))
    output = run_script("examples/dimuon.py", name, "--batch-size=300", cwd=tmp_path)
    assert numbers(output)[:4] == [1000, 2372, *expected]


@pytest.mark.slow
def test_a_cut_tuned_by_gradient_is_as_good_as_a_scan(tmp_path):
    output = run_script("examples/tune_cut.py", "--events=3000", "--steps=100", cwd=tmp_path)
    start, gradient, scan = numbers(output)[2::3]
    assert gradient > 0.97 * scan > 2 * start
    assert (tmp_path / "tune_cut.png").stat().st_size > 0
