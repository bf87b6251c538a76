"""Identifies a file's format, and the offset of its data, from the signatures in `formats`."""

import re
from pathlib import Path

import polars as pl

from hpcaudit.importers.formats import FORMATS, FileFormat
from hpcaudit.importers.parsing.input_file import InputFile

HEAD_BYTES = 2**18
MAX_SEARCH_BYTES = 2**28
_OVERLAP_BYTES = 2**12
_ANY_SIGNATURE = "|".join(signature for file_format in FORMATS for signature in file_format.signatures)
# Non-ASCII bytes become "?", so that character offsets equal byte offsets.
_TO_ASCII = bytes(range(128)) + b"?" * 128


def identify_file(path: Path, max_bytes: int, start_offset: int = 0) -> tuple[FileFormat, InputFile] | None:
    """Searches `max_bytes` from `start_offset`. The earliest signature wins, since later names may hold any text."""
    overlap, offset = b"", start_offset
    for block in InputFile(path, start_offset).iter_blocks(HEAD_BYTES):
        window = overlap + block
        text = (window if window.isascii() else window.translate(_TO_ASCII)).decode()
        # Polars's regex engine searches for all signatures in one linear-time pass.
        position = pl.Series([text]).str.find(_ANY_SIGNATURE).item()
        # An archive or an executable may contain a signature without being of that format.
        if offset == 0 and position != 0 and window.count(0) > len(window) // 50:
            return None
        if position is not None and (file_format := _match_format(text, position)):
            return file_format, InputFile(path, offset + _find_data_start(window, position, file_format.is_json))
        if offset + len(window) - start_offset >= max_bytes:
            break
        overlap = window[-_OVERLAP_BYTES:]
        offset += len(window) - len(overlap)
    return None


def _match_format(text: str, position: int) -> FileFormat | None:
    for file_format in FORMATS:
        if any(re.compile(signature).match(text, position) for signature in file_format.signatures):
            return file_format
    return None


def _find_data_start(window: bytes, position: int, is_json: bool) -> int:
    if not is_json:
        return window.rfind(b"\n", 0, position + 1) + 1
    prefix = window[: position + 1]
    # Chrome's array format starts at its bracket. Any other JSON starts at the object with the least indentation.
    if window.startswith(b'"ph"', position) and (arrays := list(re.finditer(rb"\[\s*\{", prefix))):
        return arrays[-1].start()
    openings = re.finditer(rb'(?:^|\xef\xbb\xbf|\r)([ \t]*)\{(?=\s*")', prefix, re.MULTILINE)
    outermost = min(openings, key=lambda opening: (len(opening[1]), -opening.start()), default=None)
    return outermost.end() - 1 if outermost else 0
