"""Runs the tests' hostile program many times under 10 kHz sampling, and lists each hang, crash or changed output."""

import argparse
import itertools
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hpcaudit.execution.recording import build_probe_environment
from hpcaudit.execution.settings import MAX_SAMPLE_HZ, ProbeSettings
from hpcaudit.execution.trace_options import TraceOptions

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.programs import build_program, list_modes

TIMEOUT_S = 60


def find_fault(command, is_traced):
    settings = ProbeSettings(MAX_SAMPLE_HZ, ("page-faults",), TraceOptions().build_environment() if is_traced else {})
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        environment = build_probe_environment(command, Path(directory), settings)
        with subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, process_group=0
        ) as process:
            try:
                output, _ = process.communicate(timeout=TIMEOUT_S)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                return "hang"
        if (process.returncode, output) != (0, b"ok\n"):
            return f"exit code {process.returncode}, output {output}"
        return None if any(Path(directory).glob("*.rank")) else "no record"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modes", nargs="*", default=list_modes("hostile.cpp"))
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--parallel-runs", type=int, default=3, help="runs that compete for the cores")
    arguments = parser.parse_args()
    program = str(build_program("hostile.cpp"))
    cases = itertools.islice(itertools.cycle(itertools.product(arguments.modes, (False, True))), arguments.runs)
    with ThreadPoolExecutor(arguments.parallel_runs) as pool:
        results = pool.map(lambda case: (*case, find_fault([program, case[0]], case[1])), cases)
        faults = [f"{mode}{' with a trace' * is_traced}: {fault}" for mode, is_traced, fault in results if fault]
    print(*faults, f"{len(faults)} faults in {arguments.runs:,} runs", sep="\n")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
