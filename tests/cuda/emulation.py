"""Runs the CUDA kernels on a GPU if JAX has one, and otherwise runs their source on the CPU."""

import contextlib
import fcntl
import functools
import hashlib
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import jax
import jaxlib

import ragged
from ragged._kernels import target
from ragged._kernels.cpu import fingerprint
from ragged._kernels.cuda import loader

EMULATOR = Path(__file__).with_name("emulator")
BUILD = Path(__file__).parents[2] / "build" / "emulated"


def compile_for_cpu(source: Path, folder: Path, kernels: Path, flags: Sequence[str]) -> Path:
    """Gives the object file. `kernels` is the folder of the CUDA source."""
    out = folder / f"{source.stem}.o"
    command = ["g++", "-std=c++17", "-fPIC", "-fvisibility=hidden", "-fcf-protection=none"]
    command += ["-Wall", "-Wextra", "-Wno-unknown-pragmas", "-I", EMULATOR, "-I", kernels]
    subprocess.run([*command, *flags, "-x", "c++", "-c", source, "-o", out], check=True)
    return out


def _build(library: Path) -> None:
    flags = ["-O1", "-isystem", jax.ffi.include_dir()]
    flags.append(f'-DRAGGED_FINGERPRINT="{fingerprint.of_sources(loader.SOURCES)}"')
    sources = [*loader.SOURCES.glob("*.cu"), EMULATOR / "cpu_handlers.cc", EMULATOR / "fibers.cc"]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = pool.map(
            lambda source: compile_for_cpu(source, library.parent, loader.SOURCES, flags), sources
        )
        unfinished = library.with_suffix(".part")
        subprocess.run(["g++", "-shared", *objects, "-o", unfinished], check=True)
    unfinished.rename(library)


def emulated_library() -> Path:
    """It is built once for each version of the sources, however many processes ask."""
    parts = [*map(fingerprint.of_sources, (loader.SOURCES, EMULATOR)), jaxlib.__version__]
    version = hashlib.sha256(repr(parts).encode()).hexdigest()
    library = BUILD / version[:16] / "libragged_emulated.so"
    BUILD.mkdir(parents=True, exist_ok=True)
    with (BUILD / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            for old in BUILD.glob("*/*.o"):
                shutil.rmtree(old.parent, ignore_errors=True)
            library.parent.mkdir(exist_ok=True)
            _build(library)
    return library


def has_gpu() -> bool:
    try:
        return bool(jax.devices("cuda"))
    except RuntimeError:
        return False


@functools.cache
def _stand_ins() -> dict[str, object]:
    """Parts of the loader, with caches of their own, so that the real ones stay as they were."""
    path = emulated_library()
    return dict(
        _find=lambda: path,
        _start_platform=lambda: jax.devices("cpu")[0].platform,
        _library=functools.cache(loader._library.__wrapped__),
        _register_all=functools.cache(loader._register_all.__wrapped__),
    )


def cuda_available() -> contextlib.AbstractContextManager[object]:
    """Inside this block, the loader accepts backend="cuda"."""
    return contextlib.nullcontext() if has_gpu() else mock.patch.multiple(loader, **_stand_ins())


@contextlib.contextmanager
def cuda_backend() -> Iterator[None]:
    """Inside this block, operations on the default device run the CUDA kernels."""
    forms = contextlib.nullcontext() if has_gpu() else target.accelerator_forms()
    with cuda_available(), forms, ragged.options(backend="cuda"):
        yield
