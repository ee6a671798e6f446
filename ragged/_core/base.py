"""Recognising, building and validating a `Ragged`, for modules that cannot import its class."""

from typing import TYPE_CHECKING, Any, TypeGuard

import equinox as eqx
import jax
from jaxtyping import Array, PyTree

from .copies import offsets_for

INT32_MAX = 2**31 - 1
NO_ROW = INT32_MAX
"""The index of a filler row: an empty row that `batches` or `shard` adds to keep shapes fixed.

It is `2**31 - 1`, so `x.at[rows].set(...)` drops it, whereas -1 would overwrite the last entry.
`take_rows` gives an empty row for it.
"""


class AbstractRagged(eqx.Module):
    """Lets the modules below `Ragged` test for one without importing it."""

    # Equinox overrides this in Python, to turn bound methods into pytrees. That would slow down
    # every jitted call, by about half on small data.
    if not TYPE_CHECKING:  # A type checker would take it to mean that any attribute exists.
        __getattribute__ = object.__getattribute__


# The layers below the class import its name from here. This is the only import that points
# upwards, and only a type checker follows it.
if TYPE_CHECKING:
    from .._ragged import Ragged

    # A type checker cannot know which Ragged holds a record, so it is told the common case.
    ArrayOrRecord = Array
else:
    Ragged = AbstractRagged
    ArrayOrRecord = PyTree[Array]


def is_ragged(x: object) -> TypeGuard[Ragged]:
    return isinstance(x, AbstractRagged)


def is_record(values: Any) -> bool:
    return not jax.tree_util.all_leaves([values])


def parts_of(values: Any) -> list[Any]:
    """The arrays and the inner `Ragged`s that these values hold."""
    return [values] if isinstance(values, jax.Array) else jax.tree.leaves(values, is_leaf=is_ragged)


def build(cls: type[Ragged], values: Any, offsets: Any) -> Ragged:
    """A `Ragged` of these values and offsets, with no checks."""
    r = object.__new__(cls)
    vars(r).update(values=values, offsets=offsets)
    return r


def same_rows(r: Ragged, values: PyTree) -> Ragged:
    """Other values in the rows of `r`. Concrete offsets stay concrete.

    Later operations can see that the result has the rows of `r`, and so skip comparing them.
    """
    return build(type(r), values, offsets_for(values, r.offsets))


def offsets_of(r: Ragged, *, stack_ok: bool = False, nested_ok: bool = False) -> Any:
    """The offsets of `r`. Every operation starts here, so this explains why an `r` is unusable.

    It refuses a stack unless `stack_ok` is set, and nested rows unless `nested_ok` is set.
    """
    offsets, leaves = r.offsets, parts_of(r.values)
    if offsets is None:
        raise ValueError(
            "This Ragged has offsets=None, as a gradient from eqx.filter_grad does, so it has "
            "values but no rows.\nGive it rows with `original.with_values(gradient.values)`."
        )
    if any(map(is_ragged, leaves)):
        if not nested_ok:  # The operation would mistake the inner offsets for a field.
            raise TypeError(
                "This operation takes one ragged axis, but this Ragged is nested: its values hold "
                "another Ragged.\nTo apply it to the inner rows, use "
                "r.with_values(r.values.method(...)). To join the inner rows of each row first, "
                "use r.flatten(axis=2). If it is a record, first take a field with r['name']."
            )
        leaves = [
            offsets_of(x, stack_ok=True, nested_ok=True) if is_ragged(x) else x for x in leaves
        ]
    if not leaves or not all(hasattr(x, "shape") for x in (offsets, *leaves)):
        raise TypeError(
            "This Ragged's fields are not arrays, so it is only a description of one, as from "
            "Ragged.axes or eqx.partition.\nUse the Ragged that holds the data."
        )
    if offsets.ndim == 0 or any(x.ndim < offsets.ndim for x in leaves):
        raise ValueError(
            "This Ragged has lost an axis: jax.vmap or lax.scan ran over the flat values and "
            "offsets of a single Ragged, not over its rows.\nTo map over several, join them with "
            "ragged.stack([...]) first. To work on each element or row, use r.map(f) or a "
            "reduction. To share it, pass in_axes=None."
        )
    if offsets.dtype != "int32":
        raise TypeError(
            f"This Ragged's offsets have dtype {offsets.dtype}, not int32: jax.tree.map or "
            "jax.grad has treated them as data.\nWork on the values alone, and rebuild it with "
            "`original.with_values(new.values)`."
        )
    if not all(type(n) is int for n in (offsets.shape[-1], leaves[0].shape[offsets.ndim - 1])):
        raise TypeError(
            "A Ragged's capacity and number of rows must be static, but one is a symbolic "
            "dimension.\nExport one function for each size that you need."
        )
    if offsets.ndim > 1 and not stack_ok:
        raise ValueError(
            f"This is a stack of Ragged with batch_shape={offsets.shape[:-1]}, and the operation "
            "needs a single one.\nApply it with jax.vmap, or take the stack apart with "
            "ragged.unstack."
        )
    return offsets


def require_ragged(x: object, name: str, *, nested_ok: bool = False) -> Ragged:
    if not is_ragged(x):
        raise TypeError(
            f"{name} must be a Ragged, but it has type {type(x).__name__}.\n"
            "Make one with Ragged.from_rows, Ragged.from_lengths or r.with_values."
        )
    offsets_of(x, nested_ok=nested_ok)
    return x
