"""The symbol cache: each code location of a run is resolved once, and stored with the run."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from hpcaudit.atomic_files import replace_atomically
from hpcaudit.model.naming import format_list
from hpcaudit.model.python import JIT_MODULE
from hpcaudit.model.tables import NO_LOCATION, SCHEMAS, UNKNOWN_CALLERS, UNKNOWN_CODE
from hpcaudit.symbols.binaries import BinaryUnavailableError, RecordedBinary, find_binary
from hpcaudit.symbols.groups import CUDA_STUB_FILE, classify_function
from hpcaudit.symbols.jit import JIT_LIBRARY_FILE, JitImage, resolve_jit_offsets
from hpcaudit.symbols.lookup import SourceFrame, format_address, resolve_offsets
from hpcaudit.symbols.python_frames import describe_python_frame

# Code inlined from these headers is attributed to the user's line that it was inlined into.
_SYSTEM_HEADER = re.compile(
    rf"^/usr/(include|lib)/|/include/c\+\+/|/(openmpi|mpich|ompi/mpi/cxx)/.*\.h$|intrin\.h$|{CUDA_STUB_FILE}"
)
_SYNTHETIC_LOCATION_NAMES = {
    NO_LOCATION: "(other sites)",
    UNKNOWN_CALLERS: "(unknown callers)",
    UNKNOWN_CODE: "(generated code)",
}
# Modules whose code has one name, so that their files need not be read.
_OPAQUE_MODULES = {"libhpcaudit": "(hpcaudit's probe)", "linux-vdso": "(kernel's clock code)"}
# Time in these counts for the Python or Julia line that called them, so their DWARF, which is large, is not read.
_SCRIPT_RUNTIME = re.compile(
    r"/(site|dist)-packages/|/lib(64)?/python3|/(lib)?python[^/]*$|/lib/julia/|/libjulia|/compiled/v1"
)
_TABLE_NAMES = ("locations", "frames")
_BINARY = ("path", "build_id", "checksum")


class _Resolved(NamedTuple):
    location: int
    module: str | None
    offset: int | None
    group: str
    frames: list[SourceFrame]


class SymbolCache:
    """Attributes are replaced and never mutated, so a worker can extend a shallow copy that is merged later."""

    def __init__(self, directory: Path, command: Sequence[str] = ()) -> None:
        """`command` is the run's command line, which may name the original of a deleted executable."""
        self._command = command
        self._unavailable_modules: dict[Path, str] = {}  # path: reason
        self._directory = directory
        self._unresolved_locations: frozenset[int] = frozenset()
        try:
            self.locations, self.frames = (
                pl.read_parquet(directory / f"{name}.parquet", glob=False) for name in _TABLE_NAMES
            )
            # Two processes that saved concurrently may each have written one of the files.
            self.locations = self.locations.join(self.frames, on="location", how="semi")
            self.frames = self.frames.join(self.locations, on="location", how="semi")
        except OSError, pl.exceptions.PolarsError:
            self.locations, self.frames = (pl.DataFrame(schema=SCHEMAS[name]) for name in _TABLE_NAMES)
            self._append_rows(
                _Resolved(location, None, None, "USER" if location == UNKNOWN_CODE else "ETC", [SourceFrame(name)])
                for location, name in _SYNTHETIC_LOCATION_NAMES.items()
            )

    @property
    def warnings(self) -> list[str]:
        warnings = []
        for reason in sorted(set(self._unavailable_modules.values())):
            modules = sorted(
                str(module) for module, module_reason in self._unavailable_modules.items() if module_reason == reason
            )
            warnings.append(f"Functions are shown as addresses because the binary {reason}: {format_list(modules, 3)}.")
        return warnings

    def resolve_locations(self, code_addresses: pl.DataFrame) -> None:
        """`code_addresses` is the result of `LocationDecoder.get_used_locations`."""
        uncached = code_addresses.join(self.locations, on="location", how="anti")
        python_frames = uncached.select("location", "kind", "line").drop_nulls("line").iter_rows()
        described = ((location, *describe_python_frame(kind, text)) for location, kind, text in python_frames)
        rows = [_Resolved(location, frame.file, None, group, [frame]) for location, group, frame in described]
        for image, addresses in uncached.drop_nulls("section").group_by(JitImage._fields):
            rows += self._resolve_jit_image(JitImage(*image), *_list_addresses(addresses))
        has_scripts = code_addresses.select(pl.col("line", "section").count()).sum_horizontal().item() > 0
        for _, addresses in uncached.filter(pl.col("line").is_null(), pl.col("section").is_null()).group_by(_BINARY):
            binary = RecordedBinary(*addresses.select(RecordedBinary._fields).row(0))
            rows += self._resolve_binary(binary, *_list_addresses(addresses), has_scripts)
        self._append_rows(rows)

    def merge(self, other: SymbolCache) -> None:
        self.frames, self.locations = (
            pl.concat([table, other_table.join(self.locations, on="location", how="anti")], rechunk=True)
            for table, other_table in ((self.frames, other.frames), (self.locations, other.locations))
        )
        self._unavailable_modules, self._unresolved_locations = (
            self._unavailable_modules | other._unavailable_modules,
            self._unresolved_locations | other._unresolved_locations,
        )

    def _resolve_binary(
        self, binary: RecordedBinary, locations: list[int], offsets: list[int], has_scripts: bool
    ) -> list[_Resolved]:
        module = Path(binary.path)
        opaque_name = next((name for prefix, name in _OPAQUE_MODULES.items() if module.name.startswith(prefix)), None)
        try:
            if opaque_name:
                stacks = [[SourceFrame(opaque_name)]] * len(offsets)
            else:
                module = find_binary(binary, self._directory.parent, self._command)
                stacks = resolve_offsets(module, offsets, not (has_scripts and _SCRIPT_RUNTIME.search(str(module))))
        except BinaryUnavailableError as error:
            self._mark_unavailable(module, error, locations)
            stacks = [[SourceFrame(format_address(module, offset))] for offset in offsets]
        groups = {name: classify_function(str(module), name) for name in {frames[0].function for frames in stacks}}
        return [
            _Resolved(location, str(module), offset, groups[frames[0].function], frames)
            for location, offset, frames in zip(locations, offsets, stacks, strict=True)
        ]

    def _resolve_jit_image(self, image: JitImage, locations: list[int], offsets: list[int]) -> list[_Resolved]:
        try:
            results = resolve_jit_offsets(image, offsets)
        except BinaryUnavailableError as error:
            self._mark_unavailable(Path(image.path), error, locations)
            results = [("USER", [SourceFrame(_SYNTHETIC_LOCATION_NAMES[UNKNOWN_CODE])])] * len(offsets)
        return [
            _Resolved(location, JIT_MODULE, offset, *result)
            for location, offset, result in zip(locations, offsets, results, strict=True)
        ]

    def _mark_unavailable(self, module: Path, error: BinaryUnavailableError, locations: list[int]) -> None:
        self._unavailable_modules = self._unavailable_modules | {module: str(error)}
        self._unresolved_locations = self._unresolved_locations.union(locations)

    def _append_rows(self, rows: Iterable[_Resolved]) -> None:
        location_rows, frame_rows = [], []
        for location, module, offset, group, frames in rows:
            library_file = JIT_LIBRARY_FILE if module == JIT_MODULE else _SYSTEM_HEADER
            user_frames = (frame for frame in reversed(frames) if not library_file.search(frame.file or ""))
            _, file, line = next(user_frames, frames[0])
            location_rows.append((location, module, offset, frames[0].function, group, file, line))
            frame_rows += [(location, depth, *frame) for depth, frame in enumerate(frames)]
        self.locations = self.locations.vstack(pl.DataFrame(location_rows, SCHEMAS["locations"], orient="row"))
        self.frames = self.frames.vstack(pl.DataFrame(frame_rows, SCHEMAS["frames"], orient="row"))

    def save(self) -> None:
        """Omits unresolved locations, which may be resolvable on another machine."""
        self._directory.mkdir(exist_ok=True)
        is_unresolved = pl.col("location").is_in(pl.Series(list(self._unresolved_locations), dtype=pl.UInt64).implode())
        for name, table in (("frames", self.frames), ("locations", self.locations)):
            with replace_atomically(self._directory / f"{name}.parquet") as temporary_path:
                table.filter(~is_unresolved).write_parquet(temporary_path)


def _list_addresses(addresses: pl.DataFrame) -> tuple[list[int], list[int]]:
    return addresses["location"].to_list(), addresses["offset"].to_list()
