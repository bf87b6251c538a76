"""The effect of one instruction: its FLOPs, its memory traffic, and the flags that it reads and writes."""

import functools
import re
from dataclasses import dataclass

import iced_x86 as iced
from iced_x86 import FlowControl, Instruction, Mnemonic, OpAccess, Register, RegisterExt, RflagsBits

from hpcaudit.model.roofline import FlopKind

_MNEMONIC_NAMES = {number: name for name, number in vars(Mnemonic).items() if name.isupper()}
_VECTOR_ARITHMETIC = re.compile(
    r"V?(?:(?P<fma>FN?M(?:ADD|SUB|ADDSUB|SUBADD)\d*)|(?P<dot>DP)|H?ADD|H?SUB|ADDSUB|MUL|DIV|SQRT|MIN|MAX|RCP\d*|RSQRT\d*)"
    r"(?P<shape>[PS])(?P<precision>[SDH])"
)
_X87_ARITHMETIC = re.compile(r"FI?(ADD|SUBR?|MUL|DIVR?)P?|FSQRT")
_UNCOUNTED_ARITHMETIC = re.compile(r"TDP\w*PS|VDPBF16PS|VFC?M(ADD|UL)C[PS]H|V4F\w+")
_SETS_ALL_FLAGS = re.compile(r"CMP|TEST|ADD|SUB|AND|OR|XOR|NEG|INC|DEC|IMUL|V?U?COMIS[SD]|V?PTEST|KORTEST.")

# `inc` changes these, but not the carry flag.
_COUNTER_FLAGS = RflagsBits.OF | RflagsBits.SF | RflagsBits.ZF | RflagsBits.AF | RflagsBits.PF
_STORES = (OpAccess.WRITE, OpAccess.COND_WRITE)
_UPDATES = (OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE)
_INFO = iced.InstructionInfoFactory()

CALLS = (FlowControl.CALL, FlowControl.INDIRECT_CALL)


@dataclass(frozen=True)
class InstructionEffect:
    """Of one execution, with every lane active."""

    flop_kind: FlopKind | None
    flops: int
    uncounted_flops: bool
    """It does arithmetic in half precision or on tiles."""
    moved_bytes: int
    stores: bool
    non_temporal: bool
    lanes: int
    """The lanes that a mask can disable, or that a gather or scatter addresses; else 0."""


def compute_effect(instruction: Instruction) -> InstructionEffect:
    name = _MNEMONIC_NAMES[instruction.mnemonic]
    kind, flops, lanes = _classify_arithmetic(name, RegisterExt.size(instruction.op0_register))
    moved_bytes, stores = 0, False
    for memory in _INFO.info(instruction).used_memory():
        if memory.access == OpAccess.NO_MEM_ACCESS or "PREFETCH" in name:
            continue
        layout = iced.MemorySizeInfo(instruction.memory_size if is_repeated(instruction) else memory.memory_size)
        size = layout.size
        if instruction.is_vsib:
            lanes = _count_gather_lanes(instruction, size)
            size *= lanes
        elif not lanes and not layout.is_broadcast and "BROADCAST" not in name:
            lanes = layout.element_count
        moved_bytes += size * (2 if memory.access in _UPDATES else 1)
        stores |= memory.access in _STORES + _UPDATES
    uncounted = bool(_UNCOUNTED_ARITHMETIC.fullmatch(name)) or (kind is not None and kind.precision_bits == 16)
    if uncounted:
        kind, flops = None, 0
    return InstructionEffect(kind, flops, uncounted, moved_bytes, stores, stores and "MOVNT" in name, lanes)


def is_repeated(instruction: Instruction) -> bool:
    """A `rep movs` or `rep stos`, which runs as often as %rcx says."""
    return instruction.is_string_instruction and instruction.has_rep_prefix and not instruction.rflags_modified


def is_masked(instruction: Instruction) -> bool:
    return instruction.op_mask != Register.NONE


def compute_live_flags(instruction: Instruction, live_after: int) -> int:
    """The flags that are live before `instruction`. The ABI preserves none across a call or a return."""
    if instruction.flow_control in (*CALLS, FlowControl.RETURN):
        return 0
    # Shifts and repeated comparisons leave the flags unchanged when their count is zero.
    overwrites_flags = _SETS_ALL_FLAGS.fullmatch(_MNEMONIC_NAMES[instruction.mnemonic])
    return (live_after & ~(instruction.rflags_modified if overwrites_flags else 0)) | instruction.rflags_read


ALL_FLAGS = _COUNTER_FLAGS | RflagsBits.CF


@functools.cache
def _classify_arithmetic(name: str, register_bytes: int) -> tuple[FlopKind | None, int, int]:
    """The rules of Intel's FP_ARITH_INST_RETIRED: an FMA counts 2 a lane, and a division, root or minimum 1."""
    if _X87_ARITHMETIC.fullmatch(name):
        return FlopKind(64, 64, fma=False), 1, 0
    if not (match := _VECTOR_ARITHMETIC.fullmatch(name)):
        return None, 0, 0
    precision_bits = {"D": 64, "S": 32, "H": 16}[match["precision"]]
    vector_bits = 8 * register_bytes if match["shape"] == "P" else precision_bits
    lanes = vector_bits // precision_bits
    flops = lanes * (2 if match["fma"] or match["dot"] else 1)
    return FlopKind(precision_bits, vector_bits, bool(match["fma"])), flops, lanes


def _count_gather_lanes(instruction: Instruction, element_bytes: int) -> int:
    data = instruction.op0_register if instruction.op0_kind == iced.OpKind.REGISTER else instruction.op1_register
    indices = RegisterExt.size(instruction.memory_index) // (8 if instruction.is_vsib64 else 4)
    return min(indices, RegisterExt.size(data) // element_bytes)
