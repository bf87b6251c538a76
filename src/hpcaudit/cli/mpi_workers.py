"""`--mpi`: rank 0 of the user's launch runs the command, and the other ranks are its workers."""

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from hpcaudit.errors import HpcauditError

if TYPE_CHECKING:
    from concurrent.futures import Executor


def add_mpi_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--mpi", action="store_true", help=f"share the work among processes, as in: srun -n 16 {parser.prog} --mpi DIR"
    )


def run_with_workers(
    execute: Callable[[argparse.Namespace, Executor | None], int], arguments: argparse.Namespace
) -> int:
    if not arguments.mpi:
        return execute(arguments, None)
    try:
        from mpi4py import MPI
        from mpi4py.futures import MPICommExecutor
    except (ImportError, RuntimeError) as error:
        raise HpcauditError(
            f"--mpi needs mpi4py and an MPI library: {str(error).splitlines()[0]}.\n"
            "Load your MPI's module, and run: pip install 'hpcaudit[mpi]'"
        ) from error
    if MPI.COMM_WORLD.Get_size() == 1:
        raise HpcauditError(
            f"--mpi needs at least 2 processes, started by the launcher of mpi4py's MPI, {MPI.get_vendor()[0]}.\n"
            "Put its mpirun -n N, or srun -n N, before the command."
        )
    with MPICommExecutor() as executor:
        return execute(arguments, cast("Executor", executor)) if executor else 0
