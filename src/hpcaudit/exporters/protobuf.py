"""Encodes a column of Protocol Buffers messages at once, which is a hundred times faster than one by one."""

from dataclasses import dataclass

import numpy as np

from hpcaudit.model.trace_scratch import Array

_VARINT, _FIXED64, _LENGTH = 0, 1, 2


@dataclass(frozen=True)
class EncodedRows:
    """Per byte position: its value in every row, and whether the row has it. A scalar applies to all rows."""

    columns: tuple[tuple[Array | int, Array | bool], ...]

    def __add__(self, other: EncodedRows) -> EncodedRows:
        return EncodedRows(self.columns + other.columns)

    def to_bytes(self) -> bytes:
        shape = np.broadcast_shapes((1,), *(np.shape(values) for values, _ in self.columns))
        matrix, present = np.empty((len(self.columns), *shape), np.uint8), np.empty((len(self.columns), *shape), bool)
        for index, (values, is_present) in enumerate(self.columns):
            matrix[index], present[index] = values, is_present
        return bytes(np.ascontiguousarray(matrix.T)[np.ascontiguousarray(present.T)].data)


def _encode_varints(numbers: Array | int) -> EncodedRows:
    rest, is_present = np.asarray(numbers).astype(np.uint64), np.array(True)
    columns = []
    while is_present.any():
        continues = rest > 0x7F
        columns.append((rest.astype(np.uint8) & 0x7F | continues.astype(np.uint8) << 7, is_present))
        rest, is_present = rest >> np.uint64(7), continues
    return EncodedRows(tuple(columns))


def encode_integer(field: int, numbers: Array | int) -> EncodedRows:
    return _encode_varints(field << 3 | _VARINT) + _encode_varints(numbers)


def encode_fixed64(field: int, numbers: Array) -> EncodedRows:
    """Encodes 64-bit integers or doubles."""
    octets = np.ascontiguousarray(numbers).view(np.uint8).reshape(-1, 8)
    return _encode_varints(field << 3 | _FIXED64) + EncodedRows(tuple((column, True) for column in octets.T))


def encode_message(field: int, body: EncodedRows) -> EncodedRows:
    length = sum((np.asarray(is_present, np.int32) for _, is_present in body.columns), np.int32(0))
    return _encode_varints(field << 3 | _LENGTH) + _encode_varints(np.asarray(length)) + body


def encode_field(field: int, value: int | str | bytes) -> bytes:
    """Encodes one field of one message. A `bytes` value is a nested message."""
    if isinstance(value, int):
        return _encode_varint(field << 3 | _VARINT) + _encode_varint(value)
    body = value.encode(errors="backslashreplace") if isinstance(value, str) else value
    return _encode_varint(field << 3 | _LENGTH) + _encode_varint(len(body)) + body


def _encode_varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _encode_varint(number >> 7)
