"""Reads `.rank` files. probe/output/chunk.h describes their layout."""

import itertools
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import polars as pl

from hpcaudit.errors import HpcauditError
from hpcaudit.storage.raw_files import RawFile

FORMAT_VERSION = 1
SLOT_BYTES = 480 << 10
APPENDED_CHUNKS_OFFSET = 2 * SLOT_BYTES
CHUNK_HEADER = struct.Struct("<4sIHHII")
_SUMMARY = 1
_CHECKSUM_START = 8


class Chunk(NamedTuple):
    kind: int
    sequence: int
    payload: bytes


class RawTable(NamedTuple):
    columns: str
    numbers: bytes
    texts: bytes


@dataclass(frozen=True)
class RankFile:
    path: Path | RawFile
    tables: dict[str, RawTable]


def parse_chunk(content: bytes, offset: int, path: Path | RawFile) -> Chunk | None:
    """None if the chunk at `offset` is absent, truncated or corrupt."""
    if len(content) < offset + CHUNK_HEADER.size:
        return None
    magic, checksum, version, kind, sequence, payload_bytes = CHUNK_HEADER.unpack_from(content, offset)
    end = offset + CHUNK_HEADER.size + payload_bytes
    if magic != b"HPCA" or end > len(content) or zlib.adler32(content[offset + _CHECKSUM_START : end]) != checksum:
        return None
    if version > FORMAT_VERSION:
        raise HpcauditError(f"{path} was recorded by a newer hpcaudit. Upgrade to read it.")
    return Chunk(kind, sequence, content[offset + CHUNK_HEADER.size : end])


def read_rank_file(path: Path | RawFile) -> RankFile | None:
    """The latest valid summary, or None if the file is corrupt or unreadable."""
    try:
        with path.open("rb") as stream:
            content = stream.read(APPENDED_CHUNKS_OFFSET)
    except OSError:
        return None
    slots = (parse_chunk(content, offset, path) for offset in (0, SLOT_BYTES))
    summaries = (chunk for chunk in slots if chunk and chunk.kind == _SUMMARY)
    latest = max(summaries, key=lambda chunk: chunk.sequence, default=None)
    if latest is None:
        return None
    parts = _split_parts(latest.payload)
    tables = {}
    for names, numbers, texts in zip(parts, parts, parts, strict=True):
        name, _, columns = names.decode().partition(" ")
        tables[name] = RawTable(columns, numbers, texts)
    return RankFile(path, tables)


def _split_parts(payload: bytes) -> Iterator[bytes]:
    offset = 0
    while offset < len(payload):
        start = offset + 4
        offset = start + int.from_bytes(payload[offset:start], "little")
        yield payload[start:offset]


def decode_leb128(content: bytes) -> npt.NDArray[np.uint64]:
    codes = np.frombuffer(content, np.uint8)
    ends = np.flatnonzero(codes < 0x80)
    values = codes[ends].astype(np.uint64)
    # Each pass shifts in the next less significant byte of the numbers that have one.
    multibyte = np.flatnonzero(np.diff(ends, prepend=-1) > 1)
    positions = ends[multibyte] - 1
    while multibyte.size:
        values[multibyte] = values[multibyte] << np.uint64(7) | codes[positions] & np.uint8(0x7F)
        continues = (positions > 0) & (codes[positions - 1] >= 0x80)
        multibyte, positions = multibyte[continues], positions[continues] - 1
    return values


def decode_table(files: Sequence[RankFile], name: str, columns: str) -> pl.DataFrame:
    """The named columns of one table from all `files`, with `source`, the index of each row's file.

    Files are decoded together, since a call to NumPy for each would cost more than the decoding.
    """
    by_layout: defaultdict[str, list[tuple[int, RawTable]]] = defaultdict(list)
    for source, file in enumerate(files):
        if table := file.tables.get(name):
            by_layout[table.columns].append((source, table))
    frames = [_decode_rows(layout.split(), tables) for layout, tables in (by_layout or {columns: []}).items()]
    return pl.concat([frame.select("source", *columns.replace("$", "").split()) for frame in frames])


_CONTINUATION_BYTES = bytes(range(0x80, 0x100))


def _decode_rows(columns: list[str], tables: list[tuple[int, RawTable]]) -> pl.DataFrame:
    text_columns = [column[1:] for column in columns if column.startswith("$")]
    number_columns = [column for column in columns if not column.startswith("$")]
    if text_columns:
        row_counts = [table.texts.count(0) // len(text_columns) for _, table in tables]
    else:
        row_counts = [
            len(table.numbers.translate(None, _CONTINUATION_BYTES)) // len(number_columns) for _, table in tables
        ]
    numbers = decode_leb128(b"".join(table.numbers for _, table in tables)).view(np.int64)
    return pl.DataFrame(
        [
            pl.Series("source", np.repeat(np.array([source for source, _ in tables], np.int32), row_counts)),
            *(pl.Series(name, numbers[i :: len(number_columns)]) for i, name in enumerate(number_columns)),
            *(_decode_strings(text_columns, [table.texts for _, table in tables], row_counts) if text_columns else ()),
        ]
    )


def _decode_strings(columns: list[str], parts: list[bytes], row_counts: list[int]) -> list[pl.Series]:
    """Ranks mostly have the same libraries and calls, so each distinct part is decoded once."""
    distinct = dict(zip(parts, row_counts, strict=True))
    texts = b"".join(distinct).decode(errors="backslashreplace").split("\0")[:-1]
    first_rows = dict(zip(distinct, itertools.accumulate(distinct.values(), initial=0), strict=False))
    counts = np.array(row_counts, np.int64)
    shifts = np.array([first_rows[part] for part in parts], np.int64) - (np.cumsum(counts) - counts)
    rows = np.repeat(shifts, counts) + np.arange(counts.sum())
    return [pl.Series(name, texts[i :: len(columns)], pl.String).gather(rows) for i, name in enumerate(columns)]
