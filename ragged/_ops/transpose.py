"""Transposing the rows, without padding them."""

import numpy as np

from .. import _kernels as kernels
from .._core import layout
from .._core.base import Ragged, build, offsets_of
from .._core.checks import Checks
from .._core.construct import from_row_ids
from .._core.fields import fields_of, record_like
from .._core.offsets import to_offsets
from .._core.operation import operation
from .._core.transfer import on_device
from .padded import width_and_longest


@operation
def by_position(self: Ragged, width: int | None = None) -> Ragged:
    """Transpose the rows, so that row `j` holds the `j`-th element of each row that has one.

    Reduce the result to get one value per position, as a reduction over axis 0 of a rectangular
    array would. Unlike padding, this needs no memory in proportion to `num_rows * width`. The rows
    must not be nested.

    Args:
        width: The static number of rows in the result. It defaults to the length of the longest
            row, and is required if the offsets are traced.

    Returns:
        A `Ragged` with `width` rows, and the same capacity, features and dtype. Each of its rows
        lists its elements in the order of the rows that they came from. An empty row adds nothing,
        and a position that no row reaches gives an empty row.

    Raises:
        ValueError: If a row is longer than `width`.

    Example:
        >>> r = Ragged.from_rows([[1, 2, 3], [], [5, 6]])
        >>> r.by_position().to_list()
        [[1, 5], [2, 6], [3]]
        >>> r.by_position(4).mean(fill=0).tolist()
        [3.0, 4.0, 3.0, 0.0]
    """
    (width, longest), checks = width_and_longest(offsets_of(self), width, "by_position"), Checks()
    checks.fail_if(
        longest > width,
        ValueError,
        "The longest row has {longest} elements, but by_position has the width {width}.\n"
        "Pass width={longest} or more, or drop the rest first with r[:, :{width}].",
        longest=longest,
        width=width,
    )
    ids = kernels.masked(layout.valid(self), layout.positions(self), width)
    out = from_row_ids(type(self), tuple(fields_of(self)), ids, width)
    offsets = out.offsets
    if kernels.is_traced(offsets) and not kernels.is_traced(self.offsets):
        # jit has closed over the rows. Counting on the host keeps the new offsets concrete too.
        too_short = np.bincount(np.diff(self.offsets), minlength=width)[:width].cumsum()
        offsets = on_device(to_offsets(len(self) - too_short))
    return checks.guard(build(type(self), record_like(self, fields_of(out)), offsets))
