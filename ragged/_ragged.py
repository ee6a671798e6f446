"""The type: its fields, and a table of its methods."""

import operator
from typing import TYPE_CHECKING, Any

from jaxtyping import Array, Int32, PyTree, Shaped

from ._buckets import map_rows as _whole_rows
from ._buckets import view as _buckets
from ._core import construct as _construct
from ._core import layout as _layout
from ._core import repr as _repr
from ._core import stack as _stack
from ._core.base import AbstractRagged
from ._io import arrow as _arrow
from ._io import awkward as _awkward
from ._io import csr as _csr
from ._io import export as _export
from ._io import lists as _rows
from ._ops import associative as _associative
from ._ops import bins as _bins
from ._ops import concat as _restructure
from ._ops import differences as _differences
from ._ops import elementwise as _elementwise
from ._ops import index as _index
from ._ops import map as _map
from ._ops import padded as _padded
from ._ops import pairs as _pairs
from ._ops import quantile as _quantile
from ._ops import reduce as _reduce
from ._ops import sample as _sample
from ._ops import scan as _scan
from ._ops import select as _select
from ._ops import sort as _sort
from ._ops.elementwise import binary, unary

if TYPE_CHECKING:  # Type checkers lose the return type of `property(f)`, but not of this.
    from functools import cached_property as _property
else:
    _property = property


class Ragged(AbstractRagged):
    """Rows of unequal length: row `i` is `values[offsets[i]:offsets[i + 1]]`.

    The slots after `offsets[-1]` are padding, on which no result or gradient depends. Both
    fields are leaves, so new lengths never recompile. This constructor checks shapes, dtypes
    and concrete offsets. The `from_*` constructors check traced offsets too.

    >>> r = Ragged(jnp.array([1.0, 2.0, 3.0, jnp.nan]), [0, 2, 2, 3])
    >>> r
    Ragged([[1., 2.], [], [3.]], dtype=float32, capacity=4)
    >>> r.sum()
    Array([3., 0., 3.], dtype=float32)
    """

    __module__ = "ragged"  # Pickles name the class by this, so it must be the public path.

    values: PyTree[Shaped[Array, "capacity ..."]]
    offsets: Int32[Array, " rows+1"]

    def __init__(self, values: Any, offsets: Any) -> None:
        self.values, self.offsets = _construct.checked_fields(values, offsets)

    # Sizes and indices
    num_rows = _property(_layout.num_rows)
    capacity = _property(_layout.capacity)
    total = _property(_layout.total)
    lengths = _property(_layout.lengths)
    dtype = _property(_layout.dtype)
    ndim = _property(_layout.ndim)
    shape = _property(_layout.shape)
    batch_shape = _property(_layout.batch_shape)
    row_ids = _property(_layout.row_ids)
    positions = _property(_layout.positions)
    valid = _property(_layout.valid)
    __len__ = _layout.length
    __repr__ = _repr.describe

    # Make and leave
    from_lengths = classmethod(_construct.from_lengths)
    from_offsets = classmethod(_construct.from_offsets)
    from_row_ids = classmethod(_construct.from_row_ids)
    from_rows = classmethod(_rows.from_rows)
    from_padded = classmethod(_padded.from_padded)
    tabulate = classmethod(_map.tabulate)
    axes = classmethod(_stack.axes)
    with_values = _construct.with_values
    with_capacity = _construct.with_capacity
    astype = _construct.astype
    to_padded = _padded.to_padded
    to_list = _rows.to_list
    flatten = _rows.flatten
    __iter__ = _rows.iterate

    # Other libraries
    from_arrow = classmethod(_arrow.from_arrow)
    from_awkward = classmethod(_awkward.from_awkward)
    from_csr = classmethod(_csr.from_csr)
    to_arrow = _arrow.to_arrow
    to_awkward = _awkward.to_awkward
    to_csr = _csr.to_csr

    # Reduce and scan
    sum = _reduce.sum
    prod = _reduce.prod
    any = _reduce.any
    all = _reduce.all
    max = _reduce.max
    min = _reduce.min
    argmax = _reduce.argmax
    argmin = _reduce.argmin
    mean = _reduce.mean
    var = _reduce.var
    std = _reduce.std
    logsumexp = _reduce.logsumexp
    softmax = _scan.softmax
    log_softmax = _scan.log_softmax
    cumsum = _scan.cumsum
    cumprod = _scan.cumprod
    cummax = _scan.cummax
    cummin = _scan.cummin
    cumlogsumexp = _scan.cumlogsumexp
    reduce = _associative.reduce
    associative_scan = _associative.associative_scan
    diff = _differences.diff
    unwrap = _differences.unwrap

    # Whole rows
    bucketed = _buckets.bucketed
    map_rows = _whole_rows.map_rows
    transform_rows = _whole_rows.transform_rows
    scan_rows = _whole_rows.scan_rows

    # Restructure
    pick = _restructure.pick
    __getitem__ = _index.getitem
    take_rows = _select.take_rows
    filter = _select.filter
    first = _select.first
    last = _select.last
    flip = _select.flip
    combinations = _pairs.combinations
    searchsorted = _bins.searchsorted
    histogram = _bins.histogram
    categorical = _sample.categorical

    # Order
    sort = _sort.sort
    argsort = _sort.argsort
    top_k = _sort.top_k
    unique = _sort.unique
    median = _quantile.median
    quantile = _quantile.quantile

    # Elementwise
    map = _map.map
    broadcast = _map.broadcast
    __matmul__ = _elementwise.matmul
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
    __bool__ = _elementwise.refuse_bool
    __array__ = _elementwise.refuse_array
    __array_ufunc__ = None  # Makes `numpy_array * r` call __rmul__.
    __hash__ = None


_export.register(Ragged)
