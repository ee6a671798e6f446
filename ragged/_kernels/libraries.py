"""What the loaders of the compiled kernels share: finding a library, and calling its handlers."""

import ctypes
import importlib.metadata
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

Takes = Callable[[Any], bool]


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
    """A stale library could read its arguments in another way, and give wrong results."""
    library = ctypes.CDLL(str(path))
    built_from = getattr(library, "ragged_fingerprint", None)
    if built_from is not None:
        built_from.restype = ctypes.c_char_p
    if built_from is None or built_from().decode() != fingerprint:
        raise OSError(f"{path} was built for another version of ragged")
    return library


def register(symbol: str, handler: Any, platform: str) -> None:
    """Start the platform's backend first. Before that, JAX queues handlers, and a refused one
    would stop the backend from ever starting.
    """
    jax.ffi.register_ffi_target(symbol, jax.ffi.pycapsule(handler), platform=platform)
    jax.ffi.register_ffi_target_as_batch_partitionable(symbol)
