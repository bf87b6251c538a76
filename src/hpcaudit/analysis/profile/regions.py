"""User regions, which the program marks itself, and OpenMP parallel regions."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from hpcaudit.analysis.profile.efficiency import Efficiency, build_reported_efficiency
from hpcaudit.analysis.selection import MAIN_THREAD, NOT_PAUSED, SITE_COLUMNS, Selection, sort_descending
from hpcaudit.model.naming import format_list

_THREAD_KEY = ["rank", "thread"]
_FLAG_DESCRIPTIONS = {
    "overlapped": "overlaps another region without nesting",
    "unstopped": "was not stopped, and so lasts until its thread's end",
    "unstarted": "was stopped more often than started",
}


@dataclass(frozen=True)
class RegionSummary:
    name: str
    calls: int | None
    time_s: float
    efficiency: Efficiency | None
    flags: list[str]


def join_open_regions(selection: Selection, rows: pl.LazyFrame, kind: str) -> pl.LazyFrame:
    """Repeats each row for every region of `kind` that was open. The region's ID is in the new column `key`."""
    regions = selection.run.get_table("regions").filter(kind=kind).select("region")
    open_regions = selection.run.get_table("contexts").join(regions, on="region").rename({"region": "key"})
    return rows.filter(NOT_PAUSED).join(open_regions, on="context")


def _sum_calls_and_time(scopes: pl.LazyFrame) -> pl.LazyFrame:
    """A rank's time in a region is that of the thread that entered it and stayed longest."""
    return (
        scopes.group_by("key", *_THREAD_KEY)
        .agg(pl.sum("elapsed_s"), calls=pl.col("entries").filter("innermost").sum())
        .group_by("key", "rank")
        .agg(
            pl.sum("calls"),
            time_s=pl.coalesce(pl.col("elapsed_s").filter(pl.col("calls") > 0).max(), pl.max("elapsed_s")),
        )
    )


def summarise_user_regions(
    selection: Selection, compute_efficiencies: Callable[[pl.LazyFrame], dict[int, Efficiency]]
) -> list[RegionSummary]:
    """Longest first. `compute_efficiencies` maps rows of `scopes` with a `key` column to a result for each key."""
    if reported := selection.run.source.regions:
        return [
            RegionSummary(region.name, region.calls, region.time_s, build_reported_efficiency(region.efficiency), [])
            for region in sorted(reported, key=lambda region: -region.time_s)
        ]
    scopes = join_open_regions(selection, selection.select_rows("scopes"), "user")
    efficiencies = compute_efficiencies(scopes)
    table = sort_descending(
        _sum_calls_and_time(scopes)
        .group_by("key")
        .agg(pl.sum("calls"), selection.average_over_ranks("time_s"))
        .join(selection.run.get_table("regions"), left_on="key", right_on="region")
    )
    return [
        RegionSummary(
            row["name"],
            row["calls"],
            row["time_s"],
            efficiencies.get(row["key"]),
            [flag for flag in _FLAG_DESCRIPTIONS if row[flag]],
        )
        for row in table.iter_rows(named=True)
    ]


def get_region_warnings(regions: list[RegionSummary]) -> list[str]:
    return [
        f"Region {format_list(map(repr, names), 3)} {description}."
        for flag, description in _FLAG_DESCRIPTIONS.items()
        if (names := [region.name for region in regions if flag in region.flags])
    ]


def build_openmp_table(selection: Selection) -> pl.DataFrame:
    """Times are means over a team's threads, and then over ranks, so the components add up to `time_s`.

    `imbalance_s` is the part of `barrier_s` that comes from some threads having more work in total.
    """
    regions = selection.run.get_table("regions").select("location", key="region").join(selection.sites, on="location")
    # The compiler may duplicate a region's code, so regions at the same source location are merged.
    keys = regions.select("key", merged_key=pl.col("key").min().over(SITE_COLUMNS))

    def group_by_site(rows: pl.LazyFrame) -> pl.LazyFrame:
        return (
            join_open_regions(selection, rows, "openmp").join(keys, on="key").drop("key").rename({"merged_key": "key"})
        )

    scopes, kind = group_by_site(selection.select_rows("scopes")), pl.col("kind")
    overheads = (
        group_by_site(selection.calls.filter(group="OMP"))
        .group_by("key", "rank")
        .agg(
            lock_s=pl.col("time_s").filter(kind == "lock").sum(),
            scheduling_s=pl.col("time_s").filter(kind.is_in(["schedule", "task"])).sum(),
            tasks=pl.col("calls").filter(kind == "task").sum(),
        )
    )
    threads = scopes.group_by("key", *_THREAD_KEY).agg(pl.sum("useful_s", "mpi_s"))
    components = ("useful_s", "mpi_s", "lock_s", "scheduling_s")
    teams = (
        threads.group_by("key", "rank")
        .agg(pl.sum("useful_s", "mpi_s"), max_useful_s=pl.max("useful_s"), threads=pl.len())
        .join(overheads, on=["key", "rank"], how="left")
        .fill_null(0)
        .with_columns(pl.col(components) / pl.col("threads"))
        .join(_sum_calls_and_time(scopes), on=["key", "rank"])
        .with_columns(
            barrier_s=(pl.col("time_s") - pl.sum_horizontal(components)).clip(0),
            imbalance_s=pl.col("max_useful_s") - pl.col("useful_s"),
        )
    )
    by_thread = threads.group_by("key", "thread").agg(pl.mean("useful_s")).sort("thread")
    return sort_descending(
        teams.group_by("key")
        .agg(
            pl.sum("calls"),
            selection.average_over_ranks("time_s"),
            (pl.sum("useful_s") / pl.sum("max_useful_s")).fill_nan(None).clip(0, 1).alias("load_balance"),
            pl.max("threads"),
            *(selection.average_over_ranks(column) for column in (*components, "barrier_s", "imbalance_s")),
            pl.sum("tasks"),
        )
        .join(by_thread.group_by("key").agg(thread_useful_s="useful_s"), on="key")
        .join(regions, on="key")
        .select(*SITE_COLUMNS, pl.exclude("key", "location", *SITE_COLUMNS))
    )


def compute_serial_s(selection: Selection) -> float:
    """The main thread's useful time outside OpenMP regions, during which the other threads are idle."""
    scopes = selection.select_rows("scopes").filter(MAIN_THREAD, selection.in_window)
    parallel_contexts = join_open_regions(selection, scopes, "openmp").select("context")
    return float(
        scopes.join(parallel_contexts, on="context", how="anti")
        .select(selection.average_over_ranks("useful_s"))
        .collect()
        .item()
    )
