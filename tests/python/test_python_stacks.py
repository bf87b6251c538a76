"""Python and JIT frames, on the installed CPython versions."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
from support.probe import run_with_probe
from support.programs import get_row

import hpcaudit
from hpcaudit.analysis.profile.python_costs import summarise_python
from hpcaudit.execution.settings import ProbeSettings

PROGRAMS = Path(__file__).parent / "programs"
# The tests' own interpreter, Debian's, and any that HPCAUDIT_TEST_PYTHONS lists.
INTERPRETERS = [sys.executable, "/usr/bin/python3", *os.environ.get("HPCAUDIT_TEST_PYTHONS", "").split()]
SAMPLE_HZ = 2003


def find_marked_line(program, marker):
    lines = (PROGRAMS / program).read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if re.search(rf"# {marker}( |$)", line))
    return number


def record_program(directory, interpreter, program):
    run_directory, process = run_with_probe(
        directory, interpreter, PROGRAMS / program, settings=ProbeSettings(SAMPLE_HZ)
    )
    return hpcaudit.load(run_directory), json.loads(process.stdout)


@pytest.mark.parametrize("interpreter", INTERPRETERS)
def test_functions_get_their_times_and_lines(interpreter, tmp_path):
    report, expected_s = record_program(tmp_path, interpreter, "known_times.py")

    tolerance_s = 0.03 * sum(expected_s.values())
    for name in ("interpret_long", "größe_λ", "call_extension", "call_library", "collect_garbage"):
        function = get_row(report.functions, name=name)
        hottest_line = report.lines.filter(function=name).sort("total_s").row(-1, named=True)
        assert function["total_s"] == pytest.approx(expected_s[name], abs=tolerance_s), name
        assert (function["file"], function["module"]) == (str(PROGRAMS / "known_times.py"), "known_times.py")
        assert hottest_line["line"] == find_marked_line("known_times.py", name)
    extension, library = (get_row(report.functions, name=name) for name in ("call_extension", "call_library"))
    assert extension["native_s"] > 0.8 * extension["total_s"]
    assert library["self_s"] > 0.8 * library["total_s"]
    sleep = get_row(report.lines, function="sleep_briefly", line=find_marked_line("known_times.py", "sleep_briefly"))
    assert sleep["total_s"] >= 0.019
    assert get_row(report.io.sites, call="write")["line"] == find_marked_line("known_times.py", "write_file")

    costs = summarise_python(report.selection)
    assert costs.other_threads["interpreter_s"] == pytest.approx(expected_s["run_in_thread"], abs=tolerance_s)
    assert costs.main_thread["garbage_collection_s"] > 0.7 * expected_s["collect_garbage"]
    assert "json" in costs.imports["module"]


@pytest.mark.parametrize("interpreter", INTERPRETERS)
def test_sampling_at_the_highest_rate_does_not_harm_the_interpreter(interpreter, tmp_path):
    run_directory, process = run_with_probe(tmp_path, interpreter, PROGRAMS / "soak.py", "0.3")

    assert process.stdout == "finished\n"
    assert any(b"recurse" in path.read_bytes() for path in run_directory.glob("*.rank"))


def test_numba_kernels_get_their_names_and_compilation_is_separate(tmp_path):
    report, expected_s = record_program(tmp_path, sys.executable, "numba_kernels.py")

    for name, time_s in expected_s.items():
        function = get_row(report.functions, name=name, group="USER")
        assert function["self_s"] == pytest.approx(time_s, abs=0.03 * sum(expected_s.values()) + 0.01)
    assert get_row(report.functions, name="(JIT compilation)")["self_s"] > 0.05
