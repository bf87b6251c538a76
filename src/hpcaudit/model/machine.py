"""A node: the topology available to this process, its theoretical peaks and its measured ceilings."""

from collections.abc import Iterable
from typing import Literal, Self

import msgspec

MACHINE_SCHEMA = 1
_MAX_RELATIVE_SPREAD = 0.1
# The CPU load of an idle node's daemons: a fixed part, and a part per core.
_MAX_IDLE_LOAD, _MAX_IDLE_LOAD_PER_CORE = 0.25, 0.01
DISTURBED_WARNING = (
    "The node was busy, so its ceilings may be too low and were not cached. Run `hpcaudit machine` on an idle node."
)

Unit = Literal["GFLOP/s", "GB/s"]


class Core(msgspec.Struct, frozen=True):
    cpus: tuple[int, ...]
    """Its hardware threads that we may use."""
    socket: int
    numa_node: int


class Cache(msgspec.Struct, frozen=True):
    """One level of data cache."""

    level: int
    size_bytes: int
    """Of one instance."""
    instances: tuple[tuple[int, ...], ...]
    """For each instance, the CPUs that share it among those that we may use."""

    def compute_reachable_bytes(self, cpus: tuple[int, ...]) -> int:
        return self.size_bytes * sum(not set(shared).isdisjoint(cpus) for shared in self.instances)


class VectorUnit(msgspec.Struct, frozen=True):
    name: str
    bits: int
    registers: int
    fma: bool


class Topology(msgspec.Struct, frozen=True):
    processor: str
    microarchitecture: str
    vector_unit: VectorUnit
    cores: tuple[Core, ...]
    caches: tuple[Cache, ...]
    memory_bytes: int
    cpu_quota: float | None
    """The cgroup's CPU quota in CPUs, if it sets a limit."""
    max_ghz: float | None

    @property
    def usable_cores(self) -> int:
        return len(self.cores) if self.cpu_quota is None else max(1, min(len(self.cores), int(self.cpu_quota)))

    @property
    def sockets(self) -> int:
        return len({core.socket for core in self.cores})

    @property
    def numa_nodes(self) -> list[int]:
        return sorted({core.numa_node for core in self.cores})


class Ceiling(msgspec.Struct, frozen=True):
    name: str
    value: float
    """The best trial."""
    unit: Unit
    threads: int
    low: float
    """The lower quartile of the trials."""
    trials: int

    @classmethod
    def from_trials(cls, name: str, rates: Iterable[float], unit: Unit, threads: int) -> Self:
        ordered = sorted(rates)
        return cls(name, ordered[-1], unit, threads, ordered[(len(ordered) + 1) // 4], len(ordered))

    @property
    def is_noisy(self) -> bool:
        return self.low < (1 - _MAX_RELATIVE_SPREAD) * self.value


class GpuCeilings(msgspec.Struct, frozen=True):
    device: int
    """Its number among those that this process may use."""
    name: str
    memory_bytes: int
    multiprocessors: int
    ceilings: tuple[Ceiling, ...]
    """Their `threads` are the device's, and 1 for copies to and from the host."""


class Peaks(msgspec.Struct, frozen=True):
    """Theoretical peaks for the usable cores. None stands for what was neither detected nor entered."""

    ghz: float
    ghz_source: Literal["entered", "cpufreq", "measured"]
    fma_units: float | None
    fma_units_source: Literal["entered", "typical"] | None
    fp64_gflops: float | None
    fp32_gflops: float | None
    dram_gb_per_s: float | None
    balance_flops_per_byte: float | None
    measured_balance_flops_per_byte: float


class Machine(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = MACHINE_SCHEMA
    host: str
    kind: str
    """The same for all nodes that can share their ceilings."""
    measured_at: str
    quick: bool
    topology: Topology
    peaks: Peaks
    ceilings: tuple[Ceiling, ...]
    """Most threads first."""
    other_cpu_load: float | None = None
    """The mean number of CPUs that other processes used during the measurement. None if not recorded."""
    gpus: tuple[GpuCeilings, ...] = ()
    """Never cached: jobs on one kind of node are given different GPUs."""
    warnings: tuple[str, ...] = ()

    @property
    def is_disturbed(self) -> bool:
        """Whether other processes used the node's CPUs, or many trials were far below the best one."""
        if (self.other_cpu_load or 0) > _MAX_IDLE_LOAD + _MAX_IDLE_LOAD_PER_CORE * self.topology.usable_cores:
            return True
        return sum(ceiling.low < 0.6 * ceiling.value for ceiling in self.ceilings) > len(self.ceilings) / 4

    def find_ceilings(self, name: str) -> list[Ceiling]:
        return [ceiling for ceiling in self.ceilings if ceiling.name == name]

    def interpolate_roof(self, name: str, threads: int) -> float | None:
        """Between two measured thread counts: at most the larger one's rate, and the smaller one's rate per thread."""
        ceilings = self.find_ceilings(name)
        smaller_teams = [ceiling for ceiling in ceilings if ceiling.threads <= threads]
        larger_teams = [ceiling for ceiling in ceilings if ceiling.threads >= threads]
        if not smaller_teams or not larger_teams:
            return ceilings[0].value if ceilings else None
        return min(larger_teams[-1].value, smaller_teams[0].value * threads / smaller_teams[0].threads)


def compute_ceiling_name(precision_bits: int, vector_bits: int, fma: bool, unit: VectorUnit) -> str:
    """`fp64_fma` at the unit's full width, else such as `fp32_256_nofma` or `fp64_scalar_fma`."""
    width = "scalar_" if vector_bits <= precision_bits else "" if vector_bits >= unit.bits else f"{vector_bits}_"
    return f"fp{precision_bits}_{width}{'fma' if fma and unit.fma else 'nofma'}"
