import sys

import pytest
from support.cli import run_command, run_hpcaudit
from support.programs import build_program, parse_printed_columns, record_program

KOKKOS = ("-std=c++17", "-I/usr/include/trilinos", "-ltrilinos_kokkoscore")


def count_calls_by_region(report):
    return {region.name: region.calls for region in report.regions}


def test_misused_timers_are_measured_and_flagged(tmp_path):
    report, process = record_program(tmp_path, build_program("regions.c", "-no-pie", "-fno-pic"), "misuse")

    (first_s,), (second_s,), (last_s,) = parse_printed_columns(process)
    assert {region.name: (region.time_s, region.flags) for region in report.regions} == {
        "first": (pytest.approx(first_s, abs=0.01), ["overlapped"]),
        "second": (pytest.approx(second_s, abs=0.01), ["overlapped", "unstarted"]),
        "[bold]\x1b[31m\\xff": (pytest.approx(last_s, abs=0.02), ["unstopped"]),
    }
    output = run_hpcaudit("report", tmp_path / "run").stdout
    assert "[bold]\\x1b[31m\\xff (unstopped)" in output
    assert "\x1b" not in output
    assert "Did you mean 'first'?" in run_hpcaudit("report", tmp_path / "run", "--focus", "frist", exit_code=2).stderr


def test_a_million_names_share_a_bucket(tmp_path):
    report, _ = record_program(tmp_path, build_program("regions.c", "-no-pie", "-fno-pic"), "many")

    calls = count_calls_by_region(report)
    assert (len(calls), sum(calls.values())) == (1024, 1_000_000)
    assert report.memory.peak_rank_bytes < 16e6
    assert sum(path.stat().st_size for path in (tmp_path / "run").glob("*.rank")) < 1e6


def test_region_calls_do_nothing_without_the_probe(tmp_path):
    assert run_command(build_program("regions.c", "-no-pie", "-fno-pic"), "misuse").stderr == ""
    assert run_command(build_program("files.f90"), cwd=tmp_path).stderr == ""
    assert run_command(sys.executable, "-c", "from hpcaudit.regions import *; start('a'); stop('a')").stderr == ""


def test_python_regions(tmp_path):
    script = (
        "import time\nfrom hpcaudit.regions import region\nfor _ in range(3):\n with region('näp'): time.sleep(0.05)"
    )
    report, _ = record_program(tmp_path, sys.executable, "-c", script)

    assert count_calls_by_region(report) == {"näp": 3}
    assert report.regions[0].time_s >= 0.15


def test_kokkos(tmp_path):
    report, process = record_program(tmp_path, build_program("kokkos_axpy.cpp", *KOKKOS))

    assert process.stdout == run_command(build_program("kokkos_axpy.cpp", *KOKKOS)).stdout == "5000000\n"
    assert count_calls_by_region(report).items() >= {"solver": 1, "axpy": 25, "total": 1}.items()


def test_perfstubs_timers_of_adios2(tmp_path):
    script = (
        "import adios2, numpy\n"
        "with adios2.Stream('out.bp', 'w') as stream:\n"
        " for _ in stream.steps(4): stream.write('field', numpy.ones(1000))"
    )
    report, process = record_program(tmp_path, sys.executable, "-c", script)

    assert process.stdout == ""
    assert count_calls_by_region(report)["BP5Writer::EndStep"] == 4
