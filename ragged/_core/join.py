"""Joining several `Ragged`: checking that they are alike, and putting their fields in one array."""

import functools
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._kernels import hide_constant, is_key, is_traced, masked
from .._kernels.partition import mesh_of
from .base import Ragged, is_ragged, require_ragged
from .convert import can_lose, convert_elements
from .transfer import aligned_empty

_ADVICE = (
    "Give the parts one dtype with .astype first. Rows that are all empty are float by default: "
    "give an empty part its dtype, as in Ragged.from_rows([[]], dtype=int)."
)
# On the device, each size costs a compilation. More sizes than this are joined on the host.
_FEW_SIZES = 4


def _outline(r: Ragged) -> list[Any]:
    """The values of `r` with a list in place of each level, to show the nesting in an error."""
    return [jax.tree.map(lambda x: _outline(x) if is_ragged(x) else x, r.values, is_leaf=is_ragged)]


def require_one_form(items: dict[int, Ragged], name: str) -> None:
    """Raises unless all items have the same levels, fields and features.

    Each key of `items` is the number by which an error names that item.
    """
    (first, like), *others = items.items()
    form, arrays = jax.tree.structure(like.values), jax.tree.leaves(_outline(like))
    for i, r in others:
        if jax.tree.structure(r.values) != form:
            ours, theirs = (jax.tree.structure(_outline(x)) for x in (like, r))
            raise ValueError(
                f"{name} needs the same levels and record fields throughout, but item {first} has "
                f"{ours} and item {i} has {theirs}. Each pair of square brackets is one level.\n"
                "Build a record of the same fields with ragged.zip, take one field with r['name'], "
                "or join two levels with r.flatten(axis=2)."
            )
        ours, theirs = ([x.shape[1:] for x in xs] for xs in (arrays, jax.tree.leaves(_outline(r))))
        if ours != theirs:
            raise ValueError(
                f"{name} needs the same feature shapes throughout, but item {first} has {ours} and "
                f"item {i} has {theirs}.\nBring them to one form with r.map first."
            )


def require_alike(parts: Iterable[Ragged], name: str) -> list[Ragged]:
    """The parts as a list: at least one, and all with the same levels, fields and features."""
    if is_ragged(parts):
        raise TypeError(f"{name} takes a list of Ragged, not one. Call {name}([a, b]).")
    parts = [
        require_ragged(x, f"Item {i} given to {name}", nested_ok=True) for i, x in enumerate(parts)
    ]
    if not parts:
        raise ValueError(f"{name} needs at least one Ragged, but the list is empty.")
    require_one_form(dict(enumerate(parts)), name)
    return parts


def common_dtype(items: Sequence[Any], what: str) -> Any:
    """The dtype that JAX promotes these arrays or dtypes to."""
    try:
        return jnp.result_type(*items)
    except jax.dtypes.TypePromotionError as error:
        found = ", ".join(sorted({str(jnp.result_type(x)) for x in items}))
        raise type(error)(
            f"{what} got the dtypes {found}, which JAX's dtype promotion does not join.\n{_ADVICE}"
        ) from None


def without_loss(offsets: Sequence[Any], fields: Sequence[Any], dtype: Any, what: str) -> list[Any]:
    """Converts each field whose integers could change in `dtype`, and fails if any would."""
    return [
        convert_elements(bounds, x, dtype, f"Item {i} given to {what}", _ADVICE)
        if can_lose(x.dtype, dtype, True)
        else x
        for i, (bounds, x) in enumerate(zip(offsets, fields, strict=True))
    ]


def _join_concrete(fields: list[Any], dtype: Any) -> list[Any]:
    """Joins the fields on the host into a list of one array, if that saves compilations.

    Otherwise it returns them as they are, for the device to join.
    """
    if is_key(dtype) or len(set(map(len, fields))) <= _FEW_SIZES:
        return fields
    places = {x.sharding for x in fields if isinstance(x, jax.Array) and x.committed}
    if len(places) > 1 or any(len(place.device_set) > 1 for place in places):
        return fields
    out = aligned_empty((sum(map(len, fields)), *fields[0].shape[1:]), dtype)
    np.concatenate([np.asarray(x, dtype) for x in fields], out=out)
    with jax.core.eval_context():
        joined = jax.device_put(out, *places)
        if all(getattr(x, "weak_type", False) for x in fields):  # NumPy has no weak types.
            like = next(x for x in fields if x.dtype == dtype)
            joined = jnp.full_like(like, 0, shape=out.shape).at[:].set(joined)
    return [joined]


def sharded_alike(arrays: Sequence[Any]) -> Sequence[Any]:
    """The same arrays, but if a `vmap` on an explicit mesh maps any of them, it now maps them all.

    There, JAX refuses to join or index a shared array with a mapped one. So each array passes
    through a select whose flag depends on all of them. XLA later removes the select.
    """
    if not is_traced(*arrays) or not mesh_of([jax.typeof(x) for x in arrays]).explicit_axes:
        return arrays
    true = functools.reduce(operator.and_, (jnp.all(x[:0] == x[:0]) for x in arrays))
    return [masked(true, x) for x in arrays]


def concatenate(offsets: Sequence[Any], fields: Sequence[Any], what: str) -> Array:
    """The buffers end to end, with their padding."""
    dtype = common_dtype(fields, what)
    pieces = []
    for traced, run in itertools.groupby(without_loss(offsets, fields, dtype, what), is_traced):
        parts = list(run)
        pieces += parts if traced else map(hide_constant, _join_concrete(parts, dtype))
    return jnp.concatenate(sharded_alike(pieces))
