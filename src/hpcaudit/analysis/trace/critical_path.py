"""The critical path: the chain of non-waiting intervals, across ranks, that determines the run time."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from hpcaudit.analysis.trace.dependencies import MAX_STALLED_JUMPS, DependencyGraph, get_wait_ns, is_in_window
from hpcaudit.analysis.trace.sample_index import SampleIndex, find_first_sample
from hpcaudit.analysis.trace.window import AnalysisWindow
from hpcaudit.model.jit import compile_kernel
from hpcaudit.model.tables import NOT_SAMPLED
from hpcaudit.model.trace import NONE, Trace
from hpcaudit.model.trace_scratch import Array

_TIMELINE_POINTS = 500


@dataclass(frozen=True)
class CriticalPathEntry:
    name: str
    time_s: float
    share: float
    is_on_gpu: bool


@dataclass(frozen=True)
class CriticalPath:
    length_s: float
    functions: list[CriticalPathEntry]  # Calls are timed; computation is split among functions by samples.
    rank_s: dict[int, float]
    timeline: list[int]  # The rank on the path at evenly spaced times in the analysis window.


def find_critical_path(
    trace: Trace,
    graph: DependencyGraph,
    window: AnalysisWindow,
    sample_index: SampleIndex,
    device_sites: Collection[int],
) -> CriticalPath:
    """`device_sites` are the sites whose calls run on a GPU."""
    ranges = window.ranges
    stream = int(trace.main_streams[np.argmax(ranges["end_ns"][trace.main_streams])])
    # By site: the time in its calls, and in the bursts before them. The last row is for a stream's final burst.
    site_ns = np.zeros((len(trace.sites) + 1, 2), np.int64)
    sample_weights = np.zeros((len(site_ns), len(sample_index.names)), np.float32)
    stream_ns = np.zeros(len(ranges), np.int64)
    timeline = np.full(_TIMELINE_POINTS, stream)
    scale = _TIMELINE_POINTS / max(window.end_ns - window.begin_ns, 1)
    call = int(ranges["stop"][stream])
    tables = (trace.calls, graph.nodes, ranges, *sample_index.tables)
    # Each step covers one time chunk, which bounds the pages touched although the path may visit every stream.
    for until_ns in trace.scratch.iterate_steps(
        "Following the critical path", trace.compute_chunk_boundaries()[-2::-1].tolist()
    ):
        stream, call = _walk_backwards(
            stream, call, until_ns, *tables, site_ns, sample_weights, stream_ns, timeline, window.begin_ns, scale
        )

    named_ns: Counter[tuple[str, bool]] = Counter()
    for site_index in np.flatnonzero(site_ns.any(axis=1)):
        site = trace.sites[site_index] if site_index < len(trace.sites) else None
        call_ns, burst_ns = site_ns[site_index].tolist()
        if site:
            named_ns[site.call, site_index in device_sites] += call_ns
        for function in np.flatnonzero(sample_weights[site_index]):
            named_ns[sample_index.names[function], False] += (
                burst_ns * float(sample_weights[site_index, function]) / float(sample_weights[site_index].sum())
            )
        if not sample_weights[site_index].any():
            named_ns[NOT_SAMPLED, False] += burst_ns
    rank_ns = np.bincount(trace.stream_ranks, stream_ns)
    length_ns = int(stream_ns.sum())
    return CriticalPath(
        length_ns / 1e9,
        [
            CriticalPathEntry(name, time_ns / 1e9, time_ns / length_ns, is_on_gpu)
            for (name, is_on_gpu), time_ns in named_ns.most_common()
            if time_ns > 0
        ],
        {int(rank): float(rank_ns[rank]) / 1e9 for rank in np.argsort(-rank_ns, kind="stable") if rank_ns[rank] > 0},
        trace.stream_ranks[timeline].tolist(),
    )


@compile_kernel
def _walk_backwards(
    stream: int,
    call: int,
    until_ns: int,
    calls: Array,
    nodes: Array,
    ranges: Array,
    samples: Array,
    sample_offsets: Array,
    stack_functions: Array,
    site_ns: Array,
    sample_weights: Array,
    stream_ns: Array,
    timeline: Array,
    begin_ns: int,
    scale: float,
) -> tuple[int, int]:
    """Walks back from the start of `call` to `until_ns`, switching to the awaited stream at the end of each wait."""
    earliest_ns, stalled_jumps = 2**62, 0
    while call != NONE:
        stream_range = ranges[stream]
        is_last = call == stream_range["stop"]
        to_ns = stream_range["end_ns"] if is_last else calls[call]["start_ns"]
        if to_ns < until_ns:
            break
        site = len(site_ns) - 1 if is_last else calls[call]["site"]
        from_ns = stream_range["begin_ns"] if call == stream_range["first"] else calls[call - 1]["end_ns"]
        site_ns[site, 1] += to_ns - from_ns
        for row in range(find_first_sample(stream, from_ns, samples, sample_offsets), sample_offsets[stream + 1]):
            if samples[row]["time_ns"] >= to_ns:
                break
            sample_weights[site, stack_functions[samples[row]["stack"]]] += samples[row]["weight"]

        visited_stream = stream
        call = NONE if call == stream_range["first"] else call - 1
        if call != NONE:
            waited_ns, cause = get_wait_ns(call, calls, nodes), nodes[call]["cause"]
            from_ns = calls[call]["start_ns"]
            stalled_jumps = stalled_jumps + 1 if from_ns + waited_ns >= earliest_ns else 0
            earliest_ns = min(earliest_ns, from_ns + waited_ns)
            follows_cause = waited_ns > 0 and stalled_jumps <= MAX_STALLED_JUMPS and is_in_window(cause, calls, ranges)
            from_ns += waited_ns if follows_cause else 0
            site_ns[calls[call]["site"], 0] += calls[call]["end_ns"] - from_ns
            if follows_cause:
                stream, call = calls[cause]["stream"], cause
        stream_ns[visited_stream] += to_ns - from_ns
        for point in range(int((from_ns - begin_ns) * scale + 0.5), int((to_ns - begin_ns) * scale + 0.5)):
            timeline[min(point, len(timeline) - 1)] = visited_stream
    return stream, call
