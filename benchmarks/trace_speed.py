"""Compares tracing with EZTrace and otf2-print, on two bound ranks of Open MPI.

Usage: trace_speed.py [recording] [report] [large] [export]
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HPCAUDIT = Path(sys.executable).with_name("hpcaudit")
LAUNCH = ["mpirun.openmpi", "--allow-run-as-root", "-n", "2", "--bind-to", "core", "./calls"]
CALLS, LARGE_CALLS = 5_040_000, 50_040_000


def record_with_hpcaudit(*arguments, options=("--trace-budget", "1GB")):
    shutil.rmtree("ours", ignore_errors=True)
    command = [HPCAUDIT, "run", "--quiet", "-o", "ours", *options, "--", *LAUNCH, *map(str, arguments)]
    return subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True)


def record_with_eztrace(*arguments):
    shutil.rmtree("calls_trace", ignore_errors=True)
    command = [*LAUNCH[:-1], "eztrace", "-t", "openmpi", "./calls", *map(str, arguments)]
    return subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True)


def measure_command(*command):
    """Returns the wall time in seconds and the peak RSS in bytes."""
    start_s = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, command
    return time.perf_counter() - start_s, usage.ru_maxrss * 1024


def get_size_bytes(path):
    return sum(item.stat().st_size for item in [Path(path), *Path(path).rglob("*")] if item.is_file())


def benchmark_recording():
    tools = {
        "hpcaudit --trace": record_with_hpcaudit,
        "hpcaudit": lambda *arguments: record_with_hpcaudit(*arguments, options=()),
        "EZTrace": record_with_eztrace,
    }
    costs_ns = {name: [] for name in tools}
    for _ in range(5):
        for name, run in tools.items():
            [cost] = (line for line in run(CALLS, "libmpi.so.40").splitlines() if line[0] in "-0123456789")
            costs_ns[name].append(float(cost))
    for name, costs in costs_ns.items():
        print(f"{name:18}{statistics.median(costs):6.0f} ns a call ({min(costs):.0f} to {max(costs):.0f})")


def benchmark_report():
    record_with_eztrace(CALLS)
    times_s = {"hpcaudit report": [], "otf2-print": []}
    for _ in range(3):
        record_with_hpcaudit(CALLS)
        raw_bytes = get_size_bytes("ours")
        times_s["hpcaudit report"].append(measure_command(HPCAUDIT, "report", "ours")[0])
        times_s["otf2-print"].append(measure_command("otf2-print", "calls_trace/eztrace_log.otf2")[0])
    print(f"Bytes a call: hpcaudit {raw_bytes / CALLS:.1f}, EZTrace {get_size_bytes('calls_trace') / CALLS:.1f}")
    medians_s = [statistics.median(item) for item in times_s.values()]
    print(
        "hpcaudit report {:.2f} s, otf2-print {:.2f} s;".format(*medians_s), f"ratio {medians_s[0] / medians_s[1]:.2f}"
    )


def benchmark_large():
    for calls in (CALLS, LARGE_CALLS):
        record_with_hpcaudit(calls)
        time_s, memory_bytes = measure_command(HPCAUDIT, "report", "ours")
        print(f"{calls:,} calls: {time_s:.1f} s, {time_s / calls * 1e9:.0f} ns a call, {memory_bytes / 1e9:.2f} GB")


def benchmark_export():
    record_with_hpcaudit(CALLS)
    for name in ("perfetto", "chrome", "paraver", "otf2", "csv", "parquet"):
        with tempfile.TemporaryDirectory(dir=".") as directory:
            time_s, memory_bytes = measure_command(HPCAUDIT, "export", "ours", "--to", name, "-o", f"{directory}/out")
            print(f"{name:10}{time_s:5.1f} s{memory_bytes / 1e9:6.2f} GB RSS{get_size_bytes(directory) / 1e6:7.0f} MB")


def main(requested_parts):
    source = Path(__file__).resolve().with_name("trace_calls.c")
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        subprocess.run(["mpicc.openmpi", "-O2", "-g", source, "-o", "calls", "-ldl"], check=True)
        record_with_hpcaudit(1000)
        measure_command(HPCAUDIT, "report", "ours")  # Compiles the kernels, which each user does once.
        for part in (benchmark_recording, benchmark_report, benchmark_large, benchmark_export):
            if part.__name__.removeprefix("benchmark_") in requested_parts or not requested_parts:
                part()


if __name__ == "__main__":
    main(sys.argv[1:])
