"""The choice of backend, and the switch for run-time checks."""

import contextlib
import os
from collections.abc import Iterator
from typing import Literal, cast, get_args

import jax

from . import target
from .cpu import loader
from .cuda import loader as cuda

Backend = Literal["auto", "native", "portable", "cuda"]


def _parse_backend(name: object, source: str) -> Backend:
    if name not in get_args(Backend):
        raise ValueError(
            f"{source} must be 'auto', 'native', 'portable' or 'cuda', but it is {name!r}."
        )
    return cast(Backend, name)


_backend = jax.make_user_context(
    _parse_backend(os.environ.get("RAGGED_BACKEND") or "auto", "RAGGED_BACKEND")
)
_checks = jax.make_user_context(True)


@contextlib.contextmanager
def options(*, backend: Backend | None = None, checks: bool | None = None) -> Iterator[None]:
    """Set options inside a `with` block. They are part of the key of `jax.jit`'s cache.

    An option that is left out keeps its current value.

    Args:
        backend: `"auto"` (the default, unless `RAGGED_BACKEND` sets another) uses the
            compiled kernels on a CPU if they are installed. `"native"` raises if they are
            not. Both use plain JAX on an accelerator. `"portable"` uses plain JAX everywhere, as
            `jax.export` always does. `"cuda"` is like `"auto"`, but uses the CUDA kernels on an
            NVIDIA GPU. It raises if they were not built, or if JAX has no such GPU.
        checks: `False` drops the checks that run on traced data. Bad offsets then give
            unspecified values, but never touch memory out of bounds.

    >>> with ragged.options(backend="portable"):
    ...     ragged.backend()
    'portable'
    """
    if checks is not None and not isinstance(checks, bool):
        raise TypeError(f"checks must be True or False, but it is {checks!r}.")
    chosen = requested_backend() if backend is None else _parse_backend(backend, "backend")
    with _backend(chosen), _checks(checks_enabled() if checks is None else checks):
        yield


def backend() -> Literal["native", "portable", "cuda"]:
    """The backend that operations on the default device use under the current options.

    >>> ragged.backend() in ("native", "portable", "cuda")
    True
    """
    device = jax.default_device.value or jax.default_backend()
    on_cpu = getattr(device, "platform", device) == "cpu"
    if cuda.is_in_use(requested_backend()) and (not on_cpu or target.on_accelerator()):
        return "cuda"
    return "native" if on_cpu and loader.is_in_use(requested_backend()) else "portable"


def requested_backend() -> Backend:
    return _backend.value


def checks_enabled() -> bool:
    return _checks.value
