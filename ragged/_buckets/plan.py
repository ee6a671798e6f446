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

# Compiling one more bucket takes about as long as 100 calls of a function on this many scalars.
_COST_OF_BUCKET = 2**18
# Comparing this many pairs of elements costs about as much as the work on one scalar.
_PAIRS_PER_SCALAR = 32
# A function may turn each scalar into thousands, as an embedding does, which makes padding costly.
# So the default plan has at most this many times the slots of the tightest one, plus a few spare.
_MOST_WASTE, _SPARE_SLOTS = 3, 1024


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, init=False, repr=False)
class BucketPlan:
    """The widths to pad rows to, and how many rows each width has room for.

    `ragged.plan_buckets` makes a plan from lengths. Pass it as `plan=` to `map_rows`,
    `transform_rows`, `scan_rows` or `bucketed`. A plan is hashable, and is static as an argument
    of `jax.jit`.

    Bucket `k` has places for `counts[k]` rows of up to `widths[k]` elements. Every row needs a
    place, even an empty one. A row may take a wider place than it needs.

    Args:
        widths: The width of each bucket, as positive integers in rising order.
        counts: The number of places in each bucket.

    Example:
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
                f"There are {len(counts)} counts for {len(widths)} widths. Pass one per width."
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
    """One step of a dynamic program: the fewest slots if the plan may have one more bucket.

    `cost[i]` is the fewest slots so far for the rows that fit in `widths[i]`. For each `j`, this
    returns the least `cost[i] + widths[j] * (rows[j] - rows[i])` with `i <= j`, and that `i`.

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


def _best_widths(widths: _Vector, rows: _Vector) -> Iterator[_Vector]:
    """The indices of the `widths` that need the fewest slots: for one bucket, for two, and so on.

    `rows[j]` is the number of rows that fit in `widths[j]`. Both vectors start with 0.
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


def _as_batches(lengths: Any) -> list[_Vector]:
    """One vector of lengths for each batch that the plan must hold."""
    first = lengths[0] if isinstance(lengths, list | tuple) and lengths else 0
    several = is_ragged(first) or np.ndim(first) > 0
    batches = []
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
                "lengths is a scalar. Pass one length per row, or a list of such arrays."
            )
        if x.size and x.min() < 0:
            raise ValueError(f"lengths must not be negative, but they hold {x.min()}.")
        batches.extend(np.asarray(x).reshape(math.prod(x.shape[:-1]), x.shape[-1]))
    return batches


def _needed_widths(lengths: Any) -> tuple[_Vector, _Vector]:
    """The widths that a plan might use, and how many rows fit in each. Both start with 0."""
    batches = [np.sort(np.maximum(x, 1)) for x in _as_batches(lengths)]
    widths = np.unique(np.concatenate([[0], *map(np.unique, batches)]))
    # A row may take a wider place than it needs. So a plan holds a batch if, for each width, it has
    # as many wider places as the batch has longer rows.
    longer = np.zeros(len(widths), np.int64)
    for x in batches:
        longer = np.maximum(longer, len(x) - np.searchsorted(x, widths.astype(x.dtype), "right"))
    needed = np.diff(longer, prepend=-1) != 0
    return widths[needed], longer[0] - longer[needed]


def plan_buckets(lengths: Any, *, max_buckets: int = 8, slack: float = 0.0) -> BucketPlan:
    """Choose the widths that hold rows of the given lengths with the least padding.

    Call it outside `jit`, because it needs concrete lengths. Then pass the result as `plan=` to
    `map_rows`, `transform_rows`, `scan_rows` or `bucketed`.

    Args:
        lengths: A vector with one length per row, such as `r.lengths`. For a plan that holds each
            of several batches, pass a list of such vectors, or the lengths of a stack.
        max_buckets: The most widths to use. More buckets waste fewer slots, but a function is
            compiled once for each.
        slack: The fraction of spare places to add to each bucket, for batches not yet seen. It
            leaves room for more rows. It does not allow longer ones.

    Returns:
        The `BucketPlan` with the fewest slots. An empty row needs a place too, and counts as a row
        of length 1.

    Example:
        >>> plan = ragged.plan_buckets([3, 0, 4, 4, 90], max_buckets=2)
        >>> plan.widths, plan.counts
        ((4, 90), (4, 1))
    """
    if as_size(max_buckets, "max_buckets") == 0:
        raise ValueError("max_buckets must be at least 1, but it is 0.")
    if not 0 <= slack < math.inf:
        raise ValueError(f"slack must be a fraction of 0 or more, but it is {slack}.")
    widths, rows = _needed_widths(lengths)
    *_, kept = itertools.islice(_best_widths(widths, rows), max_buckets)
    counts = np.diff(rows[kept])
    # Round first, because in floating point 100 * 0.07 is just above 7.
    spare = np.ceil(np.round(counts * float(slack), 6)).astype(np.int64)
    return BucketPlan(widths[kept[1:]], counts + spare)


def default_plan(lengths: Any, scalars: int) -> BucketPlan:
    """The plan that costs least to compile and to run, for elements of this many scalars."""

    def cost(plan: BucketPlan) -> float:
        # The function may compare each element with the others of its row, as attention does.
        work = sum(n * w * (scalars + w / _PAIRS_PER_SCALAR) for w, n in buckets_of(plan))
        return work + _COST_OF_BUCKET * len(plan.widths)

    widths, rows = _needed_widths(lengths)
    choices = itertools.islice(_best_widths(widths, rows), 8)
    plans = [BucketPlan(widths[kept[1:]], np.diff(rows[kept])) for kept in choices]
    most = _MOST_WASTE * _num_slots(plans[-1]) + _SPARE_SLOTS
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
