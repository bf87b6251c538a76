"""After any fault, the program's behaviour is unchanged, and the report has one warning with the cause."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.cli import run_command, run_hpcaudit
from support.cuda import REAL_CUPTIS

from hpcaudit import load


@pytest.fixture(scope="module", autouse=True)
def hung_run(record):
    """This run sleeps until a timeout, so it runs concurrently with the other tests."""
    with ThreadPoolExecutor() as pool:
        yield pool.submit(record, "exit_paths", 0, fault="hang")


@pytest.mark.parametrize(
    ("fault", "env", "expected"),
    [
        ("no_gpu", {}, "there was no GPU"),
        ("future", {}, "CUPTI's version is 140000"),
        ("other_profiler", {}, "another profiler"),
        ("unsupported", {}, "CUPTI failed with CUPTI_ERROR_MOCK"),
        ("driver_12", {}, "libcupti.so.12 was not found"),
        ("", {"CUDA_INJECTION64_PATH": "/opt/nsight/injection.so"}, "set for another tool"),
        ("", {"HPCAUDIT_CUPTI": "/absent/libcupti.so"}, "/absent/libcupti.so, which could not be loaded"),
        ("", {"HPCAUDIT_CUPTI": "libm.so.6"}, "lacks cuptiGetVersion"),
        # NVIDIA's own libraries have every function that the probe asks for, and then reject the mock driver.
        ("", {"HPCAUDIT_CUPTI": str(REAL_CUPTIS[12])}, "CUPTI could not start"),
        ("", {"HPCAUDIT_CUPTI": str(REAL_CUPTIS[13])}, "CUPTI "),
    ],
)
def test_without_gpu_data_the_program_is_unharmed(record, mock_cuda, fault, env, expected):
    baseline = run_command(mock_cuda.shared, "jacobi", 2, env={"MOCK_CUDA_FAULT": fault}, exit_code=None)
    directory, output = record("jacobi", 2, fault=fault, env=env, exit_code=baseline.returncode)
    report = load(directory)

    assert (output, report.gpu) == (baseline.stdout, None)
    (warning,) = report.warnings
    assert expected in warning
    assert ("lacks" in warning) == ("lacks" in expected)


def test_a_static_runtime_without_a_gpu_is_named_too(record, mock_cuda):
    directory, output = record("jacobi", 2, program=mock_cuda.static, fault="no_gpu", exit_code=3)
    (warning,) = load(directory).warnings
    assert output.startswith("CUDA error 100 ")
    assert "there was no GPU" in warning


def test_waiting_is_not_useful_even_without_cupti(record):
    report = load(record("streams", fault="other_profiler")[0])
    sampled_in_cuda_s = report.groups.filter(group="CUDA")["self_s"].item()
    assert report.efficiency.useful_s == pytest.approx(report.run.elapsed_s - sampled_in_cuda_s)


def test_it_can_be_turned_off(record):
    report = load(record("jacobi", 2, fault="hang", options=["--no-gpu"])[0])
    assert (report.gpu, report.warnings, report.regions) == (None, [], [])


def test_a_program_without_cuda_gets_no_thread_and_no_library(record):
    directory, output = record(
        "-c",
        "cat /proc/$PPID/task/*/comm /proc/$PPID/maps",
        program="sh",
        before=["/usr/bin/perl", "-e", "system @ARGV"],
    )
    assert "hpcaudit\n" in output
    assert "hpcaudit-cuda" not in output
    assert "libcu" not in output
    assert (load(directory).gpu, load(directory).warnings) == (None, [])


def test_unsupported_migration_records_leave_the_rest_measured(record):
    report = load(record("managed", 1, fault="no_migration_records")[0])

    assert (report.gpu.kernels["calls"][0], report.gpu.migrations.height) == (20, 0)
    assert report.gpu.efficiency.load_balance == 1
    assert "migrations were not counted" in report.warnings[0]


def test_dropped_records_are_counted(record):
    report = load(record("launches", 100, 1000, fault="drop")[0])

    assert (report.gpu.kernels["calls"][0], report.gpu.dropped_records) == (75, 25)
    assert report.gpu.efficiency.parallel is None
    assert report.warnings == ["25 records of GPU work were dropped, so its counts and times are too low."]


@pytest.mark.parametrize(("exit_path", "exit_code"), [(1, 0), (2, 0), (3, 128 + signal.SIGKILL), (5, 0)], ids=str)
def test_work_survives_every_exit_path(record, exit_path, exit_code):
    """_exit, a reset of the device, a kill, and a forked child that exits."""
    gpu = load(record("exit_paths", exit_path, exit_code=exit_code)[0]).gpu
    assert (gpu.work["calls"].sum(), gpu.work["time_s"].sum()) == pytest.approx((10, 0.01))


def test_exit_does_not_wait_for_a_running_kernel(record):
    report = load(record("exit_paths", 4)[0])
    assert (report.gpu.kernels["calls"][0], report.gpu.untimed_records) == (11, 1)
    assert report.gpu.kernels["time_s"][0] == pytest.approx(0.01)


def test_exit_does_not_wait_forever_for_cupti(hung_run):
    directory, output = hung_run.result()
    assert output == "done\n"
    assert "timed out while flushing" in load(directory).warnings[0]


def test_the_program_outlives_a_fatal_error_in_cupti(record):
    directory, output = record("idle", fault="fatal")
    report = load(directory)

    assert output == "done\n"
    assert "fatal error" in report.warnings[0]
    assert "host_work" in report.functions["name"]


@pytest.mark.parametrize("launches_before", [0, 3])
def test_a_program_that_profiles_itself_gets_cupti(record, mock_cuda, tmp_path, launches_before):
    cupti = mock_cuda.get_cupti_path(13)
    program = mock_cuda.link("g++", tmp_path / "app", "-Wl,--no-as-needed", cupti, f"-Wl,-rpath,{cupti.parent}")
    directory, output = record("own_profiler", launches_before, program=program)
    report = load(directory)

    assert output == "subscribed with result 0\ndone\n"
    assert "CUPTI itself" in report.warnings[0]
    assert (report.gpu.kernels["calls"][0] if report.gpu else 0) == launches_before


@pytest.mark.parametrize(("fault", "kernels"), [("", 2), ("12.4", 1)])
def test_conditional_graphs_give_no_efficiency(record, fault, kernels):
    report = load(record("conditional", fault=fault)[0])
    assert "conditional nodes" in report.warnings[0]
    assert (report.gpu.kernels["calls"][0], report.gpu.efficiency.parallel) == (kernels, None)


@pytest.mark.parametrize(
    ("fault", "expected"), [("", "yes +CUPTI starts"), ("other_profiler", "no .*another profiler")]
)
def test_doctor_tries_cupti(mock_cuda, fault, expected):
    variables = {"LD_LIBRARY_PATH": str(mock_cuda.driver.parent), "HPCAUDIT_CUPTI": str(mock_cuda.get_cupti_path(13))}
    assert re.search(f"CUDA +{expected}", run_hpcaudit("doctor", env={**variables, "MOCK_CUDA_FAULT": fault}).stdout)
