"""Moves a run's `.rank` files into a pack. An intact copy of each exists at every moment."""

import contextlib
import os
import shutil
import zipfile
from collections.abc import Sequence
from pathlib import Path

from hpcaudit.atomic_files import hash_content, replace_atomically
from hpcaudit.errors import HpcauditError
from hpcaudit.storage.rank_file import APPENDED_CHUNKS_OFFSET
from hpcaudit.storage.raw_files import (
    HEAD_SUFFIX,
    PACKS_DIRECTORY,
    TAIL_SUFFIX,
    FileState,
    PackedFile,
    list_packed_files,
    read_index,
)

_BLOCK_BYTES = 1 << 20


def pack_files(directory: Path, states: Sequence[FileState]) -> None:
    """No process may still be writing. A file that has changed since `states` was listed is not deleted."""
    try:
        if unpacked := _find_unpacked_files(directory, states):
            _write_pack(directory, unpacked)
    except OSError, HpcauditError:
        if _find_unpacked_files(directory, states):  # otherwise another process has packed and deleted them
            raise
    _sync_to_disk(directory / PACKS_DIRECTORY)
    _sync_to_disk(directory)
    for state in states:
        with contextlib.suppress(FileNotFoundError):
            if FileState.read(directory / state.name) == state:
                (directory / state.name).unlink()
    # The pack directory now marks this launch directory as taken. One claim file is kept for its start time.
    claims = sorted(directory.glob(".claim-*"))[1:]
    for marker in (*claims, *directory.glob(".*.node"), *(directory / PACKS_DIRECTORY).glob(".*.zip-*")):
        marker.unlink(missing_ok=True)


def _find_unpacked_files(directory: Path, states: Sequence[FileState]) -> list[FileState]:
    """A killed or concurrent process may already have packed some of the files."""
    packed = list_packed_files(directory)[0]

    def is_packed(state: FileState) -> bool:
        copy = packed.get(state.name)
        return copy is not None and (_is_identical(copy, directory, state) or not (directory / state.name).exists())

    return [state for state in states if not is_packed(state)]


def _write_pack(directory: Path, states: Sequence[FileState]) -> None:
    # Two processes that pack the same files write the same bytes under the same name.
    pack = directory / PACKS_DIRECTORY / f"{hash_content(states)}.zip"
    pack.parent.mkdir(exist_ok=True)
    with replace_atomically(pack) as temporary_path:
        with zipfile.ZipFile(temporary_path, "x") as archive:
            shutil.copymode(directory / states[0].name, temporary_path)
            for state in states:
                _add_to_archive(archive, directory, state)
        _sync_to_disk(temporary_path)
        copies = read_index(temporary_path)
        if not all(_is_identical(copy, directory, state) for copy, state in zip(copies, states, strict=True)):
            raise HpcauditError(f"the packed copy of {directory} differs from its files, so they are kept. Try again.")


def _add_to_archive(archive: zipfile.ZipFile, directory: Path, state: FileState) -> None:
    has_tail = state.size_bytes > APPENDED_CHUNKS_OFFSET
    head = zipfile.ZipInfo(state.name + HEAD_SUFFIX * has_tail)
    head.comment = str(state.modified_ns).encode()
    method = zipfile.ZIP_DEFLATED if has_tail else zipfile.ZIP_STORED
    with (directory / state.name).open("rb") as file:
        archive.writestr(head, file.read(min(state.size_bytes, APPENDED_CHUNKS_OFFSET)), method, compresslevel=1)
        if has_tail:
            with archive.open(zipfile.ZipInfo(state.name + TAIL_SUFFIX), "w", force_zip64=True) as tail:
                shutil.copyfileobj(file, tail, _BLOCK_BYTES)


def _is_identical(copy: PackedFile, directory: Path, state: FileState) -> bool:
    """Compares every byte, through the reader that reports use."""
    if copy.state != state:
        return False
    block_bytes = min(state.size_bytes + 1, _BLOCK_BYTES)
    with contextlib.suppress(OSError), copy.open() as packed, (directory / state.name).open("rb") as original:
        while (block := original.read(block_bytes)) == packed.read(block_bytes):
            if not block:
                return True
    return False


def _sync_to_disk(path: Path) -> None:
    """Also drops the page cache, so that the verification reads the copy on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    finally:
        os.close(descriptor)
