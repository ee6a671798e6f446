"""Stacks: several `Ragged` with a leading axis, for `vmap`, `scan` and `shard_map`."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .. import _kernels as kernels
from .._kernels import is_key
from . import layout
from .arguments import as_size
from .base import Ragged, build, is_ragged, offsets_of
from .checks import Checks, numpy_if_concrete
from .construct import Capacity
from .join import common_dtype, require_alike, without_loss
from .levels import as_sizes, depths, empty_padding_of, map_parts
from .offsets import check_fits
from .operation import operation
from .transfer import on_device


def _stack_field(offsets: list[Any], fields: tuple[Array, ...], capacity: int) -> Array:
    on_host = not (kernels.is_traced(*fields) or is_key(fields[0].dtype))
    dtype = common_dtype(list({x.dtype for x in fields}) if on_host else fields, "stack")
    members = without_loss(offsets, fields, dtype, "stack")
    if not on_host or kernels.is_traced(*members):
        return jnp.stack(
            [kernels.resize(x, capacity) for x in members], dtype=dtype if on_host else None
        )
    # Stack on the host, because on the device each capacity would cost a compilation.
    out = np.zeros((len(members), capacity, *members[0].shape[1:]), dtype)
    for slots, x in zip(out, members, strict=True):
        slots[: len(x)] = np.asarray(x)[:capacity]
    return on_device(out)


def _stack_level(
    members: Sequence[Ragged], rows: int, sizes: tuple[int | None, ...], checks: Checks, axis: int
) -> Ragged:
    bounds = [r.offsets for r in members]
    xp, *parts = numpy_if_concrete(*bounds)
    parts = [x[: rows + 1] for x in parts]  # Any later inner rows lie in the outer padding.
    offsets = xp.stack([xp.pad(x, (0, rows + 1 - len(x)), mode="edge") for x in parts])
    largest, given = max(map(layout.capacity, members)), sizes[axis - 1]
    size = largest if given is None else given
    if size < largest:
        check_fits(offsets[:, -1].max(), size, checks, axis)

    def stack_part(*xs: Any) -> Any:
        if is_ragged(xs[0]):
            return _stack_level(xs, size, sizes, checks, axis + 1)
        return _stack_field(bounds, xs, size)

    values = map_parts(stack_part, *(r.values for r in members))
    return build(type(members[0]), values, on_device(offsets))


@operation
def stack(
    members: Iterable[Ragged], *, capacity: Capacity = None, num_rows: int | None = None
) -> Ragged:
    """Stack several `Ragged` along a new leading axis, for `jax.vmap` or `jax.lax.scan`.

    Most operations refuse the stack itself: apply them with `jax.vmap`, or take it apart with
    `ragged.unstack`. To join rows into one larger `Ragged`, use `ragged.concat` instead.

    Args:
        members: The `Ragged` to stack. They must have the same levels, fields and features, but
            their lengths and capacities may differ.
        capacity: The static capacity of each member. It defaults to the largest among them. For
            nested rows, a tuple gives one size per level, outermost first.
        num_rows: The static number of rows of each member. Without it, all members must have the
            same number of rows.

    Returns:
        A `Ragged` whose `batch_shape` is `(len(members),)`. Its dtype is the one that JAX promotes
        the members to. A member with fewer than `num_rows` rows gets empty rows at its end.

    Raises:
        ValueError: If the members differ in form, if one does not fit in `capacity` or `num_rows`,
            or if promotion would round an integer.
        OverflowError: If promotion would wrap an integer.

    Example:
        >>> both = ragged.stack([Ragged.from_rows([[1, 2], [3]]), Ragged.from_rows([[], [4]])])
        >>> jax.vmap(Ragged.sum)(both).tolist()
        [[3, 3], [0, 4]]
    """
    members, checks = require_alike(members, "stack"), Checks()
    counts = [layout.num_rows(r) for r in members]
    if num_rows is None and min(counts) != max(counts):
        raise ValueError(
            f"stack needs the same number of rows throughout, but got {min(counts)} to "
            f"{max(counts)}.\nPass num_rows={max(counts)} to add empty rows at the end."
        )
    num_rows = max(counts) if num_rows is None else as_size(num_rows, "num_rows")
    if num_rows < max(counts):
        raise ValueError(
            f"num_rows is {num_rows}, but a member has {max(counts)} rows.\n"
            f"Pass num_rows={max(counts)} or more."
        )
    sizes = as_sizes(capacity, max(depths(members[0])))
    members = list(map(empty_padding_of, members))
    return checks.guard(_stack_level(members, num_rows, sizes, checks, 1))


def _split_first_axis(x: Array) -> list[Array]:
    if not isinstance(x, jax.Array) or kernels.is_traced(x) or len(x.sharding.device_set) == 1:
        return [x[i] for i in range(len(x))]
    if is_key(x.dtype):
        bits = _split_first_axis(jax.random.key_data(x))
        return [jax.random.wrap_key_data(member, impl=jax.random.key_impl(x)) for member in bits]
    # JAX refuses to index an explicitly sharded axis, and would copy a member to every device.
    return [on_device(member) for member in np.asarray(x)]


def unstack(stack: Ragged) -> list[Ragged]:
    """Take a stack apart along its first axis. It undoes `ragged.stack`.

    Args:
        stack: A `Ragged` with a leading axis, as `ragged.stack`, `ragged.shard` or `jax.vmap`
            returns.

    Returns:
        A list with one `Ragged` per member. Each has the stack's dtype, capacity and number of
        rows, so it keeps any empty rows that were added to fill the stack.

    Raises:
        ValueError: If `stack` is a single `Ragged`. For the rows of that, use `list(r)`.

    Example:
        >>> a, b = Ragged.from_rows([[1], [2]]), Ragged.from_rows([[3]])
        >>> ragged.unstack(ragged.stack([a, b], num_rows=2))[1]
        Ragged([[3], []], dtype=int32, capacity=2)
    """
    if not is_ragged(stack) or offsets_of(stack, stack_ok=True, nested_ok=True).ndim == 1:
        raise ValueError(
            "unstack needs a stack, as ragged.stack or jax.vmap returns, but this is not one.\n"
            "For the rows of a single Ragged, use list(r)."
        )
    leaves, structure = jax.tree.flatten(stack.values, is_leaf=is_ragged)
    fields = [unstack(x) if is_ragged(x) else _split_first_axis(x) for x in leaves]
    return [
        build(type(stack), structure.unflatten(x[i] for x in fields), on_device(offsets))
        for i, offsets in enumerate(numpy_if_concrete(stack.offsets)[1])
    ]


def axes(cls: type[Ragged], values: Any = 0, offsets: int | None = None) -> Ragged:
    """Tell `jax.vmap` which axis of the values to map, and which axis of the offsets.

    A plain `in_axes=0` maps both. Use this to map the values while all members share one set of
    rows, or the other way round.

    Args:
        values: The axis of `values` to map, or `None` to share them. For nested rows, it may be
            another `Ragged.axes(...)`.
        offsets: The axis of `offsets` to map, or `None` to share them. If they are shared, all
            members have the same lengths, and so the same empty rows.

    Returns:
        A `Ragged` that holds these two settings in place of arrays. It has no shape or dtype, and
        serves only as a pytree prefix, as in `in_axes`.

    Example:
        >>> r = Ragged.from_rows([[[1, 10], [2, 20]], [], [[3, 30]]])
        >>> jax.vmap(Ragged.sum, in_axes=(Ragged.axes(values=1),))(r).tolist()
        [[3, 0, 3], [30, 0, 30]]
    """
    return build(cls, values, offsets)
