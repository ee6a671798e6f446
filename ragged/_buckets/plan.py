"""Choosing the widths of buckets, and checking that rows fit them."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, SupportsIndex

import jax
import numpy as np
from jaxtyping import Int

from .._core.arguments import as_integers, as_size
from .._core.base import is_ragged
from .._core.checks import Checks, numpy_if_concrete
from .._core.offsets import AnyOffsets
from .._kernels import is_traced

_Vector = Int[np.ndarray, " _"]

# Compiling for one more bucket costs about as much as calling a function 100 times on this many
# scalars, and this many pairs of elements cost about as much as one scalar.
_BUCKET, _PAIRS = 2**18, 32
# A function may make each scalar into thousands, as an embedding does. So the default plan takes
# at most this many times the fewest slots, plus this many.
_MOST_WASTE, _SPARE = 3, 1024


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, init=False, repr=False)
class BucketPlan:
    """Places for `counts[k]` rows of up to `widths[k]` elements, with the widths rising.

    Every row needs a place, even an empty one, and may take a wider one than it needs. A plan
    is hashable, and static as an argument of `jax.jit`.

    >>> ragged.BucketPlan(widths=(2, 50), counts=(100, 3))
    BucketPlan of 103 rows in 350 slots
    width  rows  slots
        2   100    200
       50     3    150
    """

    __module__ = "ragged"  # Pickles name the class by this, so it must be the public path.

    widths: tuple[int, ...]
    counts: tuple[int, ...]

    def __init__(self, widths: Iterable[SupportsIndex], counts: Iterable[SupportsIndex]) -> None:
        widths = tuple(as_size(width, "A width") for width in widths)
        counts = tuple(as_size(count, "A count") for count in counts)
        if len(widths) != len(counts):
            raise ValueError(
                f"There are {len(counts)} counts for {len(widths)} widths. Pass one each."
            )
        if any(a >= b for a, b in itertools.pairwise((0, *widths))):
            raise ValueError(f"widths must be positive and rising, but they are {widths}.")
        vars(self).update(widths=widths, counts=counts)

    def __repr__(self) -> str:
        table = [("width", "rows", "slots")]
        table += [(f"{w:,}", f"{n:,}", f"{w * n:,}") for w, n in buckets_of(self)]
        sizes = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.rjust, line, sizes)) for line in table]
        title = f"BucketPlan of {sum(self.counts):,} rows in {_num_slots(self):,} slots"
        return "\n".join([title, *lines])


def buckets_of(plan: BucketPlan) -> list[tuple[int, int]]:
    """The width and count of each bucket."""
    return list(zip(plan.widths, plan.counts, strict=True))


def _num_slots(plan: BucketPlan) -> int:
    return sum(width * count for width, count in buckets_of(plan))


def _add_bucket(cost: _Vector, widths: _Vector, rows: _Vector) -> tuple[_Vector, _Vector]:
    """For each `j`, the least `cost[i] + widths[j] * (rows[j] - rows[i])` with `i <= j`, and `i`.

    The best `i` never falls as `j` rises. So each pass solves the `j` halfway between those that
    are solved, and searches only between their answers: n log n in all, not n squared.
    """
    size = len(cost)
    best, splits = np.zeros(size, np.int64), np.zeros(size + 1, np.int64)
    splits[size] = size
    for level in reversed(range((size - 1).bit_length())):
        stride = 1 << level
        j = np.arange(stride, size, 2 * stride)
        low, high = splits[j - stride], np.minimum(splits[np.minimum(j + stride, size)], j)
        spans = high - low + 1
        starts = np.cumsum(spans) - spans
        i = np.arange(spans.sum()) + np.repeat(low - starts, spans)
        tried = cost[i] - np.repeat(widths[j], spans) * rows[i]
        least = np.minimum.reduceat(tried, starts)
        splits[j] = np.minimum.reduceat(np.where(tried == np.repeat(least, spans), i, size), starts)
        best[j] = least + widths[j] * rows[j]
    return best, splits


def _cheapest(widths: _Vector, rows: _Vector) -> Iterator[_Vector]:
    """Which of `widths` to keep for one bucket, then for two, and so on up to all of them.

    `rows[j]` rows fit in `widths[j]`. Both start with 0.
    """
    cost, choices = widths * rows, []
    while len(choices) + 2 < len(widths):
        kept = [len(widths) - 1]
        for splits in reversed(choices):
            kept.append(splits[kept[-1]])
        yield np.unique([0, *kept])
        cost, splits = _add_bucket(cost, widths, rows)
        choices.append(splits)
    yield np.arange(len(widths))


def _as_sets(lengths: Any) -> list[_Vector]:
    first = lengths[0] if isinstance(lengths, list | tuple) and lengths else 0
    several = is_ragged(first) or np.ndim(first) > 0
    sets = []
    for given in lengths if several else [lengths]:
        if is_ragged(given):
            raise TypeError("plan_buckets takes lengths, not a Ragged. Pass r.lengths.")
        x = as_integers(given, "lengths")
        if is_traced(x):
            raise TypeError(
                "plan_buckets needs concrete lengths, because they set shapes, but these are "
                "traced.\nMake the plan outside jit, or pass max_length= in place of a plan."
            )
        if x.ndim == 0:
            raise ValueError(
                "lengths is a scalar. Pass one length a row, or a list of such arrays."
            )
        if x.size and x.min() < 0:
            raise ValueError(f"lengths must not be negative, but they hold {x.min()}.")
        sets.extend(np.asarray(x).reshape(math.prod(x.shape[:-1]), x.shape[-1]))
    return sets


def _needed_widths(lengths: Any) -> tuple[_Vector, _Vector]:
    """The widths that a plan might use, and how many rows fit in each. Both start with 0."""
    sets = [np.sort(np.maximum(x, 1)) for x in _as_sets(lengths)]
    widths = np.unique(np.concatenate([[0], *map(np.unique, sets)]))
    # Rows spill upwards, so a plan holds a set if it has places enough above each width.
    longer = np.zeros(len(widths), np.int64)
    for x in sets:
        longer = np.maximum(longer, len(x) - np.searchsorted(x, widths.astype(x.dtype), "right"))
    needed = np.diff(longer, prepend=-1) != 0
    return widths[needed], longer[0] - longer[needed]


def plan_buckets(lengths: Any, *, max_buckets: int = 8, slack: float = 0.0) -> BucketPlan:
    """The plan that holds rows of these lengths in the fewest slots. Host only.

    An empty row counts as one element long.

    Args:
        lengths: One array, or several that the plan must each hold: a list, or a stack's lengths.
        max_buckets: More buckets waste fewer slots, but a function is compiled once for each.
        slack: The fraction of spare rows to add to each bucket, for lengths not yet seen.

    >>> plan = ragged.plan_buckets([3, 0, 4, 4, 90], max_buckets=2)
    >>> plan.widths, plan.counts
    ((4, 90), (4, 1))
    """
    if as_size(max_buckets, "max_buckets") == 0:
        raise ValueError("max_buckets must be at least 1, but it is 0.")
    if not 0 <= slack < math.inf:
        raise ValueError(f"slack must be a fraction of 0 or more, but it is {slack}.")
    widths, rows = _needed_widths(lengths)
    *_, kept = itertools.islice(_cheapest(widths, rows), max_buckets)
    counts = np.diff(rows[kept])
    spare = np.ceil(np.round(counts * float(slack), 6)).astype(np.int64)  # 100 * 0.07 exceeds 7.
    return BucketPlan(widths[kept[1:]], counts + spare)


def default_plan(lengths: Any, scalars: int) -> BucketPlan:
    """The plan that costs least to compile and to run, for elements of this many scalars."""

    def cost(plan: BucketPlan) -> float:
        # The function may compare each element with the others of its row, as attention does.
        work = sum(n * width * (scalars + width / _PAIRS) for width, n in buckets_of(plan))
        return work + _BUCKET * len(plan.widths)

    widths, rows = _needed_widths(lengths)
    choices = itertools.islice(_cheapest(widths, rows), 8)
    plans = [BucketPlan(widths[kept[1:]], np.diff(rows[kept])) for kept in choices]
    most = _MOST_WASTE * _num_slots(plans[-1]) + _SPARE
    return min((plan for plan in plans if _num_slots(plan) <= most), key=cost)


def check_size(plan: BucketPlan) -> None:
    as_size(_num_slots(plan), "The number of slots in the plan")


def require_plan(plan: Any) -> None:
    if not isinstance(plan, BucketPlan):
        raise TypeError(
            f"plan must be a BucketPlan, but it has type {type(plan).__name__}.\n"
            "Make one with ragged.plan_buckets(r.lengths)."
        )
    check_size(plan)


def places_from(plan: BucketPlan) -> _Vector:
    """How many places each bucket and all wider ones have together. It ends with 0."""
    return np.cumsum([0, *plan.counts[::-1]], dtype=np.int32)[::-1]


def check_plan(plan: Any, offsets: AnyOffsets, checks: Checks, note: str = "") -> None:
    """Fails unless each row has a place. `note` ends each message about lengths."""
    require_plan(plan)
    xp, bounds = numpy_if_concrete(offsets)
    lengths, places = xp.diff(bounds), places_from(plan)
    advice = "Pass these lengths to plan_buckets too, or give it more slack."
    if len(lengths) > places[0]:
        raise ValueError(
            f"The plan has places for {places[0]} rows, but there are {len(lengths)}, and an empty "
            f"row needs one too.\nAdd {len(lengths) - places[0]} to its counts. {advice}"
        )
    checks.fail_if(
        (longest := xp.max(lengths, initial=0)) > (widest := max(plan.widths, default=0)),
        ValueError,
        "The longest row has {longest} elements, but the plan's largest width is {widest}.\n"
        "It needs a bucket of width {longest}. Pass these lengths to plan_buckets too." + note,
        longest=longest,
        widest=widest,
    )
    widths = np.array(plan.widths, np.int32)
    rows = xp.sum(lengths[None] > widths[:, None], axis=1, dtype="int32")
    checks.fail_if(
        rows > places[1:],
        ValueError,
        "The plan has {places} places for rows longer than {width}, but there are {rows} such "
        "rows.\nIts buckets wider than {width} need {missing} more. " + advice + note,
        places=places[1:],
        width=widths,
        rows=rows,
        missing=rows - places[1:],
    )
