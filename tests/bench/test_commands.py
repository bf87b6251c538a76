import csv
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cli import HPCAUDIT, run_hpcaudit_json
from support.processes import count_saved_rounds, is_alive, wait_until

from hpcaudit.bench.command_environment import build_command_environment
from hpcaudit.bench.templates import make_command

# Starts one child in its process group, and one in a new session that ignores SIGTERM.
HANGING_COMMAND = "sleep 99 & echo $! >> pids; (trap '' TERM; exec setsid sleep 99) & echo $! >> pids; wait"


def test_two_commands_get_intervals_and_a_verdict(tmp_path):
    document = run_hpcaudit_json("bench", "sleep 0.01", "sleep 0.05", "--runs", 8, cwd=tmp_path)
    short, long = document["results"]
    assert (short["command"], short["runs"] + short["warmup_runs"]) == ("sleep 0.01", 8)
    assert short["low_s"] <= short["mean_s"] <= short["high_s"]
    assert long["min_s"] >= 0.05
    (comparison,) = document["comparisons"]
    assert (comparison["command"], comparison["baseline"]) == ("sleep 0.05", "sleep 0.01")
    assert comparison["ratio"] == pytest.approx(long["mean_s"] / short["mean_s"])
    assert comparison["verdict"] == "slower"
    assert document["sessions"][0]["host"] == os.uname().nodename


def test_peak_memory_is_the_commands_own(cli):
    allocating_command = f"{sys.executable} -S -c 'bytearray(b\"x\") * 100_000_000'"
    small, large = cli("bench", "true", allocating_command, "--runs", 1, "--json")["results"]
    assert small["peak_bytes"] < 4e6
    assert 100e6 < large["peak_bytes"] < 130e6
    assert large["user_s"] + large["system_s"] > 0
    assert large["low_s"] is None


def test_a_command_that_fails_late_is_not_averaged(cli):
    failing_command = "echo x >> count; test $(wc -l < count) -lt 3 || { echo disk full >&2; exit 7; }"
    document = cli("bench", "true", failing_command, "--runs", 5, "--warmup", 0, "--json", exit_code=1)
    passed, failed = document["results"]
    assert (passed["status"], passed["runs"]) == ("ok", 5)
    assert (failed["status"], failed["mean_s"], failed["error_output"]) == ("failed", None, "disk full")
    assert "code 7" in failed["error"]
    assert document["comparisons"] == []


def test_batched_commands_run_exactly_the_requested_number_of_times(cli):
    (result,) = cli("bench", "echo >> count", "--runs", 170, "--warmup", 3, "--json")["results"]
    assert (result["runs"], len(Path("count").read_text())) == (170, 173)


def test_a_hanging_command_is_killed_with_its_children(cli):
    (result,) = cli("bench", HANGING_COMMAND, "--timeout", "0.5s", "--json", exit_code=1)["results"]
    assert (result["status"], result["mean_s"]) == ("timed_out", None)
    assert [is_alive(pid) for pid in Path("pids").read_text().split()] == [False, False]


def test_leftover_processes_are_killed_and_reported(cli):
    assert "left processes running" in cli("bench", "sleep 99 & echo $! > pid", "--runs", 1)
    assert not is_alive(Path("pid").read_text().strip())


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_benchmark_leaves_no_process_and_resumes(cli, signal_number):
    command = "echo >> count; if [ $(wc -l < count) = 4 ]; then sleep 99 & echo $! > p; mv p pid; wait; fi"
    argv = ["bench", command, "--runs", "6", "--warmup", "0", "-o", "out"]
    with subprocess.Popen([HPCAUDIT, *argv], stdout=subprocess.DEVNULL) as process:
        wait_until(Path("pid").exists)
        assert "another hpcaudit" in cli("bench", "--resume", "out", exit_code=2)
        process.send_signal(signal_number)
    assert process.returncode == (130 if signal_number == signal.SIGINT else -9)
    wait_until(lambda: not is_alive(Path("pid").read_text().strip()))
    with Path("out/runs.jsonl").open("a") as journal:
        journal.write('{"type":"run","vari')
    partial = cli("bench", "--collect", "out", "--json", exit_code=1)
    assert (partial["complete"], partial["results"][0]["runs"]) == (False, 3)

    resumed = cli(*argv, "--json")
    assert (resumed["complete"], resumed["results"][0]["runs"], resumed["warnings"]) == (True, 6, [])
    assert len(Path("count").read_text()) == 7
    assert cli("bench", "--collect", "out", "--json")["results"] == resumed["results"]
    assert "not empty" in cli(*argv, exit_code=2)
    assert count_saved_rounds("out") == 6


def test_resuming_with_a_changed_program_starts_its_case_again(cli):
    program = Path("program")
    program.write_text("#!/bin/sh\necho value 1\n")
    program.chmod(0o755)
    cli("bench", "./program", "--figure", r"value (\d)", "--runs", 4, "-o", "out")
    journal = Path("out/runs.jsonl")
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:-3]))
    program.write_text("#!/bin/sh\necho value 2\n")
    assert cli("bench", "--resume", "out", "--json")["results"][0]["figures"][0]["mean"] == 2


def test_a_corrupt_journal_line_is_reported(cli):
    cli("bench", "true", "--runs", 4, "--warmup", 0, "-o", "out")
    lines = Path("out/runs.jsonl").read_bytes().splitlines(keepends=True)
    Path("out/runs.jsonl").write_bytes(b"".join([*lines[:7], b"\xff\0\n", *lines[8:]]))
    document = cli("bench", "--collect", "out", "--json", exit_code=1)
    assert (document["results"][0]["runs"], "line 8" in document["warnings"][0]) == (2, True)


def test_the_verdict_follows_higher_is_better(cli):
    figure = ["--figure", r"rate (\S+)", "--unit", "GB/s", "--higher-is-better"]
    document = cli("bench", "echo rate 1.0D+01", "echo rate 30; echo rate 50 >&2", *figure, "--runs", 3, "--json")
    assert [result["figures"][0]["mean"] for result in document["results"]] == [10, 40]
    assert [(row["ratio"], row["verdict"]) for row in document["figure_comparisons"]] == [(4, "faster")]


@pytest.mark.parametrize(("command", "cause"), [("echo rate nan", "not a finite number"), ("echo other", "no match")])
def test_a_missing_figure_is_a_failure(cli, command, cause):
    assert cause in cli("bench", command, "--figure", r"rate (\S+)", exit_code=1)


def test_output_over_the_size_limit_is_a_failure(cli):
    command = "echo rate 1; truncate -s 1G /dev/stdout"
    assert "over 256 MB" in cli("bench", command, "--figure", r"rate (\S+)", exit_code=1)


def test_different_output_is_caught(cli):
    document = cli("bench", "echo 1", "expr 0 + 1", "echo 2", "--same-output", "--runs", 2, "--json", exit_code=1)
    assert [result["status"] for result in document["results"]] == ["ok", "ok", "wrong_answer"]


def test_exports_escape_user_text(cli):
    files = ["--csv", "new/r.csv", "--markdown", "r.md", "--plot", "r.svg"]
    output = cli("bench", "true {x} '[red]<b>|$\\frac$\x1b[2J'", "-P", "x==1+1,-5", "--runs", 3, *files)
    assert "[red]" in output
    assert "\x1b" not in output
    with Path("new/r.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["parameter_x"] for row in rows] == ["'=1+1", "-5"]
    assert all(0 < float(row["mean"]) <= float(row["high"]) for row in rows)
    assert r"\[red\]\<b\>\|" in Path("r.md").read_text()
    assert "wall time" in Path("r.svg").read_text()


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        ([], "nothing to time"),
        (["true", "no-such-program"], "no-such-program was not found"),
        (["echo 'open"], "unclosed quote"),
        (["echo\N{NO-BREAK SPACE}1"], "no-break space"),
        ([" "], "empty"),
        (["true", "--budget", "soon"], "--budget cannot be 'soon'"),
        (["true", "--precision", "0.5"], "percentage"),
        (["true", "--runs", "0"], "--runs"),
        (["true", "--partition", "a"], "--scheduler"),
        (["true", "--plot", "a.doc"], ".svg"),
        (["true", "-P", "n=1"], "{n}"),
        (["true", "--figure", "x"], "one group"),
        (["--cancel", ".", "--dry-run"], "--dry-run cannot be used"),
        (["true"] * 201, "at most 200"),
        (["missing.toml"], "does not exist"),
        (["--collect", "."], "holds no benchmark"),
    ],
)
def test_invalid_arguments_are_rejected_before_anything_runs(cli, tmp_path, argv, cause):
    assert cause in cli("bench", *argv, exit_code=2)
    assert not list(tmp_path.iterdir())


@given(
    st.text(st.sampled_from("a '\"\\$`;|&*(){}\n#~é-"), max_size=8),
    st.sampled_from(["<{x}>", "'<{x}>'", '"<{x}>"', "'<'{x}\">\""]),
    st.sampled_from(["", " | cat"]),
)
def test_a_parameter_reaches_the_program_unchanged(value, quoting, pipe):
    argument = quoting.replace("<", "A").replace(">", "Z")
    command = make_command(f"printf %s, {argument}{pipe}", {"x": value}, "test")
    assert (command.argv[0] == "/bin/sh") == bool(pipe)
    assert subprocess.check_output(command.argv, env=build_command_environment(command), text=True) == f"A{value}Z,"
