"""The class `Ragged`. Its methods are written in their topics' files, and only listed here."""

import operator
from typing import TYPE_CHECKING, Any

from jaxtyping import Array, Int32, PyTree, Shaped

from ._buckets import map_rows as whole_rows
from ._buckets import view
from ._core import construct, layout, records, refusals, stack
from ._core.base import AbstractRagged
from ._core.repr import describe
from ._io import arrow, awkward, csr, export, lists
from ._ops import (
    associative,
    bins,
    index,
    matmul,
    padded,
    pairs,
    sample,
    scan,
    select,
    transpose,
)
from ._ops import flatten as flattening
from ._ops import from_padded as unpadding
from ._ops import map as mapping
from ._ops import pick as picking
from ._ops import quantile as quantiles
from ._ops import reduce as reductions
from ._ops import sort as sorting
from ._ops.elementwise import numpy_functions, operators
from ._ops.elementwise.operators import binary, unary
from ._ops.series import differences, discounted, lags, ranks, windows

if TYPE_CHECKING:  # Type checkers lose the return type of `property(f)`, but not of this.
    from functools import cached_property as _property
else:
    _property = property


class Ragged(AbstractRagged):
    """An array whose rows have unequal lengths. It is a pytree, so JAX can transform it.

    The elements of all rows lie end to end in `values`, and row `i` is
    `values[offsets[i]:offsets[i + 1]]`. Each place in `values` is a *slot*, and their number is
    the *capacity*. The slots after `offsets[-1]` are *padding*, on which no result or gradient
    depends. `offsets` is an array like any other, so new lengths cause no recompilation while the
    capacity and the number of rows stay the same.

    You will usually make one with `Ragged.from_rows` or `Ragged.from_lengths`. This constructor
    checks shapes, dtypes and concrete offsets. `Ragged.from_offsets` checks traced offsets too.

    Args:
        values: An array `[capacity, *features]`, or a *record*: a dict, tuple, NamedTuple or
            Module of such arrays. For rows of rows, it is or holds another `Ragged`.
        offsets: `num_rows + 1` integers that start at 0, never fall, and end at `capacity` or
            below. Two equal neighbours make an empty row. If `offsets` has leading axes, `values`
            must have them too, and the result is a stack, as from `ragged.stack`.

    Raises:
        ValueError: If the shapes do not agree, or concrete offsets break these rules.

    Example:
        >>> r = Ragged(jnp.array([1.0, 2.0, 3.0, jnp.nan]), [0, 2, 2, 3])
        >>> r
        Ragged([[1., 2.], [], [3.]], dtype=float32, capacity=4)
        >>> r.sum()
        Array([3., 0., 3.], dtype=float32)
    """

    __module__ = "ragged"  # Pickles name the class by this, so it must be the public path.

    values: PyTree[Shaped[Array, "..."]]
    """The elements of all rows end to end, followed by padding that may hold anything.

    It is an array `[capacity, *features]`, or a record of such arrays. For rows of rows, it is or
    holds another `Ragged`. To leave the padding out, use `flatten()`.
    """
    offsets: Int32[Array, "*batch boundaries"]
    """Where each row starts in `values`, and then where the last one ends: `int32[num_rows + 1]`.

    An empty row starts where the next one does.
    """

    def __init__(self, values: Any, offsets: Any) -> None:
        self.values, self.offsets = construct.checked_fields(type(self), values, offsets)

    # Sizes and indices
    num_rows = _property(layout.num_rows)
    capacity = _property(layout.capacity)
    total = _property(layout.total)
    lengths = _property(layout.lengths)
    dtype = _property(layout.dtype)
    ndim = _property(layout.ndim)
    shape = _property(layout.shape)
    batch_shape = _property(layout.batch_shape)
    row_ids = _property(layout.row_ids)
    positions = _property(layout.positions)
    valid = _property(layout.valid)
    __len__ = layout.length
    __repr__ = describe

    # Creating and converting
    from_lengths = classmethod(construct.from_lengths)
    from_offsets = classmethod(construct.from_offsets)
    from_row_ids = classmethod(construct.from_row_ids)
    from_rows = classmethod(lists.from_rows)
    from_padded = classmethod(unpadding.from_padded)
    tabulate = classmethod(mapping.tabulate)
    axes = classmethod(stack.axes)
    with_values = construct.with_values
    with_capacity = construct.with_capacity
    astype = construct.astype
    to_padded = padded.to_padded
    filled = padded.filled
    to_list = lists.to_list
    flatten = flattening.flatten
    __iter__ = lists.iterate

    # Records
    fields = _property(records.fields)
    with_fields = records.with_fields
    split_fields = records.split_fields
    __contains__ = records.contains

    # Other libraries
    from_arrow = classmethod(arrow.from_arrow)
    from_awkward = classmethod(awkward.from_awkward)
    from_csr = classmethod(csr.from_csr)
    to_arrow = arrow.to_arrow
    to_awkward = awkward.to_awkward
    to_csr = csr.to_csr
    __arrow_c_array__ = arrow.arrow_c_array

    # Reduce and scan
    count = reductions.count
    sum = reductions.sum
    prod = reductions.prod
    any = reductions.any
    all = reductions.all
    max = reductions.max
    min = reductions.min
    argmax = reductions.argmax
    argmin = reductions.argmin
    mean = reductions.mean
    var = reductions.var
    std = reductions.std
    logsumexp = reductions.logsumexp
    softmax = scan.softmax
    log_softmax = scan.log_softmax
    cumsum = scan.cumsum
    cumprod = scan.cumprod
    cummax = scan.cummax
    cummin = scan.cummin
    cumlogsumexp = scan.cumlogsumexp
    reduce = associative.reduce
    associative_scan = associative.associative_scan

    # Series
    shift = lags.shift
    fill_forward = lags.fill_forward
    rolling = windows.rolling
    discounted_cumsum = discounted.discounted_cumsum
    diff = differences.diff
    unwrap = differences.unwrap

    # Whole rows
    bucketed = view.bucketed
    map_rows = whole_rows.map_rows
    transform_rows = whole_rows.transform_rows
    scan_rows = whole_rows.scan_rows

    # Restructure
    pick = picking.pick
    __getitem__ = index.getitem
    take_rows = select.take_rows
    filter = select.filter
    first = picking.first
    last = picking.last
    flip = select.flip
    by_position = transpose.by_position
    combinations = pairs.combinations
    searchsorted = bins.searchsorted
    histogram = bins.histogram
    categorical = sample.categorical

    # Order
    sort = sorting.sort
    argsort = sorting.argsort
    rank = ranks.rank
    top_k = sorting.top_k
    unique = sorting.unique
    median = quantiles.median
    quantile = quantiles.quantile

    # Elementwise
    map = mapping.map
    broadcast = mapping.broadcast
    clip = operators.clip
    __matmul__ = matmul.matmul
    __add__ = binary(operator.add)
    __radd__ = binary(operator.add, reflected=True)
    __sub__ = binary(operator.sub)
    __rsub__ = binary(operator.sub, reflected=True)
    __mul__ = binary(operator.mul)
    __rmul__ = binary(operator.mul, reflected=True)
    __truediv__ = binary(operator.truediv)
    __rtruediv__ = binary(operator.truediv, reflected=True)
    __floordiv__ = binary(operator.floordiv)
    __rfloordiv__ = binary(operator.floordiv, reflected=True)
    __mod__ = binary(operator.mod)
    __rmod__ = binary(operator.mod, reflected=True)
    __pow__ = binary(operator.pow)
    __rpow__ = binary(operator.pow, reflected=True)
    __and__ = binary(operator.and_)
    __rand__ = binary(operator.and_, reflected=True)
    __or__ = binary(operator.or_)
    __ror__ = binary(operator.or_, reflected=True)
    __xor__ = binary(operator.xor)
    __rxor__ = binary(operator.xor, reflected=True)
    __lshift__ = binary(operator.lshift)
    __rlshift__ = binary(operator.lshift, reflected=True)
    __rshift__ = binary(operator.rshift)
    __rrshift__ = binary(operator.rshift, reflected=True)
    __lt__ = binary(operator.lt)
    __le__ = binary(operator.le)
    __gt__ = binary(operator.gt)
    __ge__ = binary(operator.ge)
    __eq__ = binary(operator.eq)  # type: ignore[assignment]
    __ne__ = binary(operator.ne)  # type: ignore[assignment]
    __neg__ = unary(operator.neg)
    __pos__ = unary(operator.pos)
    __abs__ = unary(operator.abs)
    __invert__ = unary(operator.invert)
    __array_ufunc__ = numpy_functions.UfuncHook()
    __array_function__ = numpy_functions.array_function

    # What an array allows, and a Ragged refuses
    __bool__ = refusals.refuse_bool
    __array__ = refusals.refuse_array
    __hash__ = None
    if not TYPE_CHECKING:  # A type checker would conclude that such calls succeed.
        __setitem__ = refusals.refuse_assignment
        __getattr__ = refusals.refuse_attribute


export.register(Ragged)
