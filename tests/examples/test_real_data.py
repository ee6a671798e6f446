"""Real models on public data, against answers that were computed without JAX."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import special, stats
from numpy.testing import assert_allclose, assert_array_equal

import ragged
from benchmarks.models import HistFactory, Logit
from ragged import Ragged

pytestmark = pytest.mark.usefixtures("backend", "x64")


def test_swissmetro_logit(dataset):
    data = dataset("swissmetro")
    inputs = Ragged.from_lengths(data["x"], data["set_size"]), data["chosen"]

    @jax.jit
    def newton(model, *inputs):
        slope = jax.grad(Logit.__call__)(model, *inputs).beta
        curvature = jax.hessian(Logit.__call__)(model, *inputs).beta.beta
        return Logit(model.beta - jnp.linalg.solve(curvature, slope)), curvature

    model = Logit(jnp.zeros(4))
    assert_allclose(model(*inputs), data["ref_loglik_zero"], rtol=1e-12)
    for _ in range(10):
        model, curvature = newton(model, *inputs)
    assert_allclose(model(*inputs), -5331.252007, rtol=0, atol=1e-6)
    assert_allclose(model.beta, data["ref_beta"], rtol=1e-8)
    assert_allclose(np.sqrt(np.diag(np.linalg.inv(-curvature))), data["ref_se"], rtol=1e-8)


@pytest.mark.parametrize("name", ["atlas_1lbb", "atlas_sbottom"])
def test_atlas_likelihood(dataset, name):
    data = dataset(name)
    model = HistFactory(data)
    observed = Ragged.from_lengths(data["observed"], data["channel_nbins"])

    def poisson(expected, count):
        return count * jnp.log(expected) - expected - special.gammaln(count + 1)

    @jax.jit
    @functools.partial(jax.value_and_grad, has_aux=True)
    def logpdf(p, model):
        channels = model(p).map(poisson, observed).sum()
        gauss = stats.norm.logpdf(data["gauss_aux"], p[data["gauss_par"]], data["gauss_sigma"])
        return channels.sum() + gauss.sum(), channels

    pars, poi = data["pars"], data["poi_index"]
    expected = ragged.unstack(jax.jit(jax.vmap(lambda p: model(p)))(pars))
    assert_allclose([bins.flatten() for bins in expected], data["ref_expected"], rtol=1e-10)
    totals, channels = zip(*(logpdf(p, model)[0] for p in pars), strict=True)
    assert_allclose(totals, data["ref_logpdf"], rtol=1e-10)
    assert_allclose(channels, data["ref_channel_logpmf"], rtol=1e-10)
    assert_allclose(logpdf(pars[1], model)[1], data["ref_grad_at_pars1"], rtol=0, atol=1e-6)
    slope = logpdf(jnp.asarray(pars[0]).at[poi].set(0), model)[1]
    assert_allclose(slope[poi], data["ref_dmu_at_zero"], rtol=0, atol=1e-6)


def test_cora_attention(dataset):
    data = dataset("cora")

    @jax.jit
    def attend(neighbours, h):
        messages = neighbours.map(lambda j: h[j])
        scores = h[:, None] * messages
        return scores.softmax(), scores.logsumexp(), (scores.softmax() * messages).sum()

    neighbours = Ragged.from_lengths(data["neighbor"], data["degree"])
    attention, logsumexp, out = attend(neighbours, np.log(data["degree"]))
    assert_allclose(attention.flatten(), data["ref_attention"], rtol=1e-12)
    assert_allclose(logsumexp, data["ref_logsumexp"], rtol=1e-12)
    assert_allclose(out, data["ref_out"], rtol=1e-12)
    cited_by = Ragged.from_row_ids(data["citing"], data["cited"], len(neighbours))
    assert_array_equal(cited_by.lengths, data["ref_in_degree"])


def test_cms_muons(dataset):
    data = dataset("cms_dimuon")
    pt, eta = (Ragged.from_lengths(data[k], data["muon_count"]) for k in ("muon_pt", "muon_eta"))
    assert_allclose(pt.astype(float).sum(), data["ref_sum_pt"], rtol=1e-12)
    assert_array_equal(pt.argmax(), data["ref_lead_index"])
    assert_array_equal(((pt > 20) & (abs(eta) < 2.4)).sum(), data["ref_good_count"])
