"""Root-cause analysis of wait states.

A wait is attributed to what the late rank did, and the waiting rank did not, since the two last synchronised. If the
late rank mostly waited itself, the wait is propagated to the cause of that earlier wait. Otherwise the two ranks' times
in each MPI function and in computation are compared, and samples attribute excess computation to functions.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from hpcaudit.analysis.trace.chunks import ChunkIndex
from hpcaudit.analysis.trace.dependencies import ALL_MEMBERS, DependencyGraph, get_wait_ns, is_in_window
from hpcaudit.analysis.trace.sample_index import SampleIndex, find_first_sample
from hpcaudit.model.jit import compile_inline, compile_kernel
from hpcaudit.model.trace import NONE, Trace
from hpcaudit.model.trace_scratch import Array

# Limit of the backward search for the last synchronisation of two ranks.
_MAX_LOOKBACK_CALLS = 100
# The same limit where kernel launches are calls too.
_MAX_GPU_LOOKBACK_CALLS = 2000
# A cause below this fraction of the top cause is treated as noise.
_MIN_CAUSE_FRACTION = 0.05
_COMPUTATION = 0


class CauseAnalysis:
    """Accumulates by the site of the late call, which pools the ranks: one rank alone may have few samples."""

    def __init__(
        self, trace: Trace, chunks: ChunkIndex, graph: DependencyGraph, ranges: Array, sample_index: SampleIndex
    ) -> None:
        self._sites, self._function_names = trace.sites, sample_index.names
        self._activities = ["", *sorted({site.call for site in trace.sites})]
        activity_indices = {name: index for index, name in enumerate(self._activities)}
        activities = np.array([activity_indices[site.call] for site in trace.sites], np.int32)
        lookback = _MAX_GPU_LOOKBACK_CALLS if trace.first_gpu_site < len(trace.sites) else _MAX_LOOKBACK_CALLS
        self.origins = trace.scratch.allocate_zeros(len(trace.calls), np.int32)
        """For each call that waited: 1 + the row of the earlier wait that explains it, or 1 + its own row."""
        self._extra_ns = np.zeros((len(trace.sites), len(self._activities)), np.int64)
        # Sample weights of the late and of the waiting ranks; `_surplus` is their difference by late stream.
        self._sample_weights = np.zeros((len(trace.sites), len(sample_index.names), 2))
        self._surplus = np.zeros((len(trace.streams), len(sample_index.names)))
        tables = (
            trace.calls,
            graph.edges,
            graph.nodes,
            ranges,
            activities,
            *sample_index.tables,
            lookback,
            trace.first_gpu_site,
        )
        for rows in chunks.iterate_call_rows("Finding the causes of waits"):
            _explain_waits(rows, *tables, self.origins, self._extra_ns, self._sample_weights, self._surplus)
        self._surplus = np.maximum(self._surplus, 0) / np.maximum(np.maximum(self._surplus, 0).sum(axis=0), 1e-9)

    def attribute_causes(self, late: pl.DataFrame) -> pl.DataFrame:
        """For each `origin` (a site) and `stream` in `late`: the fraction of the delay that each cause explains."""
        by_site = late.group_by("origin").agg("stream").iter_rows()
        rows = [(site, *cause) for site, streams in by_site for cause in self._attribute_site(site, streams)]
        schema = {
            "origin": pl.Int32,
            "stream": pl.Int32,
            "caused_by": pl.String,
            "fraction": pl.Float64,
            "basis": pl.String,
        }
        return pl.DataFrame(rows, schema, orient="row")

    def _attribute_site(self, site: int, streams: list[int]) -> Iterator[tuple[int, str | None, float, str]]:
        activities = _select_significant(self._extra_ns[site]) or {_COMPUTATION: 1.0}
        compute_fraction = activities.pop(_COMPUTATION, 0)
        late, waiting = self._sample_weights[site].T
        # Where both ranks ran a function, a difference within two standard deviations is sampling noise.
        excess_fractions = _select_significant(late - waiting - 2 * np.sqrt(np.minimum(late, waiting)))
        for stream in streams:
            yield from ((stream, self._activities[index], fraction, "timed") for index, fraction in activities.items())
            stream_fractions = {
                index: fraction * self._surplus[stream, index]
                for index, fraction in excess_fractions.items()
                if self._surplus[stream, index]
            }
            weights = stream_fractions or excess_fractions
            for index, weight in weights.items() if compute_fraction else ():
                yield stream, self._function_names[index], compute_fraction * weight / sum(weights.values()), "samples"
            if compute_fraction and not weights:
                yield stream, self._sites[site].function, compute_fraction, "call_site"


def _select_significant(amounts: Array) -> dict[int, float]:
    """The index and normalised fraction of each amount that is above the noise threshold."""
    indices = np.flatnonzero((amounts > 0) & (amounts >= _MIN_CAUSE_FRACTION * amounts.max(initial=0)))
    return dict(zip(indices.tolist(), (amounts[indices] / amounts[indices].sum()).tolist(), strict=True))


@compile_inline
def _find_last_sync_ns(
    call: int, lookback: int, other: int, limit_ns: int, calls: Array, edges: Array, nodes: Array, ranges: Array
) -> int:
    """When the stream of `call` last depended on stream `other`, before that call and no later than `limit_ns`."""
    stream_range = ranges[calls[call]["stream"]]
    oldest = max(stream_range["first"], call - lookback)
    for earlier in range(call - 1, oldest - 1, -1):
        row = nodes[earlier]["first"]
        while row != NONE:
            awaited = edges[row]["awaited"]
            if awaited == ALL_MEMBERS or (awaited >= 0 and calls[awaited]["stream"] == other):
                sync_ns = int(calls[earlier]["start_ns"] + get_wait_ns(earlier, calls, nodes))
                if sync_ns <= limit_ns:
                    return sync_ns
            row = edges[row]["next"]
    return min(
        limit_ns, int(stream_range["begin_ns"] if oldest == stream_range["first"] else calls[oldest]["start_ns"])
    )


@compile_inline
def _sum_waits_since(
    call: int, lookback: int, since_ns: int, calls: Array, nodes: Array, ranges: Array
) -> tuple[int, int]:
    """The wait time of a stream between `since_ns` and `call`, and the call with the longest wait."""
    total_ns, longest_ns, longest = 0, 0, NONE
    for earlier in range(call - 1, max(ranges[calls[call]["stream"]]["first"], call - lookback) - 1, -1):
        if calls[earlier]["end_ns"] <= since_ns:
            break
        waited_ns = get_wait_ns(earlier, calls, nodes) - max(0, since_ns - calls[earlier]["start_ns"])
        total_ns += max(0, waited_ns)
        if waited_ns > longest_ns:
            longest_ns, longest = waited_ns, earlier
    return total_ns, longest


@compile_inline
def _add_activity_times(
    call: int,
    lookback: int,
    since_ns: int,
    sign: int,
    calls: Array,
    nodes: Array,
    ranges: Array,
    activities: Array,
    extra_ns: Array,
) -> None:
    """Adds `sign` times the stream's non-waiting time between `since_ns` and `call` to `extra_ns`, by activity."""
    stream_range = ranges[calls[call]["stream"]]
    for later in range(call, max(stream_range["first"], call - lookback) - 1, -1):
        burst_start_ns = stream_range["begin_ns"] if later == stream_range["first"] else calls[later - 1]["end_ns"]
        extra_ns[_COMPUTATION] += sign * max(0, calls[later]["start_ns"] - max(burst_start_ns, since_ns))
        if burst_start_ns <= since_ns or later == stream_range["first"]:
            break
        busy_ns = max(since_ns, calls[later - 1]["start_ns"] + get_wait_ns(later - 1, calls, nodes))
        extra_ns[activities[calls[later - 1]["site"]]] += sign * (burst_start_ns - busy_ns)


@compile_kernel
def _explain_waits(
    rows: Array,
    calls: Array,
    edges: Array,
    nodes: Array,
    ranges: Array,
    activities: Array,
    samples: Array,
    sample_offsets: Array,
    stack_functions: Array,
    lookback: int,
    first_gpu_site: int,
    origins: Array,
    extra_ns: Array,
    sample_weights: Array,
    surplus: Array,
) -> None:
    for call in rows:
        waited_ns = get_wait_ns(call, calls, nodes)
        if not waited_ns:
            continue
        origins[call] = call + 1
        cause = nodes[call]["cause"] + 0  # Widens to 64 bits, like `call`, so that callees compile once.
        if calls[call]["site"] >= first_gpu_site or not is_in_window(cause, calls, ranges):
            continue
        start_ns, site, late_stream = calls[call]["start_ns"], calls[cause]["site"], calls[cause]["stream"]
        sync_ns = max(
            _find_last_sync_ns(call, lookback, late_stream, start_ns, calls, edges, nodes, ranges),
            _find_last_sync_ns(cause, lookback, calls[call]["stream"], start_ns, calls, edges, nodes, ranges),
        )
        inherited_ns, longest = _sum_waits_since(cause, lookback, sync_ns, calls, nodes, ranges)
        is_propagated = (
            2 * (inherited_ns - _sum_waits_since(call, lookback, sync_ns, calls, nodes, ranges)[0]) > waited_ns
        )
        # An origin's wait always ends earlier, so a chain of origins cannot form a cycle.
        if is_propagated and calls[nodes[longest]["cause"]]["start_ns"] < start_ns + waited_ns:
            origins[call] = longest + 1
            continue
        for side in range(2):
            until, sign = call if side else cause, 1 - 2 * side
            _add_activity_times(until, lookback, sync_ns, sign, calls, nodes, ranges, activities, extra_ns[site])
            stream = calls[until]["stream"]
            for index in range(find_first_sample(stream, sync_ns, samples, sample_offsets), sample_offsets[stream + 1]):
                if samples[index]["time_ns"] >= calls[until]["start_ns"]:
                    break
                function = stack_functions[samples[index]["stack"]]
                sample_weights[site, function, side] += samples[index]["weight"]
                surplus[late_stream, function] += sign * samples[index]["weight"]
