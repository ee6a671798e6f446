"""Value and gradient of whole models, in float32.

Each model is written three times: with `ragged`, with segment ops, and for a rectangular array.
The last form is the padded peer when it gets a mask, and the peer "equal rows" when it does not.
At their first size, the races of the models against these peers are in
[Performance](performance.md), and are left out here.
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
from ..models import Logit, padded_logit
from ..peers import by_numba
from ..timing import Call, Race, Result, agree_in_norm, compile_ms, compiled, temporary_megabytes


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

    def call(self, loss: Callable[..., Array], *inputs: Any) -> Call:
        return compiled(jax.value_and_grad(loss), self.parameters, *inputs, *self.per_row)

    def plain_peers(self) -> dict[str, Call]:
        r = self.elements
        peers = {"padded": self.call(self.by_mask, *r.to_padded(fill=1))}
        # Segment ops copy a row's parameters for each element, which may not fit in memory.
        if r.capacity * sum(x.nbytes // len(x) for x in jax.tree.leaves(self.parameters)) < 2.5e9:
            peers["segment ops"] = self.call(self.by_ids, r.values, r.row_ids)
        return peers

    def on_equal_rows(self) -> tuple[Ragged, Call]:
        """The same elements in rows of equal length, and the dense form on those."""
        r = self.elements
        equal = Ragged.from_lengths(r.values, np.full(len(r), r.capacity // len(r)))
        return equal, self.call(self.by_mask, equal.to_padded()[0], None)


def _where(mask: Array | None, x: Array, fill: float = 0) -> Array:
    return x if mask is None else jnp.where(mask, x, fill)


def _bins(race: Race, rng: np.random.Generator) -> Ragged:
    lengths = lengths_with_mean(rng.integers(1, 101, race.size(10_000)), 50)
    x, count = rng.uniform(0.1, 1, lengths.sum()), rng.poisson(5, lengths.sum())
    return Ragged.from_lengths(dict(x=np.float32(x), count=np.float32(count)), lengths)


def _log_density(p: Array, x: Array) -> Array:
    return p[2] / (1 + ((x - p[0]) / p[1]) ** 2) - p[3] * x


def _log_likelihood(b: Any, rate: Array) -> Array:
    return b["count"] * jnp.log(rate * b["x"]) - rate * b["x"]


def multinomial(race: Race, rng: np.random.Generator) -> Model:
    def ours(p: Array, bins: Ragged) -> Array:
        log_shares = bins["x"].map(lambda x: _log_density(p, x)).log_softmax()
        return -(bins["count"] * log_shares).sum().mean()

    def by_ids(p: Array, bins: Any, ids: Array) -> Array:
        logits = _log_density(p, bins["x"])
        return -jnp.sum(bins["count"] * (logits - recipes.logsumexp(logits, ids, rows)[ids])) / rows

    def by_mask(p: Array, bins: Any, mask: Array | None) -> Array:
        log_shares = jax.nn.log_softmax(_where(mask, _log_density(p, bins["x"]), -jnp.inf))
        return -jnp.sum(bins["count"] * _where(mask, log_shares)) / rows

    bins, p = _bins(race, rng), jnp.float32([0.6, 0.1, 1.5, 2])
    rows = len(bins)
    data = f"{rows:,} rows of 1 to 100"
    return Model("multinomial", data, (2, 1), p, bins, ours, by_ids, by_mask, "multinomial")


def poisson(race: Race, rng: np.random.Generator) -> Model:
    def by_mask(rates: Array, bins: Any, mask: Array | None) -> Array:
        return _where(mask, _log_likelihood(bins, rates[:, None])).sum()

    bins = _bins(race, rng)
    return Model(
        "Poisson",
        f"{len(bins):,} rows of 1 to 100",
        (2, 1),
        jnp.linspace(1, 2, len(bins), dtype="float32"),
        bins,
        lambda rates, bins: bins.map(_log_likelihood, rates).sum().sum(),
        lambda rates, bins, ids: _log_likelihood(bins, rates[ids]).sum(),
        by_mask,
        "poisson",
    )


def logit(race: Race, rng: np.random.Generator) -> Model:
    def by_ids(beta: Array, x: Array, ids: Array, chosen: Array, starts: Array) -> Array:
        utility = x @ beta
        return (utility[starts + chosen] - recipes.logsumexp(utility, ids, len(chosen))).sum()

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
        lambda beta, x, mask, chosen, starts: padded_logit(beta, x, mask, chosen),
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
    if not race.includes(model.name, model.data):
        return
    r, plain = model.elements, model.plain_peers()
    ours = model.call(model.ours, r)
    loops = by_numba(model.loop, model.parameters, r.values, r.offsets, *model.per_row[:1])
    race.compare(model.name, model.data, ours, loops, agree_in_norm)
    race.compare(model.name, model.data, ours, plain, _agree_but_for_drift)

    # Other rows give another answer, so the dense form is compared with ours on its own rows.
    equal, call = model.on_equal_rows()
    dense = {"equal rows": call}
    race.compare(model.name, model.data, model.call(model.ours, equal), dense, _agree_but_for_drift)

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


def _large_matrices(race: Race, rng: np.random.Generator) -> Iterator[Result]:
    """A matrix per row that is too large to copy for each element. The lengths are traced."""
    r = _unequal(rng, 8, race.size(4096), race.size(768))
    matrices = jnp.float32(rng.normal(0, 0.1, (8, race.size(768), race.size(3072))))
    data = "8 rows, {:,} in all, {:,} by {:,}".format(r.capacity, *matrices.shape[1:])

    def call(product: Callable[..., Any]) -> Any:
        def loss(x: Array, matrices: Array, lengths: Array) -> Array:
            return (product(x, matrices, lengths) ** 2).sum(axis=None)

        return compiled(jax.value_and_grad(loss, (0, 1)), r.values, matrices, r.lengths)

    by_map = call(lambda x, w, n: Ragged.from_lengths(x, n).map(jnp.matmul, w))
    by_operator = call(lambda x, w, n: Ragged.from_lengths(x, n) @ w)
    dense = call(lambda x, w, n: x.reshape(8, -1, x.shape[1]) @ w)
    if race.includes("large experts", data):
        race.compare("large experts", data, by_operator, {"map": by_map}, agree_in_norm)
        times = race.milliseconds({"@": by_operator, "map": by_map, "dense": dense})
        for how in ("@", "map"):
            yield Result(
                f"large experts by `{how}`", data, "equal rows", times["dense"], times[how]
            )
        used = temporary_megabytes(by_map)
        yield Result("large experts by `map`, temporaries", data, "the limit", 500, used, 1, "MB")


def _compile_times(race: Race, rng: np.random.Generator) -> Iterator[Result]:
    """Each function goes through `map`, and through `vmap` with its row's parameters gathered."""
    bins, small, wide = (
        _bins(race, rng),
        *(_unequal(rng, 50, race.size(200_000), d) for d in (2, 16)),
    )
    layers = [jnp.ones(shape, "float32") for shape in [(32, 16), 32, (32, 32), 32, (1, 32), 1]]

    def mlp(x: Array, p: list[Array]) -> Array:
        return p[4] @ jnp.tanh(p[2] @ jnp.tanh(p[0] @ x + p[1]) + p[3]) + p[5]

    def draw(z: Array, p: Any) -> Array:
        return (p[0] + p[1] @ z) ** 2

    def ones(*shapes: Any) -> Any:
        return tuple(jnp.ones(shape, "float32") for shape in shapes)

    for data, f, r, p, per_row in [
        ("peak on a slope", lambda b, p: _log_density(p, b["x"]), bins, *ones(4), False),
        ("Poisson", _log_likelihood, bins, *ones(len(bins)), True),
        ("MLP", mlp, wide, layers, False),
        ("mixture, 2 dimensions", draw, small, ones((50, 2), (50, 2, 2)), True),
        ("mixture, 16 dimensions", draw, wide, ones((50, 16), (50, 16, 16)), True),
    ]:

        def ours(p: Any, r: Ragged, f: Any = f, per_row: bool = per_row) -> Array:
            return (r.map(f, p) if per_row else r.map(lambda x: f(x, p))).sum(axis=None)

        def plain(p: Any, x: Any, ids: Array, f: Any = f, per_row: bool = per_row) -> Array:
            p = jax.tree.map(lambda a: a[ids], p) if per_row else p
            return jax.vmap(f, (0, 0 if per_row else None))(x, p).sum()

        if race.includes("compiling", data):
            theirs = jax.value_and_grad(plain), p, r.values, r.row_ids
            times = compile_ms(5 if race.seconds else 1, theirs, (jax.value_and_grad(ours), p, r))
            yield Result("compiling `map`", data, "`vmap`", *times, 1 / 1.3)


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
    yield from _large_matrices(race, np.random.default_rng(0))
    yield from _compile_times(race, np.random.default_rng(0))
