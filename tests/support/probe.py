"""Runs programs under the probe without the command line, whose start-up would take longer than they do."""

import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from hpcaudit.execution.settings import MAX_SAMPLE_HZ, ProbeSettings, build_environment_changes
from support.cli import run_command
from support.programs import build_program

HARM_PROGRAMS = Path(__file__).parents[1] / "harm" / "programs"
PROBE_SOURCES = Path(__file__).parents[2] / "src" / "hpcaudit" / "probe"
# ThreadSanitizer in GCC 12 cannot map its shadow memory under the address randomization of recent kernels.
FIXED_ADDRESSES = ("setarch", "--addr-no-randomize")
SYSROOTS = Path(sys.prefix, "sysroots")  # `make test` installs them


@dataclass(frozen=True)
class Glibc:
    version: str | None
    """None for the system's."""

    @property
    def sysroot(self):
        (path,) = (SYSROOTS / self.version).glob("*-conda-linux-gnu/sysroot")
        return path

    @property
    def library_directories(self):
        """Of glibc and of the compiler's runtime libraries."""
        if not self.version:
            return [Path(run_command("gcc", "-print-file-name=libc.so.6").stdout.strip()).resolve().parent]
        return [self.sysroot / "lib64", SYSROOTS / self.version / "lib"]

    def build_program(self, source, *flags):
        if self.version:
            (loader,) = (self.sysroot / "lib64").glob("ld-linux-*.so.?")
            directories = [*self.library_directories, self.sysroot / "usr/lib64"]
            flags += (f"--sysroot={self.sysroot}", f"-B{directories[-1]}", *(f"-L{path}" for path in directories))
            # DT_RPATH, unlike DT_RUNPATH, also applies to the probe's dependencies.
            rpath = ":".join(map(str, directories))
            flags += (f"-Wl,--dynamic-linker={loader},--disable-new-dtags,-rpath={rpath}", "-ldl")
        return build_program(source, *flags)


SYSTEM_GLIBC, GLIBC_2_28, GLIBC_2_17 = Glibc(None), Glibc("2.28"), Glibc("2.17")


def for_each_glibc(*versions):
    versions = versions or (SYSTEM_GLIBC, GLIBC_2_28)
    return pytest.mark.parametrize("glibc", versions, ids=[f"glibc-{glibc.version or 'system'}" for glibc in versions])


def run_with_probe(directory, *command, settings=None, env=None, **options):
    """Records into a new subdirectory, by default at the highest sampling rate. Returns it and the finished process."""
    run_directory = Path(tempfile.mkdtemp(dir=directory))
    changes = build_environment_changes(settings or ProbeSettings(MAX_SAMPLE_HZ))
    variables = {"HPCAUDIT_OUTPUT": str(run_directory), "HPCAUDIT_PARENT": str(os.getpid())}
    environment = changes.apply_to({**os.environ, **variables, **(env or {})})
    return run_directory, run_command(*command, env=environment, cwd=directory, **options)


def assert_unharmed(directory, *command, **options):
    """The command prints "ok" and nothing else, with and without the probe. Returns the run's directory."""
    baseline = run_command(*command, cwd=directory, env=options.get("env"))
    run_directory, profiled = run_with_probe(directory, *command, **options)
    assert (profiled.stdout, profiled.stderr) == (baseline.stdout, baseline.stderr) == ("ok\n", "")
    assert any(run_directory.glob("*.rank")), "the probe did not record"
    return run_directory
