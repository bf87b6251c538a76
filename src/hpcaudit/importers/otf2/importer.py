"""OTF2 archives, as Score-P, EZTrace and others write them."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import polars as pl

from hpcaudit.importers.builders.device_work import add_device_work
from hpcaudit.importers.builders.events import EVENT, EventKind, TraceRegion, TraceThread, create_mpi_region
from hpcaudit.importers.builders.mpi_names import normalise_mpi_name
from hpcaudit.importers.builders.run_builder import RunBuilder
from hpcaudit.importers.builders.span_tracks import create_span_region, find_span_tracks, interleave_events
from hpcaudit.importers.builders.trace_builder import TraceBuilder
from hpcaudit.importers.otf2 import definitions
from hpcaudit.importers.otf2.operations import IS_OPERATION, MPI, CommunicatorMap
from hpcaudit.importers.otf2.records import ENTERED, FIELDS, TICK, TYPE, RecordType, iter_records
from hpcaudit.importers.parsing.input_file import InputFile
from hpcaudit.model.run import Run
from hpcaudit.model.trace import NONE
from hpcaudit.model.trace_scratch import Array

_CPU_THREAD, _DEVICE_STREAM = 1, 2
_OPENMP = 3
_GROUPS = {5: "CUDA", 23: "HIP"}
# Roles in which a thread waits or runs the runtime: critical, barriers, flush, ordered, and creating or awaiting tasks.
_OPENMP_WAITS, _FILE_ROLES = (12, 15, 16, 17, 18, 21, 22), (27, 38)
_WAITS = re.compile(
    r"OpenMP (implicit )?barrier|GOMP_barrier|omp_set_(nest_)?lock|pthread_(join|barrier_w|cond_\w*wait)"
)
_COUNTERS = ("PAPI_TOT_INS|instructions", "PAPI_TOT_CYC|(cpu-)?cycles")
_MAX_TIME_NS, _MAX_COUNT = 2**55, 2**48
_EVENT_KINDS = np.full(256, NONE, np.int32)
(
    _EVENT_KINDS[[RecordType.ENTER, RecordType.ENTER_CONTEXT]],
    _EVENT_KINDS[[RecordType.LEAVE, RecordType.LEAVE_CONTEXT]],
) = EventKind.ENTER, EventKind.LEAVE
_EVENT_KINDS[[RecordType.THREAD_BEGIN, RecordType.THREAD_END, RecordType.PROGRAM_BEGIN, RecordType.PROGRAM_END]] = (
    EventKind.ALIVE
)
_EVENT_KINDS[RecordType.SAMPLE_CONTEXT], _EVENT_KINDS[RecordType.METRIC] = EventKind.SAMPLE, EventKind.INSTRUCTIONS


def read_otf2_archive(source: InputFile) -> Run:
    return _Otf2Importer(source).build_run()


class _Otf2Importer:
    def __init__(self, source: InputFile) -> None:
        self._source, self._anchor = source, definitions.read_anchor(source)
        self._event_directory = source.path.with_suffix("")
        definitions_path = source.path.with_suffix(".def")
        if not definitions_path.is_file():
            raise source.build_error(
                f"is only an OTF2 anchor file. Copy {definitions_path.name} and {self._event_directory.name}/ too."
            )
        self._definitions = global_definitions = definitions.read_definitions(
            source.open_sibling(definitions_path), self._anchor.definition_chunk_bytes
        )
        span_tracks = find_span_tracks(
            {
                location_id: (location.process, global_definitions.get_string(location.name))
                for location_id, location in global_definitions.locations.items()
            }
        )
        self._span_tracks = defaultdict[int | None, dict[int, str]](dict)
        for location_id, span_track in span_tracks.items():
            self._span_tracks[span_track.owner][location_id] = span_track.name
        cpus = {
            location_id: location
            for location_id, location in sorted(global_definitions.locations.items())
            if location.kind == _CPU_THREAD and (location_id not in span_tracks or location_id in self._span_tracks)
        }
        if global_definitions.ticks_per_s <= 0 or not cpus:
            raise source.build_error(f"has no clock or no thread in {definitions_path.name}.")
        world = [
            location_id for location_id in global_definitions.paradigm_locations.get(MPI, []) if location_id in cpus
        ]
        processes = dict.fromkeys(cpus[location_id].process for location_id in (*world, *cpus))
        self._ranks = {process: rank for rank, process in enumerate(processes)}
        # The location in MPI's location group is the main thread.
        main_locations = set(world)
        self._locations = sorted(
            cpus, key=lambda location_id: (self._ranks[cpus[location_id].process], location_id not in main_locations)
        )
        kind = (
            "openmp" if any(region.paradigm == _OPENMP for region in global_definitions.regions.values()) else "pthread"
        )
        threads, thread_counts = [], Counter[int]()
        for process in (cpus[location_id].process for location_id in self._locations):
            threads.append(TraceThread(self._ranks[process], thread_counts[process], self._get_host(process), kind))
            thread_counts[process] += 1
        self._is_eztrace = "EZTrace finalize" in global_definitions.strings.values()
        creator = self._anchor.creator or "EZTrace" * self._is_eztrace
        self._run = RunBuilder(source, f"OTF2 ({creator})" if creator else "OTF2")
        self._trace = TraceBuilder(self._run, threads)
        ranks = [
            self._ranks[cpus[location_id].process] if location_id in cpus else NONE
            for location_id in global_definitions.paradigm_locations.get(MPI, [])
        ]
        self._communicators = CommunicatorMap(global_definitions, ranks)
        self._trace.communicators = self._communicators.communicators
        self._regions: dict[tuple[int, bool, str], int] = {}

    def _get_host(self, process: int) -> str | None:
        """Returns None for EZTrace, whose system tree has one node, named after the program."""
        definition = self._definitions.processes.get(process)
        name, kind = self._definitions.nodes.get(definition.node if definition else NONE, (NONE, NONE))
        return self._definitions.get_string(name) if "node" in self._definitions.get_string(kind).lower() else None

    def build_run(self) -> Run:
        for stream, location in enumerate(self._locations):
            if self._source.progress:
                self._source.progress("Reading", stream / len(self._locations))
            for events in self._read_thread_events(stream, location):
                self._trace.add_events(events)
        devices = [
            (location_id, location)
            for location_id, location in self._definitions.locations.items()
            if location.kind == _DEVICE_STREAM
        ]
        work = [self._read_device(stream, *location) for stream, location in enumerate(devices)]
        self._trace.device_work = add_device_work(self._run, work)
        return self._trace.build_run()

    def _open_location(self, location: int) -> tuple[definitions.LocalDefinitions, Callable[[], Iterator[Array]]]:
        file = self._source.open_sibling(self._event_directory / f"{location}.evt")
        local = definitions.read_local_definitions(
            self._source.open_sibling(file.path.with_suffix(".def")), self._anchor.definition_chunk_bytes
        )

        def iter_batches() -> Iterator[Array]:
            if not file.path.is_file():
                self._source.mark_incomplete("lacks the event files of some locations")
                return
            for rows in iter_records(file, self._anchor.event_chunk_bytes, self._find_counter_indices(local)):
                times_ns = self._convert_to_ns(rows[:, TICK : ENTERED + 1], local.offsets)
                rows[:, TICK : ENTERED + 1] = times_ns.clip(0, _MAX_TIME_NS)
                if not (is_valid := np.abs(times_ns[:, 0]) < _MAX_TIME_NS).all():
                    self._source.mark_invalid("some timestamps")
                yield rows if is_valid.all() else rows[is_valid]

        return local, iter_batches

    def _convert_to_ns(self, ticks: Array, offsets: dict[int, int]) -> Array:
        """Applies the clock offsets, interpolated and extrapolated linearly between their measurements."""
        elapsed_ticks = (ticks - self._definitions.first_tick).astype(np.float64)
        if len(offsets) > 1:
            times, values = np.array(
                sorted((tick - self._definitions.first_tick, offset) for tick, offset in offsets.items()), np.float64
            ).T
            segment = np.searchsorted(times[1:-1], elapsed_ticks)
            slopes = np.diff(values) / np.maximum(np.diff(times), 1)
            elapsed_ticks += values[segment] + slopes[segment] * (elapsed_ticks - times[segment])
        return np.rint(elapsed_ticks * (1e9 / self._definitions.ticks_per_s))

    def _find_counter_indices(self, local: definitions.LocalDefinitions) -> tuple[int, int, int]:
        global_definitions = self._definitions
        for metric_set_id, members in global_definitions.metric_sets.items():
            names = [global_definitions.get_string(global_definitions.metrics.get(member, NONE)) for member in members]
            indices = [
                [index for index, name in enumerate(names) if re.fullmatch(pattern, name)] for pattern in _COUNTERS
            ]
            if all(indices):
                local_ids = {
                    global_id: local_id for local_id, global_id in local.maps.get(definitions.METRIC_MAP, {}).items()
                }
                return local_ids.get(metric_set_id, metric_set_id), indices[0][0], indices[1][0]
        return -2, 0, 0

    def _read_thread_events(self, stream: int, location: int) -> Iterable[Array]:
        if location not in self._span_tracks:
            return self._iter_location_events(stream, location, "")
        span_tracks = [
            (
                span_track,
                np.concatenate([np.zeros(0, EVENT), *self._iter_location_events(stream, track_location, span_track)]),
            )
            for track_location, span_track in ({location: ""} | self._span_tracks[location]).items()
        ]
        return [interleave_events(span_tracks)]

    def _iter_location_events(self, stream: int, location: int, span_track: str) -> Iterator[Array]:
        local, iter_batches = self._open_location(location)
        operations, previous_reading = [], None
        for rows in iter_batches():
            operations.append(rows[IS_OPERATION[rows[:, TYPE]]])
            rows = rows[_EVENT_KINDS[rows[:, TYPE]] != NONE]
            for name in rows[rows[:, TYPE] == RecordType.PROGRAM_BEGIN, FIELDS][: int(stream == 0)].tolist():
                self._run.command = self._definitions.get_string(local.maps.get(0, {}).get(name, name))
            # One counter reading becomes two events: instructions and cycles.
            readings = rows[rows[:, TYPE] == RecordType.METRIC, FIELDS : FIELDS + 2]
            rows = np.repeat(rows, 1 + (rows[:, TYPE] == RecordType.METRIC), axis=0) if len(readings) else rows
            events = np.zeros(len(rows), EVENT)
            events["time_ns"], events["stream"], events["kind"] = rows[:, TICK], stream, _EVENT_KINDS[rows[:, TYPE]]
            events["value"] = self._map_region_ids(rows, local, span_track)
            # EZTrace's internal regions do not nest, and are not user code.
            is_internal = np.isin(events["value"], self._get_eztrace_regions(stream)) & (
                events["kind"] <= EventKind.LEAVE
            )
            events["kind"][is_internal] = EventKind.ALIVE
            if len(readings):
                counts = np.diff(
                    readings, axis=0, prepend=readings[:1] if previous_reading is None else previous_reading
                )
                previous_reading, reading_rows = readings[-1:], np.flatnonzero(rows[:, TYPE] == RecordType.METRIC)
                events["value"][reading_rows], events["kind"][reading_rows[1::2]] = counts.ravel(), EventKind.CYCLES
                if counts.min() < 0 or counts.max() >= _MAX_COUNT:
                    self._source.mark_invalid("the counts of instructions and cycles")
                    self._run.imported.missing_fields |= {"instructions", "cycles"}
            yield events
        if any(map(len, operations)):
            communicator_ids = local.maps.get(definitions.COMMUNICATOR_MAP, {})
            self._trace.add_operations(
                self._communicators.extract_operations(np.concatenate(operations), communicator_ids, stream)
            )

    def _get_eztrace_regions(self, stream: int) -> list[int]:
        """EZTrace's internal regions. A worker keeps "Working", the only record of when it runs."""
        names = ["EZTrace finalize", *["Working"] * (self._trace.threads[stream].thread == 0)]
        return [self._trace.intern_region(TraceRegion(name)) for name in names] if self._is_eztrace else []

    def _map_region_ids(self, rows: Array, local: definitions.LocalDefinitions, span_track: str) -> Array:
        region_ids = np.zeros(len(rows), np.int64)
        types = rows[:, TYPE]
        for kinds in (
            (RecordType.ENTER, RecordType.LEAVE),
            (RecordType.ENTER_CONTEXT, RecordType.LEAVE_CONTEXT),
            (RecordType.SAMPLE_CONTEXT,),
        ):
            row_indices = np.flatnonzero((types == kinds[0]) | (types == kinds[-1]))
            local_ids, positions = np.unique(rows[row_indices, FIELDS], return_inverse=True)
            interned = [
                self._intern_region(
                    self._get_global_region_id(local_id, kinds[0], local),
                    kinds[0] == RecordType.SAMPLE_CONTEXT,
                    span_track,
                )
                for local_id in local_ids.tolist()
            ]
            region_ids[row_indices] = np.array(interned, np.int64)[positions]
        return region_ids

    def _get_global_region_id(self, local_id: int, kind: RecordType, local: definitions.LocalDefinitions) -> int:
        if kind == RecordType.ENTER:
            return local.maps.get(definitions.REGION_MAP, {}).get(local_id, local_id)
        return self._definitions.contexts.get(local.maps.get(definitions.CONTEXT_MAP, {}).get(local_id, local_id), NONE)

    def _get_region_name(self, region_id: int) -> str:
        definition = self._definitions.regions.get(region_id)
        return (self._definitions.get_string(definition.name) if definition else "") or f"(region {region_id})"

    def _intern_region(self, region_id: int, is_sampled: bool, span_track: str) -> int:
        if (key := (region_id, is_sampled, span_track)) not in self._regions:
            _, role, paradigm = self._definitions.regions.get(region_id, (NONE, NONE, NONE))
            name = self._get_region_name(region_id)
            group = "IO" if role in _FILE_ROLES else _GROUPS.get(paradigm, "USER")
            region = TraceRegion(name, group, is_useful=paradigm not in _GROUPS)
            if is_sampled:
                region = region._replace(role="sample")
            elif span_track:
                region = create_span_region(span_track, name)
            elif call := normalise_mpi_name(name):
                region = create_mpi_region(call)
            elif (paradigm == _OPENMP and role in _OPENMP_WAITS) or _WAITS.match(name):
                region = TraceRegion(name, "PTHREAD" if name.startswith("pthread") else "OMP", is_useful=False)
            elif name in ("TRACE BUFFER FLUSH", "MEASUREMENT OFF"):
                region = TraceRegion(name, "ETC", is_useful=False)
            self._regions[key] = self._trace.intern_region(region)
        return self._regions[key]

    def _read_device(self, stream: int, location_id: int, location: definitions.LocationDefinition) -> pl.DataFrame:
        local, iter_batches = self._open_location(location_id)
        rows = np.concatenate(
            [np.zeros((0, FIELDS + 1), np.int64), *(rows[:, : FIELDS + 1] for rows in iter_batches())]
        )
        rows = rows[np.isin(rows[:, TYPE], (RecordType.ENTER, RecordType.LEAVE))]
        begins = np.flatnonzero((rows[:-1, TYPE] == RecordType.ENTER) & (rows[1:, TYPE] == RecordType.LEAVE))
        names = [
            self._get_region_name(self._get_global_region_id(region, RecordType.ENTER, local))
            for region in rows[begins, FIELDS].tolist()
        ]
        context = self._definitions.processes.get(location.process)
        device = self._definitions.get_string(
            self._definitions.nodes.get(context.node if context else NONE, (NONE,))[0]
        )
        return pl.DataFrame(
            {
                "start_ns": rows[begins, TICK],
                "end_ns": rows[begins + 1, TICK],
                "name": pl.Series(names, dtype=pl.String),
            }
        ).with_columns(
            rank=self._ranks.get(location.process, self._ranks.get(context.creator if context else NONE, 0)),
            device=int(device) if re.fullmatch(r"[0-9]{1,4}", device) else 0,
            stream=stream,
        )
