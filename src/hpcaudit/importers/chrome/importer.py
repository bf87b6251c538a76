"""Chrome's Trace Event Format, as torch.profiler, APEX and hpcaudit write it."""

from collections import Counter, defaultdict
from contextlib import closing

import numpy as np

from hpcaudit.importers.builders.device_work import add_device_work
from hpcaudit.importers.builders.events import EVENT, EventKind, TraceRegion, TraceThread
from hpcaudit.importers.builders.mpi_names import get_call_kind
from hpcaudit.importers.builders.run_builder import RunBuilder
from hpcaudit.importers.builders.span_tracks import create_span_region, find_span_tracks
from hpcaudit.importers.builders.trace_builder import TraceBuilder
from hpcaudit.importers.chrome import messages
from hpcaudit.importers.chrome.event_store import INTERVAL, ChromeTrack, EventStore
from hpcaudit.importers.chrome.gpu_streams import GpuStreams
from hpcaudit.importers.chrome.nesting import iter_nested_events, pair_marks
from hpcaudit.importers.chrome.producers import SESSION_ROLE, TORCH_PROFILER, get_sort_key, identify_layout
from hpcaudit.importers.parsing.input_file import InputFile
from hpcaudit.model.run import Run
from hpcaudit.model.trace import NONE, Communicator
from hpcaudit.model.trace_scratch import Array


def read_chrome_trace(source: InputFile) -> Run:
    store = EventStore()
    with closing(store.intervals):
        for file in source.siblings:
            store.add_file(file)
        return _ChromeImporter(source, store).build_run()


class _ChromeImporter:
    def __init__(self, source: InputFile, store: EventStore) -> None:
        self._source, self._store, self._layout = source, store, identify_layout(source, store)
        self._run = RunBuilder(source, self._layout.tool)
        self._gpu_streams = GpuStreams(self._run, store, self._layout)
        self._max_lifetime_ns = 0
        self._extents = store.intervals.get_stream_extents()
        self._roles = np.array([region.role if region else "" for region in self._layout.regions], object)
        self._span_tracks = find_span_tracks({track: (track[:2], name) for track, name in store.track_names.items()})
        self._track_indices = defaultdict[ChromeTrack, list[int]](list)
        self._role_counts = defaultdict[ChromeTrack, Counter[str]](Counter)
        for index, track in enumerate(store.tracks):
            self._track_indices[track].append(index)
        for (index, label), count in store.event_counts.items():
            if store.tracks[index] in self._layout.ranks:
                self._role_counts[store.tracks[index]][self._roles[label]] += count

    def build_run(self) -> Run:
        sessions = defaultdict[int, list[int]](list)
        for track, counts in self._role_counts.items():
            if counts["device"]:
                self._gpu_streams.add_operations(track, self._load_rows(track, "device"))
            if counts[SESSION_ROLE]:
                rows = self._load_rows(track, SESSION_ROLE)
                sessions[self._layout.ranks[track]] += [rows["start_ns"].min(), rows["end_ns"].max()]
        tracks_by_thread = self._group_tracks()
        if not tracks_by_thread and (work := self._gpu_streams.build_frames()):
            add_device_work(self._run, work)
            self._run.add_ranks(sorted(set(self._layout.ranks.values())), False)
            return self._run.build_run()
        trace = TraceBuilder(self._run, self._describe_threads(tracks_by_thread))
        collectives: dict[int, tuple[Array, list[str]]] = {}
        for stream, tracks in enumerate(tracks_by_thread.values()):
            thread = trace.threads[stream]
            session_ns = sessions[thread.rank] if thread.thread == 0 else []
            calls = self._add_thread(trace, stream, tracks, session_ns)
            collectives |= {stream: calls} if thread.thread == 0 else {}
        ranks = tuple(dict.fromkeys(thread.rank for thread in trace.threads))
        trace.communicators.append(Communicator(len(ranks), ranks))
        streams = {index: n for n, track in enumerate(tracks_by_thread) for index in self._track_indices[track]}
        has_messages = messages.add_messages(trace, np.concatenate(self._store.flows), streams)
        call_kinds = {get_call_kind(region.name) for region in trace.regions if region.role == "call"}
        if has_messages or not call_kinds & {"send", "receive"}:
            messages.add_collectives(trace, collectives)
        if self._layout.tool == TORCH_PROFILER and len(trace.threads) > 1:
            self._run.imported.efficiency = {"elapsed_s": self._max_lifetime_ns / 1e9}
            self._source.add_warning(
                "The host's efficiencies are not measured: torch.profiler does not record waits for threads or ranks."
            )
        trace.device_work = add_device_work(self._run, self._gpu_streams.build_frames())
        return trace.build_run()

    def _group_tracks(self) -> dict[ChromeTrack, list[ChromeTrack]]:
        """Returns the tracks of each host thread, in stream order. Only hpcaudit's exports have several per thread."""
        groups = defaultdict[ChromeTrack, list[ChromeTrack]](list)
        for track, counts in self._role_counts.items():
            owner = self._span_tracks[track].owner if track in self._span_tracks else track
            if owner and (counts["function"] or counts["call"]):
                self._layout.ranks.setdefault(owner, self._layout.ranks[track])
                groups[owner].append(track)
        for owner, tracks in groups.items():
            # A thread's samples are in the track after that of its MPI calls.
            if isinstance(owner.tid, int) and (track := owner._replace(tid=owner.tid + 1)) in self._role_counts:
                tracks += [track] if self._role_counts[track].keys() == {"sample"} else []

        def get_thread_order(track: ChromeTrack) -> tuple[object, ...]:
            # The main thread is the one that calls MPI most, or else has its process's ID, or else the lowest ID.
            call_count = self._role_counts.get(track, Counter())["call"]
            return (
                self._layout.ranks[track],
                -call_count,
                track.tid != track.pid or track.pid in range(2**10),
                get_sort_key(track.tid),
            )

        return {owner: groups[owner] for owner in sorted(groups, key=get_thread_order)}

    def _describe_threads(self, tracks_by_thread: dict[ChromeTrack, list[ChromeTrack]]) -> list[TraceThread]:
        threads, thread_counts = [], Counter[int]()
        team = {span_track.owner for span_track in self._span_tracks.values() if span_track.name == "OpenMP"}
        for track in tracks_by_thread:
            rank = self._layout.ranks[track]
            label, _, host = self._store.process_names.get(track[:2], "").partition(" on ")
            host_name = host if label.startswith("Rank ") and host else None
            threads.append(TraceThread(rank, thread_counts[rank], host_name, "openmp" if track in team else "pthread"))
            thread_counts[rank] += 1
        return threads

    def _load_rows(self, track: ChromeTrack, *roles: str) -> Array:
        extents = np.concatenate(
            [self._extents[index] for index in self._track_indices[track] if index in self._extents]
        )
        rows = pair_marks(self._source, self._store.intervals.read_extents(extents), self._store.last_ns)
        is_selected = np.isin(self._roles, roles)[rows["label"]]
        rows = rows if is_selected.all() else rows[is_selected]
        if offset_ns := self._layout.clock_offsets_ns.get(track.file_index):
            rows["start_ns"] += offset_ns
            rows["end_ns"] += offset_ns
        return rows

    def _load_host_rows(self, trace: TraceBuilder, track: ChromeTrack) -> Array:
        """Replaces each row's label by the ID of its region."""
        rows = self._load_rows(track, "function", "call", "sample")
        region_ids = np.zeros(len(self._roles), np.int32)
        for label in np.flatnonzero(np.bincount(rows["label"])).tolist():
            region = self._layout.regions[label] or TraceRegion("")
            is_span = track in self._span_tracks
            region_ids[label] = trace.intern_region(
                create_span_region(self._span_tracks[track].name, region.name) if is_span else region
            )
        rows["label"] = region_ids[rows["label"]]
        return rows

    def _add_thread(
        self, trace: TraceBuilder, stream: int, tracks: list[ChromeTrack], session_ns: list[int]
    ) -> tuple[Array, list[str]]:
        """`session_ns` extends the thread's lifetime. Returns the thread's collective calls and their names."""
        parts = [self._load_host_rows(trace, track) for track in tracks]
        rows = parts.pop() if len(parts) == 1 else np.concatenate([np.zeros(0, INTERVAL), *parts])
        regions = list(trace.regions)

        def add_lifetime_event(time_ns: int) -> None:
            trace.add_events(np.array([(time_ns, NONE, stream, EventKind.ALIVE)], EVENT))

        bounds_ns = [*session_ns, rows["start_ns"].min(), rows["end_ns"].max()]
        self._max_lifetime_ns = max(self._max_lifetime_ns, int(max(bounds_ns) - min(bounds_ns)))
        if session_ns:
            add_lifetime_event(min(bounds_ns))
        for events in iter_nested_events(self._source, rows, np.array([r.role == "sample" for r in regions]), stream):
            trace.add_events(events)
        if session_ns:
            add_lifetime_event(max(bounds_ns))
        names = [region.name for region in regions]
        self._gpu_streams.add_launches(trace.threads[stream].rank, rows[rows["correlation"] != NONE], names)
        is_collective = np.array([r.role == "call" and get_call_kind(r.name) == "collective" for r in regions])
        calls = rows.compress(is_collective[rows["label"]])
        calls = calls.take(np.argsort(calls["start_ns"], kind="stable"))
        return calls, [names[label] for label in calls["label"].tolist()]
