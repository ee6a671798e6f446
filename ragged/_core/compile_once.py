"""Compiling an eager call once for each function that a user passes to it, and keeping no more."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import jax
from jaxtyping import Array, PyTree

from .._kernels import AnyArray, is_staging, is_traced
from .._kernels.traces import Traced, fingerprint, trace
from .mirror import mirrored
from .user_function import item_type

# A program lives while the function does, and the latest lives until the next. So a bound method
# or a lambda, which is a new object in each call, compiles once in a loop.
_Programs = dict[Hashable, tuple[Hashable, Callable[..., Any]]]
_by_function: weakref.WeakKeyDictionary[Any, _Programs] = weakref.WeakKeyDictionary()
_latest: _Programs = {}


def _compile(worker: Callable[..., Any], option: Hashable, traced: Traced) -> Callable[..., Any]:
    bare = traced._replace(consts=[])

    @jax.jit
    def run(consts: list[Array], *args: Any) -> Any:
        return worker(bare._replace(consts=consts), option, *args)

    return run


def compile_once(
    worker: Callable[..., Any],
    f: Callable[..., Any],
    option: Hashable,
    *operands: PyTree[AnyArray],
    owner: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """`partial(worker, f, option)`, where the worker calls `f` on one item of each of `operands`.

    Outside `jit`, JAX would compile the worker's loops in each call, and keep them all. Here the
    arrays that `f` closes over become arguments. `f` is traced each time, as they may have changed.
    If `f` wraps a user's function, pass that as `owner`, so that the program lives as long as it.
    """
    mirror, types = mirrored(f), item_type(operands)

    def direct(*args: Any) -> Any:
        run = functools.partial(worker, mirror, option)
        # Under `grad` alone, the programs of this new function are freed with it.
        return (run if is_staging() else jax.jit(run))(*args)

    @functools.cache
    def compiled() -> Callable[..., Any]:
        traced = trace(mirror, *types)
        if is_traced(*traced.consts):
            return direct
        key, own = (worker, option), {}
        found = fingerprint(traced.jaxpr, with_consts=False), traced.structure
        with contextlib.suppress(TypeError):  # Not every function has a hash or a weak reference.
            own = _by_function.setdefault(f if owner is None else owner, own)
        known = dict(programs[key] for programs in (own, _latest) if key in programs)
        program = known.get(found) or _compile(worker, option, traced)
        own[key] = _latest[key] = found, program
        return functools.partial(program, traced.consts)

    # The trace has no casts between mesh axes, which operands in shard_map would need.
    return lambda *args: (direct if is_traced(*jax.tree.leaves(args)) else compiled())(*args)
