from pathlib import Path

import pytest
from support.cli import run_hpcaudit
from support.programs import MPICH, build_program


@pytest.fixture(scope="session")
def record(tmp_path_factory):
    """A function that traces a program, and returns the run directory and the program's output."""

    def record_program(name, *arguments, mpi=MPICH, ranks=2, options=("--trace",), exit_code=0, before=()):
        directory, source = tmp_path_factory.mktemp("trace"), name if name.endswith(".f90") else f"{name}.c"
        program = build_program(Path(__file__).with_name("programs") / source, "-fopenmp", mpi=mpi)
        command = mpi.launch(ranks, *before, program, *arguments)
        result = run_hpcaudit(
            "run", "--quiet", *options, "-o", "run", "--", *command, cwd=directory, exit_code=exit_code
        )
        return directory / "run", result.stdout

    return record_program
