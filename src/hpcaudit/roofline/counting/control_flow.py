"""Builds a function's control flow graph: basic blocks, jump tables, loops and the liveness of the flags."""

import itertools
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import iced_x86 as iced
from iced_x86 import FlowControl, Instruction, Mnemonic, OpKind, Register

from hpcaudit.roofline.counting.binary import ElfBinary
from hpcaudit.roofline.counting.instructions import (
    ALL_FLAGS,
    CALLS,
    InstructionEffect,
    compute_effect,
    compute_live_flags,
)

MAX_FUNCTION_BYTES = 1 << 20
_MAX_TABLE_ENTRIES = 4096
_ADDRESSES = (OpKind.IMMEDIATE32, OpKind.IMMEDIATE32TO64, OpKind.IMMEDIATE64)
_DIRECT_JUMPS = (FlowControl.UNCONDITIONAL_BRANCH, FlowControl.CONDITIONAL_BRANCH)
_FALLS_THROUGH = (FlowControl.NEXT, FlowControl.CONDITIONAL_BRANCH, FlowControl.INTERRUPT, *CALLS)


class UnsafeToCopyError(Exception):
    """The message completes the sentence "Not instrumented, because ..."."""


@dataclass(eq=False)
class BasicBlock:
    instructions: list[Instruction]
    effects: list[InstructionEffect]
    successors: list[BasicBlock] = field(default_factory=list)
    leaves_function: bool = False
    """Control may leave the function other than by a call or a return."""
    live_flags: list[int] = field(default_factory=list)
    """Before each instruction."""

    @property
    def start(self) -> int:
        return self.instructions[0].ip

    @property
    def last(self) -> Instruction:
        return self.instructions[-1]

    @property
    def flops(self) -> int:
        return sum(effect.flops for effect in self.effects)


@dataclass(frozen=True)
class ControlFlowGraph:
    span: range
    code: bytes
    blocks: dict[int, BasicBlock]
    """The reachable blocks, by address. The others may be data or exception handlers, and are not patched."""
    entries: list[BasicBlock]
    table_targets: list[int]
    all_targets_known: bool


def analyse_flow(binary: ElfBinary, span: range) -> ControlFlowGraph:
    if len(span) > MAX_FUNCTION_BYTES:
        raise UnsafeToCopyError(f"it is larger than {MAX_FUNCTION_BYTES >> 20} MiB")
    code = binary.read(span.start, len(span))
    instructions = list(iced.Decoder(64, code, ip=span.start))
    boundaries = {instruction.ip for instruction in instructions}
    for instruction in instructions:
        _check_relocatable(instruction, span, boundaries)

    labels = {instruction.ip_rel_memory_address for instruction in instructions if instruction.is_ip_rel_memory_operand}
    labels |= {
        instruction.immediate(1)
        for instruction in instructions
        if instruction.mnemonic == Mnemonic.MOV and instruction.op1_kind in _ADDRESSES
    }
    tables = []
    if any(map(is_computed_jump, instructions)):
        tables = list(_iterate_jump_tables(binary, instructions, boundaries))
        labels |= binary.find_stored_addresses(span)
    table_targets = sorted(labels.union(*tables) & boundaries - {span.start})
    called = {
        instruction.near_branch_target for instruction in instructions if instruction.flow_control == FlowControl.CALL
    }
    entries = sorted(({span.start} | binary.find_entry_points(span) | called | labels) & boundaries)

    blocks = _split_into_blocks(instructions, {*entries, *table_targets})
    for block in blocks.values():
        targets = [block.last.next_ip] if block.last.flow_control in _FALLS_THROUGH else []
        if block.last.flow_control in _DIRECT_JUMPS:
            targets.append(block.last.near_branch_target)
        elif is_computed_jump(block.last):
            targets = table_targets
        block.successors = [blocks[target] for target in targets if target in blocks]
        indirect = block.last.flow_control == FlowControl.INDIRECT_BRANCH
        block.leaves_function = indirect or len(block.successors) < len(targets)
    entry_blocks = [blocks[entry] for entry in entries]
    reached = {
        block.start: block for block in sorted(_find_reachable_blocks(entry_blocks), key=lambda block: block.start)
    }
    _compute_flag_liveness(list(reached.values()))
    all_targets_known = len(tables) >= sum(map(_computes_jump_target, blocks.values()))
    return ControlFlowGraph(span, code, reached, entry_blocks, table_targets, all_targets_known)


def is_computed_jump(instruction: Instruction) -> bool:
    """Whether the target may be inside the function, unlike that of a tail call through the GOT."""
    return instruction.flow_control == FlowControl.INDIRECT_BRANCH and not instruction.is_ip_rel_memory_operand


def find_innermost_loops(graph: ControlFlowGraph) -> dict[int, int]:
    """Maps the address of each block in a loop to the address of its innermost loop's header."""
    predecessors: dict[BasicBlock, list[BasicBlock]] = {block: [] for block in graph.blocks.values()}
    for block in graph.blocks.values():
        for successor in block.successors:
            predecessors[successor].append(block)
    bodies: dict[BasicBlock, set[BasicBlock]] = {}
    order: dict[BasicBlock, int] = {}
    for entry in graph.entries:
        path = {} if entry in order else {entry: iter(entry.successors)}
        order.setdefault(entry, len(order))
        while path:
            block = next(reversed(path))
            if (child := next(path[block], None)) is not None:
                if child not in order:
                    order[child], path[child] = len(order), iter(child.successors)
                continue
            # The depth-first search has numbered all descendants of `block`. Those that reach it form its loop.
            del path[block]
            pending = [block]
            while pending:
                for source in predecessors[pending.pop()]:
                    if order.get(source, -1) >= order[block] and source not in bodies.setdefault(block, set()):
                        bodies[block].add(source)
                        pending.append(source)
    largest_first = sorted(bodies, key=lambda head: -len(bodies[head]))
    return {block.start: head.start for head in largest_first for block in bodies[head]}


def _check_relocatable(instruction: Instruction, span: range, boundaries: set[int]) -> None:
    if instruction.is_invalid:
        raise UnsafeToCopyError("it contains data or unknown instructions")
    if instruction.segment_prefix == Register.GS or instruction.mnemonic in (Mnemonic.RDGSBASE, Mnemonic.WRGSBASE):
        raise UnsafeToCopyError("it uses the register %gs")
    if instruction.flow_control == FlowControl.XBEGIN_XABORT_XEND:
        raise UnsafeToCopyError("it uses hardware transactions")
    if instruction.near_branch_target in span and instruction.near_branch_target not in boundaries:
        raise UnsafeToCopyError("it jumps into the middle of an instruction")
    address = instruction.ip_rel_memory_address if instruction.is_ip_rel_memory_operand else -1
    if address in span and (instruction.mnemonic != Mnemonic.LEA or address not in boundaries):
        raise UnsafeToCopyError("it reads its own code")


def _iterate_jump_tables(
    binary: ElfBinary, instructions: list[Instruction], boundaries: set[int]
) -> Iterator[set[int]]:
    """Decodes each address that the function loads as a jump table of 32-bit offsets, while they point to code.

    A false target only splits a basic block. The copy detects a missed target at run time.
    """
    for base in {
        instruction.memory_displacement for instruction in instructions if instruction.mnemonic == Mnemonic.LEA
    }:
        data = binary.read(base, 4 * _MAX_TABLE_ENTRIES)
        addresses = (base + offset for (offset,) in struct.iter_unpack("<i", data[: len(data) // 4 * 4]))
        if len(targets := set(itertools.takewhile(binary.is_code, addresses)) & boundaries) > 1:
            yield targets


def _computes_jump_target(block: BasicBlock) -> bool:
    """Whether `block` adds a table offset to a base, as a `switch` does. Other indirect jumps load their target."""
    return is_computed_jump(block.last) and any(
        instruction.mnemonic in (Mnemonic.ADD, Mnemonic.SUB, Mnemonic.LEA)
        and instruction.op0_register == block.last.op0_register != Register.NONE
        for instruction in block.instructions
    )


def _split_into_blocks(instructions: list[Instruction], leaders: set[int]) -> dict[int, BasicBlock]:
    for instruction in instructions:
        if instruction.flow_control in _DIRECT_JUMPS:
            leaders.add(instruction.near_branch_target)
        # NOP padding precedes a jump target, possibly a landing pad that only the unwinder knows.
        if instruction.flow_control != FlowControl.NEXT or instruction.mnemonic == Mnemonic.NOP:
            leaders.add(instruction.next_ip)
    blocks: dict[int, BasicBlock] = {}
    for instruction in instructions:
        if instruction.ip in leaders:
            block = blocks[instruction.ip] = BasicBlock([], [])
        block.instructions.append(instruction)
        block.effects.append(compute_effect(instruction))
    return blocks


def _find_reachable_blocks(starts: Iterable[BasicBlock]) -> set[BasicBlock]:
    reached: set[BasicBlock] = set()
    pending = list(starts)
    while pending:
        if (block := pending.pop()) not in reached:
            reached.add(block)
            pending += block.successors
    return reached


def _compute_flag_liveness(blocks: list[BasicBlock]) -> None:
    for block in blocks:
        block.live_flags = [0] * len(block.instructions)
    changed = True
    while changed:
        changed = False
        for block in reversed(blocks):
            before = block.live_flags[0]
            live = ALL_FLAGS if block.leaves_function else 0
            for successor in block.successors:
                live |= successor.live_flags[0]
            for index in reversed(range(len(block.instructions))):
                live = block.live_flags[index] = compute_live_flags(block.instructions[index], live)
            changed |= live != before
