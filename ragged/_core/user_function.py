"""Calling a user's function: checking what it returns, and compiling eager calls once."""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
from jax.extend import core
from jaxtyping import Array, PyTree

from .._kernels import is_traced
from .arguments import AnyArray, as_fills
from .base import is_ragged, is_record


def require_function(f: object, name: str) -> None:
    if not callable(f):
        raise TypeError(f"{name} takes a function first, but got {type(f).__name__}.")


def as_result(out: Any, name: str) -> PyTree[Array]:
    leaves = jax.tree.leaves(out, is_leaf=is_ragged)
    if not leaves or not all(map(eqx.is_array_like, leaves)):
        found = [type(x).__name__ for x in leaves or [out]]
        raise TypeError(f"{name} must return an array or a record of arrays, but returned {found}.")
    return jax.tree.map(jnp.asarray, out)


def describe(tree: PyTree[Array]) -> str:
    """The structure, dtypes and shapes, for comparing and for error messages."""
    leaves, structure = jax.tree.flatten(tree)
    types = ", ".join(f"{x.dtype}{list(x.shape)}" for x in leaves)
    return f"{types} as {structure}" if is_record(tree) else types


def conform(out: Any, like: PyTree[Array], name: str, advice: str) -> PyTree[Array]:
    """`out`, which must have the type of `like`. A weak dtype gives way."""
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
    """As `fills_like`, where each must broadcast to one item along the field's first axis."""
    fills = fills_like(fill, values, name)
    for f, x in zip(jax.tree.leaves(fills), jax.tree.leaves(values), strict=True):
        sizes = zip(f.shape[::-1], x.shape[::-1], strict=False)
        if f.ndim >= x.ndim or any(m not in (1, n) for m, n in sizes):
            raise ValueError(
                f"{name} has shape {f.shape}, which does not broadcast to one row's result, of "
                f"shape {x.shape[1:]}.\nPass one value for all rows."
            )
    return fills


def one_of(arrays: PyTree[Array]) -> PyTree[jax.ShapeDtypeStruct]:
    """The type of one item along the first axis."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), arrays)


@dataclasses.dataclass(frozen=True, eq=False)
class _Trace:
    """A function as it is now. Its identity alone would miss a change in what it closes over."""

    source: weakref.ref[Callable[..., Any]]
    text: str
    jaxpr: Any
    structure: Any

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Trace) or self.source() is None:
            return self is other
        return self.source() is other.source() and self.text == other.text


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _replay(
    worker: Callable[..., Any], option: Hashable, trace: _Trace, constants: list[Array], *args: Any
) -> Any:
    def function(*operands: PyTree[Array]) -> Any:
        out = jax.core.eval_jaxpr(trace.jaxpr, constants, *jax.tree.leaves(operands))
        return trace.structure.unflatten(out)

    return worker(function, option, *args)


def _hides_data(jaxpr: Any) -> bool:
    """Whether its text leaves something out: an inner function's constants, or a callback."""

    def hides(eqn: Any) -> bool:
        return (
            "callback" in eqn.primitive.name
            or any(isinstance(x, core.Literal) and jnp.ndim(x.val) for x in eqn.invars)
            or any(
                len(getattr(x, "consts", ())) for x in jax.tree.leaves(list(eqn.params.values()))
            )
            or any(map(_hides_data, core.jaxprs_in_params(eqn.params)))
        )

    return any(map(hides, jaxpr.eqns))


def specialise(
    worker: Callable[..., Any], f: Callable[..., Any], option: Hashable, *operands: PyTree[Array]
) -> Callable[..., Any]:
    """`partial(worker, f, option)`, where the worker calls `f` on one item of each of `operands`.

    Outside `jit`, the worker's loops would be compiled again in each call. Here they are compiled
    once for each `f`, whose closed-over arrays become arguments.
    """
    direct = functools.partial(worker, f, option)
    if is_traced(*jax.tree.leaves(operands)):
        return direct
    try:
        source = weakref.ref(f)
    except TypeError:
        return direct
    # A new lambda, because JAX would reuse its last trace of `f`.
    closed, out = jax.make_jaxpr(lambda *xs: f(*xs), return_shape=True)(*one_of(operands))
    if is_traced(*closed.consts) or _hides_data(closed.jaxpr):
        return direct
    trace = _Trace(source, str(closed.jaxpr), closed.jaxpr, jax.tree.structure(out))
    replay = functools.partial(_replay, worker, option, trace, closed.consts)
    # The trace has no casts between mesh axes, which operands in shard_map would need.
    return lambda *args: (direct if is_traced(*jax.tree.leaves(args)) else replay)(*args)
