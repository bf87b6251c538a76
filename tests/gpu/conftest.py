import tempfile
from pathlib import Path

import pytest
from support.cli import run_command, run_hpcaudit
from support.cuda import SOURCES, MockCuda

from hpcaudit import load


@pytest.fixture(scope="session")
def mock_cuda(tmp_path_factory):
    return MockCuda(tmp_path_factory.mktemp("mock"))


@pytest.fixture(scope="session")
def record(mock_cuda, tmp_path_factory):
    """Runs a scenario, and returns the run's directory and the program's output."""
    runs = tmp_path_factory.mktemp("gpu")

    def record_scenario(*arguments, program=mock_cuda.shared, fault="", options=(), before=(), env=None, exit_code=0):
        directory = Path(tempfile.mkdtemp(dir=runs), "run")  # unlike mktemp, it is safe in threads
        variables = {"MOCK_CUDA_FAULT": fault, **(env or {})}
        command = ("--", *before, program, *arguments)
        result = run_hpcaudit("run", "--quiet", *options, "-o", directory, *command, env=variables, exit_code=exit_code)
        assert "mock CUPTI" not in result.stderr
        return directory, result.stdout

    return record_scenario


@pytest.fixture(scope="session")
def hybrid(mock_cuda):
    """The scenarios with MPI, OpenMP and NCCL."""
    mpi_part = mock_cuda.directory / "with_mpi.o"
    run_command("mpicc.mpich", "-O2", "-g", "-fopenmp", "-c", SOURCES / "programs" / "with_mpi.c", "-o", mpi_part)
    return mock_cuda.link(
        "mpicc.mpich", mock_cuda.directory / "hybrid", mpi_part, "-fopenmp", "-Wl,--no-as-needed", mock_cuda.nccl
    )


@pytest.fixture(scope="session")
def traced_jacobi(record, hybrid):
    """Two ranks of two threads, each rank on its own device, for 20 steps."""
    variables = {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"}
    launcher = ("mpiexec.mpich", "-n", 2)
    return record("jacobi", 20, 2, program=hybrid, before=launcher, options=["--trace"], env=variables)[0]


@pytest.fixture(scope="session")
def jacobi_report(traced_jacobi):
    return load(traced_jacobi)


@pytest.fixture(scope="session")
def streams_report(record):
    return load(record("streams")[0])
