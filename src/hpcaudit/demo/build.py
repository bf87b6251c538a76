"""Compiles the solver with the system's MPI, or else with the MPICH wheel and zig."""

import importlib.metadata
import importlib.util
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from hpcaudit.errors import HpcauditError

# By default Open MPI refuses to run as root (common in containers) or oversubscribed, and MPICH does not bind.
LAUNCH_VARIABLES = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "HYDRA_BINDING": "core",
}

_SOURCE = Path(__file__).with_name("jacobi.c")


@dataclass(frozen=True)
class Toolchain:
    name: str
    compiler: list[str]
    libraries: list[str]
    launcher: str


def build_solver(program: Path) -> Toolchain:
    error_text = "no mpicc and mpiexec were found"
    for toolchain in _find_toolchains():
        argv = [*toolchain.compiler, "-O2", "-g", str(_SOURCE), "-o", str(program), *toolchain.libraries, "-lm"]
        result = subprocess.run(argv, capture_output=True, text=True, errors="replace")
        if result.returncode == 0:
            return toolchain
        error_text = f"{toolchain.name} failed: {' '.join(result.stderr.splitlines()[-1:])}"
    raise HpcauditError(f"cannot build the demo: {error_text}.\nLoad an MPI module, or: pip install 'hpcaudit[demo]'")


def _find_toolchains() -> Iterator[Toolchain]:
    if (compiler := shutil.which("mpicc")) and shutil.which("mpiexec"):
        yield Toolchain(compiler, [compiler], [], "mpiexec")
    wheel = next(iter(importlib.metadata.distributions(name="mpich")), None)
    if wheel and importlib.util.find_spec("ziglang"):
        files = {file.name: Path(str(file.locate())).resolve() for file in wheel.files or ()}
        # The unversioned libmpi.so is a linker script, which zig cannot follow.
        library = next(path for name, path in files.items() if name.startswith("libmpi.so."))
        yield Toolchain(
            "the MPICH wheel and zig cc",
            [sys.executable, "-m", "ziglang", "cc", f"-I{files['mpi.h'].parent}"],
            [str(library), f"-Wl,-rpath,{library.parent}"],
            str(files["mpiexec"]),
        )
