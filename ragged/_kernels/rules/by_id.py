"""Adding elements into the totals that their ids name, and its transpose, which reads them back.

An element whose id names no total is left out of the sums, and reads zero.
"""

from collections.abc import Callable

from jaxtyping import Array

from ..arrays import Offsets, Slots
from ..cpu.loader import Handler, is_float
from ..kernel import OFFSETS, SHARED_OTHER, SHARED_SLOTS, SLOTS, Kernel, Result
from ..portable import by_id as portable
from .gather_sum import gather_sum, group_by_index


def _sum_by_sorting(offsets: Offsets, ids: portable.Ids, x: Slots, *, size: int) -> Array:
    return gather_sum(*group_by_index(offsets, ids, size), x, None)


def _declare_sum(form: Callable[..., Array], symbol: str) -> Kernel:
    kernel = Kernel(
        form,
        arguments=dict(offsets=OFFSETS, ids=SLOTS, x=SLOTS),
        results=[
            Result("other", like="x", type=lambda _, ids, x, size: ((size, *x.shape[1:]), x.dtype))
        ],
        tuned=dict(cpu=Handler(symbol, x=is_float)),
        beside_cuda=_sum_by_sorting,
        tangent=lambda out, offsets, ids, x, _, dx, size: kernel(offsets, ids, dx, size=size),
        transpose=lambda ct, offsets, ids, x, size: dict(x=take_by_id(offsets, ids, ct)),
    )
    return kernel


sum_by_id = _declare_sum(portable.sum_by_id, "ragged_sum_by_id")
# The same sums, for the gradient of a gather. It is quicker where most totals get few terms,
# because it adds a total's terms one by one unless there are more than about 64.
add_by_id = _declare_sum(portable.add_by_id, "ragged_add_by_id")

take_by_id = Kernel(
    portable.take_by_id,
    arguments=dict(offsets=OFFSETS, ids=SHARED_SLOTS, totals=SHARED_OTHER),
    results=[
        Result(
            "slots",
            padding=0,
            like="totals",
            type=lambda _, ids, totals: ((*ids.shape, *totals.shape[1:]), totals.dtype),
        )
    ],
    tangent=lambda out, offsets, ids, totals, _, d_totals: take_by_id(offsets, ids, d_totals),
    transpose=lambda cotangent, offsets, ids, totals: dict(
        totals=sum_by_id(offsets, ids, cotangent, size=totals.shape[0])
    ),
)
