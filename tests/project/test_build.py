"""Which jaxlib's headers the build takes, and which versions CI pins."""

import os
import re
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest

import ragged

from ..harness import ROOT

SOURCES = Path(ragged.__file__).parent / "_kernels/cpu/csrc"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
(OLDEST,) = re.findall(r"jaxlib>=(\S+)", " ".join(PROJECT["dependencies"]))


def pretend_to_install_jaxlib(folder, version):
    info = folder / f"jaxlib-{version}.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: jaxlib\nVersion: {version}\n")


def chosen_jaxlib(folder, in_site_packages, on_path, **variables):
    venv.create(folder / "venv", symlinks=True)
    if in_site_packages:
        pretend_to_install_jaxlib(*folder.glob("venv/lib/*/site-packages"), in_site_packages)
    pretend_to_install_jaxlib(folder / "on_path", on_path)
    environment = os.environ | {"PYTHONPATH": str(folder / "on_path"), **variables}
    command = [sys.executable, "-m", "cmake", "-S", SOURCES, "-B", folder / "build"]
    command.append(f"-DPython_EXECUTABLE={folder}/venv/bin/python")
    printed = subprocess.check_output(command, env=environment, text=True)
    return re.findall(r"Using the headers of jaxlib (\S+)", printed)


@pytest.mark.parametrize(
    ("users", "chosen"),
    [(None, "50.0"), ("0.10.1", "50.0"), (OLDEST, OLDEST), ("99.0", "99.0")],
)
def test_the_users_jaxlib_gives_the_headers_if_it_is_supported(users, chosen, tmp_path):
    # As in a build by pip, PYTHONPATH holds the jaxlib that was installed for the build.
    assert chosen_jaxlib(tmp_path, users, "50.0", PYTHONNOUSERSITE="1") == [chosen]


def test_without_isolation_the_jaxlib_that_python_imports_gives_the_headers(tmp_path):
    assert chosen_jaxlib(tmp_path, "99.0", "50.0", PYTHONNOUSERSITE="") == ["50.0"]


def test_ci_pins_the_oldest_supported_jax():
    pins = (ROOT / ".ci/oldest.txt").read_text().splitlines()
    assert {f"jax=={OLDEST}", f"jaxlib=={OLDEST}"} <= set(pins)
    assert f"jax>={OLDEST}" in PROJECT["dependencies"]
