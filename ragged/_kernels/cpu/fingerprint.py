"""Identifies a version of the C++. The build runs this file, and compiles the result in."""

import hashlib
from pathlib import Path


def of_sources() -> str:
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).with_name("csrc").glob("[!.]*")):
        if path.suffix in (".cc", ".h"):
            digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


if __name__ == "__main__":
    print(of_sources())
