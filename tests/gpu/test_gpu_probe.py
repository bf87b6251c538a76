"""The real probe, under programs that nvcc compiled, with mocks for the driver and CUPTI."""

import ctypes
import io
import json
import re
import sys

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cli import run_command
from support.cuda import INCLUDES, PROBE, REAL_CUPTIS, SOURCES, TOOLKIT, list_cuda_calls

from hpcaudit import load
from hpcaudit.report.renderers.json.report import render_json
from hpcaudit.report.renderers.terminal.report import print_report
from hpcaudit.report.renderers.terminal.style import make_console

GRID_BYTES, HALO_BYTES = 8 << 20, 8 << 10


def render_terminal(report, **options):
    print_report(make_console(text := io.StringIO()), report, **options)
    return text.getvalue()


def index_by(key, table):
    return {row[key]: row for row in (table if isinstance(table, list) else table.to_dicts())}


@pytest.mark.parametrize("major", [12, 13])
def test_declarations_agree_with_nvidias_headers(major):
    includes = (*INCLUDES[major], f"-I{PROBE}", f"-I{SOURCES / 'mock'}")
    run_command("gcc", "-fsyntax-only", *includes, SOURCES / "programs" / "layouts.c")

    real = {name.lstrip("_").partition("_")[0] for _, _, name in list_cuda_calls(major)}
    listed = re.findall(r"X\((\w+), CUDA", (PROBE / "gpu" / "cuda" / "cuda_calls.h").read_text())
    assert len(listed) > 90
    for name in listed:
        assert name in real or any(
            real_name.startswith(name.removesuffix("_other")) for real_name in real if "_" in name
        ), name


def test_the_mock_names_calls_as_nvidias_library_does():
    """The probe chooses its calls index_by these names. Only the library of CUDA 12 answers without a driver."""
    cupti, text = ctypes.CDLL(REAL_CUPTIS[12]), ctypes.c_char_p()
    for domain, number, name in list_cuda_calls(12):
        assert (cupti.cuptiGetCallbackName(domain, number, ctypes.byref(text)), text.value) == (0, name.encode())


@pytest.mark.parametrize(("linking", "major"), [("shared", 13), ("static", 12)])
def test_jacobi_has_its_known_launches_and_bytes(record, mock_cuda, linking, major):
    toolkit = {"CUDA_HOME": str(mock_cuda.directory / str(major))}
    directory, output = record("jacobi", 30, program=getattr(mock_cuda, linking), env=toolkit)
    loaded = load(directory)
    report = json.loads(render_json(loaded))
    gpu = report["gpu"]

    assert (output, report["warnings"]) == ("done\n", [])
    (kernel,) = gpu["kernels"]
    assert (kernel["name"], kernel["calls"], kernel["function"]) == ("solver::sweep<double>", 30, "launch_sweep")
    assert (kernel["grid"], kernel["block"], kernel["registers"], kernel["streams"]) == ("32x128x1", "32x8x1", 24, [7])
    assert kernel["time_s"] == pytest.approx(0.06)
    assert (gpu["copy_in_bytes"], gpu["copy_out_bytes"]) == (GRID_BYTES, 30 * HALO_BYTES)
    copies = {(row["kind"], row["direction"], row["pageable"]): row["bytes_per_s"] for row in gpu["copies"]}
    rates = {("copy", "in", True): 5e9, ("copy", "out", False): 1e10, ("memset", None, None): 1e12}
    assert copies == pytest.approx(rates, rel=0.001)

    functions = index_by("function", gpu["functions"])
    events = {name: row["events"] for name, row in functions.items()}
    assert events == {"launch_sweep": 30, "fetch_halo": 30, "upload": 1, "jacobi": 1}
    assert functions["fetch_halo"]["copy_out_bytes"] == 30 * HALO_BYTES
    calls = index_by("call", gpu["calls"])
    assert (calls["cudaMalloc"]["calls"], calls["cudaMalloc"]["allocated_bytes"]) == (2, 2 * GRID_BYTES)
    assert {row["file"].rpartition("/")[2] for row in gpu["calls"]} == {"scenarios.cu"}
    assert not any(call.startswith("cuM") for call in calls), "the driver's calls inside the runtime's count once"
    assert index_by("name", gpu["regions"])["solve"]["events"] == 60

    timed = index_by("name", [row for row in report["functions"] if row["group"] == "CUDA"])
    assert (timed["cudaLaunchKernel"]["calls"], timed["cudaMemcpy"]["calls"]) == (30, 31)
    in_cuda_s = index_by("group", report["groups"])["CUDA"]["self_s"]
    assert report["efficiency"]["useful_s"] == pytest.approx(report["run"]["elapsed_s"] - in_cuda_s)
    assert gpu["efficiency"]["offload"] == pytest.approx(report["efficiency"]["parallel"])
    assert [row["thread"] for row in report["placement"]] == [0], "the driver's threads are not the program's"
    assert "fetch_halo" in render_terminal(loaded, view="calltree")


def test_a_cpu_only_process_does_not_dilute_the_mean_gpu_times(record):
    loader = "import subprocess, sys, time\nsubprocess.run(sys.argv[1:])\nwhile time.process_time() < 1.1: pass"
    report = load(record("exit_paths", 5, before=(sys.executable, "-c", loader))[0])

    assert report.gpu.kernels["time_s"].item() == pytest.approx(0.01)
    assert report.warnings[0].startswith("Left out: 2 other processes with 1.")


def test_mpi_openmp_and_cuda_are_in_one_report(traced_jacobi, jacobi_report):
    report = jacobi_report
    efficiency = report.gpu.efficiency

    assert {"MPI", "OMP", "CUDA"} <= set(report.groups["group"])
    assert report.gpu.kernels.select("calls", "time_s").row(0) == pytest.approx((40, 0.04))
    assert report.gpu.devices["ranks"].to_list() == [[0], [1]]
    assert (efficiency.load_balance, efficiency.parallel) == pytest.approx((1, 0.04 / report.efficiency.elapsed_s))
    assert efficiency.parallel == pytest.approx(
        efficiency.load_balance * efficiency.communication * efficiency.orchestration
    )
    assert load(traced_jacobi, focus="solve").gpu.copy_in_bytes == 0
    text = render_terminal(report, show_all=True)
    for expected in (
        "Hybrid",
        "2 x Mock GPU",
        "Orchestration",
        "Accelerator",
        "solver::sweep<double>",
        "host to device",
    ):
        assert expected in text


def test_overlapping_streams_count_once(streams_report):
    gpu = streams_report.gpu

    assert gpu.kernels.select("time_s", "streams").row(0) == (pytest.approx(0.4), [13, 14])
    assert 0.2 <= gpu.devices["kernel_s"][0] < 0.4
    assert gpu.efficiency.parallel <= 1


def test_a_graphs_kernels_belong_to_its_launch(record):
    gpu = load(record("graph")[0]).gpu
    assert gpu.kernels.select("calls", "function").rows() == [(60, "replay")]


def test_threads_launch_at_once(record):
    gpu = load(record("threads", 8)[0]).gpu
    assert gpu.kernels.select("calls", pl.col("streams").list.len(), "function").rows() == [(800, 8, "launch_hold")]


def test_totals_stay_exact_when_the_row_table_overflows(record):
    report = load(record("stream_per_step", 5000)[0])
    assert report.gpu.kernels.select("calls", "time_s").row(0) == pytest.approx((5000, 0.005))
    assert "lack some detail" in report.warnings[0]


def test_memory_is_bounded_over_ten_million_launches(record):
    report = load(record("launches", 10**7, 10)[0])

    assert report.gpu.kernels["calls"][0] + report.gpu.dropped_records == 10**7
    assert report.memory.peak_rank_bytes < 170e6
    assert sum(file.stat().st_size for file in report.run.path.glob("*.rank")) < 1e6


def test_the_drivers_calls_from_python_are_measured(record, mock_cuda, tmp_path):
    """As CuPy and PyTorch do, this loads CUDA late and privately, and has CUPTI in a wheel."""
    packages = tmp_path / "site-packages"
    (packages / "nvidia" / "cuda_cupti").mkdir(parents=True)
    (packages / "nvidia" / "cuda_cupti" / "lib").symlink_to(mock_cuda.get_cupti_path(12).parent)
    (packages / "libcuda.so.1").symlink_to(mock_cuda.driver)
    script = f"""from ctypes import *
cuda = CDLL("{packages}/libcuda.so.1")
cuda.cuInit(0), cuda.cuMemcpyPeer(0, 0, 0, 0, c_size_t(4096)), cuda.cuCtxSynchronize()"""
    gpu = load(record("-c", script, program=sys.executable)[0]).gpu

    assert gpu.copies.select("direction", "bytes").rows() == [("peer", 4096)]
    assert gpu.work["call"].to_list() == ["cuMemcpy_other"]


def test_work_is_charged_to_the_users_python_line(record, mock_cuda, tmp_path):
    """The library stands for a framework such as PyTorch: it is installed, and calls CUDA from its own Python code."""
    (packages := tmp_path / "site-packages").mkdir()
    (packages / "framework.py").write_text(
        f"from ctypes import *\ncuda = CDLL('{mock_cuda.driver}')\ncuda.cuInit(0)\n"
        "def fill(size): cuda.cuMemsetD8_v2(0, 0, c_size_t(size))"
    )
    (script := tmp_path / "train.py").write_text(
        "import framework\ndef step():\n  framework.fill(100)\n  framework.fill(7)\nfor _ in range(50): step()"
    )
    variables = {"PYTHONPATH": str(packages), "HPCAUDIT_CUPTI": str(mock_cuda.get_cupti_path(13))}
    report = load(record(script, program=sys.executable, env=variables)[0])

    rows = report.gpu.work.sort("line").select("function", "file", "line", "calls", "bytes").rows()
    assert rows == [("step", str(script), 3, 50, 5000), ("step", str(script), 4, 50, 350)]
    assert report.gpu.calls.sort("line").select("line", "calls").rows() == [(3, 50), (4, 50)]


def test_nvtx_ranges_become_regions(record, tmp_path):
    run_command("gcc", "-O2", f"-I{TOOLKIT}/include", SOURCES / "programs" / "ranges.c", "-o", tmp_path / "ranges")
    directory, output = record(program=tmp_path / "ranges")
    regions = {region.name: region for region in load(directory).regions}

    assert output == run_command(tmp_path / "ranges").stdout
    calls = {name: regions[name].calls for name in ("outer", "library: reduce", "wide", "deep", "(unnamed range)")}
    assert calls == {"outer": 3, "library: reduce": 3, "wide": 3, "deep": 1, "(unnamed range)": 1}
    assert regions["library: reduce"].time_s >= 0.06
    assert regions["handed over"].flags


@pytest.fixture(scope="module")
def add_busy_interval(tmp_path_factory):
    library = tmp_path_factory.mktemp("busy") / "busy.so"
    sources = (PROBE / "gpu" / "common" / "busy_time.c", PROBE / "core" / "base.c")
    run_command("gcc", "-shared", "-fPIC", "-D_GNU_SOURCE", "-DBUSY_CAPACITY=32", f"-I{PROBE}", *sources, "-o", library)
    function = ctypes.CDLL(library).add_busy_interval
    function.argtypes, function.restype = (ctypes.c_void_p, ctypes.c_uint64, ctypes.c_uint64), ctypes.c_uint64
    return function


@given(st.lists(st.tuples(st.integers(1, 300), st.integers(0, 25)), max_size=32))
def test_busy_time_is_the_union_in_any_order(add_busy_interval, intervals):
    state, covered = ctypes.create_string_buffer(64), set()
    for start, length in intervals:
        instants = set(range(start, start + length))
        assert add_busy_interval(state, start, start + length) == len(instants - covered)
        covered |= instants


def test_a_long_kernel_that_is_reported_late_fills_the_evicted_gaps(add_busy_interval):
    state = ctypes.create_string_buffer(64)
    short_ns = sum(add_busy_interval(state, start, start + 3) for start in range(100, 10_000, 10))
    assert short_ns == 3 * 990
    assert short_ns + add_busy_interval(state, 50, 20_000) == pytest.approx(19_950, abs=1)
