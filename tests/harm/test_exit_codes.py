"""The program's exit code survives every failure of the report, and the program inherits the caller's state."""

import os
import re
import shlex
import signal
import sys
from pathlib import Path

import pytest
from support.cli import HPCAUDIT, run_command, run_hpcaudit

from hpcaudit.execution.limits import Limit, ResourceLimits

# Uses enough CPU time to be recorded, and exits with 7.
PROGRAM = ("perl", "-e", "$sum += $_ for 1..1e6; exit 7")
RUN = shlex.join(map(str, (HPCAUDIT, "run", "-o", "out", "--", *PROGRAM)))
# RLIMIT_NPROC does not apply to root. The user ID has no other processes and no passwd entry.
AS_OTHER_USER = (
    "setpriv",
    f"--reuid={1_000_000 + os.getpid()}",
    "--inh-caps=+dac_override",
    "--ambient-caps=+dac_override",
)


def run_shell(script, directory, **options):
    return run_command("bash", "-c", script, cwd=directory, **options)


@pytest.mark.parametrize("redirection", [">&- <&-", "2>&-", "2>/dev/full", "2>&1 | true; exit $PIPESTATUS"])
def test_an_unusable_stream_does_not_change_the_exit_code(tmp_path, redirection):
    result = run_shell(f"{RUN} {redirection}", tmp_path, exit_code=7)
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("statement", "cause"), [("import os; os.abort()", "Aborted"), ("raise ValueError('bug')", "ValueError: bug")]
)
def test_a_crash_of_the_report_is_one_line(tmp_path, statement, cause):
    (tmp_path / "polars.py").write_text(statement)
    result = run_shell(f"ulimit -c 0; PYTHONPATH=. {RUN}", tmp_path, exit_code=7)
    (line,) = result.stderr.splitlines()
    assert cause in line
    assert f"hpcaudit report {tmp_path}/out" in line


def test_a_signal_during_the_report_does_not_change_the_exit_code(tmp_path):
    (tmp_path / "polars.py").write_text("import os, time; os.kill(os.getppid(), 15); time.sleep(100)")
    assert run_shell(f"PYTHONPATH=. {RUN}", tmp_path, exit_code=7).stderr == ""


def test_death_by_a_signal_gives_the_shells_exit_code(tmp_path):
    run_hpcaudit("run", "--quiet", "--", "sh", "-c", "kill -USR2 $$", cwd=tmp_path, exit_code=128 + signal.SIGUSR2)


@pytest.mark.parametrize(
    "caller",
    [
        "env --ignore-signal=CHLD,HUP,INT --block-signal=USR1,CHLD,TERM {}",
        "trap '' PIPE XFSZ; {}; exit $?",
        "env -i PATH=$PATH LC_CTYPE=C {} <&- 2>&- 7</dev/null",
        "ulimit -v 4000000; env -i PATH=$PATH {}",
    ],
)
def test_the_program_inherits_the_callers_state(tmp_path, caller):
    script = (
        'BEGIN { while ((getline < "/proc/self/status") > 0) if (/^Sig(Blk|Ign)/) print;'
        ' for (name in ENVIRON) print name "=" ENVIRON[name]; fflush(); system("ls /proc/$PPID/fd") }'
    )
    command = shlex.join(["awk", script])
    expected, actual = (
        set(run_shell(caller.format(prefix + command), tmp_path, exit_code=None).stdout.splitlines())
        for prefix in ("", f"{HPCAUDIT} run --quiet --sample-hz 0 -o out -- ")
    )
    assert any(line.startswith("SigIgn") for line in expected)
    probe_variable = re.compile(r"(HPCAUDIT_\w+|LD_PRELOAD|ASAN_OPTIONS|\w+_INJECTION64_PATH|OMPI_\w+|PMIX_\w+|_)=")
    assert {line for line in expected ^ actual if not probe_variable.match(line)} == set()


@pytest.mark.parametrize("limit", ["--as=1000000000", "--nproc=20"])
def test_the_report_fits_into_a_login_nodes_limits(tmp_path, limit):
    # On a node with 128 CPUs, this is the default size of each of Polars' thread pools.
    environment = {"POLARS_MAX_THREADS": "128"}
    result = run_command(
        *AS_OTHER_USER, "prlimit", limit, *shlex.split(RUN), cwd=tmp_path, env=environment, exit_code=7
    )
    assert "exit code 7" in result.stderr
    assert "hpcaudit report" in result.stderr.splitlines()[-1]
    assert "limit of" not in result.stderr


@pytest.mark.parametrize(("limit", "option"), [("--as=150000000", "ulimit -v"), ("--nproc=4", "ulimit -u")])
def test_a_limit_that_stops_the_report_is_named(tmp_path, limit, option):
    limited = (*AS_OTHER_USER, "prlimit", "--core=0", limit)
    for command, exit_code in ((shlex.split(RUN), 7), ((HPCAUDIT, "report", "out"), 2)):
        (line,) = run_command(*limited, *command, cwd=tmp_path, exit_code=exit_code).stderr.splitlines()
        assert option in line


def test_an_unrelated_error_is_not_blamed_on_a_limit():
    limits = ResourceLimits(Limit("tasks", 5), Limit("bytes", 10**9))
    assert limits.explain_failure("KeyError: 'rank'") is None
    assert "tasks" in limits.explain_failure("RuntimeError: can't start new thread")
    assert "bytes" in limits.explain_failure("memory allocation of 64 bytes failed")


def test_a_user_without_a_home_can_record_into_an_undecodable_directory(tmp_path):
    directory = os.fsdecode(b"x \xff")
    without_home = (*AS_OTHER_USER, "env", "-u", "HOME", "-u", "XDG_CACHE_HOME", f"TMPDIR={tmp_path}")
    result = run_command(*without_home, HPCAUDIT, "run", "-o", directory, "--", *PROGRAM, cwd=tmp_path, exit_code=7)
    assert "exit code 7" in result.stderr
    assert "the report failed" not in result.stderr


def test_bench_and_audit_accept_undecodable_names(cli, monkeypatch):
    name = os.fsdecode(b"x\xff")
    Path(name).mkdir()
    monkeypatch.chdir(name)
    benchmark = cli("bench", f"true {name}", "--runs", 2, "-o", name, "--csv", "a.csv", "--markdown", "a.md", "--json")
    assert benchmark["results"][0]["command"] == f"true {name}"
    audit = cli("audit", "--runs", 1, "--json", "--", sys.executable, "-S", "-c", "pass", name)
    assert audit["audit"]["complete"]


def test_a_script_without_a_shebang_runs_in_the_shell(tmp_path):
    script = tmp_path / "job"
    script.write_text('echo "$1"; exit 7\n')
    script.chmod(0o755)
    assert run_hpcaudit("run", "--quiet", "--", script, "a b", cwd=tmp_path, exit_code=7).stdout == "a b\n"
    script.write_text("#!/bin/sh\r\ntrue\r\n")
    assert "line endings" in run_hpcaudit("run", "--", script, cwd=tmp_path, exit_code=2).stderr
