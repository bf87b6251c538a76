"""Writes Paraver traces: the records in .prv, the names of numeric IDs in .pcf, and the row labels in .row."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np
import polars as pl

from hpcaudit.exporters.text_rows import replace_control_characters, write_lines
from hpcaudit.model import paraver_codes as codes
from hpcaudit.model.trace import OperationKind
from hpcaudit.model.trace_timeline import TimeChunk, TraceTimeline, look_up_values

SIDE_FILES = (".pcf", ".row")
_SPAN_TYPES = {
    "OpenMP": codes.PARALLEL_FUNCTION,
    "I/O": codes.IO,
    "Region": codes.USER_FUNCTION,
    "CUDA": codes.CUDA_CALL,
    "Function": codes.FUNCTION,
}


def write_timeline(timeline: TraceTimeline, path: Path) -> None:
    writer = _ParaverWriter(timeline)
    with path.open("wb") as file:
        file.write(writer.format_header().encode())
        for records in timeline.iterate_sorted_events(writer.build_records, "order"):
            write_lines(file, records.select("line"))
    path.with_suffix(".pcf").write_text(writer.format_configuration(), encoding="utf-8")
    path.with_suffix(".row").write_text(writer.format_row_names(), encoding="utf-8")


class _ParaverWriter:
    """Ranks become tasks and each thread gets a CPU, as does each GPU stream. Paraver counts from 1, without gaps."""

    def __init__(self, timeline: TraceTimeline) -> None:
        self._timeline, trace = timeline, timeline.trace
        self._values: dict[int, dict[int, str]] = defaultdict(dict)
        hosts = {stream.rank: stream.host for stream in timeline.streams.values()}
        # The rank, index and label of each row. The GPUs' tracks are numbered after the streams.
        self._rows = [
            (row_source.rank, row_index, f"thread {row_source.thread}")
            for row_index, row_source in timeline.streams.items()
        ]
        self._rows += [
            (row_source.rank, len(trace.streams) + index, row_source.name)
            for index, row_source in timeline.gpu_tracks.items()
        ]
        self._rows.sort()
        self._hosts = Counter(hosts[rank] for rank, _, _ in self._rows)
        self._threads = Counter(rank for rank, _, _ in self._rows)
        self._tasks = {rank: task for task, rank in enumerate(self._threads, 1)}
        self._objects = [""] * (len(trace.streams) + len(trace.gpu.tracks))
        cpus, threads = Counter[str](), Counter[int]()
        for host, cpu_offset in zip(self._hosts, accumulate(self._hosts.values(), initial=0), strict=False):
            cpus[host] = cpu_offset
        for rank, row_index, _ in self._rows:
            cpus[hosts[rank]] += 1
            threads[rank] += 1
            self._objects[row_index] = f"{cpus[hosts[rank]]}:1:{self._tasks[rank]}:{threads[rank]}"
        self._has_written_extents = False
        self._working_until_ns = np.zeros(len(trace.streams), np.int64)

        names = [site.call.removesuffix("_c") for site in trace.sites]
        unknown = enumerate(sorted(set(names) - codes.MPI_CALLS.keys()), codes.FIRST_FREE_VALUE)
        calls = codes.MPI_CALLS | {name: (codes.OTHER, value, codes.OTHERS) for value, name in unknown}
        self._call_types, self._call_values, self._states = (
            [calls[name][index] for name in names] for index in range(3)
        )
        for name in names:
            self._values[calls[name][0]] |= {0: "Outside MPI", calls[name][1]: name}
        self._callers = self._define_values(codes.CALLER, [site.function or "Unresolved" for site in trace.sites])
        lines = [f"{site.line} ({site.file})" if site.file else "Unresolved" for site in trace.sites]
        self._lines = self._define_values(codes.CALLER_LINE, lines)
        self._sampled = self._define_values(codes.SAMPLE, [stack.function for stack in trace.stacks])
        if trace.gpu.names:
            self._values[codes.CUDA_KERNEL] = self._values[codes.GPU_COPY] = dict(enumerate(["End", *trace.gpu.names]))
        self._span_begins, self._span_ends = [], []
        for value, label in enumerate(trace.labels, 1):
            event_type = _SPAN_TYPES.get(label.group, codes.THREAD_WAIT)
            self._values[event_type] |= {0: "End", value: label.name}
            parallel = f"{codes.PARALLEL}:{{}}:" if label.group == "OpenMP" else ""
            self._span_begins.append(f"{parallel.format(1)}{event_type}:{value}")
            self._span_ends.append(f"{parallel.format(0)}{event_type}:0")
        self._values[codes.APPLICATION] = self._values[codes.PARALLEL] = {0: "End", 1: "Begin"}

    def _define_values(self, event_type: int, names: Sequence[str]) -> list[int]:
        values = {name: value for value, name in enumerate(dict.fromkeys(names), 1)}
        self._values[event_type] = {0: "End"} | {value: name for name, value in values.items()}
        return [values[name] for name in names]

    def format_header(self) -> str:
        nodes = {host: node for node, host in enumerate(self._hosts, 1)}
        hosts = {stream.rank: stream.host for stream in self._timeline.streams.values()}
        tasks = ",".join(f"{count}:{nodes[hosts[rank]]}" for rank, count in self._threads.items())
        lines = []
        for communicator_id, communicator in enumerate(self._timeline.trace.communicators, 1):
            members = [self._tasks[rank] for rank in communicator.members if rank in self._tasks]
            lines += [f"c:1:{communicator_id}:{len(members)}:{':'.join(map(str, members))}\n"] if members else []
        machine = f"{len(nodes)}({','.join(map(str, self._hosts.values()))})"
        header_start = f"#Paraver ({time.strftime('%d/%m/%Y at %H:%M')}):{self._timeline.end_ns}_ns:{machine}"
        return f"{header_start}:1:{len(self._tasks)}({tasks}),{len(lines)}\n{''.join(lines)}"

    def build_records(self, chunk: TimeChunk) -> pl.DataFrame:
        trace, object_id = self._timeline.trace, look_up_values("stream", self._objects)

        def format_records(
            frame: pl.DataFrame, kind: int, time_column: str, order: pl.Expr, *fields: pl.Expr | str
        ) -> pl.DataFrame:
            line = pl.concat_str(pl.lit(kind), object_id, time_column, *fields, separator=":", ignore_nulls=True)
            return frame.select(time_ns=time_column, order=order.cast(pl.Int64), line=line)

        def look_up_by_site(values: Sequence[object]) -> pl.Expr:
            return look_up_values("site", [str(value) for value in values])

        caller_rank = look_up_values("stream", trace.stream_ranks, pl.Int32)
        collectives = chunk.operations.filter(pl.col("kind") >= OperationKind.BARRIER.value).unique("posted")
        sizes = pl.format(
            f"{codes.SENT_SIZE}:{{}}:{codes.RECEIVED_SIZE}:{{}}:{codes.COMMUNICATOR}:{{}}{{}}",
            *("sent_bytes", "received_bytes", pl.col("communicator") + 1),
            pl.when(pl.col("peer") == caller_rank).then(pl.lit(f":{codes.ROOT}:1")).otherwise(pl.lit("")),
        )
        calls = chunk.calls.join(collectives.select(call=pl.col("posted").cast(pl.Int64), sizes=sizes), "call", "left")
        entries = look_up_by_site(
            [
                f"{event_type}:{value}:{codes.CALLER}:{caller}:{codes.CALLER_LINE}:{line}"
                for event_type, value, caller, line in zip(
                    self._call_types, self._call_values, self._callers, self._lines, strict=True
                )
            ]
        )
        counts = pl.format(f"{codes.INSTRUCTIONS}:{{}}:{codes.CYCLES}:{{}}", "instructions", "cycles")
        # At equal times the order is: states, end events, begin events, messages.
        first, last, call, span = pl.lit(-(2**62)), pl.lit(2**62), 2 * pl.col("call"), pl.col("span")
        arrival = (look_up_values("to_stream", self._objects), "posted_ns", "arrived_ns", "bytes", "tag")
        records = [
            format_records(chunk.bursts, 1, "start_ns", first, "end_ns", pl.lit(codes.RUNNING)),
            format_records(self._select_running_spans(chunk), 1, "start_ns", first, "end_ns", pl.lit(codes.RUNNING)),
            format_records(calls, 1, "start_ns", first - 1, "end_ns", look_up_by_site(self._states)),
            format_records(calls, 2, "start_ns", call, entries, "sizes", counts),
            format_records(calls, 2, "end_ns", call + 1, look_up_by_site(self._call_types), pl.lit(0)),
            format_records(chunk.spans, 2, "start_ns", span, look_up_values("label", self._span_begins)),
            format_records(chunk.spans, 2, "end_ns", -span - 1, look_up_values("label", self._span_ends)),
            format_records(
                chunk.samples,
                2,
                "time_ns",
                last,
                pl.lit(codes.SAMPLE),
                look_up_values("stack", self._sampled, pl.Int64),
            ),
            format_records(chunk.messages, 3, "start_ns", last, "start_ns", *arrival),
        ]
        if chunk.gpu.height:
            work = chunk.gpu.with_columns(stream=pl.col("track") + len(trace.streams))
            state = pl.when("is_kernel").then(codes.RUNNING).otherwise(codes.MEMORY_TRANSFER)
            event_type = pl.when("is_kernel").then(codes.CUDA_KERNEL).otherwise(codes.GPU_COPY)
            launches = work.drop_nulls("launch_ns").with_columns(stream="from_stream", to_stream="stream")
            launch_target = (arrival[0], "start_ns", "start_ns", pl.col("bytes").fill_null(0), pl.lit(0))
            records += [
                format_records(work, 1, "start_ns", first, "end_ns", state),
                format_records(work, 2, "start_ns", last, event_type, pl.col("name") + 1),
                format_records(work, 2, "end_ns", last, event_type, pl.lit(0)),
                format_records(launches, 3, "launch_ns", last, "launch_ns", *launch_target),
            ]
        if not self._has_written_extents:
            self._has_written_extents = True
            extents = self._timeline.get_stream_extents()
            records.append(format_records(extents, 2, "start_ns", first + 1, pl.lit(codes.APPLICATION), pl.lit(1)))
            records.append(format_records(extents, 2, "end_ns", last, pl.lit(codes.APPLICATION), pl.lit(0)))
        return pl.concat(records)

    def _select_running_spans(self, chunk: TimeChunk) -> pl.DataFrame:
        """Returns the worker threads' outermost spans, their only known running time. Paraver states cannot nest."""
        trace, end_ns = self._timeline.trace, pl.col("end_ns")
        before_ns = look_up_values("stream", self._working_until_ns.copy(), pl.Int64)
        outermost = chunk.spans.filter(
            look_up_values("label", [label.group for label in trace.labels]).is_in(["OpenMP", "Function"]),
            ~pl.col("stream").is_in(trace.main_streams.tolist()),
        ).filter(end_ns > pl.max_horizontal(before_ns, end_ns.cum_max().shift().over("stream")))
        np.maximum.at(self._working_until_ns, outermost["stream"].to_numpy(), outermost["end_ns"].to_numpy())
        return outermost

    def format_configuration(self) -> str:
        parts = ["DEFAULT_OPTIONS\n\nLEVEL THREAD\nUNITS NANOSEC\n\nDEFAULT_SEMANTIC\n\nTHREAD_FUNC State As Is\n"]
        parts.append("STATES\n" + "".join(f"{state}    {name}\n" for state, name in codes.STATES.items()))
        for event_type, name in codes.EVENT_TYPES.items():
            values = "".join(
                f"{value}    {replace_control_characters(text)}\n"
                for value, text in sorted(self._values[event_type].items())
            )
            parts.append(f"EVENT_TYPE\n0    {event_type}    {name}\n" + (f"VALUES\n{values}" if values else ""))
        return "\n\n".join(parts) + "\n"

    def format_row_names(self) -> str:
        levels = {
            "CPU": [f"{cpu + 1}.{host}" for host, count in self._hosts.items() for cpu in range(count)],
            "NODE": list(self._hosts),
            "TASK": [f"Rank {rank}" for rank in self._tasks],
            "THREAD": [f"Rank {rank} {name}" for rank, _, name in self._rows],
        }
        return "\n".join(
            f"LEVEL {level} SIZE {len(names)}\n" + "".join(f"{replace_control_characters(name)}\n" for name in names)
            for level, names in levels.items()
        )
