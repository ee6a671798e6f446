"""Kernels that find the source of each slot of a result, and one that copies from there."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int32

from ..arrays import Offsets, Operand, Slots, through_key_data, valid, wide_dtype
from ..cpu.loader import Handler, is_whole_bytes
from ..kernel import OFFSETS, SLOTS, Argument, Kernel, Result, Unknown
from ..portable import sources as portable
from ..portable.sources import Source, Sources
from .reduce import broadcast

# The slots of the elements that `keep` flags, in order, and then zeros.
kept_slots = Kernel(
    portable.kept_slots,
    arguments=dict(offsets=OFFSETS, keep=SLOTS),
    results=[Result("slots", padding=0, type=lambda offsets, keep: (keep.shape, jnp.int32))],
    tuned=dict(cpu=Handler("ragged_kept_slots")),
)

# One list of sources for each member of the combinations. `offsets` are those of the result.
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
    offsets: Offsets, x: Source, sources: Int32[Operand, "*lists capacity"], which: int = 0
) -> Slots:
    """`x[sources]`, or `x[sources[which]]`. Sources may repeat."""
    lists = jnp.atleast_2d(sources)
    return through_key_data(lambda x: _copy_slots(offsets, lists, x, which=which), x)


def look_up(x: Source, indices: Int32[Array, "..."]) -> Array:
    """As `take`. On an explicit mesh, that refuses a shared `x` beside sharded indices."""
    out = copy_slots(jnp.array([0, indices.size], jnp.int32), x, indices.ravel())
    return out.reshape(indices.shape + x.shape[1:])


def _copy_tangent(
    out: Slots, offsets: Offsets, sources: Sources, x: Source, _: None, dx: Source, *, which: int
) -> Slots:
    return copy_slots(offsets, dx, sources, which)


def _copy_transpose(
    cotangent: Slots, offsets: Offsets, sources: Sources, x: Unknown, *, which: int
) -> dict[str, Source]:
    targets = jnp.where(valid(offsets, len(cotangent)), sources[which], x.shape[0])
    sums = jnp.zeros(x.shape, wide_dtype(cotangent.dtype))
    sums = sums.at[targets].add(cotangent.astype(sums.dtype), mode="drop")
    return dict(x=sums.astype(cotangent.dtype))


_copy_slots = Kernel(
    portable.copy_slots,
    arguments=dict(offsets=OFFSETS, sources=Argument("slots", axis=1), x=Argument("other")),
    results=[
        Result(
            "slots",
            padding=0,
            like="x",
            type=lambda offsets, sources, x, which: ((sources.shape[1], *x.shape[1:]), x.dtype),
        )
    ],
    tuned=dict(cpu=Handler("ragged_copy_slots", ["which"], x=is_whole_bytes)),
    tangent=_copy_tangent,
    transpose=_copy_transpose,
)
