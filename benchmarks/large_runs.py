"""The first report on synthetic runs of a large cluster. It exits with 1 if a known answer or a target is missed.

Usage: large_runs.py [summary] [trace]
"""

import shutil
import sys
import tempfile
from pathlib import Path

from trace_speed import HPCAUDIT, get_size_bytes, measure_command

import hpcaudit

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.synthetic_run import SyntheticRun
from support.synthetic_trace import SyntheticTrace

# The synthetic run, and the maximum time and memory of its first report.
CASES = {
    "summary": [(lambda: SyntheticRun(1000), 30, 2e9), (lambda: SyntheticRun(10_000), 30, 2e9)],
    "trace": [(lambda: SyntheticTrace(1000, 10**7), 120, 4e9), (lambda: SyntheticTrace(1000, 10**8), 120, 4e9)],
}


def check_targets(synthetic_run, max_s, max_bytes, directory):
    synthetic_run.write(directory)
    raw_bytes = sum(path.stat().st_blocks * 512 for path in directory.iterdir())
    first_s, memory_bytes = measure_command(HPCAUDIT, "report", directory)
    file_count = sum(path.is_file() for path in directory.rglob("*"))
    html_s, _ = measure_command(HPCAUDIT, "report", directory, "--html", html_path := directory / "report.html")
    report = hpcaudit.load(directory)
    print(
        f"{synthetic_run.ranks:,} ranks{f', {synthetic_run.calls:,} calls' if report.trace else ''}, "
        f"{raw_bytes / 1e6:,.0f} MB: "
        f"{first_s:.1f} s, {memory_bytes / 1e9:.2f} GB, {file_count} files; HTML {html_s:.1f} s, "
        f"{get_size_bytes(html_path) / 1e6:.2f} MB. {report.findings[0].text}",
        flush=True,
    )
    shutil.rmtree(directory)
    is_found = synthetic_run.slow_host in report.findings[0].text
    return is_found and first_s <= max_s and memory_bytes <= max_bytes and file_count <= 100


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        hpcaudit.load(SyntheticTrace(4, 1000).write(Path(scratch, "warm-up")))
        cases = [case for name in sys.argv[1:] or CASES for case in CASES[name]]
        passed = [check_targets(create_run(), *targets, Path(scratch, "run")) for create_run, *targets in cases]
    sys.exit(not all(passed))
