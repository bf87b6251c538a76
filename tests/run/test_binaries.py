"""Names come from the binary that ran: its original if a copy was deleted, and never a rebuilt file."""

import shutil

import pytest
from support.probe import run_with_probe
from support.programs import build_program

import hpcaudit

BUILD_IDS = pytest.mark.parametrize("link_flags", [(), ("-Wl,--build-id=none",)], ids=["build-id", "no-build-id"])


@BUILD_IDS
@pytest.mark.parametrize("script", ['"$0"; rm "$0"', 'exec 3< "$0"; rm "$0"; /proc/self/fd/3'], ids=["after", "during"])
def test_deleted_copy_keeps_its_names_and_lines(link_flags, script, tmp_path):
    (tmp_path / "build").mkdir()
    original = shutil.copy(build_program("imbalance.c", *link_flags), tmp_path / "build" / "app")
    copy = shutil.copy(original, tmp_path / "slurm_bcast_7.0_node1")
    run_directory, _ = run_with_probe(tmp_path, "sh", "-c", script, copy)

    assert "uneven_work" in hpcaudit.load(run_directory).lines["function"]


def test_rebuilt_binary_without_build_id_gives_no_names(tmp_path):
    program = shutil.copy(build_program("imbalance.c", "-Wl,--build-id=none"), tmp_path / "app")
    run_directory, _ = run_with_probe(tmp_path, program)
    shutil.copy(build_program("imbalance.c", "-O0", "-Wl,--build-id=none"), program)

    report = hpcaudit.load(run_directory)
    assert all(name.startswith("app+0x") for name in report.functions.filter(group="USER")["name"])
    assert any("has been rebuilt" in warning for warning in report.warnings)
