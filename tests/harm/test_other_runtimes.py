"""Sanitizers, valgrind, Go, musl and 32-bit programs behave as without the probe. The report names the unmeasured."""

import pytest
from support.cli import run_command
from support.probe import FIXED_ADDRESSES, HARM_PROGRAMS, assert_unharmed, run_with_probe
from support.programs import ONLY_X86, build_program

import hpcaudit
from hpcaudit.storage.unmeasured import find_unmeasured_warnings

MUTEX = HARM_PROGRAMS / "mutex.c"
VALGRIND = ("valgrind", "--quiet", "--leak-check=full", "--errors-for-leak-kinds=all", "--error-exitcode=9")


@pytest.mark.parametrize(
    ("launcher", "flags", "compiler", "expected_reason"),
    [
        (FIXED_ADDRESSES, ["-fsanitize=thread"], "gcc", "ThreadSanitizer"),
        (FIXED_ADDRESSES, ["-fsanitize=thread", "-static-libtsan"], "gcc", "ThreadSanitizer"),
        (VALGRIND, [], "gcc", "valgrind"),
        ((*VALGRIND[:2], "--tool=helgrind", VALGRIND[-1]), [], "gcc", "valgrind"),
        ((), [], "musl-gcc", "musl"),
        pytest.param((), ["-m32", "-I/usr/include/x86_64-linux-gnu"], "gcc", "32-bit", marks=ONLY_X86),
    ],
    ids=["tsan", "static-tsan", "memcheck", "helgrind", "musl", "32-bit"],
)
def test_program_runs_unmeasured(launcher, flags, compiler, expected_reason, tmp_path):
    run_directory, finished = run_with_probe(tmp_path, *launcher, build_program(MUTEX, *flags, compiler=compiler))

    assert (finished.stdout, finished.stderr) == ("ok\n", "")
    (warning,) = find_unmeasured_warnings(run_directory)
    assert warning.startswith("mutex ran unmeasured: ")
    assert expected_reason in warning


def test_thread_sanitizer_still_finds_the_programs_race(tmp_path):
    program = build_program(MUTEX, "-fsanitize=thread", "-O0")
    _, finished = run_with_probe(tmp_path, *FIXED_ADDRESSES, program, "without-lock", exit_code=66)

    assert "in run_worker" in finished.stderr


@pytest.mark.parametrize("flags", [(), ("-static-libasan",)], ids=["shared", "static"])
def test_address_sanitizer_is_measured(flags, tmp_path):
    run_directory = assert_unharmed(tmp_path, build_program(MUTEX, "-fsanitize=address", *flags))

    assert hpcaudit.load(run_directory).run.complete


@ONLY_X86
def test_go_program_is_recorded_to_its_exit(tmp_path):
    program = tmp_path / "goroutines"
    run_command("go", "build", "-o", program, HARM_PROGRAMS / "goroutines.go")
    run_directory, finished = run_with_probe(tmp_path, program, exit_code=3)

    report = hpcaudit.load(run_directory)
    assert (finished.stderr, report.run.complete) == ("", True)
    assert report.run.elapsed_s >= float(finished.stdout)
