"""Metrics that another tool's file reports in addition to the tables of a run.

Many tools store only totals. Their table rows have a null `rank`, which stands for the sum over all ranks. The metrics
that the tool derived from per-rank data are stored here.
"""

from dataclasses import dataclass, field

import polars as pl

from hpcaudit.model.roofline import Point

# Names for time that a file accounts for without attributing it to a function.
COMPUTATION, OUTSIDE_MPI, NOT_LISTED, UNKNOWN_CALLER = "(computation)", "(outside MPI)", "(not listed)", "(unknown)"
# Callgrind keeps the deeper levels of a recursion apart, as "name'2".
RECURSION_LEVEL = r"'\d+$"

Metrics = dict[str, float | None]
"""The members of `Efficiency` by name, such as "parallel" or "mpi.load_balance"."""


@dataclass(frozen=True)
class ImportedRegion:
    name: str
    calls: int | None
    time_s: float
    efficiency: Metrics | None = None


@dataclass(frozen=True)
class ImportedFunction:
    name: str
    group: str
    total_s: float | None = None
    imbalance_s: float | None = None
    imbalance_pct: float | None = None


@dataclass(frozen=True)
class ImportedGpuFunction:
    """A host function, with the device work that it launched."""

    function: str
    host_s: float | None
    device_s: float | None
    copy_in_bytes: int | None
    copy_out_bytes: int | None
    events: int | None


@dataclass(frozen=True)
class EventCounts:
    """A profile of event counts instead of time. `self` and `total` count the first event; `events` holds all."""

    totals: dict[str, int | None]
    functions: pl.DataFrame
    """name, group, file, module, calls, self, total, events"""


@dataclass(frozen=True)
class ImportedCeiling:
    name: str
    value: float | None
    unit: str
    threads: int | None = None
    measured: bool = True
    """False for a value from a data sheet."""


@dataclass
class ImportedData:
    tool: str
    estimated: list[str] = field(default_factory=list)
    """The JSON keys that are estimates, such as "efficiency.load_balance". A warning says how each was made."""
    missing_fields: set[str] = field(default_factory=set)
    """Data that the file lacks, so that the tables hold placeholders: "ranks", "threads", "waits", "whole"..."""
    threads: int | None = None
    nodes: int | None = None
    peak_rank_bytes: int | None = None
    efficiency: Metrics | None = None
    regions: list[ImportedRegion] = field(default_factory=list)
    functions: list[ImportedFunction] = field(default_factory=list)
    thread_functions: list[ImportedFunction] = field(default_factory=list)
    counters: Metrics = field(default_factory=dict)
    gpu_efficiency: Metrics = field(default_factory=dict)
    """The members of `DeviceEfficiency` by name."""
    gpu_functions: list[ImportedGpuFunction] = field(default_factory=list)
    counts: EventCounts | None = None
    ceilings: list[ImportedCeiling] = field(default_factory=list)
    points: list[Point] = field(default_factory=list)


@dataclass(frozen=True)
class TimedCommand:
    """`times_s` is empty if the command failed."""

    name: str
    times_s: list[float]
    failure: str | None = None
    user_s: float | None = None
    system_s: float | None = None
    peak_bytes: int | None = None


@dataclass(frozen=True)
class TimedCase:
    """Commands that are alternatives to one another."""

    benchmark: str
    parameters: dict[str, str]
    commands: list[TimedCommand]


@dataclass(frozen=True)
class ImportedBenchmark:
    """Another tool's benchmark."""

    tool: str
    cases: list[TimedCase]
    warnings: list[str]
    complete: bool
