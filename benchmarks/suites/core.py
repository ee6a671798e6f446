"""Reductions and scans of 4 million float32."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ragged import Ragged

from .. import recipes
from ..data import SHAPES, draw_lengths, draw_rows
from ..peers import by_flags, by_ids, library_sums, ours, with_gradient
from ..timing import Race, Result, assert_close, compiled


def _poisson(rate: Any, count: Any, exposure: Any) -> Any:
    expected = rate * exposure
    return count * jnp.log(expected) - expected


def _likelihoods(r: Ragged) -> tuple[Any, dict[str, Any]]:
    """Counts whose mean is their row's rate times their own exposure."""
    rows, counts = len(r), np.random.default_rng(2).poisson(5, r.capacity).astype(np.float32)
    rates, counts = jnp.linspace(1, 2, rows), jnp.asarray(counts)

    def mapped(rates: Any, bins: Ragged) -> Any:
        return bins.map(lambda b, rate: _poisson(rate, *b), rates).sum(axis=None)

    def plain(rates: Any, counts: Any, exposures: Any, ids: Any) -> Any:
        return _poisson(rates[ids], counts, exposures).sum()

    return compiled(jax.value_and_grad(mapped), rates, r.with_values((counts, r.values))), {
        "gather": compiled(jax.value_and_grad(plain), rates, counts, r.values, r.row_ids)
    }


def run(race: Race) -> Iterator[Result]:
    for shape in SHAPES:
        r, tiny = draw_rows(draw_lengths(shape, race.size(4_000_000))), shape == "tiny"
        total = ours(Ragged.sum, r)
        yield race("sum", shape, total, by_ids(recipes.segment_sum, r), 3 if tiny else 10)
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
            yield race(name, shape, ours(getattr(Ragged, name), r), peers, 2 if tiny else 8)
        yield race(
            "logsumexp, gradient",
            shape,
            ours(with_gradient(Ragged.logsumexp), r),
            by_ids(with_gradient(recipes.logsumexp), r),
            1.5 if tiny else 5,
        )
        yield race("cumsum", shape, ours(Ragged.cumsum, r), by_flags(r), 3 if tiny else 6)
        yield race("Poisson, gradient", shape, *_likelihoods(r), 1.5 if tiny else 3)
