"""Builds a trace in which GPU streams are event streams too, so that the analyses of MPI apply to them unchanged.

Each GPU operation becomes two calls: the gap before it, which awaits its launch and any event, and the operation
itself. A dependency always points to the start of a call, so the end of an operation is the start of the next gap.
"""

import re
from dataclasses import dataclass, replace

import numpy as np

from hpcaudit.analysis.trace.gpu.collectives import COLLECTIVE_KERNEL, group_collectives
from hpcaudit.analysis.trace.gpu.edges import WORK, find_dependencies
from hpcaudit.analysis.trace.gpu.host_calls import HostCallBuilder, HostThread
from hpcaudit.analysis.trace.gpu.sites import SiteRole, SiteTable
from hpcaudit.analysis.trace.window import STREAM_RANGE, AnalysisWindow
from hpcaudit.model.gpu import COLLECTIVE_KERNEL_PATTERN
from hpcaudit.model.gpu_trace import GpuTrace
from hpcaudit.model.trace import CALL, GPU_DEPENDENCY, NONE, OPERATION, CallSite, OperationKind, ThreadStream, Trace
from hpcaudit.model.trace_scratch import Array

LAUNCH_LATENCY = "(GPU launch latency)"


@dataclass(frozen=True)
class CombinedTrace:
    trace: Trace
    window: AnalysisWindow
    site_roles: Array
    stream_devices: Array
    """For each stream, an index of its device that is unique across ranks; NONE for a host thread."""
    has_thread_waits: bool


def combine_host_and_gpu(trace: Trace, window: AnalysisWindow) -> CombinedTrace | None:
    """Returns None if `trace`, whose clocks must be aligned, has no GPU operation with a known launch."""
    if not (trace.gpu.operations["from_stream"] != NONE).any():
        return None
    builder = _CombinedTraceBuilder(trace, window)
    bounds = np.r_[trace.main_streams, len(trace.streams)].tolist()
    for index in trace.scratch.iterate_steps("Following GPU dependencies", range(len(trace.main_streams))):
        builder.add_rank(range(bounds[index], bounds[index + 1]))
    return builder.build_trace()


class _CombinedTraceBuilder:
    def __init__(self, trace: Trace, window: AnalysisWindow) -> None:
        self._trace, self._window, self._sites = trace, window, SiteTable(trace.sites)
        self._host = HostCallBuilder(trace, window.ranges, self._sites)
        self._gap_site = self._sites.intern_site(CallSite(LAUNCH_LATENCY), SiteRole.DEVICE_GAP)
        self._name_sites = np.array([self._intern_work_site(name) for name in trace.gpu.names])
        self._track_queues, self._track_devices = np.array(
            [(track.queue, track.device) for track in trace.gpu.tracks]
        ).T
        self._work_offsets, self._ordering_offsets, self._sample_offsets = map(
            trace.find_stream_offsets, (trace.gpu.operations, trace.gpu.orderings, trace.samples)
        )
        self._operation_offsets = trace.search_sorted(trace.operations["posted"], trace.call_offsets)
        self._streams: list[ThreadStream] = []
        self._ranges: list[tuple[int, int, int, int]] = []
        self._stream_devices: list[int] = []
        self._device_indices: dict[tuple[int, int], int] = {}
        self._parts: dict[str, list[Array]] = {"calls": [], "operations": [], "samples": [], "kernels": []}
        self._call_count, self._has_thread_waits = 0, False

    def add_rank(self, streams: range) -> None:
        main_stream, first_row = streams[0], self._call_count
        threads = [self._host.build_thread(stream) for stream in streams]
        operations = self._select_gpu_operations(threads)
        launchers = {main_stream, *np.unique(operations["from_stream"]).tolist()}
        drivers = [thread for thread in threads if thread.stream in launchers]
        thread_waits = self._host.add_thread_waits(drivers) if len(drivers) > 1 else []
        self._has_thread_waits |= len(drivers) > 1
        first_rows = {thread.stream: self._add_thread(thread) for thread in threads}
        host_calls = np.concatenate(self._parts["calls"][-len(threads) :])
        roles = self._sites.get_roles()[host_calls["site"]]

        runtime_calls = np.flatnonzero(roles >= SiteRole.DEVICE_SYNC)
        runtime_calls = runtime_calls[np.argsort(host_calls["start_ns"][runtime_calls], kind="stable")]
        # Maps an index of `host_calls` to one of `runtime_calls`. The extra element maps NONE to itself.
        runtime_indices = np.full(len(host_calls) + 1, NONE)
        runtime_indices[runtime_calls] = np.arange(len(runtime_calls))
        work = np.zeros(len(operations), WORK)
        for column in ("launch_ns", "start_ns", "end_ns", "track"):
            work[column] = operations[column]
        work["queue"], work["device"] = self._track_queues[work["track"]], self._track_devices[work["track"]]
        work["call"] = NONE
        for thread in drivers:
            launched = np.flatnonzero(operations["from_stream"] == thread.stream)
            indices = thread.find_calls(work["launch_ns"][launched])
            offset = first_rows[thread.stream] - first_row
            work["call"][launched] = runtime_indices[np.where(indices == NONE, NONE, indices + offset)]

        orderings = self._trace.gpu.orderings[slice(*self._ordering_offsets[main_stream : main_stream + 2])]
        host_edges, device_edges = find_dependencies(work, host_calls[runtime_calls], roles[runtime_calls], orderings)
        runtime_rows, gap_rows = runtime_calls + first_row, self._add_tracks(operations, threads[0])
        launched = np.flatnonzero(work["call"] != NONE)
        parts = [
            self._remap_mpi_operations(streams, first_row + np.flatnonzero(roles == SiteRole.MPI)),
            _build_operations(gap_rows[launched], runtime_rows[work["call"][launched]]),
            _build_operations(runtime_rows[host_edges[0]], gap_rows[host_edges[1]] + 2),
            _build_operations(gap_rows[device_edges[0]], gap_rows[device_edges[1]] + 2),
            self._add_collective_kernels(operations, gap_rows + 1, main_stream),
        ]
        for thread, waits, waker, awaited in thread_waits:
            is_found = (waits != NONE) & (awaited != NONE)
            rows = (waits[is_found] + first_rows[thread.stream], awaited[is_found] + first_rows[waker.stream])
            parts.append(_build_operations(*rows))
        rank_operations = np.concatenate(parts)
        self._append_part("operations", rank_operations[np.argsort(rank_operations["posted"], kind="stable")])

    def build_trace(self) -> CombinedTrace:
        tables = {name: self._concatenate_parts(name) for name in list(self._parts)}
        operations, communicators = tables["operations"], list(self._trace.communicators)
        is_kernel = (operations["kind"] == OperationKind.COLLECTIVE) & (operations["communicator"] == NONE)
        operations["communicator"][is_kernel], operations["tag"][is_kernel] = group_collectives(
            tables.pop("kernels"), communicators
        )
        trace = replace(
            self._trace,
            streams=self._streams,
            sites=self._sites.sites,
            communicators=communicators,
            spans=self._trace.spans[:0],
            gpu=GpuTrace(),
            first_gpu_site=len(self._trace.sites),
            calls=tables["calls"],
            operations=operations,
            samples=tables["samples"],
        )
        window = replace(self._window, ranges=np.array(self._ranges, STREAM_RANGE))
        stream_devices = np.array(self._stream_devices)
        return CombinedTrace(trace, window, self._sites.get_roles(), stream_devices, self._has_thread_waits)

    def _select_gpu_operations(self, threads: list[HostThread]) -> Array:
        """The rank's operations, clipped to its window and sorted by track and start. MPI's own stay part of MPI."""
        main = threads[0]
        operations: Array = self._trace.gpu.operations[slice(*self._work_offsets[main.stream : main.stream + 2])]
        is_selected = (operations["end_ns"] > main.begin_ns) & (operations["start_ns"] < main.end_ns)
        roles = self._sites.get_roles()
        for thread in threads:
            launched = np.flatnonzero(operations["from_stream"] == thread.stream)
            is_mpi_call = np.r_[roles[thread.calls["site"]] == SiteRole.MPI, False]
            is_selected[launched] &= ~is_mpi_call[thread.find_calls(operations["launch_ns"][launched])]
        operations = operations[is_selected]
        for column in ("start_ns", "end_ns"):
            operations[column] = operations[column].clip(main.begin_ns, main.end_ns)
        return operations[np.lexsort((operations["start_ns"], operations["track"]))]

    def _add_thread(self, thread: HostThread) -> int:
        """Returns the row of its first call."""
        trace, stream, first_row = self._trace, thread.stream, self._call_count
        # Time inside a timed call is no longer part of a burst.
        samples = trace.samples[slice(*self._sample_offsets[stream : stream + 2])]
        samples = samples[thread.find_calls(samples["time_ns"]) == NONE]
        samples["stream"] = len(self._streams)
        self._append_part("samples", samples)
        old_range = self._window.ranges[stream]
        first = first_row + old_range["first"] - trace.call_offsets[stream]
        stop = first_row + len(thread.calls) - (trace.call_offsets[stream + 1] - old_range["stop"])
        self._add_stream(trace.streams[stream], thread.calls, (first, stop, thread.begin_ns, thread.end_ns), NONE)
        return first_row

    def _add_tracks(self, operations: Array, main: HostThread) -> Array:
        """Adds a stream for each track of `operations`. Returns the row of each operation's gap."""
        gap_rows, main_stream = np.zeros(len(operations), np.int64), self._trace.streams[main.stream]
        tracks, firsts, counts = np.unique(operations["track"], return_index=True, return_counts=True)
        for track, first, count in zip(tracks.tolist(), firsts.tolist(), counts.tolist(), strict=True):
            work, calls = operations[first : first + count], np.zeros(2 * count + 1, CALL)
            times_ns = np.column_stack([work["start_ns"], work["end_ns"]]).ravel()
            calls["start_ns"], calls["end_ns"] = np.r_[main.begin_ns, times_ns], np.r_[times_ns, times_ns[-1]]
            calls["site"][::2], calls["site"][1::2] = self._gap_site, self._name_sites[work["name"]]
            gap_rows[first : first + count] = self._call_count + 2 * np.arange(count)
            stream_range = (self._call_count, self._call_count + len(calls), main.begin_ns, int(times_ns[-1]))
            device = self._intern_device(main.stream, int(self._track_devices[track]))
            self._add_stream(replace(main_stream, thread=NONE), calls, stream_range, device)
        return gap_rows

    def _intern_work_site(self, name: str) -> int:
        role = SiteRole.DEVICE_COLLECTIVE if re.match(COLLECTIVE_KERNEL_PATTERN, name) else SiteRole.DEVICE_WORK
        return self._sites.intern_site(CallSite(name), role)

    def _intern_device(self, main_stream: int, device: int) -> int:
        return self._device_indices.setdefault((main_stream, device), len(self._device_indices))

    def _add_stream(
        self, stream: ThreadStream, calls: Array, stream_range: tuple[int, int, int, int], device: int
    ) -> None:
        calls["stream"] = len(self._streams)
        self._streams.append(stream)
        self._ranges.append(stream_range)
        self._stream_devices.append(device)
        self._append_part("calls", calls)
        self._call_count += len(calls)

    def _remap_mpi_operations(self, streams: range, new_rows: Array) -> Array:
        """The MPI operations of `streams`, whose calls have moved to `new_rows`."""
        operations = self._trace.operations[slice(*self._operation_offsets[[streams.start, streams.stop]])].copy()
        for column in ("posted", "completed"):
            is_known = operations[column] != NONE
            operations[column][is_known] = new_rows[operations[column][is_known] - self._trace.call_offsets[streams[0]]]
        return operations

    def _add_collective_kernels(self, operations: Array, rows: Array, main_stream: int) -> Array:
        """Returns an operation for each, whose communicator `build_trace` fills in."""
        sites = self._name_sites[operations["name"]]
        is_collective = self._sites.get_roles()[sites] == SiteRole.DEVICE_COLLECTIVE
        kernels = np.zeros(is_collective.sum(), COLLECTIVE_KERNEL)
        for column in ("start_ns", "end_ns", "communicator"):
            kernels[column] = operations[column][is_collective]
        kernels["site"], devices = sites[is_collective], self._track_devices[operations["track"][is_collective]]
        kernels["device"] = [self._intern_device(main_stream, device) for device in devices.tolist()]
        self._append_part("kernels", kernels)
        return _build_operations(rows[is_collective], np.full(len(kernels), NONE), OperationKind.COLLECTIVE)

    def _append_part(self, table: str, rows: Array) -> None:
        self._parts[table].append(self._trace.scratch.allocate_zeros(len(rows), rows.dtype))
        self._parts[table][-1][:] = rows

    def _concatenate_parts(self, table: str) -> Array:
        parts, offset = self._parts.pop(table), 0
        rows = self._trace.scratch.allocate_zeros(sum(map(len, parts)), parts[0].dtype)
        for part in self._trace.scratch.iterate_steps("", parts):
            rows[offset : offset + len(part)] = part
            offset += len(part)
        return rows


def _build_operations(waiting_rows: Array, awaited_rows: Array, kind: int = GPU_DEPENDENCY) -> Array:
    operations = np.zeros(len(waiting_rows), OPERATION)
    operations["posted"], operations["completed"], operations["peer"] = waiting_rows, waiting_rows, awaited_rows
    operations["kind"], operations["communicator"] = kind, NONE
    return operations
