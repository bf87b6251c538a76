"""Finds the function, file and line of addresses in one program or library."""

import contextlib
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from elftools.common.exceptions import ELFError

from hpcaudit.symbols.demangling import demangle_symbol
from hpcaudit.symbols.elf import Addresses, ElfFile

_PLT_NAME = "(calls to libraries)"


class SourceFrame(NamedTuple):
    function: str
    file: str | None = None
    line: int | None = None


def format_address(module: Path, address: int) -> str:
    return f"{module.name}+{address:#x}"


def resolve_offsets(module: Path, offsets: Sequence[int], reads_dwarf: bool) -> list[list[SourceFrame]]:
    """For each offset, the enclosing function and then the functions inlined into it."""
    addresses = np.array(offsets, np.int64)
    with contextlib.ExitStack() as files:

        def open_elf(path: Path) -> ElfFile:
            return ElfFile(path, files.enter_context(path.open("rb")))

        debug_elf = elf = open_elf(module)
        for path in () if elf.has_dwarf else elf.iterate_debug_paths():
            with contextlib.suppress(OSError, ELFError):
                if (candidate := open_elf(path)).has_dwarf and candidate.build_id == elf.build_id:
                    debug_elf = candidate
                    break
        line_tables = None
        if reads_dwarf and debug_elf.has_dwarf:
            line_tables = _load_line_tables(debug_elf.path, debug_elf.build_id, debug_elf.path.stat().st_mtime_ns)
        source_frames = find_source_frames(line_tables, addresses - debug_elf.load_address)
        return [
            _name_frames(
                symbol, frames, _PLT_NAME if symbol is None and elf.is_stub(start) else format_address(module, start)
            )
            for symbol, frames, start in zip(
                debug_elf.find_symbols(addresses), source_frames, elf.find_function_starts(addresses), strict=True
            )
        ]


def _name_frames(symbol: str | None, frames: list[SourceFrame], fallback: str) -> list[SourceFrame]:
    outer, *inlined = frames or [SourceFrame("")]
    # Unlike DWARF's name, the symbol includes the Fortran module and the suffix of an outlined OpenMP body.
    name = symbol or (outer.function if outer.file else None)  # without a file, it is merely the nearest symbol
    return [
        outer._replace(function=demangle_symbol(name, outer.file) if name else fallback),
        *(frame._replace(function=demangle_symbol(frame.function, frame.file)) for frame in inlined),
    ]


@functools.lru_cache(maxsize=32)
def _load_line_tables(path: Path, *_identity: object) -> Any:
    """Cached, because parsing DWARF can take seconds and each shard of ranks adds addresses."""
    return parse_line_tables(path)


def parse_line_tables(source: Path | bytes) -> Any:
    """None for corrupt or unusual DWARF, where the symbol table still gives names."""
    from symbolic.debuginfo import Archive
    from symbolic.exceptions import SymbolicError

    try:
        archive = Archive.open(str(source)) if isinstance(source, Path) else Archive.from_bytes(source)
        return next(iter(archive.iter_objects())).make_symcache()
    except SymbolicError:
        return None


def find_source_frames(line_tables: Any, addresses: Addresses) -> list[list[SourceFrame]]:
    """`line_tables` is a result of `parse_line_tables`. `addresses` are relative to the file's load address."""
    return [
        [
            SourceFrame(entry.symbol, entry.full_path or None, entry.line or None)
            for entry in reversed(line_tables.lookup(address) if line_tables else ())
        ]
        for address in addresses.tolist()
    ]
