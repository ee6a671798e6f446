"""Makes JAX primitives of kernels. All use of `jax.interpreters` is here.

`custom_vjp` has no forward mode, `linear_call` no `vmap` and `custom_vmap` no reverse
mode, so only a primitive gives a foreign call every transform.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec
from jaxtyping import Array, Bool, Int32

from . import config, partition
from .arrays import Offsets
from .cpu import loader as native
from .portable import reduce as portable


def varying_axes(x: Any) -> frozenset[Any]:
    """The mesh axes along which `x` may differ between the devices of a `shard_map`."""
    return jax.typeof(x).manual_axis_type.varying


def vary(x: Array, axes: frozenset[Any]) -> Array:
    missing = axes - varying_axes(x)
    return lax.pcast(x, tuple(sorted(missing, key=str)), to="varying") if missing else x


def _bind(primitive: Primitive, *operands: Array, **params: Any) -> Array:
    # In shard_map, all operands must vary over the same mesh axes. The cast transposes to
    # a psum; without it, a replicated operand would get one device's gradient alone.
    axes = frozenset().union(*map(varying_axes, operands))
    return primitive.bind(*(vary(x, axes) for x in operands), **params)


def _lower_function(function: Callable[..., Array], ctx: Any, *operands: Any) -> Any:
    # The result's type is settled, so the function is spared the rules of sharding in types:
    # varying axes would make loop carries mismatch, and explicit ones refuse many gathers.
    mesh = partition.mesh_of(ctx.avals_in)
    mesh = mesh.update_axis_types(dict.fromkeys(mesh.explicit_axes, AxisType.Auto))
    sharding = NamedSharding(mesh, PartitionSpec())
    avals = [jax.core.ShapedArray(a.shape, a.dtype, sharding=sharding) for a in ctx.avals_in]
    with jax.sharding.use_abstract_mesh(mesh):
        lower = mlir.lower_fun(function, multiple_results=False)
        return lower(ctx.replace(avals_in=avals), *operands)


def _to_front(x: Array, dim: int | None, axis: Any, mesh: AbstractMesh) -> Array:
    """`x` with the mapped axis first, which it gains if it has none."""
    if dim is None and axis.explicit_mesh_axis and jax.typeof(x).sharding.mesh.empty:
        # JAX would leave an array that is on no mesh yet, such as a constant, unsharded.
        spread = NamedSharding(mesh, PartitionSpec(axis.explicit_mesh_axis))
        return lax.broadcast(x, (axis.size,), out_sharding=spread)
    return batching.bdim_at_front(x, dim, axis.size, axis.explicit_mesh_axis)


def _new_primitive(name: str, output_type: Callable[..., Any], shared: int = 0) -> Primitive:
    """A primitive whose operands start with the same batch axes, one for each `vmap`.

    The first `shared` may have size 1 on such an axis, in place of being copied.
    """
    primitive = Primitive(f"ragged_{name}")
    primitive.def_impl(functools.partial(xla.apply_primitive, primitive))
    primitive.def_abstract_eval(output_type)

    def batch(axis: Any, operands: Sequence[Array], dims: Sequence[Any], **params: Any) -> Any:
        if all(dim is None for dim in dims):
            return primitive.bind(*operands, **params), None
        mesh = partition.mesh_of([jax.typeof(x) for x in operands])
        stacked = [
            x[None] if dim is None and i < shared else _to_front(x, dim, axis, mesh)
            for i, (x, dim) in enumerate(zip(operands, dims, strict=True))
        ]
        return _bind(primitive, *stacked, **params), 0

    batching.fancy_primitive_batchers[primitive] = batch
    return primitive


def _def_backends(
    primitive: Primitive,
    lower_portable: Callable[..., Any],
    is_native: Callable[[Any], bool],
    cacheable: bool = True,
) -> None:
    """Lowers to the handler of the primitive's name where it can, and otherwise to plain JAX."""
    native.declare(primitive.name)

    def lower(ctx: Any, *operands: Any, backend: config.Backend, **params: Any) -> Any:
        return lower_portable(ctx, *operands, **params)

    def lower_cpu(ctx: Any, *operands: Any, backend: config.Backend, **params: Any) -> Any:
        # An exported program may run where this library is not installed.
        exporting = ctx.module_context.lowering_parameters.for_export
        if exporting or not (config.native_on_cpu(backend) and is_native(ctx)):
            return lower_portable(ctx, *operands, **params)
        params.pop("size", None)  # The output's shape says it.
        return partition.lower_call(primitive.name, ctx, *operands, **params)

    mlir.register_lowering(primitive, lower, cacheable=cacheable)
    mlir.register_lowering(primitive, lower_cpu, platform="cpu", cacheable=cacheable)


def _for_each_member(function: Callable[..., Any], offsets: Array, *arrays: Any) -> Any:
    """Applies a function of unbatched offsets and arrays over the batch axes."""
    if offsets.ndim == 1:
        return function(offsets, *arrays)
    operands = (offsets, *arrays)
    size = next((len(x) for x in operands if x is not None and len(x) != 1), 1)
    axes = [0 if x is None or len(x) == size else None for x in operands]
    members = [x if axis == 0 else x[0] for x, axis in zip(operands, axes, strict=True)]
    return jax.vmap(functools.partial(_for_each_member, function), in_axes=axes)(*members)


class Kernel:
    """A differentiable function of `(offsets, *arrays)`, on either backend.

    The portable function, which names the kernel, and the rules are written for one member
    of a batch. A kernel ignores the padding of its inputs and zeroes that of its output.

    Args:
        output: `output(offsets, *arrays, **params)` gives the result's shape and dtype from
            those of the operands. By default the result is like the last array.
        is_native: Whether the compiled kernel takes a last array of this dtype.
        shared: How many leading operands `vmap` may share among the members, uncopied. The
            last operand is never shared.
    """

    def __init__(
        self,
        function: Callable[..., Array],
        output: Callable[..., tuple[tuple[int, ...], Any]] | None = None,
        *,
        is_native: Callable[[Any], bool] = native.is_number,
        shared: int = 1,
    ) -> None:
        def output_type(*operands: Any, backend: str, **params: Any) -> Any:
            x, axis = operands[-1], operands[0].ndim - 1
            if x.sharding.mesh.empty:  # A constant joins the mesh of the other operands.
                x = x.update(sharding=NamedSharding(partition.mesh_of(operands), x.sharding.spec))
            if output is None:
                return x
            members = (jax.ShapeDtypeStruct(a.shape[axis:], a.dtype) for a in operands)
            shape, dtype = output(*members, **params)
            spec = [*x.sharding.spec[:axis], *[None] * len(shape)]
            if shape[1:] == x.shape[axis + 1 :]:
                spec[axis + 1 :] = x.sharding.spec[axis + 1 :]
            return x.update(
                shape=(*x.shape[:axis], *shape),
                dtype=jnp.dtype(dtype),
                weak_type=x.weak_type and dtype == x.dtype,
                sharding=x.sharding.update(spec=x.sharding.spec.update(partitions=spec)),
            )

        def lower_portable(ctx: Any, *operands: Any, **params: Any) -> Any:
            (out,) = ctx.avals_out

            def run(offsets: Array, *arrays: Array) -> Array:
                if out.size == 0:
                    return jnp.zeros(out.shape, out.dtype)
                # XLA folds a scatter of constants very slowly.
                offsets, *rest = map(lax.optimization_barrier, (offsets, *arrays))
                return _for_each_member(functools.partial(function, **params), offsets, *rest)

            return _lower_function(run, ctx, *operands)

        self._primitive = _new_primitive(function.__name__, output_type, shared)
        _def_backends(
            self._primitive, lower_portable, lambda ctx: is_native(ctx.avals_in[-1].dtype)
        )

    def __call__(self, offsets: Offsets, *arrays: Array, **params: Any) -> Array:
        backend = config.requested_backend()
        return _bind(self._primitive, offsets, *arrays, backend=backend, **params)

    def def_tangent(self, rule: Callable[..., Array]) -> Callable[..., Array]:
        """Registers `rule(offsets, out, *arrays, *tangents, **params)`.

        An array that is not being differentiated has the tangent `None`.
        """

        def jvp(primals: Any, tangents: Any, *, backend: config.Backend, **params: Any) -> Any:
            offsets, *arrays = primals
            out = self._primitive.bind(*primals, backend=backend, **params)
            if not jnp.issubdtype(out.dtype, jnp.inexact):
                return out, ad.Zero(jax.typeof(out).to_tangent_aval())
            tangents = [None if isinstance(t, ad.Zero) else t for t in tangents[1:]]
            with config.options(backend=backend):
                tangent = functools.partial(rule, **params)
                return out, _for_each_member(tangent, offsets, out, *arrays, *tangents)

        ad.primitive_jvps[self._primitive] = jvp
        return rule

    def def_transpose(self, rule: Callable[..., Array]) -> Callable[..., Array]:
        """Registers `rule(offsets, *arrays, cotangent, input_size, **params)`.

        The array in which the kernel is linear is `None`, and `input_size` is its length.
        """

        def transpose(
            cotangent: Any, *operands: Any, backend: config.Backend, **params: Any
        ) -> Any:
            results: list[Any] = [None] * len(operands)
            if isinstance(cotangent, ad.Zero):
                return results
            (linear,) = (i for i, x in enumerate(operands) if ad.is_undefined_primal(x))
            shape, axis = operands[linear].aval.shape, operands[0].ndim - 1
            known = [None if i == linear else x for i, x in enumerate(operands)]
            with config.options(backend=backend):
                pull = functools.partial(rule, input_size=shape[axis], **params)
                result = _for_each_member(pull, operands[0], *known[1:], cotangent)
            shared = [i for i in range(axis) if result.shape[i] != shape[i]]
            results[linear] = result.sum(shared, keepdims=True) if shared else result
            return results

        ad.primitive_transposes[self._primitive] = transpose
        return rule

    def def_batch_transpose(self, position: int, rule: Callable[..., Array]) -> None:
        """Wraps the transpose for one operand with a rule that sees the whole batch.

        It is `rule(by_member, linear_type, cotangent, *operands)`, where `by_member()` gives
        what the rule of `def_transpose` would.
        """
        inner = ad.primitive_transposes[self._primitive]

        def transpose(cotangent: Any, *operands: Any, backend: config.Backend) -> Any:
            by_member = functools.partial(inner, cotangent, *operands, backend=backend)
            linear = operands[position]
            if isinstance(cotangent, ad.Zero) or not ad.is_undefined_primal(linear):
                return by_member()
            with config.options(backend=backend):
                out = rule(lambda: by_member()[position], linear.aval, cotangent, *operands)
            return [out if i == position else None for i in range(len(operands))]

        ad.primitive_transposes[self._primitive] = transpose


def _lower_portable_check(ctx: Any, *operands: Any, message: str) -> Any:
    if ctx.module_context.lowering_parameters.for_export:
        raise ValueError(
            "This function checks traced data at run time, which jax.export cannot serialise.\n"
            "Export it inside `with ragged.options(checks=False):`. The check reads: " + message
        )
    return _lower_function(functools.partial(portable.check, message=message), ctx, *operands)


def _check_type(bad: Any, numbers: Any, **params: Any) -> Any:
    return bad.update(weak_type=False)


def _lower_joint_check(ctx: Any, *operands: Any, **params: Any) -> Any:
    check = functools.partial(_check_p.bind, **params)
    axes, devices = partition.axes_in_step(ctx), partition.automatic_devices(ctx)
    if axes or devices > 1:
        check = functools.partial(partition.fail_together, check, axes, devices)
    return _lower_function(check, ctx, *operands)


# Neither is cacheable: on a TPU each host callback needs a channel of its own, and whether
# the devices can fail together depends on the place in the program.
_check_p = _new_primitive("check", _check_type)
_def_backends(_check_p, _lower_portable_check, lambda ctx: True, cacheable=False)
_joint_check_p = _new_primitive("joint_check", _check_type)
mlir.register_lowering(_joint_check_p, _lower_joint_check, cacheable=False)


def runtime_check(
    bad: Bool[Array, ""], numbers: Int32[Array, " count"], message: str
) -> Bool[Array, ""]:
    """True, or a run-time error with `message.format(*numbers)` if `bad`.

    The check runs only if something depends on its result.
    """
    return _bind(_joint_check_p, bad, numbers, message=message, backend=config.requested_backend())


_frozen_p = Primitive("ragged_frozen")
_frozen_p.def_impl(lambda x: x)
_frozen_p.def_abstract_eval(lambda x: x)
ad.primitive_jvps[_frozen_p] = lambda xs, _: (
    _frozen_p.bind(*xs),
    ad.Zero(jax.typeof(*xs).to_tangent_aval()),
)
ad.primitive_transposes[_frozen_p] = lambda cotangent, x: [None]
batching.defvectorized(_frozen_p)
mlir.register_lowering(_frozen_p, lambda ctx, x: [x])


def frozen(x: Array) -> Array:
    """`stop_gradient`, for a copy that no result depends on. Unlike that, it can be transposed,
    as the linear solvers need.
    """
    return _frozen_p.bind(x) if jnp.issubdtype(x.dtype, jnp.inexact) else x
