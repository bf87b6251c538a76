"""Plans a node's experiments, and interleaves their trials so that a burst of noise cannot affect all trials of one."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from hpcaudit.errors import HpcauditError
from hpcaudit.model.machine import Ceiling, Topology, Unit
from hpcaudit.roofline.ceilings.kernels import MEMORY_KERNELS, MemoryKernel, list_compute_kernels
from hpcaudit.roofline.ceilings.thread_team import Arrays, ThreadTeam
from hpcaudit.roofline.ceilings.topology import select_spread_cpus
from hpcaudit.roofline.ceilings.workloads import MAX_REPEATS, ClockWorkload, ComputeWorkload, MemoryWorkload

_ARRAY_STEP_BYTES = 1024
_MIN_CACHE_BYTES = 32 << 20  # Some Arm nodes do not report their last-level cache.
_ROOF_KERNELS = (MemoryKernel("load"), MemoryKernel("update"), MemoryKernel("triad"))
# A core that was idle runs 10% slower for some milliseconds, so trials of the peak ceilings are this much longer.
_ROOF_TRIAL_FACTOR = 10


@dataclass(frozen=True)
class _TrialSettings:
    trial_s: float
    budget_s: float
    min_rounds: int
    cache_multiple: int
    """The size of a DRAM array over that of the caches. STREAM requires 4."""


_FULL = _TrialSettings(trial_s=0.002, budget_s=4.0, min_rounds=3, cache_multiple=4)
_QUICK = _TrialSettings(trial_s=0.0005, budget_s=0.65, min_rounds=2, cache_multiple=3)


@dataclass
class _Experiment:
    name: str
    workload: ComputeWorkload | MemoryWorkload | ClockWorkload
    cpus: tuple[int, ...]
    memory_cpus: tuple[int, ...] = ()
    """The CPUs whose arrays are accessed, if they differ from `cpus`."""
    in_dram: bool = False
    trial_factor: int = 1
    repeats: int = 0
    rates: list[float] = field(default_factory=list)


def measure_ceilings(topology: Topology, quick: bool) -> tuple[list[Ceiling], float]:
    """The ceilings, and the clock of one busy core in GHz."""
    settings = _QUICK if quick else _FULL
    deadline_s = time.monotonic() + settings.budget_s
    cpus = select_spread_cpus(topology)
    clock = _Experiment("clock", ClockWorkload(), cpus[:1])
    experiments = list(_plan_experiments(topology, settings, quick))
    with ThreadTeam(cpus, topology.vector_unit) as team:
        memory = team.allocate(_compute_array_bytes(experiments, topology))
        round_count, round_s = 0, 0.0
        while round_count < settings.min_rounds or time.monotonic() + round_s < deadline_s:
            start_s = time.monotonic()
            for experiment in (clock, *experiments):
                _run_trial(team, experiment, memory, settings)
            round_count, round_s = round_count + 1, time.monotonic() - start_s
    return _summarise_experiments(experiments), max(clock.rates)


def _plan_experiments(topology: Topology, settings: _TrialSettings, quick: bool) -> Iterator[_Experiment]:
    cpus = select_spread_cpus(topology)

    def build_sweep(kernel: MemoryKernel, array_bytes: float) -> MemoryWorkload:
        steps = max(1, int(array_bytes) // _ARRAY_STEP_BYTES)
        return MemoryWorkload(kernel, steps * _ARRAY_STEP_BYTES, topology.vector_unit.bits // 8)

    def build_dram_experiment(
        name: str, kernel: MemoryKernel, team: tuple[int, ...], memory_cpus: tuple[int, ...] = ()
    ) -> _Experiment:
        cache_bytes = max(_MIN_CACHE_BYTES, sum(cache.compute_reachable_bytes(team) for cache in topology.caches))
        return _Experiment(
            name,
            build_sweep(kernel, settings.cache_multiple * cache_bytes / len(team)),
            team,
            memory_cpus,
            in_dram=True,
        )

    for team in dict.fromkeys([cpus, cpus[:1]]):
        for compute in list_compute_kernels(topology.vector_unit):
            is_roof = team == cpus and compute.fma and compute.vector_bits == topology.vector_unit.bits
            yield _Experiment(
                compute.name, ComputeWorkload(compute), team, trial_factor=_ROOF_TRIAL_FACTOR if is_roof else 1
            )
        inner_bytes = 0.0
        for cache in topology.caches:
            bytes_per_thread = cache.compute_reachable_bytes(team) / len(team)
            # The working set exceeds the previous level and fits in this one. A victim cache extends the former.
            working_bytes = min(4 * inner_bytes, inner_bytes + bytes_per_thread / 2) or bytes_per_thread * 2 / 3
            for kernel in _ROOF_KERNELS:
                workload = build_sweep(kernel, working_bytes / kernel.arrays_touched)
                yield _Experiment(f"l{cache.level}_{kernel.name}", workload, team)
            inner_bytes = bytes_per_thread
        for kernel in MEMORY_KERNELS if team == cpus or not quick else _ROOF_KERNELS:
            yield build_dram_experiment(f"dram_{kernel.name}", kernel, team)
    if quick:
        return
    for threads in (2**power for power in range(1, (len(cpus) - 1).bit_length())):
        for kernel in _ROOF_KERNELS:
            yield build_dram_experiment(f"dram_{kernel.name}", kernel, cpus[:threads])
    node_of = {core.cpus[0]: core.numa_node for core in topology.cores}
    nodes = {
        node: tuple(cpu for cpu in cpus if node_of[cpu] == node) for node in sorted(map(node_of.__getitem__, cpus))
    }
    if len(nodes) > 1:
        home_node, threads = min(nodes), min(map(len, nodes.values()))
        for node, memory_cpus in nodes.items():
            name = f"numa_{home_node}_to_{node}_triad"
            yield build_dram_experiment(name, MemoryKernel("triad"), nodes[home_node][:threads], memory_cpus[:threads])


def _compute_array_bytes(experiments: list[_Experiment], topology: Topology) -> dict[int, int]:
    bytes_by_cpu: dict[int, int] = {}
    for experiment in experiments:
        for cpu in experiment.memory_cpus or experiment.cpus:
            bytes_by_cpu[cpu] = max(bytes_by_cpu.get(cpu, 0), experiment.workload.array_bytes)
    total_bytes = 3 * sum(bytes_by_cpu.values())
    if total_bytes > 0.75 * topology.memory_bytes:
        raise HpcauditError(
            f"arrays larger than the caches need {total_bytes / 1e6:,.0f} MB, but this job may use only "
            f"{topology.memory_bytes / 1e6:,.0f} MB. Request more memory."
        )
    return bytes_by_cpu


def _run_trial(
    team: ThreadTeam, experiment: _Experiment, memory: Mapping[int, Arrays], settings: _TrialSettings
) -> None:
    workload = experiment.workload
    arrays = dict(zip(experiment.cpus, (memory[cpu] for cpu in experiment.memory_cpus or experiment.cpus), strict=True))
    if not experiment.repeats:
        experiment.repeats = 1 if experiment.in_dram else max(1, 4_000_000 // (workload.units_per_repeat + 500))
    elapsed_s = team.measure_time_s(workload, arrays, experiment.repeats)
    experiment.rates.append(len(arrays) * workload.units_per_repeat * experiment.repeats / elapsed_s / 1e9)
    best_repeat_s = len(arrays) * workload.units_per_repeat / max(experiment.rates) / 1e9
    target_repeats = min(MAX_REPEATS, max(1, round(experiment.trial_factor * settings.trial_s / best_repeat_s)))
    is_calibrating = len(experiment.rates) == 1 and target_repeats > 2 * experiment.repeats
    experiment.repeats = target_repeats
    if is_calibrating:
        experiment.rates.clear()
        _run_trial(team, experiment, memory, settings)


def _summarise_experiments(experiments: list[_Experiment]) -> list[Ceiling]:
    ceilings = []
    for experiment in experiments:
        unit: Unit = "GFLOP/s" if isinstance(experiment.workload, ComputeWorkload) else "GB/s"
        ceilings.append(Ceiling.from_trials(experiment.name, experiment.rates, unit, len(experiment.cpus)))
    # A memory level's roof is the highest bandwidth of any kernel at that level.
    roofs: dict[tuple[str, int], Ceiling] = {}
    for ceiling in sorted(ceilings, key=lambda ceiling: ceiling.value):
        level = ceiling.name.partition("_")[0]
        if ceiling.unit == "GB/s" and level != "numa":
            roof = Ceiling(level, ceiling.value, "GB/s", ceiling.threads, ceiling.low, ceiling.trials)
            roofs[level, ceiling.threads] = roof
    return sorted([*ceilings, *roofs.values()], key=lambda ceiling: -ceiling.threads)
