"""Aligns the hosts' clocks (offset and drift) from the recorded communication alone.

A message cannot arrive before it was sent, and a barrier cannot end before a member entered it. Each such pair of
timestamps bounds the offset between two clocks from one side, and traffic in the other direction bounds it from the
other. The estimate is a line inside this feasible interval; its error is the distance to the farther bound.
"""

import heapq
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from hpcaudit.analysis.trace.chunks import ChunkIndex
from hpcaudit.analysis.trace.dependencies import build_graph
from hpcaudit.analysis.trace.matching import Matches
from hpcaudit.analysis.trace.replay import repair_causal_order
from hpcaudit.analysis.trace.window import get_full_ranges
from hpcaudit.model.jit import compile_kernel
from hpcaudit.model.trace import NONE, OperationKind, Trace
from hpcaudit.model.trace_scratch import Array

# For each pair of clocks, the tightest bound is kept in each of this many time intervals.
_INTERVAL_COUNT = 64
# A quartz oscillator is accurate to 100 ppm, and NTP slews a clock by at most 500 ppm.
_MAX_DRIFT = 1e-3
_HASH_SLOT_COUNT = 1 << 16
# A batch of this size stays in the CPU cache while its columns are corrected.
_CORRECTION_BATCH_ROWS = 1 << 14

# A call started at `time_ns` on the `earlier` clock; a dependent call of duration `blocked_ns` ended `delay_ns` later
# by the `later` clock. Members leave a blocking barrier together, so there the true delay is about `inside_ns`, the
# duration of the first call.
_BOUND_TIME_COLUMNS = ("time_ns", "delay_ns", "blocked_ns", "inside_ns")
_BOUND = np.dtype([("earlier", "i4"), ("later", "i4"), *((name, "i8") for name in ("interval", *_BOUND_TIME_COLUMNS))])


@dataclass(frozen=True)
class ClockAlignment:
    clocks: int
    largest_offset_s: float
    largest_drift_ppm: float
    error_s: float | None  # None if some clock has no two-way traffic with the others.


@dataclass(frozen=True)
class _ClockCorrection:
    """The amount to add to a timestamp: `offset_ns + drift * (time_ns - middle_ns)`."""

    offset_ns: float = 0.0
    drift: float = 0.0
    error_ns: float = 0.0

    def correct_times(self, times_ns: Array, middle_ns: int) -> None:
        times_ns += np.floor(self.offset_ns + self.drift * (times_ns - middle_ns)).astype(np.int64)


def align_clocks(trace: Trace, chunks: ChunkIndex, matches: Matches, clocks: Array) -> ClockAlignment:
    """Converts all timestamps to the clock of the first rank. `clocks` holds the clock ID of each stream."""
    count = len(np.unique(clocks))
    if count == 1:
        return ClockAlignment(1, 0.0, 0.0, 0.0)
    total_corrections = np.zeros((len(clocks), 2))
    # Drift masks the tightest bounds of an interval, so a second pass repeats the fit without it.
    for _ in range(2):
        first = trace.streams[0]
        middle_ns, length_ns = (first.begin_ns + first.end_ns) // 2, max(first.end_ns - first.begin_ns, _INTERVAL_COUNT)
        bounds = _find_tightest_bounds(trace, chunks, matches, clocks, length_ns // _INTERVAL_COUNT)
        by_clock = _compute_corrections(bounds, clocks, middle_ns)
        corrections = [by_clock[clock] for clock in clocks]
        trace.scratch.run_interleaved(partial(_apply_corrections, trace, corrections, middle_ns))
        total_corrections += [(correction.offset_ns, correction.drift) for correction in corrections]
    error_ns = max(correction.error_ns for correction in corrections)
    offset_ns, drift = np.abs(total_corrections).max(axis=0).tolist()
    return ClockAlignment(count, offset_ns / 1e9, drift * 1e6, error_ns / 1e9 if np.isfinite(error_ns) else None)


def restore_causal_order(
    trace: Trace, chunks: ChunkIndex, matches: Matches, alignment: ClockAlignment
) -> ClockAlignment:
    """Repairs the causality violations that a linear correction leaves, as when a clock was stepped."""
    ranges = get_full_ranges(trace)
    delay_ns = repair_causal_order(
        trace, chunks, build_graph(trace, chunks, matches, ranges, trust_clocks=False), ranges
    )
    for index, stream_range in enumerate(ranges):
        if stream_range["stop"] > stream_range["first"]:
            end_ns = max(stream_range["end_ns"], trace.calls["end_ns"][stream_range["stop"] - 1])
            trace.streams[index] = replace(trace.streams[index], end_ns=int(end_ns))
    return replace(alignment, error_s=None if alignment.error_s is None else alignment.error_s + delay_ns / 1e9)


def _find_tightest_bounds(
    trace: Trace, chunks: ChunkIndex, matches: Matches, clocks: Array, interval_ns: int
) -> pl.DataFrame:
    def keep_tightest(bounds: pl.DataFrame) -> pl.DataFrame:
        return bounds.group_by("earlier", "later", "interval").agg(
            pl.col(_BOUND_TIME_COLUMNS).get(pl.col("delay_ns").arg_min())
        )

    def find_chunk_bounds(rows: Array) -> pl.DataFrame:
        tables = (trace.calls, trace.operations, matches.links, matches.collectives)
        bounds = np.empty(2 * len(rows), _BOUND)
        count = _collect_bounds(rows, *tables, clocks, interval_ns, np.full(_HASH_SLOT_COUNT, NONE, np.int32), bounds)
        return keep_tightest(pl.from_numpy(bounds[:count]))

    even, odd = trace.scratch.run_interleaved(
        lambda half: list(map(find_chunk_bounds, chunks.iterate_operation_rows("Aligning clocks", half)))
    )
    return keep_tightest(pl.concat(even + odd)).drop("interval")


@compile_kernel
def _collect_bounds(
    rows: Array,
    calls: Array,
    operations: Array,
    links: Array,
    collectives: Array,
    clocks: Array,
    interval_ns: int,
    hash_slots: Array,
    bounds: Array,
) -> int:
    """Keeps the tightest bound per clock pair and interval; `hash_slots` maps that key to its row in `bounds`."""
    count = 0
    for row in rows:
        operation, partner = operations[row], links[row]["partner"]
        kind = operation["kind"]
        if partner == NONE:
            continue
        for backwards in range(2):
            entered, left = NONE, operation["completed"]
            if kind == OperationKind.BARRIER:  # Members are compared with the first only, to limit the pairs.
                other = operations[collectives[partner]["first"]]
                entered, left = (operation["posted"], other["completed"]) if backwards else (other["posted"], left)
            elif backwards:
                break
            elif OperationKind.SYNCHRONOUS_SEND <= kind <= OperationKind.PROBE:
                entered = operations[partner]["posted"]
            elif kind == OperationKind.FROM_ROOT:
                entered = collectives[partner]["root"]
            if entered == NONE or left == NONE:
                continue
            earlier, later = clocks[calls[entered]["stream"]], clocks[calls[left]["stream"]]
            if earlier == later:
                continue
            time_ns = calls[entered]["start_ns"]
            interval, delay_ns = time_ns // interval_ns, calls[left]["end_ns"] - time_ns
            slot = ((earlier * 1009 + later) * 1013 + interval) & (len(hash_slots) - 1)
            bound = bounds[max(hash_slots[slot], 0)]
            is_known = bound["earlier"] == earlier and bound["later"] == later and bound["interval"] == interval
            if hash_slots[slot] == NONE or not is_known:
                hash_slots[slot], bound = count, bounds[count]
                count += 1
            elif bound["delay_ns"] <= delay_ns:
                continue
            bound["earlier"], bound["later"], bound["interval"] = earlier, later, interval
            bound["time_ns"], bound["delay_ns"] = time_ns, delay_ns
            bound["blocked_ns"] = calls[left]["end_ns"] - calls[left]["start_ns"]
            is_blocking = kind == OperationKind.BARRIER and operation["posted"] == operation["completed"]
            bound["inside_ns"] = calls[entered]["end_ns"] - time_ns if is_blocking else NONE
    return count


def _compute_corrections(bounds: pl.DataFrame, clocks: Array, middle_ns: int) -> dict[int, _ClockCorrection]:
    """Dijkstra's algorithm: chains pairwise corrections from the first clock along the path of least error."""
    bounds = bounds.with_columns(pl.col("time_ns") - middle_ns).sort("time_ns")
    pairs = bounds.partition_by("earlier", "later", as_dict=True)
    delays = {pair: rows.to_numpy(structured=True) for pair, rows in pairs.items()}
    neighbours = defaultdict(set)
    for earlier, later in delays:
        neighbours[earlier].add(later)
        neighbours[later].add(earlier)
    corrections: dict[int, _ClockCorrection] = {}
    for origin in clocks.tolist():
        queue = [(np.inf if corrections else 0.0, origin, 0.0, 0.0)]
        while queue:
            error_ns, clock, offset_ns, drift = heapq.heappop(queue)
            if clock in corrections:
                continue
            corrections[clock] = _ClockCorrection(offset_ns, drift, error_ns)
            for other in neighbours[clock] - corrections.keys():
                pair_correction = _fit_correction(delays.get((clock, other)), delays.get((other, clock)))
                heapq.heappush(
                    queue,
                    (
                        error_ns + pair_correction.error_ns,
                        other,
                        offset_ns + pair_correction.offset_ns,
                        drift + pair_correction.drift,
                    ),
                )
    return corrections


def _fit_correction(outbound: Array | None, inbound: Array | None) -> _ClockCorrection:
    """The correction of the remote clock, from the bounds of the traffic to it and from it."""
    if outbound is None or inbound is None:  # One-way traffic bounds the offset from one side only.
        min_offset_ns = -outbound["delay_ns"].min() if outbound is not None else 0
        max_offset_ns = inbound["delay_ns"].min() if inbound is not None else 0
        return _ClockCorrection(float(max(min_offset_ns, 0) + min(max_offset_ns, 0)), 0.0, np.inf)
    inbound_times_ns = inbound["time_ns"] + inbound["delay_ns"]  # On the local clock.
    nearest = inbound[np.abs(outbound["time_ns"][:, None] - inbound_times_ns).argmin(axis=1)]
    round_trips_ns = outbound["delay_ns"] + nearest["delay_ns"]
    estimates_ns = _estimate_true_delays_ns(outbound, nearest, round_trips_ns) - outbound["delay_ns"]
    is_narrow = round_trips_ns <= 2 * abs(np.median(round_trips_ns))
    times_ns, estimates_ns = outbound["time_ns"][is_narrow], estimates_ns[is_narrow]
    # Theil-Sen estimator: the median of the pairwise slopes, which is robust to outliers.
    spans_ns, rises_ns = times_ns[:, None] - times_ns, estimates_ns[:, None] - estimates_ns
    slopes = rises_ns[spans_ns > 0] / spans_ns[spans_ns > 0]
    drift = float(np.clip(np.median(slopes), -_MAX_DRIFT, _MAX_DRIFT)) if len(slopes) >= 3 else 0.0
    lowest_ns = (-outbound["delay_ns"] - drift * outbound["time_ns"]).max()
    highest_ns = (inbound["delay_ns"] - drift * inbound_times_ns).min()
    offset_ns = np.median([lowest_ns, highest_ns, np.median(estimates_ns - drift * times_ns)])
    # The drift was fitted against the local clock, but is applied to timestamps of the remote one.
    scale = 1 / (1 - drift)
    return _ClockCorrection(
        float(offset_ns * scale), drift * scale, float(max(abs(offset_ns - lowest_ns), abs(highest_ns - offset_ns)))
    )


def _estimate_true_delays_ns(outbound: Array, inbound: Array, round_trips_ns: Array) -> Array:
    """Estimates the outbound part of each round trip. Assuming half is biased if one host is always late."""
    # A call that blocked ended soon after its cause; one that did not may have ended much later.
    blocked_outbound_ns, blocked_inbound_ns = (
        np.clip(bounds["blocked_ns"], 1, np.maximum(round_trips_ns, 1)) for bounds in (outbound, inbound)
    )
    delays_ns = round_trips_ns * (blocked_inbound_ns / (blocked_outbound_ns + blocked_inbound_ns))
    delays_ns = np.where(inbound["inside_ns"] == NONE, delays_ns, round_trips_ns - inbound["inside_ns"])
    return np.where(outbound["inside_ns"] == NONE, delays_ns, outbound["inside_ns"])


def _apply_corrections(trace: Trace, corrections: list[_ClockCorrection], middle_ns: int, streams: slice) -> None:
    tables = (trace.calls, trace.samples, trace.spans, trace.gpu.operations, trace.gpu.orderings)
    offsets = [trace.find_stream_offsets(table) for table in tables]
    for index in trace.scratch.iterate_steps("Aligning clocks", range(len(corrections))[streams]):
        correction, stream = corrections[index], trace.streams[index]
        for table, table_offsets in zip(tables, offsets, strict=True):
            stream_rows = table[table_offsets[index] : table_offsets[index + 1]]
            for first in trace.scratch.iterate_steps("", range(0, len(stream_rows), _CORRECTION_BATCH_ROWS)):
                for column in {"start_ns", "end_ns", "time_ns", "launch_ns"} & set(table.dtype.names or ()):
                    correction.correct_times(stream_rows[column][first : first + _CORRECTION_BATCH_ROWS], middle_ns)
        correction.correct_times(extent_ns := np.array([stream.begin_ns, stream.end_ns]), middle_ns)
        trace.streams[index] = replace(stream, begin_ns=int(extent_ns[0]), end_ns=int(extent_ns[1]))
