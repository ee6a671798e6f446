"""Whether a user's function is harmless: on made-up input it cannot hang, raise or have an effect.

Any other function is risky. The lists name the harmless primitives, so that one which JAX adds or
renames counts as risky.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, JaxprEqn, Primitive, jaxprs_in_params

from .arrays import replaced
from .traces import CUSTOM_DERIVATIVES, apply, nested_jaxprs, trace
from .wrapped import wrapped_p

_ARITHMETIC = """
    abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e cbrt ceil clamp
    clz complex conj cos cosh digamma div eq erf erf_inv erfc exp exp2 expm1 floor ge gt igamma
    igamma_grad_a igammac imag integer_pow is_finite le le_to lgamma log log1p logistic lt lt_to max
    min mul ne neg nextafter not or polygamma population_count pow real reduce_precision
    regularized_incomplete_beta rem round rsqrt select_n shift_left shift_right_arithmetic
    shift_right_logical sign sin sinh sqrt square sub tan tanh xor zeta eq_to log2 polynomial sinpi
"""
_MOVES = """
    bitcast_convert_type broadcast_in_dim concatenate convert_element_type copy device_put
    dynamic_slice dynamic_update_slice empty gather iota name one_minus_square optimization_barrier
    pad pvary reshape reshard rev sharding_constraint slice split squeeze stack stop_gradient tile
    transpose unstack dim_as_value platform_index
"""
_REDUCTIONS = """
    approx_top_k argmax argmin conv_general_dilated cumlogsumexp cummax cummin cumprod cumsum
    dot_general fft ragged_dot_general reduce reduce_and reduce_max reduce_min reduce_or reduce_prod
    reduce_sum reduce_window reduce_window_max reduce_window_min reduce_window_sum reduce_xor
    scatter scatter-add scatter-max scatter-min scatter-mul scatter-sub select_and_gather_add
    select_and_scatter_add sort top_k
"""
# The decompositions that iterate until they converge are left out, and so is random_gamma.
_DIRECT = """
    cholesky geqrf householder_product lu lu_pivots_to_permutation qr triangular_solve
    tridiagonal_solve random_bits random_clone random_fold_in random_seed random_split random_unwrap
    random_wrap threefry2x32
"""
# These are as harmless as the functions that they hold.
_CALLS = "checkpoint closed_call cond custom_linear_solve jit remat2 scan"
_HARMLESS = CUSTOM_DERIVATIVES.union(
    f"{_ARITHMETIC} {_MOVES} {_REDUCTIONS} {_DIRECT} {_CALLS}".split()
)


def _is_listed(primitive: Primitive, params: Mapping[str, Any]) -> bool:
    name = (params["call"].primitive if primitive is wrapped_p else primitive).name
    return name in _HARMLESS or (name.startswith("ragged_") and not name.endswith("_check"))


def _equations_if_harmless(jaxpr: Jaxpr) -> list[JaxprEqn] | None:
    """The equations of a trace at any depth, or None if one of them is risky."""
    found = list(nested_jaxprs(jaxpr))
    equations = [eqn for inner in found for eqn in inner.eqns]
    risky = any(x.effects for x in found) or not all(
        _is_listed(x.primitive, x.params) for x in equations
    )
    return None if risky else equations


def is_harmless_call(primitive: Primitive, params: Mapping[str, Any]) -> bool:
    """Whether one operation is harmless. This does not look at its derivatives."""
    return _is_listed(primitive, params) and all(
        _equations_if_harmless(inner) is not None for inner in jaxprs_in_params(params)
    )


def _derivative(eqn: JaxprEqn) -> Jaxpr:
    """The trace of a custom derivative, with respect to each operand that can have one."""
    types: list[Any] = [v.aval for v in eqn.invars]
    first = eqn.params["num_consts"]
    free = [i for i, x in enumerate(types) if i >= first and jnp.issubdtype(x.dtype, jnp.inexact)]

    def differentiate(*operands: Any) -> Any:
        def call(own: dict[int, Any]) -> list[Any]:
            out = apply(eqn, *replaced(operands, own))
            return [x for x in out if jnp.issubdtype(x.dtype, jnp.inexact)]

        own = {i: operands[i] for i in free}
        if eqn.primitive.name == "custom_jvp_call":
            return jax.jvp(call, (own,), (own,))
        out, pull = jax.vjp(call, own)
        return pull(out)

    return trace(differentiate, *types).jaxpr


def is_harmless(jaxpr: Jaxpr, order: int = 2) -> bool:
    """Whether a function is harmless, and so are its custom derivatives up to this order.

    A custom rule usually calls its own function, so without a limit the search would never end.
    """
    if (equations := _equations_if_harmless(jaxpr)) is None:
        return False
    # A jitted function that is called twice has the same equations both times.
    custom = {id(x): x for x in equations if order and x.primitive.name in CUSTOM_DERIVATIVES}
    try:
        return all(is_harmless(_derivative(eqn), order - 1) for eqn in custom.values())
    except Exception:  # A rule may refuse to run, and the user may never ask for it.
        return False
