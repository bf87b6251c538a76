"""Checks which measurements this node supports, by profiling a small program."""

import contextlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from hpcaudit.api import load_run
from hpcaudit.errors import HpcauditError
from hpcaudit.execution.recording import profile_command
from hpcaudit.execution.settings import ProbeSettings
from hpcaudit.model.tables import UNKNOWN_CALLERS
from hpcaudit.report.model import Report
from hpcaudit.report.renderers.terminal.style import escape_text, make_console, make_table
from hpcaudit.roofline.ceilings.cuda_driver import start_driver

_BUSY_PROGRAM = "import time\nwhile time.process_time() < 0.3: sum(range(10000))"
_CUDA_PROGRAM = "import ctypes\nctypes.CDLL('libcuda.so.1').cuInit(0)"
_LAUNCHERS = ("mpirun", "mpiexec", "srun", "jsrun")


@dataclass(frozen=True)
class CapabilityCheck:
    name: str
    is_supported: bool
    detail: str


def run_checks() -> list[CapabilityCheck]:
    """The first check is whether the probe loads, which all measurements depend on."""
    try:
        with _profile_python_program(_BUSY_PROGRAM) as report:
            checks = [*_check_measurements(report), *_check_gpu()]
    except HpcauditError as error:
        checks = [CapabilityCheck("Probe", False, f"profiling a test program failed: {error}")]
    return [*checks, _check_launchers(), _check_working_directory(), *_check_other_tools()]


def print_checks(checks: list[CapabilityCheck]) -> None:
    table = make_table("<", "<", "<")
    table.show_header = False
    for check in checks:
        verdict = escape_text("yes", "green") if check.is_supported else escape_text("no", "yellow")
        table.add_row(escape_text(check.name, "bold"), verdict, escape_text(check.detail))
    make_console().print(table)


@contextlib.contextmanager
def _profile_python_program(source: str) -> Iterator[Report]:
    with tempfile.TemporaryDirectory() as directory:
        profile_command([sys.executable, "-I", "-c", source], Path(directory), ProbeSettings())
        yield load_run(directory)


def _check_measurements(report: Report) -> Iterator[CapabilityCheck]:
    yield CapabilityCheck("Probe", True, f"loads on {platform.machine()} with {' '.join(platform.libc_ver())}")
    paths = report.selection.paths.filter(pl.col("location") != UNKNOWN_CALLERS)
    has_samples = (
        report.selection.run.get_table("profile").filter(pl.col("name").is_null()).head(1).collect().height > 0
    )
    yield CapabilityCheck(
        "Sampling", has_samples, "shows time by function and line" if has_samples else " ".join(report.warnings)
    )
    has_stacks = paths.filter(parent=0).height > 0
    yield CapabilityCheck(
        "Call stacks", has_stacks, "without frame pointers" if has_stacks else "need x86-64 or aarch64"
    )
    events = ", ".join(report.counters.events["event"]) if report.counters else report.not_measured["counters"]
    yield CapabilityCheck("Hardware counters", report.counters is not None, events)
    sensors = report.not_measured["sensors"] if report.sensors is None else ", ".join(report.sensors["name"])
    yield CapabilityCheck("Energy, temperature", report.sensors is not None, sensors)


def _check_gpu() -> Iterator[CapabilityCheck]:
    """Yields nothing on a node without a GPU."""
    try:
        if start_driver() is None:
            return
        with _profile_python_program(_CUDA_PROGRAM) as report:
            run = report.selection.run
            reasons = run.get_table("notes").filter(pl.col("topic").str.starts_with("gpu")).collect()["text"].to_list()
            if not reasons and run.get_table("gpu_losses").collect().is_empty():
                reasons = ["the driver did not load the probe"]
    except HpcauditError as error:
        reasons = [str(error)]
    yield CapabilityCheck("CUDA", not reasons, "; ".join(reasons) or "CUPTI starts, so kernels and copies are recorded")


def _check_launchers() -> CapabilityCheck:
    launchers = [f"{name} ({_query_version(name)})" for name in _LAUNCHERS if shutil.which(name)]
    return CapabilityCheck(
        "MPI launcher", bool(launchers), ", ".join(launchers) or "none is on PATH; load your MPI's module"
    )


def _query_version(launcher: str) -> str:
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        result = subprocess.run([launcher, "--version"], capture_output=True, text=True, errors="replace", timeout=5)
        for line in result.stdout.splitlines():
            if any(character.isdigit() for character in line):
                return " ".join(line.removeprefix(launcher).split())
    return "unknown version"


def _check_working_directory() -> CapabilityCheck:
    if not os.access(".", os.W_OK):
        return CapabilityCheck(
            "This directory", False, "is not writable; give -o a directory that every node can write to"
        )
    free_gb = shutil.disk_usage(".").free / 1e9
    return CapabilityCheck(
        "This directory", free_gb > 0.01, f"has {free_gb:,.1f} GB free; every node must be able to write to it"
    )


def _check_other_tools() -> Iterator[CapabilityCheck]:
    if preloads := os.environ.get("LD_PRELOAD"):
        yield CapabilityCheck("Other preloads", True, f"{preloads} stays loaded, after the probe")
    if os.environ.get("OMP_TOOL_LIBRARIES"):
        yield CapabilityCheck("OMPT", False, "OMP_TOOL_LIBRARIES names another tool, and a runtime supports only one")
    if os.environ.get("KOKKOS_TOOLS_LIBS") or os.environ.get("KOKKOS_PROFILE_LIBRARY"):
        yield CapabilityCheck(
            "Kokkos regions", False, "the environment names another Kokkos tool, which takes precedence"
        )
