"""Identifies a version of the C++. The build runs this file, and compiles the result in."""

import hashlib
import sys
from pathlib import Path


def of_sources(folder: Path | None = None) -> str:
    """The default folder is that of the CPU kernels."""
    digest = hashlib.sha256()
    for path in sorted((folder or Path(__file__).with_name("csrc")).glob("[!.]*")):
        if path.suffix in (".cc", ".h", ".cu", ".cuh"):
            digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


if __name__ == "__main__":
    print(of_sources(Path(sys.argv[1])))
