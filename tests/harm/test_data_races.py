"""The probe, built with ThreadSanitizer, has no data race but the reads that READ_COUNTERS marks."""

import runpy

import pytest
from support.cli import run_command
from support.probe import FIXED_ADDRESSES, HARM_PROGRAMS, PROBE_SOURCES
from support.programs import build_program

import hpcaudit

# ThreadSanitizer would set up its signal handling through the instrumented wrappers, before it can run them.
TSAN_OPTIONS = "use_sigaltstack=0 handle_segv=0 handle_sigbus=0 handle_sigfpe=0 halt_on_error=1"


@pytest.fixture(scope="module")
def sanitized_probe(tmp_path_factory):
    """Without the generated MPI wrappers, which would take a minute to compile."""
    directory = tmp_path_factory.mktemp("sanitized")
    runpy.run_path(PROBE_SOURCES / "mpi" / "generate.py")["generate"](directory)
    sources = runpy.run_path(PROBE_SOURCES / "build.py")["list_probe_sources"]()
    flags = ("-O0", "-g", "-fsanitize=thread", "-DCHECKS_DATA_RACES", "-D_GNU_SOURCE", "-fPIC", "-fvisibility=hidden")
    linking = ("-shared", f"-Wl,--version-script={PROBE_SOURCES / 'probe.map'}", "-o", directory / "libhpcaudit.so")
    run_command("gcc", *flags, f"-I{PROBE_SOURCES}", f"-I{directory}", *sources, *linking, timeout=600)
    return directory / "libhpcaudit.so"


@pytest.mark.parametrize("trace_bytes", [0, 1 << 24], ids=["summary", "trace"])
def test_probe_has_no_data_race(sanitized_probe, trace_bytes, tmp_path):
    variables = {
        "LD_PRELOAD": sanitized_probe,
        "HPCAUDIT_OUTPUT": tmp_path,
        "HPCAUDIT_SAMPLE_HZ": 2000,
        "HPCAUDIT_TRACE_BYTES": trace_bytes,
        "TSAN_OPTIONS": TSAN_OPTIONS,
    }
    command = ("env", *(f"{name}={value}" for name, value in variables.items()))
    program = build_program(HARM_PROGRAMS / "racing.c", "-fsanitize=thread")
    finished = run_command(*FIXED_ADDRESSES, *command, program, cwd=tmp_path)

    assert (finished.stdout, finished.stderr) == ("ok\n", "")
    assert hpcaudit.load(tmp_path).io.written_bytes == 5 * 3 * 20 * 4
