"""Grouping 4 million shuffled keys.

The peer is `df.groupby("key").indices`. It always gets a pandas column, made beforehand.
"""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl

import ragged

from ..data import draw_lengths
from ..timing import Converted, Race, Result, compiled


def draw_keys(shape: str, size: int) -> dict[str, np.ndarray]:
    """The same groups, under three kinds of name."""
    rng, lengths = np.random.default_rng(0), draw_lengths(shape, size)
    groups = rng.permutation(np.repeat(np.arange(len(lengths)), lengths))
    names = np.array([f"user_{i:07}" for i in rng.permutation(len(lengths))])
    ids = rng.integers(0, 2**63, len(lengths))
    return {"dense integers": groups, "64-bit ids": ids[groups], "strings": names[groups]}


def as_order(indices: dict[Any, np.ndarray]) -> list[np.ndarray]:
    rows = [indices[key] for key in sorted(indices)]
    return [np.concatenate(rows), np.cumsum([0, *map(len, rows)])]


def agree(ours: Any, theirs: Any) -> None:
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_array_equal(a, b)


def on_host(race: Race, operation: str, data: str, column: Any, series: pd.Series) -> Result:
    frame = pd.DataFrame({"key": series})
    peers = {"pandas": Converted(lambda: frame.groupby("key").indices, as_order)}
    return race(operation, data, lambda: ragged.group_by(column)[0], peers, 1, agree)


def by_argsort(keys: jax.Array, num_rows: int) -> list[jax.Array]:
    counts = jnp.bincount(keys, length=num_rows)
    return [jnp.argsort(keys, stable=True), jnp.cumulative_sum(counts, include_initial=True)]


def run(race: Race) -> Iterator[Result]:
    for shape in ("hist", "skew"):
        keys = draw_keys(shape, race.size(4_000_000))
        for kind, x in keys.items():
            series = pd.Series(x)
            yield on_host(race, f"group_by, {kind}", shape, series, series)
        strings = pd.Series(keys["strings"])
        for library, column in {
            "NumPy": keys["strings"],
            "Polars": pl.Series(keys["strings"]),
        }.items():
            yield on_host(race, f"group_by, strings of {library}", shape, column, strings)

        dense = jnp.asarray(keys["dense integers"], jnp.int32)
        rows = int(dense.max()) + 1
        ours = compiled(lambda x, n=rows: ragged.group_by(x, num_rows=n)[0], dense)
        peers = {"jnp.argsort": compiled(lambda x, n=rows: by_argsort(x, n), dense)}
        yield race("group_by under jit", shape, ours, peers, agree=agree)
