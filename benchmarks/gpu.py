"""Times both GPU backends beside `jax.ops`, padding, the dense operation and a device copy.

`make gpu` runs this. The lines that test a goal come first, in case its time runs out.
"""

import argparse
import contextlib
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

import ragged
from ragged import Ragged

from . import recipes
from .data import SHAPES, draw_lengths
from .peers import with_gradient
from .suites import whole_models
from .timing import Race, compiled

BACKENDS = ("portable", "cuda")
PEERS = ("segment ops", "padded", "dense")
_SIZE = 64_000_000
_QUEUED = 8  # Calls for each wait, so that the time is the GPU's and not that of the wait.
_PADDED_SLOTS = 10**9
_SHARE_OF_COPY = 0.6
# An operation's name, its segment ops, and how many times it must read or write each element.
_WITH_GOALS = [("sum", recipes.segment_sum, 1), ("softmax", recipes.softmax, 2)]
_WITH_GOALS += [("cumsum", recipes.cumsum_by_difference, 2)]


def _lengths(shape: str, size: int) -> Int[np.ndarray, " rows"]:
    if shape == "one row":
        return np.array([size])
    if shape == "mostly empty":  # One row in a thousand has elements.
        return np.pad(draw_lengths("long", size)[:, None], [(0, 0), (999, 0)]).ravel()
    return np.tile(draw_lengths(shape, size // 16), 16)  # Drawing them all would take seconds.


def _on(backend: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def run(*arguments: Any) -> Any:
        with ragged.options(backend=backend):
            out = function(*arguments)
        return out.values if isinstance(out, Ragged) else out

    return run


@jax.jit
def _agree(ours: Any, theirs: Any) -> Array:
    def close(a: Array, b: Array) -> Array:
        scale = jnp.max(abs(a), initial=0, where=jnp.isfinite(a))
        return jnp.isclose(a, b, rtol=0, atol=1e-2 * scale).all()

    return jnp.array(jax.tree.leaves(jax.tree.map(close, ours, theirs))).all()


def _measure(
    race: Race, calls: dict[str, Any], compared: list[str]
) -> tuple[dict[str, float], set[str]]:
    """Milliseconds for each call from `compiled`, and which of `compared` differ from ours."""
    lowered = [call.func.lower(*call.args) for call in calls.values()]
    with ThreadPoolExecutor() as pool:  # Compiling would otherwise take most of the time.
        programs = dict(zip(calls, pool.map(lambda x: x.compile(), lowered), strict=True))
    ready = {name: functools.partial(f, *calls[name].args) for name, f in programs.items()}
    expected = ready["portable"]()
    if not _agree(expected, ready["cuda"]()):
        raise AssertionError("The CUDA kernels disagree with the portable backend.")
    wrong = {name for name in compared if name in ready and not _agree(expected, ready[name]())}
    count = _QUEUED if race.seconds else 1
    queues = {k: lambda f=f: [f() for _ in range(count)] for k, f in ready.items()}
    return {name: time / count for name, time in race.milliseconds(queues).items()}, wrong


def _line(name: str, data: str, times: dict[str, float], wrong: set[str], *more: str) -> str:
    def cell(who: str) -> str:
        return f"{times[who]:.3g}{'*' * (who in wrong)}" if who in times else ""

    slower = [x for x in BACKENDS if times[x] > times.get("segment ops", np.inf)]
    cells = [name, data, *map(cell, (*BACKENDS, *PEERS)), ", ".join(slower), *more]
    return f"| {' | '.join(cells)} |"


def _header(title: str, *more: str) -> str:
    names = ["Operation", "Data", *BACKENDS, *PEERS, "Slower than segment ops", *more]
    return f"\n### {title}\n\n| {' | '.join(names)} |\n|{'---|' * len(names)}"


def _rows(race: Race, shape: str) -> tuple[Ragged, Array]:
    lengths = _lengths(shape, race.size(_SIZE))
    x = jax.random.uniform(jax.random.key(0), (int(lengths.sum()),), minval=0.5, maxval=1.5)
    r = Ragged.from_lengths(x, lengths)
    return r, r.row_ids


def _contenders(
    name: str, recipe: Callable[..., Any], r: Ragged, ids: Array, wrap: Any = lambda f: f
) -> dict[str, Any]:
    rows, (fill, dense) = len(r), recipes.PADDED[name]
    calls = {x: compiled(_on(x, wrap(getattr(Ragged, name))), r) for x in BACKENDS}
    calls["segment ops"] = compiled(wrap(lambda x, i: recipe(x, i, rows)), r.values, ids)
    if rows * int(np.diff(r.offsets).max()) <= _PADDED_SLOTS:
        calls["padded"] = compiled(wrap(dense), r.to_padded(fill=fill)[0], None)
    width = max(1, r.capacity // rows)
    equal = r.values[: r.capacity // width * width].reshape(-1, width)
    return calls | {"dense": compiled(wrap(dense), equal, None)}


def bandwidth(race: Race, shapes: list[str]) -> Iterator[str]:
    yield _header("Moving bytes", "copy", *(f"{x}, share of a copy's speed" for x in BACKENDS))
    for shape in shapes:
        r, ids = _rows(race, shape)
        for name, recipe, passes in _WITH_GOALS:
            calls = _contenders(name, recipe, r, ids) | {"copy": compiled(jnp.copy, r.values)}
            times, wrong = _measure(race, calls, ["segment ops"])
            # The offsets are read, and a reduction also writes one number per row.
            moved = passes * r.capacity + (3 - passes) * len(r)
            shares = [moved / times[x] * times["copy"] / (2 * r.capacity) for x in BACKENDS]
            cells = [f"{x:.0%}{', missed' * (x < _SHARE_OF_COPY)}" for x in shares]
            yield _line(name, shape, times, wrong, f"{times['copy']:.3g}", *cells)


def models(race: Race, makers: list[Callable[..., whole_models.Model]]) -> Iterator[str]:
    yield _header("Value and gradient of whole models")
    for make in makers:
        model = make(Race(scale=10 * race.scale), np.random.default_rng(0))
        calls = {x: model.call(_on(x, model.ours), model.elements) for x in BACKENDS}
        calls |= model.plain_peers() | {"dense": model.on_equal_rows()[1]}
        yield _line(model.name, model.data, *_measure(race, calls, ["segment ops", "padded"]))


def others(race: Race, shapes: list[str]) -> Iterator[str]:
    yield _header("Other operations")
    for shape in shapes:
        r, ids = _rows(race, shape)
        for name, calls in {
            "max": _contenders("max", recipes.segment_max, r, ids),
            "logsumexp": _contenders("logsumexp", recipes.logsumexp, r, ids),
            "logsumexp, gradient": _contenders(
                "logsumexp", recipes.logsumexp, r, ids, with_gradient
            ),
            **_lookups(race, shape),
        }.items():
            yield _line(name, shape, *_measure(race, calls, ["segment ops"]))


def _lookups(race: Race, shape: str) -> dict[str, dict[str, Any]]:
    r, ids = _rows(Race(race.scale / 16), shape)
    table, rows = jax.random.uniform(jax.random.key(1), (race.size(100_000), 64)), len(r)
    indices = r.with_values(jax.random.randint(jax.random.key(2), (r.capacity,), 0, len(table)))

    def by_ids(table: Array, indices: Array, ids: Array) -> Array:
        return recipes.segment_sum(table[indices], ids, rows)

    def calls(wrap: Callable[..., Any]) -> dict[str, Any]:
        ours = {x: compiled(_on(x, wrap(ragged.gather_sum)), table, indices) for x in BACKENDS}
        return ours | {"segment ops": compiled(wrap(by_ids), table, indices.values, ids)}

    def slope(f: Callable[..., Array]) -> Callable[..., Array]:
        return jax.grad(lambda *arguments: jnp.sum(f(*arguments) ** 2))

    return {"gather_sum": calls(lambda f: f), "gather_sum, gradient": calls(slope)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="tiny, and emulated on the CPU")
    race, shapes, makers = (
        Race(seconds=0.3),
        [*SHAPES, "one row", "mostly empty"],
        whole_models.MODELS,
    )
    with contextlib.ExitStack() as stack:
        if parser.parse_args().rehearse:
            from tests.cuda.emulation import cuda_backend

            stack.enter_context(cuda_backend())
            race = Race(scale=4e-6, seconds=0)
        print(f"\nMilliseconds, for {race.size(_SIZE):,} float32. A star marks a peer that is over")
        print("1% off. The dense operation has the same elements, in rows of equal length.")
        for table in bandwidth(race, shapes), models(race, makers), others(race, ["hist", "skew"]):
            for line in table:
                print(line, flush=True)


if __name__ == "__main__":
    main()
