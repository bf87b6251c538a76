"""Pairs the metrics of two runs, or of two sets of repeats."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from hpcaudit.analysis.comparison.changes import ComparedMetric, Comparison, compare_metric, sort_by_difference
from hpcaudit.analysis.run_summary import EFFICIENCIES, MpiCallSite, RunSummary
from hpcaudit.analysis.statistics import Estimate
from hpcaudit.errors import HpcauditError

# Of the elapsed time, or of an efficiency's range.
NEGLIGIBLE_FRACTION = 0.01

type _Times = Mapping[Any, float]


def compare_runs(before: Sequence[RunSummary], after: Sequence[RunSummary]) -> Comparison:
    """The sections are "elapsed", "efficiency", "functions", "mpi_sites" and "regions"."""
    for side in (before, after):
        if other := next((run for run in side if run.ranks != side[0].ranks), None):
            raise HpcauditError(
                f"{side[0].path} and {other.path} differ in ranks, so they are not repeats.\n"
                "Give single runs, or use `hpcaudit scaling`."
            )
    moved_sites, split = _match_moved_sites(before, after), len(before)
    runs = [*(_rename_sites(run, moved_sites) for run in before), *after]
    elapsed_s = [run.elapsed_s for run in runs]
    elapsed = compare_metric(ComparedMetric("Elapsed"), elapsed_s[:split], elapsed_s[split:])
    failures = [f"{run.path} is partial or failed" for run in runs if not run.complete]
    if failures:  # the times of such a run support neither an interval nor a verdict
        elapsed = replace(elapsed, ratio=elapsed.ratio and Estimate(elapsed.ratio.value), verdict="undecided")
    sections = {"elapsed": [elapsed], "efficiency": []}
    for name in EFFICIENCIES:
        if len(values := [value for run in runs if (value := run.efficiency.get(name)) is not None]) == len(runs):
            metric = ComparedMetric(name, "fraction", True, NEGLIGIBLE_FRACTION)
            sections["efficiency"].append(compare_metric(metric, values[:split], values[split:]))
    getters: dict[str, Callable[[RunSummary], _Times | None]] = {
        "functions": lambda run: run.functions,
        "mpi_sites": lambda run: run.sites,
        "regions": lambda run: run.regions,
    }
    for section, get_times in getters.items():
        if len(tables := [times for run in runs if (times := get_times(run)) is not None]) == len(runs):
            changes = []
            for key in dict.fromkeys(key for times in tables for key in times):
                labels = key._asdict() if isinstance(key, MpiCallSite) else {}
                metric = ComparedMetric(
                    str(key), negligible_change=NEGLIGIBLE_FRACTION * fmean(elapsed_s), labels=labels
                )
                times_s = [times.get(key, 0.0) for times in tables]
                changes.append(compare_metric(metric, times_s[:split], times_s[split:]))
            sections[section] = sort_by_difference(changes)
    paths = [run.path for run in runs]
    warnings = [*(f"{failure}, so its times are too short." for failure in failures), *_list_warnings(before, after)]
    return Comparison("runs", paths[:split], paths[split:], sections, failures, warnings)


def _match_moved_sites(before: Sequence[RunSummary], after: Sequence[RunSummary]) -> dict[MpiCallSite, MpiCallSite]:
    """An edit shifts line numbers. If a function has as many sites of a call as before, they are paired in order."""

    def group_sites(runs: Sequence[RunSummary]) -> dict[tuple[str, str | None], list[MpiCallSite]]:
        sites = defaultdict(list)
        for site in sorted({site for run in runs for site in run.sites or {}}, key=lambda site: site.line or 0):
            sites[site.call, site.function].append(site)
        return sites

    new_sites = group_sites(after)
    return {
        old: new
        for key, old_sites in group_sites(before).items()
        if len(old_sites) == len(new_sites.get(key, []))
        for old, new in zip(old_sites, new_sites[key], strict=True)
    }


def _rename_sites(run: RunSummary, moved_sites: Mapping[MpiCallSite, MpiCallSite]) -> RunSummary:
    return replace(run, sites=run.sites and {moved_sites.get(site, site): time_s for site, time_s in run.sites.items()})


def _list_warnings(before: Sequence[RunSummary], after: Sequence[RunSummary]) -> list[str]:
    warnings = []
    if (before[0].ranks, before[0].threads) != (after[0].ranks, after[0].threads):
        warnings.append("A and B differ in ranks or threads. `hpcaudit scaling` compares sizes.")
    if before[0].tool != after[0].tool:
        tools = f"A comes from {before[0].tool} and B from {after[0].tool}"
        warnings.append(f"{tools}. What one of them does not measure, or names differently, shows as 0 s there.")
    for label, side in (("A", before), ("B", after)):
        if len({run.command for run in side}) > 1:
            warnings.append(f"The runs of {label} count as repeats, although their commands differ.")
    return warnings
