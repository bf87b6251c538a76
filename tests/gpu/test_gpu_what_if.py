"""What-if, the critical path and idle causes of real programs on the CUDA mock."""

import re
import sys

import pytest
from support.cli import run_command, run_hpcaudit
from support.cuda import SOURCES

from hpcaudit import load
from hpcaudit.analysis.trace.analyse import Scenario

SOURCE = SOURCES / "programs" / "dependencies.cu"
# Few, long steps, so that the scheduler's delays are small beside them.
STEP_COUNT, FIRST_US, SECOND_US, HOST_US = 2, 200_000, 140_000, 80_000


@pytest.fixture(scope="module")
def program(mock_cuda):
    return mock_cuda.build(SOURCE, mock_cuda.directory / "dependencies")


def record_pattern(record, program, pattern):
    directory, output = record(pattern, STEP_COUNT, FIRST_US, SECOND_US, HOST_US, program=program, options=["--trace"])
    return directory, float(output)


@pytest.mark.parametrize("pattern", ["serial", "overlap", "event", "stream", "copy", "thread"])
def test_what_if_is_within_a_tenth_of_making_the_kernel_faster(record, program, pattern):
    directory, measured_s = record_pattern(record, program, pattern)
    [prediction] = load(directory, what_if=[Scenario("", speedups=(("first", 5),))]).trace.what_if
    changed_s = float(run_command(program, pattern, STEP_COUNT, FIRST_US // 5, SECOND_US, HOST_US).stdout)
    assert measured_s - prediction.gain_s == pytest.approx(changed_s, rel=0.1)


def test_the_report_names_the_kernel_on_the_critical_path_and_the_host_line_that_idles_the_gpu(record, program):
    directory, _ = record_pattern(record, program, "serial")
    trace = load(directory).trace
    wait, path = trace.waits[0], trace.critical_path.functions[0]
    idle = next(cause for cause in trace.gpu_idle if cause.basis == "samples")
    lines = SOURCE.read_text().splitlines()

    assert (path.name, path.is_on_gpu, path.time_s) == ("first", True, pytest.approx(0.4, rel=0.01))
    assert (wait.kind, wait.caused_by, lines[wait.line - 1].strip()) == ("gpu", "first", "cudaDeviceSynchronize();")
    assert (idle.caused_by, "for (" in lines[idle.line - 1]) == ("prepare_input", True)
    text = run_hpcaudit("report", directory, "--faster", "second=2").stdout
    assert re.search(r"Idle GPU.*prepare_input.*Critical path.*GPU +first.*second 2 times as fast", text, re.S)


def test_a_wait_for_nccl_is_caused_by_the_slow_ranks_kernel(record, hybrid):
    """Rank 0's kernel takes 9 ms in each step, and rank 1's 1 ms."""
    directory, _ = record("nccl", 0, 20, program=hybrid, before=("mpiexec.mpich", "-n", 2), options=["--trace"])
    trace = load(directory).trace
    wait = next(wait for wait in trace.waits if wait.kind == "gpu")
    assert (wait.caused_by, wait.caused_by_rank, wait.rank_share > 0.9) == ("hold", 0, True)


PYTHON_PROGRAM = """\
import ctypes, sys
cuda = ctypes.CDLL(sys.argv[1])

def load_batch():
    total = 0
    for index in range(3_000_000): total += index

for step in range(3):
    cuda.cudaMemset(None, 0, 1000)
    cuda.cudaDeviceSynchronize()
    load_batch()
"""


def test_an_idle_gpu_is_attributed_to_a_python_line(record, mock_cuda, tmp_path):
    (script := tmp_path / "train.py").write_text(PYTHON_PROGRAM)
    directory, _ = record("-S", script, mock_cuda.get_runtime_path(13), program=sys.executable, options=["--trace"])
    cause = load(directory).trace.gpu_idle[0]
    assert (cause.caused_by, cause.file, cause.line) == ("load_batch", str(script), 6)
