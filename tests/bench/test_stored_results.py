"""Benchmarks and audits that hpcaudit 0.2.0 stored still open, and resume after an interruption.

The archive holds the script `app`, which appends a line to `starts`, a benchmark and an audit of it, and the output
of `--json` for each.
"""

import json
import platform
import shutil
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def stored_results(cli, tmp_path):
    """Unpacks the archive as if it had been recorded in this directory and on this host."""
    shutil.unpack_archive(Path(__file__).parent / "fixtures" / "results-0.2.0.tar.xz", tmp_path)
    for path in (*tmp_path.glob("*/runs.jsonl"), tmp_path / "benchmark/bench.json", tmp_path / "audit/audit.json"):
        text = path.read_text().replace("/tmp/case", str(tmp_path))
        path.write_text(text.replace('"host":"vm"', f'"host":"{platform.node()}"'))


def interrupt_journal(directory, lost_line_count):
    journal = Path(directory, "runs.jsonl")
    lines = journal.read_text().splitlines(keepends=True)
    journal.write_text("".join(lines[:-lost_line_count]) + lines[-lost_line_count][:20])


def count_starts():
    return len(Path("starts").read_text())


def test_a_finished_benchmark_gives_the_same_values(cli):
    expected, actual = json.loads(Path("benchmark.json").read_text()), cli("bench", "--collect", "benchmark", "--json")
    assert actual["complete"]
    for key in ("results", "comparisons", "figure_comparisons"):
        for expected_row, actual_row in zip(expected[key], actual[key], strict=True):
            # A verdict is an interpretation of the interval rather than a stored value.
            assert actual_row | {"verdict": None} == actual_row | expected_row | {"verdict": None}


def test_an_interrupted_benchmark_resumes_with_its_missing_round(cli):
    interrupt_journal("benchmark", lost_line_count=3)
    assert not cli("bench", "--collect", "benchmark", "--json", exit_code=1)["complete"]
    document = cli("bench", "--resume", "benchmark", "--json")
    assert [(row["status"], row["runs"]) for row in document["results"]] == [("ok", 3)] * 4
    assert count_starts() == 2


def test_a_finished_audit_gives_the_same_values(cli):
    expected, actual = json.loads(Path("audit.json").read_text()), cli("audit", "--resume", "audit", "--json")
    for key in ("complete", "runs", "plain_s", "measured_s", "traced_s", "plain_figure"):
        assert actual["audit"][key] == expected["audit"][key]
    assert actual["overhead"] == pytest.approx(expected["overhead"])
    assert not Path("starts").exists()


def test_an_interrupted_audit_resumes_with_its_missing_runs(cli):
    interrupt_journal("audit", lost_line_count=2)
    assert not cli("report", "audit", "--json")["audit"]["complete"]
    audit = cli("audit", "--resume", "audit", "--json")["audit"]
    assert (audit["complete"], audit["runs"], count_starts()) == (True, 5, 2)
    assert audit["plain_s"]["values"][0] == json.loads(Path("audit.json").read_text())["audit"]["plain_s"]["values"][0]
