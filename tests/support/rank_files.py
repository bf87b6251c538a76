"""Writes `.rank` files as the probe does; docs/format.md has the layout."""

import zlib

import numpy as np

from hpcaudit.storage.rank_file import APPENDED_CHUNKS_OFFSET, CHUNK_HEADER, FORMAT_VERSION

SUMMARY, TRACE = 1, 2
TRACE_CHUNK_BYTES = 64 << 10
_SHIFTS = np.arange(0, 70, 7, dtype=np.uint64)


def encode_leb128(numbers):
    shifted = np.asarray(numbers, np.uint64).reshape(-1, 1) >> _SHIFTS
    is_needed = (shifted > 0) | (_SHIFTS == 0)
    return (shifted.astype(np.uint8) & 0x7F | (shifted > 0x7F) * np.uint8(0x80))[is_needed].tobytes()


def encode_table(name, /, **columns):
    """One table of a summary. A column of `str` is a text column, and a single number stands for a whole column."""
    texts = {key: values for key, values in columns.items() if isinstance(values, list) and isinstance(values[0], str)}
    numbers = {key: np.asarray(values).astype(np.int64) for key, values in columns.items() if key not in texts}
    parts = (
        " ".join([name, *numbers, *(f"${key}" for key in texts)]).encode(),
        encode_leb128(np.column_stack(np.broadcast_arrays(*numbers.values()))) if numbers else b"",
        "".join(f"{text}\0" for row in zip(*texts.values(), strict=True) for text in row).encode(),
    )
    return b"".join(len(part).to_bytes(4, "little") + part for part in parts)


def encode_chunk(kind, sequence, payload):
    checked = CHUNK_HEADER.pack(b"", 0, FORMAT_VERSION, kind, sequence, len(payload))[8:] + payload
    return b"HPCA" + zlib.adler32(checked).to_bytes(4, "little") + checked


def write_rank_file(path, tables, trace_blocks=()):
    with path.open("wb") as file:
        file.write(encode_chunk(SUMMARY, 0, b"".join(tables)))
        for number, block in enumerate(trace_blocks):
            file.seek(APPENDED_CHUNKS_OFFSET + number * TRACE_CHUNK_BYTES)
            file.write(encode_chunk(TRACE, number + 1, block))
