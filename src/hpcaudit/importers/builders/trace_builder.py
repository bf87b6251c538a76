"""Builds a `Trace` and a run's tables from the events of another tool's trace."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter

import numpy as np
import polars as pl

from hpcaudit.importers.builders import stack_walk
from hpcaudit.importers.builders.device_trace import build_gpu_trace
from hpcaudit.importers.builders.events import (
    EVENT,
    RUNNING_REGION,
    TIMED_OPERATION,
    EventKind,
    TraceRegion,
    TraceThread,
)
from hpcaudit.importers.builders.mpi_names import FINALIZE_CALL, INIT_CALLS, get_operation_kind
from hpcaudit.importers.builders.operations import assign_operations
from hpcaudit.importers.builders.prefetch import prefetch_items
from hpcaudit.importers.builders.run_builder import RunBuilder
from hpcaudit.importers.builders.span_tracks import get_span_track
from hpcaudit.importers.builders.spool import Spool, StreamSpool
from hpcaudit.importers.builders.stack_walk import END_OF_TIME_NS, RegionRole, StopReason
from hpcaudit.importers.builders.trace_summary import CallTreeTotals, add_summary
from hpcaudit.model import trace as model
from hpcaudit.model.formatting import pluralise
from hpcaudit.model.imported import COMPUTATION
from hpcaudit.model.run import Run
from hpcaudit.model.trace import NONE
from hpcaudit.model.trace_scratch import Array, ScratchAllocator

_MEMORY_BYTES = 300_000_000
_MAX_NODES, _MAX_FRAMES = 2**22, 64


class TraceBuilder:
    """Streams may be interleaved in any way, but one stream's events must be added in nearly chronological order."""

    def __init__(self, run: RunBuilder, threads: Sequence[TraceThread]) -> None:
        self.run, self.threads = run, threads
        self.communicators: list[model.Communicator] = []
        self.lifetime_ns: tuple[int, int] | None = None
        """The interval that every thread is accounted for. If None, each thread spans its own events."""
        self.idle_region = RUNNING_REGION
        """The region that is charged while a thread has no state record."""
        self.device_work: pl.DataFrame | None = None
        self.regions = {TraceRegion(COMPUTATION, role="state"): RUNNING_REGION}
        self._events, self._operations = StreamSpool(EVENT), Spool(TIMED_OPERATION)
        self._enter_counts = np.zeros(0, np.int64)
        self._event_counts = np.zeros(EventKind.STATE + 1, np.int64)

    def intern_region(self, region: TraceRegion) -> int:
        return self.regions.setdefault(region, len(self.regions))

    def add_events(self, events: Array) -> None:
        self._event_counts += np.bincount(
            np.minimum(events["kind"], EventKind.STATE), minlength=len(self._event_counts)
        )
        enter_counts = np.bincount(events["value"][events["kind"] == EventKind.ENTER], minlength=len(self.regions))
        enter_counts[: len(self._enter_counts)] += self._enter_counts
        self._enter_counts = enter_counts
        self._events.append(events)

    def add_operations(self, operations: Array) -> None:
        self._operations.append(operations)

    def build_run(self) -> Run:
        try:
            trace, call_tree = self._build_trace()
        finally:
            self._events.close()
            self._operations.close()
        if self.device_work is not None:
            trace.gpu = build_gpu_trace(self.device_work, trace.streams)
        add_summary(self.run, trace, call_tree)
        # Clock alignment mutates the trace but is idempotent, so one instance can be shared.
        return replace(self.run.build_run(), read_trace=lambda _: trace)

    def _build_trace(self) -> tuple[model.Trace, CallTreeTotals]:
        source, extents = self.run.source, self._events.get_stream_extents()
        if not extents:
            raise source.build_error("is a trace without any events. The program may have ended before it was written.")
        if max(self._events.row_count, self._operations.row_count) > model.MAX_ROWS:
            raise source.build_error(
                f"has over {model.MAX_ROWS:,} events, which is the limit. Shorten it with the producer's tools."
            )
        scratch = ScratchAllocator(progress=source.progress, memory_bytes=_MEMORY_BYTES)
        regions = list(self.regions)
        walker = _StreamWalker(self, regions, self._allocate_rows(scratch, regions))
        streams: list[model.ThreadStream] = []
        stream_indices = np.full(len(self.threads), NONE, np.int32)
        prefetched = prefetch_items(
            (thread_index, batch)
            for thread_index in extents
            for batch in self._events.iter_stream_batches(extents[thread_index])
        )
        batches = itertools.groupby(prefetched, itemgetter(0))
        for thread_index in scratch.iterate_steps("Building the call tree", list(extents)):
            thread = self.threads[thread_index]
            walker.begin_stream(len(streams), is_main=not streams or streams[-1].rank != thread.rank)
            for _, batch in next(batches)[1]:
                walker.process_events(batch)
                scratch.release_pages()
            begin_ns, end_ns = walker.end_stream()
            stream_indices[thread_index] = len(streams)
            thread_number = 0 if walker.is_main else thread.thread
            host = thread.host or "unknown"
            streams.append(
                model.ThreadStream(
                    thread.rank, thread_number, host, 0, begin_ns, end_ns, is_end_missing=not source.complete
                )
            )
        rank_count = self.threads[-1].rank + 1
        if (traced_count := len({stream.rank for stream in streams})) < rank_count and source.complete:
            source.mark_incomplete(f"has events for only {traced_count:,} of {rank_count:,} ranks")
        if misordered_count := int(walker.state["misordered"]):
            source.add_warning(
                f"Some times are shifted: {pluralise(misordered_count, 'event')} out of order or not properly nested."
            )
        trace, call_tree = walker.build_results(
            rank_count, streams, [self.threads[thread_index] for thread_index in extents], scratch
        )
        kinds = np.array([get_operation_kind(site.call) for site in trace.sites], np.int32)
        trace.operations = assign_operations(trace, self._operations, stream_indices, kinds)
        return trace, call_tree

    def _allocate_rows(self, scratch: ScratchAllocator, regions: list[TraceRegion]) -> tuple[Array, ...]:
        is_call = np.array([region.role == "call" for region in regions[: len(self._enter_counts)]], bool)
        calls, spans = int(self._enter_counts[is_call].sum()), int(self._enter_counts[~is_call].sum())
        samples = int(self._event_counts[EventKind.SAMPLE]) or (2 * (calls + spans) if spans else 0)
        counts = calls if self._event_counts[EventKind.INSTRUCTIONS] + self._event_counts[EventKind.CYCLES] else 0
        shapes = ((calls, model.CALL), (spans, model.SPAN), (samples, model.SAMPLE), (counts, model.BURST_COUNTS))
        return (*(scratch.allocate_zeros(*shape) for shape in shapes), np.zeros(stack_walk.MAX_DEPTH, np.int64))

    @property
    def has_samples(self) -> bool:
        return bool(self._event_counts[EventKind.SAMPLE])


class _StreamWalker:
    def __init__(self, builder: TraceBuilder, regions: list[TraceRegion], rows: tuple[Array, ...]) -> None:
        self._builder, self._regions, self._rows = builder, regions, rows
        self._roles = np.array([(_get_role(region), region.is_useful) for region in regions], stack_walk.REGION)
        self._states = np.zeros(1, stack_walk.WALK_STATE)
        self.state = self._states[0]
        self.state["nodes"], self.state["has_samples"], self.state["idle"] = 1, builder.has_samples, builder.idle_region
        self._nodes, self._totals = np.zeros(256, stack_walk.NODE), np.zeros((256, 3), stack_walk.NODE_TOTAL)
        self._slots = np.zeros(stack_walk.HASH_SLOTS, np.int32)
        self._stream_totals: list[tuple[Array, Array]] = []
        self._windows_ns: list[tuple[int, int]] = []

    def begin_stream(self, stream: int, is_main: bool) -> None:
        self.state["stream"], self.state["is_main"] = stream, is_main
        self.state["until_ns"] = self.state["charged"] = self.state["instructions"] = self.state["cycles"] = 0
        if is_main:
            self.state["window_start_ns"] = self.state["window_end_ns"] = END_OF_TIME_NS
        self.is_main, self._begin_ns = is_main, END_OF_TIME_NS

    def process_events(self, events: Array) -> None:
        if (np.diff(events["time_ns"]) < 0).any():
            events = events.take(np.argsort(events["time_ns"], kind="stable"))
        if self._begin_ns == END_OF_TIME_NS:
            self._begin_ns = int(events["time_ns"][0])
            self.state["now_ns"] = self.state["since_ns"] = (self._builder.lifetime_ns or (self._begin_ns,))[0]
        while len(events):
            tree = (self._nodes, self._slots, self._totals)
            events = events[stack_walk.walk_events(events, self._states, self._roles, tree, self._rows) :]
            if self.state["stop"] == StopReason.TOO_DEEP or len(self._nodes) > _MAX_NODES:
                limits = f"{stack_walk.MAX_DEPTH:,} levels or {_MAX_NODES:,} call paths"
                raise self._builder.run.source.build_error(f"has over {limits}, which is the limit. It may be corrupt.")
            if self.state["stop"] == StopReason.NEEDS_NODES:
                self._nodes, self._totals = (np.concatenate([array, np.zeros_like(array)]) for array in tree[::2])

    def end_stream(self) -> tuple[int, int]:
        """Closes all open regions, and returns the stream's first and last timestamp."""
        lifetime_ns = self._builder.lifetime_ns
        end_ns = max(
            int(self.state["now_ns"]),
            min(int(self.state["until_ns"]), lifetime_ns[1] if lifetime_ns else END_OF_TIME_NS),
        )
        closing_events = np.zeros(self.state["depth"] + self.state["in_call"] + 1, EVENT)
        closing_events["time_ns"], closing_events["value"], closing_events["kind"] = end_ns, NONE, EventKind.LEAVE
        closing_events[-1]["time_ns"], closing_events[-1]["kind"] = (
            max(end_ns, lifetime_ns[1] if lifetime_ns else 0),
            EventKind.ALIVE,
        )
        self.process_events(closing_events)
        totals = self._totals[: self.state["nodes"]].reshape(-1)
        cells = np.flatnonzero(totals.view(np.int64).reshape(len(totals), -1).any(axis=1))
        self._stream_totals.append((cells, totals[cells]))
        totals[cells] = 0
        self._windows_ns.append((int(self.state["window_start_ns"]), int(self.state["window_end_ns"])))
        return self._begin_ns, end_ns

    def build_results(
        self, rank_count: int, streams: list[model.ThreadStream], threads: list[TraceThread], scratch: ScratchAllocator
    ) -> tuple[model.Trace, CallTreeTotals]:
        calls, spans, samples, counts = (
            rows[: self.state[name]]
            for rows, name in zip(self._rows, ("calls", "spans", "samples", "counts"), strict=False)
        )
        parents = self._nodes["parent"][: self.state["nodes"]].tolist()
        regions = [self._regions[region] for region in self._nodes["region"][: self.state["nodes"]].tolist()]
        sites: dict[model.CallSite, int] = {}
        labels: dict[model.SpanLabel, int] = {}
        stacks: dict[model.SampledStack, int] = {}
        frames: list[tuple[str, ...]] = [()]
        id_maps = np.zeros((3, len(regions)), np.int32)
        for node, (parent, region) in list(enumerate(zip(parents, regions, strict=True)))[1:]:
            frames.append((*frames[parent][-_MAX_FRAMES:], region.name))
            if region.role == "call":
                caller = region.caller or (regions[parent].name if parent else None)
                id_maps[0, node] = sites.setdefault(
                    model.CallSite(region.name, caller, region.file, region.line), len(sites)
                )
            elif region.role != "state":
                if region.role == "function":
                    id_maps[1, node] = labels.setdefault(
                        model.SpanLabel(get_span_track(region), region.name), len(labels)
                    )
                id_maps[2, node] = stacks.setdefault(model.SampledStack(region.name, frames[node]), len(stacks))
        for column, id_map in zip((calls["site"], spans["label"], samples["stack"]), id_maps, strict=True):
            for first in scratch.iterate_steps("", range(0, len(column), scratch.rows_per_chunk)):
                column[first : first + scratch.rows_per_chunk] = id_map[column[first : first + scratch.rows_per_chunk]]
        trace = model.Trace(
            rank_count,
            streams,
            list(sites),
            self._builder.communicators,
            calls,
            np.zeros(0, model.OPERATION),
            burst_counts=counts,
            samples=samples,
            stacks=list(stacks),
            spans=spans,
            labels=list(labels),
            scratch=scratch,
        )
        cells = np.concatenate([cells for cells, _ in self._stream_totals])
        totals = pl.from_numpy(np.concatenate([node_totals for _, node_totals in self._stream_totals])).with_columns(
            stream=np.repeat(np.arange(len(streams), dtype=np.int32), [len(cells) for cells, _ in self._stream_totals]),
            node=cells // 3,
            phase=cells % 3,
        )
        work = self._builder.device_work
        has_launch_sites = work is not None and "location" in work.columns and work["location"].count() > 0
        return trace, CallTreeTotals(threads, parents, regions, totals, np.array(self._windows_ns), has_launch_sites)


def _get_role(region: TraceRegion) -> RegionRole:
    if region.role != "call":
        return RegionRole.FUNCTION
    return (
        RegionRole.INITIALISE
        if region.name in INIT_CALLS
        else RegionRole.FINALISE
        if region.name == FINALIZE_CALL
        else RegionRole.CALL
    )
