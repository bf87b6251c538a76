"""Finds the binary that a process ran. Launchers such as PALS and `srun --bcast` run a copy and then delete it."""

import contextlib
import itertools
import os
import re
import struct
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from elftools.common.exceptions import ELFError

from hpcaudit.symbols.elf import ElfFile

_CHECKED_END_BYTES = 32 << 10  # as in probe/loader/file_identity.c
_HASH_FACTOR, _WORD_MASK = 0x9E3779B97F4A7C15, 2**64 - 1
# Bounds of the search below each directory, which may be on a slow parallel file system.
_MAX_SEARCH_DEPTH, _MAX_SEARCH_ENTRIES = 3, 5000
_MAX_SCRIPT_BYTES = 64 << 10
_SHELL_WORD = re.compile(r"[^\s'\"=;|&<>()\0]+")


class BinaryUnavailableError(Exception):
    """The binary that ran is missing or has changed. The message gives the reason."""


class RecordedBinary(NamedTuple):
    """The optional fields are recorded for the program and for libraries without a build ID, since 0.3.0."""

    path: str
    build_id: str
    size_bytes: int | None = None
    modified_ns: int | None = None
    checksum: int | None = None
    working_directory: str | None = None


def find_binary(binary: RecordedBinary, run_directory: Path, command: Sequence[str]) -> Path:
    """The recorded path, or else a file with the same build ID or content. `command` is the run's command line."""
    path = Path(binary.path.removesuffix(" (deleted)"))
    try:
        if _has_same_content(binary, path):
            return path
        reason = "has been rebuilt since the run"
    except OSError, ELFError:
        reason = "cannot be read here"
    if binary.build_id or binary.size_bytes is not None:
        directories = (Path(binary.working_directory or run_directory), run_directory.absolute().parent)
        for candidate in _list_candidates(directories, command):
            with contextlib.suppress(OSError, ELFError):
                has_same_size = binary.size_bytes is not None and candidate.stat().st_size == binary.size_bytes
                if (candidate.name == path.name or has_same_size) and _has_same_content(binary, candidate):
                    return candidate
    raise BinaryUnavailableError(reason)


def _has_same_content(binary: RecordedBinary, path: Path) -> bool:
    with path.open("rb") as stream:
        build_id = ElfFile(path, stream).build_id
        if binary.build_id or binary.size_bytes is None:
            return build_id == binary.build_id or not binary.build_id
        status = os.fstat(stream.fileno())
        head = os.pread(stream.fileno(), _CHECKED_END_BYTES, 0)
        tail = os.pread(stream.fileno(), _CHECKED_END_BYTES, max(len(head), status.st_size - len(head)))
    # The checksum misses changes in the middle of a large file, but an original is never newer than its copy.
    is_verified = len(head) + len(tail) == status.st_size or status.st_mtime_ns <= (binary.modified_ns or 0)
    return status.st_size == binary.size_bytes and is_verified and _compute_checksum(head + tail) == binary.checksum


def _compute_checksum(content: bytes) -> int:
    checksum = 0
    for (word,) in struct.iter_unpack("<Q", content + bytes(-len(content) % 8)):
        product = ((checksum + word) & _WORD_MASK) * _HASH_FACTOR
        checksum = (product >> 64 ^ product) & _WORD_MASK
    return checksum >> 1


def _list_candidates(directories: Sequence[Path], command: Sequence[str]) -> Iterator[Path]:
    """The files that the command or its scripts name, those in the search paths, and those below `directories`."""
    for file in _find_named_files(" ".join(command), directories):
        yield file
        with contextlib.suppress(OSError):
            if file.stat().st_size <= _MAX_SCRIPT_BYTES and b"\0" not in (content := file.read_bytes()):
                yield from _find_named_files(os.fsdecode(content), directories)
    for directory in dict.fromkeys(directories):
        yield from itertools.islice(_walk_files(directory, _MAX_SEARCH_DEPTH), _MAX_SEARCH_ENTRIES)
    for directory_name in (*os.get_exec_path(), *os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)):
        yield from itertools.islice(_walk_files(Path(directory_name), 0), _MAX_SEARCH_ENTRIES)


def _find_named_files(text: str, directories: Sequence[Path]) -> Iterator[Path]:
    words = dict.fromkeys(_SHELL_WORD.findall(os.path.expandvars(text)))
    paths = (directory / os.path.expanduser(word) for word in words for directory in directories)  # noqa: PTH111
    return filter(os.path.isfile, paths)


def _walk_files(root: Path, max_depth: int) -> Iterator[Path]:
    """Breadth first, so that a bounded search sees the nearest files."""
    pending = deque([(root, 0)])
    for _ in range(_MAX_SEARCH_ENTRIES):
        if not pending:
            return
        directory, depth = pending.popleft()
        with contextlib.suppress(OSError), os.scandir(directory) as entries:
            for entry in entries:
                if entry.is_file():
                    yield Path(entry)
                elif depth < max_depth and entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
                    pending.append((Path(entry), depth + 1))
