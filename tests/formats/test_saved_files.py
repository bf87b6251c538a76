"""Files as users save them give the same result as clean ones, or an error that names the cause."""

import csv
import functools
import gzip
import lzma
import re

import pytest
from pytest import approx
from support.imports import (
    FIXTURE_NAMES,
    FIXTURES,
    copy_fixture,
    copy_with_replacement,
    get_efficiency_factors,
    index_by,
    load_document,
)

import hpcaudit
from hpcaudit.errors import HpcauditError
from hpcaudit.importers import recognition
from hpcaudit.importers.parsing import input_file
from hpcaudit.model.imported import ImportedBenchmark

JOB_START = b"Loading gcc/12\nstep 1: residual 0.5, {converged}\n[node1] 2 ranks\n"
JOB_END = b"\nJob 17 finished after 00:00:12\n"
TRANSFORMS = {
    "gz": gzip.compress,
    "xz": lzma.compress,
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "bom": lambda data: b"\xef\xbb\xbf" + data,
    "job": lambda data: JOB_START + data + JOB_END,
    "late in a job": lambda data: JOB_START * 5000 + data,
}
# JSON and the formats that only programs read have no separators.
GROUPED_DIGIT_FIXTURES = ("full.mpiP", "concise.mpiP", "stream.txt", "likwid.txt", "nersc-data.txt", "callgrind.out")


@functools.cache
def import_content(path):
    """Returns all that an importer passes to the analyses."""
    result = recognition.import_file(path)
    if isinstance(result, ImportedBenchmark):
        return result
    tables = {name: sorted(map(repr, rows.collect().rows())) for name, rows in result.tables.items()}
    return result.command, result.complete, result.warnings, repr(result.imported), tables


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_transformed_file_is_equivalent(name, transform, tmp_path):
    assert import_content(copy_fixture(name, tmp_path, TRANSFORMS[transform])) == import_content(FIXTURES / name)


@pytest.mark.parametrize("name", GROUPED_DIGIT_FIXTURES)
def test_thousands_separators(name, tmp_path):
    path = copy_fixture(
        name, tmp_path, lambda data: re.sub(rb"(?<= )[1-9]\d{3,}\b", lambda match: f"{int(match[0]):,}".encode(), data)
    )
    assert path.read_bytes() != (FIXTURES / name).read_bytes()
    assert import_content(path) == import_content(FIXTURES / name)


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_without_the_last_newline(name, tmp_path):
    assert import_content(copy_fixture(name, tmp_path, bytes.rstrip)) == import_content(FIXTURES / name)


@pytest.mark.parametrize("name", ["likwid.csv", "talp.csv", "rocprof.csv"])
def test_saved_by_a_spreadsheet(name, tmp_path):
    with (FIXTURES / name).open() as original, (tmp_path / name).open("w") as saved:
        csv.writer(saved, delimiter=";", quoting=csv.QUOTE_ALL).writerows(csv.reader(original))
    assert import_content(tmp_path / name) == import_content(FIXTURES / name)


@pytest.mark.parametrize(
    ("name", "last_text"),
    [
        ("full.mpiP", "Allreduce            1    1   20"),
        ("concise.mpiP", "Send"),
        ("craypat.txt", "MPI_SEND"),
        ("tau/profile.0.0.0", '"MPI_Send'),
        ("callgrind.out", "split"),
        ("talp.json", '"solve": {"numC'),
        ("paraver/heat.prv", "1:1:1:1:1:10000000:110"),
        ("apex/trace_events.0.json", "MPI_Finalize"),
        ("rocprof.csv", "norm"),
        ("stream.txt", "Triad:          440"),
        ("hyperfine.json", "[1.98, 2.0, 2.0"),
    ],
)
def test_truncated_file_is_marked_incomplete(name, last_text, tmp_path):
    path = copy_fixture(name, tmp_path, lambda data: data[: data.index(last_text.encode()) + len(last_text)])
    result = recognition.import_file(path)
    assert not result.complete
    assert any("The report covers what it holds" in warning for warning in result.warnings)


def test_truncated_number_is_omitted(tmp_path):
    path = copy_fixture("stream.txt", tmp_path, lambda data: data[: data.index(b"44000.5") + 3])
    assert [row["value"] for row in load_document(path)["ceilings"]] == approx([41, 42, 43])


def test_truncated_archive(tmp_path):
    document = load_document(copy_fixture("full.mpiP", tmp_path, lambda data: gzip.compress(data)[:-40]))
    assert get_efficiency_factors(document) == approx((0.6, 0.75, 0.8))
    assert "truncated archive" in document["warnings"][0]


def test_several_reports_in_one_file(tmp_path):
    path = copy_fixture("stream.txt", tmp_path, lambda data: data + data.replace(b"44000.5", b"50000.0"))
    assert "stream.txt#N" in load_document(path)["warnings"][0]
    assert index_by(load_document(f"{path}#2")["ceilings"])["dram_triad"]["value"] == 50


@pytest.mark.parametrize("value", ["-4000", "NaN", "-nan", "18446744073709551000"])
def test_out_of_range_counter(value, tmp_path):
    document = load_document(copy_with_replacement("talp.json", tmp_path, '"cycles": 4000', f'"cycles": {value}'))
    assert (document["counters"]["cycles"], document["counters"]["ipc"]) == (None, None)
    assert document["counters"]["instructions"] == 6000
    assert "cycles of Global" in document["warnings"][-1]


def test_time_without_calls_has_no_mean(tmp_path):
    kernel = load_document(copy_with_replacement("rocprof-stats.csv", tmp_path, ",2,5001", ",0,5001"))["gpu"][
        "kernels"
    ][0]
    assert (kernel["calls"], kernel["mean_s"]) == (None, None)


def test_out_of_range_counter_in_a_trace(tmp_path):
    document = load_document(
        copy_with_replacement("paraver/heat.prv", tmp_path, "42000059:4000", "42000059:18446744073709551000")
    )
    assert document["counters"] is None
    assert get_efficiency_factors(document) == approx((0.6, 0.75, 0.8))
    assert "Invalid" in document["warnings"][-1]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (gzip.compress(b"\n"), "is empty"),
        (b"Hello\n", "text of no known format"),
        (bytes(range(256)), "binary data of no known format"),
        (b"\x1f\x8b\x08", "corrupt or truncated archive"),
        (b"\x7fELF\2\1", "is a program"),
        (b"PK\3\4", "Unpack it first"),
        ("@ mpiP\n".encode("utf-16"), "UTF-16"),
        (b"@ mpiP\n", "without its table of times"),
        (b"#Paraver (01/01/2026 at 12:00):9_ns:1(1):1:4000000000(1:1)\n", "declares 4,000,000,000 ranks"),
        (b"#Paraver (01/01/2026 at 12:00):9_ns:1(1):1:1(4000000000:1)\n", "declares 4,000,000,000 threads"),
        (b'{"dlbVersion": "3", "Application": {"Global": {"elapsedTime": 1, "numMpiRanks": 4e9}}}', "declares"),
        (b'{"dlbVersion": "3", "Application": {"Global": {"a": ' + b"[" * 10**5, "nested too deeply"),
        (b'{"traceEvents": [' + b'{"ph": "B", "ts": 1},' * 70_000 + b'{"ph": "X", "ts": 2, "dur": 1}]}', "levels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_file_is_refused(data, cause, tmp_path):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(HpcauditError, match=cause):
        hpcaudit.load(tmp_path / "file")


def test_overlong_line_is_refused(tmp_path):
    line = gzip.compress(b"7" * input_file.MAX_LINE_BYTES, 1)
    (tmp_path / "file").write_bytes(gzip.compress(b"events: Ir\nfn=f\n1 ") + 100 * line)
    with pytest.raises(HpcauditError, match="a line of over 64 MiB"):
        hpcaudit.load(tmp_path / "file")


def test_decimal_comma_is_refused(tmp_path):
    with pytest.raises(HpcauditError, match="decimal comma"):
        hpcaudit.load(copy_with_replacement("stream.txt", tmp_path, "44000.5", "44000,5"))


def test_directory_with_several_results_is_refused():
    with pytest.raises(HpcauditError, match="Give one"):
        hpcaudit.load(FIXTURES)
