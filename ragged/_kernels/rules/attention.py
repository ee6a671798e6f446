"""Attention, and its derivatives of any order.

The tangent of attention is a sum over the pairs of a query and a key. The transpose and the
derivative of such a sum are again such sums. So every order takes memory that is only linear in the
elements. Each kernel beyond the first order is declared when it is first needed.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from ..arrays import Offsets, add_all, wide_dtype
from ..cpu.loader import Handler, is_float
from ..kernel import OFFSETS, SHARED_OTHER, SHARED_SLOTS, Kernel, Result, Unknown
from ..portable import attention as portable
from ..portable.attention import TANGENT, Terms
from ..portable.pair_tiles import Heads
from .gather_sum import HALVES

_BOTH_OFFSETS = dict(offsets=OFFSETS, key_offsets=OFFSETS)
_PER_QUERY, _PER_KEY = SHARED_SLOTS, SHARED_OTHER  # A kernel's slots are those of the queries.


def _on_cpu(symbol: str) -> dict[str, Handler]:
    def takes(dtype: Any) -> bool:
        return is_float(dtype) or dtype in HALVES

    return dict(cpu=Handler(symbol, ["left", "right", "scale"], q=takes))


def _result(like: str, of_keys: bool, shape: Callable[[Sequence[Any]], tuple[int, ...]]) -> Result:
    """A result in the wide dtype. `shape(arrays)` gets the arguments after both offsets."""
    return Result(
        "other" if of_keys else "slots",
        padding=None if of_keys else 0,
        like=like,
        type=lambda offsets, key_offsets, *xs, **_: (shape(xs), wide_dtype(xs[0].dtype)),
    )


def _or_zeros(xs: Sequence[Any], like: Sequence[Any]) -> list[Array]:
    """`xs` in the wide dtype. Each None becomes zeros, with the shape of its partner in `like`."""
    dtype = wide_dtype(like[0].dtype)
    pairs = zip(xs, like, strict=True)
    return [jnp.zeros_like(y, dtype) if x is None else x.astype(dtype) for x, y in pairs]


class _PairSums:
    """The kernel that adds up some `Terms`, with the kernels of its transpose and its derivative.

    Its arguments are both offsets, the fixed arrays (called `names`), and then the linear arrays.
    """

    def __init__(self, terms: Terms, name: str, names: Sequence[str], tuned: Any = None) -> None:
        def form(*arrays: Any, **params: Any) -> list[Array]:
            return portable.sum_pairs(terms, *arrays, **params)

        form.__name__ = name
        self._terms, self._fixed = terms, names
        self._linear = [f"d{len(names)}_{names[i]}" for i in terms.linear]
        sides = zip([*names, *self._linear], terms.all_of_keys(), strict=True)
        self.kernel = Kernel(
            form,
            arguments=_BOTH_OFFSETS | {x: _PER_KEY if key else _PER_QUERY for x, key in sides},
            results=[
                _result(names[i], terms.of_keys[i], lambda xs, i=i: xs[i].shape)
                for i in terms.results
            ],
            tuned=tuned,
            tangent=self._tangent,
            transpose=self._transpose,
        )

    @functools.cached_property
    def transposed(self) -> "_PairSums":
        other = _PairSums(self._terms.transposed(), f"{self.kernel.name}_transposed", self._fixed)
        other.transposed = self
        return other

    @functools.cached_property
    def _derivative(self) -> "_PairSums":
        names = [*self._fixed, *self._linear]
        return _PairSums(self._terms.derivative(), f"{self.kernel.name}_tangent", names)

    def _tangent(self, *given: Any, **params: Any) -> list[Array]:
        offsets, key_offsets, *arrays = given[len(self._terms.results) :]
        count, size = len(self._fixed), len(self._fixed) + len(self._linear)
        arrays, tangents = arrays[:size], arrays[size + 1 :]  # Skips the tangent of key_offsets.
        found = []
        for sums, fixed, part in [
            (self._derivative, arrays, slice(count)),
            (self, arrays[:count], slice(count, None)),
        ]:
            if any(x is not None for x in tangents[part]):
                linear = _or_zeros(tangents[part], arrays[part])
                found.append(sums.kernel(offsets, key_offsets, *fixed, *linear, **params))
        return [add_all(list(terms)) for terms in zip(*found, strict=True)]

    def _transpose(self, *operands: Any, **params: Any) -> dict[str, Array]:
        results = self._terms.results
        cotangents = operands[: len(results)]
        offsets, key_offsets, *arrays = operands[len(results) :]
        fixed, linear = arrays[: len(self._fixed)], arrays[len(self._fixed) :]
        cotangents = _or_zeros(cotangents, [fixed[i] for i in results])
        found = self.transposed.kernel(offsets, key_offsets, *fixed, *cotangents, **params)
        named = zip(self._linear, found, linear, strict=True)
        return {name: x for name, x, given in named if isinstance(given, Unknown)}


_FIXED = ["q", "k", "v", "out", "peak", "log_total"]
_forwards = _PairSums(TANGENT, "attention_tangent", _FIXED)
_backwards = _PairSums(
    TANGENT.transposed(), "attention_gradient", _FIXED, _on_cpu("ragged_attention_gradient")
)
_forwards.transposed, _backwards.transposed = _backwards, _forwards
_tangent, _gradient = _forwards.kernel, _backwards.kernel


def _attention_tangent(
    out: Heads,
    peak: Heads,
    log_total: Heads,
    offsets: Offsets,
    key_offsets: Offsets,
    q: Heads,
    k: Heads,
    v: Heads,
    _: None,
    *tangents: Heads | None,
    **params: Any,
) -> tuple[Array, None, Array]:
    """The weights depend only on `peak + log_total`, so `log_total` takes that sum's tangent."""
    fixed, linear = (q, k, v, out, peak, log_total), _or_zeros(tangents, (q, k, v))
    d_out, d_log_total = _tangent(offsets, key_offsets, *fixed, *linear, **params)
    return d_out, None, d_log_total


_attention = Kernel(
    portable.attention,
    arguments=_BOTH_OFFSETS | dict(q=_PER_QUERY, k=_PER_KEY, v=_PER_KEY),
    results=[
        _result("q", False, lambda xs: (*xs[0].shape[:2], xs[2].shape[2])),
        *[_result("q", False, lambda xs: (*xs[0].shape[:2], 1))] * 2,
    ],
    tuned=_on_cpu("ragged_attention"),
    tangent=_attention_tangent,
)


def attention(
    offsets: Offsets,
    key_offsets: Offsets,
    q: Heads,
    k: Heads,
    v: Heads,
    window: tuple[int, int],
    scale: float,
) -> Heads:
    """Attention within each row. `q`, `k` and `v` must have one dtype.

    A query sees `window[0]` keys before its own place and `window[1]` after it. Each of the two is
    from 0 to 2**31 - 1.
    """
    left, right = window
    out, _, _ = _attention(offsets, key_offsets, q, k, v, left=left, right=right, scale=scale)
    return out.astype(q.dtype)
