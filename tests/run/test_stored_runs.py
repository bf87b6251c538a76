"""Reads stored runs: intact, corrupt or read-only."""

import json
import re
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cli import HPCAUDIT, run_command, run_hpcaudit
from support.programs import MPICH, build_program

import hpcaudit as package
from hpcaudit.storage.rank_file import decode_leb128, read_rank_file
from hpcaudit.storage.stable_ids import compute_chain_ids, extend_chain


@pytest.fixture(scope="module")
def four_ranks(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored") / "run"
    run_hpcaudit("run", "--quiet", "-o", directory, "--", *MPICH.launch(4, build_program("mpi_cases.c", mpi=MPICH)))
    return package.load(directory)


@pytest.fixture
def copy(four_ranks, tmp_path):
    return shutil.copytree(four_ranks.run.path, tmp_path / "copy [1]*")


@pytest.mark.parametrize("corruption", ["truncated", "flipped", "emptied", "removed"])
def test_corrupt_file_is_named_and_the_others_are_reported(corruption, four_ranks, copy):
    corrupt_path = copy / four_ranks.selection.ranks["file"][2]
    content = corrupt_path.read_bytes()
    corrupt_path.unlink()
    if corruption != "removed":
        corrupt_path.write_bytes(
            {
                "truncated": content[:-9],
                "flipped": content[:500] + bytes([content[500] ^ 1]) + content[501:],
                "emptied": b"",
            }[corruption]
        )

    report = package.load(copy)

    assert (report.run.ranks, report.run.complete) == (3, False)
    assert any("rank 2 (of 4)" in warning for warning in report.warnings)
    assert (corrupt_path.name in report.warnings[0]) == (corruption != "removed")
    assert report.mpi_sites.filter(call="MPI_Barrier")["calls"].sum() == 3 * 8


@given(st.data())
def test_any_corrupt_byte_is_detected(four_ranks, tmp_path_factory, data):
    content = bytearray(next(four_ranks.run.path.glob("*.rank")).read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    path = tmp_path_factory.getbasetemp() / "mutated.rank"
    path.write_bytes(content)

    assert read_rank_file(path) is None


def test_corrupt_tables_and_manifest_lose_only_the_exit_code(four_ranks, copy):
    for path in (copy / "run.json", *copy.glob("tables-*/calls.parquet"), copy / "symbols/frames.parquet"):
        path.write_bytes(path.read_bytes()[:40])

    report = package.load(copy)

    assert report.mpi_sites.select("call", "line", "calls").equals(four_ranks.mpi_sites.select("call", "line", "calls"))
    assert report.run.exit_code is None
    assert "run.json is corrupt" in report.warnings[0]


def test_read_only_run(copy):
    shutil.rmtree(next(copy.glob("tables-*")))
    script = f'mount --bind -o ro "$1" "$1" && exec {HPCAUDIT} report --json "$1"'

    assert json.loads(run_command("unshare", "-rm", "sh", "-c", script, "sh", copy).stdout)["run"]["ranks"] == 4
    assert not any(copy.glob("tables-*"))


def test_json_has_the_fixed_keys(four_ranks, cli):
    document = cli("report", four_ranks.run.path, "--view", "calltree", "--json")

    assert document["schema"] == 1
    assert document["run"].items() >= {"ranks": 4, "complete": True, "exit_code": 0}.items()
    assert document["efficiency"].items() >= {"serialisation": None, "transfer": None}.items()
    assert set(document["functions"][0]) >= {
        "name",
        "group",
        "self_s",
        "total_s",
        "calls",
        "imbalance_s",
        "imbalance_pct",
    }
    assert set(document["mpi_sites"][0]) >= {
        "call",
        "function",
        "file",
        "line",
        "calls",
        "time_s",
        "sent_bytes",
        "received_bytes",
    }
    assert [document[section] for section in ("waits", "gpu", "roofline", "overhead")] == [None] * 4
    assert (document["openmp_regions"], document["regions"], document["io"]["files"]) == ([], [], [])
    times_s = [function["self_s"] for function in document["functions"]]
    assert times_s == sorted(times_s, reverse=True)
    assert "main" in [node["name"] for node in document["calltree"]]


@pytest.mark.parametrize(
    ("options", "headings"),
    [
        ((), ["Efficiency", "Functions"]),
        (("--all",), ["MPI call sites", "Placement"]),
        (("--view", "callers"), ["Callers"]),
        (("--view", "threads"), ["Other threads", "Placement"]),
    ],
)
def test_terminal_views(four_ranks, options, headings, cli):
    output = cli("report", four_ranks.run.path, *options)

    assert all(re.search(rf"^{heading}\b", output, re.MULTILINE) for heading in headings)


def test_terminal_without_unicode(four_ranks):
    output = run_hpcaudit("report", four_ranks.run.path, "--all", env={"PYTHONIOENCODING": "ascii"}).stdout

    assert (output.isascii(), "MPI_Finalize" in output) == (True, True)


def test_paths_that_are_not_runs_are_refused(four_ranks, tmp_path, cli):
    part = next(four_ranks.run.path.glob("*.rank"))
    for path, cause in ((tmp_path / "absent", "does not exist"), (tmp_path, "holds no"), (part, "Give its directory")):
        assert cause in cli("report", path, exit_code=2)


@given(st.lists(st.integers(0, 2**64 - 1)))
def test_leb128_round_trip(numbers):
    def encode_number(number):
        return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + encode_number(number >> 7)

    assert decode_leb128(b"".join(map(encode_number, numbers))).tolist() == numbers


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(0, 2**64 - 1)), min_size=1, max_size=200))
def test_chain_ids_equal_their_definition(nodes):
    parents = np.array([max(index - back, -1) for index, (back, _) in enumerate(nodes)])
    links = np.array([link for _, link in nodes], np.uint64)
    expected = np.zeros(len(nodes) + 1, np.uint64)  # the last is the empty chain
    for index, parent in enumerate(parents):
        expected[index] = extend_chain(expected[[parent]], links[[index]])[0]

    assert compute_chain_ids(parents, links).tolist() == expected[:-1].tolist()
