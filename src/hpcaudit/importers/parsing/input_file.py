"""A file being imported: its bytes, text or JSON, and the diagnostics that parsing it produced."""

import bz2
import gzip
import itertools
import lzma
import math
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import jiter
import msgspec

from hpcaudit.errors import HpcauditError
from hpcaudit.model.naming import format_list
from hpcaudit.model.progress import ProgressCallback

MAX_RANKS = 2**22
MAX_LINE_BYTES = 2**26
# The limits of formats that are parsed in memory. Blank lines are not counted.
MAX_TEXT_BYTES, MAX_TEXT_LINES = 2**29, 2**23
# Hardware counters are 48 bits wide, and their sums stay far below this. A wrapped difference is near 2**64.
MAX_METRIC_VALUE = 2.0**62
# printf's spellings of non-finite numbers, as JSON values.
NON_FINITE_VALUE = re.compile(rb"(?<=[:,\[])\s*-?(nan|inf|NaN|Infinity)(?=\s*[,}\]])")
_BLOCK_BYTES = 2**23
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"\xfd7": lzma.open, b"BZ": bz2.open}
_GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}([,'_ \u00a0\u202f]\d{3})+(\.\d*)?")
_DECIMAL_COMMA = re.compile(r"[\d. \u00a0\u202f]+,\d+([eE][-+]?\d+)?")


@dataclass
class InputFile:
    """`start_offset` is where the tool's output begins. `report_number` selects among several reports in one file."""

    path: Path
    start_offset: int = 0
    report_number: int = 1
    complete: bool = True
    progress: ProgressCallback | None = None
    warnings: list[str] = field(default_factory=list)
    sibling_offsets: dict[Path, int] = field(default_factory=dict)
    """The start offset of each file of a result that has one file per rank."""
    _invalid_values: dict[str, None] = field(default_factory=dict)
    _parent: InputFile | None = None

    @property
    def siblings(self) -> list[InputFile]:
        """All files of the result, including this one."""
        return [self.open_sibling(*entry) for entry in self.sibling_offsets.items()] or [self]

    @property
    def is_compressed(self) -> bool:
        with self.path.open("rb") as file:
            return file.read(2) in _DECOMPRESSORS

    def open_sibling(self, path: Path, start_offset: int = 0) -> InputFile:
        """Returns another file of the same result, which shares this file's diagnostics."""
        shared: dict[str, Any] = {"warnings": self.warnings, "_invalid_values": self._invalid_values}
        return InputFile(
            path, start_offset, progress=self.progress if path == self.path else None, _parent=self, **shared
        )

    def build_error(self, problem: str) -> HpcauditError:
        return HpcauditError(f"{self.path} {problem}")

    def add_warning(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def mark_incomplete(self, problem: str = "is truncated") -> None:
        self.complete = (self._parent or self).complete = False
        self.add_warning(f"{self.path.name} {problem}. The report covers what it holds.")

    def mark_invalid(self, description: str) -> None:
        self._invalid_values[description] = None

    def get_warnings(self) -> list[str]:
        invalid = f"Invalid values, omitted with all that derives from them: {format_list(self._invalid_values, 5)}."
        return [*self.warnings, *([invalid] if self._invalid_values else [])]

    def parse_metric(self, value: str | float | None, name: str) -> float | None:
        """Parses a time or a count. Returns None if `value` is blank or, with a warning, out of range."""
        if isinstance(value, str):
            value = value.strip().removesuffix("%")
            if not value.strip("-"):
                return None
            if "," in value and not _GROUPED_NUMBER.fullmatch(value) and _DECIMAL_COMMA.fullmatch(value):
                raise self.build_error(f"has a decimal comma in {name} ({value}). Write it again with LC_ALL=C.")
        if value is None:
            return None
        try:
            number = float(value if not isinstance(value, str) else remove_digit_grouping(value))
        except ValueError, OverflowError:
            number = math.nan
        if 0 <= number < MAX_METRIC_VALUE:
            # Dividing by a near-denormal value would overflow.
            return number if number > 1e-30 else 0.0
        self.mark_invalid(f"{name} ({str(value)[:24]})")
        return None

    def parse_count(self, value: str | float | None, name: str) -> int | None:
        number = self.parse_metric(value, name)
        return None if number is None else round(number)

    def check_rank_count(self, count: int, noun: str = "ranks") -> int:
        if count > MAX_RANKS:
            raise self.build_error(f"declares {count:,} {noun}, and the limit is {MAX_RANKS:,}. It may be corrupt.")
        return count

    @contextmanager
    def open_stream(self) -> Iterator[BufferedIOBase]:
        """Yields the decompressed content. A decompression error ends the `with` block, and marks it incomplete."""
        try:
            with self.path.open("rb") as raw:
                decompressor = _DECOMPRESSORS.get(raw.peek(2)[:2])
                yield decompressor(raw) if decompressor else raw
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            if isinstance(error, OSError) and error.errno:
                raise self.build_error(f"cannot be read: {error.strerror}.") from error
            self.mark_incomplete("is a corrupt or truncated archive")

    def iter_blocks(self, block_bytes: int = _BLOCK_BYTES) -> Iterator[bytes]:
        """Yields the decompressed bytes from `start_offset` on."""
        chunks: list[bytes] = []
        with self.open_stream() as file:
            file.seek(self.start_offset)
            buffered_bytes = 0
            # Unlike `read`, `read1` returns all the data that precedes a truncation.
            while chunk := file.read1(block_bytes):
                chunks.append(chunk)
                if (buffered_bytes := buffered_bytes + len(chunk)) >= block_bytes:
                    if self.progress:
                        self.progress("Reading", os.lseek(file.fileno(), 0, os.SEEK_CUR) / self.path.stat().st_size)
                    yield b"".join(chunks)
                    chunks, buffered_bytes = [], 0
        if chunks:
            yield b"".join(chunks)

    def iter_line_blocks(self, block_bytes: int = _BLOCK_BYTES) -> Iterator[bytes]:
        """Yields blocks of whole lines. Only the last block can lack its newline."""
        remainder = b""
        for block in self.iter_blocks(block_bytes):
            end = block.rfind(b"\n") + 1
            if len(remainder) + (block.find(b"\n") if end else len(block)) > MAX_LINE_BYTES:
                raise self.build_error(f"has a line of over {MAX_LINE_BYTES >> 20} MiB, which no known tool writes.")
            if end:
                yield remainder + memoryview(block)[:end]
            remainder = block[end:] if end else remainder + block
        if remainder:
            yield remainder

    def read_bytes(self) -> bytes:
        return b"".join(self._limit_size(self.iter_blocks()))

    def read_text(self) -> str:
        """Collapses each run of empty lines to one, so that memory does not grow with blank input."""
        blocks, line_count = [], 0
        for block in self._limit_size(self.iter_line_blocks()):
            text = decode_text(block)
            blocks.append(re.sub(r"\n\n\n++", "\n\n", text) if "\n\n\n" in text else text)
            if (line_count := line_count + blocks[-1].count("\n")) > MAX_TEXT_LINES:
                raise self.build_error(f"has over {MAX_TEXT_LINES:,} lines, the limit for this format.")
        return "".join(blocks)

    def _limit_size(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        problem = f"holds over {MAX_TEXT_BYTES >> 20} MiB from the start of its result, the limit for this format."
        if self.path.stat().st_size - self.start_offset > MAX_TEXT_BYTES:
            raise self.build_error(problem)
        total_bytes = 0
        for block in blocks:
            if (total_bytes := total_bytes + len(block)) > MAX_TEXT_BYTES:
                raise self.build_error(problem)
            yield block

    def read_report(self, start_pattern: str, required_pattern: str = "") -> str:
        """Returns the text of report `report_number`, since a job's output may hold several.

        A section that lacks `required_pattern` is only a banner, and is not counted as a report.
        """
        text = self.read_text()
        starts = [0, *(match.start() for match in re.finditer(start_pattern, text, re.MULTILINE)), len(text)]
        sections = [bounds for bounds in itertools.pairwise(starts) if bounds[0] < bounds[1]]
        reports = [bounds for bounds in sections if re.compile(required_pattern).search(text, *bounds)] or sections[-1:]
        return text[slice(*self.select_report(reports or [(0, 0)]))]

    def select_report[Report](self, reports: list[Report]) -> Report:
        if self.report_number > len(reports):
            raise self.build_error(f"has no report {self.report_number}: it holds {len(reports)}.")
        if len(reports) > 1:
            self.add_warning(
                f"{self.path.name} holds {len(reports)} reports, and this is number {self.report_number}. "
                f"Give '{self.path.name}#N' for another."
            )
        return reports[self.report_number - 1]

    def read_json[Document](self, schema: type[Document]) -> Document:
        data = decode_text(self.read_bytes()).encode()
        try:
            try:
                return msgspec.json.decode(data, type=schema, strict=False)
            except msgspec.ValidationError:
                raise
            except msgspec.DecodeError:
                return msgspec.convert(self._parse_lenient_json(data), schema, strict=False)
        except (ValueError, msgspec.MsgspecError, RecursionError) as error:
            raise self.build_error(f"is corrupt or nested too deeply: {str(error)[:200]}.") from error

    def _parse_lenient_json(self, data: bytes) -> Any:
        """Parses JSON that is truncated, is followed by other output, or has printf's spelling of NaN."""
        data = NON_FINITE_VALUE.sub(b"NaN", data)
        try:
            return jiter.from_json(data)
        except ValueError as error:
            if not str(error).startswith("trailing characters"):
                self.mark_incomplete("is truncated" if str(error).startswith("EOF") else f"is corrupt ({error})")
        # A number at the truncation may have lost digits.
        return jiter.from_json(data.rstrip(b"0123456789.eE+- \t\n"), partial_mode=True)


def decode_text(data: bytes) -> str:
    return data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").replace("\r", "\n")


def remove_digit_grouping(number: str) -> str:
    return re.sub(r"[^-+\d.]", "", number) if _GROUPED_NUMBER.fullmatch(number) else number


def split_complete_lines(text: str) -> list[str]:
    """Omits a last line without a newline, whose last number may be truncated."""
    return text.split("\n")[:-1]


def divide_optional(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator is not None and denominator else None


def scale_optional(value: float | None, factor: float) -> float | None:
    return None if value is None else value * factor
