"""Logsumexp, softmax and log_softmax.

All their derivatives are made from the softmax, called `shares` here. So under differentiation, one
kernel computes the result and the shares together.
"""

from typing import Any

from ..arrays import Offsets, PerRow, Slots, add_all, cast, masked, valid, wide_dtype
from ..cpu.loader import Handler, is_float
from ..cuda import loader as cuda
from ..kernel import OFFSETS, SLOTS, Kernel, Result
from ..portable import softmax as portable
from .bfloat16 import for_bfloat16, in_any_dtype
from .reduce import REDUCED, broadcast, is_reducible, readable_as, reduce

_ARGUMENTS, _PER_SLOT = dict(offsets=OFFSETS, x=SLOTS), Result("slots", padding=0, like="x")


def _centre_tangent(
    out: Slots,
    offsets: Offsets,
    shares: Slots,
    y: Slots,
    d_shares: Slots | None,
    dy: Slots | None,
    *,
    transposed: bool,
) -> Slots:
    terms = [] if dy is None else [_centre(offsets, shares, dy, transposed=transposed)]
    if d_shares is not None:
        y, d_shares = (masked(valid(offsets, len(y)), x) for x in (y, d_shares))
        sums = broadcast(offsets, -reduce(offsets, y if transposed else d_shares * y), len(y))
        terms.append(d_shares * sums if transposed else sums)
    return add_all(terms)


# Within each row, y - sum(shares * y). Its transpose is y - shares * sum(y).
_centre = Kernel(
    portable.centre,
    arguments=dict(offsets=OFFSETS, shares=SLOTS, y=SLOTS),
    results=[Result("slots", padding=0, like="y")],
    tuned=dict(
        cpu=Handler("ragged_centre", ["transposed"], y=is_float),
        cuda=cuda.Handler("ragged_cuda_centre", ["transposed"], y=cuda.is_float32),
    ),
    tangent=_centre_tangent,
    transpose=lambda cotangent, offsets, shares, y, transposed: dict(
        y=_centre(offsets, shares, cotangent, transposed=not transposed)
    ),
)


def _tangents(offsets: Offsets, shares: Slots, dx: Slots) -> tuple[PerRow, Slots, Slots]:
    """The tangents of the logsumexp, of the log_softmax and of the softmax."""
    mean = reduce(offsets, shares * masked(valid(offsets, len(dx)), dx))
    centred = _centre(offsets, shares, dx, transposed=False)
    return mean, centred, shares * centred


def logsumexp(offsets: Offsets, x: Slots, dtype: Any) -> PerRow:
    """`log(sum(exp(row)))` in the floating `dtype`. An empty row gives -inf."""
    inner = wide_dtype(dtype)
    return _logsumexp(offsets, readable_as(offsets, x, inner), dtype=inner.name).astype(dtype)


def _logsumexp_jvp(offsets: Offsets, x: Slots, dx: Slots, *, dtype: str) -> tuple[PerRow, PerRow]:
    out, shares = _logsumexp_and_shares(offsets, cast(offsets, x, dtype))
    return out, _tangents(offsets, shares, cast(offsets, dx, dtype))[0]


_logsumexp = Kernel(
    portable.logsumexp,
    arguments=_ARGUMENTS,
    results=[REDUCED],
    tuned=dict(
        cpu=Handler("ragged_logsumexp", x=is_reducible),
        cuda=cuda.Handler("ragged_cuda_logsumexp", x=cuda.is_float),
    ),
    jvp=_logsumexp_jvp,
)

_logsumexp_and_shares = Kernel(
    portable.logsumexp_and_shares,
    arguments=_ARGUMENTS,
    results=[Result("rows", like="x"), _PER_SLOT],
    tuned=dict(
        cpu=Handler("ragged_logsumexp_and_shares", x=is_float),
        cuda=cuda.Handler("ragged_cuda_logsumexp_and_shares", x=cuda.is_float32),
    ),
    tangent=lambda out, shares, offsets, x, dx: _tangents(offsets, shares, dx)[::2],
)


def softmax(offsets: Offsets, x: Slots, log: bool = False) -> Slots:
    """The softmax of each row, or its logarithm.

    A row of -inf gets weights of 0. In a row with +inf, those elements share all the weight.
    """
    return in_any_dtype(_softmax, _softmax_bfloat16, offsets, x, log=log)


def _softmax_jvp(offsets: Offsets, x: Slots, dx: Slots, *, log: bool) -> tuple[Slots, Slots]:
    if log:
        out, shares = _log_softmax_and_shares(offsets, x)
    else:
        out = shares = _softmax(offsets, x, log=False)
    return out, _tangents(offsets, shares, dx)[1 if log else 2]


_softmax = Kernel(
    portable.softmax,
    arguments=_ARGUMENTS,
    results=[_PER_SLOT],
    tuned=dict(
        cpu=Handler("ragged_softmax", ["log"], x=is_float),
        cuda=cuda.Handler("ragged_cuda_softmax", ["log"], x=cuda.is_float32),
    ),
    jvp=_softmax_jvp,
)
_softmax_bfloat16 = for_bfloat16(_softmax)

_log_softmax_and_shares = Kernel(
    portable.log_softmax_and_shares,
    arguments=_ARGUMENTS,
    results=[_PER_SLOT, _PER_SLOT],
    tuned=dict(
        cpu=Handler("ragged_log_softmax_and_shares", x=is_float),
        cuda=cuda.Handler("ragged_cuda_log_softmax_and_shares", x=cuda.is_float32),
    ),
    tangent=lambda out, shares, offsets, x, dx: _tangents(offsets, shares, dx)[1:],
)
