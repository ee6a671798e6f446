"""Windows, lags and ranks of 4 million float32, beside Polars and pandas.

The window holds 10 elements. Each peer gets its rows sorted and grouped beforehand. Polars runs
both `over` and `list.eval`. For `discounted_cumsum`, the peers compute an exponential mean.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd
import polars as pl

from ragged import Ragged

from ..data import draw_lengths, draw_rows
from ..timing import Call, Converted, Race, Result, compiled

WINDOW, DECAY = 10, 0.9


def _agree(ours: Ragged, theirs: Any) -> None:
    theirs = theirs.explode() if isinstance(theirs.dtype, pl.List) else theirs
    # Both peers update a running sum, so a variance keeps the rounding of earlier windows.
    np.testing.assert_allclose(ours.flatten(), np.asarray(theirs), rtol=1e-3, atol=1e-4)


class _Peers:
    """The same rows in each library, sorted and grouped beforehand."""

    def __init__(self, r: Ragged) -> None:
        x, ids = np.asarray(r.flatten()), np.asarray(r.row_ids)
        self.frame = pl.DataFrame({"x": x, "id": ids}, nan_to_null=True).set_sorted("id")
        self.lists = self.frame.group_by("id", maintain_order=True).agg("x")["x"]
        self.groups = pd.Series(x).groupby(ids)

    def select(self, expression: pl.Expr) -> Call:
        return lambda: self.frame.select(expression).to_series()

    def all(
        self, polars: Callable[[pl.Expr], pl.Expr], pandas: Callable[[Any], Any]
    ) -> dict[str, Call]:
        return {
            "Polars, over": self.select(polars(pl.col("x")).over("id")),
            "Polars, lists": lambda: self.lists.list.eval(polars(pl.element())),
            "pandas": lambda: pandas(self.groups),
        }


def _rolling(name: str, window: int) -> Callable[[Ragged], Ragged]:
    return lambda r: getattr(r.rolling(window), name)()


def _windows(race: Race, data: str, r: Ragged, peers: _Peers) -> Iterator[Result]:
    for name in ("sum", "mean", "max", "var"):
        options = {"ddof": 0} if name == "var" else {}
        found = peers.all(
            lambda x, f=f"rolling_{name}", o=options: getattr(x, f)(WINDOW, min_samples=1, **o),
            lambda groups, f=name, o=options: getattr(groups.rolling(WINDOW, 1), f)(**o),
        )
        yield race(f"rolling {name}", data, compiled(_rolling(name, WINDOW), r), found, 2, _agree)


def _others(race: Race, data: str, r: Ragged, peers: _Peers) -> Iterator[Result]:
    ours, x, ids = compiled(Ragged.shift, r), pl.col("x"), pl.col("id")
    yield race("shift", data, ours, peers.all(pl.Expr.shift, lambda x: x.shift()), 2, _agree)
    by_hand = peers.select(pl.when(ids == ids.shift()).then(x.shift()))
    yield race("shift", data, ours, {"Polars, masked by hand": by_hand}, 2, _agree)

    found = peers.all(pl.Expr.rank, lambda groups: groups.rank())
    yield race("rank", data, compiled(Ragged.rank, r), found, 2, _agree)

    gaps = r.with_values(
        np.where(np.random.default_rng(2).random(r.capacity) < 0.3, np.nan, r.values)
    )
    found = _Peers(gaps).all(pl.Expr.forward_fill, lambda groups: groups.ffill())
    yield race("fill_forward", data, compiled(Ragged.fill_forward, gaps), found, 2, _agree)

    # The peers give the mean, which is the sum over the sum of the weights.
    weights = (1 - DECAY ** (np.asarray(r.positions) + 1)) / (1 - DECAY)
    found = peers.all(
        lambda x: x.ewm_mean(alpha=1 - DECAY), lambda groups: groups.ewm(alpha=1 - DECAY).mean()
    )
    sums = {k: Converted(f, lambda y: weights * np.asarray(y.explode())) for k, f in found.items()}
    ours = compiled(Ragged.discounted_cumsum, r, DECAY)
    yield race("discounted_cumsum", data, ours, sums, 2, _agree)


def _gradient(f: Callable[[Ragged], Ragged], r: Ragged) -> Any:
    return jax.grad(lambda x: (f(r.with_values(x)) ** 2).sum(axis=None))(r.values)


def _growth(race: Race, size: int) -> Iterator[Result]:
    """The two contenders give different results, so they are timed and not compared."""
    r = draw_rows(draw_lengths("long", size))
    for name in ("sum", "max", "var"):
        for label, wrap in [("", lambda f, r: f(r)), ("gradient of ", _gradient)]:
            operation, data = f"{label}rolling {name}, window of 1,000", "long"
            if race.includes(operation, data):
                calls = {
                    n: compiled(functools.partial(wrap, _rolling(name, n)), r) for n in (10, 1000)
                }
                small, large = race.milliseconds({str(n): f for n, f in calls.items()}).values()
                yield Result(operation, data, "ours, window of 10", small, large, 0.8)


def run(race: Race) -> Iterator[Result]:
    size = race.size(4_000_000)
    for shape in ("hist", "skew"):
        r = draw_rows(draw_lengths(shape, size))
        peers = _Peers(r)
        yield from _windows(race, shape, r, peers)
        yield from _others(race, shape, r, peers)
    yield from _growth(race, size)
