import contextlib
import itertools
import os
import sys
import zlib
from pathlib import Path

import hypothesis
import jax
import jaxtyping
import numpy as np
import pytest

jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")

# Every call in the package is checked against its annotations, shapes included. `make gpu` leaves
# that out, to save time and so that a machine with a GPU needs fewer packages. jaxtyping 0.3.11
# cannot hook into the imports of Python 3.15.
CHECKS_TYPES = not os.environ.get("RAGGED_UNCHECKED") and sys.version_info < (3, 15)
_CHECKER = "beartype.beartype(conf=beartype.BeartypeConf(is_pep484_tower=True))"
with (
    jaxtyping.install_import_hook("ragged", _CHECKER) if CHECKS_TYPES else contextlib.nullcontext()
):
    import ragged
    from ragged._kernels import target

    from .cuda.emulation import cuda_backend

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
    parser.addoption("--share", metavar="[K/]N", help="run one of N shares of the sweep")
    parser.addoption("--no-avx2", action="store_true", help="load the baseline kernels")
    parser.addoption(
        "--backend",
        choices=["accelerator", "cuda"],
        help="run only the tests that take a backend, and on this one",
    )


def pytest_configure(config):
    if config.getoption("--no-avx2"):
        find = ragged._kernels.cpu.loader._find
        ragged._kernels.cpu.loader._find = lambda name: None if "avx2" in name else find(name)
    if config.getoption("--sweep") or config.getoption("--share"):
        return
    # Nearly all of the suite's time goes into compiling small programs, and these settings cut
    # it to a third. The sweep compiles as users do. XLA aborts on a flag that it has dropped.
    if jax.__version_info__ < (0, 11):
        flags = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
        os.environ["XLA_FLAGS"] = f"{flags} {os.environ.get('XLA_FLAGS', '')}"
    jax.config.update("jax_disable_most_optimizations", True)


def _share(config):
    """`(k, n)`. Unless it is given, `k` follows from the package's source, so the same code always
    meets the same tests, and each change meets others.
    """
    k, _, n = config.getoption("--share").rpartition("/")
    suffixes = (".py", ".cc", ".h", ".cu", ".cuh")
    sources = sorted(p for p in Path(ragged.__file__).parent.rglob("*") if p.suffix in suffixes)
    return int(k or zlib.crc32(b"".join(map(Path.read_bytes, sources)))) % int(n), int(n)


def pytest_terminal_summary(terminalreporter, config):
    if config.getoption("--share"):
        terminalreporter.write_line(
            "To run these tests again: --share={}/{}".format(*_share(config))
        )


def _is_marked(item, *names):
    return any(map(item.get_closest_marker, names))


def _backend_of(item):
    return item.callspec.params.get("backend") if hasattr(item, "callspec") else None


# Most tests have few elements. These reach every level of a GPU's scans, and its fusion.
_FOR_A_REAL_GPU = {
    "test_rows_of_every_size",
    "test_many_short_and_empty_rows",
    "test_rows_of_every_size_match_scipy",
    "test_no_derivative_holds_the_gathered_array",
}


def _in_every_share(item):
    if item.config.getoption("--backend") and item.originalname in _FOR_A_REAL_GPU:
        return True
    # An accelerator's forms never meet the CPU's optimisations, and are slow to compile with them.
    return _is_marked(item, "optimised", "slow") and _backend_of(item) != "accelerator"


def pytest_collection_modifyitems(config, items):
    if config.getoption("--share"):
        k, n = _share(config)
        chosen = [zlib.crc32(x.nodeid.encode()) % n == k or _in_every_share(x) for x in items]
    else:
        chosen = [config.getoption("--sweep") or not _is_marked(x, "sweep", "slow") for x in items]
    if config.getoption("--backend"):  # It takes the place of the portable one.
        chosen = [x and _backend_of(y) == "portable" for x, y in zip(chosen, items, strict=True)]
    config.hook.pytest_deselected(
        items=[x for x, keep in zip(items, chosen, strict=True) if not keep]
    )
    items[:] = itertools.compress(items, chosen)


DATA = Path(__file__).parents[2] / "shared" / "data"


def skip_outside_ci(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def use_backend(name):
    """`accelerator` is the portable backend, in the forms that a GPU or a TPU gets."""
    forms = dict(accelerator=target.accelerator_forms, cuda=cuda_backend)
    wanted = "portable" if name == "accelerator" else name
    with forms.get(name, contextlib.nullcontext)(), ragged.options(backend=wanted):
        try:
            found = ragged.backend()
        except RuntimeError as error:
            skip_outside_ci(str(error))
        if found != wanted:
            skip_outside_ci("The native backend runs on CPUs only.")
        yield name


@pytest.fixture(params=["native", "portable", pytest.param("accelerator", marks=pytest.mark.sweep)])
def backend(request):
    yield from use_backend(request.config.getoption("--backend") or request.param)


@pytest.fixture
def native():
    yield from use_backend("native")


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture
def unchecked_types():
    """For a test that passes a wrong type on purpose, to read the package's own message."""
    jaxtyping.config.update("jaxtyping_disable", True)
    yield
    jaxtyping.config.update("jaxtyping_disable", False)


@pytest.fixture
def nnx():
    try:
        from flax import nnx
    except ImportError as error:  # It uses private parts of JAX, so a new JAX can break it.
        skip_outside_ci(f"Flax does not work with this JAX: {error}")
    return nnx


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
