"""For each kind of kernel: its inputs, the work that one repeat does, and the result that it must give."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hpcaudit.roofline.ceilings.kernels import (
    CLOCK_CYCLES_PER_REPEAT,
    SCALE,
    VECTORS_PER_STEP,
    ComputeKernel,
    MemoryKernel,
)
from hpcaudit.roofline.ceilings.thread_team import B_VALUE, C_VALUE, Arrays, Doubles

# Integers are exact in single precision up to 2**24.
MAX_REPEATS = 1 << 23


@dataclass(frozen=True)
class ComputeWorkload:
    kernel: ComputeKernel
    array_bytes: int = 0

    @property
    def kernel_name(self) -> str:
        return self.kernel.name

    @property
    def units_per_repeat(self) -> int:
        return self.kernel.flops_per_repeat

    def prepare(self, arrays: Arrays) -> None:
        self._view_rows(arrays.a, 2)[:] = -1
        self._view_rows(arrays.scratch, self.kernel.chains)[:] = 1

    def verify_result(self, arrays: Arrays, repeats: int) -> bool:
        chains = self._view_rows(arrays.scratch, self.kernel.chains)
        if self.kernel.fma:
            return bool((chains == 1 + repeats).all())
        return bool((chains[::2] == 1 - repeats).all() and (chains[1::2] == (-1) ** repeats).all())

    def _view_rows(self, memory: Doubles, count: int) -> NDArray[np.floating]:
        return memory.view(f"f{self.kernel.precision_bits // 8}")[: count * self.kernel.lanes].reshape(count, -1)


@dataclass(frozen=True)
class MemoryWorkload:
    kernel: MemoryKernel
    array_bytes: int
    vector_bytes: int

    @property
    def kernel_name(self) -> str:
        return self.kernel.name

    @property
    def units_per_repeat(self) -> int:
        return self.kernel.arrays_moved * self.array_bytes

    def prepare(self, arrays: Arrays) -> None:
        arrays.scratch[0] = 0
        self._select_checked_elements(arrays)[:] = 0

    def verify_result(self, arrays: Arrays, repeats: int) -> bool:
        if self.kernel.operation == "load":
            steps = self.array_bytes // (VECTORS_PER_STEP * self.vector_bytes)
            return bool(arrays.scratch[0] == repeats * steps * C_VALUE)
        expected = {
            "update": repeats * SCALE,
            "copy": B_VALUE,
            "scale": SCALE * B_VALUE,
            "add": B_VALUE + C_VALUE,
            "triad": B_VALUE + SCALE * C_VALUE,
        }[self.kernel.operation]
        return bool((self._select_checked_elements(arrays) == expected).all())

    def _select_checked_elements(self, arrays: Arrays) -> Doubles:
        """A few hundred elements from the last one down. The odd stride reaches every lane."""
        length = self.array_bytes // 8
        return arrays.a[length - 1 :: -(length // 256 | 1)]


class ClockWorkload:
    """A chain of dependent additions, each of which takes one cycle."""

    kernel_name = "clock_chain"
    array_bytes = 1  # The kernel's addend.
    units_per_repeat = CLOCK_CYCLES_PER_REPEAT

    def prepare(self, arrays: Arrays) -> None:
        arrays.scratch[0] = 0

    def verify_result(self, arrays: Arrays, repeats: int) -> bool:
        return bool(arrays.scratch.view(np.int64)[0] == repeats * CLOCK_CYCLES_PER_REPEAT)
