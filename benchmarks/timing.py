"""A fair stopwatch, and the lines that it reports."""

import dataclasses
import functools
import re
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

Call = Callable[[], Any]


@dataclasses.dataclass(frozen=True)
class Result:
    """Our cost beside the best peer's. `goal` is the least `ratio` that we aim for."""

    operation: str
    data: str
    peer: str
    theirs: float
    ours: float
    goal: float | None = None
    unit: str = "ms"

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


def compiled(function: Callable[..., Any], *args: Any) -> Call:
    """Everything is an argument, so that nothing is folded into a constant."""
    return functools.partial(jax.jit(function), *args)


@dataclasses.dataclass(frozen=True)
class Converted:
    """A peer whose result has another form than ours. It is converted for comparing, untimed."""

    call: Call
    convert: Callable[[Any], Any]

    def __call__(self) -> Any:
        return self.call()


def compile_ms(rounds: int, *programs: tuple[Any, ...]) -> list[float]:
    """The least time to trace, lower and compile each `(function, *args)` from cold caches."""

    def once(function: Callable[..., Any], *args: Any) -> float:
        jax.clear_caches()
        start = time.perf_counter()
        jax.jit(function).lower(*args).compile()
        return 1e3 * (time.perf_counter() - start)

    return np.min([[once(*p) for p in programs] for _ in range(rounds)], axis=0).tolist()


def temporary_megabytes(call: Any) -> float:
    """For a call from `compiled`."""
    return call.func.lower(*call.args).compile().memory_analysis().temp_size_in_bytes / 1e6


def assert_close(ours: Any, theirs: Any) -> None:
    # Loose, because the usual recipes drift: they add a long row one element at a time.
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
        scale = np.max(abs(a), initial=0, where=np.isfinite(a))
        np.testing.assert_allclose(b, a, rtol=1e-3, atol=1e-6 * scale)


def agree_in_norm(ours: Any, theirs: Any, tolerance: float = 1e-3) -> None:
    """For gradients, where an entry whose terms cancel has no relative accuracy."""
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(b, a, rtol=0, atol=tolerance * np.max(np.abs(a)))


@dataclasses.dataclass(frozen=True)
class Race:
    """`scale` multiplies each size of data, and `seconds` is roughly the time for one race.

    A race whose "operation, data" does not match the pattern `only` is skipped, and gives NaN. So
    is one with no peer.
    """

    scale: float = 1.0
    seconds: float = 1.0
    only: str = ""

    def size(self, full: int) -> int:
        return max(1, round(full * self.scale))

    def includes(self, operation: str, data: str) -> bool:
        return bool(re.search(self.only, f"{operation}, {data}"))

    def compare(
        self,
        operation: str,
        data: str,
        ours: Call,
        peers: dict[str, Call],
        agree: Callable[[Any, Any], None] = assert_close,
    ) -> None:
        """Checks each peer's result with `agree(ours, theirs)`."""
        for name, peer in peers.items():
            try:
                agree(ours(), peer.convert(peer()) if isinstance(peer, Converted) else peer())
            except AssertionError as error:
                raise AssertionError(f"{name} disagrees on {operation}, {data}") from error

    def milliseconds(self, contenders: dict[str, Call]) -> dict[str, float]:
        """Medians. The contenders take turns, so that a noisy moment falls on all of them.

        A turn starts with untimed calls. Otherwise it would pay for the cache lines and the
        memory that the previous contender gave back, and for its threads, which may still spin.
        """
        times: dict[str, list[float]] = {name: [] for name in contenders}
        deadline, rounds = time.perf_counter() + self.seconds, 0
        while rounds < (5 if self.seconds else 1) or time.perf_counter() < deadline:
            rounds += 1
            for name, run in contenders.items():
                settled = time.perf_counter() + min(0.02, self.seconds)
                jax.block_until_ready(run())
                while time.perf_counter() < settled:
                    jax.block_until_ready(run())
                start = time.perf_counter()
                jax.block_until_ready(run())
                times[name].append(time.perf_counter() - start)
        return {name: 1e3 * float(np.median(seconds)) for name, seconds in times.items()}

    def __call__(
        self,
        operation: str,
        data: str,
        ours: Call,
        peers: dict[str, Call],
        goal: float | None = None,
        agree: Callable[[Any, Any], None] = assert_close,
    ) -> Result:
        """Compares the results, then races the best of the peers."""
        if not peers or not self.includes(operation, data):
            return Result(operation, data, "", np.nan, np.nan)
        self.compare(operation, data, ours, peers, agree)
        times = self.milliseconds({"ragged": ours} | peers)
        best = min(peers, key=times.__getitem__)
        return Result(operation, data, best, times[best], times["ragged"], goal)
