"""Each row times its own matrix, and each row's sum of outer products.

Each is linear in both of its arrays, and the two are one another's transposes.
"""

from typing import Any

from jaxtyping import Array

from ..arrays import Offsets, bilinear_tangent
from ..cpu.loader import Handler, is_float
from ..kernel import OFFSETS, SHARED_PER_ROW, SHARED_SLOTS, Kernel, Result, Unknown
from ..portable import matmul as portable


def _matmul_transpose(
    cotangent: Array, offsets: Offsets, x: Any, matrices: Any, *, transposed: bool
) -> dict[str, Array]:
    if isinstance(x, Unknown):
        return dict(x=matmul(offsets, cotangent, matrices, transposed=not transposed))
    return dict(matrices=outer_sum(offsets, *((cotangent, x) if transposed else (x, cotangent))))


def _outer_sum_transpose(cotangent: Array, offsets: Offsets, a: Any, b: Any) -> dict[str, Array]:
    if isinstance(a, Unknown):
        return dict(a=matmul(offsets, b, cotangent, transposed=True))
    return dict(b=matmul(offsets, a, cotangent, transposed=False))


# From [capacity, d] and [rows, d, f], or [rows, f, d] if `transposed`, to [capacity, f].
matmul = Kernel(
    portable.matmul,
    arguments=dict(offsets=OFFSETS, x=SHARED_SLOTS, matrices=SHARED_PER_ROW),
    results=[
        Result(
            "slots",
            padding=0,
            type=lambda offsets, x, matrices, transposed: (
                (x.shape[0], matrices.shape[1 if transposed else 2]),
                x.dtype,
            ),
        )
    ],
    tuned=dict(cpu=Handler("ragged_matmul", ["transposed"], x=is_float)),
    tangent=lambda out, offsets, *arrays, transposed: bilinear_tangent(
        lambda x, matrices: matmul(offsets, x, matrices, transposed=transposed), *arrays
    ),
    transpose=_matmul_transpose,
)

# From [capacity, d] and [capacity, f] to [rows, d, f].
outer_sum = Kernel(
    portable.outer_sum,
    arguments=dict(offsets=OFFSETS, a=SHARED_SLOTS, b=SHARED_SLOTS),
    results=[
        Result(
            "rows",
            type=lambda offsets, a, b: ((offsets.shape[0] - 1, a.shape[1], b.shape[1]), a.dtype),
        )
    ],
    tuned=dict(cpu=Handler("ragged_outer_sum", a=is_float)),
    tangent=lambda out, offsets, *arrays: bilinear_tangent(
        lambda a, b: outer_sum(offsets, a, b), *arrays
    ),
    transpose=_outer_sum_transpose,
)
