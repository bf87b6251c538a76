"""Reads from an ELF file the address ranges of functions, their code, and their entry points."""

import struct
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from elftools.elf.constants import P_FLAGS
from elftools.elf.elffile import ELFFile
from numpy.typing import NDArray

Addresses = NDArray[np.int64]

_SYMBOL = np.dtype(
    [("name", "u4"), ("info", "u1"), ("other", "u1"), ("section", "u2"), ("address", "i8"), ("size", "i8")]
)
_STT_FUNC = 2
# Version 1, with the encodings that every linker uses: a 4-byte count, and 4-byte offsets from the header.
_EH_FRAME_HEADER = bytes([1, 0x1B, 0x03, 0x3B])


@dataclass(frozen=True)
class _Segment:
    address: int
    data: memoryview
    executable: bool


class ElfBinary:
    def __init__(self, path: Path) -> None:
        self._contents = memoryview(np.memmap(path, mode="r").data)
        with path.open("rb") as file:
            elf = ELFFile(file)
            self.is_x86_64 = elf["e_machine"] == "EM_X86_64" and elf.elfclass == 64
            self._segments = [
                _Segment(
                    segment["p_vaddr"],
                    self._slice_file(segment["p_offset"], segment["p_filesz"]),
                    segment["p_flags"] & P_FLAGS.PF_X,
                )
                for segment in elf.iter_segments("PT_LOAD")
            ]
            self._unwind_index = next((segment["p_vaddr"] for segment in elf.iter_segments("PT_GNU_EH_FRAME")), None)
            tables = [
                np.frombuffer(self._slice_file(section["sh_offset"], section["sh_size"]), _SYMBOL)
                for section in elf.iter_sections()
                if section["sh_type"] in ("SHT_SYMTAB", "SHT_DYNSYM") and self.is_x86_64
            ]
        symbols = np.concatenate([np.empty(0, _SYMBOL), *tables])
        self._symbols = symbols[(symbols["info"] & 0xF == _STT_FUNC) & (symbols["section"] != 0)]

    def read(self, address: int, size: int) -> bytes:
        """Up to `size` bytes, as far as the file holds them."""
        for segment in self._segments:
            if 0 <= (offset := address - segment.address) < len(segment.data):
                return bytes(segment.data[offset : offset + size])
        return b""

    def is_code(self, address: int) -> bool:
        return any(
            segment.executable and 0 <= address - segment.address < len(segment.data) for segment in self._segments
        )

    def find_function(self, address: int) -> range | None:
        """Uses the unwind tables, which survive stripping, and then the symbols, since assembly may have no tables."""
        starts, records = self._unwind_table
        if (index := int(np.searchsorted(starts, address, side="right")) - 1) >= 0:
            start, record = int(starts[index]), int(records[index])
            relative_start, size = struct.unpack("<ii", self.read(record + 8, 8))
            if record + 8 + relative_start == start and address < start + size:
                return range(start, start + size)
        symbols = self._symbols
        for symbol in symbols[(symbols["address"] <= address) & (address < symbols["address"] + symbols["size"])]:
            return range(int(symbol["address"]), int(symbol["address"] + symbol["size"]))
        return None

    def find_entry_points(self, function: range) -> set[int]:
        """The addresses in `function` that other code, such as its `.cold` part, may jump to.

        The scan is conservative: any bytes that decode as a jump are treated as one.
        """
        sources, targets = self._possible_jumps
        outside = (sources < function.start) | (sources >= function.stop)
        addresses = [self._symbols["address"], targets[outside]]
        for start in (function.start - 130, function.stop):
            nearby_code = np.frombuffer(self.read(start, 130), np.uint8)
            offsets = np.flatnonzero((nearby_code[:-1] == 0xEB) | (nearby_code[:-1] >> 4 == 0x7))
            addresses.append(start + offsets + 2 + nearby_code[offsets + 1].view(np.int8))
        entries = np.concatenate(addresses)
        return set(entries[(function.start <= entries) & (entries < function.stop)].tolist())

    def find_stored_addresses(self, function: range) -> set[int]:
        """The addresses in `function` that occur in the file's data or relocations, as computed goto labels do."""
        addresses: set[int] = set()
        for segment in self._segments:
            aligned = segment.data[-segment.address % 8 :]
            words = np.frombuffer(aligned, np.int64, len(aligned) // 8)
            addresses.update(words[(function.start <= words) & (words < function.stop)].tolist())
        return addresses

    def _slice_file(self, offset: int, size: int) -> memoryview:
        return self._contents[offset : offset + size]

    @cached_property
    def _unwind_table(self) -> tuple[Addresses, Addresses]:
        """The start of each function, and the address of its FDE."""
        header = self._unwind_index
        if header is None or self.read(header, 4) != _EH_FRAME_HEADER:
            return np.empty(0, np.int64), np.empty(0, np.int64)
        count = int.from_bytes(self.read(header + 8, 4), "little")
        table = np.frombuffer(self.read(header + 12, 8 * count), np.int32).astype(np.int64) + header
        return table[::2].copy(), table[1::2]

    @cached_property
    def _possible_jumps(self) -> tuple[Addresses, Addresses]:
        """Source and target of each call, jump or conditional jump with a 32-bit displacement."""
        sources, targets = [], []
        for segment in (segment for segment in self._segments if segment.executable):
            code = np.frombuffer(segment.data, np.uint8)
            escapes = np.flatnonzero(code[:-5] == 0x0F) + 1
            offsets = np.concatenate([np.flatnonzero(code[:-4] & 0xFE == 0xE8), escapes[code[escapes] >> 4 == 0x8]])
            distances = np.ndarray((len(code) - 3,), np.int32, buffer=segment.data, strides=(1,))
            sources.append(segment.address + offsets)
            targets.append(segment.address + offsets + 5 + distances[offsets + 1])
        return np.concatenate(sources), np.concatenate(targets)
