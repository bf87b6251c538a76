"""Scratch allocator for trace tables, which may be several times larger than the memory budget."""

import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hpcaudit.errors import HpcauditError
from hpcaudit.model.progress import ProgressCallback

Array = NDArray[Any]

# The third field is the number of resident file-backed pages, shared libraries included.
_STATM_PATH = Path("/proc/self/statm")
_MAX_RESIDENT_MAPPED_BYTES = 400_000_000
_MIN_ROWS_PER_CHUNK, _MAX_ROWS_PER_CHUNK = 1 << 19, 1 << 22


def compute_rows_per_chunk(rank_count: int) -> int:
    """Linux faults in at least 64 kB of a mapped file at once, so a chunk takes at least that from each rank."""
    return min(max(4096 * rank_count, _MIN_ROWS_PER_CHUNK), _MAX_ROWS_PER_CHUNK)


class ScratchAllocator:
    """Allocates arrays on the heap up to `memory_bytes`, then in memory-mapped temporary files."""

    def __init__(
        self,
        directory: Path | None = None,
        progress: ProgressCallback | None = None,
        memory_bytes: int = 900_000_000,
        rows_per_chunk: int = _MIN_ROWS_PER_CHUNK,
    ) -> None:
        self.rows_per_chunk = rows_per_chunk
        # $TMPDIR on a cluster node is often a RAM disk, so the run directory is preferred.
        self._directory = directory if directory and os.access(directory, os.W_OK) else Path(tempfile.gettempdir())
        self._progress = progress
        self._available_bytes = memory_bytes
        self._mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
        self._lock = threading.RLock()  # Reentrant, since a finaliser may run while it is held.
        self._worker_state = threading.local()

    def allocate_zeros(self, length: int, dtype: DTypeLike) -> Array:
        size_bytes = int(length) * np.dtype(dtype).itemsize
        if size_bytes <= self._available_bytes:
            array = np.zeros(length, dtype)
            self._adjust_available_bytes(-size_bytes)
            weakref.finalize(array, self._adjust_available_bytes, size_bytes)
            return array
        with tempfile.TemporaryFile(dir=self._directory) as file:
            try:
                # A full disk would otherwise show up later, as SIGBUS.
                os.posix_fallocate(file.fileno(), 0, size_bytes)
            except OSError as error:
                raise HpcauditError(
                    f"This trace needs {size_bytes / 1e9:.1f} GB more scratch space in {self._directory}: "
                    f"{error.strerror}.\n"
                    "Free some space there, or copy the run to a larger disk."
                ) from error
            mapping = mmap.mmap(file.fileno(), size_bytes)
        with self._lock:
            self._mappings.add(mapping)
        return np.frombuffer(mapping, dtype)

    def _adjust_available_bytes(self, size_bytes: int) -> None:
        with self._lock:
            self._available_bytes += size_bytes

    def release_pages(self) -> None:
        if not self._mappings or int(_STATM_PATH.read_bytes().split()[2]) * mmap.PAGESIZE < _MAX_RESIDENT_MAPPED_BYTES:
            return
        with self._lock:
            for mapping in self._mappings:
                mapping.madvise(mmap.MADV_DONTNEED)

    def iterate_steps[Step](self, task: str, steps: Sequence[Step]) -> Iterator[Step]:
        cancel_event = getattr(self._worker_state, "cancel_event", None)
        for step_index, step in enumerate(steps):
            if cancel_event and cancel_event.is_set():
                raise CancelledError
            if self._progress and task and not cancel_event:
                self._progress(task, step_index / len(steps))
            yield step
            self.release_pages()

    def run_concurrently[First, Second](
        self, first: Callable[[], First], second: Callable[[], Second]
    ) -> tuple[First, Second]:
        """Runs `second` on a worker thread. Only `first` reports progress; if it raises, `second` is cancelled."""
        cancel_event = threading.Event()
        with ThreadPoolExecutor(
            1, initializer=setattr, initargs=(self._worker_state, "cancel_event", cancel_event)
        ) as pool:
            future = pool.submit(second)
            try:
                return first(), future.result()
            finally:
                cancel_event.set()

    def run_interleaved[Result](self, function: Callable[[slice], Result]) -> tuple[Result, Result]:
        """Calls `function` with the slice of the even steps and, on a worker thread, with that of the odd steps."""
        return self.run_concurrently(lambda: function(slice(0, None, 2)), lambda: function(slice(1, None, 2)))
