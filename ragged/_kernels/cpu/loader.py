"""Finds the compiled kernels and registers them with XLA."""

import ctypes
import functools
import importlib.metadata
import threading
import warnings
from pathlib import Path

import jax
import numpy as np

_NUMBERS = tuple(map(np.dtype, ("float32", "float64", "int32", "int64")))

_handlers: list[str] = []
_lock = threading.Lock()
_warned = False


def declare(handler: str) -> None:
    """Names a symbol of the library, to be registered on first use."""
    _handlers.append(handler)


def is_number(dtype: np.dtype) -> bool:
    return dtype in _NUMBERS


def is_whole_bytes(dtype: np.dtype) -> bool:
    """For kernels that only copy. XLA packs the types below one byte."""
    return dtype.itemsize > 1 or dtype in (bool, np.int8, np.uint8)


def _find(name: str) -> Path | None:
    folders = [Path(__file__).parents[1] / "lib"]
    # A checkout that shadows its installed copy, or an editable install, has no library
    # beside its source.
    for distribution in importlib.metadata.distributions(name="ragged-jax"):
        folders.append(Path(str(distribution.locate_file("ragged/_kernels/lib"))))
    return next((path for folder in folders if (path := folder / name).exists()), None)


def _open() -> ctypes.CDLL:
    baseline = _find("libragged_baseline.so")
    if baseline is None:
        raise OSError("they were not built when ragged was installed")
    library = ctypes.CDLL(str(baseline))
    avx2 = _find("libragged_avx2.so")
    return ctypes.CDLL(str(avx2)) if avx2 and library.ragged_cpu_has_avx2() else library


@functools.cache
def _register() -> str | None:
    """Returns the reason, if it fails."""
    try:
        library = _open()
        # Start the backend first. Before that, JAX queues handlers, and a refused one
        # would stop the backend from ever starting.
        jax.devices("cpu")
        for name in _handlers:
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(library[name]), platform="cpu")
            jax.ffi.register_ffi_target_as_batch_partitionable(name)
    except Exception as error:
        return str(error)
    return None


def available(*, required: bool) -> bool:
    """Whether the kernels are ready. If not, raises when `required`, or else warns once."""
    global _warned
    with _lock:
        failure = _register()
        if failure is None:
            return True
        problem = (
            f"ragged's compiled CPU kernels are unavailable: {failure}.\n"
            "Reinstall ragged with a C++17 compiler (GCC or Clang) on the PATH"
        )
        if required:
            raise RuntimeError(f"{problem}, or use backend='auto' or 'portable'.")
        if not _warned:
            _warned = True
            warnings.warn(
                f"{problem}. Until then it uses the slower portable backend. "
                "Set RAGGED_BACKEND=portable to silence this warning.",
                RuntimeWarning,
                stacklevel=2,
            )
        return False
