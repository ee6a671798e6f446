"""Installs the committed code in each supported way, and uses it from outside the checkout."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
OLDEST = [
    requirement.replace(">=", "==")
    for requirement in PROJECT["project"]["dependencies"]
    if requirement.startswith(("jax>=", "jaxlib>="))
]

USE = """
import sys, warnings
import jax, ragged

assert "site-packages" in ragged.__file__, ragged.__file__
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    r = ragged.Ragged.from_rows([[1.0, 2.0], [], [4.0]])
    assert r.sum().tolist() == [3, 0, 4] and r.cumsum().to_list() == [[1, 3], [], [4]]
assert ragged.backend() == sys.argv[1], ragged.backend()
assert len(caught) == (sys.argv[1] == "portable"), [str(w.message) for w in caught]
print(*(w.message for w in caught))
print("JAX", jax.__version__, "on Python", sys.version.split()[0], "with", ragged.backend())
"""


def run(*command: str | Path, cwd: Path, **variables: str) -> None:
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("RAGGED_", "PYTHONPATH"))}
    subprocess.run(command, cwd=cwd, env=inherited | variables, check=True)


class Environment:
    def __init__(self, folder: Path, interpreter: str | None, requirements: list[str]) -> None:
        self.folder, self.python = folder, folder / "venv" / "bin" / "python"
        folder.mkdir()
        if interpreter:
            run(interpreter, "-m", "venv", "venv", cwd=folder)
        else:
            venv.create(folder / "venv", with_pip=True)
        self.pip("install", *requirements)

    def pip(self, *arguments: str | Path, **variables: str) -> None:
        run(self.python, "-m", "pip", "--quiet", *arguments, cwd=self.folder, **variables)

    def check(self, way: str, source: str | Path, backend: str, **variables: str) -> None:
        print(f"== {way}", flush=True)
        self.pip("uninstall", "--yes", PROJECT["project"]["name"])
        start = time.perf_counter()
        self.pip("install", "--no-cache-dir", source, **variables)
        print(f"Installed in {time.perf_counter() - start:.0f} s.", flush=True)
        run(self.python, "-c", USE, backend, cwd=self.folder)

    def rebuild(self, checkout: Path) -> None:
        """Runs the command that the warning gives, which must bring the kernels back."""
        print("== the advised rebuild", flush=True)
        code = "from ragged._kernels.libraries import REINSTALL; print(REINSTALL)"
        advice = subprocess.check_output([self.python, "-c", code], cwd=self.folder, text=True)
        run(self.python, "-m", *advice.split(), "--quiet", cwd=checkout)
        run(self.python, "-c", USE, "native", cwd=self.folder)

    def test(self, checkout: Path) -> None:
        """Runs the suite with no source beside it, so that it can only import the wheel."""
        extras = PROJECT["project"]["optional-dependencies"].values()
        self.pip("install", *PROJECT["dependency-groups"]["dev"], *(x for e in extras for x in e))
        copy = self.folder / "project"
        shutil.copytree(checkout, copy, ignore=shutil.ignore_patterns(".git", "ragged"))
        if (data := ROOT.parent / "shared").exists():
            (self.folder / "shared").symlink_to(data)
        run(self.python, "-m", "pytest", "-q", "-n", "auto", "--dist=worksteal", cwd=copy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--newest", metavar="PYTHON", help="a Python, 3.12 or later, for new JAX")
    parser.add_argument("--no-tests", action="store_true", help="skip the test suite")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        checkout = work / "checkout"
        run("git", "clone", "--quiet", ROOT, checkout, cwd=work)
        oldest = Environment(work / "oldest", None, [*OLDEST, "build"])
        run(oldest.python, "-m", "build", "--outdir", work, checkout, cwd=work)
        (wheel,), (sdist,) = work.glob("*.whl"), work.glob("*.tar.gz")
        with zipfile.ZipFile(wheel) as archive:
            if "ragged/py.typed" not in archive.namelist():
                sys.exit("The wheel has no py.typed.")

        oldest.check("no compiler", checkout, "portable", CC="false", CXX="false")
        oldest.check("sdist", sdist, "native")
        oldest.check("git URL", url := f"git+{checkout.as_uri()}", "native")
        environments = [oldest]
        if args.newest:
            newest = Environment(work / "newest", args.newest, ["--upgrade", "jax"])
            environments.append(newest)
            newest.check("git URL", url, "native")
            # This build takes the headers of the newest jaxlib, which the oldest one refuses.
            newest.pip("wheel", "--no-deps", "--no-cache-dir", checkout)
            (too_new,) = newest.folder.glob("*.whl")
            newest.check("wheel for the newest JAX", too_new, "native")
            oldest.check("wheel for the newest JAX", too_new, "portable")
            oldest.rebuild(checkout)
        for environment in environments:
            environment.check("wheel", wheel, "native")
            if not args.no_tests:
                environment.test(checkout)


if __name__ == "__main__":
    main()
