"""The overhead of recording, beside EZTrace and any other preloadable profiler. Needs two free cores.

Needs Debian's eztrace, lammps, hpcc, gromacs, gromacs-data, clang and libomp-dev.
"""

import argparse
import functools
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from hpcaudit.analysis.statistics import estimate_paired_ratio

BENCHMARKS = Path(__file__).resolve().parent
HPCAUDIT = Path(sys.executable).with_name("hpcaudit")
MPIRUN = ["mpirun.openmpi", "--allow-run-as-root", "-n", "2", "--bind-to", "core"]
BOUND_THREADS = {"OMP_NUM_THREADS": "2", "OMP_PROC_BIND": "true"}

WATER_TOPOLOGY = (
    '#include "oplsaa.ff/forcefield.itp"\n#include "oplsaa.ff/spce.itp"\n[ system ]\nwater\n[ molecules ]\n'
)
WATER_SETTINGS = "nsteps = 1500\ndt = 0.002\ncoulombtype = PME\ngen-vel = yes\ngen-seed = 1\n"


def run_command(*command, env=None):
    environment = {**os.environ, **(env or {})}
    finished = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, check=True)
    return finished.stdout + finished.stderr


def run_baseline(launcher, program, env=None):
    return run_command(*launcher, *program, env=env)


def run_with_hpcaudit(launcher, program, env=None):
    shutil.rmtree("run", ignore_errors=True)
    return run_command(HPCAUDIT, "run", "--quiet", "-o", "run", "--", *launcher, *program, env=env)


def run_with_eztrace(launcher, program, env=None):
    try:
        return run_baseline([*launcher, "eztrace", "-t", "openmpi", "-o", "eztrace"], program, env)
    finally:
        shutil.rmtree("eztrace", ignore_errors=True)


def run_with_preload(library, launcher, program, env=None):
    return run_baseline([*launcher, "env", f"LD_PRELOAD={library}"], program, env)


def measure_call_costs(tools, _):
    include = run_command(HPCAUDIT, "include").strip()
    run_command("mpicc.openmpi", "-O2", "-g", "-fopenmp", f"-I{include}", BENCHMARKS / "call_costs.c", "-o", "costs")
    print("Nanoseconds added to a call (targets: MPI 30, I/O 40, region pair 50, OpenMP region 100)")
    runs = [(name, tool(MPIRUN, ["./costs", "mpi"])) for name, tool in tools.items()]
    for name, output in (*runs, ("hpcaudit", run_with_hpcaudit([], ["./costs"], BOUND_THREADS))):
        print(f"  {name:12}", ", ".join(f"{kind} {cost}" for kind, cost in re.findall(r"cost (\S+) (\S+)", output)))
    run_command("clang", "-O2", "-fopenmp", BENCHMARKS / "ompt_cost.c", "-o", "ompt")
    pairs = [
        [float(tool([], ["./ompt"], BOUND_THREADS)) for tool in (run_with_hpcaudit, run_baseline)] for _ in range(9)
    ]
    print(f"  hpcaudit     OMPT-region {statistics.median(profiled - baseline for profiled, baseline in pairs):.1f}")


def print_slowdown(title, tools, rounds, measure_time_s):
    """The order is reversed each round, so that drift favours no tool."""
    order = [("baseline", run_baseline), *tools.items()]
    times_s = {name: [] for name, _ in order}
    for _ in range(rounds):
        for name, tool in order:
            times_s[name].append(measure_time_s(tool))
        order.reverse()
    print(f"{title}: baseline {statistics.median(times_s['baseline']):.2f} s")
    for name in tools:
        ratio = estimate_paired_ratio(np.array(times_s[name]), np.array(times_s["baseline"]))
        median = statistics.median(a / b for a, b in zip(times_s[name], times_s["baseline"], strict=True))
        print(f"  {name:12} {ratio.value:.3f} ({ratio.low:.3f} to {ratio.high:.3f}); median of pairs {median:.3f}")


def build_melt_command(steps):
    return ["lmp", "-in", BENCHMARKS.parent / "tests/programs/melt.lmp", "-var", "side", 12, "-var", "steps", steps]


def measure_lammps(tools, rounds):
    def measure_loop_time_s(tool):
        return float(re.search(r"Loop time of (\S+)", tool(MPIRUN, build_melt_command(800)))[1])

    print_slowdown("LAMMPS (target 1.01)", tools, rounds, measure_loop_time_s)


def measure_hpcc(tools, rounds):
    settings = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt").read_text()
    Path("hpccinf.txt").write_text(re.sub(r"2( +Ps)", r"1\1", settings))

    def measure_wall_time_s(tool):
        # Timed inside the tool, so that Python's start-up is not charged to the ranks.
        return float(
            re.search(
                r"wall (\S+)", tool(["/bin/bash", "-c", 'TIMEFORMAT="wall %R"; time "$@"', "-", *MPIRUN], ["hpcc"])
            )[1]
        )

    print_slowdown("HPCC (target 1.10)", tools, rounds, measure_wall_time_s)


def measure_gromacs(_, rounds):
    Path("topol.top").write_text(WATER_TOPOLOGY)
    Path("grompp.mdp").write_text(WATER_SETTINGS)
    run_command("gmx", "solvate", "-cs", "spc216", "-box", 3.5, "-o", "conf.gro", "-p", "topol.top")
    run_command("gmx", "grompp", "-maxwarn", 3)
    mdrun = ["gmx_mpi", "mdrun", "-ntomp", "2", "-pin", "on", "-nobackup", "-notunepme", "-noconfout"]

    def measure_wall_time_s(tool):
        return float(re.search(r"Time: +\S+ +(\S+)", tool([*MPIRUN[:3], "1", "--bind-to", "none"], mdrun))[1])

    print_slowdown(
        "GROMACS, 1 rank x 2 threads (target 1.01)", {"hpcaudit": run_with_hpcaudit}, rounds, measure_wall_time_s
    )


def measure_single_threaded_loops(_, rounds):
    run_command("g++", "-O2", BENCHMARKS / "single_threaded.cpp", "-o", "loops")
    for loop in ("shared_ptr", "getc"):

        def measure_loop_time_s(tool, loop=loop):
            return float(tool([], ["./loops", loop]))

        print_slowdown(f"{loop} loop (target 1.02)", {"hpcaudit": run_with_hpcaudit}, rounds, measure_loop_time_s)


def measure_short_processes(_, rounds):
    def measure_script_time_s(tool):
        return float(tool([], ["bash", "-c", "TIMEFORMAT=%R; time for i in {1..2000}; do /bin/true; done"]).split()[0])

    print_slowdown("2,000 short processes (target 1.5)", {"hpcaudit": run_with_hpcaudit}, rounds, measure_script_time_s)


def measure_footprint(_, __):
    def time_command_s(*command):
        start_s = time.perf_counter()
        run_command(*command)
        return time.perf_counter() - start_s

    print(f"--help: {statistics.median(time_command_s(HPCAUDIT, '--help') for _ in range(9)):.3f} s (target 0.15)")
    for steps in (500, 5000):
        program = ["/usr/bin/time", "-f", "peak %M", *build_melt_command(steps)]
        baseline_kb, profiled_kb = (
            max(map(int, re.findall(r"peak (\d+)", tool(MPIRUN, program))))
            for tool in (run_baseline, run_with_hpcaudit)
        )
        disk_kb = max(path.stat().st_size for path in Path("run").glob("*.rank")) / 1e3
        print(
            f"LAMMPS, {steps} steps: {(profiled_kb - baseline_kb) * 1024 / 1e6:.1f} MB more memory (target 16), "
            f"{disk_kb:.0f} kB on disk (target 1,000), "
            f"first report {time_command_s(HPCAUDIT, 'report', 'run_with_hpcaudit'):.2f} s (target 1.5)"
        )


def main():
    benchmarks = {
        "calls": measure_call_costs,
        "lammps": measure_lammps,
        "hpcc": measure_hpcc,
        "gromacs": measure_gromacs,
        "loops": measure_single_threaded_loops,
        "processes": measure_short_processes,
        "footprint": measure_footprint,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", nargs="*", type=Path, metavar="LIBRARY", help="another profiler to preload")
    parser.add_argument("--only", choices=benchmarks, action="append")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--no-eztrace", action="store_true")
    arguments = parser.parse_args()
    tools = {"hpcaudit": run_with_hpcaudit, **({} if arguments.no_eztrace else {"EZTrace": run_with_eztrace})}
    tools |= {path.name: functools.partial(run_with_preload, path.resolve()) for path in arguments.peers}
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        for name in arguments.only or benchmarks:
            benchmarks[name](tools, arguments.rounds)


if __name__ == "__main__":
    main()
