"""`report RUN --gpu-trace PATH`, on a real run whose program prints the timestamps that rocprofv3 would record."""

import socket
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from support.cli import run_hpcaudit as run_hpcaudit
from support.cli import run_hpcaudit_json
from support.programs import MPICH, build_program
from support.rocprof import WRITERS, TracedProcess

import hpcaudit
from hpcaudit.analysis.trace.analyse import Scenario
from hpcaudit.analysis.trace.replay import IDEAL_NETWORK
from hpcaudit.errors import HpcauditError

# Like rocprofv3, a Python script that replaces itself with the program.
WRAPPER = (sys.executable, "-S", "-c", "import os, sys; os.execv(sys.argv[1], sys.argv[1:])")


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    """The run directory, and the process of each rank."""
    directory = tmp_path_factory.mktemp("amd") / "run"
    command = MPICH.launch(2, *WRAPPER, build_program(Path(__file__).with_name("hip_steps.c"), mpi=MPICH))
    output = run_hpcaudit("run", "--quiet", "--trace", "-o", directory, "--", *command).stdout
    processes = {}
    for rank, pid, launch_ns, end_ns in sorted(tuple(map(int, line.split())) for line in output.splitlines()):
        process = processes.setdefault(rank, TracedProcess(pid, socket.gethostname(), device=2 + rank))
        process.launch("relax" if process.kernels else "initialise", launch_ns, launch_ns + 2000, end_ns)
        process.add_call("hipDeviceSynchronize", launch_ns + 2000, end_ns)
    return directory, list(processes.values())


def write_processes(processes, directory, output_format="database"):
    for process in processes:
        process.write(output_format, directory)
    return directory


def list_relax_s(process):
    return [(kernel.end_ns - kernel.start_ns) / 1e9 for kernel in process.kernels if kernel.name == "relax"]


@pytest.mark.parametrize("output_format", WRITERS)
def test_one_report_has_mpi_and_the_gpu_on_one_clock(launch, output_format, tmp_path):
    directory, processes = launch
    fast_s, slow_s = (sum(list_relax_s(process)) for process in processes)
    gpu_trace = write_processes(processes, tmp_path, output_format)
    report = hpcaudit.load(directory, gpu_trace=gpu_trace, what_if=[Scenario("", IDEAL_NETWORK, balanced=("relax",))])

    assert report.mpi_sites.filter(call="MPI_Allreduce")["calls"].sum() == 10
    # The kernel before MPI_Init is outside the window.
    assert report.gpu.devices["kernel_s"].to_list() == approx([fast_s, slow_s])
    assert report.gpu.efficiency.load_balance == approx((fast_s + slow_s) / 2 / slow_s)
    path = report.trace.critical_path.functions[0]
    assert (path.name, path.is_on_gpu, path.time_s) == ("relax", True, approx(slow_s, rel=0.03))
    wait = next(wait for wait in report.trace.waits if wait.kind == "collective")
    assert (wait.caused_by, wait.caused_by_rank) == ("relax", 1)
    durations_s = np.array([list_relax_s(process) for process in processes])
    balanced_s = durations_s / durations_s.sum(axis=1, keepdims=True) * (fast_s + slow_s) / 2
    gain_s = durations_s.max(axis=0).sum() - balanced_s.max(axis=0).sum()
    assert report.trace.ideal_s - report.trace.what_if[0].time_s == approx(gain_s, rel=0.1)


def test_the_command(launch, tmp_path):
    directory, processes = launch
    document = run_hpcaudit_json("report", directory, "--gpu-trace", write_processes(processes, tmp_path))
    assert [kernel["name"] for kernel in document["gpu"]["kernels"]] == ["relax", "initialise"]
    assert document["run"]["elapsed_s"] == approx(hpcaudit.load(directory).run.elapsed_s)


def test_a_rank_without_a_trace_is_named(launch, tmp_path):
    directory, processes = launch
    report = hpcaudit.load(directory, gpu_trace=processes[1].write("json", tmp_path))
    assert any("has no GPU work of rank 0" in warning for warning in report.warnings)


def shift_kernels(process):
    hour_ns = 3600 * 10**9
    kernels = [
        kernel._replace(start_ns=kernel.start_ns + hour_ns, end_ns=kernel.end_ns + hour_ns)
        for kernel in process.kernels
    ]
    return replace(process, kernels=kernels)


@pytest.mark.parametrize(
    ("modify", "problem"),
    [
        (lambda process: replace(process, pid=1), "it traces process 1 on"),
        (lambda process: replace(process, host="another-node"), "on another-node, which is no rank"),
        (shift_kernels, "ran at another time"),
    ],
)
def test_a_trace_of_another_launch_is_refused_by_name(launch, modify, problem, tmp_path):
    directory, processes = launch
    processes[0].write("database", tmp_path)
    path = modify(processes[1]).write("database", tmp_path)
    with pytest.raises(HpcauditError, match=f"{path} is from another launch: .*{problem}"):
        hpcaudit.load(directory, gpu_trace=tmp_path)


def test_arguments_that_do_not_fit_are_refused(launch, tmp_path):
    directory, processes = launch
    for gpu_trace, message in (
        (tmp_path / "absent", "is no file or directory"),
        (tmp_path, "holds no output of rocprofv3"),
    ):
        with pytest.raises(HpcauditError, match=message):
            hpcaudit.load(directory, gpu_trace=gpu_trace)
    path = processes[0].write("json", tmp_path)
    with pytest.raises(HpcauditError, match="needs a run that hpcaudit recorded"):
        hpcaudit.load(path, gpu_trace=path)
