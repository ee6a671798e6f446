"""Compiles operations for an H100, with no GPU, and prints what each would make the GPU do.

These are counts, not times. It needs JAX's CUDA plugin, which `make counts` installs. It fails if
an operation is over its budget.
"""

import argparse
import dataclasses
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
from jax.experimental import topologies
from jax.interpreters import mlir

import ragged
from ragged import Ragged

SLOTS, ROWS = 4_000_000, 80_000

# An H100 SXM, as XLA's GpuDeviceInfoProto describes it.
_CARD = dict(
    core_count=132,
    fpus_per_core=128,
    clock_rate_ghz=1.98,
    threads_per_warp=32,
    threads_per_block_limit=1024,
    threads_per_core_limit=2048,
    block_dim_limit_x=2**31 - 1,
    block_dim_limit_y=2**16 - 1,
    block_dim_limit_z=2**16 - 1,
    registers_per_block_limit=2**16,
    registers_per_core_limit=2**16,
    shared_memory_per_block=48 * 2**10,
    shared_memory_per_block_optin=227 * 2**10,
    shared_memory_per_core=228 * 2**10,
    l2_cache_size=50 * 2**20,
    device_memory_size=84_942_979_072,
    memory_bandwidth=3_352_320_000_000,
    cuda_compute_capability="{major: 9 feature_extension: ACCELERATED_FEATURES}",
)
if jax.__version_info__ >= (0, 11):
    _CARD |= dict(thread_dim_limit_x=1024, thread_dim_limit_y=1024, thread_dim_limit_z=64)
    _CARD |= {f"{x}_version": '"13.0.0"' for x in ("driver", "runtime", "compile_time_toolkit")}
    _CARD |= dict(name='"NVIDIA H100 80GB HBM3"', cub_version='"3.1.2"')


@dataclasses.dataclass(frozen=True)
class Counts:
    launches: int  # Kernels, copies and fills outside branches. A loop's body counts once.
    loops: int
    waits: int  # Each branch, and each loop of unknown length, sends a flag to the host.
    float_scatters: int
    sorts: int  # With a real card, XLA replaces each by a few launches of CUB.
    megabytes: int  # Of temporary arrays.


def _at_most(launches: int, **others: int) -> dict[str, int]:
    return dict(launches=launches, loops=0, waits=0, float_scatters=0) | others


_GATHERED_MEGABYTES = SLOTS * 64 * 4 // 10**6
BUDGETS = {
    "from_lengths": _at_most(12, waits=1),
    "sum": _at_most(8),
    "logsumexp": _at_most(16),
    "softmax": _at_most(18),
    "cumsum": _at_most(12),
    "filter": _at_most(20),
    # Only XLA's fusion keeps the gathered array out of memory, which a CPU cannot test.
    "gather_sum": _at_most(20, waits=1, megabytes=_GATHERED_MEGABYTES // 8),
    "gather_sum, rows of 3": dict(loops=0, waits=1, megabytes=_GATHERED_MEGABYTES // 4),
    "gather_sum, gradient": dict(loops=0, waits=1, megabytes=_GATHERED_MEGABYTES // 8),
}


def over_budget(name: str, found: Counts) -> list[str]:
    return [
        f"{name} has {getattr(found, what)} {what}, but its budget is {limit}."
        for what, limit in BUDGETS.get(name, {}).items()
        if getattr(found, what) > limit
    ]


class Case(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


def _h100() -> jax.sharding.Sharding:
    card = " ".join(f"{name}: {value}" for name, value in _CARD.items())
    config = f'gpu_device_info {{{card}}} platform_name: "CUDA"'
    config += ' device_description_str: "NVIDIA H100 80GB HBM3"'
    topology = topologies.get_topology_desc("h100", "cuda", target_config=config, topology="1x1x1")
    return jax.sharding.SingleDeviceSharding(topology.devices[0])


def count_launches(thunks: str) -> int:
    """From XLA's list of the steps of a program, where a step's parts are indented below it."""
    total, hidden_from = 0, None
    for indent, text in re.findall(r"^( *)(\S.*)", thunks, re.MULTILINE):
        if hidden_from is not None and len(indent) > hidden_from:
            continue
        hidden_from = len(indent) if "kConditional" in text else None
        total += bool(re.match(r"\d+: k(?!Conditional|While|Sequential|CommandBuffer)", text))
    return total


def read_counts(program: str, thunks: str, temporary_bytes: int) -> Counts:
    def operations(name: str) -> list[str]:
        return re.findall(rf"= .* {name}\(.*", program)

    loops = operations("while")
    return Counts(
        launches=count_launches(thunks),
        loops=len(loops),
        waits=len(operations("conditional")) + sum("known_trip_count" not in x for x in loops),
        float_scatters=sum(bool(re.match(r"= \(?b?f\d", x)) for x in operations("scatter")),
        sorts=len(operations("sort")),
        megabytes=round(temporary_bytes / 1e6),
    )


def count(case: Case) -> Counts:
    card = _h100()
    arguments = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=card), case.arguments
    )
    # A failed check calls the host. Lowering and loading that call would ask for a real GPU.
    with mock.patch.object(mlir.ModuleContext, "get_backend", lambda self, optional=False: None):
        lowered: Any = jax.jit(case.function).lower(*arguments)
    lowered._lowering.compile_args["host_callbacks"] = []
    with tempfile.TemporaryDirectory() as folder:
        compiled = lowered.compile(dict(xla_dump_to=folder, xla_gpu_autotune_level=0))
        program, thunks = (
            next(Path(folder).glob(f"*{name}.txt")).read_text()
            for name in ("gpu_after_optimizations", "thunk_sequence")
        )
    return read_counts(program, thunks, compiled.memory_analysis().temp_size_in_bytes)


def _values(out: Any) -> Any:
    return out.values if isinstance(out, Ragged) else out


def _with_gradient(case: Case) -> Case:
    """The value, and the gradient for the first argument."""

    def run(first: Any, *rest: Any) -> Any:
        wrap = first.with_values if isinstance(first, Ragged) else lambda x: x
        out, pull = jax.vjp(lambda x: _values(case.function(wrap(x), *rest)), _values(first))
        return out, pull(out)

    return Case(run, case.arguments)


def cases() -> dict[str, Case]:
    array = jax.ShapeDtypeStruct

    def rows(values: Any, count: int = ROWS) -> Ragged:
        structure = jax.tree.structure(Ragged.from_rows([[0]]))
        return structure.unflatten([values, array((count + 1,), "int32")])

    x, ids = array((SLOTS,), "float32"), array((SLOTS,), "int32")
    r, tokens = rows(x), rows(array((32_768, 8, 64), "float32"), 256)
    table = array((100_000, 64), "float32")
    differentiable = {
        "sum": Case(Ragged.sum, (r,)),
        "logsumexp": Case(Ragged.logsumexp, (r,)),
        "softmax": Case(lambda r: r.softmax().values, (r,)),
        "cumsum": Case(lambda r: r.cumsum().values, (r,)),
        "filter": Case(lambda r: r[r > 0], (r,)),
        "gather_sum": Case(ragged.gather_sum, (table, rows(ids))),
        "sort": Case(lambda r: r.sort().values, (r,)),
        "attention": Case(lambda q: ragged.attention(q, q, q).values, (tokens,)),
    }
    return {
        "jax.ops.segment_sum": Case(lambda x, i: jax.ops.segment_sum(x, i, ROWS, True), (x, ids)),
        "from_lengths": Case(Ragged.from_lengths, (x, array((ROWS,), "int32"))),
        **differentiable,
        "gather_sum, rows of 3": Case(ragged.gather_sum, (table, rows(ids, SLOTS // 3))),
        **{f"{name}, gradient": _with_gradient(case) for name, case in differentiable.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budgeted", action="store_true", help="only the cases with a budget")
    budgeted, failures = parser.parse_args().budgeted, []
    print("| Operation | Budget | Launches | Loops | Waits | Float scatters | Sorts | MB |")
    print("|---|" + "--:|" * 7)
    for name, case in cases().items():
        if name in BUDGETS or not budgeted:
            found = count(case)
            cells = [name, BUDGETS.get(name, {}).get("launches", ""), *dataclasses.astuple(found)]
            print("|", " | ".join(map(str, cells)), "|", flush=True)
            failures += over_budget(name, found)
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
