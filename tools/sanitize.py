"""Builds the kernels with GCC, ASan and UBSan, and runs tests/kernels/fuzz.py on each build."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build" / "sanitize"


def build() -> list[Path]:
    cmake = [sys.executable, "-m", "cmake"]
    options = ["-DRAGGED_SANITIZE=ON", "-DCMAKE_CXX_COMPILER=g++"]
    options.append(f"-DPython_EXECUTABLE={sys.executable}")
    subprocess.run(
        [*cmake, "-S", ROOT / "ragged/_kernels/cpu/csrc", "-B", BUILD, *options], check=True
    )
    subprocess.run([*cmake, "--build", BUILD, "-j", str(os.cpu_count())], check=True)
    return sorted(BUILD.glob("libragged_*.so"))


def runtime(name: str) -> str:
    return subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20, help="shapes for each kernel")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    libraries = build()
    environment = os.environ | {
        # Python links neither, and ASan must find C++'s exceptions when it starts.
        "LD_PRELOAD": f"{runtime('libasan.so')} {runtime('libstdc++.so')}",
        # Python leaks by design, and jaxlib mixes allocators.
        "ASAN_OPTIONS": "detect_leaks=0:alloc_dealloc_mismatch=0:new_delete_type_mismatch=0",
        "UBSAN_OPTIONS": "print_stacktrace=1",
        "JAX_PLATFORMS": "cpu",
    }
    command = [sys.executable, "-m", "tests.kernels.fuzz", str(args.rounds), str(args.seed)]
    runs = [subprocess.Popen([*command, x], cwd=ROOT, env=environment) for x in libraries]
    if not runs or any([run.wait() for run in runs]):
        sys.exit("A sanitized run failed.")


if __name__ == "__main__":
    main()
