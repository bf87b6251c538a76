"""Under `hpcaudit run`, the program receives each signal exactly once, and job control works."""

import contextlib
import os
import pty
import select
import signal
import subprocess
from pathlib import Path

import pytest
from support.cli import HPCAUDIT, run_command
from support.processes import get_process_state, is_alive, wait_until

from hpcaudit.execution.runner import run_process

# Signals are relayed in order, so any duplicate is printed before this one.
LAST_SIGNAL = signal.SIGRTMIN + 2


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("programs") / "count_signals"
    run_command("cc", Path(__file__).parent / "programs" / "count_signals.c", "-o", path)
    return path


@contextlib.contextmanager
def start_run(directory, *command, wrapper=()):
    """Yields the process, which leads its own process group, and the program's PID."""
    argv = [*wrapper, HPCAUDIT, "run", "--quiet", "-o", directory / "run", "--", *command]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, process_group=0) as process:
        yield process, int(process.stdout.readline().split()[1])


def list_children(pid):
    return [int(child) for child in run_command("pgrep", "-P", pid).stdout.split()]


def signal_every_process(pid, signal_number):
    for target in [*list_children(pid), pid]:
        os.kill(target, signal_number)


def assert_no_further_signal(process, hpcaudit_pid):
    os.kill(hpcaudit_pid, LAST_SIGNAL)
    assert int(process.stdout.readline()) == LAST_SIGNAL
    process.stdin.close()
    assert process.stdout.read() == ""


@pytest.mark.parametrize("arguments", [(), ("new-group",)])
@pytest.mark.parametrize("send_signal", [os.kill, os.killpg, signal_every_process])
def test_each_signal_arrives_once(program, tmp_path, send_signal, arguments):
    with start_run(tmp_path, program, *arguments) as (process, pid):
        if arguments and send_signal is signal_every_process:
            wait_until(lambda: all(os.getpgid(child) == child for child in list_children(process.pid)))
        for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGXCPU):
            send_signal(process.pid, signal_number)
            assert int(process.stdout.readline()) == signal_number
        assert_no_further_signal(process, process.pid)
    assert process.returncode == 3
    assert not is_alive(pid)


def test_the_two_signals_of_timeout_arrive_once(program, tmp_path):
    with start_run(tmp_path, program, wrapper=["timeout", "--preserve-status", "1000"]) as (process, _):
        (hpcaudit_pid,) = list_children(process.pid)
        process.send_signal(signal.SIGALRM)  # makes the timeout expire
        assert int(process.stdout.readline()) == signal.SIGTERM
        assert_no_further_signal(process, hpcaudit_pid)
    assert process.returncode == 3


def test_sigkill_kills_the_program(program, tmp_path):
    with start_run(tmp_path, program) as (process, pid):
        process.kill()
        wait_until(lambda: not is_alive(pid))


def test_stop_and_continue_signals_are_forwarded(program, tmp_path):
    with start_run(tmp_path, program) as (process, pid):
        process.send_signal(signal.SIGTSTP)
        wait_until(lambda: get_process_state(pid) == get_process_state(process.pid) == "T")
        process.send_signal(signal.SIGCONT)
        assert_no_further_signal(process, process.pid)
    assert process.returncode == 3


def test_job_control_and_stdin_work_on_a_terminal(program, tmp_path):
    controller, terminal = pty.openpty()
    unread = bytearray()

    def send_and_expect(keys, expected):
        os.write(controller, keys)
        while expected not in unread:
            assert select.select([controller], [], [], 60)[0], unread
            unread.extend(os.read(controller, 4096))
        output, _, unread[:] = bytes(unread).partition(expected)
        return output

    shell = ["setsid", "--ctty", "--wait", "env", "TERM=dumb", "PS1=>", "bash", "--norc", "--noediting", "-i"]
    with subprocess.Popen(shell, stdin=terminal, stdout=terminal, stderr=terminal, cwd=tmp_path):
        try:
            send_and_expect(f"stty -echo; {HPCAUDIT} run --quiet -o run -- {program}\n".encode(), b"ready")
            send_and_expect(b"line\n", b"read\r\n")
            send_and_expect(b"\x03", b"02\r\n")
            send_and_expect(b"\x1a", b"Stopped")
            send_and_expect(b"bg; wait %1; echo background=$?\n", b"background=149")  # SIGTTIN, from reading stdin
            send_and_expect(b"fg; echo status=$?\n", b"count_signals\r\n")
            assert b"02\r\n" not in send_and_expect(b"line\n\x04", b"status=3")
        finally:
            os.close(controller)
            os.close(terminal)


def test_the_runner_reports_an_interrupt_that_the_program_handled():
    result = run_process(["sh", "-c", "trap 'exit 1' INT; kill -INT $PPID; while :; do sleep 0.05; done"], os.environ)
    assert (result.exit_code, result.interrupt_signal) == (1, signal.SIGINT)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
