import pytest
from support.cli import run_hpcaudit
from support.known_answer_audit import write_known_answer_run

from hpcaudit.api import load


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """A short audit of the bundled solver: its directory, and the completed process."""
    directory = tmp_path_factory.mktemp("demo") / "audit"
    secrets = {"SLURM_JWT": "hunter2", "OMP_TOKEN": "hunter2", "API_KEY": "hunter2", "OMP_STACKSIZE": "9M"}
    return directory, run_hpcaudit("demo", "-o", directory, "--runs", 1, env=secrets)


@pytest.fixture(scope="session")
def imbalanced(tmp_path_factory):
    """The report on two synthetic ranks of one node, which work for 60 s and 20 s."""
    return load(write_known_answer_run(tmp_path_factory.mktemp("imbalanced") / "run", [60, 20], ranks_per_node=2))
