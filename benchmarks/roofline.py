"""Checks the FLOP counts against analytic ones and callgrind's, and times `hpcaudit roofline` against baseline runs.

Usage: python benchmarks/roofline.py accuracy
       python benchmarks/roofline.py cost [ROUNDS [PROGRAM...]]
"""

import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from hpcaudit.roofline.ceilings.topology import detect_topology

TESTS = Path(__file__).resolve().parent.parent / "tests"
sys.path.insert(0, str(TESTS))
from support.cli import HPCAUDIT  # noqa: E402
from support.flop_counts import count_callgrind_flops, count_functions  # noqa: E402

PROGRAMS = TESTS / "roofline" / "programs"
KERNELS = {
    "triad": (100_000, 500),
    "stencil": (1000, 30),
    "nbody": (3000, 5),
    "dgemm": (400, 2),
    "choose": (10**5, 200),
}
BUILDS = {"AVX2": "-march=haswell", "AVX-512": "-march=skylake-avx512 -mprefer-vector-width=512"}
DGEMM = "import numpy as n; a = n.random.default_rng(0).random((3000, 3000)); print([(a @ a).sum() for _ in range(10)])"
APPLICATIONS = {
    "lammps": ["mpirun.openmpi", "-n", "2", "lmp", "-in", TESTS / "programs/melt.lmp", "-var", "steps", "600"],
    "stencil": ["./heat", "4000", "200"],
    "numpy": [sys.executable, "-c", DGEMM],
}


def time_call(function, *arguments, **options):
    start_s = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start_s


def run_command(command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def check_accuracy():
    print("build    kernel   counted/analytic  counted/callgrind  callgrind's slowdown")
    for build, flags in BUILDS.items():
        if build == "AVX-512" and detect_topology().vector_unit.name != build:
            print(f"{build:8} not run: this processor does not have it")
            continue
        run_command(
            ["gcc", "-O3", "-fno-math-errno", *shlex.split(flags), PROGRAMS / "kernels.c", "-o", "kernels", "-lm"]
        )
        for kernel, sizes in KERNELS.items():
            command = ["./kernels", kernel, *map(str, sizes)]
            output, baseline_s = time_call(run_command, command)
            flops = count_functions(command, "kernels", kernel, is_continuous=False)[1][kernel].work.flops
            row = f"{build:8} {kernel:8} {flops / int(output.split()[0]):16.4f}"
            if build == "AVX2":
                callgrind_counts, callgrind_s = time_call(count_callgrind_flops, command)
                row += f" {flops / callgrind_counts[kernel]:18.4f} {callgrind_s / baseline_s:21.0f}"
            print(row)


def measure_cost(rounds="3", *names):
    os.environ.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
    run_command(["gfortran", "-O3", "-g", "-march=native", "-fopenmp", PROGRAMS / "heat.f90", "-o", "heat"])
    run_command([HPCAUDIT, "machine"])
    print("program  baseline, s  counting run (target 1.3)  whole command (target 3.5)")
    for name in names or APPLICATIONS:
        rows = []
        for index in range(int(rounds)):
            _, baseline_s = time_call(run_command, APPLICATIONS[name])
            _, command_s = time_call(
                run_command, [HPCAUDIT, "roofline", "-o", f"{name}{index}", "--", *APPLICATIONS[name]]
            )
            counting_s = json.loads(Path(f"{name}{index}", "roofline.json").read_text())["counting_elapsed_s"]
            rows.append((baseline_s, counting_s / baseline_s, command_s / baseline_s))
        cells = (
            f"{statistics.median(column):.2f} ({min(column):.2f} to {max(column):.2f})"
            for column in zip(*rows, strict=True)
        )
        print(f"{name:8}", *cells, sep="  ")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        {"accuracy": check_accuracy, "cost": measure_cost}[sys.argv[1]](*sys.argv[2:])
