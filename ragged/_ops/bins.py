"""Searching and counting, with each row's own edges."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int32, PyTree, Shaped

from .. import _kernels as kernels
from .._core import dtypes as _dtypes
from .._core import layout as _layout
from .._core import offsets as _offsets
from .._core import result_size as _counts
from .._core.arguments import as_array, as_size, on_device
from .._core.base import build, is_ragged, offsets_of, require_ragged, same_rows
from .._core.checks import Checks, numpy_if_concrete
from .._kernels import Offsets, Slots
from .._kernels.rules.sources import look_up
from .select import require_same_num_rows

if TYPE_CHECKING:
    from .._ragged import Ragged

# How many weights a partial sum takes, if they spread evenly over the bins.
_TERMS = 16


def _before(a: Any, b: Any) -> Any:
    """`a < b`, in the order that puts NaN last."""
    return (a < b) | ((a == a) & (b != b))


def _scalars(r: Ragged, name: str) -> Shaped[Array, " capacity"]:
    x = _layout.plain_values(r, name)
    _dtypes.of_max(x.dtype)
    if x.ndim != 1:
        raise ValueError(
            f"{name} must have no feature axes, but the shape is {r.shape}.\n"
            "Take one feature with r[..., k]."
        )
    return x


def _check_edges(edges: Ragged, checks: Checks) -> None:
    _scalars(edges, "edges")
    xp, bounds, x = numpy_if_concrete(edges.offsets, edges.values)
    slots = xp.arange(len(x), dtype="int32")
    # Rows count from 1 here, to tell them from the padding.
    rows = _counts.per_slot(bounds, xp.arange(1, len(bounds), dtype="int32"), len(x))
    checks.fail_if(
        (rows[1:] == rows[:-1]) & (rows[1:] > 0) & _before(x[1:], x[:-1]),
        ValueError,
        "edges must never fall, but they do at position {position} of row {row}.\n"
        "Sort each row, with any NaN last.",
        position=slots[1:] - bounds[rows[1:] - 1],
        row=rows[1:] - 1,
    )


def _comparable(edges: Array, x: Array) -> tuple[Array, Array]:
    """Both in one dtype. No result has that dtype, so strict promotion has nothing to guard."""
    dtypes = [kernels.wide(_dtypes.of_max(a.dtype)) for a in (edges, x)]
    with jax.numpy_dtype_promotion("standard"):
        dtype = jnp.result_type(*dtypes)
    integers = all(jnp.issubdtype(d, jnp.integer) for d in dtypes)
    if integers and not (dtype.kind in "iu" and all(np.can_cast(d, dtype) for d in dtypes)):
        raise TypeError(
            f"The edges are {edges.dtype} and the values are {x.dtype}, and no integer dtype "
            "holds both.\nConvert one of them with .astype."
        )
    edges, x = lax.optimization_barrier(lax.stop_gradient((edges, x)))
    return edges.astype(dtype), x.astype(dtype)


def _bisect(
    edges: Array, starts: Int32[Array, " n"], lengths: Int32[Array, " n"], x: Array, right: bool
) -> Int32[Array, "n ..."]:
    """How many of `edges[starts[i]:][:lengths[i]]` come before `x[i]`, found bit by bit."""
    longest = jnp.max(lengths, initial=1)
    starts, lengths = (kernels.expand(a, x.ndim) for a in (starts, lengths))

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        count, bit = state
        edge = look_up(edges, starts + count + bit - 1)
        passes = ~_before(x, edge) if right else _before(edge, x)
        return jnp.where(passes & (count + bit <= lengths), count + bit, count), bit >> 1

    # The first step is outside the loop, so that in shard_map the state varies as all inputs do.
    state = step((jnp.zeros(x.shape, jnp.int32), 1 << (31 - lax.clz(longest))))
    return lax.while_loop(lambda state: state[1] > 0, step, state)[0]


@functools.partial(jax.jit, static_argnums=3)
def _search(edges: Ragged, x: Array, offsets: Offsets | None, right: bool) -> Int32[Array, "..."]:
    """`x` has one entry for each slot of `offsets`, or without them one for each row."""
    bounds = lax.optimization_barrier(edges.offsets)
    runs = bounds[:-1], jnp.diff(bounds)
    if offsets is not None:
        runs = [kernels.broadcast(offsets, a, len(x)) for a in runs]
    values, x = _comparable(edges.values, x)
    return _bisect(values, runs[0], runs[1], x, right)


def _weakly_typed(x: Any, dtype: Any) -> Any:
    """A Python number takes the edges' dtype if it can, as in `jnp.searchsorted`."""
    if dtype.kind in "iu":
        fits = type(x) is int and np.iinfo(dtype).min <= x <= np.iinfo(dtype).max
    else:
        fits = type(x) in (int, float) and jnp.issubdtype(dtype, jnp.floating)
    return np.asarray(x, dtype) if fits else x


def searchsorted(self: Ragged, x: Any, side: Literal["left", "right"] = "left") -> Any:
    """Where `x` would go in each row, as `np.searchsorted` finds it. A row that falls raises.

    `x` is a `Ragged` with as many rows, an array with one entry a row, or one scalar for all
    rows. The result has its form. An empty row gives 0, and NaN goes last. `side` is static.

    >>> edges = Ragged.from_rows([[0.0, 1.0, 2.0], [5.0]])
    >>> edges.searchsorted(Ragged.from_rows([[1.0, 1.5], [9.0]])).to_list()
    [[1, 2], [1]]
    """
    rows, checks = len(self), Checks()
    if not isinstance(side, str) or side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', but it is {side!r}.")
    _check_edges(self, checks)
    if is_ragged(x):
        require_same_num_rows(self, x, "The edges and the values")
        found = _search(self, _layout.plain_values(x, "searchsorted"), x.offsets, side == "right")
        return checks.guard(same_rows(x, found))
    x = as_array(_weakly_typed(x, self.values.dtype), "x")
    if x.shape[:1] not in ((), (rows,)):
        raise ValueError(
            f"x must have one value a row, so a first axis of {rows}, but its shape is {x.shape}."
            "\nFor another number of values in each row, pass a Ragged."
        )
    x = x if x.ndim else jnp.broadcast_to(x, rows)
    return checks.guard(_search(self, x, None, side == "right"))


def _find_bins(
    x: Ragged, edges: Ragged, bins: Offsets
) -> tuple[Int32[Array, " capacity"], Bool[Array, " capacity"]]:
    """The slot of each element's bin, and whether it has one."""
    starts, first_bins, lengths = (
        kernels.broadcast(x.offsets, a, x.capacity)
        for a in (lax.optimization_barrier(edges.offsets)[:-1], bins[:-1], jnp.diff(bins))
    )
    limits, values = _comparable(edges.values, x.values)
    # The search leaves out the last edge, which closes the last bin.
    count = _bisect(limits, starts, lengths, values, right=True)
    return first_bins + count - 1, (count > 0) & ~_before(look_up(limits, starts + lengths), values)


def _scatter(x: Slots, targets: Int32[Array, " capacity"], size: int) -> Array:
    return jnp.zeros_like(x, shape=(size, *x.shape[1:])).at[targets].add(x, mode="drop")


@jax.jit
def _fill_bins(x: Ragged, edges: Ragged, bins: Offsets, weights: PyTree[Slots]) -> PyTree[Slots]:
    bins, offsets = lax.optimization_barrier((bins, x.offsets))
    slots, inside = _find_bins(x, edges, bins)
    if weights is None:
        return _scatter(inside.astype(int), jnp.where(inside, slots, 0), edges.capacity)

    # A scatter adds one weight at a time, and would drift on a long row. So each bin gets
    # several partial sums, which its row's elements take in turn.
    size = as_size(x.capacity // _TERMS + edges.capacity, "The number of partial sums")
    turns = jnp.diff(offsets) // _TERMS // jnp.maximum(jnp.diff(bins), 1) + 1
    parts = _offsets.accumulate(kernels.broadcast(bins, turns, edges.capacity))
    turn = _layout.slot_positions(offsets, x.capacity) % _counts.per_slot(
        offsets, turns, x.capacity
    )
    targets = jnp.where(inside, look_up(parts, slots) + turn, size)

    def total(w: Slots) -> Slots:
        dtype = _dtypes.of_sum(w.dtype)
        w = kernels.masked(inside, w).astype(kernels.wide(dtype))
        return kernels.reduce(parts, _scatter(w, targets, size)).astype(dtype)

    return jax.tree.map(total, weights)


def histogram(self: Ragged, edges: Ragged, weights: Ragged | None = None) -> Ragged:
    """The count in each bin of each row, or the sum of `weights`, as `np.histogram` finds it.

    Each row has its own `edges`, which must not fall. A bin holds its lower edge, and the last
    holds both. Other elements, and NaN, are not counted. A row with fewer than two edges has
    no bins. `weights` has the rows of `self`, and may be a record or have features.

    >>> x = Ragged.from_rows([[0.5, 1.0, 2.0, 7.0], []])
    >>> x.histogram(Ragged.from_rows([[0.0, 1.0, 2.0], [0.0, 9.0]]))
    Ragged([[1, 2], [0]], dtype=int32, capacity=5)
    """
    offsets_of(self)
    if not is_ragged(edges):
        raise TypeError(
            f"edges must be a Ragged with one row for each row, but it has type "
            f"{type(edges).__name__}.\nTo share one vector of edges, pass "
            "Ragged.from_padded(np.tile(edges, (len(x), 1)))."
        )
    require_same_num_rows(self, edges, "The values and the edges")
    _scalars(self, "The values of a histogram")
    checks = Checks()
    _check_edges(edges, checks)
    if weights is not None:
        weights = _layout.aligned_values(self, require_ragged(weights, "weights"), checks)
    xp, bounds = numpy_if_concrete(edges.offsets)
    bins = on_device(_offsets.accumulate(xp.maximum(xp.diff(bounds) - 1, 0)))
    return checks.guard(build(type(self), _fill_bins(self, edges, bins, weights), bins))
