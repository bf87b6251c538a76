"""Reads a CUBE 4 archive: a tar file with anchor.xml, and an index and a data file for each metric.

The pycubexr package is not used, since it rejects call trees with several roots, which Score-P writes for programs
with POSIX threads, tasks or GPUs. `tarfile` is not used, since CubeW 4.8 writes wrong header checksums.
"""

import gzip
import struct
import zlib
from collections.abc import Iterator
from io import BufferedIOBase, BytesIO
from xml.etree import ElementTree

import numpy as np

from hpcaudit.importers.parsing.input_file import MAX_TEXT_BYTES, InputFile
from hpcaudit.model.trace_scratch import Array

MAX_CELLS = 2**26
_TAR_BLOCK_BYTES, _MAX_MEMBERS = 512, 2**16
_VALUE_TYPES = {"DOUBLE": "f8", "FLOAT": "f8", "UINT64": "u8", "INT64": "i8", "INTEGER": "i8"}
_INDEX_MAGIC, _DATA_MAGIC, _COMPRESSED_DATA_MAGIC = b"CUBEX.INDEX", b"CUBEX.DATA", b"ZCUBEX.DATA"
# After the magic: the number 1 as a byte order mark, a version, the index type, and the row count.
_INDEX_HEADER_BYTES = len(_INDEX_MAGIC) + 4 + 2 + 1 + 4


class CubeArchive:
    def __init__(self, source: InputFile, file: BufferedIOBase) -> None:
        self._source, self._file = source, file
        self._members = dict(self._iter_members())
        anchor = self._read_member("anchor.xml", MAX_TEXT_BYTES)
        if anchor.startswith(b"\x1f\x8b"):
            anchor = gzip.open(BytesIO(anchor)).read(MAX_TEXT_BYTES)  # noqa: SIM115 (it is in memory)
        self.anchor = ElementTree.fromstring(anchor)
        self.metrics = {metric.findtext("uniq_name", ""): metric for metric in self.anchor.iter("metric")}

    def _iter_members(self) -> Iterator[tuple[str, tuple[int, int]]]:
        offset = 0
        for _ in range(_MAX_MEMBERS):
            self._file.seek(offset)
            header = self._file.read(_TAR_BLOCK_BYTES)
            if len(header) < _TAR_BLOCK_BYTES or not header[0]:
                return
            size = abs(int(header[124:136].strip(b"\0 ") or b"0", 8))
            yield header[:100].partition(b"\0")[0].decode(errors="replace"), (offset + _TAR_BLOCK_BYTES, size)
            offset += _TAR_BLOCK_BYTES + -(-size // _TAR_BLOCK_BYTES) * _TAR_BLOCK_BYTES

    def _read_member(self, name: str, max_bytes: int) -> bytes:
        if name not in self._members:
            raise self._source.build_error(f"is a CUBE archive without {name}. It may be truncated.")
        offset, size = self._members[name]
        if size > max_bytes:
            raise self._source.build_error(f"has a {name} of {size:,} bytes, and at most {max_bytes:,} are possible.")
        self._file.seek(offset)
        return self._file.read(size)

    def has_values(self, name: str) -> bool:
        """Derived metrics, and those that are zero everywhere, have no data file."""
        return name in self.metrics and f"{self.metrics[name].get('id')}.data" in self._members

    def read_rows(self, name: str, node_count: int, location_count: int) -> tuple[Array, Array]:
        """Returns the stored rows' positions in the metric's enumeration of the call tree, and the rows."""
        metric = self.metrics[name]
        if (value_type := metric.findtext("dtype", "")) not in _VALUE_TYPES:
            raise self._source.build_error(
                f"stores '{name}' as {value_type}, which is not read. Record with SCOREP_PROFILING_FORMAT=cube4."
            )
        index = self._read_member(f"{metric.get('id')}.index", _INDEX_HEADER_BYTES + 4 * node_count)
        byte_order = "<" if index.removeprefix(_INDEX_MAGIC).startswith(b"\1") else ">"
        # A dense index lists no rows, since all are stored.
        is_dense = len(index) <= _INDEX_HEADER_BYTES - 4
        positions = (
            np.arange(node_count) if is_dense else np.frombuffer(index, f"{byte_order}u4", -1, _INDEX_HEADER_BYTES)
        )
        data_bytes = 8 * len(positions) * location_count
        data = self._read_member(f"{metric.get('id')}.data", 2 * data_bytes + 64 * node_count + 64)
        if data.startswith(_COMPRESSED_DATA_MAGIC):
            data = _DATA_MAGIC + _decompress_rows(data, byte_order, 8 * location_count, len(positions))
        values = np.frombuffer(data, byte_order + _VALUE_TYPES[value_type], -1, len(_DATA_MAGIC))
        return positions.astype(np.int64), values.reshape(len(positions), location_count)


def _decompress_rows(data: bytes, byte_order: str, row_bytes: int, row_count: int) -> bytes:
    """A table of (row offset, compressed offset, compressed size) precedes the rows, each compressed separately."""
    (entry_count,) = struct.unpack_from(f"{byte_order}q", data, len(_COMPRESSED_DATA_MAGIC))
    table = np.frombuffer(data, f"{byte_order}i8", 3 * entry_count, len(_COMPRESSED_DATA_MAGIC) + 8)
    offset, rows = len(_COMPRESSED_DATA_MAGIC) + 8 + table.nbytes, []
    for size in list(filter(None, table[2::3].tolist()))[:row_count]:
        rows.append(zlib.decompressobj().decompress(data[offset : offset + size], row_bytes))
        offset += size
    return b"".join(rows)
