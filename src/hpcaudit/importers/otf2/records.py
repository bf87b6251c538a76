"""Decodes the events of one OTF2 location."""

import itertools
from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from hpcaudit.importers.otf2.definitions import (
    CHUNK_HEADER,
    CHUNK_HEADER_BYTES,
    END_OF_CHUNK,
    END_OF_FILE,
    LONG,
    UNDEFINED,
)
from hpcaudit.importers.parsing.input_file import InputFile
from hpcaudit.model.jit import compile_inline, compile_kernel
from hpcaudit.model.trace_scratch import Array


class RecordType(IntEnum):
    TIMESTAMP = 5
    ENTER = 12  # region
    LEAVE = 13
    SEND = 14  # peer, communicator, tag, bytes
    BEGIN_SEND = 15  # the same, and request
    END_SEND = 16  # request
    BEGIN_RECEIVE = 17  # request
    RECEIVE = 18  # as SEND
    END_RECEIVE = 19  # as BEGIN_SEND
    COLLECTIVE = 23  # communicator, root, bytes sent, bytes received
    METRIC = 31  # here: instructions, cycles
    THREAD_BEGIN = 63
    THREAD_END = 65
    ENTER_CONTEXT = 66  # calling context
    LEAVE_CONTEXT = 67
    SAMPLE_CONTEXT = 68
    PROGRAM_BEGIN = 83  # name
    PROGRAM_END = 84
    BEGIN_COLLECTIVE = 85  # request
    END_COLLECTIVE = 86  # as COLLECTIVE, and request


# The columns of a row. `ENTERED` is the time of the latest ENTER, and the record's numbers start at `FIELDS`.
TYPE, TICK, ENTERED, FIELDS, COLUMNS = 0, 1, 2, 3, 8
_BATCH_ROWS = 2**16
_MORE, _FINISHED, _CORRUPT = 0, 1, 2
_IS_DECODED = np.isin(np.arange(256), list(RecordType))
# The oldest single-field record types have no length byte: the integer's own size prefix gives the length.
_HAS_NO_LENGTH = np.isin(np.arange(256), (12, 13, 16, 17, 20, 21, 24, 28, 29, 30))


def iter_records(source: InputFile, chunk_bytes: int, counters: tuple[int, int, int]) -> Iterator[Array]:
    """`counters` holds the ID of the metric set with instructions and cycles, and their indices in that set."""
    state = np.zeros(3, np.int64)  # the current tick, the tick of the latest ENTER, and the decoder's status
    rest = b""
    for block in itertools.chain(source.iter_blocks(), [b""]):
        data = rest + block
        complete_bytes = len(data) - len(data) % chunk_bytes if block else len(data)
        for begin in range(0, complete_bytes, chunk_bytes):
            chunk = np.frombuffer(data, np.uint8, min(chunk_bytes, complete_bytes - begin), begin)
            offset, state[2] = CHUNK_HEADER_BYTES, _MORE if chunk[0] == CHUNK_HEADER else _CORRUPT
            while offset < len(chunk) and state[2] == _MORE:
                rows = np.empty((min(_BATCH_ROWS, len(chunk)), COLUMNS), np.int64)
                offset, count = _decode_chunk(chunk, offset, state, counters, rows)
                if count:
                    yield rows[:count]
            if state[2] == _FINISHED:
                return
            if state[2] == _CORRUPT:
                source.mark_incomplete("is truncated or corrupt")
                return
        rest = data[complete_bytes:]
    source.mark_incomplete()


@compile_inline
def _read_little_endian(data: Array, offset: int, size: int) -> int:
    value = 0
    for byte_index in range(size):
        value |= np.int64(data[offset + byte_index]) << 8 * byte_index  # type: ignore[assignment]
    return value


@compile_inline
def _read_integer(data: Array, offset: int, end: int) -> tuple[int, int]:
    if offset >= end or data[offset] > 8 or offset + 1 + data[offset] > end:
        return UNDEFINED, offset + 1
    return _read_little_endian(data, offset + 1, data[offset]), offset + 1 + data[offset]


@compile_kernel
def _decode_chunk(
    data: Array, offset: int, state: Array, counters: tuple[int, int, int], rows: Array
) -> tuple[int, int]:
    """Returns the offset at which decoding stopped, and the row count."""
    count = 0
    while offset < len(data) and count < len(rows):
        kind = data[offset]
        if kind == END_OF_CHUNK:
            return len(data), count
        if kind <= END_OF_FILE or offset + 1 == len(data):
            state[2] = _FINISHED if kind <= END_OF_FILE else _CORRUPT
            break
        if kind == RecordType.TIMESTAMP:
            begin, length = offset + 1, 8
        elif _HAS_NO_LENGTH[kind]:
            begin, length = offset + 1, 1 if data[offset + 1] == LONG else 1 + data[offset + 1]
        elif data[offset + 1] == LONG and offset + 10 <= len(data):
            begin, length = offset + 10, _read_little_endian(data, offset + 2, 8)
        else:
            begin, length = offset + 2, data[offset + 1]
        if not 0 <= length <= len(data) - begin:
            state[2] = _CORRUPT
            break
        offset = begin + length
        if kind == RecordType.TIMESTAMP:
            state[0] = _read_little_endian(data, begin, 8)
        elif _IS_DECODED[kind]:
            if kind in (RecordType.ENTER, RecordType.ENTER_CONTEXT):
                state[1] = state[0]
            rows[count, TYPE], rows[count, TICK], rows[count, ENTERED] = kind, state[0], state[1]
            if kind == RecordType.METRIC:
                count += _read_counters(data, begin, offset, counters, rows[count])
                continue
            begin += kind in (
                RecordType.COLLECTIVE,
                RecordType.END_COLLECTIVE,
            )  # skips the operation type, which the call's name gives
            for column in range(FIELDS, COLUMNS):
                rows[count, column], begin = _read_integer(data, begin, offset)
            count += 1
    return offset, count


@compile_inline
def _read_counters(data: Array, offset: int, end: int, counters: tuple[int, int, int], row: Array) -> bool:
    metrics, offset = _read_integer(data, offset, end)
    if metrics != counters[0]:
        return False
    offset += 1
    for position in range(max(counters[1], counters[2]) + 1):
        value, offset = _read_integer(data, offset + 1, end)
        if position == counters[1]:
            row[FIELDS] = value
        if position == counters[2]:
            row[FIELDS + 1] = value
    return True
