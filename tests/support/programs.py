"""Builds the known-answer programs with real compilers and MPIs, and records them."""

import functools
import platform
import re
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest

import hpcaudit as package
from support.cli import run_command, run_hpcaudit

PROGRAMS = Path(__file__).parent.parent / "programs"
INCLUDE = Path(package.__file__).with_name("include")
WHEELS = Path(sys.prefix, "mpis")  # `make test` installs them
_BUILDS = tempfile.TemporaryDirectory(prefix="hpcaudit-programs-")


@dataclass(frozen=True, eq=False)
class Mpi:
    name: str
    cc: str | Path
    fortran: str | Path | None
    launcher: tuple
    library: str | Path
    env: dict = field(default_factory=dict)
    version: int = 4

    def launch(self, ranks, *words):
        return [*self.launcher, "-n", ranks, *words]


_OPEN_MPI_OPTIONS = ("--allow-run-as-root", "--oversubscribe", "--mca", "pml", "ob1", "--mca", "btl", "self,vader,tcp")
_MPICH5, _OPEN_MPI5, _INTEL = (WHEELS / name for name in ("mpich5", "openmpi5", "intel"))

OPEN_MPI = Mpi(
    "openmpi4", "mpicc.openmpi", "mpif90.openmpi", ("mpirun.openmpi", *_OPEN_MPI_OPTIONS), "libmpi.so.40", version=3
)
MPICH = Mpi("mpich4", "mpicc.mpich", "mpif90.mpich", ("mpiexec.mpich",), "libmpich.so.12")
OPEN_MPI_5 = Mpi(
    "openmpi5",
    _OPEN_MPI5 / "bin/mpicc",
    None,
    (_OPEN_MPI5 / "bin/mpirun", *_OPEN_MPI_OPTIONS[:2]),
    _OPEN_MPI5 / "lib/libmpi.so.40",
    version=3,
)
MPICH_5 = Mpi("mpich5", _MPICH5 / "bin/mpicc", None, (_MPICH5 / "bin/mpiexec",), _MPICH5 / "lib/libmpi.so.12")
STANDARD_ABI = Mpi("abi", _MPICH5 / "bin/mpicc_abi", None, MPICH_5.launcher, _MPICH5 / "lib/libmpi_abi.so")
INTEL = Mpi(
    "intel",
    _INTEL / "bin/mpigcc",
    _INTEL / "bin/mpif90",
    (_INTEL / "bin/mpiexec",),
    _INTEL / "lib/libmpi.so.12",
    {"I_MPI_ROOT": str(_INTEL), "I_MPI_FABRICS": "shm", "LD_LIBRARY_PATH": str(_INTEL / "lib")},
)
ONLY_X86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 processor")


def for_each_mpi(*mpis):
    mpis = mpis or (OPEN_MPI, MPICH, OPEN_MPI_5, MPICH_5, STANDARD_ABI, INTEL)
    return pytest.mark.parametrize(
        "mpi", [pytest.param(mpi, id=mpi.name, marks=[ONLY_X86] * (mpi is INTEL)) for mpi in mpis]
    )


@functools.cache
def build_program(source, *flags, compiler=None, mpi=None):
    """An optimised build with line tables, made once for all tests."""
    path = PROGRAMS / source
    is_fortran = path.suffix.lower() == ".f90"
    if mpi:
        compiler, flags = mpi.fortran if is_fortran else mpi.cc, ("-DWITH_MPI", *flags)
    compiler = compiler or ("gfortran" if is_fortran else "g++" if path.suffix == ".cpp" else "gcc")
    build_directory = Path(tempfile.mkdtemp(dir=_BUILDS.name))
    sources = [INCLUDE / "hpcaudit.f90", path] if is_fortran and not mpi else [path]
    includes = (f"-I{INCLUDE}", f"-I{PROGRAMS}")
    words = [compiler, "-O2", "-g", "-pthread", *includes, *sources, *flags, "-o", build_directory / path.stem]
    run_command(*words, cwd=build_directory, env=mpi.env if mpi else None)
    return build_directory / path.stem


def record_program(directory, *command, options=(), mpi=None, env=None, **keywords):
    """Runs `command` in `directory`, on two ranks if there is an MPI. Returns the report and the finished process."""
    words = mpi.launch(2, *command) if mpi else command
    env = {**(mpi.env if mpi else {}), **(env or {})}
    finished = run_hpcaudit(
        "run", "--quiet", "-o", directory / "run", *options, "--", *words, cwd=directory, env=env, **keywords
    )
    return package.load(directory / "run"), finished


def parse_printed_columns(finished):
    """The columns of what a known-answer program printed."""
    return list(zip(*(map(float, line.split()) for line in finished.stdout.splitlines()), strict=True))


def find_marked_line(source, mark):
    (number,) = (
        n
        for n, line in enumerate((PROGRAMS / source).read_text().splitlines(), 1)
        if re.search(rf"(//|!) {mark}$", line)
    )
    return number


def list_modes(source):
    return re.findall(r'MODE\("(.+?)"\)', (PROGRAMS / source).read_text())


def get_row(table, **columns):
    return table.filter(**columns).row(named=True)


TWO_THREADS = {"OMP_NUM_THREADS": "2"}
