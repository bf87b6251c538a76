"""Scans the event array of a Chrome JSON trace, one block at a time.

JSON libraries take too long to build an object or a row for each of millions of events. This kernel only delimits the
events, parses their numbers and hashes their other fields. A library then decodes one event per distinct hash.
"""

from collections.abc import Mapping
from enum import IntEnum

import numpy as np

from hpcaudit.model.jit import compile_inline, compile_kernel
from hpcaudit.model.trace_scratch import Array

MISSING = -1


class EventField(IntEnum):
    """The columns of a scanned event. A number that is absent, negative or too large is MISSING."""

    TIME_NS = 0
    DURATION_NS = 1
    BYTES = 2
    TAG = 3
    CORRELATION = 4
    PHASE = 5  # the character of "ph"
    LABEL_HASH = 6
    TRACK_HASH = 7
    FLOW_HASH = 8
    BEGIN_OFFSET = 9
    END_OFFSET = 10


_NESTED, _IGNORED = len(EventField), len(EventField) + 1
# The field that each key goes to, in the event itself and in its "args".
_KEYS_BY_DEPTH: dict[int, Mapping[str, int]] = {
    1: {"ts": EventField.TIME_NS, "dur": EventField.DURATION_NS, "ph": EventField.PHASE, "id": EventField.FLOW_HASH}
    | dict.fromkeys(("name", "cat"), EventField.LABEL_HASH)
    | dict.fromkeys(("pid", "tid"), EventField.TRACK_HASH)
    | {"args": _NESTED},
    2: {"bytes": EventField.BYTES, "tag": EventField.TAG, "correlation": EventField.CORRELATION}
    | dict.fromkeys(("at", "device", "grid", "block", "registers per thread", "shared memory"), EventField.LABEL_HASH),
}
_FNV_PRIME, _KEY_SLOTS = 1099511628211, 1021
_MAX_NUMBER = 2**62
_QUOTE, _BACKSLASH, _COMMA, _COLON, _SPACE, _POINT, _ZERO, _MINUS, _PLUS, _EXPONENT, _FLOW_START = b'"\\,: .0-+es'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_ARRAY, _CLOSE_ARRAY = b"{}[]"
_LOWER_CASE_BIT = 0x20


def _build_key_table() -> Array:
    """Returns a collision-free hash table whose rows are (hash of the quoted key xor its depth, field)."""
    table = np.zeros((_KEY_SLOTS, 2), np.int64)
    for depth, fields in _KEYS_BY_DEPTH.items():
        for key, field in fields.items():
            key_hash = 0
            for byte in f'"{key}"'.encode():
                key_hash = ((key_hash ^ byte) * _FNV_PRIME + 2**63) % 2**64 - 2**63
            assert not table[(key_hash ^ depth) % _KEY_SLOTS].any()
            table[(key_hash ^ depth) % _KEY_SLOTS] = key_hash ^ depth, field
    return table


KEY_TABLE = _build_key_table()


@compile_kernel
def scan_events(data: Array, offset: int, keys: Array, rows: Array) -> tuple[int, int, bool]:
    """Returns the offset after the last whole event, the row count, and whether a non-event follows."""
    for count in range(len(rows)):
        position = _skip_separators(data, offset)
        if position == len(data) or data[position] != _OPEN_OBJECT:
            return offset, count, position < len(data)
        row = rows[count]
        for field in range(len(row)):
            row[field] = MISSING
        row[EventField.BEGIN_OFFSET], position, depth = position, position + 1, 1
        while depth:
            position = _skip_separators(data, position)
            if position == len(data):
                return offset, count, False
            if data[position] == _CLOSE_OBJECT:
                position, depth = position + 1, depth - 1
                continue
            if data[position] != _QUOTE:
                return offset, count, True
            position, key = _scan_value(data, position)
            slot = keys[(key ^ depth) % _KEY_SLOTS]
            field = slot[1] if slot[0] == (key ^ depth) else _IGNORED
            begin = _skip_separators(data, position)
            if field == _NESTED and begin < len(data) and data[begin] == _OPEN_OBJECT:
                position, depth = begin + 1, 2
                continue
            position, value_hash = _scan_value(data, begin)
            if field <= EventField.CORRELATION:
                row[field] = _parse_number(data, begin, position, 3 if field <= EventField.DURATION_NS else 0)
            elif field == EventField.PHASE:
                row[field] = data[begin + 1] if position == begin + 3 else MISSING
            elif field < _NESTED:
                row[field] ^= _mix_hashes(key, value_hash)
        # The size of a copy is part of its label. That of a message is not, or there would be a label per message.
        size = MISSING if row[EventField.PHASE] == _FLOW_START else row[EventField.BYTES]
        row[EventField.LABEL_HASH] ^= _mix_hashes(row[EventField.PHASE] << 56, size)
        row[EventField.END_OFFSET] = offset = position
    return offset, len(rows), False


@compile_inline
def _mix_hashes(first: int, second: int) -> int:
    mixed = _update_hash(first, second)
    return _update_hash(mixed, mixed >> 29)


@compile_inline
def _update_hash(state: int, value: int) -> int:
    """One step of FNV-1a. The product is unsigned, since signed overflow is undefined in Numba."""
    return np.int64(np.uint64(state ^ value) * np.uint64(_FNV_PRIME))  # type: ignore[return-value]


@compile_inline
def _skip_separators(data: Array, position: int) -> int:
    while position < len(data) and (data[position] <= _SPACE or data[position] == _COMMA or data[position] == _COLON):
        position += 1
    return position


@compile_inline
def _scan_value(data: Array, position: int) -> tuple[int, int]:
    """Returns the offset after the JSON value at `position`, and the FNV-1a hash of its text."""
    value_hash, depth, is_in_string = 0, 0, False
    while position < len(data):
        byte = data[position]
        if is_in_string:
            is_in_string = byte != _QUOTE
            if byte == _BACKSLASH and position + 1 < len(data):
                position += 1
                byte = data[position]
            elif not (is_in_string or depth):
                return position + 1, _update_hash(value_hash, byte)
        elif byte == _QUOTE:
            is_in_string = True
        elif byte in (_OPEN_OBJECT, _OPEN_ARRAY):
            depth += 1
        elif byte in (_CLOSE_OBJECT, _CLOSE_ARRAY):
            if depth <= 1:
                return position + depth, value_hash
            depth -= 1
        elif not depth and (byte == _COMMA or byte <= _SPACE):
            break
        value_hash = _update_hash(value_hash, byte)
        position += 1
    return position, value_hash


@compile_inline
def _parse_number(data: Array, position: int, end: int, exponent: int) -> int:
    """Returns the number times 10**exponent, rounded. A double could not hold a Unix time in nanoseconds."""
    if position < end and data[position] == _QUOTE:
        position, end = position + 1, end - 1
    mantissa, is_fraction, has_digits = 0, False, False
    while position < end and (data[position] | _LOWER_CASE_BIT) != _EXPONENT:
        digit = data[position] - _ZERO
        if data[position] == _POINT and not is_fraction:
            is_fraction = True
        elif not 0 <= digit <= 9:
            return MISSING
        elif mantissa < _MAX_NUMBER // 10:
            mantissa, exponent, has_digits = 10 * mantissa + digit, exponent - is_fraction, True
        elif not is_fraction:
            exponent += 1
        position += 1
    power, sign = 0, 1
    for index in range(position + 1, end):
        if data[index] == _MINUS:
            sign = -1
        elif data[index] != _PLUS:
            power = min(10 * power + (data[index] & 0xF), 400)
    exponent += sign * power
    while exponent > 0 and mantissa < _MAX_NUMBER // 10:
        mantissa, exponent = 10 * mantissa, exponent - 1
    while exponent < 0:
        mantissa, exponent = (mantissa + 5 * (exponent == -1)) // 10, exponent + 1
    return mantissa if has_digits and not exponent else MISSING
