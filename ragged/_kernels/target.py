"""Whether the code being traced is for an accelerator.

A GPU pays for each launch and each wait for the host, and a CPU for each operation. So some steps
have a form for each. The tests turn on the accelerator's forms to run them on a CPU.
"""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import lax

_Result = TypeVar("_Result")
_device = jax.make_user_context("cpu")


def on_accelerator() -> bool:
    """Only a kernel's portable form may ask, because it is traced once the platform is known."""
    return _device.value != "cpu"


def on_gpu() -> bool:
    return _device.value == "gpu"


def accelerator_forms(device: str = "gpu") -> contextlib.AbstractContextManager[Any]:
    """Inside this block, even a CPU runs what a "gpu" or a "tpu" would."""
    return _device(device)


def by_platform(*, cpu: Callable[[], _Result], accelerator: Callable[[], _Result]) -> _Result:
    """The choice for code outside a kernel. Both are traced, and one is compiled."""
    if on_accelerator():
        return accelerator()
    return lax.platform_dependent(cpu=cpu, default=accelerator)
