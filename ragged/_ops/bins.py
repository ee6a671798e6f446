"""Searching and counting, with each row's own edges."""

import functools
from collections.abc import Sequence
from typing import Any, Literal, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Int32, PyTree, Shaped

from .. import _kernels as kernels
from .._core import dtypes
from .._core.alignment import aligned_values
from .._core.arguments import as_array, as_numbers, as_size
from .._core.base import Ragged, build, is_ragged, offsets_of, require_ragged
from .._core.checks import Checks, numpy_if_concrete
from .._core.compare import Split, compare, split_on_host
from .._core.convert import can_lose, convert
from .._core.fields import num_slots, plain_values, values_of
from .._core.layout import repeat_per_row
from .._core.offsets import one_shorter
from .._core.operation import operation
from .._core.per_row import for_each_row
from .._kernels import AnyArray, Offsets, Slots, SlotTree, look_up
from .select import require_same_num_rows

_Side = Literal["left", "right"]


def _less(a: Any, b: Any) -> Any:
    """`a < b`, in the order that puts NaN last."""
    return (a < b) | ((a == a) & (b != b))


def _before(a: Any, b: Any) -> Any:
    """`_less`, without rounding either side if the dtypes differ."""
    alike = not isinstance(a, Split) and not isinstance(b, Split) and a.dtype == b.dtype
    return _less(a, b) if alike else compare(_less, a, b)


def _real_scalars(r: Ragged, name: str) -> Shaped[Array, " capacity"]:
    x = plain_values(r, name)
    dtypes.of_max(x.dtype)  # Refuses a dtype that has no order.
    if x.ndim != 1:
        raise ValueError(
            f"{name} must have no feature axes, but the shape is {r.shape}.\n"
            "Take one feature with r[..., k]."
        )
    return x


def check_edges(edges: Ragged, checks: Checks, name: str = "edges") -> None:
    """Fails unless each row is in ascending order, with any NaN last."""
    xp, bounds, x = numpy_if_concrete(edges.offsets, _real_scalars(edges, name))
    slots = xp.arange(len(x), dtype="int32")
    # Rows count from 1 here, to tell them from the padding.
    rows = repeat_per_row(bounds, xp.arange(1, len(bounds), dtype="int32"), len(x))
    checks.fail_if(
        (rows[1:] == rows[:-1]) & (rows[1:] > 0) & _before(x[1:], x[:-1]),
        ValueError,
        "{name} must never fall, but they do at position {position} of row {row}.\n"
        "Sort each row, with any NaN last.",
        name=name,
        position=slots[1:] - bounds[rows[1:] - 1],
        row=rows[1:] - 1,
    )


def _comparable(edges: Array, x: Any) -> tuple[Array, Any]:
    """Converts both to one dtype, unless that would round integers. `_before` handles that case.

    The dtype serves only for comparing, so it is found even if the user has strict promotion on.
    """
    edges, x = lax.optimization_barrier(lax.stop_gradient((edges, x)))
    if isinstance(x, Split):
        return edges, x
    kinds = [kernels.wide_dtype(dtypes.of_max(a.dtype)) for a in (edges, x)]
    with jax.numpy_dtype_promotion("standard"):
        dtype = jnp.result_type(*kinds)
    integers = all(jnp.issubdtype(d, jnp.integer) for d in kinds)
    if integers and not (dtype.kind in "iu" and all(np.can_cast(d, dtype) for d in kinds)):
        raise TypeError(
            f"The edges are {edges.dtype} and the values are {x.dtype}, and no integer dtype "
            "holds both.\nConvert one of them with .astype."
        )
    if any(can_lose(d, dtype, True) for d in kinds):
        return edges, x
    return edges.astype(dtype), x.astype(dtype)


def _bisect(
    edges: Array,
    starts: Int32[Array, " n"],
    lengths: Int32[Array, " n"],
    x: Array | Split,
    right: bool,
) -> Int32[Array, "n ..."]:
    """How many of `edges[starts[i]:][:lengths[i]]` come before `x[i]`, or with `right` equal it.

    This binary search sets one bit of the count per step, from the highest bit down.
    """
    longest, shape = jnp.max(lengths, initial=1), jax.tree.leaves(x)[0].shape
    starts, lengths = (kernels.expand(a, len(shape)) for a in (starts, lengths))

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        count, bit = state
        edge = look_up(edges, starts + count + bit - 1)
        passes = ~_before(x, edge) if right else _before(edge, x)
        return jnp.where(passes & (count + bit <= lengths), count + bit, count), bit >> 1

    # In shard_map, a loop's state must vary over the same mesh axes before and after each step.
    # A first step outside the loop makes it vary as all the inputs do.
    state = step((jnp.zeros(shape, jnp.int32), 1 << (31 - lax.clz(longest))))
    # A GPU would wait for the host to test a while_loop's condition, so it takes a fixed number of
    # steps. The extra ones are harmless: once the bit is 0, a step changes nothing.
    most = max(0, len(edges).bit_length() - 1)
    return kernels.by_platform(
        cpu=lambda: lax.while_loop(lambda state: state[1] > 0, step, state)[0],
        accelerator=lambda: lax.fori_loop(0, most, lambda _, x: step(x), state, unroll=True)[0],
    )


def row_of_each_query(
    bounds: Offsets, x: Array | Split, offsets: Offsets | None
) -> list[Int32[Array, " n"]]:
    """For each entry of `x`, the start and the length of the row of `bounds` that it searches.

    `x` has one entry per slot of `offsets`. If `offsets` is None, it has one per row.
    """
    runs = [bounds[:-1], jnp.diff(bounds)]
    return runs if offsets is None else [kernels.broadcast(offsets, a, num_slots(x)) for a in runs]


@functools.partial(jax.jit, static_argnums=3)
def search(
    edges: Ragged, x: Array | Split, offsets: Offsets | None, right: bool
) -> Int32[Array, "..."]:
    """`searchsorted` with no checks. `x` has an entry per slot of `offsets`, or else per row."""
    starts, lengths = row_of_each_query(lax.optimization_barrier(edges.offsets), x, offsets)
    values, x = _comparable(values_of(edges), x)
    return _bisect(values, starts, lengths, x, right)


def as_queries(x: Any, dtype: Any) -> AnyArray | Split:
    """The values to search for, among edges of this `dtype`.

    A Python number takes that dtype, as in `jnp.searchsorted`, unless that would round an integer.
    """
    if dtype.kind in "iu":
        fits = type(x) is int and np.iinfo(dtype).min <= x <= np.iinfo(dtype).max
    else:
        fits = type(x) in (int, float) and jnp.issubdtype(dtype, jnp.floating)
        fits = fits and (type(x) is float or abs(x) <= 2 ** jnp.finfo(dtype).nmant)
    if fits:
        return convert(np.asarray(x), dtype, "x", "Convert the edges to a wider dtype.")
    x = x if type(x) is int else as_numbers(x, "x")
    return split_on_host(x, dtype) or as_array(x, "x")


def queries_per_row(x: AnyArray | Split, rows: int) -> AnyArray | Split:
    """`x`, which must have one entry per row. A scalar is repeated."""
    if (shape := jax.tree.leaves(x)[0].shape)[:1] not in ((), (rows,)):
        raise ValueError(
            f"x must have one value per row, so a first axis of {rows}, but its shape is {shape}."
            "\nFor another number of values in each row, pass a Ragged."
        )
    return x if shape else jax.tree.map(lambda part: for_each_row(part, (rows,), "x"), x)


@overload
def searchsorted(self: Ragged, x: Ragged, side: _Side = "left") -> Ragged: ...
@overload
def searchsorted(self: Ragged, x: ArrayLike | Sequence[Any], side: _Side = "left") -> Array: ...
@operation
def searchsorted(self: Ragged, x: Any, side: _Side = "left") -> Array | Ragged:
    """The position at which to insert `x` into each sorted row, as in `np.searchsorted`.

    The rows must be in ascending order, with any NaN last, and have no feature axes. Integers and
    floats are compared exactly.

    The rows must not be nested.

    Args:
        x: The values to look for. Pass a `Ragged` with the same number of rows and any lengths, an
            array of shape `[num_rows, ...]`, or one scalar for all rows. NaN goes after every
            number.
        side: If the row holds elements equal to a value, `"left"` gives the position of the first
            of them, and `"right"` the position after the last. It is static.

    Returns:
        Positions in int32: a `Ragged` with the rows of `x`, an array with the shape of `x`, or for
        a scalar an array of shape `[num_rows]`. A search in an empty row gives 0.

    Raises:
        ValueError: If a row is not in ascending order.

    Example:
        >>> edges = Ragged.from_rows([[0.0, 1.0, 2.0], [], [5.0]])
        >>> edges.searchsorted(1.0, side="right").tolist()
        [2, 0, 0]
        >>> edges.searchsorted(Ragged.from_rows([[1.0, 1.5], [3.0], [9.0]])).to_list()
        [[1, 2], [0], [1]]
    """
    rows, checks = len(self), Checks()
    if not isinstance(side, str) or side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', but it is {side!r}.")
    check_edges(self, checks)
    if is_ragged(x):
        require_same_num_rows(self, x, "The edges and the values")
        found = search(self, plain_values(x, "searchsorted"), x.offsets, side == "right")
        return checks.guard_rows(x, found)
    x = queries_per_row(as_queries(x, self.dtype), rows)
    return checks.guard(search(self, x, None, side == "right"))


def _find_bins(
    x: Ragged, edges: Ragged, bins: Offsets
) -> tuple[Int32[Array, " capacity"], Bool[Array, " capacity"]]:
    """The slot of each element's bin, and whether it has one."""
    starts, first_bins, lengths = (
        kernels.broadcast(x.offsets, a, x.capacity)
        for a in (lax.optimization_barrier(edges.offsets)[:-1], bins[:-1], jnp.diff(bins))
    )
    limits, values = _comparable(values_of(edges), values_of(x))
    # The search leaves out the last edge, which closes the last bin.
    count = _bisect(limits, starts, lengths, values, right=True)
    return first_bins + count - 1, (count > 0) & ~_before(look_up(limits, starts + lengths), values)


@jax.jit
def _fill_bins(x: Ragged, edges: Ragged, bins: Offsets, weights: SlotTree | None) -> PyTree[Array]:
    bins, offsets = lax.optimization_barrier((bins, x.offsets))
    slots, inside = _find_bins(x, edges, bins)
    targets = jnp.where(inside, slots, edges.capacity)
    if weights is None:
        return kernels.out_of_range_ok(
            lambda: jnp.zeros(edges.capacity, int).at[targets].add(1, mode="drop")
        )

    as_size(kernels.num_partial_sums(x.capacity, edges.capacity), "The number of partial sums")

    def total(w: Slots) -> Array:
        dtype = dtypes.of_sum(w.dtype)
        w = kernels.cast(offsets, w, kernels.wide_dtype(dtype))
        return kernels.sum_by_id(offsets, targets, w, size=edges.capacity).astype(dtype)

    return jax.tree.map(total, weights)


@operation
def histogram(self: Ragged, edges: Ragged, weights: Ragged | None = None) -> Ragged:
    """Count the elements of each row in that row's own bins, as in `np.histogram`.

    A bin includes its lower edge, and the last bin of a row includes its upper edge too. NaN and
    elements outside the edges are not counted. The elements must have no feature axes.

    The rows must not be nested.

    Args:
        edges: The edges of the bins, as a `Ragged` with the same number of rows, each in ascending
            order. A row of `n` edges makes `n - 1` bins, so fewer than two edges make none.
        weights: A `Ragged` with the same rows as this one. Each bin then holds the sum of its
            elements' weights, in place of their count. It may have features, or be a record.

    Returns:
        A `Ragged` with one element per bin, and the capacity of `edges`. It holds integer counts,
        or sums with the features of `weights` in the dtype that `jnp.sum` gives. An empty row gives
        0 in each of its bins.

    Raises:
        ValueError: If a row of `edges` is not in ascending order.

    Example:
        >>> x = Ragged.from_rows([[0.5, 1.0, 2.0, 7.0], []])
        >>> edges = Ragged.from_rows([[0.0, 1.0, 2.0], [0.0, 9.0]])
        >>> x.histogram(edges).to_list()
        [[1, 2], [0]]
        >>> x.histogram(edges, weights=x).to_list()
        [[0.5, 3.0], [0.0]]
    """
    offsets_of(self)
    if not is_ragged(edges):
        # For edges on the host, recommend NumPy: jnp would silently round them to 32 bits.
        advice = (
            "To share one vector of edges, pass Ragged.from_padded(jnp.tile(jnp.asarray(edges), "
            "(len(x), 1)))."
            if kernels.is_traced(*jax.tree.leaves(edges))
            else "To share one vector of edges, pass Ragged.from_padded(np.tile(edges, "
            "(len(x), 1)))."
        )
        raise TypeError(
            f"edges must be a Ragged with the edges of each row, but it has type "
            f"{type(edges).__name__}.\n{advice}"
        )
    require_same_num_rows(self, edges, "The values and the edges")
    _real_scalars(self, "The values of a histogram")
    checks = Checks()
    check_edges(edges, checks)
    if weights is not None:
        weights = aligned_values(self, require_ragged(weights, "weights"), checks)
    bins = one_shorter(edges.offsets)
    return checks.guard(build(type(self), _fill_bins(self, edges, bins, weights), bins))
