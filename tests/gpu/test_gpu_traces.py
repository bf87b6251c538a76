"""GPU streams and launch arrows in every export, read back with third-party readers."""

import json
import re
from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace as PerfettoTrace
from support.cli import run_command

from hpcaudit.api import open_tables
from hpcaudit.export import ExportFilter, export_run
from hpcaudit.model.gpu_trace import GPU_OPERATION, GpuTrack, assign_tracks

SWEEP = "solver::sweep<double>"
# Of two ranks: a memset, an upload, and 20 steps of a kernel and a copy.
OPERATIONS = 2 * (2 + 2 * 20)
SWEEPS_NS = pytest.approx(2 * 20 * 2e6, rel=0.002)


@pytest.fixture(scope="module")
def exported(traced_jacobi, tmp_path_factory):
    def write_export(format_name, run_directory=traced_jacobi, **selection):
        path = tmp_path_factory.mktemp(format_name) / "trace.prv"
        export_run(open_tables(run_directory), format_name, path, ExportFilter(**selection), None, None)
        return path

    return write_export


def test_chrome_has_an_arrow_from_each_call_to_its_work(exported):
    events = json.loads(exported("chrome").read_text())["traceEvents"]
    rows = {
        (record["pid"], record["tid"]): record["args"]["name"] for record in events if record["name"] == "thread_name"
    }
    slices = {(record["pid"], record["tid"], record["ts"]): record for record in events if record["ph"] == "X"}
    tails, heads = (
        {record["id"]: slices[record["pid"], record["tid"], record["ts"]] for record in events if record["ph"] == phase}
        for phase in "sf"
    )

    assert Counter((tails[arrow]["name"], head["name"]) for arrow, head in heads.items()) == {
        ("cudaLaunchKernel", SWEEP): 40,
        ("cudaMemcpy", "Memcpy DtoH"): 40,
        ("cudaMemcpy", "Memcpy HtoD (pageable)"): 2,
        ("cudaMemset", "Memset"): 2,
    }
    assert {rows[head["pid"], head["tid"]] for head in heads.values()} == {"GPU 0 stream 7", "GPU 1 stream 7"}
    assert 1000 * sum(head["dur"] for head in heads.values() if head["name"] == SWEEP) == SWEEPS_NS
    for arrow, copy in heads.items():
        if copy["name"] == "Memcpy DtoH":  # The call waits for the copy, so the two clocks must agree.
            call = tails[arrow]
            assert call["ts"] <= copy["ts"] <= copy["ts"] + copy["dur"] <= call["ts"] + call["dur"] + 50
            assert copy["args"] == {"bytes": 8192}


def test_perfetto_has_streams_and_flows(exported):
    packets = PerfettoTrace.FromString(exported("perfetto").read_bytes()).packet
    names = {name.iid: name.name for name in packets[0].interned_data.event_names}
    tracks = {packet.track_descriptor.uuid: packet.track_descriptor.name for packet in packets}
    running, times_ns, tails, heads = {}, Counter(), {}, []
    for packet in sorted(packets, key=lambda packet: packet.timestamp):
        event, track = packet.track_event, tracks[packet.track_event.track_uuid]
        tails |= dict.fromkeys(event.flow_ids, (track, names.get(event.name_iid)))
        heads += [tails[flow] for flow in event.terminating_flow_ids]
        if track.startswith("GPU") and event.type == event.TYPE_SLICE_BEGIN:
            assert running.setdefault(track, packet) is packet
        elif track.startswith("GPU"):
            begin = running.pop(track)
            times_ns[names[begin.track_event.name_iid]] += packet.timestamp - begin.timestamp

    assert times_ns[SWEEP] == SWEEPS_NS
    assert heads == [("Thread 0: CUDA", "launch")] * OPERATIONS


def test_paraver_has_a_thread_for_each_stream(exported):
    path = exported("paraver")
    header, *lines = path.read_text().splitlines()
    records = [[int(field) for field in line.split(":")] for line in lines if line[0].isdigit()]

    assert ":1:2(3:1,3:1)," in header
    assert "Rank 1 thread 1\nRank 1 GPU 1 stream 7\n" in path.with_suffix(".row").read_text()
    assert SWEEP in path.with_suffix(".pcf").read_text()
    assert [record[5] for record in records] == sorted(record[5] for record in records)
    assert (
        sum(record[6] - record[5] for record in records if (record[0], record[4], record[7]) == (1, 3, 1)) == SWEEPS_NS
    )
    assert [(record[4], record[10]) for record in records if record[0] == 3] == [(1, 3)] * OPERATIONS


def test_otf2_has_accelerator_streams(exported):
    printed = run_command("otf2-print", "-Werror", "-A", exported("otf2") / "traces.otf2")
    events = re.findall(rf'^(ENTER|LEAVE) +\d+ +(\d+) +Region: "{SWEEP}"', printed.stdout, re.M)

    assert printed.stderr == ""
    assert len(re.findall(r'"GPU \d stream 7".* Type: (ACCELERATOR_STREAM|GPU)', printed.stdout)) == 2
    assert sum(int(time_ns) * (1 if kind == "LEAVE" else -1) for kind, time_ns in events) == SWEEPS_NS


def test_a_time_filter_keeps_the_running_kernel(exported):
    all_work = pl.read_parquet(exported("parquet")).filter(group="GPU")
    assert (all_work.height, all_work["bytes"].sum()) == (OPERATIONS, 2 * (2 * 2**23 + 20 * 8192))
    middle_s = all_work.filter(rank=1, name=SWEEP)["start_s"][10] + 0.001

    selection = pl.read_parquet(exported("parquet", ranks=[range(1, 2)], from_s=middle_s)).filter(name=SWEEP)
    assert selection.select("rank", "thread", "device", "gpu_stream").unique().rows() == [(1, 0, 1, 7)]
    assert selection["time_s"].to_list() == pytest.approx([0.001] + [0.002] * 9, rel=0.002)
    assert selection["launched_s"].is_null().to_list() == [True] + [False] * 9


def test_a_long_trace_without_mpi_keeps_every_launch(record, exported):
    run_directory, _ = record("launches", 30_000, 1000, options=["--trace"])
    work = pl.read_parquet(exported("parquet", run_directory)).filter(group="GPU")

    assert work.select("name", "gpu_stream").unique().rows() == [("hold", 7)]
    assert (work.height, work["time_s"].sum()) == pytest.approx((30_000, 0.03), rel=0.005)
    assert work["launched_s"].count() > 0


@settings(deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 40), st.integers(1, 15)), min_size=1, max_size=40))
def test_overlapping_work_gets_layers_and_keeps_its_times(intervals):
    operations = np.zeros(len(intervals), GPU_OPERATION)
    queues, starts_us, lengths_us = np.array(intervals).T
    operations["track"], operations["name"] = queues, range(len(intervals))
    operations["start_ns"], operations["end_ns"] = 1000 * starts_us, 1000 * (starts_us + lengths_us)
    tracks = assign_tracks(operations, [GpuTrack(0, 0, 0), GpuTrack(0, 0, 1)], 0)

    for operation in operations:
        queue, start_us, length_us = intervals[operation["name"]]
        assert tracks[operation["track"]].queue == queue
        assert (operation["start_ns"] // 1000, operation["end_ns"] / 1000) == (start_us, start_us + length_us)
    for index in range(len(tracks)):
        track_operations = operations[operations["track"] == index]
        assert (track_operations["start_ns"][1:] > track_operations["end_ns"][:-1]).all()
    overlap_counts = Counter((queue, us) for queue, start, length in intervals for us in range(start, start + length))
    assert max(track.layer for track in tracks) + 1 == max(overlap_counts.values())
