"""The script that follows each muon to its jet, on CMS Open Data."""

import pytest

from ..conftest import DATA, skip_outside_ci
from ..harness import run_script


@pytest.mark.slow
def test_muon_jets_agrees_with_awkward(tmp_path):
    if not (path := DATA / "files" / "nanoAOD_2015_CMS_Open_Data_ttbar.root").exists():
        skip_outside_ci(f"The events are not part of the repository: no {path}.")
    output = run_script("examples/muon_jets.py", path, cwd=tmp_path)
    assert "200 events, 41 muons, 38 of them in a jet" in output
    assert "Awkward agrees on every muon" in output
    assert (tmp_path / "muon_jets.png").stat().st_size > 0
