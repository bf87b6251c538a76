"""The audit's procedure: which runs it makes, in which order, and how it handles failures."""

import json
import os
import re
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cli import HPCAUDIT, run_command
from support.processes import is_alive, wait_until

from hpcaudit.audit import session
from hpcaudit.audit.plan import AuditPlan, save_audit_plan
from hpcaudit.execution.spawner import Spawner

MINIMAL_OPTIONS = ("--no-trace", "--sample-hz", 0)


def write_program(text):
    """A program that appends its sampling rate, or `baseline`, to the file `starts` and then runs `text`."""
    lines = ["import os, sys, time", "rate = os.environ.get('HPCAUDIT_SAMPLE_HZ', 'baseline')"]
    lines += ["with open('starts', 'a') as file: print(rate, file=file)", "count = len(open('starts').readlines())"]
    Path("app.py").write_text("\n".join([*lines, text]))
    return sys.executable, "-S", "app.py"


def read_starts():
    return Path("starts").read_text().split()


@pytest.fixture
def fake_clock(monkeypatch):
    """Makes each run take `get_duration_s(sampling rate or "baseline", run index)`."""

    def install_clock(get_duration_s):
        run_command, times_s = Spawner.run_command, []

        def run_with_fake_time(spawner):
            result = run_command(spawner)
            times_s.append(get_duration_s(read_starts()[-1], len(times_s)))
            return replace(result, wall_s=times_s[-1])

        monkeypatch.setattr(Spawner, "run_command", run_with_fake_time)
        monkeypatch.setattr(session, "time", SimpleNamespace(monotonic=lambda: sum(times_s)))

    return install_clock


def test_the_demo_is_a_complete_audit(demo, cli):
    directory, result = demo
    assert "The program will run 4 times" in result.stderr and "Strong scaling" in result.stdout
    report = cli("report", directory, "--json")
    assert [size["ranks"] for size in report["scaling"]["runs"]] == [1, 2]
    assert "relax" in [wait["caused_by"] for wait in report["waits"]]
    assert report["audit"]["plain_figure"]["mean"] > 0
    times_s = {kind: report["audit"][f"{kind}_s"]["mean"] for kind in ("plain", "measured")}
    assert report["overhead"]["ratio"] == pytest.approx(times_s["measured"] / times_s["plain"])
    assert "relax" in cli("report", directory, "--balance", "relax")
    assert cli("scaling", directory, "--json")["runs"] == report["scaling"]["runs"]
    assert "relax" in cli("compare", directory, directory / "runs" / "traced-n2-1", "--all")
    cli("export", directory, "--to", "chrome", "-o", "trace.json")
    assert "MPI_Waitall" in Path("trace.json").read_text()


def test_only_listed_variables_are_recorded(demo):
    directory, _ = demo
    assert re.search(r"OMP_STACKSIZE\s*9M", re.sub(r"<[^>]*>", "", (directory / "report.html").read_text()))
    recorded = json.loads((directory / "environment.json").read_text())
    assert recorded.get("OPENBLAS_NUM_THREADS") == os.environ.get("OPENBLAS_NUM_THREADS")  # not hpcaudit's own setting
    assert [file for file in directory.rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()] == []


def test_baseline_and_profiled_runs_alternate_as_announced(cli):
    program = write_program("print('rate', 10 * count)")
    output = cli("audit", "-o", "a/b", "--runs", 3, *MINIMAL_OPTIONS, "--figure", r"rate (\d+)", "--", *program)
    assert read_starts() == ["baseline", "0", "0", "baseline", "baseline", "0"]
    assert "will run 6 times, within 30 minutes" in output and "Nothing significant" in output
    audit = cli("report", "a/b", "--json")["audit"]
    assert (audit["plain_figure"]["values"], audit["measured_figure"]["values"]) == ([10, 40, 50], [20, 30, 60])
    assert "is not empty" in cli("audit", "-o", "a/b", "--runs", 3, *MINIMAL_OPTIONS, "--", *program, exit_code=2)


def test_the_overhead_is_estimated_from_wall_time_and_figure_of_merit(cli, fake_clock):
    fake_clock(lambda rate, run_index: (100 if rate == "baseline" else 102) + run_index // 2)
    program = write_program("print('rate', 50 if rate == 'baseline' else 40)")
    argv = ["--runs", 3, *MINIMAL_OPTIONS, "--figure", r"rate (\d+)", "--higher-is-better"]
    report = cli("audit", "--json", *argv, "--", *program)
    assert report["overhead"]["low"] < report["overhead"]["ratio"] == pytest.approx(103 / 101)
    assert report["audit"]["figure_overhead"]["ratio"] == pytest.approx(1.25)


def test_high_overhead_reduces_the_sampling_rate(cli, fake_clock):
    fake_clock(lambda rate, _: {"baseline": 10, "149": 11, "18": 10.1}[rate])
    report = cli("audit", "--json", "--runs", 2, "--no-trace", "--", *write_program(""))
    assert read_starts()[4:] == ["baseline", "18", "18", "baseline"] and report["overhead"]["ratio"] == pytest.approx(
        1.01
    )
    assert report["audit"]["sample_hz"] == 18 and "was 10.0%, so the audit reduced" in report["warnings"][0]


def test_the_captured_output_is_not_reported_as_the_programs_io(cli):
    program = write_program("for _ in range(2000): os.write(1, b'out'); os.write(2, b'error')")
    report = cli("audit", "--json", "--runs", 1, *MINIMAL_OPTIONS, "--", *program)
    assert {Path(row["path"]).name for row in report["io"]["files"]} == {"starts"}


def test_a_short_system_utility_can_be_audited(cli):
    assert cli("audit", "--json", "--runs", 1, *MINIMAL_OPTIONS, "--", "true")["audit"]["complete"]


def test_every_run_gets_the_input_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (file := Path("it's $(an) input")).write_text("mesh")
    with file.open() as stdin:
        run_command(
            HPCAUDIT,
            "audit",
            "--runs",
            1,
            *MINIMAL_OPTIONS,
            "--",
            *write_program("assert input() == 'mesh'"),
            stdin=stdin,
        )
    assert read_starts() == ["baseline", "0"]


def test_a_failing_smaller_rank_count_is_skipped(cli):
    program = write_program("sys.exit('out of memory' if sys.argv[1] == '1' else 0)")
    report = cli("audit", "--json", "--runs", 2, "--ranks", "1,2", *MINIMAL_OPTIONS, "--", *program, "{ranks}")
    assert len(read_starts()) == 5 and report["scaling"] is None
    assert "The profiled run with 1 rank failed: it exited with code 1. out of memory" in report["warnings"]


def test_a_failing_baseline_stops_the_audit_with_its_own_error(cli):
    output = cli("audit", "--", *write_program(r"sys.exit('no \x1b[31m[bold]mesh')"), exit_code=2)
    assert read_starts() == ["baseline"]
    assert "in a baseline run: it exited with code 1" in output and r"no \x1b[31m[bold]mesh" in output


def test_the_roofline_step_gets_the_audits_directory_and_input(cli, monkeypatch):
    program = write_program("assert input() == 'mesh'; sys.exit(count == 3 and 'no licence')")
    Path("input").write_text("mesh")
    options = {"rounds": 1, "budget_s": 600, "trace_bytes": None, "roofline": True, "sample_hz": 0}
    Path("out").mkdir()
    save_audit_plan(Path("out"), AuditPlan(command=program, directory=str(Path.cwd()), input="input", **options))
    monkeypatch.chdir("out")
    warnings = cli("audit", "--resume", ".", "--json")["warnings"]
    assert "The roofline run failed: it exited with code 1. no licence" in warnings


def test_a_failing_trace_loses_only_the_trace(cli):
    report = cli("audit", "--json", "--runs", 1, "--", *write_program("sys.exit('HPCAUDIT_TRACE_BYTES' in os.environ)"))
    assert report["waits"] is None and report["overhead"]["low"] is None
    assert any(warning.startswith("The traced run failed") for warning in report["warnings"])


def test_the_budget_drops_repeats(cli, fake_clock):
    fake_clock(lambda *_: 100)
    report = cli("audit", "--json", "--runs", 50, "--budget", "9m", *MINIMAL_OPTIONS, "--", *write_program(""))
    assert read_starts() == ["baseline", "0", "0", "baseline"] and not report["audit"]["complete"]
    assert any("--resume" in warning for warning in report["warnings"])


def test_a_budget_that_is_too_short_for_two_runs_is_refused(cli):
    assert "do not fit into the budget" in cli("audit", "--budget", "0.2s", "--", "sleep", 60, exit_code=2)


def test_an_interrupted_audit_kills_its_program_and_resumes(cli):
    program = write_program("if count == 3: print(os.getpid(), file=open('pid', 'w'), flush=True); time.sleep(60)")
    argv = ["audit", "-o", "out", "--runs", 2, *MINIMAL_OPTIONS, "--", *program]
    audit = subprocess.Popen([HPCAUDIT, *map(str, argv)], stderr=subprocess.PIPE, text=True)
    pid = wait_until(lambda: Path("pid").exists() and Path("pid").read_text().strip())
    assert "another hpcaudit" in cli("audit", "--resume", "out", exit_code=2)
    audit.send_signal(signal.SIGTERM)
    assert "audit --resume out" in audit.communicate()[1] and not is_alive(pid)
    assert not cli("report", "out", "--json")["audit"]["complete"]
    with Path("out/runs.jsonl").open("a") as journal:
        journal.write('{"type":"run","vari')
    assert "will run 2 times" in cli(*argv)
    assert (
        read_starts() == ["baseline", "0", "0", "0", "baseline"] and cli("report", "out", "--json")["audit"]["complete"]
    )


def test_a_changed_program_is_not_mixed_with_the_old_one(cli):
    app = Path("app")
    app.write_text('#!/bin/sh\ntest -z "$HPCAUDIT_OUTPUT"\n')
    app.chmod(0o755)
    assert "failed in a profiled run" in cli("audit", "-o", "out", "--", "./app", exit_code=2)
    app.write_text("#!/bin/sh\n")
    assert "the program has changed" in cli("audit", "--resume", "out", exit_code=2)
    assert "no profiled run yet" in cli("report", "out", exit_code=2)


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        ("", "no command"),
        ("-- no-such-program", "cannot find"),
        ("--ranks 1,2 -- true", "needs {ranks}"),
        ("-- true {ranks}", "Give the rank counts"),
        ("--ranks 0,x -- true {ranks}", "whole numbers"),
        ("--runs 0 -- true", "from 1 to"),
        ("--budget soon -- true", "Give a time"),
        ("--figure ( -- true", "regex"),
        ("--nodes 2 -- true", "for batch jobs"),
        ("--scheduler slurm --account a;b -- true", "cannot be"),
        ("--resume nowhere", "holds no audit"),
        ("--resume nowhere --runs 2", "already holds its plan"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_file_is_created(cli, argv, cause):
    assert cause in cli("audit", *argv.split(), exit_code=2)
    assert list(Path().iterdir()) == []


@given(st.integers(1, 12), st.sets(st.integers(1, 99), max_size=5), st.booleans())
def test_every_step_has_its_own_directory_and_the_baseline_comes_first(rounds, sizes, roofline):
    fields = {"rounds": rounds, "sizes": tuple(sorted(sizes)), "roofline": roofline}
    plan = AuditPlan(command=("app",), directory=".", budget_s=1, trace_bytes=1, **fields)
    steps = plan.list_steps()
    assert len({step.get_directory(Path()) for step in steps}) == len(steps)
    assert [(step.kind, step.ranks) for step in steps[:2]] == [("plain", plan.max_ranks), ("measured", plan.max_ranks)]
    assert {step.ranks for step in steps} == (sizes or {None})


def test_an_audit_submits_itself_as_one_job(slurm, cli):
    program = write_program("open('jobs', 'a').write(os.environ['SLURM_JOB_ID'] + sys.argv[1] + '\\n')")
    argv = [
        "--json",
        "--scheduler",
        "slurm",
        "--time",
        "5m",
        "--runs",
        1,
        *MINIMAL_OPTIONS,
        "--",
        *program,
        "$(touch x)",
    ]
    report = json.loads(slurm.run_hpcaudit("audit", "-o", "out", *argv).stdout)
    assert Path("jobs").read_text().splitlines() == [report["audit"]["setting"]["Job"] + "$(touch x)"] * 2
    assert Path("out/report.html").exists()


def test_the_demo_reports_a_missing_mpi(tmp_path):
    result = run_command(HPCAUDIT, "demo", cwd=tmp_path, env={"PATH": ""}, exit_code=2)
    assert "hpcaudit[demo]" in result.stderr and list(tmp_path.iterdir()) == []
