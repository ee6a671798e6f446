"""Unusual rows, other dtypes and other reductions.

There are 4 million numbers. Unless a line says otherwise, the rows have the shape hist.
"""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import ragged
from ragged import Ragged

from .. import recipes
from ..data import draw_lengths, draw_rows
from ..peers import by_flags, by_ids, by_padding, embedding_bag, ours
from ..timing import Race, Result, compiled


def _pairwise(total: Any, theirs: Any) -> None:
    # The recipes add a row one element at a time. Over millions they drift by a percent.
    np.testing.assert_allclose(theirs, total, rtol=0.02)


def _layouts(race: Race, size: int) -> Iterator[Result]:
    sparse = np.zeros(size, int)
    sparse[::1000] = 10
    layouts = {
        "one row": draw_rows(np.array([size])),
        "rows nearly all empty": draw_rows(sparse),
        "90% padding": draw_rows(draw_lengths("hist", size // 10), capacity=size),
    }
    for data, r in layouts.items():
        for name, peers in [
            ("sum", by_ids(recipes.segment_sum, r)),
            ("logsumexp", by_ids(recipes.logsumexp, r)),
        ]:
            peers |= by_padding(name, r)
            yield race(name, data, ours(getattr(Ragged, name), r), peers, 1, _pairwise)

        def elements(a: Any, b: Any, total: int = int(r.total)) -> None:
            _pairwise(a[:total], b[:total])

        for name, peers in [("softmax", by_ids(recipes.softmax, r)), ("cumsum", by_flags(r))]:
            peers |= by_padding(name, r)
            yield race(name, data, ours(getattr(Ragged, name), r), peers, 1, elements)


def _features(race: Race, size: int) -> Iterator[Result]:
    for width in (2, 3, 16, 64):
        r = draw_rows(draw_lengths("hist", max(1, size // width)), width)
        total, data = ours(Ragged.sum, r), f"{width} features"
        yield race("sum", data, total, by_ids(recipes.segment_sum, r) | by_padding("sum", r), 1)
        peers = by_ids(recipes.softmax, r) | by_padding("softmax", r)
        yield race("softmax", data, ours(Ragged.softmax, r), peers, 1)
        if width == 64 and (peers := embedding_bag(r)):
            yield race("sum, torch", data, total, peers, 1)


def _dtypes(race: Race, r: Ragged) -> Iterator[Result]:
    for dtype in ("float64", "int32", "bfloat16"):
        with jax.enable_x64(dtype == "float64"):
            # Small whole numbers, because segment_sum adds in bfloat16 itself.
            x = (2 * r).astype("int32").astype(dtype)
            peers = by_ids(recipes.segment_sum, x) | by_padding("sum", x)
            result = race("sum", dtype, ours(Ragged.sum, x), peers, 1)
        yield result


def _reductions(race: Race, r: Ragged) -> Iterator[Result]:
    peers = {
        "max": by_ids(recipes.segment_max, r),
        "argmax": by_ids(recipes.argmax, r, r.offsets),
        "mean": by_ids(recipes.mean, r, r.offsets),
        "var": by_ids(recipes.var, r, r.offsets),
        "prod": by_ids(recipes.segment_prod, r),
    }
    for name, peer in peers.items():
        yield race(name, "hist", ours(getattr(Ragged, name), r), peer | by_padding(name, r), 1)


def _where(race: Race, r: Ragged) -> Iterator[Result]:
    peers = by_ids(lambda x, *rest: recipes.segment_sum(jnp.where(x > 1, x, 0), *rest), r)
    peers |= by_padding("sum", r, lambda f: lambda x, lengths: f(jnp.where(x > 1, x, 0), lengths))
    yield race("sum with where", "hist", ours(lambda r: r.sum(where=r > 1), r), peers, 1)


def _transforms(race: Race, r: Ragged) -> Iterator[Result]:
    lengths = draw_lengths("hist", max(1, r.capacity // 100))
    rng, rows = np.random.default_rng(0), len(lengths)
    members = [draw_rows(rng.permutation(lengths)) for _ in range(100)]
    stack, ids = ragged.stack(members), jnp.stack([member.row_ids for member in members])
    shared = jax.tree.structure(stack).unflatten([stack.values, members[0].offsets])
    for data, axis, both, ids in [("shared", None, shared, ids[0]), ("separate", 0, stack, ids)]:  # noqa: B020
        plain = jax.vmap(lambda x, ids: recipes.segment_sum(x, ids, rows), (0, axis))
        yield race(
            "sum, vmap of 100",
            f"{data} offsets",
            compiled(jax.vmap(Ragged.sum, (Ragged.axes(0, axis),)), both),
            {"segment ops": compiled(plain, stack.values, ids)},
            1,
        )

    def from_lengths(find_ids: Any) -> Any:
        def run(x: Any, lengths: Any) -> Any:
            offsets = jnp.cumulative_sum(lengths, include_initial=True)
            return recipes.segment_sum(x, find_ids(offsets, len(x)), len(lengths))

        return compiled(run, r.values, r.lengths)

    yield race(
        "from_lengths, sum",
        "traced lengths",
        compiled(lambda x, n: Ragged.from_lengths(x, n).sum(), r.values, r.lengths),
        {
            "repeat": from_lengths(recipes.ids_by_repeat),
            "cumsum": from_lengths(recipes.ids_by_cumsum),
        },
        1,
    )


def run(race: Race) -> Iterator[Result]:
    size = race.size(4_000_000)
    yield from _layouts(race, size)
    yield from _features(race, size)
    r = draw_rows(draw_lengths("hist", size))
    yield from _dtypes(race, r)
    yield from _reductions(race, r)
    yield from _where(race, r)
    yield from _transforms(race, r)
