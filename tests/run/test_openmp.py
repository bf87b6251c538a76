import sys
from pathlib import Path
from statistics import mean

import pytest
from support.cli import run_command
from support.programs import (
    ONLY_X86,
    TWO_THREADS,
    WHEELS,
    build_program,
    find_marked_line,
    get_row,
    parse_printed_columns,
    record_program,
)

INTEL_LIBRARIES = WHEELS / "intel/lib"
RUNTIMES = {
    "libgomp": ("gcc", "-fopenmp"),
    "libomp": ("clang", "-fopenmp"),
    "gcc-on-intel": ("gcc", "-fopenmp", f"-L{INTEL_LIBRARIES}", f"-Wl,-rpath,{INTEL_LIBRARIES},--as-needed", "-liomp5"),
}
for_each_runtime = pytest.mark.parametrize(
    "runtime", ["libgomp", "libomp", pytest.param("gcc-on-intel", marks=ONLY_X86)]
)


def build_for_runtime(runtime, source):
    compiler, *flags = RUNTIMES[runtime]
    return build_program(source, *flags, compiler=compiler)


@for_each_runtime
def test_imbalance_between_threads(runtime, tmp_path):
    env = {**TWO_THREADS, "OMP_WAIT_POLICY": "active"}
    report, finished = record_program(tmp_path, build_for_runtime(runtime, "imbalance.c"), env=env)

    useful_s, elapsed_s, _ = parse_printed_columns(finished)
    (region,) = report.openmp_regions.to_dicts()
    assert (region["line"], region["calls"], region["threads"]) == (find_marked_line("imbalance.c", "region"), 15, 2)
    assert region["function"].startswith("main")
    assert region["thread_useful_s"] == pytest.approx(useful_s, abs=0.01)
    assert region["load_balance"] == pytest.approx(mean(useful_s) / max(useful_s), abs=0.02)
    assert report.efficiency.load_balance == pytest.approx(region["load_balance"], abs=0.02)
    assert region["barrier_s"] + region["scheduling_s"] == pytest.approx(elapsed_s[0] - mean(useful_s), abs=0.02)


@for_each_runtime
@pytest.mark.parametrize("case", ["tasks", "locks", "dynamic"])
def test_only_user_code_is_useful_time(runtime, case, tmp_path):
    report, finished = record_program(tmp_path, build_for_runtime(runtime, "openmp_cases.c"), case, env=TWO_THREADS)

    (first_s,), (second_s,), (serial_s,) = parse_printed_columns(finished)
    region = get_row(report.openmp_regions, line=find_marked_line("openmp_cases.c", case))
    assert region["thread_useful_s"] == pytest.approx([first_s, second_s], abs=0.02)
    assert report.openmp_serial_s == pytest.approx(serial_s, abs=0.03)
    assert region["tasks"] == (20 if case == "tasks" else 0)
    assert region["lock_s"] == pytest.approx(0.1 if case == "locks" else 0, abs=0.03)


def test_runtime_without_hooks_leaves_efficiencies_unmeasured(tmp_path):
    report, _ = record_program(
        tmp_path, build_for_runtime("libomp", "imbalance.c"), env={**TWO_THREADS, "OMP_TOOL": "disabled"}
    )

    assert (report.efficiency.parallel, report.openmp_regions) == (None, None)
    assert any("libomp" in warning and "not measured" in warning for warning in report.warnings)
    assert get_row(report.groups, group="OMP")["self_s"] > 0


@pytest.mark.parametrize("scope", ["RTLD_LOCAL", "RTLD_GLOBAL"])
def test_several_runtimes_in_one_process_give_correct_results(scope, tmp_path):
    # As a wheel does: a private copy of libgomp under another name.
    bundled = tmp_path / "libgomq.so.1"
    original = run_command("gcc", "-print-file-name=libgomp.so.1").stdout.strip()
    bundled.write_bytes(Path(original).read_bytes().replace(b"libgomp.so.1\0", b"libgomq.so.1\0"))
    libraries = [
        build_program(
            "team_sum.c", "-shared", "-fPIC", "-fopenmp", "-Wl,--as-needed", bundled, f"-Wl,-rpath,{tmp_path}"
        ),
        build_program("team_sum.c", "-shared", "-fPIC", "-fopenmp"),
        build_program("team_sum.c", "-shared", "-fPIC", "-fopenmp", compiler="clang"),
    ]
    script = (
        "import ctypes, sys; first, *others = sys.argv[1:]\n"
        f"libraries = [ctypes.CDLL(first), *(ctypes.CDLL(path, ctypes.{scope}) for path in others)]\n"
        "print([library.team_sum() for library in libraries * 2])"
    )
    report, finished = record_program(tmp_path, sys.executable, "-c", script, *libraries)

    assert finished.stdout == "[6, 6, 6, 6, 6, 6]\n"
    assert report.openmp_regions["calls"].sum() == 6
