"""Dividing whole rows among devices. A *member* is the part of the stack that one device holds."""

import heapq
import math
import zlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Int, Int32

from .._core.arguments import as_size
from .._core.base import Ragged, is_ragged, parts_of, require_ragged
from .._core.construct import Capacity
from .._core.levels import as_sizes, slots_of
from .._kernels import ceil_div
from . import packing
from .packing import HostRows


def _balance_rows(
    lengths: Int[np.ndarray, " rows"], count: int, most: int
) -> list[Int[np.ndarray, " _"]]:
    """Divides the rows among `count` members, each of which takes at most `most` rows.

    The longest remaining row goes to the member with the fewest elements so far. The empty rows
    come last, and go to the members with the fewest rows.
    """
    order = np.argsort(-lengths, kind="stable")
    filled = np.count_nonzero(lengths)
    members: list[list[int]] = [[] for _ in range(count)]
    heap = [(0, 0, i) for i in range(count)]
    for row, length in zip(order[:filled].tolist(), lengths[order].tolist(), strict=False):
        total, rows, i = heap[0]
        members[i].append(row)
        if rows + 1 < most:
            heapq.heapreplace(heap, (total + length, rows + 1, i))
        else:
            heapq.heappop(heap)
    empty, share = order[filled:], ceil_div(len(lengths), count)
    ends = np.cumsum([max(0, share - len(rows)) for rows in members])
    extras = np.split(empty, ends[:-1])
    return [np.sort(np.append(b, np.array(a, int))) for a, b in zip(members, extras, strict=True)]


def _gather_from_processes(mesh: Mesh, numbers: Sequence[int]) -> dict[int, list[int]]:
    """The `numbers` that each process of the mesh passed, by process index in ascending order."""
    if not mesh.is_multi_process:
        return {jax.process_index(): list(numbers)}
    own = np.array([numbers], np.uint32)
    spread = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
    table = jax.make_array_from_callback((mesh.size, len(numbers)), spread, lambda _: own)
    table = np.asarray(jax.device_put(table, NamedSharding(mesh, PartitionSpec()))).tolist()
    return dict(sorted((d.process_index, x) for d, x in zip(mesh.devices.flat, table, strict=True)))


def _require_same_everywhere(mesh: Mesh, rows: HostRows) -> None:
    checksum = 0
    for x in jax.tree.leaves(rows):
        checksum = zlib.crc32(np.ascontiguousarray(x).reshape(-1).view(np.uint8).data, checksum)
    if any(found != [checksum] for found in _gather_from_processes(mesh, [checksum]).values()):
        raise ValueError(
            "The processes passed different rows to shard, so some would be lost.\n"
            "If each has loaded its own part, pass local=True."
        )


def _member_at(index: Any) -> int:
    """The member that a device holds, from its index into a stack."""
    return index[0].start or 0


def _own_members(sharding: NamedSharding, count: int) -> list[int]:
    """The members whose devices belong to this process."""
    owners: dict[int, set[int]] = {}
    for device, index in sharding.devices_indices_map((count,)).items():
        owners.setdefault(_member_at(index), set()).add(device.process_index)
    if any(len(processes) > 1 for processes in owners.values()):
        raise ValueError(
            "With local=True each member must lie in one process, but this mesh copies members "
            "between processes.\nShard over the mesh axes that run across the processes."
        )
    return sorted(i for i, processes in owners.items() if jax.process_index() in processes)


def _member_size(name: str, given: int | None, needed: int, share: int) -> int:
    """The size that the user gave, which must be enough, or else the larger of need and share."""
    if given is not None and given < needed:
        raise ValueError(
            f"{name} is {given}, but the fullest member needs {needed}.\n"
            f"Pass {name}={needed} or more."
        )
    return max(needed, share) if given is None else given


def _capacities(r: Ragged) -> list[int]:
    """The capacity of each level, in the order of `Form.axes`."""
    return [r.capacity, *(n for x in parts_of(slots_of(r)) if is_ragged(x) for n in _capacities(x))]


def _member_capacities(
    given: tuple[int | None, ...], axes: list[int], needs: list[int], shares: list[int]
) -> list[int]:
    """The capacity of each level of a member.

    `given` has one entry per axis. The other lists have one per level, in the order of `Form.axes`.
    """
    enough = tuple(
        n if n is None else max(n, *(m for a, m in zip(axes, needs, strict=True) if a == axis))
        for axis, n in enumerate(given, 1)
    )
    for axis, (n, needed) in enumerate(zip(given, enough, strict=True), 1):
        if len(given) > 1 and n != needed:
            raise ValueError(
                f"The capacity is {n} on axis {axis}, but the fullest member needs {needed}.\n"
                f"Pass capacity={enough} or more."
            )
    levels = zip(axes, needs, shares, strict=True)
    return [
        _member_size("capacity", given[axis - 1], needed, share) for axis, needed, share in levels
    ]


def shard(
    r: Ragged,
    mesh: Mesh,
    axis_name: Hashable | tuple[Hashable, ...],
    *,
    num_rows: int | None = None,
    capacity: Capacity = None,
    local: bool = False,
) -> tuple[Ragged, Int32[Array, "members rows"]]:
    """Divide whole rows among devices, so that each gets about the same number of elements.

    The result is a stack with one *member* per device along the mesh axis, for `jax.shard_map` or
    `jax.vmap`. This function runs on the host, so call it outside `jit`.

    Args:
        r: The rows to divide. If they are nested, the elements of all levels count in the balance.
        mesh: The devices, as from `jax.make_mesh`.
        axis_name: The axis of `mesh` to divide the rows along, or a tuple of axes.
        num_rows: The number of rows in each member. It defaults to an even share of `len(r)`, or
            more if the balance needs it. Pass both this and `capacity` to be sure that every call
            gives the same shapes.
        capacity: The number of slots in each member. It defaults to an even share of
            `r.capacity`, or more if the balance needs it. For nested rows, a tuple gives one size
            per level, outermost first.
        local: This matters if the mesh spans several processes, which must all make this call. If
            false, all must pass the same rows. If true, each passes its own part, which stays on
            its own devices, and `rows` counts through the parts in the order of the processes.

    Returns:
        `(stack, rows)`, both sharded along their first axis. `stack` has the dtype and features of
        `r`, and its `batch_shape` is `(members,)`. `rows` is `int32[members, num_rows]`, and holds
        each row's index in `r`. A member with too few rows is completed with empty filler rows,
        whose index is `ragged.NO_ROW`.

    Raises:
        ValueError: If `num_rows` or `capacity` is too small for the fullest member.

    Example:
        >>> mesh = jax.make_mesh((1,), ("data",))
        >>> stack, rows = ragged.shard(Ragged.from_rows([[1, 2], [3]]), mesh, "data", num_rows=3)
        >>> stack.to_list(), rows.tolist()
        ([[[1, 2], [3], []]], [[0, 1, 2147483647]])
    """
    if isinstance(r, Mapping):
        raise TypeError(
            "shard takes one Ragged, not a dict. Sharded one by one, its entries would no longer "
            "line up.\nTake one batch per device from ragged.batches, and join those with "
            "jax.tree.map(lambda *xs: jnp.stack(xs), *batches)."
        )
    form, rows = packing.read(require_ragged(r, "r", nested_ok=True), "shard")
    if not isinstance(mesh, Mesh):
        raise TypeError(f"mesh must be a Mesh, as from jax.make_mesh, not {type(mesh).__name__}.")
    names = axis_name if isinstance(axis_name, tuple) else (axis_name,)
    if not names or any(name not in mesh.axis_names for name in names):
        raise ValueError(f"axis_name is {axis_name!r}, but the mesh has axes {mesh.axis_names}.")
    num_rows = None if num_rows is None else as_size(num_rows, "num_rows")
    axes, loads = form.axes(), np.stack(packing.loads(rows))
    sizes = as_sizes(capacity, max(axes))
    sharding = NamedSharding(mesh, PartitionSpec(axis_name))
    count = math.prod(mesh.shape[name] for name in names)
    if mesh.is_multi_process and not local:
        _require_same_everywhere(mesh, rows)
    members = _own_members(sharding, count) if local else range(count)

    row_share, *shares = (ceil_div(size, len(members)) for size in (len(r), *_capacities(r)))
    dealt = _balance_rows(
        loads.sum(axis=0), len(members), len(r) if num_rows is None else max(num_rows, row_share)
    )
    fullest = np.max([loads[:, chosen].sum(axis=1) for chosen in dealt], axis=0).tolist()
    # Each process sees all the needs, so that they settle on one shape, or all raise.
    needs = _gather_from_processes(mesh, [len(r), max(map(len, dealt)), *fullest, *shares])
    _, most_rows, *most = map(max, zip(*needs.values(), strict=True))
    num_rows = _member_size("num_rows", num_rows, most_rows, 0)
    capacities = _member_capacities(sizes, axes, most[: len(axes)], most[len(axes) :])
    before = sum(n for process, (n, *_) in needs.items() if process < jax.process_index())
    ids = packing.numbered_from(before if local else 0, len(r))

    chosen = dict(zip(members, dealt, strict=True))
    here = set(map(_member_at, sharding.addressable_devices_indices_map((count,)).values()))
    packed = {
        i: (
            packing.pack(rows, chosen[i], num_rows, capacities),
            packing.with_fillers(ids[chosen[i]], num_rows),
        )
        for i in sorted(here)
    }

    def place(*parts: np.ndarray) -> Array:
        by_member = dict(zip(packed, parts, strict=True))
        return jax.make_array_from_callback(
            (count, *parts[0].shape), sharding, lambda index: by_member[_member_at(index)][None]
        )

    placed, ids = jax.tree.map(place, *packed.values())
    return form.build(placed), ids
