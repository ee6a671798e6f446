"""Letting a member of a `vmap` that has no real input borrow the input of another member.

Under `vmap`, JAX turns a branch into a select, and runs both sides for every member. Two primitives
prevent that. `for_any_member` gives the whole batch one condition, so the branch stays a branch.
`borrow` then gives real input to the members that would have skipped it. Outside `vmap`, both
return their argument.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, PyTree

from . import primitives
from .arrays import is_key, masked, through_key_data
from .partition import varying_axes


def for_any_member(needed: Bool[ArrayLike, ""]) -> Bool[ArrayLike, ""]:
    """Whether any member needs the branch. No `vmap` maps the result."""
    return _any_p.bind(needed)[0]


def borrow(needed: Bool[ArrayLike, ""], tree: PyTree, gate: bool = False) -> PyTree:
    """This member's `tree` if `needed`, and otherwise that of a member whose `needed` is true.

    The lender gets no gradient from the borrower. An array that the members share is not copied.
    With `gate`, the gradient of `tree` is also zero if no member's `needed` is true.
    """

    def on_leaf(x: Any) -> Any:
        # Constants borrow too: in the gradient of a switch, some members get zeros for them.
        if not isinstance(jax.typeof(x), jax.core.ShapedArray):
            return x
        if not varying_axes(needed) <= varying_axes(x):  # A select would change its type.
            return x
        bind = functools.partial(_borrow_p.bind, needed, is_tangent=False, gate=gate)
        return (
            through_key_data(lambda x: bind(x)[0], x) if is_key(jax.typeof(x).dtype) else bind(x)[0]
        )

    return jax.tree.map(on_leaf, tree)


def _batch_any(axis: Any, operands: Sequence[Any], dims: Sequence[Any]) -> Any:
    return _any_p.bind(operands[0].any()), [None]


def _borrow_outside_vmap(needed: Any, x: Any, *, is_tangent: bool, gate: bool) -> list[Any]:
    return [masked(jnp.asarray(needed), jnp.asarray(x)) if is_tangent and gate else x]


def _from_first_lender(needed: Bool[Array, " members"], x: Array) -> Array:
    def read(needed: Array, x: Array) -> Array:
        return x[jnp.argmax(needed)]

    sharding = jax.typeof(x).sharding
    if not any((*sharding.spec, *jax.typeof(needed).sharding.spec)):
        return read(needed, x)
    # JAX refuses to index an explicitly sharded axis.
    of_one = sharding.update(spec=sharding.spec.update(partitions=sharding.spec[1:]))
    run: Any = jax.sharding.auto_axes(read, out_sharding=of_one)
    return run(needed, x)


def _batch_borrow(axis: Any, operands: Sequence[Any], dims: Sequence[Any], **params: Any) -> Any:
    (needed, x), dim = operands, dims[1]
    if dims[0] is not None and dim is not None and len(needed):
        x, dim = jnp.moveaxis(x, dim, 0), 0
        if params["is_tangent"]:
            x = masked(needed, x)
        else:
            x = masked(needed, x, primitives.linear_stop_gradient(_from_first_lender(needed, x)))
    # An outer vmap may have members with nothing to lend.
    return _borrow_p.bind(jnp.any(needed), x, **params), [dim]


def _borrow_tangent(needed: Any, tangent: Any, gate: bool) -> list[Any]:
    return _borrow_p.bind(needed, tangent, is_tangent=True, gate=gate)


_any_p = primitives.new_plain_primitive(
    "any_member", lambda needed: [needed], lambda needed: [needed], _batch_any
)
_borrow_p = primitives.new_plain_primitive(
    "borrow", lambda needed, x, **_: [x], _borrow_outside_vmap, _batch_borrow
)
primitives.def_jvp(
    _borrow_p,
    lambda operands, tangents, **params: (
        _borrow_p.bind(*operands, **params),
        _borrow_tangent(operands[0], tangents[1], params["gate"]),
    ),
)
primitives.def_transpose(
    _borrow_p,
    lambda cotangents, operands, linear, **params: [
        None,
        *_borrow_tangent(operands[0], cotangents[0], params["gate"]),
    ],
)
