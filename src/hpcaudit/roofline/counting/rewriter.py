"""Emits two copies of a function: one with basic block counters, and one that also feeds the cache model."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from iced_x86 import Code, FlowControl, Instruction, Mnemonic, OpKind, Register

from hpcaudit.model.roofline import FlopKind
from hpcaudit.roofline.counting import x86
from hpcaudit.roofline.counting.control_flow import BasicBlock, ControlFlowGraph, find_innermost_loops, is_computed_jump
from hpcaudit.roofline.counting.instructions import CALLS, InstructionEffect, is_masked, is_repeated
from hpcaudit.roofline.counting.patches import choose_patches

_ADDRESS_REGISTERS = {Register.NONE, *range(Register.RAX, Register.R15 + 1)}


@dataclass
class BlockCounter:
    """A counter, and the work that one increment represents."""

    index: int
    block: int
    flops: dict[FlopKind, float] = field(default_factory=dict)
    l1_bytes: float = 0
    non_temporal_bytes: float = 0
    modelled_bytes: float = 0
    """The part of `l1_bytes` that goes through the cache model."""
    transfers: int | None = None
    """The index of the counter of sampled cache lines that the model transferred for this block."""
    missable_flops: float = 0

    def add(self, effect: InstructionEffect, fraction: float = 1) -> None:
        if effect.flop_kind:
            self.flops[effect.flop_kind] = self.flops.get(effect.flop_kind, 0) + effect.flops * fraction
        self.l1_bytes += effect.moved_bytes * fraction
        self.non_temporal_bytes += effect.moved_bytes * fraction * effect.non_temporal


@dataclass(frozen=True)
class InstrumentedCopy:
    span: range
    original: bytes
    code: bytes
    fixups: list[int]
    patches: list[tuple[int, int]]
    """Offsets into the original and into the copy."""
    counters: list[BlockCounter]
    has_uncounted_entry_flops: bool
    blocks: list[range]
    loop_of_block: dict[int, int]


def copy_function(graph: ControlFlowGraph, counter_indices: Iterator[int]) -> InstrumentedCopy:
    return _Rewriter(graph, counter_indices).write_copy()


class _Rewriter:
    def __init__(self, graph: ControlFlowGraph, counter_indices: Iterator[int]) -> None:
        self._graph, self._counter_indices = graph, counter_indices
        self._assembler = x86.Assembler(graph.span.start)
        self._patches = choose_patches(graph)
        self._loops = find_innermost_loops(graph)
        self._heads = {*self._loops.values(), *(entry.start for entry in graph.entries)}
        self._counters: dict[tuple[str, int], BlockCounter] = {}
        self._has_frame_pointer = any(
            (instruction.mnemonic, instruction.op0_register, instruction.op1_register)
            == (Mnemonic.MOV, Register.RBP, Register.RSP)
            for instruction in graph.entries[0].instructions
        )
        self._modelling = False
        for block in graph.blocks.values():
            self._plan_counters(block)

    def write_copy(self) -> InstrumentedCopy:
        graph, assembler = self._graph, self._assembler
        for modelling in (False, True):
            self._modelling = modelling
            for block in graph.blocks.values():
                self._write_block(block)
            for block, index in self._patches.sites.items():
                self._write_entry_stub(block, index)
        patches = [
            (block.instructions[index].ip - graph.span.start, assembler.labels["entry stub", False, block])
            for block, index in self._patches.sites.items()
        ]
        return InstrumentedCopy(
            span=graph.span,
            original=graph.code,
            code=assembler.finish(),
            fixups=assembler.fixups,
            patches=patches,
            counters=list(self._counters.values()),
            has_uncounted_entry_flops=self._patches.has_uncounted_entry_flops,
            blocks=[range(block.start, block.last.next_ip) for block in graph.blocks.values()],
            loop_of_block=self._loops,
        )

    def _get_counter(self, purpose: str, address: int, block: BasicBlock) -> BlockCounter:
        if (purpose, address) not in self._counters:
            self._counters[purpose, address] = BlockCounter(next(self._counter_indices), block.start)
        return self._counters[purpose, address]

    def _plan_counters(self, block: BasicBlock) -> None:
        def get_block_counter() -> BlockCounter:
            return self._get_counter("block", block.start, block)

        for instruction, effect in zip(block.instructions, block.effects, strict=True):
            if effect.uncounted_flops:
                get_block_counter().missable_flops = math.inf
            if not effect.flops and not effect.moved_bytes:
                continue
            if is_masked(instruction) and effect.lanes:
                self._get_counter("lanes", instruction.ip, block).add(effect, 1 / effect.lanes)
            elif is_repeated(instruction):
                self._get_counter("repeats", instruction.ip, block).add(effect)
            else:
                get_block_counter().add(effect)
            if self._is_modelled(instruction, effect):
                get_block_counter().modelled_bytes += effect.moved_bytes
                get_block_counter().transfers = get_block_counter().transfers or next(self._counter_indices)
        for successor in self._patches.after_call.get(block, []):
            for effect in successor.effects:
                get_block_counter().add(effect)
        if self._patches.missable_flops.get(block):
            get_block_counter().missable_flops += self._patches.missable_flops[block]
        if is_computed_jump(block.last):
            self._get_counter("escapes", block.start, block).missable_flops = math.inf

    def _is_modelled(self, instruction: Instruction, effect: InstructionEffect) -> bool:
        """Constants and local scalars stay in the cache, and non-temporal stores bypass it."""
        base, index = instruction.memory_base, instruction.memory_index
        on_stack = base == Register.RSP or (base == Register.RBP and self._has_frame_pointer)
        return (
            effect.moved_bytes > 0
            and not effect.non_temporal
            and instruction.flow_control == FlowControl.NEXT
            and any(instruction.op_kind(operand) == OpKind.MEMORY for operand in range(instruction.op_count))
            and instruction.segment_prefix != Register.FS
            and base in _ADDRESS_REGISTERS
            and (index in _ADDRESS_REGISTERS or instruction.is_vsib)
            and (index != Register.NONE or not (on_stack or base == Register.NONE))
        )

    def _write_increment(self, purpose: str, address: int, keep_flags: bool) -> None:
        if counter := self._counters.get((purpose, address)):
            x86.emit_increment(self._assembler, x86.get_counter_offset(counter.index, self._modelling), keep_flags)

    def _write_block(self, block: BasicBlock) -> None:
        assembler = self._assembler
        assembler.define_label(("block", self._modelling, block.start))
        if block.start in self._heads and not block.live_flags[0]:
            x86.emit_copy_switch(assembler, self._modelling, ("counter", not self._modelling, block))
        assembler.define_label(("counter", self._modelling, block))
        self._write_increment("block", block.start, keep_flags=bool(block.live_flags[0]))
        for index, instruction in enumerate(block.instructions):
            if self._patches.sites.get(block) == index:
                assembler.define_label(("site", self._modelling, block))
            self._write_probes(block, index)
            self._write_instruction(instruction, block)
        falls_through = block.last.flow_control in (
            FlowControl.NEXT,
            FlowControl.CONDITIONAL_BRANCH,
            FlowControl.INTERRUPT,
        )
        if falls_through and block.last.next_ip not in self._graph.blocks:
            assembler.emit_original_reference(x86.JUMP, block.last.next_ip)

    def _write_entry_stub(self, block: BasicBlock, index: int) -> None:
        """The block's first instructions have executed in the original, so its counter is incremented here."""
        assembler, keep_flags = self._assembler, bool(block.live_flags[index])
        assembler.define_label(("entry stub", self._modelling, block))
        if not keep_flags and not self._modelling:
            x86.emit_copy_switch(assembler, False, ("entry stub", True, block))
        self._write_increment("block", block.start, keep_flags)
        assembler.emit_jump(x86.JUMP, ("site", self._modelling, block))

    def _write_probes(self, block: BasicBlock, index: int) -> None:
        assembler, instruction, effect = self._assembler, block.instructions[index], block.effects[index]
        if counter := self._counters.get(("lanes", instruction.ip)):
            offset = x86.get_counter_offset(counter.index, self._modelling)
            x86.emit_lane_count(assembler, offset, instruction.op_mask, effect.lanes, bool(block.live_flags[index]))
        if counter := self._counters.get(("repeats", instruction.ip)):
            x86.emit_repeat_count(assembler, x86.get_counter_offset(counter.index, self._modelling))
        if self._modelling and self._is_modelled(instruction, effect):
            transfers = self._counters["block", block.start].transfers
            assert transfers is not None
            if instruction.is_vsib:
                x86.feed_cache_model_lanes(assembler, instruction, effect.lanes, 2 * transfers + effect.stores)
            else:
                x86.feed_cache_model(assembler, instruction, 2 * transfers + effect.stores)

    def _get_bytes(self, instruction: Instruction) -> bytes:
        offset = instruction.ip - self._graph.span.start
        return self._graph.code[offset : offset + instruction.len]

    def _write_instruction(self, instruction: Instruction, block: BasicBlock) -> None:
        assembler, raw = self._assembler, self._get_bytes(instruction)
        if instruction.flow_control in CALLS:
            assembler.emit_original_reference(x86.JUMP, instruction.ip)
        elif instruction.flow_control == FlowControl.UNCONDITIONAL_BRANCH:
            self._write_jump(x86.JUMP, instruction.near_branch_target)
        elif instruction.is_jcc_short_or_near:
            condition = raw[-2 if instruction.is_jcc_short else -5] & 0xF
            self._write_jump(bytes([0x0F, 0x80 | condition]), instruction.near_branch_target)
        elif instruction.flow_control == FlowControl.CONDITIONAL_BRANCH:
            # `loop` and `jrcxz` have no rel32 form, so they branch to a jump that has one.
            assembler.emit(f"{raw[:-1].hex()}02 eb05")
            self._write_jump(x86.JUMP, instruction.near_branch_target)
        elif is_computed_jump(instruction):
            self._write_computed_jump(instruction, block)
        else:
            assembler.relocate(instruction, raw)

    def _write_jump(self, opcode: bytes, address: int) -> None:
        if address in self._graph.blocks:
            self._assembler.emit_jump(opcode, ("block", self._modelling, address))
        else:
            self._assembler.emit_original_reference(opcode, address)

    def _write_computed_jump(self, jump: Instruction, block: BasicBlock) -> None:
        """Searches the known targets for the jump's target. An unknown target is executed in the original."""
        assembler, unknown, outside = self._assembler, object(), object()
        stack_shift = assembler.save_registers(flags=True)
        # Saving the flags went through %rax, which the target may depend on.
        assembler.emit("488b442408")  # mov rax, [rsp + 8]
        if jump.op0_kind == OpKind.REGISTER:
            assembler.encode(Instruction.create_reg_reg(Code.MOV_R64_RM64, Register.RCX, jump.op0_register))
        else:
            load = Instruction.create_reg_mem(
                Code.MOV_R64_RM64, Register.RCX, x86.build_memory_operand(jump, stack_shift)
            )
            load.segment_prefix = jump.segment_prefix
            assembler.encode(load)
        # A jump to the first byte is a tail call like any other.
        assembler.emit_original_reference(
            bytes.fromhex("488d05"), self._graph.span.start + 1
        )  # lea rax, [function + 1]
        assembler.emit("4829c1 4881f9", len(self._graph.span) - 1)  # sub rcx, rax; cmp rcx, size
        assembler.emit_jump(x86.IF_NOT_BELOW, outside)
        self._write_binary_search(self._graph.table_targets, unknown)
        assembler.define_label(unknown)
        self._write_increment("escapes", block.start, keep_flags=False)
        assembler.define_label(outside)
        assembler.restore_registers(flags=True)
        assembler.relocate(jump, self._get_bytes(jump))

    def _write_binary_search(self, targets: list[int], unknown: object) -> None:
        assembler, middle, below, above = self._assembler, len(targets) // 2, object(), object()
        if not targets:
            assembler.emit_jump(x86.JUMP, unknown)
            return
        assembler.emit("81f9", targets[middle] - self._graph.span.start - 1)  # cmp ecx, offset
        assembler.emit_jump(x86.IF_BELOW, below)
        assembler.emit_jump(x86.IF_NOT_EQUAL, above)
        assembler.restore_registers(flags=True)
        self._write_jump(x86.JUMP, targets[middle])
        assembler.define_label(below)
        self._write_binary_search(targets[:middle], unknown)
        assembler.define_label(above)
        self._write_binary_search(targets[middle + 1 :], unknown)
