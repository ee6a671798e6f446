"""Declaring a kernel. One declaration gives it a result type, `vmap`, derivatives and lowerings."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import NamedSharding
from jaxtyping import Array

from . import config, partition, primitives, provenance, target
from .arrays import Operand, replaced
from .members import (
    Unknown,
    for_each_member,
    map_in_steps,
    members_per_step,
    num_bytes,
    sum_in_steps,
)
from .primitives import TunedForm

# What the main axis of an array runs over. "slots" and "rows" are those that the kernel's first
# argument, its offsets, describes.
Along = Literal["offsets", "slots", "rows", "other"]


@dataclasses.dataclass(frozen=True)
class Argument:
    """How a kernel reads one array.

    Args:
        along: What its main axis runs over. If that is slots, no result may depend on its padding.
        axis: Which axis is the main one, not counting the batch axes.
        shared: Whether the kernel takes one copy for all members, when `vmap` does not map this
            argument. That copy has size 1 on the batch axis. Otherwise each member gets a copy of
            its own, and if those would be large, the members run a few at a time.
    """

    along: Along
    axis: int = 0
    shared: bool = False


OFFSETS = Argument("offsets", shared=True)
SLOTS = Argument("slots")
PER_ROW = Argument("rows")
SHARED_SLOTS = Argument("slots", shared=True)
SHARED_PER_ROW = Argument("rows", shared=True)
SHARED_OTHER = Argument("other", shared=True)


@dataclasses.dataclass(frozen=True)
class Result:
    """One array that a kernel writes.

    Args:
        along: What its main axis runs over.
        axis: Which axis is the main one, not counting the batch axes.
        padding: For a result along slots, the value that the kernel leaves in the padding.
        like: The name of the argument that it resembles. The result takes that argument's weak
            type if their dtypes match, and its sharding along the features if those match.
        type: Gives one member's shape and dtype. It is called like the portable form, but with
            shapes and dtypes in place of arrays. The default is the type of `like`, with one
            entry per row if the result runs along rows.
    """

    along: Along
    axis: int = 0
    padding: int | float | None = None
    like: str | None = None
    type: Callable[..., tuple[tuple[int, ...], Any]] | None = None

    def __post_init__(self) -> None:
        if (self.along == "slots") != (self.padding is not None):
            raise TypeError("A result along slots must state its padding, and no other result may.")
        if self.like is None and self.type is None:
            raise TypeError("A result needs like= or type=.")


class Kernel:
    """A function of arrays that works under every JAX transform, on every platform.

    Call it with its arguments in order, and with static parameters as keywords. It returns one
    array, or a tuple if it has several results. Each `vmap` adds a leading batch axis to a single
    call. The portable form and the rules never see those axes: they work on one member.

    Args:
        portable: The kernel in plain JAX. Its name becomes the name of the primitive.
        arguments: Each array by name, in order. The first one is the offsets.
        results: Each array that it returns.
        tuned: A faster form by platform, "cpu" or "cuda". The portable form runs everywhere else.
        beside_cuda: A function that computes this kernel by calling others, which have CUDA forms.
            Under the CUDA backend it replaces the portable form, if the result is float32.
        shortcut: `shortcut(*operands)` runs during lowering, and asks `provenance.py` how the
            operands were made. It gives a function to run in place of the kernel, or None.
        tangent: `tangent(*results, *arguments, *tangents, **params)` gives the tangent of each
            result. The offsets have no entry in `tangents`, and a zero tangent is None.
        jvp: Pass this in place of `tangent` if the results and their tangents share work.
            `jvp(*arguments, *tangents, **params)` gives both.
        transpose: Needed only if some tangent rule calls this kernel on tangents.
            `transpose(*cotangents, *arguments, **params)` gives a dict, with a cotangent for each
            argument that is an `Unknown`. It is passed None for a zero cotangent.
        batch_transpose: An optional second transpose, which sees the whole batch. Without it, a
            shared argument gets one cotangent per member, which may take too much memory. It is
            called as `batch_transpose(by_member, *cotangents, *arguments, **params)`. There,
            `by_member()` falls back on `transpose`, and an unknown argument is an abstract value.
    """

    def __init__(
        self,
        portable: Callable[..., Any],
        *,
        arguments: Mapping[str, Argument],
        results: Sequence[Result],
        tuned: Mapping[str, TunedForm] | None = None,
        beside_cuda: Callable[..., Any] | None = None,
        shortcut: Callable[..., Callable[..., Any] | None] | None = None,
        tangent: Callable[..., Any] | None = None,
        jvp: Callable[..., Any] | None = None,
        transpose: Callable[..., Mapping[str, Array]] | None = None,
        batch_transpose: Callable[..., Mapping[str, Array]] | None = None,
    ) -> None:
        self.name, self.portable, self.tuned = portable.__name__, portable, tuned or {}
        self.arguments, self.results = arguments, results
        for result in results:
            like = arguments[result.like].along if result.like else None
            if result.along == "slots" and like != "slots" and result.type is None:
                raise TypeError(f"{result.like} does not run along slots, so a result needs type=.")
        if all(result.padding == 0 and result.axis == 0 for result in results):
            provenance.LEAVE_ZEROS.update(form.symbol for form in self.tuned.values())
        shared = [argument.shared for argument in arguments.values()]
        self._primitive = primitives.new_primitive(
            self.name, self._result_types, shared, batch_instead=self._batch_in_steps
        )
        lower = functools.partial(self._lower, beside_cuda)
        instead = shortcut and functools.partial(self._lower_shortcut, shortcut)
        primitives.def_kernel_lowerings(
            self._primitive, list(arguments), lower, self.tuned, instead, cacheable=not shortcut
        )
        if jvp is not None:
            primitives.def_jvp(self._primitive, functools.partial(self._jvp_from_rule, jvp))
        else:
            primitives.def_jvp(self._primitive, functools.partial(self._jvp_from_tangent, tangent))
        if transpose is not None:
            rule = functools.partial(self._cotangents, transpose, batch_transpose)
            primitives.def_transpose(self._primitive, rule)

    def __call__(self, /, *arrays: Operand, **params: Any) -> Any:
        backend = config.requested_backend()
        results = primitives.bind(self._primitive, *arrays, backend=backend, **params)
        return results[0] if len(results) == 1 else tuple(results)

    def _as_list(self, results: Any) -> list[Any]:
        return [results] if len(self.results) == 1 else list(results)

    def _result_types(self, /, *operands: Any, backend: config.Backend, **params: Any) -> list[Any]:
        rank = operands[0].ndim - 1
        # A shared argument may have size 1 on a batch axis, and is then not sharded along it.
        batch = [next((x.shape[i] for x in operands if x.shape[i] != 1), 1) for i in range(rank)]
        batch_spec = [
            next((x.sharding.spec[i] for x in operands if x.sharding.spec[i]), None)
            for i in range(rank)
        ]
        members = [jax.ShapeDtypeStruct(x.shape[rank:], x.dtype) for x in operands]

        def result_type(result: Result) -> Any:
            like = operands[list(self.arguments).index(result.like) if result.like else 0]
            shape, dtype, spec = list(like.shape[rank:]), like.dtype, [*like.sharding.spec[rank:]]
            if result.type is not None:
                features = shape[1:]
                shape, dtype = result.type(*members, **params)
                alike = result.like and list(shape[1:]) == features
                spec = [None, *spec[1:]] if alike else [None] * len(shape)
            elif result.along == "rows":
                shape[result.axis], spec[result.axis] = members[0].shape[0] - 1, None
            # A constant is on no mesh yet, and joins that of the other operands.
            mesh = partition.mesh_of(operands) if like.sharding.mesh.empty else like.sharding.mesh
            spec = like.sharding.spec.update(partitions=[*batch_spec, *spec[: len(shape)]])
            return like.update(
                shape=(*batch, *shape),
                dtype=jnp.dtype(dtype),
                weak_type=like.weak_type and dtype == like.dtype,
                sharding=NamedSharding(mesh, spec),
            )

        return [result_type(result) for result in self.results]

    def _batch_in_steps(
        self, size: Any, operands: Sequence[Any], dims: Sequence[int | None], /, **params: Any
    ) -> Sequence[Array] | None:
        """The results of a `vmap`, from a loop over a few members at a time.

        It gives None if copies of the unmapped arguments are small enough to need no loop.
        """
        unmapped = zip(operands, dims, self.arguments.values(), strict=True)
        copied = num_bytes(
            x for x, dim, argument in unmapped if dim is None and not argument.shared
        )
        needed = num_bytes(operands)
        if members_per_step(size, copied, needed) is None or not partition.on_one_device(operands):
            return None
        pairs = enumerate(zip(operands, dims, strict=True))
        mapped = {i: jnp.moveaxis(x, dim, 0) for i, (x, dim) in pairs if dim is not None}

        def on_member(own: dict[int, Array]) -> Sequence[Array]:
            return primitives.bind(self._primitive, *replaced(operands, own), **params)

        needed += num_bytes(jax.eval_shape(lambda xs: map_in_steps(on_member, xs, 1), mapped))
        step = members_per_step(size, copied, needed)
        return None if step is None else map_in_steps(on_member, mapped, step)

    def _lower(
        self, beside_cuda: Callable[..., Any] | None, ctx: Any, /, *operands: Any, **params: Any
    ) -> Any:
        on_cuda = config.requested_backend() == "cuda" and target.on_accelerator()
        suits = on_cuda and not primitives.is_exporting(ctx) and ctx.avals_out[0].dtype == "float32"
        form = functools.partial(beside_cuda if beside_cuda and suits else self.portable, **params)
        # A portable form only indexes an "other" array, such as a table. But it computes on slots
        # and rows, so `vmap` would give each member a copy of those.
        copies = [i for i, x in enumerate(self.arguments.values()) if x.along in ("slots", "rows")]
        each = functools.partial(
            for_each_member,
            copies=copies if partition.automatic_devices(ctx) == 1 else (),
            needed=num_bytes([*ctx.avals_in, *ctx.avals_out]),
        )

        def run(*arrays: Array) -> list[Array]:
            if all(x.size == 0 for x in ctx.avals_out):
                return [jnp.zeros(x.shape, x.dtype) for x in ctx.avals_out]
            # XLA folds a scatter of constants very slowly.
            hidden = map(lax.optimization_barrier, arrays)
            return self._as_list(each(form, arrays[0].ndim - 1, *hidden))

        return primitives.lower_function(run, ctx, *operands)

    def _lower_shortcut(
        self, shortcut: Callable[..., Any], ctx: Any, /, *operands: Any, **params: Any
    ) -> Any:
        # Unlike `_lower`, this adds no barriers, because a shortcut exists to let XLA fuse.
        if (form := shortcut(*operands)) is None:
            return None
        form, rank = functools.partial(form, **params), ctx.avals_in[0].ndim - 1
        return primitives.lower_function(
            lambda *arrays: self._as_list(for_each_member(form, rank, *arrays)), ctx, *operands
        )

    def _jvp_from_tangent(
        self, rule: Callable[..., Any] | None, operands: Any, tangents: Any, /, **params: Any
    ) -> tuple[list[Array], list[Array | None]]:
        results = self._as_list(self(*operands, **params))
        if not any(jnp.issubdtype(x.dtype, jnp.inexact) for x in results):
            return results, [None] * len(results)
        if rule is None:
            raise NotImplementedError(f"The kernel {self.name} declares no derivative.")
        rule, rank = functools.partial(rule, **params), operands[0].ndim - 1
        found = for_each_member(rule, rank, *results, *operands, *tangents[1:])
        return results, self._as_list(found)

    def _jvp_from_rule(
        self, rule: Callable[..., Any], operands: Any, tangents: Any, /, **params: Any
    ) -> tuple[list[Array], list[Array | None]]:
        rule, rank = functools.partial(rule, **params), operands[0].ndim - 1
        results, found = for_each_member(rule, rank, *operands, *tangents[1:])
        return self._as_list(results), self._as_list(found)

    def _cotangents(
        self,
        rule: Callable[..., Any],
        batch_rule: Callable[..., Any] | None,
        cotangents: Any,
        operands: Any,
        linear: Sequence[bool],
        /,
        **params: Any,
    ) -> list[Array | None]:
        rank = operands[0].ndim - 1
        wanted = {k: x for k, x, u in zip(self.arguments, operands, linear, strict=True) if u}

        def sum_if_shared(x: Array, shape: tuple[int, ...]) -> Array:
            axes = [i for i in range(rank) if x.shape[i] != shape[i]]
            return x.sum(axes, keepdims=True) if axes else x

        def at_once(arrays: list[Any]) -> dict[str, Array]:
            found = for_each_member(functools.partial(rule, **params), rank, *arrays)
            return {name: sum_if_shared(found[name], x.shape) for name, x in wanted.items()}

        def by_member() -> dict[str, Array]:
            pairs = zip(operands, linear, strict=True)
            known = [Unknown(x.shape[rank:]) if unknown else x for x, unknown in pairs]
            given = [x for x in (*cotangents, *known) if not isinstance(x, Unknown | None)]
            copied = num_bytes(wanted.values())
            for axis, size in enumerate(given[0].shape[:rank]):
                step = members_per_step(size, copied, copied + num_bytes(given))
                if (
                    step
                    and all(x.shape[axis] == 1 for x in wanted.values())
                    and partition.on_one_device(given)
                ):
                    return sum_in_steps(at_once, [*cotangents, *known], axis, step)
            return at_once([*cotangents, *known])

        found = (
            batch_rule(by_member, *cotangents, *operands, **params) if batch_rule else by_member()
        )
        # A kernel's result may have lost the explicit sharding that its cotangent must have.
        found = {k: partition.reshard(found[k], x.sharding.spec) for k, x in wanted.items()}
        return [found.get(name) for name in self.arguments]
