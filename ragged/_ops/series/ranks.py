"""The place of each element in the order of its row."""

from typing import get_args

import jax

from ... import _kernels as kernels
from ..._core import dtypes
from ..._core.base import Ragged, offsets_of, same_rows
from ..._core.fields import fields_of, map_fields
from ..._core.operation import operation
from ..._kernels import RankMethod

_rank = jax.jit(kernels.rank, static_argnums=(2, 3))


@operation
def rank(self: Ragged, method: RankMethod = "average", *, descending: bool = False) -> Ragged:
    """The rank of each element in its row, from 1, as `scipy.stats.rankdata` gives it.

    Ranks are floats, and have no gradient. A NaN takes no rank from the others, and gets NaN. An
    empty row stays empty. Each feature, and each field of a record, is ranked on its own.

    Args:
        method: Static. Equal elements get the `"average"`, the `"min"` or the `"max"` of their
            places. `"dense"` leaves no gap after them, and `"ordinal"` ranks them as they come.
        descending: Static. Gives the largest element the rank 1.

    >>> Ragged.from_rows([[30.0, 10.0, 30.0], [], [jnp.nan, 5.0]]).rank().to_list()
    [[2.5, 1.0, 2.5], [], [nan, 1.0]]
    """
    offsets = offsets_of(self)
    if not isinstance(method, str) or method not in get_args(RankMethod):
        raise ValueError(
            f"method must be one of {get_args(RankMethod)}, in lower case, but it is {method!r}.\n"
            "What pandas calls 'first' is method='ordinal'. To rank the largest first, pass "
            "descending=True."
        )
    for x in fields_of(self):
        dtypes.of_max(x.dtype)
    return same_rows(self, map_fields(lambda x: _rank(offsets, x, method, bool(descending)), self))
