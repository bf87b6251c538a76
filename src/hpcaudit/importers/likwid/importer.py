"""The output of likwid-perfctr and likwid-mpirun."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from hpcaudit.importers.builders.run_builder import RunBuilder
from hpcaudit.importers.likwid.tables import WHOLE_PROGRAM, read_tables
from hpcaudit.importers.parsing.input_file import InputFile, divide_optional, scale_optional
from hpcaudit.model.imported import NOT_LISTED, ImportedRegion
from hpcaudit.model.roofline import Point
from hpcaudit.model.run import Run

_RUNTIMES = (r"RDTSC Runtime \[s\]", r"Runtime \(RDTSC\) \[s\]")
_FLOP_RATES = (r"DP \[?MFLOP/?s(/s)?\]?", r"SP \[?MFLOP/?s(/s)?\]?", r"(FP rate )?\[?MFLOP/?s(/s)?\]?")
_DRAM_BANDWIDTH = r"Memory (bandwidth|BW) \[MBytes?/s\]"
_COUNTERS = {
    "instructions": "INSTR_RETIRED_ANY|RETIRED_INSTRUCTIONS|INST_RETIRED",
    "cycles": "CPU_CLK_UNHALTED_CORE|CPU_CLOCKS_UNHALTED|CPU_CYCLES",
}


@dataclass
class _GroupResult:
    """One event group's rows for one region. A value is None if invalid, and absent if the thread did not count it."""

    rows: dict[str, list[float | None]] = field(default_factory=dict)
    has_invalid_event: bool = False

    @property
    def times_s(self) -> list[float]:
        return self.get_values(*_RUNTIMES)

    def get_values(self, *patterns: str) -> list[float]:
        rows = (row for pattern in patterns for name, row in self.rows.items() if re.fullmatch(pattern, name, re.I))
        row = next(rows, [])
        return [] if None in row else [value for value in row if value is not None]

    def sum_events(self, pattern: str) -> float | None:
        return sum(values) if (values := self.get_values(pattern)) else None

    def integrate_rate(self, *patterns: str) -> float | None:
        """Multiplies each thread's rate, in millions per second, by its time."""
        rates = self.get_values(*patterns)
        times_s = self.times_s if len(rates) == len(self.times_s) else [max(self.times_s)] * len(rates)
        return 1e6 * sum(rate * time_s for rate, time_s in zip(rates, times_s, strict=True)) if rates else None


def read_likwid_output(source: InputFile) -> Run:
    results: defaultdict[str, defaultdict[str, _GroupResult]] = defaultdict(lambda: defaultdict(_GroupResult))
    tables = read_tables(source)
    for table in tables:
        result = results[table.region][table.group]
        for name, cells in table.rows.items():
            texts = [cell for cell in cells if cell not in ("-", "nil", "")]
            values = [source.parse_metric(text, f"{name} of {table.region}") for text in texts]
            result.rows.setdefault(name, values)
            result.has_invalid_event |= table.heading == "Event" and None in values
    if any(not result.get_values(_RUNTIMES[1]) for groups in results.values() for result in groups.values()):
        source.mark_incomplete("has events without their table of metrics")
    timed = {name: [result for result in groups.values() if result.times_s] for name, groups in results.items()}
    regions = {name: groups for name, groups in timed.items() if groups}
    if not regions:
        raise source.build_error("is likwid output without a table of metrics. Measure a group, such as -g MEM_DP.")
    # likwid-mpirun names its columns HOST:RANK:CPU.
    columns = {column for table in tables for column in table.columns}
    threads_by_rank = Counter(int(match[1]) for name in columns if (match := re.fullmatch(r".+:(\d{1,6}):\d+", name)))
    run = RunBuilder(source, "likwid-mpirun" if threads_by_rank else "likwid-perfctr")
    if threads_by_rank:
        run.add_ranks(sorted(threads_by_rank), True)
    thread_count = max(len(result.times_s) for groups in regions.values() for result in groups)
    run.imported.threads = max(threads_by_rank.values(), default=thread_count)
    _add_regions(run, regions, len(threads_by_rank) or 1)
    return run.build_run()


def _add_regions(run: RunBuilder, regions: dict[str, list[_GroupResult]], rank_count: int) -> None:
    imported = run.imported
    for name, groups in regions.items():
        # likwid measures several event groups in turn, so each covers only a part of the region's time.
        time_s = sum(max(result.times_s) for result in groups)
        imported.points.append(_build_point(name, groups, time_s))
        if name != WHOLE_PROGRAM:
            calls = sum(max(result.get_values("call count|Region calls"), default=0) for result in groups)
            imported.regions.append(ImportedRegion(name, round(calls) or None, time_s))
            continue
        run.add_row("profile", name=NOT_LISTED, group="USER", self_s=time_s * rank_count)
        imported.counters = {
            event: _extrapolate([(result, result.sum_events(pattern)) for result in groups], time_s)
            for event, pattern in _COUNTERS.items()
        }
    imported.points.sort(key=lambda point: -(point.time_s or 0))
    if any(len(groups) > 1 for groups in regions.values()):
        run.mark_estimated(
            "Counts are estimates, extrapolated from event groups that were measured in turn.", "roofline"
        )


def _extrapolate(counts: list[tuple[_GroupResult, float | None]], time_s: float) -> float | None:
    """Scales the count of the first group that has one from that group's time to `time_s`."""
    result, count = next((entry for entry in counts if entry[1] is not None), counts[0])
    return scale_optional(count, divide_optional(time_s, max(result.times_s)) or 1)


def _build_point(name: str, groups: list[_GroupResult], time_s: float) -> Point:
    """likwid derives its metrics from the events, so an invalid event invalidates them."""
    if any(result.has_invalid_event for result in groups):
        return Point(function=name, time_s=time_s)
    # AMD's event is the FLOP count itself, which has more digits than a rate times a time.
    flops = _extrapolate(
        [
            (group, group.sum_events("RETIRED_SSE_AVX_FLOPS_ALL") or group.integrate_rate(*_FLOP_RATES))
            for group in groups
        ],
        time_s,
    )
    dram_bytes = _extrapolate([(group, group.integrate_rate(_DRAM_BANDWIDTH)) for group in groups], time_s)
    gflops, gb_per_s = (scale_optional(divide_optional(count, time_s), 1e-9) for count in (flops, dram_bytes))
    return Point(
        function=name,
        time_s=time_s,
        flops=flops,
        flops_source=None if gflops is None else "counters",
        dram_bytes=dram_bytes,
        bytes_source=None if dram_bytes is None else "counters",
        gflops=gflops,
        dram_gb_per_s=gb_per_s,
        dram_intensity=divide_optional(flops, dram_bytes),
    )
