"""Paraver's traces, as Extrae writes them. Useful time is that in the state Running, as in POP's own tools."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from hpcaudit.importers.builders.device_work import add_device_work, parse_device_index
from hpcaudit.importers.builders.events import (
    EVENT,
    RUNNING_REGION,
    TIMED_OPERATION,
    EventKind,
    TraceRegion,
    TraceThread,
)
from hpcaudit.importers.builders.prefetch import prefetch_items
from hpcaudit.importers.builders.run_builder import RunBuilder
from hpcaudit.importers.builders.trace_builder import TraceBuilder
from hpcaudit.importers.paraver import records
from hpcaudit.importers.paraver.names import NameTable
from hpcaudit.importers.paraver.records import ParseCounter
from hpcaudit.importers.parsing.input_file import InputFile, decode_text
from hpcaudit.model import paraver_codes as codes
from hpcaudit.model.run import Run
from hpcaudit.model.trace import NONE, Communicator, OperationKind
from hpcaudit.model.trace_scratch import Array

_HEADER = re.compile(
    r".*?#Paraver \([^)]*\):(?P<length>\d{1,18})(?:_(?P<unit>[num]?s))?:\d+(?:\([\d,]*\))?"
    r":(?P<applications>\d{1,9}):(?P<tasks>\d{1,18})\((?P<threads>[\d:,]+)\)"
)
_UNITS_NS = {"ns": 1, "us": 10**3, None: 10**3, "ms": 10**6, "s": 10**9}
_MAX_DURATION_NS = 2**60
_BUFFER_ROWS, _MAX_FIELDS = 2**19, 2**16


def read_paraver_trace(source: InputFile) -> Run:
    blocks = source.iter_line_blocks()
    header, _, rest = next(blocks, b"").partition(b"\n")
    return _ParaverImporter(source, decode_text(header)).build_run(itertools.chain([rest], blocks))


class _DeclaredThreads(Sequence[TraceThread]):
    """Creates each thread on access, since a short header can declare millions."""

    def __init__(self, first_streams: Array, hosts: list[str]) -> None:
        self._first_streams, self._hosts = first_streams, hosts

    def __len__(self) -> int:
        return int(self._first_streams[-1])

    def __getitem__(self, index: Any) -> Any:
        stream = range(len(self))[index]
        rank = int(self._first_streams.searchsorted(stream, "right")) - 1
        return TraceThread(rank, stream - int(self._first_streams[rank]), self._hosts[rank], "openmp")


class _ParaverImporter:
    def __init__(self, source: InputFile, first_line: str) -> None:
        header = _HEADER.match(first_line)
        tasks = re.findall(r"(\d{1,18}):(\d{1,9})", header["threads"]) if header else []
        if not header or len(tasks) != source.check_rank_count(int(header["tasks"])):
            raise source.build_error(
                "has a corrupt Paraver header, or one with CR line endings, so its ranks are unknown."
            )
        self._unit_ns = _UNITS_NS[header["unit"]]
        self._duration_ns = int(header["length"]) * self._unit_ns
        counts = [int(count) for count, _ in tasks]
        if not (
            source.check_rank_count(sum(counts), "threads") and all(counts) and 0 < self._duration_ns < _MAX_DURATION_NS
        ):
            raise source.build_error(
                "has a corrupt Paraver header, with an impossible length or a rank without threads."
            )
        if int(header["applications"]) > 1:
            source.add_warning(f"The trace has {header['applications']} applications. Only the first is read.")
        self._source, self._names = source, NameTable(source)
        hosts = dict(enumerate(self._names.hosts, 1))
        self._first_streams = np.cumsum([0, *counts])
        threads = _DeclaredThreads(self._first_streams, [hosts.get(int(node), f"node {node}") for _, node in tasks])
        self._trace = TraceBuilder(RunBuilder(source, "Paraver"), threads)
        self._trace.communicators.append(Communicator(len(tasks), tuple(range(len(tasks)))))
        self._threads = np.zeros(len(threads), records.THREAD)
        # A GPU's stream is a thread of its rank, and only its name tells it apart.
        names = dict(zip(range(len(threads)), self._names.threads, strict=False))
        self._devices = {stream: name for stream, name in names.items() if re.search(r"\b(CUDA-|GPU[- ])", name)}
        self._threads["is_device"][list(self._devices)] = True
        self._device_events = [np.zeros(0, EVENT)]
        self._counters = np.zeros(len(ParseCounter), np.int64)
        self._communicators: dict[int, int] = {}
        self._regions: dict[int, int] = {}
        self._states = np.full(records.MAX_STATES, NONE, np.int32)
        self._states[codes.RUNNING] = RUNNING_REGION

    def build_run(self, blocks: Iterator[bytes]) -> Run:
        source, counters = self._source, self._counters
        for events in prefetch_items(self._parse_blocks(blocks)):
            self._add_events(events)
        if not self._has_ended():
            source.mark_incomplete(
                f"ends at {counters[ParseCounter.LAST_NS] / 1e9:.6g} s of {self._duration_ns / 1e9:.6g} s"
            )
        if corrupt_count := counters[ParseCounter.CORRUPT_LINES]:
            source.add_warning(f"{corrupt_count:,} corrupt or impossible records were left out.")
        if counters[ParseCounter.INVALID_COUNTS]:
            source.mark_invalid("the counts of instructions and cycles")
            self._trace.run.imported.missing_fields |= {"instructions", "cycles"}
        self._trace.lifetime_ns = (
            0,
            max(int(counters[ParseCounter.LAST_NS]), self._duration_ns if self._has_ended() else 0),
        )
        if self._threads["end_ns"].any():
            self._trace.idle_region = self._trace.intern_region(
                TraceRegion("(not traced)", "ETC", is_useful=False, role="state")
            )
        else:
            source.add_warning("The trace has no states, so all time outside MPI calls counts as useful.")
        self._trace.device_work = add_device_work(self._trace.run, list(self._iter_device_streams()))
        return self._trace.build_run()

    def _iter_device_streams(self) -> Iterator[pl.DataFrame]:
        events = pl.from_numpy(np.concatenate(self._device_events))
        for (stream,), rows in events.sort("time_ns", maintain_order=True).partition_by("stream", as_dict=True).items():
            work = rows.with_columns(end_ns=pl.col("time_ns").shift(-1)).filter(kind=EventKind.ENTER.value).drop_nulls()
            names = {key: self._names.decode_region(key).name for key in work["value"].unique()}
            yield work.select(
                "stream",
                "end_ns",
                start_ns="time_ns",
                name=pl.col("value").replace_strict(names, return_dtype=pl.String),
                rank=self._trace.threads[stream].rank,
                device=parse_device_index(self._devices[stream]),
            )

    def _has_ended(self) -> bool:
        """A filtered trace may have only states, the last of which begin long before the end."""
        return bool(
            max(self._counters[ParseCounter.LAST_NS], self._threads["end_ns"].min()) >= 0.999 * self._duration_ns
        )

    def _add_communicators(self, block: bytes) -> None:
        for communicator_id, member_list in re.findall(rb"^[cC]:1:(\d{1,9}):\d+((?::\d{1,9})+)\s", block, re.MULTILINE):
            members = tuple(dict.fromkeys(int(task) - 1 for task in member_list.split(b":")[1:]))
            if 0 <= min(members) <= max(members) < len(self._first_streams) - 1:
                # Messages do not name a communicator, so all are put on the first, which is the world.
                is_world = not self._communicators and members == self._trace.communicators[0].members
                self._communicators[int(communicator_id)] = 0 if is_world else len(self._trace.communicators)
                self._trace.communicators += [] if is_world else [Communicator(len(members), members)]

    def _parse_blocks(self, blocks: Iterator[bytes]) -> Iterator[Array]:
        """Adds the operations and yields the events. Two buffers alternate, so that parsing can run ahead."""
        buffers, operations = (
            itertools.cycle(np.empty((2, _BUFFER_ROWS), EVENT)),
            np.empty(_BUFFER_ROWS, TIMED_OPERATION),
        )
        fields, counters = np.empty(_MAX_FIELDS, np.int64), self._counters
        # Extrae's last records can lie a little beyond the length in the header.
        layout = (self._first_streams, self._threads, self._unit_ns, 2 * self._duration_ns // self._unit_ns)
        for block in blocks:
            if not counters[ParseCounter.LAST_NS]:
                self._add_communicators(block)
            # A last line without a newline may be truncated. It is used only if the trace has reached its end.
            if not (block.endswith(b"\n") or self._has_ended()):
                continue
            text, offset = np.frombuffer(block if block.endswith(b"\n") else block + b"\n", np.uint8), 0
            while offset < len(text):
                events = next(buffers)
                counters[ParseCounter.EVENTS] = counters[ParseCounter.OPERATIONS] = 0
                offset = records.parse_records(text, offset, fields, layout, (events, operations, counters))
                self._add_operations(operations[: counters[ParseCounter.OPERATIONS]])
                yield events[: counters[ParseCounter.EVENTS]]

    def _add_events(self, events: Array) -> None:
        if self._devices:
            is_device = self._threads["is_device"][events["stream"]] > 0
            self._device_events.append(events[is_device & (events["kind"] <= EventKind.LEAVE)])
            events = events[~is_device]
        kind = events["kind"].copy()
        named = np.flatnonzero((kind == EventKind.ENTER) | (kind == EventKind.SAMPLE))
        keys, positions = np.unique(events["value"][named], return_inverse=True)
        for key in set(keys.tolist()) - self._regions.keys():
            self._regions[key] = self._trace.intern_region(self._names.decode_region(key))
        events["value"][named] = np.array([self._regions[key] for key in keys.tolist()], np.int64)[positions]
        for state in np.flatnonzero(np.bincount(kind)[EventKind.STATE :]).tolist():
            if self._states[state] == NONE:
                self._states[state] = self._trace.intern_region(self._names.get_state_region(state))
        events["kind"] = np.concatenate([np.arange(EventKind.STATE), EventKind.STATE + self._states])[kind]
        self._trace.add_events(events)

    def _add_operations(self, operations: Array) -> None:
        collectives = np.flatnonzero(operations["kind"] == OperationKind.COLLECTIVE)
        communicator_ids, positions = np.unique(operations["communicator"][collectives], return_inverse=True)
        indices = np.array(
            [self._communicators.get(communicator_id, NONE) for communicator_id in communicator_ids.tolist()], np.int32
        )
        operations["communicator"][collectives] = indices[positions]
        self._trace.add_operations(operations[operations["communicator"] != NONE] if NONE in indices else operations)
