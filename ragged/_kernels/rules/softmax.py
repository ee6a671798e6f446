"""Logsumexp and softmax. Their derivatives use two products that never store the softmax."""

from typing import Any

from ..arrays import Offsets, PerRow, Slots, add_all, cast, masked, valid, wide_dtype
from ..cpu.loader import Handler, is_float
from ..kernel import OFFSETS, PER_ROW, SLOTS, Kernel, Result
from ..portable import softmax as portable
from .reduce import REDUCED, broadcast, is_reducible, readable_as, reduce


def logsumexp(offsets: Offsets, x: Slots, dtype: Any) -> PerRow:
    """`log(sum(exp(row)))` in the floating `dtype`. An empty row gives -inf."""
    inner = wide_dtype(dtype)
    return _logsumexp(offsets, readable_as(offsets, x, inner), dtype=inner.name).astype(dtype)


def _logsumexp_tangent(out: PerRow, offsets: Offsets, x: Slots, dx: Slots, *, dtype: str) -> PerRow:
    return _softmax_dot(offsets, cast(offsets, x, dtype), cast(offsets, dx, dtype))


_logsumexp = Kernel(
    portable.logsumexp,
    arguments=dict(offsets=OFFSETS, x=SLOTS),
    results=[REDUCED],
    tuned=dict(cpu=Handler("ragged_logsumexp", x=is_reducible)),
    tangent=_logsumexp_tangent,
)


def softmax(offsets: Offsets, x: Slots, log: bool = False) -> Slots:
    """Zero in a row of -inf. In a row with +inf, those elements share the weight."""
    return _softmax(offsets, cast(offsets, x, wide_dtype(x.dtype)), log=log).astype(x.dtype)


def _log_softmax_tangent(offsets: Offsets, x: Slots, dx: Slots) -> Slots:
    mean = broadcast(offsets, _softmax_dot(offsets, x, dx), len(x))
    return masked(valid(offsets, len(x)), dx) - mean


def _softmax_tangent(out: Slots, offsets: Offsets, x: Slots, dx: Slots, *, log: bool) -> Slots:
    if log:
        return _log_softmax_tangent(offsets, x, dx)
    weighted = out * masked(valid(offsets, len(x)), dx)
    return weighted - out * broadcast(offsets, reduce(offsets, weighted), len(x))


_softmax = Kernel(
    portable.softmax,
    arguments=dict(offsets=OFFSETS, x=SLOTS),
    results=[Result("slots", padding=0, like="x")],
    tuned=dict(cpu=Handler("ragged_softmax", ["log"], x=is_float)),
    tangent=_softmax_tangent,
)


def _softmax_dot_tangent(
    out: PerRow, offsets: Offsets, x: Slots, y: Slots, dx: Slots | None, dy: Slots | None
) -> PerRow:
    terms = [] if dy is None else [dy]
    if dx is not None:
        terms.append(masked(valid(offsets, len(x)), y) * _log_softmax_tangent(offsets, x, dx))
    return _softmax_dot(offsets, x, add_all(terms))


# Each row's sum of softmax(x) * y.
_softmax_dot = Kernel(
    portable.softmax_dot,
    arguments=dict(offsets=OFFSETS, x=SLOTS, y=SLOTS),
    results=[Result("rows", like="y")],
    tuned=dict(cpu=Handler("ragged_softmax_dot", y=is_float)),
    tangent=_softmax_dot_tangent,
    transpose=lambda cotangent, offsets, x, y: dict(y=_scaled_softmax(offsets, x, cotangent)),
)


def _scaled_softmax_tangent(
    out: Slots, offsets: Offsets, x: Slots, scale: PerRow, dx: Slots | None, d_scale: PerRow | None
) -> Slots:
    terms = [] if d_scale is None else [_scaled_softmax(offsets, x, d_scale)]
    terms += [] if dx is None else [out * _log_softmax_tangent(offsets, x, dx)]
    return add_all(terms)


# softmax(x) times one number per row.
_scaled_softmax = Kernel(
    portable.scaled_softmax,
    arguments=dict(offsets=OFFSETS, x=SLOTS, scale=PER_ROW),
    results=[Result("slots", padding=0, like="scale", type=lambda _, x, scale: (x.shape, x.dtype))],
    tuned=dict(cpu=Handler("ragged_scaled_softmax", scale=is_float)),
    tangent=_scaled_softmax_tangent,
    transpose=lambda cotangent, offsets, x, scale: dict(scale=_softmax_dot(offsets, x, cotangent)),
)
