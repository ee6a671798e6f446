"""Finding the source of each slot of a result, and copying from there."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int32, Shaped

from ..arrays import Offsets, Operand, Slots, masked, running_totals, take, valid
from .reduce import broadcast

Sources = Int32[Operand, "lists capacity"]
Source = Shaped[Operand, "size *features"]


def kept_slots(
    offsets: Offsets, keep: Bool[Array, " capacity"]
) -> tuple[Int32[Array, " capacity"], Offsets]:
    """The slots that `keep` flags, in order and padded with zeros, and the result's offsets."""
    keep &= valid(offsets, len(keep))
    before = running_totals(keep.astype(jnp.int32))
    places, slots = jnp.where(keep, before[:-1], len(keep)), jnp.arange(len(keep), dtype=jnp.int32)
    return jnp.zeros_like(slots).at[places].set(slots, mode="drop"), take(before, offsets)


def combination_slots(offsets: Offsets, bounds: Offsets, *, size: tuple[int, int]) -> Sources:
    """Row `i` lists the combinations of `n` slots from `range(bounds[i], bounds[i + 1])`.

    `size` is `(n, capacity)`, and `offsets` must give each row room for exactly those.
    """
    n, capacity = size
    slots = jnp.arange(capacity, dtype=jnp.int32)
    # Each level extends the prefixes of the combinations by one element, starting from one empty
    # prefix per row. It keeps only prefixes that can be completed, so it fits in the capacity.
    newest, ends, levels = bounds[:-1] - 1, bounds[1:], []
    for missing in range(n, 0, -1):
        runs = running_totals(jnp.maximum(ends - newest - missing, 0))
        inherited = jnp.arange(len(ends), dtype=jnp.int32), newest + 1 - runs[:-1], ends
        prefixes, shifts, ends = broadcast(runs, jnp.stack(inherited, 1), size=capacity).T
        newest = masked(valid(runs, capacity), shifts + slots)
        levels.append((newest, prefixes))
    members, chosen = [], slots
    for newest, prefixes in reversed(levels):
        members.insert(0, take(newest, chosen))
        chosen = take(prefixes, chosen)
    return jnp.where(valid(offsets, capacity)[None], jnp.stack(members), 0)


def copy_slots(
    offsets: Offsets, sources: Sources, x: Source, *, which: int, repeats: bool
) -> Slots:
    """`x[sources[which]]`. The kernel takes all the lists, because XLA would copy a slice."""
    return masked(valid(offsets, sources.shape[1]), take(x, sources[which]))


def copy_runs(
    offsets: Offsets, starts: Int32[Array, " rows"], x: Source, *, size: int, repeats: bool
) -> Slots:
    """Row `i` holds `x[starts[i]]`, `x[starts[i] + 1]` and so on."""
    sources = broadcast(offsets, starts - offsets[:-1], size=size) + jnp.arange(size, dtype="int32")
    return masked(valid(offsets, size), take(x, sources))
