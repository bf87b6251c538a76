"""The program behaves as it does without the probe, and what was recorded survives a crash, a kill or an abort."""

import os
import signal
import subprocess
import sys

import pytest
from support.cli import HPCAUDIT, run_command, run_hpcaudit
from support.probe import for_each_glibc, run_with_probe
from support.processes import wait_until
from support.programs import MPICH, OPEN_MPI, build_program, for_each_mpi, get_row, list_modes, record_program

import hpcaudit as package
from hpcaudit.execution.settings import MAX_SAMPLE_HZ, ProbeSettings


@for_each_glibc()
@pytest.mark.parametrize("mode", list_modes("hostile.cpp"))
def test_hostile_program_under_fast_sampling(mode, glibc, tmp_path):
    settings = ProbeSettings(MAX_SAMPLE_HZ, ("page-faults",))
    run_directory, finished = run_with_probe(tmp_path, glibc.build_program("hostile.cpp"), mode, settings=settings)

    report = package.load(run_directory)
    assert (finished.stdout, finished.stderr) == ("ok\n", "")
    assert report.run.complete
    if mode == "longjmp":
        assert get_row(report.functions, name="usleep")["calls"] == 3
    if mode == "sigurg":
        assert "handles SIGURG itself" in report.warnings[0]


def test_streams_environment_and_exit_code_are_the_programs(tmp_path):
    script = "import sys; print(sys.stdin.read().upper()); print('warning', file=sys.stderr); sys.exit(42)"
    finished = run_hpcaudit("run", "--", sys.executable, "-c", script, input="abc", cwd=tmp_path, exit_code=42)

    assert finished.stdout == "ABC\n"
    assert finished.stderr.startswith("warning\n")
    (run_directory,) = tmp_path.iterdir()
    assert run_directory.name in finished.stderr
    assert package.load(run_directory).run.exit_code == 42


def test_signal_settings_and_locale_are_inherited(tmp_path):
    command = ("env", "-i", f"PATH={os.environ['PATH']}")
    print_state = ("sh", "-c", "grep -E 'SigIgn|SigBlk' /proc/self/status; echo $LC_CTYPE")
    recorded = run_command(*command, HPCAUDIT, "run", "--quiet", "-o", tmp_path / "run", "--", *print_state)

    assert recorded.stdout == run_command(*command, *print_state).stdout


@for_each_mpi(OPEN_MPI, MPICH)
def test_abort_loses_nothing(mpi, tmp_path):
    report, _ = record_program(tmp_path, build_program("mpi_cases.c", mpi=mpi), "abort", mpi=mpi, exit_code=7)

    assert not report.run.complete
    assert "Partial run: rank 1 called MPI_Abort." in report.warnings
    calls = report.selection.calls.filter(rank=1).collect()
    assert calls.filter(call="MPI_Barrier")["calls"].sum() == 7
    assert get_row(calls, call="MPI_Abort")["calls"] == 1


def test_exit_without_finalize_loses_nothing(tmp_path):
    report, _ = record_program(
        tmp_path, build_program("mpi_cases.c", mpi=OPEN_MPI), "exit", mpi=OPEN_MPI, exit_code=None
    )

    assert "Partial run: ranks 0-1 ended without MPI_Finalize." in report.warnings
    assert get_row(report.mpi_sites, call="MPI_Barrier")["calls"] == 14


def test_crash_and_kill_lose_at_most_a_second(tmp_path):
    report, _ = record_program(tmp_path, build_program("mpi_cases.c", mpi=MPICH), "crash", mpi=MPICH, exit_code=None)

    assert (report.run.ranks, report.run.complete) == (2, False)
    assert report.efficiency.elapsed_s > 1.3 - 1
    assert get_row(report.mpi_sites, call="MPI_Barrier")["calls"] == 14
    assert "PARTIAL" in run_hpcaudit("report", tmp_path / "run").stdout


def test_sigterm_reaches_the_program_and_the_report_follows(tmp_path):
    words = [HPCAUDIT, "run", "-o", tmp_path / "run", "--", build_program("plain.cpp"), "forever"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        wait_until(lambda: any(path.stat().st_size for path in (tmp_path / "run").glob("*.rank")))
        process.terminate()
        _, report_text = process.communicate(timeout=60)

    assert process.returncode == 128 + signal.SIGTERM
    assert "PARTIAL" in report_text
    assert "physics::heavy<double>" in report_text


@pytest.mark.parametrize(
    "sabotage_command",
    [
        'rm -r "$HPCAUDIT_OUTPUT"',
        'mount -t tmpfs -o ro none "$HPCAUDIT_OUTPUT"',
        'mount -t tmpfs -o size=4k none "$HPCAUDIT_OUTPUT"; head -c 4096 /dev/zero >"$HPCAUDIT_OUTPUT/filler"',
        "ulimit -f 0",
    ],
    ids=["removed", "read-only", "full", "size-limit"],
)
def test_unusable_output_directory_does_not_harm_the_program(sabotage_command, tmp_path):
    command = ("unshare", "-rm", "sh", "-c", f"{sabotage_command}; exec {build_program('hostile.cpp')} errno")
    finished = run_hpcaudit("run", "-o", tmp_path / "run", "--", *command)

    assert finished.stdout == "ok\n"
    assert finished.stderr.startswith("hpcaudit: ")
    assert len(finished.stderr.splitlines()) <= 2


def test_forked_child_starts_at_zero(tmp_path):
    report, _ = record_program(tmp_path, build_program("plain.cpp"), "fork")

    parent_s, child_s = report.selection.ranks["elapsed_s"]
    assert child_s < parent_s - 0.29
    assert report.efficiency.parallel is None
    profile = report.selection.run.get_table("profile").collect().join(report.selection.paths, on="path")
    assert "physics::heavy<double>" not in profile.filter(rank=1)["function"]
