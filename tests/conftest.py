import os
from pathlib import Path

import hypothesis
import jax
import numpy as np
import pytest

jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")

import ragged  # noqa: E402

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=12,
    # The backend fixture is meant to hold for all of a test's examples.
    suppress_health_check=[
        hypothesis.HealthCheck.function_scoped_fixture,
        hypothesis.HealthCheck.too_slow,
    ],
)
hypothesis.settings.load_profile("seeded")

DATA = Path(__file__).parents[2] / "shared" / "data"


def skip_outside_ci(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def use_backend(name):
    with ragged.options(backend=name):
        try:
            found = ragged.backend()
        except RuntimeError as error:
            skip_outside_ci(str(error))
        if found != name:
            skip_outside_ci("The native backend runs on CPUs only.")
        yield name


@pytest.fixture(params=["native", "portable"])
def backend(request):
    yield from use_backend(request.param)


@pytest.fixture
def native():
    yield from use_backend("native")


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture
def dataset():
    def load(name):
        if not (path := DATA / f"{name}.npz").exists():
            skip_outside_ci(f"The reference data is not part of the repository: no {path}.")
        with np.load(path) as file:
            return dict(file)

    return load


@pytest.fixture(autouse=True, scope="module")
def _free_compiled_programs():
    # Each holds memory mappings, of which a process may have only so many.
    yield
    jax.clear_caches()
