"""Reading and summarising on `mpi4py.futures` gives the same report as one process."""

import json
import shutil

import pytest
from support.cli import HPCAUDIT, run_command, run_hpcaudit, run_hpcaudit_json
from support.documents import assert_documents_equal
from support.programs import MPICH_5, OPEN_MPI, for_each_mpi
from support.synthetic_run import SyntheticRun

from hpcaudit.model.run import RANKS_PER_SHARD


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return SyntheticRun(RANKS_PER_SHARD + 44).write(tmp_path_factory.mktemp("workers") / "run")


@pytest.fixture(scope="module")
def serial_document(original):
    return run_hpcaudit_json(
        "report", "run", "--view", "calltree", cwd=shutil.copytree(original, original.parent / "serial/run").parent
    )


def run_in_parallel(mpi, processes, *words, **options):
    return run_command(*mpi.launch(processes, HPCAUDIT, *words), env={"MPI4PY_LIBMPI": str(mpi.library)}, **options)


@for_each_mpi(OPEN_MPI, MPICH_5)
def test_same_report(mpi, original, serial_document, tmp_path):
    shutil.copytree(original, tmp_path / "run")

    parallel = run_in_parallel(mpi, 3, "report", "--mpi", "run", "--json", "--view", "calltree", cwd=tmp_path)

    assert_documents_equal(json.loads(parallel.stdout), serial_document)
    assert sum(path.is_file() for path in tmp_path.rglob("*")) <= 100


def test_error_is_printed_once_and_ends_the_workers(tmp_path):
    assert (
        run_in_parallel(MPICH_5, 2, "report", "--mpi", tmp_path / "absent", exit_code=2).stderr.count("does not exist")
        == 1
    )


def test_without_a_launcher(original):
    process = run_hpcaudit("report", "--mpi", original, env={"MPI4PY_LIBMPI": str(MPICH_5.library)}, exit_code=2)

    assert "at least 2 processes" in process.stderr
