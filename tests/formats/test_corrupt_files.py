"""Importing a randomly corrupted file gives either a report with valid values or an `HpcauditError`."""

from pathlib import Path
from random import Random

import pytest
from support.corruption import check_report, corrupt_bytes
from support.imports import FIXTURE_NAMES, FIXTURES, copy_fixture

from hpcaudit.cli.main import main
from hpcaudit.errors import HpcauditError
from hpcaudit.importers import recognition

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
# The analysis takes twenty times as long as the import, so it runs only for the first files that can be imported.
SEEDS, REPORT_COUNT = range(30), 2


def check_corruptions(files, result_path, seeds=SEEDS):
    imported_count = 0
    for seed in seeds:
        random = Random(seed)
        path = random.choice(files)
        original = path.read_bytes()
        path.write_bytes(corrupt_bytes(original, random))
        try:
            recognition.import_file(result_path)
        except HpcauditError as error:
            assert len(str(error).splitlines()) <= 2
        else:
            if (imported_count := imported_count + 1) <= REPORT_COUNT:
                check_report(result_path)
        path.write_bytes(original)
    assert imported_count >= REPORT_COUNT


@pytest.mark.parametrize("name", [*FIXTURE_NAMES, "paraver/heat.pcf"])
def test_corrupt_text_file(name, tmp_path):
    path = copy_fixture(name, tmp_path)
    check_corruptions([path], path.parent if "/" in name else path)


def test_corrupt_otf2_archive(tmp_path):
    assert main(["export", str(FIXTURES / "paraver"), "--to", "otf2", "-o", str(tmp_path / "out")]) == 0
    check_corruptions(sorted(filter(Path.is_file, tmp_path.rglob("*"))), tmp_path / "out", range(60))
