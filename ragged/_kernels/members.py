"""Running the members of a batch, without a copy of a large shared array for each of them.

Where such copies would dwarf the inputs and the results, a loop takes a few members at a time.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PyTree

from . import partition
from .arrays import is_static, replaced, zeros_like_result

# Copies of this many bytes take little memory, yet are enough work to pay for one step of a loop.
_SMALL = 2**21


@dataclasses.dataclass(frozen=True)
class Unknown:
    """Stands for an argument whose cotangent a transpose rule must give."""

    shape: tuple[int, ...]


def num_bytes(arrays: Iterable[Any]) -> Any:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in arrays)


def members_per_step(members: Any, copied: Any, needed: Any) -> int | None:
    """How many members one step of a loop should take, or None to run them all at once.

    Each member copies `copied` bytes. The call's inputs and results take `needed` bytes anyway.
    """
    if not is_static(members, copied, needed) or members < 2:
        return None
    return max(1, _SMALL // copied) if members * copied > 2 * max(needed, _SMALL) else None


def map_in_steps(function: Callable[[Any], Any], mapped: PyTree, step: int | None) -> PyTree:
    """`vmap(function)(mapped)`, on `step` members at a time, or on all of them if that is None."""
    if step is None:
        return jax.vmap(function)(mapped)
    # Without the checkpoint, a gradient would keep the copies of every step.
    function = jax.checkpoint(function, prevent_cse=False)
    return lax.map(function, mapped, batch_size=step if step > 1 else None)


def for_each_member(
    function: Callable[..., Any],
    batch_rank: int,
    *operands: Any,
    copies: Collection[int] = (),
    needed: Any = 0,
) -> Any:
    """Maps `function` over the batch axes. An operand is an array, None or an `Unknown`.

    `copies` numbers the operands that `function` would copy for each member if they were shared.
    If those copies would dwarf `needed` bytes, the members run a few at a time.
    """
    if batch_rank == 0:
        return function(*operands)
    arrays = {i: x for i, x in enumerate(operands) if not isinstance(x, Unknown | None)}
    size = next((x.shape[0] for x in arrays.values() if x.shape[0] != 1), 1)
    mapped = {i: x for i, x in arrays.items() if x.shape[0] == size}
    shared = {i: x[0] for i, x in arrays.items() if i not in mapped}

    def on_member(own: dict[int, Array]) -> Any:
        found = replaced(operands, shared | own)
        return for_each_member(function, batch_rank - 1, *found, copies=copies, needed=needed)

    copied = num_bytes(x for i, x in shared.items() if i in copies)
    return map_in_steps(on_member, mapped, members_per_step(size, copied, needed))


def sum_in_steps(
    function: Callable[[list[Any]], PyTree], operands: list[Any], axis: int, step: int
) -> PyTree:
    """The sum of `function` on slices of the batch `axis`, each of up to `step` members."""
    arrays = {i: x for i, x in enumerate(operands) if not isinstance(x, Unknown | None)}
    mapped = {i: jnp.moveaxis(x, axis, 0) for i, x in arrays.items() if x.shape[axis] != 1}
    steps, rest = divmod(len(next(iter(mapped.values()))), step)

    def on_slice(own: dict[int, Array]) -> PyTree:
        own = {i: jnp.moveaxis(x, 0, axis) for i, x in own.items()}
        return function(replaced(operands, own))

    def add(total: PyTree, own: dict[int, Array]) -> tuple[PyTree, None]:
        return jax.tree.map(jnp.add, total, on_slice(own)), None

    start = on_slice if rest else functools.partial(zeros_like_result, on_slice)
    total = start({i: x[: rest or step] for i, x in mapped.items()})
    slices = {i: x[rest:].reshape(steps, step, *x.shape[1:]) for i, x in mapped.items()}
    return lax.scan(add, total, slices)[0]


def can_join(batch: tuple[int, ...], offsets: Array, indices: Array) -> bool:
    """Whether the slots of all members can be laid end to end, on one device and within int32."""
    slots = math.prod(batch) * max(offsets.shape[-1], indices.shape[-1])
    return partition.on_one_device([offsets, indices]) and is_static(slots) and 0 < slots < 2**31


def sum_joined(
    add_up: Callable[..., Array], batch: tuple[int, ...], shape: tuple[int, ...], *arrays: Array
) -> Array:
    """The gradient of a shared argument, without a separate gradient for each member.

    `shape` is the argument's, with size 1 on each batch axis along which it is shared. The members
    that share one copy form a group. `add_up(*arrays)` gets a group's arrays, with the members
    along the first axis, and gives their total gradient.
    """
    rank = len(batch)
    own = [axis for axis in range(rank) if shape[axis] != 1]
    groups = math.prod(shape[:rank])

    def by_group(x: Array) -> Array:
        x = jnp.broadcast_to(x, batch + x.shape[rank:])
        x = jnp.moveaxis(x, own, range(len(own)))
        return x.reshape(groups, math.prod(batch) // groups, *x.shape[rank:])

    grouped = [by_group(x) for x in arrays]
    # A needless vmap would make a `cond` run both of its branches.
    out = add_up(*(x[0] for x in grouped)) if groups == 1 else jax.vmap(add_up)(*grouped)
    return out.reshape(shape)
