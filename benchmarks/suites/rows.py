"""Functions of whole rows, custom reductions, and the worked problems."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

import ragged
from ragged import Ragged, ops

from .. import recipes
from ..data import draw_lengths
from ..timing import Race, Result, agree_in_norm, compile_ms, compiled

Weights = tuple[Float[Array, "8 32"], Float[Array, "32 32"]]
LONGEST = 2048


def _pool(weights: Weights, row: Float[Array, "width 8"], mask: Bool[Array, " width"]) -> Array:
    hidden = jnp.tanh(jnp.tanh(row @ weights[0]) @ weights[1])
    return jnp.where(mask[:, None], hidden, 0).sum(axis=0)


def _gradient(f: Callable[..., Array]) -> Callable[..., Any]:
    return jax.grad(lambda *args: jnp.mean(f(*args) ** 2))


def _megabytes(call: Any) -> float:
    """The arguments, results and temporaries of a call from `compiled`."""
    memory = call.func.lower(*call.args).compile().memory_analysis()
    sizes = memory.argument_size_in_bytes, memory.output_size_in_bytes, memory.temp_size_in_bytes
    return sum(sizes) / 1e6


def _mlp(race: Race) -> Iterator[Result]:
    rng = np.random.default_rng(0)
    weights = tuple(jnp.asarray(rng.normal(0, 0.25, (n, 32)), "float32") for n in (8, 32))
    lengths = np.minimum(rng.zipf(1.7, race.size(1000)), LONGEST)
    r = Ragged.from_lengths(rng.normal(size=(lengths.sum(), 8)).astype(np.float32), lengths)
    data = f"{len(r):,} Zipf rows"

    def by(weights: Weights, r: Ragged, **how: Any) -> Array:
        return r.map_rows(functools.partial(_pool, weights), **how)

    by_plan = functools.partial(by, plan=ragged.plan_buckets(lengths))
    by_bound = functools.partial(by, max_length=LONGEST)
    planned = compiled(by_plan, weights, r)
    padded = compiled(jax.vmap(_pool, (None, 0, 0)), weights, *r.to_padded())
    name, race_with = "MLP by map_rows", functools.partial(race, agree=agree_in_norm)
    yield race_with(f"{name}, plan", data, planned, {"padded vmap": padded}, 10)
    yield Result(
        f"{name}, plan", data, "padded vmap", *map(_megabytes, (padded, planned)), 10, "MB"
    )
    ours = compiled(by_bound, weights, r)
    yield race_with(f"{name}, max_length", data, ours, {"plan": planned}, 1 / 2)
    ours, planned = (compiled(_gradient(f), weights, r) for f in (by_bound, by_plan))
    yield race_with(f"{name}, max_length, gradient", data, ours, {"plan": planned}, 1 / 3)

    lengths = rng.integers(1, 101, len(r))
    r = Ragged.from_lengths(rng.normal(size=(lengths.sum(), 8)).astype(np.float32), lengths)
    planned = compiled(functools.partial(by, plan=ragged.plan_buckets(lengths)), weights, r)
    peers = {"padded vmap": compiled(jax.vmap(_pool, (None, 0, 0)), weights, *r.to_padded())}
    yield race_with(f"{name}, plan", f"{len(r):,} rows of 1 to 100", planned, peers, 1)


def _constant_groups(count: int, rounds: int, backend: Any) -> Iterator[Result]:
    ids = np.random.default_rng(0).integers(0, 10, 30 * count)
    groups, x = Ragged.from_lengths(ids, np.full(count, 30)), jnp.arange(10.0)

    def sums(x: Array) -> Array:
        return groups.with_values(x[groups.values]).sum()

    programs = {
        "value": sums,
        "JVP": lambda x: jax.jvp(sums, (x,), (x,)),
        "gradient": jax.grad(lambda x: sums(x).sum()),
    }
    trivial = (lambda x: (x[groups.values], x[groups.offsets]), x)
    with ragged.options(backend=backend):
        floor, *times = compile_ms(rounds, trivial, *((f, x) for f in programs.values()))
        data = f"{count:,} groups of 30, {ragged.backend()}"
    for name, ours in zip(programs, times, strict=True):
        yield Result(f"compile, closed over: {name}", data, "trivial program", floor, ours, 1 / 3)


def _unwrap(race: Race) -> Iterator[Result]:
    size = race.size(10_000_000)
    phase = np.angle(np.exp(1j * np.random.default_rng(0).uniform(-2, 3, size).cumsum()))
    phase = phase.astype(np.float32)
    ours = {}
    for data, lengths in (("one row", [size]), ("long", draw_lengths("long", size))):
        r, rows = Ragged.from_lengths(phase, lengths), np.split(phase, np.cumsum(lengths)[:-1])
        ours[data] = compiled(lambda r: r.unwrap().values, r)

        def agree(a: Array, b: list[np.ndarray]) -> None:  # NumPy's sum drifts in float32.
            np.testing.assert_allclose(np.concatenate(b), a, rtol=0.05, atol=0.05)

        peers = {"np.unwrap": lambda rows=rows: [np.unwrap(row) for row in rows]}
        yield race("unwrap", f"{size:,} samples, {data}", ours[data], peers, 1, agree)
    # Both sizes exceed the cache.
    more = compiled(Ragged.unwrap, Ragged.from_rows([np.tile(phase, 4)]))
    times = race.milliseconds({"one": ours["one row"], "four": more})
    data, peer = f"{4 * size:,} samples", "4 calls on a quarter"
    yield Result("unwrap", data, peer, 4 * times["one"], times["four"])


def _histograms(race: Race) -> Iterator[Result]:
    rng = np.random.default_rng(0)
    ends = np.cumsum(rng.integers(1, 101, race.size(100_000)))
    rows = np.split(rng.uniform(1, 9, ends[-1]).astype(np.float32), ends[:-1])
    data = f"{len(rows):,} histograms"

    def loss(strength: Array, counts: Ragged) -> Array:
        return counts.map(lambda n: strength - n * jnp.log(strength + n)).sum().sum()

    programs = [(jax.value_and_grad(loss), 1.0, Ragged.from_rows(x)) for x in (rows[:100], rows)]
    yield Result("compile a likelihood", data, "100 histograms", *compile_ms(2, *programs))


def _segments(race: Race) -> Iterator[Result]:
    size, rng = race.size(1_000_000), np.random.default_rng(0)
    r = Ragged.from_lengths(rng.uniform(0.5, 1.5, size), draw_lengths("hist", size))
    orders = {"sorted": r.row_ids, "shuffled": jnp.asarray(rng.permutation(r.row_ids))}
    for order, ids in orders.items():
        ours, theirs = (
            compiled(lambda x, i, f=f, s=order == "sorted": f(x, i, len(r), s), r.values, ids)
            for f in (ops.segment_sum, jax.ops.segment_sum)
        )
        yield race("ops.segment_sum", f"hist, {order} ids", ours, {"jax.ops": theirs})
    ours = compiled(lambda r: r.associative_scan(jnp.add).values, r)
    peers = {"flagged lax.scan": compiled(recipes.flagged_scan, r.values, r.positions == 0)}
    yield race("associative_scan", "hist", ours, peers)


def run(race: Race) -> Iterator[Result]:
    yield from _mlp(race)
    for count, rounds in ((11_544, 2), (115_440, 1)):
        for backend in ("auto", "portable"):
            yield from _constant_groups(race.size(count), rounds, backend)
    yield from _unwrap(race)
    yield from _histograms(race)
    yield from _segments(race)
