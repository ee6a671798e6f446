"""Half precision for the kernels that give one value per slot, such as a scan.

They compute in float32, so usually the input is cast before the kernel and the result after it. XLA
cannot fuse a cast into a kernel, so for bfloat16 that moves five times the bytes. The CUDA kernels
convert bfloat16 as they read and write, and need neither cast.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax

from .. import config
from ..arrays import Offsets, Slots, cast, wide_dtype
from ..cuda import loader as cuda
from ..kernel import Kernel


def _with_casts(kernel: Kernel, offsets: Offsets, x: Slots, **params: Any) -> Slots:
    return kernel(offsets, cast(offsets, x, wide_dtype(x.dtype)), **params).astype(x.dtype)


def for_bfloat16(kernel: Kernel, transpose: Callable[..., Any] | None = None) -> Kernel:
    """A second kernel, which passes bfloat16 straight to the CUDA handler of `kernel`.

    Its derivatives keep the casts, because they need results that have not been rounded.
    """

    def portable(offsets: Offsets, x: Slots, **params: Any) -> Slots:
        return _with_casts(kernel, offsets, x, **params)

    def jvp(offsets: Offsets, x: Slots, dx: Slots, **params: Any) -> tuple[Slots, Slots]:
        return jax.jvp(functools.partial(portable, offsets, **params), (x,), (dx,))

    portable.__name__, wide = f"{kernel.name}_bfloat16", kernel.tuned["cuda"]
    return Kernel(
        portable,
        arguments=kernel.arguments,
        results=kernel.results,
        tuned=dict(cuda=cuda.Handler(wide.symbol, wide.attributes)),
        jvp=jvp,
        transpose=transpose,
    )


def in_any_dtype(wide: Kernel, narrow: Kernel, offsets: Offsets, x: Slots, **params: Any) -> Slots:
    """Runs `wide` between two casts, or where it can, `narrow`, which is `for_bfloat16(wide)`."""
    if x.dtype == "bfloat16" and config.requested_backend() == "cuda":
        return narrow(offsets, x, **params)
    return _with_casts(wide, offsets, x, **params)
