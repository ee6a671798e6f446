"""The Kalman filter against a Gaussian process, and the experts against a loop over tokens."""

import re

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from examples import experts, kalman_filter

from ..harness import ROOT, portable_in_sweep, run_script

pytestmark = pytest.mark.slow


def covariances(days, spread, memory, noise):
    """Of the levels, and of the measurements."""
    levels = spread**2 * np.exp(-abs(days[:, None] - days) / memory)
    return levels, levels + noise**2 * np.eye(len(days))


def test_the_kalman_filter_finds_the_most_likely_model_and_the_posterior_means():
    df = kalman_filter.simulate(40)
    with jax.numpy_dtype_promotion("standard"):
        model = [float(x) for x in kalman_filter.add_filtered_level(df, steps=300)]
    df["days"] = (df["time"] - df["time"].min()).dt.total_seconds() / 86_400
    groups = df.sort_values("time").groupby("patient")[["days", "measured", "filtered"]]
    patients = [visits.to_numpy().T for _, visits in groups]

    for days, measured, filtered in patients:
        (levels, both), errors = covariances(days, *model[1:]), measured - model[0]
        ends = range(1, len(days) + 1)
        expected = [levels[n - 1, :n] @ np.linalg.solve(both[:n, :n], errors[:n]) for n in ends]
        assert_allclose(filtered - model[0], expected, atol=1e-4)

    def loss(logs):
        (mean, *rest), total = np.exp(logs), 0
        for days, measured, _ in patients:
            both, errors = covariances(days, *rest)[1], measured - mean
            total += np.linalg.slogdet(both)[1] + errors @ np.linalg.solve(both, errors)
        return total

    best = optimize.minimize(loss, np.log(kalman_filter.TRUTH), method="L-BFGS-B")
    assert_allclose(model, np.exp(best.x), rtol=1e-2)


def token_by_token(router, up, down, x):
    out = np.zeros_like(x)
    for token, result in zip(x, out, strict=True):
        scores = token @ router
        best = np.argsort(-scores)[:2]
        for expert, weight in zip(
            best, np.exp(scores[best]) / np.exp(scores[best]).sum(), strict=True
        ):
            h = token @ up[expert]
            gelu = h * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3))) / 2
            result += weight * gelu @ down[expert]
    return out


@portable_in_sweep
@pytest.mark.parametrize("crowded", [False, True])
def test_the_experts_drop_no_token(crowded, backend, x64):
    rng, layer = np.random.default_rng(0), experts.Experts(5, 4, 6, jax.random.key(0))
    x = rng.normal(size=(50, 4))
    if crowded:  # Every token chooses the same two experts.
        x, layer = abs(x), eqx.tree_at(lambda m: m.router, layer, jnp.tile(jnp.arange(5.0), (4, 1)))
    arrays = [*map(np.asarray, jax.tree.leaves(layer)), x]

    y, loads = jax.jit(experts.Experts.__call__)(layer, x)
    assert_allclose(y, token_by_token(*arrays), atol=1e-12)
    assert loads.sum() == 100 and (loads.tolist() == [0, 0, 0, 50, 50]) == crowded

    slopes = jax.jit(jax.grad(lambda layer, x: jnp.sin(layer(x)[0]).sum(), (0, 1)))(layer, x)
    for i, slope in enumerate(jax.tree.leaves(slopes)):
        step = 1e-6 * rng.normal(size=slope.shape)
        above, below = (
            np.sin(token_by_token(*arrays[:i], arrays[i] + s, *arrays[i + 1 :])).sum()
            for s in (step, -step)
        )
        assert_allclose(np.sum(slope * step), (above - below) / 2, rtol=1e-5)


def test_the_scripts_run(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    output = run_script("examples/experts.py", "--tokens=256", "--steps=100", cwd=tmp_path)
    first, *_, last = map(float, re.findall(r"loss (\S+)", output))
    assert last < first / 2 and "512 of the 512" in output
    output = run_script("examples/kalman_filter.py", "--patients=100", cwd=tmp_path)
    measured, filtered = map(float, re.findall(r"level: (\S+)", output))
    assert filtered < measured
    assert {path.name for path in tmp_path.iterdir()} == {"experts.png", "kalman_filter.png"}


@pytest.mark.parametrize("name", ["kalman_filter", "experts"])
def test_the_examples_touch_no_buffer(name):
    assert not re.search(r"\.(values|offsets)\b", (ROOT / f"examples/{name}.py").read_text())
