"""Buffers rows in a temporary file, so that a trace need not fit in memory during the import."""

import tempfile
from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from hpcaudit.errors import HpcauditError
from hpcaudit.model.trace_scratch import Array

_MEMORY_BYTES = 2**22
_BATCH_ROWS = 2**19


class Spool:
    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype = np.dtype(dtype)
        self._file = tempfile.SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115 (`close` closes it)
        self.row_count = 0

    def append(self, rows: Array) -> None:
        try:
            self._file.write(np.ascontiguousarray(rows).view(np.uint8).data)
        except OSError as error:
            raise HpcauditError(
                f"This trace needs more scratch space in {tempfile.gettempdir()}: {error.strerror}.\n"
                "Set TMPDIR to a directory with space for about the size of the uncompressed trace."
            ) from error
        self.row_count += len(rows)

    def read_rows(self, first: int, buffer: Array) -> Array:
        self._file.seek(first * self._dtype.itemsize)
        self._file.readinto(buffer.view(np.uint8).data)
        return buffer

    def iter_batches(self) -> Iterator[Array]:
        for first in range(0, self.row_count, _BATCH_ROWS):
            yield self.read_rows(first, np.empty(min(_BATCH_ROWS, self.row_count - first), self._dtype))

    def close(self) -> None:
        self._file.close()


class StreamSpool(Spool):
    """Accepts the rows of all streams interleaved, and returns those of one stream at a time."""

    def __init__(self, dtype: DTypeLike) -> None:
        super().__init__(dtype)
        self._extents: list[Array] = []

    def append(self, rows: Array) -> None:
        if not len(rows):
            return
        streams = rows["stream"]
        # NumPy sorts 16-bit keys by radix, several times as fast.
        rows = rows.take(np.argsort(streams.astype(np.uint16 if streams.max() < 2**16 else np.int32), kind="stable"))
        starts = np.flatnonzero(np.diff(rows["stream"], prepend=-1))
        self._extents.append(
            np.column_stack([rows["stream"][starts], self.row_count + starts, np.diff([*starts, len(rows)])])
        )
        super().append(rows)

    def get_stream_extents(self) -> dict[int, Array]:
        """Returns, for each stream that has rows, the first row and the row count of each contiguous extent."""
        extents = np.concatenate(self._extents) if self._extents else np.zeros((0, 3), np.int64)
        extents = extents[np.argsort(extents[:, 0], kind="stable")]
        stream_indices, starts = np.unique(extents[:, 0], return_index=True)
        return dict(zip(stream_indices.tolist(), np.split(extents[:, 1:], starts[1:]), strict=False))

    def iter_stream_batches(self, extents: Array) -> Iterator[Array]:
        batch_indices = np.cumsum(extents[:, 1]) // _BATCH_ROWS
        for batch_extents in np.split(extents, np.flatnonzero(np.diff(batch_indices)) + 1):
            yield self.read_extents(batch_extents)

    def read_extents(self, extents: Array) -> Array:
        rows, offset = np.empty(extents[:, 1].sum(), self._dtype), 0
        for first, length in extents.tolist():
            self.read_rows(first, rows[offset : offset + length])
            offset += length
        return rows
