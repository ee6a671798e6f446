"""Which jaxlib's headers the build takes, and which versions CI pins."""

import os
import re
import subprocess
import sys
import tomllib
import venv

import pytest

from ..harness import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
(OLDEST,) = re.findall(r"jaxlib>=(\S+)", " ".join(PROJECT["dependencies"]))


def pretend_to_install_jaxlib(folder, version):
    info = folder / f"jaxlib-{version}.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: jaxlib\nVersion: {version}\n")


@pytest.mark.parametrize(
    ("users", "chosen"),
    [(None, "50.0"), ("0.10.1", "50.0"), (OLDEST, OLDEST), ("99.0", "99.0")],
)
def test_the_users_jaxlib_gives_the_headers_if_it_is_supported(users, chosen, tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    if users:
        pretend_to_install_jaxlib(*tmp_path.glob("venv/lib/*/site-packages"), users)
    # As in a build by pip, PYTHONPATH holds the jaxlib that was installed for the build.
    pretend_to_install_jaxlib(tmp_path / "for_the_build", "50.0")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "for_the_build")}
    command = [sys.executable, "-m", "cmake", "-S", ROOT / "ragged/_kernels/cpu/csrc"]
    command += ["-B", tmp_path / "build", f"-DPython_EXECUTABLE={tmp_path}/venv/bin/python"]
    printed = subprocess.check_output(command, env=environment, text=True)
    assert f"Using the headers of jaxlib {chosen}\n" in printed


def test_ci_pins_the_oldest_supported_jax():
    pins = (ROOT / ".ci/oldest.txt").read_text().splitlines()
    assert {f"jax=={OLDEST}", f"jaxlib=={OLDEST}"} <= set(pins)
    assert f"jax>={OLDEST}" in PROJECT["dependencies"]
