"""Bins a trace's GPU streams for the timeline, at a size that is independent of the run's length."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from hpcaudit.analysis.time_bins import compute_coverage_ns

if TYPE_CHECKING:
    from hpcaudit.model.gpu_trace import GpuTrack
    from hpcaudit.model.trace import Trace

STREAM_ACTIVITIES = ("Kernel", "Copy or memset")
MAX_STREAM_ROWS = 24
_MAX_LAUNCH_ARROWS = 3000


@dataclass(frozen=True)
class StreamRow:
    track: GpuTrack
    busy_fractions: NDArray[np.float64]
    """Indexed by time bin and by activity, in the order of STREAM_ACTIVITIES."""
    launches_s: NDArray[np.float64]
    """(launch time, start time on the device) for a sample of the operations, evenly spread over the run."""


def build_stream_rows(trace: Trace, edges_ns: NDArray[np.int64]) -> list[StreamRow]:
    """The busiest streams, in order of rank."""
    operations, tracks = trace.gpu.operations, trace.gpu.tracks
    if not tracks:
        return []
    offsets = trace.find_stream_offsets(operations)
    operations_by_rank = {
        trace.streams[main].rank: operations[offsets[main] : offsets[main + 1]] for main in trace.main_streams
    }
    busy_ns = np.zeros(len(tracks))
    for rank_operations in trace.scratch.iterate_steps("", list(operations_by_rank.values())):
        lengths_ns = rank_operations["end_ns"].clip(*edges_ns[[0, -1]]) - rank_operations["start_ns"].clip(
            *edges_ns[[0, -1]]
        )
        busy_ns += np.bincount(rank_operations["track"], lengths_ns, len(tracks))
    busiest_tracks = sorted(
        track_index for track_index in np.argsort(-busy_ns, kind="stable")[:MAX_STREAM_ROWS] if busy_ns[track_index]
    )
    rows = []
    for track_index in trace.scratch.iterate_steps("", busiest_tracks):
        rank_operations = operations_by_rank[tracks[track_index].rank]
        work = rank_operations[rank_operations["track"] == track_index]
        work = work[np.argsort(work["start_ns"])]
        kinds = (work[work["is_kernel"]], work[~work["is_kernel"]])
        busy_ns_by_bin = np.diff([compute_coverage_ns(kind["start_ns"], kind["end_ns"], edges_ns) for kind in kinds])
        launched = work[
            (work["from_stream"] >= 0) & (work["time_ns"] >= edges_ns[0]) & (work["start_ns"] < edges_ns[-1])
        ]
        sample_times_ns = np.linspace(
            edges_ns[0], edges_ns[-1], _MAX_LAUNCH_ARROWS // len(busiest_tracks), endpoint=False, dtype=np.int64
        )
        sample_indices = np.unique(np.searchsorted(launched["start_ns"], sample_times_ns))
        launched = launched[sample_indices[sample_indices < len(launched)]]
        launches_s = (np.column_stack([launched["time_ns"], launched["start_ns"]]) - trace.origin_ns) / 1e9
        rows.append(StreamRow(tracks[track_index], (busy_ns_by_bin / np.diff(edges_ns).clip(1)).T, launches_s))
    return rows
