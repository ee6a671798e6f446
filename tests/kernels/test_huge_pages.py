"""The hint for huge pages stays inside the result, and can be turned off."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="There are no huge pages."
    ),
]

# Linux lists each mapping of a process, and marks the hinted ones with the flag "hg".
SCRIPT = r"""
import json, re, jax.numpy as jnp, ragged
from pathlib import Path

def hinted():
    pattern = r"^([0-9a-f]+)-([0-9a-f]+) .*?^VmFlags:(.*?)$"
    found = re.findall(pattern, Path("/proc/self/smaps").read_text(), re.M | re.S)
    return {(int(a, 16), int(b, 16)) for a, b, flags in found if "hg" in flags.split()}

r = ragged.Ragged(jnp.ones(9_000_001).block_until_ready(), jnp.array([0, 5]))
before = hinted()
out = r.cumsum().values.block_until_ready()
start = out.unsafe_buffer_pointer()
print(json.dumps([start, start + out.nbytes, sorted(hinted() - before)]))
"""


def run(**settings):
    env = {k: v for k, v in os.environ.items() if k != "RAGGED_HUGE_PAGES"}
    env |= dict(RAGGED_BACKEND="native", **settings)
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_hint_covers_the_result_and_nothing_else(native):
    start, end, ((low, high),) = run()
    assert 0 <= low - start < 2**21 and 0 <= end - high < 2**21


def test_the_hint_can_be_turned_off(native):
    assert run(RAGGED_HUGE_PAGES="0")[2] == []
