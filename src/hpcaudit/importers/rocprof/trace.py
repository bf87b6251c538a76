"""Converts the events of rocprofv3 into the GPU operations, ordering records and host spans of a `Trace`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl

from hpcaudit.importers.builders.device_trace import build_gpu_trace
from hpcaudit.importers.rocprof.events import ProcessEvents
from hpcaudit.model.categories import SPAN_GROUPS
from hpcaudit.model.gpu_trace import COPY_NAME_SUFFIXES, GPU_ORDERING, OrderingKind
from hpcaudit.model.trace import CALL, NONE, OPERATION, SPAN, SpanLabel, ThreadStream, Trace
from hpcaudit.model.trace_scratch import Array

_ORDERING_KINDS = {
    "hipEventRecord": OrderingKind.EVENT_RECORD.value,
    "hipEventRecordWithFlags": OrderingKind.EVENT_RECORD.value,
    "hipStreamWaitEvent": OrderingKind.STREAM_WAIT.value,
    "hipStreamSynchronize": OrderingKind.STREAM_SYNC.value,
    "hipEventSynchronize": OrderingKind.EVENT_SYNC.value,
}


def build_standalone_trace(events: Sequence[ProcessEvents]) -> Trace:
    """Each host has its own clock, and nothing relates them, so all hosts are taken to start at time 0."""
    origins_ns: dict[str | None, int] = {}
    extents_ns = [process_events.process.extent_ns for process_events in events]
    hosts = [process_events.process.host for process_events in events]
    for host, (begin_ns, _) in zip(hosts, extents_ns, strict=True):
        origins_ns[host] = min(origins_ns.get(host, begin_ns), begin_ns)
    streams = [
        ThreadStream(rank, 0, host or "unknown", 0, begin_ns - origins_ns[host], end_ns - origins_ns[host])
        for rank, (host, (begin_ns, end_ns)) in enumerate(zip(hosts, extents_ns, strict=True))
    ]
    trace = Trace(len(events), streams, [], [], np.zeros(0, CALL), np.zeros(0, OPERATION))
    return add_gpu_events(trace, dict(enumerate(events)), dict(enumerate(begin_ns for begin_ns, _ in extents_ns)))


def add_gpu_events(trace: Trace, events: Mapping[int, ProcessEvents], start_times_ns: Mapping[int, int]) -> Trace:
    """Consumes `trace`. `start_times_ns` has, by rank, the start of its process on rocprofv3's clock."""
    streams: list[ThreadStream] = []
    new_indices = np.zeros(len(trace.streams), np.int32)
    labels = {label: index for index, label in enumerate(trace.labels)}
    work, spans, orderings = [], [], [np.zeros(0, GPU_ORDERING)]
    bounds = [*trace.main_streams.tolist(), len(trace.streams)]
    for first, stop in pairwise(bounds):
        main, main_index = trace.streams[first], len(streams)
        new_indices[first:stop] = main_index + np.arange(stop - first)
        streams += trace.streams[first:stop]
        if main.rank not in events:
            continue
        offset_ns = main.begin_ns - main.process_age_ns - start_times_ns[main.rank]
        rank_spans = _list_spans(events[main.rank]).with_columns(pl.col("start_ns", "end_ns") + offset_ns)
        # The probe does not store thread IDs, so each of rocprofv3's other threads becomes a further stream.
        stream_indices = {0: main_index}
        extents = rank_spans.filter(pl.col("thread") > 0).group_by("thread").agg(pl.min("start_ns"), pl.max("end_ns"))
        for thread, begin_ns, end_ns in extents.sort("thread").iter_rows():
            stream_indices[thread] = len(streams)
            age_ns = main.process_age_ns + begin_ns - main.begin_ns
            streams.append(
                replace(main, thread=streams[-1].thread + 1, begin_ns=begin_ns, end_ns=end_ns, process_age_ns=age_ns)
            )
        stream = pl.col("thread").replace_strict(stream_indices, default=NONE, return_dtype=pl.Int32)
        spans.append(_convert_spans(rank_spans.with_columns(stream=stream), labels))
        work.append(_list_work(events[main.rank], offset_ns).with_columns(rank=main.rank, from_stream=stream))
        orderings.append(_convert_orderings(events[main.rank], offset_ns, main_index))

    for table in (trace.calls, trace.samples, trace.spans) if len(streams) > len(trace.streams) else ():
        table["stream"] = new_indices[table["stream"]]
    all_spans = np.concatenate([trace.spans, *spans])
    gpu = replace(build_gpu_trace(pl.concat(work), streams), orderings=np.concatenate(orderings)) if work else trace.gpu
    all_spans = all_spans[np.lexsort((all_spans["start_ns"], all_spans["stream"]))]
    return replace(trace, streams=streams, spans=all_spans, labels=list(labels), gpu=gpu)


def _list_spans(events: ProcessEvents) -> pl.DataFrame:
    """thread, group, name, start_ns and end_ns of the HIP calls and ROCTx ranges."""
    columns = ("thread", "name", "start_ns", "end_ns")
    return pl.concat(
        [
            events.calls.filter(domain="HIP").select(*columns, group=pl.lit(SPAN_GROUPS["HIP"])),
            events.ranges.select(*columns, group=pl.lit("Region")),
        ]
    )


def _convert_spans(spans: pl.DataFrame, labels: dict[SpanLabel, int]) -> Array:
    names = spans.select("group", "name").unique(maintain_order=True)
    indices = [labels.setdefault(SpanLabel(*row), len(labels)) for row in names.iter_rows()]
    spans = spans.join(names.with_columns(label=pl.Series(indices, dtype=pl.Int32), site=0), on=["group", "name"])
    return spans.select(SPAN.names or ()).to_numpy(structured=True).astype(SPAN)


def _list_work(events: ProcessEvents, offset_ns: int) -> pl.DataFrame:
    copy_name = "Memcpy" + pl.col("direction").replace_strict(COPY_NAME_SUFFIXES, default="", return_dtype=pl.String)
    return events.work.select(
        *("kind", "device", "thread", "bytes"),
        pl.col("stream").fill_null(0),
        pl.col("name").fill_null(copy_name),
        pl.col("launch_ns", "start_ns", "end_ns") + offset_ns,
    )


def _convert_orderings(events: ProcessEvents, offset_ns: int, main_stream: int) -> Array:
    """HIP calls name a stream by its handle, and GPU operations by an ID. The launches relate the two."""
    calls = events.calls.filter(domain="HIP")
    queues = (
        calls.drop_nulls("stream_handle")
        .join(events.work.select("correlation", queue="stream"), on="correlation")
        .select("stream_handle", "queue", "start_ns")
        .sort("start_ns")
    )
    kind = pl.col("name").str.strip_suffix("_spt").replace_strict(_ORDERING_KINDS, default=None, return_dtype=pl.Int32)
    # A stream that never ran an operation can still pass on a wait, so it gets a negative ID of its own.
    unused_queue = -1 - pl.col("stream_handle").rank("dense").cast(pl.Int64)
    orderings = (
        calls.with_columns(kind=kind)
        .filter(pl.col("kind").is_not_null(), pl.any_horizontal(pl.col("^.*_handle$").is_not_null()))
        .join_asof(queues, on="start_ns", by="stream_handle", strategy="nearest", check_sortedness=False)
        .select(
            time_ns=pl.col("start_ns") + offset_ns,
            queue=pl.coalesce("queue", unused_queue, NONE),
            event=pl.col("event_handle").rank("dense").fill_null(0),
            stream=main_stream,
            kind="kind",
        )
    )
    return orderings.to_numpy(structured=True).astype(GPU_ORDERING)
