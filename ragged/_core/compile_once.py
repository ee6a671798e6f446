"""Caches the compiled program of an operation that takes a user's function, outside `jit`."""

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

# A program is kept for as long as the user's function lives. Each operation also keeps its latest
# program, because a bound method or a lambda is a new object in every call of a loop.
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
    """A cached form of `partial(worker, f, option)`.

    The worker must call `f` on one item of each of `operands`. Outside `jit`, JAX would compile the
    worker's loops in every call, and keep every program. Here the arrays that `f` closes over
    become arguments, so one program serves all calls. `f` is still traced each time, because
    those arrays may have changed.

    If `f` wraps a user's function, pass that function as `owner`, so that it keeps the program.
    """
    mirror, types = mirrored(f), item_type(operands)

    def direct(*args: Any) -> Any:
        run = functools.partial(worker, mirror, option)
        # Under `grad` alone, a fresh `jit` lets JAX free the programs after the call.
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

    # Traced operands skip the cache: in `shard_map` they need casts that the cached trace lacks.
    return lambda *args: (direct if is_traced(*jax.tree.leaves(args)) else compiled())(*args)
