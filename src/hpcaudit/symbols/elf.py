"""Reads an ELF file's build ID, symbol tables and unwind index. DWARF is read in `lookup`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import numpy.typing as npt
from elftools.common.utils import struct_parse
from elftools.elf.elffile import ELFFile

_SYMBOL_FIELDS = [("name", "u4"), ("info", "u1"), ("other", "u1"), ("section", "u2"), ("address", "u8"), ("size", "u8")]
_FUNCTION_TYPES = (2, 10)  # STT_FUNC and STT_GNU_IFUNC
_EH_FRAME_HDR_PREFIX = bytes([1, 0x1B, 0x03, 0x3B])  # .eh_frame_hdr's version, and the encodings of all linkers
_DEBUG_DIRECTORY = Path("/usr/lib/debug")

Addresses = npt.NDArray[np.int64]


class ElfFile:
    def __init__(self, path: Path, stream: BinaryIO) -> None:
        self.path = path
        self._file: Any = ELFFile(stream)
        # `iter_sections` also parses the contents of hash and version sections, which is slow in large libraries.
        self._headers = [
            struct_parse(self._file.structs.Elf_Shdr, stream, self._file["e_shoff"] + index * self._file["e_shentsize"])
            for index in range(self._file.num_sections())
        ]
        names: Any = self._file.get_section(self._file.get_shstrndx())
        self._sections: dict[str, Any] = {names.get_string(header["sh_name"]): header for header in self._headers}

    def _read_section(self, header: Any) -> bytes:
        if header is None or header["sh_type"] == "SHT_NOBITS":
            return b""
        self._file.stream.seek(header["sh_offset"])
        content: bytes = self._file.stream.read(header["sh_size"])
        return content

    @property
    def build_id(self) -> str:
        return self._read_section(self._sections.get(".note.gnu.build-id"))[16:36].hex()

    @property
    def has_dwarf(self) -> bool:
        return ".debug_info" in self._sections or ".zdebug_info" in self._sections

    @property
    def load_address(self) -> int:
        return int(min(segment["p_vaddr"] for segment in self._file.iter_segments("PT_LOAD")))

    def iterate_debug_paths(self) -> Iterator[Path]:
        """Candidate paths of its separate debug file; see GDB's manual, "Separate Debug Files"."""
        if self.build_id:
            yield _DEBUG_DIRECTORY / ".build-id" / self.build_id[:2] / f"{self.build_id[2:]}.debug"
        if name := os.fsdecode(self._read_section(self._sections.get(".gnu_debuglink")).partition(b"\0")[0]):
            directory = self.path.resolve().parent
            yield from (
                directory / name,
                directory / ".debug" / name,
                _DEBUG_DIRECTORY / directory.relative_to("/") / name,
            )

    def find_symbols(self, addresses: Addresses, section: int | None = None) -> list[str | None]:
        """The symbol that contains each address. In stripped code, the nearest symbol is another function's.

        In a relocatable file, `addresses` are offsets into the section with the index `section`.
        """
        header: Any = self._sections.get(".symtab") or self._sections.get(".dynsym")
        layout = np.dtype(_SYMBOL_FIELDS).newbyteorder("<" if self._file.little_endian else ">")
        symbols = np.frombuffer(self._read_section(header), layout)
        symbols = symbols[np.isin(symbols["info"] & 15, _FUNCTION_TYPES) & (symbols["size"] > 0)]
        symbols = symbols if section is None else symbols[symbols["section"] == section]
        if not symbols.size:
            return [None] * len(addresses)
        names = self._read_section(self._headers[header["sh_link"]])
        # Among aliases, the one without a leading underscore sorts last, so the search selects it.
        is_public = np.frombuffer(names, np.uint8)[symbols["name"]] != ord("_")
        symbols = symbols[np.lexsort((is_public, symbols["address"]))]
        matches = symbols[np.searchsorted(symbols["address"].astype(np.int64), addresses, side="right") - 1]
        return [
            names[name : names.index(0, name)].decode(errors="backslashreplace")
            if start <= address < start + size
            else None
            for address, (name, start, size) in zip(
                addresses, matches[["name", "address", "size"]].tolist(), strict=True
            )
        ]

    def is_stub(self, address: int) -> bool:
        """True if `address` is in the procedure linkage table (PLT)."""
        tables = (header for name, header in self._sections.items() if name.startswith(".plt"))
        return any(0 <= address - header["sh_addr"] < header["sh_size"] for header in tables)

    def find_function_starts(self, addresses: Addresses) -> Addresses:
        """Uses .eh_frame_hdr, which survives stripping. Without one, returns `addresses` unchanged."""
        header: Any = self._sections.get(".eh_frame_hdr")
        index = self._read_section(header)
        if not index.startswith(_EH_FRAME_HDR_PREFIX) or len(index) < 20:
            return addresses
        entries = np.frombuffer(index, "<i4" if self._file.little_endian else ">i4", offset=12)
        starts = entries[::2].astype(np.int64) + header["sh_addr"]
        positions = np.searchsorted(starts, addresses, side="right") - 1
        return np.where(positions >= 0, starts[positions], addresses)
