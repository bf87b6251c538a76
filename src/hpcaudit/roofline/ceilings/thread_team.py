"""Compiles the kernels, and times them on pinned threads with thread-private arrays."""

import contextlib
import ctypes
import mmap
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Protocol

import llvmlite.binding as llvm
import numpy as np
from numpy.typing import NDArray

from hpcaudit.errors import HpcauditError
from hpcaudit.model.machine import VectorUnit
from hpcaudit.roofline.ceilings.kernels import generate_module_ir

Doubles = NDArray[np.float64]

B_VALUE, C_VALUE = 5.0, 7.0
_HUGE_PAGE_BYTES = 2 << 20
# Arrays with equal page offsets suffer from 4K aliasing between loads and unrelated stores.
_STAGGER_BYTES = 1024
_TIMED = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 7, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)


@dataclass(frozen=True)
class Arrays:
    a: Doubles
    b: Doubles
    c: Doubles
    scratch: Doubles


class Workload(Protocol):
    """What each thread does in a trial."""

    @property
    def kernel_name(self) -> str: ...
    @property
    def array_bytes(self) -> int: ...
    def prepare(self, arrays: Arrays) -> None: ...
    def verify_result(self, arrays: Arrays, repeats: int) -> bool: ...


class ThreadTeam(contextlib.ExitStack):
    """A thread pinned to each CPU."""

    def __init__(self, cpus: Sequence[int], unit: VectorUnit) -> None:
        super().__init__()
        self._engine = _compile_kernels(unit)
        self._timed = _TIMED(self._engine.get_function_address("timed"))
        self._threads = {cpu: self.enter_context(ThreadPoolExecutor(1)) for cpu in cpus}
        self._run_on_cpus(cpus, lambda cpu: os.sched_setaffinity(0, {cpu}))

    def allocate(self, array_bytes: Mapping[int, int]) -> dict[int, Arrays]:
        """Each CPU touches its arrays first, which places them on its NUMA node."""
        arrays = self._run_on_cpus(list(array_bytes), lambda cpu: _allocate_arrays(array_bytes[cpu]))
        return dict(zip(array_bytes, arrays, strict=True))

    def measure_time_s(self, workload: Workload, memory: Mapping[int, Arrays], repeats: int) -> float:
        """The time from the first thread's start to the last thread's end. Raises if a result is wrong."""
        kernel = self._engine.get_function_address(workload.kernel_name)
        pending_count = ctypes.c_int64(len(memory))
        for arrays in memory.values():
            workload.prepare(arrays)

        def run_kernel(cpu: int) -> tuple[float, float]:
            start, end, arrays = (ctypes.c_int64 * 2)(), (ctypes.c_int64 * 2)(), memory[cpu]
            a, b, c, scratch = (array.ctypes.data for array in (arrays.a, arrays.b, arrays.c, arrays.scratch))
            self._timed(
                kernel, ctypes.byref(pending_count), start, end, a, b, c, workload.array_bytes, repeats, scratch
            )
            return start[0] + start[1] * 1e-9, end[0] + end[1] * 1e-9

        try:
            starts, ends = zip(*self._run_on_cpus(list(memory), run_kernel), strict=True)
        except KeyboardInterrupt:
            # Threads at the barrier would wait for ever for those that were not started.
            pending_count.value = 0
            raise
        if not all(workload.verify_result(arrays, repeats) for arrays in memory.values()):
            raise HpcauditError(f"the kernel {workload.kernel_name} gave a wrong result. Check this node's health.")
        return float(max(ends) - min(starts))

    def _run_on_cpus[T](self, cpus: Sequence[int], task: Callable[[int], T]) -> list[T]:
        futures = [self._threads[cpu].submit(task, cpu) for cpu in cpus]
        wait(futures)
        return [future.result() for future in futures]


def _compile_kernels(unit: VectorUnit) -> llvm.ExecutionEngine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    target = llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), opt=2, jit=True
    )
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(generate_module_ir(unit)), target)
    engine.finalize_object()
    return engine


def _allocate_arrays(array_bytes: int) -> Arrays:
    stride_bytes = -(-array_bytes // mmap.PAGESIZE) * mmap.PAGESIZE + _STAGGER_BYTES
    mapping = mmap.mmap(-1, 3 * stride_bytes + 2 * _HUGE_PAGE_BYTES, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    # A kernel without huge pages rejects MADV_HUGEPAGE.
    with contextlib.suppress(OSError):
        mapping.madvise(mmap.MADV_HUGEPAGE)
    elements = np.frombuffer(mapping, np.float64)
    aligned = elements[-elements.ctypes.data % _HUGE_PAGE_BYTES // 8 :]
    a, b, c = aligned[: 3 * stride_bytes // 8].reshape(3, -1)
    a[:], b[:], c[:] = 0.0, B_VALUE, C_VALUE
    return Arrays(a, b, c, scratch=aligned[3 * stride_bytes // 8 :][:512])
