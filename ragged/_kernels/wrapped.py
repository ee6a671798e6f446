"""Wrapping chosen primitives of JAX in one of ours, wherever they occur in a function.

A wrapped call gives the same results, and its derivatives and its `vmap` are wrapped too. This has
two uses: `serial.py` gives the call another lowering, and `checkify` does not look inside it.
"""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import equinox as eqx
import jax
from jax.extend import linear_util
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Primitive, jaxprs_in_params
from jaxtyping import Array

from . import primitives
from .arrays import replaced
from .traces import trace

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Names = frozenset[str]
_INDEXING = frozenset(["gather", "scatter", "scatter-add", "scatter-max", "scatter-min"])
# JAX caches its work by the identity of a trace, so each is rewritten once. None means unchanged.
_rewritten: weakref.WeakKeyDictionary[Any, dict[_Names, Any]] = weakref.WeakKeyDictionary()


class Call(NamedTuple):
    """A wrapped primitive and its parameters. `names` are the primitives to wrap in its rules."""

    primitive: Primitive
    params: tuple[tuple[str, Any], ...]
    names: _Names


def wrap(names: _Names, f: _Function) -> _Function:
    """`f`, a function of arrays, with the primitives of these names wrapped."""

    def run(*operands: Any) -> Any:
        traced = trace(f, *operands)
        return traced._replace(jaxpr=_rewrite(names, traced.jaxpr))(*operands)

    return cast(_Function, run)


def out_of_range_ok(f: Callable[[], Array]) -> Array:
    """`f()`, which relies on JAX to drop or fill the indices that are out of range.

    `checkify` would report those as errors, whatever the `mode`.
    """
    return wrap(_INDEXING, f)()


def _rewrite(names: _Names, x: Any) -> Any:
    """Wraps the named primitives in each trace that the pytree `x` holds."""

    def on_leaf(x: Any) -> Any:
        if not isinstance(x, Jaxpr | ClosedJaxpr):
            return x
        if names not in (known := _rewritten.setdefault(x, {})):
            jaxpr = x if isinstance(x, Jaxpr) else x.jaxpr
            eqns, known[names] = [_rewrite_equation(names, eqn) for eqn in jaxpr.eqns], None
            if list(map(id, eqns)) != list(map(id, jaxpr.eqns)):
                new = jaxpr.replace(eqns=eqns)
                known[names] = new if x is jaxpr else x.replace(jaxpr=new)
        return x if known[names] is None else known[names]

    return jax.tree.map(on_leaf, x)


def _rewrite_equation(names: _Names, eqn: JaxprEqn) -> JaxprEqn:
    if eqn.primitive.name in names:
        call = Call(eqn.primitive, tuple(eqn.params.items()), names)
        return eqn.replace(primitive=wrapped_p, params=dict(call=call))
    new = {}
    for key, x in eqn.params.items():
        if isinstance(x, linear_util.WrappedFun):  # It is traced only if a derivative is taken.
            new[key] = _rewrite_rule(names, x, is_backward=key == "bwd")
        elif any(jaxprs_in_params({key: x})) and _ids(y := _rewrite(names, x)) != _ids(x):
            new[key] = y
    return eqn.replace(params=eqn.params | new) if new else eqn


def _ids(tree: Any) -> list[int]:
    return list(map(id, jax.tree.leaves(tree)))


def _rewrite_rule(
    names: _Names, rule: linear_util.WrappedFun, is_backward: bool
) -> linear_util.WrappedFun:
    """Wraps the named primitives in the rule of a custom derivative.

    A backward rule computes on arrays, so it is traced here. The other rules return a trace.
    """

    def run(*arguments: Any) -> Any:
        if not is_backward:
            return _rewrite(names, rule.call_wrapped(*arguments))
        (arrays, rest), others = eqx.partition(arguments, eqx.is_array), []

        def on_arrays(arrays: Any) -> Any:
            out = rule.call_wrapped(*eqx.combine(arrays, rest))
            others.append(eqx.filter(out, eqx.is_array, inverse=True))
            return eqx.filter(out, eqx.is_array)

        return eqx.combine(wrap(names, on_arrays)(arrays), *others)

    return linear_util.wrap_init(run, debug_info=rule.debug_info)


def unwrapped(*operands: Any, call: Call) -> list[Array]:
    out = call.primitive.bind(*operands, **dict(call.params))
    return list(out) if call.primitive.multiple_results else [out]


def _result_types(*operands: Any, call: Call) -> list[Any]:
    out, _ = call.primitive.abstract_eval(*operands, **dict(call.params))
    return list(out) if call.primitive.multiple_results else [out]


def _as_function(call: Call, operands: Sequence[Any]) -> Callable[[dict[int, Any]], list[Array]]:
    """The call as a function of `{position: operand}`. The other operands stay fixed."""
    return lambda own: unwrapped(*replaced(operands, own), call=call)


def _jvp(operands: Sequence[Any], tangents: Sequence[Any], *, call: Call) -> Any:
    moving = {i: dx for i, dx in enumerate(tangents) if dx is not None}

    def run(operands: Sequence[Any], moving: dict[int, Any]) -> Any:
        own = {i: operands[i] for i in moving}
        out, found = jax.jvp(_as_function(call, operands), (own,), (moving,))
        return out, [None if dx.dtype == jax.dtypes.float0 else dx for dx in found]

    return wrap(call.names, run)(list(operands), moving)


def _transpose(cotangents: Any, operands: Any, linear: Sequence[bool], *, call: Call) -> Any:
    unknown = {i: x for i, x in enumerate(operands) if linear[i]}
    known = [None if i in unknown else x for i, x in enumerate(operands)]

    def run(known: list[Any], cotangents: list[Any]) -> Any:
        def used(own: dict[int, Any]) -> list[Any]:
            pairs = zip(_as_function(call, known)(own), cotangents, strict=True)
            return [None if cotangent is None else x for x, cotangent in pairs]

        return jax.linear_transpose(used, unknown)(cotangents)[0]

    found = wrap(call.names, run)(known, list(cotangents))
    return [found.get(i) for i in range(len(operands))]


def _batch(axis: Any, operands: Sequence[Any], dims: Sequence[Any], *, call: Call) -> Any:
    mapped = jax.vmap(functools.partial(unwrapped, call=call), tuple(dims))
    out = wrap(call.names, mapped)(*operands)
    return out, [0] * len(out)


wrapped_p = primitives.new_plain_primitive("wrapped", _result_types, unwrapped, _batch)
primitives.def_jvp(wrapped_p, _jvp)
primitives.def_transpose(wrapped_p, _transpose)
