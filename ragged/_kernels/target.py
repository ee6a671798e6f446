"""Whether the code being traced is for an accelerator.

A GPU loses time on each launch and each wait for the host, and a CPU on each arithmetic operation.
So some steps are written twice, once for each. The tests use `accelerator_forms` to run the
accelerator's steps on a CPU.
"""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import lax

_Result = TypeVar("_Result")
_device = jax.make_user_context("cpu")


def on_accelerator() -> bool:
    """Whether the code is for a GPU or a TPU.

    Only code that runs during lowering, such as a portable form, may ask. Before that the platform
    is not known, so other code uses `by_platform`.
    """
    return _device.value != "cpu"


def on_gpu() -> bool:
    return _device.value == "gpu"


def accelerator_forms(device: str = "gpu") -> contextlib.AbstractContextManager[Any]:
    """Inside this block, even a CPU runs what a "gpu" or a "tpu" would."""
    return _device(device)


def by_platform(*, cpu: Callable[[], _Result], accelerator: Callable[[], _Result]) -> _Result:
    """`cpu()` or `accelerator()`, for code outside a kernel. JAX traces both, and compiles one."""
    if on_accelerator():
        return accelerator()
    return lax.platform_dependent(cpu=cpu, default=accelerator)
