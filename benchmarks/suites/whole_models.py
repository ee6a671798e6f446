"""Value and gradient of whole models, in float32.

Each model is written three times: with `ragged`, with segment ops, and for a rectangle. The last
serves as the padded peer when it gets a mask, and as the dense peer on rows of equal length.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ragged import Ragged, ops

from .. import recipes
from ..data import lengths_with_mean
from ..models import Logit
from ..peers import by_numba
from ..timing import Race, Result, agree_in_norm, compiled


@dataclasses.dataclass(frozen=True)
class Model:
    """Each form is a loss of the parameters, the elements, and then `per_row`."""

    name: str
    data: str
    goals: tuple[float, float]  # Beside plain JAX, and beside equal rows.
    parameters: Any
    elements: Ragged
    ours: Callable[..., Array]
    by_ids: Callable[..., Array]  # Takes the row ids after the elements.
    by_mask: Callable[..., Array]  # Takes a mask after the elements, or None for equal rows.
    loop: str  # The name of its hand-fused form in loops.py.
    per_row: tuple[Array, ...] = ()


def _where(mask: Array | None, x: Array, fill: float = 0) -> Array:
    return x if mask is None else jnp.where(mask, x, fill)


def _bins(race: Race, rng: np.random.Generator) -> Ragged:
    lengths = lengths_with_mean(rng.integers(1, 101, race.size(10_000)), 50)
    x, count = rng.uniform(0.1, 1, lengths.sum()), rng.poisson(5, lengths.sum())
    return Ragged.from_lengths(dict(x=np.float32(x), count=np.float32(count)), lengths)


def multinomial(race: Race, rng: np.random.Generator) -> Model:
    def log_density(p: Array, x: Array) -> Array:
        return p[2] / (1 + ((x - p[0]) / p[1]) ** 2) - p[3] * x

    def ours(p: Array, bins: Ragged) -> Array:
        log_shares = bins["x"].map(lambda x: log_density(p, x)).log_softmax()
        return -(bins["count"] * log_shares).sum().mean()

    def by_ids(p: Array, bins: Any, ids: Array) -> Array:
        logits = log_density(p, bins["x"])
        return -jnp.sum(bins["count"] * (logits - recipes.logsumexp(logits, ids, rows)[ids])) / rows

    def by_mask(p: Array, bins: Any, mask: Array | None) -> Array:
        log_shares = jax.nn.log_softmax(_where(mask, log_density(p, bins["x"]), -jnp.inf))
        return -jnp.sum(bins["count"] * _where(mask, log_shares)) / rows

    bins, p = _bins(race, rng), jnp.float32([0.6, 0.1, 1.5, 2])
    rows = len(bins)
    data = f"{rows:,} rows of 1 to 100"
    return Model("multinomial", data, (2, 1), p, bins, ours, by_ids, by_mask, "multinomial")


def poisson(race: Race, rng: np.random.Generator) -> Model:
    def log_likelihood(b: Any, rate: Array) -> Array:
        return b["count"] * jnp.log(rate * b["x"]) - rate * b["x"]

    def by_mask(rates: Array, bins: Any, mask: Array | None) -> Array:
        return _where(mask, log_likelihood(bins, rates[:, None])).sum()

    bins = _bins(race, rng)
    return Model(
        "Poisson",
        f"{len(bins):,} rows of 1 to 100",
        (2, 1),
        jnp.linspace(1, 2, len(bins), dtype="float32"),
        bins,
        lambda rates, bins: bins.map(log_likelihood, rates).sum().sum(),
        lambda rates, bins, ids: log_likelihood(bins, rates[ids]).sum(),
        by_mask,
        "poisson",
    )


def logit(race: Race, rng: np.random.Generator) -> Model:
    def by_ids(beta: Array, x: Array, ids: Array, chosen: Array, starts: Array) -> Array:
        utility = x @ beta
        return (utility[starts + chosen] - recipes.logsumexp(utility, ids, len(chosen))).sum()

    def by_mask(beta: Array, x: Array, mask: Array | None, chosen: Array, starts: Array) -> Array:
        utility = _where(mask, x @ beta, -jnp.inf)
        picked = jnp.take_along_axis(utility, chosen[:, None], axis=1)[:, 0]
        return (picked - jax.nn.logsumexp(utility, axis=1)).sum()

    lengths = lengths_with_mean(rng.integers(2, 9, race.size(150_000)), 5, least=2)
    x = Ragged.from_lengths(rng.standard_normal((lengths.sum(), 4), np.float32), lengths)
    return Model(
        "conditional logit",
        f"{len(x):,} rows of 2 to 8, 4 features",
        (1.25, 1),
        jnp.float32([0.5, -1, 0.25, 1]),
        x,
        lambda beta, x, chosen, starts: Logit(beta)(x, chosen),
        by_ids,
        by_mask,
        "logit",
        (jnp.int32(rng.integers(0, 2, len(x))), x.offsets[:-1]),
    )


def _unequal(rng: np.random.Generator, rows: int, total: int, depth: int) -> Ragged:
    """Shares from a flat Dirichlet distribution, so the longest row is a few times the mean."""
    lengths = rng.multinomial(max(1, total // rows) * rows, rng.dirichlet(np.ones(rows)))
    return Ragged.from_lengths(rng.standard_normal((lengths.sum(), depth), np.float32), lengths)


def mixture(race: Race, rng: np.random.Generator, depth: int, goals: tuple[float, float]) -> Model:
    def ours(p: Any, z: Ragged) -> Array:
        return (z.map(lambda z, mean, factor: mean + factor @ z, *p) ** 2).sum(axis=None)

    def by_ids(p: Any, z: Array, ids: Array) -> Array:
        return jnp.sum((p[0][ids] + jnp.einsum("nij,nj->ni", p[1][ids], z)) ** 2)

    def by_mask(p: Any, z: Array, mask: Array | None) -> Array:
        draws = p[0][:, None] + jnp.einsum("kij,knj->kni", p[1], z)
        return jnp.sum(_where(None if mask is None else mask[..., None], draws) ** 2)

    z = _unequal(rng, 50, race.size(200_000), depth)
    p = tuple(jnp.float32(rng.normal(size=(50, *s))) for s in [(depth,), (depth, depth)])
    data = f"50 rows, {z.capacity:,} in all, {depth} dimensions"
    return Model("mixture samples", data, goals, p, z, ours, by_ids, by_mask, "mixture")


def experts(race: Race, rng: np.random.Generator) -> Model:
    def ours(matrices: Array, x: Ragged) -> Array:
        return ((x @ matrices) ** 2).sum(axis=None)

    def by_ids(matrices: Array, x: Array, ids: Array) -> Array:
        return jnp.sum(jnp.einsum("nd,ndf->nf", x, matrices[ids]) ** 2)

    def by_mask(matrices: Array, x: Array, mask: Array | None) -> Array:
        return jnp.sum(_where(None if mask is None else mask[..., None], x @ matrices) ** 2)

    x = _unequal(rng, 32, race.size(8192), 128)
    matrices = jnp.float32(rng.normal(0, 0.1, (32, 128, 128)))
    data = f"32 rows, {x.capacity:,} in all, 128 features"
    return Model("experts", data, (2, 0.8), matrices, x, ours, by_ids, by_mask, "experts")


def _agree_but_for_drift(ours: Any, theirs: Any) -> None:
    """XLA's products add one term at a time, which costs 0.4% over 7.5 million of them."""
    agree_in_norm(ours, theirs, tolerance=1e-2)


def _race(race: Race, model: Model) -> Iterator[Result]:
    def call(loss: Callable[..., Array], *inputs: Any) -> Any:
        return compiled(jax.value_and_grad(loss), model.parameters, *inputs, *per_row)

    if not race.includes(model.name, model.data):
        return
    r, rows, per_row = model.elements, len(model.elements), model.per_row
    ours = call(model.ours, r)
    plain = {"padded": call(model.by_mask, *r.to_padded(fill=1))}
    # Segment ops copy a row's parameters for each element, which may not fit in memory.
    if r.capacity * sum(x.nbytes // len(x) for x in jax.tree.leaves(model.parameters)) < 2.5e9:
        plain["segment ops"] = call(model.by_ids, r.values, r.row_ids)
    loops = by_numba(model.loop, model.parameters, r.values, r.offsets, *per_row[:1])
    race.compare(model.name, model.data, ours, loops, agree_in_norm)
    race.compare(model.name, model.data, ours, plain, _agree_but_for_drift)

    # Other rows give another answer, so the dense form is compared with ours on its own rows.
    equal = Ragged.from_lengths(r.values, np.full(rows, r.capacity // rows))
    dense = {"equal rows": call(model.by_mask, equal.to_padded()[0], None)}
    race.compare(model.name, model.data, call(model.ours, equal), dense, _agree_but_for_drift)

    times = race.milliseconds({"ragged": ours} | plain | dense | loops)
    for peers, goal in zip((plain, dense, loops), (*model.goals, None), strict=True):
        if peers:
            best = min(peers, key=times.__getitem__)
            yield Result(model.name, model.data, best, times[best], times["ragged"], goal)


def _shuffled_sums(race: Race, rng: np.random.Generator) -> Iterator[Result]:
    size, segments = race.size(2_000_000), race.size(40_000)
    x, ids = jnp.float32(rng.uniform(0.5, 1.5, size)), jnp.int32(rng.integers(0, segments, size))

    def call(add: Callable[..., Array]) -> Any:
        return compiled(jax.value_and_grad(lambda x, i: jnp.sum(add(x, i, segments) ** 2)), x, ids)

    name, data = "ops.segment_sum", f"{size:,} shuffled ids, {segments:,} segments"
    ours = call(ops.segment_sum)
    yield race(name, data, ours, {"jax.ops": call(jax.ops.segment_sum)}, 1, agree_in_norm)
    if loops := by_numba("shuffled_sums", x, ids, segments):
        yield race(name, data, ours, loops, None, agree_in_norm)


MODELS: list[Callable[[Race, np.random.Generator], Model]] = [
    multinomial,
    poisson,
    logit,
    lambda race, rng: mixture(race, rng, 2, (1, 1)),
    lambda race, rng: mixture(race, rng, 16, (3, 0.5)),
    experts,
]


def run(race: Race) -> Iterator[Result]:
    for times in (1, 10):
        sized = dataclasses.replace(race, scale=times * race.scale)
        for make in MODELS:
            yield from _race(sized, make(sized, np.random.default_rng(0)))
        yield from _shuffled_sums(sized, np.random.default_rng(0))
