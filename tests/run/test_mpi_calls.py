"""Every call counts once, at the user's line, with its bytes: for each MPI and each binding."""

import re
import sys
from pathlib import Path

import polars as pl
import pytest
from support.cli import run_command
from support.programs import (
    INTEL,
    MPICH,
    MPICH_5,
    ONLY_X86,
    OPEN_MPI,
    OPEN_MPI_5,
    PROGRAMS,
    WHEELS,
    build_program,
    for_each_mpi,
    get_row,
    record_program,
)


def read_expected_sites(source, mpi):
    marks = (
        (number, re.search(r"(?://|!|#) (MPI 4: )?(MPI_\w+) (\d+) (\d+) (\d+)$", line))
        for number, line in enumerate((PROGRAMS / source).read_text().splitlines(), 1)
    )
    return {
        (number, mark[2]): tuple(map(int, mark.groups()[2:]))
        for number, mark in marks
        if mark and (mpi.version >= 4 or not mark[1])
    }


def get_recorded_sites(report, source):
    sites = report.mpi_sites.filter(pl.col("file").str.ends_with(source))
    return {
        (site["line"], site["call"]): (site["calls"], site["sent_bytes"], site["received_bytes"])
        for site in sites.to_dicts()
    }


@for_each_mpi()
def test_calls_from_c(mpi, tmp_path):
    report, _ = record_program(tmp_path, build_program("every_call.c", "-fno-optimize-sibling-calls", mpi=mpi), mpi=mpi)

    expected, recorded = read_expected_sites("every_call.c", mpi), get_recorded_sites(report, "every_call.c")
    assert {site: recorded.get(site) for site in expected} == expected
    assert len(recorded) == report.mpi_sites.height, "calls from inside the MPI library were counted"
    assert (report.run.ranks, report.run.complete) == (2, True)
    symmetric_bytes = 12 + 220 + 28 + 80 + 64 + 32
    assert report.rank_pairs.select("sender", "receiver", "sent_bytes").rows() == [
        (0, 1, symmetric_bytes + 4400),
        (1, 0, symmetric_bytes),
    ]
    assert report.message_sizes.filter(call="MPI_Isend").select("min_bytes", "count").rows() == [
        (4, 2),
        (8, 4),
        (16, 10),
        (32, 6),
    ]
    assert report.io.files.select("path", "read_bytes", "written_bytes").rows() == [
        (str(tmp_path / "shared.dat"), 400, 800)
    ]


@pytest.mark.parametrize(
    ("mpi", "binding"),
    [
        *((mpi, binding) for mpi in (OPEN_MPI, MPICH) for binding in ("MPIF_H", "USE_MPI", "USE_MPI_F08")),
        # Intel has no mpi_f08 module for gfortran.
        *(pytest.param(INTEL, binding, marks=ONLY_X86) for binding in ("MPIF_H", "USE_MPI")),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_calls_from_fortran(mpi, binding, tmp_path):
    modules = [f"-I{WHEELS}/intel/include/mpi/gfortran/11.1.0"] * (mpi is INTEL)
    program = build_program("ring.F90", f"-D{binding}", "-fallow-argument-mismatch", *modules, mpi=mpi)
    report, process = record_program(tmp_path, program, mpi=mpi)

    assert process.stdout == "9 10\n"
    expected, recorded = read_expected_sites("ring.F90", mpi), get_recorded_sites(report, "ring.F90")
    assert recorded.items() >= expected.items()
    unmarked_sites = {call: totals for (line, call), totals in recorded.items() if (line, call) not in expected}
    assert unmarked_sites == {"MPI_Init": (2, 0, 0), "MPI_Finalize": (2, 0, 0)}
    assert report.mpi_sites.height == len(recorded)


@for_each_mpi(OPEN_MPI, MPICH, OPEN_MPI_5, MPICH_5, INTEL)
def test_calls_from_mpi4py(mpi, tmp_path):
    if mpi is MPICH:  # mpi4py's wheel links against a soname that Debian does not use
        (tmp_path / "libmpi.so.12").symlink_to(run_command("gcc", f"-print-file-name={mpi.library}").stdout.strip())
    env = {"MPI4PY_LIBMPI": str(mpi.library), "LD_LIBRARY_PATH": f"{tmp_path}:{Path(mpi.library).parent}"}
    report, process = record_program(tmp_path, sys.executable, PROGRAMS / "ring.py", mpi=mpi, env=env)

    assert process.stdout == "9 10\n"
    assert get_recorded_sites(report, "ring.py").items() >= read_expected_sites("ring.py", mpi).items()
    assert report.run.complete


@for_each_mpi(OPEN_MPI, MPICH)
def test_threads_that_share_mpi(mpi, tmp_path):
    report, _ = record_program(tmp_path, build_program("mpi_cases.c", mpi=mpi), "threads", mpi=mpi)

    received, sent = get_row(report.mpi_sites, call="MPI_Irecv"), get_row(report.mpi_sites, call="MPI_Isend")
    assert received["calls"] == sent["calls"] == 2 * 3 * 60
    assert received["received_bytes"] == sent["sent_bytes"] == 2 * 60 * (4 + 8 + 12)


def test_twenty_thousand_pending_receives(tmp_path):
    report, _ = record_program(tmp_path, build_program("mpi_cases.c", mpi=OPEN_MPI), "many", mpi=OPEN_MPI)

    assert get_row(report.mpi_sites, call="MPI_Irecv")["received_bytes"] == 2 * 20000 * 4


def test_paused_time_is_excluded(tmp_path):
    report, _ = record_program(tmp_path, build_program("mpi_cases.c", mpi=MPICH), "pause", mpi=MPICH)

    assert get_row(report.functions, name="MPI_Barrier")["calls"] == 2 * 8
    assert get_row(report.functions, name="(paused by MPI_Pcontrol)")["self_s"] >= 0.29
    assert report.efficiency.load_balance > 0.9


@pytest.mark.parametrize("order", ["after", "before"])
def test_second_pmpi_tool_keeps_working(order, tmp_path):
    tool = build_program("second_tool.c", "-shared", "-fPIC", mpi=MPICH)
    program = build_program("mpi_cases.c", mpi=MPICH)
    if order == "after":
        report, process = record_program(tmp_path, program, mpi=MPICH, env={"LD_PRELOAD": str(tool)})
    else:
        report, process = record_program(
            tmp_path, "sh", "-c", f"LD_PRELOAD={tool}:$LD_PRELOAD exec {program}", mpi=MPICH
        )

    assert process.stdout == "tool saw 8\n" * 2
    barriers = report.mpi_sites.filter(call="MPI_Barrier")
    assert (barriers["calls"].sum(), set(barriers["function"])) == (16, {"main"})


def test_calls_that_bypass_the_probe_give_no_efficiency(tmp_path):
    report, _ = record_program(tmp_path, build_program("mpi_cases.c", mpi=MPICH), "dlsym", mpi=MPICH)

    assert (report.run.ranks, report.efficiency.parallel, report.mpi_sites) == (2, None, None)
    assert "no MPI call was seen" in report.warnings[0]


def test_stripped_program_has_sites_by_module_and_offset(tmp_path):
    report, _ = record_program(tmp_path, build_program("mpi_cases.c", "-s", mpi=MPICH), mpi=MPICH)

    site = get_row(report.mpi_sites, call="MPI_Finalize")
    assert (site["ranks"], site["file"], site["line"]) == (2, None, None)
    assert site["module"].endswith("mpi_cases")
    assert site["function"].startswith("mpi_cases+0x")


def test_large_count_call_from_mpi_f08(tmp_path):
    binding = build_program("large_count_binding.c", "-shared", "-fPIC", mpi=MPICH)
    report, _ = record_program(tmp_path, build_program("large_count.f90", binding, mpi=MPICH), mpi=MPICH)

    assert (
        get_recorded_sites(report, "large_count.f90").items() >= read_expected_sites("large_count.f90", MPICH).items()
    )


@for_each_mpi(MPICH, MPICH_5, OPEN_MPI_5)
def test_sessions_have_a_window_and_rank_pairs(mpi, tmp_path):
    report, _ = record_program(
        tmp_path, build_program("launches.c", mpi=mpi), 5, "sessions", mpi=mpi, options=["--trace"]
    )

    assert (report.run.ranks, report.run.complete, report.run.window) == (2, True, "mpi")
    calls = report.selection.run.get_table("calls").filter(group="MPI").collect()
    assert dict(calls.filter(pl.col("phase") != "window", pl.col("calls") > 0).select("call", "phase").rows()) == {
        "MPI_Session_init": "startup",
        "MPI_Comm_create_from_group": "startup",
        "MPI_Session_finalize": "shutdown",
    }
    assert report.rank_pairs.select("sender", "receiver", "sent_bytes").rows() == [(1, 0, 40)]
    assert (report.trace.messages, report.trace.unmatched_sends, report.trace.warnings) == (5, 0, [])
