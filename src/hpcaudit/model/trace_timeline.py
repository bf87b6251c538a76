"""A matched and aligned trace as a sequence of Polars frames, filtered by time and rank, for the exporters."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from hpcaudit.errors import HpcauditError
from hpcaudit.model.trace import NONE, OperationKind, SpanLabel, Trace, concatenate_ranges
from hpcaudit.model.trace_scratch import Array

COUNTER_NAMES = ("Bytes sent", "Instructions per cycle")
_COUNTER_POINTS = 2000
_MAX_ROWS_PER_CHUNK = 1 << 17


@dataclass(frozen=True)
class TimeChunk:
    """The events that start in one time interval. Times are relative to the run's start and clipped to the filter."""

    until_ns: int
    calls: pl.DataFrame  # call, stream, start_ns, end_ns, site, count, instructions, cycles (of the burst before)
    bursts: pl.DataFrame  # stream, start_ns, end_ns; main threads only
    operations: pl.DataFrame  # operation, the columns of OPERATION, stream, start_ns, and done_stream, done_ns
    messages: pl.DataFrame  # operation, stream, start_ns, bytes, tag, communicator, to_stream, posted_ns, arrived_ns
    spans: pl.DataFrame  # span, stream, start_ns, end_ns, label, span_track
    samples: pl.DataFrame  # stream, time_ns, stack
    counters: pl.DataFrame  # stream, counter (an index into COUNTER_NAMES), time_ns, value
    # By launch time: work, track, name, is_kernel, start_ns, end_ns, bytes. If the launching call passes the filter,
    # also launch_ns, from_stream and from_span_track, which is null for an MPI call.
    gpu: pl.DataFrame


class TraceTimeline:
    """The events of `ranks` between `from_s` and `to_s`. `partners` is the matching's partner of each operation."""

    def __init__(
        self,
        trace: Trace,
        partners: Array,
        ranks: Collection[int] | None = None,
        from_s: float = 0.0,
        to_s: float | None = None,
    ) -> None:
        self.trace, self._partners, self._origin_ns = trace, partners, trace.origin_ns
        self._is_selected = np.array([ranks is None or stream.rank in ranks for stream in trace.streams])
        self.streams = {index: stream for index, stream in enumerate(trace.streams) if self._is_selected[index]}
        self.gpu_tracks = {
            index: track for index, track in enumerate(trace.gpu.tracks) if ranks is None or track.rank in ranks
        }
        last_ns = max(stream.end_ns for stream in trace.streams) - self._origin_ns
        first_ns = min(stream.begin_ns for stream in trace.streams) - self._origin_ns
        self.begin_ns = round(from_s * 1e9)
        self.end_ns = last_ns if to_s is None else min(last_ns, round(to_s * 1e9))
        if not self.streams:
            raise HpcauditError(f"The trace holds none of these ranks. The run's are 0 to {trace.rank_count - 1}.")
        if max(self.begin_ns, first_ns) >= self.end_ns:
            raise HpcauditError(
                f"No event lies in the requested interval. The trace covers {first_ns / 1e9:g} to {last_ns / 1e9:g} s."
            )
        # Spans on one track nest properly. User regions need not nest, so each has a track of its own.
        self.span_tracks = sorted({_get_span_track_name(label) for label in trace.labels})
        track_indices = {span_track: index for index, span_track in enumerate(self.span_tracks)}
        self._label_tracks = np.array([track_indices[_get_span_track_name(label)] for label in trace.labels], np.int32)
        trace.scratch.rows_per_chunk = min(trace.scratch.rows_per_chunk, _MAX_ROWS_PER_CHUNK)

    def iterate_chunks(self) -> Iterator[TimeChunk]:
        trace = self.trace
        boundaries_ns = trace.compute_chunk_boundaries()[1:-1] - self._origin_ns
        times_ns = np.array(
            [
                self.begin_ns,
                *boundaries_ns[(boundaries_ns > self.begin_ns) & (boundaries_ns < self.end_ns)],
                self.end_ns + 1,
            ]
        )
        absolute_ns = times_ns + self._origin_ns
        calls = trace.find_rows_at(trace.calls["start_ns"], trace.call_offsets, absolute_ns)
        calls[0] = np.minimum(
            calls[0], trace.find_rows_at(trace.calls["end_ns"], trace.call_offsets, absolute_ns[:1] + 1)[0]
        )
        span_offsets = trace.find_stream_offsets(trace.spans)
        spans = trace.find_rows_at(trace.spans["start_ns"], span_offsets, absolute_ns)
        samples = trace.find_rows_at(trace.samples["time_ns"], trace.find_stream_offsets(trace.samples), absolute_ns)
        gpu_offsets = trace.find_stream_offsets(trace.gpu.operations)
        gpu = trace.find_rows_at(trace.gpu.operations["time_ns"], gpu_offsets, absolute_ns)
        sent_bytes = np.zeros(len(trace.streams), np.int64)
        for step in trace.scratch.iterate_steps("Exporting", range(len(times_ns) - 1)):
            call_rows, span_rows = self._select_rows(calls[step : step + 2]), self._select_rows(spans[step : step + 2])
            gpu_rows = self._select_rows(gpu[step : step + 2])
            if step == 0:
                span_rows = np.concatenate([*self._find_open_rows(trace.spans, span_offsets, spans[0]), span_rows])
                gpu_rows = np.concatenate([*self._find_open_rows(trace.gpu.operations, gpu_offsets, gpu[0]), gpu_rows])
            rows = self._select_rows(
                trace.search_sorted(trace.operations["posted"], calls[step : step + 2].ravel()).reshape(2, -1)
            )
            call_frame, operations = self._build_calls(call_rows), self._build_operations(rows)
            yield TimeChunk(
                int(times_ns[step + 1]),
                call_frame,
                self._build_bursts(call_rows, calls[0] if step == 0 else None),
                pl.concat([*self._find_open_operations(calls[0]), operations]) if step == 0 else operations,
                self._build_messages(operations),
                self._build_spans(span_rows),
                pl.from_numpy(trace.samples[self._select_rows(samples[step : step + 2])]).with_columns(
                    pl.col("time_ns") - self._origin_ns
                ),
                self._build_counters(call_frame, operations, sent_bytes),
                self._build_gpu_work(gpu_rows),
            )

    def iterate_sorted_events(
        self, events: Callable[[TimeChunk], pl.DataFrame], *tie_breakers: str
    ) -> Iterator[pl.DataFrame]:
        """Sorts events by `time_ns` across chunks, deferring those that lie after the end of their own chunk."""
        pending: list[pl.DataFrame] = []
        for chunk in self.iterate_chunks():
            ordered = pl.concat([*pending, events(chunk)]).sort("time_ns", *tie_breakers, maintain_order=True)
            ready_count = ordered["time_ns"].search_sorted(chunk.until_ns, side="left")
            pending = [ordered[ready_count:]]
            yield ordered[:ready_count]

    def get_stream_extents(self) -> pl.DataFrame:
        """stream, start_ns, end_ns: the recorded interval of each selected stream."""
        begins_ns, ends_ns = self._clip_times(
            np.array([(stream.begin_ns, stream.end_ns) for stream in self.streams.values()])
        ).T
        return pl.DataFrame({"stream": list(self.streams), "start_ns": begins_ns, "end_ns": ends_ns})

    def _select_rows(self, bounds: Array) -> Array:
        return concatenate_ranges(*bounds[:, self._is_selected])

    def _clip_times(self, times_ns: Array) -> Array:
        return (times_ns - self._origin_ns).clip(self.begin_ns, self.end_ns)

    def _find_open_rows(self, table: Array, offsets: Array, stops: Array) -> Iterator[Array]:
        for stream in self.trace.scratch.iterate_steps("", list(self.streams)):
            ends_ns = table["end_ns"][offsets[stream] : stops[stream]]
            yield offsets[stream] + np.flatnonzero(ends_ns > self.begin_ns + self._origin_ns)

    def _find_open_operations(self, first_calls: Array) -> Iterator[pl.DataFrame]:
        """The operations that were posted before the selected interval and completed inside it."""
        trace = self.trace
        for stream in trace.scratch.iterate_steps("", list(self.streams)):
            first, stop = trace.search_sorted(
                trace.operations["posted"], np.array([trace.call_offsets[stream], first_calls[stream]])
            )
            completed = trace.operations["completed"][first:stop]
            rows = np.flatnonzero((completed >= first_calls[stream]) & (completed < trace.call_offsets[stream + 1]))
            if len(rows):
                yield self._build_operations(first + rows)

    def _build_spans(self, rows: Array) -> pl.DataFrame:
        spans = self.trace.spans[rows]
        frame = self._build_intervals(spans).with_columns(
            span=pl.Series(rows), span_track=pl.Series(self._label_tracks[spans["label"]])
        )
        return frame.filter(pl.col("end_ns") > pl.col("start_ns"))

    def _build_gpu_work(self, rows: Array) -> pl.DataFrame:
        launch_ns = pl.col("time_ns") - self._origin_ns
        follows_launch = (pl.col("from_stream") != NONE) & (pl.col("launch_ns") == pl.col("time_ns"))
        span_track = pl.lit(self.span_tracks.index("CUDA") if "CUDA" in self.span_tracks else None, pl.Int32)
        return (
            self._build_intervals(self.trace.gpu.operations[rows])
            .with_columns(
                work=pl.Series(rows),
                bytes=pl.when(~pl.col("is_kernel"), pl.col("bytes") != NONE).then("bytes"),
                launch_ns=pl.when(follows_launch, launch_ns >= self.begin_ns).then(launch_ns),
                from_span_track=pl.when(~pl.col("is_from_mpi")).then(span_track),
            )
            .filter(pl.col("end_ns") > pl.col("start_ns"))
        )

    def _build_intervals(self, rows: Array) -> pl.DataFrame:
        rows["start_ns"], rows["end_ns"] = self._clip_times(rows["start_ns"]), self._clip_times(rows["end_ns"])
        return pl.from_numpy(rows)

    def _build_calls(self, rows: Array) -> pl.DataFrame:
        calls = self._build_intervals(self.trace.calls[rows]).with_columns(call=pl.Series(rows))
        for table in (self.trace.repeats, self.trace.burst_counts):
            matching_rows = np.unique(np.searchsorted(table["call"], rows)) if len(table) else rows[:0]
            calls = calls.join(
                pl.from_numpy(table[matching_rows[matching_rows < len(table)]]), "call", "left", maintain_order="left"
            )
        return calls.with_columns(pl.col("count").fill_null(1))

    def _build_bursts(self, rows: Array, first_rows: Array | None) -> pl.DataFrame:
        """The burst after each call; in the first chunk, also the burst before each stream's first call."""
        trace = self.trace
        streams, starts_ns, following = trace.calls["stream"][rows], trace.calls["end_ns"][rows], rows + 1
        if first_rows is not None:
            streams = np.concatenate([np.array(list(self.streams), np.int32), streams])
            starts_ns = np.concatenate([[stream.begin_ns for stream in self.streams.values()], starts_ns])
            following = np.concatenate([first_rows[self._is_selected], following])
        ends_ns = np.array([stream.end_ns for stream in trace.streams])[streams]
        is_followed = following < trace.call_offsets[streams + 1]
        ends_ns[is_followed] = trace.calls["start_ns"][following[is_followed]]
        bursts = pl.DataFrame(
            {"stream": streams, "start_ns": self._clip_times(starts_ns), "end_ns": self._clip_times(ends_ns)}
        )
        return bursts.filter(pl.col("end_ns") > pl.col("start_ns"), pl.col("stream").is_in(trace.main_streams.tolist()))

    def _build_operations(self, rows: Array) -> pl.DataFrame:
        operations = self.trace.operations[rows]
        posted, done = self.trace.calls[operations["posted"]], self.trace.calls[operations["completed"]]
        # The size of a message is stored with its send.
        partners = self._partners[rows]
        receives = (operations["kind"] == OperationKind.RECEIVE) & (partners != NONE)
        operations["received_bytes"][receives] = self.trace.operations["sent_bytes"][partners[receives]]
        is_done = pl.Series((operations["completed"] != NONE) & (done["end_ns"] <= self._origin_ns + self.end_ns))
        return pl.from_numpy(operations).with_columns(
            operation=pl.Series(rows),
            stream=pl.Series(posted["stream"]),
            start_ns=pl.Series(self._clip_times(posted["start_ns"])),
            done_stream=pl.Series(done["stream"]),
            done_ns=pl.when(is_done).then(pl.Series(self._clip_times(done["end_ns"]))),
        )

    def _build_messages(self, operations: pl.DataFrame) -> pl.DataFrame:
        sends = operations.filter(
            pl.col("kind").is_in([OperationKind.SEND.value, OperationKind.SYNCHRONOUS_SEND.value])
        )
        partners = self._partners[sends["operation"].to_numpy()]
        receives = self._build_operations(partners[partners != NONE])
        return (
            sends.filter(pl.Series(partners != NONE))
            .select("operation", "stream", "start_ns", "tag", "communicator", bytes="sent_bytes")
            .with_columns(
                to_stream=receives["done_stream"], posted_ns=receives["start_ns"], arrived_ns=receives["done_ns"]
            )
            .filter(pl.col("arrived_ns") >= pl.col("start_ns"), pl.col("to_stream").is_in(list(self.streams)))
        )

    def _build_counters(self, calls: pl.DataFrame, operations: pl.DataFrame, sent_bytes: Array) -> pl.DataFrame:
        """`sent_bytes` carries each stream's running total from one chunk to the next."""
        interval_ns = max(1, (self.end_ns - self.begin_ns) // _COUNTER_POINTS)
        previous_bytes = pl.lit(pl.Series(sent_bytes.copy())).gather(pl.col("stream"))
        sent = (
            operations.group_by("stream", interval=pl.col("start_ns") // interval_ns, maintain_order=True)
            .agg(pl.max("start_ns"), pl.sum("sent_bytes"))
            .select(
                "stream",
                counter=0,
                time_ns="start_ns",
                value=(pl.col("sent_bytes").cum_sum().over("stream") + previous_bytes).cast(pl.Float64),
            )
        )
        np.add.at(sent_bytes, operations["stream"].to_numpy(), operations["sent_bytes"].to_numpy())
        counted = calls.filter(pl.col("cycles") > 0)
        rows = counted["call"].to_numpy()
        began_ns = np.where(
            np.isin(rows, self.trace.call_offsets), self._origin_ns, self.trace.calls["end_ns"][rows - 1]
        )
        rate = pl.col("instructions") / pl.col("cycles")
        return pl.concat(
            [sent, counted.select("stream", counter=1, time_ns=pl.Series(self._clip_times(began_ns)), value=rate)]
        )


def _get_span_track_name(label: SpanLabel) -> str:
    return f"Region {label.name}" if label.group == "Region" else label.group


def look_up_values(column: str, values: Sequence[object] | Array, dtype: type[pl.DataType] = pl.String) -> pl.Expr:
    """An expression that uses `column` as an index into `values`."""
    return pl.lit(pl.Series(values, dtype=dtype)).gather(pl.col(column))
