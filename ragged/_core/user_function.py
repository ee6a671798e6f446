"""Calling a user's function: sorting its arguments by kind, and checking what it returns."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from .._kernels import AnyArray
from .alignment import aligned_values
from .arguments import as_fills, as_per_row, field_name, is_array_data
from .base import Ragged, is_ragged, is_record
from .checks import Checks
from .layout import num_rows
from .per_row import check_broadcasts


def require_function(f: object, name: str) -> None:
    if not callable(f):
        raise TypeError(f"{name} takes a function first, but got {type(f).__name__}.")


class Whole(eqx.Module):
    """An argument whose rows have their own lengths. `ragged.whole` makes it."""

    rows: Ragged


class Arguments(NamedTuple):
    """A function's extra arguments, sorted by kind and keyed by their place."""

    per_slot: dict[int, PyTree[Array]]
    per_row: dict[int, AnyArray]
    whole: dict[int, Ragged]
    # Takes dicts with the same keys, and returns their items in the form that the user passed.
    rebuild: Callable[..., tuple[Any, ...]]


_OTHER_LENGTHS = (
    "The operands must have the same offsets, but {difference}.\n"
    "For a Ragged with its own lengths, pass ragged.whole(other). f then gets its row and its mask."
)


def flatten_arguments(args: tuple[Any, ...]) -> tuple[list[tuple[Any, Any]], Any]:
    """Each `Ragged`, array or other leaf with its path, and the structure that holds them."""
    return jax.tree.flatten_with_path(
        args, is_leaf=lambda x: x is not args and (isinstance(x, Whole) or is_array_data(x))
    )


def sort_arguments(
    r: Ragged, args: tuple[Any, ...], checks: Checks, *, takes_whole: bool = False
) -> Arguments:
    """Sorts `args` by kind. A `Ragged` needs the rows of `r`, and an array one entry per row."""
    leaves, structure = flatten_arguments(args)
    per_slot, per_row, whole, static = {}, {}, {}, {}
    for i, (path, x) in enumerate(leaves):
        if isinstance(x, Whole):
            if not takes_whole:
                raise TypeError(
                    f"{field_name('args', path)} is a ragged.whole, but this function gets one "
                    "element at a time.\nFor a function of whole rows, use map_rows or "
                    "transform_rows."
                )
            whole[i] = x.rows
        elif is_ragged(x) and takes_whole and len(x) == len(r):
            per_slot[i] = aligned_values(r, x, checks, _OTHER_LENGTHS)
        elif is_ragged(x):
            per_slot[i] = aligned_values(r, x, checks)
        elif x is None or callable(x):  # A Module's missing bias, or its activation.
            static[i] = x
        else:
            per_row[i] = as_per_row(x, num_rows(r), field_name("args", path))

    def rebuild(*parts: dict[int, Any]) -> tuple[Any, ...]:
        found = {i: x for part in (*parts, static) for i, x in part.items()}
        return structure.unflatten(found[i] for i in range(len(found)))

    return Arguments(per_slot, per_row, whole, rebuild)


def as_result(out: Any, name: str) -> PyTree[Array]:
    leaves = jax.tree.leaves(out, is_leaf=is_ragged)
    if not leaves or not all(map(eqx.is_array_like, leaves)):
        found = [type(x).__name__ for x in leaves or [out]]
        raise TypeError(f"{name} must return an array or a record of arrays, but returned {found}.")
    return jax.tree.map(jnp.asarray, out)


def describe(tree: PyTree[Array | jax.ShapeDtypeStruct]) -> str:
    """The structure, dtypes and shapes, for comparing and for error messages."""
    leaves, structure = jax.tree.flatten(tree)
    types = ", ".join(f"{x.dtype}{list(x.shape)}" for x in leaves)
    return f"{types} as {structure}" if is_record(tree) else types


def require_same_type(out: Any, like: PyTree[Array], name: str, advice: str) -> PyTree[Array]:
    """Raises unless `out` has the structure, shapes and dtypes of `like`.

    A weakly typed result, such as a Python number, first takes the dtype of `like` if JAX would.
    """
    out = as_result(out, name)
    if jax.tree.structure(out) == jax.tree.structure(like):

        def settle(x: Array, other: Array) -> Array:
            with jax.numpy_dtype_promotion("standard"):
                gives_way = jax.typeof(x).weak_type and jnp.result_type(x, other) == other.dtype
            return x.astype(other.dtype) if gives_way else x

        out = jax.tree.map(settle, out, like)
    if describe(out) != describe(like):
        raise TypeError(
            f"{name} must return the type that it takes, {describe(like)}, but it returned "
            f"{describe(out)}.\n{advice}"
        )
    return out


def fills_like(fill: Any, values: PyTree[Array], name: str) -> PyTree[AnyArray]:
    """One fill for each field, none of which may be missing."""
    fills = as_fills(fill, values, name)
    if any(f is None for f in fills):
        raise TypeError(f"{name} needs a value for each field, but it is {fill!r}.")
    return jax.tree.structure(values).unflatten(fills)


def row_fills(fill: Any, values: PyTree[Array], name: str) -> PyTree[AnyArray]:
    """Like `fills_like`, but each fill must also broadcast to one row's result, `values[i]`."""
    fills = fills_like(fill, values, name)
    for f, x in zip(jax.tree.leaves(fills), jax.tree.leaves(values), strict=True):
        check_broadcasts(f, x.shape[1:], name, "one row's result")
    return fills


def item_type(arrays: PyTree[AnyArray]) -> PyTree[jax.ShapeDtypeStruct]:
    """The type of one item along the first axis."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), arrays)
