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


def pytest_addoption(parser):
    parser.addoption("--sweep", action="store_true", help="run the long tests too")
    parser.addoption("--no-avx2", action="store_true", help="load the baseline kernels")


def pytest_configure(config):
    if config.getoption("--no-avx2"):
        find = ragged._kernels.cpu.loader._find
        ragged._kernels.cpu.loader._find = lambda name: None if "avx2" in name else find(name)
    if config.getoption("--sweep"):
        return
    # Nearly all of the suite's time goes into compiling small programs, and these settings cut
    # it to a third. The sweep compiles as users do. XLA aborts on a flag that it has dropped.
    if jax.__version_info__ < (0, 11):
        flags = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
        os.environ["XLA_FLAGS"] = f"{flags} {os.environ.get('XLA_FLAGS', '')}"
    jax.config.update("jax_disable_most_optimizations", True)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--sweep"):
        config.hook.pytest_deselected(items=[x for x in items if x.get_closest_marker("sweep")])
        items[:] = [x for x in items if not x.get_closest_marker("sweep")]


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
