"""The time that GPUs run nothing, attributed to the host code that delayed their next operation."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from hpcaudit.analysis.trace.dependencies import DependencyGraph
from hpcaudit.analysis.trace.gpu.chains import CHAIN_QUERY, explain_intervals
from hpcaudit.analysis.trace.gpu.combined import CombinedTrace
from hpcaudit.analysis.trace.sample_index import SampleIndex
from hpcaudit.model.trace import NONE, Trace
from hpcaudit.model.trace_scratch import Array


@dataclass(frozen=True)
class GpuIdleCause:
    caused_by: str  # A function, or a timed call that `function` made.
    function: str | None
    file: str | None
    line: int | None
    time_s: float  # Mean over the devices.
    basis: str  # As in `WaitState`.


def find_idle_causes(
    host_trace: Trace, combined: CombinedTrace, graph: DependencyGraph, sample_index: SampleIndex
) -> list[GpuIdleCause]:
    trace, operations = combined.trace, host_trace.gpu.operations
    offsets, track_devices = (
        host_trace.find_stream_offsets(operations),
        [track.device for track in host_trace.gpu.tracks],
    )
    queries = []
    for index in trace.scratch.iterate_steps("Finding idle GPUs", range(len(trace.main_streams))):
        # Unlike the combined trace, these include the operations that MPI launched, which also keep a device busy.
        work = operations[slice(*offsets[host_trace.main_streams[index] :][:2])]
        devices = np.take(track_devices, work["track"])
        queries += [
            _build_queries(combined, int(trace.main_streams[index]), work[devices == device])
            for device in np.unique(devices)
        ]
    rows = (
        explain_intervals(trace, graph, combined.window.ranges, sample_index, np.concatenate(queries))
        .group_by("name", "function", "file", "line", "basis")
        .agg(pl.sum("time_s") / len(queries))
        .sort(-pl.col("time_s"), "name", "function", "file", "line", "basis")
    )
    return [
        GpuIdleCause(*row) for row in rows.select("name", "function", "file", "line", "time_s", "basis").iter_rows()
    ]


def _build_queries(combined: CombinedTrace, main_stream: int, work: Array) -> Array:
    """A query for each interval of the rank's window in which none of one device's `work` runs."""
    trace, ranges = combined.trace, combined.window.ranges
    begin_ns, end_ns = ranges[main_stream]["begin_ns"], ranges[main_stream]["end_ns"]
    work = work[np.argsort(work["start_ns"], kind="stable")]
    queries = np.zeros(len(work) + 1, CHAIN_QUERY)
    queries["from_ns"] = np.maximum.accumulate(np.r_[begin_ns, work["end_ns"]])
    queries["to_ns"] = np.minimum(np.r_[work["start_ns"], end_ns], end_ns)
    queries = queries[queries["to_ns"] > queries["from_ns"]]
    # The walk starts at the operation that ends the interval or, if the graph has none, on the main thread.
    is_track = (trace.stream_ranks == trace.stream_ranks[main_stream]) & (combined.stream_devices != NONE)
    for stream in (main_stream, *np.flatnonzero(is_track)):
        first, stop = ranges[stream]["first"], ranges[stream]["stop"]
        if stream == main_stream:
            queries["stream"] = stream
            queries["call"] = first + np.searchsorted(trace.calls["start_ns"][first:stop], queries["to_ns"])
            continue
        starts_ns = trace.calls["start_ns"][first + 1 : stop : 2]
        indices = np.searchsorted(starts_ns, queries["to_ns"]).clip(max=len(starts_ns) - 1)
        is_match = starts_ns[indices] == queries["to_ns"]
        queries["stream"][is_match], queries["call"][is_match] = stream, first + 1 + 2 * indices[is_match]
    return queries
