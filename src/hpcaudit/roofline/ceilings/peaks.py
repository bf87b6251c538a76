"""Theoretical peaks, after Robey and Zamora, Parallel and High Performance Computing, chapter 3."""

from collections.abc import Sequence
from dataclasses import dataclass

from hpcaudit.model.machine import Ceiling, Peaks, Topology, compute_ceiling_name

BYTES_PER_TRANSFER = 8

# FMA throughput of a core in bits per cycle, by LLVM's microarchitecture name. Some low-end models have half.
_FMA_BITS_PER_CYCLE = {
    256: "znver1 neoverse-n1 neoverse-n2",
    512: "znver2 znver3 znver4 haswell broadwell skylake alderlake raptorlake neoverse-v1 neoverse-v2 grace",
    1024: "znver5 skylake-avx512 cascadelake cooperlake icelake-server sapphirerapids emeraldrapids graniterapids",
}


@dataclass(frozen=True)
class DataSheet:
    """Hardware specifications that the user entered."""

    ghz: float | None = None
    fma_units: float | None = None
    memory_mts: float | None = None
    memory_channels: float | None = None


def compute_theoretical_peaks(
    topology: Topology, ceilings: Sequence[Ceiling], clock_ghz: float, data_sheet: DataSheet
) -> Peaks:
    unit = topology.vector_unit
    ghz = data_sheet.ghz or topology.max_ghz or clock_ghz
    typical = [bits for bits, names in _FMA_BITS_PER_CYCLE.items() if topology.microarchitecture in names.split()]
    fma_units = data_sheet.fma_units or (min(typical[0] / unit.bits, 2 if unit.bits > 128 else 4) if typical else None)
    fp64 = fma_units and topology.usable_cores * ghz * fma_units * unit.bits / 64 * (2 if unit.fma else 1)
    dram = None
    if data_sheet.memory_mts and data_sheet.memory_channels:
        dram = data_sheet.memory_mts * data_sheet.memory_channels * BYTES_PER_TRANSFER / 1000
    measured = {ceiling.name: ceiling.value for ceiling in ceilings if ceiling.threads == topology.usable_cores}
    return Peaks(
        ghz=ghz,
        ghz_source="entered" if data_sheet.ghz else "cpufreq" if topology.max_ghz else "measured",
        fma_units=fma_units,
        fma_units_source="entered" if data_sheet.fma_units else "typical" if typical else None,
        fp64_gflops=fp64,
        fp32_gflops=fp64 and 2 * fp64,
        dram_gb_per_s=dram,
        balance_flops_per_byte=fp64 / dram if fp64 and dram else None,
        measured_balance_flops_per_byte=measured[compute_ceiling_name(64, unit.bits, True, unit)] / measured["dram"],
    )
