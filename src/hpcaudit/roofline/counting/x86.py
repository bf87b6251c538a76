"""A minimal assembler, and the instrumentation snippets of the copies. All preserve the program's visible state."""

import struct
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

import iced_x86 as iced
from iced_x86 import Code, Instruction, MemoryOperand, Register, Register_, RegisterExt

# Offsets into `struct thread_area` of probe/counting/counting.h.
_MODELLING_OFFSET, _ON_SAMPLED_ACCESS_OFFSET, _ZERO_OFFSET, _COUNTERS_OFFSET = 0, 8, 16, 64
_RED_ZONE_BYTES = 128
LINES_PER_SAMPLE = 64

JUMP, IF_EQUAL, IF_NOT_EQUAL, IF_BELOW, IF_NOT_BELOW = b"\xe9", b"\x0f\x84", b"\x0f\x85", b"\x0f\x82", b"\x0f\x83"


class Assembler:
    """Displacements to the original are encoded for a copy at `origin`, and their offsets are listed in `fixups`."""

    def __init__(self, origin: int) -> None:
        self.origin = origin
        self.code = bytearray()
        self.fixups: list[int] = []
        self.labels: dict[Hashable, int] = {}
        self._jumps: list[tuple[int, Hashable]] = []
        self._encoder = iced.Encoder(64)

    def finish(self) -> bytes:
        for offset, label in self._jumps:
            struct.pack_into("<i", self.code, offset, self.labels[label] - offset - 4)
        return bytes(self.code)

    def define_label(self, name: Hashable) -> None:
        self.labels[name] = len(self.code)

    def emit_jump(self, opcode: bytes, label: Hashable) -> None:
        self.code += opcode + bytes(4)
        self._jumps.append((len(self.code) - 4, label))

    def emit_original_reference(self, opcode: bytes, address: int) -> None:
        """Emits `opcode`, followed by the rel32 displacement of `address` in the original."""
        self.code += opcode
        self.fixups.append(len(self.code))
        self.code += struct.pack("<i", address - self.origin - len(self.code) - 4)

    def relocate(self, instruction: Instruction, raw: bytes) -> None:
        start = len(self.code)
        self.code += raw
        if instruction.is_ip_rel_memory_operand:
            decoder = iced.Decoder(64, raw, ip=instruction.ip)
            self.fixups.append(start + decoder.get_constant_offsets(decoder.decode()).displacement_offset)
            displacement = instruction.ip_rel_memory_address - self.origin - len(self.code)
            struct.pack_into("<i", self.code, self.fixups[-1], displacement)

    def emit(self, hexadecimal: str, *words: int) -> None:
        self.code += bytes.fromhex(hexadecimal) + struct.pack(f"<{len(words)}i", *words)

    def encode(self, instruction: Instruction) -> None:
        self._encoder.encode(instruction, 0)
        self.code += self._encoder.take_buffer()

    def move_stack(self, displacement: int) -> None:
        self.emit("488da424", displacement)  # lea rsp, [rsp + distance]

    def save_registers(self, flags: bool = False) -> int:
        """Pushes %rcx, and with `flags` also %rax and the flags. Returns the stack pointer's shift in bytes."""
        self.move_stack(-_RED_ZONE_BYTES)
        self.emit("51")  # push rcx
        if flags:
            self.emit("50 9f 0f90c0 50")  # push rax; lahf; seto al; push rax
        return _RED_ZONE_BYTES + (24 if flags else 8)

    def restore_registers(self, flags: bool = False) -> None:
        if flags:
            self.emit("58 047f 9e 58")  # pop rax; add al, 127; sahf; pop rax
        self.emit("59")  # pop rcx
        self.move_stack(_RED_ZONE_BYTES)

    @contextmanager
    def preserve_registers(self, flags: bool = False) -> Iterator[int]:
        yield self.save_registers(flags)
        self.restore_registers(flags)


def get_counter_offset(counter: int, modelling: bool) -> int:
    return _COUNTERS_OFFSET + 16 * counter + 8 * modelling


def emit_increment(assembler: Assembler, offset: int, keep_flags: bool) -> None:
    if not keep_flags:
        assembler.emit("6548ff0425", offset)  # inc qword gs:[offset]
        return
    with assembler.preserve_registers():
        assembler.emit("65488b0c25", offset)  # mov rcx, gs:[offset]
        assembler.emit("488d4901 6548890c25", offset)  # lea rcx, [rcx + 1]; mov gs:[offset], rcx


def emit_lane_count(assembler: Assembler, offset: int, mask: Register_, lanes: int, keep_flags: bool) -> None:
    with assembler.preserve_registers(keep_flags):
        move = Code.VEX_KMOVW_R32_KR if lanes <= 16 else Code.VEX_KMOVQ_R64_KR
        assembler.encode(Instruction.create_reg_reg(move, Register.ECX if lanes <= 16 else Register.RCX, mask))
        assembler.emit(f"48c1e1{64 - lanes:02x} f3480fb8c9")  # shl rcx, 64 - lanes; popcnt rcx, rcx
        assembler.emit("6548010c25", offset)  # add gs:[offset], rcx


def emit_repeat_count(assembler: Assembler, offset: int) -> None:
    with assembler.preserve_registers(flags=True):
        assembler.emit("6548010c25", offset)  # add gs:[offset], rcx


def emit_copy_switch(assembler: Assembler, modelling: bool, other_copy_label: Hashable) -> None:
    """Jumps to `other_copy_label` if the thread's modelling flag selects the other copy. Clobbers the flags."""
    assembler.emit("65803c25", _MODELLING_OFFSET)  # cmp byte gs:[modelling], 0
    assembler.emit("00")
    assembler.emit_jump(IF_EQUAL if modelling else IF_NOT_EQUAL, other_copy_label)


def build_memory_operand(instruction: Instruction, stack_shift: int, index: Register_ | None = None) -> MemoryOperand:
    """The instruction's memory operand, as seen after the stack pointer has moved."""
    displacement = instruction.memory_displacement + (stack_shift if instruction.memory_base == Register.RSP else 0)
    signed = (displacement + 2**31) % 2**32 - 2**31
    index = instruction.memory_index if index is None else index
    return MemoryOperand(instruction.memory_base, index, instruction.memory_index_scale, signed, 8)


def feed_cache_model(assembler: Assembler, instruction: Instruction, site: int) -> None:
    with assembler.preserve_registers() as stack_shift:
        _call_model_if_sampled(assembler, build_memory_operand(instruction, stack_shift), site)


def feed_cache_model_lanes(assembler: Assembler, instruction: Instruction, lanes: int, site: int) -> None:
    """For a gather or scatter. Lanes that a mask disables are modelled too."""
    scratch_register = Register.RDX if instruction.memory_base == Register.RAX else Register.RAX
    indices = instruction.memory_index
    encoding = "VEX_VMOVUPS" if instruction.encoding == iced.EncodingKind.VEX else "EVEX_VMOVUPS"
    width = {16: "XMMM128{}_XMM", 32: "YMMM256{}_YMM", 64: "ZMMM512{}_ZMM"}[RegisterExt.size(indices)]
    store = getattr(Code, f"{encoding}_{width.format('_K1Z' if encoding.startswith('E') else '')}")
    load, index_bytes = (Code.MOV_R64_RM64, 8) if instruction.is_vsib64 else (Code.MOVSXD_R64_RM32, 4)
    with assembler.preserve_registers() as stack_shift:
        assembler.encode(Instruction.create_reg(Code.PUSH_R64, scratch_register))
        assembler.move_stack(-64)
        assembler.encode(Instruction.create_mem_reg(store, MemoryOperand(Register.RSP), indices))
        for lane in range(lanes):
            assembler.encode(
                Instruction.create_reg_mem(
                    load, scratch_register, MemoryOperand(Register.RSP, displ=lane * index_bytes)
                )
            )
            _call_model_if_sampled(
                assembler,
                build_memory_operand(instruction, stack_shift + 72, scratch_register),
                site,
                rcx_stack_offset=72,
            )
        assembler.move_stack(64)
        assembler.encode(Instruction.create_reg(Code.POP_R64, scratch_register))


def _call_model_if_sampled(assembler: Assembler, memory: MemoryOperand, site: int, rcx_stack_offset: int = 0) -> None:
    """Samples by a hash of the line number, since its low bits alias with power-of-two strides. Preserves the flags."""
    reload = Instruction.create_reg_mem(
        Code.MOV_R64_RM64, Register.RCX, MemoryOperand(Register.RSP, displ=rcx_stack_offset)
    )
    address = Instruction.create_reg_mem(Code.LEA_R64_M, Register.RCX, memory)
    if rcx_stack_offset:
        assembler.encode(reload)
    assembler.encode(address)
    assembler.emit("c4e3fbf0c906 65f20f38f10c25", _ZERO_OFFSET)  # rorx rcx, rcx, 6; crc32 ecx, dword gs:[zero]
    assembler.emit("8d0c8d00000000 0fb6c9")  # lea ecx, [4 * rcx]; movzx ecx, cl: keeps six bits
    assembler.emit("e302 eb00")  # jrcxz sampled; jmp done
    sampled = len(assembler.code)
    assembler.encode(reload)
    assembler.encode(address)
    assembler.emit("68", site)  # push site
    assembler.emit("65ff1425", _ON_SAMPLED_ACCESS_OFFSET)  # call gs:[on_sampled_access]
    assembler.code[sampled - 1] = len(assembler.code) - sampled
