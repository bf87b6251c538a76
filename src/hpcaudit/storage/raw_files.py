"""Finds and opens a run's `.rank` files, whether loose in its directory or in a pack.

A pack is a ZIP archive. A file without a trace is one member. One with a trace is two: NAME.head, deflated because it
is mostly a hole, and NAME.tail, stored so that blocks can be read in any order.
"""

import contextlib
import functools
import io
import os
import struct
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

PACKS_DIRECTORY = "packed"
HEAD_SUFFIX, TAIL_SUFFIX = ".head", ".tail"
# The name length and extra-field length in a member's local header.
_LOCAL_HEADER = struct.Struct("<26xHH")


class FileState(NamedTuple):
    """Identifies one version of a file's contents. Packing preserves it."""

    name: str
    size_bytes: int
    modified_ns: int

    @classmethod
    def read(cls, path: Path) -> FileState:
        status = path.stat()
        return cls(path.name, status.st_size, status.st_mtime_ns)


@dataclass(frozen=True)
class PackedFile:
    state: FileState
    pack: Path
    head: zipfile.ZipInfo
    tail: zipfile.ZipInfo | None

    def open(self) -> io.BufferedIOBase:
        return io.BufferedReader(_PackedStream(self))


@dataclass(frozen=True)
class RawFile:
    """Opens like a path, even if another process has packed it since it was listed."""

    directory: Path
    state: FileState
    packed: PackedFile | None = None

    @property
    def name(self) -> str:
        return self.state.name

    def __str__(self) -> str:
        return str(self.directory / self.name)

    def open(self, mode: Literal["rb"]) -> io.BufferedIOBase:
        if self.packed:
            return self.packed.open()
        try:
            return (self.directory / self.name).open(mode)
        except FileNotFoundError:
            if packed := list_packed_files(self.directory)[0].get(self.name):
                return packed.open()
            raise


def list_raw_files(directory: Path) -> tuple[dict[str, RawFile], list[str]]:
    """The files sorted by name, and the names of corrupt packs. A loose file overrides a packed one of its name."""
    raw_files = {}
    # Loose files come first, since they are deleted only after their pack has appeared.
    for path in directory.glob("*.rank"):
        with contextlib.suppress(FileNotFoundError):
            raw_files[path.name] = RawFile(directory, FileState.read(path))
    packed, corrupt_packs = list_packed_files(directory)
    raw_files |= {name: RawFile(directory, file.state, file) for name, file in packed.items() if name not in raw_files}
    return dict(sorted(raw_files.items())), corrupt_packs


def list_packed_files(directory: Path) -> tuple[dict[str, PackedFile], list[str]]:
    return _read_packs(
        tuple((pack, FileState.read(pack)) for pack in sorted((directory / PACKS_DIRECTORY).glob("*.zip")))
    )


@functools.lru_cache(maxsize=1)
def _read_packs(packs: tuple[tuple[Path, FileState], ...]) -> tuple[dict[str, PackedFile], list[str]]:
    files, corrupt_packs = [], []
    for pack, _ in packs:
        try:
            files += read_index(pack)
        except OSError, ValueError, NotImplementedError, zipfile.BadZipFile:
            corrupt_packs.append(f"{PACKS_DIRECTORY}/{pack.name}")
    return {file.state.name: file for file in sorted(files, key=lambda file: file.state.modified_ns)}, corrupt_packs


def read_index(pack: Path) -> list[PackedFile]:
    with zipfile.ZipFile(pack) as archive:
        members = {member.filename: member for member in archive.infolist()}
    files = []
    for head in members.values():
        if not head.filename.endswith(TAIL_SUFFIX):
            name = head.filename.removesuffix(HEAD_SUFFIX)
            tail = members.get(name + TAIL_SUFFIX)
            state = FileState(name, head.file_size + (tail.file_size if tail else 0), int(head.comment))
            files.append(PackedFile(state, pack, head, tail))
    return files


class _PackedStream(io.RawIOBase):
    """`zipfile`'s own streams seek by reading. The chunks have checksums, so the archive's are not needed."""

    def __init__(self, file: PackedFile) -> None:
        self._file, self._position = file, 0
        self._descriptor = -1  # for `close`, if opening fails
        self._descriptor = os.open(file.pack, os.O_RDONLY)

    def close(self) -> None:
        if not self.closed and self._descriptor >= 0:
            os.close(self._descriptor)
        super().close()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.state.size_bytes)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        head, tail, max_bytes = self._file.head, self._file.tail, len(buffer)
        try:
            if self._position < head.file_size:
                content = self._head[self._position : self._position + max_bytes]
            else:
                content = self._read_member(tail, self._position - head.file_size, max_bytes) if tail else b""
        except (struct.error, zlib.error, OverflowError) as error:
            raise OSError(f"{self._file.pack} is corrupt at {self._file.state.name}") from error
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

    @functools.cached_property
    def _head(self) -> bytes:
        head = self._file.head
        content = self._read_member(head, 0, head.compress_size)
        return content if head.compress_type == zipfile.ZIP_STORED else zlib.decompress(content, -zlib.MAX_WBITS)

    def _read_member(self, member: zipfile.ZipInfo, offset: int, max_bytes: int) -> bytes:
        header = os.pread(self._descriptor, _LOCAL_HEADER.size, member.header_offset)
        start = member.header_offset + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(header))
        return os.pread(self._descriptor, max(0, min(max_bytes, member.compress_size - offset)), start + offset)
