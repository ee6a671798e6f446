"""Reductions and scans of 4 million float32."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ragged import Ragged

from .. import recipes
from ..data import SHAPES, draw_lengths, draw_rows
from ..peers import by_flags, by_ids, by_padding, fits_padded, library_sums, ours, with_gradient
from ..timing import Race, Result, assert_close, compiled


def _poisson(rate: Any, count: Any, exposure: Any) -> Any:
    expected = rate * exposure
    return count * jnp.log(expected) - expected


def _likelihoods(r: Ragged) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """Counts whose mean is their row's rate times their own exposure."""
    rows, counts = len(r), np.random.default_rng(2).poisson(5, r.capacity).astype(np.float32)
    rates, counts = jnp.linspace(1, 2, rows), jnp.asarray(counts)

    def mapped(rates: Any, bins: Ragged) -> Any:
        return bins.map(lambda b, rate: _poisson(rate, *b), rates).sum(axis=None)

    def plain(rates: Any, counts: Any, exposures: Any, ids: Any) -> Any:
        return _poisson(rates[ids], counts, exposures).sum()

    def masked(rates: Any, bins: Any, mask: Any) -> Any:
        return _poisson(rates[:, None], *bins).sum(where=mask)

    def call(loss: Any, *inputs: Any) -> Any:
        return compiled(jax.value_and_grad(loss), rates, *inputs)

    bins = r.with_values((counts, r.values))
    padded = {"padded": call(masked, *bins.to_padded(fill=1))} if fits_padded(bins) else {}
    return call(mapped, bins), {"gather": call(plain, counts, r.values, r.row_ids)}, padded


def run(race: Race) -> Iterator[Result]:
    for shape in SHAPES:
        r, tiny = draw_rows(draw_lengths(shape, race.size(4_000_000))), shape == "tiny"
        total = ours(Ragged.sum, r)
        yield race("sum", shape, total, by_ids(recipes.segment_sum, r), 3 if tiny else 10)
        yield race("sum", shape, total, by_padding("sum", r), 1)
        yield race("sum, other libraries", shape, total, library_sums(r), 1.5)
        yield race(
            "sum, dense",
            shape,
            total,
            {"jnp.sum": compiled(jnp.sum, r.values)},
            None if tiny else 0.75,
            agree=lambda sums, dense: assert_close(np.sum(sums, dtype=float), dense),
        )
        for name in ("logsumexp", "softmax"):
            peers = by_ids(getattr(recipes, name), r)
            call = ours(getattr(Ragged, name), r)
            yield race(name, shape, call, peers, 2 if tiny else 8)
            yield race(name, shape, call, by_padding(name, r), 1)
        name, call = "logsumexp, gradient", ours(with_gradient(Ragged.logsumexp), r)
        yield race(
            name, shape, call, by_ids(with_gradient(recipes.logsumexp), r), 1.5 if tiny else 5
        )
        yield race(name, shape, call, by_padding("logsumexp", r, with_gradient), 1)
        call = ours(Ragged.cumsum, r)
        yield race("cumsum", shape, call, by_flags(r), 3 if tiny else 6)
        yield race("cumsum", shape, call, by_padding("cumsum", r), 1)
        call, gather, padded = _likelihoods(r)
        yield race("Poisson, gradient", shape, call, gather, 1.5 if tiny else 3)
        yield race("Poisson, gradient", shape, call, padded, 1)
