"""Reductions and scans, on 4 million float32."""

import functools
from collections.abc import Iterator

import numpy as np

from ragged import Ragged

from .. import recipes
from ..data import SHAPES, draw_lengths
from ..timing import Race, Result, compiled


def run(race: Race) -> Iterator[Result]:
    size = race.size(4_000_000)
    values = np.random.default_rng(1).uniform(0.5, 1.5, size).astype(np.float32)
    for shape in SHAPES:
        r = Ragged.from_lengths(values, draw_lengths(shape, size))
        recipe = functools.partial(recipes.segment_sum, rows=len(r))
        peers = {"segment_sum": compiled(recipe, r.values, r.row_ids)}
        yield race("sum", shape, compiled(Ragged.sum, r), peers, 3 if shape == "tiny" else 10)
