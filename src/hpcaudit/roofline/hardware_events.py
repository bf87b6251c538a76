"""The hardware events that count FLOPs and DRAM traffic, by LLVM's microarchitecture name.

The codes are those of Linux's tools/perf/pmu-events. Reading the memory controllers needs privileges, so traffic is
derived from last-level cache misses. Those omit write-backs and some prefetches, and give a lower bound.
"""

from dataclasses import dataclass

_LINE_BYTES = 64


@dataclass(frozen=True)
class HardwareEvents:
    flops: dict[str, int]
    """Each raw event, and the FLOPs that one count stands for."""
    dram_bytes: dict[str, int]

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.flops, *self.dram_bytes)


_EVENTS_BY_MICROARCHITECTURE = {
    # FP_ARITH_INST_RETIRED, with the masks of equal lane counts joined; LONGEST_LAT_CACHE.MISS.
    "broadwell skylake skylake-avx512 cascadelake cooperlake icelake-server sapphirerapids emeraldrapids "
    "graniterapids": HardwareEvents(
        {"r03c7": 1, "r04c7": 2, "r18c7": 4, "r60c7": 8, "r80c7": 16}, {"r412e": _LINE_BYTES}
    ),
    # fp_ret_sse_avx_ops; fills from DRAM, which Zen 2 counts for demand misses only.
    "znver2": HardwareEvents({"r0f03": 1}, {"r4843": _LINE_BYTES}),
    "znver3 znver4 znver5": HardwareEvents({"r0f03": 1}, {"r4844": _LINE_BYTES}),
    # FP_SCALE_OPS_SPEC at 128 bits and FP_FIXED_OPS_SPEC; LL_CACHE_MISS_RD.
    "neoverse-n2 neoverse-v2 grace": HardwareEvents({"r80c0": 1, "r80c1": 1}, {"r37": _LINE_BYTES}),
}


def get_hardware_events(microarchitecture: str) -> HardwareEvents:
    matches = (events for names, events in _EVENTS_BY_MICROARCHITECTURE.items() if microarchitecture in names.split())
    return next(matches, HardwareEvents({}, {}))
