"""Small inputs, growth with size, memory and compile time."""

import functools
from collections.abc import Iterator

import jax
import numpy as np

from ragged import Ragged

from .. import recipes
from ..data import draw_lengths, draw_rows
from ..peers import by_ids, ours
from ..timing import Call, Race, Result, compile_ms

KERNELS = ("sum", "logsumexp", "cumsum", "softmax")


def _hundred_times(call: Call) -> Call:
    return lambda: [jax.block_until_ready(call()) for _ in range(100)][-1]


def _small(race: Race) -> Iterator[Result]:
    r = draw_rows(draw_lengths("tiny", 100))
    for name, recipe in dict(sum=recipes.segment_sum, logsumexp=recipes.logsumexp).items():
        peers = {peer: _hundred_times(call) for peer, call in by_ids(recipe, r).items()}
        call = ours(getattr(Ragged, name), r)
        yield race(
            f"{name}, 100 jitted calls", "100 elements", _hundred_times(call), peers, 1 / 1.3
        )
    eager = functools.partial(recipes.segment_sum, r.values, r.row_ids, len(r))
    peers = {"segment ops": _hundred_times(eager)}
    yield race("sum, 100 eager calls", "100 elements", _hundred_times(r.sum), peers, 1)


def _growth(race: Race) -> Iterator[Result]:
    small = draw_rows(draw_lengths("hist", race.size(16_000_000)))
    large = Ragged.from_lengths(np.tile(small.values, 10), np.tile(small.lengths, 10))
    for name in KERNELS:
        method = getattr(Ragged, name)
        times = race.milliseconds({"small": ours(method, small), "large": ours(method, large)})
        peer, data = "10 calls on 16 million", "160 million"
        yield Result(name, data, peer, 10 * times["small"], times["large"], 1 / 1.2)


def _memory(r: Ragged) -> Iterator[Result]:
    for name in ("sum", "logsumexp", "max", "argmax", "mean", "var", "prod"):
        use = jax.jit(getattr(Ragged, name)).lower(r).compile().memory_analysis()
        allocated = use.temp_size_in_bytes + use.output_size_in_bytes
        sizes = r.values.nbytes / 1e6, allocated / 1e6
        yield Result(f"{name}, allocated", "hist", "the input", *sizes, unit="MB")


def _compile_time(race: Race, r: Ragged) -> Iterator[Result]:
    plain, ids = functools.partial(recipes.segment_sum, rows=len(r)), r.row_ids
    for name in KERNELS:
        programs = (plain, r.values, ids), (getattr(Ragged, name), r)
        times = compile_ms(5 if race.seconds else 1, *programs)
        yield Result(f"{name}, compiling", "hist", "segment_sum", *times, 0.5)


def run(race: Race) -> Iterator[Result]:
    r = draw_rows(draw_lengths("hist", race.size(4_000_000)))
    yield from _small(race)
    yield from _growth(race)
    yield from _memory(r)
    yield from _compile_time(race, r)
