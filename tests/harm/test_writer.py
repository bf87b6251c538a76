"""The writer thread and the probe's memory are invisible to the program, and fit within its limits."""

import re
import sys

import pytest
from support.cli import run_command
from support.probe import HARM_PROGRAMS, PROBE_SOURCES, assert_unharmed, for_each_glibc, run_with_probe
from support.programs import ONLY_X86, build_program, list_modes

import hpcaudit
from hpcaudit.native import get_native_path
from hpcaudit.storage.unmeasured import find_unmeasured_warnings

WRITER, SINGLE_THREADED = HARM_PROGRAMS / "writer.c", HARM_PROGRAMS / "single_threaded.c"
# After they drop their privileges, these can no longer write to the test's directory.
UNPRIVILEGED_MODES = {"credentials", "process-limit", "thread-limit"}


@for_each_glibc()
@pytest.mark.parametrize("mode", list_modes(WRITER))
def test_process_behaves_as_without_the_writer(mode, glibc, tmp_path):
    program = glibc.build_program(WRITER)
    if mode in UNPRIVILEGED_MODES:
        assert run_with_probe(tmp_path, program, mode)[1].stdout == run_command(program, mode).stdout == "ok\n"
    else:
        assert hpcaudit.load(assert_unharmed(tmp_path, program, mode, timeout=20)).run.complete


@for_each_glibc()
def test_process_stays_single_threaded(glibc, tmp_path):
    # The linker then drops libpthread, as in a program that is built without -pthread.
    assert_unharmed(tmp_path, glibc.build_program(SINGLE_THREADED, "-Wl,--as-needed"))


def test_probe_takes_none_of_the_limit_on_locked_memory(tmp_path):
    command = (build_program(WRITER), "lock-memory")
    limit_kb = int(run_command(*command).stdout) + 3072

    assert run_with_probe(tmp_path, *command, limit_kb)[1].stdout == run_command(*command, limit_kb).stdout == "ok\n"


def test_cpython_does_not_warn_of_threads_at_a_fork(tmp_path):
    script = "import os, time\nfor _ in range(3): os.fork() or os._exit(0); os.wait(); time.sleep(0.05)\nprint('ok')"

    assert_unharmed(tmp_path, sys.executable, "-W", "always", "-c", script)


def test_peak_memory_is_the_programs(tmp_path):
    program = build_program(WRITER, f"-DTHREAD_LOCAL_BYTES={100 << 20}")
    baseline_bytes = int(run_command(program, "peak").stdout)
    run_directory, _ = run_with_probe(tmp_path, program, "peak")

    assert baseline_bytes > 150 << 20
    assert hpcaudit.load(run_directory).memory.peak_rank_bytes == pytest.approx(baseline_bytes, abs=1 << 20)


def test_thread_local_data_of_any_size_with_an_unlimited_stack(tmp_path):
    """With an unlimited stack, a POSIX thread gets 2 MiB, less the thread-local data."""
    for size_bytes in (2 << 20, 3_200_128, 3_203_968):
        program = build_program(SINGLE_THREADED, f"-DTHREAD_LOCAL_BYTES={size_bytes}")
        assert_unharmed(tmp_path, "prlimit", "--stack=unlimited", program)


def test_writer_takes_no_stack_of_the_programs_size(tmp_path):
    limits = ("prlimit", "--stack=1000000000", "--as=1500000000")

    assert_unharmed(tmp_path, *limits, build_program("hostile.cpp"), "pthread-exit")


def test_probe_switches_off_under_a_tight_limit_on_address_space(tmp_path):
    run_directory, finished = run_with_probe(tmp_path, "prlimit", "--as=30000000", build_program(WRITER))

    assert (finished.stdout, finished.stderr) == ("ok\n", "")
    (warning,) = find_unmeasured_warnings(run_directory)
    assert re.match(r"writer ran unmeasured: .* limit on address space", warning)


def test_final_summary_is_written_without_the_thread(tmp_path):
    report = hpcaudit.load(assert_unharmed(tmp_path, "prlimit", "--nproc=8", build_program(WRITER)))

    assert report.run.complete
    assert any("ulimit -u" in warning for warning in report.warnings)


def read_call_graph(library):
    """For each function, the functions that it calls or jumps to, and "%fs" if it touches thread-local storage."""
    listing = run_command("objdump", "--disassemble", "--no-show-raw-insn", library).stdout
    bodies = re.findall(r"^\w+ <(\S+)>:\n(.*?)\n\n", listing, re.MULTILINE | re.DOTALL)
    graph = {}
    for name, body in bodies:
        graph.setdefault(name, set()).update(
            re.findall(r"(?:call|j\w+) +\w+ <([^+>]+)>", body), re.findall("%fs", body)
        )
    return graph


def list_writer_callbacks():
    sources = PROBE_SOURCES.rglob("*.c")
    return {name for path in sources for name in re.findall(r"\.(?:poll|write) = (\w+)", path.read_text())}


@ONLY_X86
def test_writer_thread_uses_no_thread_local_storage_and_only_string_functions():
    """It shares the main thread's thread pointer, so setting errno would change the program's."""
    graph = read_call_graph(get_native_path("libhpcaudit.so"))
    pending = {"run_writer", "write_summary", "copy_memory", *list_writer_callbacks()}
    assert pending <= graph.keys()
    reached = set()
    while pending:
        reached |= pending
        pending = {callee for name in pending if "@" not in name for callee in graph.get(name, ())} - reached

    assert {name: "%fs" for name in reached if "%fs" in graph.get(name, ())} == {}
    imported = {name.removesuffix("@plt") for name in reached if name.endswith("@plt")}
    assert {
        name for name in imported if not re.fullmatch(r"mem\w+|str(n?(len|cmp)|r?chr(nul)?|str|cpy)|bcmp", name)
    } == set()


def test_checkpoints_continue_after_setuid(tmp_path):
    """The writer is restarted around setuid, so the data after a kill must still be there."""
    script = "import os, time; os.setuid(os.getuid()); time.sleep(0.7); os.kill(os.getpid(), 9)"
    run_directory, _ = run_with_probe(tmp_path, sys.executable, "-c", script, exit_code=-9)

    assert hpcaudit.load(run_directory).run.elapsed_s > 0.3
