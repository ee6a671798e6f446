"""Which jaxlib's headers the build takes, and which versions CI pins."""

import os
import re
import subprocess
import sys
import tomllib

import jaxlib
import pytest

from ..harness import ROOT


@pytest.mark.parametrize(
    ("for_the_build", "chosen"), [("0.4.0", jaxlib.__version__), ("99.0", "99.0")]
)
def test_the_users_jaxlib_gives_the_headers_if_it_is_newer(for_the_build, chosen, tmp_path):
    # As in a build by pip, PYTHONPATH holds another jaxlib than the user's.
    info = tmp_path / "packages" / f"jaxlib-{for_the_build}.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: jaxlib\nVersion: {for_the_build}\n")
    command = [sys.executable, "-m", "cmake", "-S", ROOT / "ragged/_kernels/cpu/csrc"]
    command += ["-B", tmp_path / "build", f"-DPython_EXECUTABLE={sys.executable}"]
    environment = os.environ | {"PYTHONPATH": str(info.parent)}
    printed = subprocess.check_output(command, env=environment, text=True)
    assert f"Using the headers of jaxlib {chosen}\n" in printed


@pytest.mark.parametrize("name", ["jax", "jaxlib"])
def test_ci_pins_the_oldest_supported_version(name):
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (pinned,) = re.findall(rf"^{name}==(.*)", (ROOT / ".ci/oldest.txt").read_text(), re.M)
    assert f"{name}>={pinned}" in required
