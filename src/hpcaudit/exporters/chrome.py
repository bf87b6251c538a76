"""Chrome's Trace Event Format, which Perfetto, chrome://tracing and speedscope open."""

import json
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from hpcaudit.exporters.text_rows import write_lines
from hpcaudit.model.trace_timeline import COUNTER_NAMES, TimeChunk, TraceTimeline, look_up_values


def write_timeline(timeline: TraceTimeline, path: Path) -> None:
    """A rank is a process. Each thread has one track for MPI, one for samples, and one per span group."""
    tracks_per_stream = len(timeline.span_tracks) + 2
    named_tracks: set[tuple[int, int]] = set()
    with path.open("wb") as file:
        ranks = {stream.rank: stream.host for stream in timeline.streams.values()}
        metadata = [_format_name_event("process", rank, 0, f"Rank {rank} on {host}") for rank, host in ranks.items()]
        for index, track in timeline.gpu_tracks.items():
            metadata.append(
                _format_name_event("thread", track.rank, _get_first_gpu_track(timeline) + index, track.name)
            )
        file.write(('{"displayTimeUnit":"ns","traceEvents":[\n' + "\n,".join(metadata) + "\n").encode())
        for chunk in timeline.iterate_chunks():
            used_tracks = {(stream, 0) for stream in timeline.streams}
            used_tracks |= {(stream, 1) for stream in chunk.samples["stream"].unique()}
            used_tracks |= set(chunk.spans.select("stream", pl.col("span_track") + 2).unique().iter_rows())
            for index, offset in sorted(used_tracks - named_tracks):
                stream = timeline.streams[index]
                name = f"Thread {stream.thread}: {['MPI', 'Samples', *timeline.span_tracks][offset]}"
                event = _format_name_event("thread", stream.rank, index * tracks_per_stream + offset + 1, name)
                file.write(f",{event}\n".encode())
            named_tracks |= used_tracks
            for lines in _iter_event_lines(timeline, chunk, tracks_per_stream):
                write_lines(file, lines)
        file.write(b"]}\n")


def _get_first_gpu_track(timeline: TraceTimeline) -> int:
    return len(timeline.trace.streams) * (len(timeline.span_tracks) + 2) + 1


def _format_name_event(kind: str, rank: int, track_id: int, name: str) -> str:
    return json.dumps({"ph": "M", "name": f"{kind}_name", "pid": rank, "tid": track_id, "args": {"name": name}})


def _iter_event_lines(timeline: TraceTimeline, chunk: TimeChunk, tracks_per_stream: int) -> Iterator[pl.DataFrame]:
    trace = timeline.trace

    def format_event(
        fields: str, *values: pl.Expr, time_column: str, track_offset: pl.Expr | int = 0, stream: str = "stream"
    ) -> pl.Expr:
        rank, thread = (
            look_up_values(stream, trace.stream_ranks, pl.Int32),
            pl.col(stream) * tracks_per_stream + track_offset + 1,
        )
        return pl.format(
            ',{{"pid":{},"tid":{},"ts":{},' + fields + "}}", rank, thread, pl.col(time_column) / 1e3, *values
        )

    def look_up_json(column: str, values: list[object]) -> pl.Expr:
        return look_up_values(column, [json.dumps(value, separators=(",", ":")) for value in values])

    duration_us = (pl.col("end_ns") - pl.col("start_ns")) / 1e3
    call_sites = [
        f"{site.function or '?'} {site.file}:{site.line}" if site.file else site.function for site in trace.sites
    ]
    polls = pl.when(pl.col("count") > 1).then(pl.format(',"calls":{}', "count")).otherwise(pl.lit(""))
    fields = '"ph":"X","cat":"MPI","dur":{},"name":{},"args":{{"at":{}{}}}'
    names = look_up_json("site", [site.call for site in trace.sites])
    yield chunk.calls.select(
        format_event(fields, duration_us, names, look_up_json("site", [*call_sites]), polls, time_column="start_ns")
    )

    groups, names = (
        look_up_json("label", [getattr(label, key) for label in trace.labels]) for key in ("group", "name")
    )
    fields = '"ph":"X","cat":{},"dur":{},"name":{}'
    yield chunk.spans.select(
        format_event(fields, groups, duration_us, names, time_column="start_ns", track_offset=pl.col("span_track") + 2)
    )

    flow_fields, flow_id = '"cat":"message","name":"message","id":{},', pl.col("operation")
    fields = flow_fields + '"ph":"s","args":{{"bytes":{},"tag":{}}}'
    yield chunk.messages.select(format_event(fields, flow_id, pl.col("bytes"), pl.col("tag"), time_column="start_ns"))
    # A flow event binds to the slice that encloses it, and a slice's end time is exclusive.
    flow_ends = chunk.messages.with_columns(pl.max_horizontal(pl.col("arrived_ns") - 1, "start_ns"))
    yield flow_ends.select(
        format_event(flow_fields + '"ph":"f","bp":"e"', flow_id, time_column="arrived_ns", stream="to_stream")
    )

    # GPU track IDs are absolute, so this cancels the per-stream offset that `format_event` adds.
    track = pl.col("track") + _get_first_gpu_track(timeline) - pl.col("stream") * tracks_per_stream - 1
    size = pl.format(',"args":{{"bytes":{}}}', "bytes").fill_null("")
    fields, names = '"ph":"X","cat":"GPU","dur":{},"name":{}{}', look_up_json("name", [*trace.gpu.names])
    yield chunk.gpu.select(format_event(fields, duration_us, names, size, time_column="start_ns", track_offset=track))
    launches, flow_fields = chunk.gpu.drop_nulls("launch_ns"), '"cat":"launch","name":"launch","id":{},'
    flow_id, span_track = pl.col("work") + len(trace.operations), (pl.col("from_span_track") + 2).fill_null(0)
    yield launches.select(
        format_event(
            flow_fields + '"ph":"s"', flow_id, time_column="launch_ns", track_offset=span_track, stream="from_stream"
        )
    )
    yield launches.select(
        format_event(flow_fields + '"ph":"f","bp":"e"', flow_id, time_column="start_ns", track_offset=track)
    )

    names = look_up_json("stack", [stack.function for stack in trace.stacks])
    yield chunk.samples.select(
        format_event('"ph":"i","s":"t","cat":"sample","name":{}', names, time_column="time_ns", track_offset=1)
    )
    threads = look_up_values("stream", [f"thread {stream.thread}" for stream in trace.streams])
    fields = '"ph":"C","name":"{}, {}","args":{{"value":{}}}'
    yield chunk.counters.select(
        format_event(fields, look_up_values("counter", COUNTER_NAMES), threads, pl.col("value"), time_column="time_ns")
    )
