"""Times both GPU backends beside `jax.ops`, padding, the dense operation and a device copy.

`make gpu` runs this. The lines that test a goal come first, in case its time runs out.
"""

import argparse
import functools
import sys
import time
import traceback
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
from .peers import on_backend, with_gradient
from .suites import whole_models
from .timing import Race, compiled

BACKENDS = ("portable", "cuda")
PEERS = ("segment ops", "padded", "dense")
_SIZE = 64_000_000
_QUEUED = 8  # Calls for each wait, so that the time is the GPU's and not that of the wait.
_SLOW_MILLISECONDS = 10  # A slower call is timed only once.
_PADDED_SLOTS = 10**9
_SHARE_OF_COPY = 0.6
_DISAGREES = "THE TWO BACKENDS DISAGREE"
# An operation's name, its segment ops, and how many times it must read or write each element.
_WITH_GOALS = [("sum", recipes.segment_sum, 1), ("softmax", recipes.softmax, 2)]
_WITH_GOALS += [("cumsum", recipes.cumsum_by_difference, 2)]


def _lengths(shape: str, size: int) -> Int[np.ndarray, " rows"]:
    if shape == "one row":
        return np.array([size])
    if shape == "mostly empty":  # One row in a thousand has elements.
        return np.pad(draw_lengths("long", size)[:, None], [(0, 0), (999, 0)]).ravel()
    return np.tile(draw_lengths(shape, size // 16), 16)  # Drawing them all would take seconds.


@jax.jit
def _agree(ours: Any, theirs: Any, share: float) -> Array:
    """Each entry to this share of itself, or, where terms cancel, of a typical one."""

    def close(a: Array, b: Array) -> Array:
        sizes = jnp.log(abs(a))
        typical = jnp.exp(jnp.nan_to_num(jnp.mean(sizes, where=jnp.isfinite(sizes))))
        return jnp.isclose(a, b, rtol=share, atol=share * typical).all()

    return jnp.array(jax.tree.leaves(jax.tree.map(close, ours, theirs))).all()


def _milliseconds(race: Race, calls: dict[str, Any]) -> dict[str, float]:
    def once(call: Any) -> float:
        jax.block_until_ready(call())
        start = time.perf_counter()
        jax.block_until_ready(call())
        return 1e3 * (time.perf_counter() - start)

    times = {name: once(call) for name, call in calls.items()}
    quick = {k: f for k, f in calls.items() if race.seconds and times[k] < _SLOW_MILLISECONDS}
    queues = {k: lambda f=f: [f() for _ in range(_QUEUED)] for k, f in quick.items()}
    return times | {name: x / _QUEUED for name, x in race.milliseconds(queues).items()}


def _measure(
    race: Race, calls: dict[str, Any], compared: list[str]
) -> tuple[dict[str, float], set[str]]:
    """Milliseconds for each call from `compiled`, and which differ from the portable backend."""
    lowered = [call.func.lower(*call.args) for call in calls.values()]
    with ThreadPoolExecutor() as pool:  # Compiling would otherwise take most of the time.
        programs = dict(zip(calls, pool.map(lambda x: x.compile(), lowered), strict=True))
    ready = {name: functools.partial(f, *calls[name].args) for name, f in programs.items()}
    expected = ready["portable"]()
    shares = {"cuda": 1e-3} | {name: 1e-2 for name in compared if name in ready}
    wrong = {name for name, share in shares.items() if not _agree(expected, ready[name](), share)}
    return _milliseconds(race, ready), wrong


def _line(name: str, data: str, times: dict[str, float], wrong: set[str], *more: str) -> str:
    if "cuda" in wrong:
        data += f", {_DISAGREES}"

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
    calls = {x: compiled(on_backend(x, wrap(getattr(Ragged, name))), r) for x in BACKENDS}
    calls["segment ops"] = compiled(wrap(lambda x, i: recipe(x, i, rows)), r.values, ids)
    if rows * int(np.diff(r.offsets).max()) <= _PADDED_SLOTS:
        calls["padded"] = compiled(wrap(dense), r.to_padded(fill=fill)[0], None)
    width = max(1, r.capacity // rows)
    equal = r.values[: r.capacity // width * width].reshape(-1, width)
    return calls | {"dense": compiled(wrap(dense), equal, None)}


def bandwidth(race: Race, shape: str) -> Iterator[str]:
    r, ids = _rows(race, shape)
    for name, recipe, passes in _WITH_GOALS:
        calls = _contenders(name, recipe, r, ids) | {"copy": compiled(jnp.copy, r.values)}
        times, wrong = _measure(race, calls, ["segment ops"])
        # The offsets are read, and a reduction also writes one number per row.
        moved = passes * r.capacity + (3 - passes) * len(r)
        shares = [moved / times[x] * times["copy"] / (2 * r.capacity) for x in BACKENDS]
        cells = [f"{x:.0%}{', missed' * (x < _SHARE_OF_COPY)}" for x in shares]
        yield _line(name, shape, times, wrong, f"{times['copy']:.3g}", *cells)


def whole_model(race: Race, make: Callable[..., whole_models.Model]) -> Iterator[str]:
    model = make(Race(scale=10 * race.scale), np.random.default_rng(0))
    calls = {x: model.call(on_backend(x, model.ours), model.elements) for x in BACKENDS}
    calls |= model.plain_peers() | {"dense": model.on_equal_rows()[1]}
    yield _line(model.name, model.data, *_measure(race, calls, ["segment ops", "padded"]))


def others(race: Race, shape: str) -> Iterator[str]:
    r, ids = _rows(race, shape)
    for name, calls in {
        "max": _contenders("max", recipes.segment_max, r, ids),
        "logsumexp": _contenders("logsumexp", recipes.logsumexp, r, ids),
        "logsumexp, gradient": _contenders("logsumexp", recipes.logsumexp, r, ids, with_gradient),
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
        ours = {
            x: compiled(on_backend(x, wrap(ragged.gather_sum)), table, indices) for x in BACKENDS
        }
        return ours | {"segment ops": compiled(wrap(by_ids), table, indices.values, ids)}

    def slope(f: Callable[..., Array]) -> Callable[..., Array]:
        return jax.grad(lambda *arguments: jnp.sum(f(*arguments) ** 2))

    # Only ours checks its indices, and so waits for the host.
    return {"checked gather_sum": calls(lambda f: f), "checked gather_sum, gradient": calls(slope)}


def report(race: Race) -> bool:
    """Prints the tables, and says whether all went well. An error loses only its own lines."""
    print(
        f"\nMilliseconds, for {race.size(_SIZE):,} float32. A star marks a result that differs from"
    )
    print("the portable one. The dense operation has the same elements, in rows of equal length.")
    shares, passed = [f"{x}, share of a copy's speed" for x in BACKENDS], True
    for header, lines, choices in [
        (_header("Moving bytes", "copy", *shares), bandwidth, [*SHAPES, "one row", "mostly empty"]),
        (_header("Value and gradient of whole models"), whole_model, whole_models.MODELS),
        (_header("Other operations"), others, ["hist", "skew"]),
    ]:
        print(header)
        for choice in choices:
            try:
                for line in lines(race, choice):
                    print(line, flush=True)
                    passed &= _DISAGREES not in line
            except Exception:
                traceback.print_exc()
                passed = False
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="tiny, and emulated on the CPU")
    if parser.parse_args().rehearse:
        from tests.cuda.emulation import cuda_backend

        with cuda_backend():
            passed = report(Race(scale=4e-6, seconds=0))
    else:
        passed = report(Race(seconds=0.3))
    if not passed:
        sys.exit("A line failed, or the backends disagree.")


if __name__ == "__main__":
    main()
