"""Reads the lines of the program's source code around a source location."""

from dataclasses import dataclass
from pathlib import Path

# File names come from the recorded run and reports are shared, so only files with a source suffix are read.
_SOURCE_SUFFIXES = """
    .c .h .cc .cpp .cxx .c++ .hh .hpp .hxx .inl .tcc .inc .cu .cuh .hip .f .for .f77 .f90 .f95 .f03 .f08 .py .rs .jl
"""
_MAX_FILE_BYTES = 20_000_000
_CONTEXT_LINES = 3
_MAX_LINE_LENGTH = 160


@dataclass(frozen=True)
class Snippet:
    lines: list[tuple[int, str]]
    highlighted_line: int


class Sources:
    def __init__(self, start_unix_s: float | None) -> None:
        """`start_unix_s` is the start of the run. With None, no file is read."""
        self._start_unix_s = start_unix_s
        self._lines_by_file: dict[str, list[str]] = {}

    def get_snippet(self, file: str | None, line: int | None) -> Snippet | None:
        if not file or not line:
            return None
        if file not in self._lines_by_file:
            self._lines_by_file[file] = self._read_lines(Path(file))
        lines = self._lines_by_file[file]
        line_numbers = range(max(1, line - _CONTEXT_LINES), min(len(lines), line + _CONTEXT_LINES) + 1)
        context = [(number, lines[number - 1].expandtabs(4)[:_MAX_LINE_LENGTH]) for number in line_numbers]
        return Snippet(context, line) if line <= len(lines) else None

    def _read_lines(self, path: Path) -> list[str]:
        """Empty for a file that was modified after the run started, because its line numbers may be stale."""
        if self._start_unix_s is None:
            return []
        try:
            status = path.stat()
            is_source = path.resolve().suffix.lower() in _SOURCE_SUFFIXES.split() and path.is_file()
            if not is_source or status.st_size > _MAX_FILE_BYTES or status.st_mtime > self._start_unix_s:
                return []
            return path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
        except OSError, ValueError:
            return []
