"""The POP efficiencies (co-design.pop-coe.eu/metrics), in the multiplicative hybrid model.

With U the useful time of each thread, O the time that each rank is outside MPI, and T the elapsed time:

    hybrid   parallel = mean(U) / T   load balance = mean(U) / max(U)   communication = max(U) / T
    MPI      the same with O for U
    OpenMP   hybrid / MPI

Load balance between nodes is mean(O) over the highest mean(O) of a node, as in DLB's TALP.
"""

from dataclasses import dataclass
from typing import Any

import polars as pl

from hpcaudit.analysis.selection import MAIN_THREAD, Selection
from hpcaudit.model.imported import Metrics

# A non-OpenMP thread with less than this fraction of the work of its rank's busiest thread is a helper thread,
# and is excluded from the efficiencies.
_MIN_WORKER_FRACTION = 0.05


@dataclass(frozen=True)
class Factors:
    parallel: float | None = None
    load_balance: float | None = None
    communication: float | None = None


@dataclass(frozen=True)
class Efficiency(Factors):
    serialisation: float | None = None
    transfer: float | None = None
    load_balance_within_nodes: float | None = None
    load_balance_between_nodes: float | None = None
    mpi: Factors | None = None
    openmp: Factors | None = None
    """Also covers POSIX threads. It is the hybrid model divided by the MPI model, so its load balance can exceed 1."""
    elapsed_s: float | None = None
    """The length of the analysis window that the efficiencies cover."""
    useful_s: float | None = None
    """Summed over all threads of all ranks."""


def build_reported_efficiency(metrics: Metrics | None) -> Efficiency | None:
    """The efficiencies that the recording tool computed itself. A key such as "mpi.parallel" names a nested field."""
    if not metrics:
        return None
    fields: dict[str, Any] = {name: value for name, value in metrics.items() if "." not in name}
    for model in ("mpi", "openmp"):
        factors = {name.partition(".")[2]: value for name, value in metrics.items() if name.startswith(f"{model}.")}
        fields[model] = Factors(**factors) if factors else None
    return Efficiency(**fields)


def find_working_threads(selection: Selection) -> pl.DataFrame:
    """The rows of `threads` that compute. `is_mpi_thread` marks the thread whose MPI time counts for its rank."""
    # Spin-waiting also uses CPU time, so a thread's work is at most its useful time.
    useful_times = selection.run.get_table("scopes").group_by("rank", "thread").agg(pl.sum("useful_s"))
    work_s = pl.min_horizontal("cpu_s", "useful_s")
    is_busy = work_s >= _MIN_WORKER_FRACTION * work_s.max().over("rank")
    is_team = (pl.col("kind") == "openmp") | (MAIN_THREAD & (pl.col("kind") == "openmp").any().over("rank"))
    return (
        selection.run.get_table("threads")
        .join(useful_times, on=["rank", "thread"])
        .filter(is_team | is_busy)
        .with_columns(is_mpi_thread=pl.col("thread") == pl.col("thread").min().over("rank"))
        .collect()
    )


def compute_efficiencies(
    selection: Selection, threads: pl.DataFrame, scopes: pl.LazyFrame, has_thread_efficiency: bool
) -> dict[int, Efficiency]:
    """One result for each value of `key` in `scopes`. Ranks with no time under a key are excluded from it."""
    times = scopes.group_by("key", "rank", "thread").agg(pl.sum("elapsed_s", "useful_s", "mpi_s"))
    rank_metadata = selection.ranks.lazy().select("rank", "host", is_truncated=pl.col("ending").is_null())
    team_sizes = threads.lazy().group_by("rank").agg(thread_count=pl.len())
    ranks = (
        times.join(threads.lazy().select("rank", "thread", "is_mpi_thread"), on=["rank", "thread"], how="left")
        .with_columns(useful_s=pl.when(pl.col("is_mpi_thread").is_not_null()).then("useful_s").otherwise(0))
        .group_by("key", "rank")
        .agg(
            # Worker threads see a region's end late, so the main thread's time is used if it has any.
            span_s=pl.coalesce(pl.col("elapsed_s").filter(MAIN_THREAD).max(), pl.max("elapsed_s")),
            mpi_s=pl.col("mpi_s").filter(pl.col("is_mpi_thread")).sum(),
            useful_s=pl.sum("useful_s"),
            max_useful_s=pl.max("useful_s"),
        )
        .filter(pl.col("span_s") > 0)
        .join(rank_metadata, on="rank")
        .join(team_sizes, on="rank")
        # A rank whose last record is a checkpoint is extrapolated to the length of the longest rank.
        .with_columns(scale=pl.when("is_truncated").then(pl.max("span_s").over("key") / pl.col("span_s")).otherwise(1))
        .with_columns(pl.col("span_s", "mpi_s", "useful_s", "max_useful_s") * pl.col("scale"))
        .with_columns(outside_s=pl.col("span_s") - pl.col("mpi_s"))
        .with_columns(node_outside_s=pl.mean("outside_s").over("key", "host"))
    )
    totals = ranks.group_by("key").agg(
        pl.max("span_s", "max_useful_s", "node_outside_s"),
        pl.sum("useful_s", "thread_count"),
        mean_outside_s=pl.mean("outside_s"),
        max_outside_s=pl.max("outside_s"),
    )
    uses_mpi, is_threaded = selection.ranks["uses_mpi"].any(), threads.height > selection.rank_count
    return {
        row["key"]: _build_efficiency(row, uses_mpi, is_threaded, has_thread_efficiency)
        for row in totals.collect().iter_rows(named=True)
    }


def _build_efficiency(
    totals: dict[str, float], uses_mpi: bool, is_threaded: bool, has_thread_efficiency: bool
) -> Efficiency:
    elapsed_s = max(totals["span_s"], totals["max_useful_s"])
    hybrid = _compute_factors(totals["useful_s"] / totals["thread_count"], totals["max_useful_s"], elapsed_s)
    mpi = _compute_factors(totals["mean_outside_s"], totals["max_outside_s"], elapsed_s)
    quotients = (
        _divide_optional(total, factor) for total, factor in zip(vars(hybrid).values(), vars(mpi).values(), strict=True)
    )
    return Efficiency(
        **vars(hybrid if has_thread_efficiency else Factors()),
        load_balance_within_nodes=_divide_optional(totals["node_outside_s"], totals["max_outside_s"]),
        load_balance_between_nodes=_divide_optional(totals["mean_outside_s"], totals["node_outside_s"]),
        mpi=mpi if uses_mpi else None,
        openmp=Factors(*quotients) if is_threaded and has_thread_efficiency else None,
        elapsed_s=elapsed_s,
        useful_s=totals["useful_s"] if has_thread_efficiency else None,
    )


def _compute_factors(mean_s: float, max_s: float, elapsed_s: float) -> Factors:
    mean_s = min(mean_s, max_s)  # rounding must not yield a ratio above 1
    return Factors(
        _divide_optional(mean_s, elapsed_s), _divide_optional(mean_s, max_s), _divide_optional(max_s, elapsed_s)
    )


def _divide_optional(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator is not None and denominator else None
