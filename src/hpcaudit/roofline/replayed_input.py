"""Replays the profiled run's standard input for the counting run."""

import contextlib
import os
import stat
import tempfile
import threading
from pathlib import Path
from typing import IO

_CHUNK_BYTES = 1 << 16


class ReplayedInput:
    """A regular file is rewound. A pipe is copied while it is read, since it may never end. A terminal is ignored."""

    def __init__(self, directory: Path, is_enabled: bool) -> None:
        mode = os.fstat(0).st_mode if is_enabled else 0
        self._start_offset = os.lseek(0, 0, os.SEEK_CUR) if stat.S_ISREG(mode) else None
        self._copy: IO[bytes] | None = None
        if stat.S_ISFIFO(mode):
            self._copy = tempfile.TemporaryFile(dir=directory, buffering=0)  # noqa: SIM115
            source_fd, (read_fd, write_fd) = os.dup(0), os.pipe()
            os.dup2(read_fd, 0)
            os.close(read_fd)
            threading.Thread(target=_tee_pipe, args=(source_fd, write_fd, self._copy), daemon=True).start()

    def rewind(self) -> Path | None:
        """The file from which the counting run reads its input. None if it inherits this process's stdin."""
        if self._start_offset is not None:
            os.lseek(0, self._start_offset, os.SEEK_SET)
            return None
        # Reopened through /proc to get an independent file offset.
        return Path(f"/proc/self/fd/{self._copy.fileno()}" if self._copy else os.devnull)


def _tee_pipe(source_fd: int, pipe: int, copy: IO[bytes]) -> None:
    with contextlib.suppress(BrokenPipeError), os.fdopen(pipe, "wb") as program_input:
        while chunk := os.read(source_fd, _CHUNK_BYTES):
            # A full disk must not truncate the profiled run's input.
            with contextlib.suppress(OSError):
                copy.write(chunk)
            program_input.write(chunk)
            program_input.flush()
