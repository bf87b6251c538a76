"""The analysis window: the time interval that the traces of all ranks cover."""

from dataclasses import dataclass

import numpy as np

from hpcaudit.model.trace import Trace
from hpcaudit.model.trace_scratch import Array

# One stream's share of the window: its calls `first:stop`, preceded by a burst that starts at `begin_ns` and followed
# by one that ends at `end_ns`.
STREAM_RANGE = np.dtype([("first", "i8"), ("stop", "i8"), ("begin_ns", "i8"), ("end_ns", "i8")])

_INIT_CALLS = ("MPI_Init", "MPI_Init_thread")
# MPI_Init and MPI_Finalize are searched among this many calls at each end of a stream.
_MAX_SEARCHED_CALLS = 64


@dataclass(frozen=True)
class AnalysisWindow:
    ranges: Array
    begin_ns: int
    end_ns: int
    is_truncated: bool


def get_full_ranges(trace: Trace) -> Array:
    ranges = np.zeros(len(trace.streams), STREAM_RANGE)
    ranges["first"], ranges["stop"] = trace.call_offsets[:-1], trace.call_offsets[1:]
    ranges["begin_ns"] = [stream.begin_ns for stream in trace.streams]
    ranges["end_ns"] = [stream.end_ns for stream in trace.streams]
    return ranges


def find_analysis_window(trace: Trace, whole_run: bool = False, region: str | None = None) -> AnalysisWindow:
    """From MPI_Init to MPI_Finalize unless `whole_run`; with `region`, from its first start to its last end."""
    ranges = get_full_ranges(trace)
    begin_limits_ns, end_limits_ns = [], []
    for index in trace.scratch.iterate_steps("", trace.main_streams.tolist()):
        stream, stream_range = trace.streams[index], ranges[index]
        calls = trace.calls[stream_range["first"] : stream_range["stop"]]
        init_calls = [call for call in calls[:_MAX_SEARCHED_CALLS] if trace.sites[call["site"]].call in _INIT_CALLS]
        finalize_calls = [
            call for call in calls[-_MAX_SEARCHED_CALLS:] if trace.sites[call["site"]].call == "MPI_Finalize"
        ]
        if init_calls and not whole_run:
            stream_range["begin_ns"] = init_calls[0]["end_ns"]
        elif stream.is_start_missing:
            begin_limits_ns.append(stream.begin_ns)
        if finalize_calls and not whole_run:
            stream_range["end_ns"] = finalize_calls[0]["start_ns"]
        elif stream.is_end_missing:
            end_limits_ns.append(stream.end_ns)
    if trace.from_s:
        begin_limits_ns.append(trace.origin_ns + round(trace.from_s * 1e9))
    if region := region or trace.region:
        labels = [index for index, label in enumerate(trace.labels) if label.group == "Region" and label.name == region]
        spans = trace.spans[np.isin(trace.spans["label"], labels)]
        begin_limits_ns.append(spans["start_ns"].min(initial=ranges["end_ns"].max()))
        end_limits_ns.append(spans["end_ns"].max(initial=ranges["begin_ns"].min()))

    main_ranges = ranges[trace.main_streams]
    begin_ns = int(max([main_ranges["begin_ns"].min(), *begin_limits_ns]))
    end_ns = int(max(begin_ns, min([main_ranges["end_ns"].max(), *end_limits_ns])))
    for index in trace.scratch.iterate_steps("", range(len(ranges))):
        _clip_range(ranges[index], trace.calls, begin_ns, end_ns)
    return AnalysisWindow(ranges, begin_ns, end_ns, bool(begin_limits_ns or end_limits_ns))


def _clip_range(stream_range: Array, all_calls: Array, begin_ns: int, end_ns: int) -> None:
    """Excludes calls that cross either end of the window, with their time, which must not count as computation."""
    calls = all_calls[stream_range["first"] : stream_range["stop"]]
    begin = min(max(int(stream_range["begin_ns"]), begin_ns), end_ns)
    end = max(min(int(stream_range["end_ns"]), end_ns), begin)
    first = int(np.searchsorted(calls["start_ns"], begin))
    stop = max(first, int(np.searchsorted(calls["end_ns"], end, side="right")))
    if first > 0:
        begin = min(end, max(begin, calls["end_ns"][first - 1]))
    if stop < len(calls):
        end = max(begin, min(end, calls["start_ns"][stop]))
    stream_range["stop"] = stream_range["first"] + stop
    stream_range["first"] += first
    stream_range["begin_ns"], stream_range["end_ns"] = begin, end
