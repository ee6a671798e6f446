"""Moving elements, in two steps: list the sources, and then copy each field from them.

The source of a slot of the result is the slot of the input that it copies.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int32

from ..arrays import Offsets, Operand, Slots, masked, through_key_data, valid, wide_dtype
from ..cpu.loader import Handler, is_whole_bytes
from ..kernel import OFFSETS, PER_ROW, SHARED_OTHER, SLOTS, Argument, Kernel, Result, Unknown
from ..members import can_join, sum_joined
from ..portable import sources as portable
from ..portable.sources import Source, Sources
from ..wrapped import out_of_range_ok
from .by_id import add_by_id
from .reduce import broadcast

# Gives the slots that `keep` flags, in order and padded with zeros, and the offsets of the result.
kept_slots = Kernel(
    portable.kept_slots,
    arguments=dict(offsets=OFFSETS, keep=SLOTS),
    results=[
        Result("slots", padding=0, type=lambda offsets, keep: (keep.shape, jnp.int32)),
        Result("other", type=lambda offsets, keep: (offsets.shape, jnp.int32)),
    ],
    tuned=dict(cpu=Handler("ragged_kept_slots")),
)

# For combinations of n elements, gives n lists of sources. `offsets` are those of the result, and
# `bounds` those of the input.
combination_slots = Kernel(
    portable.combination_slots,
    arguments=dict(offsets=OFFSETS, bounds=Argument("offsets")),
    results=[Result("slots", axis=1, padding=0, type=lambda *_, size: (size, jnp.int32))],
    tuned=dict(cpu=Handler("ragged_combination_slots")),
)


@functools.partial(jax.jit, static_argnums=(2, 3))
def run_sources(
    offsets: Offsets, starts: Int32[Array, " rows"], capacity: int, step: int = 1
) -> Int32[Array, " capacity"]:
    """The source of each slot, if row `i` copies slots `starts[i]`, `starts[i] + step`, ..."""
    # Both terms may wrap in int32, but their sum does not.
    shifts = broadcast(offsets, starts - step * offsets[:-1], capacity)
    return shifts + step * jnp.arange(capacity, dtype=jnp.int32)


def copy_slots(
    offsets: Offsets,
    x: Source,
    sources: Int32[Operand, "*lists capacity"],
    which: int = 0,
    repeats: bool = False,
) -> Slots:
    """`x[sources]`, or `x[sources[which]]` if there are several lists of sources.

    Pass `repeats` if one source may come many times. Its gradient is then a long sum, which takes
    some more work to keep accurate.
    """
    lists = jnp.atleast_2d(sources)
    return through_key_data(
        lambda x: _copy_slots(offsets, lists, x, which=which, repeats=repeats), x
    )


def look_up(x: Source, indices: Int32[Array, "..."], repeats: bool = False) -> Array:
    """`x[indices]`, like `take`, but through a kernel.

    On an explicit mesh, `take` refuses an `x` that the members share if the indices are sharded.
    """
    out = copy_slots(jnp.array([0, indices.size], jnp.int32), x, indices.ravel(), repeats=repeats)
    return out.reshape(indices.shape + x.shape[1:])


def _copy_tangent(
    out: Slots, offsets: Offsets, sources: Sources, x: Source, _: None, dx: Source, **params: Any
) -> Slots:
    return copy_slots(offsets, dx, sources, **params)


def _copy_transpose(
    cotangent: Slots, offsets: Offsets, sources: Sources, x: Unknown, *, which: int, repeats: bool
) -> dict[str, Source]:
    terms = cotangent.astype(wide_dtype(cotangent.dtype))
    if repeats:
        sums = add_by_id(offsets, sources[which], terms, size=x.shape[0])
    else:
        targets = jnp.where(valid(offsets, len(terms)), sources[which], x.shape[0])
        sums = out_of_range_ok(
            lambda: jnp.zeros(x.shape, terms.dtype).at[targets].add(terms, mode="drop")
        )
    return dict(x=sums.astype(cotangent.dtype))


def _copy_batch_transpose(
    by_member: Callable[[], dict[str, Array]],
    cotangent: Any,
    offsets: Any,
    sources: Any,
    x: Any,
    *,
    which: int,
    repeats: bool,
) -> dict[str, Array]:
    """Members that share `x` add into one gradient, as if they were one long list of sources."""
    rank = offsets.ndim - 1
    batch = cotangent.shape[:rank]
    if x.shape[:rank] == batch or not can_join(batch, offsets, sources):
        return by_member()

    def add_up(offsets: Array, sources: Array, cotangent: Array) -> Array:
        real = jax.vmap(valid, (0, None))(offsets, sources.shape[-1])
        joined = masked(real, sources[:, which], -1).reshape(1, -1)
        arrays = lax.collapse(cotangent, 0, 2), jnp.array([0, joined.size], jnp.int32), joined
        return _copy_transpose(*arrays, Unknown(x.shape[rank:]), which=0, repeats=True)["x"]

    return dict(x=sum_joined(add_up, batch, x.shape, offsets, sources, cotangent))


_copy_slots = Kernel(
    portable.copy_slots,
    arguments=dict(
        offsets=OFFSETS,
        sources=Argument("slots", axis=1, shared=True),
        x=SHARED_OTHER,
    ),
    results=[
        Result(
            "slots",
            padding=0,
            like="x",
            type=lambda offsets, sources, x, **_: ((sources.shape[1], *x.shape[1:]), x.dtype),
        )
    ],
    tuned=dict(cpu=Handler("ragged_copy_slots", ["which"], x=is_whole_bytes)),
    tangent=_copy_tangent,
    transpose=_copy_transpose,
    batch_transpose=_copy_batch_transpose,
)


def copy_runs(
    offsets: Offsets, x: Source, starts: Int32[Operand, " rows"], capacity: int, repeats: bool
) -> Slots:
    """Fills row `i` with `x[starts[i]]`, `x[starts[i] + 1]` and so on, with no list of sources."""
    return through_key_data(
        lambda x: _copy_runs(offsets, starts, x, size=capacity, repeats=repeats), x
    )


def _runs_tangent(
    out: Slots,
    offsets: Offsets,
    starts: Any,
    x: Source,
    _: None,
    dx: Source,
    *,
    size: int,
    repeats: bool,
) -> Slots:
    return copy_slots(offsets, dx, run_sources(offsets, starts, size), repeats=repeats)


def _runs_transpose(
    cotangent: Slots, offsets: Offsets, starts: Any, x: Unknown, *, size: int, repeats: bool
) -> dict[str, Source]:
    sources = run_sources(offsets, starts, size)[None]
    return _copy_transpose(cotangent, offsets, sources, x, which=0, repeats=repeats)


_copy_runs = Kernel(
    portable.copy_runs,
    arguments=dict(offsets=OFFSETS, starts=PER_ROW, x=SHARED_OTHER),
    results=[
        Result(
            "slots",
            padding=0,
            like="x",
            type=lambda offsets, starts, x, size, **_: ((size, *x.shape[1:]), x.dtype),
        )
    ],
    tuned=dict(cpu=Handler("ragged_copy_runs", x=is_whole_bytes)),
    tangent=_runs_tangent,
    transpose=_runs_transpose,
)
