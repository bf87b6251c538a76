"""A trace as plain tables, batch by batch."""

from collections.abc import Iterator

import polars as pl

from hpcaudit.model.trace import NONE
from hpcaudit.model.trace_timeline import TraceTimeline, look_up_values


def iter_event_batches(timeline: TraceTimeline) -> Iterator[pl.DataFrame]:
    """A row for each MPI call, OpenMP region, I/O call, region of the program and operation on a GPU."""
    sites, labels = timeline.trace.sites, timeline.trace.labels
    times = {"start_s": pl.col("start_ns") / 1e9, "time_s": (pl.col("end_ns") - pl.col("start_ns")) / 1e9}
    for chunk in timeline.iterate_chunks():
        calls = chunk.calls.with_columns(group=pl.lit("MPI")).select(
            *_select_rank_and_thread(timeline, "stream"),
            "group",
            name=look_up_values("site", [site.call for site in sites]),
            **times,
            calls="count",
            function=look_up_values("site", [site.function for site in sites]),
            file=look_up_values("site", [site.file for site in sites]),
            line=look_up_values("site", [site.line for site in sites], pl.Int64),
            burst_instructions="instructions",
            burst_cycles="cycles",
        )
        spans = chunk.spans.select(
            *_select_rank_and_thread(timeline, "stream"),
            group=look_up_values("label", [label.group for label in labels]),
            name=look_up_values("label", [label.name for label in labels]),
            **times,
            calls=pl.lit(1, pl.Int64),
        )
        gpu_rows = [_select_gpu_rows(timeline, chunk.gpu, times)] if timeline.gpu_tracks else []
        yield pl.concat([calls, spans, *gpu_rows], how="diagonal").sort("start_s", maintain_order=True)


def _select_gpu_rows(timeline: TraceTimeline, work: pl.DataFrame, times: dict[str, pl.Expr]) -> pl.DataFrame:
    """`thread` is the host thread that launched the operation."""
    gpu = timeline.trace.gpu
    return work.with_columns(pl.col("from_stream").replace(NONE, None), group=pl.lit("GPU")).select(
        _select_rank_and_thread(timeline, "stream")[0],
        _select_rank_and_thread(timeline, "from_stream")[1],
        "group",
        name=look_up_values("name", gpu.names),
        **times,
        calls=pl.lit(1, pl.Int64),
        device=look_up_values("track", [track.device for track in gpu.tracks], pl.Int32),
        gpu_stream=look_up_values("track", [track.queue for track in gpu.tracks], pl.Int64).replace(NONE, None),
        bytes="bytes",
        launched_s=pl.col("launch_ns") / 1e9,
    )


def iter_message_batches(timeline: TraceTimeline) -> Iterator[pl.DataFrame]:
    for chunk in timeline.iterate_chunks():
        yield chunk.messages.sort("start_ns", maintain_order=True).select(
            *_select_rank_and_thread(timeline, "stream", "from_"),
            *_select_rank_and_thread(timeline, "to_stream", "to_"),
            *("communicator", "tag", "bytes"),
            sent_s=pl.col("start_ns") / 1e9,
            receive_posted_s=pl.col("posted_ns") / 1e9,
            received_s=pl.col("arrived_ns") / 1e9,
        )


def _select_rank_and_thread(timeline: TraceTimeline, column: str, prefix: str = "") -> list[pl.Expr]:
    streams = timeline.trace.streams
    return [
        look_up_values(column, [stream.rank for stream in streams], pl.Int32).alias(f"{prefix}rank"),
        look_up_values(column, [stream.thread for stream in streams], pl.Int32).alias(f"{prefix}thread"),
    ]
