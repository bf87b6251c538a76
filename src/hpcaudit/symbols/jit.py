"""Resolves addresses in the ELF images of the code that Numba and Julia generated, which the probe stores."""

import io
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from elftools.common.exceptions import DWARFError, ELFError
from elftools.dwarf.ranges import RangeEntry
from elftools.elf.elffile import ELFFile

from hpcaudit.symbols.binaries import BinaryUnavailableError
from hpcaudit.symbols.demangling import demangle_symbol
from hpcaudit.symbols.elf import ElfFile
from hpcaudit.symbols.lookup import SourceFrame, find_source_frames, parse_line_tables

# Julia's Base has relative file names, and packages lie in a depot. Numba's own functions are Python too.
JIT_LIBRARY_FILE = re.compile(r"^[^/].*\.jl$|/share/julia/|/stdlib/v1\.|/packages/\w+/\w{5}/|/(site|dist)-packages/")
_JULIA_SYMBOL = re.compile(r"(?:julia|japi[13])_(.+?)_\d+(?:\.\d+)?")
_NUMBA_SYMBOL = re.compile(r"_ZN(\d+)")
_NUMBA_INTERNAL_MODULES = ("numba", "cpython", "_3cdynamic_3e", "cfunc")
_DWARF_5 = 5  # numbers files from 0; both JITs emit version 4
_UNNAMED = "(generated code)"


class JitImage(NamedTuple):
    path: str
    image_offset: int
    image_bytes: int
    section: int


def resolve_jit_offsets(image: JitImage, offsets: Sequence[int]) -> list[tuple[str, list[SourceFrame]]]:
    """The group and the frames of each offset into `image.section`."""
    addresses = np.array(offsets, np.int64)
    try:
        with Path(image.path).open("rb") as stream:
            stream.seek(image.image_offset)
            content = stream.read(image.image_bytes)
        elf = ElfFile(Path(image.path), io.BytesIO(content))
    except (OSError, ELFError) as error:
        raise BinaryUnavailableError("cannot be read here") from error
    try:
        calls = _read_inlined_calls(content) if elf.has_dwarf else []
    except DWARFError, ELFError, LookupError:  # unusual DWARF: the symbol table still gives names
        calls = []
    symbols = elf.find_symbols(addresses, image.section)
    line_tables = parse_line_tables(content) if elf.has_dwarf else None
    return [
        _describe_code(symbol, _find_frames(calls, offset, frames))
        for symbol, offset, frames in zip(symbols, offsets, find_source_frames(line_tables, addresses), strict=True)
    ]


class _InlinedCall(NamedTuple):
    """A call that was inlined directly into a compiled function."""

    ranges: list[range]
    file: str
    line: int | None


def _read_inlined_calls(content: bytes) -> list[_InlinedCall]:
    """`symbolic` loses some of these in relocatable files."""
    # Renaming .eh_frame keeps pyelftools from applying its 64-bit relative relocations, which it does not support.
    dwarf: Any = ELFFile(io.BytesIO(content.replace(b".eh_frame\0", b".no_frame\0"))).get_dwarf_info()
    calls = []
    for unit in dwarf.iter_CUs():
        if not (program := dwarf.line_program_for_CU(unit)) or program["version"] >= _DWARF_5:
            continue
        directories = [b"", *program["include_directory"]]
        files = [
            str(Path(os.fsdecode(directories[file.dir_index]), os.fsdecode(file.name)))
            for file in program["file_entry"]
        ]
        for function in unit.get_top_DIE().iter_children():
            for call in function.iter_children():
                if "DW_AT_call_file" in call.attributes and "DW_AT_call_line" in call.attributes:
                    file, line = (call.attributes[f"DW_AT_call_{name}"].value for name in ("file", "line"))
                    calls.append(_InlinedCall(_list_ranges(dwarf, call), files[file - 1], line or None))
    return calls


def _list_ranges(dwarf: Any, entry: Any) -> list[range]:
    attributes = entry.attributes
    if "DW_AT_low_pc" in attributes:
        start = attributes["DW_AT_low_pc"].value
        return [range(start, start + attributes["DW_AT_high_pc"].value)]
    base = entry.cu.get_top_DIE().attributes["DW_AT_low_pc"].value
    pairs = dwarf.range_lists().get_range_list_at_offset(attributes["DW_AT_ranges"].value, entry.cu)
    return [range(base + pair.begin_offset, base + pair.end_offset) for pair in pairs if isinstance(pair, RangeEntry)]


def _find_frames(calls: list[_InlinedCall], offset: int, frames: list[SourceFrame]) -> list[SourceFrame]:
    """Corrects the outermost of `frames` to the line of the inlined call that contains `offset`."""
    call = next((call for call in calls if any(offset in span for span in call.ranges)), None)
    return [SourceFrame("", call.file, call.line), *frames[1:]] if call else frames


def _describe_code(symbol: str | None, frames: list[SourceFrame]) -> tuple[str, list[SourceFrame]]:
    name, is_user_code = _demangle_jit_symbol(symbol or _UNNAMED)
    outer, *inlined = frames if frames and frames[0].file else [SourceFrame(name)]
    # Julia marks the names of inlined functions with a semicolon.
    inlined = [frame._replace(function=_demangle_jit_symbol(frame.function)[0].rstrip(";")) for frame in inlined]
    is_user_code &= not JIT_LIBRARY_FILE.search(outer.file or "")
    return "USER" if is_user_code else "ETC", [outer._replace(function=name), *inlined]


def _demangle_jit_symbol(symbol: str) -> tuple[str, bool]:
    """The function's name in its source, and False for wrappers and for the JIT's own functions."""
    if julia_function := _JULIA_SYMBOL.fullmatch(symbol):
        return julia_function[1], True
    if not _NUMBA_SYMBOL.match(symbol):
        return demangle_symbol(symbol), False
    # Numba mangles the module path and the qualified name as nested C++ names, followed by ABI tags.
    parts, rest = [], symbol.removeprefix("_ZN")
    while length := re.match(r"\d+", rest):
        end = length.end() + int(length[0])
        parts.append(rest[length.end() : end])
        rest = rest[end:]
    is_user_code = parts[0] not in _NUMBA_INTERNAL_MODULES
    return parts[-1] if is_user_code else ".".join(parts), is_user_code
