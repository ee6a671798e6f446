"""The tools behind `make counts` and `make gpu`. No test here needs a GPU."""

import dataclasses
import os
import subprocess
import sys

from tools import gpu, gpu_counts

from ..harness import ROOT

PROGRAM = """
  %a = f32[8]{0} scatter(%x, %i, %y), to_apply=%add
  %b = s32[8]{0} scatter(%n, %i, %m), to_apply=%add
  %c = (s32[], f32[8]{0}) while(%t), backend_config={"known_trip_count":{"n":"4"}}
  %d = (s32[], f32[8]{0}) while(%t), condition=%test
  %e = (pred[]) conditional(%p, %t, %t)
  %f = (u32[8]{0}, s32[8]{0}) sort(%k, %i)
"""
THUNKS = """
001: kCustomKernel [source | next=002] loop_fusion
004: kConditional
  false_branch:
    002: kCustomCall
  true_branch:
    003: kCopy
006: kWhile
  body:
    005: kCustomKernel
007: kCopy
"""


def test_each_kind_of_cost_is_counted():
    found = gpu_counts.read_counts(PROGRAM, THUNKS, 3_000_000)
    expected = dict(launches=3, loops=2, waits=2, float_scatters=1, sorts=1, megabytes=3)
    assert dataclasses.asdict(found) == expected


def test_a_budget_can_be_exceeded():
    assert set(gpu_counts.BUDGETS) < set(gpu_counts.cases())
    assert gpu_counts.over_budget("sum", gpu_counts.Counts(8, 0, 0, 0, 0, 0)) == []
    assert len(gpu_counts.over_budget("sum", gpu_counts.Counts(9, 1, 1, 1, 0, 0))) == 4


def make_gpu(report, *options):
    command = [sys.executable, ROOT / "tools/gpu.py", "--report", report, *options]
    environment = os.environ | dict(JAX_PLATFORMS="cpu")
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_with_no_gpu_it_says_so_and_fails(tmp_path):
    done = make_gpu(tmp_path / "report")
    assert done.returncode == 1 and "JAX finds no NVIDIA GPU" in done.stderr
    assert not (tmp_path / "report").exists()


def test_a_step_that_runs_out_of_time_keeps_its_output():
    code = "import subprocess; print('so far'); subprocess.run(['sleep', '600'])"
    outcome, output = gpu.run(["-c", code], seconds=3)
    assert outcome is None and output.startswith("so far\n") and "KeyboardInterrupt" in output


def test_each_step_names_files_that_exist():
    paths = [x for step in gpu.steps(rehearse=False) for x in step.arguments if x.endswith(".py")]
    assert paths and all((ROOT / path).exists() for path in paths)
