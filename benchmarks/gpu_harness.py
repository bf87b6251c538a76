"""Builds, records and checks the programs of gpu.py."""

import json
import shutil
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path

HPCAUDIT = Path(sys.executable).with_name("hpcaudit")
PROGRAM_SOURCE = Path(__file__).resolve().with_name("gpu_programs.py")
CUDA_SOURCES = PROGRAM_SOURCE.parents[1] / "tests" / "gpu" / "programs"
CUDA_WHEELS = Path(sysconfig.get_path("purelib"), "nvidia", "cu13")
TIMEOUT_S = 120

failures = []


class CommandError(Exception):
    pass


def run_command(*command):
    arguments = ["timeout", "--kill-after=5", *map(str, (TIMEOUT_S, *command))]
    result = subprocess.run(arguments, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if result.returncode:
        output = (result.stdout + result.stderr).strip()[-1500:]
        raise CommandError(f"{' '.join(map(str, command))} exited with {result.returncode}: {output}")
    return result.stdout


def record_run(*command, options=()):
    shutil.rmtree("run", ignore_errors=True)
    return run_command(HPCAUDIT, "run", "--quiet", *options, "-o", "run", "--", *command)


def load_report(*command, options=(), focus=None):
    """The program's output, and its report, which has GPU data."""
    output = record_run(*command, options=options)
    report = json.loads(run_command(HPCAUDIT, "report", "run", "--json", *(["--focus", focus] if focus else [])))
    if not report["gpu"]:
        raise CommandError(f"the report has no GPU data: {report['warnings']}")
    return output, report


def report_check(name, has_passed, detail):
    print(f"  {'ok  ' if has_passed else 'FAIL'} {name}: {detail}", flush=True)
    if not has_passed:
        failures.append(name)


def check_equal(name, actual, expected):
    report_check(name, actual == expected, actual if actual == expected else f"{actual}, expected {expected}")


def check_range(name, actual, low, high):
    text = "not measured" if actual is None else f"{actual:.4g}"
    report_check(name, actual is not None and low <= actual <= high, f"{text} (expected {low:.4g} to {high:.4g})")


def find_source_line(text):
    return next(index for index, line in enumerate(PROGRAM_SOURCE.read_text().splitlines(), 1) if text in line)


@cache
def compile_scenarios():
    run_command(find_nvcc(), "-O2", "-g", "-c", "-arch=compute_75", CUDA_SOURCES / "scenarios.cu", "-o", "scenarios.o")
    return "scenarios.o"


def find_nvcc():
    return shutil.which("nvcc") or CUDA_WHEELS / "bin" / "nvcc"


@cache
def build_scenarios(runtime="static", *, with_mpi=False, nccl=None):
    """`nccl` is the path of libnccl.so.2."""
    toolkit = Path(find_nvcc()).resolve().parents[1]
    directory = next(path.parent for path in toolkit.glob("lib*/libcudart_static.a"))
    shared_runtime = next(directory.glob("libcudart.so.*"))
    arguments = [compile_scenarios(), shared_runtime if runtime == "shared" else directory / "libcudart_static.a"]
    if with_mpi:
        arguments += ["-O2", "-g", "-fopenmp", CUDA_SOURCES / "with_mpi.c"]
    if nccl:
        arguments += ["-Wl,--no-as-needed", nccl, f"-Wl,-rpath,{Path(nccl).parent}"]
    program = Path("_".join(["scenarios", runtime, *["mpi"] * with_mpi, *["nccl"] * bool(nccl)])).resolve()
    libraries = ("-lstdc++", "-ldl", "-lrt", "-pthread", f"-Wl,-rpath,{directory}")
    run_command("mpicc" if with_mpi else "gcc", *arguments, *libraries, "-o", program)
    return program
