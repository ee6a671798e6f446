"""What the loaders of the compiled kernels share: finding a library, and calling its handlers."""

import ctypes
import importlib.metadata
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jaxlib.version

Takes = Callable[[Any], bool]

# Without these flags, pip may keep what is installed, or reuse a wheel that it built before.
REINSTALL = "pip install --force-reinstall --no-deps --no-cache-dir ."


class Handler:
    """A kernel's tuned form. Each platform has a subclass, which says when it can run.

    Args:
        symbol: The name that a file in `csrc/` exports.
        attributes: The static parameters that it is given.
        takes: For each argument that has a limit, whether the handler takes it in some dtype.
    """

    def __init__(self, symbol: str, attributes: Sequence[str] = (), **takes: Takes) -> None:
        self.symbol, self.attributes, self._takes = symbol, attributes, takes

    def takes(self, dtypes: Mapping[str, Any]) -> bool:
        return all(takes(dtypes[name]) for name, takes in self._takes.items())

    def can_write(self, results: Sequence[Any]) -> bool:
        return True

    def scratch_words(self, shapes: Sequence[Sequence[int]]) -> int | None:
        return None


def find(name: str) -> Path | None:
    folders = [Path(__file__).with_name("lib")]
    # A checkout that shadows its installed copy, or an editable install, has no library
    # beside its source.
    for distribution in importlib.metadata.distributions(name="ragged-jax"):
        folders.append(Path(str(distribution.locate_file("ragged/_kernels/lib"))))
    return next((path for folder in folders if (path := folder / name).exists()), None)


def load(path: Path, fingerprint: str) -> ctypes.CDLL:
    """Refuses a library built from other sources, which could misread its arguments."""
    library = ctypes.CDLL(str(path))
    built_from = getattr(library, "ragged_fingerprint", None)
    if built_from is not None:
        built_from.restype = ctypes.c_char_p
    if built_from is None or built_from().decode() != fingerprint:
        raise OSError(f"{path} was built for another version of ragged")
    return library


def register(symbol: str, handler: Any, platform: str) -> None:
    """Lets XLA call a handler. Raises OSError if the handler's headers are too old or too new.

    Start the platform's backend first. Until then JAX only queues handlers, and one that XLA later
    refused would stop the backend from ever starting.
    """
    try:
        jax.ffi.register_ffi_target(symbol, jax.ffi.pycapsule(handler), platform=platform)
    except jax.errors.JaxRuntimeError as error:
        raise OSError(
            "they were built for another version of jaxlib, and jaxlib "
            f"{jaxlib.version.__version__} refuses them ({error})"
        ) from error
    jax.ffi.register_ffi_target_as_batch_partitionable(symbol)
