"""Runs everything that needs a real GPU, within 9 minutes, and writes one report.

It builds and downloads nothing. Run `make cuda` first.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
SECONDS, _SECONDS_TO_STOP = 520, 8  # Together they are under 9 minutes.

_PROBE = """
import jax, ragged
try:
    card = jax.devices("cuda")[0].device_kind
except (RuntimeError, AssertionError) as error:
    raise SystemExit(
        f"JAX finds no NVIDIA GPU: {error!r}\\nRun this on a machine with one, with JAX's CUDA "
        "plugin installed. To try the steps on the CPU, run `make gpu REHEARSE=1`."
    )
with ragged.options(backend="cuda"):
    ragged.backend()  # It raises if the kernels are missing.
print(f"{card}; JAX {jax.__version__}")
"""
# A failed check must keep its message, even where JAX has no CPU device.
_FAILED_CHECK = """
import jax, jax.numpy as jnp, ragged
total = jax.jit(lambda n: ragged.Ragged.from_lengths(jnp.ones(3), n).sum())
assert total(jnp.array([1, 2])).tolist() == [1, 2]
try:
    total(jnp.array([4, -1])).tolist()
except Exception as error:
    assert "row 1 has length -1" in str(error), error
else:
    raise SystemExit("The check did not fail.")
"""
_HARNESS = [
    "tests/contract/test_errors.py",
    "tests/contract/test_operations.py",
    "tests/contract/test_accuracy.py",
    "tests/kernels/test_sizes.py",
    "tests/ops/test_gather_sum.py",
]
# The tests' tolerances are for float32, and by default a GPU's matrix products keep 10 bits.
_FOR_TESTS = dict(JAX_DEFAULT_MATMUL_PRECISION="highest", RAGGED_UNCHECKED="1")


class Step(NamedTuple):
    title: str
    arguments: list[str]
    most_seconds: float
    settings: dict[str, str]


def steps(rehearse: bool) -> list[Step]:
    workers = min(12, os.cpu_count() or 1)
    pytest = ["-m", "pytest", "-q", "--tb=short", "-n", str(workers), "--dist=worksteal"]
    pytest += ["-W", "ignore:ragged's compiled CPU kernels"]  # A GPU run needs none.
    # The shard_map cases are left out, because they need several CPU devices.
    harness = [*pytest, *_HARNESS, "-k", "not shard_map" + " and softmax" * rehearse]
    harness += [] if rehearse else ["--share=0/32"]
    kernels = [*pytest, "tests/cuda/test_kernels.py", *(["-k", "sum"] if rehearse else ["--sweep"])]
    alone = dict(JAX_PLATFORMS="cpu" if rehearse else "cuda", RAGGED_BACKEND="portable")
    return [
        Step("A failed check, with one platform", ["-c", _FAILED_CHECK], 30, alone),
        Step(
            "The harness on the portable backend",
            [*harness, "--backend=accelerator"],
            140,
            _FOR_TESTS,
        ),
        Step("The CUDA kernels against loops over rows", kernels, 60, _FOR_TESTS),
        Step("The harness on the CUDA backend", [*harness, "--backend=cuda"], 110, _FOR_TESTS),
        Step("Speed", ["-m", "benchmarks.gpu", *["--rehearse"] * rehearse], SECONDS, {}),
    ]


def run(arguments: list[str], seconds: float | None, **settings: str) -> tuple[int | None, str]:
    """Python's exit code and output. The code is None if it ran out of time."""
    # Each process would otherwise claim most of the GPU's memory.
    environment = os.environ | dict(XLA_PYTHON_CLIENT_PREALLOCATE="false") | settings
    with subprocess.Popen(
        [sys.executable, "-u", *arguments],
        cwd=ROOT,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            output = process.communicate(timeout=seconds)[0]
        except (subprocess.TimeoutExpired, KeyboardInterrupt) as stop:
            os.killpg(process.pid, signal.SIGINT)  # On this, pytest prints the failures so far.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=_SECONDS_TO_STOP)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            if isinstance(stop, KeyboardInterrupt):
                raise
            return None, process.communicate()[0]
    return process.returncode, output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="run a little of each, on the CPU")
    parser.add_argument("--report", type=Path, default=ROOT / "build/gpu_report.md")
    args, deadline = parser.parse_args(), time.monotonic() + SECONDS

    if args.rehearse:
        title = "A rehearsal on the CPU. Its times say nothing about a GPU"
        settings = dict(JAX_PLATFORMS="cpu")
    else:
        code, output = run(["-c", _PROBE], 60)
        if code != 0:
            sys.exit(output or "JAX did not start within a minute.")
        # With CI set, a test that would skip for want of a backend fails.
        title, settings = output.splitlines()[-1], dict(CI="true")

    args.report.parent.mkdir(parents=True, exist_ok=True)
    failed = []
    with args.report.open("w") as report:

        def write(text: str) -> None:
            for file in (report, sys.stdout):
                print(text, file=file, flush=True)

        write(f"# {title}")
        for step in steps(args.rehearse):
            start = time.monotonic()
            seconds = None if args.rehearse else min(step.most_seconds, deadline - start)
            code, output = run(step.arguments, seconds, **(settings | step.settings))
            outcome = {0: "passed", None: "ran out of time"}.get(code, "failed")
            write(f"\n## {step.title}: {outcome}, after {time.monotonic() - start:.0f} s")
            write(output if step.title == "Speed" else f"\n```text\n{output}```")
            failed += [f"{step.title}: {outcome}."] * (code != 0)
    print(f"\nThe report is in {args.report}.")
    if failed:
        sys.exit("\n".join(failed))


if __name__ == "__main__":
    main()
