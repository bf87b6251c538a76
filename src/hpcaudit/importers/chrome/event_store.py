"""Streams Chrome JSON files into compact per-track rows, with tables of their distinct labels and tracks."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from hpcaudit.importers.builders.prefetch import prefetch_items
from hpcaudit.importers.builders.spool import StreamSpool
from hpcaudit.importers.chrome.scanner import KEY_TABLE, MISSING, EventField, scan_events
from hpcaudit.importers.parsing.input_file import MAX_LINE_BYTES, NON_FINITE_VALUE, InputFile
from hpcaudit.model.trace_scratch import Array

MAX_LABELS, MAX_TRACKS = 2**20, 2**17
# `end_ns` of the events that open and close an interval.
BEGIN_MARK, END_MARK = -2, -3
INTERVAL = np.dtype([("start_ns", "i8"), ("end_ns", "i8"), ("stream", "i4"), ("label", "i4"), ("correlation", "i4")])
FLOW = np.dtype([(name, "i8") for name in ("flow", "is_start", "track", "time_ns", "bytes", "tag")])
_BATCH_ROWS = 2**17
_EVENT_ARRAY = re.compile(rb'\A\s*\[|"traceEvents"\s*:\s*\[')
_CONTROL_TO_SPACE = b" " * 32 + bytes(range(32, 256))

ProcessId = int | str


class EventArguments(msgspec.Struct, gc=False):
    name: object = None
    at: object = None
    bytes: object = None
    device: object = None
    grid: object = None
    block: object = None
    registers: object = msgspec.field(name="registers per thread", default=None)
    shared_bytes: object = msgspec.field(name="shared memory", default=None)


class ChromeEvent(msgspec.Struct, gc=False):
    ph: str = ""
    name: str = ""
    cat: str = ""
    pid: ProcessId = 0
    tid: ProcessId = 0
    args: EventArguments | None = None


class ChromeTrack(NamedTuple):
    file_index: int
    pid: ProcessId
    tid: ProcessId


class EventStore:
    def __init__(self) -> None:
        self.intervals = StreamSpool(INTERVAL)
        """`stream` is an index into `tracks`, and `label` into `labels`."""
        self.flows = [np.zeros(0, FLOW)]
        self.labels: list[ChromeEvent] = []
        self.tracks: list[ChromeTrack] = []
        self.event_counts = Counter[tuple[int, int]]()
        """The number of intervals and samples by track and label."""
        self.track_names: dict[ChromeTrack, str] = {}
        self.process_names: dict[tuple[int, ProcessId], str] = {}
        self.envelopes: list[bytes] = []
        """Each file's text outside its array of events."""
        self.last_ns = 0
        self._label_ids: dict[int, int] = {}
        self._track_ids: dict[int, int] = {}

    def add_file(self, source: InputFile) -> None:
        self._track_ids, envelope = {}, bytearray()
        for data, rows in prefetch_items(_scan_file(source, envelope)):
            self._add_batch(source, data, rows)
        self.envelopes.append(bytes(envelope))

    def _add_batch(self, source: InputFile, data: bytes, rows: Array) -> None:
        def decode_row(row: Array) -> ChromeEvent:
            return _decode_event(source, data[row[EventField.BEGIN_OFFSET] : row[EventField.END_OFFSET]])

        def select_phases(phases: bytes) -> Array:
            is_selected: Array = np.isin(np.arange(256), list(phases))[rows[:, EventField.PHASE]]
            return is_selected

        def add_label(row: Array) -> int:
            self.labels.append(decode_row(row))
            return len(self.labels) - 1

        def add_track(row: Array) -> int:
            self.tracks.append(self._get_track(decode_row(row)))
            return len(self.tracks) - 1

        for row in rows[select_phases(b"M")]:
            self._add_name(decode_row(row))
        if select_phases(b"bS").any():
            source.add_warning("The trace's asynchronous events belong to no thread, and are omitted.")
        if select_phases(b"P").any():
            source.add_warning("The trace's stack samples (phase P) are not read.")
        rows = rows[select_phases(b"XBEisf")]
        labels = _intern_hashes(rows, EventField.LABEL_HASH, self._label_ids, add_label)
        unique_labels, positions = np.unique(labels, return_inverse=True)
        categories = np.array([self.labels[label].cat for label in unique_labels.tolist()], object)
        is_message = select_phases(b"sf") & (categories == "message")[positions]
        is_interval = select_phases(b"XBE") | (select_phases(b"i") & (categories == "sample")[positions])
        durations_ns = np.where(select_phases(b"X"), rows[:, EventField.DURATION_NS], 0)
        end_times_ns = rows[:, EventField.TIME_NS] + durations_ns
        is_valid = (rows[:, EventField.TIME_NS] != MISSING) & (durations_ns != MISSING) & (end_times_ns < 2**62)
        if (~is_valid & (is_interval | is_message)).any():
            source.mark_invalid("the times of some events")
        tracks = _intern_hashes(rows, EventField.TRACK_HASH, self._track_ids, add_track)
        if len(self.labels) > MAX_LABELS or len(self.tracks) > MAX_TRACKS:
            raise source.build_error(f"has over {MAX_LABELS:,} distinct events or {MAX_TRACKS:,} threads, the limit.")
        self.last_ns = int(end_times_ns[is_valid & is_interval].max(initial=self.last_ns))

        intervals = np.empty(len(rows), INTERVAL)
        intervals["start_ns"], intervals["stream"], intervals["label"] = rows[:, EventField.TIME_NS], tracks, labels
        intervals["end_ns"] = np.select(
            [select_phases(b"B"), select_phases(b"E")], [BEGIN_MARK, END_MARK], end_times_ns
        )
        intervals["correlation"] = rows[:, EventField.CORRELATION]
        self.intervals.append(intervals[is_valid & is_interval])
        is_counted = is_valid & is_interval & ~select_phases(b"E")
        keys, counts = np.unique((tracks * MAX_LABELS + labels)[is_counted], return_counts=True)
        self.event_counts.update(
            {divmod(key, MAX_LABELS): n for key, n in zip(keys.tolist(), counts.tolist(), strict=True)}
        )
        if (is_flow := is_valid & is_message).any():
            columns = [rows[:, EventField.FLOW_HASH], select_phases(b"s"), tracks]
            columns += [rows[:, field] for field in (EventField.TIME_NS, EventField.BYTES, EventField.TAG)]
            self.flows.append(np.column_stack(columns)[is_flow].view(FLOW).ravel())

    def _get_track(self, event: ChromeEvent) -> ChromeTrack:
        """Some producers write an ID as a number in one event and as a string in another."""
        pid, tid = (int(key) if re.fullmatch("[0-9]{1,18}", str(key)) else key for key in (event.pid, event.tid))
        return ChromeTrack(len(self.envelopes), pid, tid)

    def _add_name(self, event: ChromeEvent) -> None:
        name, track = str(event.args.name) if event.args else "", self._get_track(event)
        if event.name == "thread_name":
            self.track_names[track] = name
        elif event.name == "process_name":
            self.process_names[track.file_index, track.pid] = name


def _intern_hashes(rows: Array, field: EventField, ids: dict[int, int], add_entry: Callable[[Array], int]) -> Array:
    """Maps each row's hash to its ID. `add_entry` is called with the first row of each new hash."""
    hashes, first_rows, positions = np.unique(rows[:, field], return_index=True, return_inverse=True)
    for first_row, key in sorted(zip(first_rows.tolist(), hashes.tolist(), strict=True)):
        if key not in ids:
            ids[key] = add_entry(rows[first_row])
    return np.array([ids[key] for key in hashes.tolist()], np.int64)[positions]


def _decode_event(source: InputFile, text: bytes) -> ChromeEvent:
    # Kineto writes raw control characters in names, and printf's "inf" as a value.
    text = NON_FINITE_VALUE.sub(b"null", text.translate(_CONTROL_TO_SPACE))
    try:
        return msgspec.json.decode(text.decode(errors="replace"), type=ChromeEvent)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise source.build_error(f"has an event that is corrupt or nested too deeply: {str(error)[:100]}.") from error


def _scan_file(source: InputFile, envelope: bytearray) -> Iterator[tuple[bytes, Array]]:
    """Yields batches of scanned events with the text that their offsets refer to. The rest goes to `envelope`."""
    blocks = source.iter_blocks()
    for block in blocks:
        envelope += block
        if (array_start := _EVENT_ARRAY.search(envelope)) or len(envelope) > MAX_LINE_BYTES:
            break
    else:
        array_start = None
    if not array_start:
        source.mark_incomplete("has no array of events")
        return
    header_bytes = array_start.end()
    is_array_format, first_block = b'"' not in array_start[0], bytes(envelope[header_bytes:])
    del envelope[header_bytes:]
    remainder, has_stopped = b"", False
    for block in itertools.chain([first_block], blocks):
        data, offset, count = remainder + block, 0, _BATCH_ROWS
        while count == _BATCH_ROWS:
            rows = np.empty((_BATCH_ROWS, len(EventField)), np.int64)
            offset, count, has_stopped = scan_events(np.frombuffer(data, np.uint8), offset, KEY_TABLE, rows)
            yield data, rows[:count]
        remainder = data[offset:]
        if has_stopped:
            break
        if len(remainder) > MAX_LINE_BYTES:
            raise source.build_error(f"has an event, or a gap between events, of over {MAX_LINE_BYTES >> 20} MiB.")
    remainder = remainder.lstrip(b", \t\r\n")
    # The array format's closing bracket is optional, so that a trace is valid at any time.
    if not remainder.startswith(b"]") and (remainder or not is_array_format):
        source.mark_incomplete(
            f"is corrupt at {remainder[:30].decode(errors='replace')!r}" if has_stopped else "is truncated"
        )
    else:
        envelope += remainder + next(blocks, b"")
