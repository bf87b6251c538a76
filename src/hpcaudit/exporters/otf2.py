"""Writes OTF2 archives, for Vampir, Scalasca and ViTE, through the `otf2` package.

Its Python classes write the definitions. They take 10 microseconds per event, so a Numba kernel calls the C library
directly. That needs three private members (`_ref`, `_number_of_events_written` and `_update_timestamps`), which is why
pyproject.toml bounds the package's minor version.
"""

import ctypes
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hpcaudit.errors import HpcauditError
from hpcaudit.model.jit import compile_kernel
from hpcaudit.model.trace import NONE, OperationKind
from hpcaudit.model.trace_scratch import Array
from hpcaudit.model.trace_timeline import TimeChunk, TraceTimeline, look_up_values

_EVENTS = (
    *("Enter", "Leave", "MpiSend", "MpiIsend", "MpiIsendComplete", "MpiRecv", "MpiIrecvRequest", "MpiIrecv"),
    *("MpiRequestCancelled", "MpiCollectiveBegin", "MpiCollectiveEnd"),
    *("NonBlockingCollectiveRequest", "NonBlockingCollectiveComplete"),
)
# Each event's function takes the writer, its attributes, the time, and up to six more integers.
_FIELD_COUNT = 6
_WRITE_EVENT = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * (3 + _FIELD_COUNT))
_NO_ROOT = 2**32 - 1
_CHUNK_BYTES = 256 * 1024


def write_timeline(timeline: TraceTimeline, path: Path) -> None:
    """`path` becomes a directory that holds the anchor file `traces.otf2`."""
    try:
        import _otf2
        import otf2
    except ImportError as error:
        raise HpcauditError(
            "OTF2 export needs the otf2 package: pip install otf2, which needs a C compiler.\n"
            "Without it, use --to perfetto or --to paraver."
        ) from error
    functions = tuple(_WRITE_EVENT((f"OTF2_EvtWriter_{name}", _otf2.Config.conf.lib)) for name in _EVENTS)
    with otf2.writer.open(str(path), timer_resolution=10**9, chunk_size_events=_CHUNK_BYTES) as archive:
        writer = _Otf2Writer(timeline, otf2, archive)
        for events in timeline.iterate_sorted_events(writer.build_events, "order"):
            if _write_events(functions, writer.attach_writer_handles(events)):
                raise HpcauditError(f"The OTF2 library could not write to {path}. Check the free space there.")
        writer.set_time_range()


@compile_kernel
def _write_events(functions: Any, events: Array) -> int:
    for row in range(len(events)):
        fields = events[row]
        error: int = functions[fields[0]](
            fields[1], 0, fields[2], fields[3], fields[4], fields[5], fields[6], fields[7], fields[8]
        )
        if error:
            return error
    return 0


class _Otf2Writer:
    """Each thread is a location, and so is each of its span tracks, since a location's regions must nest."""

    def __init__(self, timeline: TraceTimeline, otf2: Any, archive: Any) -> None:
        self._timeline, self._otf2, self._archive = timeline, otf2, archive
        trace, define = timeline.trace, archive.definitions
        self._tracks_per_stream = len(timeline.span_tracks) + 1
        machine = define.system_tree_node("machine", class_name="machine")
        hosts = {stream.rank: stream.host for stream in timeline.streams.values()}
        nodes = {host: define.system_tree_node(host, class_name="node", parent=machine) for host in set(hosts.values())}
        self._groups = {
            rank: define.location_group(f"MPI Rank {rank}", system_tree_parent=nodes[host])
            for rank, host in hosts.items()
        }
        self._locations: dict[int, Any] = {}
        self._first_gpu_track = len(trace.streams) * self._tracks_per_stream
        for index, track in timeline.gpu_tracks.items():
            group = define.location_group(
                f"GPU {track.device} of rank {track.rank}",
                location_group_type=otf2.LocationGroupType.ACCELERATOR,
                system_tree_parent=define.system_tree_node(str(track.device), "GPU", nodes[hosts[track.rank]]),
                creating_location_group=self._groups[track.rank],
            )
            location = define.location(track.name, type=otf2.LocationType.ACCELERATOR_STREAM, group=group)
            self._locations[self._first_gpu_track + index] = location
            archive.event_writer_from_location(location)
        main_locations = [
            self._intern_location(index * self._tracks_per_stream)
            for index in trace.main_streams
            if index in timeline.streams
        ]
        main_location_by_rank = dict(zip(hosts, main_locations, strict=True))
        mpi = {"paradigm": otf2.Paradigm.MPI}
        define.group("MPI", group_type=otf2.GroupType.COMM_LOCATIONS, members=main_locations, **mpi)
        positions = []
        for index, communicator in enumerate(trace.communicators):
            members = [rank for rank in communicator.members if rank in hosts]
            name = f"Communicator {index}" if index else "MPI_COMM_WORLD"
            locations = [main_location_by_rank[rank] for rank in members]
            define.comm(name, group=define.group(name, group_type=otf2.GroupType.COMM_GROUP, members=locations, **mpi))
            positions += [(index, rank, position) for position, rank in enumerate(members)]
        schema = {"communicator": pl.Int32, "peer": pl.Int32, "position": pl.Int64}
        self._positions = pl.DataFrame(positions, schema, orient="row")

        calls = {name: define.region(name, **mpi)._ref for name in dict.fromkeys(site.call for site in trace.sites)}
        self._site_regions = [calls[site.call] for site in trace.sites]
        paradigms = {"OpenMP": otf2.Paradigm.OPENMP, "Region": otf2.Paradigm.USER, "CUDA": otf2.Paradigm.CUDA}
        self._label_regions = [
            define.region(label.name, paradigm=paradigms.get(label.group, otf2.Paradigm.NONE))._ref
            for label in trace.labels
        ]
        self._gpu_regions = [define.region(name, paradigm=otf2.Paradigm.CUDA)._ref for name in trace.gpu.names]
        self._collectives = [self._get_collective_type(site.call) for site in trace.sites]

    def _get_collective_type(self, call: str) -> int:
        kinds = self._otf2.CollectiveOp
        name = call.removeprefix("MPI_").removesuffix("_c").upper().replace("NEIGHBOR_", "")
        creates = any(word in name for word in ("CREATE", "DUP", "SPLIT", "SUB", "MERGE", "OPEN", "ALLOCATE"))
        fallback = kinds.CREATE_HANDLE if creates else kinds.BARRIER
        return int(getattr(kinds, name, getattr(kinds, name.removeprefix("I"), fallback)).value)

    def _intern_location(self, track: int) -> Any:
        if track not in self._locations:
            stream_index, track_offset = divmod(track, self._tracks_per_stream)
            stream = self._timeline.streams[stream_index]
            name = f"Thread {stream.thread}" + (
                f": {self._timeline.span_tracks[track_offset - 1]}" if track_offset else ""
            )
            self._locations[track] = self._archive.definitions.location(name, group=self._groups[stream.rank])
            self._archive.event_writer_from_location(self._locations[track])
        return self._locations[track]

    def build_events(self, chunk: TimeChunk) -> pl.DataFrame:
        def select_events(
            frame: pl.DataFrame, name: str, position: tuple[pl.Expr, str, pl.Expr], *fields: pl.Expr | str
        ) -> pl.DataFrame:
            values = {str(index): fields[index] if index < len(fields) else 0 for index in range(_FIELD_COUNT)}
            with_fields = frame.with_columns(
                event=_EVENTS.index(name), track=position[0], time_ns=position[1], order=position[2], **values
            )
            return with_fields.select("event", "track", "time_ns", *values, "order").cast(pl.Int64)

        def locate_in_call(stream: str, time_ns: str, call: str, step: int) -> tuple[pl.Expr, str, pl.Expr]:
            return pl.col(stream) * self._tracks_per_stream, time_ns, pl.col(call).cast(pl.Int64) * 4 + step

        call, span = (
            look_up_values("site", self._site_regions, pl.Int64),
            look_up_values("label", self._label_regions, pl.Int64),
        )
        span_track = pl.col("stream") * self._tracks_per_stream + pl.col("span_track") + 1
        gpu, work = pl.col("track") + self._first_gpu_track, look_up_values("name", self._gpu_regions, pl.Int64)
        posted, done = (
            locate_in_call("stream", "start_ns", "posted", 1),
            locate_in_call("done_stream", "done_ns", "completed", 2),
        )
        operations = chunk.operations.join(self._positions, ["communicator", "peer"], "left", maintain_order="left")
        operations = operations.with_columns(site=self._timeline.trace.calls["site"][operations["posted"].to_numpy()])
        kind, is_blocking = pl.col("kind"), pl.col("posted") == pl.col("completed")
        is_complete, has_peer = pl.col("done_ns").is_not_null(), pl.col("position").is_not_null()
        sends = operations.filter(
            kind.is_in([OperationKind.SEND.value, OperationKind.SYNCHRONOUS_SEND.value]), has_peer
        )
        receives = operations.filter(kind == OperationKind.RECEIVE.value, has_peer)
        cancelled = operations.filter(kind == OperationKind.CANCELLED.value, pl.col("completed") != NONE, is_complete)
        collectives = operations.filter(kind >= OperationKind.BARRIER.value, is_complete)
        envelope, root = ("position", "communicator", "tag"), pl.col("position").fill_null(_NO_ROOT)
        summary = (
            look_up_values("site", self._collectives, pl.Int64),
            "communicator",
            root,
            "sent_bytes",
            "received_bytes",
        )
        return pl.concat(
            [
                select_events(chunk.calls, "Enter", locate_in_call("stream", "start_ns", "call", 0), call),
                select_events(chunk.calls, "Leave", locate_in_call("stream", "end_ns", "call", 3), call),
                select_events(chunk.spans, "Enter", (span_track, "start_ns", pl.col("span")), span),
                select_events(chunk.spans, "Leave", (span_track, "end_ns", -pl.col("span") - 1), span),
                select_events(chunk.gpu, "Enter", (gpu, "start_ns", pl.col("work")), work),
                select_events(chunk.gpu, "Leave", (gpu, "end_ns", pl.col("work")), work),
                select_events(sends.filter(is_blocking), "MpiSend", posted, *envelope, "sent_bytes"),
                select_events(sends.filter(~is_blocking), "MpiIsend", posted, *envelope, "sent_bytes", "operation"),
                select_events(sends.filter(~is_blocking, is_complete), "MpiIsendComplete", done, "operation"),
                select_events(receives.filter(is_blocking, is_complete), "MpiRecv", done, *envelope, "received_bytes"),
                select_events(
                    pl.concat([receives.filter(~is_blocking), cancelled]), "MpiIrecvRequest", posted, "operation"
                ),
                select_events(
                    receives.filter(~is_blocking, is_complete),
                    "MpiIrecv",
                    done,
                    *envelope,
                    "received_bytes",
                    "operation",
                ),
                select_events(cancelled, "MpiRequestCancelled", done, "operation"),
                select_events(collectives.filter(is_blocking), "MpiCollectiveBegin", posted),
                select_events(collectives.filter(is_blocking), "MpiCollectiveEnd", done, *summary),
                select_events(collectives.filter(~is_blocking), "NonBlockingCollectiveRequest", posted, "operation"),
                select_events(
                    collectives.filter(~is_blocking), "NonBlockingCollectiveComplete", done, *summary, "operation"
                ),
            ]
        )

    def attach_writer_handles(self, events: pl.DataFrame) -> Array:
        """Replaces each track by its writer's handle, and updates the package's event count for that location."""
        handles = {}
        for track, count in events["track"].value_counts().sort("track").iter_rows():
            location = self._intern_location(track)
            location._number_of_events_written += count
            handles[track] = ctypes.cast(
                self._archive.event_writer_from_location(location).handle, ctypes.c_void_p
            ).value
        rows = events.with_columns(pl.col("track").replace_strict(handles, return_dtype=pl.Int64)).drop("order")
        return np.require(rows.to_numpy(order="c"), np.int64, ["C", "W"])

    def set_time_range(self) -> None:
        for time_ns in (self._timeline.begin_ns, self._timeline.end_ns):
            self._archive._update_timestamps(time_ns)
