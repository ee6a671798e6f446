"""Finds the CUDA kernels, checks that they can run here, and registers them with XLA."""

import ctypes
import functools
import math
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from .. import libraries
from ..cpu import fingerprint

SOURCES = Path(__file__).with_name("csrc")
_NAME = "libragged_cuda.so"
_CHECKOUT = Path(__file__).parents[3]
_FROM_MAKE_CUDA = _CHECKOUT / "build" / "cuda" / _NAME

_declared: set[str] = set()
_lock = threading.Lock()


def one_of(*names: str) -> libraries.Takes:
    return lambda dtype: dtype.name in names


is_float32 = one_of("float32")
is_float = one_of("float32", "bfloat16")
is_number = one_of("float32", "int32")


class Handler(libraries.Handler):
    """A kernel's tuned form for an NVIDIA GPU.

    Args:
        slots: Which array runs along the slots. It counts the arguments, and then the results.
        features: Which array has the features.
    """

    def __init__(
        self,
        symbol: str,
        attributes: Sequence[str] = (),
        *,
        slots: int = 1,
        features: int = 1,
        **takes: libraries.Takes,
    ) -> None:
        super().__init__(symbol, attributes, **takes)
        self._slots, self._features = slots, features
        _declared.add(symbol)

    def can_run(self, dtypes: Mapping[str, Any], backend: str) -> bool:
        return is_in_use(backend) and self.takes(dtypes)

    def can_write(self, results: Sequence[Any]) -> bool:
        # No kernel accumulates in 64 bits. A CUDA graph may refuse a call that launches nothing.
        return all(x.dtype.itemsize <= 4 for x in results) and any(x.size for x in results)

    def scratch_words(self, shapes: Sequence[Sequence[int]]) -> int:
        """For one member, given the shapes of its arguments and then of its results."""
        rows, capacity = shapes[0][0] - 1, shapes[self._slots][0]
        sizes = rows, capacity, math.prod(shapes[self._features][1:])
        return _library().ragged_scratch_words(*map(ctypes.c_int64, sizes))


def _find() -> Path | None:
    in_checkout = (_CHECKOUT / "pyproject.toml").exists() and _FROM_MAKE_CUDA.exists()
    return _FROM_MAKE_CUDA if in_checkout else libraries.find(_NAME)


@functools.cache
def _library() -> ctypes.CDLL:
    if (path := _find()) is None:
        raise OSError("they were not built when ragged was installed")
    library = libraries.load(path, fingerprint.of_sources(SOURCES))
    library.ragged_scratch_words.restype = ctypes.c_int64
    return library


def _start_platform() -> str:
    """Returns XLA's name for the platform. JAX accepts "cuda" too, but then registers nothing."""
    jax.devices("cuda")
    return "CUDA"


@functools.cache
def _register_all() -> str | None:
    """Registers every handler. Returns None, or else the cause of the failure and its fix."""
    try:
        library, platform = _library(), _start_platform()
        for symbol in sorted(_declared):
            libraries.register(symbol, getattr(library, symbol), platform)
    except OSError as error:
        if _find() == _FROM_MAKE_CUDA:  # It would hide the library of a new install.
            return f"{error}.\nDelete build/cuda and run `make cuda` again"
        return (
            f"{error}.\nIn a clone, run `RAGGED_CUDA=1 {libraries.REINSTALL}` "
            "(for an editable install, run `make cuda` instead)"
        )
    except (RuntimeError, AssertionError) as error:  # JAX asserts if it has no platform at all.
        return (
            f"JAX has no NVIDIA GPU ({error}).\n"
            "Install JAX's CUDA plugin on a machine with one, and let JAX_PLATFORMS allow it"
        )
    return None


def is_in_use(backend: str) -> bool:
    """Whether this choice of backend runs the CUDA kernels on a GPU. It raises if it cannot."""
    if backend != "cuda":
        return False
    with _lock:
        if (failure := _register_all()) is not None:
            raise RuntimeError(
                f"ragged's CUDA kernels are unavailable: {failure}, or use backend='auto'."
            )
    return True
