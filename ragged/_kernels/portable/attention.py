"""Attention within each row, and the sums over pairs that its derivatives are made of.

A query's weight for a key is `exp(score - peak - log_total)`, where `peak` is its largest score.
`peak` and `log_total` are stored separately, because adding them could round `log_total` away.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from ..arrays import Offsets, masked, wide_dtype
from .pair_tiles import Heads, Side, Total, fold_pairs


def _scores(q: Array, k: Array, scale: float) -> Array:
    return (q * scale) @ k.T


def attention(
    offsets: Offsets,
    key_offsets: Offsets,
    q: Heads,
    k: Heads,
    v: Heads,
    *,
    left: int,
    right: int,
    scale: float,
) -> list[Array]:
    """Each query's result, peak and log_total. All are 0 for a query that sees no key."""
    dtype = wide_dtype(q.dtype)

    def start(zeros: list[Array]) -> Any:
        # A finite peak keeps the weights at 0 until the query meets a key that it sees.
        out, peak, total = zeros
        return Total(out, out), peak + jnp.finfo(dtype).min, Total(total, total)

    def step(state: Any, queries: list[Array], keys: list[Array], sees: Array) -> Any:
        out, before, total = state
        scores = masked(sees, _scores(queries[0], keys[0], scale), -jnp.inf)
        peak = jnp.maximum(before, scores.max(axis=1, keepdims=True))
        weights, shrink = jnp.exp(scores - peak), jnp.exp(before - peak)
        total = total.times(shrink).plus(weights.sum(axis=1, keepdims=True))
        return out.times(shrink).plus(weights @ keys[1]), peak, total

    def finish(state: Any) -> list[Array]:
        (out, _), peak, (total, _) = state
        any_key = total != 0
        total = masked(any_key, total, 1)
        return [masked(any_key, x) for x in (out / total, peak, jnp.log(total))]

    like = [jax.ShapeDtypeStruct((*q.shape[:2], depth), dtype) for depth in (v.shape[2], 1, 1)]
    sides = Side(offsets, [q], left, right), Side(key_offsets, [k, v], right, left)
    return fold_pairs(*sides, like, start, step, finish)


class Terms(NamedTuple):
    """Describes a sum over the pairs of a query and a key.

    The sum is linear in some of its arrays, the "linear" ones. The others are "fixed".

    Args:
        on_tiles: `on_tiles(fixed, linear, sees, scale)` gives the sums over one tile of queries
            and one of keys. Its arrays are matrices, as in `fold_pairs`.
        of_keys: For each fixed array, whether it runs over the keys or over the queries.
        linear: For each linear array, the index of a fixed array with the same shape.
        results: For each result, the index of a fixed array with the same shape.
    """

    on_tiles: Callable[..., list[Array]]
    of_keys: tuple[bool, ...]
    linear: tuple[int, ...]
    results: tuple[int, ...]

    def transposed(self) -> "Terms":
        def on_tiles(fixed: list[Array], linear: list[Array], *rest: Any) -> list[Array]:
            like = [fixed[i] for i in self.linear]
            return jax.linear_transpose(lambda xs: self.on_tiles(fixed, xs, *rest), like)(linear)[0]

        return Terms(on_tiles, self.of_keys, self.results, self.linear)

    def derivative(self) -> "Terms":
        """The sum that gives this sum's tangent with respect to its fixed arrays.

        Its fixed arrays are the fixed and the linear ones here. Its linear arrays are the tangents.
        """
        count = len(self.of_keys)

        def on_tiles(fixed: list[Array], tangents: list[Array], *rest: Any) -> list[Array]:
            def run(arrays: list[Array]) -> list[Array]:
                return self.on_tiles(arrays, fixed[count:], *rest)

            return jax.linearize(run, fixed[:count])[1](tangents)

        return Terms(on_tiles, self.all_of_keys(), tuple(range(count)), self.results)

    def all_of_keys(self) -> tuple[bool, ...]:
        """As `of_keys`, for the fixed arrays and then the linear ones."""
        return self.of_keys + tuple(self.of_keys[i] for i in self.linear)


def _tangent(fixed: list[Array], linear: list[Array], sees: Array, scale: float) -> list[Array]:
    (q, k, v, out, peak, log_total), (dq, dk, dv) = fixed, linear
    # The peak came from another computation of the scores, which may have rounded differently. So
    # a gap above 0 is cut to 0, in a way that keeps its derivative.
    gap = _scores(q, k, scale) - peak
    gap -= lax.stop_gradient(masked(gap > 0, gap))
    weights = jnp.exp(masked(sees, gap - log_total, -jnp.inf))
    changes = weights * (_scores(dq, k, scale) + _scores(q, dk, scale))
    d_log_total = changes.sum(axis=1, keepdims=True)
    return [weights @ dv + changes @ v - d_log_total * out, d_log_total]


# From the tangents of q, k and v to those of out and log_total.
TANGENT = Terms(_tangent, (False, True, True, False, False, False), (0, 1, 2), (3, 5))


def sum_pairs(
    terms: Terms,
    offsets: Offsets,
    key_offsets: Offsets,
    *arrays: Heads,
    left: int,
    right: int,
    scale: float,
) -> list[Array]:
    """Adds up `terms`, in one pass for the results per query, and one for the results per key."""
    count, of_keys = len(terms.of_keys), terms.all_of_keys()
    places = {side: [i for i, x in enumerate(of_keys) if x == side] for side in (False, True)}
    sides = {
        False: Side(offsets, [arrays[i] for i in places[False]], left, right),
        True: Side(key_offsets, [arrays[i] for i in places[True]], right, left),
    }

    def for_side(side: bool) -> dict[int, Array]:
        wanted = [n for n, i in enumerate(terms.results) if of_keys[i] == side]

        def step(totals: list[Total], own: list[Array], other: list[Array], sees: Array) -> Any:
            tiles = dict(zip(places[side] + places[not side], own + other, strict=True))
            tiles = [tiles[i] for i in range(len(arrays))]
            found = terms.on_tiles(tiles[:count], tiles[count:], sees.T if side else sees, scale)
            return [total.plus(found[n]) for total, n in zip(totals, wanted, strict=True)]

        like = [arrays[terms.results[n]] for n in wanted]
        found = fold_pairs(
            sides[side],
            sides[not side],
            [jax.ShapeDtypeStruct(x.shape, wide_dtype(x.dtype)) for x in like],
            lambda zeros: [Total(x, x) for x in zeros],
            step,
            lambda totals: [total.value for total in totals],
        )
        return dict(zip(wanted, found, strict=True))

    found = {}
    for side in sorted({of_keys[i] for i in terms.results}):
        found |= for_side(side)
    return [found[n] for n in range(len(found))]
