"""What the probe records, and the analysis of limited, truncated and corrupt traces."""

import shutil
from collections import Counter

import numpy as np
import polars as pl
import pytest
from support.programs import MPICH, OPEN_MPI, for_each_mpi

import hpcaudit
from hpcaudit.analysis.profile.tracing import open_trace
from hpcaudit.exporters import trace_tables
from hpcaudit.model.trace import NONE, OperationKind
from hpcaudit.storage.rank_file import APPENDED_CHUNKS_OFFSET
from hpcaudit.storage.run_directory import open_run
from hpcaudit.storage.trace_blocks import CHUNK_BYTES

MESSAGES = 100_000


def list_matched_receives(run_directory):
    """For each matched receive: its rank, its line, and the bytes of the send that it was matched with."""
    analysis = open_trace(open_run(run_directory), None)
    trace, partners = analysis.trace, analysis.matches.links["partner"]
    rows = np.flatnonzero((trace.operations["kind"] == OperationKind.RECEIVE) & (partners != NONE))
    calls = trace.calls[trace.operations["posted"][rows]]
    lines = np.array([site.line or 0 for site in trace.sites])[calls["site"]]
    return np.column_stack([trace.stream_ranks[calls["stream"]], lines, trace.operations["sent_bytes"][partners[rows]]])


def read_events(run_directory):
    return pl.concat(trace_tables.iter_event_batches(open_trace(open_run(run_directory), None).build_timeline()))


def assert_stream_is_matched(run_directory):
    _, lines, sizes = list_matched_receives(run_directory).T
    is_empty = lines == lines.max()
    assert is_empty.sum() > 3
    assert np.array_equal(is_empty, sizes == 0)


@pytest.fixture(scope="module")
def stream(record):
    return record("stream", MESSAGES)[0]


@for_each_mpi(OPEN_MPI, MPICH)
def test_every_message_matches_its_actual_receive(record, mpi):
    run_directory, output = record("matching", mpi=mpi, ranks=4)
    printed = sorted([int(word) for word in line.split()[1:]] for line in output.splitlines())
    assert len(printed) == 65
    assert sorted(list_matched_receives(run_directory).tolist()) == printed
    trace = hpcaudit.load(run_directory).trace
    assert (trace.unmatched_sends, trace.unmatched_receives, trace.incomplete_collectives) == (0, 0, 0)
    assert (trace.clocks.clocks, trace.warnings) == (1, [])
    full_trace = open_trace(open_run(run_directory), None).trace
    posted = full_trace.operations["posted"][full_trace.operations["kind"] >= OperationKind.BARRIER]
    collectives = Counter(full_trace.sites[site].call for site in full_trace.calls["site"][posted])
    names = ("MPI_Win_fence", "MPI_File_write_at_all", "MPI_Startall")
    assert [collectives[name] for name in names] == [8, 4, 16 * (mpi is MPICH)]


@for_each_mpi(OPEN_MPI, MPICH)
def test_fortran(record, mpi):
    assert list_matched_receives(record("ring.f90", mpi=mpi)[0]).tolist() == [[0, 14, 8], [1, 14, 4]]


def test_the_trace_is_small_and_agrees_with_the_summary(stream):
    report = hpcaudit.load(stream)
    summary = report.mpi_sites.group_by(name="call").agg(pl.sum("calls"), pl.sum("time_s") * 2).sort("name")
    traced = read_events(stream).filter(group="MPI").group_by("name").agg(pl.sum("calls", "time_s")).sort("name")
    assert traced.select("name", "calls").equals(summary.select("name", "calls"))
    assert traced["time_s"].to_list() == pytest.approx(summary["time_s"].to_list(), rel=1e-3)
    assert sum(path.stat().st_size - APPENDED_CHUNKS_OFFSET for path in stream.glob("*.rank")) < 11 * report.trace.calls


@pytest.mark.parametrize("keep", ["start", "end"])
def test_a_full_budget(record, keep):
    run_directory, _ = record("stream", MESSAGES, options=("--trace-budget", "400kB", "--trace-keep", keep))
    report = hpcaudit.load(run_directory)
    assert all(path.stat().st_size <= APPENDED_CHUNKS_OFFSET + 400_000 for path in run_directory.glob("*.rank"))
    assert report.mpi_sites.filter(call="MPI_Send")["calls"].sum() == MESSAGES
    assert (report.run.complete, report.trace.covers_run, report.efficiency.transfer) == (True, False, None)
    assert 10_000 < report.trace.messages < MESSAGES / 2
    assert any("budget" in warning for warning in report.warnings) == (keep == "start")
    assert ("MPI_Finalize" in read_events(run_directory)["name"]) == (keep == "end")
    assert_stream_is_matched(run_directory)


def test_a_window_of_time(record):
    run_directory, _ = record("stream", MESSAGES, 10, options=("--trace-from", "0.6s", "--trace-until", "900ms"))
    trace = hpcaudit.load(run_directory).trace
    assert (trace.begin_s, trace.end_s) == pytest.approx((0.6, 0.9), abs=0.1)
    assert read_events(run_directory)["start_s"].min() >= 0.6
    assert_stream_is_matched(run_directory)


def test_a_window_by_region(record):
    run_directory, _ = record("stream", MESSAGES, options=("--trace-region", "middle"))
    assert hpcaudit.load(run_directory).trace.messages == pytest.approx(MESSAGES / 10, abs=100)
    assert all(path.stat().st_size < APPENDED_CHUNKS_OFFSET + 1_000_000 for path in run_directory.glob("*.rank"))
    assert_stream_is_matched(run_directory)


def test_a_window_that_is_never_reached(record):
    report = hpcaudit.load(record("stream", 10, options=("--trace-region", "misspelt"))[0])
    assert report.trace is None
    assert any("The trace is empty" in warning for warning in report.warnings)


def test_threads_openmp_and_files(record):
    run_directory, _ = record("threads")
    assert list_matched_receives(run_directory)[:, 2].tolist() == [4] * 10
    spans = read_events(run_directory).filter(rank=0)
    regions = spans.filter(group="OpenMP")
    assert (regions["thread"].n_unique(), regions["time_s"].min() >= 0.05) == (2, True)
    assert [name.split()[0] for name in spans.filter(pl.col("name").str.ends_with("zero.txt"))["name"]] == [
        *("fopen", "fwrite", "fclose")
    ]


def test_counts_for_each_burst(record):
    """Software clock events replace hardware counters, so a burst's count is its duration in nanoseconds."""
    clocks = ("env", "HPCAUDIT_EVENTS=cycles=1:1 instructions=1:1")
    run_directory, _ = record("patterns", "turns", 3, 10, options=("--trace-counters",), before=clocks)
    if hpcaudit.load(run_directory).counters is None:
        pytest.skip("perf events are forbidden here")
    counts = (
        read_events(run_directory).filter(rank=0).group_by("name").agg(pl.median("burst_cycles", "burst_instructions"))
    )
    assert min(counts.filter(name="MPI_Send").row(0)[1:]) > 20 * max(counts.filter(name="MPI_Recv").row(0)[1:])


def test_a_killed_run_is_analysed_up_to_the_kill(record):
    report = hpcaudit.load(record("patterns", "killed", 20, 20, exit_code=None)[0])
    assert (report.run.complete, report.trace.covers_run) == (False, False)
    assert report.trace.waits[0].caused_by == "uneven_work"


def test_a_missing_rank(stream, tmp_path):
    run_directory = shutil.copytree(stream, tmp_path / "run")
    (run_directory / open_run(run_directory).get_table("ranks").filter(rank=1).collect()["file"].item()).unlink()
    trace = hpcaudit.load(run_directory).trace
    assert (trace.covers_run, trace.unmatched_sends, trace.incomplete_collectives) == (False, MESSAGES, MESSAGES / 50)


@pytest.mark.parametrize("corrupt", [lambda rest: b"", lambda rest: b"damage" + rest[6:]], ids=["truncated", "changed"])
def test_a_corrupt_trace(stream, tmp_path, corrupt):
    run_directory = shutil.copytree(stream, tmp_path / "run")
    path, offset = min(run_directory.glob("*.rank")), APPENDED_CHUNKS_OFFSET + 3 * CHUNK_BYTES + 500
    content = path.read_bytes()
    path.write_bytes(content[:offset] + corrupt(content[offset:]))
    report = hpcaudit.load(run_directory)
    assert any("is corrupt, and is read up to the first bad block" in warning for warning in report.warnings)
    assert 0 < report.trace.messages < MESSAGES / 2
    assert_stream_is_matched(run_directory)


def test_a_limit_on_file_size_ends_the_trace_and_not_the_program(record):
    report = hpcaudit.load(record("stream", MESSAGES, 0, 1_200_000)[0])
    assert report.run.complete
    assert any("the disk refused it" in warning for warning in report.warnings)
