"""Prepares the counting run for a set of functions, and reads its counts."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from elftools.common.exceptions import ELFError

from hpcaudit.execution.inheritance import get_inherited_environment
from hpcaudit.execution.remote import build_forwarding_variables
from hpcaudit.execution.settings import EnvironmentChanges, get_preload_path
from hpcaudit.model.roofline import Work
from hpcaudit.native import get_native_path
from hpcaudit.roofline.counting.binary import ElfBinary
from hpcaudit.roofline.counting.control_flow import UnsafeToCopyError, analyse_flow
from hpcaudit.roofline.counting.plan import InstallOutcome, ProcessCounts, read_counts, write_plan
from hpcaudit.roofline.counting.results import CacheModel, FunctionCounts, FunctionRange, LoopCounts
from hpcaudit.roofline.counting.rewriter import InstrumentedCopy, copy_function
from hpcaudit.roofline.counting.totals import compute_work


class CountingRun:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._binaries: dict[str, ElfBinary | None] = {}
        self._copies: dict[FunctionRange, InstrumentedCopy] = {}
        self._rejection_reasons: dict[FunctionRange, str] = {}

    def find_function_range(self, module: str, address: int) -> FunctionRange | None:
        if module not in self._binaries:
            try:
                self._binaries[module] = ElfBinary(Path(module))
            except OSError, ValueError, ELFError:
                self._binaries[module] = None
        binary = self._binaries[module]
        span = binary.find_function(address) if binary and binary.is_x86_64 else None
        return FunctionRange(module, span) if span else None

    def prepare(self, functions: Iterable[FunctionRange], model: CacheModel, command: Sequence[str]) -> dict[str, str]:
        """Copies the functions, and returns the environment that makes `command` count them, on every host."""
        counter_indices = itertools.count()
        for code in functions:
            binary = self._binaries[code.module]
            assert binary
            try:
                self._copies[code] = copy_function(analyse_flow(binary, code.span), counter_indices)
            except UnsafeToCopyError as reason:
                self._rejection_reasons[code] = f"not instrumented, because {reason}"
        self.directory.mkdir()
        write_plan(self.directory, list(self._copies.values()), model)
        library = get_preload_path(get_native_path("libhpcaudit_counting.so"))
        prepended = {"LD_PRELOAD": library, "ASAN_OPTIONS": "verify_asan_link_order=0"}
        changes = EnvironmentChanges({"HPCAUDIT_COUNTING": str(self.directory)}, {}, prepended)
        environment = changes.apply_to(get_inherited_environment())
        return environment | build_forwarding_variables(
            command, self.directory, [*changes.assigned, *prepended], environment
        )

    def read_counts(self) -> ProcessCounts:
        return read_counts(self.directory, list(self._copies.values()))

    def get_function_counts(self, code: FunctionRange, counts: ProcessCounts, process_count: int = 1) -> FunctionCounts:
        """`process_count` is the number of processes that executed the function in the profiled run."""
        if code in self._rejection_reasons:
            return FunctionCounts(Work(), [], self._rejection_reasons[code])
        copy = self._copies[code]
        outcomes = counts.outcomes[:, list(self._copies).index(code)]
        reporting_count = int(counts.used[:, [counter.index for counter in copy.counters]].any(axis=1).sum())
        if (outcomes == InstallOutcome.REFUSED).any():
            return FunctionCounts(Work(), [], "not instrumented, because the system did not permit patching its code")
        if not (outcomes == InstallOutcome.INSTALLED).any() or (copy.counters and not reporting_count):
            return FunctionCounts(Work(), [], "no process of the counting run reported it")
        note = None
        if copy.counters and reporting_count < process_count:
            note = f"only {reporting_count} of its {process_count} processes reported counts"
        elif copy.has_uncounted_entry_flops:
            note = "its first instructions could not be counted"
        by_loop = defaultdict(list)
        for block in copy.blocks:
            if block.start in copy.loop_of_block:
                by_loop[copy.loop_of_block[block.start]].append(block)
        counters_by_loop = defaultdict(list)
        for counter in copy.counters:
            counters_by_loop[copy.loop_of_block.get(counter.block)].append(counter)
        loops = [
            LoopCounts(blocks, compute_work(counters_by_loop[head], counts, bool(note)))
            for head, blocks in by_loop.items()
        ]
        work = compute_work(copy.counters, counts, bool(note))
        if work.flops_source == "lower bound":
            note = note or "some of its arithmetic could not be counted"
        return FunctionCounts(work, loops, note)
