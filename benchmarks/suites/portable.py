"""The portable backend, beside recipes that also derive their ids from the offsets.

These lines switch to the portable backend, whichever is the default. The peers "cumsum" and
"repeat" are segment ops, named after the function that computes their ids.
"""

from collections.abc import Callable, Iterator
from typing import Any

from ragged import Ragged

from .. import recipes
from ..data import SHAPES, draw_lengths, draw_rows
from ..peers import by_flags, ours
from ..timing import Call, Race, Result, compiled


def _from_offsets(recipe: Callable[..., Any], r: Ragged) -> dict[str, Call]:
    def call(find_ids: Callable[..., Any]) -> Call:
        return compiled(lambda r: recipe(r.values, find_ids(r.offsets, r.capacity), len(r)), r)

    return {"repeat": call(recipes.ids_by_repeat), "cumsum": call(recipes.ids_by_cumsum)}


def run(race: Race) -> Iterator[Result]:
    for shape in SHAPES:
        r = draw_rows(draw_lengths(shape, race.size(4_000_000)))
        for name, peers, goal in [
            ("sum", _from_offsets(recipes.segment_sum, r), 1 / 1.5),
            ("logsumexp", _from_offsets(recipes.logsumexp, r), 1 / 1.5),
            ("softmax", _from_offsets(recipes.softmax, r), None),
            ("cumsum", by_flags(r), None),
        ]:
            yield race(name, shape, ours(getattr(Ragged, name), r, "portable"), peers, goal)
