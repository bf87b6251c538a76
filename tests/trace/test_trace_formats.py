"""Exports of simulated traces, read back with third-party readers."""

import json
import re
import sys
from collections import Counter

import numpy as np
import polars as pl
import pytest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace as PerfettoTrace
from support.cli import run_command
from support.traces import (
    MS,
    SimulatedOperation,
    make_allreduce,
    make_call,
    make_receive,
    make_send,
    make_work,
    simulate_program,
)

from hpcaudit.analysis.trace.analyse import TraceAnalysis
from hpcaudit.errors import HpcauditError
from hpcaudit.exporters import chrome, otf2, paraver, perfetto, tables, trace_tables
from hpcaudit.model.trace import BURST_COUNTS, SPAN, OperationKind, SpanLabel

SPECIAL_NAME = '=so"lve\n{}é'


def build_timeline(**selection):
    """Ten steps of 10 ms; rank 1 waits 4 ms of each in MPI_Wait. Two regions overlap without nesting."""
    program = [[], [], []]
    for _ in range(10):
        request = SimulatedOperation(OperationKind.RECEIVE, 0, 5)
        program[0] += [
            make_work("a", 6 * MS),
            make_send(1, tag=5, size=300),
            make_work("b", 4 * MS),
            make_receive(2),
            make_allreduce(),
        ]
        program[1] += [
            make_call("MPI_Irecv", [request], []),
            make_work("a", 2 * MS),
            make_call("MPI_Wait", [], [request]),
            make_allreduce(),
        ]
        program[2] += [make_send(0), make_allreduce()]
    trace = simulate_program(program, rows_per_chunk=16)
    trace.labels = [SpanLabel("Region", SPECIAL_NAME), SpanLabel("Region", "other")]
    trace.spans = np.array([(5 * MS, 65 * MS, 1, 0, 0), (40 * MS, 90 * MS, 1, 1, 0)], SPAN)
    trace.burst_counts = np.array([(0, 3000, 1000), (3, 500, 1000)], BURST_COUNTS)
    return TraceAnalysis(trace).build_timeline(**selection)


def read_chrome(timeline, directory):
    chrome.write_timeline(timeline, directory / "t.json")
    events = json.loads((directory / "t.json").read_text())["traceEvents"]
    times = Counter()
    for event in events:
        times[event["name"]] += event.get("dur", 0) * 1000
    starts, ends = ({event["id"] for event in events if event["ph"] == phase} for phase in "sf")
    assert starts == ends
    return times, len(starts)


def read_perfetto(timeline, directory):
    perfetto.write_timeline(timeline, directory / "t.pftrace")
    packets = PerfettoTrace.FromString((directory / "t.pftrace").read_bytes()).packet
    names = {name.iid: name.name for name in packets[0].interned_data.event_names}
    stacks = {packet.track_descriptor.uuid: [] for packet in packets if packet.HasField("track_descriptor")}
    times, starts, ends = Counter(), set(), set()
    for packet in sorted(packets, key=lambda packet: packet.timestamp):
        event = packet.track_event
        if event.type == event.TYPE_SLICE_BEGIN:
            stacks[event.track_uuid].append((names[event.name_iid], packet.timestamp))
        elif event.type == event.TYPE_SLICE_END:
            name, start = stacks[event.track_uuid].pop()
            times[name] += packet.timestamp - start
        starts.update(event.flow_ids)
        ends.update(event.terminating_flow_ids)
    assert starts == ends
    return times, len(starts)


def read_paraver(timeline, directory):
    paraver.write_timeline(timeline, directory / "t.prv")
    lines = (directory / "t.prv").read_text().splitlines()
    records = [[int(field) for field in line.split(":")] for line in lines if line[0].isdigit()]
    assert [record[5] for record in records] == sorted(record[5] for record in records)
    assert "5    MPI_Wait\n" in (directory / "t.pcf").read_text()
    # The states of a thread leave no gaps.
    for task in {record[3] for record in records}:
        states = [record[5:7] for record in records if record[0] == 1 and record[3] == task]
        assert sum(end - start for start, end in states) == max(map(max, states)) - states[0][0]
    regions = [record[5] for record in records if record[0] == 2 and record[6] == 60000019]
    waited = sum(record[6] - record[5] for record in records if record[0] == 1 and record[7] == 8)
    return {"MPI_Wait": waited, SPECIAL_NAME: regions[2] - regions[0]}, sum(record[0] == 3 for record in records)


def read_otf2(timeline, directory):
    otf2.write_timeline(timeline, directory / "archive")
    printed = run_command("otf2-print", "-Werror", directory / "archive/traces.otf2")
    assert printed.stderr == ""
    times = Counter()
    for kind, time_ns, name in re.findall(
        r'^(ENTER|LEAVE) +\d+ +(\d+) +Region: "(.*?)" <', printed.stdout, re.M | re.S
    ):
        times[name] += int(time_ns) * (1 if kind == "LEAVE" else -1)
    assert re.search(r"MPI_IRECV .*Sender: 0 .*Tag: 5, Length: 300", printed.stdout)
    assert "Operation: ALLREDUCE" in printed.stdout
    return times, len(re.findall(r"^MPI_I?RECV ", printed.stdout, re.M))


def read_parquet(timeline, directory):
    tables.write_parquet(trace_tables.iter_event_batches(timeline), directory / "events")
    tables.write_parquet(trace_tables.iter_message_batches(timeline), directory / "messages")
    times = pl.read_parquet(directory / "events").group_by("name").agg(pl.sum("time_s") * 1e9)
    return dict(times.iter_rows()), len(pl.read_parquet(directory / "messages"))


@pytest.mark.parametrize("read", [read_chrome, read_perfetto, read_paraver, read_otf2, read_parquet])
@pytest.mark.parametrize(
    ("selection", "waited_ms", "region_ms", "messages"),
    [({}, 40, 60, 20), ({"ranks": {0, 1}, "from_s": 0.013, "to_s": 0.074}, 3 + 5 * 4 + 2, 52, 6)],
)
def test_every_format_has_the_same_times_and_messages(read, selection, waited_ms, region_ms, messages, tmp_path):
    times, message_count = read(build_timeline(**selection), tmp_path)
    assert (times["MPI_Wait"], times[SPECIAL_NAME]) == pytest.approx((waited_ms * MS, region_ms * MS))
    assert message_count == messages


def test_counters(tmp_path):
    chrome.write_timeline(build_timeline(ranks={0}), tmp_path / "t.json")
    counters = [event for event in json.loads((tmp_path / "t.json").read_text())["traceEvents"] if event["ph"] == "C"]
    assert [(event["ts"], event["args"]["value"]) for event in counters if "cycle" in event["name"]] == [
        (0, 3),
        (10_000, 0.5),
    ]
    assert max(event["args"]["value"] for event in counters) == 10 * (300 + 8)


def test_csv_keeps_names_from_running_as_formulas(tmp_path):
    tables.write_csv(trace_tables.iter_event_batches(build_timeline()), tmp_path / "t.csv")
    events = pl.read_csv(tmp_path / "t.csv")
    assert events.filter(group="Region")["name"].to_list() == [f"'{SPECIAL_NAME}", "other"]
    assert events["start_s"].is_sorted()


@pytest.mark.parametrize(("selection", "message"), [({"ranks": {7}}, "0 to 2"), ({"from_s": 5}, "covers 0 to 0.1 s")])
def test_an_empty_selection_is_refused(selection, message):
    with pytest.raises(HpcauditError, match=message):
        build_timeline(**selection)


def test_otf2_without_its_package(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "otf2", None)
    with pytest.raises(HpcauditError, match="pip install otf2"):
        otf2.write_timeline(build_timeline(), tmp_path / "archive")
