"""Makes JAX primitives. All use of `jax.interpreters` is here.

`custom_vjp` has no forward mode, `linear_call` no `vmap` and `custom_vmap` no reverse
mode, so only a primitive gives a foreign call every transform.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import jax
import jax.core
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Jaxpr, Primitive
from jax.interpreters import ad, batching, mlir, partial_eval, xla
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec
from jaxtyping import Array, Bool, PyTree

from . import config, partition, target
from .arrays import Operand, masked_tree
from .cuda import loader as cuda
from .handler_call import lower_call


@runtime_checkable
class TunedForm(Protocol):
    """A handler behind XLA's FFI that computes a kernel on one platform."""

    symbol: str  # Its name in XLA's registry.
    attributes: Sequence[str]  # The static parameters that it is given.

    def can_run(self, dtypes: Mapping[str, Any], backend: config.Backend) -> bool:
        """Whether it is installed, and takes arguments of these dtypes."""
        ...

    def can_write(self, results: Sequence[Any]) -> bool:
        """Whether it can give results of these shapes and dtypes."""
        ...

    def scratch_words(self, shapes: Sequence[Sequence[int]]) -> int | None:
        """How many int32 of scratch memory one member needs, or None if it takes no scratch.

        `shapes` are those of that member's arguments, and then of its results.
        """
        ...


def bind(primitive: Primitive, /, *operands: Any, **params: Any) -> Sequence[Any]:
    # In shard_map, all operands must vary over the same mesh axes. The gradient of this cast is a
    # psum. Without it, a replicated operand would get only one device's share of its gradient.
    axes = frozenset().union(*map(partition.varying_axes, operands))
    return primitive.bind(*(partition.vary(x, axes) for x in operands), **params)


def _to_front(x: Any, dim: int | None, axis: Any, mesh: AbstractMesh) -> Array:
    """`x` with the mapped axis first. An unmapped `x` is repeated along a new first axis."""
    if dim is None and axis.explicit_mesh_axis and jax.typeof(x).sharding.mesh.empty:
        # JAX would leave an array that is on no mesh yet, such as a constant, unsharded.
        spread = NamedSharding(mesh, PartitionSpec(axis.explicit_mesh_axis))
        return lax.broadcast(x, (axis.size,), out_sharding=spread)
    return batching.bdim_at_front(x, dim, axis.size, axis.explicit_mesh_axis)


def _declare(name: str, result_types: Callable[..., Any], batch: Callable[..., Any]) -> Primitive:
    """A primitive that gives a list of results. `vmap` calls `batch` only if it maps an operand."""
    primitive = Primitive(f"ragged_{name}")
    primitive.multiple_results = True
    primitive.def_abstract_eval(result_types)

    def batch_if_mapped(axis: Any, operands: Any, dims: Sequence[Any], /, **params: Any) -> Any:
        if any(dim is not None for dim in dims):
            return batch(axis, operands, dims, **params)
        results = primitive.bind(*operands, **params)
        return results, [None] * len(results)

    batching.fancy_primitive_batchers[primitive] = batch_if_mapped
    return primitive


def new_primitive(
    name: str,
    result_types: Callable[..., Any],
    shared: Sequence[bool],
    batch_instead: Callable[..., Sequence[Array] | None] | None = None,
) -> Primitive:
    """A primitive whose operands and results start with one batch axis for each `vmap`.

    An operand that is `shared` may have size 1 on such an axis, in place of being copied.
    `batch_instead(size, operands, dims, **params)` may give the results of a `vmap` in another
    way. If it gives None, the `vmap` adds its axis as usual.
    """

    def batch(axis: Any, operands: Sequence[Any], dims: Sequence[Any], /, **params: Any) -> Any:
        if batch_instead and (results := batch_instead(axis.size, operands, dims, **params)):
            return results, [0] * len(results)
        mesh = partition.mesh_of([jax.typeof(x) for x in operands])
        stacked = [
            x[None] if dim is None and share else _to_front(x, dim, axis, mesh)
            for x, dim, share in zip(operands, dims, shared, strict=True)
        ]
        results = bind(primitive, *stacked, **params)
        return results, [0] * len(results)

    primitive = _declare(name, result_types, batch)
    primitive.def_impl(functools.partial(xla.apply_primitive, primitive))
    return primitive


def new_plain_primitive(
    name: str, types: Callable[..., Any], plain: Callable[..., Any], batch: Callable[..., Any]
) -> Primitive:
    """A primitive that just runs the function `plain`, but has its own rules under transforms.

    `plain` and `types` each give a list, with one entry per result.
    `batch(axis, operands, dims, **params)` gives the results of a `vmap`, and their mapped axes.
    """
    primitive = _declare(name, types, batch)
    primitive.def_impl(plain)
    mlir.register_lowering(primitive, mlir.lower_fun(plain, multiple_results=True))
    return primitive


def without_dead_code(jaxpr: Jaxpr) -> Jaxpr:
    return partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars), instantiate=True)[0]


def lower_function(function: Callable[..., Sequence[Array]], ctx: Any, *operands: Any) -> Any:
    """Lowers plain JAX in place of a primitive."""
    # The results' types are already settled, so the function is traced with no sharding in its
    # types. With varying axes, loop carries would mismatch. With explicit ones, JAX would refuse
    # many gathers.
    mesh = partition.mesh_of(ctx.avals_in)
    mesh = mesh.update_axis_types(dict.fromkeys(mesh.explicit_axes, AxisType.Auto))
    sharding = NamedSharding(mesh, PartitionSpec())
    avals = [jax.core.ShapedArray(a.shape, a.dtype, sharding=sharding) for a in ctx.avals_in]
    with jax.sharding.use_abstract_mesh(mesh):
        lower = mlir.lower_fun(function, multiple_results=True)
        return lower(ctx.replace(avals_in=avals), *operands)


def is_exporting(ctx: Any) -> bool:
    return ctx.module_context.lowering_parameters.for_export


def only_platform(ctx: Any) -> str | None:
    """The platform that a rule lowers for, or None in an export for several."""
    first, *others = ctx.platforms or ctx.module_context.platforms
    return None if others else first


def_lowering = mlir.register_lowering


def _lower_tuned(form: TunedForm, ctx: Any, /, *operands: Any, **params: Any) -> Any:
    attributes = {name: params[name] for name in form.attributes}
    rank = ctx.avals_in[0].ndim - 1
    words = form.scratch_words([x.shape[rank:] for x in (*ctx.avals_in, *ctx.avals_out)])
    if words is None:
        return lower_call(form.symbol, ctx, *operands, **attributes)
    # The scratch is one more result, so XLA plans its memory with that of the other arrays.
    scratch = jax.core.ShapedArray((*ctx.avals_out[0].shape[:rank], words), jnp.dtype("int32"))
    ctx = ctx.replace(avals_out=[*ctx.avals_out, scratch])
    return list(lower_call(form.symbol, ctx, *operands, **attributes))[:-1]


def def_kernel_lowerings(
    primitive: Primitive,
    names: Sequence[str],
    lower_portable: Callable[..., Any],
    tuned: Mapping[str, TunedForm],
    lower_instead: Callable[..., Any] | None = None,
    *,
    cacheable: bool = True,
) -> None:
    """Lowers to a platform's tuned form where that can run, and to plain JAX everywhere else.

    `names` are those of the operands. `lower_instead` is tried first, and declines by giving None.
    """

    def lower(
        form: TunedForm | None, ctx: Any, /, *operands: Any, backend: config.Backend, **params: Any
    ) -> Any:
        # An exported program may run where the compiled kernels are not installed.
        exporting = is_exporting(ctx)
        if not exporting:
            cuda.is_in_use(backend)  # Raises if "cuda" was chosen and cannot run, even on a CPU.
        with config.options(backend=backend):
            if lower_instead and (found := lower_instead(ctx, *operands, **params)) is not None:
                return found
        dtypes = {name: x.dtype for name, x in zip(names, ctx.avals_in, strict=True)}
        if (
            form is not None
            and not exporting
            and form.can_write(ctx.avals_out)
            and form.can_run(dtypes, backend)
        ):
            return _lower_tuned(form, ctx, *operands, **params)
        with config.options(backend=backend):  # A portable form may call other kernels.
            return lower_portable(ctx, *operands, **params)

    def lower_for(platform: str | None, ctx: Any, /, *operands: Any, **params: Any) -> Any:
        platform = platform or only_platform(ctx)
        if platform == "cpu":  # The tests run an accelerator's forms, and emulated CUDA, on a CPU.
            form = tuned.get("cuda" if target.on_accelerator() else "cpu")
            return lower(form, ctx, *operands, **params)
        # An export for several platforms gets a TPU's forms, which do not depend on XLA's fusion.
        with target.accelerator_forms("gpu" if platform in ("cuda", "rocm") else "tpu"):
            return lower(tuned.get(platform or ""), ctx, *operands, **params)

    # In an export for several platforms, JAX can choose among rules only if they are cacheable.
    for platform in (None, "cpu", "cuda") if cacheable else (None,):
        rule = functools.partial(lower_for, platform)
        def_lowering(primitive, rule, platform=platform, cacheable=cacheable)


def _none_if_zero(xs: Sequence[Any]) -> list[Any]:
    return [None if isinstance(x, ad.Zero) else x for x in xs]


def _zero_tangent(x: Any) -> ad.Zero:
    return ad.Zero(jax.typeof(x).to_tangent_aval())


def def_jvp(primitive: Primitive, rule: Callable[..., tuple[Any, Any]]) -> None:
    """`rule(operands, tangents, **params)` gives results and tangents. None stands for zero."""

    def jvp(operands: Any, tangents: Any, /, *, backend: Any = None, **params: Any) -> Any:
        with config.options(backend=backend):
            results, found = rule(operands, _none_if_zero(tangents), **params)
        pairs = zip(results, found, strict=True)
        return results, [_zero_tangent(x) if dx is None else dx for x, dx in pairs]

    ad.primitive_jvps[primitive] = jvp


def def_transpose(primitive: Primitive, rule: Callable[..., Sequence[Array | None]]) -> None:
    """`rule(cotangents, operands, linear, **params)` gives cotangents. None stands for zero.

    Where `linear` is true, the operand is only an abstract value.
    """

    def transpose(cotangents: Any, /, *operands: Any, backend: Any = None, **params: Any) -> Any:
        cotangents = _none_if_zero(cotangents)
        if all(x is None for x in cotangents):
            return [None] * len(operands)
        linear = [ad.is_undefined_primal(x) for x in operands]
        known = [x.aval if ad.is_undefined_primal(x) else x for x in operands]
        with config.options(backend=backend):
            return rule(cotangents, known, linear, **params)

    ad.primitive_transposes[primitive] = transpose


_stop_p = Primitive("ragged_stop_gradient")
_stop_p.def_impl(lambda x: x)
_stop_p.def_abstract_eval(lambda x: x)
ad.primitive_jvps[_stop_p] = lambda xs, _: (_stop_p.bind(*xs), _zero_tangent(*xs))
ad.primitive_transposes[_stop_p] = lambda cotangent, x: [None]
batching.defvectorized(_stop_p)
def_lowering(_stop_p, lambda ctx, x: [x])


def linear_stop_gradient(x: Any) -> Any:
    """Stops the gradient of a copy that no result depends on.

    JAX's linear solvers transpose a function, and `lax.stop_gradient` cannot be transposed.
    """
    return _stop_p.bind(x) if jnp.issubdtype(x.dtype, jnp.inexact) else x


def stop_gradient_unless(live: Bool[Operand, "..."], tree: PyTree) -> PyTree[Array]:
    """`tree` with the same values, but with no gradient where `live` is false."""
    return masked_tree(live, tree, jax.tree.map(linear_stop_gradient, tree))


def lower_host_call(function: Callable[..., Any], ctx: Any, *operands: Any) -> Any:
    """Lowers a call of a Python function of NumPy arrays, on each device that reaches it."""
    types = ctx.avals_in, ctx.avals_out
    return mlir.emit_python_callback(
        ctx, function, None, operands, *types, has_side_effect=False, returns_token=False
    )[0]
