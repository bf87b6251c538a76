"""Resolves a Paraver trace's numeric IDs from its .pcf and .row files, or else from Extrae's defaults."""

import re
from collections import defaultdict

from hpcaudit.importers.builders.events import TraceRegion, create_mpi_region
from hpcaudit.importers.builders.mpi_names import normalise_mpi_name
from hpcaudit.importers.builders.span_tracks import create_span_region
from hpcaudit.importers.paraver import records
from hpcaudit.importers.parsing.input_file import InputFile
from hpcaudit.model import paraver_codes as codes
from hpcaudit.symbols.demangling import demangle_symbol

_UNRESOLVED = ("End", "Unresolved", "_NOT_Found", "??")
_MPI_STATES, _OPENMP_STATES, _IO_STATE = (3, 4, 6, 8, 10, 11, 13, 16), (5, 7), 12
# "71 (a.c, program)", and from Extrae 4 on "a.c:71 [/path/a.c:71, /path/program]".
_LINE_PATTERNS = (
    re.compile(r"(?:.*\[)?(?P<line>\d{1,9}) \((?P<file>[^,)]+).*"),
    re.compile(r"(?:.*\[)?(?P<file>[^\[\],]+):(?P<line>\d{1,9})(?:,.*|\])?"),
)


class NameTable:
    def __init__(self, source: InputFile) -> None:
        self._source = source
        self._states = {5: "Synchronization", 7: "Scheduling and Fork/Join", **codes.STATES}
        self._values: defaultdict[int, dict[int, str]] = defaultdict(dict)
        for call, (event_type, value, _) in reversed(codes.MPI_CALLS.items()):
            self._values[event_type][value] = call
        self._values[codes.OTHER] |= {19: "MPI_Comm_rank", 20: "MPI_Comm_size"}
        if (text := self._read_side_file("pcf")) is None:
            source.add_warning("The .pcf file is missing beside the trace, so functions and call sites have no names.")
        self._read_configuration(text or "")
        levels = dict(re.findall(r"LEVEL (\w+) SIZE \d+\n((?:(?!LEVEL ).+\n?)*+)", self._read_side_file("row") or ""))
        self.hosts, self.threads = (
            [line.strip() for line in levels.get(level, "").splitlines()] for level in ("NODE", "THREAD")
        )

    def _read_side_file(self, suffix: str) -> str | None:
        path = self._source.path
        stem = re.sub(r"(\.prv)?(\.(gz|xz|bz2))?$", "", path.name, count=1)
        files = (path.with_name(f"{stem}.{suffix}{compression}") for compression in ("", ".gz", ".xz", ".bz2"))
        return next((self._source.open_sibling(file).read_text() for file in files if file.is_file()), None)

    def _read_configuration(self, text: str) -> None:
        """Several event types may share one list of values."""
        section, types = "", list[int]()
        for line in text.split("\n"):
            if re.fullmatch(r"\s*[A-Z_]+\s*", line):
                section = line.strip()
                types = [] if section == "EVENT_TYPE" else types
            elif entry := re.fullmatch(r"\s*(\d{1,18})\s+(.*\S)\s*", line):
                if section == "STATES":
                    self._states[int(entry[1])] = entry[2]
                elif section == "EVENT_TYPE" and (type_match := re.match(r"\d{1,18}", entry[2])):
                    types += (
                        [int(type_match[0])]
                        if int(type_match[0]) in _NEEDED_TYPES and int(type_match[0]) not in types
                        else []
                    )
                elif section == "VALUES":
                    for event_type in types:
                        self._values[event_type][int(entry[1])] = entry[2]

    def get_state_region(self, state_id: int) -> TraceRegion:
        group = "MPI" if state_id in _MPI_STATES else "OMP" if state_id in _OPENMP_STATES else "ETC"
        name = self._states.get(state_id, f"state {state_id}")
        return TraceRegion(f"({name})", "IO" if state_id == _IO_STATE else group, is_useful=False, role="state")

    def decode_region(self, key: int) -> TraceRegion:
        event_type = records.NAMED_TYPES[key >> records.TYPE_SHIFT]
        if not codes.POINT_TO_POINT <= event_type <= codes.FILE:
            value = key & (2**records.TYPE_SHIFT - 1)
            name = self._get_function_name(event_type, value) or f"(function {value})"
            if event_type in (codes.CUDA_CALL, codes.THREAD_WAIT):
                return create_span_region("CUDA" if event_type == codes.CUDA_CALL else "Waiting", name)
            return TraceRegion(name, role="sample" if event_type == codes.SAMPLE else "function")
        value = key >> records.VALUE_SHIFT & records.CALL_MASK
        name = self._values[event_type].get(value, f"(MPI call {value})")
        label = self._values[codes.CALLER_LINE].get(key & records.NAME_MASK, "")
        location = next(
            (match for pattern in _LINE_PATTERNS if (match := pattern.fullmatch(label)) and int(match["line"])), None
        )
        file, line = (location["file"], int(location["line"])) if location else (None, None)
        caller = self._get_function_name(codes.CALLER, key >> records.CALLER_SHIFT & records.NAME_MASK, file)
        return create_mpi_region(normalise_mpi_name(name) or name, caller, file, line)

    def _get_function_name(self, event_type: int, value: int, file: str | None = None) -> str | None:
        """Extrae abbreviates a long name, and appends the full name in brackets."""
        label = self._values[event_type].get(value, _UNRESOLVED[0])
        full = re.fullmatch(r"(?>\S*?\.\..*? \[)(.*)\]", label)
        return None if label in _UNRESOLVED else demangle_symbol(full[1], file) if full else label


_NEEDED_TYPES = {*records.NAMED_TYPES, codes.CALLER, codes.CALLER_LINE}
