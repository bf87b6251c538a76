"""Times each command and Python entry point that reads results, on a small input and on one ten times as large.

Usage: interfaces.py [WORD...] runs the commands that contain one of the words.
It exits with 1 if a small one takes over 1.5 s, or a large one over ten times as long as the small one.
"""

import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from trace_speed import HPCAUDIT, measure_command

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.known_answer_audit import write_known_answer_audit
from support.synthetic_run import SyntheticRun
from support.synthetic_trace import SyntheticTrace

RANKS, CALLS, BENCH_RUNS, REPEATS = 24, 150_000, 300, 3
NBODY = Path(__file__).resolve().parents[1] / "examples" / "nbody" / "nbody.c"
COMMANDS = [
    "--help",
    "doctor",
    "prefix -o out",
    "run --quiet -o out -- true",
    "report new",
    "pack new",
    *(f"report run {options}" for options in ("", "--all", "--json", "--view callers", "--html out")),
    *(f"export run --to {name} -o out" for name in ("callgrind", "speedscope", "csv", "parquet")),
    "compare run other",
    "scaling run double",
    *(f"report trace {options}" for options in ("", "--json", "--balance pair_forces", "--html out")),
    *(f"export trace --to {name} -o out" for name in ("perfetto", "chrome", "paraver", "otf2", "csv", "parquet")),
    *(f"report {name} {options}" for name in ("audit", "roofline") for options in ("", "--html out")),
    "report bench",
    "compare bench bench",
    *(f"python hpcaudit.load('{name}')" for name in ("run", "trace", "audit", "bench")),
    "python hpcaudit.load('run')._repr_html_()",
    "python hpcaudit.load_roofline('roofline')",
    "python hpcaudit.plot_roofline(hpcaudit.load_roofline('roofline')).savefig('out.png')",
]


def write_inputs(directory, factor):
    for name, ranks, seed in (("raw", 1, 0), ("run", 1, 0), ("other", 1, 1), ("double", 2, 0)):
        SyntheticRun(ranks * RANKS * factor, seed=seed).write(directory / name)
    SyntheticTrace(RANKS, CALLS * factor).write(directory / "trace")
    bench = [HPCAUDIT, "bench", "-o", directory / "bench", "--runs", str(BENCH_RUNS * factor), "true", "true again"]
    subprocess.run(bench, check=True, capture_output=True)
    sizes = tuple(size * RANKS * factor // 4 for size in (1, 2, 4))
    write_known_answer_audit(directory / "audit", sizes, lambda ranks: {"pair_forces": 1000 / ranks})
    subprocess.run(["cc", "-O2", "-g", "-fopenmp", NBODY, "-lm", "-o", directory / "nbody"], check=True)
    measure_command(
        HPCAUDIT, "roofline", "-o", directory / "roofline", "--", directory / "nbody", "3000", str(5 * factor)
    )
    for name in ("run", "other", "double", "trace", "audit"):
        measure_command(HPCAUDIT, "report", directory / name)


def measure_seconds(command, directory):
    """`new` is a run whose tables are not cached yet."""
    os.chdir(directory)
    subprocess.run("rm -rf new out out.*", shell=True, check=True)
    shutil.copytree("raw", "new")
    if command.startswith("python "):
        return measure_command(sys.executable, "-c", f"import hpcaudit; {command.removeprefix('python ')}")[0]
    return measure_command(HPCAUDIT, *shlex.split(command))[0]


def check_targets(command, directories):
    pairs = [[measure_seconds(command, directory) for directory in directories] for _ in range(REPEATS)]
    small_s, large_s = map(statistics.median, zip(*pairs, strict=True))
    print(f"{command:45}{small_s:6.2f} s{large_s:7.2f} s", flush=True)
    return small_s <= 1.5 and large_s <= 10 * small_s


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        directories = [Path(scratch, "small"), Path(scratch, "large")]
        for directory, factor in zip(directories, (1, 10), strict=True):
            write_inputs(directory, factor)
        passed = [
            check_targets(command, directories)
            for command in COMMANDS
            if any(word in command for word in sys.argv[1:] or [""])
        ]
    sys.exit(not all(passed))
