"""The metrics of a run that `compare` and `scaling` use."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import polars as pl

from hpcaudit.analysis.profile.functions import sum_time_by_worker
from hpcaudit.analysis.run_analysis import RunAnalysis
from hpcaudit.analysis.selection import MAIN_THREAD
from hpcaudit.errors import HpcauditError

EFFICIENCIES = ("parallel", "load_balance", "communication", "serialisation", "transfer")


class MpiCallSite(NamedTuple):
    call: str
    function: str | None
    file: str | None
    line: int | None


@dataclass(frozen=True)
class RunSummary:
    """`threads` and `useful_s` cover all ranks; the times of functions, sites and regions are means.

    `window_s` is the analysis window of the efficiencies, and `elapsed_s` the whole run.
    """

    path: Path
    ranks: int
    threads: int
    elapsed_s: float
    window_s: float
    complete: bool = True
    command: tuple[str, ...] = ()
    efficiency: dict[str, float | None] = field(default_factory=dict)
    useful_s: float | None = None
    instructions: float | None = None
    cycles: float | None = None
    functions: dict[str, float] | None = None
    sites: dict[MpiCallSite, float] | None = None
    regions: dict[str, float] | None = None
    tool: str = "hpcaudit"


def summarise_run(analysis: RunAnalysis, *, functions_in_window: bool = False) -> RunSummary:
    run, efficiency, counters, selection = analysis.run, analysis.efficiency, analysis.counters, analysis.selection
    if run.elapsed_s is None:
        raise HpcauditError(f"{run.path} does not say how long the run took. Use `report` or `compare` on it.")
    functions = analysis.functions
    if functions_in_window and not selection.is_whole:
        functions = sum_time_by_worker(selection, MAIN_THREAD & selection.in_window)
        functions = functions.with_columns(pl.col("self_s") / run.ranks)
    return RunSummary(
        run.path,
        run.ranks,
        run.ranks * run.threads,
        run.elapsed_s,
        window_s=efficiency.elapsed_s or run.elapsed_s,
        complete=run.complete and not run.exit_code,
        command=tuple(run.command),
        efficiency={name: getattr(efficiency, name) for name in EFFICIENCIES},
        useful_s=efficiency.useful_s,
        instructions=counters.instructions if counters else None,
        cycles=counters.cycles if counters else None,
        functions=dict(functions.group_by("name").agg(pl.sum("self_s")).sort("name").iter_rows()),
        sites=None if analysis.mpi_sites is None else _sum_time_by_site(analysis.mpi_sites),
        regions={region.name: region.time_s for region in analysis.regions},
        tool="hpcaudit" if analysis.is_native else analysis.source.tool.split()[0],
    )


def _sum_time_by_site(sites: pl.DataFrame) -> dict[MpiCallSite, float]:
    """Without debug information, a function's sites have no lines and count as one."""
    times_s: defaultdict[MpiCallSite, float] = defaultdict(float)
    for *site_fields, time_s in sites.select(*MpiCallSite._fields, "time_s").iter_rows():
        times_s[MpiCallSite(*site_fields)] += time_s
    return dict(times_s)
