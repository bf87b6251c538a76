"""Times `hpcaudit machine`, and compares its ceilings with likwid-bench's, in alternation.

Usage: python benchmarks/machine.py [ROUNDS]
"""

import json
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

HPCAUDIT = Path(sys.executable).with_name("hpcaudit")
LIKWID_SUFFIX = {"AVX-512": "avx512_fma", "AVX2": "avx_fma"}


def run_machine(*options):
    start_s = time.perf_counter()
    output = subprocess.check_output([HPCAUDIT, "machine", "--json", *options])
    return json.loads(output), time.perf_counter() - start_s


def run_likwid(test, size, threads, iterations, unit):
    command = ["likwid-bench", "-t", test, "-W", f"N:{size}:{threads}", "-i", str(iterations)]
    output = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)
    return float(re.search(rf"{unit}/s:\s+([\d.]+)", output)[1]) / 1000


def main(rounds):
    metrics = {}
    for _ in range(rounds):
        result, full_s = run_machine()
        threads = result["ceilings"][0]["threads"]
        ceilings = {
            ceiling["name"]: ceiling["value"] for ceiling in result["ceilings"] if ceiling["threads"] == threads
        }
        suffix = LIKWID_SUFFIX[result["topology"]["vector_unit"]["name"]]
        last_level = result["topology"]["caches"][-1]
        megabytes = 12 * last_level["size_bytes"] * len(last_level["instances"]) // 10**6
        peak = run_likwid(f"peakflops_{suffix}", f"{16 * threads}kB", threads, 300_000, "MFlops")
        triad = run_likwid(f"stream_{suffix}", f"{megabytes}MB", threads, 40, "MByte")
        for name, value in {
            "machine, s (target 6)": full_s,
            "machine --quick, s (target 1.5)": run_machine("--quick")[1],
            "fp64_fma, GFLOP/s": ceilings["fp64_fma"],
            "dram_triad, GB/s": ceilings["dram_triad"],
            "fp64_fma over likwid-bench's (target 0.95)": ceilings["fp64_fma"] / peak,
            "dram_triad over likwid-bench's (target 0.95)": ceilings["dram_triad"] / triad,
        }.items():
            metrics.setdefault(name, []).append(value)
    for name, values in metrics.items():
        print(f"{name:46} {statistics.median(values):7.2f}  ({min(values):.2f} to {max(values):.2f})")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 5)
