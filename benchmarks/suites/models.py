"""Value and gradient of published models, in float64."""

import functools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ragged import Ragged

from .. import recipes
from ..models import HistFactory, Logit, histosys_shift, normsys_scale, padded_logit
from ..timing import Race, Result, compiled

DATA = Path(__file__).parents[3] / "shared" / "data"


def _swissmetro(race: Race, name: str, data: dict[str, np.ndarray]) -> Result:
    choices, chosen = Ragged.from_lengths(data["x"], data["set_size"]), jnp.asarray(data["chosen"])
    beta, slots = jnp.asarray(data["ref_beta"] / 2), choices.offsets[:-1] + chosen

    def plain(beta: Any, x: Any, ids: Any, slots: Any) -> Any:
        utility = x @ beta
        return (utility[slots] - recipes.logsumexp(utility, ids, len(slots))).sum()

    ours = jax.value_and_grad(lambda beta, *inputs: Logit(beta)(*inputs))
    peers = {
        "segment ops": compiled(
            jax.value_and_grad(plain), beta, choices.values, choices.row_ids, slots
        ),
        "padded": compiled(jax.value_and_grad(padded_logit), beta, *choices.to_padded(), chosen),
    }
    return race("logit", name, compiled(ours, beta, choices, chosen), peers, 1)


def _atlas(race: Race, name: str, data: dict[str, np.ndarray]) -> Result:
    model, p, observed = HistFactory(data), jnp.asarray(data["pars"][1]), data["observed"]
    bins = model.samples.flatten()
    # The peers get one level: bins of samples, and then samples of modifiers.
    parts = [bins["nominal"], *(bins[k].flatten() for k in ("histosys", "normsys", "factors"))]

    def plain(p: Any, flat: list[tuple[Any, Any]]) -> Any:
        (nominal, bins), (histosys, a), (normsys, b), (factors, c) = flat
        shifts = jax.vmap(functools.partial(histosys_shift, p))(histosys, nominal[a])
        scales = jax.vmap(functools.partial(normsys_scale, p))(normsys)
        # segment_prod has no gradient. Logarithms do, but give NaN where a factor is 0.
        logs = recipes.segment_sum(jnp.log(scales), b, len(nominal))
        logs += recipes.segment_sum(jnp.log(p[factors]), c, len(nominal))
        cells = (nominal + recipes.segment_sum(shifts, a, len(nominal))) * jnp.exp(logs)
        return recipes.segment_sum(cells, bins, len(observed))

    def padded(p: Any, arrays: list[tuple[Any, Any]]) -> Any:
        (cells, bins), (histosys, a), (normsys, b), (factors, c) = arrays
        shifts = jax.vmap(jax.vmap(functools.partial(histosys_shift, p), (0, None)))(
            histosys, cells
        )
        scales = jax.vmap(jax.vmap(functools.partial(normsys_scale, p)))(normsys)
        cells += shifts.sum(1, where=a)
        cells *= scales.prod(1, where=b) * p[factors].prod(1, where=c)
        return recipes.segment_sum(cells, bins, len(observed))

    def likelihood(expected: Any, inputs: Any) -> Any:
        def logpdf(p: Any, inputs: Any) -> Any:
            counts = expected(p, inputs)
            return (observed * jnp.log(counts) - counts).sum()

        return compiled(jax.value_and_grad(logpdf), p, inputs)

    flat = [(r.values, r.row_ids) for r in parts]
    peers = {
        "segment ops": likelihood(plain, flat),
        "padded": likelihood(padded, [flat[0], *(r.to_padded(fill=1) for r in parts[1:])]),
    }
    ours = likelihood(lambda p, model: model(p).filled(1), model)
    return race("binned likelihood", name, ours, peers, 1)


def run(race: Race) -> Iterator[Result]:
    for name, case in dict(swissmetro=_swissmetro, atlas_1lbb=_atlas, atlas_sbottom=_atlas).items():
        if not (path := DATA / f"{name}.npz").exists():
            print(f"Skipped {name}: there is no {path}.", file=sys.stderr)
            continue
        with np.load(path) as file, jax.enable_x64():
            result = case(race, name, dict(file))
        yield result
