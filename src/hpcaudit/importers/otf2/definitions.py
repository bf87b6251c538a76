"""Parses the anchor file and the definitions of an OTF2 archive.

The OTF2 library is not used: it has wheels for few platforms, prints to stderr, and rejects EZTrace's archives.
A file is a sequence of chunks. A record is a type byte, a length, and length-prefixed little-endian integers.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from hpcaudit.importers.parsing.input_file import InputFile

UNDEFINED = -1
CHUNK_HEADER_BYTES = 18
END_OF_CHUNK, END_OF_FILE, CHUNK_HEADER, LITTLE_ENDIAN, LONG = 0, 2, 3, ord("B"), 255
REGION_MAP, METRIC_MAP, COMMUNICATOR_MAP, CONTEXT_MAP = 3, 5, 6, 10

_ANCHOR = struct.Struct("<12xQQBBQQ")
_CHUNK_SIZES = range(2**10, 2**24 + 1)
_PLAIN_FILES, _UNCOMPRESSED = 1, 1
_CLOCK, _STRING, _NODE, _PROCESS, _LOCATION, _REGION, _GROUP, _METRIC, _METRICS = 5, 10, 12, 13, 14, 15, 18, 19, 20
_COMMUNICATOR, _CONTEXT = 22, 34
_MAPPING, _CLOCK_OFFSET = 5, 6
_ALL_LOCATIONS = 4


class Anchor(NamedTuple):
    event_chunk_bytes: int
    definition_chunk_bytes: int
    creator: str


class LocationDefinition(NamedTuple):
    name: int
    kind: int
    process: int


class ProcessDefinition(NamedTuple):
    kind: int
    node: int
    creator: int


class RegionDefinition(NamedTuple):
    name: int
    role: int
    paradigm: int


class GroupDefinition(NamedTuple):
    kind: int
    paradigm: int
    members: list[int]
    has_global_ranks: bool


@dataclass
class GlobalDefinitions:
    ticks_per_s: int = 0
    first_tick: int = 0
    strings: dict[int, str] = field(default_factory=dict)
    nodes: dict[int, tuple[int, int]] = field(default_factory=dict)
    """The string IDs of each system tree node's name and class."""
    processes: dict[int, ProcessDefinition] = field(default_factory=dict)
    locations: dict[int, LocationDefinition] = field(default_factory=dict)
    regions: dict[int, RegionDefinition] = field(default_factory=dict)
    contexts: dict[int, int] = field(default_factory=dict)
    groups: dict[int, GroupDefinition] = field(default_factory=dict)
    paradigm_locations: dict[int, list[int]] = field(default_factory=dict)
    """The locations of each paradigm, by rank."""
    communicators: dict[int, int] = field(default_factory=dict)
    metrics: dict[int, int] = field(default_factory=dict)
    metric_sets: dict[int, list[int]] = field(default_factory=dict)

    def get_string(self, string_id: int) -> str:
        return self.strings.get(string_id, "")


@dataclass
class LocalDefinitions:
    """One location's ID mappings and clock offsets, relative to the global definitions."""

    maps: dict[int, dict[int, int]] = field(default_factory=dict)
    offsets: dict[int, int] = field(default_factory=dict)


class _FieldReader:
    """Reads one record's fields. A field that an older OTF2 version does not write reads as UNDEFINED."""

    def __init__(self, data: bytes) -> None:
        self._data, self._offset = data, 0

    def read_bytes(self, size: int) -> bytes:
        self._offset += size
        return self._data[self._offset - size : self._offset]

    def read_byte(self) -> int:
        return (self.read_bytes(1) or [UNDEFINED])[0]

    def read_integer(self) -> int:
        size = self.read_byte()
        return int.from_bytes(self.read_bytes(size), "little", signed=size == 8) if 0 <= size <= 8 else UNDEFINED

    def read_integers(self, count: int) -> list[int]:
        return [self.read_integer() for _ in range(min(count, max(len(self._data), 16)))]

    def read_string(self) -> str:
        return self._data[self._offset :].partition(b"\0")[0].decode(errors="replace")


def read_anchor(source: InputFile) -> Anchor:
    data = next(source.iter_blocks(), b"")
    if len(data) < _ANCHOR.size:
        raise source.build_error("is the anchor of an OTF2 archive, but is truncated.")
    event_bytes, definition_bytes, substrate, compression, locations, _ = _ANCHOR.unpack_from(data)
    if data[1] != LITTLE_ENDIAN:
        raise source.build_error("is an OTF2 archive from a big-endian machine, which hpcaudit cannot read.")
    if (substrate, compression) != (_PLAIN_FILES, _UNCOMPRESSED):
        raise source.build_error(
            "is an OTF2 archive that uses SIONlib or zlib. Record with SCOREP_TRACING_USE_SION=no."
        )
    if event_bytes not in _CHUNK_SIZES or definition_bytes not in _CHUNK_SIZES:
        raise source.build_error("is the anchor of an OTF2 archive, but is corrupt.")
    source.check_rank_count(locations, "locations")
    creator = [*data[_ANCHOR.size :].split(b"\0"), b""][1]
    return Anchor(event_bytes, definition_bytes, creator.decode(errors="replace"))


def _iter_records(source: InputFile, chunk_bytes: int) -> Iterator[tuple[int, _FieldReader]]:
    data = source.read_bytes()
    for begin in range(0, len(data), chunk_bytes):
        offset, end = begin + CHUNK_HEADER_BYTES, min(len(data), begin + chunk_bytes)
        while offset + 1 < end and data[offset] > END_OF_FILE and data[begin] == CHUNK_HEADER:
            kind, length, offset = data[offset], data[offset + 1], offset + 2
            if length == LONG:
                length, offset = int.from_bytes(data[offset : offset + 8], "little"), offset + 8
            if (offset := offset + length) <= end:
                yield kind, _FieldReader(data[offset - length : offset])
        if offset < end and data[offset] == END_OF_FILE:
            return
    source.mark_incomplete("is truncated or corrupt")


def read_definitions(source: InputFile, chunk_bytes: int) -> GlobalDefinitions:
    definitions = GlobalDefinitions()
    for kind, fields in _iter_records(source, chunk_bytes):
        definition_id = fields.read_integer()
        if kind == _CLOCK:
            definitions.ticks_per_s, definitions.first_tick = definition_id, fields.read_integer()
        elif kind == _STRING:
            definitions.strings[definition_id] = fields.read_string()
        elif kind == _NODE:
            definitions.nodes[definition_id] = fields.read_integer(), fields.read_integer()
        elif kind == _PROCESS:
            fields.read_integer()
            definitions.processes[definition_id] = ProcessDefinition(
                fields.read_byte(), fields.read_integer(), fields.read_integer()
            )
        elif kind == _LOCATION:
            definitions.locations[definition_id] = LocationDefinition(
                fields.read_integer(), fields.read_byte(), fields.read_integers(2)[1]
            )
        elif kind == _REGION:
            name, _ = fields.read_integers(2)
            fields.read_byte()
            fields.read_integers(4)
            definitions.regions[definition_id] = RegionDefinition(name, fields.read_byte(), fields.read_byte())
        elif kind == _GROUP:
            fields.read_integer()
            fields.read_byte()
            members = fields.read_integers(fields.read_integer())
            group = GroupDefinition(
                fields.read_byte(), fields.read_byte(), members, max(fields.read_integer(), 0) & 1 == 1
            )
            # EZTrace uses one group ID for both the location group and the rank group of MPI_COMM_WORLD.
            if group.kind == _ALL_LOCATIONS:
                definitions.paradigm_locations[group.paradigm] = members
            else:
                definitions.groups[definition_id] = group
        elif kind == _COMMUNICATOR:
            definitions.communicators[definition_id] = fields.read_integers(2)[1]
        elif kind == _METRIC:
            definitions.metrics[definition_id] = fields.read_integer()
        elif kind == _METRICS:
            definitions.metric_sets[definition_id] = fields.read_integers(fields.read_byte())
        elif kind == _CONTEXT:
            definitions.contexts[definition_id] = fields.read_integer()
    return definitions


def read_local_definitions(source: InputFile, chunk_bytes: int) -> LocalDefinitions:
    definitions = LocalDefinitions()
    for kind, fields in _iter_records(source, chunk_bytes) if source.path.is_file() else ():
        if kind == _MAPPING:
            map_type, size, is_sparse = fields.read_byte(), fields.read_integer(), fields.read_byte() == 1
            ids = fields.read_integers(size * (1 + is_sparse))
            definitions.maps[map_type] = dict(zip(ids[::2], ids[1::2], strict=False) if is_sparse else enumerate(ids))
        elif kind == _CLOCK_OFFSET:
            tick = int.from_bytes(fields.read_bytes(8), "little", signed=True)
            definitions.offsets[tick] = fields.read_integer()
    return definitions
