"""Finds the compiled kernels, checks that they match this code, and registers them with XLA."""

import ctypes
import functools
import threading
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from .. import libraries
from . import fingerprint

_FLOATS = tuple(map(np.dtype, ("float32", "float64")))
_NUMBERS = (*_FLOATS, *map(np.dtype, ("int32", "int64")))

_declared: list[str] = []
_lock = threading.Lock()
_warned = False


def is_float(dtype: Any) -> bool:
    return dtype in _FLOATS


def is_number(dtype: Any) -> bool:
    return dtype in _NUMBERS


def is_whole_bytes(dtype: Any) -> bool:
    """For kernels that only copy. They cannot read types such as int4, which XLA packs."""
    return dtype.itemsize > 1 or dtype in (bool, np.int8, np.uint8)


def is_one_word(dtype: Any) -> bool:
    return is_whole_bytes(dtype) and dtype.itemsize <= 8


class Handler(libraries.Handler):
    """A kernel's tuned form for a CPU."""

    def __init__(
        self, symbol: str, attributes: Sequence[str] = (), **takes: libraries.Takes
    ) -> None:
        super().__init__(symbol, attributes, **takes)
        _declared.append(symbol)

    def can_run(self, dtypes: Mapping[str, Any], backend: str) -> bool:
        return is_in_use(backend) and _register(self.symbol) and self.takes(dtypes)


def _find(name: str) -> Path | None:
    return libraries.find(name)


def _load(path: Path) -> ctypes.CDLL:
    return libraries.load(path, fingerprint.of_sources())


@functools.cache
def _library() -> ctypes.CDLL:
    baseline = _find("libragged_baseline.so")
    if baseline is None:
        raise OSError("they were not built when ragged was installed")
    library, avx2 = _load(baseline), _find("libragged_avx2.so")
    return _load(avx2) if avx2 and library.ragged_cpu_has_avx2() else library


@functools.cache
def _register(symbol: str) -> bool:
    """Whether the library has this handler. If it has, XLA can now call it."""
    if (handler := getattr(_library(), symbol, None)) is None:
        return False
    jax.devices("cpu")
    libraries.register(symbol, handler, "cpu")
    return True


@functools.cache
def _register_all() -> str | None:
    """Registers every handler. Returns None, or else why the kernels cannot be used."""
    try:
        for symbol in _declared:
            _register(symbol)
    except Exception as error:
        return str(error)
    return None


def is_in_use(backend: str) -> bool:
    """Whether this choice of backend runs the compiled kernels on a CPU.

    If they are missing or stale, "native" raises and "auto" warns once.
    """
    global _warned
    if backend == "portable":
        return False
    with _lock:
        failure = _register_all()
        if failure is None:
            return True
        problem = (
            f"ragged's compiled CPU kernels are unavailable: {failure}.\n"
            f"With GCC or Clang on the PATH, run `{libraries.REINSTALL}` in a clone. "
            "For an editable install, put --editable before the dot. If you use the CUDA kernels, "
            "set RAGGED_CUDA=1. If that does not help, see docs/install.md."
        )
        if backend == "native":
            raise RuntimeError(f"{problem} Until then, use backend='auto' or 'portable'.")
        if not _warned:
            _warned = True
            warnings.warn(
                f"{problem} Until then ragged uses the slower portable backend. "
                "Set RAGGED_BACKEND=portable to silence this warning.",
                RuntimeWarning,
                stacklevel=2,
            )
        return False
