"""`hpcaudit bench` interleaved with `hyperfine -N`: cost of a run, timing of `true`, and peak memory."""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HPCAUDIT = Path(sys.executable).with_name("hpcaudit")
FEW_RUNS, MANY_RUNS, REPEATS = 100, 3100, 9


def run_hpcaudit(directory, command, runs):
    argv = [HPCAUDIT, "bench", command, "--runs", str(runs), "--json"]
    return json.loads(subprocess.check_output(argv, cwd=directory))["results"][0]


def run_hyperfine(directory, command, runs):
    export = Path(directory, "hyperfine.json")
    argv = ["hyperfine", "-N", "--style=none", f"--runs={runs}", f"--export-json={export}", command]
    subprocess.run(argv, check=True, capture_output=True)
    return {"mean_s": json.loads(export.read_text())["results"][0]["mean"]}


def measure_costs(run_tool, directory, command):
    """Two run counts separate the cost per run, including the journal and statistics, from the start-up time."""
    start_s = time.perf_counter()
    run_tool(directory, command, FEW_RUNS)
    middle_s = time.perf_counter()
    result = run_tool(directory, command, MANY_RUNS)
    run_s = (time.perf_counter() - middle_s - (middle_s - start_s)) / (MANY_RUNS - FEW_RUNS)
    return {"cost of a run": run_s, "time of true": result["mean_s"], "start-up": middle_s - start_s - FEW_RUNS * run_s}


def main(command):
    costs = {run_hpcaudit: [], run_hyperfine: []}
    with tempfile.TemporaryDirectory() as directory:
        for repeat in range(REPEATS):
            for run_tool in list(costs)[:: 1 if repeat % 2 else -1]:
                costs[run_tool].append(measure_costs(run_tool, directory, command))
        peak_bytes = run_hpcaudit(directory, command, 3)["peak_bytes"]
    print(f"{command + ', ms':20}{'hpcaudit':>10}{'hyperfine':>10}{'ratio':>8}")
    for key in costs[run_hpcaudit][0]:
        hpcaudit_ms, hyperfine_ms = (statistics.median(row[key] for row in rows) * 1e3 for rows in costs.values())
        print(
            f"{key:20}{hpcaudit_ms:10.3f}{hyperfine_ms:10.3f}"
            + ("" if key == "start-up" else f"{hpcaudit_ms / hyperfine_ms:8.2f}")
        )
    print(f"peak memory of true: {peak_bytes / 1e6:.1f} MB")


if __name__ == "__main__":
    # hyperfine searches the PATH in each run, and hpcaudit only once.
    main("true")
    main(shutil.which("true"))
