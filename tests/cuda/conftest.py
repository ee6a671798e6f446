import jax
import pytest

from .emulation import cuda_backend


@pytest.fixture
def cuda():
    # With 64-bit types, integer sums would be int64 and have no CUDA form.
    with cuda_backend(), jax.enable_x64(False):
        yield
