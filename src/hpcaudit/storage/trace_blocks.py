"""Finds the blocks of each thread's trace in a `.rank` file, and reads them in batches."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpcaudit.model.trace_scratch import Array
from hpcaudit.storage.rank_file import APPENDED_CHUNKS_OFFSET, CHUNK_HEADER, decode_leb128, parse_chunk
from hpcaudit.storage.raw_files import RawFile
from hpcaudit.storage.trace_decoder import PADDING_BYTES

CHUNK_BYTES = 64 << 10
_TRACE_CHUNK_KIND = 2
_BATCH_BLOCKS = 64


class TraceBlock(NamedTuple):
    number: int
    size_bytes: int
    offset: int


def find_blocks(path: Path | RawFile, keeps_end: bool) -> tuple[dict[int, list[TraceBlock]], int]:
    """Each thread's first contiguous block sequence (last if `keeps_end`), and the number of intact chunks."""
    blocks_by_thread: dict[int, list[TraceBlock]] = defaultdict(list)
    with path.open("rb") as file:
        offset = file.seek(APPENDED_CHUNKS_OFFSET)
        while content := file.read(CHUNK_BYTES):
            if (chunk := parse_chunk(content, 0, path)) and chunk.kind == _TRACE_CHUNK_KIND:
                thread, number = decode_leb128(chunk.payload[:20])[:2].tolist()
                blocks_by_thread[thread].append(TraceBlock(number, len(chunk.payload), offset + CHUNK_HEADER.size))
            offset += CHUNK_BYTES
    sequences = {}
    for thread, copies in sorted(blocks_by_thread.items()):
        blocks = list({block.number: block for block in sorted(copies)}.values())  # Keeps the longest copy.
        gaps = [index for index in range(1, len(blocks)) if blocks[index].number != blocks[index - 1].number + 1]
        sequences[thread] = blocks[max(gaps, default=0) :] if keeps_end else blocks[: min(gaps, default=None)]
    return sequences, sum(map(len, blocks_by_thread.values()))


def split_into_batches(blocks: Sequence[TraceBlock]) -> list[Sequence[TraceBlock]]:
    return [blocks[first : first + _BATCH_BLOCKS] for first in range(0, len(blocks), _BATCH_BLOCKS)]


def read_blocks(path: Path | RawFile, blocks: Sequence[TraceBlock]) -> tuple[Array, Array]:
    """The concatenated payloads of `blocks`, and the start and end offset of each."""
    sizes = np.array([block.size_bytes for block in blocks])
    bounds = np.column_stack([np.cumsum(sizes) - sizes, np.cumsum(sizes)])
    data = np.zeros(sizes.sum() + PADDING_BYTES, np.uint8)
    with path.open("rb") as file:
        for block, (start, end) in zip(blocks, bounds, strict=True):
            file.seek(block.offset)
            file.readinto(data[start:end].data)
    return data, bounds
