"""Chooses the patch sites, where the original code jumps into its instrumented copy.

Calls execute in the original, so that unwinders and debuggers see valid return addresses. Control is therefore in the
original at the function's entry points and after each call, and a patch must redirect it to the copy from there.
"""

import math
from dataclasses import dataclass

from hpcaudit.roofline.counting.control_flow import BasicBlock, ControlFlowGraph, UnsafeToCopyError
from hpcaudit.roofline.counting.instructions import CALLS

JUMP_BYTES = 5


@dataclass(frozen=True)
class Patches:
    sites: dict[BasicBlock, int]
    """The index of the instruction that a jump overwrites."""
    after_call: dict[BasicBlock, list[BasicBlock]]
    """For each block that ends in a call: the blocks too short to patch that always execute after it returns."""
    missable_flops: dict[BasicBlock, float]
    """An upper bound on the FLOPs that execute uncounted after the blocks of `after_call`."""
    has_uncounted_entry_flops: bool


def choose_patches(graph: ControlFlowGraph) -> Patches:
    # A patch that replaces one whole instruction is safe on every control flow path.
    sites = {}
    for block in graph.blocks.values():
        long_indices = [index for index, length in enumerate(_list_relocatable_lengths(block)) if length >= JUMP_BYTES]
        if long_indices:
            sites[block] = long_indices[0]

    callers = [block for block in graph.blocks.values() if block.last.flow_control in CALLS]
    pending = [*graph.entries, *(successor for caller in callers for successor in caller.successors)]
    unpatched: set[BasicBlock] = set()
    while pending:
        block = pending.pop()
        if block in sites or block in unpatched:
            continue
        # A patch that spans several instructions is safe only if none of them but the first is a jump target.
        if graph.all_targets_known and sum(_list_relocatable_lengths(block)) >= JUMP_BYTES:
            sites[block] = 0
        else:
            unpatched.add(block)
            pending += block.successors
    if not sites:
        raise UnsafeToCopyError("it has no basic block long enough to patch")

    after_call = {caller: _find_unconditional_path(caller, unpatched) for caller in callers}
    missable = {
        caller: _bound_missed_flops([caller, *path][-1].successors, unpatched) for caller, path in after_call.items()
    }
    # Secondary entry points are reached from cold code, so their uncounted FLOPs matter only inside a loop.
    entry_misses = (
        _bound_missed_flops(graph.entries[:1], unpatched) or _bound_missed_flops(graph.entries, unpatched) == math.inf
    )
    return Patches(sites, after_call, missable, bool(entry_misses))


def _find_unconditional_path(block: BasicBlock, unpatched: set[BasicBlock]) -> list[BasicBlock]:
    path: list[BasicBlock] = []
    while len(block.successors) == 1 and not block.leaves_function:
        block = block.successors[0]
        if block not in unpatched or block in path:
            break
        path.append(block)
    return path


def _list_relocatable_lengths(block: BasicBlock) -> list[int]:
    return [instruction.len for instruction in block.instructions if instruction.flow_control not in CALLS]


def _bound_missed_flops(starts: list[BasicBlock], unpatched: set[BasicBlock]) -> float:
    reached: set[BasicBlock] = set()
    pending = list(starts)
    while pending:
        if (block := pending.pop()) in unpatched and block not in reached:
            reached.add(block)
            pending += block.successors
    flops = sum(block.flops for block in reached)
    # A loop needs a jump backwards, and could repeat these FLOPs any number of times.
    may_loop = any(
        successor in reached and successor.start <= block.start for block in reached for successor in block.successors
    )
    return math.inf if flops and may_loop else flops
