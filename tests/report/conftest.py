import shutil
from functools import cache
from pathlib import Path

import pytest
from support.browser import launch_chromium
from support.known_answer_audit import write_known_answer_audit, write_known_answer_run

import hpcaudit

TESTS = Path(__file__).parents[1]
STORED_RESULTS = ["run", "audit", "roofline"]
IMPORTED_FILES = [
    *("apex", "callgrind.out", "craypat.txt", "ert.json", "full.mpiP", "likwid.txt", "nersc-data.txt", "paraver"),
    *("rocprofv3.csv", "stream.txt", "talp.json", "tau"),
]


@pytest.fixture(scope="session")
def results_directory(tmp_path_factory):
    """The stored results of each kind, and synthetic runs on one rank, on two imbalanced ranks and on four nodes."""
    directory = tmp_path_factory.mktemp("results")
    shutil.unpack_archive(TESTS / "fixtures" / "format-1.tar.xz", directory)
    write_known_answer_run(directory / "one-rank", [10])
    write_known_answer_run(directory / "imbalanced", [60, 20], ranks_per_node=2)
    write_known_answer_audit(directory / "four-nodes", (1, 2, 4), lambda ranks: {"pair_forces": 10 + 80 / ranks})
    return directory


@pytest.fixture(scope="session")
def load_report(results_directory):
    """Loads a result of `results_directory` or a file of another tool, once."""

    @cache
    def load(name):
        path = results_directory / name
        return hpcaudit.load(path if path.exists() else TESTS / "formats" / "files" / name)

    return load


@pytest.fixture(params=[*STORED_RESULTS, "one-rank", "four-nodes", *IMPORTED_FILES])
def any_report(request, load_report):
    return load_report(request.param)


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as chromium:
        yield chromium
