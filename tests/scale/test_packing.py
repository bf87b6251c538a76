"""Packing loses nothing, whatever interrupts it."""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.cli import HPCAUDIT, run_command, run_hpcaudit
from support.programs import MPICH, build_program
from support.rank_files import write_rank_file
from support.synthetic_run import SyntheticRun

import hpcaudit as package
from hpcaudit.errors import HpcauditError
from hpcaudit.execution.manifest import Manifest, write_manifest
from hpcaudit.storage import packing
from hpcaudit.storage.rank_file import APPENDED_CHUNKS_OFFSET
from hpcaudit.storage.raw_files import FileState, RawFile, list_raw_files
from hpcaudit.storage.run_directory import open_run

SYNTHETIC_RUN = SyntheticRun(110)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return SYNTHETIC_RUN.write(tmp_path_factory.mktemp("packing") / "run")


@pytest.fixture
def directory(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy [1]*")


def hash_rank_files(directory):
    hashes = {}
    for name, raw_file in list_raw_files(directory)[0].items():
        with raw_file.open("rb") as file:
            hashes[name] = hashlib.sha256(file.read()).digest()
    return hashes


def count_files(directory, pattern="**/*"):
    return sum(path.is_file() for path in directory.glob(pattern))


def assert_packed_and_intact(directory, original):
    run = open_run(directory)
    assert (run.complete, run.warnings, run.get_table("ranks").collect().height) == (True, (), SYNTHETIC_RUN.ranks)
    assert count_files(directory) <= 100
    assert hash_rank_files(directory) == hash_rank_files(original)


def test_first_report_packs_and_the_pack_alone_gives_the_same_report(directory, original):
    before = package.load(directory)
    assert count_files(directory, "*.rank") == 0
    with zipfile.ZipFile(next(directory.glob("packed/*.zip"))) as archive:
        assert all(archive.read(path.name) == path.read_bytes() for path in original.glob("*.rank"))

    shutil.rmtree(next(directory.glob("tables-*")))

    assert package.load(directory).efficiency.parallel == pytest.approx(before.efficiency.parallel)
    assert_packed_and_intact(directory, original)


KILL_AT_EVENT_SCRIPT = """
import os, signal, sys
from pathlib import Path
from hpcaudit.storage.run_directory import open_run

event, part, remaining = sys.argv[2], sys.argv[3], [int(sys.argv[4])]
def kill_at_event(name, arguments):
    if name == event and part in str(arguments[0]):
        remaining[0] -= 1
        if not remaining[0]:
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(kill_at_event)
open_run(Path(sys.argv[1]))
"""


def test_killed_at_each_step(directory, original):
    steps = [("os.rename", ".tables-", 1), ("open", ".zip-", 30), ("os.rename", ".zip-", 1), ("os.remove", ".rank", 20)]
    for step in steps:
        run_command(sys.executable, "-c", KILL_AT_EVENT_SCRIPT, directory, *step, exit_code=-signal.SIGKILL)
        assert hash_rank_files(directory) == hash_rank_files(original)

    assert_packed_and_intact(directory, original)
    assert (count_files(directory, "*.rank"), count_files(directory, "packed/*")) == (0, 1)


def test_three_concurrent_reports(directory, original):
    reports = [subprocess.Popen([HPCAUDIT, "report", "--json", directory], stdout=subprocess.PIPE) for _ in range(3)]
    documents = [json.loads(report.communicate(timeout=120)[0]) for report in reports]

    assert [(document["run"]["ranks"], document["warnings"]) for document in documents] == [
        (SYNTHETIC_RUN.ranks, [])
    ] * 3
    assert_packed_and_intact(directory, original)


def test_files_that_another_process_packs_meanwhile_still_open(directory, original):
    listed = list_raw_files(directory)[0]
    open_run(directory)

    packing.pack_files(directory, [file.state for file in listed.values()])
    with (file := listed.popitem()[1]).open("rb") as stream:
        assert stream.read() == (original / file.name).read_bytes()


def test_nothing_is_deleted_if_the_copy_differs(directory, monkeypatch):
    def corrupt_file(path):
        with path.open("r+b") as file:
            file.seek(100_000)
            file.write(b"a faulty disk")

    monkeypatch.setattr(packing, "_sync_to_disk", corrupt_file)

    assert open_run(directory).complete
    with pytest.raises(HpcauditError, match="differs"):
        open_run(directory, force_pack=True)
    assert (count_files(directory, "*.rank"), count_files(directory, "packed/*")) == (SYNTHETIC_RUN.ranks, 0)


def test_full_disk(directory, tmp_path):
    (mount_point := tmp_path / "mount_point").mkdir()
    script = f"""set -e; mount -t tmpfs -o size=3m none "$2"; cp -a "$1" "$2/run"
    {HPCAUDIT} report --json "$2/run"; ! {HPCAUDIT} pack "$2/run"; ls "$2/run" | grep -c '.rank$'"""

    process = run_command("unshare", "-rm", "sh", "-c", script, "sh", directory, mount_point)

    document, files = process.stdout.splitlines()
    assert json.loads(document)["run"]["ranks"] == int(files) == SYNTHETIC_RUN.ranks
    assert "No space left" in process.stderr


def remove_final_summary(directory, rank):
    """Rewrites the file of `rank` as a checkpoint, which has no exit reason."""
    tables = SYNTHETIC_RUN.build_tables(rank)
    tables["process"] = tables["process"].replace(b"\x0e\0\0\0node", b"\x0a\0\0\0node").replace(b"\0exit\0", b"\0\0")
    write_rank_file(next(directory.glob(f"*.{1000 + rank}.*.rank")), tables.values())


def age_files_by_an_hour(directory):
    for path in directory.glob("*.rank"):
        os.utime(path, (time.time() - 3600,) * 2)


def test_run_is_not_packed_while_a_rank_may_write(directory):
    write_manifest(directory, Manifest(["srun"], 101))
    open_run(directory)
    assert count_files(directory, "*.rank") == SYNTHETIC_RUN.ranks, "the launcher has not returned"

    write_manifest(directory, Manifest(["srun"], 101, 137))
    remove_final_summary(directory, 5)
    with pytest.raises(HpcauditError, match="may still be written to"):
        open_run(directory, force_pack=True)
    open_run(directory)
    assert count_files(directory, "*.rank") == SYNTHETIC_RUN.ranks, "the rank may have outlived it"

    age_files_by_an_hour(directory)
    assert "rank 5 left only a checkpoint" in open_run(directory).warnings[0]
    assert count_files(directory) <= 100


def test_idle_run_is_packed_only_on_request_and_its_corrupt_file_is_still_named(directory):
    (directory / "run.json").unlink()
    (corrupt_path := max(directory.glob("*.rank"))).write_bytes(b"truncated")
    age_files_by_an_hour(directory)
    open_run(directory)
    assert count_files(directory, "*.rank") == SYNTHETIC_RUN.ranks

    open_run(directory, force_pack=True)
    shutil.rmtree(next(directory.glob("tables-*")))

    assert count_files(directory, "*.rank") == 0
    assert corrupt_path.name in open_run(directory).warnings[0]


def test_corrupt_pack(directory):
    open_run(directory)
    shutil.rmtree(next(directory.glob("tables-*")))
    content = bytearray((pack := next(directory.glob("packed/*.zip"))).read_bytes())
    content[5000] ^= 1
    pack.write_bytes(content)
    assert "rank 0 (of 110)" in open_run(directory).warnings[1]

    pack.write_bytes(content[:-9000])
    with pytest.raises(HpcauditError, match=pack.name):
        open_run(directory)


def test_flipped_bit_in_a_table_is_detected(directory):
    open_run(directory)
    content = bytearray((table := next(directory.glob("tables-*/activity.parquet"))).read_bytes())
    content[len(content) // 2] ^= 1
    table.write_bytes(content)

    open_run(directory)

    assert table.read_bytes() != content


def test_real_traced_launch_packs_and_a_later_one_gets_a_new_directory(tmp_path):
    prefix = run_hpcaudit("prefix", "--trace", "-o", tmp_path / "job").stdout.strip()
    launch = MPICH.launch(2, prefix, build_program("mpi_cases.c", mpi=MPICH))
    run_command(*launch)
    before = package.load(tmp_path / "job")
    assert count_files(before.run.path, "*.rank") == 2, "a small run keeps its files"

    run_hpcaudit("pack", tmp_path / "job")
    run_command(*launch)

    assert (count_files(before.run.path, "*.rank"), count_files(tmp_path, "job/launch-*/*.rank")) == (0, 2)
    assert package.load(before.run.path).trace.calls == before.trace.calls > 0


@settings(max_examples=20)
@given(st.data())
def test_packed_file_reads_like_a_loose_one(tmp_path_factory, data):
    near_boundary = st.builds(int.__add__, st.sampled_from([0, APPENDED_CHUNKS_OFFSET]), st.integers(-2, 20_000))
    positions = near_boundary.map(abs)
    path = tmp_path_factory.mktemp("stream") / "é.rank"
    path.write_bytes(content := hashlib.shake_128().digest(data.draw(positions)))
    raw_file = RawFile(path.parent, FileState.read(path))
    packing.pack_files(path.parent, [raw_file.state])

    with raw_file.open("rb") as file:
        for start, length in data.draw(st.lists(st.tuples(positions, positions), min_size=1, max_size=4)):
            file.seek(start)
            assert file.read(length) == content[start : start + length]
    assert not path.exists()
