"""Two published models. The tests check their answers, and the benchmarks time them."""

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
    """The expected count in each bin of a binned likelihood."""

    nominal: Ragged  # A row is a bin, and its elements are the cells.
    histosys: Ragged  # In these three, a row is a cell.
    normsys: Ragged
    factors: Ragged

    def __init__(self, data: dict[str, np.ndarray]) -> None:
        def modifiers(kind: str, **extra: Any) -> Ragged:
            fields = {k: data[f"{kind}_{k}"] for k in ("par", "hi", "lo")} | extra
            return Ragged.from_lengths(fields, data[f"{kind}_count"])

        samples = np.repeat(data["channel_nsamples"], data["channel_nbins"])
        self.nominal = Ragged.from_lengths(data["nominal"], samples)
        self.histosys = modifiers("histosys")
        polynomial = _normsys_polynomial(data["normsys_hi"], data["normsys_lo"])
        self.normsys = modifiers("normsys", polynomial=polynomial)
        self.factors = Ragged.from_lengths(data["factor_par"], data["factor_count"])

    def __call__(self, p: Parameters) -> Float[Array, " bins"]:
        cells = self.nominal.values
        cells += self.histosys.map(lambda m, nominal: histosys_shift(p, m, nominal), cells).sum()
        cells *= self.normsys.map(lambda m: normsys_scale(p, m)).prod()
        cells *= self.factors.map(lambda i: p[i]).prod()
        return self.nominal.with_values(cells).sum()
