"""Two published models. The tests check their answers, and the benchmarks time them."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ragged import Ragged

Scalar = Float[Array, ""]
Parameters = Float[Array, " parameters"]


class Logit(eqx.Module):
    """The log-likelihood of one choice from each row of alternatives."""

    beta: Float[Array, " d"]

    def __call__(self, choices: Float[Ragged, "rows _ d"], chosen: Int[Array, " rows"]) -> Scalar:
        utility = choices @ self.beta
        return (utility.pick(chosen) - utility.logsumexp()).sum()


def padded_logit(beta: Array, x: Array, mask: Array | None, chosen: Array) -> Scalar:
    """`Logit` for a rectangle of alternatives, which needs no mask if the rows are equal."""
    utility = x @ beta if mask is None else jnp.where(mask, x @ beta, -jnp.inf)
    picked = jnp.take_along_axis(utility, chosen[:, None], axis=1)[:, 0]
    return (picked - jax.nn.logsumexp(utility, axis=1)).sum()


def _normsys_polynomial(hi: np.ndarray, lo: np.ndarray) -> Float[np.ndarray, "modifiers 6"]:
    """The coefficients of a, ..., a**6 that match hi**a at 1 and lo**-a at -1 to second order."""
    basis = [np.polynomial.Polynomial.basis(k) for k in range(1, 7)]
    conditions = [[p.deriv(order)(a) for p in basis] for a in (1, -1) for order in range(3)]
    up, down = np.log(hi), -np.log(lo)
    targets = [hi - 1, hi * up, hi * up**2, lo - 1, lo * down, lo * down**2]
    return np.linalg.solve(conditions, targets).T


def histosys_shift(p: Parameters, modifier: dict[str, Array], nominal: Scalar) -> Scalar:
    a, up, down = p[modifier["par"]], modifier["hi"] - nominal, nominal - modifier["lo"]
    smooth = a * (up + down) / 2 + (up - down) / 16 * a**2 * (15 - 10 * a**2 + 3 * a**4)
    return jnp.where(a > 1, a * up, jnp.where(a < -1, a * down, smooth))


def normsys_scale(p: Parameters, modifier: dict[str, Array]) -> Scalar:
    a, hi, lo = p[modifier["par"]], modifier["hi"], modifier["lo"]
    smooth = 1 + a * jnp.polyval(modifier["polynomial"][::-1], a)
    return jnp.where(a >= 1, hi**a, jnp.where(a <= -1, lo**-a, smooth))


class HistFactory(eqx.Module):
    """The expected counts of a binned likelihood, as channels of bins."""

    # Channels of bins of samples. A sample has a nominal count, and three lists of modifiers.
    samples: Ragged

    def __init__(self, data: dict[str, np.ndarray]) -> None:
        def modifiers(kind: str, **extra: Any) -> Ragged:
            fields = {k: data[f"{kind}_{k}"] for k in ("par", "hi", "lo")} | extra
            return Ragged.from_lengths(fields, data[f"{kind}_count"])

        polynomial = _normsys_polynomial(data["normsys_hi"], data["normsys_lo"])
        samples = {
            "nominal": data["nominal"],
            "histosys": modifiers("histosys"),
            "normsys": modifiers("normsys", polynomial=polynomial),
            "factors": Ragged.from_lengths(data["factor_par"], data["factor_count"]),
        }
        per_bin = np.repeat(data["channel_nsamples"], data["channel_nbins"])
        bins = Ragged.from_lengths(samples, per_bin)
        self.samples = Ragged.from_lengths(bins, data["channel_nbins"])

    def __call__(self, p: Parameters) -> Float[Ragged, "channels _"]:
        samples, nominal = self.samples, self.samples["nominal"]
        shift = samples["histosys"].map(functools.partial(histosys_shift, p), nominal).sum(axis=3)
        scale = samples["normsys"].map(functools.partial(normsys_scale, p)).prod(axis=3)
        factor = samples["factors"].map(lambda i: p[i]).prod(axis=3)
        return ((nominal + shift) * scale * factor).sum(axis=2)
