"""Per-rank data for plots. Adjacent ranks are merged into bins, so that its size is bounded for any rank count."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hpcaudit.analysis.gpu.streams import StreamRow, build_stream_rows
from hpcaudit.analysis.profile.functions import sum_time_by_worker
from hpcaudit.analysis.run_analysis import RunAnalysis
from hpcaudit.analysis.time_bins import compute_coverage_ns
from hpcaudit.model.categories import ACTIVITIES, ACTIVITY_SPAN_GROUPS
from hpcaudit.model.run import Run

if TYPE_CHECKING:
    from hpcaudit.model.trace import Trace

FloatArray = NDArray[np.float64]

MAX_RANK_BINS = 64
_TRACE_BINS = 3000
_SUMMARY_BINS = 300
_MAX_FUNCTIONS = 14
_MIN_FUNCTION_FRACTION = 0.005


class RankBins:
    def __init__(self, ranks: list[int]) -> None:
        bins = np.array_split(sorted(set(ranks)), min(len(set(ranks)), MAX_RANK_BINS))
        self.labels = [f"{members[0]}-{members[-1]}" if len(members) > 1 else str(members[0]) for members in bins]
        self.sizes = np.array([len(members) for members in bins])
        self._first_ranks = np.array([members[0] for members in bins])

    def find_indices(self, ranks: pl.Series | list[int]) -> NDArray[np.intp]:
        return (np.searchsorted(self._first_ranks, np.asarray(ranks), side="right") - 1).clip(0)


@dataclass(frozen=True)
class Grid:
    rows: list[str]
    columns: list[str]
    values: FloatArray


@dataclass(frozen=True)
class ActivityTimeline:
    rank_bin_labels: list[str]
    begin_s: float
    end_s: float
    fractions: FloatArray
    """Indexed by rank bin, time bin and activity: `ACTIVITIES`, then computation. 0 outside a rank's lifetime."""
    mean_fractions: FloatArray
    """Their mean over all ranks."""
    critical_bins: list[int] | None
    """The rank bin that the critical path is in, at even intervals. Only a trace has it."""
    streams: list[tuple[int, StreamRow]] = field(default_factory=list)
    """The busiest GPU streams of a trace, each with the bin of its rank."""
    stream_count: int = 0


def build_function_grid(analysis: RunAnalysis) -> Grid | None:
    """The main thread's seconds in the hottest functions, averaged over each rank bin."""
    times = sum_time_by_worker(analysis.selection)
    if times["rank"].n_unique() < 2:
        return None
    totals = times.group_by("name").agg(pl.sum("self_s")).sort("self_s", "name", descending=True)
    names = totals.filter(pl.col("self_s") > _MIN_FUNCTION_FRACTION * pl.sum("self_s"))["name"].head(_MAX_FUNCTIONS)
    rank_bins = RankBins(times["rank"].unique().to_list())
    times = times.join(names.to_frame().with_row_index("row"), on="name")
    values = np.zeros((len(names), len(rank_bins.labels)))
    np.add.at(values, (times["row"].to_numpy(), rank_bins.find_indices(times["rank"])), times["self_s"].to_numpy())
    return Grid(names.to_list(), rank_bins.labels, values / rank_bins.sizes) if len(names) else None


def build_traffic_grid(analysis: RunAnalysis) -> Grid | None:
    """Bytes sent from each rank bin to each rank bin."""
    pairs = analysis.rank_pairs
    if pairs is None or not pairs["sent_bytes"].sum():
        return None
    rank_bins = RankBins([*analysis.selection.ranks["rank"], *pairs["sender"].unique(), *pairs["receiver"].unique()])
    values = np.zeros((len(rank_bins.labels),) * 2)
    np.add.at(
        values,
        (rank_bins.find_indices(pairs["sender"]), rank_bins.find_indices(pairs["receiver"])),
        pairs["sent_bytes"].fill_null(0).to_numpy(),
    )
    return Grid(rank_bins.labels, rank_bins.labels, values)


def build_timeline(analysis: RunAnalysis) -> ActivityTimeline | None:
    result = analysis.trace
    if result and result.aligned_trace and result.end_s > result.begin_s:
        return _build_from_trace(result.aligned_trace, result.begin_s, result.end_s, result.critical_path.timeline)
    return _build_from_summary(analysis.selection.run)


def _build_from_summary(run: Run) -> ActivityTimeline | None:
    ranks = run.get_table("ranks").select(
        "rank", start_offset_s=(pl.col("start_unix_s") - pl.min("start_unix_s")).fill_null(0)
    )
    points = run.get_table("activity").join(ranks, on="rank").sort("rank", "time_s").collect()
    if points.is_empty():
        return None
    end_s = points.select((pl.col("time_s") + pl.col("start_offset_s")).max()).item()
    edges_s = np.linspace(0, end_s, _SUMMARY_BINS + 1)
    rank_bins = RankBins(points["rank"].unique().to_list())
    activity_s = np.zeros((len(rank_bins.labels), _SUMMARY_BINS, len(ACTIVITIES) + 1))
    for (rank,), rank_points in points.group_by("rank"):
        columns = rank_points.select("mpi_s", "openmp_s", "io_s", "cuda_s", "time_s")
        totals_s = np.pad(columns.fill_null(0).to_numpy(), ((1, 0), (0, 0)))
        times_s = totals_s[:, -1] + rank_points["start_offset_s"][0]
        in_bins_s = [np.diff(np.interp(edges_s, times_s, total_s)) for total_s in totals_s.T]
        activity_s[rank_bins.find_indices([rank])[0]] += np.transpose(in_bins_s)
    return _normalise_timeline(rank_bins, edges_s, activity_s, None)


def _build_from_trace(trace: Trace, begin_s: float, end_s: float, critical_ranks: list[int]) -> ActivityTimeline:
    edges_s = np.linspace(begin_s, end_s, _TRACE_BINS + 1)
    edges_ns = (edges_s * 1e9).astype(np.int64) + trace.origin_ns
    rank_bins = RankBins(trace.stream_ranks.tolist())
    activity_s = np.zeros((len(rank_bins.labels), _TRACE_BINS, len(ACTIVITIES) + 1))
    label_groups, span_offsets = (
        np.array([label.group for label in trace.labels]),
        trace.find_stream_offsets(trace.spans),
    )
    for index in trace.main_streams:
        stream, spans = trace.streams[index], trace.spans[span_offsets[index] : span_offsets[index + 1]]
        activity_intervals = [trace.calls[trace.call_offsets[index] : trace.call_offsets[index + 1]]]
        activity_intervals += [
            spans[(label_groups == group)[spans["label"]]] if len(spans) else spans for group in ACTIVITY_SPAN_GROUPS
        ]
        totals_ns = [
            compute_coverage_ns(intervals["start_ns"], intervals["end_ns"], edges_ns)
            for intervals in activity_intervals
        ]
        totals_ns.append(edges_ns.clip(stream.begin_ns, stream.end_ns))
        activity_s[rank_bins.find_indices([stream.rank])[0]] += np.diff(totals_ns).T / 1e9
    host_timeline = _normalise_timeline(rank_bins, edges_s, activity_s, rank_bins.find_indices(critical_ranks).tolist())
    streams = [(int(rank_bins.find_indices([row.track.rank])[0]), row) for row in build_stream_rows(trace, edges_ns)]
    return replace(host_timeline, streams=streams, stream_count=len(trace.gpu.tracks))


def _normalise_timeline(
    rank_bins: RankBins, edges_s: FloatArray, activity_s: FloatArray, critical_bins: list[int] | None
) -> ActivityTimeline:
    """The last entry of `activity_s` is the ranks' lifetime in that time bin."""
    fractions = (activity_s / rank_bins.sizes[:, None, None] / (edges_s[1] - edges_s[0])).clip(0, 1)
    fractions[..., -1] = (fractions[..., -1] - fractions[..., :-1].sum(axis=-1)).clip(0)
    mean_fractions = np.average(fractions, axis=0, weights=rank_bins.sizes)
    return ActivityTimeline(
        rank_bins.labels, float(edges_s[0]), float(edges_s[-1]), fractions, mean_fractions, critical_bins
    )
