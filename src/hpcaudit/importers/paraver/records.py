"""Parses the records of a Paraver trace, a block of lines at a time."""

from enum import IntEnum

import numpy as np

from hpcaudit.importers.builders.events import EventKind, Record
from hpcaudit.model import paraver_codes as codes
from hpcaudit.model.jit import compile_inline, compile_kernel
from hpcaudit.model.trace import NONE, OperationKind
from hpcaudit.model.trace_scratch import Array

# The value of an ENTER or SAMPLE event is a packed key. From the high bits down: an index into NAMED_TYPES,
# the event's value, and for MPI calls the IDs of the caller and of the source line.
TASK_FUNCTION = 60000023
NAMED_TYPES = (*range(codes.POINT_TO_POINT, codes.FILE + 1), codes.USER_FUNCTION, codes.PARALLEL_FUNCTION)
DEVICE_TYPES = (codes.CUDA_KERNEL, codes.GPU_COPY)
NAMED_TYPES += (TASK_FUNCTION, codes.SAMPLE, codes.CUDA_CALL, codes.THREAD_WAIT, *DEVICE_TYPES)
TYPE_SHIFT, VALUE_SHIFT, CALLER_SHIFT, NAME_MASK, CALL_MASK = 58, 42, 21, 2**21 - 1, 2**16 - 1
MAX_STATES = 1024

_NOT_CREATED = 2
_INVALID, _MAX_DIGITS = -1, 18
_MAX_COUNT = 2**48
_NEWLINE, _COLON, _MINUS, _ZERO, _SPACE = b"\n:-0 "
_STATE_FIELDS, _EVENT_FIELDS, _MESSAGE_FIELDS = 8, 6, 15


class ParseCounter(IntEnum):
    EVENTS = 0
    OPERATIONS = 1
    CORRUPT_LINES = 2
    INVALID_COUNTS = 3
    LAST_NS = 4


# A call's site and sizes may follow in further records of the same time, so it is `pending` until time moves on.
THREAD = np.dtype(
    [
        (name, "i8")
        for name in (
            "rank",
            "is_device",
            "pending",
            "in_call",
            "key",
            "start_ns",
            "communicator",
            "sent",
            "received",
            "is_root",
            "end_ns",
        )
    ]
)


@compile_kernel
def parse_records(
    text: Array,
    offset: int,
    fields: Array,
    layout: tuple[Array, Array, int, int],
    output: tuple[Array, Array, Array],
) -> int:
    """Returns the offset at which it stopped, which is early if `output` is full. `text` ends with a newline."""
    (first_streams, threads, unit_ns, max_time), (events, operations, counters) = layout, output
    while offset < len(text):
        begin, count, value, digits, is_record = offset, 0, 0, 0, _ZERO < text[offset] <= _ZERO + 3
        is_valid = True
        while True:
            byte = text[offset]
            offset += 1
            if _ZERO <= byte <= _ZERO + 9:
                value, digits = 10 * value + (byte - _ZERO), digits + 1
            elif byte in (_COLON, _NEWLINE):
                if count < len(fields):
                    fields[count] = value if 0 < digits <= _MAX_DIGITS else _INVALID
                    count += 1
                value = digits = 0
                if byte == _NEWLINE:
                    break
            elif byte == _MINUS:
                digits = _MAX_DIGITS + 1
            elif byte > _SPACE:
                is_valid = False
        # Comments, communicators, and any other output that shares the file.
        if not is_record or text[begin + 1] != _COLON or (count > 2 and fields[2] > 1):
            continue
        if counters[ParseCounter.EVENTS] + count + 2 > len(events) or counters[ParseCounter.OPERATIONS] + count > len(
            operations
        ):
            return begin
        stream = _find_stream(fields, 3, first_streams, threads) if is_valid and count >= _STATE_FIELDS else NONE
        if stream == NONE or not 0 <= fields[5] <= max_time:
            is_valid = False
        elif fields[0] == 1:
            is_valid = count == _STATE_FIELDS and fields[5] <= fields[6] <= max_time and 0 <= fields[7] < MAX_STATES
            if is_valid and fields[7] != _NOT_CREATED:
                _begin_call(threads[stream], stream, fields[5] * unit_ns, output)
                _emit_event(stream, fields[5] * unit_ns, EventKind.STATE.value + fields[7], fields[6] * unit_ns, output)
                threads[stream]["end_ns"] = fields[6] * unit_ns
        elif fields[0] == 2:
            is_valid = count % 2 == 0
            if is_valid:
                _parse_events(fields, count, threads[stream], stream, fields[5] * unit_ns, output)
        else:
            is_valid = count == _MESSAGE_FIELDS and _parse_message(fields, stream, layout, output)
        if is_valid:
            counters[ParseCounter.LAST_NS] = max(counters[ParseCounter.LAST_NS], fields[5] * unit_ns)
        else:
            counters[ParseCounter.CORRUPT_LINES] += 1
    return offset


@compile_inline
def _find_stream(fields: Array, field_index: int, first_streams: Array, threads: Array) -> int:
    """Also sets the stream's rank, so that the rows of threads without records never take memory."""
    task, thread = fields[field_index], fields[field_index + 1]
    if not 0 < task < len(first_streams) or not 0 < thread <= first_streams[task] - first_streams[task - 1]:
        return NONE
    stream: int = first_streams[task - 1] + thread - 1
    threads[stream]["rank"] = task - 1
    return stream


@compile_inline
def _emit_event(stream: int, time_ns: int, kind: int, value: int, output: tuple[Array, Array, Array]) -> None:
    events, _, counters = output
    event = events[counters[ParseCounter.EVENTS]]
    event["time_ns"], event["value"], event["stream"], event["kind"] = time_ns, value, stream, kind
    counters[ParseCounter.EVENTS] += 1


@compile_inline
def _emit_operation(stream: int, kind: int, times_ns: tuple[int, int], output: tuple[Array, Array, Array]) -> Array:
    _, operations, counters = output
    operation: Array = operations[counters[ParseCounter.OPERATIONS]]
    counters[ParseCounter.OPERATIONS] += 1
    operation["stream"], operation["kind"] = stream, kind
    operation["posted_ns"], operation["done_ns"] = times_ns
    operation["sent_bytes"] = operation["received_bytes"] = operation["communicator"] = operation["tag"] = 0
    return operation


@compile_inline
def _begin_call(thread: Record, stream: int, now_ns: int, output: tuple[Array, Array, Array]) -> None:
    if thread["pending"] and now_ns != thread["start_ns"]:
        thread["pending"] = 0
        _emit_event(stream, thread["start_ns"], EventKind.ENTER.value, thread["key"], output)


@compile_inline
def _end_call(thread: Record, stream: int, now_ns: int, output: tuple[Array, Array, Array]) -> None:
    _begin_call(thread, stream, NONE, output)
    _emit_event(stream, now_ns, EventKind.LEAVE.value, NONE, output)
    thread["in_call"] = 0
    if 0 < thread["communicator"] < 2**31:
        operation = _emit_operation(stream, OperationKind.COLLECTIVE.value, (thread["start_ns"], now_ns), output)
        operation["communicator"], operation["peer"] = (
            thread["communicator"],
            thread["rank"] if thread["is_root"] else NONE,
        )
        operation["sent_bytes"], operation["received_bytes"] = thread["sent"], thread["received"]


@compile_inline
def _parse_events(
    fields: Array, count: int, thread: Record, stream: int, now_ns: int, output: tuple[Array, Array, Array]
) -> None:
    _begin_call(thread, stream, now_ns, output)
    for field_index in range(_EVENT_FIELDS, count, 2):
        code, value = fields[field_index], fields[field_index + 1]
        kind = NONE
        if thread["is_device"] != (code in DEVICE_TYPES):
            continue
        if code in (codes.INSTRUCTIONS, codes.CYCLES):
            kind = EventKind.CYCLES.value if code == codes.CYCLES else EventKind.INSTRUCTIONS.value
            if not 0 <= value < _MAX_COUNT:
                output[2][ParseCounter.INVALID_COUNTS] += 1
                continue
        elif value == _INVALID:
            continue
        elif codes.POINT_TO_POINT <= code <= codes.FILE:
            if thread["in_call"]:
                _end_call(thread, stream, now_ns, output)
            if value:
                thread["key"] = (code - codes.POINT_TO_POINT) << TYPE_SHIFT | (value & CALL_MASK) << VALUE_SHIFT
                thread["pending"], thread["in_call"], thread["start_ns"] = 1, 1, now_ns
                thread["communicator"] = thread["sent"] = thread["received"] = thread["is_root"] = 0
        elif code in (codes.CALLER, codes.CALLER_LINE):
            thread["key"] |= (value & NAME_MASK) << (CALLER_SHIFT if code == codes.CALLER else 0)
        elif code == codes.COMMUNICATOR:
            thread["communicator"] = value
        elif code == codes.SENT_SIZE:
            thread["sent"] = min(value, _MAX_COUNT)
        elif code == codes.RECEIVED_SIZE:
            thread["received"] = min(value, _MAX_COUNT)
        elif code == codes.ROOT:
            thread["is_root"] = value
        elif code == codes.APPLICATION:
            kind = EventKind.ALIVE.value
        elif code in NAMED_TYPES and (thread["pending"] or not thread["in_call"]) and (value or code != codes.SAMPLE):
            kind = (
                EventKind.SAMPLE.value
                if code == codes.SAMPLE
                else EventKind.ENTER.value
                if value
                else EventKind.LEAVE.value
            )
            index = 0
            while NAMED_TYPES[index] != code:
                index += 1
            value = index << TYPE_SHIFT | value & (2**TYPE_SHIFT - 1) if value else NONE
        if kind != NONE:
            _emit_event(stream, now_ns, kind, value, output)


@compile_inline
def _parse_message(
    fields: Array, sender: int, layout: tuple[Array, Array, int, int], output: tuple[Array, Array, Array]
) -> bool:
    """Returns False if the record is invalid. It has the send's start and end, and the receive's posting and end."""
    first_streams, threads, unit_ns, max_time = layout
    receiver, size, tag = _find_stream(fields, 9, first_streams, threads), fields[13], fields[14] & (2**31 - 1)
    if receiver == NONE or not (0 <= fields[11] <= max_time and 0 <= fields[12] <= max_time):
        return False
    if not 0 <= size < _MAX_COUNT:
        return False
    if threads[sender]["is_device"] or threads[receiver]["is_device"]:  # a launch or a copy
        return True
    send = _emit_operation(sender, OperationKind.SEND.value, (fields[5] * unit_ns, fields[5] * unit_ns), output)
    send["sent_bytes"], send["peer"], send["tag"] = size, threads[receiver]["rank"], tag
    times_ns = min(fields[11], fields[12]) * unit_ns, fields[12] * unit_ns
    receive = _emit_operation(receiver, OperationKind.RECEIVE.value, times_ns, output)
    receive["received_bytes"], receive["peer"], receive["tag"] = size, threads[sender]["rank"], tag
    return True
