"""Perfetto's native format: track events, as in protos/perfetto/trace/ of its repository."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from hpcaudit.exporters.protobuf import EncodedRows, encode_field, encode_fixed64, encode_integer, encode_message
from hpcaudit.model.trace_scratch import Array
from hpcaudit.model.trace_timeline import COUNTER_NAMES, TimeChunk, TraceTimeline

# Field numbers, by message.
_PACKET = 1
_TIMESTAMP, _SEQUENCE, _EVENT, _INTERNED, _SEQUENCE_FLAGS, _DESCRIPTOR = 8, 10, 11, 12, 13, 60
_ANNOTATION, _TYPE, _NAME, _TRACK, _SOURCE, _COUNTER_VALUE, _FLOW, _FLOW_END = 4, 9, 10, 11, 34, 44, 47, 48
_UUID, _TRACK_NAME, _PROCESS, _PARENT, _COUNTER = 1, 2, 3, 5, 8
_PID, _PROCESS_NAME = 1, 6
_EVENT_NAMES, _ANNOTATION_NAMES, _SOURCES = 2, 3, 4
_ANNOTATION_NAME, _ANNOTATION_VALUE = 1, 4

_BEGIN, _END, _INSTANT, _COUNT = 1, 2, 3, 4
_STATE_CLEARED, _NEEDS_STATE = 1, 2
_ANNOTATIONS = ("bytes", "tag", "calls")


def write_timeline(timeline: TraceTimeline, path: Path) -> None:
    writer = _PerfettoWriter(timeline)
    with path.open("wb") as file:
        file.write(writer.encode_header())
        for chunk in timeline.iterate_chunks():
            file.writelines(writer.encode_chunk(chunk))


class _PerfettoWriter:
    def __init__(self, timeline: TraceTimeline) -> None:
        self._timeline, trace = timeline, timeline.trace
        self._track_names = ["MPI", "Samples", *COUNTER_NAMES, *timeline.span_tracks]
        self._described: set[int] = set()
        self._names = ["send", "receive", *(site.call for site in trace.sites), "launch"]
        self._first_label = len(self._names) + 1
        self._names += [label.name for label in trace.labels]
        self._first_stack = len(self._names) + 1
        self._names += [stack.function for stack in trace.stacks]
        self._first_gpu_name = len(self._names) + 1
        self._names += trace.gpu.names
        self._first_gpu_track = trace.rank_count + 1 + len(trace.streams) * len(self._track_names)

    def encode_header(self) -> bytes:
        interned = [
            encode_field(field, encode_field(1, interned_id) + encode_field(2, name))
            for field, names in ((_EVENT_NAMES, self._names), (_ANNOTATION_NAMES, _ANNOTATIONS))
            for interned_id, name in enumerate(names, 1)
        ]
        for interned_id, site in enumerate(self._timeline.trace.sites, 1):
            location_fields = enumerate((interned_id, site.file, site.function, site.line), 1)
            interned.append(
                encode_field(
                    _SOURCES, b"".join(encode_field(field, value) for field, value in location_fields if value)
                )
            )
        state = (
            encode_field(_SEQUENCE, 1)
            + encode_field(_SEQUENCE_FLAGS, _STATE_CLEARED)
            + encode_field(_INTERNED, b"".join(interned))
        )
        packets = [encode_field(_PACKET, state)]
        for rank, host in {stream.rank: stream.host for stream in self._timeline.streams.values()}.items():
            # Process 0 is the kernel's to Perfetto.
            process = encode_field(_PID, rank + 1) + encode_field(_PROCESS_NAME, f"Rank {rank} on {host}")
            packets.append(
                encode_field(
                    _PACKET, encode_field(_DESCRIPTOR, encode_field(_UUID, rank + 1) + encode_field(_PROCESS, process))
                )
            )
        for interned_id, track in self._timeline.gpu_tracks.items():
            fields = encode_field(_UUID, self._first_gpu_track + interned_id) + encode_field(_PARENT, track.rank + 1)
            packets.append(
                encode_field(_PACKET, encode_field(_DESCRIPTOR, fields + encode_field(_TRACK_NAME, track.name)))
            )
        return b"".join(packets)

    def encode_chunk(self, chunk: TimeChunk) -> Iterator[bytes]:
        calls, spans, messages = chunk.calls, chunk.spans, chunk.messages
        sites = calls["site"].to_numpy()
        details = encode_integer(_NAME, sites + 3) + encode_integer(_SOURCE, sites + 1)
        if (calls["count"] > 1).any():
            details += _encode_annotation("calls", calls["count"])
        yield from self._encode_slices(calls, 0, details)
        span_tracks = spans["span_track"].to_numpy() + 2 + len(COUNTER_NAMES)
        yield from self._encode_slices(
            spans, span_tracks, encode_integer(_NAME, spans["label"].to_numpy() + self._first_label)
        )

        flows = messages["operation"].to_numpy() + 1
        details = _encode_annotation("bytes", messages["bytes"]) + _encode_annotation("tag", messages["tag"])
        yield from self._encode_instants(
            messages["stream"],
            0,
            messages["start_ns"],
            encode_integer(_NAME, 1) + encode_fixed64(_FLOW, flows) + details,
        )
        yield from self._encode_instants(
            messages["to_stream"],
            0,
            messages["arrived_ns"],
            encode_integer(_NAME, 2) + encode_fixed64(_FLOW_END, flows),
        )
        functions = encode_integer(_NAME, chunk.samples["stack"].to_numpy() + self._first_stack)
        yield from self._encode_instants(chunk.samples["stream"], 1, chunk.samples["time_ns"], functions)
        counters = chunk.counters
        values = encode_fixed64(_COUNTER_VALUE, counters["value"].to_numpy())
        yield from self._encode_instants(
            counters["stream"], counters["counter"].to_numpy() + 2, counters["time_ns"], values, _COUNT
        )
        yield from self._encode_gpu_work(chunk.gpu)

    def _encode_gpu_work(self, work: pl.DataFrame) -> Iterator[bytes]:
        groups = work.group_by("is_kernel", is_launched=pl.col("launch_ns").is_not_null(), maintain_order=True)
        for (is_kernel, is_launched), rows_of_kind in groups:
            details = encode_integer(_TYPE, _BEGIN) + encode_integer(
                _NAME, rows_of_kind["name"].to_numpy() + self._first_gpu_name
            )
            if not is_kernel:
                details += _encode_annotation("bytes", rows_of_kind["bytes"])
            if is_launched:
                flows = rows_of_kind["work"].to_numpy() + len(self._timeline.trace.operations) + 1
                track_offsets = (rows_of_kind["from_span_track"] + 2 + len(COUNTER_NAMES)).fill_null(0).to_numpy()
                launch = encode_integer(_NAME, self._first_label - 1) + encode_fixed64(_FLOW, flows)
                yield from self._encode_instants(
                    rows_of_kind["from_stream"], track_offsets, rows_of_kind["launch_ns"], launch
                )
                details += encode_fixed64(_FLOW_END, flows)
            tracks = rows_of_kind["track"].to_numpy().astype(np.int64) + self._first_gpu_track
            begins = _encode_packet(rows_of_kind["start_ns"], tracks, details)
            yield (begins + _encode_packet(rows_of_kind["end_ns"], tracks, encode_integer(_TYPE, _END))).to_bytes()

    def _encode_slices(self, frame: pl.DataFrame, track_offsets: Array | int, details: EncodedRows) -> Iterator[bytes]:
        tracks, descriptors = self._describe_tracks(frame["stream"], track_offsets)
        if len(tracks):
            begins = _encode_packet(frame["start_ns"], tracks, encode_integer(_TYPE, _BEGIN) + details)
            yield (
                descriptors + (begins + _encode_packet(frame["end_ns"], tracks, encode_integer(_TYPE, _END))).to_bytes()
            )

    def _encode_instants(
        self,
        streams: pl.Series,
        track_offsets: Array | int,
        times_ns: pl.Series,
        details: EncodedRows,
        kind: int = _INSTANT,
    ) -> Iterator[bytes]:
        tracks, descriptors = self._describe_tracks(streams, track_offsets)
        if len(tracks):
            yield descriptors + _encode_packet(times_ns, tracks, encode_integer(_TYPE, kind) + details).to_bytes()

    def _describe_tracks(self, streams: pl.Series, track_offsets: Array | int) -> tuple[Array, bytes]:
        """Returns the track UUIDs, and descriptor packets for the tracks that are new."""
        first_uuid = self._timeline.trace.rank_count + 1
        tracks = first_uuid + streams.to_numpy().astype(np.int64) * len(self._track_names) + track_offsets
        packets = []
        for track in sorted(set(pl.Series(tracks).unique()) - self._described):
            self._described.add(track)
            stream_index, track_offset = divmod(track - first_uuid, len(self._track_names))
            stream, name = self._timeline.streams[stream_index], self._track_names[track_offset]
            fields = encode_field(_UUID, track) + encode_field(_PARENT, stream.rank + 1)
            fields += encode_field(_TRACK_NAME, f"Thread {stream.thread}: {name}") + encode_field(_COUNTER, b"") * (
                name in COUNTER_NAMES
            )
            packets.append(encode_field(_PACKET, encode_field(_DESCRIPTOR, fields)))
        return tracks, b"".join(packets)


def _encode_annotation(name: str, values: pl.Series) -> EncodedRows:
    fields = encode_integer(_ANNOTATION_NAME, _ANNOTATIONS.index(name) + 1) + encode_integer(
        _ANNOTATION_VALUE, values.to_numpy()
    )
    return encode_message(_ANNOTATION, fields)


def _encode_packet(times_ns: pl.Series, tracks: Array, event: EncodedRows) -> EncodedRows:
    header = (
        encode_integer(_TIMESTAMP, times_ns.to_numpy())
        + encode_integer(_SEQUENCE, 1)
        + encode_integer(_SEQUENCE_FLAGS, _NEEDS_STATE)
    )
    return encode_message(_PACKET, header + encode_message(_EVENT, encode_integer(_TRACK, tracks) + event))
