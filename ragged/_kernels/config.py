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
    """Choose the backend, or turn off run-time checks, inside a `with` block.

    A backend is the code that computes the operations: compiled kernels, or plain JAX.

    | `backend` | On a CPU | On a GPU or a TPU |
    |---|---|---|
    | `"auto"` | Compiled kernels, or plain JAX and one warning if they are missing | Plain JAX |
    | `"native"` | Compiled kernels. If they are missing, operations raise | Plain JAX |
    | `"portable"` | Plain JAX | Plain JAX |
    | `"cuda"` | As `"auto"` | CUDA kernels on an NVIDIA GPU |

    With `"cuda"`, operations raise if the CUDA kernels were not built, or if JAX has no NVIDIA
    GPU. `jax.export` always uses plain JAX.

    The options are part of the key of `jax.jit`'s cache. So a jitted function follows the options
    of the block that calls it, and compiles once for each combination of them.

    Args:
        backend: One of the names above, or `None` to keep the current backend. Outside any block
            it is `"auto"`, unless the environment variable `RAGGED_BACKEND` named another when
            `ragged` was imported.
        checks: Whether to check traced data at run time, as for a capacity that is too small.
            With `False`, bad data gives unspecified values in place of an error, but never
            touches memory out of bounds. `None` keeps the current setting, which is `True`
            outside any block.

    Yields:
        Nothing. The earlier options come back when the block ends.

    Raises:
        ValueError: If `backend` is not one of the four names.
        TypeError: If `checks` is not `True`, `False` or `None`.

    Example:
        >>> r = Ragged.from_rows([[1, 2], [], [3]])
        >>> with ragged.options(backend="portable", checks=False):
        ...     print(ragged.backend(), r.sum())
        portable [3 0 3]
    """
    if checks is not None and not isinstance(checks, bool):
        raise TypeError(f"checks must be True or False, but it is {checks!r}.")
    chosen = requested_backend() if backend is None else _parse_backend(backend, "backend")
    with _backend(chosen), _checks(checks_enabled() if checks is None else checks):
        yield


def backend() -> Literal["native", "portable", "cuda"]:
    """The backend that operations on the default device use under the current options.

    Call it to learn whether the compiled kernels are installed and in use. To choose a backend,
    use `ragged.options`.

    Returns:
        `"native"` for the compiled CPU kernels, `"cuda"` for the CUDA kernels, or `"portable"`
        for plain JAX. It is never `"auto"`: it says what that choice leads to.

    Raises:
        RuntimeError: If the options ask for `"native"` on a CPU, or for `"cuda"`, and those
            kernels cannot run here. The message gives the cause and the fix.

    Example:
        >>> ragged.backend() in ("native", "portable", "cuda")
        True
        >>> with ragged.options(backend="portable"):
        ...     ragged.backend()
        'portable'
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
