"""Runs the emulated CUDA kernels under ASan with UBSan, and under TSan.

It then removes a clamp or a barrier from a copy of the source, and fails unless that is reported.
"""

import argparse
import dataclasses
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from ragged._kernels.cuda.loader import SOURCES  # noqa: E402
from tests.cuda.emulation import EMULATOR, compile_for_cpu  # noqa: E402

SANITIZERS = {"ASan": "-fsanitize=address,undefined", "TSan": "-fsanitize=thread"}
# With offsets that are not sorted, rows overlap, and two threads may well write to one place.
OFFSETS = {"ASan": ["sorted", "hostile"], "TSan": ["sorted"]}
# The fibers' stacks are never freed, and ASan does not know of them.
OPTIONS = {
    "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0",
    "TSAN_OPTIONS": "halt_on_error=1",
}


@dataclasses.dataclass(frozen=True)
class Mutant:
    name: str
    sanitizer: str
    file: str
    before: str
    after: str
    report: str


MUTANTS = [
    Mutant(
        "the clamp of an offset",
        "ASan",
        "plan.cuh",
        "clamp(__ldg(offsets_ + row), origin, origin + size)",
        "__ldg(offsets_ + row)",
        "runtime error|AddressSanitizer",
    ),
    Mutant(
        "the clamp of an index",
        "ASan",
        "table.cuh",
        "clamp(index, 0, last)",
        "index",
        "AddressSanitizer",
    ),
    Mutant(
        "the barrier after staging",
        "TSan",
        "block.cuh",
        "__syncthreads();  // The staged items are complete.",
        "",
        "ThreadSanitizer: data race",
    ),
]
# A mutant compiles only this file again, which is the quickest, and runs only this kernel of it.
MUTATED, MUTATED_KERNEL = "broadcast.cu", "gather_dot"


def compile_with(sanitizer: str, source: Path, folder: Path, kernels: Path = SOURCES) -> Path:
    folder.mkdir(exist_ok=True)
    flags = ["-Og", "-g1", SANITIZERS[sanitizer], "-fno-sanitize-recover=all"]
    return compile_for_cpu(source, folder, kernels, flags)


def run(sanitizer: str, objects: list[Path], *arguments: object) -> tuple[bool, str]:
    """Links and runs the program. Gives whether it passed, and what it printed."""
    program = objects[0].with_name("fuzz")
    subprocess.run(["g++", SANITIZERS[sanitizer], *objects, "-o", program], check=True)
    done = subprocess.run(
        [program, *map(str, arguments)], env=os.environ | OPTIONS, capture_output=True, text=True
    )
    return done.returncode == 0, done.stdout + done.stderr


def check(sanitizer: str, objects: list[Path], rounds: int, seed: int) -> bool:
    for offsets in OFFSETS[sanitizer]:
        passed, output = run(sanitizer, objects, rounds, seed, offsets)
        print(f"CUDA under {sanitizer}: {output.strip()}{', and no finding' * passed}", flush=True)
        if not passed:
            return False
    return True


def check_mutant(mutant: Mutant, objects: list[Path], folder: Path) -> bool:
    copy = shutil.copytree(SOURCES, folder / mutant.name)
    text = (copy / mutant.file).read_text()
    if text.count(mutant.before) != 1:
        sys.exit(f"{mutant.file} must hold {mutant.before!r} exactly once.")
    (copy / mutant.file).write_text(text.replace(mutant.before, mutant.after))
    changed = compile_with(mutant.sanitizer, copy / MUTATED, copy, copy)
    # It comes first, so that the linker keeps its copy of each inline function.
    objects = [changed, *(x for x in objects if x.name != changed.name)]
    offsets = OFFSETS[mutant.sanitizer][-1]
    passed, output = run(mutant.sanitizer, objects, 12, 0, offsets, MUTATED_KERNEL)
    found = re.search(f"(?:{mutant.report}).*", output)
    verdict = f"caught ({found[0][:70]})" if found and not passed else f"NOT CAUGHT\n{output}"
    print(f"CUDA without {mutant.name}: {verdict}", flush=True)
    return bool(found) and not passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20, help="shapes for each kernel")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    sources = [*sorted(SOURCES.glob("*.cu")), ROOT / "tests" / "cuda" / "fuzz.cc"]
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(os.cpu_count()) as pool:
        folder = Path(name)
        fibers = pool.submit(compile_for_cpu, EMULATOR / "fibers.cc", folder, SOURCES, ["-O1"])
        jobs = {
            k: [pool.submit(compile_with, k, x, folder / k) for x in sources] for k in SANITIZERS
        }
        objects = {k: [job.result() for job in [*jobs[k], fibers]] for k in SANITIZERS}
        checks = [pool.submit(check, k, objects[k], args.rounds, args.seed) for k in SANITIZERS]
        checks += [pool.submit(check_mutant, x, objects[x.sanitizer], folder) for x in MUTANTS]
        if not all([job.result() for job in checks]):
            sys.exit("A sanitized run of the CUDA kernels failed.")


if __name__ == "__main__":
    main()
